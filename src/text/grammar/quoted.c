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

static kerf_spot members(kerf_compiler *c, const kerf_json *object, kerf_spot next) {
    for (size_t i = kerf_json_count(object); i-- > 0;) {
        next = kerf_compile_quoted_key(c, object->members[i].key,
                                       kerf_compile_quoted_value(c, kerf_json_at(object, i), next));
        if (i > 0) next = kerf_grammar_pattern(c->g, ",", next);
    }
    return next;
}

static kerf_spot items(kerf_compiler *c, const kerf_json *array, kerf_spot next) {
    for (size_t i = kerf_json_count(array); i-- > 0;) {
        next = kerf_compile_quoted_value(c, kerf_json_at(array, i), next);
        if (i > 0) next = kerf_grammar_pattern(c->g, ",", next);
    }
    return next;
}

kerf_spot kerf_compile_quoted_value(kerf_compiler *c, const kerf_json *value, kerf_spot next) {
    kerf_grammar *g = c->g;
    switch (kerf_json_type_of(value)) {
    case KERF_JSON_STRING: return quoted(c, (kerf_slice){kerf_json_text(value), kerf_json_size(value)}, next);
    case KERF_JSON_OBJECT: return kerf_grammar_markup(g, "{", members(c, value, kerf_grammar_markup(g, "}", next)));
    case KERF_JSON_ARRAY: return kerf_grammar_markup(g, "[", items(c, value, kerf_grammar_markup(g, "]", next)));
    default: return kerf_grammar_bytes(g, kerf_compiler_json(c, value), next);
    }
}
