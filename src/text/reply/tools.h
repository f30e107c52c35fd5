/* The tools of a request. */
#ifndef KERF_TEXT_REPLY_TOOLS_H
#define KERF_TEXT_REPLY_TOOLS_H

#include "base/formats/json.h"

enum { KERF_TOOL_COUNT_LIMIT = 2048, KERF_TOOL_NAME_LIMIT = 256 };

typedef struct {
    kerf_str name;               /* a NUL follows */
    const kerf_json *parameters; /* NULL if it has none */
    bool is_strict;
} kerf_tool;

typedef struct {
    kerf_tool *items;
    size_t count;
} kerf_tools;

/* Reads a list in the format of kerf_structure_options.tools. The result lives in `doc`. */
kerf_status kerf_tools_read(kerf_tools *out, kerf_json_doc *doc, const kerf_json *list, kerf_error *err);

/* NULL if there is none of that name. */
const kerf_tool *kerf_tools_find(const kerf_tools *tools, kerf_str name);

/* The schema of a member of `schema`, which is within the tool's parameters; NULL if it names no such key. */
const kerf_json *kerf_tool_property(const kerf_tool *tool, const kerf_json *schema, kerf_str key);

/* The schema of a member of any key, or of an item if `key` is empty; NULL for any value. */
const kerf_json *kerf_tool_child(const kerf_tool *tool, const kerf_json *schema, kerf_str key);

/* Whether the schema's `enum` or `const` has this string. */
bool kerf_tool_lists(const kerf_tool *tool, const kerf_json *schema, kerf_str text);

/* The bytes that every dialect can write unescaped, in a tool's name and in a tag's key. */
static inline bool kerf_is_name_byte(char byte) { return (uint8_t)byte > ' ' && !strchr("\"\\<>[]{}", byte); }
static inline bool kerf_is_key_byte(char byte) { return (uint8_t)byte >= ' ' && !strchr("\"<>", byte); }

#endif
