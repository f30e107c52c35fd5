/* Running the syntax tree. */
#ifndef KERF_TEXT_JINJA_INTERPRET_H
#define KERF_TEXT_JINJA_INTERPRET_H

#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

typedef struct jinja_scope {
    struct jinja_scope *outer;
    jinja_dict variables;
    jinja_value block_text; /* the input of a block's filters */
} jinja_scope;

typedef enum { JINJA_PROCEED, JINJA_BREAK, JINJA_CONTINUE } jinja_flow;

/* evaluate.c */
jinja_value jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node);
/* `caller` is a call block's macro, or NULL. */
jinja_value jinja_evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node, const jinja_node *caller);

/* execute.c */
jinja_scope *jinja_new_scope(jinja_run *run, jinja_scope *outer);
void jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value);
jinja_flow jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements);
jinja_value jinja_call_macro(jinja_run *run, jinja_value macro, const jinja_arguments *arguments);

/* The output between these two is returned, and is not printed. */
jinja_value jinja_start_capture(jinja_run *run);
jinja_value jinja_finish_capture(jinja_run *run, jinja_value before);

/* loop.c */
jinja_flow jinja_run_loop(jinja_run *run, jinja_scope *scope, const jinja_node *node, jinja_value values,
                          int64_t depth);
jinja_value jinja_recurse_loop(jinja_run *run, const struct jinja_loop *loop, const jinja_arguments *arguments);

#endif
