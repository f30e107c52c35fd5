/* The fields that clients of other engines send, and fields that are nearly right. */
#include "server/harness.h"

static void serve_tiny(void) { serve(tiny_model_write("tiny", NULL), (kerf_engine_options){0}, (srv_config){0}); }

static const reply *complete(const char *said, const char *members) {
    script(said);
    return post(COMPLETE, "{'prompt':'x','temperature':0,'return_token_ids':true,%s}", members);
}

TEST(tokens_can_end_a_reply_or_be_the_only_ones) {
    serve_tiny();
    const reply *r = complete("abcd", "'stop_token_ids':[99],'ignore_eos':true");
    expect(r, "/choices/0/text", "'ab'");
    expect(r, "/choices/0/finish_reason", "'stop'");
    expect(complete("abcd", "'allowed_token_ids':[100,98],'max_tokens':4"), "/choices/0/text", "'bbbd'");
    expect(complete("abcd", "'stop':'bc','include_stop_str_in_output':true"), "/choices/0/text", "'abc'");
    expect_refusal(complete("", "'allowed_token_ids':[]"), 400, "at least one");
    expect_refusal(complete("", "'stop_token_ids':[320]"), 400, "stop_token_ids[0]");
    stop();
}

TEST(nothing_ends_a_reply_before_min_tokens) {
    serve_tiny();
    expect(complete("ababab", "'stop':'ab','min_tokens':3"), "/choices/0/text", "'ab'");
    expect(complete("ababab", "'stop':'ab','min_tokens':2"), "/choices/0/text", "''");
    expect(complete("aaa", "'stop_token_ids':[97],'min_tokens':2,'logit_bias':{'98':1}"), "/choices/0/token_ids",
           "[98,98,97]");
    expect(complete("", "'min_tokens':1,'max_tokens':1,'logit_bias':{'98':1}"), "/choices/0/text", "'b'");
    /* A reply that can only end does so. */
    expect(complete("a", "'stop_token_ids':[97],'allowed_token_ids':[97],'min_tokens':5"), "/choices/0/token_ids",
           "[97]");
    stop();
}

TEST(the_models_own_bans_and_stop_strings_hold) {
    const char *path = tiny_model_write("strict", NULL);
    test_write_text("strict/generation_config.json",
                    "{\"suppress_tokens\": [99], \"begin_suppress_tokens\": [97], \"stop_strings\": [\"xy\"]}");
    serve(path, (kerf_engine_options){0}, (srv_config){0});
    expect(complete("acaxyz", "'logit_bias':{'99':50,'98':1}"), "/choices/0/text", "'bba'");
    expect(complete("bxyz", "'stop':'q','include_stop_str_in_output':true"), "/choices/0/text", "'b'");
    expect(complete("bxyz", "'ignore_eos':true,'max_tokens':4"), "/choices/0/text", "'bxyz'");
    script("bxyz");
    expect(post("/v1/messages", "{" HI ",'max_tokens':9}"), "/stop_reason", "'end_turn'");
    stop();
}

TEST(no_end_token_comes_before_the_models_min_new_tokens) {
    const char *path = tiny_model_write("wordy", NULL);
    test_write_text("wordy/generation_config.json", "{\"eos_token_id\": 97, \"min_new_tokens\": 3}");
    serve(path, (kerf_engine_options){0}, (srv_config){0});
    expect(complete("aaaaa", "'logit_bias':{'98':1}"), "/choices/0/token_ids", "[98,98,98,97]");
    expect(complete("aaaaa", "'logit_bias':{'98':1},'min_tokens':1"), "/choices/0/token_ids", "[98,97]");
    expect(complete("ccccc", "'stop_token_ids':[99]"), "/choices/0/token_ids", "[99]");
    expect(complete("aaaaa", "'ignore_eos':true,'max_tokens':2"), "/choices/0/token_ids", "[97,97]");
    stop();
}

TEST(a_near_miss_names_the_right_spelling) {
    static const char *const missed[][3] = {
        {CHAT, "{" HI ",'max_token':1}", "max_token must be spelled max_tokens"},
        {CHAT, "{" HI ",'maxTokens':1}", "spelled max_tokens"},
        {CHAT, "{" HI ",'max_new_tokens':1}", "spelled max_tokens"},
        {CHAT, "{" HI ",'temprature':1}", "spelled temperature"},
        {CHAT, "{" HI ",'presense_penalty':1}", "spelled presence_penalty"},
        {CHAT, "{" HI ",'steram':true}", "spelled stream"},
        {CHAT, "{" HI ",'stop_sequences':['a']}", "spelled stop"},
        {CHAT, "{'message':[]}", "spelled messages"},
        {"/v1/responses", "{'input':'a','max_tokens':1}", "spelled max_output_tokens"},
        {"/v1/messages", "{" HI ",'max_tokens':1,'stop':['a']}", "spelled stop_sequences"},
    };
    serve_tiny();
    for (size_t i = 0; i < KERF_COUNT(missed); i++)
        expect_refusal(exchange(missed[i][0], "", missed[i][1]), 400, missed[i][2]);
    const reply *r = post(CHAT, "{" HI ",'max_tokens':1,'max_token':1,'max_new_tokens':1,'top_a':1,'models':[]}");
    assert_non_null(strstr(r->raw.data, "Kerf-Ignored-Fields: max_token, max_new_tokens, top_a, models\r\n"));
    assert_int_equal(post("/v1/messages", "{" HI ",'max_tokens':1,'speed':'fast'}")->status, 200);
    assert_int_equal(strlen(text_at(post("/v1/messages/count_tokens", "{" HI "}"), "/model_digest")), 32);
    stop();
}

TEST(a_suffix_is_filled_in_between_the_models_marks) {
    const char *path = tiny_model_write("coder", NULL);
    serve(path, (kerf_engine_options){0}, (srv_config){0});
    expect_refusal(complete("", "'suffix':'y'"), 400, "fill-in-the-middle");
    stop();
    test_write_text("coder/tokenizer_config.json",
                    "{\"added_tokens_decoder\": {\"310\": {\"content\": \"<|fim_prefix|>\", \"special\": true},"
                    "\"311\": {\"content\": \"<|fim_middle|>\", \"special\": true},"
                    "\"312\": {\"content\": \"<|fim_suffix|>\", \"special\": true},"
                    "\"313\": {\"content\": \"<|file_sep|>\", \"special\": true}}}");
    serve(path, (kerf_engine_options){0}, (srv_config){0});
    const reply *r = post(COMPLETE, "{'prompt':'x','suffix':'y','return_token_ids':true,'logit_bias':{'313':100}}");
    expect(r, "/choices/0/prompt_token_ids", "[310,120,312,121,311]");
    expect(r, "/choices/0/token_ids", "[313]");
    expect(r, "/choices/0/finish_reason", "'stop'");
    stop();
}

TEST(every_reply_says_which_model_answered) {
    static const char *const calls[][3] = {
        {CHAT, "{" HI ",'max_tokens':1}", "/model_digest"},
        {CHAT, "{" HI ",'max_tokens':1,'stream':true}", "/0/model_digest"},
        {COMPLETE, "{'prompt':'a'}", "/model_digest"},
        {"/v1/responses", "{'input':'a','max_output_tokens':1}", "/model_digest"},
        {"/v1/messages", "{" HI ",'max_tokens':1}", "/model_digest"},
        {"/tokenize", "{'prompt':'a'}", "/model_digest"},
        {"/detokenize", "{'tokens':[1]}", "/model_digest"},
        {"/v1/models", NULL, "/data/0/model_digest"},
    };
    serve_tiny();
    kerf_model *same = test_model_open(tiny_model_write("copy", NULL));
    const char *digest = NULL;
    assert_ok(kerf_model_digest(&digest, same, &err));
    for (size_t i = 0; i < KERF_COUNT(calls); i++)
        assert_string_equal(text_at(exchange(calls[i][0], "", calls[i][1]), calls[i][2]), digest);
    kerf_model_free(same);
    stop();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_can_end_a_reply_or_be_the_only_ones),
        cmocka_unit_test(nothing_ends_a_reply_before_min_tokens),
        cmocka_unit_test(no_end_token_comes_before_the_models_min_new_tokens),
        cmocka_unit_test(the_models_own_bans_and_stop_strings_hold),
        cmocka_unit_test(a_near_miss_names_the_right_spelling),
        cmocka_unit_test(a_suffix_is_filled_in_between_the_models_marks),
        cmocka_unit_test(every_reply_says_which_model_answered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
