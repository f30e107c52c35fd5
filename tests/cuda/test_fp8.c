/* FP8 weights on the GPU: each matmul and lookup against its contract in double precision, and each fusion and sibling
   against the reference. An argument runs only the case of that name, or with `few` a step of each kernel. */
#include "checkpoint/types/scaled.h"
#include "cuda/plan_variants.h"
#include "device/cuda/cuda.h"

typedef struct {
    const char *name;
    tiny_model tiny;
    uint32_t chunks[8];
    bool tries_siblings;
    bool has_bf16_gates; /* a gated delta rule's a and b, as in Qwen's files */
    bool has_block_scales;
} model_case;

static const model_case cases[] = {
    {"small", {.layers = 1, .hidden = 256, .ffn = 384, .heads = 2, .head_dim = 64}, .chunks = {ROWS, 1, 3, 29}},
    {"llama",
     {.layers = 1, .hidden = 1024, .ffn = 9472, .heads = 8, .head_dim = 128},
     {ROWS, 1, 3, 8, 13, 29, 60, 131},
     .tries_siblings = true},
    {"gpt2", {"gpt2", .hidden = 128, .ffn = 640, .heads = 2, .vocabulary = 301}, .chunks = {ROWS, 1, 7}},
    {"groups-of-32", {.hidden = 96, .ffn = 160, .heads = 2, .head_dim = 64}, .chunks = {ROWS, 1, 29}},
    {"mixed", {"qwen3_5", .hidden = 128, .ffn = 128, .head_dim = 32}, {ROWS, 1}, .has_bf16_gates = true},
    {"wide-experts",
     {"qwen3_moe", .layers = 1, .hidden = 2304, .ffn = 768, .head_dim = 32, .experts = 10, .top_k = 8},
     {ROWS, 1, 3, 13, 60},
     .tries_siblings = true},
    {"experts", {"qwen3_moe", .hidden = 256, .ffn = 128, .head_dim = 32}, .chunks = {ROWS, 1, 3, 29}},
    {"small-blocks",
     {.layers = 1, .hidden = 256, .ffn = 384, .heads = 2, .head_dim = 64},
     {ROWS, 1, 3, 29},
     .has_block_scales = true},
    {"blocks",
     {.layers = 1, .hidden = 1024, .ffn = 4736, .heads = 8, .head_dim = 128},
     {ROWS, 1, 8, 13, 60},
     .tries_siblings = true,
     .has_block_scales = true},
    {"experts-blocks",
     {"qwen3_moe", .layers = 1, .hidden = 256, .ffn = 256, .head_dim = 32},
     {ROWS, 1, 3, 29},
     .has_block_scales = true},
};

static fixture fixtures[KERF_COUNT(cases)];
static const char *only;

static fixture *fixture_of(const model_case *c) {
    fixture *r = &fixtures[c - cases];
    if (r->model) return r;
    tiny_model tiny = c->tiny;
    tiny.type = KERF_BF16;
    plan_fixture(r, tiny_model_write(c->name, &tiny), "cuda", "fp8", NULL);
    for (const kerf_node *node = r->graph->nodes; node < r->graph->nodes + r->graph->section_start[KERF_EPILOGUE];
         node++)
        if (c->has_bf16_gates && (strcmp(node->role, "a") == 0 || strcmp(node->role, "b") == 0))
            ((kerf_weight *)r->graph->weights)[node->weights[0]].type = KERF_BF16;
    for (uint32_t i = 0; i < r->graph->weight_count; i++)
        ((kerf_weight *)r->graph->weights)[i].has_block_scales = c->has_block_scales;
    r->varies_experts_alone = tiny.experts > 0;
    load_fixture(r);
    size_t count = 0;
    for (; count < KERF_COUNT(c->chunks) && c->chunks[count]; count++) add_variant(r, c->chunks[count], NULL);
    for (size_t i = 0; i < count && c->tries_siblings; i++) add_siblings(r, &r->variants[1 + i]);
    return r;
}

static float *read_row(fixture *r, uint32_t index, uint32_t row) {
    const kerf_node *node = &r->graph->nodes[index];
    float *values = KERF_ARENA_NEW(&r->arena, float, node->width);
    r->device->target.arithmetic.widen(values,
                                       r->device->ops->read(r->device, r->variants->programs[KERF_BODY], index, row),
                                       node->format, node->width);
    return values;
}

static void round_to_e4m3(float *x, uint32_t count) {
    float largest = 0x1p-100F;
    for (uint32_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(x[i]));
    for (uint32_t i = 0; i < count; i++)
        x[i] = kerf_e4m3_to_f32(kerf_f32_to_e4m3(x[i] * (KERF_E4M3_MAX / largest))) * (largest / KERF_E4M3_MAX);
}

static void decode_row(float *out, fixture *r, const kerf_weight *weight, uint32_t row) {
    uint8_t *stored = KERF_ARENA_NEW(&r->arena, uint8_t, kerf_dtype_row_bytes(weight->type, weight->cols));
    assert_ok(kerf_weight_read(stored, weight, row, 1, &err));
    kerf_dtype_decode(out, weight->type, stored, weight->cols);
}

/* Of one row of a node that has just run. Rounding the input to E4M3 moves a result by 0.026. */
static double distance_from_contract(fixture *r, uint32_t index, uint32_t row) {
    const kerf_node *node = &r->graph->nodes[index];
    const kerf_weight *matrix = &r->graph->weights[node->weights[0]];
    float *expected = KERF_ARENA_NEW(&r->arena, float, node->width);
    if (!kerf_op_is_matmul(node->op)) {
        decode_row(expected, r, matrix, (uint32_t)r->tokens[row]);
        return distance(read_row(r, index, row), expected, node->width);
    }
    const uint32_t inputs = r->graph->nodes[node->inputs[0]].width / matrix->cols, rows = kerf_weight_rows_each(matrix);
    float *x = read_row(r, node->inputs[0], row), *weights = KERF_ARENA_NEW(&r->arena, float, matrix->cols);
    const float *route = matrix->experts ? read_row(r, node->inputs[1], row) : NULL;
    const bool rounds = ((kerf_cuda *)r->device)->hopper && matrix->type == KERF_FP8;
    const uint32_t run = matrix->has_block_scales ? 128 : matrix->cols;
    for (uint32_t i = 0; i < inputs * matrix->cols && rounds; i += run) round_to_e4m3(x + i, run);
    if (node->weight_count > 1)
        assert_ok(kerf_weight_read(expected, &r->graph->weights[node->weights[1]], 0, node->width, &err));
    for (uint32_t i = 0; i < node->width; i++) {
        decode_row(weights, r, matrix, (route ? (uint32_t)route[i / rows] * rows : 0) + i % rows);
        const float *own = x + (size_t)(inputs > 1 ? i / rows : 0) * matrix->cols;
        double sum = expected[i];
        for (uint32_t k = 0; k < matrix->cols; k++) sum += (double)weights[k] * own[k];
        expected[i] = (float)sum;
    }
    return distance(read_row(r, index, row), expected, node->width);
}

static bool is_tested(const model_case *c) { return !only || strcmp(only, c->name) == 0; }

/* A widened weight is rounded to bf16, which moves a result by 0.0017. */
TEST(matmuls_and_lookups_keep_their_contract) {
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        if (!is_tested(c)) continue;
        fixture *r = fixture_of(c);
        const kerf_plan *plan = &r->variants->plans[KERF_BODY];
        kerf_span span;
        const kerf_step step = step_of(&span, r, 0, ROWS);
        double worst = 0;
        for (uint32_t g = 0; g < plan->group_count; g++) {
            const uint32_t index = plan->groups[g].nodes[0];
            const kerf_node *node = &r->graph->nodes[index];
            assert_ok(
                kerf_device_run(r->device, r->variants->programs[KERF_BODY], &step, kerf_isolated_groups(g, 1), &err));
            if (!node->weight_count || r->graph->weights[node->weights[0]].type < KERF_FP8) continue;
            for (uint32_t row = 0; row < ROWS; row += ROWS - 1) {
                const double d = distance_from_contract(r, index, row);
                require(d < 0.004, "%s: row %u of '%s' is %.2g away", c->name, row, node->id, d);
                worst = KERF_MAX(worst, d);
            }
        }
        printf("%s: at most %.2g from the contract\n", c->name, worst);
        require(worst > 0, "%s has no FP8 weights", c->name);
    }
}

TEST(fp8_fusions_and_siblings_change_no_bit) {
    size_t different = 0;
    bool fired[RULE_LIMIT] = {0};
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++)
        for (int with_kernels = 0; is_tested(c) && with_kernels <= c->tries_siblings; with_kernels++)
            different += count_different(fixture_of(c), c->name, with_kernels, fired);
    assert_int_equal(different, 0);
    if (!only) assert_fired(fixtures, __func__, fired);
}

TEST(the_tail_leaves_out_only_rows_that_no_one_reads) {
    enum { FIRST_READ = 260 };
    fixture *r = fixture_of(cases);
    const kerf_device_ops *ops = r->device->ops;
    const uint32_t output = r->graph->section_start[KERF_EPILOGUE] - 1;
    const size_t bytes = r->graph->nodes[output].width * sizeof(float);
    uint64_t expected[ROWS];
    hash_rows(expected, r, r->variants);
    kerf_program *program = r->variants[1].programs[KERF_BODY];
    kerf_span span;
    const kerf_step step = step_of(&span, r, 0, ROWS);
    span.first_read = FIRST_READ;
    ops->poison(r->device, program, output, ROWS);
    assert_ok(kerf_device_run(r->device, program, &step, test_all_groups(program->plan), &err));
    assert_int_not_equal(XXH3_64bits(ops->read(r->device, program, output, 0), bytes), expected[0]);
    for (uint32_t row = FIRST_READ; row < ROWS; row++)
        assert_int_equal(XXH3_64bits(ops->read(r->device, program, output, row), bytes), expected[row]);
}

/* For compute-sanitizer, which does the judging. */
TEST(a_few_steps_run) {
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        if (c->tries_siblings) continue;
        const fixture *r = fixture_of(c);
        for (const variant *v = r->variants + 1; v < r->variants + r->variant_count; v++) {
            kerf_span span;
            const kerf_step step = step_of(&span, r, 0, v->rows);
            const uint32_t groups = v->plans[KERF_BODY].group_count;
            assert_ok(kerf_device_run(r->device, v->programs[KERF_BODY], &step, kerf_isolated_groups(0, groups), &err));
        }
    }
}

int main(int count, char **words) {
    need_gpu();
    only = count > 1 ? words[1] : NULL;
    const struct CMUnitTest few_tests[] = {cmocka_unit_test(a_few_steps_run)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmuls_and_lookups_keep_their_contract),
        cmocka_unit_test(fp8_fusions_and_siblings_change_no_bit),
        cmocka_unit_test(the_tail_leaves_out_only_rows_that_no_one_reads),
    };
    const bool few = only && strcmp(only, "few") == 0;
    const int failed = few ? cmocka_run_group_tests(few_tests, NULL, NULL) : cmocka_run_group_tests(tests, NULL, NULL);
    for (fixture *r = fixtures; r < fixtures + KERF_COUNT(fixtures); r++) close_fixture(r);
    return failed;
}
