// Tries all that matmul_cooperative.h does with matrices. Each subgroup of a block takes the block's operands, which
// vulkan/matrices.c lays out, and writes its own results.
#include "step.h"

#include "matrices.inc"

#define PITCH (MATRIX_K / 16u + 1u)
#define CODES_AT (MATRIX_M * PITCH)
#define ROW_WORDS_AT (CODES_AT + MATRIX_N * PITCH)
#define COLUMN_WORDS_AT (ROW_WORDS_AT + MATRIX_M / 4u)
#define RESULTS_AT (COLUMN_WORDS_AT + MATRIX_N / 4u)
#define RESULT_CHUNKS (MATRIX_M * MATRIX_N / 4u)
#define SUBGROUPS (THREADS / SUBGROUP_THREADS)

SHARED words4 memory[RESULTS_AT + SUBGROUPS * RESULT_CHUNKS];

KERNEL {
    if (THREAD < RESULTS_AT) memory[THREAD] = load_chunk(x_row(BLOCK_X) + 16u * THREAD);
    barrier();
    const Levels levels = load_levels(memory, 0u, PITCH);
    const Codes codes = load_codes(memory, CODES_AT, PITCH);
    const Dots by_row = load_by_row(memory, ROW_WORDS_AT), by_column = load_by_column(memory, COLUMN_WORDS_AT);
    Dots dots = add_products(levels, codes, dots_of(BIAS));
    UNROLL_ON_CARDS for (uint e = 0u; e < ELEMENTS; e++) element(dots, e) =
        (element(dots, e) ^ element(by_row, e)) - element(by_column, e);
    store_dots(memory, RESULTS_AT + SUBGROUP * RESULT_CHUNKS, MATRIX_M / 4u, dots);
    barrier();
    for (uint i = THREAD; i < SUBGROUPS * RESULT_CHUNKS; i += THREADS)
        store_chunk(y_row(BLOCK_X) + 16u * i, memory[RESULTS_AT + i]);
}
