#include "text/tokenizer/field.h"

kerf_status kerf_field(json_object **out, const json_object *object, const char *key, json_type type, bool required,
                       kerf_error *err) {
    *out = kerf_json_get(object, key);
    KERF_TRY(kerf_json_check_spelling(object, key, err));
    if (!*out) return required ? kerf_fail(err, KERF_E_FORMAT, "'%s' is missing", key) : KERF_OK;
    if (json_object_is_type(*out, type)) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "'%s' must be of type %s, not %s", key, json_type_to_name(type),
                     json_type_to_name(json_object_get_type(*out)));
}

kerf_status kerf_field_flag(bool *out, const json_object *object, const char *key, kerf_error *err) {
    json_object *value = NULL;
    KERF_TRY(kerf_field(&value, object, key, json_type_boolean, false, err));
    if (value) *out = json_object_get_boolean(value);
    return KERF_OK;
}

kerf_status kerf_field_text(kerf_slice *out, const json_object *object, const char *key, kerf_error *err) {
    json_object *value = NULL;
    KERF_TRY(kerf_field(&value, object, key, json_type_string, true, err));
    *out = kerf_slice_json(value);
    return kerf_utf8_valid_size(*out) == out->size ? KERF_OK : kerf_fail(err, KERF_E_FORMAT, "'%s' is not UTF-8", key);
}

kerf_status kerf_field_each_stage(json_object *json, const char *list_key, kerf_stage_visitor visit, void *context,
                                  kerf_error *err) {
    if (!json) return KERF_OK;
    kerf_slice type;
    KERF_TRY(kerf_field_text(&type, json, "type", err));
    if (strcmp(type.data, "Sequence") != 0) {
        const kerf_status status = visit(context, type.data, json, err);
        if (status != KERF_OK) kerf_error_prefix(err, "%.*s", KERF_SLICE_SHOWN(type));
        return status;
    }
    json_object *stages = NULL;
    KERF_TRY(kerf_field(&stages, json, list_key, json_type_array, true, err));
    for (size_t i = 0; i < json_object_array_length(stages); i++)
        KERF_TRY(kerf_field_each_stage(json_object_array_get_idx(stages, i), list_key, visit, context, err));
    return KERF_OK;
}
