#include "engine/pace.h"

enum { PRIOR_GUESSES = 4, RECENT_GUESSES = 32 };

static const double slope_prior = 0.2, least_slope = 0.002;
/* Drafts must promise this much, since both the odds and the costs are noisy. */
static const double least_gain = 1.08;
/* Costs fall back to their priors at this rate, or a length that once looked dear would never be tried again. */
static const double forgetting = 1.0 / 256;

kerf_odds kerf_odds_prior(float rate) { return (kerf_odds){rate, PRIOR_GUESSES}; }

void kerf_odds_observe(kerf_odds *odds, bool right) {
    odds->weight = KERF_MIN(odds->weight + 1, (float)RECENT_GUESSES);
    odds->rate += ((float)right - odds->rate) / odds->weight;
}

void kerf_pace_init(kerf_pace *pace, double round_prior) {
    *pace = (kerf_pace){.slope = slope_prior, .round = round_prior, .round_prior = round_prior};
    for (size_t i = 0; i < KERF_COUNT(pace->excess); i++) pace->excess[i] = 1;
}

static double cost(const kerf_pace *pace, uint32_t rows) { return (1 + pace->slope * (rows - 1)) * pace->excess[rows]; }

/* The factor by which to move an estimate. Disturbances only add time, so a slow step counts for less. */
static double correction(double expected_ns, uint64_t ns) {
    const double ratio = (double)KERF_MAX(ns, 1) / expected_ns;
    return ratio < 1 ? 1 + (ratio - 1) / 4 : 1 + (KERF_MIN(ratio, 1.5) - 1) / 8;
}

static void forget(kerf_pace *pace) {
    for (size_t i = 0; i < KERF_COUNT(pace->excess); i++) pace->excess[i] += (1 - pace->excess[i]) * forgetting;
    if (pace->slope > slope_prior) pace->slope += (slope_prior - pace->slope) * forgetting;
    if (pace->round > pace->round_prior) pace->round += (pace->round_prior - pace->round) * forgetting;
}

void kerf_pace_observe(kerf_pace *pace, uint32_t rows, bool drafted, uint64_t ns) {
    if (pace->row_ns == 0) {
        pace->row_ns = (double)ns / cost(pace, rows);
        return;
    }
    forget(pace);
    const double factor = correction(pace->row_ns * cost(pace, rows), ns);
    if (drafted) {
        /* Most of an error goes to the slope, which also speaks for the lengths that have not been tried. */
        pace->slope = KERF_MAX(pace->slope + (factor - 1) / 2 * (pace->slope + 1.0 / (rows - 1)), least_slope);
        pace->excess[rows] *= 1 + (factor - 1) / 8;
    } else {
        pace->row_ns *= factor;
    }
}

void kerf_pace_observe_round(kerf_pace *pace, uint32_t sequences, uint64_t ns) {
    if (pace->row_ns > 0) pace->round *= correction(pace->round * pace->row_ns * cost(pace, sequences), ns);
}

/* The offer whose next token is likeliest to be accepted, or `count` if all are used up. */
static uint32_t likeliest(kerf_offer *const *offers, const uint32_t *taken, uint32_t count) {
    uint32_t best = count;
    for (uint32_t i = 0; i < count; i++) {
        if (taken[i] == offers[i]->length) continue;
        if (best == count || offers[i]->chances[taken[i]] > offers[best]->chances[taken[best]]) best = i;
    }
    return best;
}

void kerf_pace_choose(const kerf_pace *pace, kerf_offer *const *offers, uint32_t count) {
    uint32_t taken[KERF_VERIFY_ROWS] = {0}, order[KERF_VERIFY_ROWS] = {0}, rounds = 0, best_rows = count;
    const double plain = pace ? cost(pace, count) : 1;
    double tokens = count, best_rate = least_gain * tokens / plain;
    for (uint32_t rows = count + 1; rows <= KERF_VERIFY_ROWS; rows++) {
        const uint32_t next = order[rows - 1] = likeliest(offers, taken, count);
        if (next == count) break;
        tokens += offers[next]->chances[taken[next]++];
        rounds = KERF_MAX(rounds, taken[next]);
        if (pace) {
            const double rate = tokens / (KERF_MAX(cost(pace, rows), plain) + rounds * pace->round * plain);
            if (pace->row_ns == 0 || rate <= best_rate) continue;
            best_rate = rate;
        }
        best_rows = rows;
    }
    for (uint32_t i = 0; i < count; i++) offers[i]->length = 0;
    for (uint32_t row = count; row < best_rows; row++) offers[order[row]]->length++;
}
