/* The emitter of select_blocks. An item is one row. */
#include <math.h>
#include <string.h>

#include "base/float16.h"
#include "device/cpu/emit/gathered.h"

_Static_assert((int)KERF_INDEX_HEAD_LIMIT <= (int)KERF_HEAD_LANES, "an index's heads are scored together");

typedef struct {
    kerf_cpu_launch launch;
    const kerf_gathered_kernels *kernels;
    const kerf_node *node;
    const kerf_cache *cache;
    uint32_t heads;
    kerf_place q, y;
} selection;

/* No score is negative, so their bits are in their order. */
typedef struct {
    uint32_t score_bits, number;
} candidate;

/* The blocks that may still be among the `wanted` highest, by rising number. It has room for twice as many. */
typedef struct {
    candidate *items;
    uint32_t count, wanted;
    uint32_t least_bits; /* that a later block needs */
} shortlist;

static uint32_t count_from(const shortlist *s, uint32_t bits) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < s->count; i++) count += s->items[i].score_bits >= bits;
    return count;
}

/* Finds the lowest score that stays, a bit at a time, and drops what is below it. */
static void shorten(shortlist *s) {
    uint32_t lowest = 0, kept = 0;
    for (uint32_t bit = 1U << 30; bit; bit >>= 1)
        if (count_from(s, lowest | bit) >= s->wanted) lowest |= bit;
    s->least_bits = lowest + 1;
    uint32_t ties = s->wanted - count_from(s, s->least_bits);
    for (uint32_t i = 0; i < s->count; i++) {
        const bool is_kept_tie = s->items[i].score_bits == lowest && ties > 0;
        ties -= is_kept_tie;
        if (is_kept_tie || s->items[i].score_bits > lowest) s->items[kept++] = s->items[i];
    }
    s->count = kept;
}

/* Returns false if a score is NaN. */
static bool add_scores(shortlist *s, const kerf_gathered *batch, uint32_t first) {
    for (uint32_t i = 0; i < batch->count; i++) {
        const float *scores = batch->scores + (size_t)i * KERF_HEAD_LANES;
        float sum = 0;
        for (size_t h = 0; h < batch->heads; h++) sum += scores[h] < 0 ? 0 : scores[h];
        if (isnan(sum)) return false;
        if (kerf_float_bits(sum) >= s->least_bits) s->items[s->count++] = (candidate){kerf_float_bits(sum), first + i};
        if (s->count == 2 * s->wanted) shorten(s);
    }
    return true;
}

static size_t scratch_floats(const selection *s) {
    return ((size_t)s->cache->index_dim + KERF_BATCH_POSITIONS) * KERF_HEAD_LANES +
           KERF_BATCH_POSITIONS * kerf_widened_stride(s->cache->index_dim);
}

static bool score_blocks(shortlist *list, const selection *s, const kerf_cpu *cpu, const kerf_step_row *row,
                         float *queries) {
    const kerf_params *p = &s->node->params;
    const size_t dim = s->cache->index_dim, column = kerf_cache_width(s->cache) - dim;
    const uint32_t complete = (kerf_row_position(row) + 1) / p->block;
    float *scores = queries + dim * KERF_HEAD_LANES, *keys = scores + (size_t)KERF_BATCH_POSITIONS * KERF_HEAD_LANES;
    kerf_gathered batch = {queries, keys, NULL, scores, kerf_widened_stride(dim), .heads = s->heads, .key_dim = dim};
    kerf_heads_to_lines(queries, kerf_body_row(cpu, s->q, row->row), s->heads, dim, 1);
    for (uint32_t first = 0; first < complete; first += KERF_BATCH_POSITIONS) {
        batch.count = KERF_MIN(complete - first, KERF_BATCH_POSITIONS);
        for (uint32_t i = 0; i < batch.count; i++)
            s->kernels->widen(keys + i * batch.stride,
                              kerf_cpu_position(cpu, p->cache, row->span, (first + i + 1) * p->block - 1, column),
                              cpu->kv_type, kerf_round_up(dim, KERF_Q8_BLOCK));
        s->kernels->score(&batch);
        if (!add_scores(list, &batch, first)) return false;
    }
    shorten(list);
    return true;
}

static uint32_t divide(kerf_cpu_call *call) { return call->part.rows; }

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const selection *s = (const selection *)call->launch;
    const kerf_step_row *row = &call->cpu->rows[call->part.first.row + item];
    float *y = kerf_body_row(call->cpu, s->y, row->row), *scratch = (float *)kerf_cpu_scratch(call->cpu, thread);
    shortlist list = {(candidate *)(scratch + scratch_floats(s)), .wanted = s->node->params.top_k};
    const bool takes_all = (kerf_row_position(row) + 1) / s->node->params.block <= list.wanted;
    const bool is_sound = takes_all || score_blocks(&list, s, call->cpu, row, scratch);
    for (uint32_t i = 0; i < list.wanted; i++) y[i] = !is_sound ? NAN : (float)(takes_all ? i : list.items[i].number);
}

static kerf_status check(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err) {
    if (group->node_count == 1 && kerf_group_node(plan, group, 0)->op == KERF_OP_SELECT_BLOCKS &&
        kernel == KERF_FAMILY_GATHERED)
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "this emitter takes one select_blocks, and its kernel");
}

static const kerf_cpu_launch *emit(const kerf_cpu_binding *b) {
    const kerf_node *node = kerf_group_node(b->plan, b->group, 0);
    const kerf_cache *cache = &b->plan->graph->caches[node->params.cache];
    selection *s = KERF_ARENA_NEW(b->arena, selection, 1);
    if (!s) return NULL;
    *s = (selection){
        .launch = {.divide = divide, .run = run_item},
        .kernels = b->kernel.gathered,
        .node = node,
        .cache = cache,
        .heads = b->plan->graph->nodes[node->inputs[0]].width / cache->index_dim,
        .q = b->plan->places[node->inputs[0]],
        .y = b->plan->places[b->group->nodes[0]],
    };
    s->launch.scratch_bytes = scratch_floats(s) * sizeof(float) + sizeof(candidate) * 2 * node->params.top_k;
    return &s->launch;
}

const kerf_cpu_emitter kerf_cpu_select = {check, emit};
