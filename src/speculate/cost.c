#include "speculate/cost.h"

enum { PRIOR_GUESSES = 4, RECENT_GUESSES = 32 };

static const double slope_prior = 0.2, least_slope = 0.002;
/* Drafts must be expected to speed a step up by this factor, since acceptance rates and costs are both noisy. */
static const double least_gain = 1.08;
/* Costs fall back to their priors at this rate, or a length that once looked costly would never be tried again. */
static const double forgetting = 1.0 / 256;

kerf_acceptance kerf_acceptance_prior(float rate) { return (kerf_acceptance){rate, PRIOR_GUESSES}; }

void kerf_acceptance_observe(kerf_acceptance *acceptance, bool right) {
    acceptance->weight = KERF_MIN(acceptance->weight + 1, (float)RECENT_GUESSES);
    acceptance->rate += ((float)right - acceptance->rate) / acceptance->weight;
}

void kerf_draft_cost_init(kerf_draft_cost *model, double round_prior) {
    *model = (kerf_draft_cost){.slope = slope_prior, .round = round_prior, .round_prior = round_prior};
    for (size_t i = 0; i < KERF_COUNT(model->excess); i++) model->excess[i] = 1;
}

static double cost(const kerf_draft_cost *model, uint32_t rows) {
    return (1 + model->slope * (rows - 1)) * model->excess[rows];
}

/* The factor by which to move an estimate. Disturbances only add time, so a slow step counts for less. */
static double correction(double expected_ns, uint64_t ns) {
    const double ratio = (double)KERF_MAX(ns, 1) / expected_ns;
    return ratio < 1 ? 1 + (ratio - 1) / 4 : 1 + (KERF_MIN(ratio, 1.5) - 1) / 8;
}

static void forget(kerf_draft_cost *model) {
    for (size_t i = 0; i < KERF_COUNT(model->excess); i++) model->excess[i] += (1 - model->excess[i]) * forgetting;
    if (model->slope > slope_prior) model->slope += (slope_prior - model->slope) * forgetting;
    if (model->round > model->round_prior) model->round += (model->round_prior - model->round) * forgetting;
}

void kerf_draft_cost_observe(kerf_draft_cost *model, uint32_t rows, bool drafted, uint64_t ns) {
    if (model->row_ns == 0) {
        model->row_ns = (double)ns / cost(model, rows);
        return;
    }
    forget(model);
    const double factor = correction(model->row_ns * cost(model, rows), ns);
    if (drafted) {
        /* Most of an error goes to the slope, which also speaks for the lengths that have not been tried. */
        model->slope = KERF_MAX(model->slope + (factor - 1) / 2 * (model->slope + 1.0 / (rows - 1)), least_slope);
        model->excess[rows] *= 1 + (factor - 1) / 8;
    } else {
        model->row_ns *= factor;
    }
}

void kerf_draft_cost_observe_round(kerf_draft_cost *model, uint32_t sequences, uint64_t ns) {
    if (model->row_ns > 0) model->round *= correction(model->round * model->row_ns * cost(model, sequences), ns);
}

double kerf_draft_cost_gain(const kerf_draft_cost *model, const kerf_proposal *proposal) {
    const double round = proposal->is_copied ? 0 : model->round;
    double tokens = 1, best = 1;
    for (uint32_t length = 1; length <= proposal->length; length++) {
        tokens += proposal->chances[length - 1];
        best = KERF_MAX(best, tokens / (KERF_MAX(cost(model, 1 + length) / cost(model, 1), 1) + length * round));
    }
    return best;
}

/* The proposal whose next token is likeliest to be accepted, or `count` if all are used up. */
static uint32_t likeliest(kerf_proposal *const *proposals, const uint32_t *taken, uint32_t count) {
    uint32_t best = count;
    for (uint32_t i = 0; i < count; i++) {
        if (taken[i] == proposals[i]->length) continue;
        if (best == count || proposals[i]->chances[taken[i]] > proposals[best]->chances[taken[best]]) best = i;
    }
    return best;
}

void kerf_draft_cost_choose(const kerf_draft_cost *model, kerf_proposal *const *proposals, uint32_t count) {
    uint32_t taken[KERF_VERIFY_ROWS] = {0}, order[KERF_VERIFY_ROWS] = {0}, rounds = 0, best_rows = count;
    const double plain = model ? cost(model, count) : 1;
    double tokens = count, best_rate = least_gain * tokens / plain;
    for (uint32_t rows = count + 1; rows <= KERF_VERIFY_ROWS; rows++) {
        const uint32_t next = order[rows - 1] = likeliest(proposals, taken, count);
        if (next == count) break;
        tokens += proposals[next]->chances[taken[next]++];
        if (!proposals[next]->is_copied) rounds = KERF_MAX(rounds, taken[next]);
        if (model) {
            const double rate = tokens / (KERF_MAX(cost(model, rows), plain) + rounds * model->round * plain);
            if (model->row_ns == 0 || rate <= best_rate) continue;
            best_rate = rate;
        }
        best_rows = rows;
    }
    for (uint32_t i = 0; i < count; i++) proposals[i]->length = 0;
    for (uint32_t row = count; row < best_rows; row++) proposals[order[row]]->length++;
}
