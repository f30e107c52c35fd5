#include "tune/contest.h"

#include <math.h>

#define MARGIN 0.02
/* An entrant whose best sample is this many times the lowest median gets no more than FEWEST samples. */
#define HOPELESS 1.4
enum { FEWEST = 2 };

bool kerf_beats(kerf_timing challenger, kerf_timing holder) {
    return holder.median - challenger.median >
           KERF_MAX(MARGIN * holder.median, (challenger.spread + holder.spread) / 2);
}

void kerf_entrant_add(kerf_entrant *entrant, double sample) {
    if (entrant->count == KERF_SAMPLE_LIMIT) return;
    uint32_t at = entrant->count++;
    for (; at > 0 && entrant->samples[at - 1] > sample; at--) entrant->samples[at] = entrant->samples[at - 1];
    entrant->samples[at] = sample;
}

/* The upper of two middle samples, so that one lucky sample decides nothing. */
static double median(const kerf_entrant *entrant) { return entrant->samples[entrant->count / 2]; }

kerf_timing kerf_entrant_timing(const kerf_entrant *entrant) {
    kerf_entrant distances = {0};
    for (uint32_t i = 0; i < entrant->count; i++)
        kerf_entrant_add(&distances, fabs(entrant->samples[i] - median(entrant)));
    return (kerf_timing){median(entrant), median(&distances)};
}

static uint32_t leader(const kerf_contest *contest) {
    const kerf_entrant *entrants = contest->entrants;
    uint32_t best = contest->favourite;
    for (uint32_t i = 0; i < contest->count; i++)
        if (!entrants[i].barred && median(&entrants[i]) < median(&entrants[best])) best = i;
    return best;
}

uint32_t kerf_contest_winner(const kerf_contest *contest) {
    const uint32_t best = leader(contest);
    const kerf_timing holder = kerf_entrant_timing(&contest->entrants[contest->favourite]);
    return kerf_beats(kerf_entrant_timing(&contest->entrants[best]), holder) ? best : contest->favourite;
}

/* Among the entrants in the set `among` that still have a chance, the one with the fewest samples, if under `limit`. */
static bool least_sampled(const kerf_contest *contest, uint32_t among, uint32_t limit, uint32_t *out) {
    _Static_assert(KERF_SIBLING_LIMIT <= 32, "a set has 32 bits");
    const kerf_entrant *best = &contest->entrants[leader(contest)];
    uint32_t fewest = limit;
    for (uint32_t i = 0; i < contest->count; i++) {
        const kerf_entrant *entrant = &contest->entrants[i];
        const bool hopeless =
            entrant->count >= FEWEST && best->count >= FEWEST && entrant->samples[0] > HOPELESS * median(best);
        if (!(among >> i & 1) || entrant->barred || hopeless || entrant->count >= fewest) continue;
        fewest = entrant->count;
        *out = i;
    }
    return fewest < limit;
}

bool kerf_contest_needs(const kerf_contest *contest, uint32_t *entrant) {
    if (least_sampled(contest, UINT32_MAX, contest->wanted, entrant)) return true;
    const uint32_t winner = kerf_contest_winner(contest), finalists = 1U << winner | 1U << contest->favourite;
    return winner != contest->favourite && least_sampled(contest, finalists, 2 * contest->wanted, entrant);
}

bool kerf_contest_welcomes(const kerf_contest *contest, uint32_t *entrant) {
    return kerf_contest_needs(contest, entrant) || least_sampled(contest, UINT32_MAX, KERF_SAMPLE_LIMIT, entrant);
}
