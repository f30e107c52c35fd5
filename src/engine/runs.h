/* The runs of a verify_batch step: found in its spans, or as people write them, "4x3 2x1:scattered". */
#ifndef KERF_ENGINE_RUNS_H
#define KERF_ENGINE_RUNS_H

#include "engine/engine.h"

typedef struct {
    kerf_run *items;
    const char **names;
    uint32_t count, rows;
} kerf_runs;

/* The result lives in `arena`, and has from 1 to KERF_CHUNK_LIMIT rows. */
kerf_status kerf_runs_parse(kerf_runs *out, kerf_arena *arena, const char *text, kerf_error *err);

/* One for each stretch of spans with equal rows. `out` has room for one a span. Returns their count. */
uint32_t kerf_runs_find(kerf_run *out, const kerf_span *spans, uint32_t span_count);

/* The filters for an engine's plans: every per_run rule, and those with a selector for any run that it can make. */
bool kerf_runs_any_rule(const kerf_rule *rule);
bool kerf_runs_all_selected(const kerf_rule *rule);

#endif
