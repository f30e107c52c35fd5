#include "plan/rule_values.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

kerf_status kerf_expect_list(const kerf_toml *value, size_t limit, kerf_error *err) {
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_ARRAY, err));
    if (value->count == 0) return kerf_toml_fail(err, value, "'%s' is empty", value->key);
    if (value->count > limit) return kerf_toml_fail(err, value, "'%s' has more than %zu items", value->key, limit);
    return KERF_OK;
}

static kerf_status as_list(const kerf_toml **items, uint32_t *count, const kerf_toml *value, kerf_error *err) {
    const bool is_list = value->type == KERF_TOML_ARRAY;
    if (is_list) KERF_TRY(kerf_expect_list(value, KERF_RULE_LIST_LIMIT, err));
    *items = is_list ? value->items : value;
    *count = is_list ? (uint32_t)value->count : 1;
    return KERF_OK;
}

kerf_status kerf_read_name(const char **out, const kerf_toml *value, kerf_error *err) {
    if (!value) return KERF_OK;
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_STRING, err));
    const size_t length = strspn(value->string, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    if (length == 0 || length > KERF_RULE_NAME_LIMIT || value->string[length])
        return kerf_toml_fail(err, value, "'%s' must be a name of 1 to %d letters, digits, '_', '-' or '.'", value->key,
                              KERF_RULE_NAME_LIMIT);
    *out = value->string;
    return KERF_OK;
}

kerf_status kerf_read_names(kerf_names *out, kerf_arena *arena, const kerf_toml *value, kerf_error *err) {
    if (!value) return KERF_OK;
    const kerf_toml *items = NULL;
    KERF_TRY(as_list(&items, &out->count, value, err));
    const char **names = KERF_ARENA_NEW(arena, const char *, out->count);
    if (!names) return kerf_fail_memory(err);
    out->items = names;
    for (uint32_t i = 0; i < out->count; i++) KERF_TRY(kerf_read_name(&names[i], &items[i], err));
    return KERF_OK;
}

kerf_status kerf_read_numbers(kerf_numbers *out, kerf_arena *arena, const kerf_toml *value, kerf_error *err) {
    if (!value) return KERF_OK;
    const kerf_toml *items = NULL;
    KERF_TRY(as_list(&items, &out->count, value, err));
    double *numbers = KERF_ARENA_NEW(arena, double, out->count);
    if (!numbers) return kerf_fail_memory(err);
    out->items = numbers;
    for (uint32_t i = 0; i < out->count; i++) {
        if ((items[i].type != KERF_TOML_INTEGER && items[i].type != KERF_TOML_FLOAT) || !isfinite(items[i].number))
            return kerf_toml_fail(err, &items[i], "'%s' must be a finite number or a list of them", value->key);
        numbers[i] = items[i].number;
    }
    return KERF_OK;
}

kerf_status kerf_read_flag(bool *out, const kerf_toml *value, kerf_error *err) {
    if (!value) return KERF_OK;
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_BOOLEAN, err));
    *out = value->number != 0;
    return KERF_OK;
}

kerf_status kerf_read_range(kerf_bounds *out, const kerf_toml *value, kerf_error *err) {
    if (!value) return KERF_OK;
    const kerf_toml *ends = value->items;
    if (value->type != KERF_TOML_ARRAY || value->count != 2 || ends[0].type != KERF_TOML_INTEGER ||
        ends[1].type != KERF_TOML_INTEGER)
        return kerf_toml_fail(err, value, "'%s' must be two integers, [lo, hi]", value->key);
    if (ends[0].number < 1 || ends[0].number > ends[1].number || ends[1].number > KERF_RULE_ROWS_LIMIT)
        return kerf_toml_fail(err, value, "'%s' must have 1 <= lo <= hi <= %d", value->key, KERF_RULE_ROWS_LIMIT);
    *out = (kerf_bounds){(uint32_t)ends[0].number, (uint32_t)ends[1].number};
    return KERF_OK;
}

kerf_status kerf_read_word(uint32_t *out, const kerf_toml *value, kerf_vocabulary known, kerf_error *err) {
    if (!value) return KERF_OK;
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_STRING, err));
    for (*out = 0; *out < known.count; ++*out)
        if (strcmp(known.words[*out], value->string) == 0) return KERF_OK;
    char choices[320] = "";
    for (size_t i = 0, used = 0; i < known.count && used < sizeof choices; i++)
        used += (size_t)snprintf(choices + used, sizeof choices - used, "%s%s", i ? ", " : "", known.words[i]);
    return kerf_toml_fail(err, value, "'%s' cannot be '%.64s'; it takes %s", value->key, value->string, choices);
}

kerf_status kerf_read_word_set(uint32_t *out, const kerf_toml *value, kerf_vocabulary known, kerf_error *err) {
    if (!value) return KERF_OK;
    const kerf_toml *items = NULL;
    uint32_t count = 0;
    KERF_TRY(as_list(&items, &count, value, err));
    *out = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t word = 0;
        KERF_TRY(kerf_read_word(&word, &items[i], known, err));
        *out |= 1U << word;
    }
    return KERF_OK;
}

kerf_status kerf_read_type_set(uint32_t *out, const kerf_toml *value, kerf_error *err) {
    enum { FLOAT = KERF_DTYPE_COUNT, QUANTIZED, WORD_COUNT };
    _Static_assert(WORD_COUNT <= 32, "a set has 32 bits");
    if (!value) return KERF_OK;
    const char *words[WORD_COUNT] = {[FLOAT] = "float", [QUANTIZED] = "quantized"};
    for (int type = 0; type < KERF_DTYPE_COUNT; type++) words[type] = kerf_dtypes[type].name;
    uint32_t named = 0;
    KERF_TRY(kerf_read_word_set(&named, value, (kerf_vocabulary){words, WORD_COUNT}, err));
    *out = 0;
    for (int type = 0; type < KERF_DTYPE_COUNT; type++) {
        const int kind = kerf_dtype_is_quantized((kerf_dtype)type) ? QUANTIZED : FLOAT;
        if (named & (1U << type | 1U << kind)) *out |= 1U << type;
    }
    return KERF_OK;
}
