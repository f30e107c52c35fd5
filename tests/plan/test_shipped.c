/* The shipped circuits under the shipped rules. With KERF_UPDATE_GOLDEN=1 it writes the golden files. */
#include <stdlib.h>

#include "base/embedded.h"
#include "base/os/file.h"
#include "circuit/encoder.h"
#include "circuit/models.h"
#include "circuit/shard_nodes.h"
#include "circuit/shard_tensors.h"
#include "support/plan_text.h"
#include "support/small_configs.h"
#include "tune/dispatch.h"

extern const kerf_embedded kerf_circuit_files[], kerf_encoder_files[], kerf_tower_files[];

static kerf_device *device;
static kerf_arena lasting;
static kerf_rules rules;
static bool *fired;

static void plan_graph(kerf_buffer *text, kerf_graph_options options, kerf_policy policy) {
    kerf_graph lowered;
    assert_ok(kerf_graph_lower(&lowered, &arena, &graph, &device->target.arithmetic, &err));
    const kerf_planner planner = {.graph = &lowered,
                                  .rules = &rules,
                                  .target = &device->target,
                                  .policy = policy,
                                  .picker = kerf_estimating_picker(device)};
    for (int step = 0; step < 2; step++)
        for (int section = 0; section < KERF_SECTION_COUNT; section++) {
            kerf_plan plan;
            uint32_t min_rows = 0, max_rows = 0;
            kerf_plan_bucket(&min_rows, &max_rows, &rules, step && section == KERF_BODY ? 512 : 1, 512);
            assert_ok(kerf_plan_build(&plan, &arena, &planner, section, step ? KERF_MODE_PREFILL : KERF_MODE_DECODE,
                                      min_rows, max_rows, &err));
            for (uint32_t g = 0; g < plan.group_count; g++) fired[plan.groups[g].rule - rules.items] = true;
            kerf_buffer_printf(text, "\n# %s, %s\n", options.quant ? options.quant : "float",
                               policy.reference_only ? "not fused" : "fused");
            test_plan_text(text, &plan);
        }
}

static void add_plans(kerf_buffer *text, const char *config, kerf_graph_options options, kerf_policy policy) {
    assert_ok(build(config, options, &err));
    plan_graph(text, options, policy);
}

/* Layer 1 alone, as a device in the middle of a split has it. */
static void add_part(kerf_buffer *text, const char *config) {
    assert_ok(build(config, PLAIN, &err));
    const kerf_graph whole = graph;
    uint8_t *owners = KERF_ARENA_NEW(&arena, uint8_t, whole.section_start[KERF_SECTION_COUNT]);
    kerf_graph_own_layers(owners, &whole, (const uint8_t[KERF_LAYER_LIMIT]){0, 1});
    assert_ok(kerf_graph_shard_nodes(&graph, &arena, &whole, owners, 1, &err));
    plan_graph(text, PLAIN, (kerf_policy){.kv_type = KERF_F16});
}

static void add_adapted(kerf_buffer *text, const char *config) {
    assert_ok(build(config, PLAIN, &err));
    const kerf_graph plain = graph;
    assert_ok(kerf_graph_add_lora(&graph, &arena, &plain, &device->target.arithmetic, &err));
    plan_graph(text, PLAIN, (kerf_policy){.kv_type = KERF_F16});
}

/* Only act-order files get a reorder node. The first norm has its inputs and weights, and stands in for one. */
static void add_reordered(kerf_buffer *text, const char *config) {
    assert_ok(build(config, PLAIN, &err));
    kerf_node *node = (kerf_node *)graph.nodes;
    while (node->op != KERF_OP_RMS_NORM) node++;
    node->op = KERF_OP_REORDER;
    plan_graph(text, PLAIN, (kerf_policy){.kv_type = KERF_F16});
}

/* Marks the rules that fire only with drafts. */
static void fire_verifying(const char *config) {
    static const kerf_run run = {.k = 16, .n = 1};
    kerf_graph lowered;
    assert_ok(build(config, PLAIN, &err));
    assert_ok(kerf_graph_lower(&lowered, &arena, &graph, &device->target.arithmetic, &err));
    const kerf_planner planner = {
        &lowered,     &rules,        &device->target, {.kv_type = KERF_F16}, kerf_estimating_picker(device),
        .runs = &run, .run_count = 1};
    for (kerf_mode mode = KERF_MODE_VERIFY; mode <= KERF_MODE_VERIFY_BATCH; mode++) {
        kerf_plan plan;
        assert_ok(kerf_plan_build(&plan, &arena, &planner, KERF_BODY, mode, run.k, run.k, &err));
        for (uint32_t g = 0; g < plan.group_count; g++) fired[plan.groups[g].rule - rules.items] = true;
    }
}

/* The first of two ranks' shards. */
static void add_slice(kerf_buffer *text, const char *config) {
    assert_ok(build(config, PLAIN, &err));
    const kerf_graph whole = graph;
    const kerf_shares halves = {(const uint32_t[]){0, KERF_WHOLE_SHARE / 2, KERF_WHOLE_SHARE}, .count = 2};
    assert_ok(kerf_graph_shard_tensors(&graph, &(const kerf_shard_spec *){NULL}, &arena, &whole, halves, 0, &err));
    plan_graph(text, PLAIN, (kerf_policy){.kv_type = KERF_F16});
}

static const char *config_of(const char *family) {
    if (test_small_config(family))
        return bare(family, kerf_arena_printf(&lasting, "\"head_dim\": 16, %s", test_small_config(family)));
    if (strcmp(family, "lfm2") == 0) return bare(family, "\"full_attn_idxs\": [3]");
    return bare(family, strcmp(family, "gpt2") ? "\"head_dim\": 16" : "\"n_layer\": 4, \"n_embd\": 64, \"n_head\": 4");
}

static void assert_golden(const char *family, const kerf_buffer *text) {
    const char *path = kerf_arena_printf(&lasting, KERF_SOURCE_DIR "/tests/golden/%s.txt", family);
    const char *actual = text->data + 1;
    const char *update = getenv("KERF_UPDATE_GOLDEN");
    if (update && strcmp(update, "1") == 0) assert_ok(kerf_file_write(path, actual, strlen(actual), &err));
    kerf_buffer golden;
    assert_ok(kerf_file_read_text(&golden, path, 1 << 20, &err));
    size_t same = 0, line = 1;
    for (; actual[same] && actual[same] == golden.data[same]; same++) line += actual[same] == '\n';
    require(actual[same] == golden.data[same], "%s:%zu: the plan has changed; docs/development.md says what to do",
            path, line);
    kerf_buffer_free(&golden);
}

/* Returns the circuit's name. */
static const char *add_circuit(kerf_buffer *text, const kerf_embedded *file) {
    const char *name = strchr(file->name, '/') + 1, *family = kerf_arena_text(&lasting, name, strcspn(name, "."));
    for (int i = 0; i < 4; i++)
        add_plans(text, config_of(family), (kerf_graph_options){.quant = i & 2 ? "q4_0" : NULL},
                  (kerf_policy){.kv_type = KERF_F16, .reference_only = i & 1});
    return family;
}

static const char *add_encoder(kerf_buffer *text, const kerf_embedded *file) {
    static const kerf_head embedder = {.pooling = KERF_POOL_MEAN};
    const char *name = kerf_path_name(file->name), *family = kerf_arena_text(&lasting, name, strcspn(name, "."));
    for (int i = 0; i < 2; i++)
        add_plans(text, bare(family, "\"num_hidden_layers\": 2"), (kerf_graph_options){.head = &embedder},
                  (kerf_policy){.kv_type = KERF_F16, .reference_only = i});
    return family;
}

/* Returns the name of its golden file; or NULL if it serves no model itself. */
static const char *add_tower(kerf_buffer *text, const kerf_embedded *file) {
    static const char options[] =
        "\"vision_config\": {\"num_hidden_layers\": 1, \"depth\": 1, \"deepstack_visual_indexes\": [0], "
        "\"use_clipped_linears\": true, \"standardize\": true, \"image_size\": 512}";
    if (!strstr(file->text, "model_types")) return NULL;
    const char *name = kerf_path_name(file->name), *family = kerf_arena_text(&lasting, name, strcspn(name, "."));
    add_plans(text, bare(family, options), (kerf_graph_options){.is_tower = true}, (kerf_policy){.kv_type = KERF_F16});
    return kerf_arena_printf(&lasting, "%s_tower", family);
}

TEST(plans_match_their_golden_files) {
    for (const kerf_embedded *file = kerf_tower_files; file->name; file++) {
        kerf_buffer text = {0};
        const char *name = add_tower(&text, file);
        if (name) assert_golden(name, &text);
        kerf_buffer_free(&text);
    }
    for (const kerf_embedded *file = kerf_encoder_files; file->name; file++) {
        kerf_buffer text = {0};
        assert_golden(add_encoder(&text, file), &text);
        kerf_buffer_free(&text);
    }
    for (const kerf_embedded *file = kerf_circuit_files; file->name; file++) {
        kerf_buffer text = {0};
        assert_golden(add_circuit(&text, file), &text);
        kerf_buffer_free(&text);
    }
}

/* The ops that no shipped circuit uses. */
static const char scaled_circuit[] =
    "[epilogue]\nnodes = [\n"
    "{ id = 'scaled', op = 'scale', inputs = 'x', params.scale = 2 },\n"
    "{ id = 'silu', op = 'silu', inputs = 'scaled' },\n"
    "{ id = 'gain', op = 'gain', inputs = 'silu', weights = 'final_norm' },\n"
    "{ id = 'mul', op = 'mul', inputs = ['gain', 'x'] },\n"
    "{ id = 'gelu_mul', op = 'gelu_mul', inputs = ['mul', 'x'] },\n"
    "{ id = 'slice', op = 'slice', inputs = 'gelu_mul', params = { offset = 3, width = 1 } },\n"
    "{ id = 'gated', op = 'sigmoid_mul', inputs = ['slice', 'x'] },\n"
    "{ id = 'capped', op = 'softcap', inputs = 'gated', params.scale = 2 },\n"
    "{ id = 'norm', op = 'rms_norm', inputs = 'capped', weights = 'final_norm', params.eps = 'eps' },\n"
    "{ id = 'logits', op = 'linear', role = 'lm_head', inputs = 'norm', weights = 'head' }]\n";

static const char gemma4_options[] =
    "\"num_hidden_layers\": 8, \"num_kv_shared_layers\": 1, \"attention_k_eq_v\": true, "
    "\"hidden_size_per_layer_input\": 0, \"enable_moe_block\": true, \"num_experts\": 4, \"top_k_experts\": 2, "
    "\"moe_intermediate_size\": 32";

TEST(every_rule_fires_and_cites_a_file) {
    kerf_buffer text = {0};
    for (const kerf_embedded *file = kerf_circuit_files; file->name; file++)
        fire_verifying(config_of(add_circuit(&text, file)));
    for (const kerf_embedded *file = kerf_encoder_files; file->name; file++) add_encoder(&text, file);
    for (const kerf_embedded *file = kerf_tower_files; file->name; file++) add_tower(&text, file);
    add_part(&text, config_of("llama"));
    add_slice(&text, config_of("llama"));
    add_adapted(&text, config_of("llama"));
    add_reordered(&text, config_of("llama"));
    add_plans(&text, config_of("llama"), extending("llama", scaled_circuit), (kerf_policy){.kv_type = KERF_F16});
    add_plans(&text, bare("gemma4", gemma4_options), PLAIN, (kerf_policy){.kv_type = KERF_F16});
    for (const kerf_rule *rule = rules.items; rule < rules.items + rules.count; rule++) {
        const char *const levers[] = {rule->lever, NULL};
        if (rule->lever)
            add_plans(&text, config_of("llama"), PLAIN, (kerf_policy){.kv_type = KERF_F16, .levers = levers});
    }
    kerf_buffer_free(&text);
    for (const kerf_rule *rule = rules.items; rule < rules.items + rules.count; rule++) {
        const kerf_op op = rule->pattern->op;
        if (op == KERF_OP_LORA_SHRINK || op == KERF_OP_LORA_EXPAND) continue; /* the CPU's graphs have lora nodes */
        require(fired[rule - rules.items], "no fixture fires rule '%s'", rule->id);
        require(rule->cite[0] != '/' && !strstr(rule->cite, "..") &&
                    kerf_is_file(kerf_arena_printf(&lasting, KERF_SOURCE_DIR "/%s", rule->cite)),
                "rule '%s' cites '%s', which is not a file of the project", rule->id, rule->cite);
    }
}

TEST(a_users_rule_replaces_the_shipped_one) {
    const char *path =
        test_write_text("mine.toml", "schema = 1\n[[rule]]\nid = 'add'\npattern = [{ op = 'add' }]\nkernels = ['k']\n"
                                     "emitter = 'e'\nrepeat = 'once'\nrows = [1, 2]\nmodes = ['decode']\n"
                                     "numerics = 'reference'\npriority = 9999\ncite = 'c'\n");
    kerf_rules both;
    assert_ok(kerf_rules_load(&both, &lasting, device->target.arithmetic.rule_file, path, &err));
    assert_int_equal(both.count, rules.count);
    assert_string_equal(both.items[0].file, path);
}

TEST(a_files_defaults_fill_its_own_rules) {
    static const char text[] =
        "schema = 1\n[defaults]\nkernels = 'k'\nemitter = 'e'\nrepeat = 'once'\nrows = [1, 2]\nmodes = 'decode'\n"
        "numerics = 'reference'\npriority = 7\ncite = 'c'\n%s\n[[rule]]\nid = 'add'\npattern = [{ op = 'add' }]\nrows "
        "= [3, 4]\n";
    kerf_rules own;
    assert_ok(kerf_rules_load(&own, &lasting, NULL, test_write_text("mine.toml", kerf_arena_printf(&lasting, text, "")),
                              &err));
    assert_true(own.count == 1 && own.items->priority == 7 && own.items->rows.lo == 3 && own.items->line == 12);
    assert_refused(kerf_rules_load(&own, &lasting, NULL,
                                   test_write_text("mine.toml", kerf_arena_printf(&lasting, text, "id = 'x'")), &err),
                   KERF_E_FORMAT, "mine.toml:11");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_match_their_golden_files),
        cmocka_unit_test(every_rule_fires_and_cites_a_file),
        cmocka_unit_test(a_users_rule_replaces_the_shipped_one),
        cmocka_unit_test(a_files_defaults_fill_its_own_rules),
    };
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = "cpu", .threads = 1}, &err));
    assert_ok(kerf_rules_load(&rules, &lasting, device->target.arithmetic.rule_file, NULL, &err));
    fired = KERF_ARENA_NEW(&lasting, bool, rules.count);
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    device->ops->close(device);
    return failed;
}
