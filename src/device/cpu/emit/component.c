#include "device/cpu/emit/component.h"

static size_t common_multiple(size_t a, size_t b) {
    size_t multiple = a;
    while (multiple % b) multiple += a;
    return multiple;
}

static void measure(kerf_component *c, const kerf_graph *graph, size_t grain, bool whole_rows) {
    const kerf_node *first = c->ops->node;
    c->width = first->width ? first->width : graph->nodes[first->inputs[0]].width; /* a cache write has none */
    const size_t whole = kerf_round_up(c->width, KERF_TILE);
    for (uint32_t i = 0; i < c->op_count && grain < whole; i++) grain = common_multiple(c->ops[i].grain, grain);
    c->grain = (uint32_t)(whole_rows ? whole : KERF_MIN(grain, whole));
}

/* Returns the scratch that the component needs. Only the output of a matmul or a scan takes more than one row of it. */
static size_t bind_operands(kerf_tile_op *op, const kerf_cpu_binding *b, uint32_t first, uint32_t grain) {
    const size_t row_bytes = KERF_MAX(grain, KERF_WIDE_COLUMNS) * sizeof(float) + KERF_LINE;
    size_t used = KERF_MATMUL_SCRATCH;
    kerf_operand outputs[KERF_PATTERN_LIMIT]; /* by member */
    for (uint32_t i = first; i < b->group->node_count; i++) {
        const kerf_flow *flow = &b->group->flow[i];
        if (flow->component != first) continue;
        const kerf_node *node = op->node;
        for (uint32_t j = 0; j < node->input_count; j++)
            op->in[j] =
                flow->sources[j] != KERF_OUTSIDE
                    ? outputs[flow->sources[j]]
                    : kerf_stored_operand(b->plan, node->inputs[j], kerf_node_reads_whole_row(b->plan->graph, node, j));
        outputs[i] = kerf_stored_operand(b->plan, b->group->nodes[i], false);
        if (!flow->is_stored) {
            const bool is_tall = op->matmul || kerf_op_has_state(node->op);
            outputs[i] = (kerf_operand){used, is_tall ? row_bytes : 0, 0, true};
            used += row_bytes * (is_tall ? KERF_MIN(b->plan->max_rows, KERF_MATMUL_TOKENS) : 1);
        }
        op++->out = outputs[i];
    }
    return used;
}

bool kerf_component_bind(kerf_component *out, const kerf_cpu_binding *b, uint32_t first, uint32_t grain) {
    uint32_t count = 0;
    for (uint32_t i = first; i < b->group->node_count; i++) count += b->group->flow[i].component == first;
    kerf_tile_op *ops = KERF_ARENA_NEW(b->arena, kerf_tile_op, count);
    if (!ops) return false;
    *out = (kerf_component){.ops = ops};
    for (uint32_t i = first; i < b->group->node_count; i++)
        if (b->group->flow[i].component == first)
            ops[out->op_count++] = kerf_tile_op_of(b->cpu, kerf_group_node(b->plan, b->group, i), &b->kernel);
    measure(out, b->plan->graph, grain, b->kernel.kind == KERF_FAMILY_ROWS);
    out->scratch_bytes = bind_operands(ops, b, first, out->grain);
    return true;
}
