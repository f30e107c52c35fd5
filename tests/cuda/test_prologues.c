/* The fusions of steps that decode: each must give the bytes of the unfused plan. With arguments, only those cases. */
#include "cuda/plan_variants.h"

/* The steps pass the end of attention's first tile. */
enum { PROMPT = 126, STEPS = 4 };

typedef struct {
    const char *name;
    tiny_model tiny;
    const char *quant, *kv_type;
    const char *kernels[2]; /* siblings to try too */
} model_case;

static const model_case cases[] = {
    {"llama", {.type = KERF_BF16, .layers = 1, .hidden = 300}, .kernels = {"mma_plain", "mma_w8_t1_r98"}},
    {"wide",
     {.layers = 1, .hidden = 2112, .ffn = 32, .heads = 2},
     "q4_0",
     "q8_0",
     .kernels = {"mma_w2_t1_r220", "mma_plain"}},
    /* Its matmuls fill a card: with wide and narrow tiles together, with many warps, and with too long a row to hold.
     */
    {"tall", {"qwen3", .layers = 1, .hidden = 256, .ffn = 8704, .heads = 32, 4, 128}, .quant = "q4_0"},
    {"qwen3", {"qwen3", KERF_F16, .layers = 1, .heads = 12, .head_dim = 48}, .kernels = {"row_plain"}},
    {"qwen3-q8_0", {"qwen3", KERF_F16, .layers = 1, .heads = 18, 1, 64}, .kv_type = "q8_0"},
    {"qwen3_5", {"qwen3_5", KERF_F16, .layers = 2, .heads = 2, 1, 256, .value_heads = 10}, .kv_type = "bf16"},
    {"qwen3_moe",
     {"qwen3_moe", KERF_BF16, .layers = 1, .experts = 40, .top_k = 8},
     "q4_0",
     .kernels = {"row_plain", "row_r98"}},
    {"mixtral", {"mixtral", KERF_BF16, .layers = 1, .hidden = 1120, .ffn = 32}, .kernels = {"row_plain"}},
    {"gemma4", {"gemma4", KERF_F16, .window = 9, .experts = 8, .top_k = 5}, .quant = NULL},
    {"gpt_oss", {.family = "gpt_oss"}, .quant = "q4_0"},
    {"glm4_moe", {.family = "glm4_moe"}, .quant = "bf16"},
};

static fixture fixtures[KERF_COUNT(cases)];
static char **names;

static void run(fixture *r, const variant *v, uint32_t position, uint32_t rows, uint32_t source, uint32_t target) {
    kerf_span span;
    const kerf_step step = step_of(&span, r, position, rows);
    span.slots = (kerf_span_slots){.source = source, .target = target};
    kerf_program *program = v->programs[KERF_BODY];
    for (uint32_t node = 0; node < r->graph->section_start[KERF_EPILOGUE]; node++)
        if (v->plans[KERF_BODY].places[node].offset != KERF_NOT_STORED)
            r->device->ops->poison(r->device, program, node, rows);
    assert_ok(kerf_device_run(r->device, program, &step, test_all_groups(program->plan), &err));
}

/* Other tokens go first, so that a kernel that stores no key cannot find the last variant's. */
static uint64_t hash_steps(fixture *r, const variant *v) {
    const uint32_t output = r->graph->section_start[KERF_EPILOGUE] - 1;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < STEPS; i++) r->tokens[PROMPT + i] ^= 1;
    run(r, r->variants, PROMPT, STEPS, 0, 1);
    for (uint32_t i = 0; i < STEPS; i++) r->tokens[PROMPT + i] ^= 1;
    for (uint32_t i = 0; i < STEPS; i++) {
        run(r, v, PROMPT + i, 1, i > 0, 1);
        const float *row = r->device->ops->read(r->device, v->programs[KERF_BODY], output, 0);
        assert_true(isfinite(row[0]));
        hash = XXH3_64bits_withSeed(row, r->graph->nodes[output].width * sizeof *row, hash);
    }
    return hash;
}

static void open_fixture(fixture *r, const model_case *c) {
    const kerf_workspace workspace = {{64 << 20, 8 << 20}, {PAGES, PAGES}, 2, ROWS, ROWS};
    plan_fixture(r, tiny_model_write(c->name, &c->tiny), "cuda", c->quant, c->kv_type);
    assert_ok(kerf_device_load(r->device, r->graph, NULL, &err));
    assert_ok(r->device->ops->reserve(r->device, &workspace, r->engine->executor->head->planner.policy.kv_type, &err));
    add_variant(r, PROMPT, NULL);
    add_variant(r, 1, NULL);
    for (size_t i = 0; i < KERF_COUNT(c->kernels) && c->kernels[i]; i++) add_variant(r, 1, c->kernels[i]);
}

TEST(prologues_change_no_bit) {
    bool fired[RULE_LIMIT] = {0};
    size_t different = 0;
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        if (!is_chosen(names, c->name)) continue;
        fixture *r = &fixtures[c - cases];
        open_fixture(r, c);
        run(r, r->variants, 0, PROMPT, 0, 0);
        printf("%s\n", c->name), fflush(stdout);
        const uint64_t expected = hash_steps(r, r->variants);
        for (const variant *v = r->variants + 1; v < r->variants + r->variant_count; v++) {
            if (hash_steps(r, v) != expected)
                different++, printf("%s differs with %s\n", c->name, v->kernel ? v->kernel : "the usual kernels");
            for (uint32_t g = 0; g < v->plans[KERF_BODY].group_count; g++)
                fired[v->plans[KERF_BODY].groups[g].rule - r->engine->executor->head->rules.items] = true;
        }
    }
    assert_int_equal(different, 0);
    if (!*names) assert_fired(fixtures, __func__, fired);
}

int main(int count, char **words) {
    need_gpu();
    names = words + KERF_MIN(count, 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(prologues_change_no_bit)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (fixture *r = fixtures; r < fixtures + KERF_COUNT(fixtures); r++) close_fixture(r);
    return failed;
}
