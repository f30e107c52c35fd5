#include "program.h"

#include <xxhash.h>

enum { VOCABULARY = 320 };

static const char *model;

static const float *logits_of(const char *ids, size_t rows, const kerf_json **scores) {
    const char *path = test_path("logits");
    *scores = KERF_JSON(ids, "score", model, "--ids", "--logits", path);
    size_t size = 0;
    const void *bytes = read_file(path, &size);
    assert_int_equal(size, rows * VOCABULARY * sizeof(float));
    return bytes;
}

TEST(scores_follow_from_the_dumped_logits) {
    const int ids[] = {5, 300, 17, 0, 319};
    const kerf_json *scores = NULL;
    const float *logits = logits_of("[5, 300, 17, 0, 319]\r\n", 5, &scores);
    assert_string_equal(json_of(scores, "tokens"), "[5,300,17,0,319]");
    assert_int_equal(length_of(scores, "logprobs"), 5);
    assert_null(item_of(scores, "logprobs", 0));
    double total = 0;
    for (size_t i = 1; i < KERF_COUNT(ids); i++) {
        const float *row = logits + (i - 1) * VOCABULARY;
        double sum = 0;
        for (size_t j = 0; j < VOCABULARY; j++) sum += exp((double)row[j]);
        assert_near(kerf_json_number(item_of(scores, "logprobs", i)), row[ids[i]] - log(sum), 1e-5);
        total += row[ids[i]] - log(sum);
    }
    assert_near(log(number_of(scores, "perplexity")), -total / 4, 1e-5);
    const XXH128_hash_t hash = XXH3_128bits(logits, sizeof(float[4][VOCABULARY]));
    assert_string_equal(text_of(scores, "logits_hash"),
                        kerf_arena_printf(&kept_texts, "%016jx%016jx", (uintmax_t)hash.high64, (uintmax_t)hash.low64));
}

TEST(the_last_row_is_that_of_a_longer_text) {
    const kerf_json *scores = NULL;
    const float *longer = logits_of("[7, 8, 9, 10]", 4, &scores);
    assert_memory_equal(logits_of("[7, 8, 9]", 3, &scores), longer, sizeof(float[3][VOCABULARY]));
    assert_memory_equal(logits_of("[7]", 1, &scores), longer, sizeof(float[VOCABULARY]));
    assert_null(field(scores, "perplexity"));
    assert_exits(1, "cannot write /dev/full", KERF("[7, 8]", "score", model, "--ids", "--logits", "/dev/full"));
}

TEST(text_scores_as_its_ids_do) {
    const char *hash = text_of(KERF_JSON("[97, 258, 13, 10]", "score", model, "--ids"), "logits_hash");
    assert_string_equal(text_of(KERF_JSON("a the\r\n", "score", model), "logits_hash"), hash);
    assert_string_equal(text_of(KERF_JSON("\xef\xbb\xbf"
                                          "a the\r\n",
                                          "score", model),
                                "logits_hash"),
                        hash);
    const char *text = KERF_TEXT("a the\r\n", "score", model);
    assert_has(text, "\" the\"\n");
    assert_has(text, "over 3 tokens");
    assert_has(text, hash);
}

TEST(ids_need_no_tokenizer) {
    const char *config = bare_config("bare", 32, 1, "");
    assert_int_equal(length_of(KERF_JSON("[1, 2]", "score", config, "--ids"), "logprobs"), 2);
    assert_has(KERF_TEXT("[1, 2]", "score", config, "--ids"), "perplexity");
    assert_exits(1, "no tokenizer: a lone JSON file", KERF("hi", "score", config));
}

TEST(bad_input_is_named) {
    const char *const not_lists[] = {"", "1 2", "[1, 2", "[1] [2]", "{\"tokens\": [1]}"};
    for (size_t i = 0; i < KERF_COUNT(not_lists); i++)
        assert_exits(1, "not one JSON list", KERF(not_lists[i], "score", model, "--ids"));
    const char *const not_ids[] = {"[1, -1]", "[1, 2.5]", "[1, \"2\"]", "[1, null]", "[1, 4294967297]"};
    for (size_t i = 0; i < KERF_COUNT(not_ids); i++)
        assert_exits(1, "item 1 is", KERF(not_ids[i], "score", model, "--ids"));
    assert_exits(1, "320", KERF("[1, 320]", "score", model, "--ids"));
    assert_exits(1, "no tokens", KERF("[]", "score", model, "--ids"));
    assert_exits(1, "no tokens", KERF("", "score", model));
    const char *config = bare_config("escape", 32, 1, ", \"model_type\": \"\\u001b[2J\"");
    assert_exits(1, "\\u001b[2J", KERF("[1, 2]", "score", config, "--ids"));
}

TEST(a_text_may_fill_the_context_and_no_more) {
    assert_int_equal(length_of(KERF_JSON(repeated('a', 64), "score", model, "--context", "64"), "logprobs"), 64);
    assert_exits(1, "65 tokens, and the context holds 64; raise --context",
                 KERF(repeated('a', 65), "score", model, "--context", "64"));
    assert_exits(1, "513 tokens, and the context holds 512; score the text in parts",
                 KERF(repeated('a', 513), "score", model));

    const char *full = test_path("full"), *longer = test_path("longer");
    succeeded(KERF(repeated('a', 64), "score", model, "--context", "64", "--chunk", "7", "--logits", full));
    succeeded(KERF(repeated('a', 65), "score", model, "--logits", longer));
    size_t size = 0;
    const void *expected = read_file(longer, &size), *found = read_file(full, &size);
    assert_int_equal(size, sizeof(float[64][VOCABULARY]));
    assert_memory_equal(found, expected, size);
}

TEST(tokenize_prints_ids_and_text) {
    assert_string_equal(KERF_TEXT("\xef\xbb\xbfin the", "tokenize", model), "259 258\n");
    assert_string_equal(KERF_TEXT("", "tokenize", model), "\n");
    assert_int_equal(length_of(KERF_JSON(repeated('a', 1 << 17), "tokenize", model), "tokens"), 1 << 17);
    const kerf_json *chat =
        KERF_JSON("{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}]}", "tokenize", model, "--chat");
    assert_string_equal(text_of(chat, "text"), "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
    assert_has(json_of(chat, "tokens"), "[261,117,115,101,114,10,104,105,262,10,261,");
    assert_exits(1, "JSON", KERF("hi", "tokenize", model, "--chat"));
}

int main(void) {
    model = tiny_model_write("model", NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scores_follow_from_the_dumped_logits),
        cmocka_unit_test(the_last_row_is_that_of_a_longer_text),
        cmocka_unit_test(text_scores_as_its_ids_do),
        cmocka_unit_test(ids_need_no_tokenizer),
        cmocka_unit_test(bad_input_is_named),
        cmocka_unit_test(a_text_may_fill_the_context_and_no_more),
        cmocka_unit_test(tokenize_prints_ids_and_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
