/* The emitter for kernels/attention/attention_row.cu, attention_mma.cu and attention_wgmma.cu. */
#include <string.h>

#include "device/cuda/emit/emit.h"

enum { SPARE_BLOCKS = 8 }; /* blocks for sequences that join a prompt's step; past these, blocks take several */
enum { COPIERS = 128, SMALL_BYTES = 256 }; /* of the wgmma form: threads, and room for its barriers and its ones */

/* The dimensions of a head's output that one block does. */
static uint32_t part_of(const kerf_cache *cache) {
    return cache->head_dim <= 256 ? (uint32_t)kerf_round_up(cache->head_dim, 16) : 128;
}

static uint32_t parts_of(const kerf_cache *cache) { return (uint32_t)kerf_div_up(cache->head_dim, part_of(cache)); }

/* The size of a tile is part of attention's arithmetic. */
static uint32_t tile_positions(uint32_t head_dim) { return head_dim <= 128 ? 128 : 64; }

void kerf_cuda_share_rows(kerf_cuda_emission *e, uint32_t teams, uint32_t resident, size_t tile_bytes) {
    const uint32_t rows = e->plan->max_rows, cores = e->gpu->device.identity.cores;
    const uint32_t room = e->variant->is_reference ? 0 : KERF_MIN(resident * cores, KERF_CUDA_SHARED_HEADS);
    kerf_cuda_launch *launch = e->launch;
    launch->grid[0] = KERF_MAX(room / rows / teams, 1), launch->grid[1] = teams, launch->grid[2] = rows;
    launch->args.partials = e->cuda->partials.address;
    launch->args.arrivals = e->cuda->arrivals.address;
    launch->args.mailboxes = e->cuda->mailboxes.address;
    launch->args.partial_tiles = (uint32_t)(e->cuda->partials.size / tile_bytes / rows);
    launch->args.count = KERF_MAX(cores / 4, 2); /* see kernels/attention/partials.cuh */
}

void kerf_cuda_allow_skew(kerf_cuda_emission *e) {
    const bool has_counters = e->launch->grid[1] * e->launch->grid[2] <= KERF_CUDA_SHARED_HEADS;
    if (has_counters && !e->variant->is_reference && kerf_cuda_may_skew(e->plan)) e->launch->skews = e->plan;
}

void kerf_cuda_shape_row_blocks(kerf_cuda_emission *e, uint32_t teams, uint32_t heads, uint32_t queries) {
    const uint32_t rows = e->plan->max_rows;
    e->launch->grid[0] = (uint32_t)kerf_div_up((size_t)KERF_MIN(rows, KERF_CUDA_ROW_BLOCK) * heads, queries);
    e->launch->grid[1] = teams;
    e->launch->grid[2] = KERF_MIN(rows, rows / KERF_CUDA_ROW_BLOCK + SPARE_BLOCKS);
}

static void shape_grid(kerf_cuda_emission *e, uint32_t heads, const kerf_cache *cache) {
    const uint32_t teams = cache->heads * parts_of(cache), group = heads / cache->heads;
    if (e->variant->form == KERF_CUDA_ATTEND_ROW)
        kerf_cuda_share_rows(e, teams * (uint32_t)kerf_div_up(group, 16), KERF_CUDA_ROW_ATTENDERS,
                             sizeof(float) * heads * parts_of(cache) * (KERF_CUDA_PARTIAL_HEAD + part_of(cache)));
    else
        kerf_cuda_shape_row_blocks(e, teams, group, 16 * e->variant->warps);
}

/* The blocks are persistent, and have a third group of warps, which copies. A stage is a tile's keys or values. */
static kerf_status ask_for_wgmma(kerf_cuda_emission *e, uint32_t head_dim, kerf_error *err) {
    kerf_cuda_launch *launch = e->launch;
    launch->grid[0] = KERF_MIN(launch->grid[0] * launch->grid[1] * launch->grid[2], e->gpu->device.identity.cores);
    launch->grid[1] = launch->grid[2] = 1;
    launch->threads += COPIERS;
    const uint32_t stage_bytes = tile_positions(head_dim) * head_dim * 2, stages = head_dim > 128 ? 5 : 6;
    const uint32_t query_bytes = 16 * e->variant->warps * head_dim * 2;
    kerf_buffer_printf(&e->constants, "#define INPUT %s\n#define STAGES %u\n#define STAGE_BYTES %u\n",
                       e->gpu->kv_type == KERF_BF16 ? "bf16" : "f16", stages, stage_bytes);
    return kerf_gpu_ask(&launch->kernel, e->gpu, &e->constants, "attention_wgmma.cu",
                        stages * stage_bytes + SMALL_BYTES + query_bytes, err);
}

static kerf_status check(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_chain *chain = c->chains.items;
    const bool attends =
        chain->first->op == KERF_OP_ATTENTION || (chain->first->op == KERF_OP_INDEXED_ATTENTION && !c->prologue.count &&
                                                  strcmp(c->group->rule->kernels[0], "attention") == 0);
    if (c->form == KERF_CUDA_ATTEND_ROW && c->chains.count == 1 && attends && !kerf_chain_rotates(chain) &&
        !kerf_chain_writes_cache(chain))
        return c->prologue.count ? kerf_cuda_check_heads(c, err) : KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT,
                     "the attention emitter does attention, an elementwise op and a quantize, with its own kernel");
}

static kerf_status emit(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_chain *chain = e->chains.items;
    const kerf_node *node = chain->first;
    const bool by_row = e->variant->form == KERF_CUDA_ATTEND_ROW, by_wgmma = e->variant->form == KERF_CUDA_ATTEND_WGMMA;
    const kerf_cache *cache = &e->plan->graph->caches[node->params.cache];
    const uint32_t heads = node->width / cache->head_dim, tile = tile_positions(cache->head_dim);
    e->launch->threads = e->variant->warps * 32;
    shape_grid(e, heads, cache);
    if (by_row && !node->params.block && !e->plan->graph->windows[cache->group]) kerf_cuda_allow_skew(e);
    kerf_buffer_printf(
        &e->constants,
        "#define STORED %s\n#define HEAD_DIM %u\n#define HEADS %u\n#define KV_HEADS %u\n#define WINDOW %u\n"
        "#define TILE %u\n#define PART %u\n#define THREADS %u\n#define WGMMA %d\n",
        kerf_dtypes[e->gpu->kv_type].name, cache->head_dim, heads, cache->heads, e->plan->graph->windows[cache->group],
        tile, part_of(cache), by_wgmma ? COPIERS : e->launch->threads, by_wgmma);
    kerf_buffer_printf(&e->constants, "#define SINKS %u\n#define MIXED_KEYS %d\n", node->weight_count,
                       e->gpu->kv_type == KERF_Q4_0 && !cache->index_dim);
    if (by_row) kerf_buffer_printf(&e->constants, "#define BLOCK %u\n", node->params.block);
    /* A rehearsal with a prologue slows the launch before by more than it saves. */
    const bool rehearses = e->cuda->hopper && e->plan->max_rows == 1 && !node->params.block && !e->prologue.count;
    if (by_row) kerf_buffer_printf(&e->constants, "#define REHEARSES %d\n", rehearses);
    if (node->params.block) kerf_buffer_printf(&e->constants, "#define TOP_K %u\n", node->params.top_k);
    kerf_buffer_printf(&e->constants, "#define BIDIRECTIONAL %d\n", node->params.bidirectional);
    kerf_cuda_define_epilogue(e, chain);
    if (e->prologue.count) kerf_cuda_print_heads(e, e->variant->warps);
    if (by_wgmma) return ask_for_wgmma(e, cache->head_dim, err);
    const uint32_t position_bytes = ((uint32_t)kerf_round_up(cache->head_dim, 16) + part_of(cache)) * 2 + 32;
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, by_row ? "attention_row.cu" : "attention_mma.cu",
                        tile * position_bytes, err);
}

const kerf_cuda_emitter kerf_cuda_attention = {"attention", check, emit, .takes_prologue = true};
