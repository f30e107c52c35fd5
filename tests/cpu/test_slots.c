/* The microtests of the rules with recurrent state. Whatever the rule, the kernel and the way through the slots, with
   drafts rejected anywhere, a position has the bytes that the scalar reference gives it in one pass. */
#include <stdio.h>

#include "cpu/harness.h"
#include "support/slot_checks.h"

static kerf_device_options cpu(const char *isa, uint32_t threads) {
    return (kerf_device_options){"cpu", isa, .threads = threads};
}

#define MINE(id, op, rest)                                                                                             \
    "[[rule]]\nid = '" id "'\npattern = [" op "]\nemitter = 'recurrent'\nrows = [1, 8192]\nmodes = ['verify_batch']\n" \
    "numerics = 'bit_identical'\nmicrotest = '" id "'\npriority = 500\ncite = 'mine.toml'\n" rest "\n"

/* The ways to launch that no shipped rule has. */
static const char other_rules[] = "schema = 1\n" MINE("chunks", "{op = 'gated_delta'}",
                                                      "kernels = ['gated_delta']\nrepeat = 'chunk3'")
    MINE("rows", "{op = 'convolve'}", "kernels = ['convolve']\nrepeat = 'per_row'") MINE(
        "sequences", "{op = 'convolve'}",
        "kernels = ['convolve']\nrepeat = 'per_run'\nrun = [{launches = [{kernel = 'convolve', repeat = 'per_seq'}]}]");

TEST(every_rule_with_state_gives_the_reference_bytes_and_issues_what_it_states) {
    enum { MOST_RULES = 256 };
    const char *rules = test_write_text("mine.toml", other_rules);
    bool tried[MOST_RULES] = {0};
    for (size_t m = 0; m < KERF_COUNT(models); m++) {
        const char *model = tiny_model_write("model", &models[m]);
        run_in_one_pass(model, cpu("portable", 1));
        test_fixture r;
        test_fixture_open(&r, model, NULL, cpu(NULL, 2), rules);
        require(r.rules.count <= MOST_RULES, "too many rules");
        for (size_t i = 0; i < r.rules.count; i++) {
            const kerf_rule *rule = &r.rules.items[i];
            if (!kerf_op_has_state(rule->pattern->op) || !rule->microtest) continue;
            if (plan_with(&r, rule)) tried[i] = true, run_with_drafts(&r, rule);
            require(tried[i] || m + 1 < KERF_COUNT(models), "no model fires '%s'", rule->id);
        }
        test_fixture_close(&r);
    }
}

TEST(every_instruction_set_gives_the_reference_bytes) {
    const char *isas[KERF_ISA_LIMIT];
    const size_t count = kerf_device_isas(isas);
    if (count == 1) skip();
    for (size_t m = 0; m < KERF_COUNT(models); m++) {
        const char *model = tiny_model_write("model", &models[m]);
        run_in_one_pass(model, cpu("portable", 1));
        for (size_t i = 1; i < count; i++) {
            test_fixture r;
            test_fixture_open(&r, model, NULL, cpu(isas[i], 1), NULL);
            plan_with(&r, NULL);
            run_with_drafts(&r, NULL);
            test_fixture_close(&r);
        }
    }
}

TEST(a_rule_that_cannot_be_issued_is_refused) {
    static const char *const cases[][2] = {
        {MINE("mine", "{op = 'convolve'}", "kernels = ['convolve']\nrepeat = 'per_row_but_last'"), "launched once"},
        {MINE("mine", "{op = 'convolve'}", "kernels = ['convolve']\nrepeat = 'once'\ncopies = 'per_row_but_last'"),
         "snapshot"},
        {MINE("mine", "{op = 'convolve'}", "kernels = ['rowwise']\nrepeat = 'once'"), "and its kernel"},
        {MINE("mine", "{op = 'silu'}", "kernels = ['rowwise']\nrepeat = 'per_row'"), "no state"},
        {MINE("mine", "{op = 'convolve'}, {op = 'silu'}, {op = 'gated_delta'}",
              "kernels = ['convolve']\nrepeat = 'once'"),
         "cannot follow"},
    };
    const char *model = tiny_model_write("model", models);
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char text[1024];
        snprintf(text, sizeof text, "schema = 1\n%s", cases[i][0]);
        test_fixture r;
        test_fixture_open(&r, model, NULL, cpu(NULL, 1), test_write_text("mine.toml", text));
        assert_false(plan_with(&r, r.rules.items));
        const kerf_error *cause = kerf_plan_refusal(&r.plan, "mine");
        require(cause && strstr(cause->message, cases[i][1]), "case %zu: %s", i,
                cause ? cause->message : "not refused");
        test_fixture_close(&r);
    }
}

TEST(a_span_outside_the_slots_is_refused) {
    static const int32_t tokens[MOST_ROWS];
    static const uint32_t snapshots[MOST_ROWS] = {1, SEQUENCES * SLOTS_EACH};
    const kerf_span_slots cases[] = {{.source = SEQUENCES * SLOTS_EACH},
                                     {.target = SEQUENCES * SLOTS_EACH},
                                     {.replay = KERF_CARRY_ROWS + 1},
                                     {.carried = true},
                                     {.snapshots = snapshots}};
    test_fixture r;
    test_fixture_open(&r, tiny_model_write("model", models), NULL, cpu(NULL, 1), NULL);
    plan_with(&r, NULL);
    assert_ok(compile(&r, &err));
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        const kerf_span span = {2 + KERF_CARRY_ROWS, 1, {pages[0]}, .slots = cases[i]};
        assert_refused(kerf_device_run(r.device, r.program, &(kerf_step){span.rows, tokens, &span, .span_count = 1},
                                       test_all_groups(r.program->plan), &err),
                       KERF_E_ARGUMENT, "slots");
    }
    test_fixture_close(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rule_with_state_gives_the_reference_bytes_and_issues_what_it_states),
        cmocka_unit_test(every_instruction_set_gives_the_reference_bytes),
        cmocka_unit_test(a_rule_that_cannot_be_issued_is_refused),
        cmocka_unit_test(a_span_outside_the_slots_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
