#include <string.h>

#include "circuit/graph.h"

/* Where one node is in the lowered graph, and where its quantize nodes are. */
typedef struct {
    uint32_t index;
    bool needs[KERF_FORMAT_COUNT];
    bool is_unbounded;
    uint32_t quantized[KERF_FORMAT_COUNT];
} new_indices;

/* How many of a node's first inputs it reads from quantize nodes. */
static uint32_t quantized_inputs(const kerf_node *node, const kerf_arithmetic *arithmetic) {
    if (node->op == KERF_OP_SELF_ATTENTION && arithmetic->attention_format != KERF_FORMAT_F32) return node->input_count;
    return kerf_op_is_matmul(node->op) || node->op == KERF_OP_LORA || node->op == KERF_OP_LORA_SHRINK;
}

/* A lora node's factors are f32. A lora_shrink node has the format of its first linear node, which follows the next. */
static kerf_format input_format(const kerf_graph *graph, const kerf_node *node, const kerf_arithmetic *arithmetic) {
    if (node->op == KERF_OP_SELF_ATTENTION) return arithmetic->attention_format;
    if (node->op == KERF_OP_LORA_SHRINK) node += 2;
    return arithmetic->input_format(node->op == KERF_OP_LORA ? KERF_F32 : graph->weights[node->weights[0]].type);
}

/* Returns how many quantize nodes there will be. */
static uint32_t mark_needs(new_indices *moves, const kerf_graph *graph, const kerf_arithmetic *arithmetic) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_node *node = &graph->nodes[i];
        for (uint32_t j = 0; j < quantized_inputs(node, arithmetic); j++) {
            bool *needed = &moves[node->inputs[j]].needs[input_format(graph, node, arithmetic)];
            count += !*needed;
            *needed = true;
            moves[node->inputs[j]].is_unbounded |= node->has_unbounded_input;
        }
    }
    return count;
}

static kerf_status check_types(const kerf_graph *graph, const kerf_arithmetic *arithmetic, kerf_error *err) {
    for (const kerf_weight *weight = graph->weights; weight < graph->weights + graph->weight_count; weight++)
        if (!arithmetic->weights.holds(weight->type))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s has the type %s, which %.*s cannot run", weight->name,
                             kerf_dtypes[weight->type].name, (int)strcspn(arithmetic->name, "-"), arithmetic->name);
    return KERF_OK;
}

kerf_status kerf_graph_lower(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph,
                             const kerf_arithmetic *arithmetic, kerf_error *err) {
    KERF_TRY(check_types(graph, arithmetic, err));
    const uint32_t old_count = graph->section_start[KERF_SECTION_COUNT];
    new_indices *moves = KERF_ARENA_NEW(arena, new_indices, old_count + 1);
    if (!moves) return kerf_fail_memory(err);
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, old_count + mark_needs(moves, graph, arithmetic));
    if (!nodes) return kerf_fail_memory(err);
    uint32_t count = 0;
    for (uint32_t i = 0; i < old_count; i++) {
        const kerf_node *old = &graph->nodes[i];
        new_indices *moved = &moves[i];
        moved->index = count++;
        kerf_node *node = &nodes[moved->index];
        *node = *old;
        for (uint32_t j = 0; j < old->input_count; j++) node->inputs[j] = moves[old->inputs[j]].index;
        for (uint32_t j = 0; j < quantized_inputs(old, arithmetic); j++)
            node->inputs[j] = moves[old->inputs[j]].quantized[input_format(graph, old, arithmetic)];
        for (kerf_format format = 0; format < KERF_FORMAT_COUNT; format++) {
            if (!moved->needs[format]) continue;
            moved->quantized[format] = count;
            kerf_node *quantize = &nodes[count++];
            *quantize = kerf_node_after(old, KERF_OP_QUANTIZE, old->width);
            quantize->inputs[quantize->input_count++] = moved->index;
            quantize->format = format;
            if (moved->is_unbounded) quantize->headroom_bits = arithmetic->headroom_bits[format];
            quantize->id = kerf_arena_printf(arena, "%s.%s", old->id, kerf_format_names[format]);
            if (!quantize->id) return kerf_fail_memory(err);
        }
    }
    moves[old_count].index = count;
    *out = *graph;
    out->nodes = nodes;
    for (int s = 0; s <= KERF_SECTION_COUNT; s++) out->section_start[s] = moves[out->section_start[s]].index;
    return KERF_OK;
}
