/* Between JSON values and their text. */
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/formats/json.h"
#include "base/os/file.h"

kerf_status kerf_json_build(void *builder, kerf_json_type event, const char *text, size_t size, kerf_error *err) {
    kerf_json_builder *b = builder;
    kerf_json_doc *doc = b->doc;
    if (event == KERF_JSON_END) return b->depth--, KERF_OK;
    if (event == KERF_JSON_KEY) {
        if (memchr(text, 0, size)) return kerf_fail(err, KERF_E_FORMAT, "a key has a NUL");
        b->key = kerf_arena_text(&doc->arena, text, size);
        return b->key ? KERF_OK : kerf_fail_memory(err);
    }
    if (++doc->parsed > KERF_JSON_VALUE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "more than the limit of %d JSON values", KERF_JSON_VALUE_LIMIT);
    kerf_json *value = event == KERF_JSON_NULL     ? NULL
                       : event == KERF_JSON_ARRAY  ? kerf_json_new_array(doc)
                       : event == KERF_JSON_OBJECT ? kerf_json_new_object(doc)
                                                   : kerf_json_new_scalar(doc, event, text, size);
    kerf_json *parent = b->depth ? b->open[b->depth - 1] : NULL;
    if (!parent)
        b->root = value;
    else if (parent->type == KERF_JSON_ARRAY)
        kerf_json_push(doc, parent, value);
    else
        kerf_json_put(doc, parent, b->key, value);
    if (kerf_json_is_container(value)) b->open[b->depth++] = value;
    return kerf_json_doc_status(doc, err);
}

static kerf_status build_strictly(void *builder, kerf_json_type event, const char *text, size_t size, kerf_error *err) {
    if (event == KERF_JSON_REAL && text[*text == '-'] > '9')
        return kerf_fail(err, KERF_E_FORMAT, "not valid JSON: %.*s is no number", (int)KERF_MIN(size, 16), text);
    return kerf_json_build(builder, event, text, size, err);
}

static kerf_status parse(const kerf_json **out, kerf_json_doc *doc, const char *text, size_t size, const char *name,
                         kerf_json_visitor build, kerf_error *err) {
    *out = NULL;
    if (size > KERF_JSON_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: larger than the limit of %d bytes", name, KERF_JSON_SIZE_LIMIT);
    kerf_json_builder builder = {.doc = doc};
    KERF_TRY(kerf_json_scan(text, size, name, build, &builder, err));
    *out = builder.root;
    return KERF_OK;
}

kerf_status kerf_json_parse(const kerf_json **out, kerf_json_doc *doc, const char *text, size_t size, const char *name,
                            kerf_error *err) {
    return parse(out, doc, text, size, name, kerf_json_build, err);
}

kerf_status kerf_json_parse_strict(const kerf_json **out, kerf_json_doc *doc, const char *text, size_t size,
                                   const char *name, kerf_error *err) {
    return parse(out, doc, text, size, name, build_strictly, err);
}

kerf_status kerf_json_read(const kerf_json **out, kerf_json_doc *doc, const char *path, size_t limit, kerf_error *err) {
    *out = NULL;
    kerf_buffer text;
    KERF_TRY(kerf_file_read_text(&text, path, limit, err));
    const kerf_status status = kerf_json_parse(out, doc, text.data, text.size, path, err);
    kerf_buffer_free(&text);
    if (status != KERF_OK || kerf_json_is(*out, KERF_JSON_OBJECT)) return status;
    *out = NULL;
    return kerf_fail(err, KERF_E_FORMAT, "%s: expected a JSON object", path);
}

void kerf_json_escape(kerf_buffer *out, const char *text, size_t size) {
    static const char special[] = "\"\\\n\r\t\b\f", letters[] = "\"\\nrtbf";
    const uint8_t *bytes = (const uint8_t *)text;
    size_t plain = 0; /* where the bytes that are not yet written start */
    for (size_t at = 0; at < size;) {
        int32_t code = bytes[at];
        const ptrdiff_t used = code < 0x80 ? 1 : utf8proc_iterate(bytes + at, (ptrdiff_t)(size - at), &code);
        if (used > 0 && code >= ' ' && code != '"' && code != '\\') {
            at += (size_t)used;
            continue;
        }
        kerf_buffer_append(out, text + plain, at - plain);
        const char *found = memchr(special, bytes[at], sizeof special - 1);
        if (used < 0)
            kerf_buffer_puts(out, "\xef\xbf\xbd");
        else if (found)
            kerf_buffer_append(out, (char[]){'\\', letters[found - special]}, 2);
        else
            kerf_buffer_printf(out, "\\u%04x", (unsigned)code);
        plain = ++at;
    }
    if (size) kerf_buffer_append(out, text + plain, size - plain);
}

void kerf_json_write_string(kerf_buffer *out, kerf_str text) {
    kerf_buffer_puts(out, "\"");
    kerf_json_escape(out, text.data, text.size);
    kerf_buffer_puts(out, "\"");
}

static void write_value(kerf_buffer *out, const kerf_json *value, bool as_python) {
    if (kerf_json_is(value, KERF_JSON_STRING)) {
        kerf_json_write_string(out, kerf_json_str(value));
    } else if (as_python && (!value || value->type == KERF_JSON_BOOLEAN)) {
        kerf_buffer_puts(out, !value ? "None" : kerf_json_is_true(value) ? "True" : "False");
    } else if (!kerf_json_is_container(value)) {
        kerf_buffer_puts(out, value ? value->text : "null");
    } else {
        const bool is_object = value->type == KERF_JSON_OBJECT;
        kerf_buffer_puts(out, is_object ? "{" : "[");
        for (size_t i = 0; i < value->size; i++) {
            if (i) kerf_buffer_puts(out, ",");
            if (is_object) kerf_json_write_string(out, kerf_str_of(value->members[i].key));
            if (is_object) kerf_buffer_puts(out, ":");
            write_value(out, value->members[i].value, as_python);
        }
        kerf_buffer_puts(out, is_object ? "}" : "]");
    }
}

void kerf_json_write(kerf_buffer *out, const kerf_json *value) { write_value(out, value, false); }
void kerf_json_write_python(kerf_buffer *out, const kerf_json *value) { write_value(out, value, true); }

kerf_json_excerpt kerf_json_show(const kerf_json *value) {
    kerf_buffer text = {0};
    kerf_json_write(&text, value);
    kerf_json_excerpt shown;
    snprintf(shown.text, sizeof shown.text, "%s", text.failed ? "its value" : text.data);
    kerf_buffer_free(&text);
    return shown;
}
