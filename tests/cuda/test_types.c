/* Every quantized type on the GPU: its lookups, matmuls and experts against the values that the file's
   bytes stand for. Arguments name the types to test, if not all. */
#include "base/float16.h"
#include "cuda/plan_variants.h"

enum { TESTED_ROWS = 19, WIDTH_LIMIT = 768, EXPERTS = 3, TOP_K = 2 };

/* The first gives the bytes that the others must. Their stages hold from one unit to all of a row's. */
static const struct {
    uint32_t rows;
    const char *kernel;
} kernels[] = {{ROWS, NULL}, {1, NULL}, {TESTED_ROWS, NULL}, {ROWS, "wgmma_w8_t256"}};

static char **named;
static fixture fixtures[KERF_DTYPE_COUNT];

static bool is_tested(kerf_dtype type) {
    return is_chosen(named, kerf_dtypes[type].name) && kerf_dtype_is_quantized(type) &&
           kerf_dtypes[type].scheme != KERF_SCHEME_FP8;
}

/* Where a type's rows have factors, the table's rows differ in size by up to 2^19, and a row's blocks by up to 2^5. */
static void spread_scales(fixture *r, kerf_dtype type) {
    kerf_weight *table = (kerf_weight *)&r->graph->weights[r->graph->nodes[0].weights[0]];
    if (type != KERF_MXFP4 && type != KERF_Q4_K && type != KERF_Q5_K) return;
    const size_t size = kerf_dtypes[type].bytes, blocks = table->cols / kerf_dtypes[type].block;
    uint8_t *bytes = KERF_ARENA_NEW(&r->arena, uint8_t, kerf_weight_bytes(table));
    assert_ok(kerf_weight_read(bytes, table, 0, table->rows, &err));
    for (size_t i = 0; i < table->rows * blocks; i++) {
        const int shift = (int)(i / blocks % 20 + kerf_mix64(i) % 6) - 10;
        uint16_t halves[2]; /* d and dmin */
        memcpy(halves, bytes + i * size, sizeof halves);
        for (size_t j = 0; j < 2; j++) halves[j] = kerf_f32_to_f16(ldexpf(kerf_f16_to_f32(halves[j]), shift));
        if (type == KERF_MXFP4)
            bytes[i * size] = (uint8_t)(bytes[i * size] + shift);
        else
            memcpy(bytes + i * size, halves, sizeof halves);
    }
    kerf_tensor *tensor = KERF_ARENA_NEW(&r->arena, kerf_tensor, 1);
    *tensor = (kerf_tensor){"table", "", type, .data = bytes, .bytes = kerf_weight_bytes(table)};
    table->tensor = tensor;
}

/* No --quant gives MXFP4 to all matrices of a model with experts. mxfp4_moe leaves the others in Q8_0. */
static void finish_mxfp4(fixture *r) {
    for (uint32_t i = 0; i < r->graph->weight_count; i++)
        if (r->graph->weights[i].type == KERF_Q8_0) ((kerf_weight *)&r->graph->weights[i])->type = KERF_MXFP4;
}

/* All matrices are square and no plan is fused, so that few kernels are compiled. A row ends with part of a unit, or
   with part of the units under a head, if its type's blocks allow that. */
static fixture *fixture_of(kerf_dtype type) {
    fixture *r = &fixtures[type];
    if (r->model) return r;
    const uint32_t width = KERF_MIN(5 * kerf_dtypes[type].block, WIDTH_LIMIT);
    char config[512];
    snprintf(config, sizeof config,
             "{\"model_type\": \"qwen3_moe\", \"num_hidden_layers\": 1, \"hidden_size\": %u, \"head_dim\": 32, "
             "\"moe_intermediate_size\": %u, \"num_attention_heads\": %u, \"num_key_value_heads\": %u, "
             "\"num_experts\": %d, \"num_experts_per_tok\": %d, \"vocab_size\": 333}",
             width, width, width / 32, width / 32, EXPERTS, TOP_K);
    const char *quant = type == KERF_MXFP4 ? "mxfp4_moe" : kerf_dtypes[type].name;
    plan_fixture(r, test_write_text("square/config.json", config), "cuda", quant, NULL);
    if (type == KERF_MXFP4) finish_mxfp4(r);
    r->is_unfused = true;
    spread_scales(r, type);
    load_fixture(r);
    for (size_t i = 1; i < KERF_COUNT(kernels); i++) add_variant(r, kernels[i].rows, kernels[i].kernel);
    return r;
}

static void read_row(float *out, const fixture *r, const variant *v, uint32_t node, uint32_t row) {
    const kerf_node *read = &r->graph->nodes[node];
    r->device->target.arithmetic.widen(out, r->device->ops->read(r->device, v->programs[KERF_BODY], node, row),
                                       read->format, read->width);
}

static void decode_row(float *out, const kerf_weight *weight, uint32_t row) {
    uint8_t bytes[2 * WIDTH_LIMIT];
    assert_ok(kerf_weight_read(bytes, weight, row, 1, &err));
    kerf_dtype_decode(out, weight->type, bytes, weight->cols);
}

static void multiply(float *out, const kerf_weight *weight, uint32_t expert, const float *input) {
    const uint32_t rows = kerf_weight_rows_each(weight);
    for (uint32_t row = 0; row < rows; row++) {
        float values[WIDTH_LIMIT];
        decode_row(values, weight, expert * rows + row);
        double sum = 0;
        for (uint32_t i = 0; i < weight->cols; i++) sum += (double)values[i] * input[i];
        out[row] = (float)sum;
    }
}

/* The distance of a node's row from what its weights and the GPU's own inputs give. */
static double error_of(const fixture *r, uint32_t index, uint32_t row) {
    const kerf_node *node = &r->graph->nodes[index];
    const kerf_weight *weight = &r->graph->weights[node->weights[0]];
    float input[TOP_K * WIDTH_LIMIT] = {0}, route[2 * TOP_K] = {0}, expected[TOP_K * WIDTH_LIMIT] = {0},
                        actual[TOP_K * WIDTH_LIMIT];
    if (node->input_count) read_row(input, r, r->variants, node->inputs[0], row);
    if (node->op == KERF_OP_EXPERT_LINEAR) {
        const size_t stride = r->graph->nodes[node->inputs[0]].width == weight->cols ? 0 : weight->cols;
        read_row(route, r, r->variants, node->inputs[1], row);
        for (size_t i = 0; i < TOP_K; i++)
            multiply(expected + i * weight->cols, weight, (uint32_t)route[i], input + i * stride);
    } else if (node->op == KERF_OP_LINEAR) {
        multiply(expected, weight, 0, input);
    } else {
        decode_row(expected, weight, (uint32_t)r->tokens[row]);
    }
    read_row(actual, r, r->variants, index, row);
    return distance(actual, expected, node->width);
}

static void run(const fixture *r, const variant *v, uint32_t rows, kerf_group_range groups) {
    kerf_span span;
    const kerf_step step = step_of(&span, r, 0, rows);
    assert_ok(kerf_device_run(r->device, v->programs[KERF_BODY], &step, groups, &err));
}

/* A scale, a minimum and a weight are each rounded to f16. FP4's products are exact. */
TEST(each_type_gives_its_files_values) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        if (!is_tested(type)) continue;
        const fixture *r = fixture_of(type);
        const kerf_plan *plan = &r->variants->plans[KERF_BODY];
        double worst = 0;
        size_t checked = 0;
        for (uint32_t g = 0; g < plan->group_count; g++) {
            run(r, r->variants, TESTED_ROWS, kerf_isolated_groups(g, 1));
            const uint32_t index = plan->groups[g].nodes[0];
            const kerf_node *node = &r->graph->nodes[index];
            if (!node->weight_count || r->graph->weights[node->weights[0]].type != type) continue;
            double error = error_of(r, index, (uint32_t)checked++);
            for (uint32_t row = 1; row < TESTED_ROWS && !node->input_count; row++) {
                const double other = error_of(r, index, row);
                if (!(other <= error)) error = other;
            }
            require(error <= (kerf_dtypes[type].levels && type >= KERF_MXFP4 ? 1e-5 : 1e-3), "%s: '%s' is %g off",
                    kerf_dtypes[type].name, node->id, error);
            worst = KERF_MAX(worst, error);
        }
        printf("%s: at most %.2g off\n", kerf_dtypes[type].name, worst);
        assert_int_equal(checked, 8);
    }
}

TEST(siblings_change_no_bit) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        if (!is_tested(type)) continue;
        const fixture *r = fixture_of(type);
        const uint32_t output = r->graph->section_start[KERF_EPILOGUE] - 1, width = r->graph->nodes[output].width;
        static float expected[TESTED_ROWS][WIDTH_LIMIT], actual[WIDTH_LIMIT];
        for (const variant *v = r->variants; v < r->variants + r->variant_count; v++) {
            const uint32_t rows = KERF_MIN(v->rows, TESTED_ROWS);
            for (uint32_t node = 0; node <= output; node++)
                if (v->plans[KERF_BODY].places[node].offset != KERF_NOT_STORED)
                    r->device->ops->poison(r->device, v->programs[KERF_BODY], node, rows);
            run(r, v, rows, test_all_groups(&v->plans[KERF_BODY]));
            for (uint32_t row = 0; row < rows; row++) {
                read_row(v == r->variants ? expected[row] : actual, r, v, output, row);
                require(isfinite(expected[row][0]), "%s: row %u is not finite", kerf_dtypes[type].name, row);
                require(v == r->variants || memcmp(actual, expected[row], width * sizeof(float)) == 0,
                        "%s, %u rows: row %u differs", kerf_dtypes[type].name, v->rows, row);
            }
        }
    }
}

int main(int count, char **words) {
    (void)count;
    need_gpu();
    named = words + 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_gives_its_files_values),
        cmocka_unit_test(siblings_change_no_bit),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (fixture *r = fixtures; r < fixtures + KERF_COUNT(fixtures); r++) close_fixture(r);
    return failed;
}
