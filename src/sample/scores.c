#include "sample/scores.h"

#include <math.h>

typedef float f32x4 __attribute__((vector_size(16)));
typedef int32_t i32x4 __attribute__((vector_size(16)));
typedef uint32_t u32x4 __attribute__((vector_size(16)));

enum { BLOCK = KERF_SCORE_BLOCK, LANES = 16, HALF_BITS = 20, DIGIT_BITS = 11 };

/* A whole block. The last is copied to `spare`, and filled out with `padding`. */
static const float *block_at(float spare[BLOCK], const float *values, uint32_t count, uint32_t block, float padding) {
    const size_t first = (size_t)block * BLOCK;
    if (first + BLOCK <= count) return values + first;
    for (size_t i = 0; i < BLOCK; i++) spare[i] = first + i < count ? values[first + i] : padding;
    return spare;
}

bool kerf_scores_scan(float *maxima, float *max, const float *values, uint32_t count) {
    float spare[BLOCK], zeros[LANES] = {0}; /* x * 0 is NaN unless x is finite */
    for (uint32_t b = 0; b < kerf_scores_blocks(count); b++) {
        const float *x = block_at(spare, values, count, b, values[count - 1]);
        float lanes[LANES];
        memcpy(lanes, x, sizeof lanes);
        for (size_t i = 0; i < BLOCK; i += LANES) {
#pragma GCC unroll 4
            for (size_t l = 0; l < LANES; l++) {
                lanes[l] = lanes[l] > x[i + l] ? lanes[l] : x[i + l];
                zeros[l] += x[i + l] * 0;
            }
        }
        float highest = lanes[0];
        for (size_t l = 1; l < LANES; l++) highest = KERF_MAX(highest, lanes[l]);
        maxima[b] = highest;
        *max = KERF_MAX(*max, highest);
    }
    float sum = 0;
    for (size_t l = 0; l < LANES; l++) sum += zeros[l];
    return sum == 0;
}

/* Four weights, each as high * 2^20 + low, since most vector units convert floats to 32-bit integers alone.
   With t = k + f for the nearest integer k, 2^f is its Taylor series to the sixth power: within 3e-7, and 1 at 0. */
static inline void weigh_four(i32x4 *high, i32x4 *low, const float *x, kerf_weighting weighting) {
    const float rounder = 0x1.8p23F + HALF_BITS; /* adding it leaves k + 20 in the lowest bits */
    f32x4 t;
    memcpy(&t, x, sizeof t);
    t = (t - weighting.max) * weighting.scale;
    const f32x4 rounded = t + rounder, f = t - (rounded - rounder);
    f32x4 power = f * 0x1.430912p-13F + 0x1.5d87fep-10F;
    power = power * f + 0x1.3b2ab6p-7F;
    power = power * f + 0x1.c6b08ep-5F;
    power = power * f + 0x1.ebfbe0p-3F;
    power = power * f + 0x1.62e430p-1F;
    power = power * f + 1.0F;
    const f32x4 scaled = (f32x4)(((u32x4)power + ((u32x4)rounded << 23)) & (u32x4)(t > -41.0F));
    *high = __builtin_convertvector(scaled, i32x4);
    *low = __builtin_convertvector((scaled - __builtin_convertvector(*high, f32x4)) * (float)(1 << HALF_BITS), i32x4);
}

static uint64_t join(int32_t high, int32_t low) { return ((uint64_t)high << HALF_BITS) + (uint64_t)low; }

uint64_t kerf_scores_mass(uint64_t *masses, const kerf_scores *scores, kerf_weighting weighting) {
    float spare[BLOCK];
    uint64_t total = 0;
    for (uint32_t b = 0; b < kerf_scores_blocks(scores->count); b++) {
        const float *x = block_at(spare, scores->values, scores->count, b, -INFINITY);
        i32x4 highs = {0}, lows = {0}, high, low;
        for (size_t i = 0; i < BLOCK; i += 4) {
            weigh_four(&high, &low, x + i, weighting);
            highs += high;
            lows += low;
        }
        masses[b] = join(highs[0] + highs[1] + highs[2] + highs[3], lows[0] + lows[1] + lows[2] + lows[3]);
        total += masses[b];
    }
    return total;
}

void kerf_scores_weigh(uint64_t out[BLOCK], const kerf_scores *scores, uint32_t block, kerf_weighting weighting) {
    float spare[BLOCK];
    const float *x = block_at(spare, scores->values, scores->count, block, -INFINITY);
    for (size_t i = 0; i < BLOCK; i += 4) {
        i32x4 high, low;
        weigh_four(&high, &low, x + i, weighting);
        for (size_t l = 0; l < 4; l++) out[i + l] = join(high[l], low[l]);
    }
}

kerf_scores kerf_scores_keep(float *values, int32_t *ids, const kerf_scores *scores, uint64_t least) {
    const kerf_scores from = *scores;
    uint32_t kept = 0;
    for (uint32_t b = 0; b < kerf_scores_blocks(from.count); b++) {
        if (from.maxima && kerf_rank(from.maxima[b], 0) < least) continue;
        const uint32_t end = KERF_MIN((b + 1) * BLOCK, from.count);
        for (uint32_t i = b * BLOCK; i < end; i++) {
            const float value = from.values[i];
            const int32_t id = kerf_scores_id(&from, i);
            values[kept] = value;
            ids[kept] = id;
            kept += kerf_rank(value, id) >= least;
        }
    }
    return (kerf_scores){.values = values, .ids = ids, .count = kept};
}

/* A radix selection: each pass finds the next digit of the answer, and keeps the items that have it. */
static uint64_t select_rank(kerf_ranked *items, uint32_t count, uint64_t target) {
    const uint32_t mask = (1U << DIGIT_BITS) - 1;
    for (int shift = 64 - DIGIT_BITS; count > 1; shift = KERF_MAX(shift - DIGIT_BITS, 0)) {
        uint64_t sums[1 << DIGIT_BITS] = {0};
        for (uint32_t i = 0; i < count; i++) sums[items[i].rank >> shift & mask] += items[i].weight;
        uint32_t digit = mask, kept = 0;
        for (; sums[digit] < target; digit--) target -= sums[digit];
        for (uint32_t i = 0; i < count; i++) {
            const kerf_ranked item = items[i];
            items[kept] = item;
            kept += (item.rank >> shift & mask) == digit;
        }
        count = kept;
    }
    return items[0].rank;
}

uint64_t kerf_scores_select(kerf_ranked *work, const kerf_scores *scores, const kerf_weighting *weighting,
                            uint64_t target) {
    uint64_t weights[BLOCK];
    for (uint32_t i = 0; i < scores->count; i++) {
        if (weighting && i % BLOCK == 0) kerf_scores_weigh(weights, scores, i / BLOCK, *weighting);
        work[i] =
            (kerf_ranked){kerf_rank(scores->values[i], kerf_scores_id(scores, i)), weighting ? weights[i % BLOCK] : 1};
    }
    return select_rank(work, scores->count, target);
}
