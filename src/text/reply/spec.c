#include "text/reply/spec.h"

/* What the masks must enforce. */
typedef struct {
    const kerf_structure_options *options;
    const kerf_json *schema;
    const kerf_tool *tools;
    size_t count;
    bool *is_lax;        /* for each tool: any arguments will do */
    kerf_node_id *rules; /* of each tool's arguments, of any arguments, and of the content */
} demands;

static kerf_status parse(const kerf_json **out, kerf_json_doc *doc, const char *text, size_t size, size_t limit,
                         const char *name, kerf_error *err) {
    if (size > limit) return kerf_fail(err, KERF_E_LIMIT, "%s: %zu bytes is past the limit of %zu", name, size, limit);
    return kerf_json_parse_strict(out, doc, text, size, name, err);
}

static const char *format_name(const kerf_structure_options *options) {
    return options->regex ? "the regular expression" : options->grammar ? "the grammar" : "the schema";
}

static kerf_node_id format_rule(kerf_grammar *g, const demands *d, long *budget) {
    const kerf_structure_options *options = d->options;
    const char *name = format_name(options);
    if (options->regex) return kerf_grammar_regex(g, (kerf_str){options->regex, options->regex_size}, name);
    if (options->grammar) return kerf_grammar_gbnf(g, (kerf_str){options->grammar, options->grammar_size}, name);
    return kerf_grammar_schema(
        g, &(kerf_schema){.root = d->schema, .name = name, .types = KERF_TYPE_ANY, .budget = budget});
}

static kerf_status build(kerf_reply_spec *spec, const demands *d, kerf_error *err) {
    kerf_grammar *g = &spec->grammar;
    long budget = KERF_SCHEMA_WORK_LIMIT;
    kerf_node_id *any = &d->rules[d->count], *format = any + 1;
    kerf_grammar_free(g);
    kerf_grammar_init(g, &spec->dialect->tokens);
    if (spec->enforces == KERF_ENFORCE_CALLS) *any = kerf_grammar_arguments(g, spec->dialect, NULL, &budget);
    for (size_t i = 0; i < d->count; i++)
        d->rules[i] = d->is_lax[i] ? *any : kerf_grammar_arguments(g, spec->dialect, &d->tools[i], &budget);
    if (spec->has_format) *format = format_rule(g, d, &budget);
    const kerf_node_id calls = d->count > 0 ? kerf_grammar_calls(spec, d->tools, d->rules, d->count) : KERF_DEAD;
    if (spec->enforces == KERF_ENFORCE_REPLY) kerf_grammar_reply(spec, *format, calls);
    KERF_TRY(kerf_grammar_finish(g, d->rules, d->count + 2, err));
    if (spec->has_format && !*format)
        return kerf_fail(err, KERF_E_ARGUMENT, "no %s fits %s", d->schema ? "value" : "text", format_name(d->options));
    for (size_t i = 0; i < d->count; i++)
        if (!d->rules[i])
            return kerf_fail(err, KERF_E_ARGUMENT, "no object fits the parameters of '%s'", d->tools[i].name.data);
    return KERF_OK;
}

static kerf_status try_arguments(const kerf_dialect *dialect, const kerf_tool *tool, long *budget) {
    kerf_grammar g;
    kerf_grammar_init(&g, &dialect->tokens);
    kerf_node_id rule = kerf_grammar_arguments(&g, dialect, tool, budget);
    const kerf_status status = kerf_grammar_finish(&g, &rule, 1, NULL);
    kerf_grammar_free(&g);
    return status == KERF_OK && !rule ? KERF_E_ARGUMENT : status;
}

static bool is_strict(const demands *d, size_t i) {
    return d->tools[i].is_strict && !(d->options->flags & KERF_STRUCTURE_IGNORE_STRICT);
}

/* In the generic form, tools that are not strict are constrained too, where their schemas can be compiled. */
static kerf_status build_generic(kerf_reply_spec *spec, const demands *d, kerf_error *err) {
    kerf_status status = build(spec, d, err);
    if (status == KERF_OK || status == KERF_E_MEMORY) return status;
    long budget = KERF_SCHEMA_WORK_LIMIT;
    for (size_t i = 0; i < d->count; i++) {
        status = is_strict(d, i) ? KERF_OK : try_arguments(spec->dialect, &d->tools[i], &budget);
        if (status == KERF_E_MEMORY) return kerf_fail_memory(err);
        d->is_lax[i] = status != KERF_OK;
    }
    status = build(spec, d, err);
    if (status != KERF_E_LIMIT) return status;
    for (size_t i = 0; i < d->count; i++) d->is_lax[i] = !is_strict(d, i);
    return build(spec, d, err);
}

static kerf_status constrain(kerf_reply_spec *spec, demands *d, kerf_error *err) {
    if (d->count > 0 && spec->dialect->layout == KERF_LAYOUT_NESTED)
        return kerf_fail(
            err, KERF_E_UNSUPPORTED,
            "tools: calls in this model's form (%s) cannot be strict, required, narrowed or beside a schema",
            spec->dialect->name);
    kerf_arena *arena = &spec->json.arena;
    d->is_lax = KERF_ARENA_NEW(arena, bool, d->count + 1);
    d->rules = KERF_ARENA_NEW(arena, kerf_node_id, d->count + 2);
    spec->after_call = KERF_ARENA_NEW(arena, kerf_node_id, d->count + 1);
    if (!d->is_lax || !d->rules || !spec->after_call) return kerf_fail_memory(err);
    if (spec->enforces == KERF_ENFORCE_CALLS && spec->dialect->is_generic) return build_generic(spec, d, err);
    for (size_t i = 0; i < d->count; i++) d->is_lax[i] = spec->enforces == KERF_ENFORCE_CALLS && !is_strict(d, i);
    return build(spec, d, err);
}

static kerf_status read_demands(demands *d, kerf_reply_spec *spec, kerf_error *err) {
    const kerf_structure_options *options = d->options;
    if (!!options->schema + !!options->regex + !!options->grammar > 1)
        return kerf_fail(err, KERF_E_ARGUMENT, "only one of a schema, a regular expression and a grammar can be given");
    if (options->tools) {
        const kerf_json *list = NULL;
        KERF_TRY(parse(&list, &spec->json, options->tools, options->tools_size, KERF_TOOLS_SIZE_LIMIT, "tools", err));
        KERF_TRY(kerf_tools_read(&spec->tools, &spec->json, list, err));
    }
    d->tools = spec->tools.items;
    d->count = spec->tools.count;
    if (!spec->has_format || !options->schema) return KERF_OK;
    KERF_TRY(parse(&d->schema, &spec->json, options->schema, options->schema_size, KERF_SCHEMA_SIZE_LIMIT, "the schema",
                   err));
    return d->schema ? KERF_OK : kerf_fail(err, KERF_E_FORMAT, "the schema is null");
}

kerf_status kerf_reply_spec_init(kerf_reply_spec *spec, const kerf_dialect *dialect,
                                 const kerf_structure_options *options, kerf_error *err) {
    const bool must_call = options->tool_name || options->flags & KERF_STRUCTURE_CALL_REQUIRED;
    const bool is_text = !must_call && (options->regex || options->grammar);
    *spec = (kerf_reply_spec){.dialect = dialect,
                              .has_format = is_text || (!must_call && options->schema),
                              .keeps_blanks = is_text,
                              .one_call = options->tool_name || options->flags & KERF_STRUCTURE_ONE_CALL};
    demands d = {.options = options};
    KERF_TRY(read_demands(&d, spec, err));
    if (must_call && d.count == 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "a tool call is required, but there are no tools");
    if (options->tool_name) {
        d.tools = kerf_tools_find(&spec->tools, kerf_str_of(options->tool_name));
        d.count = 1;
        if (!d.tools) return kerf_fail(err, KERF_E_ARGUMENT, "no tool is named '%.80s'", options->tool_name);
    }
    for (size_t i = 0; i < d.count; i++)
        if (dialect->is_generic || options->flags & KERF_STRUCTURE_KNOWN_NAMES || is_strict(&d, i))
            spec->enforces = KERF_ENFORCE_CALLS;
    if (must_call || spec->has_format) spec->enforces = KERF_ENFORCE_REPLY;
    return spec->enforces == KERF_ENFORCE_NOTHING ? KERF_OK : constrain(spec, &d, err);
}

void kerf_reply_spec_free(kerf_reply_spec *spec) {
    kerf_grammar_free(&spec->grammar);
    kerf_json_doc_free(&spec->json);
}
