/* JSON through json-c. A parsed value is released with json_object_put. JSON's null is a NULL pointer. */
#ifndef KERF_BASE_JSON_H
#define KERF_BASE_JSON_H

#include <json.h>

#include "base/error.h"

/* A parsed object takes 800 bytes, even if its text has two, and another value up to 200. */
enum { KERF_JSON_DEPTH_LIMIT = 128, KERF_JSON_OBJECT_LIMIT = 1 << 18, KERF_JSON_VALUE_LIMIT = 1 << 21 };

typedef struct {
    size_t objects, values;
} kerf_json_tally;

/* Fails if the tally is past the limits. */
kerf_status kerf_json_check_tally(const kerf_json_tally *tally, kerf_error *err);

/* Adds what parsing a text would make, and checks the tally. Texts that are held together share one. */
kerf_status kerf_json_count(kerf_json_tally *tally, const char *text, size_t size, const char *name, kerf_error *err);

/* Parses one value, which may follow a byte-order mark. Errors start with `name` and the line. */
kerf_status kerf_json_parse(json_object **out, const char *text, size_t size, const char *name, kerf_error *err);

/* For JSON that is written out again: it also refuses NaN, 007, 1. and raw line breaks. */
kerf_status kerf_json_parse_strict(json_object **out, const char *text, size_t size, const char *name, kerf_error *err);

/* Reads a file of at most `limit` bytes that holds an object. */
kerf_status kerf_json_read(json_object **out, const char *path, size_t limit, kerf_error *err);

/* NULL if `object` is not an object, or the member is absent or null. */
json_object *kerf_json_get(const json_object *object, const char *key);

/* NULL unless the member is a string. */
const char *kerf_json_string(const json_object *object, const char *key);

/* Fails if `key` has no value, but is there in another letter case, as in keyName or key-name, or with spaces around
   it. Call it where an absent key has a default. */
kerf_status kerf_json_check_spelling(const json_object *object, const char *key, kerf_error *err);

bool kerf_json_is_number(const json_object *value);

#endif
