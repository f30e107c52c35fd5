/* A stage is one node of a fused group, applied to a tile: some rows by some columns of its output. */
#ifndef KERF_DEVICE_CPU_STAGES_H
#define KERF_DEVICE_CPU_STAGES_H

#include "device/cpu/cpu.h"

/* A value is in the section's arena or, if it never leaves its group, just its tile is in the thread's scratch. */
typedef struct {
    size_t offset, stride;
    size_t span_bytes; /* of 32 columns; 0 for a value that is read whole */
    bool in_scratch;
} kerf_operand;

/* Weights streaming by push all else out of the caches, so a stage holds all that it needs in adjacent lines. */
typedef struct {
    kerf_op op;
    kerf_format format;
    kerf_operand in[KERF_NODE_INPUTS], out;
    uint32_t grain; /* a tile starts at a multiple of this many columns */
    float number;   /* the eps or the scale */
    uint32_t pairs; /* that a rope turns */
    uint32_t cache;
    bool one_factor;
    const float *gain, *bias;
    kerf_product_fn product;
    kerf_matrix matrix;
    uint32_t cols;
    const kerf_node *node;
} kerf_stage;

typedef struct {
    const kerf_cpu *cpu;
    const kerf_cpu_kernel *kernel;
    uint8_t *arena, *scratch;
    uint32_t row, rows, column, columns;
    uint32_t scratch_row; /* where `row` lies in a product's output in the scratch */
} kerf_tile;

/* Whether a node's gain or gate is one value for the whole row. */
bool kerf_has_one_factor(const kerf_graph *graph, const kerf_node *node);

/* The tile's part of one row of a value. */
static inline void *kerf_operand_at(const kerf_operand *operand, const kerf_tile *tile, uint32_t row) {
    if (operand->in_scratch)
        return tile->scratch + operand->offset + (row - tile->row + tile->scratch_row) * operand->stride;
    return tile->arena + operand->offset + row * operand->stride + tile->column / KERF_SPAN * operand->span_bytes;
}

/* A node's stage, less its operands. */
kerf_stage kerf_stage_of(const kerf_cpu *cpu, const kerf_node *node, const kerf_cpu_kernel *kernel);

/* Runs the products among `stages` on the whole tile, and then the rest a row at a time. The first
   KERF_PRODUCT_SCRATCH bytes of the scratch are the products' own. */
void kerf_stages_run(const kerf_stage *stages, size_t count, const kerf_tile *tile);

#endif
