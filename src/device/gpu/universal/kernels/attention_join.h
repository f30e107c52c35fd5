// Attention's second pass: a thread joins one dimension of one head's partial results, in order.
#include "softmax.h"

KERNEL {
    const uint row = BLOCK_Y, head = BLOCK_X, d = BLOCK_Z * THREADS + THREAD;
    if (row >= step_word(KERF_STEP_ROWS) || d >= HEAD_DIM || !partials_pay()) return;
    const uint position = row_word(row, KERF_ROW_POSITION);
    Joined joined;
    joined.highest = joined.total = 0.0f;
    float value = 0.0f;
    for (uint i = 0u; i < partials_seen(position); i++) {
        const uint64_t partial = partial_at(row, head, i);
        joined = joined_with(joined, float_at(partial, HEAD_DIM), float_at(partial, HEAD_DIM + 1u), i == 0u);
        value = joined_value(joined, value, float_at(partial, d));
    }
    set_float(y_row(row), head * HEAD_DIM + d, floored(value * normalizer(joined, head)));
}
