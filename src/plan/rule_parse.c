#include "plan/rule_parse.h"

#include <stdlib.h>
#include <string.h>

#include "plan/digest.h"
#include "plan/rule_values.h"

#define WORDS(array) ((kerf_vocabulary){array, KERF_COUNT(array)})

const char *const kerf_mode_names[KERF_MODE_COUNT] = {"decode", "multi_seq", "prefill",
                                                      "draft",  "verify",    "verify_batch"};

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
        KERF_TRY(kerf_read_numbers(&item->params[i], arena, kerf_toml_get(params, known[i]), err));
    return KERF_OK;
}

static kerf_status parse_item(kerf_pattern_item *item, kerf_arena *arena, const kerf_toml *table, kerf_error *err) {
    static const char *const keys[] = {"op",     "role",   "roles",   "layer_kind", "weight", "input",
                                       "writes", "params", "sibling", "keep",       "stored", NULL};
    KERF_TRY(check_keys(table, keys, 1, err));
    const char *op_names[KERF_OP_COUNT];
    uint32_t op = 0;
    for (size_t i = 0; i < KERF_OP_COUNT; i++) op_names[i] = kerf_ops[i].name;
    KERF_TRY(kerf_read_word(&op, kerf_toml_get(table, "op"), WORDS(op_names), err));
    item->op = (kerf_op)op;
    const kerf_toml *role = kerf_toml_get(table, "role"), *roles = kerf_toml_get(table, "roles");
    if (role && roles) return kerf_toml_fail(err, roles, "give 'role' or 'roles', not both");
    KERF_TRY(kerf_read_names(&item->roles, arena, role ? role : roles, err));
    KERF_TRY(kerf_read_names(&item->layer_kinds, arena, kerf_toml_get(table, "layer_kind"), err));
    KERF_TRY(kerf_read_type_set(&item->weight_types, kerf_toml_get(table, "weight"), err));
    KERF_TRY(kerf_read_word_set(&item->input_formats, kerf_toml_get(table, "input"), WORDS(kerf_format_names), err));
    KERF_TRY(kerf_read_word_set(&item->output_formats, kerf_toml_get(table, "writes"), WORDS(kerf_format_names), err));
    KERF_TRY(parse_params(item, arena, kerf_toml_get(table, "params"), err));
    KERF_TRY(kerf_read_flag(&item->sibling, kerf_toml_get(table, "sibling"), err));
    KERF_TRY(kerf_read_flag(&item->keep, kerf_toml_get(table, "keep"), err));
    return kerf_read_flag(&item->stored, kerf_toml_get(table, "stored"), err);
}

static kerf_status parse_pattern(kerf_rule *rule, kerf_arena *arena, const kerf_toml *list, kerf_error *err) {
    KERF_TRY(kerf_expect_list(list, KERF_PATTERN_LIMIT, err));
    kerf_pattern_item *items = KERF_ARENA_NEW(arena, kerf_pattern_item, list->count);
    if (!items) return kerf_fail_memory(err);
    for (size_t i = 0; i < list->count; i++) KERF_TRY(parse_item(&items[i], arena, &list->items[i], err));
    if (items[0].sibling) return kerf_toml_fail(err, list->items, "the first item cannot be a 'sibling'");
    rule->pattern = items;
    rule->pattern_count = (uint32_t)list->count;
    return KERF_OK;
}

static kerf_status parse_names_or_none(kerf_names *out, kerf_arena *arena, const kerf_toml *value, kerf_error *err) {
    if (value && value->type == KERF_TOML_ARRAY && value->count == 0) return KERF_OK;
    return kerf_read_names(out, arena, value, err);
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
    KERF_TRY(kerf_read_word(&word, value, WORDS(words), err));
    out->kind = (kerf_repeat_kind)(KERF_REPEAT_ONCE + word);
    return KERF_OK;
}

static kerf_status parse_launches(kerf_rule *rule, kerf_arena *arena, const kerf_toml *table, kerf_error *err) {
    kerf_names kernels = {0};
    KERF_TRY(parse_names_or_none(&kernels, arena, kerf_toml_get(table, "kernels"), err));
    rule->kernels = kernels.items;
    rule->kernel_count = kernels.count;
    KERF_TRY(kerf_read_name(&rule->emitter, kerf_toml_get(table, "emitter"), err));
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
    KERF_TRY(kerf_read_range(&rule->rows, kerf_toml_get(table, "rows"), err));
    KERF_TRY(kerf_read_word_set(&rule->modes, kerf_toml_get(table, "modes"), WORDS(kerf_mode_names), err));
    KERF_TRY(parse_names_or_none(&rule->capabilities, arena, kerf_toml_get(table, "requires"), err));
    const kerf_toml *when = kerf_toml_get(table, "when"), *priority = NULL;
    if (when) KERF_TRY(kerf_toml_only(when, policy_keys, err));
    KERF_TRY(kerf_read_type_set(&rule->kv_types, kerf_toml_get(when, "kv_cache_dtype"), err));
    if (when && rule->kv_types && !(rule->kv_types & KERF_KV_TYPES))
        return kerf_toml_fail(err, when, "a KV cache's type is f16, bf16, f32 or q8_0");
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
    KERF_TRY(kerf_read_word(&word, numerics, WORDS(words), err));
    rule->numerics = (kerf_numerics)word;
    if (rule->numerics == KERF_NUMERICS_BIT_IDENTICAL)
        KERF_TRY(kerf_read_name(&rule->microtest, kerf_toml_get(table, "microtest"), err));
    KERF_TRY(kerf_read_name(&rule->lever, lever, err));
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
    KERF_TRY(kerf_read_word(&word, value, WORDS(words), err));
    *out = value ? (kerf_run_repeat)(KERF_RUN_ONCE + word) : KERF_RUN_NEVER;
    return KERF_OK;
}

static kerf_status parse_flag_filter(kerf_flag_filter *out, const kerf_toml *value, kerf_error *err) {
    bool flag = false;
    KERF_TRY(kerf_read_flag(&flag, value, err));
    if (value) *out = flag ? KERF_ONLY_TRUE : KERF_ONLY_FALSE;
    return KERF_OK;
}

static kerf_status parse_run_launch(kerf_run_launch *out, const kerf_rule *rule, const kerf_toml *table,
                                    kerf_error *err) {
    static const char *const keys[] = {"kernel", "repeat", NULL};
    KERF_TRY(check_keys(table, keys, 2, err));
    const kerf_vocabulary kernels = {rule->kernels, rule->kernel_count};
    KERF_TRY(kerf_read_word(&out->kernel, kerf_toml_get(table, "kernel"), kernels, err));
    return parse_run_repeat(&out->repeat, kerf_toml_get(table, "repeat"), err);
}

static kerf_status parse_selector(kerf_selector *out, kerf_arena *arena, const kerf_rule *rule, const kerf_toml *table,
                                  kerf_error *err) {
    static const char *const keys[] = {"launches", "k", "n", "contiguous", "carried", "copies", NULL};
    KERF_TRY(check_keys(table, keys, 1, err));
    out->k = out->n = (kerf_bounds){1, KERF_RULE_ROWS_LIMIT};
    KERF_TRY(kerf_read_range(&out->k, kerf_toml_get(table, "k"), err));
    KERF_TRY(kerf_read_range(&out->n, kerf_toml_get(table, "n"), err));
    KERF_TRY(parse_flag_filter(&out->contiguous, kerf_toml_get(table, "contiguous"), err));
    KERF_TRY(parse_flag_filter(&out->carried, kerf_toml_get(table, "carried"), err));
    KERF_TRY(parse_run_repeat(&out->copies, kerf_toml_get(table, "copies"), err));
    const kerf_toml *list = kerf_toml_get(table, "launches");
    KERF_TRY(kerf_expect_list(list, KERF_RULE_LIST_LIMIT, err));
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
    KERF_TRY(kerf_expect_list(list, KERF_RULE_LIST_LIMIT, err));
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
    *out = (kerf_rule){.file = table->file, .line = table->line};
    KERF_TRY(kerf_read_name(&out->id, kerf_toml_get(table, "id"), err));
    KERF_TRY(parse_pattern(out, arena, kerf_toml_get(table, "pattern"), err));
    KERF_TRY(parse_launches(out, arena, table, err));
    KERF_TRY(parse_conditions(out, arena, table, err));
    KERF_TRY(parse_numerics(out, table, err));
    KERF_TRY(parse_selectors(out, arena, table, err));
    out->digest = digest_of(out);
    return KERF_OK;
}
