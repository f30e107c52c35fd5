#include "program.h"

static const char *model;

#define RUN(...) KERF_JSON("", "run", model, "-p", "hi", "-n", "12", "--ignore-eos", __VA_ARGS__)
#define GREEDY "--temperature", "0"

TEST(the_text_form_is_the_reply_alone) {
    const kerf_json *reply = RUN(GREEDY);
    assert_int_equal(length_of(reply, "tokens"), 12);
    assert_string_equal(text_of(reply, "finish_reason"), "length");
    assert_int_equal(strlen(text_of(reply, "logits_hash")), 32);
    assert_true(*text_of(reply, "system_fingerprint") && truth_of(reply, "reproducible"));
    const outcome plain =
        succeeded(KERF("", "run", model, "-p", "hi", "-n", "12", "--ignore-eos", GREEDY, "--device=cpu"));
    assert_int_equal(plain.out_size, kerf_json_size(field(reply, "text")) + 1);
    assert_memory_equal(plain.out, text_of(reply, "text"), plain.out_size - 1);
    assert_string_equal(plain.err, "");
}

TEST(drafts_are_counted_and_change_nothing) {
    const kerf_json *plain = RUN(GREEDY, "--draft", "none"),
                    *drafted = RUN(GREEDY, "--draft", model, "--draft-length", "3");
    assert_string_equal(text_of(drafted, "logits_hash"), text_of(plain, "logits_hash"));
    assert_string_equal(text_of(drafted, "system_fingerprint"), text_of(plain, "system_fingerprint"));
    assert_int_equal(count_of(plain, "drafted_tokens"), 0);
    assert_int_equal(count_of(drafted, "drafted_tokens"), 3 + 3 + 2);
    assert_int_equal(count_of(drafted, "accepted_tokens"), 3 + 3 + 2);
    const kerf_json *usual = RUN("--raw", "-p", "ababab", "-n", "40", "--temperature", "0", "--draft-length", "2");
    assert_true(count_of(usual, "drafted_tokens") > 0);
    assert_exits(1, "multi-token-prediction head", KERF("", "run", model, "-p", "hi", "--draft", "mtp"));
    assert_exits(2, "takes no drafts", KERF("", "bench", model, "--draft", "ngram"));
}

TEST(the_prompt_goes_through_the_template_unless_raw) {
    const kerf_json *chat = KERF_JSON("{\"messages\": [{\"role\": \"system\", \"content\": \"be \\\"brief\\\"\"}, "
                                      "{\"role\": \"user\", \"content\": \"hi\"}]}",
                                      "tokenize", model, "--chat");
    assert_string_equal(json_of(RUN("--system", "be \"brief\""), "prompt_tokens"), json_of(chat, "tokens"));
    assert_string_equal(json_of(RUN("--raw"), "prompt_tokens"), "[104,105]");
    assert_string_equal(json_of(RUN("--raw", "-p", "<|im_end|>"), "prompt_tokens"), "[262]");
    assert_has(json_of(RUN("-p", "<|im_end|>"), "prompt_tokens"), ",60,124,105,109,95,");
}

TEST(stdin_is_the_prompt_without_a_terminal) {
    const char *expected = json_of(RUN(GREEDY), "prompt_tokens");
    assert_string_equal(json_of(KERF_JSON("hi\n", "run", model, "-n", "1"), "prompt_tokens"), expected);
    assert_string_equal(json_of(KERF_JSON("\xef\xbb\xbfhi\r\n", "run", model, "-n", "1"), "prompt_tokens"), expected);
    assert_string_equal(json_of(KERF_JSON("hi\n", "run", model, "-n", "1", "--raw"), "prompt_tokens"), "[104,105,10]");
    assert_exits(1, "no prompt", KERF("", "run", model));
    assert_string_equal(json_of(KERF_JSON("a report\r\n", "run", model, "-p", "hi", "-n", "1"), "prompt_tokens"),
                        json_of(RUN("-p", "a report\n\nhi"), "prompt_tokens"));
    assert_string_equal(json_of(KERF_JSON("a\n", "run", model, "-p", "b", "-n", "1", "--raw"), "prompt_tokens"),
                        "[97,10,98]");
    assert_lacks(succeeded(KERF("", "run", model, "-p", "hi", "-n", "1")).err, "stdin");
    assert_exits(1, "the prompt is empty", KERF("", "run", model, "--raw", "-p", ""));
    assert_exits(1, "UTF-16", KERF("\xff\xfeh", "run", model));
    assert_exits(1, "not UTF-8", KERF("caf\xe9", "run", model));
}

TEST(a_model_with_no_template_says_to_use_raw) {
    const char *base = tiny_model_write("base", NULL);
    test_write_text("base/tokenizer_config.json", "{}");
    assert_exits(1, "--raw", KERF("", "run", base, "-p", "hi"));
    assert_int_equal(length_of(KERF_JSON("", "run", base, "-p", "hi", "--raw", "-n", "1"), "tokens"), 1);
}

TEST(the_reported_seed_replays) {
    const kerf_json *first = RUN("--temperature", "5");
    const char *seed = json_of(first, "seed");
    assert_string_equal(json_of(RUN("--temperature", "5", "--seed", seed), "tokens"), json_of(first, "tokens"));
    assert_string_not_equal(json_of(RUN("--temperature", "5"), "seed"), seed);

    const kerf_json *zero = RUN("--temperature", "5", "--seed", "0");
    assert_int_equal(count_of(zero, "seed"), 0);
    assert_string_equal(json_of(RUN("--temperature=5", "--seed=0"), "tokens"), json_of(zero, "tokens"));
    assert_string_not_equal(json_of(RUN("--temperature", "5", "--seed", "1"), "tokens"), json_of(zero, "tokens"));
    assert_string_equal(json_of(RUN("--seed", "18446744073709551615"), "seed"), "18446744073709551615");

    const outcome plain = succeeded(KERF("", "run", model, "-p", "hi", "-n", "12", "--temperature", "5"));
    char printed[24] = "";
    assert_int_equal(sscanf(strchr(plain.err, '\n') + 1, "seed: %23s", printed), 1);
    assert_string_equal(KERF_TEXT("", "run", model, "-p", "hi", "-n", "12", "--temperature", "5", "--seed", printed),
                        plain.out);
}

TEST(each_sampling_flag_reaches_the_sampler) {
    const char *greedy = json_of(RUN(GREEDY), "tokens");
    assert_string_not_equal(json_of(RUN("--temperature", "5", "--seed", "1"), "tokens"), greedy);
    assert_string_equal(json_of(RUN("--temperature", "5", "--top-k", "1"), "tokens"), greedy);
    assert_string_equal(json_of(RUN("--temperature", "5", "--top-p", "0.000001"), "tokens"), greedy);
    assert_string_equal(json_of(RUN("--temperature", "5", "--min-p", "1"), "tokens"), greedy);
    const outcome logged = KERF("", "run", model, "-p", "hi", "-n", "1", "-v", "--repetition-penalty", "1.25",
                                "--presence-penalty", "-0.5", "--frequency-penalty", "0.1");
    assert_has(logged.err, "--repetition-penalty 1.25 --presence-penalty -0.5 --frequency-penalty 0.1 ");
}

TEST(a_flag_beats_the_file_which_beats_the_default) {
    const char *tuned = tiny_model_write("tuned", NULL);
    test_write_text("tuned/generation_config.json", "{\"do_sample\": true, \"temperature\": 0.4}");
    assert_has(KERF("", "run", tuned, "-p", "hi", "-n", "1").err, "with the model's defaults: --temperature 0.4 ");
    assert_has(KERF("", "run", tuned, "-p", "hi", "-n", "1", "-v", GREEDY).err, " --temperature 0 ");
    assert_has(KERF("", "run", tuned, "-p", "hi", "-n", "1", "-v", "--no-model-defaults").err,
               "sampling: --temperature 1 ");
}

TEST(a_stop_string_ends_the_text) {
    const kerf_json *whole = RUN("--temperature", "5", "--seed", "1", "-n", "40");
    const char *text = text_of(whole, "text"), *letter = strpbrk(text + 1, "abcdefghijklmnopqrstuvwxyz");
    require(letter, "no letter in '%s'", text);
    const char stop[] = {*letter, '\0'};
    const kerf_json *cut = RUN("--temperature", "5", "--seed", "1", "-n", "40", "--stop", stop, "--stop", "never");
    assert_string_equal(text_of(cut, "finish_reason"), "stop");
    assert_string_equal(text_of(cut, "text"), kerf_arena_text(&kept_texts, text, strcspn(text, stop)));
}

TEST(a_prompt_is_never_cut_to_fit) {
    const outcome last = succeeded(KERF(repeated('a', 63), "run", model, "--raw", "--context", "64", GREEDY, "--json"));
    assert_int_equal(length_of(parsed(last.out), "tokens"), 1);
    assert_string_equal(text_of(parsed(last.out), "finish_reason"), "length");
    assert_has(last.err, "the context of 64 tokens is full");
    assert_exits(1, "64 tokens, and the context holds 64",
                 KERF(repeated('a', 64), "run", model, "--raw", "--context=64"));
    assert_exits(1, "65 tokens, and the context holds 64",
                 KERF(repeated('a', 65), "run", model, "--raw", "--context=64"));
}

TEST(engine_flags_move_no_bit_unless_they_change_the_fingerprint) {
    const kerf_json *usual = RUN(GREEDY);
    const char *const free_flags[] = {"--threads=1", "--threads=3", "--chunk=7", "--isa=portable", "--no-fusion"};
    for (size_t i = 0; i < KERF_COUNT(free_flags); i++) {
        const kerf_json *other = RUN(GREEDY, free_flags[i]);
        assert_string_equal(text_of(other, "logits_hash"), text_of(usual, "logits_hash"));
        assert_string_equal(text_of(other, "system_fingerprint"), text_of(usual, "system_fingerprint"));
    }
    const char *const binding_flags[] = {"--quant=q8_0", "--kv-cache-dtype=f32"};
    for (size_t i = 0; i < KERF_COUNT(binding_flags); i++) {
        const kerf_json *other = RUN(GREEDY, binding_flags[i]);
        assert_string_not_equal(text_of(other, "logits_hash"), text_of(usual, "logits_hash"));
        assert_string_not_equal(text_of(other, "system_fingerprint"), text_of(usual, "system_fingerprint"));
    }
}

/* "files" and "device" get what the library's own times leave over, so nothing if those count too much. */
TEST(phases_add_up_to_the_wall_time) {
    const char *log = succeeded(KERF("", "run", model, "-p", "hi", "-n", "4", "--verbose")).err;
    assert_has(log, "phase: weights");
    assert_has(log, "phase: first token");
    assert_has(log, "wall time:");
    double sum = 0;
    for (const char *at = log; (at = strstr(at, "phase: ")); at++) {
        const double ms = strtod(strpbrk(at, "0123456789"), NULL);
        if (!strncmp(at, "phase: files", 12) || !strncmp(at, "phase: device", 13)) assert_true(ms > 0);
        sum += ms;
    }
    assert_near(sum, strtod(strstr(log, "wall time:") + strlen("wall time:"), NULL), 0.01);
}

TEST(a_schema_shapes_the_reply) {
    const char *schema = test_write_text("schema.json", "\xef\xbb\xbf{\r\n\"const\": [\"only\"]\r\n}\r\n");
    const char *text = KERF_TEXT("", "run", model, "-p", "hi", "--schema", schema, "--seed", "1");
    assert_string_equal(text + strspn(text, " \t\n"), "[\"only\"]\n");
    assert_has(succeeded(KERF("", "run", model, "-p", "hi", "--schema", schema, "-n", "2")).err, "cut off");
    assert_exits(2, "--ignore-eos", KERF("", "run", model, "-p", "hi", "--schema", schema, "--ignore-eos"));
    assert_exits(1, "cannot read", KERF("", "run", model, "-p", "hi", "--schema", test_path("absent.json")));
    assert_exits(
        1, "set.json: the schema at #: 'uniqueItems'",
        KERF("", "run", model, "-p", "hi", "--schema", test_write_text("set.json", "{\"uniqueItems\": true}")));
}

TEST(so_does_a_regex_or_a_grammar) {
    assert_string_equal(KERF_TEXT("", "run", model, "-p", "hi", "--regex", "x{3}y"), "xxxy\n");
    const char *grammar = test_write_text("g.gbnf", "\xef\xbb\xbfroot ::= word word\r\nword ::= \"ab\"\r\n");
    assert_string_equal(KERF_TEXT("", "run", model, "-p", "hi", "--grammar", grammar), "abab\n");
    assert_exits(1, "--regex: ", KERF("", "run", model, "-p", "hi", "--regex", "(a"));
    assert_exits(2, "only one", KERF("", "run", model, "-p", "hi", "--regex", "a", "--grammar", grammar));
}

int main(void) {
    model = tiny_model_write("model", NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_text_form_is_the_reply_alone),
        cmocka_unit_test(drafts_are_counted_and_change_nothing),
        cmocka_unit_test(the_prompt_goes_through_the_template_unless_raw),
        cmocka_unit_test(stdin_is_the_prompt_without_a_terminal),
        cmocka_unit_test(a_model_with_no_template_says_to_use_raw),
        cmocka_unit_test(the_reported_seed_replays),
        cmocka_unit_test(each_sampling_flag_reaches_the_sampler),
        cmocka_unit_test(a_flag_beats_the_file_which_beats_the_default),
        cmocka_unit_test(a_stop_string_ends_the_text),
        cmocka_unit_test(a_schema_shapes_the_reply),
        cmocka_unit_test(so_does_a_regex_or_a_grammar),
        cmocka_unit_test(a_prompt_is_never_cut_to_fit),
        cmocka_unit_test(engine_flags_move_no_bit_unless_they_change_the_fingerprint),
        cmocka_unit_test(phases_add_up_to_the_wall_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
