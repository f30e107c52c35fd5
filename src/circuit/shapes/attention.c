/* The shape rules of RoPE, the cache writes and attention. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "circuit/builder/rope.h"
#include "circuit/shapes/shapes.h"

static kerf_status read_head_dim(uint32_t *out, kerf_builder *b, const kerf_toml *source) {
    return kerf_evaluate_count(out, &b->scope, kerf_node_param(source, "head_dim"), 2, KERF_HEAD_DIM_LIMIT, b->err);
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

/* Two lists of divisors are LongRoPE's short and long factors, as a GGUF file stores them. Such a file states the gain
 * itself. */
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
    use.scales_queries = kerf_node_param(source, "query_scale") != NULL;
    bool truncate = true;
    KERF_TRY(kerf_evaluate_flag(&truncate, &b->scope, kerf_node_param(source, "truncate"), b->err));
    use.is_untruncated = !truncate;
    if (use.local && !*kind) return kerf_node_refuse(b, source, "a local RoPE belongs in a block");
    KERF_TRY(blame_config(b, kerf_rope_read(out, b->scope.checkpoint, b->scope.config, &use, b->err)));
    const kerf_toml *length = out->original_length == 0 ? kerf_node_param(source, "original_length") : NULL;
    KERF_TRY(kerf_evaluate_number(&out->original_length, &b->scope, length, 2, KERF_CONTEXT_LIMIT, b->err));
    const kerf_toml *gain = out->attention_factor == 0 ? kerf_node_param(source, "gain") : NULL;
    KERF_TRY(kerf_evaluate_number(&out->attention_factor, &b->scope, gain, 0, FLT_MAX, b->err));
    if (out->theta != 0) return KERF_OK;
    return kerf_evaluate_number(&out->theta, &b->scope, kerf_node_param(source, "theta"), 2, 1e15, b->err);
}

/* What makes the angles or their gain differ from those of the row's own position. */
static kerf_status read_position_settings(kerf_rope *rope, kerf_builder *b, const kerf_rope_settings *settings,
                                          const kerf_toml *source) {
    KERF_TRY(
        kerf_evaluate_count(&rope->delay, &b->scope, kerf_node_param(source, "delay"), 0, KERF_CONTEXT_LIMIT, b->err));
    KERF_TRY(kerf_node_read_real(&rope->query_scale, b, source, "query_scale", 0));
    if (rope->query_scale == 0) return KERF_OK;
    rope->query_period = (uint32_t)KERF_MIN(settings->original_length, KERF_CONTEXT_LIMIT);
    if (rope->query_period) return KERF_OK;
    return blame_config(
        b, kerf_fail(b->err, KERF_E_FORMAT, "queries are scaled by position, but RoPE has no original length"));
}

/* The index in the graph's ropes of one that equals `rope`, which is added if it is new. */
static uint32_t share_rope(kerf_builder *b, const kerf_rope *rope) {
    for (uint32_t i = 0; i < b->graph->rope_count; i++) {
        const kerf_rope *known = &b->ropes[i];
        if (known->pairs == rope->pairs && known->gain == rope->gain && known->delay == rope->delay &&
            known->query_scale == rope->query_scale && known->query_period == rope->query_period &&
            memcmp(known->frequencies, rope->frequencies, rope->pairs * sizeof(float)) == 0)
            return i;
    }
    b->ropes[b->graph->rope_count] = *rope;
    return b->graph->rope_count++;
}

kerf_status kerf_shape_rope_angles(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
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
    KERF_TRY(read_position_settings(&rope, b, &settings, source));
    graph->max_context = graph->rope_count ? KERF_MIN(graph->max_context, context) : context;
    node->params.rope = share_rope(b, &rope);
    node->width = 2 * settings.pairs;
    if (graph->rope_count <= KERF_ROPE_LIMIT) return KERF_OK;
    return kerf_node_refuse(b, source, "the layers have more than %d different RoPEs", KERF_ROPE_LIMIT);
}

kerf_status kerf_shape_rope(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    const kerf_node *angles = kerf_node_input(b, node, 1);
    uint32_t head_dim = 2;
    KERF_TRY(read_head_dim(&head_dim, b, source));
    if (angles->op != KERF_OP_ROPE_ANGLES && angles->graph_input != KERF_IO_ANGLES)
        return kerf_node_refuse(b, source, "the second input must be a rope_angles node");
    if (node->width % head_dim)
        return kerf_node_refuse(b, source, "heads of %u do not divide the width %u", head_dim, node->width);
    if (angles->width > head_dim)
        return kerf_node_refuse(b, source, "%u pairs do not fit a head of %u", angles->width / 2, head_dim);
    if (angles->width < head_dim && b->ropes[angles->params.rope].query_scale != 0)
        return kerf_node_refuse(b, source, "angles with a query_scale must turn the whole head");
    node->params.head_dim = head_dim;
    return KERF_OK;
}

static kerf_status use_cache(const kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    if (!b->cache)
        return kerf_node_refuse(b, source, "%s needs a block with state.kv", kerf_circuit_text(source, "op"));
    if (kerf_cache_is_gathered(b->cache))
        return kerf_node_refuse(b, source, "%s needs a cache with no latent or index", kerf_circuit_text(source, "op"));
    node->params.cache = (uint32_t)(b->cache - b->caches);
    node->params.head_dim = b->cache->head_dim;
    return KERF_OK;
}

kerf_status kerf_shape_cache_write(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source));
    bool *written = node->op == KERF_OP_KEY_WRITE ? &b->keys_written : &b->values_written;
    if (*written) return kerf_node_refuse(b, source, "the block already has a %s", kerf_circuit_text(source, "op"));
    if (node->width != b->cache->heads * b->cache->head_dim)
        return kerf_node_refuse(b, source, "the width %u is not %u heads of %u", node->width, b->cache->heads,
                                b->cache->head_dim);
    *written = true;
    node->width = 0;
    return KERF_OK;
}

/* A cache write is never a block's output, so any that this node can name is of its own block's cache. */
kerf_status kerf_shape_attention(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source));
    const kerf_cache *cache = b->cache;
    if (kerf_node_input(b, node, 1)->op != KERF_OP_KEY_WRITE || kerf_node_input(b, node, 2)->op != KERF_OP_VALUE_WRITE)
        return kerf_node_refuse(b, source, "the inputs must be the queries, a key_write and a value_write");
    if (node->width % (cache->heads * cache->head_dim))
        return kerf_node_refuse(b, source, "%g attention heads are not a multiple of the %u KV heads",
                                (double)node->width / cache->head_dim, cache->heads);
    KERF_TRY(kerf_node_check_length(b, node, source, 0, node->width / cache->head_dim));
    node->params.window = b->graph->windows[cache->group];
    node->params.scale = (float)(1 / sqrt(cache->head_dim));
    return kerf_node_read_real(&node->params.scale, b, source, "scale", FLT_MIN);
}
