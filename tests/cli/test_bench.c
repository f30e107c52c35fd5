/* What is counted and reported. No test here depends on a speed. */
#include "program.h"

static const char *config;

#define BENCH(...) KERF_JSON("", "bench", config, "--repeat", "1", __VA_ARGS__)

/* The rows of each traced step of a part, as in "40 1 ". */
static const char *steps_of(const kerf_json *trace, const char *part) {
    const char *rows = "", *current = "";
    for (size_t i = 1; i < length_of(trace, "traceEvents"); i++) {
        const kerf_json *event = item_of(trace, "traceEvents", i);
        assert_string_equal(text_of(event, "ph"), "X");
        assert_true(number_of(event, "ts") >= 0 && number_of(event, "dur") >= 0);
        if (strcmp(text_of(event, "cat"), "part") == 0) current = text_of(event, "name");
        if (strcmp(current, part) == 0 && strcmp(text_of(event, "name"), "layers") == 0)
            rows = kerf_arena_printf(&kept_texts, "%s%s ", rows, json_of(field(event, "args"), "rows"));
    }
    return rows;
}

TEST(the_report_has_medians_of_its_samples) {
    const kerf_json *report = BENCH("--prompt", "40", "--generate", "4", "--repeat", "3");
    const char *const keys[][2] = {{"prefill_tok_s", "prefill_samples"},
                                   {"decode_tok_s", "decode_samples"},
                                   {"bandwidth_bytes_s", "bandwidth_samples"}};
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        assert_int_equal(length_of(report, keys[i][1]), 3);
        double s[3];
        for (size_t j = 0; j < 3; j++) s[j] = kerf_json_number(item_of(report, keys[i][1], j));
        assert_true(s[0] > 0 && s[1] > 0 && s[2] > 0);
        assert_near(number_of(report, keys[i][0]), fmax(fmin(s[0], s[1]), fmin(fmax(s[0], s[1]), s[2])), 0);
    }
    const double streamed = number_of(report, "step_bytes") * number_of(report, "decode_tok_s");
    assert_near(number_of(report, "bandwidth_share") * number_of(report, "bandwidth_bytes_s") / streamed, 1, 1e-6);
    assert_true(count_of(report, "peak_rss_bytes") > count_of(report, "weight_bytes"));
    assert_true(count_of(report, "kv_bytes") > 0);
}

/* Two sequences at depth 64 see 66 to 68 positions, each with 2 layers of f16 keys and values, 32 wide. Of the untied
   table's 96 rows of 64 floats, they read two. */
TEST(depth_is_built_once_and_counted_in_a_step) {
    const char *path = test_path("trace.json");
    const kerf_json *report = BENCH("--prompt=20", "--generate=3", "--batch=2", "--depth=64", "--trace", path);
    const kerf_json *trace = parsed(read_file(path, NULL));
    assert_string_equal(steps_of(trace, "prefill"), "40 ");
    assert_string_equal(steps_of(trace, "decode"), "2 2 2 ");
    assert_int_equal(count_of(report, "step_bytes"),
                     count_of(report, "weight_bytes") - 94ULL * 64 * 4 + 2ULL * 67 * 2 * 2 * 32 * 2);
}

TEST(every_verifying_step_has_all_its_rows) {
    const char *path = test_path("trace.json");
    const kerf_json *report =
        BENCH("--prompt=0", "--generate=3", "--batch=2", "--depth=32", "--verify=4", "--trace", path);
    const kerf_json *trace = parsed(read_file(path, NULL));
    assert_string_equal(steps_of(trace, "decode"), "2 2 2 ");
    assert_string_equal(steps_of(trace, "verify"), "8 8 8 ");
    assert_true(number_of(report, "verify_cost") > 0);
}

TEST(no_repeat_finds_its_prompt_in_the_cache) {
    const char *path = test_path("trace.json");
    const kerf_json *report = BENCH("--prompt=100", "--generate=0", "--depth=32", "--chunk=64", "--trace", path);
    assert_string_equal(steps_of(parsed(read_file(path, NULL)), "prefill"), "64 36 ");
    assert_null(field(report, "decode_tok_s"));
    assert_null(field(report, "bandwidth_share"));
    double shares = 0;
    for (size_t i = 0; i < length_of(report, "profile"); i++)
        shares += number_of(item_of(report, "profile", i), "share");
    assert_near(shares, 1, 1e-6);
}

/* A slot of this shape is as large as 128 pages, so the prefix cache keeps few saved states. */
TEST(a_hybrids_contexts_outlast_the_states_that_its_prompts_save) {
    const char *hybrid = test_write_text(
        "hybrid/config.json",
        "{\"model_type\": \"qwen3_5_text\", \"hidden_size\": 32, \"intermediate_size\": 32, \"num_hidden_layers\": 2, "
        "\"full_attention_interval\": 2, \"num_attention_heads\": 1, \"num_key_value_heads\": 1, \"head_dim\": 32, "
        "\"linear_num_key_heads\": 1, \"linear_num_value_heads\": 8, \"vocab_size\": 96, \"max_position_embeddings\": "
        "256}");
    const char *path = test_path("trace.json");
    KERF_JSON("", "bench", hybrid, "--repeat=2", "--batch=8", "--depth=32", "--prompt=64", "--generate=2", "--trace",
              path);
    assert_string_equal(steps_of(parsed(read_file(path, NULL)), "decode"), "8 8 ");
    assert_exits(1, "needs 16 slots of recurrent state",
                 KERF("", "bench", hybrid, "--batch=8", "--depth=32", "--prompt=8", "--generate=2", "--kv-memory=12"));
}

TEST(verbose_sums_time_by_rule) {
    const char *text = KERF_TEXT("", "bench", config, "--prompt=0", "--generate=2", "--repeat=1", "--verbose");
    assert_lacks(text, "\nprefill");
    assert_has(text, "of the bandwidth");
    assert_has(text, "(outside launches)");
    const kerf_json *plan = KERF_JSON("", "plan", config);
    for (size_t i = 0; i < length_of(plan, "groups"); i++)
        assert_has(text, text_of(item_of(plan, "groups", i), "rule"));
}

TEST(work_that_cannot_be_done_is_refused) {
    assert_exits(2, "nothing to time", KERF("", "bench", config, "--prompt=0", "--generate=0"));
    assert_exits(1, "needs 513 tokens, and the context holds 256", KERF("", "bench", config));
    assert_exits(1, "the KV cache did not hold 32 sequences",
                 KERF("", "bench", config, "--prompt=1", "--generate=0", "--batch=32", "--depth=128", "--kv-memory=1"));
    assert_exits(1, "cannot write", KERF("", "bench", config, "--trace", test_path("%s", "")));
}

int main(void) {
    config = bare_config("bare", 64, 2, ", \"tie_word_embeddings\": false");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_report_has_medians_of_its_samples),
        cmocka_unit_test(depth_is_built_once_and_counted_in_a_step),
        cmocka_unit_test(every_verifying_step_has_all_its_rows),
        cmocka_unit_test(no_repeat_finds_its_prompt_in_the_cache),
        cmocka_unit_test(a_hybrids_contexts_outlast_the_states_that_its_prompts_save),
        cmocka_unit_test(verbose_sums_time_by_rule),
        cmocka_unit_test(work_that_cannot_be_done_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
