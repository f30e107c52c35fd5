/* What a matmul on Hopper's FP8 tensor cores needs besides: kernels/e4m3_rows.cuh rounds its input. */
#include "device/cuda/emit/emit.h"

enum {
    HELD_SHARE = 3,    /* held rows take at most this fraction of the ring's memory */
    OVERHANG = 128,    /* wgmma reads 8 rows, however many are held */
    PIECE = 16,        /* columns */
    PIECE_LIMIT = 8,   /* in a thread's registers */
    TOKEN_LIMIT = 256, /* of a tile, whose scales are all fetched */
};

/* A matmul's matrix, and the inputs in one row of a step and in all of them. */
typedef struct {
    const kerf_weight *matrix;
    uint32_t row_inputs, rows;
    bool is_dense;
} matmul_shape;

static matmul_shape shape_at(const kerf_plan *plan, const kerf_node *matmul) {
    const kerf_weight *matrix = &plan->graph->weights[matmul->weights[0]];
    const uint32_t inputs = plan->graph->nodes[matmul->inputs[0]].width / matrix->cols;
    return (matmul_shape){matrix, inputs, plan->max_rows * inputs, matmul->op == KERF_OP_LINEAR};
}

/* Of the group's first matmul; all zero if it has none. */
static matmul_shape shape_of(const kerf_plan *plan, const kerf_group *group) {
    for (uint32_t i = 0; i < group->node_count; i++)
        if (kerf_op_is_matmul(kerf_group_node(plan, group, i)->op))
            return shape_at(plan, kerf_group_node(plan, group, i));
    return (matmul_shape){0};
}

kerf_status kerf_cuda_check_fp8(const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    const kerf_weight *first = shape_of(plan, group).matrix;
    for (uint32_t i = 0; first && i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        if (kerf_op_is_matmul(node->op) &&
            (plan->graph->weights[node->weights[0]].type == KERF_FP8) != (first->type == KERF_FP8))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "FP8 weights share no launch with others, as at '%s'", node->id);
    }
    return KERF_OK;
}

/* Each row's codes, and then the rows' scales. */
size_t kerf_cuda_e4m3_scratch_bytes(const kerf_plan *plan, const kerf_group *group) {
    const matmul_shape s = shape_of(plan, group);
    if (!s.matrix || s.matrix->type != KERF_FP8) return 0;
    return (size_t)s.rows * s.matrix->cols + kerf_round_up(s.rows, TOKEN_LIMIT) * sizeof(float);
}

/* A launch with `held_rows` always holds them, and has room for them as bf16, which a prologue leaves there. */
uint32_t kerf_cuda_e4m3_held_bytes(const kerf_cuda_emission *e) {
    const matmul_shape s = shape_at(e->plan, e->chains.items->source);
    if (e->held_rows) return s.rows * s.matrix->cols * (uint32_t)sizeof(uint16_t);
    if (!s.is_dense || s.rows > KERF_CUDA_E4M3_HELD_LIMIT) return 0;
    const uint32_t bytes = s.rows * s.matrix->cols + OVERHANG;
    return bytes <= e->variant->ring_kib * 1024 / HELD_SHARE ? bytes : 0;
}

/* A warp rounds a short row alone, if there are rows for all. */
void kerf_cuda_define_e4m3(kerf_cuda_emission *e) {
    kerf_buffer_printf(&e->constants, "#define E4M3 %d\n", e->variant->is_e4m3);
    if (!e->variant->is_e4m3) return;
    const matmul_shape s = shape_at(e->plan, e->chains.items->source);
    const bool holds = kerf_cuda_e4m3_held_bytes(e) > 0;
    const size_t share = holds ? s.rows : kerf_div_up(s.rows, KERF_CUDA_USUAL_CORES);
    const uint32_t warps = e->variant->warps, row_pieces = s.matrix->cols / PIECE;
    const uint32_t teams = share >= warps && row_pieces <= 32 * PIECE_LIMIT / 2 ? warps : 1;
    const size_t pieces = kerf_div_up(row_pieces, (size_t)warps / teams * 32);
    uint32_t at_once = 1;
    while ((size_t)at_once * teams < share && 2 * pieces * at_once <= PIECE_LIMIT) at_once *= 2;
    kerf_buffer_printf(
        &e->constants,
        "#define HELD_ROWS %u\n#define ROW_INPUTS %u\n#define ROUNDING_TEAMS %u\n#define ROWS_AT_ONCE %u\n",
        holds ? s.rows : 0, s.row_inputs, teams, at_once);
    kerf_cuda_args *args = &e->launch->args;
    args->codes = e->gpu->arenas[e->plan->section].address + e->plan->scratch[e->group - e->plan->groups];
    args->code_scales = args->codes + (size_t)s.rows * s.matrix->cols;
    args->arrivals = e->cuda->arrivals.address;
}
