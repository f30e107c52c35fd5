// Selects a row's blocks. A warp scores eight at once on the tensor cores, with queries rounded as attention's are. The
// scores are taken CHUNK at a time onto a list by rising number, which is then cut back to its TOP_K highest.
// Where a row's scores fit in the scratch memory, several blocks make them, and the last to arrive selects.
// No score is negative, so their bits are in their order, with NaN last.
// Constants: STORED, INDEX_DIM, HEADS, BLOCK, TOP_K, CHUNK, THREADS, and OFFSET, where a page has its index keys.
#include "pieces.cuh"

constexpr int WARPS = THREADS / 32, GROUPS = div_up(HEADS, 16), SPANS = div_up(INDEX_DIM, 32);
constexpr int EACH = div_up(TOP_K + CHUNK, THREADS) | 1; // odd, so that neighbouring threads read different banks

// Of each 32 dimensions a lane has 8 neighbours, in the queries as in the keys.
struct Scorer {
    const kerf_cuda_args &args;
    const u32 *pages;
    const int lane = threadIdx.x % 32;
    u32 q[GROUPS][2 * SPANS][4];

    INLINE Scorer(const kerf_cuda_args &args, u32 row)
        : args(args), pages(at<u32>(args.step) + row_of(args, row).pages[args.chains[0].cache_group]) {
        UNROLL for (int i = 0; i < GROUPS * SPANS * 8; i++) {
            const int group = i / (SPANS * 8), step = i / 4 % (2 * SPANS), head = group * 16 + i % 2 * 8 + lane / 4;
            const int d = step / 2 * 32 + lane % 4 * 8 + step % 2 * 4 + i % 4 / 2 * 2;
            const float *x = row_at<float>(args.chains[0].in, row) + head * INDEX_DIM + d;
            q[group][step][i % 4] =
                pack<KV>(head < HEADS && d < INDEX_DIM ? x[0] : 0, head < HEADS && d + 1 < INDEX_DIM ? x[1] : 0);
        }
    }

    // By a warp: the blocks from `first` to at most `end`, whose scores go to `out`.
    INLINE void score(u32 *out, int first, int end) const {
        const u32 position = (min(first + lane / 4, end - 1) + 1) * BLOCK - 1;
        const kerf_cuda_rows &past = args.chains[0].past;
        const u64 key = past.address + pages[position / PAGE] * past.stride + OFFSET +
                        position % PAGE * position_bytes<STORED>(INDEX_DIM);
        uint4 keys[SPANS];
        UNROLL for (int s = 0; s < SPANS; s++) {
            Piece<INDEX_DIM, INDEX_DIM % 32 != 0> piece;
            piece.fetch(key, 4 * s + lane % 4);
            keys[s] = piece.pairs();
        }
        float sums[2] = {};
        UNROLL for (int g = 0; g < GROUPS; g++) {
            float dots[4] = {};
            UNROLL for (int s = 0; s < SPANS; s++) {
                mma<KV>(dots, q[g][2 * s], keys[s].x, keys[s].y);
                mma<KV>(dots, q[g][2 * s + 1], keys[s].z, keys[s].w);
            }
            UNROLL for (int i = 0; i < 4; i++) sums[i % 2] += larger_or_nan(dots[i], 0);
        }
        UNROLL for (int i = 0; i < 6; i++) sums[i % 2] += __shfl_xor_sync(~0U, sums[i % 2], 4 << i / 2);
        UNROLL for (int i = 0; i < 2; i++) if (lane < 4 && first + 2 * lane + i < end) out[2 * lane + i] =
            __float_as_uint(sums[i]) & 0x7fffffff;
    }
};

// By the whole block: the sum of `own` over the threads before this one, and over all.
INLINE u32 sum_before(u32 own, u32 &total) {
    __shared__ u32 sums[WARPS];
    u32 sum = own;
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const u32 lower = __shfl_up_sync(~0U, sum, distance);
        if (threadIdx.x % 32 >= distance) sum += lower;
    }
    if (threadIdx.x % 32 == 31) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    total = 0;
    UNROLL for (int warp = 0; warp < WARPS; warp++) total += sums[warp],
        sum += warp < threadIdx.x / 32 ? sums[warp] : 0;
    return sum - own;
}

// The sums of three counts over the block, where `turn` alternates.
INLINE void sum_all(u32 (&counts)[3], int turn) {
    __shared__ u32 sums[2][3][WARPS];
    UNROLL for (int i = 0; i < 3; i++) {
        counts[i] = __reduce_add_sync(~0U, counts[i]);
        if (threadIdx.x % 32 == 0) sums[turn][i][threadIdx.x / 32] = counts[i];
    }
    __syncthreads();
    UNROLL for (int i = 0; i < 3; i++) counts[i] =
        __reduce_add_sync(~0U, threadIdx.x % 32 < WARPS ? sums[turn][i][threadIdx.x % WARPS] : 0);
}

// The list has `kept` items, and then the `added` blocks from `first`, whose numbers are not stored. It finds the
// lowest score that stays, two bits at a time, and drops what is below it. Returns whether any score is NaN.
INLINE bool shorten(u32 *scores, u32 *numbers, int kept, int added, int first) {
    u32 own[EACH], named[EACH], lowest = 0, most = 0; // a score is raised by 1, and 0 is no item
    UNROLL for (int i = 0; i < EACH; i++) {
        const int place = threadIdx.x * EACH + i;
        own[i] = place < kept + added ? scores[place] + 1 : 0, most = max(most, own[i]);
        named[i] = place < kept ? numbers[place] : first + place - kept;
    }
    ROLLED for (int shift = 30; shift >= 0; shift -= 2) {
        u32 counts[3] = {};
        UNROLL for (int i = 0; i < 3 * EACH; i++) counts[i % 3] += own[i / 3] >= (lowest | (i % 3 + 1U) << shift);
        sum_all(counts, shift / 2 % 2);
        lowest |= (u32)((counts[0] >= TOP_K) + (counts[1] >= TOP_K) + (counts[2] >= TOP_K)) << shift;
    }
    u32 both = 0, total; // the higher ones, and 2^16 times the equal ones
    UNROLL for (int i = 0; i < EACH; i++) both += own[i] > lowest ? 1 : own[i] == lowest ? 1 << 16 : 0;
    both = sum_before(both, total);
    const u32 ties = TOP_K - (total & 0xffff);
    u32 equal = both >> 16, place = (both & 0xffff) + min(equal, ties);
    UNROLL for (int i = 0; i < EACH; i++) {
        if (own[i] > lowest || (own[i] == lowest && equal++ < ties))
            scores[place] = own[i] - 1, numbers[place++] = named[i];
    }
    return __syncthreads_or(most > 0x7f800001);
}

KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) {
    extern __shared__ u32 memory[];
    let_next_launch_start();
    const u32 row = blockIdx.z, warp = threadIdx.x / 32;
    if (row >= step_of(args).rows) return;
    const int complete = (row_of(args, row).position + 1) / BLOCK;
    const bool is_shared = complete > TOP_K && complete <= args.partial_tiles && gridDim.x > 1;
    const int shares = is_shared ? min((int)gridDim.x, div_up(complete, 8 * WARPS)) : 1;
    if (blockIdx.x >= shares) return;
    wait_for_inputs(args);
    float *out = row_at<float>(args.chains[0].out, row);
    if (complete <= TOP_K) {
        for (int i = threadIdx.x; i < TOP_K; i += THREADS) out[i] = i;
        return;
    }
    const Scorer scorer(args, row);
    u32 *all = at<u32>(args.partials) + (u64)row * args.partial_tiles, *scores = memory + TOP_K;
    if (is_shared) {
        for (int i = (blockIdx.x * WARPS + warp) * 8; i < complete; i += shares * WARPS * 8)
            scorer.score(all + i, i, complete);
        __syncthreads();
        if (!__syncthreads_or(threadIdx.x == 0 && count_up(at<u32>(args.arrivals) + row, shares - 1) == shares - 1))
            return;
    }
    bool has_nan = false;
    for (int first = 0, kept = 0; first < complete; first += TOP_K + CHUNK - kept, kept = TOP_K) {
        const int added = min(TOP_K + CHUNK - kept, complete - first);
        if (is_shared) {
            _Pragma("unroll 8") for (int i = threadIdx.x; i < added; i += THREADS) scores[kept + i] =
                __ldcg(all + first + i);
        } else {
            for (int i = warp * 8; i < added; i += WARPS * 8) scorer.score(scores + kept + i, first + i, first + added);
        }
        __syncthreads();
        has_nan |= shorten(scores, memory, kept, added, first);
    }
    for (int i = threadIdx.x; i < TOP_K; i += THREADS) out[i] = has_nan ? not_a_number() : memory[i];
}
