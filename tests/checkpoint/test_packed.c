/* Packed tensors. tests/conformance/test_packed.py compares their values with the formats' own tools. */
#include <stdlib.h>

#include "checkpoint/packed/packing.h"
#include "checkpoint/weight.h"
#include "support/test.h"

enum { ROWS = 40, COLS = 384 };

typedef struct {
    const char *name, *type;
    size_t size, dims[4]; /* dims end at a 0 */
    const void *data;     /* NULL for random bytes */
} stored;

static kerf_status open_under(kerf_checkpoint **out, const char *key, const char *settings, const stored *tensors,
                              kerf_error *err) {
    kerf_buffer header = {0}, data = {0}, file = {0};
    uint64_t seed = 1;
    for (const stored *t = tensors; t->name; t++) {
        size_t bytes = t->size;
        kerf_buffer_printf(&header, "%c\"%s\":{\"dtype\":\"%s\",\"shape\":[", t == tensors ? '{' : ',', t->name,
                           t->type);
        for (size_t i = 0; i < 4 && t->dims[i]; bytes *= t->dims[i++])
            kerf_buffer_printf(&header, "%s%zu", i ? "," : "", t->dims[i]);
        kerf_buffer_printf(&header, "],\"data_offsets\":[%zu,%zu]}", data.size, data.size + bytes);
        /* Bytes from 0x20 to 0x3f are modest scales in every float type. */
        const bool is_scale = strstr(t->name, "scale") != NULL;
        for (size_t i = 0; i < bytes; i++) {
            const uint64_t noise = test_random(&seed);
            const uint8_t byte = t->data ? ((const uint8_t *)t->data)[i]
                                         : (uint8_t)(is_scale ? 0x20 + noise % 32 : noise % 127 + (noise >> 63) * 128);
            kerf_buffer_append(&data, &byte, 1);
        }
    }
    kerf_buffer_puts(&header, "}");
    kerf_buffer_append(&file, &(uint64_t){header.size}, 8);
    kerf_buffer_append(&file, header.data, header.size);
    kerf_buffer_append(&file, data.data, data.size);
    test_write("model/model.safetensors", file.data, file.size);
    kerf_buffer_free(&header), kerf_buffer_free(&data), kerf_buffer_free(&file);
    kerf_buffer_printf(&file, "{'%s': %s}", key, settings);
    for (size_t i = 0; i < file.size; i++)
        if (file.data[i] == '\'') file.data[i] = '"';
    test_write_text("model/config.json", file.data);
    kerf_buffer_free(&file);
    return kerf_checkpoint_open(out, test_path("model"), err);
}

static kerf_status open_model(kerf_checkpoint **out, const char *settings, const stored *tensors, kerf_error *err) {
    return open_under(out, "quantization_config", settings, tensors, err);
}

static kerf_status read_as(float *out, const kerf_tensor *tensor, kerf_dtype type, kerf_error *err) {
    static _Alignas(float) uint8_t rows[sizeof(float) * ROWS * COLS];
    const kerf_weight weight = {"w", KERF_WEIGHT_MATRIX, type, ROWS, COLS, .tensor = tensor};
    KERF_TRY(kerf_weight_read(rows, &weight, 0, ROWS, err));
    kerf_dtype_decode(out, type, rows, (size_t)ROWS * COLS);
    return KERF_OK;
}

static float expected[ROWS * COLS], actual[ROWS * COLS];

/* The tensor's own type holds its values exactly. */
static void check_types(const char *settings, const stored *tensors, kerf_dtype type) {
    kerf_checkpoint *checkpoint = NULL;
    assert_ok(open_model(&checkpoint, settings, tensors, &err));
    const kerf_tensor *tensor = kerf_checkpoint_tensor(checkpoint, "m.weight");
    if (!tensor) tensor = kerf_checkpoint_tensor(checkpoint, tensors->name);
    require(tensor && tensor->type == type && kerf_tensor_values(tensor) == KERF_COUNT(actual), "%s", settings);
    for (const kerf_tensor *t = checkpoint->tensors; t < checkpoint->tensors + checkpoint->tensor_count; t++)
        assert_true(t == tensor || t->is_companion);
    assert_null(kerf_json_get(checkpoint->config, "quantization_config"));
    assert_ok(read_as(expected, tensor, KERF_F32, &err));
    if (kerf_dtype_is_quantized(type)) {
        assert_ok(read_as(actual, tensor, type, &err));
        assert_memory_equal(actual, expected, sizeof actual);
    }
    kerf_checkpoint_free(checkpoint);
}

#define TENSORS(...) ((const stored[]){__VA_ARGS__, {0}})
#define T(name, type, size, ...) {name, type, size, {__VA_ARGS__}, NULL}
#define COMPRESSED(weights) "{'quant_method': 'compressed-tensors', 'config_groups': {'g': {'weights': {" weights "}}}}"
#define GPTQ(more) "{'quant_method': 'gptq', 'bits': 4, 'group_size': 128, " more "}"
#define GPTQ_TENSORS(zeros, groups)                                                              \
    TENSORS(T("m.qweight", "I32", 4, COLS / 8, ROWS), T("m.scales", "F16", 2, 3, ROWS),          \
            {"m.qzeros", "I32", 4, {3, ROWS / 8}, zeros}, {"m.g_idx", "I32", 4, {COLS}, groups}, \
            T("m.bias", "F16", 2, ROWS))

static int32_t in_order[COLS], reordered[COLS];
static uint8_t sevens[3 * ROWS / 2];

static int set_up(void **state) {
    (void)state;
    for (int32_t c = 0; c < COLS; c++) in_order[c] = c / 128, reordered[c] = c % 3;
    memset(sevens, 0x77, sizeof sevens);
    return 0;
}

TEST(act_order_columns_are_sorted_by_group) {
    kerf_checkpoint *checkpoint = NULL;
    assert_ok(open_model(&checkpoint, GPTQ("'desc_act': true"), GPTQ_TENSORS(NULL, reordered), &err));
    const kerf_tensor *tensor = kerf_checkpoint_tensor(checkpoint, "m.weight");
    uint32_t order[COLS];
    assert_true(kerf_packed_sort_columns(order, tensor));
    for (uint32_t i = 0; i < COLS; i++) assert_int_equal(order[i], i % 128 * 3 + i / 128);
    static uint8_t rows[ROWS * COLS];
    const kerf_weight weight = {"w",  KERF_WEIGHT_MATRIX, tensor->packing->sorted_type, ROWS,
                                COLS, .tensor = tensor,   .column_order = order};
    assert_int_equal(weight.type, KERF_INT4);
    assert_ok(kerf_weight_read(rows, &weight, 0, ROWS, &err));
    kerf_dtype_decode(actual, weight.type, rows, KERF_COUNT(actual));
    assert_ok(read_as(expected, tensor, KERF_F32, &err));
    for (size_t i = 0; i < KERF_COUNT(actual); i++)
        assert_true(actual[i] == expected[i / COLS * COLS + order[i % COLS]]);
    kerf_checkpoint_free(checkpoint);

    static const int32_t strays[] = {0, 3, -1}; /* to a group that is full, and to none */
    for (size_t i = 0; i < KERF_COUNT(strays); i++) {
        int32_t uneven[COLS];
        memcpy(uneven, reordered, sizeof uneven);
        uneven[1] = strays[i];
        assert_ok(open_model(&checkpoint, GPTQ("'desc_act': true"), GPTQ_TENSORS(NULL, uneven), &err));
        assert_false(kerf_packed_sort_columns(order, kerf_checkpoint_tensor(checkpoint, "m.weight")));
        kerf_checkpoint_free(checkpoint);
    }
}

TEST(integers_keep_their_codes) {
    check_types(GPTQ("'sym': false"), GPTQ_TENSORS(NULL, in_order), KERF_INT4);
    check_types(GPTQ("'sym': true"), GPTQ_TENSORS(sevens, in_order), KERF_INT4);
    check_types(GPTQ("'desc_act': true"), GPTQ_TENSORS(sevens, reordered), KERF_F16);
    check_types("{'quant_method': 'awq', 'version': 'GEMM', 'group_size': 64}",
                TENSORS(T("m.qweight", "I32", 4, COLS, ROWS / 8), T("m.scales", "BF16", 2, 6, ROWS),
                        T("m.qzeros", "I32", 4, 6, ROWS / 8)),
                KERF_INT4_G32);
    check_types(COMPRESSED("'num_bits': 8, 'strategy': 'group', 'group_size': 96, 'symmetric': false"),
                TENSORS(T("m.weight_packed", "I32", 4, ROWS, COLS / 4), T("m.weight_scale", "F32", 4, ROWS, 4),
                        T("m.weight_zero_point", "I32", 4, ROWS / 4, 4), T("m.weight_shape", "I64", 8, 2)),
                KERF_INT8_G32);
    check_types(COMPRESSED("'num_bits': 8, 'strategy': 'channel'"),
                TENSORS(T("m.weight", "I8", 1, ROWS, COLS), T("m.weight_scale", "F16", 2, ROWS, 1),
                        T("m.input_scale", "F16", 2, 1), T("m.output_zero_point", "I8", 1, 1)),
                KERF_INT8);
}

TEST(small_floats_keep_their_codes) {
    const stored codes = T("m.weight", "F8_E4M3", 1, ROWS, COLS);
    check_types("{'quant_method': 'fp8'}", TENSORS(codes, T("m.weight_scale_inv", "F32", 4, 1, 3)), KERF_FP8);
    check_types("{'quant_method': 'fp8', 'weight_block_size': [16, 64]}",
                TENSORS(codes, T("m.weight_scale_inv", "BF16", 2, 3, 6)), KERF_FP8_G32);
    check_types("{'quant_method': 'fp8', 'weight_block_size': [16, 48]}",
                TENSORS(codes, T("m.weight_scale_inv", "BF16", 2, 3, 8)), KERF_BF16);
    check_types("{'quant_method': 'modelopt', 'quant_algo': 'FP8'}", TENSORS(codes, T("m.weight_scale", "F32", 4, 0)),
                KERF_FP8);
    check_types("null",
                TENSORS(T("m.weight", "U8", 1, ROWS, COLS / 2), T("m.weight_scale", "F8_E4M3", 1, ROWS, COLS / 16),
                        T("m.weight_scale_2", "F32", 4, 0)),
                KERF_NVFP4);
    check_types(
        "{'quant_method': 'mxfp4'}",
        TENSORS(T("e_blocks", "U8", 1, 2, ROWS / 2, COLS / 32, 16), T("e_scales", "U8", 1, 2, ROWS / 2, COLS / 32)),
        KERF_MXFP4);
}

TEST(settings_are_read_under_either_key_and_never_guessed) {
    kerf_checkpoint *checkpoint = NULL;
    assert_ok(open_under(&checkpoint, "compression_config", COMPRESSED("'num_bits': 8, 'strategy': 'channel'"),
                         TENSORS(T("m.weight", "I8", 1, ROWS, COLS), T("m.weight_scale", "F16", 2, ROWS, 1)), &err));
    assert_int_equal(kerf_checkpoint_tensor(checkpoint, "m.weight")->type, KERF_INT8);
    kerf_checkpoint_free(checkpoint);
    assert_refused(open_model(&checkpoint, "null", GPTQ_TENSORS(NULL, in_order), &err), KERF_E_UNSUPPORTED,
                   "quantization_config is missing");
}

TEST(a_model_that_rounds_only_its_cache_runs_on_its_floats) {
    kerf_checkpoint *checkpoint = NULL;
    assert_ok(open_model(
        &checkpoint,
        "{'quant_method': 'compressed-tensors', 'format': 'dense', 'config_groups': {}, "
        "'kv_cache_scheme': {'num_bits': 8, 'type': 'float'}}",
        TENSORS(T("m.weight", "F16", 2, ROWS, COLS), T("a.k_scale", "F16", 2, 1), T("a.k_zero_point", "I8", 1, 1)),
        &err));
    assert_null(kerf_json_get(checkpoint->config, "quantization_config"));
    for (const kerf_tensor *t = checkpoint->tensors; t < checkpoint->tensors + checkpoint->tensor_count; t++)
        assert_int_equal(t->is_companion, t->rank == 1);
    kerf_checkpoint_free(checkpoint);
}

static void check_unreadable(const char *settings, const stored *tensors, kerf_dtype type, const char *words) {
    kerf_checkpoint *checkpoint = NULL;
    assert_ok(open_model(&checkpoint, settings, tensors, &err));
    assert_refused(read_as(actual, kerf_checkpoint_tensor(checkpoint, "m.weight"), type, &err), KERF_E_FORMAT, words);
    kerf_checkpoint_free(checkpoint);
}

TEST(tensors_that_contradict_the_config_are_refused) {
    int32_t outside[COLS] = {[7] = -1};
    check_unreadable(GPTQ("'desc_act': false"), GPTQ_TENSORS(NULL, reordered), KERF_INT4, "groups are in order");
    check_unreadable(GPTQ("'desc_act': true"), GPTQ_TENSORS(NULL, outside), KERF_F16, "column 7 in group -1");
    kerf_checkpoint *checkpoint = NULL;
    assert_refused(open_model(&checkpoint, "{'quant_method': 'gptq', 'bits': 8}", GPTQ_TENSORS(NULL, in_order), &err),
                   KERF_E_FORMAT, "m.scales");
    assert_refused(open_model(&checkpoint,
                              "{'quant_method': 'compressed-tensors', 'config_groups': {"
                              "'a': {'weights': {'num_bits': 4, 'strategy': 'channel'}},"
                              "'b': {'weights': {'num_bits': 8, 'strategy': 'channel'}}}}",
                              TENSORS(T("m.weight_packed", "I32", 4, ROWS, 32), T("m.weight_scale", "F16", 2, ROWS, 1)),
                              &err),
                   KERF_E_UNSUPPORTED, "fits two schemes");
}

TEST(a_setting_that_cannot_be_honoured_is_named) {
    static const char *const cases[][2] = {
        {"{'quant_method': 'gptq', 'bits': 3}", "bits must be 4 or 8, not 3"},
        {GPTQ("'checkpoint_format': 'marlin'"), "checkpoint_format must be gptq or gptq_v2"},
        {GPTQ("'dynamic': {'+:.*': {'bits': 2}}"), "bits must be 4 or 8, not 2"},
        {GPTQ("'rotation': 'hadamard'"), "rotation"},
        {"{'quant_method': 'awq', 'version': 'gemv'}", "version must be gemm"},
        {"{'quant_method': 'awq', 'group_size': 0}", "group_size"},
        {"{'quant_method': 'fp8', 'fmt': 'e5m2'}", "fmt must be"},
        {"{'quant_method': 'modelopt', 'quant_algo': 'W4A8_AWQ'}", "W4A8_AWQ"},
        {"{'quant_method': 'compressed-tensors', 'format': 'marlin-24'}", "marlin-24"},
        {"{'quant_method': 'compressed-tensors', 'transform_config': {'config_groups': {}}}", "transform_config"},
        {"{'quant_method': 'compressed-tensors', 'sparsity_config': {'format': 'sparse-24-bitmask'}}", "sparse-24"},
        {"{'quant_method': 'compressed-tensors', 'format': 'dense', 'config_groups': {'g': {'weights': {'num_bits': "
         "4}}}}",
         "dense"},
        {COMPRESSED("'num_bits': 4, 'type': 'float', 'group_size': 64"), "group_size must be 16 or 32"},
    };
    kerf_checkpoint *checkpoint = NULL;
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(open_model(&checkpoint, cases[i][0], TENSORS(T("w", "F32", 4, 1)), &err), KERF_E_UNSUPPORTED,
                       cases[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_keep_their_codes),
        cmocka_unit_test(act_order_columns_are_sorted_by_group),
        cmocka_unit_test(small_floats_keep_their_codes),
        cmocka_unit_test(settings_are_read_under_either_key_and_never_guessed),
        cmocka_unit_test(a_model_that_rounds_only_its_cache_runs_on_its_floats),
        cmocka_unit_test(tensors_that_contradict_the_config_are_refused),
        cmocka_unit_test(a_setting_that_cannot_be_honoured_is_named),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
