/* LoRA in a graph. An adapter adds scale * B(Ax) to what some linear nodes give for x. A graph's linear nodes are
   numbered in their order, and an adapter has its factors under those numbers. */
#ifndef KERF_CIRCUIT_LORA_H
#define KERF_CIRCUIT_LORA_H

#include "circuit/graph.h"

enum { KERF_LORA_RANK_LIMIT = 1024 };
enum { KERF_LORA_GRAIN = 64 }; /* each linear node's part of a lora_expand node is padded to a multiple of this */

/* What an adapter's files hold for one of the model's matrices. */
typedef struct {
    const char *target;       /* the matrix's name, in a model of the adapter's format */
    const kerf_tensor *a, *b; /* {rank, columns} and {rows, rank} */
    const kerf_tensor *copy;  /* the matrix itself, if it was saved too; or NULL */
    float scale;
} kerf_lora_pair;

typedef struct {
    kerf_checkpoint *files;
    kerf_lora_pair *pairs; /* sorted by target */
    size_t pair_count;
} kerf_lora;

/* One linear node's part of an adapter, as f32 matrices. `a` has no rows if the adapter leaves the node alone. */
typedef struct {
    kerf_weight a, b;
    float scale;
} kerf_lora_factors;

uint32_t kerf_graph_linear_count(const kerf_graph *graph);

/* The graph with a lora node after each linear node, which that node's readers read in its place. In an arithmetic
   whose matmuls add LoRA, it has a lora_shrink and a lora_expand node before each run of linear nodes with one input.
 */
kerf_status kerf_graph_add_lora(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph,
                                const kerf_arithmetic *arithmetic, kerf_error *err);

static inline bool kerf_node_adds_lora(const kerf_node *node) {
    return node->op == KERF_OP_LINEAR && node->input_count > 1;
}

/* Lets the device that loads `host` run `variant` too, which has the same weights, caches and states. Both are lowered.
   The host's nodes get the variant's, past its own sections, and the variant then points into them. */
kerf_status kerf_graph_join_variant(kerf_graph *variant, kerf_graph *host, kerf_arena *arena, kerf_error *err);

/* Gives the factors of each linear node of `graph`, which was built from `base`; the two may differ in format. It fails
   unless the whole adapter applies. Without `has_base_values`, the weights in use are not those in base's files. */
kerf_status kerf_lora_bind(kerf_lora_factors **out, kerf_arena *arena, const kerf_lora *lora, const kerf_graph *graph,
                           const kerf_checkpoint *base, bool has_base_values, kerf_error *err);

/* Whether it has factors for the model's vision tower, which are not applied. Training on text leaves each B at zero,
   and those do not count. */
kerf_status kerf_lora_changes_tower(bool *out, const kerf_lora *lora, const kerf_graph *graph, kerf_error *err);

#endif
