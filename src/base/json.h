/* JSON through json-c. A parsed value is released with json_object_put. JSON's null is a NULL pointer. */
#ifndef KERF_BASE_JSON_H
#define KERF_BASE_JSON_H

#include <json.h>

#include "base/error.h"

enum { KERF_JSON_DEPTH_LIMIT = 128 };

/* Parses one value, which may follow a byte-order mark. Errors start with `name` and the line. */
kerf_status kerf_json_parse(json_object **out, const char *text, size_t size, const char *name, kerf_error *err);

/* For JSON that is written out again: it also refuses NaN, 007, 1., keys in single quotes and raw line breaks. */
kerf_status kerf_json_parse_strict(json_object **out, const char *text, size_t size, const char *name, kerf_error *err);

/* Reads a file of at most `limit` bytes that holds an object. */
kerf_status kerf_json_read(json_object **out, const char *path, size_t limit, kerf_error *err);

/* NULL if `object` is not an object, or the member is absent or null. */
json_object *kerf_json_get(const json_object *object, const char *key);

/* NULL unless the member is a string. */
const char *kerf_json_string(const json_object *object, const char *key);

bool kerf_json_is_number(const json_object *value);

#endif
