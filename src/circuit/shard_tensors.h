/* Tensor parallelism: sharding a graph by the output rows of its matrices. No sum is ever divided, so no bit moves: a
   rank computes some columns of a value, and an all_gather node collects them where a node needs them all. */
#ifndef KERF_CIRCUIT_SHARD_TENSORS_H
#define KERF_CIRCUIT_SHARD_TENSORS_H

#include "circuit/graph.h"

enum { KERF_SHARD_GRAIN = 32, KERF_WHOLE_SHARE = 1 << 16 };

/* Rank r has the share [starts[r], starts[r + 1]) of everything, from 0 to KERF_WHOLE_SHARE. */
typedef struct {
    const uint32_t *starts;
    uint32_t count;
    bool has_whole_tables; /* each rank has all of a table, and not its share of the tokens */
} kerf_shares;

/* How one value is divided among the ranks. It has `parts` parts of `width` columns, and each is divided alike, at
 multiples of `unit`. A rank's shard is its columns of every part, side by side. */
typedef struct {
    uint32_t width, parts, unit;
    bool by_token; /* `width` counts a table's rows instead, and the rank that has a token's makes that whole row */
    bool to_first; /* only rank 0 needs the whole */
} kerf_shard_spec;

/* The first column of a rank's shard, which is where that of the rank before it ends. */
uint32_t kerf_shard_spec_start(const kerf_shard_spec *spec, kerf_shares shares, uint32_t rank);

static inline uint32_t kerf_shard_spec_size(const kerf_shard_spec *spec, kerf_shares shares, uint32_t rank) {
    return kerf_shard_spec_start(spec, shares, rank + 1) - kerf_shard_spec_start(spec, shares, rank);
}

/* Makes one rank's graph from one that is not yet lowered, and lists the spec of each all_gather by its `transfer`,
   alike for all ranks. What cannot be sharded, such as a recurrent state or a gathered cache, is done whole by every
   rank. Caches keep their numbers, and may be left with no heads. */
kerf_status kerf_graph_shard_tensors(kerf_graph *out, const kerf_shard_spec **specs, kerf_arena *arena,
                                     const kerf_graph *graph, kerf_shares shares, uint32_t rank, kerf_error *err);

#endif
