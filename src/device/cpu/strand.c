#include "device/cpu/strand.h"

bool kerf_reads_whole_row(const kerf_graph *graph, const kerf_node *node, uint32_t input) {
    if (node->op == KERF_OP_ROUTE || node->op == KERF_OP_EXPERT_SUM) return true;
    if (node->op == KERF_OP_SIGMOID_MUL) return input == 0 && kerf_has_one_factor(graph, node);
    return node->op == KERF_OP_LINEAR || node->op == KERF_OP_SLICE || (node->op == KERF_OP_ROPE && input == 1);
}

static size_t common_multiple(size_t a, size_t b) {
    size_t multiple = a;
    while (multiple % b) multiple += a;
    return multiple;
}

static void measure_strand(kerf_strand *s, const kerf_graph *graph, bool whole_rows) {
    const kerf_node *first = s->stages->node;
    s->width = first->width ? first->width : graph->nodes[first->inputs[0]].width; /* a cache write has none */
    const size_t whole = kerf_round_up(s->width, KERF_TILE);
    size_t grain = whole_rows ? whole : KERF_TILE;
    for (uint32_t i = 0; i < s->stage_count && grain < whole; i++) grain = common_multiple(s->stages[i].grain, grain);
    s->grain = (uint32_t)KERF_MIN(grain, whole);
}

static kerf_operand stored(const kerf_plan *plan, uint32_t node, bool whole_row) {
    const kerf_place place = plan->places[node];
    if (place.offset == KERF_NOT_STORED) return (kerf_operand){0};
    return (kerf_operand){place.offset, place.stride,
                          whole_row ? 0 : kerf_cpu_span_bytes(plan->graph->nodes[node].format), false};
}

/* Returns the scratch that the strand needs. Only the output of a product or a scan takes more than one row of it. */
static size_t bind_operands(kerf_stage *stages, const kerf_strand *s, const kerf_plan *plan) {
    const size_t row_bytes = KERF_MAX(s->grain, KERF_WIDE_COLUMNS) * sizeof(float) + KERF_LINE;
    size_t used = KERF_PRODUCT_SCRATCH;
    for (kerf_stage *stage = stages; stage < stages + s->stage_count; stage++) {
        const kerf_node *node = stage->node;
        const uint32_t index = (uint32_t)(node - plan->graph->nodes);
        for (uint32_t j = 0; j < node->input_count; j++) {
            stage->in[j] = stored(plan, node->inputs[j], kerf_reads_whole_row(plan->graph, node, j));
            for (const kerf_stage *from = stages; from < stage; from++)
                if (from->node == &plan->graph->nodes[node->inputs[j]]) stage->in[j] = from->out;
        }
        stage->out = stored(plan, index, false);
        if (plan->places[index].offset != KERF_NOT_STORED) continue;
        const bool is_tall = node->op == KERF_OP_LINEAR || kerf_op_has_state(node->op);
        stage->out = (kerf_operand){used, is_tall ? row_bytes : 0, 0, true};
        used += row_bytes * (is_tall ? KERF_MIN(plan->max_rows, KERF_PRODUCT_TOKENS) : 1);
    }
    return used;
}

kerf_status kerf_cpu_bind_strand(kerf_strand *out, const kerf_cpu_binding *b, const uint32_t *nodes, uint32_t count,
                                 kerf_error *err) {
    const kerf_graph *graph = b->plan->graph;
    kerf_stage *stages = KERF_ARENA_NEW(b->arena, kerf_stage, count);
    if (!stages) return kerf_fail_memory(err);
    *out = (kerf_strand){.stages = stages, .stage_count = count};
    for (uint32_t i = 0; i < count; i++) stages[i] = kerf_stage_of(b->cpu, &graph->nodes[nodes[i]], &b->kernel);
    measure_strand(out, graph, b->kernel.kind == KERF_FAMILY_ROWS);
    out->scratch_bytes = bind_operands(stages, out, b->plan);
    return KERF_OK;
}
