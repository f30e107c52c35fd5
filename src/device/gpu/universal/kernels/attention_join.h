// Attention's second pass: a thread joins one dimension of one head's partial results, in order.
#define STAGED_BLOCKS (THREADS / 32u)
#include "softmax.h"

#define AT_ONCE 8u // partial results that are loaded together

KERNEL {
    const uint row = BLOCK_Y, head = BLOCK_X, first = BLOCK_Z * THREADS, d = min(first + THREAD, HEAD_DIM - 1u);
    if (row >= step_word(KERF_STEP_ROWS)) return;
    const uint count = partials_pay() ? partials_seen(row) : 0u;
    const uint64_t partials = partial_at(row, head, 0u);
    await_inputs();
    if (count == 0u) return;
    Joined joined;
    joined.highest = joined.total = 0.0f;
    float value = 0.0f;
    for (uint start = 0u; start < count; start += AT_ONCE) {
        float highests[AT_ONCE], totals[AT_ONCE], values[AT_ONCE];
        UNROLL_ON_CARDS for (uint i = 0u; i < AT_ONCE; i++) {
            const uint64_t partial = partials + 4u * PARTIAL_FLOATS * min(start + i, count - 1u);
            highests[i] = float_at(partial, HEAD_DIM), totals[i] = float_at(partial, HEAD_DIM + 1u);
            values[i] = float_at(partial, d);
        }
        UNROLL_ON_CARDS for (uint i = 0u; i < AT_ONCE; i++) {
            if (start + i >= count) break;
            joined = joined_with(joined, highests[i], totals[i], start + i == 0u);
            value = joined_value(joined, value, values[i]);
        }
    }
    put(THREAD, row, head * HEAD_DIM + d, floored(value * normalizer(joined, head)), first + THREAD < HEAD_DIM);
#if IS_STAGED
    barrier();
    if (32u * THREAD < min(THREADS, HEAD_DIM - first)) store_block(THREAD, row, head * HEAD_DIM + first + 32u * THREAD);
#endif
}
