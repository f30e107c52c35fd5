// Chooses a row's experts. One warp does a row: lane l looks at experts l, l + 32 and so on, and ends with choice l.
// Constants: EXPERTS, TOP_K, NORMALIZE, HAS_VECTOR (of factors or biases), SIGMOID, GROUPS and TOP_GROUPS.
#pragma once
#include "chain.cuh"

constexpr int EACH = div_up(EXPERTS, 32);
constexpr u32 SIGN = 1U << 31, TAKEN = 0;

INLINE u32 lane_of_warp() { return threadIdx.x % 32; }

// Ranks rise with the values, and both zeros have one. NaN is highest, so that it reaches every weight.
INLINE u32 rank_of(float x) {
    const u32 bits = __float_as_uint(x + 0.0F);
    return x != x ? ~0U : bits & SIGN ? ~bits : bits | SIGN;
}

INLINE float value_of(u32 rank) { return __uint_as_float(rank & SIGN ? rank ^ SIGN : ~rank); }

// Takes the highest rank that is left, and of equal ones the lowest expert's.
INLINE void take(u32 (&ranks)[EACH], u32 &rank, u32 &expert) {
    u32 own = TAKEN, first = EXPERTS;
    UNROLL for (int i = 0; i < EACH; i++) if (ranks[i] > own) own = ranks[i], first = 32 * i + lane_of_warp();
    rank = __reduce_max_sync(~0U, own);
    expert = __reduce_min_sync(~0U, own == rank ? first : EXPERTS);
    UNROLL for (int i = 0; i < EACH; i++) if (32 * i + lane_of_warp() == expert) ranks[i] = TAKEN;
}

INLINE float total(float sum) {
    UNROLL for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
}

using Experts = float[EACH];

INLINE bool exists(int i) { return 32 * i + lane_of_warp() < EXPERTS; }
INLINE u32 expert_at(int i) { return min(32 * i + lane_of_warp(), EXPERTS - 1U); }

struct Choice {
    u32 expert = 0;
    float value = 0;
};

INLINE Choice choose(const Experts &values) {
    Choice own;
    u32 ranks[EACH];
    UNROLL for (int i = 0; i < EACH; i++) ranks[i] = exists(i) ? rank_of(values[i]) : TAKEN;
    UNROLL for (int place = 0; place < TOP_K; place++) {
        u32 rank, taken;
        take(ranks, rank, taken);
        if (lane_of_warp() == place) own.expert = taken, own.value = value_of(rank); // NVRTC 13 hangs on `own = {}`
    }
    return own;
}

// These two give a lane's choice, with its weight if `weighs`.
INLINE Choice route_by_softmax(Chain &chain, const Experts &logits, bool weighs) {
    const Choice own = choose(logits);
    float weight = 0;
    if (weighs) { // NVRTC 13 hangs on an early return
        const float highest = __shfl_sync(~0U, own.value, 0);
        const auto power = [&](float x) { return two_to_the((x - highest) * LOG2_E); };
        float sum = NORMALIZE && lane_of_warp() < TOP_K ? power(own.value) : 0;
        UNROLL for (int i = 0; i < EACH; i++) if (!NORMALIZE && exists(i)) sum += power(logits[i]);
        weight = power(own.value) / total(sum);
        if constexpr (HAS_VECTOR) weight *= at<float>(chain.vectors[0])[own.expert];
    }
    return {own.expert, weight};
}

// Sets the values outside the highest groups to minus infinity. A lane sums a group, and then counts those above it.
INLINE void leave_groups_out(Experts &values) {
    constexpr int SIZE = EXPERTS / GROUPS;
    const float lowest = __int_as_float(0xff800000);
    __shared__ float all[GROUPS][SIZE | 1], sums[GROUPS];
    __shared__ bool is_out[GROUPS];
    UNROLL for (int i = 0; i < EACH; i++) if (exists(i)) all[expert_at(i) / SIZE][expert_at(i) % SIZE] = values[i];
    __syncwarp();
    for (int g = lane_of_warp(); g < GROUPS; g += 32) {
        float first = lowest, second = lowest;
        _Pragma("unroll 32") for (int i = 0; i < SIZE; i++) second = fmaxf(second, fminf(first, all[g][i])),
                                                            first = fmaxf(first, all[g][i]);
        sums[g] = first + second;
    }
    __syncwarp();
    for (int g = lane_of_warp(); g < GROUPS; g += 32) {
        int above = 0;
        for (int other = 0; other < GROUPS; other++)
            above += sums[other] > sums[g] || (sums[other] == sums[g] && other < g);
        is_out[g] = above >= TOP_GROUPS;
    }
    __syncwarp();
    UNROLL for (int i = 0; i < EACH; i++) if (is_out[expert_at(i) / SIZE]) values[i] = lowest;
}

// No sigmoid is under 2^-100, so the chosen never add up to zero.
INLINE Choice route_by_sigmoid(Chain &chain, const Experts &logits, const Experts &biases) {
    __shared__ float scores[EXPERTS];
    Experts values;
    float spoiled = 0; // NaN if anything is not finite
    UNROLL for (int i = 0; i < EACH; i++) {
        const float score = sigmoid(fmaxf(logits[i], -69));
        if (exists(i)) scores[expert_at(i)] = score;
        values[i] = score + biases[i], spoiled += (logits[i] - logits[i]) + (biases[i] - biases[i]);
    }
    __syncwarp();
    if constexpr (GROUPS > 1) leave_groups_out(values);
    const u32 expert = choose(values).expert;
    const float sum = total((lane_of_warp() < TOP_K ? scores[expert] : 0) + spoiled);
    return {expert, scores[expert] / (NORMALIZE ? sum + chain.number : 1 + (sum - sum)) * chain.factor};
}

// By one warp of a block. It waits for the launch's inputs.
INLINE Choice route(const kerf_cuda_args &args, Chain &chain, u32 row, bool weighs = true) {
    Experts logits, biases = {};
    UNROLL for (int i = 0; i < EACH; i++) if (SIGMOID && HAS_VECTOR) biases[i] =
        at<float>(chain.vectors[0])[expert_at(i)];
    wait_for_inputs(args);
    UNROLL for (int i = 0; i < EACH; i++) logits[i] = row_at<float>(chain.in, row)[expert_at(i)];
    return SIGMOID ? route_by_sigmoid(chain, logits, biases) : route_by_softmax(chain, logits, weighs);
}

INLINE void store_choice(Chain &chain, u32 row, Choice own) {
    float *out = row_at<float>(chain.out, row) + lane_of_warp();
    if (lane_of_warp() < TOP_K) out[0] = own.expert, out[TOP_K] = own.value;
}
