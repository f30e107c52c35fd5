/* Each read_ function fails with "FILE:LINE: cause". Given a NULL value, which is an absent field, it succeeds and
   leaves `out` alone. A single value stands for a list of one. */
#include "plan/rule_parse.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plan/digest.h"

/* words[i] means the number i. */
typedef struct {
    const char *const *words;
    uint32_t count;
} vocabulary;

#define WORDS(array) ((vocabulary){array, KERF_COUNT(array)})

const char *const kerf_mode_names[KERF_MODE_COUNT] = {"decode", "multi_seq", "prefill",
                                                      "draft",  "verify",    "verify_batch"};

static kerf_status expect_list(const kerf_toml *value, size_t limit, kerf_error *err) {
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_ARRAY, err));
    if (value->count == 0) return kerf_toml_fail(err, value, "'%s' is empty", value->key);
    if (value->count > limit) return kerf_toml_fail(err, value, "'%s' has more than %zu items", value->key, limit);
    return KERF_OK;
}

static kerf_status as_list(const kerf_toml **items, uint32_t *count, const kerf_toml *value, kerf_error *err) {
    const bool is_list = value->type == KERF_TOML_ARRAY;
    if (is_list) KERF_TRY(expect_list(value, KERF_RULE_LIST_LIMIT, err));
    *items = is_list ? value->items : value;
    *count = is_list ? (uint32_t)value->count : 1;
    return KERF_OK;
}

static kerf_status read_name(const char **out, const kerf_toml *value, kerf_error *err) {
    if (!value) return KERF_OK;
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_STRING, err));
    const size_t length = strspn(value->string, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    if (length == 0 || length > KERF_RULE_NAME_LIMIT || value->string[length])
        return kerf_toml_fail(err, value, "'%s' must be a name of 1 to %d letters, digits, '_', '-' or '.'", value->key,
                              KERF_RULE_NAME_LIMIT);
    *out = value->string;
    return KERF_OK;
}

static kerf_status read_names(kerf_names *out, kerf_arena *arena, const kerf_toml *value, kerf_error *err) {
    if (!value) return KERF_OK;
    const kerf_toml *items = NULL;
    KERF_TRY(as_list(&items, &out->count, value, err));
    const char **names = KERF_ARENA_NEW(arena, const char *, out->count);
    if (!names) return kerf_fail_memory(err);
    out->items = names;
    for (uint32_t i = 0; i < out->count; i++) KERF_TRY(read_name(&names[i], &items[i], err));
    return KERF_OK;
}

static kerf_status read_numbers(kerf_numbers *out, kerf_arena *arena, const kerf_toml *value, kerf_error *err) {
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

static kerf_status read_flag(bool *out, const kerf_toml *value, kerf_error *err) {
    if (!value) return KERF_OK;
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_BOOLEAN, err));
    *out = value->number != 0;
    return KERF_OK;
}

static kerf_status read_range(kerf_bounds *out, const kerf_toml *value, kerf_error *err) {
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

static kerf_status read_word(uint32_t *out, const kerf_toml *value, vocabulary known, kerf_error *err) {
    if (!value) return KERF_OK;
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_STRING, err));
    for (*out = 0; *out < known.count; ++*out)
        if (strcmp(known.words[*out], value->string) == 0) return KERF_OK;
    char choices[320] = "";
    for (size_t i = 0, used = 0; i < known.count && used < sizeof choices; i++)
        used += (size_t)snprintf(choices + used, sizeof choices - used, "%s%s", i ? ", " : "", known.words[i]);
    return kerf_toml_fail(err, value, "'%s' cannot be '%.64s'; it takes %s", value->key, value->string, choices);
}

static kerf_status read_word_set(uint32_t *out, const kerf_toml *value, vocabulary known, kerf_error *err) {
    if (!value) return KERF_OK;
    const kerf_toml *items = NULL;
    uint32_t count = 0;
    KERF_TRY(as_list(&items, &count, value, err));
    *out = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t word = 0;
        KERF_TRY(read_word(&word, &items[i], known, err));
        *out |= 1U << word;
    }
    return KERF_OK;
}

/* Names of types, "float" and "quantized". */
static kerf_status read_type_set(uint32_t *out, const kerf_toml *value, kerf_error *err) {
    enum { FLOAT = KERF_DTYPE_COUNT, QUANTIZED, WORD_COUNT };
    _Static_assert(WORD_COUNT <= 32, "a set has 32 bits");
    if (!value) return KERF_OK;
    const char *words[WORD_COUNT] = {[FLOAT] = "float", [QUANTIZED] = "quantized"};
    for (int type = 0; type < KERF_DTYPE_COUNT; type++) words[type] = kerf_dtypes[type].name;
    uint32_t named = 0;
    KERF_TRY(read_word_set(&named, value, (vocabulary){words, WORD_COUNT}, err));
    *out = 0;
    for (int type = 0; type < KERF_DTYPE_COUNT; type++) {
        const int kind = kerf_dtype_is_quantized((kerf_dtype)type) ? QUANTIZED : FLOAT;
        if (named & (1U << type | 1U << kind)) *out |= 1U << type;
    }
    return KERF_OK;
}

/* `known` ends with NULL, and its first `required` keys must be present. */
static kerf_status check_keys(const kerf_toml *table, const char *const *known, size_t required, kerf_error *err) {
    KERF_TRY(kerf_toml_only(table, known, err));
    for (size_t i = 0; i < required; i++)
        if (!kerf_toml_get(table, known[i])) return kerf_toml_fail(err, table, "'%s' is missing", known[i]);
    return KERF_OK;
}

static kerf_status parse_params(kerf_pattern_item *item, kerf_arena *arena, const kerf_toml *params, kerf_error *err) {
    if (!params) return KERF_OK;
    const char *known[KERF_PARAM_COUNT + 1] = {0};
    for (int i = 0; i < KERF_PARAM_COUNT; i++) known[i] = kerf_param_names[i];
    KERF_TRY(kerf_toml_only(params, known, err));
    for (int i = 0; i < KERF_PARAM_COUNT; i++)
        KERF_TRY(read_numbers(&item->params[i], arena, kerf_toml_get(params, known[i]), err));
    return KERF_OK;
}

static kerf_status parse_item(kerf_pattern_item *item, kerf_arena *arena, const kerf_toml *table, kerf_error *err) {
    static const char *const keys[] = {"op",     "role",    "roles",  "layer_kind", "weight", "input", "writes",
                                       "params", "sibling", "beside", "keep",       "stored", NULL};
    KERF_TRY(check_keys(table, keys, 1, err));
    const char *op_names[KERF_OP_COUNT];
    uint32_t op = 0;
    for (size_t i = 0; i < KERF_OP_COUNT; i++) op_names[i] = kerf_ops[i].name;
    KERF_TRY(read_word(&op, kerf_toml_get(table, "op"), WORDS(op_names), err));
    item->op = (kerf_op)op;
    const kerf_toml *role = kerf_toml_get(table, "role"), *roles = kerf_toml_get(table, "roles");
    if (role && roles) return kerf_toml_fail(err, roles, "give 'role' or 'roles', not both");
    KERF_TRY(read_names(&item->roles, arena, role ? role : roles, err));
    KERF_TRY(read_names(&item->layer_kinds, arena, kerf_toml_get(table, "layer_kind"), err));
    KERF_TRY(read_type_set(&item->weight_types, kerf_toml_get(table, "weight"), err));
    KERF_TRY(read_word_set(&item->input_formats, kerf_toml_get(table, "input"), WORDS(kerf_format_names), err));
    KERF_TRY(read_word_set(&item->output_formats, kerf_toml_get(table, "writes"), WORDS(kerf_format_names), err));
    KERF_TRY(parse_params(item, arena, kerf_toml_get(table, "params"), err));
    KERF_TRY(read_flag(&item->sibling, kerf_toml_get(table, "sibling"), err));
    KERF_TRY(read_flag(&item->beside, kerf_toml_get(table, "beside"), err));
    KERF_TRY(read_flag(&item->keep, kerf_toml_get(table, "keep"), err));
    return read_flag(&item->stored, kerf_toml_get(table, "stored"), err);
}

static kerf_status parse_pattern(kerf_rule *rule, kerf_arena *arena, const kerf_toml *list, kerf_error *err) {
    KERF_TRY(expect_list(list, KERF_PATTERN_LIMIT, err));
    kerf_pattern_item *items = KERF_ARENA_NEW(arena, kerf_pattern_item, list->count);
    if (!items) return kerf_fail_memory(err);
    for (size_t i = 0; i < list->count; i++) KERF_TRY(parse_item(&items[i], arena, &list->items[i], err));
    if (items[0].sibling) return kerf_toml_fail(err, list->items, "the first item cannot be a 'sibling'");
    if (items[0].beside) return kerf_toml_fail(err, list->items, "the first item cannot be 'beside' another");
    rule->pattern = items;
    rule->pattern_count = (uint32_t)list->count;
    return KERF_OK;
}

static kerf_status parse_names_or_none(kerf_names *out, kerf_arena *arena, const kerf_toml *value, kerf_error *err) {
    if (value && value->type == KERF_TOML_ARRAY && value->count == 0) return KERF_OK;
    return read_names(out, arena, value, err);
}

static kerf_status parse_repeat(kerf_repeat *out, const kerf_toml *value, kerf_error *err) {
    static const char *const words[] = {"once", "per_row", "chunkN", "per_row_but_last", "per_run"};
    if (!value) return KERF_OK;
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_STRING, err));
    if (strncmp(value->string, "chunk", strlen("chunk")) == 0) {
        const char *digits = value->string + strlen("chunk");
        const unsigned long chunk = strtoul(digits, NULL, 10);
        if (digits[strspn(digits, "0123456789")] || chunk < 1 || chunk > KERF_RULE_ROWS_LIMIT)
            return kerf_toml_fail(err, value, "'%s' needs a number from 1 to %d after 'chunk', as in 'chunk64'",
                                  value->key, KERF_RULE_ROWS_LIMIT);
        *out = (kerf_repeat){KERF_REPEAT_CHUNK, (uint32_t)chunk};
        return KERF_OK;
    }
    uint32_t word = 0;
    KERF_TRY(read_word(&word, value, WORDS(words), err));
    out->kind = (kerf_repeat_kind)(KERF_REPEAT_ONCE + word);
    return KERF_OK;
}

static kerf_status parse_launches(kerf_rule *rule, kerf_arena *arena, const kerf_toml *table, kerf_error *err) {
    kerf_names kernels = {0};
    KERF_TRY(parse_names_or_none(&kernels, arena, kerf_toml_get(table, "kernels"), err));
    rule->kernels = kernels.items;
    rule->kernel_count = kernels.count;
    KERF_TRY(read_name(&rule->emitter, kerf_toml_get(table, "emitter"), err));
    KERF_TRY(parse_repeat(&rule->repeat, kerf_toml_get(table, "repeat"), err));
    const kerf_toml *copies = kerf_toml_get(table, "copies");
    KERF_TRY(parse_repeat(&rule->copies, copies, err));
    if (rule->repeat.kind == KERF_REPEAT_PER_RUN) return KERF_OK;
    if (copies && rule->copies.kind == KERF_REPEAT_PER_RUN)
        return kerf_toml_fail(err, copies, "'copies' can be 'per_run' only if 'repeat' is");
    if (!copies && kernels.count == 0) rule->copies = rule->repeat;
    return KERF_OK;
}

static kerf_status parse_conditions(kerf_rule *rule, kerf_arena *arena, const kerf_toml *table, kerf_error *err) {
    static const char *const policy_keys[] = {"kv_cache_dtype", NULL};
    KERF_TRY(read_range(&rule->rows, kerf_toml_get(table, "rows"), err));
    KERF_TRY(read_word_set(&rule->modes, kerf_toml_get(table, "modes"), WORDS(kerf_mode_names), err));
    KERF_TRY(parse_names_or_none(&rule->capabilities, arena, kerf_toml_get(table, "requires"), err));
    const kerf_toml *when = kerf_toml_get(table, "when"), *priority = NULL;
    if (when) KERF_TRY(kerf_toml_only(when, policy_keys, err));
    KERF_TRY(read_type_set(&rule->kv_types, kerf_toml_get(when, "kv_cache_dtype"), err));
    if (when && rule->kv_types && !(rule->kv_types & KERF_KV_TYPES))
        return kerf_toml_fail(err, when, "a KV cache's type is f16, bf16, f32, q8_0, fp8 or q4_0");
    KERF_TRY(kerf_toml_required(&priority, table, "priority", KERF_TOML_INTEGER, err));
    if (priority->number < INT32_MIN || priority->number > INT32_MAX)
        return kerf_toml_fail(err, priority, "'priority' must fit in 32 bits");
    rule->priority = (int32_t)priority->number;
    return KERF_OK;
}

static kerf_status parse_numerics(kerf_rule *rule, const kerf_toml *table, kerf_error *err) {
    static const char *const words[] = {"reference", "bit_identical", "differs"};
    const kerf_toml *numerics = kerf_toml_get(table, "numerics"), *lever = kerf_toml_get(table, "lever"), *cite = NULL;
    uint32_t word = 0;
    KERF_TRY(read_word(&word, numerics, WORDS(words), err));
    rule->numerics = (kerf_numerics)word;
    if (rule->numerics == KERF_NUMERICS_BIT_IDENTICAL)
        KERF_TRY(read_name(&rule->microtest, kerf_toml_get(table, "microtest"), err));
    KERF_TRY(read_name(&rule->lever, lever, err));
    if (rule->numerics == KERF_NUMERICS_BIT_IDENTICAL && !rule->microtest)
        return kerf_toml_fail(err, numerics, "a 'bit_identical' rule must name its 'microtest'");
    if (rule->numerics == KERF_NUMERICS_DIFFERS && !lever)
        return kerf_toml_fail(err, numerics, "a 'differs' rule must name its 'lever'");
    if (rule->numerics != KERF_NUMERICS_DIFFERS && lever)
        return kerf_toml_fail(err, lever, "only a 'differs' rule has a 'lever'");
    KERF_TRY(kerf_toml_required(&cite, table, "cite", KERF_TOML_STRING, err));
    rule->cite = cite->string;
    return cite->string[0] ? KERF_OK : kerf_toml_fail(err, cite, "'cite' is empty");
}

static kerf_status parse_run_repeat(kerf_run_repeat *out, const kerf_toml *value, kerf_error *err) {
    static const char *const words[] = {"once", "per_seq", "per_row", "per_seq_row_but_last"};
    uint32_t word = 0;
    KERF_TRY(read_word(&word, value, WORDS(words), err));
    *out = value ? (kerf_run_repeat)(KERF_RUN_ONCE + word) : KERF_RUN_NEVER;
    return KERF_OK;
}

static kerf_status parse_flag_filter(kerf_flag_filter *out, const kerf_toml *value, kerf_error *err) {
    bool flag = false;
    KERF_TRY(read_flag(&flag, value, err));
    if (value) *out = flag ? KERF_ONLY_TRUE : KERF_ONLY_FALSE;
    return KERF_OK;
}

static kerf_status parse_run_launch(kerf_run_launch *out, const kerf_rule *rule, const kerf_toml *table,
                                    kerf_error *err) {
    static const char *const keys[] = {"kernel", "repeat", NULL};
    KERF_TRY(check_keys(table, keys, 2, err));
    const vocabulary kernels = {rule->kernels, rule->kernel_count};
    KERF_TRY(read_word(&out->kernel, kerf_toml_get(table, "kernel"), kernels, err));
    return parse_run_repeat(&out->repeat, kerf_toml_get(table, "repeat"), err);
}

static kerf_status parse_selector(kerf_selector *out, kerf_arena *arena, const kerf_rule *rule, const kerf_toml *table,
                                  kerf_error *err) {
    static const char *const keys[] = {"launches", "k", "n", "contiguous", "carried", "copies", NULL};
    KERF_TRY(check_keys(table, keys, 1, err));
    out->k = out->n = (kerf_bounds){1, KERF_RULE_ROWS_LIMIT};
    KERF_TRY(read_range(&out->k, kerf_toml_get(table, "k"), err));
    KERF_TRY(read_range(&out->n, kerf_toml_get(table, "n"), err));
    KERF_TRY(parse_flag_filter(&out->contiguous, kerf_toml_get(table, "contiguous"), err));
    KERF_TRY(parse_flag_filter(&out->carried, kerf_toml_get(table, "carried"), err));
    KERF_TRY(parse_run_repeat(&out->copies, kerf_toml_get(table, "copies"), err));
    const kerf_toml *list = kerf_toml_get(table, "launches");
    KERF_TRY(expect_list(list, KERF_RULE_LIST_LIMIT, err));
    kerf_run_launch *launches = KERF_ARENA_NEW(arena, kerf_run_launch, list->count);
    if (!launches) return kerf_fail_memory(err);
    out->launches = launches;
    out->launch_count = (uint32_t)list->count;
    for (size_t i = 0; i < list->count; i++) KERF_TRY(parse_run_launch(&launches[i], rule, &list->items[i], err));
    return KERF_OK;
}

static kerf_status parse_selectors(kerf_rule *rule, kerf_arena *arena, const kerf_toml *table, kerf_error *err) {
    const kerf_toml *list = kerf_toml_get(table, "run"), *repeat = kerf_toml_get(table, "repeat");
    if (rule->repeat.kind != KERF_REPEAT_PER_RUN)
        return list ? kerf_toml_fail(err, list, "[[rule.run]] needs repeat = \"per_run\"") : KERF_OK;
    if (rule->modes != 1U << KERF_MODE_VERIFY_BATCH)
        return kerf_toml_fail(err, repeat, "'per_run' needs modes = [\"verify_batch\"]");
    if (!list) return kerf_toml_fail(err, repeat, "'per_run' needs a [[rule.run]] selector");
    KERF_TRY(expect_list(list, KERF_RULE_LIST_LIMIT, err));
    kerf_selector *selectors = KERF_ARENA_NEW(arena, kerf_selector, list->count);
    if (!selectors) return kerf_fail_memory(err);
    rule->selectors = selectors;
    rule->selector_count = (uint32_t)list->count;
    for (size_t i = 0; i < list->count; i++) KERF_TRY(parse_selector(&selectors[i], arena, rule, &list->items[i], err));
    return KERF_OK;
}

static uint64_t digest_of(const kerf_rule *rule) {
    uint64_t digest = kerf_digest_text(kerf_digest_text(rule->numerics, rule->id), rule->emitter);
    for (uint32_t i = 0; i < rule->kernel_count; i++) digest = kerf_digest_text(digest, rule->kernels[i]);
    digest = kerf_digest_pair(digest, rule->repeat.kind, rule->repeat.chunk);
    return kerf_digest_pair(digest, rule->copies.kind, rule->copies.chunk);
}

enum { OWN_KEYS = 2, REQUIRED_KEYS = 10 };
static const char *const rule_keys[] = {"id",    "pattern",   "kernels",  "emitter", "repeat", "rows",
                                        "modes", "numerics",  "priority", "cite",    "copies", "requires",
                                        "when",  "microtest", "lever",    "run",     NULL};

kerf_status kerf_rule_check_defaults(const kerf_toml *table, kerf_error *err) {
    return kerf_toml_only(table, rule_keys + OWN_KEYS, err);
}

kerf_status kerf_rule_parse(kerf_rule *out, kerf_arena *arena, const kerf_toml *table, kerf_error *err) {
    KERF_TRY(check_keys(table, rule_keys, REQUIRED_KEYS, err));
    *out = (kerf_rule){.id = "", .emitter = "", .file = table->file, .line = table->line};
    KERF_TRY(read_name(&out->id, kerf_toml_get(table, "id"), err));
    KERF_TRY(parse_pattern(out, arena, kerf_toml_get(table, "pattern"), err));
    KERF_TRY(parse_launches(out, arena, table, err));
    KERF_TRY(parse_conditions(out, arena, table, err));
    KERF_TRY(parse_numerics(out, table, err));
    KERF_TRY(parse_selectors(out, arena, table, err));
    out->digest = digest_of(out);
    return KERF_OK;
}
