/* The emitter of attention. An item is one KV head for one block of queries or, where those are too few for the
   threads, a share of its segments. */
#include <stdatomic.h>

#include "device/cpu/emit/emit.h"

typedef struct {
    kerf_cpu_launch launch;
    const kerf_attention_kernels *kernels;
    const kerf_cache *cache;
    uint32_t cache_index, heads; /* query heads a KV head */
    float scale;
    bool is_bidirectional;
    const float *sinks;
    kerf_place q, y;
} attention;

static uint32_t tokens_of(const kerf_step_row *block) {
    return KERF_MIN(KERF_ATTENTION_TOKENS, block->span->rows - block->index);
}

static uint32_t first_segment(const kerf_cpu *cpu, const attention *a, const kerf_step_row *block) {
    return kerf_first_seen(kerf_row_position(block), cpu->device.graph->windows[a->cache->group]) / KERF_SEGMENT;
}

static uint32_t seen_end(const attention *a, const kerf_step_row *block) {
    return a->is_bidirectional && block->span->is_image ? kerf_row_last_seen(block) + 1 : 0;
}

static uint32_t count_segments(const kerf_cpu *cpu, const attention *a, const kerf_step_row *block) {
    const uint32_t end = KERF_MAX(kerf_row_position(block) + tokens_of(block), seen_end(a, block));
    return (end - 1) / KERF_SEGMENT + 1 - first_segment(cpu, a, block);
}

/* `factor` is the shares of a head, and `tokens` the most segments that any block sees. */
static uint32_t divide(kerf_cpu_call *call) {
    const kerf_cpu *cpu = call->cpu;
    const attention *a = (const attention *)call->launch;
    const uint32_t heads = cpu->query_block_count * a->cache->heads, threads = cpu->device.threads;
    call->factor = call->tokens = 1;
    if (threads == 1 || heads == 0 || cpu->step->rows > KERF_SHARED_ATTENTION_ROWS) return heads;
    for (uint32_t i = 0; i < cpu->query_block_count; i++)
        call->tokens = KERF_MAX(call->tokens, count_segments(cpu, a, &cpu->query_blocks[i]));
    call->factor = KERF_MIN((uint32_t)kerf_div_up((size_t)4 * threads, heads), call->tokens);
    return heads * call->factor;
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const kerf_cpu *cpu = call->cpu;
    const attention *a = (const attention *)call->launch;
    const uint32_t share = item % call->factor, unit = item / call->factor, group = a->cache->group;
    /* A prompt's query blocks reread one head's pages, while a decoding row goes on to the next head in the same pages.
     */
    const bool by_head = cpu->query_block_count > cpu->step->span_count;
    const uint32_t head = by_head ? unit / cpu->query_block_count : unit % a->cache->heads;
    const kerf_step_row *block = &cpu->query_blocks[by_head ? unit % cpu->query_block_count : unit / a->cache->heads];
    const uint32_t first_row = call->part.first.row;
    if (block->row + tokens_of(block) <= first_row || block->row >= first_row + call->part.rows) return;
    uint8_t *columns = cpu->arenas[KERF_BODY].data + (size_t)head * a->heads * a->cache->head_dim * sizeof(float);
    kerf_attention work = {
        .keys = kerf_cpu_keys(cpu, a->cache_index, head),
        .page_bytes = cpu->page_bytes[group],
        .pages = block->span->pages[group],
        .type = cpu->kv_type,
        .head_dim = a->cache->head_dim,
        .window = cpu->device.graph->windows[group],
        .position = kerf_row_position(block),
        .tokens = tokens_of(block),
        .heads = a->heads,
        .scale = a->scale,
        .q = columns + a->q.offset + block->row * a->q.stride,
        .y = columns + a->y.offset + block->row * a->y.stride,
        .q_stride = a->q.stride,
        .y_stride = a->y.stride,
        .scratch = (float *)kerf_cpu_scratch(cpu, thread),
        .sinks = a->sinks ? a->sinks + (size_t)head * a->heads : NULL,
        .seen_end = seen_end(a, block),
    };
    if (call->factor == 1) {
        a->kernels->whole(&work);
        return;
    }
    const size_t queries_before = ((size_t)block->row * a->cache->heads + (size_t)head * tokens_of(block)) * a->heads;
    work.partials = (float *)cpu->partials.data + queries_before * call->tokens * kerf_partial_floats(work.head_dim);
    const uint32_t first = first_segment(cpu, a, block), count = count_segments(cpu, a, block);
    a->kernels->segments(&work, first + count * share / call->factor, first + count * (share + 1) / call->factor);
    if (atomic_fetch_add(&cpu->finished_parts[unit], 1) + 1 < call->factor) return;
    atomic_store(&cpu->finished_parts[unit], 0);
    a->kernels->join(&work);
}

static kerf_status check(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err) {
    if (group->node_count == 1 && kerf_group_node(plan, group, 0)->op == KERF_OP_ATTENTION &&
        kernel == KERF_FAMILY_ATTENTION)
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "this emitter takes one attention op and an attention kernel");
}

static const kerf_cpu_launch *emit(const kerf_cpu_binding *b) {
    const uint32_t index = b->group->nodes[0];
    const kerf_node *node = &b->plan->graph->nodes[index];
    attention *a = KERF_ARENA_NEW(b->arena, attention, 1);
    if (!a) return NULL;
    a->kernels = b->kernel.attention;
    a->cache_index = node->params.cache;
    a->cache = &b->plan->graph->caches[a->cache_index];
    a->heads = node->width / a->cache->head_dim / a->cache->heads;
    a->scale = node->params.scale;
    a->is_bidirectional = node->params.bidirectional;
    a->sinks = node->weight_count ? (const float *)b->cpu->weights[node->weights[0]] : NULL;
    a->q = b->plan->places[node->inputs[0]];
    a->y = b->plan->places[index];
    a->launch = (kerf_cpu_launch){divide, run_item, NULL, kerf_attention_scratch(a->heads, a->cache->head_dim)};
    return &a->launch;
}

const kerf_cpu_emitter kerf_cpu_attention = {check, emit};
