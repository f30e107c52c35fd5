/* `kerf verify` accepts what `run` and the server's endpoints wrote, and finds each change to it. */
#include "cli/program.h"
#include "support/tiny_adapter.h"

#define printed(...) kerf_arena_printf(&kept_texts, __VA_ARGS__)
#define SAVED(...) KERF_TEXT("", "run", model, "-p", "hi there", "--json", "--threads", "1", "--seed", "1", __VA_ARGS__)
#define VERIFY(text, ...) KERF(text, "verify", model, "-", "--threads", "1", __VA_ARGS__)

static const char *model;

static const char *replaced(const char *text, const char *old, const char *new_text) {
    const char *at = strstr(text, old);
    require(at, "no '%s' in: %s", old, text);
    return printed("%.*s%s%s", (int)(at - text), text, new_text, at + strlen(old));
}

static void assert_verified(const char *saved, size_t tokens) {
    const kerf_json *verdict = parsed(succeeded(VERIFY(saved, "--json", "--chunk", "7")).out);
    assert_true(truth_of(verdict, "verified"));
    assert_int_equal(count_of(verdict, "tokens"), tokens);
}

#define assert_differs(saved, words) assert_exits(1, words, VERIFY(saved, "--draft", "none"))

TEST(every_kind_of_run_verifies) {
    const char *schema = test_write_text("schema.json", "{\"properties\": {\"a\": {\"type\": \"boolean\"}}}");
    const char *const results[] = {
        SAVED("-n", "70", "--ignore-eos", "--top-p", "0.9", "--repetition-penalty", "1.3", "--presence-penalty", "0.1"),
        SAVED("-n", "1", "--raw", "--temperature", "0"),
        SAVED("--context", "40", "--ignore-eos", "--seed", "18446744073709551615"),
        SAVED("--schema", schema, "-n", "40"),
        SAVED("--regex", "[ab]{30}", "--stop", "ba"),
    };
    for (size_t i = 0; i < KERF_COUNT(results); i++)
        assert_verified(results[i], length_of(parsed(results[i]), "tokens"));
    const char *chat =
        KERF_TEXT("one\n/set top-k 3\ntwo\n", "run", model, "--chat", "-n", "5", "--seed", "1", "--json");
    assert_int_equal(occurrences(succeeded(VERIFY(chat, "--no-fusion")).out, ": verified"), 2);
}

TEST(a_change_to_a_run_is_named) {
    const char *saved = SAVED("-n", "9", "--ignore-eos");
    const char *tokens = json_of(parsed(saved), "tokens"), *last = strrchr(tokens, ',');
    const char *but_last = printed("%.*s", (int)(last - tokens), tokens);
    assert_differs(replaced(saved, tokens, printed("%s,99999]", but_last)), "token 8 of the reply is 99999");
    assert_differs(replaced(saved, tokens, printed("%s]", but_last)), "finish_reason is \"length\"");
    assert_differs(replaced(saved, tokens, replaced(tokens, "]", ",5]")), "and the model gives the end");
    assert_differs(replaced(saved, "\"seed\":1", "\"seed\":2"), "token 0 of the reply");
    assert_differs(replaced(saved, "\"temperature\":1", "\"temperature\":0"), "token 0 of the reply");
    assert_differs(replaced(saved, "\"text\":\"", "\"text\":\"x"), "text is \"x");
    assert_differs(replaced(saved, "\"logits_hash\":\"", "\"logits_hash\":\"0"), "logits_hash is");
    assert_differs(replaced(saved, "\"format_version\":1", "\"format_version\":2"), "has format 2");
    assert_differs(replaced(saved, "\"receipt\"", "\"other\""), "there is no receipt");
    assert_exits(1, "the reply's system_fingerprint is", VERIFY(saved, "--quant", "q8_0"));
    const char *other = tiny_model_write("other", &(tiny_model){.seed = 5});
    assert_exits(1, "the reply's model_digest is", KERF(saved, "verify", other, "-"));
}

static const char *asking(const char *url, const char *fields) {
    return printed("{\"custom_id\": \"a\", \"url\": \"%s\", \"body\": {\"receipt\": true, \"seed\": 1, %s}}", url,
                   fields);
}

static const char *served(const char *url, const char *fields) {
    return KERF_TEXT(asking(url, fields), "batch", model, "-", "--threads", "1");
}

TEST(a_servers_reply_verifies_with_its_request) {
    const char *chat = served("/v1/chat/completions",
                              "\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}], \"n\": 2, \"max_tokens\": 8, "
                              "\"ignore_eos\": true, \"logprobs\": true, \"top_logprobs\": 2, \"top_k\": 50, "
                              "\"logit_bias\": {\"97\": 1}");
    assert_verified(chat, 16);
    assert_verified(replaced(chat, "\\\"seed\\\":1,", ""), 16); /* as if the server had drawn it */
    assert_verified(replaced(chat, "\"role\":", "\"audio\":null,\"role\":"), 16);
    assert_differs(replaced(chat, "\\\"hi\\\"", "\\\"ho\\\""), "choice");
    assert_differs(replaced(chat, "\"content\":\"", "\"content\":\"x"), "choices[0].message.content is \"x");
    assert_differs(replaced(chat, "\"logprob\":-", "\"logprob\":-1"), "choices[0].logprobs.content[0].logprob is");
    assert_differs(replaced(chat, "\"role\":", "\"tool_calls\":[1],\"role\":"), "has tool_calls");
    assert_differs(replaced(chat, "\"top_k\":50", "\"top_k\":51"), "receipt.sampling.top_k is 51");
    assert_differs(replaced(chat, "\"seed\":1", "\"seed\":2"), "seed is 2");
    assert_verified(served("/v1/completions",
                           "\"prompt\": [\"a\", \"b c\"], \"echo\": true, \"logprobs\": 1, \"n\": 2, "
                           "\"max_tokens\": 3, \"ignore_eos\": true"),
                    12);
    assert_verified(
        served("/v1/completions", "\"prompt\": \"b c\", \"echo\": true, \"logprobs\": 1, \"max_tokens\": 0"), 0);
}

TEST(a_reply_verifies_only_with_the_adapter_that_was_asked_for) {
    const char *path = tiny_adapter_write("a", model, &(tiny_adapter){.seed = 1}), *a = printed("a=%s", path);
    const char *b = printed("b=%s", tiny_adapter_write("b", model, &(tiny_adapter){.seed = 2}));
    const char *fields = "\"model\": \"a\", \"prompt\": \"hi\", \"logprobs\": 1, \"max_tokens\": 5";
    const char *adapted =
        printed("%s%s", SAVED("-n", "5", "--lora", a),
                KERF_TEXT(asking("/v1/completions", fields), "batch", model, "-", "--threads", "1", "--lora", a));
    assert_int_equal(occurrences(succeeded(VERIFY(adapted, "--lora", path)).out, ": verified"), 2);
    assert_differs(adapted, "another model, adapter");
    const char *base = served("/v1/completions", replaced(fields, "\"a\"", "\"its name there\""));
    const char *mixed = printed("%s%s", adapted, base);
    assert_int_equal(occurrences(succeeded(VERIFY(mixed, "--lora", b, "--lora", a)).out, ": verified"), 3);
    assert_exits(1, "another model, adapter", VERIFY(served("/v1/completions", fields), "--lora", a));
}

TEST(routed_experts_are_checked_too) {
    const char *mixture = tiny_model_write("mixture", &(tiny_model){.family = "qwen3_moe"});
    const char *line =
        asking("/v1/completions", "\"prompt\": \"hi\", \"max_tokens\": 4, \"return_routed_experts\": true");
    const char *saved = KERF_TEXT(line, "batch", mixture, "-", "--threads", "1");
    succeeded(KERF(saved, "verify", mixture, "-", "--threads", "1", "--chunk", "2"));
    assert_exits(1, "routed_experts[0][0][0] is",
                 KERF(replaced(saved, "[[[", "[[[9"), "verify", mixture, "-", "--threads", "1"));
}

TEST(a_receipt_that_cannot_be_given_is_refused) {
    static const char *const requests[][2] = {
        {"/v1/completions", "\"prompt\": \"a\", \"max_tokens\": 1, \"stream\": true"},
        {"/v1/responses", "\"input\": \"a\", \"max_output_tokens\": 1"},
        {"/v1/messages", "\"messages\": [{\"role\": \"user\", \"content\": \"a\"}], \"max_tokens\": 1"},
    };
    for (size_t i = 0; i < KERF_COUNT(requests); i++) {
        const char *line = replaced(asking(requests[i][0], requests[i][1]), "\"seed\": 1,", "");
        const outcome refused = KERF(line, "batch", model, "-", "--threads", "1");
        assert_int_equal(refused.status, 1);
        assert_has(refused.out, "\"param\":\"receipt\"");
        assert_has(refused.out, "\"status_code\":400");
    }
}

int main(void) {
    model = tiny_model_write("model", NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_run_verifies),
        cmocka_unit_test(a_change_to_a_run_is_named),
        cmocka_unit_test(a_servers_reply_verifies_with_its_request),
        cmocka_unit_test(a_reply_verifies_only_with_the_adapter_that_was_asked_for),
        cmocka_unit_test(routed_experts_are_checked_too),
        cmocka_unit_test(a_receipt_that_cannot_be_given_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
