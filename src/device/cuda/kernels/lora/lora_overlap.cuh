// On Hopper a matmul runs beside the two launches before it, whose result only its epilogue needs. The first of those
// says when the input of all three is there.
#pragma once
#include "common.cuh"

INLINE void announce_input(const kerf_cuda_args &args) {
    if (HOPPER && (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0)
        asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(&step_of(args).adapted_inputs), "r"(args.count + 1)
                     : "memory");
}

// If the word is long in coming, it waits for the launches to end, which implies as much.
INLINE void await_input(const kerf_cuda_args &args) {
    u32 announced = 0;
    ROLLED for (int tries = 0; tries < 1024 && announced <= args.count; tries++) asm volatile(
        "ld.acquire.gpu.u32 %0, [%1];" : "=r"(announced) : "l"(&step_of(args).adapted_inputs) : "memory");
    if (announced <= args.count) wait_for_inputs(args);
    if constexpr (HOPPER) asm volatile("fence.proxy.async;" ::: "memory");
}
