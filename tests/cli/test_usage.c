#include "program.h"

#include "kerf/kerf.h"

static const char *const commands[] = {"run",   "serve", "score",    "tokenize", "plan",   "check",
                                       "bench", "tune",  "bundle",   "devices",  "pull",   "list",
                                       "show",  "rm",    "quantize", "batch",    "verify", "embed"};

TEST(help_and_version_are_results) {
    const char *overview = KERF_TEXT("", "--help");
    for (size_t i = 0; i < KERF_COUNT(commands); i++) {
        assert_has(overview, kerf_arena_printf(&kept_texts, "\n  %s ", commands[i]));
        const char *help = KERF_TEXT("", commands[i], "--help");
        assert_has(help, kerf_arena_printf(&kept_texts, "Usage: kerf %s", commands[i]));
        if (!kerf_is_listed(commands[i], (const char *[]){"serve", "batch", "embed", NULL})) assert_has(help, "--json");
        assert_string_equal(help, KERF_TEXT("", "help", commands[i]));
    }
    assert_int_equal(occurrences(overview, "\n  "), KERF_COUNT(commands));
    assert_has(KERF_TEXT("", "--version"), kerf_version());
    assert_exits(2, "Usage: kerf COMMAND", KERF("", NULL));
}

TEST(a_mistyped_word_gets_a_suggestion) {
    assert_exits(2, "did you mean 'bench'?", KERF("", "bnech", "m"));
    assert_exits(2, "did you mean 'tokenize'?", KERF("", "tokenise", "m"));
    assert_exits(2, "no command 'frobnicate'\n", KERF("", "frobnicate"));
    assert_exits(2, "did you mean --temperature?", KERF("", "run", "m", "--temp=1"));
    assert_exits(2, "did you mean --top-k?", KERF("", "run", "m", "--top_k", "1"));
    assert_exits(2, "did you mean --threads?", KERF("", "run", "m", "-threads", "1"));
    assert_exits(2, "score has no flag --temperature\n", KERF("", "score", "m", "--temperature", "1"));
    assert_exits(2, "no flag ---\n", KERF("", "run", "m", "---"));
}

TEST(a_flag_of_llama_cpp_gets_kerfs_spelling) {
    assert_exits(2, "did you mean --gpu-layers?", KERF("", "run", "m", "-ngl", "99"));
    assert_exits(2, "did you mean --context?", KERF("", "run", "m", "-c", "4096"));
    assert_exits(2, "did you mean --max-tokens?", KERF("", "run", "m", "--n_predict=4"));
    assert_exits(2, "did you mean --max-sequences?", KERF("", "serve", "m", "-np", "4"));
    assert_exits(2, "run has no flag -np\n", KERF("", "run", "m", "-np", "4"));
    assert_exits(2, "no flag -m: give the model's path", KERF("", "run", "-m", "m.gguf"));
    assert_exits(2, "no flag --jinja: leave it out", KERF("", "serve", "m", "--jinja"));
}

TEST(values_are_checked_before_any_work) {
    const char *const not_counts[] = {"0", "-1", "1025", "2x", "1.5", "", " 2", "99999999999999999999"};
    for (size_t i = 0; i < KERF_COUNT(not_counts); i++)
        assert_exits(2, "--threads is a whole number from 1 to 1024", KERF("", "run", "m", "--threads", not_counts[i]));
    const char *const not_shares[] = {"1.01", "-0.1", "nan", "inf"};
    for (size_t i = 0; i < KERF_COUNT(not_shares); i++)
        assert_exits(2, "a number from 0 to 1", KERF("", "run", "m", "--top-p", not_shares[i]));
    assert_exits(2, "--top-p is a number, not '0,5'", KERF("", "run", "m", "--top-p", "0,5"));
    assert_exits(2, "--top-p is a number, not ''", KERF("", "run", "m", "--top-p", ""));
    assert_exits(2, "from -100 to 100", KERF("", "run", "m", "--presence-penalty", "101"));
    assert_exits(2, "to 18446744073709551615", KERF("", "run", "m", "--seed=18446744073709551616"));
    assert_exits(2, "--isa is one of portable|", KERF("", "run", "m", "--isa=avx"));
    assert_exits(2, "--rules needs a value", KERF("", "run", "m", "--rules", ""));
    assert_exits(2, "-n needs a value", KERF("", "run", "m", "-n"));
    assert_exits(2, "--raw takes no value", KERF("", "run", "m", "--raw=no"));
    assert_exits(2, "run needs MODEL", KERF("", "run", "-p", "hi"));
    assert_exits(2, "unexpected argument 'hi': give a prompt with -p", KERF("", "run", "m", "hi"));
    assert_exits(2, "--system needs the chat template", KERF("", "run", "m", "--raw", "--system", "s"));
}

TEST(a_value_that_the_library_refuses_is_wrong_usage) {
    const char *model = tiny_model_write("model", NULL);
    assert_exits(2, "wobble", KERF("", "plan", model, "--lever", "wobble"));
    assert_exits(2, "q9_9", KERF("", "plan", model, "--quant", "q9_9"));
    assert_exits(2, "abacus", KERF("", "plan", model, "--device", "abacus"));
    assert_string_equal(
        text_of(field(KERF_JSON("", "plan", model, "--kv-cache-dtype=BF16"), "memory"), "kv_cache_dtype"), "bf16");
}

TEST(a_missing_model_or_device_is_a_failure) {
    assert_exits(1, "absent", KERF("", "run", test_path("absent"), "-p", "hi"));
    assert_exits(1, "-absent", KERF("", "plan", "--", "-absent"));
    assert_exits(1, "CUDA", KERF("", "run", tiny_model_write("model", NULL), "-p", "hi", "--device", "cuda:63"));
}

TEST(a_write_error_is_a_failure) {
    const char *model = tiny_model_write("model", NULL);
    const int full = open("/dev/full", O_WRONLY);
    assert_exits(1, "cannot write to stdout: No space", run_into(full, "", WORDS("--version")));
    assert_exits(1, "cannot write to stdout", run_into(full, "", WORDS("plan", model, "--json")));
    assert_exits(1, "cannot write to stdout", run_into(full, "", WORDS("run", model, "-p", "hi", "-n", "4")));
    close(full);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    assert_exits(1, "Broken pipe", run_into(ends[1], "", WORDS("run", model, "-p", "hi")));
    close(ends[1]);
}

TEST(devices_lists_the_cpu_first) {
    kerf_identity identity;
    const size_t count = kerf_devices(&identity, 1);
    const kerf_json *list = KERF_JSON("", "devices"), *cpu = kerf_json_at(list, 0);
    assert_int_equal(kerf_json_count(list), count);
    assert_string_equal(text_of(cpu, "backend"), "cpu");
    assert_int_equal(count_of(cpu, "index"), 0);
    assert_string_equal(text_of(cpu, "name"), identity.name);
    assert_string_equal(text_of(cpu, "fingerprint"), identity.fingerprint);
    assert_null(field(cpu, "physical"));
    assert_has(KERF_TEXT("", "devices"), identity.fingerprint);
}

TEST(pull_prints_the_cached_path) {
    const char *revision = repeated('a', 40);
    const char *snapshot = kerf_arena_printf(&kept_texts, "hub/models--some--model/snapshots/%s", revision);
    const char *folder = tiny_model_write(snapshot, NULL);
    test_write_text("hub/models--some--model/refs/main", revision);
    setenv("HF_HUB_CACHE", test_path("hub"), 1);
    assert_string_equal(text_of(KERF_JSON("", "pull", "some/model"), "path"), folder);
    assert_string_equal(KERF_TEXT("hi", "tokenize", "some/model"), "104 105\n");
    assert_exits(1, "some/other", KERF("", "pull", "some/other"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_and_version_are_results),
        cmocka_unit_test(a_mistyped_word_gets_a_suggestion),
        cmocka_unit_test(a_flag_of_llama_cpp_gets_kerfs_spelling),
        cmocka_unit_test(values_are_checked_before_any_work),
        cmocka_unit_test(a_value_that_the_library_refuses_is_wrong_usage),
        cmocka_unit_test(a_missing_model_or_device_is_a_failure),
        cmocka_unit_test(a_write_error_is_a_failure),
        cmocka_unit_test(devices_lists_the_cpu_first),
        cmocka_unit_test(pull_prints_the_cached_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
