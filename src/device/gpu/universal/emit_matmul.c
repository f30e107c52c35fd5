/* The grids of matmuls. */
#include "device/gpu/universal/emit.h"

enum {
    ROUND_BYTES = 24 << 10,    /* of a tiled matmul's weights and inputs in shared memory */
    RING_SLOT_BYTES = 7 << 10, /* with two larger ones a team, a core would hold only one block */
    RING_LONG_COLUMNS = 8192,
    LISTED_ROWS = 512, /* as in choices.h */
};

/* A head's matrix may have one panel, and wgmma takes them in pairs. */
static const kerf_universal_variant one_panel = {.form = KERF_MATMUL_MMA, .tokens = 64, .panels = 1};

/* The parts of 32 columns that a round of the tiled matmul takes. */
static uint32_t round_depth(kerf_dtype type, uint32_t panels, uint32_t tokens) {
    const kerf_arithmetic *arithmetic = &kerf_universal_gpu_arithmetic;
    const size_t piece = kerf_dtype_is_quantized(type) ? 48 : kerf_dtype_row_bytes(type, TILE);
    const size_t input = arithmetic->row_bytes(arithmetic->input_format(type), TILE);
    uint32_t depth = 8;
    while (depth * (panels * TILE * piece + tokens * input) > ROUND_BYTES) depth /= 2;
    return depth;
}

/* Each of these returns the kernel's DEPTH, and sets the shared memory that its launch gets. */
static uint32_t use_ring(emission *e, kerf_dtype type) {
    const kerf_arithmetic *arithmetic = &kerf_universal_gpu_arithmetic;
    const uint32_t depth = kerf_dtypes[type].bits > 8 ? 2 : 8, columns = depth * TILE;
    const size_t slot_bytes = arithmetic->weights.offset(&(kerf_weight){.type = type, .cols = columns}, TILE);
    const size_t input_bytes =
        arithmetic->row_bytes(arithmetic->input_format(type), (uint32_t)kerf_round_up(e->args->columns, columns));
    /* A gated pair has blocks enough. Long rows have few, and take a third slot while the block before still runs. */
    const bool is_long = e->args->columns > RING_LONG_COLUMNS && !e->args->top_k && kerf_dtype_is_quantized(type);
    const size_t stages = slot_bytes > RING_SLOT_BYTES || e->chain->up ? 1 : is_long ? 3 : 2;
    e->shared_bytes = (uint32_t)(KERF_GRID_THREADS / TILE * stages * slot_bytes + input_bytes);
    define(e, "SLOT_BYTES", slot_bytes), define(e, "STAGES", stages);
    return depth;
}

static uint32_t use_stages(emission *e, bool is_wgmma, uint32_t panels, uint32_t tokens) {
    const uint32_t depth = is_wgmma ? tokens / 16 : KERF_MIN(16 / panels, 512 / tokens);
    const uint32_t input_chunks = is_wgmma ? (3 * depth + 2) * (tokens + 2) : tokens * (3 * depth + 1);
    const uint32_t stage_bytes = panels * depth * TILE * 42 + input_chunks * 16; /* the kernel checks it */
    e->shared_bytes = KERF_MAX(2 * stage_bytes, panels * tokens * (TILE + 1) * (uint32_t)sizeof(float));
    define(e, "STAGE_BYTES", stage_bytes);
    return depth;
}

static uint32_t use_form(emission *e, const kerf_universal_variant *v, kerf_dtype type, uint32_t panels) {
    switch (v->form) {
    case KERF_MATMUL_SPLIT: return v->tokens > 1 ? 1 : kerf_dtypes[type].bits > 8 ? 2 : 4;
    case KERF_MATMUL_RING: return use_ring(e, type);
    case KERF_MATMUL_COOPERATIVE: return 4;
    case KERF_MATMUL_MMA:
    case KERF_MATMUL_WGMMA: return use_stages(e, v->form == KERF_MATMUL_WGMMA, panels, v->tokens);
    default: return v->is_reference ? 1 : round_depth(type, panels, v->tokens);
    }
}

kerf_status kerf_grid_emit_matmul(emission *e, const kerf_launch *pick, kerf_error *err) {
    const kerf_universal_variant *v = kerf_universal_picked(&e->self->gpu.device, pick);
    if (!v) return kerf_fail(err, KERF_E_DEVICE, "this device cannot run the kernel picked for '%s'", pick->problem.op);
    const kerf_node *source = e->source, *up = e->chain->up, *input = &e->graph->nodes[source->inputs[0]];
    const kerf_weight *matrix = &e->graph->weights[source->weights[0]];
    const bool by_head = source->op == KERF_OP_HEAD_LINEAR, rotates = kerf_chain_rotates(e->chain);
    if (by_head && v->form == KERF_MATMUL_WGMMA) v = &one_panel;
    const uint32_t panels = KERF_MAX(by_head ? 1 : v->panels, up || rotates ? 2 : 1), rows = e->plan->max_rows;
    struct kerf_grid_args *args = e->args;
    args->width = kerf_weight_rows_each(matrix), args->unit = source->params.head_dim;
    if (input->width > matrix->cols)
        args->offset = (uint32_t)kerf_universal_gpu_arithmetic.row_bytes(input->format, matrix->cols);
    if (up) kerf_grid_bind_weights(args->weights + 2, e, up);
    kerf_grid_use_store(e);
    args->columns = matrix->cols;
    kerf_universal_define_type(&e->constants, matrix->type);
    define_flag(e, "ROTATES", rotates);
    define(e, "TOKENS", v->tokens), define(e, "PANELS", panels);
    const uint32_t depth = use_form(e, v, matrix->type, panels);
    define(e, "DEPTH", depth), define_flag(e, "RAGGED", kerf_div_up(matrix->cols, TILE) % depth);
    define(e, "BIASED", (source->weight_count > 1) + 2 * (up && up->weight_count > 1));
    define_flag(e, "BY_HEAD", by_head), define_flag(e, "GATED", up), define_flag(e, "EXPERTS", matrix->experts);
    define_flag(e, "SCATTERED", kerf_gpu_is_scattered(&e->self->gpu, source->weights[0]));
    const size_t across = kerf_div_up(args->width, (size_t)TILE * (up ? panels / 2 : panels));
    static const char *const files[] = {[KERF_MATMUL_TILED] = "matmul_tiled.h",
                                        [KERF_MATMUL_SPLIT] = "matmul_split.h",
                                        [KERF_MATMUL_COOPERATIVE] = "matmul_cooperative.h",
                                        [KERF_MATMUL_MMA] = "matmul_mma.h",
                                        [KERF_MATMUL_WGMMA] = "matmul_wgmma.h",
                                        [KERF_MATMUL_RING] = "matmul_ring.h"};
    const bool lists = matrix->experts && v->form != KERF_MATMUL_SPLIT && v->form != KERF_MATMUL_RING;
    const uint32_t threads = v->form == KERF_MATMUL_WGMMA ? 4 * v->tokens : KERF_GRID_THREADS;
    return kerf_grid_add(e, files[v->form], threads, across, kerf_div_up(rows, lists ? LISTED_ROWS : v->tokens),
                         lists ? matrix->experts : KERF_MAX(args->top_k, 1), err);
}
