/* The shape rules of lookups, norms, dense matmuls, the ops that move columns, and the elementwise ops. */
#include <float.h>

#include "circuit/shapes/shapes.h"

kerf_status kerf_node_read_real(float *out, kerf_builder *b, const kerf_toml *source, const char *name, double least) {
    double value = *out;
    KERF_TRY(kerf_evaluate_number(&value, &b->scope, kerf_node_param(source, name), least, FLT_MAX, b->err));
    *out = (float)value;
    return KERF_OK;
}

kerf_status kerf_node_read_count(uint32_t *out, kerf_builder *b, const kerf_toml *source, const char *name,
                                 uint32_t most) {
    return kerf_evaluate_count(out, &b->scope, kerf_node_param(source, name), 1, most, b->err);
}

kerf_status kerf_node_check_length(const kerf_builder *b, const kerf_node *node, const kerf_toml *source,
                                   uint32_t index, size_t length) {
    if (index >= node->weight_count) return KERF_OK;
    const kerf_weight *weight = kerf_node_weight(b, node, (int)index);
    if (weight->rows == length) return KERF_OK;
    return kerf_node_refuse(b, source, "'%s' has %u values, not %zu", weight->name, weight->rows, length);
}

kerf_status kerf_node_check_width(const kerf_builder *b, const kerf_node *node, const kerf_toml *source, int index,
                                  size_t width) {
    const kerf_node *input = kerf_node_input(b, node, index);
    if (input->width == width) return KERF_OK;
    return kerf_node_refuse(b, source, "'%s' has the width %u, not %zu", input->id, input->width, width);
}

/* A position table's rows are checked later, since a RoPE may still change the context. */
kerf_status kerf_shape_embedding(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_weight *table = kerf_node_weight(b, node, 0);
    node->width = table->cols;
    if (node->graph_input != KERF_IO_TOKENS || table->rows >= b->graph->vocabulary) return KERF_OK;
    return kerf_node_refuse(b, source, "the table has %u rows for a vocabulary of %u", table->rows,
                            b->graph->vocabulary);
}

static kerf_status check_bias(const kerf_builder *b, const kerf_node *node, const kerf_toml *source) {
    if (node->weight_count < 2 || kerf_node_weight(b, node, 1)->rows == kerf_node_weight(b, node, 0)->rows)
        return KERF_OK;
    return kerf_node_refuse(b, source, "the bias has %u values, not %u", kerf_node_weight(b, node, 1)->rows,
                            kerf_node_weight(b, node, 0)->rows);
}

kerf_status kerf_shape_norm(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const uint32_t grain = kerf_node_weight(b, node, 0)->rows;
    if (node->width % grain)
        return kerf_node_refuse(b, source, "a gain of %u does not divide the width %u", grain, node->width);
    kerf_node_weight(b, node, 0)->is_gain = true;
    KERF_TRY(check_bias(b, node, source));
    return kerf_node_read_real(&node->params.eps, b, source, "eps", 0);
}

kerf_status kerf_shape_linear(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_weight *matrix = kerf_node_weight(b, node, 0);
    if (matrix->cols != node->width)
        return kerf_node_refuse(b, source, "the matrix has %u columns for an input of width %u", matrix->cols,
                                node->width);
    matrix->use = KERF_WEIGHT_MATRIX;
    node->width = matrix->rows;
    return check_bias(b, node, source);
}

kerf_status kerf_shape_head_linear(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_weight *matrix = kerf_node_weight(b, node, 0);
    const uint32_t heads = node->width / matrix->cols;
    if (node->width % matrix->cols || matrix->rows % heads)
        return kerf_node_refuse(b, source,
                                "%u rows of %u columns are not a matrix for each head of an input of width %u",
                                matrix->rows, matrix->cols, node->width);
    node->params.head_dim = matrix->rows / heads;
    if (node->params.head_dim % KERF_EXPERT_GRAIN || matrix->cols % KERF_EXPERT_GRAIN)
        return kerf_node_refuse(b, source, "a head has %u rows and %u columns, but both must be multiples of %d",
                                node->params.head_dim, matrix->cols, KERF_EXPERT_GRAIN);
    matrix->use = KERF_WEIGHT_MATRIX;
    node->width = matrix->rows;
    return KERF_OK;
}

kerf_status kerf_shape_elementwise(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const uint32_t last = kerf_node_input(b, node, (int)node->input_count - 1)->width;
    if (last != node->width)
        return kerf_node_refuse(b, source, "the inputs have the widths %u and %u", node->width, last);
    if (node->weight_count) {
        kerf_weight *gain = kerf_node_weight(b, node, 0);
        gain->is_gain = true;
        if (gain->rows != 1 && gain->rows != node->width)
            return kerf_node_refuse(b, source, "the gain has %u values, not 1 or %u", gain->rows, node->width);
    }
    return kerf_node_read_real(&node->params.scale, b, source, "scale", -FLT_MAX);
}

kerf_status kerf_shape_broadcast(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    if (node->width == 1) node->width = kerf_node_input(b, node, 1)->width;
    return kerf_shape_elementwise(b, node, source);
}

kerf_status kerf_shape_softcap(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    return kerf_node_read_real(&node->params.scale, b, source, "scale", FLT_MIN);
}

kerf_status kerf_shape_clamp(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(kerf_node_check_length(b, node, source, 0, 1));
    KERF_TRY(kerf_node_check_length(b, node, source, 1, 1));
    kerf_weight *most = kerf_node_weight(b, node, 1);
    most->is_gain = true;
    node->weight_count = 1;
    return kerf_weight_read(&node->params.scale, most, 0, 1, b->err);
}

kerf_status kerf_shape_slice(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(kerf_evaluate_count(&node->params.offset, &b->scope, kerf_node_param(source, "offset"), 0, node->width - 1,
                                 b->err));
    node->width -= node->params.offset;
    return kerf_evaluate_count(&node->width, &b->scope, kerf_node_param(source, "width"), 1, node->width, b->err);
}

kerf_status kerf_shape_repeat(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    uint32_t count = 1;
    node->params.head_dim = node->width;
    KERF_TRY(kerf_node_read_count(&count, b, source, "count", KERF_WIDTH_LIMIT / node->width));
    KERF_TRY(kerf_node_read_count(&node->params.head_dim, b, source, "width", node->width));
    if (node->width % node->params.head_dim)
        return kerf_node_refuse(b, source, "runs of %u do not divide the width %u", node->params.head_dim, node->width);
    node->width *= count;
    return KERF_OK;
}

kerf_status kerf_shape_mean(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    uint32_t count = 1;
    KERF_TRY(kerf_node_read_count(&count, b, source, "count", node->width));
    if (node->width % count) return kerf_node_refuse(b, source, "the width %u is not %u parts", node->width, count);
    node->width /= count;
    return KERF_OK;
}
