#include "circuit/ops.h"
#include "program.h"

static const char *model;

/* The line that a group cites starts its rule, or the comment on the ops' own rules if no file amends it. */
static void assert_cites_its_rule(const kerf_json *group) {
    const char *at = read_file(kerf_arena_printf(&kept_texts, KERF_SOURCE_DIR "/%s", text_of(group, "file")), NULL);
    for (uint64_t line = 1; line < count_of(group, "line"); line++) at += strcspn(at, "\n") + 1;
    for (kerf_op op = 0; op < KERF_OP_COUNT && count_of(group, "line") == 1; op++) {
        if (strcmp(kerf_ops[op].name, text_of(group, "rule")) != 0) continue;
        assert_memory_equal(at, "# Every op", strlen("# Every op"));
        return;
    }
    const char *id = kerf_arena_printf(&kept_texts, "\"%s\"", text_of(group, "rule"));
    assert_memory_equal(at + strcspn(at, "\""), id, strlen(id));
}

TEST(results_name_the_model_and_the_template_in_force) {
    const char *digest = text_of(KERF_JSON("", "plan", model), "model_digest");
    assert_int_equal(strlen(digest), 32);
    assert_string_equal(text_of(KERF_JSON("", "pull", model), "model_digest"), digest);
    const char *template = test_write_text("given.jinja", "{{ messages[0].content }}");
    assert_string_not_equal(text_of(KERF_JSON("", "plan", model, "--chat-template", template), "model_digest"), digest);

    const kerf_json *quantized = KERF_JSON("", "plan", model, "--quant", "q8_0");
    assert_string_equal(text_of(quantized, "model_digest"), digest);
    assert_string_not_equal(text_of(quantized, "system_fingerprint"),
                            text_of(KERF_JSON("", "plan", model), "system_fingerprint"));
}

TEST(groups_name_their_rules_and_picks) {
    const kerf_json *plan = KERF_JSON("", "plan", model);
    assert_string_equal(text_of(plan, "mode"), "decode");
    uint64_t launches = 0, copies = 0;
    for (size_t i = 0; i < length_of(plan, "groups"); i++) {
        const kerf_json *group = item_of(plan, "groups", i);
        assert_cites_its_rule(group);
        launches += count_of(group, "launches");
        copies += count_of(group, "copies");
        assert_null(field(group, "peak_share"));
        for (size_t j = 0; j < length_of(group, "picks"); j++) {
            const kerf_json *pick = item_of(group, "picks", j), *next = field(pick, "runner_up");
            assert_string_equal(text_of(pick, "backend"), text_of(field(plan, "device"), "backend"));
            assert_int_equal(count_of(pick, "device_index"), 0);
            assert_true(*text_of(pick, "kernel_source") && *text_of(pick, "kernel_revision_hash"));
            assert_false(truth_of(pick, "measured"));
            if (next) assert_string_not_equal(text_of(next, "kernel"), text_of(pick, "kernel"));
        }
    }
    assert_true(launches > 0);
    assert_int_equal(count_of(plan, "launches"), launches);
    assert_int_equal(count_of(plan, "copies"), copies);
    assert_string_equal(text_of(KERF_JSON("", "plan", model), "digest"), text_of(plan, "digest"));

    const kerf_json *unfused = KERF_JSON("", "plan", model, "--no-fusion");
    assert_true(count_of(unfused, "launches") > launches);
    assert_string_not_equal(text_of(unfused, "digest"), text_of(plan, "digest"));
}

TEST(mode_and_rows_choose_the_step) {
    const kerf_json *prefill = KERF_JSON("", "plan", model, "--rows", "100");
    assert_string_equal(text_of(prefill, "mode"), "prefill");
    assert_in_range(100, count_of(prefill, "min_rows"), count_of(prefill, "max_rows"));
    assert_int_equal(count_of(KERF_JSON("", "plan", model, "--mode", "prefill"), "rows"), 512);
    assert_int_equal(count_of(KERF_JSON("", "plan", model, "--rows", "2048"), "max_rows"), 2048);
    assert_int_equal(count_of(KERF_JSON("", "plan", model, "--mode", "multi_seq", "--rows", "64"), "max_rows"), 64);
    assert_exits(2, "no decode step of 2 rows", KERF("", "plan", model, "--mode", "decode", "--rows", "2"));
    assert_exits(2, "verify_batch, not 'fast'", KERF("", "plan", model, "--mode", "fast"));
}

static const kerf_json *group_of_rule(const kerf_json *plan, const char *rule) {
    for (size_t i = 0; i < length_of(plan, "groups"); i++)
        if (strcmp(text_of(item_of(plan, "groups", i), "rule"), rule) == 0) return item_of(plan, "groups", i);
    test_fail(__FILE__, __LINE__, "no group of rule '%s'", rule);
}

static outcome plan_with_role(const char *role) {
    char text[512];
    snprintf(text, sizeof text,
             "schema = 1\n[[rule]]\nid = 'mine'\npattern = [{ op = 'linear', role = '%s' }]\nkernels = ['linear']\n"
             "emitter = 'linear'\nrepeat = 'once'\nrows = [1, 8192]\nmodes = ['prefill']\n"
             "numerics = 'reference'\npriority = 9999\ncite = 'rules/cpu.toml'\n",
             role);
    return KERF("", "plan", model, "--device", "cpu", "--rules", test_write_text("role.toml", text));
}

TEST(a_users_rule_that_is_in_no_plan_is_named) {
    const outcome idle = plan_with_role("O"), used = plan_with_role("o");
    assert_int_equal(idle.status, 0);
    assert_has(idle.err, "role.toml:2: rule 'mine' is in no plan of this model");
    require(used.status == 0 && !strstr(used.err, "no plan"), "%s", used.err);
}

TEST(a_users_rule_that_the_backend_refuses_is_named_with_the_cause) {
    const char *rules = test_write_text(
        "refused.toml",
        "schema = 1\n[[rule]]\nid = 'mine'\npattern = [{ op = 'quantize' }, { op = 'linear', role = 'o' }]\n"
        "kernels = ['linear']\nemitter = 'linear'\nrepeat = 'once'\nrows = [1, 8192]\nmodes = ['decode']\n"
        "numerics = 'reference'\npriority = 9999\ncite = 'rules/cpu.toml'\n");
    const outcome run = KERF("", "run", model, "--device", "cpu", "--rules", rules, "--raw", "-p", "a", "-n", "2");
    assert_int_equal(run.status, 0);
    assert_has(run.err, "refused.toml:2: rule 'mine' is not used: 'o' reads whole rows");
}

TEST(runs_take_the_first_selector_that_fits) {
    const char *hybrid = tiny_model_write("runs", &(tiny_model){.family = "lfm2", .layers = 2});
    const char *rules = test_write_text(
        "runs.toml",
        "schema = 1\n[[rule]]\nid = 'mine'\npattern = [{ op = 'convolve' }]\nkernels = ['convolve']\n"
        "emitter = 'recurrent'\nrepeat = 'per_run'\nrows = [1, 8192]\nmodes = ['verify_batch']\n"
        "numerics = 'reference'\npriority = 9999\ncite = 'rules/cpu.toml'\n"
        "[[rule.run]]\nk = [3, 4]\ncontiguous = true\nlaunches = [{ kernel = 'convolve', repeat = 'per_row' }]\n"
        "copies = 'per_seq_row_but_last'\n"
        "[[rule.run]]\nk = [1, 4]\ncarried = false\nlaunches = [{ kernel = 'convolve', repeat = 'once' }]\n");
    const kerf_json *plan =
        KERF_JSON("", "plan", hybrid, "--rules", rules, "--mode", "verify_batch", "--runs", "4x3 2x1");
    const kerf_json *group = group_of_rule(plan, "mine");
    assert_int_equal(count_of(plan, "rows"), 14);
    assert_string_equal(json_of(group, "selectors"),
                        "[{\"run\":\"4x3\",\"selector\":1},{\"run\":\"2x1\",\"selector\":2}]");
    assert_int_equal(count_of(group, "launches"), 4 * 3 + 1);
    assert_int_equal(count_of(group, "copies"), 3 * 3);
    assert_has(KERF_TEXT("", "plan", hybrid, "--rules", rules, "--runs", "4X3:scattered,3x1"),
               "mine: 4X3:scattered takes 2, 3x1 takes 1\n");
    assert_null(strstr(KERF_TEXT("", "plan", hybrid, "--rules", rules, "--runs", "4x3 2x1:carried"), "mine"));
    assert_has(KERF_TEXT("", "plan", model, "--runs", "4x3"), "no per_run rule applies");
    const char *const wrong[] = {"", "4", "0x1", "4x", "4x3:soon", "-4x3", "99999999999x99999999999", "8192x1 1x1"};
    for (size_t i = 0; i < KERF_COUNT(wrong); i++)
        assert_exits(2, "runs: ", KERF("", "plan", model, "--runs", wrong[i]));
    assert_exits(2, "runs are for the mode verify_batch", KERF("", "plan", model, "--mode", "verify", "--runs", "2x1"));
}

TEST(a_hybrids_state_and_its_draft_head_are_shown) {
    const char *hybrid = tiny_model_write("hybrid", &(tiny_model){"qwen3_5", .draft_head = true});
    assert_has(KERF_TEXT("", "plan", hybrid), " a sequence, counted with its KV\n");
    const kerf_json *plain = KERF_JSON("", "plan", hybrid, "--draft", "ngram");
    const kerf_json *head = KERF_JSON("", "plan", hybrid, "--mode", "draft");
    const kerf_json *without = kerf_json_get(plain, "memory"), *with = kerf_json_get(head, "memory");
    assert_true(count_of(without, "state_bytes") > sizeof(float) * 2 * 4 * 32 * 32);
    assert_int_equal(count_of(with, "kv_bytes") - count_of(with, "state_bytes"),
                     2 * (count_of(without, "kv_bytes") - count_of(without, "state_bytes")));
    assert_string_equal(text_of(item_of(head, "groups", 0), "rule"), "receive");
    assert_true(count_of(head, "launches") < count_of(plain, "launches"));
}

TEST(the_modes_of_drafts_are_planned_with_or_without_a_source) {
    const char *const modes[] = {"draft", "verify", "verify_batch"};
    for (size_t i = 0; i < KERF_COUNT(modes); i++)
        assert_string_equal(
            text_of(KERF_JSON("", "plan", model, "--mode", modes[i], "--rows", "3"), "digest"),
            text_of(KERF_JSON("", "plan", model, "--mode", modes[i], "--rows", "3", "--draft", model), "digest"));
    assert_exits(2, "no verify step of 17 rows", KERF("", "plan", model, "--mode", "verify", "--rows", "17"));
}

TEST(the_text_folds_repeated_layers) {
    const char *few = KERF_TEXT("", "plan", bare_config("few", 32, 6, ""));
    const char *many = KERF_TEXT("", "plan", bare_config("many", 32, 40, ""));
    assert_int_equal(occurrences(many, "\n"), occurrences(few, "\n"));
    assert_true(strstr(many, "-38\n") || strstr(many, "-39\n"));
    assert_has(many, "\nepilogue\n");
    assert_has(many, ".toml:");
    assert_lacks(many, " \n");
}

TEST(defaulted_values_are_shown) {
    assert_has(KERF_TEXT("", "plan", bare_config("terse", 32, 1, "")), "rms_norm_eps = ");
    assert_has(json_of(KERF_JSON("", "plan", bare_config("terse", 32, 1, "")), "defaulted"), "rms_norm_eps = ");
    assert_lacks(KERF_TEXT("", "plan", bare_config("full", 32, 1, ", \"rms_norm_eps\": 1e-5")), "rms_norm_eps");
}

TEST(what_does_not_fit_is_planned_all_the_same) {
    const char *wide = bare_config("wide", 256, 64,
                                   ", \"num_key_value_heads\": 8, \"head_dim\": 256, "
                                   "\"max_position_embeddings\": 16777216");
    const kerf_json *memory = field(KERF_JSON("", "plan", wide, "--context", "16777216"), "memory");
    const uint64_t token_bytes = 64ULL * 2 * 8 * 256 * 2, longest = count_of(memory, "longest_context");
    assert_int_equal(count_of(memory, "kv_bytes"), token_bytes * 16777216);
    assert_false(truth_of(memory, "fits"));
    assert_in_range(longest * token_bytes + count_of(memory, "weight_bytes"), 1, count_of(memory, "device_bytes"));
    assert_true(truth_of(field(KERF_JSON("", "plan", wide, "--context", json_of(memory, "longest_context")), "memory"),
                         "fits"));
    assert_has(KERF_TEXT("", "plan", wide, "--context", "16777216"), "this does not fit; the longest that fits is");
    const kerf_json *bounded = field(KERF_JSON("", "plan", wide, "--kv-memory", "100"), "memory");
    assert_in_range(count_of(bounded, "longest_context") * token_bytes, 50000000, 100000000);
    assert_has(KERF_TEXT("", "plan", bare_config("vast", 65536, 200, "")), "the weights do not fit");
}

TEST(dot_joins_every_group) {
    const char *dot = KERF_TEXT("", "plan", model, "--dot");
    const size_t groups = length_of(KERF_JSON("", "plan", model), "groups");
    assert_has(dot, "digraph plan {");
    assert_int_equal(occurrences(dot, "[label="), groups);
    for (size_t i = 0; i + 1 < groups; i++) assert_has(dot, kerf_arena_printf(&kept_texts, " g%zu -> ", i));
    assert_exits(2, "not both", KERF("", "plan", model, "--dot", "--json"));
}

TEST(an_estimate_has_no_share_of_the_peaks) {
    const char *text = KERF_TEXT("", "plan", model, "--peaks");
    assert_has(text, "GB/s from memory");
    assert_int_equal(occurrences(text, "% of "), 0);
}

int main(void) {
    model = tiny_model_write("model", NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_name_the_model_and_the_template_in_force),
        cmocka_unit_test(groups_name_their_rules_and_picks),
        cmocka_unit_test(mode_and_rows_choose_the_step),
        cmocka_unit_test(a_users_rule_that_is_in_no_plan_is_named),
        cmocka_unit_test(a_users_rule_that_the_backend_refuses_is_named_with_the_cause),
        cmocka_unit_test(runs_take_the_first_selector_that_fits),
        cmocka_unit_test(a_hybrids_state_and_its_draft_head_are_shown),
        cmocka_unit_test(the_modes_of_drafts_are_planned_with_or_without_a_source),
        cmocka_unit_test(the_text_folds_repeated_layers),
        cmocka_unit_test(defaulted_values_are_shown),
        cmocka_unit_test(what_does_not_fit_is_planned_all_the_same),
        cmocka_unit_test(dot_joins_every_group),
        cmocka_unit_test(an_estimate_has_no_share_of_the_peaks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
