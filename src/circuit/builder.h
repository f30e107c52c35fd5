/* What the parts of kerf_graph_build share. */
#ifndef KERF_CIRCUIT_BUILDER_H
#define KERF_CIRCUIT_BUILDER_H

#include "circuit/graph.h"
#include "circuit/tensors.h"

typedef struct {
    const kerf_toml *circuit;
    const kerf_graph_options *options;
    kerf_scope scope;
    kerf_tensors tensors;
    kerf_graph *graph;
    kerf_error *err;

    /* The graph's arrays, with room for all that the circuit can add. */
    kerf_node *nodes;
    kerf_rope *ropes;
    kerf_cache *caches;
    kerf_state *states;
    uint32_t node_count;
    const kerf_toml **sources; /* where each node was written */

    uint32_t configured_context; /* before RoPE scaling has its say */
    /* The block being unrolled. */
    const kerf_cache *cache; /* NULL if it has none */
    bool shares_cache;       /* it is an earlier layer's */
    bool keys_written, values_written;
    const kerf_toml *block_state; /* its `state` table, or NULL */
    uint64_t stateful_ops;        /* a set of those that it has used */
} kerf_builder;

static inline bool kerf_node_is_row(const kerf_node *node) {
    return node->width && node->op != KERF_OP_ROPE_ANGLES && node->op != KERF_OP_ROUTE;
}

/* Sets the op and the count of inputs, and checks that `source` gives what that op takes. */
kerf_status kerf_node_read_op(kerf_node *node, const kerf_toml *source, kerf_error *err);

/* Given a node's op, layer and inputs, binds its weights, evaluates its params, and checks and sets its width. */
kerf_status kerf_node_complete(kerf_builder *b, kerf_node *node, const kerf_toml *source);

/* The index in the graph's ropes of one that equals `rope`, which is added if it is new. */
uint32_t kerf_share_rope(kerf_builder *b, const kerf_rope *rope);

/* Gives the block the cache of the last layer of its kind that has its own, which must be like `wanted`. */
kerf_status kerf_share_cache(kerf_builder *b, const kerf_cache *wanted, const char *kind, const kerf_toml *at);

/* The first node with this op and value of `param`; `node_count` if there is none. */
uint32_t kerf_find_earlier(const kerf_builder *b, kerf_op op, kerf_param param, double value);

/* Gives the matrices and tables their types, once all nodes are there. */
kerf_status kerf_choose_weight_types(kerf_builder *b);

#endif
