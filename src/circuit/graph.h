/* A graph: a circuit unrolled over one checkpoint's layers, with every shape checked. Immutable once built. */
#ifndef KERF_CIRCUIT_GRAPH_H
#define KERF_CIRCUIT_GRAPH_H

#include "base/arena.h"
#include "circuit/arithmetic.h"

enum { KERF_NODE_INPUTS = 3, KERF_NODE_WEIGHTS = 3, KERF_CACHE_GROUPS = 4 };

/* No graph passes these. */
enum {
    KERF_LAYER_LIMIT = 1024,
    KERF_NODE_LIMIT = 1 << 16,
    KERF_WIDTH_LIMIT = 1 << 21, /* of a row, and of either side of a weight */
    KERF_HEAD_DIM_LIMIT = 512,
    KERF_ROPE_LIMIT = 8,
    KERF_TAP_LIMIT = 16,
    KERF_EXPERT_LIMIT = 1024,
    KERF_TOP_K_LIMIT = 32,
    KERF_SELECTED_BLOCK_LIMIT = 4096,
    KERF_INDEX_HEAD_LIMIT = 32,
    KERF_CONTEXT_LIMIT = 1 << 24, /* f32 holds every position exactly */
};

/* Both sides of an expert's matrix are multiples of this, so that values side by side share no block of any format. */
enum { KERF_EXPERT_GRAIN = 32 };

/* The body is the prologue and the layers. The epilogue runs apart, on just the rows that need logits. */
typedef enum { KERF_BODY, KERF_EPILOGUE, KERF_SECTION_COUNT } kerf_section;

typedef struct kerf_node {
    kerf_op op;
    const char *id, *role, *layer_kind; /* never NULL; "" for none */
    int layer;                          /* -1 in the prologue, `layers` in the epilogue */
    uint32_t input_count, weight_count;
    uint32_t inputs[KERF_NODE_INPUTS];   /* earlier nodes of the same section */
    uint32_t weights[KERF_NODE_WEIGHTS]; /* in graph.weights */
    uint32_t width;
    kerf_format format;
    /* Of a matmul: no norm bounds its input. It is set on the whole graph, since sharding hides the input's op. */
    bool has_unbounded_input;
    /* Of an expert_linear: two devices have it, and each does some of the choices. Of a transfer: it is between those.
     */
    bool is_partial;
    uint8_t headroom_bits; /* of a quantize node, from the arithmetic */
    kerf_params params;
    kerf_io graph_input, graph_output; /* the input of the graph that it reads, and the output that it is */
    const struct kerf_toml *source;    /* where the circuit has it; NULL if a pass added it */
} kerf_node;

/* For a pass to insert: a node with no inputs yet, in the layer of `source` and named for its op. */
static inline kerf_node kerf_node_after(const kerf_node *source, kerf_op op, uint32_t width) {
    return (kerf_node){.op = op,
                       .id = kerf_ops[op].name,
                       .role = "",
                       .layer_kind = source->layer_kind,
                       .layer = source->layer,
                       .width = width};
}

/* The power of two that a quantize node's values are divided by, and so the sums of its matmuls multiplied by. */
static inline uint32_t kerf_node_headroom(const kerf_node *node) { return 1U << node->headroom_bits; }

/* How many of a node's first inputs it reads the values of. The rest only order it. */
static inline uint32_t kerf_node_value_count(const kerf_node *node) {
    return kerf_op_is_transfer(node->op) ? kerf_ops[node->op].inputs : node->input_count;
}

/* Whether its rows come from the step's `inputs`, and not from a link. */
static inline bool kerf_node_is_step_input(const kerf_node *node) {
    return node->op == KERF_OP_RECEIVE && node->graph_input && node->graph_input != KERF_IO_HIDDEN;
}

static inline bool kerf_node_has_cache(const kerf_node *node) {
    return kerf_op_is(node->op, KERF_CLASS_CACHE_WRITE) || kerf_op_is(node->op, KERF_CLASS_ATTENTION);
}

/* Each cache has one such node, which counts for all of its memory. */
static inline bool kerf_node_opens_cache(const kerf_node *node) {
    return kerf_op_is(node->op, KERF_CLASS_CACHE_WRITE) && node->op != KERF_OP_VALUE_WRITE;
}

/* Pair i rotates by the position times frequencies[i], in f32; cosines and sines are multiplied by `gain`. */
typedef struct {
    uint32_t pairs;
    const float *frequencies;
    float gain;
    uint32_t delay; /* positions that are taken off the row's, down to 0 */
    /* If not 0, the gain is also multiplied by 1 + query_scale * log(1 + floor(position / query_period)). */
    float query_scale;
    uint32_t query_period;
    uint32_t row_pairs, column_pairs; /* M-RoPE's: how many follow each axis of an image */
} kerf_rope;

/* One layer's keys and values. */
typedef struct {
    uint32_t heads, head_dim;
    uint32_t group; /* caches with one window share a page table */
    /* At most one is not 0. With a latent, a position holds that and one key of `head_dim`, and no value. With an
       index, it holds an index key after its keys and values. */
    uint32_t latent, index_dim;
} kerf_cache;

/* Whether attention gathers the cache a position at a time, with all of its values together. */
static inline bool kerf_cache_is_gathered(const kerf_cache *cache) { return cache->latent || cache->index_dim; }

/* The values that one position takes. */
static inline size_t kerf_cache_width(const kerf_cache *cache) {
    if (cache->latent) return (size_t)cache->latent + cache->head_dim;
    return (size_t)2 * cache->heads * cache->head_dim + cache->index_dim;
}

/* What one node keeps of each sequence: f32 values, all zero before position 0. */
typedef struct {
    kerf_op op;
    /* What backends size it by. The state is `heads` matrices of `rows` by `columns`. A draft row that waits to be
       applied to it is `replay_values` long. */
    uint32_t heads, rows, columns, replay_values;
    uint32_t grain;          /* output columns that must be computed together */
    uint32_t channels, taps; /* of a convolution */
    /* Of a gated delta rule or a selective scan. */
    uint32_t key_heads, value_heads, key_dim, value_dim;
    bool tiled; /* value head h reads key head h % key_heads, not h / (value_heads / key_heads) */
} kerf_state;

typedef struct {
    const kerf_node *nodes;
    /* Section s is nodes[section_start[s] .. section_start[s + 1]). */
    uint32_t section_start[KERF_SECTION_COUNT + 1];
    uint32_t guest_nodes; /* of graphs joined to this one; they follow the epilogue */
    const kerf_weight *weights;
    const kerf_rope *ropes;
    const kerf_cache *caches;
    const kerf_state *states;
    uint32_t weight_count, rope_count, cache_count, state_count, group_count;
    uint32_t windows[KERF_CACHE_GROUPS]; /* a position sees this many, itself included; 0 for all */

    const char *circuit;            /* its name */
    const struct kerf_toml *source; /* the circuit itself */
    uint32_t layers, vocabulary, max_context;
    const struct kerf_tower *tower; /* NULL unless the graph is one */
    bool circuit_has_draft_head;    /* the checkpoint may still lack its tensors */
    const char *const *defaulted;   /* "key = value" for each dimension that the config left out */
    uint32_t defaulted_count;
    uint64_t digest; /* kerf_graph_digest of the whole model, mixed with which shard this is */
} kerf_graph;

/* Counts the guests' nodes too, since the device that loads the graph runs them. */
static inline uint32_t kerf_graph_node_count(const kerf_graph *graph) {
    return graph->section_start[KERF_SECTION_COUNT] + graph->guest_nodes;
}

/* How many adjacent columns of a node's output are computed together. */
uint32_t kerf_node_grain(const kerf_graph *graph, const kerf_node *node);

/* Whether an elementwise node's operand `a` (0) or `b` (1) is one value that stands for all columns. */
bool kerf_node_broadcasts(const kerf_graph *graph, const kerf_node *node, uint32_t operand);

/* Whether a part of the node's output needs more of that input than the same columns. */
bool kerf_node_reads_whole_row(const kerf_graph *graph, const kerf_node *node, uint32_t input);

/* Of all in the graph that decides the bits. Names and storage order stay out, so both file formats give one digest. */
uint64_t kerf_graph_digest(const kerf_graph *graph);

#define KERF_NO_NODE UINT32_MAX

/* The node of a section that is the output `name`. It is KERF_NO_NODE if there is none, as where another shard has it.
 */
static inline uint32_t kerf_graph_output(const kerf_graph *graph, kerf_section section, kerf_io name) {
    for (uint32_t i = graph->section_start[section + 1]; i-- > graph->section_start[section];)
        if (graph->nodes[i].graph_output == name) return i;
    return KERF_NO_NODE;
}

typedef struct {
    const char *circuit_path; /* a user's circuit, tried before the shipped ones; or NULL */
    const char *quant;        /* a type for the matrices and tables; or NULL */
    uint32_t context;         /* the explicit context, or 0 */
    const kerf_observer *observer;
    const struct kerf_head *head; /* if not NULL, the graph is an encoder with this head: see encoder.h */
    bool is_tower;                /* the graph is the model's vision tower: see tower.h */
    bool keeps_column_order;      /* act-order matrices are floats, with their columns as the file has them */
} kerf_graph_options;

/* The graph lives in `arena`, and points into the checkpoint. It has no quantize nodes. */
kerf_status kerf_graph_build(kerf_graph *out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                             const kerf_graph_options *options, kerf_error *err);

/* The graph for one backend: each matmul reads a quantize node, in the format that the arithmetic gives its weight's
   type. Matmuls that read one value in one format share that node, which directly follows the value's. */
kerf_status kerf_graph_lower(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph,
                             const kerf_arithmetic *arithmetic, kerf_error *err);

#endif
