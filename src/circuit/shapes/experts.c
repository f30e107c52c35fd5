/* The shape rules of a mixture of experts. */
#include <float.h>

#include "circuit/shapes/shapes.h"

kerf_status kerf_shape_route(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const uint32_t experts = node->width;
    if (experts > KERF_EXPERT_LIMIT)
        return kerf_node_refuse(b, source, "%u experts are more than the limit of %d", experts, KERF_EXPERT_LIMIT);
    if (node->weight_count && kerf_node_weight(b, node, 0)->rows != experts)
        return kerf_node_refuse(b, source, "%u %s do not fit %u experts", kerf_node_weight(b, node, 0)->rows,
                                node->op == KERF_OP_ROUTE ? "factors" : "biases", experts);
    if (node->weight_count) kerf_node_weight(b, node, 0)->is_gain = node->op == KERF_OP_ROUTE;
    KERF_TRY(kerf_evaluate_count(&node->params.top_k, &b->scope, kerf_node_param(source, "top_k"), 1,
                                 KERF_MIN(experts, KERF_TOP_K_LIMIT), b->err));
    KERF_TRY(kerf_evaluate_flag(&node->params.normalize, &b->scope, kerf_node_param(source, "normalize"), b->err));
    node->params.experts = experts;
    node->width = 2 * node->params.top_k;
    return KERF_OK;
}

kerf_status kerf_shape_sigmoid_route(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_params *p = &node->params;
    KERF_TRY(kerf_shape_route(b, node, source));
    p->scale = 1, p->groups = 1;
    KERF_TRY(kerf_node_read_real(&p->scale, b, source, "scale", FLT_MIN));
    KERF_TRY(kerf_node_read_real(&p->eps, b, source, "eps", 0));
    KERF_TRY(kerf_node_read_count(&p->groups, b, source, "groups", p->experts));
    p->top_groups = p->groups;
    KERF_TRY(kerf_node_read_count(&p->top_groups, b, source, "top_groups", p->groups));
    if (p->top_groups == p->groups) p->top_groups = p->groups = 1;
    const uint32_t size = p->experts / p->groups;
    if (p->experts % p->groups || (p->groups > 1 && size < 2))
        return kerf_node_refuse(b, source, "%u experts are not %u equal groups of two or more", p->experts, p->groups);
    if (p->top_k <= p->top_groups * size) return KERF_OK;
    return kerf_node_refuse(b, source, "%u groups of %u do not hold %u experts", p->top_groups, size, p->top_k);
}

static kerf_status use_route(const kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_node *from = kerf_node_input(b, node, 1);
    if (!kerf_op_is(from->op, KERF_CLASS_ROUTE))
        return kerf_node_refuse(b, source, "the second input must be a route node");
    node->params.experts = from->params.experts;
    node->params.top_k = from->params.top_k;
    return KERF_OK;
}

kerf_status kerf_shape_expert_linear(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_weight *stack = kerf_node_weight(b, node, 0);
    const uint32_t rows = kerf_weight_rows_each(stack);
    KERF_TRY(use_route(b, node, source));
    const uint32_t experts = node->params.experts, top_k = node->params.top_k;
    if (stack->experts != experts)
        return kerf_node_refuse(b, source, "the route chooses among %u experts, but there are %u", experts,
                                stack->experts);
    if (rows % KERF_EXPERT_GRAIN || stack->cols % KERF_EXPERT_GRAIN)
        return kerf_node_refuse(b, source, "an expert has %u rows and %u columns, but both must be multiples of %d",
                                rows, stack->cols, KERF_EXPERT_GRAIN);
    if (node->width != stack->cols && node->width != top_k * stack->cols)
        return kerf_node_refuse(b, source, "an expert has %u columns for an input of width %u", stack->cols,
                                node->width);
    if (node->weight_count > 1 && kerf_node_weight(b, node, 1)->experts != experts)
        return kerf_node_refuse(b, source, "the biases must have the shape [%u, %u, 1]", experts, rows);
    KERF_TRY(kerf_node_check_length(b, node, source, 1, stack->rows));
    stack->use = KERF_WEIGHT_MATRIX;
    node->width = top_k * rows;
    if (node->width <= KERF_WIDTH_LIMIT) return KERF_OK;
    return kerf_node_refuse(b, source, "%u experts of %u rows pass the width limit of %d", top_k, rows,
                            KERF_WIDTH_LIMIT);
}

kerf_status kerf_shape_expert_sum(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_route(b, node, source));
    const uint32_t top_k = node->params.top_k;
    if (node->width % (top_k * KERF_EXPERT_GRAIN))
        return kerf_node_refuse(b, source, "the width %u is not %u times a multiple of %d", node->width, top_k,
                                KERF_EXPERT_GRAIN);
    node->width /= top_k;
    return KERF_OK;
}
