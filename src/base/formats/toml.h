/* TOML as a plain tree that remembers where each value was written. */
#ifndef KERF_BASE_FORMATS_TOML_H
#define KERF_BASE_FORMATS_TOML_H

#ifdef __cplusplus
extern "C" {
#endif

#include "base/arena.h"
#include "base/error.h"

enum { KERF_TOML_SIZE_LIMIT = 4 << 20 };

typedef enum {
    KERF_TOML_TABLE,
    KERF_TOML_ARRAY,
    KERF_TOML_STRING,
    KERF_TOML_INTEGER,
    KERF_TOML_FLOAT,
    KERF_TOML_BOOLEAN,
} kerf_toml_type;

typedef struct kerf_toml {
    kerf_toml_type type;
    const char *file;
    uint32_t line;
    const char *key; /* an array's items have the array's key; the root has "" */
    const char *string;
    double number;                 /* an integer, a float, or a boolean as 0 or 1 */
    const struct kerf_toml *items; /* a table's members, sorted by key, or an array's items */
    size_t count;
} kerf_toml;

/* The tree lives in `arena`. */
kerf_status kerf_toml_parse(const kerf_toml **out, kerf_arena *arena, const char *text, size_t size, const char *file,
                            kerf_error *err);
kerf_status kerf_toml_read(const kerf_toml **out, kerf_arena *arena, const char *path, kerf_error *err);

/* NULL if `table` is NULL or not a table, or lacks the key. */
const kerf_toml *kerf_toml_get(const kerf_toml *table, const char *key);

/* A table with the members of `top`, and those of `under` that it lacks. `under` may be NULL. If `deep`, a
   member that is a table in both is overlaid in the same way. */
kerf_status kerf_toml_overlay(const kerf_toml **out, kerf_arena *arena, const kerf_toml *top, const kerf_toml *under,
                              bool deep, kerf_error *err);

/* Each of these fails with "FILE:LINE: cause". */
kerf_status kerf_toml_expect(const kerf_toml *value, kerf_toml_type type, kerf_error *err);
kerf_status kerf_toml_required(const kerf_toml **out, const kerf_toml *table, const char *key, kerf_toml_type type,
                               kerf_error *err);
/* `table` must be a table with no key outside `known`, a list that ends with NULL. */
kerf_status kerf_toml_only(const kerf_toml *table, const char *const *known, kerf_error *err);

#define kerf_toml_fail(err, value, ...)                                                                              \
    (kerf_error_set(err, KERF_E_FORMAT, __VA_ARGS__), kerf_error_prefix(err, "%s:%u", (value)->file, (value)->line), \
     KERF_E_FORMAT)

#ifdef __cplusplus
}
#endif
#endif
