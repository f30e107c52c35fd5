#include "tune/comparison.h"

#include <math.h>

#define MARGIN 0.02
/* A candidate whose best sample is this many times the lowest median gets no more than FEWEST samples. */
#define FAR_BEHIND 1.4
enum { FEWEST = 2 };

bool kerf_is_faster(kerf_timing tried, kerf_timing held) {
    return held.median - tried.median > KERF_MAX(MARGIN * held.median, (tried.spread + held.spread) / 2);
}

void kerf_candidate_add(kerf_candidate *candidate, double sample) {
    if (candidate->count == KERF_SAMPLE_LIMIT) return;
    uint32_t at = candidate->count++;
    for (; at > 0 && candidate->samples[at - 1] > sample; at--) candidate->samples[at] = candidate->samples[at - 1];
    candidate->samples[at] = sample;
}

/* The upper of two middle samples, so that one lucky sample decides nothing. */
static double median(const kerf_candidate *candidate) { return candidate->samples[candidate->count / 2]; }

kerf_timing kerf_candidate_timing(const kerf_candidate *candidate) {
    kerf_candidate distances = {0};
    for (uint32_t i = 0; i < candidate->count; i++)
        kerf_candidate_add(&distances, fabs(candidate->samples[i] - median(candidate)));
    return (kerf_timing){median(candidate), median(&distances)};
}

static uint32_t fastest(const kerf_comparison *comparison) {
    const kerf_candidate *candidates = comparison->candidates;
    uint32_t best = comparison->baseline;
    for (uint32_t i = 0; i < comparison->count; i++)
        if (!candidates[i].is_excluded && median(&candidates[i]) < median(&candidates[best])) best = i;
    return best;
}

uint32_t kerf_comparison_winner(const kerf_comparison *comparison) {
    const uint32_t best = fastest(comparison);
    const kerf_timing held = kerf_candidate_timing(&comparison->candidates[comparison->baseline]);
    return kerf_is_faster(kerf_candidate_timing(&comparison->candidates[best]), held) ? best : comparison->baseline;
}

/* Of the candidates in `among` that still have a chance, finds the one with the fewest samples, if under `limit`. */
static bool least_sampled(const kerf_comparison *comparison, uint32_t among, uint32_t limit, uint32_t *out) {
    _Static_assert(KERF_SIBLING_LIMIT <= 32, "a set has 32 bits");
    const kerf_candidate *best = &comparison->candidates[fastest(comparison)];
    uint32_t fewest = limit;
    for (uint32_t i = 0; i < comparison->count; i++) {
        const kerf_candidate *candidate = &comparison->candidates[i];
        const bool is_far_behind =
            candidate->count >= FEWEST && best->count >= FEWEST && candidate->samples[0] > FAR_BEHIND * median(best);
        if (!(among >> i & 1) || candidate->is_excluded || is_far_behind || candidate->count >= fewest) continue;
        fewest = candidate->count;
        *out = i;
    }
    return fewest < limit;
}

bool kerf_comparison_needs(const kerf_comparison *comparison, uint32_t *candidate) {
    if (least_sampled(comparison, UINT32_MAX, comparison->wanted, candidate)) return true;
    const uint32_t winner = kerf_comparison_winner(comparison), pair = 1U << winner | 1U << comparison->baseline;
    return winner != comparison->baseline && least_sampled(comparison, pair, 2 * comparison->wanted, candidate);
}

bool kerf_comparison_can_use(const kerf_comparison *comparison, uint32_t *candidate) {
    return kerf_comparison_needs(comparison, candidate) ||
           least_sampled(comparison, UINT32_MAX, KERF_SAMPLE_LIMIT, candidate);
}
