/* Builds the grammar of a whole reply or of its tool calls, in one dialect. */
#include <stdio.h>
#include <stdlib.h>

#include "text/reply/mark.h"
#include "text/reply/spec.h"

enum { TEXT_LIMIT = 128 }; /* bytes of a pattern between two wildcards */

typedef struct {
    char text[TEXT_LIMIT];
} mark_text;

static mark_text text_of(kerf_str text) {
    mark_text copy = {{0}};
    memcpy(copy.text, text.data, KERF_MIN(text.size, TEXT_LIMIT - 1));
    return copy;
}

/* The text before a pattern's first wildcard. `*pattern` moves past that wildcard. */
static kerf_str next_text(kerf_wildcard *wildcard, const char **pattern) {
    kerf_str text = {*pattern, 0};
    while ((*wildcard = kerf_wildcard_take(pattern)) == KERF_WILDCARD_NONE && **pattern) ++*pattern, text.size++;
    return text;
}

static kerf_node_id write_text(kerf_grammar *g, const kerf_dialect *dialect, kerf_str text, kerf_node_id next) {
    const char *line_end = dialect->has_optional_breaks ? memchr(text.data, '\n', text.size) : NULL;
    const size_t size = line_end ? (size_t)(line_end - text.data) : text.size;
    if (line_end)
        next = kerf_grammar_byte_regex(g, "\n?", write_text(g, dialect, kerf_str_cut(text, size + 1, text.size), next));
    return kerf_grammar_markup(g, text_of(kerf_str_cut(text, 0, size)).text, next);
}

/* A pattern is written in two halves, around its first name or key. */
typedef enum { WHOLE, FIRST_HALF } extent;

static const char *second_half(const char *pattern) {
    kerf_wildcard wildcard = KERF_WILDCARD_NONE;
    do next_text(&wildcard, &pattern);
    while (*pattern && wildcard > KERF_WILDCARD_KEY);
    return pattern;
}

static kerf_node_id spell(kerf_grammar *g, const kerf_dialect *dialect, const char *pattern, extent how_far,
                          kerf_str name, kerf_node_id next) {
    kerf_wildcard wildcard = KERF_WILDCARD_NONE;
    const kerf_str text = next_text(&wildcard, &pattern);
    const bool ends = wildcard >= KERF_WILDCARD_LOOKAHEAD || (how_far == FIRST_HALF && wildcard <= KERF_WILDCARD_KEY);
    if (!ends) {
        const kerf_node_id rest = next = spell(g, dialect, pattern, how_far, name, next);
        if (wildcard <= KERF_WILDCARD_KEY) next = kerf_grammar_bytes(g, name, rest);
        if (wildcard == KERF_WILDCARD_ID) next = kerf_grammar_byte_regex(g, "[-0-9A-Z_a-z]{1,40}", rest);
        if (wildcard == KERF_WILDCARD_NUMBER) next = kerf_grammar_byte_regex(g, "[0-9]{1,4}", rest);
        for (size_t i = 0; wildcard == KERF_WILDCARD_TYPE && i < dialect->types.count; i++)
            next = kerf_grammar_either(g, kerf_grammar_markup(g, dialect->types.items[i], rest), i ? next : KERF_DEAD);
    }
    return write_text(g, dialect, text, next);
}

static kerf_node_id mark(kerf_reply_spec *spec, kerf_mark which, kerf_node_id next) {
    return kerf_grammar_markup(&spec->grammar, kerf_dialect_mark(spec->dialect, which), next);
}

static kerf_node_id optional_mark(kerf_reply_spec *spec, kerf_mark which, kerf_node_id next) {
    return kerf_grammar_either(&spec->grammar, mark(spec, which, next), next);
}

/* A key that the parser would not read back is refused, since the call would then not fit. */
static void check_keys(kerf_grammar *g, const kerf_tool *tool, const char *name, bool is_python) {
    KERF_JSON_EACH(property, kerf_json_get(tool->parameters, "properties")) {
        const kerf_str key = kerf_str_of(property->key);
        size_t size = 0;
        while (size < key.size && kerf_is_key_byte(key.data[size]) &&
               !(is_python && kerf_is_among(key.data[size], "'()[]{},:=")))
            size++;
        const bool fits =
            size > 0 && size <= KERF_TOOL_NAME_LIMIT && size == key.size && kerf_trimmed(key).size == size;
        if (!fits)
            kerf_grammar_fail(g, KERF_E_UNSUPPORTED, "%s: this model's form of call cannot hold the key '%.80s'", name,
                              key.data);
    }
}

kerf_node_id kerf_grammar_arguments(kerf_grammar *g, const kerf_dialect *dialect, const kerf_tool *tool, long *budget) {
    if (tool && !tool->parameters)
        return kerf_grammar_markup(g, dialect->layout == KERF_LAYOUT_JSON ? "{}" : "", KERF_RETURN);
    char name[KERF_TOOL_NAME_LIMIT + 32] = "arguments";
    if (tool) snprintf(name, sizeof name, "the parameters of '%s'", tool->name.data);
    const char *quote = kerf_dialect_mark(dialect, KERF_MARK_QUOTE), *key = kerf_dialect_mark(dialect, KERF_MARK_KEY),
               *close = kerf_dialect_mark(dialect, KERF_MARK_VALUE_CLOSE);
    kerf_schema schema = {.root = tool ? tool->parameters : NULL,
                          .name = name,
                          .types = KERF_TYPE_OBJECT,
                          .quote = *quote ? quote : NULL,
                          .python = dialect->layout == KERF_LAYOUT_PYTHON};
    schema.budget = budget;
    if (tool && dialect->layout != KERF_LAYOUT_JSON) check_keys(g, tool, name, schema.python);
    if (dialect->layout < KERF_LAYOUT_TAGS) return kerf_grammar_schema(g, &schema);
    const mark_text excluded = text_of(kerf_trimmed(kerf_str_of(close)));
    const kerf_str none = {"", 0};
    const kerf_tag_syntax tags = {spell(g, dialect, key, FIRST_HALF, none, KERF_RETURN),
                                  spell(g, dialect, second_half(key), WHOLE, none, KERF_RETURN),
                                  write_text(g, dialect, kerf_str_of(close), KERF_RETURN), excluded.text};
    schema.tags = &tags;
    return kerf_grammar_schema(g, &schema);
}

/* From a call's arguments on. */
static kerf_node_id after_arguments(kerf_reply_spec *spec, kerf_node_id call) {
    kerf_grammar *g = &spec->grammar;
    const kerf_dialect *dialect = spec->dialect;
    kerf_node_id again = KERF_DEAD, end = mark(spec, KERF_MARK_CLOSE, KERF_END);
    if (dialect->is_list) {
        again = kerf_grammar_punctuation(g, ',', call);
        end = kerf_grammar_blank(g, kerf_grammar_bytes(g, kerf_str_of("]"), end));
    } else if (dialect->between) {
        again = write_text(g, dialect, kerf_str_of(dialect->between), call);
    }
    return mark(spec, KERF_MARK_CALL_CLOSE, kerf_grammar_either(g, spec->one_call ? KERF_DEAD : again, end));
}

kerf_node_id kerf_grammar_calls(kerf_reply_spec *spec, const kerf_tool *tools, const kerf_node_id *arguments,
                                size_t count) {
    kerf_grammar *g = &spec->grammar;
    const kerf_dialect *dialect = spec->dialect;
    const char *pattern = kerf_dialect_mark(dialect, KERF_MARK_CALL);
    kerf_word *names = calloc(count, sizeof *names);
    if (!names) return kerf_grammar_fail_memory(g);
    const kerf_node_id call = kerf_grammar_label(g), after = after_arguments(spec, call);
    for (size_t i = 0; i < count; i++)
        names[i] = (kerf_word){tools[i].name, spell(g, dialect, second_half(pattern), WHOLE, tools[i].name,
                                                    kerf_grammar_call(g, arguments[i], after))};
    kerf_grammar_bind(g, call,
                      spell(g, dialect, pattern, FIRST_HALF, tools->name, kerf_grammar_words(g, names, count)));
    free(names);
    const kerf_node_id calls = dialect->is_list ? kerf_grammar_punctuation(g, '[', call) : call;
    if (spec->enforces == KERF_ENFORCE_CALLS) {
        spec->after_open = kerf_grammar_blank(g, calls);
        for (size_t i = 0; i < count; i++)
            spec->after_call[i] = kerf_grammar_blank(g, kerf_grammar_call(g, arguments[i], after));
    }
    return mark(spec, KERF_MARK_OPEN, dialect->is_list ? kerf_grammar_blank(g, calls) : calls);
}

static kerf_node_id any_mark(kerf_reply_spec *spec, kerf_mark which, kerf_node_id next) {
    const kerf_spellings *spellings = &spec->dialect->marks[which];
    kerf_node_id start = KERF_DEAD;
    for (size_t i = 0; i < spellings->count; i++)
        start =
            kerf_grammar_either(&spec->grammar, kerf_grammar_markup(&spec->grammar, spellings->items[i], next), start);
    return start;
}

/* White space, unless the content would take it for its own. */
static kerf_node_id spaced(kerf_reply_spec *spec, kerf_node_id next) {
    return spec->keeps_blanks ? next : kerf_grammar_blank(&spec->grammar, next);
}

void kerf_grammar_reply(kerf_reply_spec *spec, kerf_node_id format, kerf_node_id calls) {
    kerf_grammar *g = &spec->grammar;
    const kerf_spellings *marks = spec->dialect->marks;
    /* Some models write their empty content's marks before calls. */
    if (calls && marks[KERF_MARK_CONTENT_OPEN].count && marks[KERF_MARK_CONTENT_CLOSE].count &&
        !marks[KERF_MARK_HEADER].count)
        calls = kerf_grammar_either(g, mark(spec, KERF_MARK_CONTENT_OPEN, mark(spec, KERF_MARK_CONTENT_CLOSE, calls)),
                                    calls);
    kerf_node_id content = KERF_DEAD;
    if (format) content = kerf_grammar_call(g, format, optional_mark(spec, KERF_MARK_CONTENT_CLOSE, KERF_END));
    const kerf_node_id answer = kerf_grammar_either(g, optional_mark(spec, KERF_MARK_CONTENT_OPEN, content), calls);
    spec->starts[KERF_REASONING_OVER] = spaced(spec, optional_mark(spec, KERF_MARK_HEADER, answer));
    if (marks[KERF_MARK_THINK_OPEN].count == 0) return;
    const kerf_node_id inside =
        kerf_grammar_text_without(g, marks[KERF_MARK_THINK_CLOSE].items[0],
                                  any_mark(spec, KERF_MARK_THINK_CLOSE, spec->starts[KERF_REASONING_OVER]));
    spec->starts[KERF_REASONING_OPEN] = inside;
    spec->starts[KERF_REASONING_POSSIBLE] =
        spaced(spec, optional_mark(spec, KERF_MARK_HEADER,
                                   kerf_grammar_either(g, mark(spec, KERF_MARK_THINK_OPEN, inside), answer)));
}
