/* From a group to its grids: the kernel's constants, its arguments and its blocks. Widths are arguments where a kernel
   gains little from knowing them, so that a model needs few kernels. */
#include "device/gpu/universal/universal.h"

_Static_assert(sizeof(struct kerf_grid_args) <= 128, "Vulkan is sure to pass no more");

enum {
    TILE = KERF_GRID_TILE,
    THREADS = 128,
    ROW_SHARE = 1024,       /* columns of a block, where nothing else sets them */
    ROUND_BYTES = 24 << 10, /* of a tiled matmul's weights and inputs in shared memory */
    LISTED_ROWS = 512,      /* as in matmul_tiled.h */
    QUERY_LIMIT = 16,       /* of a block of attention */
    QUERY_FLOATS = 4096,    /* that shared memory holds of those */
    LATENT_QUERY_FLOATS = 6144,
    FEW_ATTENTION_ROWS = 16, /* take a block each */
    SHARE_LIMIT = 32,        /* blocks that share a row's segments */
    SPANS_AT_ONCE = 32,      /* past these, blocks take several */
    SCAN_BATCH = 8,
};

typedef struct {
    kerf_universal_gpu *self;
    const kerf_plan *plan;
    const kerf_graph *graph;
    const kerf_chain *chain;
    const kerf_node *source; /* the chain's, or its first node */
    kerf_universal_launch *launch;
    struct kerf_grid_args *args; /* the first grid's */
    kerf_buffer constants;
} emission;

static void define(emission *e, const char *name, size_t value) {
    kerf_buffer_printf(&e->constants, "#define %s %zuu\n", name, value);
}

/* One that `#if` may test. */
static void define_flag(emission *e, const char *name, bool value) {
    kerf_buffer_printf(&e->constants, "#define %s %d\n", name, value);
}

static void define_name(emission *e, const char *name, const char *value) {
    kerf_buffer_printf(&e->constants, "#define %s %s\n", name, value);
}

static kerf_status add_grid(emission *e, const char *file, uint32_t threads, size_t x, size_t y, size_t z,
                            kerf_error *err) {
    if (KERF_MAX(x, KERF_MAX(y, z)) > KERF_GRID_BLOCKS)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' needs over %d blocks in a row", e->source->id,
                         KERF_GRID_BLOCKS);
    kerf_grid *grid = &e->launch->grids[e->launch->grid_count++];
    *grid = (kerf_grid){NULL, {(uint32_t)x, (uint32_t)y, (uint32_t)z}, *e->args, threads};
    define(e, "THREADS", threads);
    const kerf_status status = kerf_gpu_ask(&grid->kernel, &e->self->gpu, &e->constants, file, 0, err);
    kerf_buffer_clear(&e->constants);
    return status;
}

static void bind(uint64_t *address, uint32_t *stride, kerf_gpu_rows rows) {
    *address = rows.address, *stride = (uint32_t)rows.stride;
}

static kerf_gpu_rows rows_of(const emission *e, uint32_t node) {
    return kerf_gpu_rows_of(&e->self->gpu, e->plan, node);
}

/* A device that only compiles has no weights. */
static void bind_weights(uint64_t *to, const emission *e, const kerf_node *node) {
    for (uint32_t i = 0; e->self->gpu.weights && i < node->weight_count; i++)
        to[i] = e->self->gpu.weights[node->weights[i]];
}

static kerf_gpu_rows use_cache(emission *e, const kerf_node *node) {
    e->args->group = e->graph->caches[node->params.cache].group;
    e->args->window = e->graph->windows[e->args->group];
    define_name(e, "KV_TYPE", kerf_universal_type_name(e->plan->kv_type));
    return kerf_gpu_pages_of(&e->self->gpu, e->graph, node->params.cache);
}

static void use_epilogue_op(emission *e, const kerf_node *op) {
    const kerf_chain *chain = e->chain;
    struct kerf_grid_args *args = e->args;
    if (op->input_count > 1 && !chain->up) bind(&args->operand, &args->operand_stride, rows_of(e, chain->operand));
    bind_weights(&args->operand, e, op);
    args->factor = op->params.scale;
    if (kerf_chain_rotates(chain)) {
        args->head_dim = op->params.head_dim, args->columns = e->graph->nodes[chain->operand].width;
        return;
    }
    kerf_buffer_printf(&e->constants, "#define ELEMENTWISE op_%s\n", kerf_ops[op->op].name);
    define_flag(e, "SWAPPED", chain->swapped);
    if (op->input_count + op->weight_count > 1 && !chain->up)
        define(e, "OPERAND_STEP", !kerf_node_broadcasts(e->graph, op, !chain->swapped));
}

/* The constants and arguments of kernels/store.h. */
static void use_store(emission *e) {
    static const char *const formats[KERF_FORMAT_COUNT] = {
        [KERF_FORMAT_F32] = "TO_F32", [KERF_FORMAT_BF16] = "TO_BF16", [KERF_FORMAT_Q8] = "TO_Q8"};
    const kerf_node *last = e->chain->last;
    if (e->chain->epilogue_op) use_epilogue_op(e, e->chain->epilogue_op);
    if (!kerf_chain_writes_cache(e->chain)) {
        define_name(e, "STORE", last->op == KERF_OP_QUANTIZE ? formats[last->format] : "TO_PLAIN");
        return;
    }
    define_name(e, "STORE", last->op == KERF_OP_KEY_WRITE ? "TO_KEYS" : "TO_VALUES");
    bind(&e->args->y, &e->args->y_stride, use_cache(e, last));
    e->args->head_dim = last->params.head_dim;
}

static kerf_status emit_rows(emission *e, kerf_error *err) {
    static const char *const sources[KERF_OP_COUNT] = {[KERF_OP_GATHER] = "FROM_BODY",
                                                       [KERF_OP_ROPE_ANGLES] = "FROM_ANGLES",
                                                       [KERF_OP_EMBEDDING] = "FROM_TOKENS",
                                                       [KERF_OP_POSITION_EMBEDDING] = "FROM_POSITIONS",
                                                       [KERF_OP_EXPERT_SUM] = "FROM_EXPERTS",
                                                       [KERF_OP_RMS_NORM] = "FROM_RMS_NORM",
                                                       [KERF_OP_LAYER_NORM] = "FROM_LAYER_NORM",
                                                       [KERF_OP_REPEAT] = "FROM_REPEAT",
                                                       [KERF_OP_REORDER] = "FROM_ORDER",
[KERF_OP_MEAN] = "FROM_MEAN"};
    const kerf_node *source = e->source;
    struct kerf_grid_args *args = e->args;
    use_store(e);
    define_name(e, "SOURCE", sources[source->op] ? sources[source->op] : "FROM_ROWS");
    define_flag(e, "ROTATES", kerf_chain_rotates(e->chain));
    if (kerf_op_is(source->op, KERF_CLASS_LOOKUP))
        kerf_universal_define_type(&e->constants, e->graph->weights[source->weights[0]].type);
    if (source->op == KERF_OP_REPEAT)
        args->offset = source->params.head_dim, args->top_k = source->width / e->graph->nodes[e->chain->input].width;
    if (source->op == KERF_OP_MEAN) args->top_k = e->graph->nodes[e->chain->input].width / source->width;
    if (source->op == KERF_OP_SLICE) args->x += source->params.offset * sizeof(float);
    if (source->op == KERF_OP_ROPE_ANGLES) args->offset = kerf_universal_angles_before(e->graph, source->params.rope);
    args->unit = kerf_op_is(source->op, KERF_CLASS_NORM) ? kerf_node_grain(e->graph, source)
                 : kerf_chain_writes_cache(e->chain)     ? args->head_dim
                                                         : ROW_SHARE;
    return add_grid(e, "rows.h", THREADS, kerf_div_up(args->width, args->unit), e->plan->max_rows, 1, err);
}

/* The parts of 32 columns that a round of the tiled matmul takes. */
static uint32_t round_depth(kerf_dtype type, uint32_t panels, uint32_t tokens) {
    const kerf_arithmetic *arithmetic = &kerf_universal_gpu_arithmetic;
    const size_t piece = kerf_dtype_is_quantized(type) ? 48 : kerf_dtype_row_bytes(type, TILE);
    const size_t input = arithmetic->row_bytes(arithmetic->input_format(type), TILE);
    uint32_t depth = 8;
    while (depth * (panels * TILE * piece + tokens * input) > ROUND_BYTES) depth /= 2;
    return depth;
}

static kerf_status emit_matmul(emission *e, const kerf_launch *pick, kerf_error *err) {
    const kerf_universal_variant *v = kerf_universal_picked(&e->self->gpu.device, pick);
    if (!v) return kerf_fail(err, KERF_E_DEVICE, "this device cannot run the kernel picked for '%s'", pick->problem.op);
    const kerf_node *source = e->source, *up = e->chain->up, *input = &e->graph->nodes[source->inputs[0]];
    const kerf_weight *matrix = &e->graph->weights[source->weights[0]];
    const bool by_head = source->op == KERF_OP_HEAD_LINEAR;
    const uint32_t panels = up ? 2 : by_head ? 1 : v->panels, rows = e->plan->max_rows;
    struct kerf_grid_args *args = e->args;
    args->width = kerf_weight_rows_each(matrix), args->columns = matrix->cols, args->unit = source->params.head_dim;
    if (input->width > matrix->cols)
        args->offset = (uint32_t)kerf_universal_gpu_arithmetic.row_bytes(input->format, matrix->cols);
    if (up) bind_weights(args->weights + 2, e, up);
    use_store(e);
    kerf_universal_define_type(&e->constants, matrix->type);
    define(e, "TOKENS", v->tokens), define(e, "PANELS", panels);
    define(e, "DEPTH",
           v->is_split       ? 4 / v->tokens
           : v->is_reference ? 1
                             : round_depth(matrix->type, panels, v->tokens));
    define(e, "BIASED", (source->weight_count > 1) + 2 * (up && up->weight_count > 1));
    define_flag(e, "BY_HEAD", by_head), define_flag(e, "GATED", up), define_flag(e, "EXPERTS", matrix->experts);
    const size_t across = kerf_div_up(args->width, (size_t)TILE * (up ? 1 : panels));
    if (v->is_split)
        return add_grid(e, "matmul_split.h", KERF_GRID_THREADS, across, kerf_div_up(rows, v->tokens),
                        KERF_MAX(args->top_k, 1), err);
    return add_grid(e, "matmul_tiled.h", KERF_GRID_THREADS, across,
                    kerf_div_up(rows, matrix->experts ? LISTED_ROWS : v->tokens), KERF_MAX(matrix->experts, 1), err);
}

static void define_softmax(emission *e, uint32_t heads, uint32_t head_dim) {
    define(e, "ALL_HEADS", heads), define(e, "HEAD_DIM", head_dim);
    define_flag(e, "SINKS", e->source->weight_count),
        define_flag(e, "LATENT", e->source->op == KERF_OP_LATENT_ATTENTION);
}

/* The blocks that share each row's parts of `positions`, if `blocks` of a row's own would not fill the device. */
static size_t count_shares(const emission *e, size_t blocks, size_t positions, size_t limit) {
    const size_t parts = kerf_div_up(KERF_MAX(e->self->gpu.workspace.context, 1), positions);
    const size_t wanted = kerf_div_up(e->self->wanted_blocks, KERF_MAX(e->plan->max_rows * blocks, 1));
    return KERF_MIN(KERF_MIN(wanted, parts), limit);
}

/* The second kernel is asked for even if it is not run, so that a bundle serves any context. */
static kerf_status add_join(emission *e, uint32_t heads, uint32_t head_dim, kerf_error *err) {
    define_softmax(e, heads, head_dim);
    KERF_TRY(add_grid(e, "attention_join.h", THREADS, heads, e->plan->max_rows, kerf_div_up(head_dim, THREADS), err));
    e->launch->grid_count = e->launch->grids[0].blocks[2] > 1 ? 2 : 1;
    return KERF_OK;
}

static kerf_gpu_rows use_attention(emission *e) {
    e->args->operand = e->self->partials.address, e->args->number = e->source->params.scale;
    return use_cache(e, e->source);
}

/* The largest divisor of `count` up to `limit`. */
static uint32_t largest_part(uint32_t count, uint32_t limit) {
    while (limit > 1 && count % limit) limit--;
    return KERF_MAX(limit, 1);
}

/* With few rows, blocks share each row's segments until the device is full. */
static kerf_status emit_attention(emission *e, kerf_error *err) {
    const kerf_plan *plan = e->plan;
    const kerf_cache *cache = &e->graph->caches[e->source->params.cache];
    const uint32_t heads = e->source->width / cache->head_dim, rows = plan->max_rows;
    const uint32_t queries = (uint32_t)KERF_MIN(QUERY_LIMIT, QUERY_FLOATS / kerf_round_up(cache->head_dim, TILE));
    const uint32_t together = largest_part(heads / cache->heads, queries / 2);
    const bool by_row = plan->mode != KERF_MODE_PREFILL || rows <= FEW_ATTENTION_ROWS;
    const uint32_t tokens = by_row ? 1 : KERF_MAX(queries / together, 1);
    const size_t shares = by_row ? count_shares(e, heads / together, KERF_GRID_SEGMENT, SHARE_LIMIT) : 1;
    bind(&e->args->side, &e->args->side_stride, use_attention(e));
    define_softmax(e, heads, cache->head_dim);
    define(e, "KV_HEADS", cache->heads), define(e, "QUERY_HEADS", together), define(e, "TOKENS", tokens);
    KERF_TRY(add_grid(e, "attention.h", KERF_GRID_SEGMENT, heads / together, kerf_div_up(rows, tokens), shares, err));
    return by_row ? add_join(e, heads, cache->head_dim, err) : KERF_OK;
}

/* The latent and then the rotary key, each by a grid of its own. */
static kerf_status emit_latent_write(emission *e, kerf_error *err) {
    struct kerf_grid_args *args = e->args;
    for (uint32_t i = 0; i < 2; i++, args->offset += args->width / TILE) {
        bind(&args->x, &args->x_stride, rows_of(e, e->source->inputs[i]));
        bind(&args->y, &args->y_stride, use_cache(e, e->source));
        args->width = args->unit = e->graph->nodes[e->source->inputs[i]].width;
        define_name(e, "STORE", "TO_LATENT"), define_name(e, "SOURCE", "FROM_ROWS"), define_flag(e, "ROTATES", false);
        KERF_TRY(add_grid(e, "rows.h", THREADS, 1, e->plan->max_rows, 1, err));
    }
    return KERF_OK;
}

static kerf_status emit_latent_attention(emission *e, kerf_error *err) {
    const kerf_cache *cache = &e->graph->caches[e->source->params.cache];
    const uint32_t heads = e->source->width / cache->latent, key_dim = (uint32_t)kerf_cache_width(cache);
    const uint32_t together = largest_part(heads, key_dim > LATENT_QUERY_FLOATS / 8 ? 4 : 8);
    bind(&e->args->side, &e->args->side_stride, use_attention(e));
    bind(&e->args->weights[3], &e->args->operand_stride, rows_of(e, e->source->inputs[1]));
    define_softmax(e, heads, cache->latent);
    define(e, "KEY_DIM", key_dim);
    const size_t shares = count_shares(e, heads / together, KERF_GRID_PAGE, KERF_GRID_LATENT_STRIPES);
    KERF_TRY(add_grid(e, "latent.h", TILE * together, heads / together, e->plan->max_rows, shares, err));
    return add_join(e, heads, cache->latent, err);
}

static kerf_status emit_route(emission *e, kerf_error *err) {
    const kerf_params *params = &e->source->params;
    e->args->factor = params->scale;
    define_flag(e, "SIGMOID", e->source->op == KERF_OP_SIGMOID_ROUTE);
    define(e, "GROUPS", KERF_MAX(params->groups, 1)), define(e, "TOP_GROUPS", params->top_groups);
    define(e, "EXPERT_COUNT", params->experts), define(e, "TOP_K", params->top_k);
    define_flag(e, "NORMALIZE", params->normalize), define_flag(e, "WEIGHTED", e->source->weight_count);
    return add_grid(e, "route.h", THREADS, 1, e->plan->max_rows, 1, err);
}

static kerf_status emit_state(emission *e, kerf_error *err) {
    const kerf_node *node = e->source;
    const kerf_state *state = &e->graph->states[node->params.state];
    const uint32_t spans = e->plan->mode == KERF_MODE_VERIFY ? 1 : KERF_MIN(e->plan->max_rows, SPANS_AT_ONCE);
    struct kerf_grid_args *args = e->args;
    bind(&args->side, &args->side_stride, kerf_gpu_slots_of(&e->self->gpu, e->graph, node->params.state));
    if (node->op == KERF_OP_CONVOLVE) {
        use_store(e);
        define(e, "TAPS", state->taps), define_flag(e, "BIASED", node->weight_count > 1);
        return add_grid(e, "convolve.h", THREADS, kerf_div_up(state->channels, THREADS), spans, 1, err);
    }
    const uint32_t columns = kerf_universal_scan_columns(state);
    bind(&args->operand, &args->operand_stride, rows_of(e, node->inputs[1]));
    if (node->op == KERF_OP_GATED_DELTA) args->weights[3] = rows_of(e, node->inputs[2]).address;
    define_flag(e, "SELECTIVE", node->op == KERF_OP_SELECTIVE_SCAN);
    define(e, "KEY_HEADS", state->key_heads), define(e, "VALUE_HEADS", state->value_heads);
    define(e, "KEY_DIM", state->key_dim), define(e, "VALUE_DIM", state->value_dim);
    define(e, "BATCH", SCAN_BATCH), define_flag(e, "TILED", state->tiled);
    return add_grid(e, "scan.h", columns, state->value_heads * kerf_div_up(state->value_dim, columns), spans, 1, err);
}

static kerf_status emit(emission *e, const kerf_group *group, kerf_error *err) {
    const kerf_chain *chain = e->chain;
    const kerf_node *source = e->source;
    struct kerf_grid_args *args = e->args;
    if (source->input_count) bind(&args->x, &args->x_stride, rows_of(e, chain->input));
    if (chain->last->width) bind(&args->y, &args->y_stride, rows_of(e, (uint32_t)(chain->last - e->graph->nodes)));
    if (source->op == KERF_OP_EXPERT_LINEAR || source->op == KERF_OP_EXPERT_SUM)
        bind(&args->side, &args->side_stride, rows_of(e, source->inputs[1]));
    if (chain->source) bind_weights(args->weights, e, source);
    args->width = source->width ? source->width : e->graph->nodes[chain->input].width;
    args->number = source->params.eps, args->top_k = source->params.top_k;
    if (kerf_op_is_matmul(source->op)) return emit_matmul(e, group->picks, err);
    if (kerf_op_has_state(source->op)) return emit_state(e, err);
    if (source->op == KERF_OP_LATENT_WRITE) return emit_latent_write(e, err);
    if (source->op == KERF_OP_LATENT_ATTENTION) return emit_latent_attention(e, err);
    if (source->op == KERF_OP_ATTENTION) return emit_attention(e, err);
    return kerf_op_is(source->op, KERF_CLASS_ROUTE) ? emit_route(e, err) : emit_rows(e, err);
}

kerf_status kerf_universal_bind(kerf_gpu *gpu, void *launch, const kerf_plan *plan, uint32_t group, kerf_error *err) {
    kerf_chains chains;
    KERF_TRY(kerf_chains_find(&chains, plan, &plan->groups[group], err));
    struct kerf_grid_args args = {.step = gpu->table.address};
    const kerf_chain *chain = chains.items;
    emission e = {(kerf_universal_gpu *)gpu, plan, plan->graph, chain, chain->first, launch, .args = &args};
    *e.launch = (kerf_universal_launch){.plan = plan, .group = group};
    const kerf_status status = emit(&e, &plan->groups[group], err);
    kerf_buffer_free(&e.constants);
    return status;
}
