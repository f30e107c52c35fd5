/* What a JSON Schema's keywords say, before anything is built from them. */
#ifndef KERF_TEXT_GRAMMAR_KEYWORDS_H
#define KERF_TEXT_GRAMMAR_KEYWORDS_H

#include "base/json.h"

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

/* What reading a text takes from a budget of work. */
static inline long kerf_text_work(size_t size) { return 1 + (long)(size / 8); }

unsigned kerf_type_of(const kerf_json *value);

/* Refuses a keyword that is unknown, malformed, or beside one that it cannot be joined with. `*narrowed` gets the types
   that some keyword other than `type` constrains. Subschemas are not looked at. */
kerf_status kerf_keywords_check(unsigned *narrowed, const kerf_json *schema, kerf_error *err);

/* What `type` allows. */
unsigned kerf_keywords_types(const kerf_json *schema);

/* The list of anyOf, oneOf or allOf, and that keyword; NULL if there is none. */
const kerf_json *kerf_keywords_branches(const char **keyword, const kerf_json *schema);

/* What a $ref's text points to within `root`, or NULL. */
const kerf_json *kerf_schema_resolve(const kerf_json *root, const char *reference);

/* The schema at the end of a chain of $ref, or NULL. Each link takes from `*budget`. */
const kerf_json *kerf_schema_follow(const kerf_json *root, const kerf_json *schema, long *budget);

/* At least the types that a value of `schema` can have. The schema need not have been checked. */
unsigned kerf_schema_types(const kerf_json *root, const kerf_json *schema);

/* Whether it is plain that no value fits both: by type, by their constants, or by those of a key that both have,
   provided that such a key is always written. It takes from `*budget`, and is false once that is spent. */
bool kerf_schemas_exclude(const kerf_json *root, const kerf_json *a, const kerf_json *b, long *budget);

/* The values of `const` or `enum`, one at a time. False past the last. */
bool kerf_keywords_constant(const kerf_json **out, const kerf_json *schema, size_t index);

#endif
