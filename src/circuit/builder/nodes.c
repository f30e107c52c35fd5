/* Reads one node of a circuit file against its op's row of the table. */
#include <string.h>

#include "circuit/shapes/shapes.h"

static kerf_status check_counts(const kerf_op_info *info, const kerf_toml *source, kerf_error *err) {
    const char *op = info->name;
    const size_t inputs = kerf_names_count(kerf_toml_get(source, "inputs"));
    const size_t weights = kerf_names_count(kerf_toml_get(source, "weights"));
    if (inputs != info->inputs)
        return kerf_toml_fail(err, source, "%s takes %u inputs, not %zu", op, info->inputs, inputs);
    if (weights < info->weights || weights > info->weights + info->optional_weights)
        return kerf_toml_fail(err, source, "%s takes %u weights and %u optional, not %zu", op, info->weights,
                              info->optional_weights, weights);
    const kerf_toml *params = kerf_toml_get(source, "params");
    if (params) KERF_TRY(kerf_toml_only(params, info->params, err));
    for (uint32_t i = 0; i < info->required_params; i++)
        if (!kerf_node_param(source, info->params[i]))
            return kerf_toml_fail(err, source, "%s needs params.%s", op, info->params[i]);
    return KERF_OK;
}

kerf_status kerf_node_read_op(kerf_node *node, const kerf_toml *source, kerf_error *err) {
    const char *name = kerf_circuit_text(source, "op");
    for (node->op = 0; node->op < KERF_OP_COUNT; node->op++) {
        const kerf_op_info *info = &kerf_ops[node->op];
        if (!info->shape || strcmp(name, info->name) != 0) continue;
        node->input_count = info->inputs;
        return check_counts(info, source, err);
    }
    return kerf_toml_fail(err, source, "unknown op '%s'", name);
}

static kerf_status bind_weights(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_op_info *info = &kerf_ops[node->op];
    const kerf_toml *names = kerf_toml_get(source, "weights");
    for (uint32_t i = 0; i < kerf_names_count(names); i++) {
        const char *name = kerf_names_at(names, i);
        uint32_t index;
        KERF_TRY(kerf_tensors_bind(&index, &b->tensors, name, names, b->err));
        if (index == KERF_NO_WEIGHT && i < info->weights)
            return kerf_node_refuse(b, source, "'%s' is absent, but is needed", name);
        if (index == KERF_NO_WEIGHT) break;
        const bool matrix = info->weight_kind != KERF_TAKES_VECTOR && i == 0;
        if (matrix == (b->tensors.weights[index].use == KERF_WEIGHT_VECTOR))
            return kerf_node_refuse(b, source, "'%s' must be a %s", name, matrix ? "matrix" : "vector");
        if (b->tensors.weights[index].experts && info->weight_kind != KERF_TAKES_EXPERTS)
            return kerf_node_refuse(b, source, "'%s' holds experts, which only expert_linear reads", name);
        node->weights[node->weight_count++] = index;
    }
    return KERF_OK;
}

/* Starts the node's entry in graph.states, which its shape rule fills. */
static kerf_status add_state(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_op_info *info = &kerf_ops[node->op];
    b->state_table = kerf_toml_get(b->block_state, info->state);
    if (!b->state_table) return kerf_node_refuse(b, source, "%s needs a block with state.%s", info->name, info->state);
    for (uint32_t i = b->block_start; i < b->node_count; i++)
        if (b->nodes[i].op == node->op) return kerf_node_refuse(b, source, "the block already has a %s", info->name);
    node->params.state = b->graph->state_count++;
    b->states[node->params.state].op = node->op;
    return KERF_OK;
}

kerf_status kerf_node_complete(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_op_info *info = &kerf_ops[node->op];
    node->graph_input = info->graph_input;
    if (node->graph_input && node->layer == (int)b->graph->layers)
        return kerf_node_refuse(b, source, "%s cannot be in the epilogue", info->name);
    for (uint32_t i = 0; i < info->inputs - info->auxiliary_inputs; i++) {
        const kerf_node *from = &b->nodes[node->inputs[i]];
        if (kerf_ops[from->op].is_auxiliary)
            return kerf_node_refuse(b, source, "'%s' is not a row of activations", from->id);
    }
    if (info->inputs) node->width = kerf_node_input(b, node, 0)->width;
    if (info->weight_kind != KERF_TAKES_CONSTANTS) KERF_TRY(bind_weights(b, node, source));
    if (info->state) KERF_TRY(add_state(b, node, source));
    return info->shape(b, node, source);
}
