#include "circuit/builder/scope.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "circuit/builder/circuit.h"
#include "circuit/builder/expression.h"
#include "circuit/graph.h"

/* What is known so far of one of the circuit's dimensions. */
struct kerf_dimension {
    bool searched, evaluating, evaluated, listed;
    const char *key;       /* the key that was found, or else the first that was tried; NULL if this format has none */
    const kerf_json *json; /* NULL if every key is absent or null */
    bool is_null;
    int layer;                     /* of `value` */
    kerf_checkpoint_format format; /* of `value` */
    kerf_value value;
};

static const char *fill_in(kerf_arena *arena, const char *pattern, const char *mark, const char *replacement) {
    const char *at = pattern ? strstr(pattern, mark) : NULL;
    if (!at) return pattern;
    return kerf_arena_printf(arena, "%.*s%s%s", (int)(at - pattern), pattern, replacement, at + strlen(mark));
}

const char *kerf_fill_in_number(kerf_arena *arena, const char *pattern, const char *mark, int number) {
    char digits[16];
    snprintf(digits, sizeof digits, "%d", number);
    return fill_in(arena, pattern, mark, digits);
}

kerf_value_text kerf_value_show(const kerf_value *value) {
    kerf_value_text shown = {"none"};
    const int room = sizeof shown.text;
    if (value->type == KERF_VALUE_TEXT)
        snprintf(shown.text, room, "'%.*s'", (int)KERF_MIN(value->text.size, sizeof shown.text - 3), value->text.data);
    else if (value->type == KERF_VALUE_NUMBER && !kerf_json_is(value->json, KERF_JSON_BOOLEAN))
        snprintf(shown.text, room, "%.10g", value->number);
    else if (value->json)
        snprintf(shown.text, room, "%s", kerf_json_show(value->json).text);
    return shown;
}

kerf_status kerf_scope_reject(const kerf_scope *scope, const kerf_value *value, const char *wanted, const kerf_toml *at,
                              kerf_error *err) {
    const kerf_value_text shown = kerf_value_show(value);
    if (value->key)
        return kerf_fail(err, KERF_E_FORMAT, "%s: '%s' must be %s, not %s", scope->checkpoint->config_name, value->key,
                         wanted, shown.text);
    if (at->type == KERF_TOML_STRING)
        return kerf_toml_fail(err, at, "\"%.200s\" needs %s, not %s", at->string, wanted, shown.text);
    return kerf_toml_fail(err, at, "'%s' must be %s, not %s", at->key, wanted, shown.text);
}

static bool is_built_in(const char *name) { return strcmp(name, "layer") == 0 || strcmp(name, "format") == 0; }

bool kerf_scope_has(const kerf_toml *dimensions, const char *name) {
    return is_built_in(name) || kerf_toml_get(dimensions, name);
}

static kerf_status check_spelling(const kerf_checkpoint *checkpoint, const kerf_json *object, const char *key,
                                  kerf_error *err) {
    if (checkpoint->format == KERF_CHECKPOINT_GGUF) return KERF_OK;
    return kerf_error_within(kerf_json_check_spelling(object, key, err), checkpoint->config_name, err);
}

kerf_status kerf_scope_init(kerf_scope *scope, kerf_arena *arena, const kerf_toml *circuit,
                            const kerf_checkpoint *checkpoint, kerf_error *err) {
    const kerf_toml *dimensions = kerf_toml_get(circuit, "dimensions");
    const kerf_toml *nested_key = kerf_toml_get(circuit, "nested_config");
    const kerf_json *nested = nested_key ? kerf_json_get(checkpoint->config, nested_key->string) : NULL;
    if (nested_key) KERF_TRY(check_spelling(checkpoint, checkpoint->config, nested_key->string, err));
    if (nested && !kerf_json_is(nested, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_FORMAT, "%s: '%s' must be an object", checkpoint->config_name, nested_key->string);
    for (size_t i = 0; i < dimensions->count; i++)
        if (is_built_in(dimensions->items[i].key))
            return kerf_toml_fail(err, &dimensions->items[i], "'%s' is a built-in name", dimensions->items[i].key);
    *scope = (kerf_scope){
        .arena = arena,
        .checkpoint = checkpoint,
        .format = checkpoint->format,
        .dimensions = dimensions,
        .config = nested ? nested : checkpoint->config,
        .layer = KERF_NO_LAYER,
        .known = KERF_ARENA_NEW(arena, struct kerf_dimension, dimensions->count),
        .defaulted = KERF_ARENA_NEW(arena, const char *, dimensions->count),
    };
    if (!scope->known || !scope->defaulted) return kerf_fail_memory(err);
    return kerf_plain_names_init(&scope->tensors, arena, checkpoint, err);
}

static bool may_differ_by_layer(const kerf_scope *scope, const char *key) {
    for (size_t i = 0; i < scope->dimensions->count; i++) {
        const kerf_toml *definition = &scope->dimensions->items[i], *mark = kerf_toml_get(definition, "per_layer");
        if (mark && mark->number != 0 && kerf_names_contain(kerf_toml_get(definition, "config"), key)) return true;
    }
    return false;
}

static kerf_status add_overrides(kerf_scope *scope, const char *number, const kerf_json *entry, kerf_error *err) {
    const char *file = scope->checkpoint->config_name;
    const unsigned long layer = strtoul(number, NULL, 10);
    if (!*number || number[strspn(number, "0123456789")] || layer >= scope->layers || scope->overrides[layer] ||
        !kerf_json_is(entry, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_FORMAT,
                         "%s: in 'per_layer_config', '%.60s' must be one layer's number and hold an object", file,
                         number);
    scope->overrides[layer] = entry;
    KERF_JSON_EACH(member, entry) {
        if (!member->value || !may_differ_by_layer(scope, member->key))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: '%.60s' is not supported in 'per_layer_config'", file,
                             member->key);
    }
    return KERF_OK;
}

kerf_status kerf_scope_set_layers(kerf_scope *scope, uint32_t layers, kerf_error *err) {
    scope->layers = layers;
    scope->overrides = KERF_ARENA_NEW(scope->arena, const kerf_json *, layers);
    if (!scope->overrides) return kerf_fail_memory(err);
    const kerf_json *entries = kerf_json_get(scope->config, "per_layer_config");
    if (!entries) return check_spelling(scope->checkpoint, scope->config, "per_layer_config", err);
    if (!kerf_json_is(entries, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_FORMAT, "%s: 'per_layer_config' must be an object",
                         scope->checkpoint->config_name);
    KERF_JSON_EACH(member, entries) KERF_TRY(add_overrides(scope, member->key, member->value, err));
    return KERF_OK;
}

static bool is_gguf(const kerf_scope *scope) { return scope->checkpoint->format == KERF_CHECKPOINT_GGUF; }

/* A list's item by its number. Infinity, in either way that Python's programs write it, sets no limit and is absent. */
static const kerf_json *item_of(const kerf_json *list, const char *number) {
    const unsigned long index = strtoul(number, NULL, 10);
    const kerf_json *item = index < kerf_json_count(list) ? kerf_json_at(list, index) : NULL;
    const bool is_endless = (kerf_json_is_number(item) && kerf_json_number(item) == INFINITY) ||
                            strcmp(kerf_json_text(kerf_json_get(item, "__float__")), "Infinity") == 0;
    return is_endless ? NULL : item;
}

static kerf_status search_config(struct kerf_dimension *dimension, const kerf_scope *scope, const kerf_toml *definition,
                                 kerf_error *err) {
    const kerf_toml *keys = kerf_toml_get(definition, is_gguf(scope) ? "gguf" : "config");
    const char *architecture = kerf_circuit_architecture(scope->checkpoint);
    for (size_t i = 0; i < kerf_names_count(keys) && !dimension->json; i++) {
        const char *key = fill_in(scope->arena, kerf_names_at(keys, i), "{arch}", architecture);
        if (!key) return kerf_fail_memory(err);
        const kerf_json *object = *key == '/' ? scope->checkpoint->config : scope->config;
        key += *key == '/';
        const char *slash = is_gguf(scope) ? NULL : strchr(key, '/');
        if (slash) {
            const char *outer = kerf_arena_text(scope->arena, key, (size_t)(slash - key));
            if (!outer) return kerf_fail_memory(err);
            object = kerf_json_get(object, outer);
            if (kerf_json_is(object, KERF_JSON_ARRAY)) {
                dimension->json = item_of(object, slash + 1);
                if (i == 0 || dimension->json) dimension->key = key;
                continue;
            }
            key = slash + 1;
        }
        dimension->json = kerf_json_get(object, key);
        dimension->is_null |= !dimension->json && kerf_json_find(object, key);
        if (i == 0 || dimension->json) dimension->key = key;
        KERF_TRY(check_spelling(scope->checkpoint, object, key, err));
    }
    dimension->searched = true;
    return KERF_OK;
}

/* A list holds one value for each layer. In a GGUF file, those of a draft head may follow. */
static kerf_status from_json(kerf_value *out, const kerf_scope *scope, const char *key, const kerf_json *json,
                             kerf_error *err) {
    if (kerf_json_is(json, KERF_JSON_ARRAY) && scope->layer != KERF_NO_LAYER) {
        const size_t length = kerf_json_count(json);
        if (length < scope->layers || (length > scope->layers && !is_gguf(scope)))
            return kerf_fail(err, KERF_E_FORMAT, "%s: '%s' has %zu items for %u layers", scope->checkpoint->config_name,
                             key, length, scope->layers);
        json = kerf_json_at(json, (size_t)scope->layer);
    }
    *out = (kerf_value){.type = json ? KERF_VALUE_OTHER : KERF_VALUE_NONE, .key = key, .json = json};
    if (kerf_json_is(json, KERF_JSON_STRING)) {
        out->type = KERF_VALUE_TEXT;
        out->text = kerf_json_str(json);
    } else if (kerf_json_is(json, KERF_JSON_BOOLEAN) ||
               (kerf_json_is_number(json) && isfinite(kerf_json_number(json)))) {
        out->type = KERF_VALUE_NUMBER;
        out->number = kerf_json_number(json);
    }
    return KERF_OK;
}

/* Whether a list of layers' numbers holds the scope's. */
static kerf_status from_layer_list(kerf_value *out, const kerf_scope *scope, const char *key, const kerf_json *list,
                                   kerf_error *err) {
    bool valid = kerf_json_is(list, KERF_JSON_ARRAY) && kerf_json_count(list) <= KERF_LAYER_LIMIT;
    *out = (kerf_value){.type = KERF_VALUE_NUMBER};
    for (size_t i = 0; valid && i < kerf_json_count(list); i++) {
        const kerf_json *item = kerf_json_at(list, i);
        valid = kerf_json_is(item, KERF_JSON_INTEGER) && kerf_json_int64(item) >= 0;
        if (kerf_json_int64(item) == scope->layer) out->number = 1;
    }
    if (valid) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s: '%s' must be a list of layers' numbers", scope->checkpoint->config_name,
                     key);
}

/* Text that has a letter for each layer. */
static kerf_status from_letters(kerf_value *out, const kerf_scope *scope, const char *key, const kerf_json *json,
                                kerf_error *err) {
    KERF_TRY(from_json(out, scope, key, json, err));
    if (!kerf_json_is(json, KERF_JSON_STRING) || scope->layer == KERF_NO_LAYER) return KERF_OK;
    if (out->text.size != scope->layers)
        return kerf_fail(err, KERF_E_FORMAT, "%s: '%s' has %zu letters for %u layers", scope->checkpoint->config_name,
                         key, out->text.size, scope->layers);
    out->text = kerf_str_cut(out->text, (size_t)scope->layer, (size_t)scope->layer + 1);
    return KERF_OK;
}

/* The length of a list or a text. Any other value stands for itself. */
static kerf_status from_count(kerf_value *out, const kerf_scope *scope, const char *key, const kerf_json *json,
                              kerf_error *err) {
    const bool is_list = kerf_json_is(json, KERF_JSON_ARRAY);
    if (!is_list && !kerf_json_is(json, KERF_JSON_STRING)) return from_json(out, scope, key, json, err);
    const size_t count = is_list ? kerf_json_count(json) : kerf_json_str(json).size;
    *out = (kerf_value){.type = KERF_VALUE_NUMBER, .number = (double)count, .key = key};
    return KERF_OK;
}

static bool is_marked(const kerf_toml *definition, const char *key) {
    const kerf_toml *mark = kerf_toml_get(definition, key);
    return mark && mark->number != 0;
}

static kerf_status from_rows(kerf_value *out, const kerf_checkpoint *checkpoint, const char *name, kerf_error *err) {
    const kerf_tensor *tensor = kerf_checkpoint_tensor(checkpoint, name);
    if (!tensor) return kerf_fail(err, KERF_E_FORMAT, "%s: tensor '%s' is missing", checkpoint->path, name);
    *out = (kerf_value){.type = KERF_VALUE_NUMBER, .number = (double)tensor->dims[0], .key = name};
    return KERF_OK;
}

static kerf_status from_presence(kerf_value *out, const kerf_scope *scope, const kerf_toml *name, kerf_error *err) {
    const char *stored = kerf_fill_in_number(scope->arena, name->string, "{layer}", scope->layer);
    if (!stored) return kerf_fail_memory(err);
    *out = (kerf_value){.type = KERF_VALUE_NUMBER, .number = kerf_plain_names_find(&scope->tensors, stored) != NULL};
    return KERF_OK;
}

static kerf_status from_default(struct kerf_dimension *dimension, kerf_scope *scope, const kerf_toml *definition,
                                kerf_error *err) {
    /* A GGUF file has no family's defaults behind it: a key that it should hold is never filled in from `default`. */
    const kerf_toml *fallback = is_gguf(scope) ? kerf_toml_get(definition, "gguf_default") : NULL;
    if (!fallback && !(is_gguf(scope) && dimension->key)) fallback = kerf_toml_get(definition, "default");
    if (!fallback && !dimension->key) return kerf_toml_fail(err, definition, "'%s' needs a default", definition->key);
    if (!fallback)
        return kerf_fail(err, KERF_E_FORMAT, "%s: '%s' is missing", scope->checkpoint->config_name, dimension->key);
    KERF_TRY(kerf_evaluate(&dimension->value, scope, fallback, err));
    if (!dimension->key || dimension->listed || dimension->value.type == KERF_VALUE_NONE) return KERF_OK;
    dimension->listed = true;
    const kerf_value_text shown = kerf_value_show(&dimension->value);
    const char *line = kerf_arena_printf(scope->arena, "%s = %s", dimension->key, shown.text);
    scope->defaulted[scope->defaulted_count++] = line;
    return line ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status evaluate_dimension(struct kerf_dimension *dimension, kerf_scope *scope, const kerf_toml *definition,
                                      kerf_error *err) {
    if (definition->type != KERF_TOML_TABLE) return kerf_evaluate(&dimension->value, scope, definition, err);
    if (!dimension->searched) KERF_TRY(search_config(dimension, scope, definition, err));
    const kerf_json *overrides = scope->layer == KERF_NO_LAYER ? NULL : scope->overrides[scope->layer];
    const kerf_json *own = overrides && dimension->key ? kerf_json_get(overrides, dimension->key) : NULL;
    if (own) return from_json(&dimension->value, scope, dimension->key, own, err);
    if (dimension->json && is_marked(definition, "letters"))
        return from_letters(&dimension->value, scope, dimension->key, dimension->json, err);
    if (dimension->json && is_marked(definition, "count"))
        return from_count(&dimension->value, scope, dimension->key, dimension->json, err);
    if (dimension->json && is_marked(definition, "layer_list"))
        return from_layer_list(&dimension->value, scope, dimension->key, dimension->json, err);
    if (dimension->json) return from_json(&dimension->value, scope, dimension->key, dimension->json, err);
    const kerf_toml *rows_of = kerf_toml_get(definition, "gguf_rows");
    if (rows_of && is_gguf(scope)) return from_rows(&dimension->value, scope->checkpoint, rows_of->string, err);
    const kerf_toml *held = kerf_toml_get(definition, is_gguf(scope) ? "gguf_holds" : "safetensors_holds");
    if (held && scope->checkpoint->format != KERF_CHECKPOINT_BARE_CONFIG)
        return from_presence(&dimension->value, scope, held, err);
    const kerf_toml *if_null = kerf_toml_get(definition, "null");
    if (dimension->is_null && if_null) return kerf_evaluate(&dimension->value, scope, if_null, err);
    return from_default(dimension, scope, definition, err);
}

static kerf_status get_built_in(kerf_value *out, const kerf_scope *scope, const char *name, const kerf_toml *at,
                                kerf_error *err) {
    static const char *const formats[] = {[KERF_CHECKPOINT_SAFETENSORS] = "safetensors",
                                          [KERF_CHECKPOINT_GGUF] = "gguf",
                                          [KERF_CHECKPOINT_BARE_CONFIG] = "config"};
    if (strcmp(name, "format") == 0) {
        *out = (kerf_value){.type = KERF_VALUE_TEXT, .text = kerf_str_of(formats[scope->format])};
        return KERF_OK;
    }
    if (scope->layer == KERF_NO_LAYER) return kerf_toml_fail(err, at, "'layer' has no value outside a block");
    *out = (kerf_value){.type = KERF_VALUE_NUMBER, .number = scope->layer};
    return KERF_OK;
}

kerf_status kerf_scope_get(kerf_value *out, kerf_scope *scope, const char *name, const kerf_toml *at, kerf_error *err) {
    if (is_built_in(name)) return get_built_in(out, scope, name, at, err);
    const kerf_toml *definition = kerf_toml_get(scope->dimensions, name);
    if (!definition) return kerf_toml_fail(err, at, "no dimension is named '%s'", name);
    struct kerf_dimension *dimension = &scope->known[definition - scope->dimensions->items];
    if (dimension->evaluating) return kerf_toml_fail(err, definition, "'%s' depends on itself", name);
    /* A setting of the config describes the model, whatever format an adapter's tensors are in. */
    const kerf_checkpoint_format outer = scope->format;
    const kerf_checkpoint_format format = definition->type == KERF_TOML_TABLE ? scope->checkpoint->format : outer;
    if (!dimension->evaluated || dimension->layer != scope->layer || dimension->format != format) {
        dimension->evaluating = true;
        scope->format = dimension->format = format;
        KERF_TRY(evaluate_dimension(dimension, scope, definition, err));
        scope->format = outer;
        dimension->evaluating = false;
        dimension->evaluated = true;
        dimension->layer = scope->layer;
    }
    *out = dimension->value;
    return KERF_OK;
}
