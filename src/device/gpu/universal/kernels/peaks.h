// Each thread reads `args.width` chunks, and then does 8 x `args.columns` multiply-adds. The store keeps both alive.
#include "step.h"

KERNEL {
    uint seen = 0u;
    for (uint i = 0u; i < args.width; i++) {
        const words4 chunk = load_chunk(x_row(BLOCK_X) + 16u * (i * THREADS + THREAD));
        seen |= chunk.x | chunk.y | chunk.z | chunk.w;
    }
    float sums[8], total = 0.0f;
    UNROLL for (uint i = 0u; i < 8u; i++) sums[i] = float(THREAD + i);
    for (uint turn = 0u; turn < args.columns; turn++) {
        UNROLL for (uint i = 0u; i < 8u; i++) sums[i] = fused(sums[i], 0.5f, args.number);
    }
    UNROLL for (uint i = 0u; i < 8u; i++) total += sums[i];
    if (total < 0.0f || seen == 1u) store_word(args.x, 0u);
}
