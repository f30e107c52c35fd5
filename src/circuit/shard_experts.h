/* Sharing a layer's experts between its own shard and a helper, so that each can do some of a step's choices. */
#ifndef KERF_CIRCUIT_SHARD_EXPERTS_H
#define KERF_CIRCUIT_SHARD_EXPERTS_H

#include "circuit/graph.h"

/* A layer's experts are the nodes from this one up to its expert_sum, `sum`. */
uint32_t kerf_graph_first_expert_node(const kerf_graph *graph, uint32_t sum);

/* Whether each layer's experts are like the shipped circuits': matmuls and elementwise ops in a row, which read one
   value and one route of their layer, have weights of their own, and serve only their sum. All layers must have as
   many. */
bool kerf_graph_can_share_experts(const kerf_graph *graph);

/* Gives `helper` a copy of the experts of the layers from `first_layer` up to `end_layer`, and marks the matmuls of
   both as partial. It replaces `graph` and `owners`, for kerf_graph_shard_nodes. Each layer then has three partial
   transfers: the route and the input go to the helper, and its results come back. That receive has width 0, since it
   writes the helper's choices into its first input, the owner's results. The sum reads it only to follow it. */
kerf_status kerf_graph_share_experts(kerf_graph *graph, const uint8_t **owners, kerf_arena *arena, uint32_t first_layer,
                                     uint32_t end_layer, uint8_t helper, kerf_error *err);

#endif
