#include "tune/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/formats/json.h"
#include "base/os/file.h"

enum { VERSION = 1, HASH_DIGITS = 16 };
static const char format[] = "kerf-profile";

static const kerf_json *field_to_json(kerf_json_doc *doc, const void *record, const kerf_field *field) {
    const void *value = (const char *)record + field->offset;
    char digits[HASH_DIGITS + 1];
    switch (field->type) {
    case KERF_FIELD_TEXT: return kerf_json_new_string(doc, value);
    case KERF_FIELD_VERDICT: return kerf_json_new_string(doc, kerf_verdict_names[*(const uint32_t *)value]);
    case KERF_FIELD_COUNT: return kerf_json_new_int(doc, *(const uint32_t *)value);
    case KERF_FIELD_HASH:
        snprintf(digits, sizeof digits, "%016" PRIx64, *(const uint64_t *)value);
        return kerf_json_new_string(doc, digits);
    default: return kerf_json_new_real(doc, *(const double *)value);
    }
}

static void write_record(kerf_buffer *out, const kerf_table *table, const void *record) {
    kerf_json_doc doc = {0};
    kerf_json *item = kerf_json_new_object(&doc);
    for (const kerf_field *field = table->fields; field < table->fields + table->field_count; field++)
        kerf_json_put(&doc, item, field->name, field_to_json(&doc, record, field));
    out->failed |= doc.failed;
    kerf_json_write(out, item);
    kerf_json_doc_free(&doc);
}

kerf_status kerf_report_write(const char *path, const kerf_profile *profile, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_buffer_printf(&text, "{\n  \"format\": \"%s\",\n  \"version\": %d", format, VERSION);
    for (int id = 0; id < KERF_PROFILE_TABLES; id++) {
        kerf_buffer_printf(&text, ",\n  \"%s\": [", kerf_tables[id].name);
        for (size_t i = 0; i < profile->tables[id].count; i++) {
            kerf_buffer_puts(&text, i ? ",\n    " : "\n    ");
            write_record(&text, &kerf_tables[id], kerf_profile_at(profile, id, i));
        }
        kerf_buffer_puts(&text, "\n  ]");
    }
    kerf_buffer_puts(&text, "\n}\n");
    const kerf_status status = text.failed ? kerf_fail_memory(err) : kerf_file_write(path, text.data, text.size, err);
    kerf_buffer_free(&text);
    return status;
}

static bool field_from_json(void *record, const kerf_field *field, const kerf_json *value) {
    if (field->type == KERF_FIELD_COUNT || field->type == KERF_FIELD_REAL)
        return kerf_json_is_number(value) && kerf_field_set_number(record, field, kerf_json_number(value));
    if (!kerf_json_is(value, KERF_JSON_STRING)) return false;
    const char *text = kerf_json_text(value);
    const size_t size = kerf_json_size(value);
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

static kerf_status read_table(kerf_profile *out, kerf_table_id id, const kerf_json *root, kerf_error *err) {
    static const char *const expected[] = {"short ASCII text", "a whole number", "a known verdict",
                                           "a hexadecimal string", "a number that is not negative"};
    const kerf_table *table = &kerf_tables[id];
    const kerf_json *list = kerf_json_get(root, table->name);
    if (!kerf_json_is(list, KERF_JSON_ARRAY)) return kerf_fail(err, KERF_E_FORMAT, "'%s' must be a list", table->name);
    for (size_t i = 0; i < kerf_json_count(list); i++) {
        kerf_record record;
        memset(&record, 0, sizeof record);
        for (const kerf_field *field = table->fields; field < table->fields + table->field_count; field++) {
            const kerf_json *value = kerf_json_get(kerf_json_at(list, i), field->name);
            if (value ? !field_from_json(&record, field, value) : !is_optional(field))
                return kerf_fail(err, KERF_E_FORMAT, "%s[%zu].%s must be %s", table->name, i, field->name,
                                 expected[field->type]);
        }
        KERF_TRY(kerf_profile_add(out, id, &record, err));
    }
    return KERF_OK;
}

static kerf_status read_root(kerf_profile *out, const kerf_json *root, kerf_error *err) {
    const char *name = kerf_json_string(root, "format");
    if (!name || strcmp(name, format) != 0)
        return kerf_fail(err, KERF_E_FORMAT, "it is not a profile report, whose 'format' is \"%s\"", format);
    const kerf_json *version = kerf_json_get(root, "version");
    if (!kerf_json_is_number(version) || kerf_json_number(version) != VERSION)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "its version is %.32s, and this kerf reads %d",
                         kerf_json_show(version).text, VERSION);
    for (int id = 0; id < KERF_PROFILE_TABLES; id++) KERF_TRY(read_table(out, id, root, err));
    return KERF_OK;
}

kerf_status kerf_report_read(kerf_profile *out, const char *path, kerf_error *err) {
    const kerf_json *root = NULL;
    kerf_json_doc doc = {0};
    kerf_status status = kerf_json_read(&root, &doc, path, KERF_REPORT_SIZE_LIMIT, err);
    if (status == KERF_OK) status = kerf_error_within(read_root(out, root, err), path, err);
    kerf_json_doc_free(&doc);
    return status;
}
