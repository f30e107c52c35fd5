// The kernels that belong to no plan. Constants: SERVICE, which names one of these functions, and THREADS.
#include "common.cuh"

// Marks the end of the launch before it.
INLINE void stamp(const kerf_cuda_args &args) { wait_for_inputs(args); }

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
