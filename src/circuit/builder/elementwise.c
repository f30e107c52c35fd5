/* The ops that treat each value of a row alone. */
#include <float.h>

#include "circuit/builder/forms.h"

static kerf_status same_widths(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const uint32_t last = kerf_node_input(b, node, (int)node->input_count - 1)->width;
    if (last == node->width) return KERF_OK;
    return kerf_node_refuse(b, source, "the inputs have the widths %u and %u", node->width, last);
}

static kerf_status sigmoid_mul(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    if (node->width == 1) node->width = kerf_node_input(b, node, 1)->width;
    return same_widths(b, node, source);
}

static kerf_status scale(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    return kerf_node_read_real(&node->params.scale, b, source, "scale",
                               node->op == KERF_OP_SOFTCAP ? FLT_MIN : -FLT_MAX);
}

static kerf_status gain(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_weight *values = kerf_node_weight(b, node, 0);
    values->is_gain = true;
    if (values->rows == 1 || values->rows == node->width) return KERF_OK;
    return kerf_node_refuse(b, source, "the gain has %u values, not 1 or %u", values->rows, node->width);
}

static kerf_status slice(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    uint32_t offset = 0;
    KERF_TRY(kerf_evaluate_count(&offset, &b->scope, kerf_node_param(source, "offset"), 0, node->width - 1, b->err));
    node->params.offset = offset;
    node->width -= offset;
    return kerf_evaluate_count(&node->width, &b->scope, kerf_node_param(source, "width"), 1, node->width, b->err);
}

const kerf_op_form kerf_elementwise_forms[KERF_OP_COUNT] = {
    [KERF_OP_ADD] = {same_widths, 2, .rows = 2},
    [KERF_OP_MUL] = {same_widths, 2, .rows = 2},
    [KERF_OP_SCALE] = {scale, 1, 1, .params = {"scale"}, .required_params = 1},
    [KERF_OP_GAIN] = {gain, 1, 1, .weights = 1},
    [KERF_OP_SILU] = {same_widths, 1, .rows = 1},
    [KERF_OP_SILU_MUL] = {same_widths, 2, .rows = 2},
    [KERF_OP_GELU] = {same_widths, 1, .rows = 1},
    [KERF_OP_GELU_MUL] = {same_widths, 2, .rows = 2},
    [KERF_OP_SIGMOID_MUL] = {sigmoid_mul, 2, .rows = 2},
    [KERF_OP_SOFTCAP] = {scale, 1, 1, .params = {"scale"}, .required_params = 1},
    [KERF_OP_SLICE] = {slice, 1, 1, .params = {"offset", "width"}, .required_params = 1},
};
