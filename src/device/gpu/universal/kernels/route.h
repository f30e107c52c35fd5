// A block routes one row. An expert's place is the count of those that pass it, so no thread waits for another's
// choice. Constants: EXPERT_COUNT, TOP_K, NORMALIZE, SIGMOID, GROUPS, TOP_GROUPS, and WEIGHTED if there are factors or
// biases.
#include "step.h"

#define GROUP_SIZE (EXPERT_COUNT / GROUPS)

SHARED float ranks[EXPERT_COUNT];
SHARED float scores[EXPERT_COUNT];
SHARED float group_ranks[GROUPS];
SHARED uint best[TOP_K];
SHARED uint is_spoiled;

// Ties go to the lower number.
INLINE uint passes(float rank, uint number, float own, uint own_number) {
    return rank > own || (rank == own && number < own_number) ? 1u : 0u;
}

// These three are the CPU's, in cpu/emit/route.c.
INLINE float lost_in_sum(float a, float b) {
    const float sum = a + b, part = sum - a;
    return (a - (sum - part)) + (b - part);
}

INLINE float exp_of_difference(float a, float b) {
    const float x = a - b, rounded = fused(x, float_of(0x3fb8aa3bu), ROUNDER), n = rounded - ROUNDER;
    const float r = fused(n, float_of(0xbf317200u), x) + fused(n, float_of(0xb5bfbe8eu), floored(lost_in_sum(a, -b)));
    float sum = fused(fused(fused(1.0f / 5040.0f, r, 1.0f / 720.0f), r, 1.0f / 120.0f), r, 1.0f / 24.0f);
    sum = fused(fused(fused(fused(sum, r, 1.0f / 6.0f), r, 0.5f), r, 1.0f), r, 1.0f);
    return x < -27.7f ? 0.0f : sum * float_of((bits_of(rounded) + 127u) << 23);
}

INLINE float share_of(float score, float factor, float sum, float lost) {
    const float top = score * factor, quotient = divide(top, sum);
    return quotient + divide(fused(-quotient, sum, top) + fused(-quotient, lost, fused(score, factor, -top)), sum);
}

INLINE void rank_experts(uint row) {
    for (uint e = THREAD; e < EXPERT_COUNT; e += THREADS) {
        const float logit = float_at(x_row(row), e),
                    bias = SIGMOID != 0 && WEIGHTED != 0 ? float_at(args.weights[0], e) : 0.0f;
        const bool is_sound = is_finite(logit) && is_finite(bias);
        if (SIGMOID != 0) scores[e] = times_sigmoid(1.0f, higher(logit, -69.0f));
        ranks[e] = !is_sound ? 0.0f : SIGMOID != 0 ? floored(scores[e]) + floored(bias) : logit;
        if (!is_sound) atomicOr(ATOMIC(is_spoiled), 1u);
    }
    barrier();
}

// A group ranks by the sum of its two highest.
INLINE void leave_groups_out() {
    for (uint g = THREAD; g < GROUPS; g += THREADS) {
        float first = MINUS_INFINITY, second = MINUS_INFINITY;
        for (uint e = g * GROUP_SIZE; e < (g + 1u) * GROUP_SIZE; e++)
            second = higher(second, lower(first, ranks[e])), first = higher(first, ranks[e]);
        group_ranks[g] = first + second;
    }
    barrier();
    for (uint e = THREAD; e < EXPERT_COUNT; e += THREADS) {
        uint place = 0u;
        for (uint g = 0u; g < GROUPS; g++)
            place += passes(group_ranks[g], g, group_ranks[e / GROUP_SIZE], e / GROUP_SIZE);
        if (place >= TOP_GROUPS) ranks[e] = MINUS_INFINITY;
    }
    barrier();
}

INLINE void choose() {
    for (uint e = THREAD; e < EXPERT_COUNT; e += THREADS) {
        uint place = 0u;
        for (uint other = 0u; other < EXPERT_COUNT; other++) place += passes(ranks[other], other, ranks[e], e);
        if (place < TOP_K) best[place] = e;
    }
    barrier();
    for (uint e = THREAD; SIGMOID == 0 && e < EXPERT_COUNT; e += THREADS)
        scores[e] = exp_of_difference(ranks[e], ranks[best[0]]);
    barrier();
}

INLINE float weight_of(uint expert) {
    float sum = 0.0f, lost = 0.0f;
    for (uint i = 0u; i < (NORMALIZE != 0 ? TOP_K : EXPERT_COUNT); i++) {
        const float score = scores[NORMALIZE != 0 ? best[i] : i];
        lost += lost_in_sum(sum, score), sum += score;
    }
    if (SIGMOID != 0) return floored(divide(scores[expert], NORMALIZE != 0 ? sum + args.number : 1.0f) * args.factor);
    return floored(share_of(scores[expert], WEIGHTED != 0 ? float_at(args.weights[0], expert) : 1.0f, sum, lost));
}

KERNEL {
    const uint row = BLOCK_Y;
    if (row >= step_word(KERF_STEP_ROWS)) return;
    if (THREAD == 0u) is_spoiled = 0u;
    barrier();
    rank_experts(row);
    if (GROUPS > 1u) leave_groups_out();
    choose();
    if (THREAD >= TOP_K) return;
    set_float(y_row(row), THREAD, float(is_spoiled != 0u ? THREAD : best[THREAD]));
    set_float(y_row(row), TOP_K + THREAD, is_spoiled != 0u ? NOT_A_NUMBER : weight_of(best[THREAD]));
}
