/* What plan inspection, checks and benchmarks share. */
#ifndef KERF_TOOLS_INSPECT_H
#define KERF_TOOLS_INSPECT_H

#include "engine/engine.h"
#include "kerf/inspect.h"

/* The ids of a group's nodes, parted by spaces, and a kernel's "provider/name". NULL if memory runs out. */
const char *kerf_group_label(kerf_arena *arena, const kerf_graph *graph, const kerf_group *group);
const char *kerf_kernel_label(kerf_arena *arena, const kerf_choice *choice);

/* Ids below `vocabulary` that depend on the seed and the index alone. */
static inline void kerf_random_tokens(int32_t *out, size_t count, uint32_t vocabulary, uint64_t seed) {
    for (size_t i = 0; i < count; i++) out[i] = (int32_t)(kerf_mix64(kerf_mix64(seed) + i) % vocabulary);
}

/* The runs of a verify_batch step, as people write them: "4x3 2x1:scattered". */
typedef struct {
    kerf_run *items;
    const char **names;
    uint32_t count, rows;
} kerf_runs;

/* The result lives in `arena`, and has from 1 to KERF_CHUNK_LIMIT rows. */
kerf_status kerf_runs_parse(kerf_runs *out, kerf_arena *arena, const char *text, kerf_error *err);

#endif
