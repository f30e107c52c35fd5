/* How long drafts should be, from how often they are right and what rows cost. None of it can change a reply. */
#ifndef KERF_SPECULATE_COST_H
#define KERF_SPECULATE_COST_H

#include "executor/shard.h"

/* The share of recent guesses that were right. It starts as a prior worth a few guesses. */
typedef struct {
    float rate, weight;
} kerf_acceptance;

kerf_acceptance kerf_acceptance_prior(float rate);
void kerf_acceptance_observe(kerf_acceptance *acceptance, bool right);

/* One sequence's draft. `chances[i]` is that of its first i + 1 tokens all being accepted. */
typedef struct {
    uint32_t length;
    float chances[KERF_DRAFT_LIMIT];
    bool is_copied; /* its tokens are there already, and take no rounds of drafting */
} kerf_proposal;

/* A step of n rows takes row_ns * (1 + slope * (n - 1)) * excess[n]. Steps without drafts correct `row_ns`, which
   follows the depth and the machine's load, and steps with drafts correct the rest. */
typedef struct {
    double row_ns; /* 0 until a step is seen */
    double slope, excess[KERF_VERIFY_ROWS + 1];
    double round, round_prior; /* a round of drafting, as a share of a step without drafts; or 0 */
} kerf_draft_cost;

void kerf_draft_cost_init(kerf_draft_cost *model, double round_prior);

/* Each takes a measured time: of a step of `rows`, or of a round of drafting for a batch of `sequences`. */
void kerf_draft_cost_observe(kerf_draft_cost *model, uint32_t rows, bool drafted, uint64_t ns);
void kerf_draft_cost_observe_round(kerf_draft_cost *model, uint32_t sequences, uint64_t ns);

/* The tokens that a step of this sequence alone gives, in the time of one without drafts, at the best length. */
double kerf_draft_cost_gain(const kerf_draft_cost *model, const kerf_proposal *proposal);

/* Shortens a batch's proposals to the lengths that are expected to give the most tokens a second. With no `model` it
   only makes them fit a step. There are fewer than KERF_VERIFY_ROWS. */
void kerf_draft_cost_choose(const kerf_draft_cost *model, kerf_proposal *const *proposals, uint32_t count);

#endif
