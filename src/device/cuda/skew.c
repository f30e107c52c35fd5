/* Attention in a batch of rows of very different depths. Its grid gives each row an equal share of the card, so one
   deep row among many would be left to a few blocks. Such a step gives every row more blocks, and the shallow ones
   leave theirs idle. That moves no bit. */
#include "device/cuda/cuda.h"

/* Nominal figures: the positions of a tile, and the blocks that run at once for one KV head. */
enum { TILE = 128, AT_ONCE = 32, MOST_TIMES = 32 };

/* In units of one block's time for a tile. */
static const double starting_a_block = 2, idle_block = 0.5, least_gain = 1.25;

static double estimate(uint32_t most_rows, const kerf_step *step, uint32_t times) {
    const uint32_t shares = KERF_MAX(AT_ONCE / most_rows, 1) * times;
    double work = 0, longest = 0;
    for (const kerf_span *span = step->spans; span < step->spans + step->span_count; span++) {
        const uint32_t tiles = span->position / TILE + 1;
        work += span->rows * (tiles + starting_a_block * KERF_MIN(tiles, shares));
        longest = KERF_MAX(longest, (double)kerf_div_up(tiles, shares));
    }
    return KERF_MAX(longest, work / AT_ONCE) + idle_block * most_rows * shares / AT_ONCE;
}

uint32_t kerf_cuda_skew(const kerf_plan *plan, const kerf_step *step) {
    if (!kerf_cuda_may_skew(plan)) return 1;
    uint32_t best = 1;
    double least = estimate(plan->max_rows, step, 1);
    for (uint32_t times = 2; times <= MOST_TIMES; times *= 2) {
        const double time = estimate(plan->max_rows, step, times);
        if (time * least_gain < least) best = times, least = time;
    }
    return best;
}
