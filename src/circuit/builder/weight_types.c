/* The type that each matrix and table runs in: its tensor's, the config's if it is random, or the one asked for. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "checkpoint/packed/packing.h"
#include "circuit/builder/builder.h"

/* The mixes that random weights may take, as published files hold them. */
typedef enum {
    MIX_NONE,
    MIX_Q4_K_M,
    MIX_MXFP4,     /* experts in MXFP4, and the rest in the config's type */
    MIX_MXFP4_MOE, /* llama.cpp's, with the rest in Q8_0 */
} type_mix;

static bool is_random(const kerf_builder *b) { return b->scope.checkpoint->format == KERF_CHECKPOINT_BARE_CONFIG; }

static kerf_status read_config_type(kerf_dtype *out, const kerf_builder *b) {
    static const char *const keys[] = {"dtype", "torch_dtype"};
    static const char *const names[] = {[KERF_F32] = "float32", [KERF_F16] = "float16", [KERF_BF16] = "bfloat16"};
    const kerf_checkpoint *checkpoint = b->scope.checkpoint;
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        const kerf_json *value = kerf_json_get(b->scope.config, keys[i]);
        if (!value) value = kerf_json_get(checkpoint->config, keys[i]);
        if (!value) continue;
        for (*out = KERF_F32; *out < KERF_COUNT(names); (*out)++)
            if (strcmp(kerf_json_text(value), names[*out]) == 0) return KERF_OK;
        return kerf_fail(b->err, KERF_E_UNSUPPORTED, "%s: %s = '%.60s' is not supported", checkpoint->config_name,
                         keys[i], kerf_json_text(value));
    }
    *out = KERF_BF16;
    return KERF_OK;
}

static bool has_experts(const kerf_builder *b) {
    for (uint32_t i = 0; i < b->node_count; i++)
        if (kerf_op_is(b->nodes[i].op, KERF_CLASS_ROUTE)) return true;
    return false;
}

/* llama.cpp's Q4_K_M has 6 bits for the head, and for v and down in the outer eighths of the layers and every third one
   between. Where blocks of 256 do not fit, it takes a wider type with blocks of 32. */
static kerf_dtype q4_k_m_type(const kerf_node *node, const kerf_weight *weight, int layers) {
    const int layer = node->layer, eighth = layers / 8;
    const bool favoured_layer = layer < eighth || layer >= 7 * layers / 8 || (layer - eighth) % 3 == 2;
    const bool favoured_role = strcmp(node->role, "v") == 0 || strcmp(node->role, "down") == 0;
    const bool wide = strcmp(node->role, "lm_head") == 0 || (favoured_role && favoured_layer);
    if (weight->cols % kerf_dtypes[KERF_Q4_K].block) return wide ? KERF_Q8_0 : KERF_Q5_0;
    return wide ? KERF_Q6_K : KERF_Q4_K;
}

static kerf_dtype mixed_type(type_mix mix, const kerf_node *node, const kerf_weight *weight, int layers) {
    if (mix == MIX_Q4_K_M) return q4_k_m_type(node, weight, layers);
    if (node->op == KERF_OP_EXPERT_LINEAR) return KERF_MXFP4;
    return mix == MIX_MXFP4_MOE ? KERF_Q8_0 : weight->type;
}

static type_mix asked_mix(const kerf_builder *b) {
    const char *name = b->options->quant;
    if (strcasecmp(name, "q4_k_m") == 0) return MIX_Q4_K_M;
    if (strcasecmp(name, "mxfp4_moe") == 0) return MIX_MXFP4_MOE;
    return strcasecmp(name, "mxfp4") == 0 && has_experts(b) ? MIX_MXFP4 : MIX_NONE;
}

static kerf_status read_asked_type(kerf_dtype *type, type_mix mix, const kerf_builder *b) {
    const char *name = b->options->quant;
    const bool known = mix != MIX_NONE || kerf_dtype_find(type, name);
    if (known && (is_random(b) || (mix == MIX_NONE && kerf_dtype_can_encode(*type)))) return KERF_OK;
    char made[KERF_DTYPE_COUNT * 10] = "";
    size_t size = 0;
    for (kerf_dtype each = 0; each < KERF_DTYPE_COUNT; each++)
        if (kerf_dtype_can_encode(each))
            size += (size_t)snprintf(made + size, sizeof made - size, "%s%s", size ? ", " : "", kerf_dtypes[each].name);
    if (!known) return kerf_fail(b->err, KERF_E_ARGUMENT, "unknown weight type '%s'; take one of %s", name, made);
    return kerf_fail(
        b->err, KERF_E_UNSUPPORTED,
        "weights cannot be converted to '%s' at load; take a model that is stored in that type, or one of %s", name,
        made);
}

/* A tied table takes its type from the linear node that reads it. */
static kerf_status convert(kerf_builder *b) {
    kerf_dtype asked = KERF_F32;
    const type_mix mix = asked_mix(b);
    KERF_TRY(read_asked_type(&asked, mix, b));
    const char *first_kept = NULL;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < b->node_count; i++) {
        const kerf_node *node = &b->nodes[i];
        if (!node->weight_count) continue;
        kerf_weight *weight = &b->tensors.weights[node->weights[0]];
        if (weight->use == KERF_WEIGHT_VECTOR || node->params.tied) continue;
        kerf_dtype type = mix == MIX_NONE ? asked : mixed_type(mix, node, weight, (int)b->graph->layers);
        if (type == KERF_FP8 && (weight->type == KERF_FP8_G32 || weight->cols % kerf_dtypes[type].block))
            type = KERF_FP8_G32;
        const bool spared = weight->sensitive && kerf_dtype_is_quantized(type);
        if (!spared && node->op != KERF_OP_POSITION_EMBEDDING && weight->cols % kerf_dtypes[type].block == 0)
            weight->type = type;
        else if (weight->type != type && kept++ == 0)
            first_kept = weight->name;
    }
    if (kept)
        kerf_log(b->options->observer, KERF_LOG_INFO,
                 "not converted to %s: %s and %u more (position tables, sensitive tensors, rows of partial blocks)",
                 b->options->quant, first_kept, kept - 1);
    return KERF_OK;
}

/* Random attention averages the positions, which soon makes them all alike, and they would all choose the same few
   experts. With the gains around it near 0 a row stays a function of its own token, and rows spread as real ones do. */
static void keep_tokens_apart(kerf_builder *b) {
    for (const kerf_node *node = b->nodes; node < b->nodes + b->node_count; node++)
        if (node->weight_count && (strcmp(node->role, "attn_norm") == 0 || strcmp(node->role, "post_norm") == 0))
            b->tensors.weights[node->weights[0]].is_gain = false;
}

kerf_status kerf_choose_weight_types(kerf_builder *b) {
    if (is_random(b)) {
        if (has_experts(b)) keep_tokens_apart(b);
        kerf_dtype type;
        KERF_TRY(read_config_type(&type, b));
        for (uint32_t i = 0; i < b->tensors.weight_count; i++)
            if (b->tensors.weights[i].use != KERF_WEIGHT_VECTOR) b->tensors.weights[i].type = type;
    }
    for (kerf_weight *w = b->tensors.weights; w < b->tensors.weights + b->tensors.weight_count; w++)
        w->has_block_scales = w->type == KERF_FP8 && w->tensor && w->tensor->packing &&
                              w->tensor->packing->group[1] < w->tensor->dims[w->tensor->rank - 1];
    return b->options->quant ? convert(b) : KERF_OK;
}
