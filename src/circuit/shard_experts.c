#include "circuit/shard_experts.h"

static bool is_expert_op(const kerf_node *node) {
    return node->op == KERF_OP_EXPERT_LINEAR || (kerf_op_is(node->op, KERF_CLASS_ELEMENTWISE) && !node->weight_count);
}

uint32_t kerf_graph_first_expert_node(const kerf_graph *graph, uint32_t sum) {
    uint32_t first = sum;
    for (uint32_t i = sum; i > 0 && is_expert_op(&graph->nodes[i - 1]); i--)
        if (graph->nodes[i - 1].op == KERF_OP_EXPERT_LINEAR) first = i - 1;
    return first;
}

static bool reads_only_its_own(const kerf_graph *graph, uint32_t first, uint32_t sum) {
    const kerf_node *nodes = graph->nodes;
    const uint32_t input = nodes[first].inputs[0], route = nodes[sum].inputs[1];
    for (const kerf_node *node = nodes + first; node < nodes + sum; node++) {
        const bool is_matmul = node->op == KERF_OP_EXPERT_LINEAR;
        if (is_matmul && (node->inputs[1] != route || (node->inputs[0] < first && node->inputs[0] != input)))
            return false;
        for (uint32_t j = 0; !is_matmul && j < node->input_count; j++)
            if (node->inputs[j] < first) return false;
    }
    return nodes[input].layer == nodes[sum].layer && nodes[route].layer == nodes[sum].layer &&
           nodes[input].width == graph->weights[nodes[first].weights[0]].cols;
}

static bool serves_only_its_sum(const kerf_graph *graph, uint32_t first, uint32_t sum) {
    for (uint32_t i = sum + 1; i < graph->section_start[KERF_EPILOGUE]; i++)
        for (uint32_t j = 0; j < graph->nodes[i].input_count; j++)
            if (graph->nodes[i].inputs[j] >= first && graph->nodes[i].inputs[j] < sum) return false;
    return graph->nodes[sum].inputs[0] == sum - 1 && graph->nodes[sum - 1].op == KERF_OP_EXPERT_LINEAR;
}

bool kerf_graph_can_share_experts(const kerf_graph *graph) {
    const kerf_node *last = NULL;
    uint32_t stacks = 0, matmuls = 0;
    for (uint32_t w = 0; w < graph->weight_count; w++)
        stacks += graph->weights[w].experts && graph->weights[w].use == KERF_WEIGHT_MATRIX;
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++) {
        const kerf_node *sum = &graph->nodes[i];
        if (sum->op != KERF_OP_EXPERT_SUM) continue;
        const uint32_t first = kerf_graph_first_expert_node(graph, i);
        if (sum->layer < 0 || !serves_only_its_sum(graph, first, i) || !reads_only_its_own(graph, first, i))
            return false;
        if (last && (last->layer == sum->layer || last->params.experts != sum->params.experts)) return false;
        for (uint32_t j = first; j < i; j++) matmuls += graph->nodes[j].op == KERF_OP_EXPERT_LINEAR;
        last = sum;
    }
    uint32_t all_matmuls = 0;
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++)
        all_matmuls += graph->nodes[i].op == KERF_OP_EXPERT_LINEAR;
    return last && matmuls == all_matmuls && matmuls == stacks;
}

typedef struct {
    const kerf_graph *graph;
    kerf_node *nodes;
    uint8_t *owners;
    uint32_t *moved; /* by old index: the node's last copy */
    uint32_t count;
} expert_sharer;

static kerf_node *copy_node(expert_sharer *s, uint32_t index, uint8_t owner) {
    kerf_node *node = &s->nodes[s->count];
    *node = s->graph->nodes[index];
    for (uint32_t j = 0; j < node->input_count; j++) node->inputs[j] = s->moved[node->inputs[j]];
    s->owners[s->count] = owner;
    s->moved[index] = s->count++;
    return node;
}

/* Returns the copy of the last. */
static uint32_t copy_experts(expert_sharer *s, uint32_t first, uint32_t sum, uint8_t owner) {
    for (uint32_t i = first; i < sum; i++)
        copy_node(s, i, owner)->is_partial = s->graph->nodes[i].op == KERF_OP_EXPERT_LINEAR;
    return s->count - 1;
}

/* The helper's copy comes first, so that the owner has sent the inputs before it starts on its own choices. */
kerf_status kerf_graph_share_experts(kerf_graph *graph, const uint8_t **owners, kerf_arena *arena, uint32_t first_layer,
                                     uint32_t end_layer, uint8_t helper, kerf_error *err) {
    const size_t count = graph->section_start[KERF_SECTION_COUNT];
    expert_sharer s = {graph, KERF_ARENA_NEW(arena, kerf_node, 2 * count), KERF_ARENA_NEW(arena, uint8_t, 2 * count),
                       .moved = KERF_ARENA_NEW(arena, uint32_t, count)};
    if (!s.nodes || !s.owners || !s.moved) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < count; i++) {
        const kerf_node *node = &graph->nodes[i];
        if (node->op != KERF_OP_EXPERT_LINEAR || (uint32_t)node->layer - first_layer >= end_layer - first_layer) {
            copy_node(&s, i, (*owners)[i]);
            continue;
        }
        const uint32_t first = i;
        while (graph->nodes[i].op != KERF_OP_EXPERT_SUM) i++;
        const uint32_t helped = copy_experts(&s, first, i, helper);
        copy_experts(&s, first, i, (*owners)[i]);
        kerf_node *sum = copy_node(&s, i, (*owners)[i]);
        sum->inputs[sum->input_count++] = helped;
    }
    graph->section_start[KERF_EPILOGUE] += s.count - (uint32_t)count;
    graph->section_start[KERF_SECTION_COUNT] = s.count;
    graph->nodes = s.nodes, *owners = s.owners;
    return KERF_OK;
}
