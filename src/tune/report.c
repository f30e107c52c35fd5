#include "tune/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"

enum { VERSION = 1, HASH_DIGITS = 16 };
static const char format[] = "kerf-profile";

static json_object *field_to_json(const void *record, const kerf_field *field) {
    const void *value = (const char *)record + field->offset;
    char digits[HASH_DIGITS + 1];
    switch (field->type) {
    case KERF_FIELD_TEXT: return json_object_new_string(value);
    case KERF_FIELD_VERDICT: return json_object_new_string(kerf_verdict_names[*(const uint32_t *)value]);
    case KERF_FIELD_COUNT: return json_object_new_int64(*(const uint32_t *)value);
    case KERF_FIELD_HASH:
        snprintf(digits, sizeof digits, "%016" PRIx64, *(const uint64_t *)value);
        return json_object_new_string(digits);
    default: return json_object_new_double(*(const double *)value);
    }
}

/* Hands `value` to `parent`, under `key` or at the end of a list. Returns `value`, or NULL if memory ran out. */
static json_object *attach(json_object *parent, const char *key, json_object *value) {
    if (value && (key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value)) == 0)
        return value;
    json_object_put(value);
    return NULL;
}

static bool fill(json_object *root, const kerf_profile *profile) {
    if (!attach(root, "format", json_object_new_string(format)) ||
        !attach(root, "version", json_object_new_int(VERSION)))
        return false;
    for (int id = 0; id < KERF_PROFILE_TABLES; id++) {
        const kerf_table *table = &kerf_tables[id];
        json_object *list = attach(root, table->name, json_object_new_array());
        if (!list) return false;
        for (size_t i = 0; i < profile->tables[id].count; i++) {
            json_object *item = attach(list, NULL, json_object_new_object());
            for (const kerf_field *field = table->fields; field < table->fields + table->field_count; field++)
                if (!item || !attach(item, field->name, field_to_json(kerf_profile_at(profile, id, i), field)))
                    return false;
        }
    }
    return true;
}

kerf_status kerf_report_write(const char *path, const kerf_profile *profile, kerf_error *err) {
    json_object *root = json_object_new_object();
    const int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
    const char *text = root && fill(root, profile) ? json_object_to_json_string_ext(root, flags) : NULL;
    const kerf_status status = text ? kerf_file_write(path, text, strlen(text), err) : kerf_fail_memory(err);
    json_object_put(root);
    return status;
}

static bool field_from_json(void *record, const kerf_field *field, json_object *value) {
    if (field->type == KERF_FIELD_COUNT || field->type == KERF_FIELD_REAL)
        return kerf_json_is_number(value) && kerf_field_set_number(record, field, json_object_get_double(value));
    if (!json_object_is_type(value, json_type_string)) return false;
    const char *text = json_object_get_string(value);
    const size_t size = (size_t)json_object_get_string_len(value);
    if (field->type == KERF_FIELD_TEXT) return kerf_field_set_text(record, field, text, size);
    if (field->type == KERF_FIELD_HASH) {
        *(uint64_t *)((char *)record + field->offset) = strtoull(text, NULL, 16);
        return size > 0 && size <= HASH_DIGITS && strspn(text, "0123456789abcdefABCDEF") == size;
    }
    int verdict = 0;
    while (verdict < KERF_VERDICT_COUNT && strcmp(text, kerf_verdict_names[verdict]) != 0) verdict++;
    return kerf_field_set_number(record, field, verdict);
}

/* A report from a build that tracks neither has no source and no revision. */
static bool is_optional(const kerf_field *field) { return strncmp(field->name, "kernel_", strlen("kernel_")) == 0; }

static kerf_status read_table(kerf_profile *out, kerf_table_id id, const json_object *root, kerf_error *err) {
    static const char *const expected[] = {"short ASCII text", "a whole number", "a known verdict",
                                           "a hexadecimal string", "a number that is not negative"};
    const kerf_table *table = &kerf_tables[id];
    const json_object *list = kerf_json_get(root, table->name);
    if (!json_object_is_type(list, json_type_array))
        return kerf_fail(err, KERF_E_FORMAT, "'%s' must be a list", table->name);
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        kerf_record record;
        memset(&record, 0, sizeof record);
        for (const kerf_field *field = table->fields; field < table->fields + table->field_count; field++) {
            json_object *value = kerf_json_get(json_object_array_get_idx(list, i), field->name);
            if (value ? !field_from_json(&record, field, value) : !is_optional(field))
                return kerf_fail(err, KERF_E_FORMAT, "%s[%zu].%s must be %s", table->name, i, field->name,
                                 expected[field->type]);
        }
        KERF_TRY(kerf_profile_add(out, id, &record, err));
    }
    return KERF_OK;
}

static kerf_status read_root(kerf_profile *out, const json_object *root, kerf_error *err) {
    const char *name = kerf_json_string(root, "format");
    if (!name || strcmp(name, format) != 0)
        return kerf_fail(err, KERF_E_FORMAT, "it is not a profile report, whose 'format' is \"%s\"", format);
    json_object *version = kerf_json_get(root, "version");
    if (!kerf_json_is_number(version) || json_object_get_double(version) != VERSION)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "its version is %.32s, and this kerf reads %d",
                         json_object_to_json_string(version), VERSION);
    for (int id = 0; id < KERF_PROFILE_TABLES; id++) KERF_TRY(read_table(out, id, root, err));
    return KERF_OK;
}

kerf_status kerf_report_read(kerf_profile *out, const char *path, kerf_error *err) {
    json_object *root = NULL;
    KERF_TRY(kerf_json_read(&root, path, KERF_REPORT_SIZE_LIMIT, err));
    const kerf_status status = kerf_error_within(read_root(out, root, err), path, err);
    json_object_put(root);
    return status;
}
