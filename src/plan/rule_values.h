/* The kinds of value that a rule's fields hold. Each reader fails with "FILE:LINE: cause". Given a NULL value, which is
   an absent field, each succeeds and leaves `out` alone. A single value stands for a list of one. */
#ifndef KERF_PLAN_RULE_VALUES_H
#define KERF_PLAN_RULE_VALUES_H

#include "base/formats/toml.h"
#include "plan/rules.h"

/* words[i] means the number i. */
typedef struct {
    const char *const *words;
    uint32_t count;
} kerf_vocabulary;

kerf_status kerf_read_name(const char **out, const kerf_toml *value, kerf_error *err);
kerf_status kerf_read_names(kerf_names *out, kerf_arena *arena, const kerf_toml *value, kerf_error *err);
kerf_status kerf_read_numbers(kerf_numbers *out, kerf_arena *arena, const kerf_toml *value, kerf_error *err);
kerf_status kerf_read_flag(bool *out, const kerf_toml *value, kerf_error *err);
kerf_status kerf_read_range(kerf_bounds *out, const kerf_toml *value, kerf_error *err);
kerf_status kerf_read_word(uint32_t *out, const kerf_toml *value, kerf_vocabulary known, kerf_error *err);
kerf_status kerf_read_word_set(uint32_t *out, const kerf_toml *value, kerf_vocabulary known, kerf_error *err);

/* Names of types, "float" and "quantized". */
kerf_status kerf_read_type_set(uint32_t *out, const kerf_toml *value, kerf_error *err);

/* `value` must be an array of 1 to `limit` items. */
kerf_status kerf_expect_list(const kerf_toml *value, size_t limit, kerf_error *err);

#endif
