#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/packed/packing.h"
#include "checkpoint/types/scaled.h"
#include "checkpoint/weight.h"
#include "support/model_files.h"
#include "support/test.h"

enum { ROWS = 96, COLS = 2304 };

static float values[ROWS * COLS], decoded[ROWS * COLS];
static uint8_t stored[sizeof values + 1], actual[sizeof values], expected[sizeof values];

TEST(random_rows_have_the_stated_mean_and_deviation) {
    const size_t count = KERF_COUNT(values);
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        kerf_dtype_random(stored + 1, type, count, 7);
        kerf_dtype_decode(decoded, type, stored + 1, count);
        double sum = 0, squares = 0;
        for (size_t i = 0; i < count; i++) sum += decoded[i], squares += (double)decoded[i] * decoded[i];
        const double mean = sum / (double)count, deviation = sqrt(squares / (double)count);
        require(fabs(mean) < 0.001 && fabs(deviation - 0.02) < 0.002, "%s: %g, %g", kerf_dtypes[type].name, mean,
                deviation);
    }
}

TEST(encoding_stays_within_a_step_and_keeps_nan) {
    uint64_t seed = 1;
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        if (!kerf_dtype_can_encode(type)) continue;
        for (size_t i = 0; i < COLS; i++) values[i] = test_random_float(&seed);
        values[COLS - 7] = NAN, values[COLS - 40] = INFINITY;
        kerf_dtype_encode(stored + 1, type, values, COLS);
        kerf_dtype_decode(decoded, type, stored + 1, COLS);
        const bool is_fp8 = kerf_dtypes[type].scheme == KERF_SCHEME_FP8;
        const double step = is_fp8 ? 16.0 / 448 : ldexp(2, -(int)KERF_MIN(kerf_dtypes[type].bits, 8));
        for (size_t i = 0; i < COLS - 128; i++) assert_near(decoded[i], values[i], step * 1.01);
        assert_true(isnan(decoded[COLS - 7]));
    }
    kerf_dtype type = KERF_F32;
    assert_true(kerf_dtype_find(&type, "Q4_K") && type == KERF_Q4_K && !kerf_dtype_find(&type, "q4"));
}

TEST(e4m3_rounds_to_the_nearest_code_and_ties_to_even) {
    for (uint8_t code = 0; code < 0x7e; code++) {
        const float low = kerf_e4m3_to_f32(code), middle = (low + kerf_e4m3_to_f32((uint8_t)(code + 1))) / 2;
        assert_int_equal(kerf_f32_to_e4m3(-low), code | 0x80);
        assert_int_equal(kerf_f32_to_e4m3(nextafterf(middle, 0)), code);
        assert_int_equal(kerf_f32_to_e4m3(middle), code + code % 2);
        assert_int_equal(kerf_f32_to_e4m3(nextafterf(middle, INFINITY)), code + 1);
    }
}

TEST(a_value_past_the_range_of_a_type_is_refused) {
    float row[32] = {0}, out[32];
    const kerf_tensor tensor = {
        .name = "t", .file = "f", .rank = 2, .dims = {1, 32}, .data = (uint8_t *)row, .bytes = sizeof row};
    for (kerf_dtype type = KERF_F16; kerf_dtypes[type].scheme == KERF_SCHEME_PLAIN; type++) {
        if (type == KERF_BF16 || !kerf_dtype_can_encode(type)) continue;
        const kerf_weight weight = {.name = "w", .type = type, .rows = 1, .cols = 32, .tensor = &tensor};
        row[5] = -65519;
        assert_ok(kerf_weight_read(out, &weight, 0, 1, &err));
        row[5] = type == KERF_F16 || kerf_dtypes[type].has_min ? -65520 : -1e7F;
        assert_refused(kerf_weight_read(out, &weight, 0, 1, &err), KERF_E_NUMERIC,
                       "tensor t has a value past the range");
    }
}

static void read_in_pieces(void *out, const kerf_weight *weight, uint32_t piece_rows) {
    for (uint32_t end = weight->rows, count = 0; end > 0; end -= count) {
        count = KERF_MIN(end, piece_rows);
        uint8_t *rows = (uint8_t *)out + (end - count) * kerf_dtype_row_bytes(weight->type, weight->cols);
        assert_ok(kerf_weight_read(rows, weight, end - count, count, &err));
    }
}

/* Stores a matrix the way that `weight` describes, and expects to read it back. */
static void check_view(kerf_weight weight, kerf_dtype from) {
    static const uint32_t place_in_head[8] = {0, 2, 4, 6, 1, 3, 5, 7};
    const size_t count = (size_t)weight.rows * weight.cols, all = (size_t)ROWS * weight.cols;
    kerf_dtype_random(stored, from, count, 3);
    kerf_dtype_decode(decoded, from, stored, count);
    kerf_dtype_encode(expected, weight.type, decoded, count);
    memset(values, 0, all * sizeof *values);
    for (size_t row = 0; row < weight.rows; row++) {
        const size_t at = weight.first_row + (weight.interleaved_head ? row / 8 * 8 + place_in_head[row % 8] : row);
        for (size_t col = 0; col < weight.cols; col++)
            values[weight.transposed ? col * ROWS + at : at * weight.cols + col] = decoded[row * weight.cols + col];
    }
    kerf_dtype_encode(stored + 1, from, values, all);
    const kerf_tensor tensor = {.type = from, .data = stored + 1, .bytes = kerf_dtype_row_bytes(from, all)};
    weight.tensor = &tensor;
    read_in_pieces(actual, &weight, 37);
    assert_memory_equal(actual, expected, kerf_weight_bytes(&weight));
}

TEST(every_view_gives_the_matrix_that_was_stored) {
    const kerf_dtype pairs[][2] = {{KERF_F32, KERF_F32}, {KERF_BF16, KERF_BF16}, {KERF_F16, KERF_Q4_0}};
    for (size_t i = 0; i < KERF_COUNT(pairs); i++)
        for (uint32_t form = 0; form < 4; form++)
            check_view((kerf_weight){"w", KERF_WEIGHT_MATRIX, pairs[i][1], 48, COLS, .first_row = 40,
                                     .transposed = form & 1, .interleaved_head = form / 2 * 8},
                       pairs[i][0]);
    check_view((kerf_weight){"bias", KERF_WEIGHT_VECTOR, KERF_F32, 48, 1, .first_row = 8, .interleaved_head = 8},
               KERF_BF16);
}

/* As a draft head reads its first matrix. The codes 0x38, 0x40 and 0x48 stand for 1, 2 and 4. */
TEST(each_half_of_an_fp8_matrix_gets_its_own_scales) {
    const uint8_t codes[2][4] = {{0x38, 0x40, 0x48, 0x38}, {0x40, 0x48, 0x38, 0x40}};
    const float factors[2][2] = {{3, 5}, {7, 11}}, halves[2][4] = {{3, 6, 14, 28}, {20, 5, 11, 22}};
    const kerf_tensor scales = {.type = KERF_F32, .rank = 2, .dims = {2, 2}, .data = (const uint8_t *)factors};
    const kerf_packing packing = {KERF_CODES_BYTES, KERF_SCHEME_FP8, 8, {1, 2}, .scales = &scales};
    const kerf_tensor tensor = {.name = "t",
                                .file = "f",
                                .type = KERF_BF16,
                                .rank = 2,
                                .dims = {2, 4},
                                .data = (const uint8_t *)codes,
                                .bytes = sizeof codes,
                                .packing = &packing};
    for (uint32_t half = 0; half < 2; half++) {
        const kerf_weight weight = {
            "w", KERF_WEIGHT_MATRIX, KERF_F32, 2, 2, .first_row = half, .alternating_head = 1, .tensor = &tensor};
        assert_ok(kerf_weight_read(actual, &weight, 0, 2, &err));
        assert_memory_equal(actual, halves[half], sizeof halves[half]);
    }
}

TEST(a_view_cannot_leave_its_tensor) {
    const kerf_tensor tensor = {.name = "t", .file = "f", .type = KERF_Q8_0, .data = stored, .bytes = (size_t)34 * 8};
    kerf_weight weight = {.name = "w", .type = KERF_Q8_0, .rows = 8, .cols = 32, .tensor = &tensor};
    assert_ok(kerf_weight_read(actual, &weight, 0, 8, &err));
    assert_refused(kerf_weight_read(actual, &weight, 1, 8, &err), KERF_E_ARGUMENT, "8 rows from row 1");
    weight.first_row = 1;
    assert_refused(kerf_weight_read(actual, &weight, 0, 1, &err), KERF_E_FORMAT, "cannot be read as 8 rows");
    weight.first_row = 0, weight.interleaved_head = 6;
    assert_refused(kerf_weight_read(actual, &weight, 0, 1, &err), KERF_E_FORMAT, "cannot be read");
    weight.interleaved_head = 0, weight.transposed = true;
    assert_refused(kerf_weight_read(actual, &weight, 0, 1, &err), KERF_E_FORMAT, "cannot be read");
    weight.type = KERF_IQ4_NL;
    assert_refused(kerf_weight_read(actual, &weight, 0, 1, &err), KERF_E_UNSUPPORTED, "cannot quantize to iq4_nl");
}

TEST(random_weights_depend_on_name_and_row_alone) {
    kerf_weight weight = {.name = "w", .type = KERF_Q6_K, .rows = ROWS, .cols = 256};
    read_in_pieces(expected, &weight, ROWS);
    read_in_pieces(actual, &weight, 5);
    assert_memory_equal(actual, expected, kerf_weight_bytes(&weight));
    assert_memory_not_equal(actual, actual + 210, 210);
    weight.name = "v";
    read_in_pieces(actual, &weight, 5);
    assert_memory_not_equal(actual, expected, 210);
}

/* The whole pages of a tensor that are in memory; 0 if the system does not say. */
static long mapped_pages(const kerf_tensor *tensor) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const int map = open("/proc/self/pagemap", O_RDONLY);
    if (map < 0) return 0;
    long count = 0;
    for (size_t at = page; at + page < tensor->bytes; at += page) {
        uint64_t entry = 0;
        if (pread(map, &entry, 8, (off_t)((uintptr_t)(tensor->data + at) / page * 8)) == 8)
            count += (long)(entry >> 63);
    }
    close(map);
    return count;
}

/* Reading the second tensor also maps pages of the first. */
TEST(reading_lets_go_of_the_pages_and_of_a_neighbours) {
    const test_tensor two[] = {{"a", KERF_F32, 2, {448, 448}, NULL}, {"b", KERF_F32, 2, {448, 448}, NULL}};
    kerf_checkpoint *checkpoint = NULL;
    assert_ok(kerf_checkpoint_open(&checkpoint, test_write_gguf("two.gguf", &(test_gguf){0}, two, 2), &err));
    const kerf_tensor *tensors = checkpoint->tensors;
    memcpy(expected, tensors[1].data, tensors[1].bytes);
    const bool visible = mapped_pages(&tensors[1]) > 0;
    kerf_weight weight = {.name = "w", .type = KERF_F32, .rows = 448, .cols = 448};
    for (int i = 0; i < 4; i++) {
        weight.tensor = &tensors[i % 2], weight.transposed = i < 2;
        read_in_pieces(actual, &weight, 64);
        assert_true(mapped_pages(&tensors[0]) == 0 && mapped_pages(weight.tensor) == 0);
    }
    assert_memory_equal(actual, expected, kerf_weight_bytes(&weight));
    kerf_checkpoint_free(checkpoint);
    if (!visible) skip();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_past_the_range_of_a_type_is_refused),
        cmocka_unit_test(e4m3_rounds_to_the_nearest_code_and_ties_to_even),
        cmocka_unit_test(random_rows_have_the_stated_mean_and_deviation),
        cmocka_unit_test(encoding_stays_within_a_step_and_keeps_nan),
        cmocka_unit_test(every_view_gives_the_matrix_that_was_stored),
        cmocka_unit_test(each_half_of_an_fp8_matrix_gets_its_own_scales),
        cmocka_unit_test(a_view_cannot_leave_its_tensor),
        cmocka_unit_test(random_weights_depend_on_name_and_row_alone),
        cmocka_unit_test(reading_lets_go_of_the_pages_and_of_a_neighbours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
