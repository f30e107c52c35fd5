/* The pass that lets a tower's rows into a model's graph. */
#include "circuit/tower.h"

#include "circuit/builder/circuit.h"

uint32_t kerf_tower_output(const kerf_graph *graph, kerf_section section, uint32_t number) {
    for (uint32_t i = graph->section_start[section]; number > 0 && i < graph->section_start[section + 1]; i++)
        if (graph->nodes[i].graph_output == KERF_IO_BRANCH && --number == 0) return i;
    return kerf_graph_output(graph, section, KERF_IO_HIDDEN);
}

static bool is_replaced(const kerf_tower *tower, const kerf_node *node) {
    return node->layer < 0 && node->source && kerf_names_contain(tower->replaces, node->id);
}

static const kerf_node *output_of_layer(const kerf_graph *model, int layer) {
    const kerf_node *node = model->nodes + model->section_start[KERF_EPILOGUE] - 1;
    while (node->layer > layer || kerf_ops[node->op].is_auxiliary) node--;
    return node;
}

/* Whether the tower's output `node->layer + 1` is added to the node. */
static bool takes_branch(const kerf_tower *tower, const kerf_graph *model, const kerf_node *node) {
    return node->layer >= 0 && (uint32_t)node->layer + 1 < tower->output_count &&
           (uint32_t)node->layer < model->layers && node->source == output_of_layer(model, node->layer)->source;
}

kerf_status kerf_tower_check_model(const kerf_tower *tower, const kerf_graph *model, kerf_error *err) {
    bool replaces = false;
    for (const kerf_node *node = model->nodes; node < model->nodes + model->section_start[KERF_EPILOGUE]; node++) {
        replaces |= is_replaced(tower, node);
        if ((is_replaced(tower, node) || takes_branch(tower, model, node)) && node->width != tower->width)
            return kerf_fail(err, KERF_E_FORMAT, "the vision tower gives rows of %u values, and the model has %u",
                             tower->width, node->width);
        if (tower->is_bidirectional && (kerf_op_has_state(node->op) ||
                                        (kerf_op_is(node->op, KERF_CLASS_ATTENTION) && node->op != KERF_OP_ATTENTION)))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "the op %s cannot see an image in both directions",
                             kerf_ops[node->op].name);
    }
    if (!replaces || tower->token >= model->vocabulary)
        return kerf_fail(err, KERF_E_FORMAT, "the vision tower is not one for the %s circuit", model->circuit);
    for (uint32_t i = 0; tower->has_axes && i < model->rope_count; i++)
        if (!model->ropes[i].row_pairs)
            return kerf_fail(err, KERF_E_FORMAT, "the vision tower needs M-RoPE, and the model has no mrope_section");
    return KERF_OK;
}

typedef struct {
    kerf_node *nodes;
    uint32_t count;
} node_list;

static uint32_t add_input(node_list *list, kerf_io name, const char *id, uint32_t width, uint32_t offset) {
    list->nodes[list->count] =
        (kerf_node){KERF_OP_RECEIVE, .id = id,       .role = "",          .layer_kind = "",
                    .layer = -1,     .width = width, .graph_input = name, .params.offset = offset};
    return list->count++;
}

/* Applies an elementwise op to the last node, and takes its place as an output. */
static void add_op(node_list *list, kerf_op op, uint32_t operand) {
    kerf_node *last = &list->nodes[list->count - 1], *node = &list->nodes[list->count];
    *node = kerf_node_after(last, op, last->width);
    node->input_count = 2, node->inputs[0] = list->count++ - 1, node->inputs[1] = operand;
    node->graph_output = last->graph_output, last->graph_output = KERF_IO_NONE;
}

kerf_status kerf_graph_add_images(kerf_graph *out, kerf_arena *arena, const kerf_graph *part, const kerf_graph *model,
                                  const kerf_tower *tower, kerf_error *err) {
    const uint32_t count = part->section_start[KERF_EPILOGUE];
    const size_t added = 2 * (kerf_names_count(tower->replaces) + tower->output_count);
    node_list list = {.nodes = KERF_ARENA_NEW(arena, kerf_node, count + added)};
    /* For each old node, the new one with its value; before that, the input that it takes. */
    uint32_t *moved = KERF_ARENA_NEW(arena, uint32_t, count + 1), mask = KERF_NO_NODE;
    if (!list.nodes || !moved) return kerf_fail_memory(err);

    /* All inputs come first, so that they interrupt no run of launches. */
    for (uint32_t i = 0; i < count; i++) {
        const kerf_node *old = &part->nodes[i];
        if (is_replaced(tower, old) && mask == KERF_NO_NODE) {
            mask = add_input(&list, KERF_IO_TEXT_MASK, "is_text", 1, 0);
            add_input(&list, KERF_IO_IMAGE_ROWS, "image_rows", tower->width, 0);
        } else if (takes_branch(tower, model, old)) {
            moved[i] = add_input(&list, KERF_IO_IMAGE_ROWS, "image_rows", tower->width, (uint32_t)old->layer + 1);
        } else if (old->op == KERF_OP_ROPE_ANGLES && tower->has_axes) {
            moved[i] = add_input(&list, KERF_IO_ANGLES, old->id, old->width, 0);
            list.nodes[moved[i]].params.rope = old->params.rope;
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        const kerf_node *old = &part->nodes[i];
        if (old->op == KERF_OP_ROPE_ANGLES && tower->has_axes) continue;
        kerf_node *node = &list.nodes[list.count++];
        *node = *old;
        for (uint32_t j = 0; j < node->input_count; j++) node->inputs[j] = moved[node->inputs[j]];
        if (node->op == KERF_OP_ATTENTION)
            node->params.bidirectional = tower->is_bidirectional && (node->params.window || !tower->needs_window);
        if (is_replaced(tower, old)) add_op(&list, KERF_OP_MUL, mask), add_op(&list, KERF_OP_ADD, mask + 1);
        if (takes_branch(tower, model, old)) add_op(&list, KERF_OP_ADD, moved[i]);
        moved[i] = list.count - 1;
    }
    *out = *part;
    out->nodes = list.nodes;
    out->section_start[KERF_EPILOGUE] = out->section_start[KERF_SECTION_COUNT] = list.count;
    return KERF_OK;
}
