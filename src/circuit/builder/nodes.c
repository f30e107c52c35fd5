/* Reads a node against its op's form. The forms of lookups, norms, products and attention are here too. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "circuit/builder/forms.h"
#include "circuit/builder/rope.h"

kerf_status kerf_node_read_real(float *out, kerf_builder *b, const kerf_toml *source, const char *name, double least) {
    double value = *out;
    KERF_TRY(kerf_evaluate_number(&value, &b->scope, kerf_node_param(source, name), least, FLT_MAX, b->err));
    *out = (float)value;
    return KERF_OK;
}

static kerf_status read_head_dim(uint32_t *out, kerf_builder *b, const kerf_toml *source) {
    return kerf_evaluate_count(out, &b->scope, kerf_node_param(source, "head_dim"), 2, KERF_HEAD_DIM_LIMIT, b->err);
}

static kerf_status check_bias(const kerf_builder *b, const kerf_node *node, const kerf_toml *source) {
    if (node->weight_count < 2 || kerf_node_weight(b, node, 1)->rows == kerf_node_weight(b, node, 0)->rows)
        return KERF_OK;
    return kerf_node_refuse(b, source, "the bias has %u values, not %u", kerf_node_weight(b, node, 1)->rows,
                            kerf_node_weight(b, node, 0)->rows);
}

static kerf_status embedding(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_weight *table = kerf_node_weight(b, node, 0);
    node->width = table->cols;
    if (table->rows >= b->graph->vocabulary) return KERF_OK;
    return kerf_node_refuse(b, source, "the table has %u rows for a vocabulary of %u", table->rows,
                            b->graph->vocabulary);
}

/* Its rows are checked once every RoPE has had its say in the context. */
static kerf_status position_embedding(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    (void)source;
    node->width = kerf_node_weight(b, node, 0)->cols;
    return KERF_OK;
}

/* `*out` is `room`, or NULL if the model has no divisors. */
static kerf_status read_divisors(const float **out, float *room, kerf_builder *b, const kerf_toml *source, size_t index,
                                 uint32_t pairs) {
    const kerf_toml *names = kerf_toml_get(source, "weights");
    kerf_weight divisors = {0};
    *out = NULL;
    if (index < kerf_names_count(names))
        KERF_TRY(kerf_tensors_view(&divisors, &b->tensors, kerf_names_at(names, index), names, b->err));
    if (!divisors.rows) return KERF_OK;
    if (divisors.use != KERF_WEIGHT_VECTOR || divisors.rows != pairs)
        return kerf_node_refuse(b, source, "'%s' must be a vector of %u values, one for each pair", divisors.name,
                                pairs);
    *out = room;
    return kerf_weight_read(room, &divisors, 0, pairs, b->err);
}

/* Two lists of divisors are LongRoPE's short and long factors, as a GGUF file stores them. It states its own gain. */
static kerf_status read_factors(const float **divisors, kerf_rope_settings *settings, kerf_builder *b,
                                const kerf_toml *source) {
    const float *long_factors;
    KERF_TRY(read_divisors(&long_factors, settings->long_factors, b, source, 1, settings->pairs));
    if (!long_factors) return KERF_OK;
    if (!*divisors || settings->type != KERF_ROPE_DEFAULT)
        return kerf_node_refuse(b, source, "long RoPE factors need short ones, and no other scaling");
    memcpy(settings->short_factors, *divisors, settings->pairs * sizeof **divisors);
    *divisors = NULL;
    settings->type = KERF_ROPE_LONG;
    settings->attention_factor = 1;
    return KERF_OK;
}

static kerf_status blame_config(const kerf_builder *b, kerf_status status) {
    if (status != KERF_OK) kerf_error_prefix(b->err, "%s", b->scope.checkpoint->config_name);
    return status;
}

static kerf_status read_rope_settings(kerf_rope_settings *out, kerf_builder *b, const char *kind,
                                      const kerf_toml *source) {
    kerf_rope_use use = {.kind = kind};
    KERF_TRY(read_head_dim(&use.head_dim, b, source));
    KERF_TRY(kerf_evaluate_number(&use.partial, &b->scope, kerf_node_param(source, "partial"), 0, 1, b->err));
    KERF_TRY(kerf_evaluate_flag(&use.local, &b->scope, kerf_node_param(source, "local"), b->err));
    KERF_TRY(kerf_evaluate_number(&use.proportion, &b->scope, kerf_node_param(source, "proportion"), 0, 1, b->err));
    if (use.local && !*kind) return kerf_node_refuse(b, source, "a local RoPE belongs in a block");
    KERF_TRY(blame_config(b, kerf_rope_read(out, b->scope.checkpoint, b->scope.config, &use, b->err)));
    const kerf_toml *length = out->original_length == 0 ? kerf_node_param(source, "original_length") : NULL;
    KERF_TRY(kerf_evaluate_number(&out->original_length, &b->scope, length, 2, KERF_CONTEXT_LIMIT, b->err));
    if (out->theta != 0) return KERF_OK;
    return kerf_evaluate_number(&out->theta, &b->scope, kerf_node_param(source, "theta"), 2, 1e15, b->err);
}

static kerf_status rope_angles(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_graph *graph = b->graph;
    kerf_rope_settings settings;
    kerf_rope rope;
    uint32_t context = b->configured_context;
    float room[KERF_HEAD_DIM_LIMIT / 2];
    const float *divisors;
    KERF_TRY(read_rope_settings(&settings, b, node->layer_kind, source));
    KERF_TRY(read_divisors(&divisors, room, b, source, 0, settings.pairs));
    KERF_TRY(read_factors(&divisors, &settings, b, source));
    KERF_TRY(blame_config(
        b, kerf_rope_compute(&rope, &context, b->scope.arena, &settings, divisors, b->options->context, b->err)));
    graph->max_context = graph->rope_count ? KERF_MIN(graph->max_context, context) : context;
    node->params.rope = kerf_share_rope(b, &rope);
    node->width = 2 * settings.pairs;
    if (graph->rope_count <= KERF_ROPE_LIMIT) return KERF_OK;
    return kerf_node_refuse(b, source, "the layers have more than %d different RoPEs", KERF_ROPE_LIMIT);
}

static kerf_status norm(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const uint32_t stretch = kerf_node_weight(b, node, 0)->rows;
    if (node->width % stretch)
        return kerf_node_refuse(b, source, "a gain of %u does not divide the width %u", stretch, node->width);
    kerf_node_weight(b, node, 0)->is_gain = true;
    KERF_TRY(check_bias(b, node, source));
    return kerf_node_read_real(&node->params.eps, b, source, "eps", 0);
}

static kerf_status linear(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    kerf_weight *matrix = kerf_node_weight(b, node, 0);
    if (matrix->cols != node->width)
        return kerf_node_refuse(b, source, "the matrix has %u columns for an input of width %u", matrix->cols,
                                node->width);
    matrix->use = KERF_WEIGHT_MATRIX;
    node->width = matrix->rows;
    return check_bias(b, node, source);
}

static kerf_status rope(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_node *angles = kerf_node_input(b, node, 1);
    uint32_t head_dim = 2;
    KERF_TRY(read_head_dim(&head_dim, b, source));
    if (angles->op != KERF_OP_ROPE_ANGLES)
        return kerf_node_refuse(b, source, "the second input must be a rope_angles node");
    if (node->width % head_dim)
        return kerf_node_refuse(b, source, "heads of %u do not divide the width %u", head_dim, node->width);
    if (angles->width > head_dim)
        return kerf_node_refuse(b, source, "%u pairs do not fit a head of %u", angles->width / 2, head_dim);
    node->params.head_dim = head_dim;
    return KERF_OK;
}

static kerf_status use_cache(const kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    if (!b->cache) return kerf_node_refuse(b, source, "%s needs a block with state.kv", kerf_ops[node->op].name);
    node->params.cache = (uint32_t)(b->cache - b->caches);
    node->params.head_dim = b->cache->head_dim;
    return KERF_OK;
}

static kerf_status cache_write(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source));
    bool *written = node->op == KERF_OP_KEY_WRITE ? &b->keys_written : &b->values_written;
    if (*written) return kerf_node_refuse(b, source, "the block already has a %s", kerf_ops[node->op].name);
    if (node->width != b->cache->heads * b->cache->head_dim)
        return kerf_node_refuse(b, source, "the width %u is not %u heads of %u", node->width, b->cache->heads,
                                b->cache->head_dim);
    *written = true;
    node->width = 0;
    return KERF_OK;
}

/* A write is no block's output, so one that this node can name is of its own block's cache. */
static kerf_status attention(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source));
    const kerf_cache *cache = b->cache;
    if (kerf_node_input(b, node, 1)->op != KERF_OP_KEY_WRITE || kerf_node_input(b, node, 2)->op != KERF_OP_VALUE_WRITE)
        return kerf_node_refuse(b, source, "the inputs must be the queries, a key_write and a value_write");
    if (node->width % (cache->heads * cache->head_dim))
        return kerf_node_refuse(b, source, "%g attention heads are not a multiple of the %u KV heads",
                                (double)node->width / cache->head_dim, cache->heads);
    node->params.window = b->graph->windows[cache->group];
    node->params.scale = (float)(1 / sqrt(cache->head_dim));
    return kerf_node_read_real(&node->params.scale, b, source, "scale", FLT_MIN);
}

static const kerf_op_form forms[KERF_OP_COUNT] = {
    [KERF_OP_EMBEDDING] = {embedding, .weights = 1, .matrix = true, .graph_input = KERF_IO_TOKENS},
    [KERF_OP_POSITION_EMBEDDING] = {position_embedding, .weights = 1, .matrix = true, .graph_input = KERF_IO_POSITIONS},
    [KERF_OP_ROPE_ANGLES] = {rope_angles, .optional_weights = 2, .graph_input = KERF_IO_POSITIONS,
                             .params = {"head_dim", "theta", "partial", "local", "proportion", "original_length"},
                             .required_params = 2},
    [KERF_OP_RMS_NORM] = {norm, 1, 1, .weights = 1, .params = {"eps"}, .required_params = 1},
    [KERF_OP_LAYER_NORM] = {norm, 1, 1, .weights = 2, .params = {"eps"}, .required_params = 1},
    [KERF_OP_LINEAR] = {linear, 1, 1, .weights = 1, .optional_weights = 1, .matrix = true},
    [KERF_OP_ROPE] = {rope, 2, 1, .params = {"head_dim"}, .required_params = 1},
    [KERF_OP_KEY_WRITE] = {cache_write, 1, .rows = 1},
    [KERF_OP_VALUE_WRITE] = {cache_write, 1, .rows = 1},
    [KERF_OP_ATTENTION] = {attention, 3, 1, .params = {"scale"}},
};

/* NULL for an op that no circuit file names. */
static const kerf_op_form *form_of(kerf_op op) {
    static const kerf_op_form *const tables[] = {forms, kerf_elementwise_forms, kerf_recurrent_forms,
                                                 kerf_expert_forms};
    for (size_t i = 0; i < KERF_COUNT(tables); i++)
        if (tables[i][op].complete) return &tables[i][op];
    return NULL;
}

static kerf_status check_counts(const kerf_op_form *form, const kerf_toml *source, kerf_error *err) {
    const char *op = kerf_circuit_text(source, "op");
    const size_t inputs = kerf_names_count(kerf_toml_get(source, "inputs"));
    const size_t weights = kerf_names_count(kerf_toml_get(source, "weights"));
    if (inputs != form->inputs)
        return kerf_toml_fail(err, source, "%s takes %u inputs, not %zu", op, form->inputs, inputs);
    if (weights < form->weights || weights > form->weights + form->optional_weights)
        return kerf_toml_fail(err, source, "%s takes %u weights and %u optional, not %zu", op, form->weights,
                              form->optional_weights, weights);
    const kerf_toml *params = kerf_toml_get(source, "params");
    if (params) KERF_TRY(kerf_toml_only(params, form->params, err));
    for (uint32_t i = 0; i < form->required_params; i++)
        if (!kerf_node_param(source, form->params[i]))
            return kerf_toml_fail(err, source, "%s needs params.%s", op, form->params[i]);
    return KERF_OK;
}

kerf_status kerf_node_read_op(kerf_node *node, const kerf_toml *source, kerf_error *err) {
    const char *name = kerf_circuit_text(source, "op");
    for (node->op = 0; node->op < KERF_OP_COUNT; node->op++) {
        const kerf_op_form *form = form_of(node->op);
        if (!form || strcmp(name, kerf_ops[node->op].name) != 0) continue;
        node->input_count = form->inputs;
        return check_counts(form, source, err);
    }
    return kerf_toml_fail(err, source, "unknown op '%s'", name);
}

static kerf_status bind_weights(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_op_form *form = form_of(node->op);
    const kerf_toml *names = kerf_toml_get(source, "weights");
    for (uint32_t i = 0; i < kerf_names_count(names); i++) {
        const char *name = kerf_names_at(names, i);
        uint32_t index;
        KERF_TRY(kerf_tensors_bind(&index, &b->tensors, name, names, b->err));
        if (index == KERF_NO_WEIGHT && i < form->weights)
            return kerf_node_refuse(b, source, "'%s' is absent, but is needed", name);
        if (index == KERF_NO_WEIGHT) break;
        const bool matrix = form->matrix && i == 0;
        if (matrix == (b->tensors.weights[index].use == KERF_WEIGHT_VECTOR))
            return kerf_node_refuse(b, source, "'%s' must be a %s", name, matrix ? "matrix" : "vector");
        if (b->tensors.weights[index].experts && node->op != KERF_OP_EXPERT_LINEAR)
            return kerf_node_refuse(b, source, "'%s' holds experts, which only expert_linear reads", name);
        node->weights[node->weight_count++] = index;
    }
    return KERF_OK;
}

kerf_status kerf_node_complete(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_op_form *form = form_of(node->op);
    node->graph_input = form->graph_input;
    if (node->graph_input && node->layer == (int)b->graph->layers)
        return kerf_node_refuse(b, source, "%s cannot be in the epilogue", kerf_ops[node->op].name);
    for (uint32_t i = 0; i < form->rows; i++) {
        const kerf_node *from = &b->nodes[node->inputs[i]];
        if (!kerf_node_is_row(from)) return kerf_node_refuse(b, source, "'%s' is not a row of activations", from->id);
    }
    if (form->inputs) node->width = kerf_node_input(b, node, 0)->width;
    /* RoPE's divisors go into its frequencies here, and no kernel reads them. */
    if (node->op != KERF_OP_ROPE_ANGLES) KERF_TRY(bind_weights(b, node, source));
    return form->complete(b, node, source);
}
