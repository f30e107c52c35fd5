/* The grids of every kind of attention. */
#include "device/gpu/universal/emit.h"

enum {
    QUERY_LIMIT = 16,         /* of a block of attention */
    PROMPT_ROWS = 512,        /* with more, a block takes twice as many */
    QUERY_FLOATS = 2560,      /* that 32 KiB of shared memory hold of those */
    WIDE_QUERY_FLOATS = 4096, /* and 48 KiB, which all devices with matrix units have */
    MEMBER_DIMENSIONS = 8,    /* the most that a thread sums */
    LATENT_QUERY_FLOATS = 6144,
    FEW_ATTENTION_ROWS = 16, /* take a block each */
    SHARE_LIMIT = 32,        /* blocks that share a row's segments */
};

static void define_softmax(emission *e, uint32_t heads, uint32_t head_dim) {
    kerf_grid_use_store(e);
    define(e, "ALL_HEADS", heads), define(e, "HEAD_DIM", head_dim);
    define_flag(e, "SINKS", e->source->weight_count), define_flag(e, "GATHERED", e->source->op != KERF_OP_ATTENTION);
    define_flag(e, "BIDIRECTIONAL", e->source->params.bidirectional);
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
    KERF_TRY(
        kerf_grid_add(e, "attention_join.h", THREADS, heads, e->plan->max_rows, kerf_div_up(head_dim, THREADS), err));
    e->launch->grid_count = e->launch->grids[0].blocks[2] > 1 ? 2 : 1;
    return KERF_OK;
}

static kerf_gpu_rows use_attention(emission *e) {
    e->args->operand = e->self->partials.address, e->args->number = e->source->params.scale;
    return kerf_grid_use_cache(e, e->source);
}

/* The largest divisor of `count` up to `limit`. */
static uint32_t largest_part(uint32_t count, uint32_t limit) {
    while (limit > 1 && count % limit) limit--;
    return KERF_MAX(limit, 1);
}

/* With few rows, blocks share each row's segments until the device is full. */
kerf_status kerf_grid_emit_attention(emission *e, kerf_error *err) {
    const kerf_plan *plan = e->plan;
    const kerf_cache *cache = &e->graph->caches[e->source->params.cache];
    const uint32_t heads = e->source->width / cache->head_dim, rows = plan->max_rows;
    const bool by_row = plan->mode != KERF_MODE_PREFILL || rows <= FEW_ATTENTION_ROWS;
    const bool is_long = !by_row && rows > PROMPT_ROWS;
    const uint32_t floats = is_long && (e->self->has_mma || e->self->has_matrices) ? WIDE_QUERY_FLOATS : QUERY_FLOATS;
    const uint32_t queries =
        (uint32_t)KERF_MIN((size_t)QUERY_LIMIT << is_long, floats / kerf_round_up(cache->head_dim, TILE));
    const uint32_t together = largest_part(heads / cache->heads, rows == 1 ? 1 : queries / 2);
    uint32_t tokens = by_row ? 1 : KERF_MAX(queries / together, 1);
    while (tokens > 1 && tokens * together > QUERY_LIMIT && tokens * together % 4) tokens--;
    uint32_t groups = by_row ? 1 : tokens * together > QUERY_LIMIT ? 4 : 2;
    while (groups > 1 &&
           (tokens * together % groups || cache->head_dim * groups > MEMBER_DIMENSIONS * KERF_GRID_SEGMENT))
        groups /= 2;
    const size_t shares = by_row ? count_shares(e, heads / together, KERF_GRID_SEGMENT, SHARE_LIMIT) : 1;
    bind(&e->args->side, &e->args->side_stride, use_attention(e));
    define_softmax(e, heads, cache->head_dim);
    define(e, "KV_HEADS", cache->heads), define(e, "QUERY_HEADS", together), define(e, "TOKENS", tokens);
    define(e, "GROUPS", groups);
    KERF_TRY(
        kerf_grid_add(e, "attention.h", KERF_GRID_SEGMENT, heads / together, kerf_div_up(rows, tokens), shares, err));
    return by_row ? add_join(e, heads, cache->head_dim, err) : KERF_OK;
}

/* Latent attention also reads its rotary query, and indexed attention its selection. */
kerf_status kerf_grid_emit_gathered_attention(emission *e, kerf_error *err) {
    const kerf_cache *cache = &e->graph->caches[e->source->params.cache];
    const uint32_t value_dim = cache->latent ? cache->latent : cache->head_dim, heads = e->source->width / value_dim;
    const uint32_t key_dim = cache->latent + cache->head_dim;
    const uint32_t together = largest_part(heads / cache->heads, key_dim > LATENT_QUERY_FLOATS / 8 ? 4 : 8);
    bind(&e->args->side, &e->args->side_stride, use_attention(e));
    bind(&e->args->weights[3], &e->args->operand_stride, rows_of(e, e->source->inputs[cache->latent ? 1 : 2]));
    e->args->unit = e->source->params.block;
    define_softmax(e, heads, value_dim);
    define(e, "KEY_DIM", key_dim), define(e, "KV_HEADS", cache->heads), define_flag(e, "INDEXED", !cache->latent);
    const size_t shares = count_shares(e, heads / together, KERF_GRID_PAGE, KERF_GRID_STRIPES);
    KERF_TRY(kerf_grid_add(e, "gathered.h", TILE * together, heads / together, e->plan->max_rows, shares, err));
    return add_join(e, heads, value_dim, err);
}

kerf_status kerf_grid_emit_select(emission *e, kerf_error *err) {
    const kerf_cache *cache = &e->graph->caches[e->source->params.cache];
    bind(&e->args->side, &e->args->side_stride, kerf_grid_use_cache(e, e->source));
    e->args->unit = e->source->params.block, e->args->offset = 2 * cache->heads * cache->head_dim / TILE;
    define(e, "HEADS", e->graph->nodes[e->chain->input].width / cache->index_dim),
        define(e, "KEY_DIM", cache->index_dim);
    return kerf_grid_add(e, "select.h", KERF_GRID_THREADS, 1, e->plan->max_rows, 1, err);
}

kerf_status kerf_grid_emit_self_attention(emission *e, kerf_error *err) {
    const kerf_node *node = e->source;
    const uint32_t head_dim = node->params.head_dim, heads = node->width / head_dim;
    const uint32_t queries = head_dim <= 128 ? QUERY_LIMIT : head_dim <= 512 ? 8 : 4;
    bind(&e->args->operand, &e->args->operand_stride, rows_of(e, node->inputs[1]));
    bind(&e->args->side, &e->args->side_stride, rows_of(e, node->inputs[2]));
    e->args->number = node->params.scale, e->args->window = node->params.window;
    define(e, "ALL_HEADS", heads), define(e, "KV_HEADS", e->graph->nodes[node->inputs[1]].width / head_dim);
    define(e, "HEAD_DIM", head_dim), define(e, "QUERIES", queries), define_flag(e, "CAUSAL", node->params.causal);
    return kerf_grid_add(e, "self_attention.h", KERF_GRID_SEGMENT, heads, kerf_div_up(e->plan->max_rows, queries), 1,
                         err);
}
