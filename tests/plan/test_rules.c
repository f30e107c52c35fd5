#include <stdio.h>

#include "base/buffer.h"
#include "plan/rules.h"
#include "support/test.h"

static kerf_arena arena;

/* Line i + 3 of the file. */
static const char *const plain_rule[] = {
    "id = 'a'",      "pattern = [{ op = 'add' }]", "kernels = ['x', 'y']",   "emitter = 'e'", "repeat = 'once'",
    "rows = [1, 8]", "modes = ['verify_batch']",   "numerics = 'reference'", "priority = 0",  "cite = 'README.md'",
};

/* The plain rule, with `change` in place of the line that has its first key, or else at the end. */
static kerf_status load_changed(kerf_rules *out, const char *change, const char *tail, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_buffer_puts(&text, "schema = 1\n[[rule]]\n");
    for (size_t i = 0; i < KERF_COUNT(plain_rule); i++) {
        const bool replaced = change[0] && strncmp(plain_rule[i], change, strcspn(plain_rule[i], " ") + 1) == 0;
        kerf_buffer_printf(&text, "%s\n", replaced ? change : plain_rule[i]);
        if (replaced) change = "";
    }
    kerf_buffer_printf(&text, "%s%s%s\n", change, change[0] ? "\n" : "", tail);
    const char *path = test_write_text("rules.toml", text.data);
    kerf_buffer_free(&text);
    return kerf_rules_load(out, &arena, NULL, path, err);
}

static const kerf_rule *changed(const char *change, const char *tail) {
    kerf_rules rules;
    assert_ok(load_changed(&rules, change, tail, &err));
    assert_int_equal(rules.count, 1);
    return rules.items;
}

TEST(reads_every_field) {
    const kerf_rule *rule =
        changed("pattern = [{ op = 'linear', roles = ['q', 'k'], layer_kind = 'local', weight = ['float', 'q4_0'], "
                "input = 'q8', keep = true }, { op = 'rope', sibling = true, stored = true, writes = ['f32', 'f16'], "
                "params = { head_dim = [64, 128], eps = 1e-6 } }]",
                "copies = 'chunk16'\nrequires = ['avx2']\nwhen = { kv_cache_dtype = ['f16', 'bf16'] }");
    const kerf_pattern_item *first = &rule->pattern[0], *second = &rule->pattern[1];
    assert_true(rule->pattern_count == 2 && first->op == KERF_OP_LINEAR && second->op == KERF_OP_ROPE);
    assert_string_equal(first->roles.items[1], "k");
    assert_string_equal(first->layer_kinds.items[0], "local");
    assert_int_equal(first->weight_types, 1 << KERF_F32 | 1 << KERF_F16 | 1 << KERF_BF16 | 1 << KERF_Q4_0);
    assert_int_equal(first->input_formats, 1 << KERF_FORMAT_Q8);
    assert_int_equal(second->output_formats, 1 << KERF_FORMAT_F32 | 1 << KERF_FORMAT_F16);
    assert_true(first->keep && !first->stored && !first->sibling && !second->keep && second->stored && second->sibling);
    assert_true(second->params[KERF_PARAM_head_dim].items[1] == 128 && second->params[KERF_PARAM_eps].items[0] == 1e-6);
    assert_true(rule->copies.kind == KERF_REPEAT_CHUNK && rule->copies.chunk == 16);
    assert_string_equal(rule->capabilities.items[0], "avx2");
    assert_int_equal(rule->kv_types, 1 << KERF_F16 | 1 << KERF_BF16);
    assert_true(rule->rows.lo == 1 && rule->rows.hi == 8 && rule->modes == 1 << KERF_MODE_VERIFY_BATCH);
    assert_int_equal(rule->line, 2);
}

TEST(a_bad_field_gets_its_line_and_cause) {
    static const struct {
        const char *change, *tail, *message;
    } cases[] = {
        {"id = 7", "", ":3: 'id' must be a string"},
        {"id = 'a b'", "", ":3: 'id' must be a name"},
        {"pattern = []", "", ":4: 'pattern' is empty"},
        {"pattern = ['add']", "", ":4: 'pattern' must be a table"},
        {"pattern = [{ role = 'q' }]", "", ":4: 'op' is missing"},
        {"pattern = [{ op = 'Linear' }]", "", ":4: 'op' cannot be 'Linear'; it takes embedding,"},
        {"pattern = [{ op = 'add', rol = 'q' }]", "", ":4: unknown key 'rol'"},
        {"pattern = [{ op = 'add', sibling = true }]", "", ":4: the first item cannot be a 'sibling'"},
        {"pattern = [{ op = 'add', role = 'q', roles = ['k'] }]", "", ":4: give 'role' or 'roles'"},
        {"pattern = [{ op = 'add', roles = [] }]", "", ":4: 'roles' is empty"},
        {"pattern = [{ op = 'add', weight = 'q9' }]", "", ":4: 'weight' cannot be 'q9'"},
        {"pattern = [{ op = 'add', input = 'q8_0' }]", "", ":4: 'input' cannot be 'q8_0'; it takes f32, bf16, f16, q8"},
        {"pattern = [{ op = 'add', keep = 1 }]", "", ":4: 'keep' must be true or false"},
        {"pattern = [{ op = 'add', params = { width = 1 } }]", "", ":4: unknown key 'width'"},
        {"pattern = [{ op = 'add', params = { eps = nan } }]", "", ":4: 'eps' must be a finite number"},
        {"kernels = [1]", "", ":5: 'kernels' must be a string"},
        {"repeat = 'twice'", "", ":7: 'repeat' cannot be 'twice'"},
        {"repeat = 'chunk0'", "", ":7: 'repeat' needs a number"},
        {"repeat = 'chunkN'", "", ":7: 'repeat' needs a number"},
        {"repeat = 'chunk4294967297'", "", ":7: 'repeat' needs a number"},
        {"repeat = 'per_run'", "", ":7: 'per_run' needs a [[rule.run]]"},
        {"rows = [0, 1]", "", ":8: 'rows' must have 1 <= lo <= hi"},
        {"rows = [3, 2]", "", ":8: 'rows' must have 1 <= lo <= hi"},
        {"rows = [1, 4294967297]", "", ":8: 'rows' must have 1 <= lo <= hi"},
        {"rows = [1, 2.5]", "", ":8: 'rows' must be two integers"},
        {"rows = 4", "", ":8: 'rows' must be two integers"},
        {"modes = []", "", ":9: 'modes' is empty"},
        {"modes = ['train']", "", ":9: 'modes' cannot be 'train'"},
        {"numerics = 'close'", "", ":10: 'numerics' cannot be 'close'"},
        {"numerics = 'bit_identical'", "", ":10: a 'bit_identical' rule must name its 'microtest'"},
        {"numerics = 'differs'", "", ":10: a 'differs' rule must name its 'lever'"},
        {"priority = 1e3", "", ":11: 'priority' must be an integer"},
        {"priority = 4294967296", "", ":11: 'priority' must fit in 32 bits"},
        {"cite = ''", "", ":12: 'cite' is empty"},
        {"lever = 'fast'", "", ":13: only a 'differs' rule has a 'lever'"},
        {"copies = 'per_run'", "", ":13: 'copies' can be 'per_run' only if"},
        {"when = { weather = 'fine' }", "", ":13: unknown key 'weather'"},
        {"when = { kv_cache_dtype = 'q4_k' }", "", ":13: a KV cache's type is f16, bf16, f32, q8_0, fp8 or q4_0"},
        {"when = { kv_cache_dtype = 'f64' }", "", ":13: 'kv_cache_dtype' cannot be 'f64'"},
        {"Priority = 1", "", ":13: unknown key 'Priority'"},
        {"", "[[rule.run]]\nlaunches = []", ":13: [[rule.run]] needs repeat"},
        {"", "[[rule]]\nid = 'b'", ":13: 'pattern' is missing"},
        {"repeat = 'per_run'", "[[rule.run]]\nk = [1, 2]", ":13: 'launches' is missing"},
        {"repeat = 'per_run'", "[[rule.run]]\nlaunches = [{ kernel = 'z', repeat = 'once' }]",
         ":14: 'kernel' cannot be 'z'; it takes x, y"},
        {"repeat = 'per_run'", "[[rule.run]]\nlaunches = [{ kernel = 'x', repeat = 'chunk2' }]",
         ":14: 'repeat' cannot be 'chunk2'"},
    };
    kerf_rules rules;
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char expected[128];
        snprintf(expected, sizeof expected, "rules.toml%s", cases[i].message);
        assert_refused(load_changed(&rules, cases[i].change, cases[i].tail, &err), KERF_E_FORMAT, expected);
    }
}

#define RULE(id, priority, more)                                                                                       \
    "[[rule]]\r\nid = '" id "'\r\npattern = [{ op = 'add' }]\r\nkernels = ['x']\r\nemitter = 'e'\r\nrows = [1, 8]\r\n" \
    "modes = ['decode']\r\ncite = 'c'\r\npriority = " #priority "\r\n" more "\r\n"
#define REFERENCE "repeat = 'once'\r\nnumerics = 'reference'"
#define LEVER(name) "repeat = 'once'\r\nnumerics = 'differs'\r\nlever = '" name "'"

static kerf_status load(kerf_rules *out, const char *text, kerf_error *err) {
    return kerf_rules_load(out, &arena, NULL, test_write_text("whole.toml", text), err);
}

TEST(a_bad_file_is_refused) {
    kerf_rules rules;
    assert_refused(load(&rules, RULE("a", 0, REFERENCE), &err), KERF_E_FORMAT, "'schema' is missing");
    assert_refused(load(&rules, "schema = 2\n", &err), KERF_E_FORMAT, "whole.toml:1: the schema is 2");
    assert_refused(load(&rules, "schema = 1\n[[rules]]\n", &err), KERF_E_FORMAT, "whole.toml:2: unknown key 'rules'");
    assert_refused(load(&rules, "schema = 1\n" RULE("a", 0, REFERENCE) RULE("a", 1, REFERENCE), &err), KERF_E_FORMAT,
                   "whole.toml:13: the id 'a' is already used on line 2");
    assert_refused(load(&rules, "schema = 1\n" RULE("a", 0, "repeat = 'per_run'\nnumerics = 'reference'"), &err),
                   KERF_E_FORMAT, "whole.toml:11: 'per_run' needs modes");
    assert_refused(kerf_rules_load(&rules, &arena, NULL, test_path("absent.toml"), &err), KERF_E_IO, "absent.toml");
}

TEST(rules_are_ordered_by_priority_then_id) {
    kerf_rules rules;
    assert_ok(load(&rules,
                   "\xef\xbb\xbfschema = 1\r\n" RULE("z", -1, REFERENCE) RULE("c", 0, REFERENCE) RULE("b", 0, REFERENCE)
                       RULE("y", 5, REFERENCE),
                   &err));
    for (size_t i = 0; i < 4; i++) assert_int_equal(rules.items[i].id[0], "ybcz"[i]);
}

TEST(an_unknown_lever_lists_the_known) {
    kerf_rules rules;
    assert_ok(
        load(&rules, "schema = 1\n" RULE("a", 0, LEVER("p")) RULE("b", 0, LEVER("q")) RULE("c", 0, LEVER("p")), &err));
    assert_ok(kerf_rules_check_levers(&rules, NULL, &err));
    assert_ok(kerf_rules_check_levers(&rules, (const char *const[]){"q", "p", NULL}, &err));
    kerf_error err;
    assert_int_equal(kerf_rules_check_levers(&rules, (const char *const[]){"q", "r", NULL}, &err), KERF_E_ARGUMENT);
    assert_string_equal(err.message, "unknown lever 'r'; the rules have p, q");
}

static void assert_issues(const kerf_rule *rule, const kerf_run *runs, size_t count, int launches, int copies) {
    kerf_issued issued;
    assert_true(kerf_rule_issues(&issued, rule, 7, runs, count));
    assert_int_equal(issued.launches, launches);
    assert_int_equal(issued.copies, copies);
}

TEST(counts_launches_and_copies) {
    assert_issues(changed("", ""), NULL, 0, 2, 0);
    assert_issues(changed("repeat = 'per_row'", "copies = 'per_row_but_last'"), NULL, 0, 14, 6);
    assert_issues(changed("repeat = 'chunk3'", "copies = 'once'"), NULL, 0, 6, 1);
    assert_issues(changed("kernels = []", ""), NULL, 0, 0, 1);
    assert_issues(changed("kernels = []", "copies = 'per_row'"), NULL, 0, 0, 7);
}

TEST(a_run_takes_the_first_selector_that_fits) {
    const kerf_rule *rule = changed(
        "repeat = 'per_run'",
        "[[rule.run]]\nk = [2, 4]\nn = [2, 8]\ncontiguous = true\nlaunches = [{ kernel = 'y', repeat = 'once' }]\n"
        "[[rule.run]]\nk = [1, 4]\ncarried = false\ncopies = 'per_seq_row_but_last'\n"
        "launches = [{ kernel = 'x', repeat = 'per_row' }, { kernel = 'y', repeat = 'per_seq' }]");
    const kerf_run runs[] = {{3, 2, true, false}, {3, 2, false, false}, {4, 1, true, false}, {3, 2, false, true}};
    assert_ptr_equal(kerf_rule_select(rule, runs[0]), &rule->selectors[0]);
    assert_int_equal(rule->selectors[0].launches[0].kernel, 1);
    assert_ptr_equal(kerf_rule_select(rule, runs[1]), &rule->selectors[1]);
    assert_null(kerf_rule_select(rule, (kerf_run){5, 2, true, false}));
    assert_issues(rule, runs, 3, 1 + (6 + 2) + (4 + 1), 4 + 3);
    kerf_issued issued;
    assert_false(kerf_rule_issues(&issued, rule, 22, runs, 4));
    assert_false(kerf_rule_issues(&issued, rule, 22, NULL, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_field),
        cmocka_unit_test(a_bad_field_gets_its_line_and_cause),
        cmocka_unit_test(a_bad_file_is_refused),
        cmocka_unit_test(rules_are_ordered_by_priority_then_id),
        cmocka_unit_test(an_unknown_lever_lists_the_known),
        cmocka_unit_test(counts_launches_and_copies),
        cmocka_unit_test(a_run_takes_the_first_selector_that_fits),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_arena_free(&arena);
    return failed;
}
