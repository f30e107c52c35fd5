// One of a lora node's two matmuls, for one row: scale * Ax goes to the memory of partial results, and if EXPANDS, B
// times that is added to the operand. A thread has one chain. Constants: EXPANDS, RANK_LIMIT, and those of weights.h
// for f32.
#include "step.h"

#include "weights.h"

#define AT_ONCE 2u // parts that are loaded together

// The input has `columns` values, and is read in whole chunks.
INLINE float multiply(uint64_t matrix, uint feature, uint64_t x, uint columns) {
    const uint64_t tile = tile_at(matrix, columns, feature / 32u);
    const uint parts = div_up(columns, 32u);
    if (THREAD % 32u == 0u) prefetch(tile, offset_of(parts));
    float sum = 0.0f;
    ROLLED for (uint start = 0u; start < parts; start += AT_ONCE) {
        Packed w[AT_ONCE];
        UNROLL_ON_CARDS for (uint d = 0u; d < AT_ONCE; d++) w[d] =
            load_packed(cursor_at(tile, min(start + d, parts - 1u), feature % 32u), 0u);
        UNROLL_ON_CARDS for (uint c = 0u; c < 8u * AT_ONCE; c++) {
            const uint column = 32u * start + 4u * c;
            const words4 values = load_chunk(x + 16u * min(column / 4u, (columns - 1u) / 4u));
            UNROLL for (uint i = 0u; i < 4u; i++) {
                const float next =
                    fused(float_of(word_in(w[c / 8u].chunks[c % 8u], i)), float_of(word_in(values, i)), sum);
                sum = column + i < columns ? next : sum;
            }
        }
    }
    return floored(sum);
}

KERNEL {
    const uint row = BLOCK_Y, feature = BLOCK_X * THREADS + THREAD;
    if (row >= step_word(KERF_STEP_ROWS)) return;
    const uint64_t adapter = step_address(KERF_STEP_WORDS + row * KERF_ROW_WORDS + KERF_ROW_ADAPTER);
    const uint64_t factors = adapter + 4u * KERF_FACTORS_WORDS * args.offset,
                   reduced = row_at(args.side, 4u * RANK_LIMIT, row);
    const uint rank = adapter != 0u ? load_word(factors + 4u * KERF_FACTORS_RANK) : 0u;
#if EXPANDS
    if (feature >= args.width) return;
    float y = float_at(operand_row(row), feature);
    if (rank != 0u)
        y = floored(y + multiply(row_at(adapter, KERF_FACTORS_UNIT, load_word(factors + 4u * KERF_FACTORS_B)), feature,
                                 reduced, rank));
    set_float(y_row(row), feature, y);
#else
    if (feature >= rank) return;
    const uint64_t a = row_at(adapter, KERF_FACTORS_UNIT, load_word(factors + 4u * KERF_FACTORS_A));
    const float scale = floored(float_at(factors, KERF_FACTORS_SCALE));
    set_float(reduced, feature, floored(multiply(a, feature, x_row(row), args.columns) * scale));
#endif
}
