/* Sharding a graph by whole nodes, such as by layers for a pipeline of devices. */
#ifndef KERF_CIRCUIT_SHARD_NODES_H
#define KERF_CIRCUIT_SHARD_NODES_H

#include "circuit/graph.h"

enum { KERF_GRAPH_SHARD_LIMIT = 255 };

/* Makes the graph of the nodes whose owner is `shard`, with only their weights, caches and states. `graph` is not yet
   lowered, and `owners` has an entry for each of its nodes.

   Where a value is first read by another shard, its owner gets a send and the reader a receive. Transfers are numbered
   over the whole graph, and each shard makes its own in that order. RoPE angles do not cross: each reader makes them.
   Cache groups keep their numbers, so a shard may have a group with no cache in it.

   The epilogue has one owner, whose body ends with the body's output; the other shards' epilogues are empty. It fails
   if a cache's writers and readers have different owners. */
kerf_status kerf_graph_shard_nodes(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph, const uint8_t *owners,
                                   uint32_t shard, kerf_error *err);

/* Sets can_start[l], for each layer l, to whether it and all later layers read no cache that an earlier one writes. */
void kerf_graph_find_boundaries(bool *can_start, const kerf_graph *graph);

/* Fills `owners` from an owner for each layer, and one more for the epilogue. The prologue goes with the first layer,
   but a tied embedding goes with the epilogue, so that its table is held once. */
void kerf_graph_own_layers(uint8_t *owners, const kerf_graph *graph, const uint8_t *layer_owners);

#endif
