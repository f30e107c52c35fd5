/* The families whose small models have only a config: each op against the CPU's, and each fusion and sibling against
   the reference. The arguments are `few`, or a pattern for the tests and then one for the cases. */
#include <fnmatch.h>

#include "cuda/plan_variants.h"
#include "device/cuda/cuda.h"

typedef struct {
    const char *name;
    tiny_model tiny;
    const char *quant, *kv_type; /* f16 if not given */
    double tolerance;            /* of a row's distance from the CPU's, over its length */
    size_t partial_floats;       /* of one tile of one row, if it has five tiles */
} model_case;

#define WIDE_LATENT "\"kv_lora_rank\": 512, \"qk_rope_head_dim\": 64"
#define WIDE_INDEX                                                                                     \
    "\"head_dim\": 256, \"indexer_n_heads\": 20, \"indexer_head_dim\": 256, \"indexer_budget\": 280, " \
    "\"indexer_compress_ratio\": 2"

static const model_case cases[] = {
    {"deepseek_v3", {"deepseek_v3", .heads = 5, .kv_heads = 5}, .tolerance = 0.01},
    {"deepseek_v3-20",
     {"deepseek_v3", .layers = 1, .heads = 20, 20, .extra_config = WIDE_LATENT},
     .tolerance = 0.01,
     .partial_floats = (size_t)20 * 516},
    {"deepseek_v3-72",
     {"deepseek_v3", .layers = 1, .heads = 72, 72, .extra_config = "\"q_lora_rank\": null, \"qk_rope_head_dim\": 32"},
     "q8_0",
     "q8_0",
     .tolerance = 0.05},
    {"nemotron_h", {"nemotron_h", .layers = 4}, .tolerance = 0.01},
    {"granitemoehybrid", {"granitemoehybrid", .extra_config = "\"mamba_d_state\": 128"}, .tolerance = 0.01},
    {"qwen4", {"qwen4", .layers = 2}, .tolerance = 0.01},
    {"qwen4-wide",
     {"qwen4", .layers = 2, .extra_config = WIDE_INDEX},
     .tolerance = 0.01,
     .partial_floats = (size_t)4 * 260},
    /* The devices' keys differ slightly, and so some round to other codes. */
    {"llama-fp8", {.type = KERF_F16, .layers = 1, .head_dim = 128}, .kv_type = "fp8", .tolerance = 0.05},
    {"llama-q4_0", {.type = KERF_F16, .layers = 1, .head_dim = 64}, .kv_type = "q4_0", .tolerance = 0.1},
    {"qwen3-q4_0", {"qwen3", KERF_F16, .layers = 1, .head_dim = 160}, .kv_type = "q4_0", .tolerance = 0.1},
    {"gpt_oss", {"gpt_oss", .head_dim = 64}, .tolerance = 0.01},
    {"glm4_moe", {"glm4_moe", .layers = 2}, .tolerance = 0.01},
    {"minimax_m2", {"minimax_m2", .layers = 1, .extra_config = "\"num_local_experts\": 70"}, .tolerance = 0.01},
    {"ministral3",
     {"ministral3", KERF_F16, .layers = 1,
      .extra_config = "\"rope_parameters\": {\"llama_4_scaling_beta\": 0.5, \"original_max_position_embeddings\": 64}"},
     .tolerance = 0.01},
};

static fixture fixtures[KERF_COUNT(cases)];
static const char *pattern = "*";

/* As `c`. */
#define EACH_CASE()                                                       \
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) \
        if (fnmatch(pattern, c->name, 0) == 0)

static void open_fixture(fixture *r, const model_case *c, const char *device) {
    plan_fixture(r, tiny_model_write(c->name, &c->tiny), device, c->quant ? c->quant : "f16", c->kv_type);
    load_fixture(r);
}

static fixture *fixture_of(const model_case *c) {
    fixture *r = &fixtures[c - cases];
    if (r->model) return r;
    open_fixture(r, c, "cuda");
    return r;
}

static fixture *fused_fixture_of(const model_case *c) {
    static const uint32_t chunks[] = {ROWS, 1, 7};
    fixture *r = fixture_of(c);
    while (r->variant_count <= KERF_COUNT(chunks)) add_variant(r, chunks[r->variant_count - 1], NULL);
    return r;
}

/* A near tie may give a row other experts or blocks than the CPU's, so a few rows may be far. */
static bool is_near_the_cpu(const model_case *c) {
    enum { FAR_ROWS = 6 };
    fixture cpu = {0};
    open_fixture(&cpu, c, "cpu");
    const kerf_node *nodes[NODE_LIMIT];
    float **expected = trace(&cpu, nodes), **actual = trace(fixture_of(c), nodes);
    size_t most = 0;
    double worst = 0;
    for (size_t i = 0; actual[i] && most <= FAR_ROWS; i++) {
        size_t far = 0;
        for (size_t row = 0, width = nodes[i]->width; row < ROWS; row++) {
            const double d = distance(actual[i] + row * width, expected[i] + row * width, nodes[i]->width);
            if (d <= c->tolerance)
                worst = KERF_MAX(worst, d);
            else
                far += isfinite(d) ? 1 : ROWS;
        }
        most = KERF_MAX(most, far);
        if (far > FAR_ROWS) printf("%s: '%s' of layer %d\n", c->name, nodes[i]->id, nodes[i]->layer);
    }
    printf("%s: at most %.2g from the CPU, but for %zu rows\n", c->name, worst, most);
    close_fixture(&cpu);
    return most <= FAR_ROWS;
}

TEST(every_op_is_near_the_cpus) {
    size_t wrong = 0;
    EACH_CASE() wrong += !is_near_the_cpu(c);
    assert_int_equal(wrong, 0);
}

TEST(family_fusions_change_no_bit) {
    bool fired[RULE_LIMIT] = {0};
    size_t different = 0;
    EACH_CASE() different += count_different(fused_fixture_of(c), c->name, false, fired);
    assert_int_equal(different, 0);
    if (strcmp(pattern, "*") == 0) assert_fired(fixtures, __func__, fired);
}

TEST(siblings_change_no_bit) {
    size_t different = 0;
    EACH_CASE() {
        fixture *r = fused_fixture_of(c);
        r->skips_matmuls = true;
        add_siblings(r, &r->variants[3]);
        different += count_different(r, c->name, true, (bool[RULE_LIMIT]){0});
    }
    assert_int_equal(different, 0);
}

/* With room for four tiles' partials, the deepest rows take their five tiles in three waves. */
TEST(waves_change_no_bit) {
    EACH_CASE() {
        if (!c->partial_floats) continue;
        fixture *r = fixture_of(c);
        uint64_t expected[ROWS], actual[ROWS];
        hash_rows(expected, r, r->variants);
        size_t *room = &((kerf_cuda *)r->device)->partials.size;
        const size_t all = *room;
        *room = 4 * c->partial_floats * sizeof(float);
        add_variant(r, 1, "row_shared");
        hash_rows(actual, r, &r->variants[r->variant_count - 1]);
        *room = all;
        assert_memory_equal(actual, expected, sizeof actual);
    }
}

/* For compute-sanitizer, which does the judging: the last step of the usual kernels. */
TEST(a_few_steps_run) {
    EACH_CASE() {
        const fixture *r = fused_fixture_of(c);
        for (const variant *v = r->variants + 2; v < r->variants + r->variant_count; v++) {
            kerf_span span;
            const kerf_step step = step_of(&span, r, ROWS - v->rows, v->rows);
            const uint32_t groups = v->plans[KERF_BODY].group_count;
            assert_ok(kerf_device_run(r->device, v->programs[KERF_BODY], &step, kerf_isolated_groups(0, groups), &err));
        }
    }
}

int main(int count, char **words) {
    need_gpu();
    const bool few = count > 1 && strcmp(words[1], "few") == 0;
    if (count > 1 && !few) cmocka_set_test_filter(words[1]);
    if (count > 2) pattern = words[2];
    const struct CMUnitTest few_tests[] = {cmocka_unit_test(a_few_steps_run)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_is_near_the_cpus),
        cmocka_unit_test(family_fusions_change_no_bit),
        cmocka_unit_test(siblings_change_no_bit),
        cmocka_unit_test(waves_change_no_bit),
    };
    const int failed = few ? cmocka_run_group_tests(few_tests, NULL, NULL) : cmocka_run_group_tests(tests, NULL, NULL);
    for (fixture *r = fixtures; r < fixtures + KERF_COUNT(fixtures); r++) close_fixture(r);
    return failed;
}
