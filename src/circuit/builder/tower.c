/* Builds a circuit that has [tower]. */
#include "circuit/tower.h"

#include <fnmatch.h>
#include <math.h>

#include "circuit/builder/builder.h"
#include "circuit/builder/expression.h"
#include "circuit/builder/rope.h"

enum { PATCH_SIZE_LIMIT = 128, MERGE_SIZE_LIMIT = 16, FRAME_LIMIT = 4 };

static const kerf_toml *setting(const kerf_builder *b, const char *key) {
    return kerf_toml_get(kerf_toml_get(b->circuit, "tower"), key);
}

static kerf_status read_flag(bool *out, kerf_builder *b, const char *key) {
    return kerf_evaluate_flag(out, &b->scope, setting(b, key), b->err);
}

static kerf_status read_settings(kerf_tower *tower, kerf_builder *b) {
    kerf_scope *scope = &b->scope;
    *tower = (kerf_tower){.frames = 1, .replaces = setting(b, "replaces")};
    KERF_TRY(kerf_evaluate_count(&tower->patch_size, scope, setting(b, "patch_size"), 1, PATCH_SIZE_LIMIT, b->err));
    KERF_TRY(kerf_evaluate_count(&tower->merge_size, scope, setting(b, "merge_size"), 1, MERGE_SIZE_LIMIT, b->err));
    KERF_TRY(kerf_evaluate_count(&tower->frames, scope, setting(b, "frames"), 1, FRAME_LIMIT, b->err));
    KERF_TRY(kerf_evaluate_count(&tower->token, scope, setting(b, "token"), 0, KERF_WIDTH_LIMIT, b->err));
    KERF_TRY(read_flag(&tower->is_interleaved, b, "interleaved"));
    KERF_TRY(read_flag(&tower->is_centred, b, "centred"));
    KERF_TRY(read_flag(&tower->averages, b, "averages"));
    KERF_TRY(read_flag(&tower->by_axis, b, "positions_by_axis"));
    KERF_TRY(read_flag(&tower->columns_first, b, "columns_first"));
    KERF_TRY(read_flag(&tower->has_axes, b, "mrope"));
    KERF_TRY(read_flag(&tower->is_bidirectional, b, "bidirectional"));
    return read_flag(&tower->needs_window, b, "only_in_windows");
}

static kerf_status read_positions(kerf_tower *tower, kerf_builder *b) {
    const kerf_toml *name = setting(b, "positions");
    KERF_TRY(kerf_tensors_view(&tower->positions, &b->tensors, name->string, name, b->err));
    const uint32_t rows = tower->positions.rows;
    const uint32_t side = tower->position_side = tower->by_axis ? rows / 2 : (uint32_t)sqrt(rows);
    tower->positions.type = KERF_F32;
    if (side && rows == (tower->by_axis ? 2 : side) * side && !tower->positions.experts) return KERF_OK;
    return kerf_toml_fail(b->err, name, "a table of %u positions is not one for a square grid", rows);
}

/* Each axis turns half of a head. */
static kerf_status read_rope(kerf_tower *tower, kerf_builder *b, const kerf_toml *rope) {
    kerf_rope_settings settings = {.type = KERF_ROPE_DEFAULT};
    uint32_t head_dim = 0, context = b->configured_context;
    KERF_TRY(
        kerf_evaluate_count(&head_dim, &b->scope, kerf_toml_get(rope, "head_dim"), 4, KERF_HEAD_DIM_LIMIT, b->err));
    KERF_TRY(kerf_evaluate_number(&settings.theta, &b->scope, kerf_toml_get(rope, "theta"), 2, 1e15, b->err));
    if (head_dim % 4) return kerf_toml_fail(b->err, rope, "a head of %u cannot be turned along two axes", head_dim);
    settings.pairs = head_dim / 4;
    return kerf_rope_compute(&tower->rope, &context, b->scope.arena, &settings, NULL, 0, b->err);
}

static uint32_t add_input(kerf_builder *b, kerf_io name, const char *id, uint32_t width, int layer) {
    const uint32_t index = kerf_add_input(b, KERF_OP_RECEIVE, width, layer, kerf_toml_get(b->circuit, "tower"));
    b->nodes[index].graph_input = name, b->nodes[index].id = id;
    return index;
}

/* The ids that the prologue and the blocks may read. */
static kerf_status add_inputs(kerf_node_ids *ids, kerf_tower *tower, kerf_builder *b) {
    static const char names[] = "nodes = [{ id = 'patches' }, { id = 'positions' }, { id = 'angles' }]";
    const kerf_toml *list = NULL, *rope = setting(b, "rope");
    KERF_TRY(kerf_toml_parse(&list, b->scope.arena, names, sizeof names - 1, "[tower]", b->err));
    KERF_TRY(read_positions(tower, b));
    *ids = (kerf_node_ids){.sources = kerf_toml_get(list, "nodes"), .input = KERF_NO_NODE};
    const uint32_t values = 3 * tower->frames * tower->patch_size * tower->patch_size;
    ids->nodes[ids->count++] = add_input(b, KERF_IO_PATCHES, "patches", values, -1);
    ids->nodes[ids->count++] = add_input(b, KERF_IO_PATCH_POSITIONS, "positions", tower->positions.cols, -1);
    if (!rope) return KERF_OK;
    KERF_TRY(read_rope(tower, b, rope));
    ids->nodes[ids->count++] = add_input(b, KERF_IO_ANGLES, "angles", 4 * tower->rope.pairs, -1);
    return KERF_OK;
}

static kerf_status add_list(uint32_t *x, kerf_builder *b, const kerf_toml *nodes, int layer) {
    kerf_node_ids ids = {.sources = nodes, .input = *x};
    return nodes && nodes->count ? kerf_add_nodes(x, b, &ids, layer, "") : KERF_OK;
}

static kerf_status add_body(kerf_builder *b, const kerf_node_ids *inputs) {
    const kerf_toml *when = kerf_toml_get(setting(b, "branch"), "when");
    kerf_node_ids prologue = {inputs, kerf_section_nodes(b, "prologue"), .input = KERF_NO_NODE};
    uint32_t x = 0;
    KERF_TRY(kerf_add_nodes(&x, b, &prologue, -1, ""));
    for (int layer = 0; layer < (int)b->graph->layers; layer++) {
        bool branches = false;
        b->scope.layer = layer;
        KERF_TRY(kerf_evaluate_flag(&branches, &b->scope, when, b->err));
        KERF_TRY(kerf_add_layer(&x, b, &prologue, layer));
        if (branches) b->nodes[x].graph_output = KERF_IO_BRANCH;
    }
    KERF_TRY(add_list(&x, b, setting(b, "before_merge"), (int)b->graph->layers - 1));
    if (b->nodes[x].graph_output) return kerf_toml_fail(b->err, when, "a branch at the last layer needs before_merge");
    KERF_TRY(kerf_drop_caches(&x, b, false));
    return kerf_end_section(b, KERF_BODY, x, KERF_IO_HIDDEN);
}

/* Adds the nodes from the body's output of this number to the epilogue's. */
static kerf_status add_output(uint32_t *x, kerf_tower *tower, kerf_builder *b, uint32_t number) {
    const kerf_node *from = &b->nodes[kerf_tower_output(b->graph, KERF_BODY, number)];
    const kerf_toml *nodes = number ? kerf_toml_get(setting(b, "branch"), "nodes") : kerf_section_nodes(b, "epilogue");
    const size_t width = (size_t)from->width * (tower->averages ? 1 : tower->merge_size * tower->merge_size);
    if (width > KERF_WIDTH_LIMIT) return kerf_toml_fail(b->err, nodes, "merged rows have %zu values", width);
    *x = add_input(b, KERF_IO_MERGED, "x", (uint32_t)width, (int)b->graph->layers);
    b->nodes[*x].params.offset = number;
    b->scope.layer = number ? from->layer : KERF_NO_LAYER;
    b->tensors.branch = (int)number - 1;
    KERF_TRY(add_list(x, b, nodes, (int)b->graph->layers));
    if (tower->width && tower->width != b->nodes[*x].width)
        return kerf_toml_fail(b->err, nodes, "the outputs have the widths %u and %u", tower->width, b->nodes[*x].width);
    tower->width = b->nodes[*x].width;
    return KERF_OK;
}

/* The files also hold the model's tensors, or those for sound. */
static kerf_status check_tensors_read(kerf_builder *b) {
    const kerf_toml *patterns = setting(b, "tensors");
    for (size_t t = 0; t < b->scope.checkpoint->tensor_count; t++) {
        bool is_own = false;
        for (size_t i = 0; i < kerf_names_count(patterns); i++)
            is_own |= fnmatch(kerf_names_at(patterns, i), b->scope.tensors.names[t], 0) == 0;
        if (!is_own && !b->scope.checkpoint->tensors[t].is_companion) b->tensors.read[t] = true;
    }
    return kerf_tensors_check_all_read(&b->tensors, NULL, b->err);
}

size_t kerf_tower_extra_nodes(const kerf_builder *b) {
    const size_t branch = kerf_names_count(kerf_toml_get(setting(b, "branch"), "nodes"));
    return 3 + kerf_names_count(setting(b, "before_merge")) + b->graph->layers * (1 + branch);
}

kerf_status kerf_unroll_tower(kerf_builder *b, const void *unused) {
    (void)unused;
    kerf_tower *tower = KERF_ARENA_NEW(b->scope.arena, kerf_tower, 1);
    if (!tower) return kerf_fail_memory(b->err);
    b->graph->tower = tower;
    kerf_node_ids inputs;
    KERF_TRY(read_settings(tower, b));
    KERF_TRY(add_inputs(&inputs, tower, b));
    KERF_TRY(add_body(b, &inputs));
    for (uint32_t i = 0; i < b->node_count; i++) {
        const kerf_node *node = &b->nodes[i];
        tower->output_count += node->graph_output != KERF_IO_NONE;
        if (kerf_ops[node->op].graph_input)
            return kerf_toml_fail(b->err, b->sources[i], "a tower has no tokens for %s", kerf_ops[node->op].name);
    }
    uint32_t x = 0;
    for (uint32_t number = 1; number < tower->output_count; number++) {
        KERF_TRY(add_output(&x, tower, b, number));
        b->nodes[x].graph_output = KERF_IO_BRANCH;
    }
    KERF_TRY(add_output(&x, tower, b, 0));
    KERF_TRY(kerf_end_section(b, KERF_EPILOGUE, x, KERF_IO_HIDDEN));
    return check_tensors_read(b);
}
