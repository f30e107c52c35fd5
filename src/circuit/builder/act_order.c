/* Matrices that were quantized in activation order, whose groups of columns are not runs. With its columns sorted by
   group such a matrix is an ordinary quantized one, and a reorder node sorts its input alike. Each expert has an order
   of its own, so their reorder node makes an input for each choice. */
#include <string.h>

#include "checkpoint/packed/packing.h"
#include "checkpoint/residency.h"
#include "circuit/builder/builder.h"

static bool takes_sorted(const kerf_node *node) {
    return node->op == KERF_OP_LINEAR || node->op == KERF_OP_EXPERT_LINEAR;
}

/* Each expert's order follows the last one's. */
static size_t order_length(const kerf_weight *matrix) { return (size_t)KERF_MAX(matrix->experts, 1) * matrix->cols; }

static bool sort_all(uint32_t *order, const kerf_weight *weight, kerf_dtype type) {
    for (size_t i = 0; i < KERF_MAX(weight->experts, 1); i++) {
        const kerf_tensor *tensor = weight->expert_tensors ? weight->expert_tensors[i] : weight->tensor;
        if (!tensor->packing || tensor->packing->sorted_type != type || kerf_tensor_need(tensor, NULL) != KERF_OK ||
            !kerf_packed_sort_columns(order + i * weight->cols, tensor))
            return false;
    }
    return true;
}

static bool has_other_readers(const kerf_builder *b, uint32_t weight) {
    for (const kerf_node *node = b->nodes; node < b->nodes + b->node_count; node++)
        if (!takes_sorted(node) && node->weight_count && node->weights[0] == weight) return true;
    return false;
}

static kerf_status choose_type(bool *is_sorted, const kerf_builder *b, const kerf_node *node) {
    *is_sorted = false;
    if (!takes_sorted(node) || b->options->keeps_column_order) return KERF_OK;
    kerf_weight *weight = &b->tensors.weights[node->weights[0]];
    const kerf_tensor *tensor = weight->tensor;
    if (!tensor || !tensor->packing || !kerf_dtype_is_quantized(tensor->packing->sorted_type)) return KERF_OK;
    if (b->options->quant || weight->untransposed || weight->cols != tensor->dims[tensor->rank - 1] ||
        has_other_readers(b, node->weights[0]))
        return KERF_OK;
    uint32_t *order = KERF_ARENA_NEW(b->scope.arena, uint32_t, order_length(weight));
    if (!order) return kerf_fail_memory(b->err);
    *is_sorted = sort_all(order, weight, tensor->packing->sorted_type);
    if (*is_sorted) weight->type = tensor->packing->sorted_type, weight->column_order = order;
    return KERF_OK;
}

/* With the inputs of the matmul that it feeds, and no order yet. */
static kerf_node reorder_for(const kerf_node *matmul, const kerf_weight *matrix) {
    kerf_node reorder = kerf_node_after(matmul, KERF_OP_REORDER, matrix->cols * KERF_MAX(matmul->params.top_k, 1));
    reorder.params.top_k = matmul->params.top_k;
    reorder.inputs[reorder.input_count++] = matmul->inputs[0];
    if (matrix->experts) reorder.inputs[reorder.input_count++] = matmul->inputs[1];
    return reorder;
}

/* Matrices that read one input were quantized in one order, as a rule, and then share a node. */
static uint32_t find_reorder(const kerf_node *nodes, uint32_t count, const kerf_weight *weights,
                             const kerf_node *wanted, const kerf_weight *matrix) {
    for (uint32_t i = wanted->inputs[0]; i < count; i++) {
        const kerf_node *node = &nodes[i];
        if (node->op != KERF_OP_REORDER || memcmp(node->inputs, wanted->inputs, sizeof node->inputs) != 0) continue;
        const kerf_weight *order = &weights[node->weights[0]];
        if (order->rows == order_length(matrix) &&
            memcmp(order->column_order, matrix->column_order, order->rows * sizeof *order->column_order) == 0)
            return i;
    }
    return count;
}

static kerf_status add_reorders(kerf_builder *b, uint32_t most) {
    kerf_arena *arena = b->scope.arena;
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, b->node_count + most);
    kerf_weight *weights = KERF_ARENA_NEW(arena, kerf_weight, b->tensors.weight_count + most);
    uint32_t *moved = KERF_ARENA_NEW(arena, uint32_t, b->node_count), count = 0;
    if (!nodes || !weights || !moved) return kerf_fail_memory(b->err);
    memcpy(weights, b->tensors.weights, b->tensors.weight_count * sizeof *weights);
    for (uint32_t i = 0; i < b->node_count; i++) {
        kerf_node node = b->nodes[i];
        for (uint32_t j = 0; j < node.input_count; j++) node.inputs[j] = moved[node.inputs[j]];
        const kerf_weight *matrix = takes_sorted(&node) ? &weights[node.weights[0]] : NULL;
        const bool is_sorted = matrix && matrix->column_order;
        if (is_sorted) {
            nodes[count] = reorder_for(&node, matrix);
            node.inputs[0] = find_reorder(nodes, count, weights, &nodes[count], matrix);
        }
        if (is_sorted && node.inputs[0] == count) {
            kerf_node *reorder = &nodes[count++];
            reorder->weights[reorder->weight_count++] = b->tensors.weight_count;
            const char *name = kerf_arena_printf(arena, "%s[order]", matrix->name);
            weights[b->tensors.weight_count++] = (kerf_weight){name,
                                                               KERF_WEIGHT_VECTOR,
                                                               KERF_F32,
                                                               (uint32_t)order_length(matrix),
                                                               1,
                                                               matrix->experts,
                                                               .column_order = matrix->column_order};
            reorder->id = kerf_arena_printf(arena, "%s.reorder", node.id);
            if (!name || !reorder->id) return kerf_fail_memory(b->err);
        }
        nodes[count] = node;
        moved[i] = count++;
    }
    for (uint32_t *start = b->graph->section_start + 1; start <= b->graph->section_start + KERF_SECTION_COUNT; start++)
        if (*start) *start = moved[*start - 1] + 1;
    b->graph->nodes = b->nodes = nodes, b->node_count = count;
    b->tensors.weights = weights;
    return KERF_OK;
}

kerf_status kerf_sort_columns(kerf_builder *b) {
    uint32_t sorted = 0;
    for (const kerf_node *node = b->nodes; node < b->nodes + b->node_count; node++) {
        bool is_sorted = false;
        KERF_TRY(choose_type(&is_sorted, b, node));
        sorted += is_sorted;
    }
    size_t widened = 0;
    for (const kerf_weight *w = b->tensors.weights; w < b->tensors.weights + b->tensors.weight_count; w++)
        widened += w->use != KERF_WEIGHT_VECTOR && w->tensor && w->tensor->packing &&
                   !kerf_dtype_is_quantized(w->tensor->type) && !kerf_dtype_is_quantized(w->type);
    if (widened && !b->options->quant && !b->options->keeps_column_order)
        kerf_log(b->options->observer, KERF_LOG_INFO,
                 "%zu quantized matrices run as floats, since their scales do not each cover a run of 32 columns; the "
                 "quant 'q8_0' takes less memory",
                 widened);
    return sorted ? add_reorders(b, sorted) : KERF_OK;
}
