/* Which tensor gets which type. The mixes, their numbers and their choices are llama.cpp's. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "checkpoint/names.h"
#include "export/export.h"

struct kerf_mix {
    const char *name;
    uint32_t file_type;
    kerf_dtype base;
    bool is_medium;
};

static const kerf_mix mixes[] = {
    {"q4_k_m", 15, KERF_Q4_K, true},  {"q4_k_s", 14, KERF_Q4_K, false}, {"q5_k_m", 17, KERF_Q5_K, true},
    {"q5_k_s", 16, KERF_Q5_K, false}, {"q6_k", 18, KERF_Q6_K, false},   {"q8_0", 7, KERF_Q8_0, false},
    {"q4_0", 2, KERF_Q4_0, false},    {"q4_1", 3, KERF_Q4_1, false},    {"q5_0", 8, KERF_Q5_0, false},
    {"q5_1", 9, KERF_Q5_1, false},    {"f16", 1, KERF_F16, false},      {"bf16", 32, KERF_BF16, false},
    {"f32", 0, KERF_F32, false},
};

kerf_status kerf_mix_find(const kerf_mix **out, const char *name, kerf_error *err) {
    char names[KERF_COUNT(mixes) * 10] = "";
    size_t size = 0;
    for (*out = mixes; *out < mixes + KERF_COUNT(mixes); ++*out) {
        if (!name || strcasecmp(name, (*out)->name) == 0) return KERF_OK;
        size += (size_t)snprintf(names + size, sizeof names - size, "%s%s", size ? ", " : "", (*out)->name);
    }
    return kerf_fail(err, KERF_E_ARGUMENT, "kerf cannot quantize to '%.40s'; take one of %s", name, names);
}

static bool has_any(const char *name, const char *const *words) {
    while (*words && !strstr(name, *words)) words++;
    return *words != NULL;
}
#define HAS_ANY(name, ...) has_any(name, (const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const kerf_mix *mix;
    const char *head; /* the tensor that gives the logits */
    long layers;
    bool has_eight_experts;
} chooser;

static bool stays_f32(const kerf_export_tensor *t) {
    return t->rank < 2 || !kerf_name_ends_with(t->name, ".weight") ||
           HAS_ANY(t->name, "_norm.", "ffn_gate_inp", "conv1d", "conv.conv", "position_embd", "token_types");
}

static kerf_dtype wanted_type(const chooser *c, const char *name) {
    const kerf_dtype base = c->mix->base;
    if (!kerf_dtype_is_quantized(base) || base == KERF_Q8_0) return base;
    if (strcmp(name, c->head) == 0) return KERF_Q6_K;
    const long layer = kerf_starts_with(name, "blk.") ? strtol(name + strlen("blk."), NULL, 10) : 0,
               eighth = c->layers / 8;
    const bool is_value = HAS_ANY(name, "attn_v.", "attn_qkv", "attn_kv_b"), is_down = HAS_ANY(name, "ffn_down");
    if (c->has_eight_experts && (is_value || HAS_ANY(name, "attn_k."))) return KERF_Q8_0;
    const bool is_favoured = layer < eighth || layer >= 7 * c->layers / 8 || (layer - eighth) % 3 == 2;
    if (c->mix->is_medium && (is_value || is_down) && is_favoured) return KERF_Q6_K;
    if (base != KERF_Q4_K) return base;
    const bool is_early = !c->mix->is_medium && (is_value ? layer < 4 : is_down && layer < eighth);
    return is_early || (is_value && c->layers >= 80) || (c->has_eight_experts && HAS_ANY(name, "attn_output"))
               ? KERF_Q5_K
               : base;
}

static kerf_dtype fitting_type(kerf_dtype type, uint64_t cols) {
    if (cols % kerf_dtypes[type].block)
        type = type == KERF_Q4_K ? KERF_Q5_0 : type == KERF_Q5_K ? KERF_Q5_1 : KERF_Q8_0;
    return cols % kerf_dtypes[type].block ? KERF_F16 : type;
}

static kerf_dtype choose(const chooser *c, const kerf_export_tensor *t) {
    const bool is_table = strcmp(t->name, c->head) == 0 || strcmp(t->name, "token_embd.weight") == 0;
    if (stays_f32(t) || (t->is_sensitive && !is_table)) return KERF_F32;
    const kerf_dtype type = fitting_type(wanted_type(c, t->name), t->dims[t->rank - 1]);
    if (!kerf_dtype_is_quantized(type)) return type;
    if (t->is_sensitive) return t->type == KERF_BF16 ? KERF_BF16 : KERF_F16;
    /* More bits would not bring back what the source has lost. */
    const bool is_smaller = kerf_dtype_row_bytes(t->type, 256) <= kerf_dtype_row_bytes(type, 256);
    return is_smaller && kerf_dtypes[t->type].gguf_id < KERF_OWN_ID ? t->type : type;
}

void kerf_mix_apply(kerf_export *e, const kerf_mix *mix) {
    chooser c = {mix, "token_embd.weight", .layers = e->graph.layers};
    for (size_t i = 0; i < e->tensor_count; i++) {
        const kerf_export_tensor *t = &e->tensors[i];
        if (strcmp(t->name, "output.weight") == 0) c.head = t->name;
        c.has_eight_experts |= HAS_ANY(t->name, "ffn_gate_inp.weight") && t->dims[0] == 8;
    }
    size_t requantized = 0;
    for (size_t i = 0; i < e->tensor_count; i++) {
        kerf_export_tensor *t = &e->tensors[i];
        const kerf_dtype type = choose(&c, t);
        requantized += type != t->type && kerf_dtype_is_quantized(type) && kerf_dtype_is_quantized(t->type);
        t->type = type;
    }
    if (requantized)
        kerf_log(e->observer, KERF_LOG_WARNING,
                 "%zu tensors are quantized a second time, which loses more than quantizing floats", requantized);
    kerf_export_number(e, "general.file_type", KERF_GGUF_U32, mix->file_type);
    kerf_export_number(e, "general.quantization_version", KERF_GGUF_U32, 2);
}
