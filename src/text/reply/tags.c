/* Arguments in tags. A value is bare text between two line breaks, so only the tool's schema can say what type it has.
 */
#include <stdio.h>

#include "text/reply/splitter.h"

enum { REFERENCE_WORK_LIMIT = 1024 };

static void put(kerf_splitter *s, const char *json) { kerf_split_emit(s, KERF_PART_ARGUMENTS, kerf_slice_of(json)); }

static void put_escaped(kerf_splitter *s, kerf_slice text) {
    for (size_t i = 0; i < text.size; i++) {
        const char byte = text.data[i];
        char json[8] = {byte};
        if (byte == '"' || byte == '\\' || byte == '\n')
            snprintf(json, sizeof json, "\\%c", byte == '\n' ? 'n' : byte);
        else if ((uint8_t)byte < ' ')
            snprintf(json, sizeof json, "\\u%04x", byte);
        put(s, json);
    }
}

static void put_string(kerf_splitter *s, kerf_slice text) {
    put(s, "\"");
    put_escaped(s, text);
    put(s, "\"");
}

static unsigned types_of_key(const kerf_splitter *s, const char *key) {
    const kerf_tool *tool = kerf_shape_tool(s->shape, kerf_slice_in(&s->name).data);
    if (!tool) return KERF_TYPE_ANY;
    long budget = REFERENCE_WORK_LIMIT;
    const json_object *object = kerf_schema_follow(tool->parameters, tool->parameters, &budget);
    json_object *schema = kerf_json_get(kerf_json_get(object, "properties"), key);
    return kerf_schema_types(tool->parameters, schema ? schema : kerf_json_get(object, "additionalProperties"));
}

void kerf_tags_begin_value(kerf_splitter *s) {
    kerf_call_progress *call = &s->call;
    put(s, call->wrote_arguments ? ", " : "{");
    put_string(s, kerf_slice_in(&s->word));
    call->value_types = types_of_key(s, kerf_slice_in(&s->word).data);
    put(s, call->value_types == KERF_TYPE_STRING ? ": \"" : ": ");
    call->wrote_arguments = true;
    call->value_begun = false;
    kerf_buffer_clear(&s->word);
    s->state = KERF_IN_VALUE;
}

/* What can only be a string is given as it comes, but for a line break that may be its last. */
void kerf_tags_read_value(kerf_splitter *s, char byte) {
    const bool is_first = !s->call.value_begun, streams = s->call.value_types == KERF_TYPE_STRING;
    s->call.value_begun = true;
    if (streams) {
        put_escaped(s, kerf_slice_in(&s->word));
        kerf_buffer_clear(&s->word);
    }
    if (streams && byte != '\n')
        put_escaped(s, (kerf_slice){&byte, 1});
    else if (!is_first || byte != '\n')
        kerf_buffer_append(&s->word, &byte, 1);
}

/* Templates print an earlier call's values as Python does, and models copy them. */
static kerf_slice from_python(kerf_slice text) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < KERF_COUNT(words); i++)
        if (kerf_slice_equal(text, kerf_slice_of(words[i][0]))) return kerf_slice_of(words[i][1]);
    return text;
}

/* json-c also takes 007, 1. and keys in single quotes. */
static bool looks_like_json(kerf_slice text, unsigned type) {
    const size_t sign = text.data[0] == '-';
    if (type == KERF_TYPE_OBJECT) return text.data[1 + strspn(text.data + 1, " \t\r\n")] != '\'';
    if (!(type & KERF_TYPE_NUMBER)) return true;
    if (text.size > sign + 1 && text.data[sign] == '0' && !strchr(".eE", text.data[sign + 1])) return false;
    for (size_t i = 0; i < text.size; i++)
        if (strchr("-+.", text.data[i]) && (i + 1 == text.size || text.data[i + 1] < '0' || text.data[i + 1] > '9'))
            return false;
    return true;
}

static bool put_typed(kerf_splitter *s, kerf_slice text) {
    while (text.size > 0 && kerf_is_blank(text.data[text.size - 1])) text.size--;
    while (text.size > 0 && kerf_is_blank(text.data[0])) text = kerf_slice_cut(text, 1, text.size);
    text = from_python(text);
    json_object *value = NULL;
    const kerf_status status = kerf_json_parse(&value, text.data, text.size, "", NULL);
    const unsigned type = status == KERF_OK ? kerf_type_of(value) & ~KERF_TYPE_STRING : 0;
    json_object_put(value);
    s->failed |= status == KERF_E_MEMORY;
    const bool fits = type && looks_like_json(text, type) &&
                      (type & s->call.value_types || !(s->call.value_types & KERF_TYPE_STRING));
    if (fits) kerf_split_emit(s, KERF_PART_ARGUMENTS, text);
    return fits;
}

void kerf_tags_end_value(kerf_splitter *s) {
    kerf_slice text = kerf_slice_in(&s->word);
    text.size -= text.size > 0 && text.data[text.size - 1] == '\n';
    if (s->call.value_types == KERF_TYPE_STRING)
        put(s, "\"");
    else if (!put_typed(s, text))
        put_string(s, text);
    s->state = KERF_BETWEEN_TAGS;
}
