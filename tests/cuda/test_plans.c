/* Every circuit is planned and bound for each kind of card, which needs neither a GPU nor NVRTC. */
#include "base/embedded.h"
#include "base/os/file.h"
#include "circuit/shard_nodes.h"
#include "circuit/shard_tensors.h"
#include "cuda/offline.h"
#include "device/cuda/emit/emit.h"
#include "support/small_configs.h"
#include "support/tiny_model.h"

extern const kerf_embedded kerf_circuit_files[], kerf_cuda_files[];

/* What a block may have on Hopper, and on a consumer card, less the kernels' static use. */
static void assert_shared_memory_fits(const kerf_device *device) {
    const kerf_cuda *cuda = (const kerf_cuda *)device;
    for (const kerf_gpu_kernel *kernel = cuda->gpu.kernels; kernel; kernel = kernel->next) {
        const uint32_t most =
            (cuda->hopper ? 227 : 99) * 1024 - (strstr(kernel->source, "attention_row") ? 5 << 10 : 0);
        require(kernel->shared_bytes <= most, "%u bytes for %s", kernel->shared_bytes, kernel->source);
        require(!strstr(kernel->source, "STAGES 1\n") && !strstr(kernel->source, "STAGES 0\n"), "no ring in %s",
                kernel->source);
    }
}

/* Each family's defaults are those of a published model. */
TEST(every_circuit_is_planned_for_every_card) {
    static const char *const types[] = {NULL, "q4_k_m", "q8_0"};
    for (size_t f = 0; f < KERF_COUNT(fingerprints); f++) {
        offline o = offline_open(fingerprints[f]);
        for (const kerf_embedded *file = kerf_circuit_files; file->name; file++) {
            const char *name = strchr(file->name, '/') + 1;
            const char *family = kerf_arena_text(&o.lasting, name, strcspn(name, "."));
            kerf_buffer config = {0};
            if (test_small_config(family)) /* Some have no defaults that make a model. */
                assert_ok(kerf_file_read_text(&config, tiny_model_write(family, &(tiny_model){.family = family}),
                                              1 << 12, &err));
            else
                kerf_buffer_printf(&config, "{\"model_type\": \"%s\", \"num_hidden_layers\": 4}", family);
            for (size_t t = 0; t < KERF_COUNT(types); t++) {
                offline_read(&o, config.data, types[t]);
                for (uint32_t rows = 1, i = 0; rows <= 8192; rows *= 2, i++)
                    for (kerf_section s = 0; s < KERF_SECTION_COUNT; s++)
                        offline_bind(&o, s, (kerf_mode)(i % KERF_MODE_COUNT), rows, i % 3 > 0, NULL);
            }
            kerf_buffer_free(&config);
        }
        assert_shared_memory_fits(o.device);
        offline_close(&o);
    }
}

static void assert_not_planned(offline *o, const char *config, const char *words) {
    offline_read(o, config, NULL);
    const kerf_planner planner = {
        &o->graph, &o->rules, &o->device->target, {.kv_type = KERF_F16}, .picker = kerf_estimating_picker(o->device)};
    kerf_plan plan;
    assert_refused(kerf_plan_build(&plan, &o->arena, &planner, KERF_BODY, KERF_MODE_DECODE, 1, 1, &err),
                   KERF_E_UNSUPPORTED, words);
}

TEST(a_latent_past_the_limit_is_refused) {
    offline o = offline_open(fingerprints[2]);
    assert_not_planned(&o, "{\"model_type\": \"deepseek_v3\", \"num_hidden_layers\": 1, \"qk_rope_head_dim\": 128}",
                       "past the GPU's limit of 576");
    offline_close(&o);
}

TEST(a_q8_0_cache_needs_whole_blocks) {
    offline o = offline_open(fingerprints[0]);
    ((kerf_gpu *)o.device)->kv_type = KERF_Q8_0;
    offline_read(&o, "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"head_dim\": 80}", NULL);
    const kerf_planner planner = {
        &o.graph, &o.rules, &o.device->target, {.kv_type = KERF_Q8_0}, .picker = kerf_estimating_picker(o.device)};
    kerf_plan plan;
    assert_refused(kerf_plan_build(&plan, &o.arena, &planner, KERF_BODY, KERF_MODE_DECODE, 1, 1, &err),
                   KERF_E_UNSUPPORTED, "multiple of 32, not 80");
    offline_close(&o);
}

TEST(a_q8_0_cache_is_not_written_by_a_matmul) {
    offline o = offline_open(fingerprints[0]);
    offline_read(&o, "{\"model_type\": \"llama\", \"num_hidden_layers\": 1}", NULL);
    const kerf_planner planner = {
        &o.graph, &o.rules, &o.device->target, {.kv_type = KERF_Q8_0}, .picker = kerf_estimating_picker(o.device)};
    kerf_plan plan;
    assert_ok(kerf_plan_build(&plan, &o.arena, &planner, KERF_BODY, KERF_MODE_DECODE, 1, 1, &err));
    assert_non_null(kerf_plan_refusal(&plan, "norm_qkv_rope_cache"));
    uint32_t writes = 0;
    for (uint32_t g = 0; g < plan.group_count; g++)
        writes += kerf_op_is(kerf_group_node(&plan, &plan.groups[g], 0)->op, KERF_CLASS_CACHE_WRITE);
    assert_int_equal(writes, 2);
    offline_close(&o);
}

TEST(a_rule_that_no_emitter_can_run_gives_way_to_the_shipped_rules) {
    static const char *const cases[][4] = {
        {"{op = 'linear', role = 'o'}, {op = 'add', keep = true}, {op = 'rms_norm'}", "linear", "linear",
         "matmuls of one input"},
        {"{op = 'linear', role = 'gate'}, {op = 'silu_mul'}, {op = 'quantize'}, {op = 'linear'}", "linear", "linear",
         "cannot fuse 'down' there"},
        {"{op = 'attention'}, {op = 'quantize'}, {op = 'linear'}", "linear", "linear", "cannot fuse 'o' there"},
        {"{op = 'embedding', keep = true}, {op = 'rms_norm'}, {op = 'quantize', keep = true}, {op = 'linear'}",
         "linear", "linear", "must make its input"},
        {"{op = 'linear'}", "expert_row", "expert_row", "a route and a gated pair"},
        {"{op = 'linear'}", "norm", "linear", "needs a matmul's kernel"},
        {"{op = 'linear'}", "linear", "experts", "one expert matmul"},
        {"{op = 'attention'}", "rowwise", "rowwise", "cannot do 'attention'"},
        {"{op = 'add'}", "rowwise", "attention", "the attention emitter does"},
        {"{op = 'add'}", "rowwise", "state", "the state emitter does"},
        {"{op = 'add'}", "rowwise", "route", "one route"},
        {"{op = 'linear'}", "gated_linear", "gated_linear", "the GPU has no emitter 'gated_linear'"},
        {"{op = 'linear'}", "gelu_linear", "linear", "the GPU has no kernel family 'gelu_linear'"},
    };
    offline o = offline_open(fingerprints[0]);
    offline_read(&o, "{\"model_type\": \"llama\", \"num_hidden_layers\": 2}", NULL);
    const uint64_t shipped = offline_bind(&o, KERF_BODY, KERF_MODE_DECODE, 1, true, NULL)->digest;
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char text[512];
        snprintf(
            text, sizeof text,
            "schema = 1\n[[rule]]\nid = 'mine'\npattern = [%s]\nkernels = ['%s']\nemitter = '%s'\nrepeat = 'once'\n"
            "rows = [1, 8192]\nmodes = ['decode']\nnumerics = 'reference'\npriority = 500\ncite = 'mine.toml'\n",
            cases[i][0], cases[i][1], cases[i][2]);
        assert_ok(kerf_rules_load(&o.rules, &o.lasting, o.device->target.arithmetic.rule_file,
                                  test_write_text("mine.toml", text), &err));
        const kerf_plan *plan = offline_bind(&o, KERF_BODY, KERF_MODE_DECODE, 1, true, NULL);
        const kerf_error *cause = kerf_plan_refusal(plan, "mine");
        require(cause && strstr(cause->message, cases[i][3]), "case %zu: %s", i,
                cause ? cause->message : "not refused");
        assert_int_equal(plan->digest, shipped);
    }
    offline_close(&o);
}

/* Heads of 80 pass the shipped rule's filter, but a quarter of one is no multiple of 16. */
TEST(a_shipped_fusion_that_a_shape_rules_out_is_left_unfused) {
    offline o = offline_open(fingerprints[0]);
    offline_read(
        &o,
        "{\"model_type\": \"phi3\", \"num_hidden_layers\": 1, \"hidden_size\": 2560, \"partial_rotary_factor\": 0.25}",
        NULL);
    const kerf_plan *plan = offline_bind(&o, KERF_BODY, KERF_MODE_DECODE, 1, true, NULL);
    assert_non_null(kerf_plan_refusal(plan, "norm_qkv_rope_cache"));
    uint32_t ropes = 0;
    for (uint32_t g = 0; g < plan->group_count; g++) ropes += strcmp(plan->groups[g].rule->id, "rope") == 0;
    assert_int_equal(ropes, 2);
    offline_close(&o);
}

/* Gemma's down matmuls read a GELU's gating. Returns how many the part has. */
static uint32_t check_headroom(offline *o, const kerf_graph *part) {
    kerf_graph lowered;
    assert_ok(kerf_graph_lower(&lowered, &o->arena, part, &o->device->target.arithmetic, &err));
    uint32_t downs = 0;
    for (const kerf_node *node = lowered.nodes; node < lowered.nodes + kerf_graph_node_count(&lowered); node++) {
        if (!kerf_op_is_matmul(node->op)) continue;
        const bool is_down = strcmp(node->role, "down") == 0;
        assert_int_equal(kerf_node_headroom(&lowered.nodes[node->inputs[0]]), is_down ? 64 : 1);
        downs += is_down;
    }
    return downs;
}

TEST(a_transfer_before_a_matmul_leaves_its_headroom) {
    offline o = offline_open(fingerprints[0]);
    offline_read(&o, "{\"model_type\": \"gemma3\", \"num_hidden_layers\": 2}", NULL);
    kerf_graph whole, part;
    assert_ok(kerf_graph_build(&whole, &o.arena, o.checkpoint, &(kerf_graph_options){.quant = "q8_0"}, &err));
    assert_int_equal(check_headroom(&o, &whole), 2);

    uint8_t *owners = KERF_ARENA_NEW(&o.arena, uint8_t, kerf_graph_node_count(&whole));
    for (uint32_t i = 0; i < kerf_graph_node_count(&whole); i++) owners[i] = strcmp(whole.nodes[i].role, "down") == 0;
    assert_ok(kerf_graph_shard_nodes(&part, &o.arena, &whole, owners, 1, &err));
    assert_int_equal(check_headroom(&o, &part), 2);

    const kerf_shard_spec *specs = NULL;
    const kerf_shares halves = {(const uint32_t[]){0, KERF_WHOLE_SHARE / 2, KERF_WHOLE_SHARE}, .count = 2};
    assert_ok(kerf_graph_shard_tensors(&part, &specs, &o.arena, &whole, halves, 0, &err));
    assert_int_equal(check_headroom(&o, &part), 2);
    offline_close(&o);
}

TEST(rules_cite_kernels_and_name_their_microtest) {
    offline o = offline_open(fingerprints[0]);
    static const char *const programs[] = {"kernels", "fp8", "experts", "families", "prologues", "encoders"};
    kerf_buffer tests = {0}, text;
    for (size_t i = 0; i < KERF_COUNT(programs); i++) {
        const char *path = kerf_arena_printf(&o.lasting, KERF_SOURCE_DIR "/tests/cuda/test_%s.c", programs[i]);
        assert_ok(kerf_file_read_text(&text, path, 1 << 20, &err));
        kerf_buffer_puts(&tests, text.data);
        kerf_buffer_free(&text);
    }
    for (const kerf_rule *rule = o.rules.items; rule < o.rules.items + o.rules.count; rule++) {
        const kerf_embedded *file = kerf_cuda_files;
        while (file->name && strcmp(file->name, rule->cite) != 0) file++;
        require(file->name || rule->kernel_count == 0, "'%s' cites no kernel's file", rule->id);
        require(!rule->microtest || strstr(tests.data, rule->microtest), "'%s' names no test", rule->id);
    }
    kerf_buffer_free(&tests);
    offline_close(&o);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_circuit_is_planned_for_every_card),
        cmocka_unit_test(a_latent_past_the_limit_is_refused),
        cmocka_unit_test(a_q8_0_cache_needs_whole_blocks),
        cmocka_unit_test(a_q8_0_cache_is_not_written_by_a_matmul),
        cmocka_unit_test(a_rule_that_no_emitter_can_run_gives_way_to_the_shipped_rules),
        cmocka_unit_test(a_shipped_fusion_that_a_shape_rules_out_is_left_unfused),
        cmocka_unit_test(a_transfer_before_a_matmul_leaves_its_headroom),
        cmocka_unit_test(rules_cite_kernels_and_name_their_microtest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
