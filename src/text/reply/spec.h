/* What one request asks of its reply: a schema, tools, and the grammar that enforces them. It is immutable. */
#ifndef KERF_TEXT_REPLY_SPEC_H
#define KERF_TEXT_REPLY_SPEC_H

#include "kerf/structure.h"
#include "text/grammar/schema/schema.h"
#include "text/reply/dialect.h"
#include "text/reply/tools.h"

/* How much of a reply is constrained by masks. */
typedef enum { KERF_ENFORCE_NOTHING, KERF_ENFORCE_CALLS, KERF_ENFORCE_REPLY } kerf_enforcement;

typedef struct {
    const kerf_dialect *dialect;
    kerf_json_doc json; /* of the tools and the schema */
    kerf_tools tools;
    kerf_enforcement enforces;
    bool has_format;   /* a schema, a regular expression or a grammar constrains the content */
    bool keeps_blanks; /* white space at the content's start is part of that format */
    bool one_call;
    kerf_grammar grammar;
    kerf_node_id starts[KERF_REASONING_COUNT]; /* the start nodes, if the whole reply is constrained */
    /* Where masks take over a free reply: after the mark that opens calls, or after the mark of each tool's call. */
    kerf_node_id after_open, *after_call;
} kerf_reply_spec;

/* It keeps a pointer to `dialect`. Free it even if this fails. */
kerf_status kerf_reply_spec_init(kerf_reply_spec *spec, const kerf_dialect *dialect,
                                 const kerf_structure_options *options, kerf_error *err);
void kerf_reply_spec_free(kerf_reply_spec *spec);

/* reply_grammar.c */

/* The rule of arguments that fit a tool's parameters, or of any arguments if `tool` is NULL. */
kerf_node_id kerf_grammar_arguments(kerf_grammar *g, const kerf_dialect *dialect, const kerf_tool *tool, long *budget);

/* Calls of `count` of the spec's tools, to the reply's end. `arguments` has the rule of each. If masks enforce
   only calls, this sets `after_open` and `after_call`. */
kerf_node_id kerf_grammar_calls(kerf_reply_spec *spec, const kerf_tool *tools, const kerf_node_id *arguments,
                                size_t count);

/* Sets the spec's `starts`: any reasoning, and then `calls` or a text of the rule `format`. Either may be dead. */
void kerf_grammar_reply(kerf_reply_spec *spec, kerf_node_id format, kerf_node_id calls);

#endif
