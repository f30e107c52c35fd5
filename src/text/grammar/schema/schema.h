/* From a JSON Schema to the automaton of values that fit it. docs/grammars.md says which values it allows. */
#ifndef KERF_TEXT_GRAMMAR_SCHEMA_SCHEMA_H
#define KERF_TEXT_GRAMMAR_SCHEMA_SCHEMA_H

#include "text/grammar/schema/types.h"
#include "text/grammar/syntax/syntax.h"

enum { KERF_SCHEMA_WORK_LIMIT = KERF_SYNTAX_WORK_LIMIT }; /* of all schemas that share a budget */

/* An object written as tags. A member is the rule `open`, its key, `key_end`, its value and `close`. A value that is a
   string has no quotes, and never contains `excluded`. */
typedef struct {
    kerf_node_id open, key_end, close;
    const char *excluded;
} kerf_tag_syntax;

typedef struct {
    const kerf_json *root;       /* NULL for any value */
    const char *name;            /* the start of each error message */
    unsigned types;              /* KERF_TYPE_ bits that restrict the value, besides the schema */
    const kerf_tag_syntax *tags; /* if the value is an object in tags, and not JSON */
    long *budget;
    const char *quote; /* if not NULL, keys are bare, and strings stand between two of these with no escapes */
    bool python;       /* the value is an object written as `key=value, key=value`, with True, False and None */
} kerf_schema;

/* Compiles the schema, and returns a rule for kerf_grammar_call. */
kerf_node_id kerf_grammar_schema(kerf_grammar *g, const kerf_schema *schema);

#endif
