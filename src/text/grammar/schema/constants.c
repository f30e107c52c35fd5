/* Constants and keys, in each style. They have no white space. */
#include "text/grammar/schema/compiler.h"

/* A constant as JSON or as a Python literal, in the arena. */
static kerf_str text_of(kerf_compiler *c, const kerf_json *value) {
    kerf_buffer text = {0};
    (c->source->python ? kerf_json_write_python : kerf_json_write)(&text, value);
    if (text.failed) kerf_grammar_fail_memory(c->g);
    char *copy = kerf_compiler_alloc(c, text.size, 1);
    const kerf_str kept = copy ? (kerf_str){memcpy(copy, text.data, text.size), text.size} : kerf_str_of("\"\"");
    kerf_buffer_free(&text);
    return kept;
}

/* Checks that a text can be written with no escapes: it must not contain `mark`, which ends it. */
static kerf_str unescaped(kerf_compiler *c, kerf_str text, const char *mark) {
    if (*mark && memmem(text.data, text.size, mark, strlen(mark)))
        kerf_grammar_fail(c->g, KERF_E_UNSUPPORTED, "'%.*s' cannot be written in this form of call, since it has '%s'",
                          KERF_STR_SHOWN(text), mark);
    return text;
}

static kerf_node_id quoted_text(kerf_compiler *c, kerf_str text, kerf_node_id next) {
    const char *quote = c->source->quote;
    next = kerf_grammar_bytes(c->g, unescaped(c, text, quote), kerf_grammar_markup(c->g, quote, next));
    return kerf_grammar_markup(c->g, quote, next);
}

kerf_node_id kerf_key_end(kerf_compiler *c, kerf_value_style style, kerf_node_id next) {
    if (style == KERF_AS_ARGUMENTS)
        return c->source->tags ? kerf_grammar_call(c->g, c->source->tags->key_end, next)
                               : kerf_grammar_byte_regex(c->g, "=", next);
    return c->source->quote ? kerf_grammar_byte_regex(c->g, ":", next) : kerf_grammar_punctuation(c->g, ':', next);
}

kerf_node_id kerf_spelled_key(kerf_compiler *c, const char *key, kerf_value_style style, kerf_node_id next) {
    next = kerf_key_end(c, style, next);
    if (style == KERF_AS_ARGUMENTS) return kerf_grammar_bytes(c->g, kerf_str_of(key), next);
    if (c->source->quote) {
        const bool is_bare = *key && !strpbrk(key, " \t\r\n:,{}[]\"'<");
        return is_bare ? kerf_grammar_bytes(c->g, kerf_str_of(key), next) : quoted_text(c, kerf_str_of(key), next);
    }
    const kerf_str text = text_of(c, &(kerf_json){KERF_JSON_STRING, .size = (uint32_t)strlen(key), .text = key});
    return kerf_grammar_bytes(c->g, kerf_str_cut(text, 1, text.size), next);
}

static kerf_node_id quoted_value(kerf_compiler *c, const kerf_json *value, kerf_node_id next) {
    if (kerf_json_is(value, KERF_JSON_STRING)) return quoted_text(c, kerf_json_str(value), next);
    if (!kerf_json_is_container(value)) return kerf_grammar_bytes(c->g, text_of(c, value), next);
    const bool is_object = kerf_json_is(value, KERF_JSON_OBJECT);
    next = kerf_grammar_markup(c->g, is_object ? "}" : "]", next);
    for (size_t i = kerf_json_count(value); i-- > 0;) {
        next = quoted_value(c, kerf_json_at(value, i), next);
        if (is_object) next = kerf_spelled_key(c, value->members[i].key, KERF_AS_VALUE, next);
        if (i > 0) next = kerf_grammar_byte_regex(c->g, ",", next);
    }
    return kerf_grammar_markup(c->g, is_object ? "{" : "[", next);
}

kerf_node_id kerf_compile_constants(kerf_compiler *c, const kerf_json *values, kerf_value_style style) {
    kerf_grammar *g = c->g;
    if (style == KERF_AS_ARGUMENTS && kerf_json_count(values) > 0)
        return kerf_grammar_fail(g, KERF_E_UNSUPPORTED,
                                 "'const' and 'enum' cannot stand for all of a tool's arguments");
    kerf_word *words = kerf_compiler_alloc(c, kerf_json_count(values), sizeof *words);
    if (!words) return KERF_DEAD;
    const char *quote = c->source->quote, *mark = style == KERF_AS_BARE ? c->source->tags->excluded : quote;
    const kerf_node_id after_word = kerf_grammar_markup(g, quote ? quote : "", KERF_RETURN);
    kerf_node_id others = KERF_DEAD;
    size_t count = 0;
    for (size_t i = 0; i < kerf_json_count(values) && kerf_compiler_ok(c); i++) {
        const kerf_json *value = kerf_json_at(values, i);
        kerf_compiler_spend(c, kerf_json_size(value) / 8);
        if (mark && kerf_json_is(value, KERF_JSON_STRING))
            words[count++] = (kerf_word){unescaped(c, kerf_json_str(value), mark), after_word};
        else if (quote)
            others = kerf_grammar_either(g, quoted_value(c, value, KERF_RETURN), others);
        else
            words[count++] = (kerf_word){text_of(c, value), after_word};
    }
    return kerf_grammar_either(g, kerf_grammar_markup(g, quote ? quote : "", kerf_grammar_words(g, words, count)),
                               others);
}
