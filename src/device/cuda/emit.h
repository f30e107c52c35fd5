/* Emitters: each turns a group into a kernel's constants, its grid and its arguments. */
#ifndef KERF_DEVICE_CUDA_EMIT_H
#define KERF_DEVICE_CUDA_EMIT_H

#include "device/cuda/siblings.h"

/* A value's way through a group: a source, perhaps one pointwise op or rope, and perhaps a quantize or a cache write.
 */
typedef struct {
    const kerf_node *first, *last;
    const kerf_node *source;  /* NULL if the chain starts from a stored value */
    const kerf_node *partner; /* the up product, where `source` is the gate */
    const kerf_node *middle;  /* or NULL */
    uint32_t input;           /* the node that `first` reads, if any. It may be where an earlier chain ends. */
    bool swapped;             /* the chain's value is the middle's second input */
    uint32_t operand;         /* the middle's other input, if it has one from outside the group */
} kerf_cuda_chain;

typedef struct {
    kerf_gpu *gpu;
    const kerf_cuda *cuda; /* the same device */
    const kerf_plan *plan;
    const kerf_group *group;
    const kerf_cuda_variant *variant;
    kerf_cuda_chain chains[KERF_CUDA_CHAINS];
    uint32_t chain_count;
    kerf_buffer constants;
    kerf_cuda_launch *launch;
} kerf_cuda_emission;

/* Fills `chains`, and their arguments in the launch. Fails if the group is no set of chains. */
kerf_status kerf_cuda_find_chains(kerf_cuda_emission *e, const kerf_group *group, kerf_error *err);

/* Such a sink takes 32 neighbouring values from a warp at once. */
bool kerf_cuda_writes_codes(const kerf_cuda_emission *e, const kerf_cuda_chain *chain);

/* Both append a C++ type to the constants. */
void kerf_cuda_print_middle(kerf_cuda_emission *e, const kerf_cuda_chain *chain);
void kerf_cuda_print_sink(kerf_cuda_emission *e, const kerf_cuda_chain *chain);

/* Appends the constants MIDDLE and SINK. */
void kerf_cuda_define_ending(kerf_cuda_emission *e, const kerf_cuda_chain *chain);

/* kernels/ring.cuh has the layout. */
typedef struct {
    uint32_t units, stage_units, stages, stage_bytes, panel_bytes, shared_bytes;
} kerf_cuda_ring;

/* Sizes the variant's ring for a matrix whose units have at most `unit_bytes`, and appends its constants. */
kerf_cuda_ring kerf_cuda_print_ring(kerf_cuda_emission *e, const kerf_weight *matrix, size_t unit_bytes);

kerf_status kerf_cuda_emit_rows(kerf_cuda_emission *e, kerf_error *err);
kerf_status kerf_cuda_emit_products(kerf_cuda_emission *e, kerf_error *err);
kerf_status kerf_cuda_emit_route(kerf_cuda_emission *e, kerf_error *err);
kerf_status kerf_cuda_emit_experts(kerf_cuda_emission *e, kerf_error *err);
kerf_status kerf_cuda_emit_state(kerf_cuda_emission *e, kerf_error *err);
kerf_status kerf_cuda_emit_attention(kerf_cuda_emission *e, kerf_error *err);

static inline const kerf_weight *kerf_cuda_weight_of(const kerf_cuda_emission *e, const kerf_node *node) {
    return &e->plan->graph->weights[node->weights[0]];
}

#endif
