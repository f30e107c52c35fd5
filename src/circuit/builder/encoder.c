/* Builds an encoder from any circuit whose only state is keys and values. */
#include "circuit/encoder.h"

#include <fnmatch.h>

#include "circuit/builder/builder.h"
#include "circuit/builder/expression.h"

const char *const kerf_pooling_names[KERF_POOLING_COUNT] = {"cls", "last", "mean", "max"};

static const kerf_toml *setting(const kerf_toml *circuit, const char *key) {
    return kerf_toml_get(kerf_toml_get(circuit, "encoder"), key);
}

kerf_status kerf_read_bidirectional(bool *out, kerf_scope *scope, const kerf_toml *circuit, kerf_error *err) {
    *out = false;
    return kerf_evaluate_flag(out, scope, setting(circuit, "bidirectional"), err);
}

kerf_status kerf_is_bidirectional(bool *out, const kerf_checkpoint *checkpoint, const char *circuit_path,
                                  kerf_error *err) {
    kerf_arena arena = {0};
    const kerf_toml *circuit = NULL;
    kerf_scope scope;
    kerf_status status = kerf_circuit_find(&circuit, &arena, checkpoint, circuit_path, NULL, err);
    if (status == KERF_OK) status = kerf_scope_init(&scope, &arena, circuit, checkpoint, err);
    if (status == KERF_OK) status = kerf_read_bidirectional(out, &scope, circuit, err);
    kerf_arena_free(&arena);
    return status;
}

/* Whether a self_attention node computes all that this one does. */
static bool is_plain_attention(const kerf_builder *b, const kerf_node *node) {
    if (node->op != KERF_OP_ATTENTION || node->weight_count) return false;
    for (kerf_param p = 0; p < KERF_PARAM_COUNT; p++)
        if (kerf_param_value(&node->params, p) != 0 && p != KERF_PARAM_scale && p != KERF_PARAM_head_dim &&
            p != KERF_PARAM_cache && p != KERF_PARAM_window)
            return false;
    const kerf_node *keys = &b->nodes[node->inputs[1]], *values = &b->nodes[node->inputs[2]];
    return values->op == KERF_OP_VALUE_WRITE && b->nodes[keys->inputs[0]].width == b->nodes[values->inputs[0]].width;
}

/* Takes out the cache writes, and has attention read what they were given. `*x` follows its node. */
kerf_status kerf_drop_caches(uint32_t *x, kerf_builder *b, bool is_causal) {
    uint32_t *moved = KERF_ARENA_NEW(b->scope.arena, uint32_t, b->node_count), count = 0;
    if (!moved) return kerf_fail_memory(b->err);
    for (const kerf_node *node = b->nodes; node < b->nodes + b->node_count; node++)
        if (kerf_op_has_state(node->op) || (kerf_op_is(node->op, KERF_CLASS_ATTENTION) && !is_plain_attention(b, node)))
            return kerf_fail(b->err, KERF_E_UNSUPPORTED,
                             "%s: the %s circuit cannot embed or rerank, since its node '%s' needs a cache",
                             b->scope.checkpoint->config_name, b->graph->circuit, node->id);
    for (uint32_t i = 0; i < b->node_count; i++) {
        kerf_node node = b->nodes[i];
        for (uint32_t j = 0; j < node.input_count; j++) node.inputs[j] = moved[node.inputs[j]];
        if (kerf_op_is(node.op, KERF_CLASS_CACHE_WRITE)) {
            moved[i] = node.inputs[0];
            continue;
        }
        if (node.op == KERF_OP_ATTENTION)
            node.op = KERF_OP_SELF_ATTENTION, node.params.cache = 0, node.params.causal = is_causal;
        b->sources[count] = b->sources[i];
        b->nodes[count] = node;
        moved[i] = count++;
    }
    *x = moved[*x];
    b->node_count = count;
    b->graph->cache_count = b->graph->group_count = 0;
    return KERF_OK;
}

static kerf_status add_list(uint32_t *x, kerf_builder *b, const kerf_toml *nodes) {
    kerf_node_ids ids = {.sources = nodes, .input = *x};
    return nodes->count ? kerf_add_nodes(x, b, &ids, (int)b->graph->layers, "") : KERF_OK;
}

/* A token's state is what the epilogue's head would read. */
static kerf_status add_states(uint32_t *x, kerf_builder *b, const kerf_toml *epilogue) {
    kerf_toml before_head = *epilogue;
    for (size_t i = epilogue->count; i-- > 0;)
        if (strcmp(kerf_circuit_text(&epilogue->items[i], "role"), "lm_head") == 0) before_head.count = i;
    return add_list(x, b, &before_head);
}

static kerf_status read_pooling(kerf_pooling *out, kerf_builder *b) {
    const kerf_toml *expression = setting(b->circuit, "pooling");
    if (!expression || !kerf_names_count(setting(b->circuit, "classifier")))
        return kerf_fail(b->err, KERF_E_UNSUPPORTED, "%s: the %s circuit has no classifier, and so cannot rerank",
                         b->scope.checkpoint->config_name, b->graph->circuit);
    kerf_value value;
    KERF_TRY(kerf_evaluate(&value, &b->scope, expression, b->err));
    for (*out = 0; *out < KERF_POOLING_COUNT; ++*out)
        if (value.type == KERF_VALUE_TEXT && kerf_str_is(value.text, kerf_pooling_names[*out])) return KERF_OK;
    return kerf_scope_reject(&b->scope, &value, "'cls', 'last', 'mean' or 'max'", expression, b->err);
}

/* `cols` is 0 for a vector. */
static kerf_status add_head_weight(kerf_builder *b, kerf_node *node, const kerf_tensor *tensor, uint32_t cols) {
    const bool fits =
        tensor->rank == (cols ? 2 : 1) && tensor->dims[0] == node->width && (!cols || tensor->dims[1] == cols);
    if (!fits || !node->width || node->width > KERF_WIDTH_LIMIT)
        return kerf_fail(b->err, KERF_E_FORMAT, "%s: tensor '%s' does not fit rows of %u values", tensor->file,
                         tensor->name, cols ? cols : node->width);
    if (tensor->foreign_type || tensor->packing || kerf_dtype_is_quantized(tensor->type))
        return kerf_fail(b->err, KERF_E_UNSUPPORTED, "%s: tensor '%s' must have a float type", tensor->file,
                         tensor->name);
    node->weights[node->weight_count++] = b->tensors.weight_count;
    b->tensors.weights[b->tensors.weight_count++] = (kerf_weight){.name = tensor->name,
                                                                  .use = cols ? KERF_WEIGHT_MATRIX : KERF_WEIGHT_VECTOR,
                                                                  .type = cols ? tensor->type : KERF_F32,
                                                                  .rows = node->width,
                                                                  .cols = KERF_MAX(cols, 1),
                                                                  .tensor = tensor,
                                                                  .sensitive = true};
    return KERF_OK;
}

static kerf_status add_head_layer(uint32_t *x, kerf_builder *b, const kerf_head_layer *layer) {
    const uint32_t width = b->nodes[*x].width;
    const bool is_linear = layer->op == KERF_OP_LINEAR;
    kerf_node node =
        kerf_node_after(&b->nodes[*x], layer->op, is_linear ? (uint32_t)layer->weights[0]->dims[0] : width);
    node.inputs[node.input_count++] = *x;
    node.params.scale = layer->op == KERF_OP_SOFTCAP ? 1 : 0;
    node.params.eps = layer->op == KERF_OP_LAYER_NORM ? 1e-5F : 0; /* PyTorch's default */
    for (uint32_t i = 0; i < KERF_COUNT(layer->weights) && layer->weights[i]; i++)
        KERF_TRY(add_head_weight(b, &node, layer->weights[i], is_linear && i == 0 ? width : 0));
    b->sources[b->node_count] = b->sources[*x];
    b->nodes[ *x = b->node_count++] = node;
    return KERF_OK;
}

/* A checkpoint may hold the tensors of a head other than the one that runs. */
static kerf_status check_tensors_read(kerf_builder *b) {
    const kerf_toml *patterns = setting(b->circuit, "head_tensors");
    for (size_t t = 0; t < b->scope.checkpoint->tensor_count; t++)
        for (size_t i = 0; i < kerf_names_count(patterns); i++)
            b->tensors.read[t] |= fnmatch(kerf_names_at(patterns, i), b->scope.tensors.names[t], 0) == 0;
    return kerf_tensors_check_all_read(&b->tensors, b->options->observer, b->err);
}

kerf_status kerf_unroll_encoder(kerf_builder *b, const void *user) {
    const kerf_head *head = user;
    const kerf_toml *epilogue = kerf_section_nodes(b, "epilogue");
    kerf_pooling pooling = head->kind == KERF_HEAD_LOGITS ? KERF_POOL_LAST : head->pooling;
    bool is_bidirectional = false;
    uint32_t x = 0;
    if (head->kind == KERF_HEAD_CLASSIFIER) KERF_TRY(read_pooling(&pooling, b));
    KERF_TRY(kerf_read_bidirectional(&is_bidirectional, &b->scope, b->circuit, b->err));
    KERF_TRY(kerf_add_body(&x, b));
    if (head->kind != KERF_HEAD_LOGITS) KERF_TRY(add_states(&x, b, epilogue));
    KERF_TRY(kerf_drop_caches(&x, b, !is_bidirectional));
    KERF_TRY(kerf_end_section(b, KERF_BODY, x, KERF_IO_HIDDEN));

    x = kerf_add_input(b, KERF_OP_POOL, b->nodes[x].width, (int)b->graph->layers, epilogue);
    b->nodes[x].params.pooling = pooling;
    if (head->kind != KERF_HEAD_LAYERS)
        KERF_TRY(add_list(&x, b, head->kind == KERF_HEAD_LOGITS ? epilogue : setting(b->circuit, "classifier")));
    for (uint32_t i = 0; i < head->layer_count; i++) KERF_TRY(add_head_layer(&x, b, &head->layers[i]));
    KERF_TRY(kerf_end_section(b, KERF_EPILOGUE, x, head->kind == KERF_HEAD_LOGITS ? KERF_IO_LOGITS : KERF_IO_HIDDEN));
    return check_tensors_read(b);
}
