/* The types of JSON Schema, and a quick look at a schema that has not been compiled. */
#ifndef KERF_TEXT_GRAMMAR_SCHEMA_TYPES_H
#define KERF_TEXT_GRAMMAR_SCHEMA_TYPES_H

#include "base/formats/json.h"

enum {
    KERF_TYPE_NULL = 1 << 0,
    KERF_TYPE_BOOLEAN = 1 << 1,
    KERF_TYPE_INTEGER = 1 << 2,
    KERF_TYPE_FRACTION = 1 << 3, /* the numbers that are not integers */
    KERF_TYPE_STRING = 1 << 4,
    KERF_TYPE_ARRAY = 1 << 5,
    KERF_TYPE_OBJECT = 1 << 6,
    KERF_TYPE_NUMBER = KERF_TYPE_INTEGER | KERF_TYPE_FRACTION,
    KERF_TYPE_ANY = (1 << 7) - 1,
};

unsigned kerf_type_of(const kerf_json *value);

/* The KERF_TYPE_ bits that the value of a `type` keyword allows; 0 if it is malformed. */
unsigned kerf_types_named(const kerf_json *names);

/* What a fragment such as "#/$defs/a" points to within `root`, or NULL. */
const kerf_json *kerf_schema_resolve(const kerf_json *root, const char *reference);

/* A superset of the types that a value of `schema` can have. The schema need not have been checked. */
unsigned kerf_schema_types(const kerf_json *root, const kerf_json *schema);

#endif
