// The kernels that belong to no plan. Constants: SERVICE, which names one of these functions, and THREADS.
#include "common.cuh"

// Marks the end of the launch before it.
INLINE void stamp(const kerf_cuda_args &args) { wait_for_inputs(args); }

// Each block writes the greatest rank in its share of a row of `count` logits. A rank orders logits by value
// and then by falling id, and has all bits set for one that is not finite.
INLINE void highest(const kerf_cuda_args &args) {
    __shared__ u64 ranks[THREADS / 32];
    const float *logits = row_at<float>(args.chains[0].in, blockIdx.y);
    const u32 drawable = step_of(args).drawable;
    wait_for_inputs(args);
    u64 best = 0;
    _Pragma("unroll 4") for (u32 id = blockIdx.x * THREADS + threadIdx.x; id < args.count;
                             id += KERF_CUDA_ROW_SHARES * THREADS) {
        const u32 bits = __float_as_uint(logits[id] + 0.0F); // the zeros are equal
        const u64 rank = (u64)(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | ~id;
        best = max(best, (bits >> 23 & 0xff) == 0xff ? ~0ULL : id < drawable ? rank : 0);
    }
    UNROLL for (int distance = 16; distance > 0; distance /= 2) best = max(best, __shfl_xor_sync(~0U, best, distance));
    if (threadIdx.x % 32 == 0) ranks[threadIdx.x / 32] = best;
    __syncthreads();
    if (threadIdx.x > 0) return;
    UNROLL for (int warp = 1; warp < THREADS / 32; warp++) best = max(best, ranks[warp]);
    row_at<u64>(args.chains[0].out, blockIdx.y)[blockIdx.x] = best;
}

// Each thread reads 64 bytes. The store keeps the loads alive.
INLINE void read_memory(const kerf_cuda_args &args) {
    const uint4 *words = row_at<uint4>(args.chains[0].in, blockIdx.x) + threadIdx.x;
    u32 all = 0;
    UNROLL for (int i = 0; i < 4; i++) {
        const uint4 four = __ldcs(words + i * THREADS);
        all |= four.x | four.y | four.z | four.w;
    }
    if (all == 0) *at<u64>(args.stamp) = 0;
}

// Each thread does 8 x `count` multiply-adds.
INLINE void multiply_add(const kerf_cuda_args &args) {
    float sums[8], all = 0;
    UNROLL for (int i = 0; i < 8; i++) sums[i] = threadIdx.x + i;
    _Pragma("unroll 16") for (u32 round = 0; round < args.count; round++) UNROLL for (int i = 0; i < 8; i++) sums[i] =
        fmaf(sums[i], 0.5F, args.chains[0].number);
    UNROLL for (int i = 0; i < 8; i++) all += sums[i];
    if (all < 0) *at<u64>(args.stamp) = 0;
}

KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) { SERVICE(args); }
