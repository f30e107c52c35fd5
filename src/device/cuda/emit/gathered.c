/* The emitter for caches with a latent or an index: kernels/attention/gathered_write.cu, attention_latent.cu and
   select.cu. attention.c has the attention to selected blocks. */
#include "device/cuda/emit/emit.h"
#include "device/cuda/layout.h"

enum {
    THREADS = 256,
    TILE = 2 * KERF_CUDA_PAGE, /* part of latent attention's arithmetic */
    KEY_LIMIT = 576,           /* a latent and its rotary key: a tile and 16 queries then fit in any card's block */
    CHUNK = 4096,              /* scores that a selection takes at once */
};

static const kerf_cache *cache_of(const kerf_plan *plan, const kerf_node *node) {
    return &plan->graph->caches[node->params.cache];
}

static kerf_status emit_write(kerf_cuda_emission *e, const kerf_node *node, kerf_error *err) {
    const kerf_cache *cache = cache_of(e->plan, node);
    const kerf_dtype type = e->gpu->kv_type;
    const uint32_t latent[] = {cache->latent, cache->head_dim, 0};
    const uint32_t indexed[] = {cache->head_dim, cache->head_dim, cache->index_dim};
    const uint32_t *heads = cache->latent ? latent : indexed;
    const size_t first = kerf_cuda_part_bytes(heads[0], type), offsets[] = {0, first, 2 * first * cache->heads};
    for (uint32_t i = 0; i < KERF_COUNT(offsets) && heads[i]; i++)
        kerf_buffer_printf(&e->constants, "%sPart<%u, CacheStore<%s, %u, %u>, %zu>", i ? ", " : "#define PARTS ", i,
                           kerf_dtypes[type].name, e->plan->graph->nodes[node->inputs[i]].width, heads[i], offsets[i]);
    kerf_buffer_printf(&e->constants, "\n#define THREADS %d\n", THREADS);
    e->launch->threads = THREADS, e->launch->grid[0] = e->plan->max_rows;
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "gathered_write.cu", 0, err);
}

static kerf_status emit_selection(kerf_cuda_emission *e, const kerf_node *node, kerf_error *err) {
    const kerf_cache *cache = cache_of(e->plan, node);
    const uint32_t top_k = node->params.top_k;
    kerf_buffer_printf(&e->constants,
                       "#define STORED %s\n#define INDEX_DIM %u\n#define HEADS %u\n#define BLOCK %u\n#define TOP_K %u\n"
                       "#define CHUNK %d\n#define THREADS %d\n#define OFFSET %zu\n",
                       kerf_dtypes[e->gpu->kv_type].name, cache->index_dim,
                       e->plan->graph->nodes[node->inputs[0]].width / cache->index_dim, node->params.block, top_k,
                       CHUNK, THREADS, 2 * kerf_cuda_part_bytes(cache->head_dim, e->gpu->kv_type) * cache->heads);
    e->launch->threads = THREADS;
    kerf_cuda_share_rows(e, 1, 1, sizeof(float));
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "select.cu",
                        (2 * top_k + CHUNK) * (uint32_t)sizeof(float), err);
}

/* The most queries of a block that still leave every core some. */
static uint32_t queries_of(const kerf_cuda_emission *e, uint32_t heads, bool by_row) {
    if (!e->cuda->hopper || e->variant->is_reference || (by_row && heads <= 16)) return 16;
    const bool fills_cores =
        (size_t)e->plan->max_rows * heads >= (size_t)(by_row ? 16 : 64) * e->gpu->device.identity.cores;
    return fills_cores && (!by_row || heads > 32) ? 64 : 32;
}

static kerf_status emit_latent(kerf_cuda_emission *e, const kerf_node *node, kerf_error *err) {
    const kerf_cache *cache = cache_of(e->plan, node);
    const bool by_row = e->variant->form == KERF_CUDA_ATTEND_ROW;
    const uint32_t heads = node->width / cache->latent, queries = queries_of(e, heads, by_row);
    const uint32_t buffers = e->cuda->hopper ? 2 : 1;
    e->launch->threads = queries == 16 ? THREADS / 2 : THREADS;
    if (by_row)
        kerf_cuda_share_rows(e, (uint32_t)kerf_div_up(heads, queries), 1,
                             sizeof(float) * heads * (KERF_CUDA_PARTIAL_HEAD + cache->latent));
    else
        kerf_cuda_shape_row_blocks(e, 1, heads, queries);
    if (by_row) kerf_cuda_allow_skew(e);
    kerf_buffer_printf(
        &e->constants,
        "#define STORED %s\n#define HEAD_DIM %u\n#define PART %u\n#define ROTARY %u\n#define HEADS %u\n"
        "#define TILE %d\n#define THREADS %u\n#define BLOCK_QUERIES %u\n#define BUFFERS %u\n#define BY_ROW %d\n"
        "#define KV_HEADS 1\n#define WINDOW 0\n#define WGMMA 0\n#define SINKS 0\n"
        "#define BIDIRECTIONAL 0\n#define MIXED_KEYS 0\n",
        kerf_dtypes[e->gpu->kv_type].name, cache->latent, cache->latent, cache->head_dim, heads, TILE,
        e->launch->threads, queries, buffers, by_row);
    kerf_cuda_define_epilogue(e, e->chains.items);
    const uint32_t line_bytes = (uint32_t)kerf_round_up(cache->latent + cache->head_dim, 64) * 2;
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "attention_latent.cu",
                        (queries + buffers * TILE) * line_bytes, err);
}

static kerf_status check(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_chain *chain = c->chains.items;
    const kerf_node *node = chain->first;
    const bool writes = node->op == KERF_OP_LATENT_WRITE || node->op == KERF_OP_INDEXED_WRITE;
    const bool attends = node->op == KERF_OP_LATENT_ATTENTION && c->chains.count == 1 && !kerf_chain_rotates(chain) &&
                         !kerf_chain_writes_cache(chain);
    const bool is_alone = (writes || node->op == KERF_OP_SELECT_BLOCKS) && c->group->node_count == 1;
    if ((!attends && !is_alone) || c->form != (writes ? KERF_CUDA_ROWS : KERF_CUDA_ATTEND_ROW))
        return kerf_fail(err, KERF_E_FORMAT,
                         "the gathered emitter does one write, one selection, or latent attention, an elementwise op "
                         "and a quantize, each with its own kernel");
    const kerf_cache *cache = cache_of(c->plan, node);
    if (cache->latent && cache->latent + cache->head_dim > KEY_LIMIT)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "a latent and a rotary key of %u are past the GPU's limit of %d",
                         cache->latent + cache->head_dim, KEY_LIMIT);
    return kerf_cuda_check_codes(c->plan, cache->latent ? cache->head_dim : cache->index_dim, err);
}

static kerf_status emit(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_node *node = e->chains.items->first;
    if (node->op == KERF_OP_LATENT_ATTENTION) return emit_latent(e, node, err);
    return (node->op == KERF_OP_SELECT_BLOCKS ? emit_selection : emit_write)(e, node, err);
}

const kerf_cuda_emitter kerf_cuda_gathered = {"gathered", .check = check, .emit = emit};
