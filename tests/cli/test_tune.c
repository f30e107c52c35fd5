/* Later tests use the store "first", the bundle and the report that earlier ones leave. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "program.h"

static const char *model;

/* Few sizes keep it quick. */
#define SMALL model, "--threads", "1", "--chunk", "8", "--context", "64", "--device", "cpu"

static void use_cache(const char *name) { setenv("KERF_CACHE", test_path("%s", name), 1); }

static bool all_measured(const kerf_json *plan) {
    bool measured = true;
    for (size_t i = 0; i < length_of(plan, "groups"); i++)
        for (size_t j = 0; j < length_of(item_of(plan, "groups", i), "picks"); j++)
            measured &= truth_of(item_of(item_of(plan, "groups", i), "picks", j), "measured");
    return measured;
}

static const char *logits_hash(void) {
    return text_of(KERF_JSON("Some text to score, of a few chunks.", "score", SMALL), "logits_hash");
}

TEST(tuning_changes_picks_and_not_bits) {
    use_cache("first");
    const char *before = logits_hash();
    assert_false(all_measured(KERF_JSON("", "plan", SMALL)));
    assert_exits(1, "no current timing", KERF("", "plan", SMALL, "--strict"));
    assert_exits(1, "no current timing", KERF("", "plan", SMALL, "--strict", "--ranks", "2"));
    assert_false(kerf_is_folder(test_path("first")));

    const kerf_json *first = KERF_JSON("", "tune", SMALL), *second = KERF_JSON("", "tune", SMALL);
    assert_true(count_of(first, "measured") > 0 && count_of(first, "reused") == 0 && count_of(first, "rejected") == 0);
    assert_true(count_of(second, "measured") == 0 && count_of(second, "reused") == count_of(first, "measured"));
    assert_int_equal(count_of(KERF_JSON("", "tune", SMALL, "--again"), "measured"), count_of(first, "measured"));
    const kerf_json *plan = KERF_JSON("", "plan", SMALL, "--strict", "--mode", "multi_seq", "--rows", "13");
    assert_true(all_measured(plan) && number_of(item_of(plan, "groups", 2), "peak_share") > 0);
    assert_has(succeeded(KERF("", "plan", SMALL, "--verbose")).err, "from the nearest size, 0 estimated");
    succeeded(KERF("", "plan", SMALL, "--strict", "--ranks", "2", "--split", "rows"));
    assert_string_equal(logits_hash(), before);
}

TEST(a_bundle_serves_a_machine_that_never_tunes) {
    const char *bundle = test_path("a.bundle"), *merged = test_path("merged.bundle");
    use_cache("first");
    const kerf_json *made = KERF_JSON("", "bundle", "export", bundle, "--threads", "1");
    assert_string_equal(kerf_json_text(item_of(made, "fingerprints", 0)),
                        text_of(kerf_json_at(KERF_JSON("", "devices"), 0), "fingerprint"));
    assert_true(truth_of(item_of(made, "sections", 0), "fits"));
    const char *digest = text_of(KERF_JSON("", "plan", SMALL), "digest");

    use_cache("second");
    succeeded(KERF("", "bundle", "merge", bundle, bundle, "--output", merged));
    assert_string_equal(text_of(KERF_JSON("", "plan", SMALL, "--bundle", merged, "--strict"), "digest"), digest);
    assert_has(KERF_TEXT("", "bundle", "show", bundle, "--threads", "3"), "threads is 1 there and 3 here");
    assert_has(succeeded(KERF("", "plan", model, "--threads", "3", "--bundle", bundle)).err, "threads is 1 there");
    assert_exits(1, "threads is 1 there", KERF("", "plan", model, "--threads", "3", "--bundle", bundle, "--strict"));
    const char *broken = test_write("broken.bundle", read_file(bundle, NULL), 5000);
    assert_exits(1, "broken.bundle: it is damaged", KERF("", "bundle", "import", bundle, broken));
    assert_exits(1, "broken.bundle: it is damaged", KERF("", "plan", SMALL, "--bundle", broken));
    assert_false(kerf_is_folder(test_path("second")));

    succeeded(KERF("", "bundle", "import", bundle, merged));
    assert_int_equal(count_of(KERF_JSON("", "tune", SMALL), "measured"), 0);
}

TEST(a_report_carries_timings) {
    use_cache("first");
    succeeded(KERF("", "tune", SMALL, "--write-report", test_path("report.json")));
    use_cache("third");
    assert_int_equal(count_of(KERF_JSON("", "tune", SMALL, "--read-report", test_path("report.json")), "measured"), 0);
    assert_true(all_measured(KERF_JSON("", "plan", SMALL)));
}

TEST(a_bad_store_costs_one_warning) {
    test_write_text("third/store-1.sqlite", "");
    use_cache("third");
    const char *warned = succeeded(KERF("", "plan", SMALL)).err;
    assert_has(warned, "was damaged");
    assert_int_equal(occurrences(warned, "\n"), 1);
    assert_string_equal(succeeded(KERF("", "plan", SMALL)).err, "");
    setenv("KERF_CACHE", test_write_text("not a folder", ""), 1);
    const outcome tuned = succeeded(KERF("", "tune", SMALL, "--read-report", test_path("report.json")));
    assert_has(tuned.err, "KERF_CACHE");
    assert_int_equal(occurrences(tuned.err, "\n"), 1);
    assert_has(tuned.out, "not saved");
}

TEST(eight_tune_at_once_and_a_ninth_finds_all_done) {
    use_cache("crowded");
    spawned children[8];
    for (size_t i = 0; i < KERF_COUNT(children); i++)
        children[i] = spawn(PROGRAM, -1, "", WORDS("tune", SMALL, "--json"));
    for (size_t i = 0; i < KERF_COUNT(children); i++) {
        const outcome result = succeeded(outcome_of(children[i]));
        assert_true(truth_of(parsed(result.out), "saved"));
        assert_lacks(result.err, "warning");
    }
    const kerf_json *ninth = KERF_JSON("", "tune", SMALL);
    assert_true(count_of(ninth, "measured") == 0 && count_of(ninth, "reused") > 0);
}

static bool become_tuning(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    return execv(PROGRAM, (char *const *)WORDS("tune", SMALL)) == 0;
}

TEST(a_tuning_killed_midway_leaves_a_sound_store_with_its_work) {
    struct stat whole;
    assert_int_equal(stat(test_path("first/store-1.sqlite"), &whole), 0);
    use_cache("killed");
    assert_false(test_write_within((size_t)whole.st_size * 2 / 3, true, become_tuning));
    const outcome again = succeeded(KERF("", "tune", SMALL, "--json"));
    assert_lacks(again.err, "warning");
    assert_true(count_of(parsed(again.out), "reused") > 0 && count_of(parsed(again.out), "measured") > 0);
    assert_true(all_measured(KERF_JSON("", "plan", SMALL, "--strict")));
}

TEST(a_bundle_brings_no_kernel_that_the_processor_lacks) {
    use_cache("second");
    const kerf_json *plan = KERF_JSON("", "plan", SMALL, "--bundle", test_path("a.bundle"), "--isa", "portable");
    for (size_t i = 0; i < length_of(plan, "groups"); i++)
        for (size_t j = 0; j < length_of(item_of(plan, "groups", i), "picks"); j++)
            assert_string_equal(text_of(item_of(item_of(plan, "groups", i), "picks", j), "kernel_source"), "portable");
}

TEST(with_no_home_it_warns_once_and_with_a_bundle_not_at_all) {
    use_cache("second");
    const char *before = logits_hash();
    unsetenv("KERF_CACHE"), unsetenv("XDG_CACHE_HOME"), unsetenv("HOME");
    const char *warned = succeeded(KERF("", "plan", SMALL)).err;
    assert_has(warned, "KERF_CACHE");
    assert_int_equal(occurrences(warned, "\n"), 1);
    assert_string_equal(logits_hash(), before);
    assert_string_equal(succeeded(KERF("", "plan", SMALL, "--bundle", test_path("a.bundle"), "--strict")).err, "");
}

TEST(wrong_usage_is_named) {
    assert_exits(2, "not 'list'", KERF("", "bundle", "list", "x"));
    assert_exits(2, "needs FILE", KERF("", "bundle", "show"));
    assert_exits(2, "needs --output", KERF("", "bundle", "merge", "a", "b"));
    assert_exits(2, "neither a bundle", KERF("", "tune", model, "--strict"));
    assert_exits(2, "--budget is a number", KERF("", "tune", model, "--budget", "0"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tuning_changes_picks_and_not_bits),
        cmocka_unit_test(a_bundle_serves_a_machine_that_never_tunes),
        cmocka_unit_test(a_report_carries_timings),
        cmocka_unit_test(a_bad_store_costs_one_warning),
        cmocka_unit_test(eight_tune_at_once_and_a_ninth_finds_all_done),
        cmocka_unit_test(a_tuning_killed_midway_leaves_a_sound_store_with_its_work),
        cmocka_unit_test(a_bundle_brings_no_kernel_that_the_processor_lacks),
        cmocka_unit_test(with_no_home_it_warns_once_and_with_a_bundle_not_at_all),
        cmocka_unit_test(wrong_usage_is_named),
    };
    model = tiny_model_write("model", NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
