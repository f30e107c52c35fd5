/* Reading which experts a step's rows chose. A route node is made an output of its shard, so that its rows outlast the
   body and any device can copy them out. */
#ifndef KERF_EXECUTOR_ROUTES_H
#define KERF_EXECUTOR_ROUTES_H

#include "executor/executor.h"

typedef struct {
    uint32_t layers, top_k; /* both 0 unless the body has route nodes, all with one top_k, in this process */
    uint16_t *experts;      /* [row][layer][rank], of the last fetch */
    float *rows;            /* one node's */
} kerf_routes;

/* For a prepared executor. Only the counts are set if `arena` is NULL. False if memory runs out. */
bool kerf_routes_init(kerf_routes *out, kerf_arena *arena, const kerf_executor *executor);

/* Just after a body of `rows` has run. */
kerf_status kerf_routes_fetch(kerf_routes *routes, kerf_executor *executor, uint32_t rows, kerf_error *err);

#endif
