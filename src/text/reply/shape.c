#include "text/reply/shape.h"

#include <stdio.h>
#include <stdlib.h>

static kerf_status parse(const kerf_json **out, kerf_json_doc *doc, const char *text, size_t size, size_t limit,
                         const char *name, kerf_error *err) {
    if (size > limit) return kerf_fail(err, KERF_E_LIMIT, "%s: %zu bytes is past the limit of %zu", name, size, limit);
    return kerf_json_parse_strict(out, doc, text, size, name, err);
}

const kerf_tool *kerf_shape_tool(const kerf_shape *shape, const char *name) {
    for (size_t i = 0; i < shape->tool_count; i++)
        if (strcmp(shape->tools[i].name, name) == 0) return &shape->tools[i];
    return NULL;
}

/* Whether every dialect can write it as it is. */
static bool is_tool_name(const char *name, size_t size) {
    for (size_t i = 0; i < size; i++)
        if ((uint8_t)name[i] <= ' ' || strchr("\"\\<>[]{}", name[i])) return false;
    return size > 0 && size <= KERF_TOOL_NAME_LIMIT;
}

static kerf_status add_tool(kerf_shape *shape, const kerf_json *entry, kerf_error *err) {
    const kerf_json *function = kerf_json_get(entry, "function") ? kerf_json_get(entry, "function") : entry;
    const kerf_json *strict = kerf_json_get(function, "strict");
    const kerf_tool tool = {kerf_json_string(function, "name"), kerf_json_get(function, "parameters"),
                            kerf_json_is_true(strict)};
    const size_t index = shape->tool_count;
    if (!tool.name || !is_tool_name(tool.name, kerf_json_size(kerf_json_get(function, "name"))))
        return kerf_fail(err, KERF_E_ARGUMENT,
                         "tools[%zu] needs a name of 1 to %d bytes, with no space, quote, backslash or bracket", index,
                         KERF_TOOL_NAME_LIMIT);
    if (tool.parameters && !kerf_json_is(tool.parameters, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_ARGUMENT, "tools[%zu]: parameters must be an object", index);
    if (strict && !kerf_json_is(strict, KERF_JSON_BOOLEAN))
        return kerf_fail(err, KERF_E_ARGUMENT, "tools[%zu]: strict must be true or false", index);
    if (kerf_shape_tool(shape, tool.name))
        return kerf_fail(err, KERF_E_ARGUMENT, "tools: two are named '%s'", tool.name);
    shape->tools[index] = tool;
    shape->tool_count = index + 1;
    return KERF_OK;
}

static kerf_status read_tools(kerf_shape *shape, const char *text, size_t size, kerf_error *err) {
    const kerf_json *list = NULL;
    KERF_TRY(parse(&list, &shape->json, text, size, KERF_TOOLS_SIZE_LIMIT, "tools", err));
    if (!kerf_json_is(list, KERF_JSON_ARRAY)) return kerf_fail(err, KERF_E_ARGUMENT, "tools must be an array");
    const size_t count = kerf_json_count(list);
    if (count > KERF_TOOL_COUNT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "tools: %zu is past the limit of %d", count, KERF_TOOL_COUNT_LIMIT);
    if (count > 0 && shape->dialect->layout == KERF_LAYOUT_UNKNOWN)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "tools: the model's chat template shows no form of tool call that kerf knows");
    shape->tools = calloc(count + 1, sizeof *shape->tools);
    if (!shape->tools) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) KERF_TRY(add_tool(shape, kerf_json_at(list, i), err));
    return KERF_OK;
}

static kerf_spot arguments_rule(kerf_shape *shape, const kerf_tool *tool, long *budget) {
    const char *const *marks = shape->dialect->marks;
    const kerf_tags tags = {marks[KERF_MARK_KEY_OPEN], marks[KERF_MARK_NAME_END], marks[KERF_MARK_KEY_CLOSE]};
    const bool in_tags = shape->dialect->layout == KERF_LAYOUT_TAGS;
    if (!tool->parameters) return kerf_grammar_markup(&shape->grammar, in_tags ? "" : "{}", KERF_RETURN);
    char name[KERF_TOOL_NAME_LIMIT + 32];
    snprintf(name, sizeof name, "the parameters of '%s'", tool->name);
    const char *quote = *marks[KERF_MARK_QUOTE] ? marks[KERF_MARK_QUOTE] : NULL;
    return kerf_grammar_schema(&shape->grammar, &(kerf_schema){tool->parameters, name, KERF_TYPE_OBJECT,
                                                               in_tags ? &tags : NULL, budget, quote});
}

static kerf_spot any_arguments_rule(kerf_shape *shape, long *budget) {
    kerf_grammar *g = &shape->grammar;
    const char *const *marks = shape->dialect->marks, *close = marks[KERF_MARK_KEY_CLOSE];
    const char *quote = *marks[KERF_MARK_QUOTE] ? marks[KERF_MARK_QUOTE] : NULL;
    if (shape->dialect->layout != KERF_LAYOUT_TAGS)
        return kerf_grammar_schema(g, &(kerf_schema){NULL, "arguments", KERF_TYPE_OBJECT, NULL, budget, quote});
    const kerf_spot rule = kerf_grammar_label(g);
    kerf_spot tag = kerf_grammar_markup(g, close, kerf_grammar_markup(g, "\n", rule));
    tag = kerf_grammar_markup(g, marks[KERF_MARK_NAME_END], kerf_grammar_text_without(g, close, "", tag));
    tag = kerf_grammar_markup(g, marks[KERF_MARK_KEY_OPEN], kerf_grammar_pattern(g, "[ -;=?-\xff]{1,128}", tag));
    kerf_grammar_bind(g, rule, kerf_grammar_either(g, tag, KERF_RETURN));
    return rule;
}

/* Any text in which no call opens, and then the end or calls. In tags, a name's mark opens one by itself. */
static kerf_spot free_reply(kerf_shape *shape, kerf_spot calls, kerf_spot name) {
    kerf_grammar *g = &shape->grammar;
    const char *name_open = shape->dialect->marks[KERF_MARK_NAME_OPEN];
    if (*name_open) calls = kerf_grammar_either(g, calls, kerf_grammar_markup(g, name_open, name));
    return kerf_grammar_text_without(g, shape->dialect->marks[KERF_MARK_OPEN], name_open,
                                     kerf_grammar_either(g, calls, KERF_END));
}

/* Calls of any of `count` tools. `rules` gets the rule of each one's arguments. */
static kerf_spot calls(kerf_spot *rules, kerf_word *names, kerf_shape *shape, const kerf_tool *tools, size_t count,
                       long *budget) {
    kerf_grammar *g = &shape->grammar;
    const kerf_dialect *dialect = shape->dialect;
    const kerf_spot name = kerf_grammar_label(g);
    const kerf_spot again =
        shape->one_call || !*dialect->between ? KERF_DEAD : kerf_grammar_markup(g, dialect->between, name);
    const kerf_spot after = kerf_grammar_either(g, again, kerf_grammar_markup(g, dialect->last, KERF_END));
    const kerf_spot any = shape->is_free ? any_arguments_rule(shape, budget) : KERF_DEAD;
    for (size_t i = 0; i < count; i++) {
        rules[i] = shape->is_free && !tools[i].is_strict ? any : arguments_rule(shape, &tools[i], budget);
        names[i] = (kerf_word){kerf_slice_of(tools[i].name),
                               kerf_grammar_markup(g, dialect->middle, kerf_grammar_call(g, rules[i], after))};
    }
    kerf_grammar_bind(g, name, kerf_grammar_words(g, names, count));
    const kerf_spot first = kerf_grammar_markup(g, dialect->first, name);
    return shape->is_free ? free_reply(shape, first, name) : first;
}

static void add_reasoning(kerf_shape *shape, kerf_spot answer) {
    kerf_grammar *g = &shape->grammar;
    const char *open = shape->dialect->marks[KERF_MARK_THINK_OPEN],
               *close = shape->dialect->marks[KERF_MARK_THINK_CLOSE];
    shape->starts[KERF_REASONING_OVER] = kerf_grammar_blank(g, answer);
    if (!*open) return;
    const kerf_spot inside =
        kerf_grammar_text_without(g, close, "", kerf_grammar_markup(g, close, shape->starts[KERF_REASONING_OVER]));
    shape->starts[KERF_REASONING_OPEN] = inside;
    shape->starts[KERF_REASONING_POSSIBLE] =
        kerf_grammar_blank(g, kerf_grammar_either(g, kerf_grammar_markup(g, open, inside), answer));
}

/* The reply is a value of `schema`, unless that is NULL, or calls of those tools. */
static kerf_status constrain(kerf_shape *shape, const kerf_json *schema, const kerf_tool *tools, size_t count,
                             kerf_error *err) {
    kerf_grammar *g = &shape->grammar;
    long budget = KERF_SCHEMA_WORK_LIMIT;
    kerf_spot *rules = calloc(count + 1, sizeof *rules); /* the tools', and then the schema's */
    kerf_word *names = calloc(count + 1, sizeof *names);
    kerf_grammar_init(g, &shape->dialect->tokens);
    kerf_status status = rules && names ? KERF_OK : kerf_fail_memory(err);
    if (status == KERF_OK) {
        if (schema)
            rules[count] =
                kerf_grammar_schema(g, &(kerf_schema){schema, "the schema", KERF_TYPE_ANY, NULL, &budget, NULL});
        add_reasoning(shape,
                      kerf_grammar_either(g, schema ? kerf_grammar_call(g, rules[count], KERF_END) : KERF_DEAD,
                                          count ? calls(rules, names, shape, tools, count, &budget) : KERF_DEAD));
        status = kerf_grammar_finish(g, rules, count + 1, err);
    }
    if (status == KERF_OK && schema && !rules[count])
        status = kerf_fail(err, KERF_E_ARGUMENT, "no value fits the schema");
    for (size_t i = 0; i < count && status == KERF_OK; i++)
        if (!rules[i]) status = kerf_fail(err, KERF_E_ARGUMENT, "no object fits the parameters of '%s'", tools[i].name);
    free(rules);
    free(names);
    return status;
}

/* Masks can hold the calls in a free reply only if each starts with a mark that they can keep out of its text. */
static kerf_status constrain_strict_tools(kerf_shape *shape, kerf_error *err) {
    for (size_t i = 0; i < shape->tool_count; i++) shape->is_free |= shape->tools[i].is_strict;
    if (!shape->is_free) return KERF_OK;
    if (*shape->dialect->first == '<') return constrain(shape, NULL, shape->tools, shape->tool_count, err);
    return kerf_fail(err, KERF_E_UNSUPPORTED, "tools: in this model's form of call, strict needs a required call");
}

static kerf_status read_schema(const kerf_json **out, kerf_json_doc *doc, const kerf_structure_options *options,
                               kerf_error *err) {
    KERF_TRY(parse(out, doc, options->schema, options->schema_size, KERF_SCHEMA_SIZE_LIMIT, "the schema", err));
    if (!*out) return kerf_fail(err, KERF_E_FORMAT, "the schema is null");
    return KERF_OK;
}

kerf_status kerf_shape_init(kerf_shape *shape, const kerf_dialect *dialect, const kerf_structure_options *options,
                            kerf_error *err) {
    const bool must_call = options->tool_name || options->flags & KERF_STRUCTURE_CALL_REQUIRED;
    *shape = (kerf_shape){.dialect = dialect,
                          .has_schema = options->schema && !must_call,
                          .one_call = options->tool_name || options->flags & KERF_STRUCTURE_ONE_CALL};
    if (options->tools) KERF_TRY(read_tools(shape, options->tools, options->tools_size, err));
    if (must_call && shape->tool_count == 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "a tool call is required, but there are no tools");
    if (options->tool_name) {
        const kerf_tool *tool = kerf_shape_tool(shape, options->tool_name);
        return tool ? constrain(shape, NULL, tool, 1, err)
                    : kerf_fail(err, KERF_E_ARGUMENT, "no tool is named '%.80s'", options->tool_name);
    }
    if (!must_call && !options->schema)
        return options->flags & KERF_STRUCTURE_IGNORE_STRICT ? KERF_OK : constrain_strict_tools(shape, err);
    const kerf_json *schema = NULL;
    if (shape->has_schema) KERF_TRY(read_schema(&schema, &shape->json, options, err));
    return constrain(shape, schema, shape->tools, shape->tool_count, err);
}

void kerf_shape_free(kerf_shape *shape) {
    kerf_grammar_free(&shape->grammar);
    free(shape->tools);
    kerf_json_doc_free(&shape->json);
}
