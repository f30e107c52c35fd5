/* From a JSON Schema to the automaton of values that fit it. docs/structured-output.md says which of them it allows. */
#ifndef KERF_TEXT_GRAMMAR_SCHEMA_H
#define KERF_TEXT_GRAMMAR_SCHEMA_H

#include "text/grammar/grammar.h"
#include "text/grammar/keywords.h"

enum {
    KERF_SCHEMA_WORK_LIMIT = 1 << 20, /* values read and compared, by all schemas that share a budget */
    KERF_SCHEMA_REFERENCE_LIMIT = 2048,
    KERF_SCHEMA_KEY_LIMIT = 1024, /* bytes of a property's name */
};

/* An object whose members are written `open` KEY `key_end` VALUE `close`, which are rules. Strings have no quotes. */
typedef struct {
    kerf_spot open, key_end, close;
    const char *excluded; /* no string holds it */
} kerf_tags;

typedef struct {
    const kerf_json *root; /* NULL for any value */
    const char *name;      /* starts each error */
    unsigned types;        /* that the value may have, whatever the schema allows */
    const kerf_tags *tags; /* if the value is an object in tags, and not JSON */
    long *budget;
    const char *quote; /* if not NULL, keys are bare, and strings stand between two of these with no escapes */
    bool python;       /* the object is keyword arguments, with no brackets around them */
} kerf_schema;

/* A rule, to be called. */
kerf_spot kerf_grammar_schema(kerf_grammar *g, const kerf_schema *schema);

#endif
