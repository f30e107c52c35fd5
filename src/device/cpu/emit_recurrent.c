/* The emitter of an op with recurrent state and the row ops after it. An item is some columns of one sequence, taken
   through all of the call's rows, so that their state stays in the cache. */
#include "device/cpu/slots.h"
#include "device/cpu/strand.h"

typedef struct {
    kerf_cpu_launch launch;
    kerf_cpu_kernel kernel;
    kerf_strand strand;
    const kerf_state *state;
    size_t state_index;
} recurrent;

/* `factor` is the tiles across a row. */
static uint32_t cut(kerf_cpu_call *call) {
    const kerf_strand *strand = &((const recurrent *)call->launch)->strand;
    const kerf_cpu_rows *rows = call->cpu->rows + call->first_row;
    call->factor = (uint32_t)kerf_div_up(strand->width, strand->grain);
    return call->factor * (uint32_t)(rows[call->rows - 1].span - rows->span + 1);
}

/* Runs the span's rows from `first`, as many of the `most` as go one way. Returns their count. */
static uint32_t run_stretch(const recurrent *r, kerf_tile *tile, const kerf_span *span, uint32_t first, uint32_t most) {
    const kerf_span_slots *slots = &span->slots;
    kerf_state_stretch stretch = {
        .stage = r->strand.stages,
        .state = r->state,
        .tile = tile,
        .to = kerf_cpu_state(tile->cpu, slots->target, r->state_index),
        .waits = slots->carried && first > 0,
        .spare = (float *)(tile->scratch + r->strand.scratch_bytes),
    };
    if (first > 0) {
        stretch.from = stretch.to;
        stretch.replay = stretch.waits ? first - 1 : 0;
    } else if (span->position > 0) {
        stretch.from = kerf_cpu_state(tile->cpu, slots->source, r->state_index);
        stretch.replay = slots->replay;
    }
    const bool is_alone = slots->carried ? first == 0 : slots->snapshots != NULL;
    tile->rows = is_alone ? 1 : KERF_MIN(most, KERF_STRETCH_ROWS);
    kerf_stretch_run(&stretch);
    kerf_stages_run(r->strand.stages + 1, r->strand.stage_count - 1, tile);
    return tile->rows;
}

static void take_snapshot(const recurrent *r, const kerf_tile *tile, const kerf_span *span, uint32_t row) {
    kerf_state_copy(kerf_cpu_state(tile->cpu, span->slots.snapshots[row], r->state_index),
                    kerf_cpu_state(tile->cpu, span->slots.target, r->state_index), r->state, tile);
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const kerf_cpu *cpu = call->cpu;
    const recurrent *r = (const recurrent *)call->launch;
    const kerf_span *span = cpu->rows[call->first_row].span + item / call->factor;
    const uint32_t start = cpu->span_starts[span - cpu->step->spans];
    const uint32_t end = KERF_MIN(start + span->rows, call->first_row + call->rows);
    kerf_tile tile = {cpu,
                      &r->kernel,
                      cpu->arenas[KERF_BODY].data,
                      kerf_cpu_scratch(cpu, thread),
                      .row = KERF_MAX(start, call->first_row),
                      .column = item % call->factor * r->strand.grain};
    tile.columns = KERF_MIN(r->strand.grain, r->strand.width - tile.column);
    if (call->kind == KERF_CALL_COPY) {
        take_snapshot(r, &tile, span, tile.row - start);
        return;
    }
    while (tile.row < end) {
        const uint32_t first = tile.row - start;
        tile.row += run_stretch(r, &tile, span, first, end - tile.row);
        if (call->kind == KERF_CALL_LAUNCH && kerf_cpu_has_snapshot(span, first)) take_snapshot(r, &tile, span, first);
    }
}

static bool can_follow(kerf_op op) {
    return kerf_op_is_pointwise(op) || op == KERF_OP_RMS_NORM || op == KERF_OP_LAYER_NORM || op == KERF_OP_GAIN ||
           op == KERF_OP_QUANTIZE;
}

kerf_status kerf_cpu_emit_recurrent(const kerf_cpu_launch **out, const kerf_cpu_binding *b, kerf_error *err) {
    const kerf_graph *graph = b->plan->graph;
    const kerf_node *node = &graph->nodes[b->group->nodes[0]];
    if (!kerf_op_has_state(node->op) || !b->kernel.recurrent)
        return kerf_fail(err, KERF_E_FORMAT, "this emitter starts with a convolve or gated_delta op, and its kernel");
    for (uint32_t i = 1; i < b->group->node_count; i++) {
        const kerf_node *next = &graph->nodes[b->group->nodes[i]];
        if (!can_follow(next->op) || next->width != node->width)
            return kerf_fail(err, KERF_E_FORMAT, "'%s' cannot follow '%s' in one launch", next->id, node->id);
    }
    recurrent *r = KERF_ARENA_NEW(b->arena, recurrent, 1);
    if (!r) return kerf_fail_memory(err);
    r->kernel = b->kernel;
    r->state_index = node->params.state;
    r->state = &graph->states[r->state_index];
    KERF_TRY(kerf_cpu_bind_strand(&r->strand, b, b->group->nodes, b->group->node_count, err));
    r->launch = (kerf_cpu_launch){
        .cut = cut, .run = run_item, .scratch_bytes = r->strand.scratch_bytes + kerf_stretch_spare_bytes(r->state)};
    *out = &r->launch;
    return KERF_OK;
}
