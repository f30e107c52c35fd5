/* The microtests of the CPU's rules: a plan with one fused rule among the reference rules gives the unfused bytes. */
#include <stdio.h>

#include "device/cpu/layout.h"
#include "support/fixture.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { ROWS = 150, PAGES = ROWS / KERF_PAGE_POSITIONS + 1 };

typedef struct {
    const char *name;
    tiny_model model;
    const char *encoder; /* a model_type, in place of `model` */
} microtest;

/* Heads of 48 make tiles that are not a power of two, and 37 is a multiple of no vector. */
static const microtest microtests[] = {
    {"qkv_norm_rope_cache", .model = {.family = "qwen3", .head_dim = 48}},
    {"qkv_rope_cache", .model = {.family = "qwen2", .head_dim = 48}},
    {"qkv_cache", .model = {.family = "gpt2"}},
    {"gated_ffn", .model = {.ffn = 160}},
    {"gated_ffn", .model = {.ffn = 37}},
    {"gelu_ffn", .model = {.family = "gpt2", .ffn = 160}},
    {"qkv_norms_rope_cache", .model = {.family = "gemma4", .head_dim = 48}},
    {"qk_norms_rope_cache", .model = {.family = "gemma4", .head_dim = 48, .k_eq_v = true}},
    {"q_norm_rope", .model = {.family = "gemma4", .layers = 3, .head_dim = 48, .shared_layers = 1}},
    {"gelu_gated_ffn", .model = {.family = "gemma3", .ffn = 160}},
    {"gelu_gated_experts", .model = {.family = "gemma4", .experts = 4}},
    {"gelu_input_gate", .model = {.family = "gemma4", .input_width = 168}},
    {"sandwich", .model = {.family = "gemma3"}},
    {"sandwich_gain", .model = {.family = "gemma4"}},
    {"sandwich_branches", .model = {.family = "gemma4", .experts = 4}},
    {"mix_sandwich_gain", .model = {.family = "gemma4", .experts = 4}},
    {"rms_norm_add_quantize", .model = {.family = "gemma4", .input_width = 32}},
    {"gated_experts", .model = {.family = "qwen3_moe", .ffn = 160}},
    {"router_shared_gate", .model = {.family = "qwen3_5_moe", .ffn = 32}},
    {"down_gate_add", .model = {.family = "qwen3_5_moe", .hidden = 160, .ffn = 32}},
    {"mix_add_rms_norm_quantize", .model = {.family = "mixtral"}},
    {"add_rms_norm_quantize_twice", .model = {.family = "mixtral"}},
    {"add_rms_norm_quantize", .model = {0}},
    {"add_layer_norm_quantize", .model = {.family = "gpt2"}},
    {"rms_norm_quantize", .model = {0}},
    {"layer_norm_quantize", .model = {.family = "gpt2"}},
    {"delta_inputs", .model = {.family = "qwen3_5"}},
    {"attention_gate", .model = {.family = "qwen3_5", .head_dim = 48}},
    {"convolution_inputs", .model = {.family = "lfm2"}},
    {"embedding_copy", .model = {0}},
    {"qkv_values", .model = {.family = "minimax_m2"}},
    {"latent_inputs", .model = {.family = "deepseek_v3"}},
    {"latent_queries", .model = {.family = "deepseek_v3"}},
    {"head_linear_quantize", .model = {.family = "deepseek_v3"}},
    {"clamped_experts", .model = {.family = "gpt_oss", .extra_config = "\"sliding_window\": null"}},
    {"relu2_experts", .model = {.family = "nemotron_h"}},
    {"relu2_ffn", .model = {.family = "nemotron_h"}},
    {"scan_inputs", .model = {.family = "nemotron_h"}},
    {"rms_norm_gain_quantize", .model = {.family = "nemotron_h"}},
    {"repeat_gate_add", .model = {.family = "qwen4"}},
    {"gelu_erf_ffn", .encoder = "bert"},
    {"gelu_erf_gated_ffn", .encoder = "modernbert"},
    {"add_kept_layer_norm_quantize", .encoder = "bert"},
};

static void open_tiny(test_fixture *r, const tiny_model *model, const char *quant, const char *user_rules) {
    test_fixture_open(r, tiny_model_write("model", model), quant, (kerf_device_options){"cpu", .threads = 3},
                      user_rules);
}

/* A bare config gets random weights. */
static void open_encoder(test_fixture *r, const char *type, const char *quant) {
    char config[256];
    snprintf(config, sizeof config,
             "{\"model_type\": \"%s\", \"num_hidden_layers\": 2, \"hidden_size\": 64, \"intermediate_size\": 160, "
             "\"num_attention_heads\": 2, \"vocab_size\": 320, \"max_position_embeddings\": %d}",
             type, ROWS);
    test_fixture_open(r, test_write_text("encoder/config.json", config), quant,
                      (kerf_device_options){"cpu", .threads = 3}, NULL);
}

/* Compiles the body with the reference rules and the one whose id is `name`, if any. */
static kerf_status compile_with(test_fixture *r, const char *name, uint32_t rows, kerf_error *err) {
    const kerf_rule *named = NULL;
    for (const kerf_rule *rule = r->rules.items; name && rule < r->rules.items + r->rules.count; rule++)
        if (strcmp(rule->id, name) == 0) named = rule;
    require(test_fixture_plan_with(r, named, KERF_MODE_PREFILL, 1, rows) || !name, "'%s' does not fire", name);
    return test_fixture_compile(r, PAGES, 1, err);
}

static const uint8_t *body_output(test_fixture *r, const char *name, uint32_t rows, size_t row_bytes) {
    static const uint32_t pages[PAGES] = {0, 1, 2, 3, 4};
    kerf_device *d = r->device;
    assert_ok(compile_with(r, name, rows, &err));
    int32_t tokens[ROWS];
    for (int i = 0; i < ROWS; i++) tokens[i] = i * 37 % 320;
    const uint64_t launches = d->launches, copies = d->copies;
    assert_ok(kerf_device_run(d, r->program,
                              &(kerf_step){rows, tokens, &(kerf_span){rows, 0, .pages = {pages}}, .span_count = 1},
                              test_all_groups(r->program->plan), &err));
    assert_int_equal(d->launches - launches, r->plan.launches);
    assert_int_equal(d->copies - copies, r->plan.copies);

    uint8_t *output = kerf_arena_alloc(&r->arena, rows, row_bytes);
    require(output, "out of memory");
    for (uint32_t row = 0; row < rows; row++) {
        const float *values = test_fixture_output(r, row);
        require(isfinite(*values) && *values != 0, "row %u of the output is empty", row);
        memcpy(output + row * row_bytes, values, row_bytes);
    }
    return output;
}

static bool gives_unfused_bytes(test_fixture *r, const char *name, uint32_t rows) {
    const size_t row_bytes =
        sizeof(float) * r->graph.nodes[kerf_graph_output(&r->graph, KERF_BODY, KERF_IO_HIDDEN)].width;
    const uint8_t *unfused = body_output(r, NULL, rows, row_bytes);
    return memcmp(body_output(r, name, rows, row_bytes), unfused, rows * row_bytes) == 0;
}

static void fusions_change_no_bit(void **state) {
    static const char *const types[] = {"f32", "bf16", "q4_0"}; /* one for each activation format */
    const microtest *test = *state;
    const bool needs_two_formats = strstr(test->name, "twice") != NULL; /* so quantized weights beside a router's */
    for (size_t t = needs_two_formats ? 2 : 0; t < KERF_COUNT(types); t++) {
        test_fixture r;
        if (test->encoder)
            open_encoder(&r, test->encoder, types[t]);
        else
            open_tiny(&r, &test->model, types[t], NULL);
        require(gives_unfused_bytes(&r, test->name, 1) && gives_unfused_bytes(&r, test->name, ROWS), "it differs in %s",
                types[t]);
        test_fixture_close(&r);
    }
}

TEST(the_comparison_notices_a_rule_with_another_rounding) {
    test_fixture r;
    open_tiny(&r, NULL, NULL, NULL);
    assert_false(gives_unfused_bytes(&r, "attention_fast_exp", ROWS));
    test_fixture_close(&r);
}

/* test_slots.c tries every rule that starts with a recurrent op. */
TEST(every_bit_identical_rule_has_its_microtest) {
    test_fixture r;
    open_tiny(&r, NULL, NULL, NULL);
    for (const kerf_rule *rule = r.rules.items; rule < r.rules.items + r.rules.count; rule++) {
        bool found = rule->numerics != KERF_NUMERICS_BIT_IDENTICAL || kerf_op_has_state(rule->pattern->op);
        for (size_t i = 0; !found && i < KERF_COUNT(microtests); i++) found = strcmp(microtests[i].name, rule->id) == 0;
        require(found, "rule '%s' has no case", rule->id);
    }
    test_fixture_close(&r);
}

static void open_with_rule(test_fixture *r, const char *pattern, const char *kernel, const char *emitter) {
    char text[1024];
    snprintf(text, sizeof text,
             "schema = 1\n[[rule]]\nid = 'mine'\npattern = [%s]\nkernels = ['%s']\nemitter = '%s'\nrepeat = 'once'\n"
             "rows = [1, 8192]\nmodes = ['prefill']\nnumerics = 'bit_identical'\nmicrotest = 'mine'\npriority = 500\n"
             "cite = 'mine.toml'\n",
             pattern, kernel, emitter);
    open_tiny(r, NULL, "q8_0", test_write_text("mine.toml", text));
}

TEST(a_users_own_fusion_runs_with_no_new_code) {
    test_fixture r;
    open_with_rule(&r, "{op = 'linear', role = 'o'}, {op = 'add', keep = true}, {op = 'rms_norm'}, {op = 'quantize'}",
                   "linear", "linear");
    assert_true(gives_unfused_bytes(&r, "mine", ROWS));
    test_fixture_close(&r);
}

TEST(a_rule_that_no_emitter_can_run_gives_way_to_the_unfused_rules) {
    static const char *const cases[][4] = {
        {"{op = 'quantize'}, {op = 'linear', role = 'o'}", "linear", "linear", "reads whole rows"},
        {"{op = 'linear'}", "norm", "linear", "not for these ops"},
        {"{op = 'add'}", "linear", "rowwise", "not for these ops"},
        {"{op = 'add'}", "rowwise", "attention", "one attention op"},
        {"{op = 'attention'}", "attention", "rowwise", "needs the emitter"},
        {"{op = 'attention'}", "attention_fast_exp", "attention", "changes the bits"},
        {"{op = 'linear'}", "linear", "experts", "takes expert matmuls"},
        {"{op = 'add'}", "rowwise", "wobble", "the CPU has no emitter 'wobble'"},
        {"{op = 'add'}", "wobble", "rowwise", "the CPU has no kernel family 'wobble'"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        test_fixture r;
        open_with_rule(&r, cases[i][0], cases[i][1], cases[i][2]);
        assert_false(test_fixture_plan_with(&r, r.rules.items, KERF_MODE_PREFILL, 1, 1));
        const kerf_error *cause = kerf_plan_refusal(&r.plan, "mine");
        require(cause && strstr(cause->message, cases[i][3]), "case %zu: %s", i,
                cause ? cause->message : "not refused");
        const uint64_t digest = r.plan.digest;
        test_fixture_plan_with(&r, NULL, KERF_MODE_PREFILL, 1, 1);
        assert_int_equal(digest, r.plan.digest);
        test_fixture_close(&r);
    }
}

int main(void) {
    struct CMUnitTest tests[4 + KERF_COUNT(microtests)] = {
        cmocka_unit_test(the_comparison_notices_a_rule_with_another_rounding),
        cmocka_unit_test(every_bit_identical_rule_has_its_microtest),
        cmocka_unit_test(a_users_own_fusion_runs_with_no_new_code),
        cmocka_unit_test(a_rule_that_no_emitter_can_run_gives_way_to_the_unfused_rules),
    };
    for (size_t i = 0; i < KERF_COUNT(microtests); i++)
        tests[4 + i] =
            (struct CMUnitTest){microtests[i].name, fusions_change_no_bit, NULL, NULL, (void *)&microtests[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
