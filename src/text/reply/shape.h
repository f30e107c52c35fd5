/* What one request asks of its reply: a schema, tools, and the grammar that enforces them. It is immutable. */
#ifndef KERF_TEXT_REPLY_SHAPE_H
#define KERF_TEXT_REPLY_SHAPE_H

#include "kerf/structure.h"
#include "text/grammar/schema.h"
#include "text/reply/dialect.h"
#include "text/reply/tools.h"

/* How much of a reply masks hold. */
typedef enum { KERF_HOLDS_NOTHING, KERF_HOLDS_CALLS, KERF_HOLDS_REPLY } kerf_hold;

typedef struct {
    const kerf_dialect *dialect;
    kerf_json_doc json; /* of the tools and the schema */
    kerf_tools tools;
    kerf_hold holds;
    bool has_format;   /* a schema, a regular expression or a grammar holds the content */
    bool keeps_blanks; /* white space at the content's start is part of that format */
    bool one_call;
    kerf_grammar grammar;
    kerf_spot starts[KERF_REASONING_COUNT]; /* of a reply that is held whole */
    /* Where masks take over a free reply: after the mark that opens calls, or after the mark of each tool's call. */
    kerf_spot after_open, *after_call;
} kerf_shape;

/* It keeps a pointer to `dialect`. Free it even if this fails. */
kerf_status kerf_shape_init(kerf_shape *shape, const kerf_dialect *dialect, const kerf_structure_options *options,
                            kerf_error *err);
void kerf_shape_free(kerf_shape *shape);

size_t kerf_shape_bytes(const kerf_shape *shape);

#endif
