// Makes one row of some consecutive rows of the body's output. A block has 32 columns. Each of its warps takes every
// STRIPES-th row in order, and the warps' results are joined in order.
// Constants: POOLING, COLUMNS and STRIPES.
#include "common.cuh"

enum class Pooling { cls, last, mean, max };

INLINE float joined(float a, float b) { return POOLING == Pooling::mean ? a + b : larger_or_nan(a, b); }

KERNEL(STRIPES * 32, 1)(PARAMETER kerf_cuda_args args) {
    __shared__ float stripes[STRIPES][32];
    let_next_launch_start();
    if (blockIdx.x >= step_of(args).rows) return;
    const kerf_cuda_row &row = row_of(args, blockIdx.x);
    const kerf_cuda_rows states = step_of(args).body_output;
    const u32 first = row.token + (POOLING == Pooling::last ? row.span_rows - 1 : 0);
    const u32 count = POOLING >= Pooling::mean ? row.span_rows : 1;
    const u32 stripe = threadIdx.x / 32, lane = threadIdx.x % 32, column = blockIdx.y * 32 + lane;
    wait_for_inputs(args);
    if (column < COLUMNS && stripe < count) {
        float own = row_at<float>(states, first + stripe)[column];
#pragma unroll 8
        for (u32 i = stripe + STRIPES; i < count; i += STRIPES)
            own = joined(own, row_at<float>(states, first + i)[column]);
        stripes[stripe][lane] = own;
    }
    __syncthreads();
    if (column >= COLUMNS || stripe > 0) return;
    float all = stripes[0][lane];
    for (u32 i = 1; i < min(count, STRIPES); i++) all = joined(all, stripes[i][lane]);
    row_at<float>(args.chains[0].out, blockIdx.x)[column] = POOLING == Pooling::mean ? all / count : all;
}
