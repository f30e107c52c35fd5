/* The shape rules of the ops with recurrent state, which also declare that state's sizes. */
#include <float.h>

#include "circuit/shapes/shapes.h"

static kerf_status read_count(uint32_t *out, kerf_builder *b, const kerf_toml *table, const char *key, uint32_t most) {
    return kerf_evaluate_count(out, &b->scope, kerf_toml_get(table, key), 1, most, b->err);
}

kerf_status kerf_shape_convolve(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_state *state = &b->states[node->params.state];
    state->channels = node->width;
    KERF_TRY(read_count(&state->taps, b, b->state_table, "taps", KERF_TAP_LIMIT));
    state->heads = state->grain = 1;
    state->rows = state->taps - 1; /* the latest inputs */
    state->columns = state->replay_values = state->channels;
    KERF_TRY(kerf_node_check_length(b, node, source, 0, (size_t)state->channels * state->taps));
    return kerf_node_check_length(b, node, source, 1, state->channels);
}

static kerf_status read_heads(kerf_state *state, kerf_builder *b, const kerf_toml *table) {
    KERF_TRY(read_count(&state->key_heads, b, table, "key_heads", KERF_WIDTH_LIMIT));
    KERF_TRY(read_count(&state->value_heads, b, table, "value_heads", KERF_WIDTH_LIMIT));
    KERF_TRY(read_count(&state->key_dim, b, table, "key_dim", KERF_HEAD_DIM_LIMIT));
    KERF_TRY(read_count(&state->value_dim, b, table, "value_dim", KERF_HEAD_DIM_LIMIT));
    KERF_TRY(kerf_evaluate_flag(&state->tiled, &b->scope, kerf_toml_get(table, "tiled"), b->err));
    state->tiled &= state->key_heads > 1 && state->value_heads > state->key_heads; /* else both orders are the same */
    return KERF_OK;
}

/* What both scans have: an input of queries, keys and values, and then inputs and weights of a value for each head. */
static kerf_status shape_scan(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_state *state = &b->states[node->params.state];
    KERF_TRY(read_heads(state, b, b->state_table));
    if (state->value_heads % state->key_heads)
        return kerf_node_refuse(b, source, "%u value heads are not a multiple of the %u key heads", state->value_heads,
                                state->key_heads);
    node->width = state->value_heads * state->value_dim;
    node->params.head_dim = state->key_dim;
    KERF_TRY(kerf_node_check_width(b, node, source, 0, (size_t)2 * state->key_heads * state->key_dim + node->width));
    for (uint32_t i = 1; i < node->input_count; i++)
        KERF_TRY(kerf_node_check_width(b, node, source, (int)i, state->value_heads));
    for (uint32_t i = 0; i < node->weight_count; i++)
        KERF_TRY(kerf_node_check_length(b, node, source, i, state->value_heads));
    state->heads = state->value_heads, state->rows = state->key_dim;
    state->columns = state->grain = state->value_dim;
    /* All of its inputs but the queries. */
    state->replay_values = state->key_heads * state->key_dim + node->width + (node->input_count - 1) * state->heads;
    return KERF_OK;
}

kerf_status kerf_shape_gated_delta(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(shape_scan(b, node, source));
    return kerf_node_read_real(&node->params.eps, b, source, "eps", FLT_MIN);
}

kerf_status kerf_shape_selective_scan(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_node_weight(b, node, 2)->is_gain = true;
    return shape_scan(b, node, source);
}
