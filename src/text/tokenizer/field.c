#include "text/tokenizer/field.h"

kerf_status kerf_field(const kerf_json **out, const kerf_json *object, const char *key, kerf_json_type type,
                       bool required, kerf_error *err) {
    *out = kerf_json_get(object, key);
    KERF_TRY(kerf_json_check_spelling(object, key, err));
    if (!*out) return required ? kerf_fail(err, KERF_E_FORMAT, "'%s' is missing", key) : KERF_OK;
    if (kerf_json_is(*out, type)) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "'%s' must be of type %s, not %s", key, kerf_json_type_name(type),
                     kerf_json_type_name(kerf_json_type_of(*out)));
}

kerf_status kerf_field_flag(bool *out, const kerf_json *object, const char *key, kerf_error *err) {
    const kerf_json *value = NULL;
    KERF_TRY(kerf_field(&value, object, key, KERF_JSON_BOOLEAN, false, err));
    if (value) *out = kerf_json_is_true(value);
    return KERF_OK;
}

kerf_status kerf_field_text(kerf_str *out, const kerf_json *object, const char *key, kerf_error *err) {
    const kerf_json *value = NULL;
    KERF_TRY(kerf_field(&value, object, key, KERF_JSON_STRING, true, err));
    *out = kerf_json_str(value);
    if (kerf_utf8_prefix(out->data, out->size) == out->size) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "'%s' is not UTF-8", key);
}

kerf_status kerf_field_short_text(char *out, size_t capacity, const kerf_json *object, const char *key,
                                  kerf_error *err) {
    kerf_str text;
    KERF_TRY(kerf_field_text(&text, object, key, err));
    if (text.size >= capacity)
        return kerf_fail(err, KERF_E_LIMIT, "'%s' is longer than the limit of %zu bytes", key, capacity - 1);
    memcpy(out, text.data, text.size + 1);
    return KERF_OK;
}

kerf_status kerf_field_each_transform(const kerf_json *json, const char *list_key, kerf_transform_visitor visit,
                                      void *context, kerf_error *err) {
    if (!json) return KERF_OK;
    kerf_str type;
    KERF_TRY(kerf_field_text(&type, json, "type", err));
    if (strcmp(type.data, "Sequence") != 0) {
        const kerf_status status = visit(context, type.data, json, err);
        if (status != KERF_OK) kerf_error_prefix(err, "%.*s", KERF_STR_SHOWN(type));
        return status;
    }
    const kerf_json *transforms = NULL;
    KERF_TRY(kerf_field(&transforms, json, list_key, KERF_JSON_ARRAY, true, err));
    for (size_t i = 0; i < kerf_json_count(transforms); i++)
        KERF_TRY(kerf_field_each_transform(kerf_json_at(transforms, i), list_key, visit, context, err));
    return KERF_OK;
}
