/* What one request asks of its reply: a schema, tools, and the grammar that enforces them. It is immutable. */
#ifndef KERF_TEXT_REPLY_SHAPE_H
#define KERF_TEXT_REPLY_SHAPE_H

#include "kerf/structure.h"
#include "text/grammar/schema.h"
#include "text/reply/dialect.h"

enum { KERF_TOOL_COUNT_LIMIT = 2048, KERF_TOOL_NAME_LIMIT = 256 };

typedef struct {
    const char *name;
    const kerf_json *parameters; /* NULL if it has none */
    bool is_strict;
} kerf_tool;

typedef struct {
    const kerf_dialect *dialect;
    kerf_json_doc json; /* of the tools and the schema */
    kerf_tool *tools;
    size_t tool_count;
    bool has_schema, one_call;
    bool is_free; /* the reply may be any text, and only strict tools are held to their parameters */
    kerf_grammar grammar;
    kerf_spot starts[KERF_REASONING_COUNT]; /* KERF_DEAD if any reply will do */
} kerf_shape;

/* It keeps a pointer to `dialect`. Free it even if this fails. */
kerf_status kerf_shape_init(kerf_shape *shape, const kerf_dialect *dialect, const kerf_structure_options *options,
                            kerf_error *err);
void kerf_shape_free(kerf_shape *shape);

/* NULL if there is none of that name. */
const kerf_tool *kerf_shape_tool(const kerf_shape *shape, const char *name);

#endif
