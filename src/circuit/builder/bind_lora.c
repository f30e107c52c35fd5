/* Finds each linear node's factors in an adapter. The circuit says what a matrix is called in the adapter's format, and
   which of its stored rows the node reads in which order; B's rows are then read in the same way. */
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "circuit/builder/builder.h"
#include "circuit/lora.h"

typedef struct {
    const kerf_lora *lora;
    const kerf_graph *graph;
    const kerf_toml *circuit;
    bool has_base_values;
    kerf_scope scope; /* of the model's config, and the adapter's format */
    kerf_tensors tensors;
    kerf_checkpoint targets; /* a tensor with only a name for each pair */
    kerf_plain_names names;
    bool *applied, *is_shared; /* for each pair: a linear node has it; some other node reads its matrix too */
} binder;

static kerf_status start(binder *b, kerf_arena *arena, const kerf_checkpoint *base, kerf_error *err) {
    const kerf_checkpoint *files = b->lora->files;
    const char *architecture = kerf_circuit_architecture(files);
    if (files->format == KERF_CHECKPOINT_GGUF &&
        !kerf_names_contain(kerf_toml_get(b->circuit, "gguf_architectures"), architecture ? architecture : ""))
        return kerf_fail(err, KERF_E_FORMAT, "%s: the adapter is for the architecture '%.60s', and the model is %s",
                         files->path, architecture ? architecture : "", b->graph->circuit);
    const size_t count = b->lora->pair_count;
    kerf_tensor *targets = KERF_ARENA_NEW(arena, kerf_tensor, count);
    b->applied = KERF_ARENA_NEW(arena, bool, count);
    b->is_shared = KERF_ARENA_NEW(arena, bool, count);
    if (!targets || !b->applied || !b->is_shared) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) targets[i].name = b->lora->pairs[i].target;
    b->targets = (kerf_checkpoint){.tensors = targets, .tensor_count = count};
    KERF_TRY(kerf_plain_names_init(&b->names, arena, &b->targets, err));
    KERF_TRY(kerf_scope_init(&b->scope, arena, b->circuit, base, err));
    b->scope.format = files->format;
    b->tensors = (kerf_tensors){.circuit = b->circuit, .scope = &b->scope};
    return kerf_scope_set_layers(&b->scope, b->graph->layers, err);
}

static const char *first_tensor(const kerf_node *node) {
    return kerf_names_at(kerf_toml_get(node->source, "weights"), 0);
}

/* A tied head falls back on the embedding's table, whose adapter would change the lookup as well. */
static bool is_looked_up(const kerf_graph *graph, const char *tensor) {
    for (const kerf_node *node = graph->nodes; node->layer < 0; node++)
        if (kerf_op_is(node->op, KERF_CLASS_LOOKUP) && strcmp(first_tensor(node), tensor) == 0) return true;
    return false;
}

/* `*target` is NULL if the adapter has none for the node. */
static kerf_status find_target(const kerf_tensor **target, const kerf_toml **definition, binder *b,
                               const kerf_node *node, kerf_error *err) {
    const char *tensor = first_tensor(node);
    for (int tries = 0; tries < 2 && *tensor && !is_looked_up(b->graph, tensor); tries++) {
        *definition = kerf_toml_get(kerf_toml_get(b->circuit, "tensors"), tensor);
        if (!*definition) break;
        KERF_TRY(kerf_tensors_find_among(target, &b->tensors, *definition, &b->names, err));
        if (*target) break;
        tensor = kerf_circuit_text(*definition, "fallback");
    }
    return KERF_OK;
}

/* Whether the node makes an input of a gated delta rule, or reads its output, where several value heads share a key
   head. The two formats order those heads differently. */
static bool has_reordered_heads(const kerf_graph *graph, const kerf_node *linear) {
    const kerf_node *node = linear;
    while (node > graph->nodes && node[-1].layer == linear->layer && node[-1].op != KERF_OP_LINEAR) node--;
    for (; node < graph->nodes + graph->section_start[KERF_EPILOGUE] && node->layer == linear->layer; node++)
        if (node->op == KERF_OP_GATED_DELTA)
            return graph->states[node->params.state].key_heads != graph->states[node->params.state].value_heads;
    return false;
}

/* Whether the definition does no more than choose and order the stored rows. */
static bool only_selects_rows(const kerf_toml *definition) {
    static const char *const keys[] = {
        "safetensors", "gguf",      "shape", "when",  "optional",         "fallback",         "within", "sensitive",
        "transposed",  "first_row", "rows",  "parts", "interleaved_head", "alternating_head", NULL};
    return kerf_toml_only(definition, keys, NULL) == KERF_OK;
}

static kerf_status compare_rows(bool *equal, kerf_arena *arena, kerf_weight a, kerf_weight b, kerf_error *err) {
    float *rows = KERF_ARENA_NEW(arena, float, 2 * (size_t)a.cols);
    if (!rows) return kerf_fail_memory(err);
    a.type = b.type = KERF_F32;
    for (uint32_t row = 0; row < a.rows && *equal; row++) {
        KERF_TRY(kerf_weight_read(rows, &a, row, 1, err));
        KERF_TRY(kerf_weight_read(rows + a.cols, &b, row, 1, err));
        *equal = memcmp(rows, rows + a.cols, a.cols * sizeof *rows) == 0;
    }
    return KERF_OK;
}

/* peft saves a copy of a head that it adapts, and loads that copy over the model's. */
static kerf_status check_copy(binder *b, const kerf_lora_pair *pair, kerf_weight view, const kerf_weight *matrix,
                              kerf_error *err) {
    const kerf_tensor *copy = view.tensor = pair->copy;
    bool equal = b->has_base_values && !view.transposed && copy->rank == 2 && copy->dims[0] == pair->b->dims[0] &&
                 copy->dims[1] == view.cols;
    if (equal) KERF_TRY(compare_rows(&equal, b->scope.arena, view, *matrix, err));
    if (equal) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "%s: tensor %s would replace a matrix of the model, which kerf does not do for an adapter",
                     copy->file, copy->name);
}

/* `out` is NULL unless the node is a linear one. */
static kerf_status bind_node(kerf_lora_factors *out, binder *b, const kerf_node *node, kerf_error *err) {
    const kerf_graph *graph = b->graph;
    const kerf_tensor *target = NULL;
    const kerf_toml *definition = NULL;
    b->scope.layer = node->layer >= 0 && node->layer < (int)graph->layers ? node->layer : KERF_NO_LAYER;
    KERF_TRY(find_target(&target, &definition, b, node, err));
    if (!target) return KERF_OK;
    if (!out || !only_selects_rows(definition)) {
        b->is_shared[target - b->targets.tensors] = true;
        return KERF_OK;
    }
    const kerf_lora_pair *pair = &b->lora->pairs[target - b->targets.tensors];
    if (b->scope.format != b->scope.checkpoint->format && has_reordered_heads(graph, node))
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "%s: tensor %s adapts heads that GGUF and safetensors order differently, so the adapter and "
                         "the model must have one format",
                         pair->a->file, pair->a->name);

    const kerf_weight *matrix = &graph->weights[node->weights[0]];
    kerf_weight view;
    uint32_t stored_rows = 0;
    KERF_TRY(kerf_tensors_outline(&view, &stored_rows, &b->tensors, definition, err));
    if (pair->b->dims[0] != stored_rows || pair->a->dims[1] != matrix->cols || view.rows != matrix->rows ||
        view.cols != matrix->cols)
        return kerf_fail(err, KERF_E_FORMAT,
                         "%s: the adapter takes %s to be [%" PRIu64 ", %" PRIu64
                         "], but it is [%u, %u]; was it made for another model?",
                         pair->a->file, pair->target, pair->b->dims[0], pair->a->dims[1], stored_rows, matrix->cols);
    if (pair->copy) KERF_TRY(check_copy(b, pair, view, matrix, err));
    const uint32_t rank = (uint32_t)pair->a->dims[0];
    out->a = (kerf_weight){pair->a->name, KERF_WEIGHT_MATRIX, KERF_F32, rank, matrix->cols, .tensor = pair->a};
    view.name = pair->b->name, view.tensor = pair->b;
    view.use = KERF_WEIGHT_MATRIX, view.type = KERF_F32, view.cols = rank, view.transposed = false;
    out->b = view;
    out->scale = pair->scale;
    b->applied[target - b->targets.tensors] = true;
    return KERF_OK;
}

static bool is_among(const kerf_toml *circuit, const char *key, const char *name) {
    const kerf_toml *patterns = kerf_toml_get(circuit, key);
    for (size_t i = 0; i < kerf_names_count(patterns); i++)
        if (fnmatch(kerf_names_at(patterns, i), name, 0) == 0) return true;
    return false;
}

/* A part of the model that serves only images or sound changes no text, with or without its adapter. */
static bool is_skipped(const binder *b, const char *name) {
    return is_among(b->circuit, "skipped_tensors", name) || is_among(b->circuit, "tower_tensors", name);
}

kerf_status kerf_lora_changes_tower(bool *out, const kerf_lora *lora, const kerf_graph *graph, kerf_error *err) {
    *out = false;
    for (const kerf_lora_pair *pair = lora->pairs; pair < lora->pairs + lora->pair_count && !*out; pair++) {
        if (!is_among(graph->source, "tower_tensors", pair->target)) continue;
        const uint32_t rows = (uint32_t)pair->b->dims[0], rank = (uint32_t)pair->b->dims[1];
        const kerf_weight b = {pair->b->name, KERF_WEIGHT_MATRIX, KERF_F32, rows, rank, .tensor = pair->b};
        for (uint32_t row = 0; row < rows && !*out; row++) {
            float values[KERF_LORA_RANK_LIMIT];
            KERF_TRY(kerf_weight_read(values, &b, row, 1, err));
            for (uint32_t i = 0; i < rank; i++) *out |= values[i] != 0;
        }
    }
    return KERF_OK;
}

kerf_status kerf_lora_bind(kerf_lora_factors **out, kerf_arena *arena, const kerf_lora *lora, const kerf_graph *graph,
                           const kerf_checkpoint *base, bool has_base_values, kerf_error *err) {
    binder b = {lora, graph, graph->source, .has_base_values = has_base_values};
    KERF_TRY(start(&b, arena, base, err));
    kerf_lora_factors *next = *out = KERF_ARENA_NEW(arena, kerf_lora_factors, kerf_graph_linear_count(graph));
    if (!next) return kerf_fail_memory(err);
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_SECTION_COUNT]; node++)
        if (node->weight_count && node->source)
            KERF_TRY(bind_node(node->op == KERF_OP_LINEAR ? next++ : NULL, &b, node, err));
    for (size_t i = 0; i < lora->pair_count; i++)
        if ((!b.applied[i] || b.is_shared[i]) && !is_skipped(&b, b.names.names[i]))
            return kerf_fail(
                err, KERF_E_UNSUPPORTED,
                "%s: the adapter targets %s, which is no plain linear layer of this %s model; kerf adapts no "
                "embedding, convolution or routed expert",
                lora->pairs[i].a->file, b.names.names[i], graph->circuit);
    return KERF_OK;
}
