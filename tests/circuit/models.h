/* Graphs of small models, for the tests in this folder. One model is open at a time. */
#ifndef KERF_TESTS_CIRCUIT_MODELS_H
#define KERF_TESTS_CIRCUIT_MODELS_H

#include <stdio.h>

#include "circuit/graph.h"
#include "support/test.h"

static kerf_arena arena;
static kerf_checkpoint *checkpoint;
static kerf_graph graph;

static inline kerf_status build(const char *path, kerf_graph_options options, kerf_error *err) {
    kerf_arena_free(&arena);
    kerf_checkpoint_free(checkpoint);
    checkpoint = NULL;
    KERF_TRY(kerf_checkpoint_open(&checkpoint, path, err));
    return kerf_graph_build(&graph, &arena, checkpoint, &options, err);
}

#define PLAIN ((kerf_graph_options){0})

/* A config of 4 layers, 4 heads, 2 KV heads and width 64. `members` go last, and so replace these. */
static inline const char *bare(const char *family, const char *members) {
    char text[2048];
    snprintf(text, sizeof text,
             "{\"model_type\": \"%s\", \"num_hidden_layers\": 4, \"hidden_size\": 64, \"intermediate_size\": 96, "
             "\"num_attention_heads\": 4, \"num_key_value_heads\": 2, \"vocab_size\": 320, "
             "\"max_position_embeddings\": 256%s%s}",
             family, *members ? ", " : "", members);
    return test_write_text("bare/config.json", text);
}

/* A circuit that extends the family's and serves its model type. `text` starts on line 5 of mine.toml. */
static inline kerf_graph_options extending(const char *family, const char *text) {
    char file[4096];
    snprintf(file, sizeof file, "schema = 1\nname = 'mine'\nextends = '%s'\nmodel_types = '%s'\n%s\n", family, family,
             text);
    return (kerf_graph_options){.circuit_path = test_write_text("mine.toml", file)};
}

static inline bool was_defaulted(const char *line) {
    for (uint32_t i = 0; i < graph.defaulted_count; i++)
        if (strcmp(graph.defaulted[i], line) == 0) return true;
    return false;
}

static inline const kerf_node *node_at(int layer, const char *id) {
    for (uint32_t i = 0; i < graph.section_start[KERF_SECTION_COUNT]; i++)
        if (graph.nodes[i].layer == layer && strcmp(graph.nodes[i].id, id) == 0) return &graph.nodes[i];
    test_fail(__FILE__, __LINE__, "layer %d has no node '%s'", layer, id);
}

static inline const kerf_weight *weight_at(int layer, const char *id) {
    return &graph.weights[node_at(layer, id)->weights[0]];
}

#endif
