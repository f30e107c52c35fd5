/* How long drafts should be, from how often they are right and what rows cost. None of it can change a reply. */
#ifndef KERF_ENGINE_DRAFT_COST_H
#define KERF_ENGINE_DRAFT_COST_H

#include "base/common.h"
#include "kerf/engine.h"

/* The most rows of a step that carries drafts. */
enum { KERF_VERIFY_ROWS = 128 };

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
} kerf_proposal;

/* A step of n rows takes row_ns * (1 + slope * (n - 1)) * excess[n]. Steps without drafts correct `row_ns`, which
   follows the depth and the machine's load, and steps with drafts correct the rest. */
typedef struct {
    double row_ns; /* 0 until a step is seen */
    double slope, excess[KERF_VERIFY_ROWS + 1];
    double round, round_prior; /* a step of the draft model, as a share of a step without drafts; or 0 */
} kerf_draft_cost;

void kerf_draft_cost_init(kerf_draft_cost *draft_cost, double round_prior);

/* Each takes the time of a real step: the model's, of `rows`, or the draft model's, for a batch of `sequences`. */
void kerf_draft_cost_observe(kerf_draft_cost *draft_cost, uint32_t rows, bool drafted, uint64_t ns);
void kerf_draft_cost_observe_round(kerf_draft_cost *draft_cost, uint32_t sequences, uint64_t ns);

/* Shortens a batch's proposals to the lengths that promise the most tokens a second. With no `draft_cost` it only makes
   them fit a step. There are fewer than KERF_VERIFY_ROWS. */
void kerf_draft_cost_choose(const kerf_draft_cost *draft_cost, kerf_proposal *const *proposals, uint32_t count);

#endif
