/* A tile op is one node of a fused group, applied to a tile: some rows by some columns of its output. */
#ifndef KERF_DEVICE_CPU_EMIT_TILE_OP_H
#define KERF_DEVICE_CPU_EMIT_TILE_OP_H

#include "device/cpu/emit/emit.h"

/* A value is in the section's arena or, if it never leaves its group, just its tile is in the thread's scratch. */
typedef struct {
    size_t offset, stride;
    size_t block_bytes; /* of 32 columns; 0 for a value that is read whole */
    bool in_scratch;
} kerf_operand;

/* Weights streaming by push all else out of the caches, so this holds all that it needs in adjacent lines. */
typedef struct {
    kerf_op op;
    kerf_format format;
    kerf_operand in[KERF_NODE_INPUTS], out;
    uint32_t grain; /* a tile starts at a multiple of this many columns */
    float eps, scale;
    uint32_t pairs; /* that a rope rotates */
    uint32_t cache;
    bool is_binary;
    kerf_broadcast broadcast;
    const float *gain, *bias; /* its first and second weight, where they are vectors */
    kerf_matmul_fn matmul;
    kerf_matrix matrix;
    uint32_t cols;
    size_t head_bytes; /* of one head's input, in a head_linear */
    const kerf_node *node;
} kerf_tile_op;

typedef struct {
    const kerf_cpu *cpu;
    const kerf_cpu_kernel *kernel;
    uint8_t *arena, *scratch;
    uint32_t row, rows, column, columns;
    uint32_t scratch_row; /* where `row` lies in a matmul's output in the scratch */
} kerf_tile;

/* The tile's part of one row of a value. */
static inline void *kerf_operand_at(const kerf_operand *operand, const kerf_tile *tile, uint32_t row) {
    if (operand->in_scratch)
        return tile->scratch + operand->offset + (row - tile->row + tile->scratch_row) * operand->stride;
    return tile->arena + operand->offset + row * operand->stride + tile->column / KERF_Q8_BLOCK * operand->block_bytes;
}

/* Where a value is in the arena. A reader of the `whole_row` gets it from column 0, whatever its tile. */
kerf_operand kerf_stored_operand(const kerf_plan *plan, uint32_t node, bool whole_row);

/* A node's tile op, less its operands. */
kerf_tile_op kerf_tile_op_of(const kerf_cpu *cpu, const kerf_node *node, const kerf_cpu_kernel *kernel);

/* Runs the matmuls among `ops` on the whole tile, and then the rest a row at a time. The first
   KERF_MATMUL_SCRATCH bytes of the scratch are the matmuls' own. */
void kerf_tile_ops_run(const kerf_tile_op *ops, size_t count, const kerf_tile *tile);

/* encoder.c. The tile's part of one row of a pool node. */
void kerf_pool_row(float *y, const kerf_tile *tile, const kerf_node *node, uint32_t row);

/* route.c. One row of a route node. `factors` may be NULL. */
void kerf_route_row(float *route, const float *logits, const float *factors, const kerf_node *node);

/* Likewise of a sigmoid_route. */
void kerf_sigmoid_route_row(float *route, const float *logits, const float *biases, const kerf_node *node);

/* The first `n` values of an expert_sum node's row, or of its columns from where `x` is advanced to. */
void kerf_expert_sum_row(float *y, const float *x, const float *route, size_t n, const kerf_node *node,
                         const kerf_row_kernels *kernels);

/* streams.c. `n` columns of a repeat node from `column`, and of a mean node from where `x` is advanced to. */
void kerf_repeat_row(float *y, const float *x, size_t column, size_t n, size_t run, size_t count);
void kerf_mean_row(float *y, const float *x, size_t n, size_t width, size_t count);

#endif
