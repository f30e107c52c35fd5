/* Builds the grammar of a whole reply or of its tool calls, in one dialect. */
#ifndef KERF_TEXT_REPLY_REPLY_GRAMMAR_H
#define KERF_TEXT_REPLY_REPLY_GRAMMAR_H

#include "text/reply/spec.h"

/* The rule of arguments that fit a tool's parameters, or of any arguments if `tool` is NULL. */
kerf_node_id kerf_grammar_arguments(kerf_grammar *g, const kerf_dialect *dialect, const kerf_tool *tool, long *budget);

/* Calls of `count` of the spec's tools, to the reply's end. `arguments` has the rule of each. If masks enforce
   only calls, this sets `after_open` and `after_call`. */
kerf_node_id kerf_grammar_calls(kerf_reply_spec *spec, const kerf_tool *tools, const kerf_node_id *arguments,
                                size_t count);

/* Sets the spec's `starts`: any reasoning, and then `calls` or a text of the rule `format`. Either may be dead. */
void kerf_grammar_reply(kerf_reply_spec *spec, kerf_node_id format, kerf_node_id calls);

#endif
