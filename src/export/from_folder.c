/* A safetensors source. Its circuit names each dimension and tensor in both formats, so it is read backwards. */
#include <math.h>

#include "checkpoint/names.h"
#include "circuit/builder/circuit.h"
#include "circuit/builder/expression.h"
#include "circuit/builder/rope.h"
#include "circuit/builder/tensors.h"
#include "export/export.h"

typedef struct {
    kerf_export *e;
    const kerf_toml *circuit;
    const char *architecture;
    kerf_scope source, target; /* the circuit's dimensions in each format */
    kerf_tensors tensors;
    kerf_json_doc doc;
    kerf_json *numbers; /* the architecture's keys so far */
    kerf_error *err;
} converter;

/* llama.cpp reads each key as one type. */
static kerf_gguf_type type_of_key(const char *key) {
    static const char *const floats[] = {"epsilon", "freq_base", "softcapping", "scale", "factor", "freq_base_swa"};
    for (size_t i = 0; i < KERF_COUNT(floats); i++)
        if (kerf_name_ends_with(key, floats[i])) return KERF_GGUF_F32;
    return kerf_name_ends_with(key, "_norm") || kerf_name_ends_with(key, "causal") ? KERF_GGUF_BOOL : KERF_GGUF_U32;
}

/* The first value of a key stands, and 0 is left out unless it is a flag. */
static kerf_status put(converter *c, const char *suffix, double value) {
    const char *key = kerf_arena_printf(&c->e->arena, "%s%s", c->architecture, suffix);
    if (!key) return kerf_fail_memory(c->err);
    const kerf_gguf_type type = type_of_key(key);
    if (kerf_json_get(c->numbers, key) || (value == 0 && type != KERF_GGUF_BOOL)) return KERF_OK;
    if (!(value >= 0 && value <= (type == KERF_GGUF_F32 ? 0x1p127 : UINT32_MAX)))
        return kerf_export_refuse(c->e, c->err, key);
    kerf_export_number(c->e, key, type, value);
    kerf_json_put(&c->doc, c->numbers, key, kerf_json_new_real(&c->doc, value));
    return kerf_json_doc_status(&c->doc, c->err);
}

/* 0 for a dimension that the circuit lacks, or that is no number. */
static kerf_status dimension(double *out, bool *is_number, converter *c, const char *name) {
    kerf_value value = {0};
    if (kerf_scope_has(c->source.dimensions, name))
        KERF_TRY(kerf_scope_get(&value, &c->source, name, c->circuit, c->err));
    *is_number = value.type == KERF_VALUE_NUMBER;
    *out = *is_number ? value.number : 0;
    return KERF_OK;
}

static kerf_status put_dimensions(converter *c) {
    static const char mark[] = "{arch}";
    for (size_t i = 0; i < c->source.dimensions->count; i++) {
        const kerf_toml *definition = &c->source.dimensions->items[i], *keys = kerf_toml_get(definition, "gguf");
        if (!keys || !kerf_starts_with(kerf_names_at(keys, 0), mark)) continue;
        double value = 0;
        bool is_number = false;
        KERF_TRY(dimension(&value, &is_number, c, definition->key));
        if (is_number) KERF_TRY(put(c, kerf_names_at(keys, 0) + strlen(mark), value));
    }
    return KERF_OK;
}

static kerf_status list_vector(converter *c, const char *name, const float *values, uint32_t count) {
    float *kept = KERF_ARENA_NEW(&c->e->arena, float, count);
    kerf_tensor *tensor = KERF_ARENA_NEW(&c->e->arena, kerf_tensor, 1);
    kerf_export_tensor *out = kerf_export_add_tensor(c->e, name);
    if (!kept || !tensor || !out) return kerf_fail_memory(c->err);
    *tensor =
        (kerf_tensor){name, "", .data = memcpy(kept, values, count * sizeof *kept), .bytes = count * sizeof *kept};
    out->rank = out->part_count = 1, out->dims[0] = count;
    out->parts[0] = (kerf_weight){name, .rows = count, .cols = 1, .tensor = tensor};
    return KERF_OK;
}

/* GGUF has no settings for bands of frequencies, but a tensor of what each frequency is divided by. */
static kerf_status put_bands(converter *c, const kerf_rope_settings *s, double theta) {
    const kerf_rope *rope = c->e->graph.ropes;
    kerf_rope plain;
    uint32_t context = c->e->graph.max_context;
    KERF_TRY(kerf_rope_compute(&plain, &context, &c->e->arena,
                               &(kerf_rope_settings){.pairs = rope->pairs, .theta = theta}, NULL, 0, c->err));
    float divisors[KERF_COUNT(s->short_factors)];
    for (uint32_t i = 0; i < rope->pairs; i++) divisors[i] = plain.frequencies[i] / rope->frequencies[i];
    return list_vector(c, "rope_freqs.weight", divisors, rope->pairs);
}

static kerf_status put_long_rope(converter *c, const kerf_rope_settings *s) {
    KERF_TRY(list_vector(c, "rope_factors_short.weight", s->short_factors, s->pairs));
    KERF_TRY(list_vector(c, "rope_factors_long.weight", s->long_factors, s->pairs));
    return put(c, ".rope.scaling.attn_factor", c->e->graph.ropes->gain);
}

/* The second RoPE of a model is that of its sliding layers. */
static kerf_status put_local_rope(converter *c, uint32_t head_dim) {
    kerf_rope_settings s;
    double theta = 0;
    bool is_number = false;
    KERF_TRY(dimension(&theta, &is_number, c, "local_theta"));
    const kerf_rope_use use = {head_dim, "sliding_attention", true, .partial = 1};
    KERF_TRY(kerf_rope_read(&s, c->source.checkpoint, c->source.config, &use, c->err));
    return put(c, ".rope.freq_base_swa", s.theta != 0 ? s.theta : theta);
}

/* Any setting that this leaves out shows when the written graph is compared with the source's. */
static kerf_status put_rope(converter *c) {
    double head_dim = 0, theta = 0;
    bool is_number = false;
    KERF_TRY(dimension(&head_dim, &is_number, c, "head_dim"));
    KERF_TRY(dimension(&theta, &is_number, c, "rope_theta"));
    kerf_rope_settings s;
    const kerf_rope_use use = {(uint32_t)head_dim, "full_attention", .partial = 1};
    KERF_TRY(kerf_rope_read(&s, c->source.checkpoint, c->source.config, &use, c->err));
    if (s.theta != 0) theta = s.theta;
    KERF_TRY(put(c, ".rope.freq_base", theta));
    KERF_TRY(put(c, ".rope.dimension_count", 2.0 * s.pairs));
    KERF_TRY(put(c, ".attention.value_length", head_dim));
    if (c->e->graph.rope_count > 1) KERF_TRY(put_local_rope(c, use.head_dim));
    if (s.type == KERF_ROPE_BANDED) return put_bands(c, &s, theta);
    KERF_TRY(put(c, ".rope.scaling.original_context_length", s.original_length));
    if (s.type == KERF_ROPE_LONG) return put_long_rope(c, &s);
    if (s.type != KERF_ROPE_LINEAR && s.type != KERF_ROPE_YARN) return KERF_OK;
    const char *key = kerf_arena_printf(&c->e->arena, "%s.rope.scaling.type", c->architecture);
    if (!key) return kerf_fail_memory(c->err);
    kerf_export_string(c->e, key, kerf_str_of(s.type == KERF_ROPE_YARN ? "yarn" : "linear"));
    return put(c, ".rope.scaling.factor", s.factor);
}

/* A tensor with a fallback that has none itself is the rarer form, and is written in the usual one. */
static const kerf_toml *usual_form(const converter *c, const kerf_toml *definition) {
    const kerf_toml *other =
        kerf_toml_get(kerf_toml_get(c->circuit, "tensors"), kerf_circuit_text(definition, "fallback"));
    return other && !kerf_toml_get(other, "fallback") ? other : definition;
}

/* Views that GGUF holds in one tensor are kept in the order of their rows. */
static kerf_status add_part(converter *c, const kerf_toml *definition, const kerf_weight *view) {
    kerf_export *e = c->e;
    const char *name =
        kerf_fill_in_number(&e->arena, kerf_circuit_text(definition, "gguf"), "{layer}", c->source.layer);
    if (!name) return kerf_fail_memory(c->err);
    kerf_export_tensor *t = NULL;
    for (size_t i = e->tensor_count; i-- > 0 && !t;)
        if (strcmp(e->tensors[i].name, name) == 0) t = &e->tensors[i];
    if (!t) t = kerf_export_add_tensor(e, name);
    if (!t) return kerf_fail_memory(c->err);
    if (!*name || t->part_count == KERF_EXPORT_PARTS) return kerf_export_refuse(e, c->err, view->name);
    uint32_t at = t->part_count++;
    for (; at > 0 && t->parts[at - 1].first_row > view->first_row; at--) t->parts[at] = t->parts[at - 1];
    t->parts[at] = *view;
    const bool is_stack = view->experts > 0;
    t->type = view->type, t->is_sensitive |= view->sensitive;
    t->rank = view->use == KERF_WEIGHT_VECTOR ? 1 : 2 + is_stack;
    if (is_stack) t->dims[0] = view->experts;
    t->dims[is_stack] += kerf_weight_rows_each(view), t->dims[is_stack + 1] = view->cols;
    const kerf_toml *head = kerf_toml_get(definition, "interleaved_head");
    return kerf_evaluate_count(&t->interleaved_head, &c->target, head, 0, KERF_WIDTH_LIMIT, c->err);
}

/* Not so of a head that only repeats the embedding. */
static bool is_read(const kerf_graph *graph, const kerf_tensor *tensor) {
    for (uint32_t i = 0; i < graph->weight_count; i++)
        if (graph->weights[i].tensor == tensor) return true;
    return false;
}

/* The source's graph was built, so a tensor that cannot be viewed is one that this layer has no use for. */
static kerf_status list_layer(converter *c, int layer) {
    const kerf_toml *definitions = kerf_toml_get(c->circuit, "tensors");
    c->source.layer = layer;
    for (const kerf_toml *d = definitions->items; d < definitions->items + definitions->count; d++) {
        const char *stored = kerf_circuit_text(d, "safetensors");
        if (!*stored || (strstr(stored, "{layer}") != NULL) != (layer != KERF_NO_LAYER)) continue;
        kerf_weight view;
        kerf_error why;
        const kerf_status status = kerf_tensors_view(&view, &c->tensors, d->key, d, &why);
        if (status == KERF_E_MEMORY) return kerf_fail_again(c->err, &why);
        if (status == KERF_OK && view.rows && view.tensor && is_read(&c->e->graph, view.tensor))
            KERF_TRY(add_part(c, usual_form(c, d), &view));
    }
    return KERF_OK;
}

static kerf_status convert(converter *c) {
    kerf_export *e = c->e;
    const kerf_checkpoint *source = e->model->checkpoint;
    KERF_TRY(kerf_circuit_find(&c->circuit, &e->arena, source, NULL, NULL, c->err));
    const kerf_toml *architecture = kerf_toml_get(c->circuit, "gguf_written_as");
    if (!architecture || strcmp(architecture->file, kerf_toml_get(c->circuit, "name")->file) != 0)
        return kerf_export_refuse(e, c->err, "this family");
    c->architecture = architecture->string;
    c->numbers = kerf_json_new_object(&c->doc);
    kerf_json_put(&c->doc, c->numbers, "general.architecture", kerf_json_new_string(&c->doc, c->architecture));
    KERF_TRY(kerf_json_doc_status(&c->doc, c->err));
    kerf_export_string(e, "general.architecture", kerf_str_of(c->architecture));
    KERF_TRY(kerf_scope_init(&c->source, &e->arena, c->circuit, source, c->err));
    KERF_TRY(kerf_scope_set_layers(&c->source, e->graph.layers, c->err));
    if (e->graph.rope_count) KERF_TRY(put_rope(c));
    KERF_TRY(put_dimensions(c));

    const kerf_checkpoint target = {KERF_CHECKPOINT_GGUF, source->path, source->config_name, .config = c->numbers};
    KERF_TRY(kerf_scope_init(&c->target, &e->arena, c->circuit, &target, c->err));
    KERF_TRY(kerf_tensors_init(&c->tensors, c->circuit, &c->source, 0, c->err));
    for (int layer = KERF_NO_LAYER; layer < (int)e->graph.layers; layer++) KERF_TRY(list_layer(c, layer));
    return kerf_export_text(e, c->err);
}

kerf_status kerf_export_from_folder(kerf_export *e, kerf_error *err) {
    converter c = {e, .err = err};
    const kerf_status status = convert(&c);
    kerf_json_doc_free(&c.doc);
    return status;
}
