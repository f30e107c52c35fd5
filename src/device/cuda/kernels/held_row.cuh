// The prologue of a matmul of one row. Every block runs the chains that make the input, such as a norm, and holds the
// result in shared memory. Block 0 alone stores what later launches read.
// Constants: those of the ring; and if HOLDS_ROW, HELD_WIDTH and the types SHARE and LINKS.
#pragma once
#include "links.cuh"
#include "ring.cuh"

// The block's first warps, whether or not they go on to multiply.
constexpr int PROLOGUE_WARPS = HOLDS_ROW ? KERF_CUDA_PROLOGUE_THREADS / 32 : 0;

// By the block's first USERS warps.
template <int USERS> INLINE void make_held_row(const kerf_cuda_args &args, const Ring &ring) {
#if HOLDS_ROW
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
    await_threads<2, 32 * USERS>();
#endif
}
