/* From a group to its grids: the kernel's constants, its arguments and its blocks. Widths are arguments where a kernel
   gains little from knowing them, so that a model needs few kernels. */
#include "device/gpu/universal/emit.h"

enum {
    ROW_SHARE = 1024,   /* columns of a block, where nothing else sets them */
    ROW_CHUNK = 4096,   /* the most that it takes at once */
    SPANS_AT_ONCE = 32, /* past these, blocks take several */
    SCAN_BATCH = 8,
};

static kerf_status add_rows_grid(emission *e, kerf_error *err) {
    const uint32_t unit = e->args->unit, threads = unit > THREADS ? KERF_GRID_THREADS : THREADS;
    define(e, "EACH", kerf_div_up(KERF_MIN(unit, ROW_CHUNK), threads));
    return kerf_grid_add(e, "rows.h", threads, kerf_div_up(e->args->width, unit), e->plan->max_rows, 1, err);
}

static kerf_status emit_rows(emission *e, kerf_error *err) {
    static const char *const sources[KERF_OP_COUNT] = {
        [KERF_OP_GATHER] = "FROM_BODY",           [KERF_OP_ROPE_ANGLES] = "FROM_ANGLES",
        [KERF_OP_EMBEDDING] = "FROM_TOKENS",      [KERF_OP_POSITION_EMBEDDING] = "FROM_POSITIONS",
        [KERF_OP_TYPE_EMBEDDING] = "FROM_TYPES",  [KERF_OP_POOL] = "FROM_POOL",
        [KERF_OP_EXPERT_SUM] = "FROM_EXPERTS",    [KERF_OP_RMS_NORM] = "FROM_RMS_NORM",
        [KERF_OP_LAYER_NORM] = "FROM_LAYER_NORM", [KERF_OP_REPEAT] = "FROM_REPEAT",
        [KERF_OP_REORDER] = "FROM_ORDER",         [KERF_OP_MEAN] = "FROM_MEAN"};
    const kerf_node *source = e->source;
    struct kerf_grid_args *args = e->args;
    kerf_grid_use_store(e);
    define_name(e, "SOURCE", sources[source->op] ? sources[source->op] : "FROM_ROWS");
    define_flag(e, "ROTATES", kerf_chain_rotates(e->chain));
    if (kerf_op_is(source->op, KERF_CLASS_LOOKUP))
        kerf_universal_define_type(&e->constants, e->graph->weights[source->weights[0]].type);
    if (source->op == KERF_OP_TYPE_EMBEDDING) args->top_k = e->graph->weights[source->weights[0]].rows;
    if (source->op == KERF_OP_POOL) define(e, "POOLING", source->params.pooling);
    if (source->op == KERF_OP_REPEAT)
        args->offset = source->params.head_dim, args->top_k = source->width / e->graph->nodes[e->chain->input].width;
    if (source->op == KERF_OP_REORDER) { /* from one choice's input to the next */
        const uint32_t cols = source->width / KERF_MAX(source->params.top_k, 1);
        args->offset = e->graph->nodes[e->chain->input].width == cols ? 0 : cols;
    }
    if (source->op == KERF_OP_MEAN) args->top_k = e->graph->nodes[e->chain->input].width / source->width;
    if (source->op == KERF_OP_SLICE) args->x += source->params.offset * sizeof(float);
    if (source->op == KERF_OP_ROPE_ANGLES) args->offset = kerf_universal_angles_before(e->graph, source->params.rope);
    args->unit = kerf_op_is(source->op, KERF_CLASS_NORM) ? kerf_node_grain(e->graph, source)
                 : kerf_chain_writes_cache(e->chain)     ? args->head_dim
                                                         : ROW_SHARE;
    return add_rows_grid(e, err);
}

/* Each input by a grid of its own. */
static kerf_status emit_gathered_write(emission *e, kerf_error *err) {
    struct kerf_grid_args *args = e->args;
    for (uint32_t i = 0; i < e->source->input_count; i++, args->offset += args->width / TILE) {
        bind(&args->x, &args->x_stride, rows_of(e, e->source->inputs[i]));
        bind(&args->y, &args->y_stride, kerf_grid_use_cache(e, e->source));
        args->width = args->unit = e->graph->nodes[e->source->inputs[i]].width;
        define_name(e, "STORE", "TO_GATHERED"), define_name(e, "SOURCE", "FROM_ROWS"), define_flag(e, "ROTATES", false);
        KERF_TRY(add_rows_grid(e, err));
    }
    return KERF_OK;
}

static kerf_status emit_lora(emission *e, kerf_error *err) {
    struct kerf_grid_args *args = e->args;
    bind(&args->operand, &args->operand_stride, rows_of(e, e->source->inputs[1]));
    args->side = e->self->partials.address, args->offset = e->source->params.offset;
    args->columns = e->graph->nodes[e->chain->input].width;
    for (int expands = 0; expands < 2; expands++) {
        kerf_universal_define_type(&e->constants, KERF_F32);
        define_flag(e, "EXPANDS", expands), define(e, "RANK_LIMIT", KERF_LORA_RANK_LIMIT);
        const size_t blocks = kerf_div_up(expands ? args->width : KERF_LORA_RANK_LIMIT, THREADS);
        KERF_TRY(kerf_grid_add(e, "lora.h", THREADS, blocks, e->plan->max_rows, 1, err));
    }
    return KERF_OK;
}

static kerf_status emit_route(emission *e, kerf_error *err) {
    const kerf_params *params = &e->source->params;
    e->args->factor = params->scale;
    define_flag(e, "SIGMOID", e->source->op == KERF_OP_SIGMOID_ROUTE);
    define(e, "GROUPS", KERF_MAX(params->groups, 1)), define(e, "TOP_GROUPS", params->top_groups);
    define(e, "EXPERT_COUNT", params->experts), define(e, "TOP_K", params->top_k);
    define_flag(e, "NORMALIZE", params->normalize), define_flag(e, "WEIGHTED", e->source->weight_count);
    return kerf_grid_add(e, "route.h", THREADS, 1, e->plan->max_rows, 1, err);
}

static kerf_status emit_state(emission *e, kerf_error *err) {
    const kerf_node *node = e->source;
    const kerf_state *state = &e->graph->states[node->params.state];
    const uint32_t spans = e->plan->mode == KERF_MODE_VERIFY ? 1 : KERF_MIN(e->plan->max_rows, SPANS_AT_ONCE);
    struct kerf_grid_args *args = e->args;
    bind(&args->side, &args->side_stride, kerf_gpu_slots_of(&e->self->gpu, e->graph, node->params.state));
    if (node->op == KERF_OP_CONVOLVE) {
        kerf_grid_use_store(e);
        define(e, "TAPS", state->taps), define_flag(e, "BIASED", node->weight_count > 1);
        return kerf_grid_add(e, "convolve.h", THREADS, kerf_div_up(state->channels, THREADS), spans, 1, err);
    }
    const uint32_t columns = kerf_universal_scan_columns(state);
    bind(&args->operand, &args->operand_stride, rows_of(e, node->inputs[1]));
    if (node->op == KERF_OP_GATED_DELTA) args->weights[3] = rows_of(e, node->inputs[2]).address;
    define_flag(e, "SELECTIVE", node->op == KERF_OP_SELECTIVE_SCAN);
    define(e, "KEY_HEADS", state->key_heads), define(e, "VALUE_HEADS", state->value_heads);
    define(e, "KEY_DIM", state->key_dim), define(e, "VALUE_DIM", state->value_dim);
    define(e, "BATCH", SCAN_BATCH), define_flag(e, "TILED", state->tiled);
    return kerf_grid_add(e, "scan.h", columns, state->value_heads * kerf_div_up(state->value_dim, columns), spans, 1,
                         err);
}

static kerf_status emit(emission *e, const kerf_group *group, kerf_error *err) {
    const kerf_chain *chain = e->chain;
    const kerf_node *source = e->source;
    struct kerf_grid_args *args = e->args;
    if (source->input_count) bind(&args->x, &args->x_stride, rows_of(e, chain->input));
    if (chain->last->width) bind(&args->y, &args->y_stride, rows_of(e, (uint32_t)(chain->last - e->graph->nodes)));
    if (source->op == KERF_OP_EXPERT_LINEAR || source->op == KERF_OP_EXPERT_SUM ||
        (source->op == KERF_OP_REORDER && source->params.top_k))
        bind(&args->side, &args->side_stride, rows_of(e, source->inputs[1]));
    if (chain->source) kerf_grid_bind_weights(args->weights, e, source);
    args->width = source->width ? source->width : e->graph->nodes[chain->input].width;
    args->number = source->params.eps, args->top_k = source->params.top_k;
    if (kerf_op_is_matmul(source->op)) return kerf_grid_emit_matmul(e, group->picks, err);
    if (kerf_op_has_state(source->op)) return emit_state(e, err);
    switch (source->op) {
    case KERF_OP_ATTENTION: return kerf_grid_emit_attention(e, err);
    case KERF_OP_LATENT_WRITE:
    case KERF_OP_INDEXED_WRITE: return emit_gathered_write(e, err);
    case KERF_OP_LATENT_ATTENTION:
    case KERF_OP_INDEXED_ATTENTION: return kerf_grid_emit_gathered_attention(e, err);
    case KERF_OP_SELECT_BLOCKS: return kerf_grid_emit_select(e, err);
    case KERF_OP_SELF_ATTENTION: return kerf_grid_emit_self_attention(e, err);
    case KERF_OP_LORA: return emit_lora(e, err);
    default: return kerf_op_is(source->op, KERF_CLASS_ROUTE) ? emit_route(e, err) : emit_rows(e, err);
    }
}

kerf_status kerf_universal_bind(kerf_gpu *gpu, void *launch, const kerf_plan *plan, uint32_t group, kerf_error *err) {
    kerf_chains chains;
    KERF_TRY(kerf_chains_find(&chains, plan, &plan->groups[group], err));
    if (chains.items->first->is_partial) KERF_TRY(kerf_universal_ask_parts(gpu, err));
    struct kerf_grid_args args = {.step = gpu->table.address};
    const kerf_chain *chain = chains.items;
    emission e = {(kerf_universal_gpu *)gpu, plan, plan->graph, chain, chain->first, launch, .args = &args};
    *e.launch = (kerf_universal_launch){.plan = plan, .group = group};
    const kerf_status status = emit(&e, &plan->groups[group], err);
    kerf_buffer_free(&e.constants);
    return status;
}
