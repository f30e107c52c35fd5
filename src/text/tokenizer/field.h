/* Typed members of the objects in a tokenizer's files. An error names the member. */
#ifndef KERF_TEXT_TOKENIZER_FIELD_H
#define KERF_TEXT_TOKENIZER_FIELD_H

#include "text/tokenizer/unicode.h"

/* A member that is absent or null is NULL, and an error only if it is required. */
kerf_status kerf_field(const kerf_json **out, const kerf_json *object, const char *key, kerf_json_type type,
                       bool required, kerf_error *err);

/* Leaves `*out` as it is if the member is absent or null. */
kerf_status kerf_field_flag(bool *out, const kerf_json *object, const char *key, kerf_error *err);

/* A required string of valid UTF-8. A NUL follows it. */
kerf_status kerf_field_text(kerf_str *out, const kerf_json *object, const char *key, kerf_error *err);

/* The same, copied with its NUL into `capacity` bytes. */
kerf_status kerf_field_short_text(char *out, size_t capacity, const kerf_json *object, const char *key,
                                  kerf_error *err);

/* Calls `visit` with each transform that `json` declares, going into Sequences, whose lists lie under `list_key`. */
typedef kerf_status (*kerf_transform_visitor)(void *context, const char *type, const kerf_json *transform,
                                              kerf_error *err);
kerf_status kerf_field_each_transform(const kerf_json *json, const char *list_key, kerf_transform_visitor visit,
                                      void *context, kerf_error *err);

#define kerf_fail_transform(err) kerf_fail(err, KERF_E_UNSUPPORTED, "this type is not supported")

#endif
