/* CUDA's emitters. Each says which groups it can run, and turns one into a kernel's constants, grid and arguments. */
#ifndef KERF_DEVICE_CUDA_EMIT_EMIT_H
#define KERF_DEVICE_CUDA_EMIT_EMIT_H

#include "device/cuda/siblings.h"
#include "device/gpu/chain.h"

typedef struct {
    kerf_gpu *gpu;
    const kerf_cuda *cuda; /* the same device */
    const kerf_plan *plan;
    const kerf_group *group;
    const kerf_cuda_variant *variant;
    kerf_chains prologue, chains;
    uint32_t held_rows;   /* inputs of a matmul that each block holds whole in shared memory */
    uint32_t wide_chains; /* the first so many matmuls keep two panels in a narrow variant */
    kerf_buffer constants;
    kerf_cuda_launch *launch;
} kerf_cuda_emission;

/* A group that the fuser asks about. `form` is that of its kernel family's first variant. */
typedef struct {
    const kerf_plan *plan;
    const kerf_group *group;
    kerf_chains prologue, chains;
    kerf_cuda_form form;
} kerf_cuda_candidate;

typedef struct {
    const char *name; /* in rule files */
    kerf_status (*check)(const kerf_cuda_candidate *c, kerf_error *err);
    kerf_status (*emit)(kerf_cuda_emission *e, kerf_error *err);
    bool takes_prologue; /* the nodes before a matmul or attention, which each block runs for itself */
} kerf_cuda_emitter;

extern const kerf_cuda_emitter kerf_cuda_rowwise, kerf_cuda_matmuls, kerf_cuda_route, kerf_cuda_experts,
    kerf_cuda_expert_row, kerf_cuda_state, kerf_cuda_attention, kerf_cuda_gathered;
extern const kerf_cuda_emitter kerf_cuda_self_attention, kerf_cuda_pool, kerf_cuda_lora;

/* Both append a C++ type to the constants. */
void kerf_cuda_print_epilogue_op(kerf_cuda_emission *e, const kerf_chain *chain);
void kerf_cuda_print_store(kerf_cuda_emission *e, const kerf_chain *chain);

/* Appends the constants EPILOGUE_OP and STORE. */
void kerf_cuda_define_epilogue(kerf_cuda_emission *e, const kerf_chain *chain);

/* rows.c. A prologue that makes the input of the candidate's matmuls. Printing appends held_row.cuh's constants. */
kerf_status kerf_cuda_check_held_row(const kerf_cuda_candidate *c, kerf_error *err);
void kerf_cuda_print_held_row(kerf_cuda_emission *e);

/* rows.c. Likewise for a prologue that makes attention's queries and keys, and for heads.cuh. */
kerf_status kerf_cuda_check_heads(const kerf_cuda_candidate *c, kerf_error *err);
void kerf_cuda_print_heads(kerf_cuda_emission *e, uint32_t warps);

/* Fails if the KV cache has codes, and `dims` values are not whole blocks of them. */
kerf_status kerf_cuda_check_codes(const kerf_plan *plan, uint32_t dims, kerf_error *err);

/* Attention's grids. In the first, each row has `teams` of blocks, which share their work while a core has no more than
   `resident`, and a row's partials of one tile take `tile_bytes`. In the second, a row block has `teams`, and a row has
   `heads` queries for each, of which a block takes `queries`. */
void kerf_cuda_share_rows(kerf_cuda_emission *e, uint32_t teams, uint32_t resident, size_t tile_bytes);
/* After that, for a launch whose work grows with depth: lets a step whose rows differ much have more blocks. */
void kerf_cuda_allow_skew(kerf_cuda_emission *e);
void kerf_cuda_shape_row_blocks(kerf_cuda_emission *e, uint32_t teams, uint32_t heads, uint32_t queries);

/* Appends a matmul's constants ADAPTED and SHARES_LORA_INPUT, and sets their argument. */
void kerf_cuda_define_adapted(kerf_cuda_emission *e);

/* prefetch.c. A matmul of one row may be paced, as kernels/ring.cuh says, and then calls prefetch_later_weights. */
bool kerf_cuda_is_paced(const kerf_cuda_emission *e);
void kerf_cuda_add_prefetches(kerf_cuda_emission *e);

/* kernels/ring.cuh has the layout. */
typedef struct {
    uint32_t units, stage_units, stages, stage_bytes, panel_bytes, shared_bytes;
} kerf_cuda_ring;

/* Sizes the variant's ring for the launch's matrices, which have the columns of this one, and appends its constants. */
kerf_cuda_ring kerf_cuda_print_ring(kerf_cuda_emission *e, const kerf_weight *matrix);

/* Appends the C++ type by which the variant reads a matrix of this type. */
void kerf_cuda_print_panel(kerf_cuda_emission *e, kerf_dtype type);

/* Fails if only some of the group's matrices are FP8, or have block scales. */
kerf_status kerf_cuda_check_fp8(const kerf_plan *plan, const kerf_group *group, kerf_error *err);

/* The blocks of a variant that `is_e4m3` may hold a few rounded rows after their ring, in so many bytes. Defining E4M3
   appends any variant's constants for it, and sets its arguments. */
enum { KERF_CUDA_E4M3_HELD_LIMIT = 8 };
uint32_t kerf_cuda_e4m3_held_bytes(const kerf_cuda_emission *e);
void kerf_cuda_define_e4m3(kerf_cuda_emission *e);

/* Whether a node's place in the arena has its E4M3 codes and then their scale, in place of its bf16 values. */
bool kerf_cuda_has_codes(const kerf_cuda_emission *e, uint32_t node);

/* The bytes of the tokens' scales that a stage has for each of its units; mostly 0. */
uint32_t kerf_cuda_e4m3_scale_bytes(const kerf_cuda_emission *e);

static inline const kerf_weight *kerf_cuda_weight_of(const kerf_cuda_emission *e, const kerf_node *node) {
    return &e->plan->graph->weights[node->weights[0]];
}

#endif
