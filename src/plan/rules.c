#include "plan/rules.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/embedded.h"
#include "plan/rule_parse.h"

enum { SCHEMA = 1 };
#define COMMON_FILE "rules/common.toml"

extern const kerf_embedded kerf_rule_files[];

static int by_id(const void *a, const void *b) {
    return strcmp(((const kerf_rule *)a)->id, ((const kerf_rule *)b)->id);
}

static int by_priority(const void *a, const void *b) {
    const int32_t left = ((const kerf_rule *)a)->priority, right = ((const kerf_rule *)b)->priority;
    if (left == right) return by_id(a, b);
    return left > right ? -1 : 1;
}

static kerf_status check_unique(const kerf_rule *sorted, size_t count, kerf_error *err) {
    for (size_t i = 1; i < count; i++) {
        const kerf_rule *a = &sorted[i - 1], *b = &sorted[i];
        if (by_id(a, b) == 0)
            return kerf_fail(err, KERF_E_FORMAT, "%s:%u: the id '%s' is already used on line %u", a->file,
                             KERF_MAX(a->line, b->line), a->id, KERF_MIN(a->line, b->line));
    }
    return KERF_OK;
}

typedef struct {
    const kerf_toml *defaults; /* may be NULL */
    const kerf_toml *rules;
} rule_file;

static kerf_status open_file(rule_file *out, const kerf_toml *root, kerf_error *err) {
    static const char *const keys[] = {"schema", "defaults", "rule", NULL};
    const kerf_toml *schema = NULL;
    KERF_TRY(kerf_toml_required(&schema, root, "schema", KERF_TOML_INTEGER, err));
    if (schema->number != SCHEMA)
        return kerf_toml_fail(err, schema, "the schema is %.0f, and this kerf reads %d", schema->number, SCHEMA);
    KERF_TRY(kerf_toml_only(root, keys, err));
    out->defaults = kerf_toml_get(root, "defaults");
    if (out->defaults) KERF_TRY(kerf_rule_check_defaults(out->defaults, err));
    return kerf_toml_required(&out->rules, root, "rule", KERF_TOML_ARRAY, err);
}

static kerf_status open_shipped(rule_file *out, kerf_arena *arena, const char *name, kerf_error *err) {
    const kerf_embedded *file = kerf_rule_files;
    while (file->name && strcmp(file->name, name) != 0) file++;
    if (!file->name) return kerf_fail(err, KERF_E_UNSUPPORTED, "this build has no %s", name);
    const kerf_toml *root = NULL;
    KERF_TRY(kerf_toml_parse(&root, arena, file->text, file->size, file->name, err));
    return open_file(out, root, err);
}

/* The ops' own rules. They are all on one line, so that they point to the comment on them that opens COMMON_FILE. */
static kerf_status open_op_rules(rule_file *out, kerf_arena *arena, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_buffer_puts(&text, "rule = [");
    for (kerf_op op = 0; op < KERF_OP_COUNT; op++)
        if (!kerf_op_is_transfer(op))
            kerf_buffer_printf(&text, "{ id = '%s', pattern = [{ op = '%s' }], numerics = 'reference', priority = 0 },",
                               kerf_ops[op].name, kerf_ops[op].name);
    kerf_buffer_puts(&text, "]");
    const kerf_toml *root = NULL;
    const kerf_status status =
        text.failed ? kerf_fail_memory(err) : kerf_toml_parse(&root, arena, text.data, text.size, COMMON_FILE, err);
    kerf_buffer_free(&text);
    *out = (rule_file){.rules = kerf_toml_get(root, "rule")};
    return status;
}

/* Only shipped files amend each other, so each rule here has an id that is a string. */
static const kerf_toml *find_same_id(const rule_file *file, const kerf_toml *rule) {
    for (size_t i = 0; i < file->rules->count; i++)
        if (strcmp(kerf_toml_get(&file->rules->items[i], "id")->string, kerf_toml_get(rule, "id")->string) == 0)
            return &file->rules->items[i];
    return NULL;
}

/* Appends a rule of files[own], unless an earlier file amends it. A field comes from the first of the files that gives
   it for that id, or else from the first whose defaults do. */
static kerf_status add_rule(kerf_rule *rules, size_t *count, kerf_arena *arena, const rule_file *files,
                            size_t file_count, size_t own, const kerf_toml *table, kerf_error *err) {
    for (size_t f = 0; f < own; f++)
        if (find_same_id(&files[f], table)) return KERF_OK;
    for (size_t f = own + 1; f < file_count; f++)
        KERF_TRY(kerf_toml_overlay(&table, arena, table, find_same_id(&files[f], table), false, err));
    for (size_t f = 0; f < file_count; f++)
        KERF_TRY(kerf_toml_overlay(&table, arena, table, files[f].defaults, false, err));
    return kerf_rule_parse(&rules[(*count)++], arena, table, err);
}

/* Each file may amend the rules of those after it. The rules come out sorted by id. */
static kerf_status parse_files(kerf_rules *out, kerf_arena *arena, const rule_file *files, size_t file_count,
                               kerf_error *err) {
    size_t most = 0, count = 0;
    for (size_t f = 0; f < file_count; f++) most += files[f].rules->count;
    kerf_rule *rules = KERF_ARENA_NEW(arena, kerf_rule, most);
    if (!rules) return kerf_fail_memory(err);
    for (size_t f = 0; f < file_count; f++)
        for (size_t i = 0; i < files[f].rules->count; i++)
            KERF_TRY(add_rule(rules, &count, arena, files, file_count, f, &files[f].rules->items[i], err));
    qsort(rules, count, sizeof *rules, by_id);
    *out = (kerf_rules){rules, count};
    return check_unique(rules, count, err);
}

kerf_status kerf_rules_load(kerf_rules *out, kerf_arena *arena, const char *shipped_file, const char *user_path,
                            kerf_error *err) {
    kerf_rules shipped = {0}, user = {0};
    if (shipped_file) {
        rule_file files[3] = {0};
        KERF_TRY(open_shipped(&files[0], arena, shipped_file, err));
        KERF_TRY(open_shipped(&files[1], arena, COMMON_FILE, err));
        KERF_TRY(open_op_rules(&files[2], arena, err));
        KERF_TRY(parse_files(&shipped, arena, files, KERF_COUNT(files), err));
    }
    if (user_path) {
        const kerf_toml *root = NULL;
        rule_file file = {0};
        KERF_TRY(kerf_toml_read(&root, arena, user_path, err));
        KERF_TRY(open_file(&file, root, err));
        KERF_TRY(parse_files(&user, arena, &file, 1, err));
    }
    kerf_rule *all = KERF_ARENA_NEW(arena, kerf_rule, shipped.count + user.count);
    if (!all) return kerf_fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < user.count; i++) all[count++] = user.items[i];
    for (size_t i = 0; i < shipped.count; i++)
        if (!bsearch(&shipped.items[i], all, user.count, sizeof *all, by_id)) all[count++] = shipped.items[i];
    for (size_t i = user.count; i < count; i++) all[i].is_shipped = true;
    qsort(all, count, sizeof *all, by_priority);
    *out = (kerf_rules){all, count};
    return KERF_OK;
}

static bool has_lever(const kerf_rule *rules, size_t count, const char *lever) {
    for (size_t i = 0; i < count; i++)
        if (rules[i].lever && strcmp(rules[i].lever, lever) == 0) return true;
    return false;
}

static kerf_status refuse_lever(const kerf_rules *rules, const char *unknown, kerf_error *err) {
    kerf_buffer known = {0};
    for (size_t i = 0; i < rules->count && known.size < sizeof err->message; i++) {
        const char *lever = rules->items[i].lever;
        if (lever && !has_lever(rules->items, i, lever))
            kerf_buffer_printf(&known, "%s%s", known.size ? ", " : "", lever);
    }
    kerf_error_set(err, KERF_E_ARGUMENT, "unknown lever '%.64s'; the rules have %s", unknown,
                   known.size ? known.data : "none");
    kerf_buffer_free(&known);
    return KERF_E_ARGUMENT;
}

kerf_status kerf_rules_check_levers(const kerf_rules *rules, const char *const *levers, kerf_error *err) {
    for (; levers && *levers; levers++)
        if (!has_lever(rules->items, rules->count, *levers)) return refuse_lever(rules, *levers, err);
    return KERF_OK;
}

static bool within(kerf_bounds range, uint32_t value) { return range.lo <= value && value <= range.hi; }
static bool passes(kerf_flag_filter filter, bool flag) { return filter != (flag ? KERF_ONLY_FALSE : KERF_ONLY_TRUE); }

const kerf_selector *kerf_rule_select(const kerf_rule *rule, kerf_run run) {
    for (uint32_t i = 0; i < rule->selector_count; i++) {
        const kerf_selector *selector = &rule->selectors[i];
        if (within(selector->k, run.k) && within(selector->n, run.n) && passes(selector->contiguous, run.contiguous) &&
            passes(selector->carried, run.carried))
            return selector;
    }
    return NULL;
}

static uint32_t times_a_step(kerf_repeat repeat, uint32_t rows, size_t run_count) {
    switch (repeat.kind) {
    case KERF_REPEAT_NEVER: break;
    case KERF_REPEAT_ONCE: return 1;
    case KERF_REPEAT_PER_ROW: return rows;
    case KERF_REPEAT_CHUNK: return (uint32_t)kerf_div_up(rows, repeat.chunk);
    case KERF_REPEAT_PER_ROW_BUT_LAST: return rows - 1;
    case KERF_REPEAT_PER_RUN: return (uint32_t)run_count;
    }
    return 0;
}

static uint32_t times_a_run(kerf_run_repeat repeat, kerf_run run) {
    switch (repeat) {
    case KERF_RUN_NEVER: break;
    case KERF_RUN_ONCE: return 1;
    case KERF_RUN_PER_SEQ: return run.n;
    case KERF_RUN_PER_ROW: return run.n * run.k;
    case KERF_RUN_PER_SEQ_ROW_BUT_LAST: return run.n * (run.k - 1);
    }
    return 0;
}

bool kerf_rule_issues(kerf_issued *out, const kerf_rule *rule, uint32_t rows, const kerf_run *runs, size_t run_count) {
    *out = (kerf_issued){.copies = times_a_step(rule->copies, rows, run_count)};
    if (rule->repeat.kind != KERF_REPEAT_PER_RUN) {
        out->launches = rule->kernel_count * times_a_step(rule->repeat, rows, run_count);
        return true;
    }
    for (size_t r = 0; r < run_count; r++) {
        const kerf_selector *selector = kerf_rule_select(rule, runs[r]);
        if (!selector) return false;
        for (uint32_t i = 0; i < selector->launch_count; i++)
            out->launches += times_a_run(selector->launches[i].repeat, runs[r]);
        out->copies += times_a_run(selector->copies, runs[r]);
    }
    return run_count > 0;
}
