/* What a matmul on Hopper's FP8 tensor cores needs besides: kernels/e4m3_rows.cuh rounds its input. */
#include "device/cuda/emit/emit.h"

enum {
    HELD_SHARE = 3,    /* held rows take at most this fraction of the ring's memory */
    OVERHANG = 128,    /* wgmma reads 8 rows, however many are held */
    PIECE = 16,        /* columns */
    PIECE_LIMIT = 8,   /* in a thread's registers */
    TOKEN_LIMIT = 256, /* of a tile, whose scales are all fetched */
    BLOCK = 128,       /* columns */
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

static bool has_block_scales(const kerf_weight *matrix) { return matrix->type == KERF_FP8 && matrix->has_block_scales; }

static uint32_t row_scale_bytes(const kerf_weight *matrix) {
    return (has_block_scales(matrix) ? matrix->cols / BLOCK : 1) * (uint32_t)sizeof(float);
}

kerf_status kerf_cuda_check_fp8(const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    const kerf_weight *first = shape_of(plan, group).matrix;
    for (uint32_t i = 0; first && i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        if (!kerf_op_is_matmul(node->op)) continue;
        const kerf_weight *own = &plan->graph->weights[node->weights[0]];
        if ((own->type == KERF_FP8) != (first->type == KERF_FP8) || has_block_scales(own) != has_block_scales(first))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "FP8 weights share no launch with others, as at '%s'", node->id);
    }
    return KERF_OK;
}

/* Each row's codes, and then the rows' scales. */
size_t kerf_cuda_e4m3_scratch_bytes(const kerf_plan *plan, const kerf_group *group) {
    const matmul_shape s = shape_of(plan, group);
    if (!s.matrix || s.matrix->type != KERF_FP8) return 0;
    return (size_t)s.rows * s.matrix->cols + kerf_round_up(s.rows, TOKEN_LIMIT) * row_scale_bytes(s.matrix);
}

/* A launch with `held_rows` always holds them, and has room for them as bf16, which a prologue leaves there. */
uint32_t kerf_cuda_e4m3_held_bytes(const kerf_cuda_emission *e) {
    const matmul_shape s = shape_at(e->plan, e->chains.items->source);
    if (e->held_rows) return s.rows * s.matrix->cols * (uint32_t)sizeof(uint16_t);
    if (!s.is_dense || s.rows > KERF_CUDA_E4M3_HELD_LIMIT) return 0;
    const uint32_t bytes = s.rows * (s.matrix->cols + row_scale_bytes(s.matrix)) + OVERHANG;
    return bytes <= e->variant->ring_kib * 1024 / HELD_SHARE ? bytes : 0;
}

uint32_t kerf_cuda_e4m3_scale_bytes(const kerf_cuda_emission *e) {
    const bool has_some = e->variant->is_e4m3 && has_block_scales(kerf_cuda_weight_of(e, e->chains.items->source)) &&
                          !kerf_cuda_e4m3_held_bytes(e);
    return has_some ? (uint32_t)(kerf_round_up(e->variant->tokens, 8) * sizeof(float)) : 0;
}

static bool has_only_row_scaled_readers(const kerf_graph *graph, uint32_t index) {
    for (const kerf_node *node = graph->nodes + index + 1; node < graph->nodes + kerf_graph_node_count(graph); node++)
        for (uint32_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i] != index) continue;
            const kerf_weight *matrix = node->op == KERF_OP_LINEAR ? &graph->weights[node->weights[0]] : NULL;
            if (!matrix || matrix->type != KERF_FP8 || has_block_scales(matrix)) return false;
        }
    return !graph->nodes[index].graph_output;
}

/* A norm that is launched with only its quantize sees a whole row, so it saves the matmuls a pass over their input. */
bool kerf_cuda_has_codes(const kerf_cuda_emission *e, uint32_t index) {
    const kerf_plan *plan = e->plan;
    const kerf_node *node = &plan->graph->nodes[index];
    if (!e->cuda->hopper || plan->max_rows <= KERF_CUDA_E4M3_HELD_LIMIT || node->op != KERF_OP_QUANTIZE ||
        node->width % BLOCK || kerf_node_headroom(node) > 1)
        return false;
    const kerf_node *norm = &plan->graph->nodes[node->inputs[0]];
    if (!kerf_op_is(norm->op, KERF_CLASS_NORM) || kerf_node_grain(plan->graph, norm) != node->width) return false;
    for (const kerf_group *group = e->group + 1; group-- > plan->groups;)
        if (group->node_count == 2 && group->nodes[1] == index)
            return group->nodes[0] == node->inputs[0] && has_only_row_scaled_readers(plan->graph, index);
    return false;
}

/* A warp rounds a short row alone, if there are rows for all. */
void kerf_cuda_define_e4m3(kerf_cuda_emission *e) {
    kerf_buffer_printf(&e->constants, "#define E4M3 %d\n", e->variant->is_e4m3);
    if (!e->variant->is_e4m3) return;
    const matmul_shape s = shape_at(e->plan, e->chains.items->source);
    const bool holds = kerf_cuda_e4m3_held_bytes(e) > 0, is_rounded = kerf_cuda_has_codes(e, e->chains.items->input);
    const size_t share = holds ? s.rows : is_rounded ? 1 : kerf_div_up(s.rows, KERF_CUDA_USUAL_CORES);
    const uint32_t warps = e->variant->warps, row_pieces = s.matrix->cols / PIECE;
    const uint32_t teams = share >= warps && row_pieces <= 32 * PIECE_LIMIT / 2 ? warps : 1;
    const size_t pieces = kerf_div_up(row_pieces, (size_t)warps / teams * 32);
    uint32_t at_once = 1;
    while ((size_t)at_once * teams < share && 2 * pieces * at_once <= PIECE_LIMIT) at_once *= 2;
    kerf_buffer_printf(
        &e->constants,
        "#define HELD_ROWS %u\n#define ROW_INPUTS %u\n#define ROUNDING_TEAMS %u\n#define ROWS_AT_ONCE %u\n",
        holds ? s.rows : 0, s.row_inputs, teams, at_once);
    kerf_buffer_printf(&e->constants, "#define BLOCK_SCALES %d\n#define SCALE_BYTES %u\n", has_block_scales(s.matrix),
                       kerf_cuda_e4m3_scale_bytes(e));
    kerf_buffer_printf(&e->constants, "#define IS_ROUNDED %d\n", is_rounded);
    kerf_cuda_args *args = &e->launch->args;
    args->codes = is_rounded ? args->chains[0].in.address
                             : e->gpu->arenas[e->plan->section].address + e->plan->scratch[e->group - e->plan->groups];
    args->code_scales = args->codes + (size_t)s.rows * s.matrix->cols;
    args->arrivals = e->cuda->arrivals.address;
}
