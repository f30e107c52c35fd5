// A route as a launch of its own, with a block of one warp for each row.
#include "route.cuh"

KERNEL(32, 1)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    if (blockIdx.x < step_of(args).rows)
        store_choice(args.chains[0], blockIdx.x, route(args, args.chains[0], blockIdx.x));
}
