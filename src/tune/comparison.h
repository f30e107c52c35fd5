/* Decides which of several candidates is fastest, from noisy samples. The caller takes the samples that it asks for. */
#ifndef KERF_TUNE_COMPARISON_H
#define KERF_TUNE_COMPARISON_H

#include "device/device.h"

enum { KERF_SAMPLE_LIMIT = 48 };

typedef struct {
    double median, spread; /* the spread is the median distance from the median */
} kerf_timing;

typedef struct {
    double samples[KERF_SAMPLE_LIMIT]; /* sorted */
    uint32_t count;
    bool is_excluded;
} kerf_candidate;

typedef struct {
    kerf_candidate candidates[KERF_SIBLING_LIMIT];
    uint32_t count;
    uint32_t baseline; /* the default, which stays unless another beats it */
    uint32_t wanted;   /* samples of each; a winner other than the baseline needs twice as many */
} kerf_comparison;

/* Whether `tried` is faster than `held` by more than the noise and a fixed margin. */
bool kerf_is_faster(kerf_timing tried, kerf_timing held);

void kerf_candidate_add(kerf_candidate *candidate, double sample);
kerf_timing kerf_candidate_timing(const kerf_candidate *candidate);

/* Returns whether the comparison needs another sample, and whose. */
bool kerf_comparison_needs(const kerf_comparison *comparison, uint32_t *candidate);

/* Returns whether a sample that costs nothing would be of use, and whose. */
bool kerf_comparison_can_use(const kerf_comparison *comparison, uint32_t *candidate);

uint32_t kerf_comparison_winner(const kerf_comparison *comparison);

#endif
