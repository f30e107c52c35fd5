/* What a program does with a file once it has parsed, which is where a missing check shows. Those that return a truth
 * say whether they got through. */
#ifndef KERF_TESTS_FUZZ_USES_H
#define KERF_TESTS_FUZZ_USES_H

#include "device/device.h"
#include "fuzz/fuzz.h"
#include "kerf/kerf.h"

/* One thread of it. */
kerf_device *fuzz_cpu(void);

/* Encodes the text and decodes it, then renders a chat if there is a template. */
bool fuzz_use_tokenizer(const kerf_checkpoint *checkpoint, kerf_str text);

/* Reads its first and last rows. */
void fuzz_use_weight(const kerf_weight *weight);

/* Builds the graph and any draft head, in `fuzz_arena`, and reads their weights. */
bool fuzz_use_checkpoint(kerf_graph *out, const kerf_checkpoint *checkpoint, kerf_graph_options options);

/* Lowers and plans the graph for the CPU. */
bool fuzz_use_graph(const kerf_graph *graph, const kerf_rules *rules);

/* Opens an engine and draws some tokens. */
bool fuzz_use_model(const char *path, kerf_engine_options options);

/* The config of a tiny model of the family that this circuit file is named after. */
kerf_str fuzz_tiny_config(const char *circuit_path);

#endif
