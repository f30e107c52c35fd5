/* The emitter of an op with recurrent state and the row ops after it. An item is some columns of one sequence, taken
   through all of the call's rows, so that their state stays in the cache. */
#include "device/cpu/emit/component.h"
#include "device/cpu/emit/state.h"

typedef struct {
    kerf_cpu_launch launch;
    kerf_cpu_kernel kernel;
    kerf_component component;
    const kerf_state *state;
    size_t state_index;
    const kerf_state_method *method;
} recurrent;

/* `factor` is the tiles across a row. */
static uint32_t divide(kerf_cpu_call *call) {
    const kerf_component *component = &((const recurrent *)call->launch)->component;
    const kerf_step_row *rows = call->cpu->rows + call->part.first.row;
    call->factor = (uint32_t)kerf_div_up(component->width, component->grain);
    return call->factor * (uint32_t)(rows[call->part.rows - 1].span - rows->span + 1);
}

/* Runs up to `most` of the span's rows from `first`, or just one if the state after it is kept. Returns their count. */
static uint32_t run_rows(const recurrent *r, kerf_tile *tile, const kerf_span *span, uint32_t first, uint32_t most) {
    const kerf_span_slots *slots = &span->slots;
    kerf_state_rows rows = {
        .op = r->component.ops,
        .state = r->state,
        .tile = tile,
        .to = kerf_cpu_state(tile->cpu, slots->target, r->state_index),
        .waits = slots->carried && first > 0,
        .spare = (float *)(tile->scratch + r->component.scratch_bytes),
    };
    if (first > 0) {
        rows.from = rows.to;
        rows.replay = rows.waits ? first - 1 : 0;
    } else if (span->position > 0) {
        rows.from = kerf_cpu_state(tile->cpu, slots->source, r->state_index);
        rows.replay = slots->replay;
    }
    const bool is_alone = slots->carried ? first == 0 : slots->snapshots != NULL;
    tile->rows = is_alone ? 1 : KERF_MIN(most, KERF_SCAN_ROWS);
    r->method->run(&rows);
    kerf_tile_ops_run(r->component.ops + 1, r->component.op_count - 1, tile);
    return tile->rows;
}

static void take_snapshot(const recurrent *r, const kerf_tile *tile, const kerf_span *span, uint32_t row) {
    r->method->copy(kerf_cpu_state(tile->cpu, span->slots.snapshots[row], r->state_index),
                    kerf_cpu_state(tile->cpu, span->slots.target, r->state_index), r->state, tile);
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const kerf_cpu *cpu = call->cpu;
    const recurrent *r = (const recurrent *)call->launch;
    const kerf_span *span = call->part.first.span + item / call->factor;
    const uint32_t start = cpu->span_starts[span - cpu->step->spans];
    const uint32_t end = KERF_MIN(start + span->rows, call->part.first.row + call->part.rows);
    kerf_tile tile = {cpu,
                      &r->kernel,
                      cpu->arenas[KERF_BODY].data,
                      kerf_cpu_scratch(cpu, thread),
                      .row = KERF_MAX(start, call->part.first.row),
                      .column = item % call->factor * r->component.grain};
    tile.columns = KERF_MIN(r->component.grain, r->component.width - tile.column);
    if (call->part.kind == KERF_CALL_COPY) {
        take_snapshot(r, &tile, span, tile.row - start);
        return;
    }
    while (tile.row < end) {
        const uint32_t first = tile.row - start;
        tile.row += run_rows(r, &tile, span, first, end - tile.row);
        if (call->part.kind == KERF_CALL_LAUNCH && first < kerf_snapshot_count(span))
            take_snapshot(r, &tile, span, first);
    }
}

static bool can_follow(const kerf_graph *graph, const kerf_node *node) {
    return node->op == KERF_OP_QUANTIZE || kerf_op_is(node->op, KERF_CLASS_NORM) ||
           (kerf_op_is(node->op, KERF_CLASS_ELEMENTWISE) && !kerf_node_broadcasts(graph, node, 0));
}

static kerf_status check(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err) {
    const kerf_node *first = kerf_group_node(plan, group, 0);
    if (!kerf_op_has_state(first->op) || kernel != KERF_FAMILY_RECURRENT)
        return kerf_fail(err, KERF_E_FORMAT, "this emitter starts with an op that has state, and its kernel");
    for (uint32_t i = 1; i < group->node_count; i++) {
        const kerf_node *next = kerf_group_node(plan, group, i);
        if (!can_follow(plan->graph, next) || next->width != first->width || group->flow[i].component != 0)
            return kerf_fail(err, KERF_E_FORMAT, "'%s' cannot follow '%s' in one launch", next->id, first->id);
    }
    return KERF_OK;
}

static const kerf_cpu_launch *emit(const kerf_cpu_binding *b) {
    const kerf_node *node = kerf_group_node(b->plan, b->group, 0);
    recurrent *r = KERF_ARENA_NEW(b->arena, recurrent, 1);
    if (!r) return NULL;
    r->kernel = b->kernel;
    r->state_index = node->params.state;
    r->state = &b->plan->graph->states[r->state_index];
    r->method = &kerf_state_methods[node->op];
    if (!kerf_component_bind(&r->component, b, 0, r->method->tile_columns)) return NULL;
    const size_t spare_bytes = kerf_state_head_floats(r->state) * sizeof(float);
    r->launch = (kerf_cpu_launch){divide, run_item, .scratch_bytes = r->component.scratch_bytes + spare_bytes};
    return &r->launch;
}

const kerf_cpu_emitter kerf_cpu_recurrent = {check, emit};
