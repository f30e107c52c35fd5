#include "circuit/graph.h"

#include <string.h>

uint32_t kerf_node_grain(const kerf_graph *graph, const kerf_node *node) {
    switch (kerf_ops[node->op].op_class) {
    case KERF_CLASS_NORM: return graph->weights[node->weights[0]].rows;
    case KERF_CLASS_ROPE:
    case KERF_CLASS_CACHE_WRITE: return node->params.head_dim;
    case KERF_CLASS_RECURRENT: return graph->states[node->params.state].grain;
    default: return kerf_ops[node->op].is_indivisible ? node->width : 1;
    }
}

bool kerf_node_broadcasts(const kerf_graph *graph, const kerf_node *node, uint32_t operand) {
    if (!kerf_op_is(node->op, KERF_CLASS_ELEMENTWISE)) return false;
    if (operand < node->input_count) return graph->nodes[node->inputs[operand]].width != node->width;
    return node->weight_count && graph->weights[node->weights[0]].rows != node->width;
}

bool kerf_node_reads_whole_row(const kerf_graph *graph, const kerf_node *node, uint32_t input) {
    return kerf_ops[node->op].whole_inputs >> input & 1 || kerf_node_broadcasts(graph, node, input);
}

static void absorb(uint64_t *digest, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    *digest = kerf_mix64(*digest ^ bits);
}

/* system_fingerprint includes this, so the encoding must not change. Caches show in the nodes' params. */
uint64_t kerf_graph_digest(const kerf_graph *graph) {
    uint64_t digest = 0;
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_node *node = &graph->nodes[i];
        for (const char *c = kerf_ops[node->op].name; *c; c++) absorb(&digest, *c);
        absorb(&digest, node->width);
        absorb(&digest, node->weight_count);
        for (uint32_t j = 0; j < node->input_count; j++) absorb(&digest, node->inputs[j]);
        for (uint32_t j = 0; j < node->weight_count; j++) {
            const kerf_weight *weight = &graph->weights[node->weights[j]];
            absorb(&digest, kerf_dtypes[weight->type].gguf_id);
            absorb(&digest, weight->rows);
            if (weight->is_constant) absorb(&digest, weight->addend);
            if (weight->type == KERF_FP8 && weight->has_block_scales) absorb(&digest, weight->cols);
        }
        for (kerf_param param = 0; param < KERF_PARAM_COUNT; param++) {
            const double value = kerf_param_value(&node->params, param);
            if (value != 0) absorb(&digest, param), absorb(&digest, value);
        }
    }
    for (const kerf_state *s = graph->states; s < graph->states + graph->state_count; s++) {
        const uint32_t sizes[] = {s->channels, s->taps,      s->key_heads, s->value_heads,
                                  s->key_dim,  s->value_dim, s->tiled};
        for (size_t i = 0; i < KERF_COUNT(sizes); i++) absorb(&digest, sizes[i]);
    }
    for (uint32_t i = 0; i < graph->rope_count; i++) {
        absorb(&digest, graph->ropes[i].gain);
        if (graph->ropes[i].delay) absorb(&digest, graph->ropes[i].delay);
        if (graph->ropes[i].query_scale != 0)
            absorb(&digest, graph->ropes[i].query_scale), absorb(&digest, graph->ropes[i].query_period);
        for (uint32_t j = 0; j < graph->ropes[i].pairs; j++) absorb(&digest, graph->ropes[i].frequencies[j]);
    }
    return digest;
}
