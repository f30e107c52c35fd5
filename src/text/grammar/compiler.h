/* What the parts of the schema compiler share. */
#ifndef KERF_TEXT_GRAMMAR_COMPILER_H
#define KERF_TEXT_GRAMMAR_COMPILER_H

#include "base/arena.h"
#include "text/grammar/schema.h"

typedef enum {
    KERF_AS_JSON,
    KERF_AS_TAGS, /* an object, whose values are bare */
    KERF_AS_BARE, /* JSON, but a string has no quotes */
} kerf_spelling;

/* A subschema, and how it is to be written. */
typedef struct {
    const kerf_json *schema; /* NULL for any value */
    unsigned types;
    kerf_spelling spelling;
    bool is_branch; /* of a oneOf: an object's keys with constant values, which tell branches apart, are never left out
                     */
} kerf_subject;

typedef struct {
    kerf_subject subject;
    const char *reference;
    kerf_spot rule;
} kerf_definition;

typedef struct {
    kerf_grammar *g;
    const kerf_schema *source;
    kerf_arena arena;
    kerf_buffer path; /* of the subschema at hand, for errors */
    kerf_definition *definitions;
    size_t definition_count;
    kerf_spot string, integer, number; /* rules with no bounds, once they are built */
} kerf_compiler;

/* Keeps the first error, with the path before it. Returns KERF_DEAD. */
kerf_spot kerf_compiler_fail(kerf_compiler *c, kerf_status status, const char *format, ...) KERF_PRINTF(3, 4);

/* Zeroed, in the arena. On failure it sets the error. */
void *kerf_compiler_alloc(kerf_compiler *c, size_t count, size_t size);

/* A value's JSON, which lives in the arena. */
kerf_slice kerf_compiler_json(kerf_compiler *c, const kerf_json *value);

/* A count that kerf_keywords_check has passed. */
uint32_t kerf_compiler_count(const kerf_json *schema, const char *keyword, uint32_t absent);

/* The subschema found under `keyword`, and then under `key` unless that is NULL. */
kerf_spot kerf_compile_child(kerf_compiler *c, kerf_subject child, const char *keyword, const char *key,
                             kerf_spot next);
kerf_spot kerf_compile_element(kerf_compiler *c, kerf_subject list, const char *keyword, size_t index, kerf_spot next);

/* A subschema that is used many times, and is built once. */
kerf_spot kerf_compile_shared(kerf_compiler *c, kerf_subject child, const char *keyword, kerf_spot next);

/* For a schema with a `quote`: a key and its colon; and a constant. */
kerf_spot kerf_compile_quoted_key(kerf_compiler *c, const char *key, kerf_spot next);
kerf_spot kerf_compile_quoted_value(kerf_compiler *c, const kerf_json *value, kerf_spot next);

kerf_spot kerf_compile_constants(kerf_compiler *c, kerf_subject subject, kerf_spot next);
kerf_spot kerf_compile_string(kerf_compiler *c, kerf_subject subject, kerf_spot next);
kerf_spot kerf_compile_number(kerf_compiler *c, kerf_subject subject, kerf_spot next);
kerf_spot kerf_compile_array(kerf_compiler *c, kerf_subject subject, kerf_spot next);
kerf_spot kerf_compile_object(kerf_compiler *c, kerf_subject subject, kerf_spot next);

#endif
