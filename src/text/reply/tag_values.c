#include "text/reply/tag_values.h"

void kerf_tag_values_begin(kerf_tag_values *t, const kerf_reply_spec *spec, const kerf_tool *tool) {
    *t = (kerf_tag_values){.spec = spec,
                           .tool = tool,
                           .levels = {{.schema = tool ? tool->parameters : NULL}},
                           .depth = 1,
                           .value = t->value};
}

static bool has_type(kerf_str json, unsigned types, kerf_buffer *out) {
    const kerf_json *value = NULL;
    kerf_json_doc doc = {0};
    const kerf_status status = kerf_json_parse_strict(&value, &doc, json.data, json.size, "", NULL);
    const bool fits = status == KERF_OK && kerf_type_of(value) & types;
    out->failed |= status == KERF_E_MEMORY;
    kerf_json_doc_free(&doc);
    return fits;
}

/* Puts the text only if it is a literal other than a string. Templates print values as Python does, and models copy
   them. Where a string is allowed too, the literal must have one of `types`, and an array or an object must be JSON. */
static bool put_literal(kerf_str text, unsigned types, kerf_buffer *out) {
    kerf_buffer json = {0};
    kerf_literal literal;
    kerf_literal_begin(&literal, KERF_LITERAL_VALUE);
    for (size_t i = 0; i < text.size; i++) kerf_literal_read(&literal, text.data[i], &json);
    bool fits = kerf_literal_end(&literal, false, &json) && !json.failed && json.data[0] != '"';
    if (fits && types & KERF_TYPE_STRING)
        fits = has_type(kerf_is_among(json.data[0], "[{") ? text : kerf_str_in(&json), types, out);
    if (fits) kerf_buffer_append(out, json.data, json.size);
    out->failed |= json.failed;
    kerf_buffer_free(&json);
    return fits;
}

static void end_value(kerf_tag_values *t, kerf_buffer *out) {
    const kerf_str text = kerf_str_in(&t->value);
    if (t->types == KERF_TYPE_STRING)
        kerf_buffer_puts(out, t->has_begun ? "\"" : "\"\"");
    else if (text.size == 0 && !(t->types & KERF_TYPE_STRING) && t->spec->dialect->layout == KERF_LAYOUT_NESTED)
        kerf_buffer_puts(out, t->types & KERF_TYPE_ARRAY ? "[]" : t->types & KERF_TYPE_OBJECT ? "{}" : "null");
    else if (kerf_tool_lists(t->tool, t->levels[t->depth].schema, text) ||
             !put_literal(kerf_trimmed(text), t->types, out))
        kerf_json_write_string(out, text);
    t->in_value = false;
}

void kerf_tag_values_cut(kerf_tag_values *t, kerf_buffer *out) {
    if (t->in_value && t->value.size > 0) kerf_json_write_string(out, kerf_str_in(&t->value));
    t->in_value = false;
}

static unsigned types_of(const kerf_tag_values *t, const kerf_json *schema, kerf_str stated) {
    const unsigned types = t->tool && schema ? kerf_schema_types(t->tool->parameters, schema) : KERF_TYPE_ANY;
    /* Masks do not tie the stated type to the value. */
    const bool is_string = t->spec->enforces == KERF_ENFORCE_NOTHING && stated.size > 0 &&
                           kerf_str_is(stated, t->spec->dialect->types.items[0]);
    return is_string && types & KERF_TYPE_STRING ? KERF_TYPE_STRING : types;
}

/* The current value turns out to hold tags. Those of an array are named "item". */
static void open_container(kerf_tag_values *t, kerf_str key, kerf_buffer *out) {
    const bool is_array = t->types & KERF_TYPE_ARRAY && kerf_str_is(key, "item");
    t->levels[t->depth++].is_array = is_array;
    t->has_members = false;
    kerf_buffer_puts(out, is_array ? "[" : "{");
}

static void begin_value(kerf_tag_values *t, kerf_reply_piece key, kerf_buffer *out) {
    const kerf_str name = kerf_trimmed(key.name);
    if (t->in_value && t->spec->dialect->layout == KERF_LAYOUT_NESTED)
        open_container(t, name, out);
    else if (t->in_value)
        end_value(t, out);
    const bool is_item = t->levels[t->depth - 1].is_array;
    if (t->has_members) kerf_buffer_puts(out, ", ");
    if (!is_item) kerf_json_write_string(out, name), kerf_buffer_puts(out, ": ");
    const kerf_json *schema =
        kerf_tool_child(t->tool, t->levels[t->depth - 1].schema, is_item ? kerf_str_of("") : name);
    t->levels[t->depth].schema = schema;
    t->types = types_of(t, schema, key.type);
    t->has_members = t->in_value = true;
    t->has_begun = false;
    kerf_buffer_clear(&t->value);
}

static void read_value(kerf_tag_values *t, char byte, kerf_buffer *out) {
    if (t->types == KERF_TYPE_STRING && !t->has_begun) kerf_buffer_puts(out, "\"");
    if (t->types == KERF_TYPE_STRING)
        kerf_literal_escape(out, byte);
    else
        kerf_buffer_append(&t->value, &byte, 1);
    t->has_begun = true;
}

static void close_container(kerf_tag_values *t, kerf_buffer *out) {
    kerf_buffer_puts(out, t->levels[--t->depth].is_array ? "]" : "}");
}

void kerf_tag_values_read(kerf_tag_values *t, kerf_reply_piece piece, kerf_str text, kerf_buffer *out) {
    switch (piece.kind) {
    case KERF_PIECE_KEY: begin_value(t, piece, out); break;
    case KERF_PIECE_VALUE: read_value(t, text.data[0], out); break;
    case KERF_PIECE_VALUE_CLOSE: (t->in_value ? end_value : close_container)(t, out); break;
    case KERF_PIECE_CLOSE:
        if (t->in_value) end_value(t, out);
        close_container(t, out);
        break;
    case KERF_PIECE_CONTENT: kerf_tag_values_cut(t, out); break;
    default: break;
    }
}
