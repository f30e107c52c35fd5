/* The GPU's expert ops: against their definitions and the CPU, and each fusion and sibling against the reference.
   With arguments, only the cases of those weight types. */
#include "base/float16.h"
#include "cuda/plan_variants.h"
#include "device/cuda/emit/emit.h"

enum { NAMED_CASES = 6 };

typedef struct {
    const char *family, *quant;
    uint32_t hidden, ffn, experts, top_k;
    bool tries_siblings;
    const char *extra_config;
} model_case;

#define QUANTIZED(type, name, ...) {"mixtral", name, 256, 256, 8, 2, .tries_siblings = false},
static const model_case cases[] = {{"qwen3_moe", "bf16", 256, 704, 16, 4, true, "\"norm_topk_prob\": true"},
                                   {"qwen3_moe", "q4_k_m", 256, 768, 12, 3, .tries_siblings = true},
                                   {"qwen3_moe", "f16", 96, 160, 256, 8, .tries_siblings = false},
                                   {"qwen3_moe", "q5_1", 96, 32, 1000, 32, .tries_siblings = false},
                                   {"mixtral", "f32", 64, 96, 8, 1, .tries_siblings = false},
                                   {"gemma4", "q8_0", 64, 96, 40, 5, .tries_siblings = false},
                                   KERF_QUANTIZED_TYPES(QUANTIZED)};

static fixture fixtures[KERF_COUNT(cases)];
static bool few;
static char **types;

static const char *write_model(const model_case *c) {
    if (strcmp(c->family, "gemma4") == 0)
        return tiny_model_write(c->family,
                                &(tiny_model){c->family, .hidden = c->hidden, c->ffn, .experts = c->experts, c->top_k});
    char config[512];
    snprintf(config, sizeof config,
             "{\"model_type\": \"%s\", \"num_hidden_layers\": 2, \"hidden_size\": %u, \"intermediate_size\": %u, "
             "\"moe_intermediate_size\": %u, \"num_local_experts\": %u, \"num_experts_per_tok\": %u, \"head_dim\": 64, "
             "\"num_attention_heads\": 4, \"num_key_value_heads\": 4, \"vocab_size\": 320%s%s}",
             c->family, c->hidden, c->ffn, c->ffn, c->experts, c->top_k, c->extra_config ? ", " : "",
             c->extra_config ? c->extra_config : "");
    return test_write_text("bare/config.json", config);
}

static const kerf_node *first_of(const fixture *r, kerf_op op) {
    const kerf_node *node = r->graph->nodes;
    while (node->op != op) node++;
    return node;
}

/* `router`, if given, replaces the first layer's. */
static void open_fixture(fixture *r, const model_case *c, const char *device, const kerf_tensor *router) {
    plan_fixture(r, write_model(c), device, c->quant, NULL);
    r->varies_experts_alone = true;
    for (uint32_t i = 0; i < ROWS; i++) r->tokens[i] = (int32_t)(i * 7 % 307);
    const kerf_node *logits = &r->graph->nodes[first_of(r, KERF_OP_ROUTE)->inputs[0]];
    if (router) ((kerf_weight *)r->graph->weights)[logits->weights[0]].tensor = router;
    load_fixture(r);
}

/* All of a model's kernels are asked for before any runs, so that they compile side by side. */
static fixture *fixture_of(const model_case *c) {
    static const uint32_t chunks[] = {1, ROWS, 4, 29};
    fixture *r = &fixtures[c - cases];
    if (r->model) return r;
    open_fixture(r, c, "cuda", NULL);
    const size_t count = c < cases + NAMED_CASES ? KERF_COUNT(chunks) : 1;
    for (size_t i = 0; i < count; i++) add_variant(r, chunks[i], NULL);
    for (size_t i = count; i > 0 && c->tries_siblings && !few; i--) add_siblings(r, &r->variants[i]);
    if (c->tries_siblings && few) add_variant(r, 4, "mma_plain"); /* its small ring goes round many times */
    return r;
}

static void run_group(const fixture *r, const variant *w, uint32_t group) {
    kerf_span span;
    const kerf_step step = step_of(&span, r, 0, w->rows);
    assert_ok(kerf_device_run(r->device, w->programs[KERF_BODY], &step, kerf_isolated_groups(group, 1), &err));
}

static float *read_rows(fixture *r, const variant *w, uint32_t index) {
    const kerf_node *node = &r->graph->nodes[index];
    float *values = KERF_ARENA_NEW(&r->arena, float, (size_t)w->rows * node->width);
    for (uint32_t row = 0; row < w->rows; row++)
        r->device->target.arithmetic.widen(values + (size_t)row * node->width,
                                           r->device->ops->read(r->device, w->programs[KERF_BODY], index, row),
                                           node->format, node->width);
    return values;
}

/* Runs the first variant through the node's launch, and returns what that wrote. Its inputs are then still in place. */
static float *run_through(fixture *r, const kerf_node *node) {
    const variant *w = &r->variants[0];
    const uint32_t index = (uint32_t)(node - r->graph->nodes);
    uint32_t group = 0;
    while (w->plans[KERF_BODY].groups[group].nodes[0] != index) run_group(r, w, group++);
    r->device->ops->poison(r->device, w->programs[KERF_BODY], index, ROWS);
    run_group(r, w, group);
    return read_rows(r, w, index);
}

static void read_weight_row(float *out, const kerf_weight *weight, uint32_t row) {
    static float stored[1024];
    assert_ok(kerf_weight_read(stored, weight, row, 1, &err));
    kerf_dtype_decode(out, weight->type, stored, weight->cols);
}

static void define_route(float *out, const fixture *r, const kerf_node *node, const float *logits) {
    const uint32_t experts = node->params.experts, top_k = node->width / 2;
    double sum = 0;
    for (uint32_t e = 0; e < experts; e++) {
        uint32_t place = 0;
        for (uint32_t o = 0; o < experts; o++) place += logits[o] > logits[e] || (logits[o] == logits[e] && o < e);
        if (place < top_k) out[place] = (float)e;
        if (place < top_k || !node->params.normalize) sum += exp((double)logits[e]);
    }
    for (uint32_t i = 0; i < top_k; i++) {
        float factor = 1;
        if (node->weight_count) read_weight_row(&factor, &r->graph->weights[node->weights[0]], (uint32_t)out[i]);
        out[top_k + i] = (float)(exp((double)logits[(size_t)out[i]]) / sum * factor);
    }
}

static void define_matmul(float *out, const fixture *r, const kerf_node *node, const float *x, const float *route) {
    const kerf_weight *stack = &r->graph->weights[node->weights[0]];
    const kerf_node *input = &r->graph->nodes[node->inputs[0]];
    const uint32_t each = kerf_weight_rows_each(stack), headroom = kerf_node_headroom(input);
    for (uint32_t i = 0; i < node->width; i++) {
        float weights[1024];
        double sum = 0;
        read_weight_row(weights, stack, (uint32_t)route[i / each] * each + i % each);
        for (uint32_t j = 0; j < stack->cols; j++)
            sum += (double)weights[j] * x[(i / each * stack->cols + j) % input->width];
        out[i] = (float)(sum * headroom);
    }
}

static void define_sum(float *out, const kerf_node *node, const float *parts, const float *route) {
    const uint32_t top_k = node->params.top_k;
    for (uint32_t i = 0; i < node->width; i++) {
        out[i] = 0;
        for (uint32_t j = 0; j < top_k; j++) out[i] = fmaf(parts[j * node->width + i], route[top_k + j], out[i]);
    }
}

/* Each op is given the card's own inputs, so no near tie can part the two. Only weights' rounding to f16 is left. */
static void assert_defined(fixture *r, const kerf_node *node) {
    const float *actual = run_through(r, node), *x = read_rows(r, r->variants, node->inputs[0]);
    const float *route = node->op == KERF_OP_ROUTE ? NULL : read_rows(r, r->variants, node->inputs[1]);
    const uint32_t top_k = node->params.top_k, width = r->graph->nodes[node->inputs[0]].width;
    float *expected = KERF_ARENA_NEW(&r->arena, float, node->width);
    for (size_t row = 0; row < ROWS; row += node->op == KERF_OP_ROUTE ? 1 : 23) {
        const float *got = actual + row * node->width;
        bool right = false;
        if (node->op == KERF_OP_ROUTE) {
            define_route(expected, r, node, x + row * width);
            right = distance(got, expected, top_k) == 0 && distance(got + top_k, expected + top_k, top_k) < 1e-5;
        } else if (node->op == KERF_OP_EXPERT_LINEAR) {
            define_matmul(expected, r, node, x + row * width, route + row * 2 * top_k);
            right = distance(got, expected, node->width) < 2e-3;
        } else {
            define_sum(expected, node, x + row * width, route + row * 2 * top_k);
            right = distance(got, expected, node->width) == 0;
        }
        require(right, "'%s', row %zu: %g away", node->id, row, distance(got, expected, node->width));
    }
}

TEST(each_op_follows_its_definition) {
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        if (!is_chosen(types, c->quant)) continue;
        fixture *r = fixture_of(c);
        for (const kerf_node *node = first_of(r, KERF_OP_ROUTE); node <= first_of(r, KERF_OP_EXPERT_SUM); node++)
            if (node->params.top_k > 0) assert_defined(r, node);
    }
}

/* The devices round differently, so a few rows that stand near a tie go to other experts. */
TEST(rows_with_the_cpus_route_are_near_the_cpus) {
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        if (!is_chosen(types, c->quant)) continue;
        fixture cpu = {0}, *sides[] = {&cpu, fixture_of(c)};
        const float *sums[2], *routes[2];
        open_fixture(&cpu, c, "cpu", NULL);
        for (size_t i = 0; i < 2; i++) {
            const kerf_node *sum = first_of(sides[i], KERF_OP_EXPERT_SUM);
            sums[i] = run_through(sides[i], sum), routes[i] = read_rows(sides[i], sides[i]->variants, sum->inputs[1]);
        }
        size_t compared = 0;
        double worst = 0;
        for (size_t row = 0; row < ROWS; row++) {
            size_t shared = 0;
            for (size_t i = 0, at = row * 2 * c->top_k; i < c->top_k * c->top_k; i++)
                shared += routes[0][at + i / c->top_k] == routes[1][at + i % c->top_k];
            if (shared < c->top_k) continue;
            const double d = distance(sums[1] + row * c->hidden, sums[0] + row * c->hidden, c->hidden);
            if (!(d <= worst)) worst = d;
            require(d <= 0.06, "%s %s, row %zu: %g from the CPU", c->family, c->quant, row, d);
            compared++;
        }
        printf("%s %s: %zu rows, at most %.2g from the CPU\n", c->family, c->quant, compared, worst);
        assert_true(compared > ROWS / 2);
        close_fixture(&cpu);
    }
}

static void open_with_router(fixture *r, float (*value)(uint32_t expert, uint32_t column)) {
    enum { EXPERTS = 70, HIDDEN = 64 };
    static uint16_t values[EXPERTS * HIDDEN];
    static const kerf_tensor router = {"router", "", KERF_BF16, .data = (uint8_t *)values, .bytes = sizeof values};
    for (uint32_t i = 0; i < EXPERTS * HIDDEN; i++) values[i] = kerf_f32_to_bf16(value(i / HIDDEN, i % HIDDEN));
    open_fixture(r, &(model_case){"qwen3_moe", "bf16", HIDDEN, 32, EXPERTS, .top_k = 30}, "cuda", &router);
}

static float one_of_three(uint32_t expert, uint32_t column) { return column == 0 ? (float)(expert % 3) - 1 : 0; }

TEST(ties_go_to_the_lower_expert) {
    fixture r = {0};
    open_with_router(&r, one_of_three);
    assert_defined(&r, first_of(&r, KERF_OP_ROUTE));
    close_fixture(&r);
}

static float infinite(uint32_t expert, uint32_t column) { return column == 0 && expert != 5 ? INFINITY : 0; }
static float not_a_number(uint32_t expert, uint32_t column) { return column == 0 && expert % 2 ? -NAN : 0; }

/* Where the highest logit is not finite, no weight is, and so the request fails. */
TEST(logits_that_are_not_finite_give_distinct_experts) {
    for (int kind = 0; kind < 2; kind++) {
        fixture r = {0};
        open_with_router(&r, kind ? not_a_number : infinite);
        const kerf_node *node = first_of(&r, KERF_OP_ROUTE);
        const uint32_t top_k = node->width / 2, experts = node->params.experts;
        const float *route = run_through(&r, node), *logits = read_rows(&r, r.variants, node->inputs[0]);
        for (size_t row = 0; row < ROWS; row++, route += node->width, logits += experts)
            for (uint32_t i = 0; i < top_k; i++) {
                assert_true(route[i] >= 0 && route[i] < (float)experts);
                for (uint32_t j = 0; j < i; j++) assert_true(route[j] != route[i]);
                assert_int_equal(isnan(route[top_k + i]) != 0, logits[1] != -INFINITY);
            }
        close_fixture(&r);
    }
}

static void assert_same(bool with_kernels, bool fired[RULE_LIMIT]) {
    size_t different = 0;
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++)
        if (is_chosen(types, c->quant)) different += count_different(fixture_of(c), c->quant, with_kernels, fired);
    assert_int_equal(different, 0);
}

TEST(expert_fusions_change_no_bit) {
    bool fired[RULE_LIMIT] = {0};
    assert_same(false, fired);
    if (!*types) assert_fired(fixtures, __func__, fired);
}

TEST(siblings_change_no_bit) { assert_same(true, (bool[RULE_LIMIT]){0}); }

/* For compute-sanitizer, which does the judging: a step, and then its matmuls with a route of NaN. */
TEST(a_few_steps_run) {
    for (const model_case *c = cases; c < cases + NAMED_CASES; c++) {
        const fixture *r = fixture_of(c);
        for (const variant *w = r->variants + 1; w < r->variants + r->variant_count; w++)
            for (uint32_t g = 0; g < w->plans[KERF_BODY].group_count; g++) {
                const kerf_node *node = &r->graph->nodes[w->plans[KERF_BODY].groups[g].nodes[0]];
                if (node->op == KERF_OP_EXPERT_LINEAR && node->layer == 1)
                    r->device->ops->poison(r->device, w->programs[KERF_BODY], node->inputs[1], w->rows);
                run_group(r, w, g);
            }
    }
}

int main(int count, char **words) {
    need_gpu();
    types = words + KERF_MIN(count, 1);
    few = count > 1 && strcmp(words[1], "few") == 0;
    const struct CMUnitTest few_tests[] = {cmocka_unit_test(a_few_steps_run)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_op_follows_its_definition),
        cmocka_unit_test(rows_with_the_cpus_route_are_near_the_cpus),
        cmocka_unit_test(ties_go_to_the_lower_expert),
        cmocka_unit_test(logits_that_are_not_finite_give_distinct_experts),
        cmocka_unit_test(expert_fusions_change_no_bit),
        cmocka_unit_test(siblings_change_no_bit),
    };
    const int failed = few ? cmocka_run_group_tests(few_tests, NULL, NULL) : cmocka_run_group_tests(tests, NULL, NULL);
    for (fixture *r = fixtures; r < fixtures + KERF_COUNT(fixtures); r++) close_fixture(r);
    return failed;
}
