/* The expert ops, against their definitions in double precision. */
#include <stdio.h>

#include "cpu/harness.h"
#include "device/cpu/emit/tile_op.h"
#include "support/fixture.h"

enum { MOST_ROWS = 200, PAGES = MOST_ROWS / KERF_PAGE_POSITIONS + 1, MOST_WIDTH = 2048 };

static kerf_node route_node(uint32_t experts, uint32_t top_k, bool normalize) {
    return (kerf_node){.width = 2 * top_k, .params = {.experts = experts, .top_k = top_k, .normalize = normalize}};
}

TEST(a_route_takes_the_highest_and_ties_go_to_the_lower_number) {
    const float logits[] = {1, 3, -0.0F, 3, 0, 1, 5, -2}, factors[] = {2, 3, 4, 5, 6, 7, 8, 9};
    const int order[] = {6, 1, 3, 0, 5, 2, 4, 7};
    for (uint32_t top_k = 1; top_k <= 8; top_k++)
        for (int form = 0; form < 4; form++) {
            const bool normalize = form & 1;
            const kerf_node node = route_node(8, top_k, normalize);
            float route[16];
            kerf_route_row(route, logits, form & 2 ? factors : NULL, &node);
            double sum = 0;
            for (uint32_t i = 0; i < (normalize ? top_k : 8); i++) sum += exp((double)logits[order[i]]);
            for (uint32_t i = 0; i < top_k; i++) {
                const double weight = exp((double)logits[order[i]]) / sum * (form & 2 ? factors[order[i]] : 1);
                assert_int_equal(route[i], order[i]);
                assert_near(route[top_k + i], weight, weight * 2e-7);
            }
        }
}

TEST(weights_are_as_close_with_many_experts_and_distant_logits) {
    enum { EXPERTS = 256, TOP_K = 8 };
    uint64_t seed = 1;
    for (uint32_t round = 0; round < 2000; round++) {
        const uint32_t experts = round & 2 ? EXPERTS : TOP_K;
        const kerf_node node = route_node(experts, TOP_K, round & 1);
        float logits[EXPERTS], factors[EXPERTS], route[2 * TOP_K];
        for (uint32_t e = 0; e < experts; e++) {
            logits[e] = (float)(test_random(&seed) % 1000003) * 1e-6F * (float)(1 + round % 19);
            factors[e] = 1 + (float)(test_random(&seed) % 1000003) * 1e-6F;
        }
        kerf_route_row(route, logits, factors, &node);
        double sum = 0;
        for (uint32_t i = 0; i < (round & 1 ? TOP_K : experts); i++)
            sum += exp((double)logits[round & 1 ? (uint32_t)route[i] : i]);
        for (uint32_t i = 0; i < TOP_K; i++) {
            const double weight = exp((double)logits[(uint32_t)route[i]]) / sum * factors[(uint32_t)route[i]];
            assert_near(route[TOP_K + i], weight, weight * 2e-7);
        }
    }
}

TEST(a_logit_that_is_not_finite_gives_valid_experts_and_no_weights) {
    const float faults[] = {NAN, INFINITY, -INFINITY};
    const kerf_node node = route_node(5, 2, true);
    for (int at = 0; at < 15; at++) {
        float logits[5] = {1, 2, 3e38F, -3e38F, 5}, route[4];
        kerf_route_row(route, logits, NULL, &node);
        assert_true(route[0] == 2 && route[1] == 4 && route[2] == 1 && route[3] == 0);
        logits[at % 5] = faults[at / 5];
        kerf_route_row(route, logits, NULL, &node);
        assert_true(route[0] == 0 && route[1] == 1 && isnan(route[2]) && isnan(route[3]));
    }
}

/* One layer of random weights. */
static void open_layer(test_fixture *r, const char *quant, uint32_t experts, uint32_t top_k, uint32_t hidden,
                       uint32_t ffn) {
    char config[512];
    snprintf(config, sizeof config,
             "{\"model_type\": \"mixtral\", \"num_hidden_layers\": 1, \"num_attention_heads\": 1, \"head_dim\": 32, "
             "\"num_key_value_heads\": 1, \"vocab_size\": 256, \"num_local_experts\": %u, "
             "\"num_experts_per_tok\": %u, \"hidden_size\": %u, \"intermediate_size\": %u}",
             experts, top_k, hidden, ffn);
    test_fixture_open(r, test_write_text("config.json", config), quant, (kerf_device_options){"cpu", .threads = 2},
                      NULL);
}

typedef struct {
    kerf_device *device;
    uint32_t sibling;
    bool was_taken;
} preference;

static kerf_status pick(void *user, kerf_launch *launch, kerf_error *err) {
    preference *p = user;
    const kerf_picker usual = kerf_estimating_picker(p->device);
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    if (!launch->problem.experts || p->sibling >= p->device->ops->siblings(p->device, &launch->problem, siblings))
        return usual.pick(usual.user, launch, err);
    launch->chosen = (kerf_choice){.pick = siblings[p->sibling].pick};
    p->was_taken = true;
    return KERF_OK;
}

/* With no fusion. Expert matmuls take that one of their kernels; it returns whether they have so many. */
static bool compile(test_fixture *r, uint32_t rows, uint32_t sibling) {
    preference p = {r->device, sibling, false};
    kerf_planner planner = test_fixture_planner(r);
    planner.policy.reference_only = true, planner.picker = (kerf_picker){pick, &p};
    assert_ok(kerf_plan_build(&r->plan, &r->arena, &planner, KERF_BODY, KERF_MODE_PREFILL, 1, rows, &err));
    assert_ok(test_fixture_compile(r, PAGES, 0, &err));
    return p.was_taken;
}

static uint32_t group_of(const test_fixture *r, const char *id) {
    for (uint32_t g = 0; g < r->plan.group_count; g++)
        if (strcmp(r->graph.nodes[r->plan.groups[g].nodes[0]].id, id) == 0) return g;
    test_fail(__FILE__, __LINE__, "no node is '%s'", id);
}

static void run_groups(test_fixture *r, uint32_t first, uint32_t count) {
    static const uint32_t pages[PAGES] = {0, 1, 2, 3, 4, 5, 6};
    const uint32_t rows = r->plan.max_rows;
    int32_t tokens[MOST_ROWS];
    for (int32_t i = 0; i < MOST_ROWS; i++) tokens[i] = i * 37 % 256;
    const kerf_step step = {rows, tokens, &(kerf_span){rows, 0, .pages = {pages}}, .span_count = 1};
    assert_ok(kerf_device_run(r->device, r->program, &step, kerf_isolated_groups(first, count), &err));
}

/* Afterwards the arena holds the node's inputs and output. Returns its index. */
static uint32_t run_through(test_fixture *r, const char *id) {
    const uint32_t group = group_of(r, id), node = r->plan.groups[group].nodes[0];
    run_groups(r, 0, group);
    r->device->ops->poison(r->device, r->program, node, r->plan.max_rows);
    run_groups(r, group, 1);
    return node;
}

static void read_row(float out[MOST_WIDTH], test_fixture *r, uint32_t node, uint32_t row) {
    const kerf_node *n = &r->graph.nodes[node];
    r->device->target.arithmetic.widen(out, r->device->ops->read(r->device, r->program, node, row), n->format,
                                       n->width);
}

static void check_matmul_row(test_fixture *r, uint32_t index, uint32_t row) {
    const kerf_node *node = &r->graph.nodes[index];
    const kerf_weight *stack = &r->graph.weights[node->weights[0]];
    const uint32_t each = kerf_weight_rows_each(stack);
    float x[MOST_WIDTH], route[MOST_WIDTH], y[MOST_WIDTH], stored[MOST_WIDTH], w[MOST_WIDTH];
    read_row(x, r, node->inputs[0], row), read_row(route, r, node->inputs[1], row), read_row(y, r, index, row);
    for (uint32_t i = 0; i < node->width; i += 7) {
        const size_t rank = i / each,
                     from = r->graph.nodes[node->inputs[0]].width == stack->cols ? 0 : rank * stack->cols;
        assert_ok(kerf_weight_read(stored, stack, (uint32_t)route[rank] * each + i % each, 1, &err));
        kerf_dtype_decode(w, stack->type, stored, stack->cols);
        double sum = 0, size = 0;
        for (size_t k = 0; k < stack->cols; k++) sum += (double)w[k] * x[from + k], size += fabsf(w[k] * x[from + k]);
        require(size > 0 && fabs(y[i] - sum) <= 1e-5 * size, "%s, %s: row %u of %u has %g for %g at %u", node->id,
                kerf_dtypes[stack->type].name, row, r->plan.max_rows, y[i], sum, i);
    }
}

static void check_matmuls(test_fixture *r, uint32_t rows) {
    static const char *const ids[] = {"gates", "downs"};
    compile(r, rows, UINT32_MAX);
    for (size_t i = 0; i < KERF_COUNT(ids); i++) {
        const uint32_t node = run_through(r, ids[i]);
        for (uint32_t row = 0; row < rows; row++) check_matmul_row(r, node, row);
    }
}

TEST(every_weight_type_multiplies_by_the_chosen_experts) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        test_fixture r;
        open_layer(&r, kerf_dtypes[type].name, 6, 2, 256, 256);
        check_matmuls(&r, 1);
        check_matmuls(&r, 17);
        test_fixture_close(&r);
    }
}

/* Steps with as many choices as experts and with one more; experts with more rows than a matmul takes; one choice;
   and sides that are not whole tiles. */
TEST(any_number_of_rows_is_grouped_rightly) {
    static const uint32_t cases[][3] = {{12, 3, 4},        {12, 3, 5}, {3, 3, MOST_ROWS},
                                        {4, 3, MOST_ROWS}, {5, 1, 2},  {1, 1, 9}};
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        test_fixture r;
        open_layer(&r, i % 2 ? "q4_0" : "bf16", cases[i][0], cases[i][1], 96, 160);
        check_matmuls(&r, cases[i][2]);
        test_fixture_close(&r);
    }
}

/* With one thread an item is all of an expert's 224 columns, and past 16 rows a tile has 128. */
TEST(an_item_may_cover_several_tiles) {
    test_fixture r;
    open_layer(&r, "q8_0", 9, 8, 32, 224);
    assert_ok(r.device->ops->set_threads(r.device, 1, &err));
    check_matmuls(&r, 17);
    test_fixture_close(&r);
}

TEST(every_sibling_gives_the_same_bytes) {
    static const char *const types[] = {"f16", "bf16", "q4_0"};
    enum { ROWS = 24 };
    if (!machine_features()) skip();
    for (size_t t = 0; t < KERF_COUNT(types); t++) {
        static float expected[ROWS][MOST_WIDTH], actual[ROWS][MOST_WIDTH];
        test_fixture r;
        open_layer(&r, types[t], 12, 2, 96, 160);
        uint32_t sibling = 0;
        for (; compile(&r, ROWS, sibling); sibling++) {
            const uint32_t node = run_through(&r, "downs");
            for (uint32_t row = 0; row < ROWS; row++) read_row(sibling ? actual[row] : expected[row], &r, node, row);
            if (sibling) assert_memory_equal(actual, expected, sizeof actual);
        }
        assert_true(sibling > 1);
        test_fixture_close(&r);
    }
}

TEST(a_rows_experts_are_added_in_the_routes_order) {
    test_fixture r;
    open_layer(&r, "f32", 8, 4, 96, 32);
    compile(&r, 3, UINT32_MAX);
    const uint32_t node = run_through(&r, "mixed");
    for (uint32_t row = 0; row < 3; row++) {
        float x[MOST_WIDTH], route[MOST_WIDTH], y[MOST_WIDTH];
        read_row(x, &r, r.graph.nodes[node].inputs[0], row), read_row(route, &r, r.graph.nodes[node].inputs[1], row);
        read_row(y, &r, node, row);
        for (size_t i = 0; i < 96; i++)
            assert_true(y[i] == x[i] * route[4] + x[96 + i] * route[5] + x[192 + i] * route[6] + x[288 + i] * route[7]);
    }
    test_fixture_close(&r);
}

TEST(a_route_that_names_no_expert_reads_no_weights) {
    test_fixture r;
    open_layer(&r, "q8_0", 8, 2, 64, 64);
    for (uint32_t rows = 1; rows < 10; rows += 8) {
        compile(&r, rows, UINT32_MAX);
        const uint32_t node = run_through(&r, "gates");
        r.device->ops->poison(r.device, r.program, r.graph.nodes[node].inputs[1], rows);
        r.device->ops->poison(r.device, r.program, node, rows);
        run_groups(&r, group_of(&r, "gates"), 1);
        assert_true(is_poison(r.device->ops->read(r.device, r.program, node, 0), rows * r.plan.places[node].stride));
    }
    test_fixture_close(&r);
}

TEST(a_plan_counts_the_experts_that_a_step_chooses) {
    enum { EXPERT_BYTES = 64 * 128 * 2 };
    test_fixture r;
    open_layer(&r, "bf16", 16, 4, 128, 64);
    const uint32_t rows[] = {1, 2, MOST_ROWS}, chosen[] = {4, 7, 16};
    for (size_t i = 0; i < KERF_COUNT(rows); i++) {
        compile(&r, rows[i], UINT32_MAX);
        const kerf_group *group = &r.plan.groups[group_of(&r, "gates")];
        const kerf_node *node = &r.graph.nodes[group->nodes[0]];
        const kerf_place *at = r.plan.places;
        const size_t row_bytes = at[group->nodes[0]].stride + at[node->inputs[0]].stride + at[node->inputs[1]].stride;
        assert_int_equal(group->bytes - rows[i] * row_bytes, chosen[i] * EXPERT_BYTES);
        assert_int_equal(group->flops, rows[i] * 4 * EXPERT_BYTES);
    }
    test_fixture_close(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_route_takes_the_highest_and_ties_go_to_the_lower_number),
        cmocka_unit_test(weights_are_as_close_with_many_experts_and_distant_logits),
        cmocka_unit_test(a_logit_that_is_not_finite_gives_valid_experts_and_no_weights),
        cmocka_unit_test(every_weight_type_multiplies_by_the_chosen_experts),
        cmocka_unit_test(any_number_of_rows_is_grouped_rightly),
        cmocka_unit_test(an_item_may_cover_several_tiles),
        cmocka_unit_test(every_sibling_gives_the_same_bytes),
        cmocka_unit_test(a_rows_experts_are_added_in_the_routes_order),
        cmocka_unit_test(a_route_that_names_no_expert_reads_no_weights),
        cmocka_unit_test(a_plan_counts_the_experts_that_a_step_chooses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
