#include <stdio.h>

#include "plan/plan.h"
#include "support/test.h"

enum { NODE_LIMIT = 64, WIDTH = 32, NONE = -1 };

static kerf_arena arena;
static kerf_node nodes[NODE_LIMIT];
static kerf_graph graph;
static kerf_buffer rule_text;
static kerf_rules rules;
static kerf_planner planner;
static uint64_t revision;

static size_t row_bytes(kerf_format format, uint32_t width) { return format == KERF_FORMAT_F32 ? 4 * width : width; }

static kerf_status pick(void *user, kerf_launch *launch, kerf_error *err) {
    if (strcmp(launch->problem.op, "absent") == 0) return kerf_fail(err, KERF_E_UNSUPPORTED, "no such kernel");
    launch->chosen = (kerf_choice){.pick = {KERF_BACKEND_CPU, 0, "portable", *(uint64_t *)user}, .kernel = "k"};
    return KERF_OK;
}

/* The backend has all fusions but those of the rule "lacking" that start at the node "b". */
static kerf_status supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    if (strcmp(group->rule->id, "lacking") != 0 || strcmp(kerf_group_node(plan, group, 0)->id, "b") != 0)
        return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "not from b");
}

static void start(void) {
    static const kerf_weight weights[] = {{.use = KERF_WEIGHT_MATRIX, .type = KERF_BF16, .rows = WIDTH, .cols = WIDTH},
                                          {.use = KERF_WEIGHT_MATRIX, .type = KERF_Q8_0, .rows = WIDTH, .cols = WIDTH}};
    static const char *const capabilities[] = {"wide", NULL};
    static const kerf_target target = {
        .capabilities = capabilities, .arithmetic.row_bytes = row_bytes, .supports = supports};
    graph = (kerf_graph){.nodes = nodes, .weights = weights, .layers = 2};
    planner = (kerf_planner){
        .graph = &graph, .rules = &rules, .target = &target, .policy.kv_type = KERF_F16, .picker = {pick, &revision}};
    kerf_buffer_free(&rule_text);
    kerf_buffer_puts(&rule_text, "schema = 1\n");
}

/* The node's role is its id. */
static int add(kerf_op op, const char *id, int a, int b) {
    const uint32_t index = graph.section_start[KERF_EPILOGUE]++;
    graph.section_start[KERF_SECTION_COUNT]++;
    nodes[index] = (kerf_node){op, id, id, "", .width = WIDTH, .inputs = {(uint32_t)a, (uint32_t)b}};
    nodes[index].input_count = (a != NONE) + (b != NONE);
    nodes[index].weight_count = op == KERF_OP_LINEAR;
    return (int)index;
}

/* `more` overrides the usual value of each key that it has. */
static void add_rule(const char *id, int priority, const char *pattern, const char *more) {
    static const char *const usual[][2] = {{"rows =", "[1, 64]"},  {"modes =", "['prefill']"},
                                           {"repeat =", "'once'"}, {"kernels =", "['k']"},
                                           {"microtest =", "'m'"}, {"numerics =", "'bit_identical'"}};
    kerf_buffer_printf(&rule_text, "[[rule]]\nid = '%s'\npriority = %d\npattern = [%s]\nemitter = 'e'\ncite = 'c'\n",
                       id, priority, pattern);
    for (size_t i = 0; i < KERF_COUNT(usual); i++)
        if (!strstr(more, usual[i][0])) kerf_buffer_printf(&rule_text, "%s %s\n", usual[i][0], usual[i][1]);
    kerf_buffer_printf(&rule_text, "%s\n", more);
}

static const kerf_op ops[] = {KERF_OP_EMBEDDING, KERF_OP_LINEAR, KERF_OP_ADD, KERF_OP_SCALE, KERF_OP_GELU};

static void add_single_rules(void) {
    for (size_t i = 0; i < KERF_COUNT(ops); i++) {
        const char *name = kerf_ops[ops[i]].name;
        add_rule(name, -1, kerf_arena_printf(&arena, "{ op = '%s' }", name),
                 "numerics = 'reference'\nmodes = ['prefill', 'verify_batch']");
    }
}

static kerf_status try_plan(kerf_plan *out, kerf_mode mode, kerf_error *err) {
    KERF_TRY(kerf_rules_load(&rules, &arena, NULL, test_write_text("rules.toml", rule_text.data), err));
    nodes[graph.section_start[KERF_EPILOGUE] - 1].graph_output = KERF_IO_HIDDEN;
    return kerf_plan_build(out, &arena, &planner, KERF_BODY, mode, 3, 4, err);
}

static kerf_plan make_plan(void) {
    kerf_plan plan;
    assert_ok(try_plan(&plan, KERF_MODE_PREFILL, &err));
    return plan;
}

/* Each group's ids, joined by '+'. One that is not stored is followed by '. */
static const char *outline(kerf_plan plan) {
    const char *text = "";
    for (uint32_t g = 0; g < plan.group_count; g++)
        for (uint32_t i = 0; i < plan.groups[g].node_count; i++) {
            const uint32_t node = plan.groups[g].nodes[i];
            text = kerf_arena_printf(&arena, "%s%s%s%s", text, i ? "+" : " ", nodes[node].id,
                                     plan.places[node].offset == KERF_NOT_STORED ? "'" : "");
        }
    return text + 1;
}

/* x, a = linear(x), b = linear(x), g = gelu(b), s = a + g, t = s + b */
static void start_diamond(void) {
    start();
    const int x = add(KERF_OP_EMBEDDING, "x", NONE, NONE), a = add(KERF_OP_LINEAR, "a", x, NONE);
    const int b = add(KERF_OP_LINEAR, "b", x, NONE);
    add(KERF_OP_ADD, "t", add(KERF_OP_ADD, "s", a, add(KERF_OP_GELU, "g", b, NONE)), b);
    nodes[b].weights[0] = 1;
    nodes[b].layer_kind = "local";
    nodes[b].format = KERF_FORMAT_Q8;
    nodes[b].params.eps = (float)1e-6;
    add_single_rules();
}

#define UNFUSED "x a b g s t"

TEST(a_match_that_the_backend_lacks_is_left_to_other_rules) {
    start_diamond();
    add_rule("lacking", 2, "{op='linear', keep=true}, {op='gelu'}", "");
    kerf_plan plan = make_plan();
    assert_string_equal(outline(plan), UNFUSED);
    assert_string_equal(kerf_plan_refusal(&plan, "lacking")->message, "not from b");
    add_rule("lesser", 1, "{op='gelu'}, {op='add'}", "");
    plan = make_plan();
    assert_string_equal(outline(plan), "x a b g'+s t");
    assert_null(kerf_plan_refusal(&plan, "lesser"));

    start();
    add(KERF_OP_SILU, "b", NONE, NONE);
    add_rule("lacking", 1, "{op='silu'}", "");
    assert_refused(try_plan(&plan, KERF_MODE_PREFILL, &err), KERF_E_UNSUPPORTED,
                   "rules.toml:2: rule 'lacking': not from b");
}

TEST(a_group_carries_its_data_flow) {
    start_diamond();
    add_rule("fused", 1, "{op='linear'}, {op='linear', sibling=true, keep=true}, {op='gelu'}", "");
    const kerf_flow apart[] = {{{KERF_OUTSIDE, KERF_OUTSIDE, KERF_OUTSIDE}, 0, true},
                               {{KERF_OUTSIDE, KERF_OUTSIDE, KERF_OUTSIDE}, 1, true},
                               {{1, KERF_OUTSIDE, KERF_OUTSIDE}, 1, true}};
    assert_memory_equal(make_plan().groups[1].flow, apart, sizeof apart);
    add_rule("longer", 2, "{op='linear'}, {op='linear', sibling=true, keep=true}, {op='gelu'}, {op='add'}", "");
    const kerf_flow joined[] = {{{KERF_OUTSIDE, KERF_OUTSIDE, KERF_OUTSIDE}, 0, false},
                                {{KERF_OUTSIDE, KERF_OUTSIDE, KERF_OUTSIDE}, 0, true},
                                {{1, KERF_OUTSIDE, KERF_OUTSIDE}, 0, false},
                                {{0, 2, KERF_OUTSIDE}, 0, true}};
    assert_memory_equal(make_plan().groups[1].flow, joined, sizeof joined);
}

TEST(patterns_match_as_written) {
    static const char *const cases[][2] = {
        {"{op='linear'}, {op='linear', sibling=true}", "x a+b g s t"},
        {"{op='linear', role='b'}, {op='linear', sibling=true}", "x b+a g s t"},
        {"{op='linear', role='b'}, {op='linear', beside=true}", "x b+a g s t"},
        {"{op='linear', role='b'}, {op='linear'}", UNFUSED},
        {"{op='linear'}, {op='linear'}", UNFUSED},
        {"{op='linear'}, {op='add'}", "x b g a'+s t"},
        {"{op='linear'}, {op='gelu'}", UNFUSED},
        {"{op='linear', keep=true}, {op='gelu'}", "x a b+g s t"},
        {"{op='gelu', stored=true}, {op='add'}, {op='add', keep=true}", "x a b g+s'+t"},
        /* The first linear node that reads x is a dead end. */
        {"{op='embedding', keep=true}, {op='linear', keep=true}, {op='gelu'}", "x+b+g a s t"},
        /* b, g, s, t would leave the group and come back. */
        {"{op='linear', role='b', keep=true}, {op='add'}", UNFUSED},
        /* t would come before s, which it reads. */
        {"{op='linear', role='b'}, {op='gelu'}, {op='add', role='t'}, {op='add'}", UNFUSED},
        {"{op='linear', role='b'}, {op='gelu'}, {op='add'}, {op='add'}", "x a b'+g'+s'+t"},
        {"{op='linear', weight='quantized'}, {op='linear', sibling=true, weight='bf16'}", "x b+a g s t"},
        {"{op='linear', weight='float'}, {op='linear', sibling=true, weight='float'}", UNFUSED},
        {"{op='linear', layer_kind='local'}, {op='linear', sibling=true}", "x b+a g s t"},
        {"{op='linear', writes='q8'}, {op='linear', sibling=true}", "x b+a g s t"},
        {"{op='linear', params={eps=[1e-5, 1e-6]}}, {op='linear', sibling=true}", "x b+a g s t"},
        {"{op='gelu', input='q8'}, {op='add'}", "x a b g'+s t"},
        {"{op='gelu', input='f32'}, {op='add'}", UNFUSED},
        {"{op='gelu', weight='bf16'}, {op='add'}", UNFUSED},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        start_diamond();
        add_rule("fused", 1, cases[i][0], "");
        const char *got = outline(make_plan());
        require(strcmp(got, cases[i][1]) == 0, "%s gives %s, not %s", cases[i][0], got, cases[i][1]);
    }
}

#define SIBLINGS "{op='linear'}, {op='linear', sibling=true}"

TEST(siblings_share_a_layer) {
    start_diamond();
    nodes[2].layer = 1;
    add_rule("fused", 1, SIBLINGS, "");
    assert_string_equal(outline(make_plan()), UNFUSED);
}

TEST(a_cycle_through_another_group_is_not_taken) {
    start();
    const int p = add(KERF_OP_EMBEDDING, "p", NONE, NONE), q = add(KERF_OP_EMBEDDING, "q", NONE, NONE);
    add(KERF_OP_ADD, "r", p, q);
    add(KERF_OP_ADD, "s", p, q);
    add_single_rules();
    add_rule("first", 2, "{op='embedding', role='p', keep=true}, {op='add', role='r'}", "");
    add_rule("second", 1, "{op='embedding', role='q', keep=true}, {op='add', role='s'}", "");
    assert_string_equal(outline(make_plan()), "q p+r s");
}

static bool fires(const char *more) {
    add_rule("fused", 1, SIBLINGS, more);
    const bool fired = strcmp(outline(make_plan()), UNFUSED) != 0;
    start_diamond();
    return fired;
}

TEST(conditions_decide_whether_a_rule_applies) {
    static const char *const levers[] = {"fast", NULL}, *const levered = "numerics = 'differs'\nlever = 'fast'";
    start_diamond();
    assert_true(fires("rows = [3, 4]\nrequires = ['wide']\nwhen = { kv_cache_dtype = 'f16' }"));
    assert_false(fires("rows = [4, 4]"));
    assert_false(fires("rows = [1, 3]"));
    assert_false(fires("modes = ['decode']"));
    assert_false(fires("requires = ['wide', 'wider']"));
    assert_false(fires("when = { kv_cache_dtype = 'bf16' }"));
    assert_false(fires(levered));
    planner.policy = (kerf_policy){.reference_only = true};
    assert_false(fires(""));
    planner.policy = (kerf_policy){.reference_only = true, .levers = levers};
    assert_true(fires(levered));
}

TEST(a_run_without_a_selector_disqualifies_the_rule) {
    start_diamond();
    add_rule("fused", 1, SIBLINGS,
             "repeat = 'per_run'\nmodes = ['verify_batch']\n[[rule.run]]\nk = [1, 2]\nlaunches = [{kernel='k', "
             "repeat='per_row'}]");
    planner.runs = (const kerf_run[]){{.k = 2, .n = 2}, {.k = 3, .n = 1}};
    kerf_plan plan;
    for (planner.run_count = 0; planner.run_count < 3; planner.run_count++) {
        assert_ok(try_plan(&plan, KERF_MODE_VERIFY_BATCH, &err));
        assert_int_equal(plan.launches, planner.run_count == 1 ? 4 + 4 : 6);
    }
}

TEST(a_group_knows_its_problem_and_work) {
    start_diamond();
    add_rule("fused", 1, SIBLINGS, "");
    const kerf_plan plan = make_plan();
    const kerf_problem problem = plan.groups[1].picks[0].problem;
    assert_true(problem.dtype == KERF_BF16 && problem.rows == 4 && problem.n == 2 * WIDTH && problem.k == WIDTH);
    assert_int_equal(plan.groups[1].flops, 2 * 4 * 2 * WIDTH * WIDTH);
    assert_int_equal(plan.groups[1].bytes, WIDTH * (2 * WIDTH + 34) + 4 * (128 + 128 + 64));
    revision++;
    assert_int_not_equal(make_plan().digest, plan.digest);
    revision--;
    assert_int_equal(make_plan().digest, plan.digest);
}

TEST(failures_name_the_node_or_rule) {
    kerf_plan plan;
    start_diamond();
    assert_refused(try_plan(&plan, KERF_MODE_DRAFT, &err), KERF_E_UNSUPPORTED, "no rule covers node 'x' of layer 0");
    add_rule("fused", 1, SIBLINGS, "kernels = ['absent']");
    assert_refused(try_plan(&plan, KERF_MODE_PREFILL, &err), KERF_E_UNSUPPORTED, "rule 'fused': no such kernel");

    start();
    add(KERF_OP_EMBEDDING, "x", NONE, NONE);
    for (int i = 1; i < NODE_LIMIT; i++) add(KERF_OP_GELU, "g", 0, NONE);
    kerf_buffer pattern = {0};
    kerf_buffer_puts(&pattern, "{op='embedding'}");
    for (int i = 1; i < KERF_PATTERN_LIMIT; i++) kerf_buffer_puts(&pattern, ", {op='gelu'}");
    add_rule("vague", 1, pattern.data, "");
    kerf_buffer_free(&pattern);
    assert_refused(try_plan(&plan, KERF_MODE_PREFILL, &err), KERF_E_LIMIT, "rules.toml:2: rule 'vague' takes over");
}

TEST(buckets_end_at_bounds_and_powers_of_two) {
    static const uint32_t ends[] = {1, 2, 4, 5, 8, 16, 20, 32, 50};
    start();
    add_rule("some", 0, SIBLINGS, "rows = [6, 20]");
    assert_ok(kerf_rules_load(&rules, &arena, NULL, test_write_text("rules.toml", rule_text.data), &err));
    for (uint32_t rows = 1, at = 0, lo = 0, hi = 0; rows <= 50; rows++) {
        at += rows > ends[at];
        kerf_plan_bucket(&lo, &hi, &rules, rows, 50);
        assert_int_equal(lo, at ? ends[at - 1] + 1 : 1);
        assert_int_equal(hi, ends[at]);
    }
}

static void start_random_graph(uint64_t seed) {
    start();
    add(KERF_OP_EMBEDDING, "x", NONE, NONE);
    for (int i = 1; i < NODE_LIMIT; i++) {
        const kerf_op op = ops[1 + test_random(&seed) % (KERF_COUNT(ops) - 1)];
        const int near = i - 1 - (int)(test_random(&seed) % (uint64_t)KERF_MIN(i, 3));
        add(op, "n", near, op == KERF_OP_ADD ? (int)(test_random(&seed) % (uint64_t)i) : NONE);
        nodes[i].width = 8 + (uint32_t)(test_random(&seed) % 100);
    }
}

static void add_random_rule(uint64_t seed) {
    const char *id = kerf_arena_printf(&arena, "r%llu", (unsigned long long)seed), *pattern = "";
    seed = kerf_mix64(seed);
    for (uint64_t i = 0, count = 2 + test_random(&seed) % 3; i < count; i++) {
        const uint64_t bits = test_random(&seed);
        pattern = kerf_arena_printf(&arena, "%s{op='%s'%s%s%s},", pattern, kerf_ops[ops[1 + (bits >> 8) % 4]].name,
                                    i && (bits & 3) == 0 ? ",sibling=true" : "", bits & 4 ? ",keep=true" : "",
                                    (bits & 24) == 0 ? ",stored=true" : "");
    }
    add_rule(id, (int)(test_random(&seed) % 3), pattern, "");
}

/* Acts out the plan on an arena that records which node last wrote each 64 bytes. */
static void assert_runs(const kerf_plan *plan) {
    uint32_t *owners = KERF_ARENA_NEW(&arena, uint32_t, plan->arena_bytes / 64), group_of[NODE_LIMIT] = {0}, seen = 0;
    for (uint32_t g = 0; g < plan->group_count; g++) {
        const kerf_group *group = &plan->groups[g];
        for (uint32_t i = 0; i < group->node_count; i++, seen++) {
            const uint32_t node = group->nodes[i];
            const kerf_place place = plan->places[node];
            for (uint32_t j = 0; j < nodes[node].input_count; j++) assert_true(group_of[nodes[node].inputs[j]]);
            assert_false(group_of[node]);
            group_of[node] = g + 1;
            if (place.offset == KERF_NOT_STORED) continue;
            assert_true(place.offset % 64 == 0 && place.stride % 64 == 0 && place.stride >= 4 * nodes[node].width);
            assert_true(place.offset + place.stride * plan->max_rows <= plan->arena_bytes);
            for (size_t at = 0; at < place.stride * plan->max_rows; at += 64) owners[(place.offset + at) / 64] = node;
        }
        for (uint32_t i = 0; i < group->node_count; i++)
            for (uint32_t j = 0; j <= nodes[group->nodes[i]].input_count; j++) {
                const uint32_t value = j ? nodes[group->nodes[i]].inputs[j - 1] : group->nodes[i];
                const kerf_place place = plan->places[value];
                assert_true(place.offset != KERF_NOT_STORED || group_of[value] == g + 1);
                for (size_t at = 0; at < place.stride * plan->max_rows; at += 64)
                    assert_int_equal(owners[(place.offset + at) / 64], value);
            }
    }
    assert_int_equal(seen, NODE_LIMIT);
    const kerf_place output = plan->places[NODE_LIMIT - 1];
    assert_int_not_equal(output.offset, KERF_NOT_STORED);
    for (size_t at = 0; at < output.stride * plan->max_rows; at += 64)
        assert_int_equal(owners[(output.offset + at) / 64], NODE_LIMIT - 1);
}

TEST(random_rules_give_plans_that_run_whatever_the_file_order) {
    enum { TRIALS = 150, RULES = 12 };
    uint32_t saved = 0;
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        start_random_graph(trial << 16);
        add_single_rules();
        for (uint64_t i = 0; i < RULES; i++) add_random_rule(trial * RULES + i);
        const kerf_plan plan = make_plan();
        assert_runs(&plan);
        saved += NODE_LIMIT - plan.group_count;

        start_random_graph(trial << 16);
        for (uint64_t i = 0; i < RULES; i++) add_random_rule(trial * RULES + (i * 5 + trial) % RULES);
        add_single_rules();
        assert_int_equal(make_plan().digest, plan.digest);
        kerf_arena_free(&arena);
    }
    assert_true(saved > TRIALS * 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_match_that_the_backend_lacks_is_left_to_other_rules),
        cmocka_unit_test(a_group_carries_its_data_flow),
        cmocka_unit_test(patterns_match_as_written),
        cmocka_unit_test(siblings_share_a_layer),
        cmocka_unit_test(a_cycle_through_another_group_is_not_taken),
        cmocka_unit_test(conditions_decide_whether_a_rule_applies),
        cmocka_unit_test(a_run_without_a_selector_disqualifies_the_rule),
        cmocka_unit_test(a_group_knows_its_problem_and_work),
        cmocka_unit_test(failures_name_the_node_or_rule),
        cmocka_unit_test(buckets_end_at_bounds_and_powers_of_two),
        cmocka_unit_test(random_rules_give_plans_that_run_whatever_the_file_order),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_buffer_free(&rule_text);
    return failed;
}
