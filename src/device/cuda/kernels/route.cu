// Chooses a row's experts. One warp does a row: lane l looks at experts l, l + 32 and so on, and ends with choice l.
// Constants: EXPERTS, TOP_K, NORMALIZE and HAS_FACTORS.
#include "common.cuh"

constexpr int EACH = div_up(EXPERTS, 32);
constexpr u32 SIGN = 1U << 31, TAKEN = 0;

// Ranks rise with the values, and both zeros have one. NaN is highest, so that it reaches every weight.
INLINE u32 rank_of(float x) {
    const u32 bits = __float_as_uint(x + 0.0F);
    return x != x ? ~0U : bits & SIGN ? ~bits : bits | SIGN;
}

INLINE float value_of(u32 rank) { return __uint_as_float(rank & SIGN ? rank ^ SIGN : ~rank); }

// Takes the highest rank that is left, and of equal ones the lowest expert's.
INLINE void take(u32 (&ranks)[EACH], u32 &rank, u32 &expert) {
    u32 own = TAKEN, first = EXPERTS;
    UNROLL for (int i = 0; i < EACH; i++) if (ranks[i] > own) own = ranks[i], first = 32 * i + threadIdx.x;
    rank = __reduce_max_sync(~0U, own);
    expert = __reduce_min_sync(~0U, own == rank ? first : EXPERTS);
    UNROLL for (int i = 0; i < EACH; i++) if (32 * i + threadIdx.x == expert) ranks[i] = TAKEN;
}

INLINE float total(float sum) {
    UNROLL for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
}

KERNEL(32, 1)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    Chain &chain = args.chains[0];
    const u32 row = blockIdx.x, lane = threadIdx.x;
    if (row >= step_of(args).rows) return;
    float logits[EACH], logit = 0;
    u32 ranks[EACH], expert = 0;
    wait_for_inputs(args);
    UNROLL for (int i = 0; i < EACH; i++) {
        logits[i] = row_at<float>(chain.in, row)[min(32 * i + lane, EXPERTS - 1U)];
        ranks[i] = 32 * i + lane < EXPERTS ? rank_of(logits[i]) : TAKEN;
    }
    UNROLL for (int place = 0; place < TOP_K; place++) {
        u32 rank, taken;
        take(ranks, rank, taken);
        if (lane == place) logit = value_of(rank), expert = taken;
    }
    const float highest = __shfl_sync(~0U, logit, 0);
    const auto power = [&](float x) { return two_to_the((x - highest) * LOG2_E); };
    float sum = NORMALIZE && lane < TOP_K ? power(logit) : 0;
    UNROLL for (int i = 0; i < EACH; i++) if (!NORMALIZE && 32 * i + lane < EXPERTS) sum += power(logits[i]);
    const float weight = power(logit) / total(sum);
    if (lane >= TOP_K) return;
    float *out = row_at<float>(chain.out, row);
    out[lane] = expert;
    out[TOP_K + lane] = HAS_FACTORS ? weight * at<float>(chain.vectors[0])[expert] : weight;
}
