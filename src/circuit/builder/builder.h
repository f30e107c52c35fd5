/* What the parts of kerf_graph_build share. */
#ifndef KERF_CIRCUIT_BUILDER_BUILDER_H
#define KERF_CIRCUIT_BUILDER_BUILDER_H

#include "circuit/builder/circuit.h"
#include "circuit/builder/tensors.h"
#include "circuit/graph.h"

typedef struct kerf_builder {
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

    uint32_t configured_context; /* before RoPE scaling changes it */
    /* The block being unrolled. */
    const kerf_cache *cache; /* NULL if it has none */
    bool shares_cache;       /* `cache` is an earlier layer's */
    bool keys_written, values_written;
    const kerf_toml *block_state; /* its `state` table, or NULL */
    const kerf_toml *state_table; /* the part of that which the node being added takes */
    uint32_t block_start;         /* no node of it comes before this one */
} kerf_builder;

/* One list of nodes in a circuit file, and the graph node that each of its ids stands for so far. */
typedef struct kerf_node_ids {
    const struct kerf_node_ids *outer; /* the list whose ids this one may also read; or NULL */
    const kerf_toml *sources;
    uint32_t input; /* what "x" names */
    uint32_t count;
    uint32_t nodes[KERF_CIRCUIT_ITEM_LIMIT]; /* KERF_NO_NODE for one left out with no input to stand for it */
} kerf_node_ids;

/* Adds a graph's nodes, and sets where its sections start. */
typedef kerf_status (*kerf_unroller)(kerf_builder *b, const void *user);

/* kerf_graph_build, for nodes other than the model's own. */
kerf_status kerf_graph_build_with(kerf_graph *out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                  const kerf_graph_options *options, kerf_unroller unroll, const void *user,
                                  kerf_error *err);

/* Adds the node "x", which reads the graph's input of hidden states. Returns its index. */
uint32_t kerf_add_input(kerf_builder *b, kerf_op op, uint32_t width, int layer, const kerf_toml *at);

/* Adds a list. Its output is its last node that is a row of activations. */
kerf_status kerf_add_nodes(uint32_t *output, kerf_builder *b, kerf_node_ids *ids, int layer, const char *kind);

/* Adds a layer's block, which reads `*x`; that is then its output. */
kerf_status kerf_add_layer(uint32_t *x, kerf_builder *b, const kerf_node_ids *prologue, int layer);
kerf_status kerf_layer_kind(const char **kind, kerf_builder *b, int layer);

/* The nodes of "prologue" or "epilogue". */
const kerf_toml *kerf_section_nodes(const kerf_builder *b, const char *section);

/* Adds the prologue and all the layers. `*x` is their output. */
kerf_status kerf_add_body(uint32_t *x, kerf_builder *b);

/* encoder.c. The unroller takes a kerf_head. */
kerf_status kerf_unroll_encoder(kerf_builder *b, const void *user);
kerf_status kerf_read_bidirectional(bool *out, kerf_scope *scope, const kerf_toml *circuit, kerf_error *err);

/* Turns the attention of the nodes so far into self_attention, and renumbers them and `*x`. */
kerf_status kerf_drop_caches(uint32_t *x, kerf_builder *b, bool is_causal);

/* tower.c. The second gives the most nodes that [tower] adds. */
kerf_status kerf_unroll_tower(kerf_builder *b, const void *unused);
size_t kerf_tower_extra_nodes(const kerf_builder *b);

/* Ends a section with the nodes so far, of which `output` is the graph's output `name`. */
kerf_status kerf_end_section(kerf_builder *b, kerf_section section, uint32_t output, kerf_io name);

/* Sets the op and the count of inputs, and checks that `source` gives what that op takes. */
kerf_status kerf_node_read_op(kerf_node *node, const kerf_toml *source, kerf_error *err);

/* Given a node's op, layer and inputs, binds its weights, evaluates its params, and checks and sets its width. */
kerf_status kerf_node_complete(kerf_builder *b, kerf_node *node, const kerf_toml *source);

/* Gives the matrices and tables their types, once all nodes are there. */
kerf_status kerf_choose_weight_types(kerf_builder *b);

/* act_order.c. Keeps the act-order matrices of linear nodes quantized, and adds their reorder nodes. It must come last,
   since it renumbers the nodes. */
kerf_status kerf_sort_columns(kerf_builder *b);

#endif
