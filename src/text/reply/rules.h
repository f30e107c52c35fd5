/* A dialect's marks as parts of a grammar. Each builder takes the node that follows, as the grammar's own do. */
#ifndef KERF_TEXT_REPLY_RULES_H
#define KERF_TEXT_REPLY_RULES_H

#include "text/reply/shape.h"

/* The rule of arguments that fit a tool's parameters, or of any arguments if `tool` is NULL. */
kerf_spot kerf_rules_arguments(kerf_grammar *g, const kerf_dialect *dialect, const kerf_tool *tool, long *budget);

/* Calls of `count` of the shape's tools, to the reply's end. `arguments` has the rule of each. If the shape holds only
   calls, this sets `after_open` and `after_call`. */
kerf_spot kerf_rules_calls(kerf_shape *shape, const kerf_tool *tools, const kerf_spot *arguments, size_t count);

/* Sets the shape's `starts`: any reasoning, and then `calls` or a text of the rule `format`. Either may be dead. */
void kerf_rules_reply(kerf_shape *shape, kerf_spot format, kerf_spot calls);

#endif
