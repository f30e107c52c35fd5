// Draws a token from each row of logits, as sample/sampler.c does: every step is a maximum, an integer sum or an order
// statistic, so the order of visits cannot matter. A block takes a row of `count` logits. Constants: THREADS.
#include "common.cuh"

constexpr int WARPS = THREADS / 32, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS;
static_assert(DIGITS == 2 * THREADS, "a thread owns two digits");

// The higher value ranks higher, and then the lower id.
INLINE u64 rank_of(float value, u32 id) {
    const u32 bits = __float_as_uint(value + 0.0F);
    return (u64)(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | ~id;
}

INLINE float value_of(u64 rank) { return __uint_as_float(rank >> 63 ? rank >> 32 & 0x7fffffff : ~rank >> 32); }

// The operations of sample/scores.c.
INLINE u64 weight_of(float value, float most, float scale) {
    constexpr float ROUNDER = 0x1.8p23F + 20;
    const float t = (value - most) * scale, rounded = t + ROUNDER, f = t - (rounded - ROUNDER);
    float power = f * 0x1.430912p-13F + 0x1.5d87fep-10F;
    power = power * f + 0x1.3b2ab6p-7F;
    power = power * f + 0x1.c6b08ep-5F;
    power = power * f + 0x1.ebfbe0p-3F;
    power = power * f + 0x1.62e430p-1F;
    power = power * f + 1.0F;
    return t > -41.0F ? (u64)(__uint_as_float(__float_as_uint(power) + (__float_as_uint(rounded) << 23)) * 0x1p20F) : 0;
}

// Each warp takes one contiguous part of the row, so that the ids which a thread sees in turn are close. If MASKED, a
// visit also gets the id's bit of the mask, which has at least `bits`.
template <bool MASKED, class Visit>
INLINE void each(const float *logits, u32 count, const u32 *mask, u32 bits, Visit visit) {
    constexpr u32 AHEAD = 4;
    const u32 span = round_up(div_up(count, WARPS), 128), start = threadIdx.x / 32 * span;
    const u32 end = min(start + span, count);
    for (u32 first = start + threadIdx.x % 32 * 4; first < end; first += AHEAD * 128) {
        alignas(16) float values[AHEAD][4];
        UNROLL for (u32 i = 0; i < AHEAD; i++) if (first + i * 128 < end) * (float4 *)values[i] =
            *(const float4 *)(logits + first + i * 128);
        u32 allowed[AHEAD] = {};
        UNROLL for (u32 i = 0; i < AHEAD; i++) if (MASKED && first + i * 128 < bits) allowed[i] =
            mask[first / 32 + i * 4] >> first % 32;
        UNROLL for (u32 i = 0; i < AHEAD * 4; i++) if (first + i / 4 * 128 + i % 4 < end)
            visit(values[i / 4][i % 4], first + i / 4 * 128 + i % 4, !MASKED || allowed[i / 4] >> i % 4 & 1);
    }
}

// The join of this thread's value with all earlier threads', and with all threads'. 0 changes no join.
template <class Join> INLINE u64 scan(u64 &all, u64 own, Join join) {
    __shared__ u64 warps[WARPS];
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const u64 earlier = __shfl_up_sync(~0U, own, distance);
        if (threadIdx.x % 32 >= distance) own = join(own, earlier);
    }
    __syncthreads();
    if (threadIdx.x % 32 == 31) warps[threadIdx.x / 32] = own;
    __syncthreads();
    all = 0;
    for (u32 warp = 0; warp < WARPS; warp++) {
        if (warp == threadIdx.x / 32) own = join(own, all);
        all = join(all, warps[warp]);
    }
    return own;
}

// Shared memory adds only 32 bits at once.
INLINE void add_to(u32 (&sum)[2], u64 weight) {
    const u32 low = (u32)weight, carry = low && atomicAdd(&sum[0], low) + low < low;
    if ((weight >> 32) + carry) atomicAdd(&sum[1], (u32)(weight >> 32) + carry);
}

__shared__ alignas(8) u32 sums[DIGITS][2];
__shared__ u64 found[3]; // a digit, its weight, and what is left of the target

template <bool MASKED> struct Row {
    const float *logits;
    const u32 *mask;
    u32 count;
    u64 least; // of the ranks that are still in the draw

    // A radix selection: the highest key at or above which the weights reach aim(their total). A key is a rank, or if
    // BY_ID only its lowest 22 bits. A value that one token alone has is returned with no id.
    template <bool BY_ID, class Weigh, class Aim> INLINE u64 select(Weigh weigh, Aim aim) const {
        u64 key = 0, known = 0, target = 0;
        ROLLED for (int shift = BY_ID ? DIGIT_BITS : 64 - DIGIT_BITS;; shift = max(shift - DIGIT_BITS, 0)) {
            u64 *own = (u64 *)sums + DIGITS - 2 - 2 * threadIdx.x, run = 0, total;
            own[0] = own[1] = 0;
            __syncthreads();
            u32 digit = 0;
            each<MASKED>(logits, count, mask, count, [&](float value, u32 id, bool is_allowed) {
                const u64 rank = rank_of(value, id);
                if (!is_allowed || rank < least || (rank & known) != key) return;
                const u32 next = rank >> shift & (DIGITS - 1);
                if (next != digit) add_to(sums[digit], run), digit = next, run = 0;
                run += weigh(value);
            });
            add_to(sums[digit], run);
            __syncthreads();
            const u64 above = scan(total, own[0] + own[1], [](u64 a, u64 b) { return a + b; }) - own[0] - own[1];
            if (!known) target = aim(total);
            if (above < target && target <= above + own[0] + own[1]) {
                const bool upper = target <= above + own[1];
                found[0] = own + upper - (u64 *)sums, found[1] = own[upper];
                found[2] = target - above - (upper ? 0 : own[1]);
            }
            __syncthreads();
            key |= found[0] << shift, known |= (u64)(DIGITS - 1) << shift, target = found[2];
            if (shift == 0 || (shift == 64 - 3 * DIGIT_BITS && found[1] == weigh(value_of(key)))) return key;
        }
    }
};

template <bool MASKED> INLINE int draw_from(Row<MASKED> row, const kerf_cuda_draw &draw, float most) {
    const auto weigh = [&](float value) { return weight_of(value, most, draw.scale); };
    if (draw.top_k)
        row.least = row.template select<false>([](float) { return 1ULL; },
                                               [&](u64 total) { return min((u64)draw.top_k, total); });
    if (draw.top_p < 1) {
        const auto share = [&](u64 total) { return max(min((u64)ceil(draw.top_p * (double)total), total), 1ULL); };
        row.least = max(row.least, row.template select<false>(weigh, share));
    }
    row.least = max(row.least, rank_of((float)fmax(most + draw.below_highest, -0x1.fffffep127), 0x7fffffff));
    return ~row.template select<true>(weigh, [&](u64 total) { return __umul64hi(draw.random, total) + 1; }) &
           (DIGITS * DIGITS - 1);
}

// -1 if any of the `vocabulary` logits is not finite, or if no id is allowed.
template <bool MASKED> INLINE int token_of(Row<MASKED> row, u32 vocabulary, const kerf_cuda_draw &draw) {
    u64 own = 0, best; // all bits are set for a logit that is not finite
    each<MASKED>(row.logits, vocabulary, row.mask, row.count, [&](float value, u32 id, bool is_allowed) {
        own = max(own, !isfinite(value) ? ~0ULL : is_allowed && id < row.count ? rank_of(value, id) : 0);
    });
    scan(best, own, [](u64 a, u64 b) { return max(a, b); });
    return best == ~0ULL || best == 0 ? -1 : draw.is_greedy ? (int)~best : draw_from(row, draw, value_of(best));
}

KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) {
    const kerf_cuda_step &step = step_of(args);
    const kerf_cuda_draw draw = at<kerf_cuda_draw>(args.step + step.draws * sizeof(u32))[blockIdx.x];
    const float *logits = row_at<float>(args.chains[0].in, blockIdx.x);
    const u32 drawable = step.drawable;
    wait_for_inputs(args);
    const int token = draw.mask ? token_of<true>({logits, at<u32>(draw.mask), drawable}, args.count, draw)
                                : token_of<false>({logits, nullptr, drawable}, args.count, draw);
    if (threadIdx.x != 0) return;
    at<int>(args.chains[0].out.address)[blockIdx.x] = token;
    at<u32>(args.chains[1].out.address)[blockIdx.x] = max(token, 0);
}
