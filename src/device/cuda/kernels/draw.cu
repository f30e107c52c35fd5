// Draws a token from each row of logits, as sample/sampler.c does: every step is a maximum, an integer sum or an order
// statistic, so the order of visits cannot matter. The blocks along the grid's first axis share a row of `count`
// logits, and are a cluster if they are several. Constants: THREADS.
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

INLINE bool is_shared() { return HOPPER && gridDim.x > 1; }

// For all threads of the row's blocks.
INLINE void await_row() {
#if HOPPER
    if (is_shared()) asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
    if (!is_shared()) __syncthreads();
}

// The join of a word of shared memory in all the row's blocks. 0 changes no join.
template <class Join> INLINE u64 join_blocks(const u64 *word, Join join) {
    if (!is_shared()) return *word;
    u64 all = 0;
#if HOPPER
    UNROLL for (u32 block = 0; block < 8; block++) {
        u64 there = 0;
        if (block < gridDim.x)
            asm volatile("{.reg .b32 a; mapa.shared::cluster.u32 a, %1, %2; ld.shared::cluster.u64 %0, [a];}"
                         : "=l"(there)
                         : "r"(shared_address(word)), "r"(block)
                         : "memory");
        all = join(all, there);
    }
#endif
    return all;
}

// Each warp takes one contiguous span of the row, so that the ids which a thread sees in turn are close. If MASKED, a
// visit also gets the id's bit of the mask, which has at least `bits`.
template <bool MASKED, class Visit>
INLINE void each(const float *logits, u32 span, u32 count, const u32 *mask, u32 bits, Visit visit) {
    constexpr u32 AHEAD = 5;
    const u32 start = (blockIdx.x * WARPS + threadIdx.x / 32) * span, end = min(start + span, count);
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

struct Sum {
    INLINE u64 operator()(u64 a, u64 b) const { return a + b; }
};

struct Highest {
    INLINE u64 operator()(u64 a, u64 b) const { return max(a, b); }
};

template <class Join> INLINE u64 join_row(u64 own, Join join) {
    __shared__ u64 block;
    u64 all;
    scan(all, own, join);
    if (!is_shared()) return all;
    if (threadIdx.x == 0) block = all;
    await_row();
    if (threadIdx.x < 32) all = join_blocks(&block, join);
    await_row();
    if (threadIdx.x == 0) block = all;
    __syncthreads();
    return block;
}

// Shared memory adds only 32 bits at once.
INLINE void add_to(u32 (&sum)[2], u64 weight) {
    const u32 low = (u32)weight, carry = low && atomicAdd(&sum[0], low) + low < low;
    if ((weight >> 32) + carry) atomicAdd(&sum[1], (u32)(weight >> 32) + carry);
}

__shared__ alignas(8) u32 sums[DIGITS][2];
__shared__ u64 found[3]; // a digit, its weight, and what is left of the target

template <bool MASKED> struct Row {
    float *logits;
    const u32 *mask;
    u32 span, count, vocabulary; // a warp's ids, those that can be drawn, and all
    u64 least;                   // of the ranks that are still in the draw

    // A radix selection: the highest key at or above which the weights reach aim(their total). A key is a rank, or if
    // BY_ID only its lowest 22 bits. A value that one token alone has is returned with no id.
    template <bool BY_ID, class Weigh, class Aim> INLINE u64 select(Weigh weigh, Aim aim) const {
        u64 key = 0, known = 0, target = 0;
        ROLLED for (int shift = BY_ID ? DIGIT_BITS : 64 - DIGIT_BITS;; shift = max(shift - DIGIT_BITS, 0)) {
            u64 *own = (u64 *)sums + DIGITS - 2 - 2 * threadIdx.x, run = 0, total;
            own[0] = own[1] = 0;
            __syncthreads();
            u32 digit = 0;
            each<MASKED>(logits, span, count, mask, count, [&](float value, u32 id, bool is_allowed) {
                const u64 rank = rank_of(value, id);
                if (!is_allowed || rank < least || (rank & known) != key) return;
                const u32 next = rank >> shift & (DIGITS - 1);
                if (next != digit) add_to(sums[digit], run), digit = next, run = 0;
                run += weigh(value);
            });
            add_to(sums[digit], run);
            await_row();
            const u64 both[] = {join_blocks(own, Sum()), join_blocks(own + 1, Sum())};
            if (is_shared()) await_row();
            const u64 above = scan(total, both[0] + both[1], Sum()) - both[0] - both[1];
            if (!known) target = aim(total);
            if (above < target && target <= above + both[0] + both[1]) {
                const bool upper = target <= above + both[1];
                found[0] = own + upper - (u64 *)sums, found[1] = upper ? both[1] : both[0];
                found[2] = target - above - (upper ? 0 : both[1]);
            }
            __syncthreads();
            key |= found[0] << shift, known |= (u64)(DIGITS - 1) << shift, target = found[2];
            if (shift == 0 || (shift == 64 - 3 * DIGIT_BITS && found[1] == weigh(value_of(key)))) return key;
        }
    }

    INLINE u64 least_of_top(u32 k) const {
        return select<false>([](float) { return 1ULL; }, [&](u64 total) { return min((u64)k, total); });
    }

    INLINE bool owns(u32 id) const { return id / (span * WARPS) == blockIdx.x; }

    // The highest rank that can be drawn, or 0. If it `checks`, all bits are set for a logit that is not finite.
    INLINE u64 best(bool checks) const {
        u64 own = 0;
        each<MASKED>(logits, span, vocabulary, mask, count, [&](float value, u32 id, bool is_allowed) {
            own = max(own, checks && !isfinite(value) ? ~0ULL : is_allowed && id < count ? rank_of(value, id) : 0);
        });
        return join_row(own, Highest());
    }

    // Each block changes, and later restores, the logits that it reads.
    template <class Visit> INLINE void each_change(const kerf_cuda_draw &draw, Visit visit) const {
        kerf_cuda_change *changes = at<kerf_cuda_change>(draw.changes);
        __syncthreads();
        for (u32 i = threadIdx.x; i < draw.change_count; i += THREADS)
            if (owns(changes[i].id)) visit(logits[changes[i].id], changes[i]);
        __syncthreads();
    }
};

template <bool MASKED> INLINE int draw_from(Row<MASKED> row, const kerf_cuda_draw &draw, float most) {
    const auto weigh = [&](float value) { return weight_of(value, most, draw.scale); };
    if (draw.top_k) row.least = row.least_of_top(draw.top_k);
    if (draw.top_p < 1) {
        const auto share = [&](u64 total) { return max(min((u64)ceil(draw.top_p * (double)total), total), 1ULL); };
        row.least = max(row.least, row.template select<false>(weigh, share));
    }
    row.least = max(row.least, rank_of((float)fmax(most + draw.below_highest, -0x1.fffffep127), 0x7fffffff));
    return ~row.template select<true>(weigh, [&](u64 total) { return __umul64hi(draw.random, total) + 1; }) &
           (DIGITS * DIGITS - 1);
}

INLINE void change(float &logit, kerf_cuda_change &c) {
    constexpr float LARGEST = 0x1.fffffep127F;
    const float before = logit, repeated = before > 0 ? before / c.divisor : before * c.divisor;
    logit = fminf(fminf(repeated - c.penalty, LARGEST) + c.bias, LARGEST), c.bias = before;
}

// -1 if any logit is not finite, or if no id is left.
template <bool MASKED> INLINE int token_of(Row<MASKED> row, const kerf_cuda_draw &draw) {
    u64 best = row.best(true);
    if (best == ~0ULL) return -1;
    if (draw.is_given) return draw.given;
    if (draw.change_count) row.each_change(draw, change), best = row.best(false);
    const bool is_empty = best == 0 || !isfinite(value_of(best));
    const int token = is_empty ? -1 : draw.is_greedy ? (int)~best : draw_from(row, draw, value_of(best));
    if (draw.change_count) row.each_change(draw, [](float &logit, kerf_cuda_change &c) { logit = c.bias; });
    return token;
}

// Logits are reported by the block that reads them, and as they lie, since a rank loses the sign of zero.
INLINE void score(kerf_cuda_scores &out, Row<false> row, kerf_cuda_draw &draw, u32 token) {
    const auto each_of = [&](u32 count, auto visit) { each<false>(row.logits, row.span, count, nullptr, 0, visit); };
    const u64 best = Row<false>{row.logits, nullptr, row.span, row.vocabulary, row.vocabulary}.best(false);
    u64 own = 0;
    each_of(row.vocabulary, [&](float value, u32, bool) { own += weight_of(value, value_of(best), LOG2_E); });
    const u64 mass = join_row(own, Sum());
    if (threadIdx.x == 0 && row.owns(~(u32)best)) out.mass = mass, out.highest = row.logits[~(u32)best];
    if (threadIdx.x == 0 && row.owns(token)) out.logit = row.logits[token];
    if (!draw.top_count) return;
    const u64 least = row.least_of_top(draw.top_count);
    each_of(row.count, [&](float value, u32 id, bool) {
        if (rank_of(value, id) < least) return;
        const u32 place = atomicAdd(&draw.top_found, 1);
        out.top[place].id = id, out.top[place].logit = value;
    });
}

KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) {
    const kerf_cuda_step &step = step_of(args);
    const u32 row = blockIdx.y, drawable = step.drawable, span = round_up(div_up(args.count, WARPS * gridDim.x), 128);
    kerf_cuda_draw &stored = at<kerf_cuda_draw>(args.step + step.draws * sizeof(u32))[row];
    const kerf_cuda_draw draw = stored;
    const Row<false> plain = {row_at<float>(args.chains[0].in, row), nullptr, span, drawable, args.count};
    wait_for_inputs(args);
    const int token = draw.mask ? token_of<true>({plain.logits, at<u32>(draw.mask), span, drawable, args.count}, draw)
                                : token_of(plain, draw);
    if (draw.is_scored && token >= 0)
        score(at<kerf_cuda_scores>(args.chains[2].out.address)[row], plain, stored, token);
    if (threadIdx.x != 0 || blockIdx.x != 0) return;
    at<int>(args.chains[0].out.address)[row] = token;
    at<u32>(args.chains[1].out.address)[row] = max(token, 0);
}
