#include "text/reply/tools.h"

#include "text/grammar/schema/types.h"

enum { SUBSCHEMA_LIMIT = 256 };

const kerf_tool *kerf_tools_find(const kerf_tools *tools, kerf_str name) {
    for (size_t i = 0; i < tools->count; i++)
        if (kerf_str_equal(tools->items[i].name, name)) return &tools->items[i];
    return NULL;
}

static bool is_name(kerf_str name) {
    for (size_t i = 0; i < name.size; i++)
        if (!kerf_is_name_byte(name.data[i])) return false;
    return name.size > 0 && name.size <= KERF_TOOL_NAME_LIMIT;
}

static kerf_status add_tool(kerf_tools *tools, const kerf_json *entry, kerf_error *err) {
    const kerf_json *function = kerf_json_get(entry, "function") ? kerf_json_get(entry, "function") : entry;
    const kerf_json *name = kerf_json_get(function, "name"), *strict = kerf_json_get(function, "strict");
    const kerf_tool tool = {kerf_json_str(name), kerf_json_get(function, "parameters"), kerf_json_is_true(strict)};
    const size_t index = tools->count;
    if (!is_name(tool.name))
        return kerf_fail(err, KERF_E_ARGUMENT,
                         "tools[%zu] needs a name of 1 to %d bytes, with no space, quote, backslash or bracket", index,
                         KERF_TOOL_NAME_LIMIT);
    if (tool.parameters && !kerf_json_is(tool.parameters, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_ARGUMENT, "tools[%zu]: parameters must be an object", index);
    if (strict && !kerf_json_is(strict, KERF_JSON_BOOLEAN))
        return kerf_fail(err, KERF_E_ARGUMENT, "tools[%zu]: strict must be true or false", index);
    if (kerf_tools_find(tools, tool.name))
        return kerf_fail(err, KERF_E_ARGUMENT, "tools: two are named '%s'", tool.name.data);
    tools->items[tools->count++] = tool;
    return KERF_OK;
}

kerf_status kerf_tools_read(kerf_tools *out, kerf_json_doc *doc, const kerf_json *list, kerf_error *err) {
    if (!kerf_json_is(list, KERF_JSON_ARRAY)) return kerf_fail(err, KERF_E_ARGUMENT, "tools must be an array");
    const size_t count = kerf_json_count(list);
    if (count > KERF_TOOL_COUNT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "tools: %zu is past the limit of %d", count, KERF_TOOL_COUNT_LIMIT);
    *out = (kerf_tools){.items = KERF_ARENA_NEW(&doc->arena, kerf_tool, count + 1)};
    if (!out->items) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) KERF_TRY(add_tool(out, kerf_json_at(list, i), err));
    return KERF_OK;
}

/* The first value at `keyword`, and then at `key` unless that is NULL, in a schema, its reference or its branches.
   The schema need not have been checked, so `*budget` bounds the subschemas that are read. */
static const kerf_json *find(const kerf_tool *tool, const kerf_json *schema, const char *keyword, const char *key,
                             unsigned *budget) {
    static const char *const combinators[] = {"allOf", "anyOf", "oneOf"};
    if (!schema || *budget == 0) return NULL;
    --*budget;
    const kerf_json *found = key ? kerf_json_get(kerf_json_get(schema, keyword), key) : kerf_json_get(schema, keyword);
    const char *reference = kerf_json_string(schema, "$ref");
    if (!found && reference) found = find(tool, kerf_schema_resolve(tool->parameters, reference), keyword, key, budget);
    for (size_t i = 0; i < KERF_COUNT(combinators); i++) {
        const kerf_json *branches = kerf_json_get(schema, combinators[i]);
        for (size_t j = 0; !found && *budget > 0 && j < kerf_json_count(branches); j++)
            found = find(tool, kerf_json_at(branches, j), keyword, key, budget);
    }
    return found;
}

const kerf_json *kerf_tool_property(const kerf_tool *tool, const kerf_json *schema, kerf_str key) {
    char text[KERF_TOOL_NAME_LIMIT + 1] = {0};
    memcpy(text, key.data, KERF_MIN(key.size, KERF_TOOL_NAME_LIMIT));
    return find(tool, schema, "properties", text, &(unsigned){SUBSCHEMA_LIMIT});
}

const kerf_json *kerf_tool_child(const kerf_tool *tool, const kerf_json *schema, kerf_str key) {
    const kerf_json *named = key.size > 0 ? kerf_tool_property(tool, schema, key) : NULL;
    if (named) return named;
    return find(tool, schema, key.size > 0 ? "additionalProperties" : "items", NULL, &(unsigned){SUBSCHEMA_LIMIT});
}

static bool is_string(const kerf_json *value, kerf_str text) {
    return kerf_json_is(value, KERF_JSON_STRING) && kerf_str_equal(kerf_json_str(value), text);
}

bool kerf_tool_lists(const kerf_tool *tool, const kerf_json *schema, kerf_str text) {
    const kerf_json *list = find(tool, schema, "enum", NULL, &(unsigned){SUBSCHEMA_LIMIT});
    for (size_t i = 0; i < kerf_json_count(list); i++)
        if (is_string(kerf_json_at(list, i), text)) return true;
    return is_string(find(tool, schema, "const", NULL, &(unsigned){SUBSCHEMA_LIMIT}), text);
}
