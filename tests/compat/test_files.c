/* A release's circuit and rule files keep their meaning, and the names that the manual lets them use remain. */
#include "base/embedded.h"
#include "base/formats/toml.h"
#include "cli/program.h"
#include "compat/releases.h"
#include "plan/rules.h"
#include "support/model_files.h"

extern const kerf_embedded kerf_circuit_files[];

enum { TENSOR_LIMIT = 256 };

/* Another version of the arithmetic moves a log-probability by far less, and a misread key by far more. */
#define TOLERANCE 1e-3

#define IDS "[3, 14, 15, 92, 65, 35, 89, 79, 32, 38, 46, 26, 43, 38, 32, 79, 50, 28, 84, 19]"
#define ON_THE_CPU "--device", "cpu", "--threads", "1", "--kv-cache-dtype", "f32"

/* The frozen results rest on these values, so they use no generator of the library's. */
static float *weights_for(const test_tensor *tensor, uint32_t *seed) {
    size_t count = 1;
    for (uint32_t i = 0; i < tensor->rank; i++) count *= tensor->dims[i];
    float *values = KERF_ARENA_NEW(&kept_texts, float, count);
    for (size_t i = 0; i < count; i++) {
        *seed = *seed * 1664525 + 1013904223;
        const float unit = (float)(*seed >> 8) * 0x1p-23F - 1;
        values[i] = tensor->rank == 1 ? 1 + unit / 2 : unit / 4;
    }
    return values;
}

/* A line of tensors.txt is a name and a shape. In "a.{0,3}.b", the digits are each a tensor. */
static const char *write_model(void) {
    test_tensor tensors[TENSOR_LIMIT];
    uint32_t count = 0, seed = 1;
    for (char **line = release_lines("tensors.txt"); *line; line++) {
        char *shape = *line, *after = strsep(&shape, " "), *before = strsep(&after, "{"), *digits = strsep(&after, "}");
        test_tensor tensor = {before, KERF_F32, .rank = 0};
        while (*shape && tensor.rank < KERF_COUNT(tensor.dims)) tensor.dims[tensor.rank++] = strtoul(shape, &shape, 10);
        do {
            require(count < TENSOR_LIMIT, "too many tensors");
            if (digits) tensor.name = kerf_arena_printf(&kept_texts, "%s%s%s", before, strsep(&digits, ","), after);
            tensor.data = weights_for(&tensor, &seed);
            tensors[count++] = tensor;
        } while (digits);
    }
    test_write_safetensors("model/model.safetensors", tensors, count);
    test_write_text("model/config.json", read_file(release_path("config.json"), NULL));
    return test_path("model");
}

static void check_circuit(void) {
    const char *model = write_model(), *circuit = release_path("circuit.toml");
    const kerf_json *scored = KERF_JSON(IDS, "score", model, "--ids", "--circuit", circuit, ON_THE_CPU);
    const char *text = kerf_arena_printf(&kept_texts, "{\"logprobs\": %s}\n", json_of(scored, "logprobs"));
    if (is_freezing()) assert_ok(kerf_file_write(release_path("logprobs.json"), text, strlen(text), &err));
    const kerf_json *expected = release_json("logprobs.json");
    assert_int_equal(length_of(scored, "logprobs"), length_of(expected, "logprobs"));
    for (size_t i = 1; i < length_of(expected, "logprobs"); i++)
        assert_near(kerf_json_number(item_of(scored, "logprobs", i)),
                    kerf_json_number(item_of(expected, "logprobs", i)), TOLERANCE);
    const kerf_json *fused = KERF_JSON(IDS, "score", model, "--ids", "--circuit", circuit, "--rules",
                                       release_path("rules.toml"), ON_THE_CPU);
    assert_string_equal(text_of(fused, "logits_hash"), text_of(scored, "logits_hash"));
}

static void add_matches(const char *heading, const kerf_json *plan) {
    add_heading(heading);
    for (size_t i = 0; i < length_of(plan, "groups"); i++) {
        const kerf_json *group = item_of(plan, "groups", i);
        if (strcmp(text_of(group, "file"), release_path("rules.toml")) != 0) continue;
        add_fields("$.groups[].selectors", field(group, "selectors"));
        add_name("%s takes %s in layer %.0f: %.0f launches, %.0f copies", text_of(group, "rule"),
                 text_of(group, "nodes"), number_of(group, "layer"), number_of(group, "launches"),
                 number_of(group, "copies"));
    }
}

#define PLAN(...)                                                                                                  \
    KERF_JSON("", "plan", model, "--circuit", release_path("circuit.toml"), "--rules", release_path("rules.toml"), \
              ON_THE_CPU, __VA_ARGS__)

static void check_rules(void) {
    const char *model = write_model();
    add_matches("decode", PLAN("--mode", "decode"));
    add_matches("with the lever", PLAN("--mode", "decode", "--lever", "quick"));
    add_matches("draft", PLAN("--mode", "draft", "--draft", "mtp"));
    add_matches("verify", PLAN("--mode", "verify", "--rows", "16"));
    add_matches("verify_batch", PLAN("--mode", "verify_batch", "--runs", "4x2:carried 10x2 12x1:scattered"));
    require_names("rules.names");
}

static void check_extension(void) {
    const char *model = tiny_model_write("llama", &(tiny_model){.extra_config = "\"model_type\": \"extension\""});
    const kerf_json *plan = KERF_JSON("", "plan", model, "--circuit", release_path("extension.toml"), ON_THE_CPU);
    assert_string_equal(text_of(plan, "circuit"), "extension");
}

static void add_circuit_names(const kerf_embedded *file) {
    static const char *const tables[] = {"dimensions", "tensors", "blocks"};
    const kerf_toml *circuit = NULL;
    assert_ok(kerf_toml_parse(&circuit, &kept_texts, file->text, file->size, file->name, &err));
    for (size_t i = 0; i < KERF_COUNT(tables); i++) {
        const kerf_toml *table = kerf_toml_get(circuit, tables[i]);
        for (size_t j = 0; table && j < table->count; j++) add_name("%s.%s", tables[i], table->items[j].key);
    }
}

static void add_rule_names(const char *file) {
    kerf_rules rules;
    kerf_arena arena = {0};
    add_heading(file);
    assert_ok(kerf_rules_load(&rules, &arena, file, NULL, &err));
    for (const kerf_rule *rule = rules.items; rule < rules.items + rules.count; rule++) {
        add_name("emitter %s", rule->emitter);
        for (uint32_t i = 0; i < rule->kernel_count; i++) add_name("kernels %s", rule->kernels[i]);
        if (rule->lever) add_name("lever %s", rule->lever);
    }
    kerf_arena_free(&arena);
}

/* Every circuit must remain. Only Llama's inner names are promised, since the manual's example extends it. */
static void check_shipped(void) {
    for (const kerf_embedded *file = kerf_circuit_files; file->name; file++) {
        add_heading(file->name);
        if (strcmp(file->name, "circuits/llama.toml") == 0) add_circuit_names(file);
    }
    add_rule_names("rules/cpu.toml");
    add_rule_names("rules/cuda.toml");
    require_names("shipped.names");
}

TEST(circuits_give_their_log_probabilities) { for_each_release(check_circuit); }
TEST(rules_match_the_same_nodes) { for_each_release(check_rules); }
TEST(circuits_still_extend_the_shipped_ones) { for_each_release(check_extension); }
TEST(shipped_files_keep_their_names) { for_each_release(check_shipped); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(circuits_give_their_log_probabilities),
        cmocka_unit_test(rules_match_the_same_nodes),
        cmocka_unit_test(circuits_still_extend_the_shipped_ones),
        cmocka_unit_test(shipped_files_keep_their_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
