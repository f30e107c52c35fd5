/* An envelope: a tool call as one JSON object, in any of the ways that models name and order its members. */
#include "text/reply/splitter.h"

static const char *const name_keys[] = {"name", "tool_name", "function", "tool", NULL};
static const char *const argument_keys[] = {"arguments", "parameters", "args", "input", NULL};
static const char *const label_keys[] = {"type", "id", "tool_call_id", NULL};

static const kerf_json_member *first_of(const kerf_json *object, const char *const *keys) {
    while (*keys && !kerf_json_find(object, *keys)) keys++;
    return *keys ? kerf_json_find(object, *keys) : NULL;
}

static const kerf_json *parse(kerf_json_doc *doc, kerf_str text) {
    const kerf_json *value = NULL;
    const kerf_status status = kerf_json_parse_strict(&value, doc, text.data, text.size, "", NULL);
    doc->failed |= status == KERF_E_MEMORY;
    return status == KERF_OK ? value : NULL;
}

/* Writes JSON with the same spacing as literal.c. */
static void put(kerf_buffer *out, const kerf_json *value) {
    kerf_buffer text = {0};
    kerf_json_write(&text, value);
    kerf_literal literal;
    kerf_literal_begin(&literal, KERF_LITERAL_VALUE);
    for (size_t i = 0; i < text.size; i++) kerf_literal_read(&literal, text.data[i], out);
    out->failed |= text.failed;
    kerf_buffer_free(&text);
}

kerf_str kerf_envelope_read(kerf_buffer *arguments, kerf_json_doc *doc, kerf_str json, bool is_marked) {
    const kerf_str none = {"", 0};
    const kerf_json *object = parse(doc, json), *function = kerf_json_get(object, "function");
    if (kerf_json_is(function, KERF_JSON_OBJECT)) object = function;
    const kerf_json_member *name = first_of(object, name_keys), *given = first_of(object, argument_keys);
    if (!name || kerf_json_size(name->value) == 0) return none;

    const kerf_json *rest = kerf_json_without(doc, object, name->key), *value = given ? given->value : NULL;
    if (given) rest = kerf_json_without(doc, rest, given->key);
    const kerf_json *others = rest;
    for (const char *const *key = label_keys; *key; key++) others = kerf_json_without(doc, others, *key);
    if (kerf_json_size(value) > 0) {
        value = parse(doc, kerf_json_str(value));
        if (!value) return none;
    } else if (is_marked && !given && kerf_json_count(others) > 0) {
        value = rest; /* the arguments stand beside the name */
        others = NULL;
    } else if (is_marked && (!value || kerf_json_is(value, KERF_JSON_STRING))) {
        value = kerf_json_new_object(doc);
    }
    if (!kerf_json_is(value, KERF_JSON_OBJECT) || kerf_json_count(others) > 0) return none;
    put(arguments, value);
    return kerf_json_str(name->value);
}
