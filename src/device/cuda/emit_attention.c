/* The emitter for kernels/attention_row.cu and attention_stretch.cu. */
#include "device/cuda/emit.h"

enum { SPARE_STRETCHES = 8 }; /* blocks for sequences that join a prompt's step; past these, blocks take several */

/* The dimensions of a head's output that one block does. */
static uint32_t part_of(const kerf_cache *cache) {
    return cache->head_dim <= 256 ? (uint32_t)kerf_round_up(cache->head_dim, 16) : 128;
}

static uint32_t parts_of(const kerf_cache *cache) { return (uint32_t)kerf_div_up(cache->head_dim, part_of(cache)); }

/* This is part of attention's arithmetic. */
static uint32_t tile_positions(uint32_t head_dim) { return head_dim <= 128 ? 128 : 64; }

static void shape_rows(kerf_cuda_emission *e, uint32_t heads, const kerf_cache *cache) {
    const uint32_t rows = e->plan->max_rows,
                   teams = cache->heads * parts_of(cache) * (uint32_t)kerf_div_up(heads / cache->heads, 16);
    const size_t partial_bytes = (KERF_CUDA_PARTIAL_HEAD + part_of(cache)) * sizeof(float);
    const uint32_t room =
        e->variant->is_reference ? 0 : KERF_MIN(2 * e->cuda->device.identity.cores, KERF_CUDA_SHARED_HEADS);
    kerf_cuda_launch *launch = e->launch;
    launch->grid[0] = KERF_MAX(room / rows / teams, 1), launch->grid[1] = teams, launch->grid[2] = rows;
    launch->args.partials = e->cuda->partials.address;
    launch->args.arrivals = e->cuda->arrivals.address;
    launch->args.partial_tiles = (uint32_t)(KERF_CUDA_PARTIAL_BYTES / partial_bytes / parts_of(cache) / heads / rows);
}

static void shape_stretches(kerf_cuda_emission *e, uint32_t heads, const kerf_cache *cache) {
    const uint32_t rows = e->plan->max_rows, queries = KERF_MIN(rows, KERF_CUDA_STRETCH) * (heads / cache->heads);
    e->launch->grid[0] = (uint32_t)kerf_div_up(queries, 16 * e->variant->warps);
    e->launch->grid[1] = cache->heads * parts_of(cache);
    e->launch->grid[2] = KERF_MIN(rows, rows / KERF_CUDA_STRETCH + SPARE_STRETCHES);
}

kerf_status kerf_cuda_emit_attention(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_cuda_chain *chain = &e->chains[0];
    const kerf_node *node = chain->first;
    const bool by_row = e->variant->form == KERF_CUDA_ATTEND_ROW;
    if ((!by_row && e->variant->form != KERF_CUDA_ATTEND_STRETCH) || e->chain_count != 1 ||
        node->op != KERF_OP_ATTENTION || (chain->middle && chain->middle->op == KERF_OP_ROPE) ||
        chain->last->width == 0)
        return kerf_fail(err, KERF_E_FORMAT,
                         "the attention emitter does attention, a pointwise op and a quantize, with its own kernel");
    const kerf_cache *cache = &e->plan->graph->caches[(size_t)node->params[KERF_PARAM_CACHE]];
    const uint32_t heads = node->width / cache->head_dim, tile = tile_positions(cache->head_dim);
    e->launch->threads = e->variant->warps * 32;
    (by_row ? shape_rows : shape_stretches)(e, heads, cache);
    kerf_buffer_printf(
        &e->constants,
        "#define STORED %s\n#define HEAD_DIM %u\n#define HEADS %u\n#define KV_HEADS %u\n#define WINDOW %u\n"
        "#define TILE %u\n#define PART %u\n#define THREADS %u\n",
        kerf_dtypes[e->cuda->kv_type].name, cache->head_dim, heads, cache->heads, e->plan->graph->windows[cache->group],
        tile, part_of(cache), e->launch->threads);
    kerf_cuda_define_ending(e, chain);
    const uint32_t position_bytes = ((uint32_t)kerf_round_up(cache->head_dim, 16) + part_of(cache)) * 2 + 32;
    return kerf_cuda_ask(&e->launch->kernel, e->cuda, &e->constants,
                         by_row ? "attention_row.cu" : "attention_stretch.cu", tile * position_bytes, err);
}
