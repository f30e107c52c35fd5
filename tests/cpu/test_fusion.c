/* The microtests of rules/cpu.toml: a plan with one fused rule among the reference rules gives the unfused bytes. */
#include <stdio.h>

#include "cpu/harness.h"
#include "support/tiny_model.h"

enum { ROWS = 150, PAGES = ROWS / KERF_PAGE_POSITIONS + 1 };

typedef struct {
    const char *name;
    tiny_model model;
} microtest;

/* Heads of 48 make tiles that are not a power of two, and 37 is a multiple of no vector. */
static const microtest microtests[] = {
    {"qkv_norm_rope_cache_exact", {.family = "qwen3", .head_dim = 48}},
    {"qkv_rope_cache_exact", {.family = "qwen2", .head_dim = 48}},
    {"qkv_cache_exact", {.family = "gpt2"}},
    {"gated_ffn_exact", {.ffn = 160}},
    {"gated_ffn_exact", {.ffn = 37}},
    {"gelu_ffn_exact", {.family = "gpt2", .ffn = 160}},
    {"qkv_norms_rope_cache_exact", {.family = "gemma4", .head_dim = 48}},
    {"qk_norms_rope_cache_exact", {.family = "gemma4", .head_dim = 48, .k_eq_v = true}},
    {"q_norm_rope_exact", {.family = "gemma4", .layers = 3, .head_dim = 48, .shared_layers = 1}},
    {"gelu_gated_ffn_exact", {.family = "gemma3", .ffn = 160}},
    {"gelu_gated_experts_exact", {.family = "gemma4", .experts = 4}},
    {"gelu_input_gate_exact", {.family = "gemma4", .input_width = 168}},
    {"sandwich_exact", {.family = "gemma3"}},
    {"sandwich_gain_exact", {.family = "gemma4"}},
    {"sandwich_branches_exact", {.family = "gemma4", .experts = 4}},
    {"mix_sandwich_gain_exact", {.family = "gemma4", .experts = 4}},
    {"rms_norm_add_quantize_exact", {.family = "gemma4", .input_width = 32}},
    {"gated_experts_exact", {.family = "qwen3_moe", .ffn = 160}},
    {"router_shared_gate_exact", {.family = "qwen3_5_moe", .ffn = 32}},
    {"down_gate_add_exact", {.family = "qwen3_5_moe", .hidden = 160, .ffn = 32}},
    {"mix_add_rms_norm_quantize_exact", {.family = "mixtral"}},
    {"add_rms_norm_quantize_twice_exact", {.family = "mixtral"}},
    {"add_rms_norm_quantize_exact", {0}},
    {"add_layer_norm_quantize_exact", {.family = "gpt2"}},
    {"rms_norm_quantize_exact", {0}},
    {"layer_norm_quantize_exact", {.family = "gpt2"}},
    {"delta_inputs_exact", {.family = "qwen3_5"}},
    {"attention_gate_exact", {.family = "qwen3_5", .head_dim = 48}},
    {"convolution_inputs_exact", {.family = "lfm2"}},
    {"embedding_copy_exact", {0}},
};

typedef struct {
    kerf_arena arena;
    kerf_checkpoint *checkpoint;
    kerf_device *device;
    kerf_graph graph;
    kerf_rules rules;
} rig;

static void rig_open(rig *r, const tiny_model *model, const char *quant, const char *user_rules) {
    kerf_graph graph;
    *r = (rig){0};
    assert_ok(kerf_checkpoint_open(&r->checkpoint, tiny_model_write("model", model), &err));
    assert_ok(kerf_device_open(&r->device, &(kerf_device_options){.name = "cpu", .threads = 3}, &err));
    assert_ok(kerf_graph_build(&graph, &r->arena, r->checkpoint, &(kerf_graph_options){.quant = quant}, &err));
    assert_ok(kerf_graph_lower(&r->graph, &r->arena, &graph, r->device->target.formats, &err));
    assert_ok(kerf_rules_load(&r->rules, &r->arena, r->device->target.rule_file, user_rules, &err));
    assert_ok(r->device->ops->load(r->device, &r->graph, NULL, &err));
}

static void rig_close(rig *r) {
    r->device->ops->close(r->device);
    kerf_checkpoint_free(r->checkpoint);
    kerf_arena_free(&r->arena);
}

/* Plans the body with the reference rules and the one that names `microtest`, or has it as its id. */
static const kerf_plan *plan_with(rig *r, const char *name, uint32_t rows) {
    static const char *const levers[] = {"fast_exp", NULL};
    kerf_rule *items = KERF_ARENA_NEW(&r->arena, kerf_rule, r->rules.count);
    kerf_plan *plan = KERF_ARENA_NEW(&r->arena, kerf_plan, 1);
    require(items && plan, "out of memory");
    kerf_rules rules = {items, 0};
    for (const kerf_rule *rule = r->rules.items; rule < r->rules.items + r->rules.count; rule++)
        if (rule->numerics == KERF_NUMERICS_REFERENCE ||
            strcmp(rule->microtest ? rule->microtest : rule->id, name) == 0)
            items[rules.count++] = *rule;
    const kerf_planner planner = {.graph = &r->graph,
                                  .rules = &rules,
                                  .target = &r->device->target,
                                  .policy = {.kv_type = KERF_F16, .levers = levers},
                                  .picker = kerf_estimating_picker(r->device)};
    assert_ok(kerf_plan_build(plan, &r->arena, &planner, KERF_BODY, KERF_MODE_PREFILL, 1, rows, &err));
    bool fired = false;
    for (uint32_t g = 0; g < plan->group_count; g++) fired |= plan->groups[g].rule->numerics != KERF_NUMERICS_REFERENCE;
    require(fired == (*name != 0), "'%s' does not fire", name);
    return plan;
}

static const uint8_t *body_output(rig *r, const char *name, uint32_t rows) {
    static const uint32_t pages[PAGES] = {0, 1, 2, 3, 4};
    kerf_device *d = r->device;
    const kerf_plan *plan = plan_with(r, name, rows);
    kerf_program *program = NULL;
    assert_ok(d->ops->reserve(d, &(kerf_workspace){{plan->arena_bytes}, {PAGES}, 1, ROWS, ROWS}, KERF_F16, &err));
    assert_ok(d->ops->compile(d, &program, &r->arena, plan, &err));
    int32_t tokens[ROWS];
    for (int i = 0; i < ROWS; i++) tokens[i] = i * 37 % 320;
    const uint64_t launches = d->launches, copies = d->copies;
    assert_ok(d->ops->run(d, program,
                          &(kerf_step){rows, tokens, &(kerf_span){rows, 0, .pages = {pages}}, .span_count = 1}, &err));
    assert_int_equal(d->launches - launches, plan->launches);
    assert_int_equal(d->copies - copies, plan->copies);

    const uint32_t last = r->graph.section_start[KERF_EPILOGUE] - 1;
    const size_t row_bytes = r->graph.nodes[last].width * sizeof(float);
    uint8_t *output = kerf_arena_alloc(&r->arena, rows, row_bytes);
    require(output, "out of memory");
    for (uint32_t row = 0; row < rows; row++)
        memcpy(output + row * row_bytes, d->ops->read(d, program, last, row), row_bytes);
    require(isfinite(*(const float *)output) && *(const float *)output != 0, "the output is empty");
    return output;
}

static bool gives_unfused_bytes(rig *r, const char *name, uint32_t rows) {
    const size_t bytes = sizeof(float) * rows * r->graph.nodes[r->graph.section_start[KERF_EPILOGUE] - 1].width;
    const uint8_t *unfused = body_output(r, "", rows);
    return memcmp(body_output(r, name, rows), unfused, bytes) == 0;
}

static void run_microtest(void **state) {
    static const char *const types[] = {"f32", "bf16", "q4_0"}; /* one for each activation format */
    const microtest *test = *state;
    const bool needs_two_formats = strstr(test->name, "twice") != NULL; /* so quantized weights beside a router's */
    for (size_t t = needs_two_formats ? 2 : 0; t < KERF_COUNT(types); t++) {
        rig r;
        rig_open(&r, &test->model, types[t], NULL);
        require(gives_unfused_bytes(&r, test->name, 1) && gives_unfused_bytes(&r, test->name, ROWS), "it differs in %s",
                types[t]);
        rig_close(&r);
    }
}

TEST(the_comparison_notices_a_rule_with_another_rounding) {
    rig r;
    rig_open(&r, NULL, NULL, NULL);
    assert_false(gives_unfused_bytes(&r, "attention_fast_exp", ROWS));
    rig_close(&r);
}

/* test_slots.c tries every rule that starts with a recurrent op. */
TEST(every_bit_identical_rule_has_its_microtest) {
    rig r;
    rig_open(&r, NULL, NULL, NULL);
    for (const kerf_rule *rule = r.rules.items; rule < r.rules.items + r.rules.count; rule++) {
        bool found = rule->numerics != KERF_NUMERICS_BIT_IDENTICAL || kerf_op_has_state(rule->pattern->op);
        for (size_t i = 0; !found && i < KERF_COUNT(microtests); i++)
            found = strcmp(microtests[i].name, rule->microtest) == 0;
        require(found, "there is no microtest '%s'", rule->microtest);
    }
    rig_close(&r);
}

static void open_with_rule(rig *r, const char *pattern, const char *kernel, const char *emitter) {
    char text[1024];
    snprintf(
        text, sizeof text,
        "schema = 1\n[[rule]]\nid = 'mine'\npattern = [%s]\nkernels = ['%s']\nemitter = '%s'\nrepeat = 'once'\nrows = "
        "[1, 8192]\n"
        "modes = ['prefill']\nnumerics = 'bit_identical'\nmicrotest = 'mine'\npriority = 500\ncite = 'mine.toml'\n",
        pattern, kernel, emitter);
    rig_open(r, NULL, "q8_0", test_write_text("mine.toml", text));
}

TEST(a_users_own_fusion_runs_with_no_new_code) {
    rig r;
    open_with_rule(&r, "{op = 'linear', role = 'o'}, {op = 'add', keep = true}, {op = 'rms_norm'}, {op = 'quantize'}",
                   "linear", "linear");
    assert_true(gives_unfused_bytes(&r, "mine", ROWS));
    rig_close(&r);
}

TEST(a_rule_that_no_emitter_can_run_is_refused_by_file_and_line) {
    static const char *const cases[][4] = {
        {"{op = 'quantize'}, {op = 'linear', role = 'o'}", "linear", "linear", "reads whole rows"},
        {"{op = 'linear'}", "norm", "linear", "cannot do the product"},
        {"{op = 'add'}", "linear", "rowwise", "not for these ops"},
        {"{op = 'add'}", "rowwise", "attention", "one attention op"},
        {"{op = 'attention'}", "attention", "rowwise", "needs the emitter"},
        {"{op = 'attention'}", "attention_fast_exp", "attention", "changes the bits"},
        {"{op = 'linear'}", "linear", "experts", "takes expert products"},
        {"{op = 'add'}", "rowwise", "wobble", "mine.toml:2: rule 'mine': the CPU has no emitter 'wobble'"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        rig r;
        kerf_program *program = NULL;
        open_with_rule(&r, cases[i][0], cases[i][1], cases[i][2]);
        assert_refused(r.device->ops->compile(r.device, &program, &r.arena, plan_with(&r, "mine", 1), &err),
                       KERF_E_FORMAT, cases[i][3]);
        rig_close(&r);
    }
}

int main(void) {
    struct CMUnitTest tests[4 + KERF_COUNT(microtests)] = {
        cmocka_unit_test(the_comparison_notices_a_rule_with_another_rounding),
        cmocka_unit_test(every_bit_identical_rule_has_its_microtest),
        cmocka_unit_test(a_users_own_fusion_runs_with_no_new_code),
        cmocka_unit_test(a_rule_that_no_emitter_can_run_is_refused_by_file_and_line),
    };
    for (size_t i = 0; i < KERF_COUNT(microtests); i++)
        tests[4 + i] = (struct CMUnitTest){microtests[i].name, run_microtest, NULL, NULL, (void *)&microtests[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
