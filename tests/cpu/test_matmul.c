#include "cpu/plain_kernels.h"
#include "device/cpu/schemes.h"

enum { FIRST_ROW = KERF_TILE }; /* so that a tile's panels wrap around the streams */

/* In MATCHED each token has the signs of a row of weights, which makes their dots as large as they can be. */
typedef enum { USUAL, HIGHEST, LOWEST, MATCHED, TINY } filling;

typedef struct {
    kerf_dtype type;
    uint8_t *source, *x;
    float *values; /* the activations before conversion */
    kerf_matmul matmul;
} operands;

/* Every code and sub-block scale at one end of its range: all that a block holds but its own scales. */
static void saturate_codes(uint8_t *row, kerf_dtype type, uint32_t cols, uint8_t byte) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    for (uint8_t *at = row; at < row + kerf_dtype_row_bytes(type, cols); at += info->bytes) {
        kerf_block before = {0}, after = {0};
        info->unpack(&before, at);
        for (size_t i = 0; i < info->bytes; i++) {
            const uint8_t old = at[i];
            at[i] = type == KERF_Q8_0 ? byte ^ 0x80 : type == KERF_MXFP4 || type == KERF_NVFP4 ? byte & 0x77 : byte;
            info->unpack(&after, at);
            if (after.d != before.d || after.dmin != before.dmin || after.scale != before.scale) at[i] = old;
        }
    }
}

static void fill_row(uint8_t *row, kerf_dtype type, uint32_t cols, filling how, uint64_t *seed) {
    kerf_dtype_random(row, type, cols, test_random(seed));
    if (kerf_cpu_format(type) == KERF_FORMAT_Q8 && (how == HIGHEST || how == LOWEST))
        saturate_codes(row, type, cols, how == HIGHEST ? 0xff : 0);
    if (kerf_dtype_is_quantized(type) || how != TINY) return;
    float *values = random_floats(cols, type == KERF_F16 ? 0x1p-13F : 0x1p-3F, seed);
    kerf_dtype_encode(row, type, values, cols);
    free(values);
}

static operands make_operands(kerf_dtype type, uint32_t rows, uint32_t cols, uint32_t tokens, filling how) {
    uint64_t seed = (uint64_t)type * 1000 + tokens;
    const size_t row_bytes = kerf_dtype_row_bytes(type, cols);
    const kerf_matrix matrix =
        kerf_matrix_at(filled(KERF_STREAMS * kerf_matrix_at(NULL, type, FIRST_ROW + rows, cols).stream_bytes, 0), type,
                       FIRST_ROW + rows, cols);
    const size_t x_stride = kerf_div_up(cols, KERF_Q8_BLOCK) * kerf_format_block_bytes(kerf_cpu_format(type));
    operands o = {.type = type,
                  .source = filled(rows * row_bytes, 0),
                  .x = filled(tokens * x_stride, POISON),
                  .values = random_floats((size_t)tokens * cols, how == TINY ? 0x1p-36F : 3, &seed)};
    for (size_t r = 0; r < rows; r++) fill_row(o.source + r * row_bytes, type, cols, how, &seed);
    for (size_t r = 0; r < rows; r += KERF_PANEL)
        kerf_panel_pack(kerf_panel_of(&matrix, FIRST_ROW + r), type, o.source + r * row_bytes, KERF_PANEL, cols);
    for (size_t i = 0; (how == HIGHEST || how == LOWEST) && i < (size_t)tokens * cols; i++)
        o.values[i] = i / cols % 2 ? -1 : 1;
    for (size_t t = 0; how == MATCHED && t < tokens; t++) {
        float *values = o.values + t * cols;
        kerf_dtype_decode(values, type, o.source + t % rows * row_bytes, cols);
        for (size_t i = 0; i < cols; i++) values[i] = values[i] < 0 ? -1 : 1;
    }
    for (size_t t = 0; t < tokens; t++)
        kerf_cpu_widest_rows(0)->convert[kerf_cpu_format(type)](o.x + t * x_stride, o.values + t * cols, cols);
    /* A line after each row of y, and a whole row after the last, must stay poisoned. */
    o.matmul = (kerf_matmul){matrix,
                             FIRST_ROW,
                             rows,
                             (uint32_t)kerf_round_up(cols, KERF_Q8_BLOCK),
                             tokens,
                             o.x,
                             NULL,
                             x_stride,
                             rows * sizeof(float) + KERF_LINE,
                             0,
                             filled(KERF_MATMUL_SCRATCH, POISON)};
    return o;
}

static void free_operands(operands *o) {
    free(o->source), free(o->matmul.matrix.data), free(o->x), free(o->values), free(o->matmul.scratch);
}
static size_t output_bytes(const operands *o) { return (o->matmul.tokens + 1) * o->matmul.y_stride; }

static uint8_t *run(const operands *o, const kerf_cpu_kernel *kernel) {
    kerf_matmul p = o->matmul;
    p.y = filled(output_bytes(o), POISON);
    p.prefetch = kernel->prefetch;
    kerf_cpu_matmul(kernel, o->type)(&p);
    return p.y;
}

static void compare_siblings(kerf_dtype type, uint32_t rows, uint32_t cols, uint32_t tokens, filling how) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = all_kernels_for(kernels, "linear", type);
    operands o = make_operands(type, rows, cols, tokens, how);
    uint8_t *expected = run(&o, &kernels[0]);
    require(is_poison(expected + tokens * o.matmul.y_stride - KERF_LINE, KERF_LINE), "the reference wrote past a row");
    for (size_t k = 1; k < count; k++) {
        uint8_t *actual = run(&o, &kernels[k]);
        require(memcmp(actual, expected, output_bytes(&o)) == 0, "%s differs on %s, %u by %u, %u tokens, filling %d",
                kernels[k].sibling.name, kerf_dtypes[type].name, rows, cols, tokens, how);
        assert_int_equal(plain_amx_take_count() > 0, strstr(kernels[k].sibling.name, "plain AMX") != NULL);
        free(actual);
    }
    free(expected);
    free_operands(&o);
}

TEST(siblings_give_the_references_bytes_at_every_tile_edge) {
    static const uint32_t tokens[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 35};
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        const uint32_t block = kerf_dtypes[type].block;
        for (size_t t = 0; t < KERF_COUNT(tokens); t++)
            compare_siblings(type, 32, block == 1 ? 37 : block == 32 ? 96 : 256, tokens[t], USUAL);
        compare_siblings(type, 96, block > 32 ? 1280 : 1056, 5, USUAL); /* more than a staged kernel unpacks at once */
        compare_siblings(type, 64, block > 32 ? 512 : 544, 1, USUAL);
        compare_siblings(type, 160, block > 32 ? 512 : 64, 1, USUAL);
        compare_siblings(type, 32, KERF_MAX(block, 32), KERF_MATMUL_TOKENS, USUAL);
    }
    /* Many tokens, whose sums wait between tiles of columns. */
    compare_siblings(KERF_BF16, 96, 1056, 51, USUAL);
    compare_siblings(KERF_IQ2_XS, 160, 256, 13, USUAL);
    compare_siblings(KERF_Q4_0, 32, 1056, 19, USUAL);
    compare_siblings(KERF_Q6_K, 32, 1280, 19, USUAL);
}

TEST(extreme_codes_do_not_saturate_and_sums_near_the_floor_agree) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++)
        for (filling how = HIGHEST; how <= TINY; how++) compare_siblings(type, 32, 256, 2, how);
    /* With many tokens, stationary.c has longer runs. */
    for (kerf_dtype type = KERF_IQ1_S; type < KERF_FP8; type++)
        for (filling how = HIGHEST; how <= MATCHED; how++) compare_siblings(type, 32, 512, 32, how);
}

/* Against sums in double precision, of weights decoded from the checkpoint layout. */
TEST(the_reference_is_near_the_exact_matmul) {
    enum { ROWS = 32, COLS = 512 };
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
        kernels_for(kernels, "linear", type, 1);
        operands o = make_operands(type, ROWS, COLS, 1, USUAL);
        float *y = (float *)run(&o, &kernels[0]), w[COLS], packed[COLS];
        const kerf_q8 *q8_blocks = (const kerf_q8 *)o.x;
        for (uint32_t r = 0; r < ROWS; r++) {
            kerf_dtype_decode(w, type, o.source + r * kerf_dtype_row_bytes(type, COLS), COLS);
            kerf_panel_row(packed, type, kerf_panel_of(&o.matmul.matrix, FIRST_ROW + r), r % KERF_PANEL, COLS);
            assert_memory_equal(packed, w, sizeof w);
            double exact = 0, size = 0;
            for (size_t c = 0; c < COLS; c++) {
                const kerf_q8 *q8_block = q8_blocks + c / KERF_Q8_BLOCK;
                const double x =
                    kerf_cpu_format(type) == KERF_FORMAT_Q8 ? (double)q8_block->scale * q8_block->q[c % KERF_Q8_BLOCK]
                    : type == KERF_BF16 ? ((const kerf_bf16_block *)o.x)[c / KERF_Q8_BLOCK].wide[c % KERF_Q8_BLOCK]
                                        : ((const float *)o.x)[c];
                assert_near(x, o.values[c],
                            type == KERF_BF16                         ? 0x1p-7
                            : kerf_cpu_format(type) == KERF_FORMAT_Q8 ? 3.001 / 254
                                                                      : 0);
                exact += w[c] * x, size += fabs(w[c] * x);
            }
            assert_near(y[r], exact, 1e-6 * size);
        }
        free(y);
        free_operands(&o);
    }
}

/* 2^24 + 1 rounds to 2^24, so the count of ones that survive shows which sums they were in. */
TEST(bf16_sums_the_even_and_the_odd_columns_of_each_32_apart) {
    enum { COLS = 64 };
    float x[COLS] = {0x1p24F, 1, 1, 1, [32] = 1, 1, 1, 1}, ones[COLS];
    for (size_t c = 0; c < COLS; c++) ones[c] = 1;
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    kernels_for(kernels, "linear", KERF_BF16, 1);
    operands o = make_operands(KERF_BF16, KERF_TILE, COLS, 1, USUAL);
    kerf_dtype_encode(o.source, KERF_BF16, ones, COLS);
    kerf_panel_pack(kerf_panel_of(&o.matmul.matrix, FIRST_ROW), KERF_BF16, o.source, 1, COLS);
    kernels[0].rows->convert[KERF_FORMAT_BF16](o.x, x, COLS);
    float *y = (float *)run(&o, &kernels[0]);
    assert_true(y[0] == 0x1p24F + 2 + 4);
    free(y);
    free_operands(&o);
}

TEST(a_panel_is_about_the_size_of_its_rows_in_a_file) {
    enum { COLS = 4096 };
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        const size_t stored = type == KERF_NVFP4 ? (size_t)COLS / 64 * 36 : kerf_dtype_row_bytes(type, COLS);
        const size_t held = kerf_matrix_at(NULL, type, KERF_PANEL, COLS).panel_bytes / KERF_PANEL;
        require(kerf_cpu_holds(type) && held * 100 <= stored * 104, "%s: %zu bytes for %zu", kerf_dtypes[type].name,
                held, stored);
    }
}

TEST(siblings_have_distinct_picks) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
        const size_t count = kernels_for(kernels, "linear", type, 16);
        for (size_t a = 0; a < count; a++)
            for (size_t b = 0; b < a; b++)
                assert_false(kerf_pick_equal(kernels[a].sibling.pick, kernels[b].sibling.pick));
    }
}

TEST(a_processor_with_no_extensions_gets_only_scalar_kernels) {
    static const char *const families[] = {"linear", "norm", "attention", "attention_fast_exp", "attention_bf16"};
    for (size_t f = 0; f < KERF_COUNT(families); f++) {
        kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
        const size_t count =
            kerf_cpu_kernels(kernels, 0, &(kerf_problem){families[f], KERF_F16, 16, .n = 256, .k = 256});
        assert_true(count > 0);
        for (size_t k = 0; k < count; k++) assert_string_equal(kernels[k].sibling.pick.kernel_source, "portable");
    }
    assert_non_null(strstr(kerf_cpu_warning(0), "scalar kernels"));
    assert_null(kerf_cpu_warning(KERF_CPU_AVX2));
}

/* One test an extension, so that each that this machine lacks shows as a skip above the rest's passes. */
static void extension_was_compared(void **state) {
    const uint32_t feature = *(const uint32_t *)*state;
    if (!(machine_features() & feature)) skip();
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const kerf_problem problem = {"linear", feature == KERF_CPU_AVX512_BF16 ? KERF_BF16 : KERF_Q4_0, 16, .n = 256,
                                  .k = 256};
    assert_true(kerf_cpu_kernels(kernels, machine_features(), &problem) >
                kerf_cpu_kernels(kernels, machine_features() & ~feature, &problem));
}

#define EXTENSION(name)                                                                            \
    {                                                                                              \
        #name " was compared", extension_was_compared, NULL, NULL, &(uint32_t) { KERF_CPU_##name } \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(siblings_give_the_references_bytes_at_every_tile_edge),
        cmocka_unit_test(extreme_codes_do_not_saturate_and_sums_near_the_floor_agree),
        cmocka_unit_test(bf16_sums_the_even_and_the_odd_columns_of_each_32_apart),
        cmocka_unit_test(the_reference_is_near_the_exact_matmul),
        cmocka_unit_test(a_panel_is_about_the_size_of_its_rows_in_a_file),
        cmocka_unit_test(siblings_have_distinct_picks),
        cmocka_unit_test(a_processor_with_no_extensions_gets_only_scalar_kernels),
        EXTENSION(AVX2),
        EXTENSION(AVX2_VNNI),
        EXTENSION(AVX512),
        EXTENSION(AVX512_VNNI),
        EXTENSION(AVX512_BF16),
        EXTENSION(AMX),
        EXTENSION(NEON),
        EXTENSION(NEON_DOT),
        EXTENSION(NEON_I8MM),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
