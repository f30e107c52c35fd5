/* Parts: a config, and a user's circuit. A model that is small enough also runs. */
#include "fuzz/uses.h"

enum { MOST_RUN_BYTES = 1 << 18, MOST_RUN_NODES = 256, MOST_RUN_WIDTH = 1024 };

static const char *config_path, *circuit_path;
static kerf_arena lasting;
static kerf_rules rules;

static void seed_family(const char *path) {
    const kerf_str config = fuzz_tiny_config(path);
    fuzz_seed_bytes(config);
    fuzz_seed("%s" FUZZ_BREAK "%s", config.data, fuzz_read(path).data);
}

static void seed_shape(const char *path) { fuzz_seed_bytes(fuzz_read(path)); }

void fuzz_set_up(void) {
    /* clang-format off */
    static const char *const ropes[] = {
        JSON("rope_type": "linear", "factor": 2),
        JSON("rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4),
        JSON("rope_type": "yarn", "factor": 4, "beta_fast": 32, "beta_slow": 1, "mscale": 1, "truncate": true),
        JSON("rope_type": "longrope", "short_factor": [1, 1, 1, 1, 2, 2, 2, 2], "long_factor": [3, 3, 3, 3, 4, 4, 4, 4])};
    /* clang-format on */
    config_path = test_path("model/config.json");
    circuit_path = test_path("circuit.toml");
    assert_ok(kerf_rules_load(&rules, &lasting, fuzz_cpu()->target.arithmetic.rule_file, NULL, &err));
    fuzz_each_file("circuits/*.toml", seed_family);
    fuzz_each_file("bench/shapes/{gemma-4-e2b,llama-3.2-1b}.json", seed_shape);
    const kerf_str llama = fuzz_tiny_config("circuits/llama.toml");
    for (size_t i = 0; i < KERF_COUNT(ropes); i++)
        fuzz_seed("{\"rope_scaling\": {%s, \"original_max_position_embeddings\": 16}, %s", ropes[i], llama.data + 1);
    fuzz_words_from("{src/circuit/ops.inc,src/circuit/*/*.[ch],circuits/*.toml}");
}

static bool is_small(const kerf_graph *graph) {
    const uint32_t nodes = graph->section_start[KERF_SECTION_COUNT];
    size_t bytes = 0, width = 0;
    for (uint32_t i = 0; i < graph->weight_count; i++) bytes += kerf_weight_bytes(&graph->weights[i]);
    for (uint32_t i = 0; i < nodes; i++) width = KERF_MAX(width, graph->nodes[i].width);
    return bytes <= MOST_RUN_BYTES && nodes <= MOST_RUN_NODES && width <= MOST_RUN_WIDTH;
}

bool fuzz_one(kerf_str input) {
    static const char *const quants[] = {NULL, NULL, "q8_0", "q4_0"};
    const char *quant = quants[input.size % KERF_COUNT(quants)];
    const bool drafts = input.size % 3 == 0 && memmem(input.data, input.size, "qwen3_5", strlen("qwen3_5"));
    fuzz_write(config_path, fuzz_part(&input));
    fuzz_write(circuit_path, input);
    const char *circuit = input.size ? circuit_path : NULL;
    kerf_checkpoint *checkpoint = NULL;
    kerf_graph graph;
    kerf_error err;
    if (kerf_checkpoint_open(&checkpoint, config_path, &err) != KERF_OK) return false;
    const bool runs =
        fuzz_use_checkpoint(&graph, checkpoint, (kerf_graph_options){.circuit_path = circuit, .quant = quant}) &&
        fuzz_use_graph(&graph, &rules) && is_small(&graph) &&
        fuzz_use_model(config_path, (kerf_engine_options){.circuit_path = circuit,
                                                          .quant = quant,
                                                          .draft = drafts ? "mtp" : NULL,
                                                          .draft_length = drafts});
    kerf_checkpoint_free(checkpoint);
    return runs;
}
