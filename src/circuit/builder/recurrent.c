/* The ops with recurrent state. Each takes one of its block's `state` tables. */
#include <float.h>

#include "circuit/builder/forms.h"

/* Starts the node's entry in graph.states. */
static kerf_status take_state(kerf_state **out, const kerf_toml **table, kerf_builder *b, kerf_node *node,
                              const kerf_toml *source, const char *key) {
    *table = kerf_toml_get(b->block_state, key);
    if (!*table) return kerf_node_refuse(b, source, "%s needs a block with state.%s", kerf_ops[node->op].name, key);
    if (b->stateful_ops >> node->op & 1)
        return kerf_node_refuse(b, source, "the block already has a %s", kerf_ops[node->op].name);
    b->stateful_ops |= (uint64_t)1 << node->op;
    node->params.state = b->graph->state_count;
    *out = &b->states[b->graph->state_count++];
    (*out)->op = node->op;
    return KERF_OK;
}

static kerf_status read_count(uint32_t *out, kerf_builder *b, const kerf_toml *table, const char *key, uint32_t most) {
    return kerf_evaluate_count(out, &b->scope, kerf_toml_get(table, key), 1, most, b->err);
}

static kerf_status check_length(const kerf_builder *b, const kerf_node *node, const kerf_toml *source, uint32_t index,
                                size_t length) {
    if (index >= node->weight_count) return KERF_OK;
    const kerf_weight *weight = kerf_node_weight(b, node, (int)index);
    if (weight->rows == length) return KERF_OK;
    return kerf_node_refuse(b, source, "'%s' has %u values, not %zu", weight->name, weight->rows, length);
}

static kerf_status check_width(const kerf_builder *b, const kerf_node *node, const kerf_toml *source, int index,
                               size_t width) {
    const kerf_node *input = kerf_node_input(b, node, index);
    if (input->width == width) return KERF_OK;
    return kerf_node_refuse(b, source, "'%s' has the width %u, not %zu", input->id, input->width, width);
}

static kerf_status convolve(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_state *state = NULL;
    const kerf_toml *table = NULL;
    KERF_TRY(take_state(&state, &table, b, node, source, "convolution"));
    state->channels = node->width;
    KERF_TRY(read_count(&state->taps, b, table, "taps", KERF_TAP_LIMIT));
    KERF_TRY(check_length(b, node, source, 0, (size_t)state->channels * state->taps));
    return check_length(b, node, source, 1, state->channels);
}

static kerf_status read_heads(kerf_state *state, kerf_builder *b, const kerf_toml *table) {
    KERF_TRY(read_count(&state->key_heads, b, table, "key_heads", KERF_WIDTH_LIMIT));
    KERF_TRY(read_count(&state->value_heads, b, table, "value_heads", KERF_WIDTH_LIMIT));
    KERF_TRY(read_count(&state->key_dim, b, table, "key_dim", KERF_HEAD_DIM_LIMIT));
    KERF_TRY(read_count(&state->value_dim, b, table, "value_dim", KERF_HEAD_DIM_LIMIT));
    KERF_TRY(kerf_evaluate_flag(&state->tiled, &b->scope, kerf_toml_get(table, "tiled"), b->err));
    state->tiled &= state->key_heads > 1 && state->value_heads > state->key_heads; /* else the orders are one */
    return KERF_OK;
}

static kerf_status gated_delta(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_state *state = NULL;
    const kerf_toml *table = NULL;
    KERF_TRY(take_state(&state, &table, b, node, source, "recurrent"));
    KERF_TRY(read_heads(state, b, table));
    if (state->value_heads % state->key_heads)
        return kerf_node_refuse(b, source, "%u value heads are not a multiple of the %u key heads", state->value_heads,
                                state->key_heads);
    node->width = state->value_heads * state->value_dim;
    node->params.head_dim = state->key_dim;
    KERF_TRY(check_width(b, node, source, 0, (size_t)2 * state->key_heads * state->key_dim + node->width));
    for (uint32_t i = 0; i < 2; i++) {
        KERF_TRY(check_width(b, node, source, (int)i + 1, state->value_heads));
        KERF_TRY(check_length(b, node, source, i, state->value_heads));
    }
    return kerf_node_read_real(&node->params.eps, b, source, "eps", FLT_MIN);
}

const kerf_op_form kerf_recurrent_forms[KERF_OP_COUNT] = {
    [KERF_OP_CONVOLVE] = {convolve, 1, 1, .weights = 1, .optional_weights = 1},
    [KERF_OP_GATED_DELTA] = {gated_delta, 3, 3, .weights = 2, .params = {"eps"}, .required_params = 1},
};
