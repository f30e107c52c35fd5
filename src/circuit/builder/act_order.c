/* Matrices that were quantized in activation order, whose groups of columns are not runs. With its columns sorted by
   group such a matrix is an ordinary quantized one, and a reorder node sorts its input alike. */
#include <string.h>

#include "checkpoint/packed/packing.h"
#include "checkpoint/residency.h"
#include "circuit/builder/builder.h"

static bool has_other_readers(const kerf_builder *b, uint32_t weight) {
    for (const kerf_node *node = b->nodes; node < b->nodes + b->node_count; node++)
        if (node->op != KERF_OP_LINEAR && node->weight_count && node->weights[0] == weight) return true;
    return false;
}

static kerf_status choose_type(bool *is_sorted, const kerf_builder *b, const kerf_node *node) {
    *is_sorted = false;
    if (node->op != KERF_OP_LINEAR || b->options->keeps_column_order) return KERF_OK;
    kerf_weight *weight = &b->tensors.weights[node->weights[0]];
    const kerf_tensor *tensor = weight->tensor;
    if (!tensor || !tensor->packing || !kerf_dtype_is_quantized(tensor->packing->sorted_type)) return KERF_OK;
    if (b->options->quant || weight->untransposed || weight->cols != tensor->dims[tensor->rank - 1] ||
        has_other_readers(b, node->weights[0]) || kerf_tensor_need(tensor, NULL) != KERF_OK)
        return KERF_OK;
    uint32_t *order = KERF_ARENA_NEW(b->scope.arena, uint32_t, weight->cols);
    if (!order) return kerf_fail_memory(b->err);
    *is_sorted = kerf_packed_sort_columns(order, tensor);
    if (*is_sorted) weight->type = tensor->packing->sorted_type, weight->column_order = order;
    return KERF_OK;
}

/* Matrices that read one input were quantized in one order, as a rule, and then share a node. */
static uint32_t find_reorder(const kerf_node *nodes, uint32_t count, const kerf_weight *weights, uint32_t input,
                             const kerf_weight *matrix) {
    uint32_t i = input;
    while (i < count && (nodes[i].op != KERF_OP_REORDER || nodes[i].inputs[0] != input ||
                         memcmp(weights[nodes[i].weights[0]].column_order, matrix->column_order,
                                matrix->cols * sizeof *matrix->column_order) != 0))
        i++;
    return i;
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
        const kerf_weight *matrix = node.op == KERF_OP_LINEAR ? &weights[node.weights[0]] : NULL;
        const uint32_t input = node.inputs[0];
        const bool is_sorted = matrix && matrix->column_order;
        if (is_sorted) node.inputs[0] = find_reorder(nodes, count, weights, input, matrix);
        if (is_sorted && node.inputs[0] == count) {
            kerf_node *reorder = &nodes[count++];
            *reorder = kerf_node_after(&node, KERF_OP_REORDER, matrix->cols);
            reorder->inputs[reorder->input_count++] = input;
            reorder->weights[reorder->weight_count++] = b->tensors.weight_count;
            const char *name = kerf_arena_printf(arena, "%s[order]", matrix->name);
            weights[b->tensors.weight_count++] = (kerf_weight){
                name, KERF_WEIGHT_VECTOR, KERF_F32, matrix->cols, 1, .column_order = matrix->column_order};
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
