/* What a matmul on Hopper's FP8 tensor cores needs besides: kernels/e4m3_rows.cuh rounds its input. */
#include "device/cuda/emit/emit.h"

enum {
    HELD_LIMIT = 8,    /* rows */
    HELD_SHARE = 3,    /* they take at most this fraction of the ring's memory */
    OVERHANG = 128,    /* wgmma reads 8 rows, however many are held */
    PIECE = 16,        /* columns */
    PIECE_LIMIT = 8,   /* in a thread's registers */
    TOKEN_LIMIT = 256, /* of a tile, whose scales are all fetched */
};

static const kerf_weight *matrix_of(const kerf_plan *plan, const kerf_group *group) {
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        if (node->op == KERF_OP_LINEAR) return &plan->graph->weights[node->weights[0]];
    }
    return NULL;
}

/* Each row's codes, and then the rows' scales. */
size_t kerf_cuda_e4m3_scratch_bytes(const kerf_plan *plan, const kerf_group *group) {
    const kerf_weight *matrix = matrix_of(plan, group);
    if (!matrix || matrix->type != KERF_FP8) return 0;
    return (size_t)plan->max_rows * matrix->cols + kerf_round_up(plan->max_rows, TOKEN_LIMIT) * sizeof(float);
}

uint32_t kerf_cuda_e4m3_held_bytes(const kerf_cuda_emission *e) {
    const uint32_t rows = e->plan->max_rows, cols = matrix_of(e->plan, e->group)->cols, bytes = rows * cols + OVERHANG;
    if (e->held_rows) return cols * (uint32_t)sizeof(uint16_t); /* a prologue's row is rounded where it lies */
    return rows <= HELD_LIMIT && bytes <= e->variant->ring_kib * 1024 / HELD_SHARE ? bytes : 0;
}

void kerf_cuda_define_e4m3(kerf_cuda_emission *e) {
    const uint32_t rows = e->plan->max_rows, cols = matrix_of(e->plan, e->group)->cols;
    const bool holds = kerf_cuda_e4m3_held_bytes(e) > 0;
    const size_t pieces = kerf_div_up(cols / PIECE, (size_t)e->variant->warps * 32);
    const size_t share = holds ? rows : kerf_div_up(rows, KERF_CUDA_USUAL_CORES);
    uint32_t at_once = 1;
    while (at_once < share && 2 * pieces * at_once <= PIECE_LIMIT) at_once *= 2;
    kerf_buffer_printf(&e->constants, "#define E4M3 1\n#define HELD_ROWS %u\n#define ROWS_AT_ONCE %u\n",
                       holds ? rows : 0, at_once);
    kerf_cuda_args *args = &e->launch->args;
    args->codes = e->gpu->arenas[e->plan->section].address + e->plan->scratch[e->group - e->plan->groups];
    args->code_scales = args->codes + (size_t)rows * cols;
    args->arrivals = e->cuda->arrivals.address;
}
