/* How long drafts should be, from how often they are right and what rows cost. None of it can change a reply. */
#ifndef KERF_ENGINE_PACE_H
#define KERF_ENGINE_PACE_H

#include "base/common.h"
#include "kerf/engine.h"

/* The most rows of a step that carries drafts. */
enum { KERF_VERIFY_ROWS = 128 };

/* The share of recent guesses that were right. It starts as a prior worth a few guesses. */
typedef struct {
    float rate, weight;
} kerf_odds;

kerf_odds kerf_odds_prior(float rate);
void kerf_odds_observe(kerf_odds *odds, bool right);

/* One sequence's draft. `chances[i]` is that of its first i + 1 tokens all being accepted. */
typedef struct {
    uint32_t length;
    float chances[KERF_DRAFT_LIMIT];
} kerf_offer;

/* A step of n rows takes row_ns * (1 + slope * (n - 1)) * excess[n]. Steps without drafts correct `row_ns`, which
   follows the depth and the machine's load, and steps with drafts correct the rest. */
typedef struct {
    double row_ns; /* 0 until a step is seen */
    double slope, excess[KERF_VERIFY_ROWS + 1];
    double round, round_prior; /* a step of the draft model, as a share of a step without drafts; or 0 */
} kerf_pace;

void kerf_pace_init(kerf_pace *pace, double round_prior);

/* Each takes the time of a real step: the model's, of `rows`, or the draft model's, for a batch of `sequences`. */
void kerf_pace_observe(kerf_pace *pace, uint32_t rows, bool drafted, uint64_t ns);
void kerf_pace_observe_round(kerf_pace *pace, uint32_t sequences, uint64_t ns);

/* Shortens a batch's offers to the lengths that promise the most tokens a second. With no `pace` it only makes them
   fit a step. There are fewer than KERF_VERIFY_ROWS. */
void kerf_pace_choose(const kerf_pace *pace, kerf_offer *const *offers, uint32_t count);

#endif
