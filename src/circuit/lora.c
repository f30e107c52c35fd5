/* The pass that adds lora nodes. */
#include "circuit/lora.h"

#include <string.h>

uint32_t kerf_graph_linear_count(const kerf_graph *graph) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++)
        count += graph->nodes[i].op == KERF_OP_LINEAR;
    return count;
}

/* An adapter's columns are in the file's order. */
static uint32_t adapter_input(const kerf_node *nodes, const kerf_node *linear) {
    const kerf_node *input = &nodes[linear->inputs[0]];
    return input->op == KERF_OP_REORDER ? input->inputs[0] : linear->inputs[0];
}

static kerf_status add_after(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph, kerf_error *err) {
    const uint32_t old_count = graph->section_start[KERF_SECTION_COUNT];
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, old_count + kerf_graph_linear_count(graph));
    /* Old node i becomes nodes [starts[i], starts[i + 1]), of which the last has its value. */
    uint32_t *starts = KERF_ARENA_NEW(arena, uint32_t, old_count + 1);
    if (!nodes || !starts) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < old_count; i++) {
        kerf_node *node = &nodes[starts[i]], *lora = node + 1;
        *node = graph->nodes[i];
        for (uint32_t j = 0; j < node->input_count; j++) node->inputs[j] = starts[node->inputs[j] + 1] - 1;
        starts[i + 1] = starts[i] + 1 + (node->op == KERF_OP_LINEAR);
        if (node->op != KERF_OP_LINEAR) continue;
        *lora = kerf_node_after(node, KERF_OP_LORA, node->width);
        lora->inputs[lora->input_count++] = adapter_input(nodes, node);
        lora->inputs[lora->input_count++] = starts[i];
        lora->params.offset = starts[i] - i;
        lora->has_unbounded_input = node->has_unbounded_input;
        lora->graph_output = node->graph_output, node->graph_output = KERF_IO_NONE;
        lora->id = kerf_arena_printf(arena, "%s.lora", node->id);
        if (!lora->id) return kerf_fail_memory(err);
    }
    *out = *graph;
    out->nodes = nodes;
    for (int s = 0; s <= KERF_SECTION_COUNT; s++) out->section_start[s] = starts[out->section_start[s]];
    return KERF_OK;
}

/* Writes the two nodes that start a run of linear nodes, at nodes[at]. Each of the run then widens them. */
static bool start_run(kerf_node *nodes, uint32_t at, kerf_arena *arena, const kerf_node *linear, uint32_t number) {
    for (uint32_t i = 0; i < 2; i++) {
        kerf_node *node = &nodes[at + i];
        *node = kerf_node_after(linear, i ? KERF_OP_LORA_EXPAND : KERF_OP_LORA_SHRINK, 0);
        node->inputs[node->input_count++] = i ? at : adapter_input(nodes, linear);
        node->params.offset = number;
        node->has_unbounded_input = !i && linear->has_unbounded_input;
        node->id = kerf_arena_printf(arena, "%s.%s", linear->id, node->id);
        if (!node->id) return false;
    }
    return true;
}

static kerf_status add_before(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph, kerf_error *err) {
    const uint32_t old_count = graph->section_start[KERF_SECTION_COUNT];
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, old_count + 2 * kerf_graph_linear_count(graph));
    /* Old node i becomes nodes [starts[i], starts[i + 1]), of which the last has its value. */
    uint32_t *starts = KERF_ARENA_NEW(arena, uint32_t, old_count + 1), linears = 0;
    if (!nodes || !starts) return kerf_fail_memory(err);
    kerf_node *shrink = NULL;
    for (uint32_t i = 0; i < old_count; i++) {
        kerf_node node = graph->nodes[i];
        uint32_t at = starts[i];
        for (uint32_t j = 0; j < node.input_count; j++) node.inputs[j] = starts[node.inputs[j] + 1] - 1;
        if (node.op == KERF_OP_LINEAR) {
            if (!shrink || shrink[2].inputs[0] != node.inputs[0] || shrink->layer != node.layer) {
                if (!start_run(nodes, at, arena, &node, linears)) return kerf_fail_memory(err);
                shrink = &nodes[at], at += 2;
            }
            kerf_node *expand = shrink + 1;
            node.inputs[node.input_count++] = (uint32_t)(expand - nodes);
            node.params.offset = expand->width;
            shrink->width += KERF_LORA_RANK_LIMIT;
            expand->width += (uint32_t)kerf_round_up(node.width, KERF_LORA_GRAIN);
            shrink->params.groups++, expand->params.groups++, linears++;
        }
        nodes[at] = node;
        starts[i + 1] = at + 1;
    }
    *out = *graph;
    out->nodes = nodes;
    for (int s = 0; s <= KERF_SECTION_COUNT; s++) out->section_start[s] = starts[out->section_start[s]];
    return KERF_OK;
}

kerf_status kerf_graph_add_lora(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph,
                                const kerf_arithmetic *arithmetic, kerf_error *err) {
    return (arithmetic->matmul_adds_lora ? add_before : add_after)(out, arena, graph, err);
}

kerf_status kerf_graph_join_variant(kerf_graph *variant, kerf_graph *host, kerf_arena *arena, kerf_error *err) {
    const uint32_t first = kerf_graph_node_count(host), count = kerf_graph_node_count(variant);
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, first + count);
    if (!nodes) return kerf_fail_memory(err);
    memcpy(nodes, host->nodes, first * sizeof *nodes);
    memcpy(nodes + first, variant->nodes, count * sizeof *nodes);
    for (kerf_node *node = nodes + first; node < nodes + first + count; node++)
        for (uint32_t j = 0; j < node->input_count; j++) node->inputs[j] += first;
    host->nodes = variant->nodes = nodes;
    host->guest_nodes += count;
    for (int s = 0; s <= KERF_SECTION_COUNT; s++) variant->section_start[s] += first;
    return KERF_OK;
}
