/* Keys and constants where strings stand between marks. A text that holds the mark cannot be written. */
#include "text/grammar/compiler.h"

static kerf_spot quoted(kerf_compiler *c, kerf_slice text, kerf_spot next) {
    const char *quote = c->source->quote;
    if (memmem(text.data, text.size, quote, strlen(quote))) return KERF_DEAD;
    return kerf_grammar_markup(c->g, quote, kerf_grammar_bytes(c->g, text, kerf_grammar_markup(c->g, quote, next)));
}

kerf_spot kerf_compile_quoted_key(kerf_compiler *c, const char *key, kerf_spot next) {
    next = kerf_grammar_pattern(c->g, ":", next);
    const bool is_bare = *key && !strpbrk(key, " \t\r\n:,{}[]\"'<");
    return is_bare ? kerf_grammar_bytes(c->g, kerf_slice_of(key), next) : quoted(c, kerf_slice_of(key), next);
}

static kerf_spot members(kerf_compiler *c, json_object *object, kerf_spot next) {
    for (struct lh_entry *member = json_object_get_object(object)->tail; member; member = member->prev) {
        next = kerf_compile_quoted_key(c, lh_entry_k(member), kerf_compile_quoted_value(c, lh_entry_v(member), next));
        if (member->prev) next = kerf_grammar_pattern(c->g, ",", next);
    }
    return next;
}

static kerf_spot items(kerf_compiler *c, json_object *array, kerf_spot next) {
    for (size_t i = json_object_array_length(array); i-- > 0;) {
        next = kerf_compile_quoted_value(c, json_object_array_get_idx(array, i), next);
        if (i > 0) next = kerf_grammar_pattern(c->g, ",", next);
    }
    return next;
}

kerf_spot kerf_compile_quoted_value(kerf_compiler *c, json_object *value, kerf_spot next) {
    kerf_grammar *g = c->g;
    switch (json_object_get_type(value)) {
    case json_type_string:
        return quoted(c, (kerf_slice){json_object_get_string(value), (size_t)json_object_get_string_len(value)}, next);
    case json_type_object: return kerf_grammar_markup(g, "{", members(c, value, kerf_grammar_markup(g, "}", next)));
    case json_type_array: return kerf_grammar_markup(g, "[", items(c, value, kerf_grammar_markup(g, "]", next)));
    default: return kerf_grammar_bytes(g, kerf_compiler_json(c, value), next);
    }
}
