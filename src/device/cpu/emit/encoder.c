/* The two ops that work across the rows of a text: the emitter of self_attention, and pooling. An item of attention is
   one head, for the blocks of queries that start among KERF_SELF_QUERIES rows of the step. */
#include "circuit/encoder.h"

#include <math.h>
#include <string.h>

#include "device/cpu/emit/tile_op.h"

/* Up to this many rows a thread starts on the rows that its matmuls had. With more, it keeps one head's keys near. */
enum { CACHED_ROWS = 512 };

typedef struct {
    kerf_cpu_launch launch;
    const kerf_self_attention_kernels *kernels;
    kerf_params params;
    uint32_t heads, kv_heads;
    kerf_place q, k, v, y;
} self_attention;

static uint32_t divide(kerf_cpu_call *call) {
    call->factor = (uint32_t)kerf_div_up(call->cpu->step->rows, KERF_SELF_QUERIES);
    return call->factor * ((const self_attention *)call->launch)->heads;
}

static float *value_at(const kerf_cpu *cpu, kerf_place place, size_t row, size_t column) {
    return (float *)(cpu->arenas[KERF_BODY].data + place.offset + row * place.stride) + column;
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const kerf_cpu *cpu = call->cpu;
    const self_attention *a = (const self_attention *)call->launch;
    const bool is_by_rows = cpu->step->rows <= CACHED_ROWS;
    const size_t head = is_by_rows ? item % a->heads : item / call->factor, head_dim = a->params.head_dim;
    const size_t column = head * head_dim, kv_column = head / (a->heads / a->kv_heads) * head_dim;
    const uint32_t first = (is_by_rows ? item / a->heads : item % call->factor) * KERF_SELF_QUERIES;
    for (uint32_t row = first; row < KERF_MIN(first + KERF_SELF_QUERIES, cpu->step->rows); row++) {
        const kerf_step_row *at = &cpu->rows[row];
        if (at->index % KERF_SELF_QUERIES) continue;
        const uint32_t start = row - at->index, length = at->span->rows;
        const uint32_t reach = a->params.window ? KERF_MIN(a->params.window - 1, length) : length;
        a->kernels->attend(&(kerf_self_attention){
            .q = value_at(cpu, a->q, start, column),
            .k = value_at(cpu, a->k, start, kv_column),
            .v = value_at(cpu, a->v, start, kv_column),
            .y = value_at(cpu, a->y, start, column),
            .q_stride = a->q.stride / sizeof(float),
            .k_stride = a->k.stride / sizeof(float),
            .v_stride = a->v.stride / sizeof(float),
            .y_stride = a->y.stride / sizeof(float),
            .head_dim = a->params.head_dim,
            .length = length,
            .first = at->index,
            .count = KERF_MIN(KERF_SELF_QUERIES, length - at->index),
            .behind = reach,
            .ahead = a->params.causal ? 0 : reach,
            .scale = a->params.scale,
            .scratch = (float *)kerf_cpu_scratch(cpu, thread),
        });
    }
}

static kerf_status check(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err) {
    if (group->node_count == 1 && kerf_group_node(plan, group, 0)->op == KERF_OP_SELF_ATTENTION &&
        kernel == KERF_FAMILY_SELF_ATTENTION)
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "this emitter takes one self_attention op and a self_attention kernel");
}

static const kerf_cpu_launch *emit(const kerf_cpu_binding *b) {
    const kerf_node *node = kerf_group_node(b->plan, b->group, 0);
    const kerf_place *places = b->plan->places;
    const uint32_t head_dim = node->params.head_dim;
    self_attention *a = KERF_ARENA_NEW(b->arena, self_attention, 1);
    if (!a) return NULL;
    *a = (self_attention){
        .launch = {divide, run_item, NULL, kerf_self_attention_scratch(head_dim)},
        .kernels = b->kernel.self_attention,
        .params = node->params,
        .heads = node->width / head_dim,
        .kv_heads = b->plan->graph->nodes[node->inputs[1]].width / head_dim,
        .q = places[node->inputs[0]],
        .k = places[node->inputs[1]],
        .v = places[node->inputs[2]],
        .y = places[b->group->nodes[0]],
    };
    return &a->launch;
}

const kerf_cpu_emitter kerf_cpu_self_attention = {check, emit};

void kerf_pool_row(float *y, const kerf_tile *tile, const kerf_node *node, uint32_t row) {
    const kerf_cpu *cpu = tile->cpu;
    const kerf_elementwise_fn *elementwise = tile->kernel->rows->elementwise;
    const kerf_pooling pooling = node->params.pooling;
    const size_t first = cpu->step->gather[row], count = cpu->step->pooled[row], n = tile->columns;
    const size_t taken = pooling == KERF_POOL_LAST ? first + count - 1 : first;
    memcpy(y, value_at(cpu, cpu->body_output, taken, tile->column), n * sizeof *y);
    for (size_t i = 1; i < count && pooling >= KERF_POOL_MEAN; i++) {
        const float *x = value_at(cpu, cpu->body_output, first + i, tile->column);
        if (pooling == KERF_POOL_MEAN) elementwise[KERF_OP_ADD](y, y, x, 0, KERF_BROADCAST_NONE, n);
        for (size_t c = 0; c < n && pooling == KERF_POOL_MAX; c++) y[c] = x[c] > y[c] || isnan(x[c]) ? x[c] : y[c];
    }
    if (pooling == KERF_POOL_MEAN) elementwise[KERF_OP_SCALE](y, y, y, 1 / (float)count, KERF_BROADCAST_NONE, n);
}
