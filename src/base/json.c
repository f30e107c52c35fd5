#include "base/json.h"

#include <string.h>
#include <strings.h>
#include <utf8proc.h>
#include <yajl/yajl_parse.h>

#include "base/file.h"

enum { SIZE_LIMIT = 64 << 20 };

static size_t line_at(const char *text, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < offset; i++) line += text[i] == '\n';
    return line;
}

/* json-c's own check lets through surrogates and overlong forms. */
static kerf_status check_utf8(const char *text, size_t size, const char *name, kerf_error *err) {
    for (size_t at = 0; at < size;) {
        int32_t code = 0;
        const uint8_t *next = (const uint8_t *)text + at;
        const ptrdiff_t used = *next < 0x80 ? 1 : utf8proc_iterate(next, (ptrdiff_t)(size - at), &code);
        if (used < 0)
            return kerf_fail(err, KERF_E_FORMAT, "%s:%zu: not valid JSON: not UTF-8", name, line_at(text, at));
        at += (size_t)used;
    }
    return KERF_OK;
}

kerf_status kerf_json_check_tally(const kerf_json_tally *tally, kerf_error *err) {
    if (tally->objects > KERF_JSON_OBJECT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "more than the limit of %d JSON objects", KERF_JSON_OBJECT_LIMIT);
    if (tally->values > KERF_JSON_VALUE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "more than the limit of %d JSON values", KERF_JSON_VALUE_LIMIT);
    return KERF_OK;
}

kerf_status kerf_json_count(kerf_json_tally *tally, const char *text, size_t size, const char *name, kerf_error *err) {
    kerf_json_tally sum = *tally;
    for (size_t i = 0; i < size && sum.values <= KERF_JSON_VALUE_LIMIT; i++) {
        /* json-c takes a key in single quotes, which would hide from this count where strings end. */
        if (text[i] == '\'')
            return kerf_fail(err, KERF_E_FORMAT, "%s:%zu: not valid JSON: a single quote", name, line_at(text, i));
        sum.objects += text[i] == '{';
        sum.values += text[i] == '{' || text[i] == '[' || text[i] == ',';
        if (text[i] == '"')
            for (i++; i < size && text[i] != '"'; i++) i += text[i] == '\\';
    }
    *tally = sum;
    return kerf_error_within(kerf_json_check_tally(tally, err), name, err);
}

kerf_status kerf_json_parse(json_object **out, const char *text, size_t size, const char *name, kerf_error *err) {
    *out = NULL;
    if (size > SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: larger than the limit of %d bytes", name, SIZE_LIMIT);
    size_t start = 0;
    KERF_TRY(kerf_text_start(&start, text, size, name, err));
    if (start) text += start, size -= start;
    KERF_TRY(kerf_json_count(&(kerf_json_tally){0}, text, size, name, err));
    KERF_TRY(check_utf8(text, size, name, err));
    json_tokener *tokener = json_tokener_new_ex(KERF_JSON_DEPTH_LIMIT);
    if (!tokener) return kerf_fail_memory(err);
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *value = json_tokener_parse_ex(tokener, text, (int)size);
    const size_t end = json_tokener_get_parse_end(tokener);
    /* A bare number or literal has no end until the tokener sees a NUL. */
    if (json_tokener_get_error(tokener) == json_tokener_continue) value = json_tokener_parse_ex(tokener, "", 1);
    enum json_tokener_error cause = json_tokener_get_error(tokener);
    json_tokener_free(tokener);
    if (cause == json_tokener_success && end < size) cause = json_tokener_error_parse_unexpected;
    if (cause == json_tokener_success) {
        *out = value;
        return KERF_OK;
    }
    json_object_put(value);
    if (cause == json_tokener_error_depth)
        return kerf_fail(err, KERF_E_LIMIT, "%s: nested deeper than the limit of %d", name, KERF_JSON_DEPTH_LIMIT);
    const size_t line = line_at(text, KERF_MIN(end, size));
    if (cause == json_tokener_error_parse_unexpected && end < size && text[end] > ' ' && text[end] <= '~')
        return kerf_fail(err, KERF_E_FORMAT, "%s:%zu: not valid JSON: unexpected '%c'", name, line, text[end]);
    return kerf_fail(err, KERF_E_FORMAT, "%s:%zu: not valid JSON: %s", name, line, json_tokener_error_desc(cause));
}

static kerf_status check_grammar(const char *text, size_t size, const char *name, kerf_error *err) {
    yajl_handle parser = yajl_alloc(NULL, NULL, NULL);
    if (!parser) return kerf_fail_memory(err);
    const bool reads = yajl_parse(parser, (const uint8_t *)text, size) == yajl_status_ok;
    const size_t end = KERF_MIN(yajl_get_bytes_consumed(parser), size);
    const bool is_whole = reads && yajl_complete_parse(parser) == yajl_status_ok;
    yajl_free(parser);
    if (is_whole) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s:%zu: not valid JSON: a malformed number or string", name,
                     line_at(text, end));
}

kerf_status kerf_json_parse_strict(json_object **out, const char *text, size_t size, const char *name,
                                   kerf_error *err) {
    KERF_TRY(kerf_json_parse(out, text, size, name, err));
    size_t start = 0;
    kerf_status status = kerf_text_start(&start, text, size, name, err);
    if (status == KERF_OK) status = check_grammar(text + start, size - start, name, err);
    if (status == KERF_OK) return status;
    json_object_put(*out);
    *out = NULL;
    return status;
}

kerf_status kerf_json_read(json_object **out, const char *path, size_t limit, kerf_error *err) {
    *out = NULL;
    kerf_buffer text;
    KERF_TRY(kerf_file_read_text(&text, path, limit, err));
    const kerf_status status = kerf_json_parse(out, text.data, text.size, path, err);
    kerf_buffer_free(&text);
    if (status != KERF_OK || json_object_is_type(*out, json_type_object)) return status;
    json_object_put(*out);
    *out = NULL;
    return kerf_fail(err, KERF_E_FORMAT, "%s: expected a JSON object", path);
}

json_object *kerf_json_get(const json_object *object, const char *key) {
    json_object *member = NULL;
    return json_object_object_get_ex(object, key, &member) ? member : NULL;
}

const char *kerf_json_string(const json_object *object, const char *key) {
    json_object *member = kerf_json_get(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : NULL;
}

static bool is_respelling(const char *given, const char *key) {
    given += strspn(given, " ");
    for (; *key; key++) {
        if (*key == '_' && *given >= 'A' && *given <= 'Z') continue;
        if (*key == '_' ? !*given || !strchr("_- ", *given) : strncasecmp(given, key, 1) != 0) return false;
        given++;
    }
    return !given[strspn(given, " ")];
}

kerf_status kerf_json_check_spelling(const json_object *object, const char *key, kerf_error *err) {
    if (!json_object_is_type(object, json_type_object) || kerf_json_get(object, key)) return KERF_OK;
    json_object_object_foreach(object, given, value) {
        if (value && is_respelling(given, key))
            return kerf_fail(err, KERF_E_FORMAT, "the key '%.80s' must be spelled '%s'", given, key);
    }
    return KERF_OK;
}

bool kerf_json_is_number(const json_object *value) {
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
}
