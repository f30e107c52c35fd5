/* The runs of a verify_batch step, as people write them, "4x3 2x1:scattered". */
#ifndef KERF_TOOLS_RUNS_H
#define KERF_TOOLS_RUNS_H

#include "executor/shard.h"

typedef struct {
    kerf_run *items;
    const char **names;
    uint32_t count, rows;
} kerf_runs;

/* The result lives in `arena`, and has from 1 to KERF_CHUNK_LIMIT rows. */
kerf_status kerf_runs_parse(kerf_runs *out, kerf_arena *arena, const char *text, kerf_error *err);

#endif
