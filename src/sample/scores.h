/* Passes over a row of logits. Each result is a maximum, an integer sum or an order statistic, so it is the same in
   whatever order a machine visits the row. */
#ifndef KERF_SAMPLE_SCORES_H
#define KERF_SAMPLE_SCORES_H

#include <stdbool.h>
#include <string.h>

#include "base/common.h"

enum { KERF_SCORE_BLOCK = 256 };

/* Tokens in the order of their ids. No value is NaN or +infinity once kerf_scores_scan has passed them. */
typedef struct {
    const float *values;
    const int32_t *ids;  /* NULL if a value's id is its index */
    const float *maxima; /* of each block; NULL if unknown */
    uint32_t count;
} kerf_scores;

/* The weight of x is the integer part of 2^40 * 2^((x - max) * scale), by the polynomial in scores.c. */
typedef struct {
    float max, scale;
} kerf_weighting;

#define KERF_WEIGHT_OF_MAX 0x1p40

typedef struct {
    uint64_t rank, weight;
} kerf_ranked;

/* The higher value ranks higher, and then the lower id. */
static inline uint64_t kerf_rank(float value, int32_t id) {
    uint32_t bits = 0;
    value += 0.0F; /* -0 ties with 0 */
    memcpy(&bits, &value, sizeof bits);
    return (uint64_t)(bits ^ (-(bits >> 31) | 1U << 31)) << 32 | (uint32_t)~id;
}

static inline uint32_t kerf_scores_blocks(uint32_t count) { return (uint32_t)kerf_div_up(count, KERF_SCORE_BLOCK); }
static inline int32_t kerf_scores_id(const kerf_scores *s, uint32_t i) { return s->ids ? s->ids[i] : (int32_t)i; }

/* Writes each block's maximum, and raises `*max` to the highest. False if a value is not finite. */
bool kerf_scores_scan(float *maxima, float *max, const float *values, uint32_t count);

/* The sum of all weights. Each block's goes to `masses`. */
uint64_t kerf_scores_mass(uint64_t *masses, const kerf_scores *scores, kerf_weighting weighting);

/* The weights of one block; 0 past the end. */
void kerf_scores_weigh(uint64_t out[KERF_SCORE_BLOCK], const kerf_scores *scores, uint32_t block,
                       kerf_weighting weighting);

/* Copies the tokens that rank at `least` or above to `values` and `ids`, which may be the arrays of `scores`. */
kerf_scores kerf_scores_keep(float *values, int32_t *ids, const kerf_scores *scores, uint64_t least);

/* The highest rank at or above which the weights sum to `target`, which is from 1 to their total. With a NULL
   weighting each token weighs 1. `work` has room for all. */
uint64_t kerf_scores_select(kerf_ranked *work, const kerf_scores *scores, const kerf_weighting *weighting,
                            uint64_t target);

#endif
