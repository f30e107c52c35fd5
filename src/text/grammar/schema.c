/* Walking a schema: its types, branches and references. */
#include <stdarg.h>
#include <stdio.h>

#include "text/grammar/compiler.h"

static int shown_path_size(const kerf_compiler *c) { return (int)KERF_MIN(c->path.size, 200); }

kerf_spot kerf_compiler_fail(kerf_compiler *c, kerf_status status, const char *format, ...) {
    kerf_error *err = &c->g->error;
    if (err->status != KERF_OK) return KERF_DEAD;
    va_list values;
    va_start(values, format);
    vsnprintf(err->message, sizeof err->message, format, values);
    va_end(values);
    err->status = status;
    kerf_error_prefix(err, "%s at %.*s", c->source->name, shown_path_size(c), kerf_slice_in(&c->path).data);
    return KERF_DEAD;
}

void *kerf_compiler_alloc(kerf_compiler *c, size_t count, size_t size) {
    void *memory = kerf_arena_alloc(&c->arena, count + 1, size);
    if (!memory) kerf_compiler_fail(c, KERF_E_MEMORY, "out of memory");
    return memory;
}

kerf_slice kerf_compiler_json(kerf_compiler *c, const kerf_json *value) {
    kerf_buffer text = {0};
    kerf_json_write(&text, value);
    const size_t size = text.size;
    const char *copy = text.failed ? NULL : kerf_arena_text(&c->arena, text.data, size);
    kerf_buffer_free(&text);
    if (!copy) kerf_compiler_fail(c, KERF_E_MEMORY, "out of memory");

    return copy ? (kerf_slice){copy, size} : kerf_slice_of("\"\"");
}

uint32_t kerf_compiler_count(const kerf_json *schema, const char *keyword, uint32_t absent) {
    const kerf_json *count = kerf_json_get(schema, keyword);
    return count ? (uint32_t)KERF_MIN(kerf_json_number(count), KERF_UNBOUNDED) : absent;
}

/* Calls the rule for a subject. Its body is built later, so that a chain of references needs no C stack. */
static kerf_spot call_definition(kerf_compiler *c, kerf_subject subject, const char *reference, kerf_spot next) {
    size_t i = 0;
    for (; i < c->definition_count; i++) {
        const kerf_subject *known = &c->definitions[i].subject;
        if (known->schema == subject.schema && known->types == subject.types && known->spelling == subject.spelling &&
            known->is_branch == subject.is_branch)
            break;
    }
    *c->source->budget -= (long)i / 64;
    if (i == KERF_SCHEMA_REFERENCE_LIMIT)
        return kerf_compiler_fail(c, KERF_E_LIMIT, "more than %d schemas are referred to", KERF_SCHEMA_REFERENCE_LIMIT);
    if (i == c->definition_count)
        c->definitions[c->definition_count++] = (kerf_definition){subject, reference, kerf_grammar_label(c->g)};
    return kerf_grammar_call(c->g, c->definitions[i].rule, next);
}

kerf_spot kerf_compile_shared(kerf_compiler *c, kerf_subject child, const char *keyword, kerf_spot next) {
    const char *path =
        kerf_arena_printf(&c->arena, "%.*s/%s", shown_path_size(c), kerf_slice_in(&c->path).data, keyword);
    return path ? call_definition(c, child, path, next) : kerf_compiler_fail(c, KERF_E_MEMORY, "out of memory");
}

static kerf_spot compile_reference(kerf_compiler *c, kerf_subject subject, const char *reference, kerf_spot next) {
    subject.schema = kerf_schema_resolve(c->source->root, reference);
    if (subject.schema) return call_definition(c, subject, reference, next);
    return kerf_compiler_fail(c, KERF_E_FORMAT, "$ref '%.200s' points to nothing within the schema", reference);
}

static bool are_exclusive(const kerf_compiler *c, const kerf_json *branches) {
    for (size_t i = 0; i < kerf_json_count(branches); i++)
        for (size_t j = 0; j < i; j++)
            if (!kerf_schemas_exclude(c->source->root, kerf_json_at(branches, i), kerf_json_at(branches, j),
                                      c->source->budget))
                return false;
    return true;
}

static kerf_spot compile_branches(kerf_compiler *c, kerf_subject subject, const char *keyword, kerf_spot next) {
    const size_t count = kerf_json_count(subject.schema);
    if (strcmp(keyword, "allOf") == 0 && count != 1)
        return kerf_compiler_fail(c, KERF_E_UNSUPPORTED, "'allOf' is supported only with one schema");
    if (strcmp(keyword, "oneOf") == 0) {
        subject.is_branch = true;
        if (!are_exclusive(c, subject.schema))
            return kerf_compiler_fail(
                c, KERF_E_UNSUPPORTED,
                "'oneOf' is supported only if its schemas differ in type or in a constant; use 'anyOf'");
    }
    kerf_spot start = KERF_DEAD;
    for (size_t i = count; i-- > 0;)
        start = kerf_grammar_either(c->g, kerf_compile_element(c, subject, keyword, i, next), start);
    return start;
}

static kerf_spot compile_types(kerf_compiler *c, kerf_subject subject, kerf_spot next) {
    kerf_grammar *g = c->g;
    const unsigned types = subject.types;
    kerf_spot start = types & KERF_TYPE_NULL ? kerf_grammar_pattern(g, "null", next) : KERF_DEAD;
    if (types & KERF_TYPE_BOOLEAN) start = kerf_grammar_either(g, kerf_grammar_pattern(g, "true|false", next), start);
    if (types & KERF_TYPE_NUMBER) start = kerf_grammar_either(g, kerf_compile_number(c, subject, next), start);
    if (types & KERF_TYPE_STRING) start = kerf_grammar_either(g, kerf_compile_string(c, subject, next), start);
    if (types & KERF_TYPE_ARRAY) start = kerf_grammar_either(g, kerf_compile_array(c, subject, next), start);
    if (types & KERF_TYPE_OBJECT) start = kerf_grammar_either(g, kerf_compile_object(c, subject, next), start);
    return start;
}

static kerf_spot compile(kerf_compiler *c, kerf_subject subject, kerf_spot next) {
    const kerf_json *schema = subject.schema, *constant = NULL;
    if (c->g->error.status != KERF_OK) return KERF_DEAD;
    if (--*c->source->budget < 0)
        return kerf_compiler_fail(c, KERF_E_LIMIT, "it takes more than the limit of %d steps to compile",
                                  KERF_SCHEMA_WORK_LIMIT);
    if (kerf_json_is(schema, KERF_JSON_BOOLEAN) && !kerf_json_is_true(schema)) return KERF_DEAD;
    if (!schema || kerf_json_is(schema, KERF_JSON_BOOLEAN))
        return call_definition(c, (kerf_subject){.types = subject.types, .spelling = subject.spelling}, "#", next);
    if (!kerf_json_is(schema, KERF_JSON_OBJECT))
        return kerf_compiler_fail(c, KERF_E_FORMAT, "a schema must be an object or a boolean");

    unsigned narrowed = 0;
    kerf_error why;
    if (kerf_keywords_check(&narrowed, schema, &why) != KERF_OK)
        return kerf_compiler_fail(c, why.status, "%s", why.message);

    subject.types &= kerf_keywords_types(schema);
    /* Whoever gives `properties` and no type means an object, though any string would fit. */
    if (!kerf_json_get(schema, "type") && subject.types & narrowed) subject.types &= narrowed;

    const char *keyword = NULL, *reference = kerf_json_string(schema, "$ref");
    if (reference) return compile_reference(c, subject, reference, next);
    if (kerf_json_get(schema, "enum") || kerf_keywords_constant(&constant, schema, 0))
        return kerf_compile_constants(c, subject, next);
    const kerf_json *branches = kerf_keywords_branches(&keyword, schema);
    if (!branches) return compile_types(c, subject, next);
    subject.schema = branches;
    return compile_branches(c, subject, keyword, next);
}

kerf_spot kerf_compile_child(kerf_compiler *c, kerf_subject child, const char *keyword, const char *key,
                             kerf_spot next) {
    const size_t size = c->path.size;
    kerf_buffer_printf(&c->path, "/%s%s%.80s", keyword, key ? "/" : "", key ? key : "");
    const kerf_spot start = key && !child.schema ? kerf_compiler_fail(c, KERF_E_FORMAT, "a schema cannot be null")
                                                 : compile(c, child, next);
    c->path.size = size;
    return start;
}

kerf_spot kerf_compile_element(kerf_compiler *c, kerf_subject list, const char *keyword, size_t index, kerf_spot next) {
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    list.schema = kerf_json_at(list.schema, index);
    return kerf_compile_child(c, list, keyword, key, next);
}

/* The work of reading a value once. */
static long weight_of(const kerf_json *value) {
    long weight = kerf_text_work(kerf_json_size(value));
    for (size_t i = 0; kerf_json_is(value, KERF_JSON_ARRAY) && i < kerf_json_count(value); i++)
        weight += weight_of(kerf_json_at(value, i));
    if (!kerf_json_is(value, KERF_JSON_OBJECT)) return weight;
    KERF_JSON_EACH(member, value) weight += kerf_text_work(strlen(member->key)) + weight_of(member->value);
    return weight;
}

kerf_spot kerf_grammar_schema(kerf_grammar *g, const kerf_schema *schema) {
    kerf_compiler c = {.g = g, .source = schema};
    c.definitions = kerf_compiler_alloc(&c, KERF_SCHEMA_REFERENCE_LIMIT, sizeof *c.definitions);
    if (!c.definitions) return KERF_DEAD;
    kerf_buffer_puts(&c.path, "#");
    const kerf_subject whole = {.schema = schema->root,
                                .types = schema->types,
                                .spelling = schema->tags || schema->python ? KERF_AS_TAGS : KERF_AS_JSON};
    const kerf_spot rule = compile(&c, whole, KERF_RETURN);
    for (size_t i = 0; i < c.definition_count && g->error.status == KERF_OK; i++) {
        const kerf_definition *d = &c.definitions[i];
        *schema->budget -= weight_of(d->subject.schema); /* definitions may lie within one another */
        c.path.size = 0;
        kerf_buffer_puts(&c.path, d->reference);
        kerf_grammar_bind(g, d->rule, (d->subject.schema ? compile : compile_types)(&c, d->subject, KERF_RETURN));
    }
    kerf_buffer_free(&c.path);
    kerf_arena_free(&c.arena);
    return rule;
}
