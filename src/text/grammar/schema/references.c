/* Finding what a $ref points to, among the schema's own parts. Nothing is ever fetched. */
#include <stdio.h>

#include "text/grammar/schema/compiler.h"

enum { URI_LIMIT = 1024 };

/* Resolves a reference against a base URI, and drops its fragment. The result is cut short at URI_LIMIT. */
static void join_uri(char *out, const char *base, const char *reference) {
    const int size = (int)strcspn(reference, "#");
    const char *authority = strstr(base, "://");
    size_t path = authority ? (size_t)(authority - base) + 3 + strcspn(authority + 3, "/") : 0, kept = strlen(base);
    if (reference[strcspn(reference, ":/#")] == ':')
        kept = path = 0;
    else if (*reference == '/')
        kept = path;
    while (size > 0 && kept > path && base[kept - 1] != '/') kept--;
    const bool lacks_slash = size > 0 && path > 0 && kept == path && *reference != '/';
    const char *rest = reference;
    while (strncmp(rest, "./", 2) == 0 || strncmp(rest, "../", 3) == 0) {
        if (rest[1] == '.' && kept > path + 1)
            for (kept--; kept > path && base[kept - 1] != '/';) kept--;
        rest = strchr(rest, '/') + 1;
    }
    snprintf(out, URI_LIMIT, "%.*s%s%.*s", (int)kept, base, lacks_slash ? "/" : "", size - (int)(rest - reference),
             rest);
}

static uint32_t find_uri(kerf_compiler *c, const char *uri, const char *anchor) {
    kerf_memo_add(c, uri, strlen(uri) + 1);
    return kerf_memo_find(c, KERF_MEMO_URI, anchor, strlen(anchor));
}

static void add_uri(kerf_compiler *c, const char *uri, const char *anchor, const kerf_json *schema) {
    const uint32_t id = find_uri(c, uri, anchor);
    if (id && !*kerf_memo_value(c, id)) *kerf_memo_value(c, id) = kerf_compiler_keep(c, schema);
}

static const kerf_json *schema_at(kerf_compiler *c, const char *uri, const char *anchor) {
    const uint32_t id = find_uri(c, uri, anchor);
    return id && *kerf_memo_value(c, id) ? c->pointers[*kerf_memo_value(c, id)] : NULL;
}

static uint32_t find_base(kerf_compiler *c, const kerf_json *holder) {
    return kerf_memo_find(c, KERF_MEMO_BASE, (const void *)&holder, sizeof(void *));
}

/* Records the names of a schema and those within it, and the base of each $ref. In a map, keys are not keywords. */
static void index_names(kerf_compiler *c, const kerf_json *schema, const char *base, bool is_map) {
    static const char *const data[] = {"const", "enum", "default", "examples", NULL};
    static const char *const maps[] = {"properties",   "patternProperties", "$defs", "definitions",
                                       "dependencies", "dependentSchemas",  NULL};
    if (!kerf_json_is_container(schema) || !kerf_compiler_spend(c, 1 + kerf_json_count(schema) / 4)) return;
    const bool has_reference = kerf_json_string(schema, "$ref");
    const char *id = kerf_json_string(schema, "$id");
    if (!id && c->draft == 4) id = kerf_json_string(schema, "id");
    if (id && (!has_reference || c->draft > 7 || schema == c->source->root)) {
        char *own = kerf_compiler_alloc(c, KERF_MIN(strlen(base) + strlen(id) + 2, URI_LIMIT), 1), joined[URI_LIMIT];
        if (!own) return;
        join_uri(joined, base, id);
        base = memcpy(own, joined, strlen(joined) + 1);
        add_uri(c, base, strchr(id, '#') ? strchr(id, '#') + 1 : "", schema);
    }
    if (schema == c->source->root) add_uri(c, base, "", schema);
    const char *anchors[] = {kerf_json_string(schema, "$anchor"), kerf_json_string(schema, "$dynamicAnchor")};
    for (size_t i = 0; i < KERF_COUNT(anchors); i++)
        if (anchors[i]) add_uri(c, base, anchors[i], schema);
    const uint32_t holder = has_reference && *base ? find_base(c, schema) : 0;
    if (holder) *kerf_memo_value(c, holder) = kerf_compiler_keep(c, base);
    for (size_t i = 0; i < schema->size; i++) {
        const kerf_json_member *m = &schema->members[i];
        const char *keyword = is_map || !m->key ? "" : m->key;
        if (kerf_json_is_container(m->value) && !kerf_is_listed(keyword, data))
            index_names(c, m->value, base, kerf_is_listed(keyword, maps));
    }
}

const kerf_json *kerf_compiler_resolve(kerf_compiler *c, const kerf_json *holder, const char *reference) {
    if (!c->has_identifiers) index_names(c, c->source->root, "", false);
    c->has_identifiers = true;
    const uint32_t base = find_base(c, holder);
    if (!base) return NULL;
    char uri[URI_LIMIT];
    join_uri(uri, *kerf_memo_value(c, base) ? c->pointers[*kerf_memo_value(c, base)] : "", reference);
    const char *fragment = strchr(reference, '#') ? strchr(reference, '#') : "#";
    const bool is_pointer = fragment[1] == '/' || fragment[1] == '\0';
    const kerf_json *target = schema_at(c, uri, is_pointer ? "" : fragment + 1);
    if (is_pointer) target = kerf_schema_resolve(target, fragment);
    /* Generators give every subschema an id, and still point from the root. */
    if (!target && is_pointer && *reference == '#') target = kerf_schema_resolve(c->source->root, fragment);
    if (!target) kerf_grammar_fail(c->g, KERF_E_FORMAT, "$ref '%.200s' points to nothing within the schema", reference);
    return target;
}
