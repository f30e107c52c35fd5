/* The families whose small models have only a config: each op against the CPU's, and each fusion and sibling against
   the reference. The arguments are `few`, or a pattern for the tests and then one for the cases. */
#include <fnmatch.h>

#include "cuda/plan_variants.h"

typedef struct {
    const char *name;
    tiny_model tiny;
    const char *quant, *kv_type; /* f16 if not given */
    double tolerance;            /* of a row's distance from the CPU's, over its length */
} model_case;

static const model_case cases[] = {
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
static bool few;

#define EACH_CASE(c)                                                      \
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) \
        if (fnmatch(pattern, c->name, 0) == 0)

static void open_fixture(fixture *r, const model_case *c, const char *device) {
    plan_fixture(r, tiny_model_write(c->name, &c->tiny), device, c->quant ? c->quant : "f16", c->kv_type);
    load_fixture(r);
}

static fixture *fixture_of(const model_case *c) {
    static const uint32_t chunks[] = {ROWS, 1, 7, 131};
    fixture *r = &fixtures[c - cases];
    if (r->model) return r;
    open_fixture(r, c, "cuda");
    for (size_t i = 0; i < KERF_COUNT(chunks); i++) add_variant(r, chunks[i], NULL);
    r->skips_matmuls = true;
    for (size_t i = KERF_COUNT(chunks); i > 1 && !few; i--) add_siblings(r, &r->variants[i]);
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
    EACH_CASE(c) wrong += !is_near_the_cpu(c);
    assert_int_equal(wrong, 0);
}

TEST(family_fusions_change_no_bit) {
    bool fired[RULE_LIMIT] = {0};
    size_t different = 0;
    EACH_CASE(c) different += count_different(fixture_of(c), c->name, false, fired);
    assert_int_equal(different, 0);
    if (strcmp(pattern, "*") == 0) assert_fired(fixtures, __func__, fired);
}

TEST(siblings_change_no_bit) {
    size_t different = 0;
    EACH_CASE(c) different += count_different(fixture_of(c), c->name, true, (bool[RULE_LIMIT]){0});
    assert_int_equal(different, 0);
}

/* For compute-sanitizer, which does the judging: the last step of the usual kernels. */
TEST(a_few_steps_run) {
    EACH_CASE(c) {
        const fixture *r = fixture_of(c);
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
    few = count > 1 && strcmp(words[1], "few") == 0;
    if (count > 1 && !few) cmocka_set_test_filter(words[1]);
    if (count > 2) pattern = words[2];
    const struct CMUnitTest few_tests[] = {cmocka_unit_test(a_few_steps_run)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_is_near_the_cpus),
        cmocka_unit_test(family_fusions_change_no_bit),
        cmocka_unit_test(siblings_change_no_bit),
    };
    const int failed = few ? cmocka_run_group_tests(few_tests, NULL, NULL) : cmocka_run_group_tests(tests, NULL, NULL);
    for (fixture *r = fixtures; r < fixtures + KERF_COUNT(fixtures); r++) close_fixture(r);
    return failed;
}
