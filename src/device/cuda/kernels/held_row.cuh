// The prologue of a matmul of one row. Every block runs the chains that make the input, such as a norm, and holds the
// result in shared memory. Block 0 alone stores what later launches read.
// Constants: those of the ring; and if there are such chains, HELD_WIDTH and the types SHARE and LINKS.
#pragma once
#include "links.cuh"
#include "ring.cuh"

// The block's first warps, whether or not they go on to multiply.
constexpr int PROLOGUE_WARPS = HOLDS_ROW ? KERF_CUDA_PROLOGUE_THREADS / 32 : 0;

// By the block's first USERS warps.
template <int USERS> INLINE void make_held_row(const kerf_cuda_args &args, const Ring &ring) {
#ifdef LINKS
    using Held = RowStore<INPUT, HELD_WIDTH, INPUT_HEADROOM>;
    char *row = (char *)ring.memory + HELD_AT;
    if (threadIdx.x < KERF_CUDA_PROLOGUE_THREADS) {
        const SHARE share = {0, 0, blockIdx.x == 0};
        float xs[SHARE::COUNT];
        for (int column = HELD_WIDTH + threadIdx.x; column < UNITS * UNIT; column += KERF_CUDA_PROLOGUE_THREADS)
            Held::put(row, column, 0);
        follow<LINKS>(args, share, xs);
        share.each([&](int i, int column, int) { Held::put(row, column, xs[i]); });
    }
#else
    if constexpr (HOLDS_ROW) {
        wait_for_inputs(args);
        UNROLL for (u32 first = 0; first < UNITS * LINE; first += 32 * USERS * 16) {
            const u32 offset = first + threadIdx.x * 16;
            if (offset < UNITS * LINE) copy_16(ring.held + offset, args.chains[0].in.address + offset);
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
    }
#endif
    if constexpr (HOLDS_ROW) await_threads<2, 32 * USERS>();
}
