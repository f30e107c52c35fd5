/* Chat and text completions, and the endpoints beside them. */
#include <stdio.h>
#include <stdlib.h>

#include "server/harness.h"

#define ADD_TOOL                                                                                                    \
    "'tools':[{'type':'function','function':{'name':'add','parameters':{'type':'object','properties':{'a':{'enum':" \
    "[1,2]}},'required':['a'],'additionalProperties':false}}}]"

static int start(void **state) {
    (void)state;
    serve(write_tool_model("tools"), (kerf_engine_options){0}, (srv_config){.template_time = 86400 * 365});
    return 0;
}

static int end(void **state) { return (void)state, stop(), 0; }

static void expect_text(const char *scripted, const char *options, const char *text, const char *reason) {
    script(scripted);
    const reply *whole = post(CHAT, "{" HI "%s}", options);
    assert_string_equal(text_at(whole, "/choices/0/message/content"), text);
    assert_string_equal(text_at(whole, "/choices/0/finish_reason"), reason);
    script(scripted);
    const reply *stream = post(CHAT, "{" HI ",'stream':true%s}", options);
    assert_string_equal(gather(stream, "/choices/0/delta/content", ""), text);
    assert_string_equal(gather(stream, "/choices/0/delta/role", ""), "assistant");
    assert_string_equal(gather(stream, "/choices/0/finish_reason", ""), reason);
    script(scripted);
    assert_string_equal(text_at(post(COMPLETE, "{'prompt':'hi'%s}", options), "/choices/0/text"), text);
    script(scripted);
    assert_string_equal(gather(post(COMPLETE, "{'prompt':'hi','stream':true%s}", options), "/choices/0/text", ""),
                        text);
    script(NULL);
}

TEST(characters_stay_whole) {
    expect_text("a\xf0\x9f\x8c\xb2\n\x05\\", "", "a\xf0\x9f\x8c\xb2\n\x05\\", "stop");
    expect_text("\xf0\x9f\x8c\xb2", ",'max_tokens':2", "\xef\xbf\xbd", "length");
    expect_text("\xff!", "", "\xef\xbf\xbd!", "stop");
}

TEST(stop_strings_never_leak) {
    expect_text("okEND!", ",'stop':'END'", "ok", "stop");
    expect_text("okEN", ",'stop':['END','']", "okEN", "stop");
    expect_text("aaab", ",'stop':['x','aab']", "a", "stop");
    expect_text("aaab", ",'stop':null", "aaab", "stop");
}

TEST(usage_is_streamed_only_when_asked) {
    script("ok");
    const reply *r = post(CHAT, "{" HI ",'stream':true}");
    assert_null(strstr(r->body.data, "usage"));
    expect(r, "/3", "'[DONE]'");
    script("ok");
    r = post(CHAT, "{" HI ",'stream':true,'stream_options':{'include_usage':true}}");
    assert_string_equal(gather(r, "/usage/completion_tokens", ","), "3,");
    expect(r, "/3/choices", "[]");
    expect(r, "/3/usage/total_tokens", "24");
    expect(r, "/4", "'[DONE]'");
}

TEST(messages_reach_the_template_in_any_shape) {
    const reply *r =
        post("/tokenize",
             "{'messages':[{'role':'developer','content':'d'},"
             "{'role':'user','content':[{'type':'text','text':'a','cache_control':{}},{'type':'text','text':'b'}]},"
             "{'role':'system','content':[{'type':'text','text':'s'}]},"
             "{'role':'assistant','content':null,'tool_calls':[{'function':{'name':'f','arguments':'{\\'k\\':1}'}}]}],"
             "'reasoning_effort':'none','chat_template_kwargs':{'dated':true}}");
    assert_string_equal(text_at(r, "/text"),
                        "<|im_start|>system\nd<|im_end|>\n<|im_start|>user\nab\n\ns<|im_end|>\n"
                        "<|im_start|>assistant\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"k\": 1}}\n"
                        "</tool_call><|im_end|>\n1971-01-01<|im_start|>assistant\n<think></think>");
    r = post("/tokenize", "{'messages':[{'role':'user','content':'a'},{'role':'assistant','content':'b'}],"
                          "'continue_final_message':true,'add_generation_prompt':false}");
    assert_string_equal(text_at(r, "/text"), "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n<think></think>b");
    expect(post("/tokenize", "{'prompt':'a\\u0000 the<|im_end|>'}"), "/tokens", "[97,0,258,262]");
    expect(post("/detokenize", "{'tokens':[97,0,258,262]}"), "/prompt", "'a\\u0000 the<|im_end|>'");
}

TEST(calls_have_an_index_an_id_and_a_reason) {
    const char *two =
        "<tool_call>\n{'name': 'add', 'arguments': {'a': 1}}\n\4\n\3\n{'name': 'add', 'arguments': {'a': 2}}\n\4";
    script(two);
    const reply *r = post(CHAT, "{" HI "," ADD_TOOL ",'stream':true}");
    assert_string_equal(gather(r, "/choices/0/delta/tool_calls/0/function/name", ","), "add,add,");
    assert_string_equal(gather(r, "/choices/0/delta/tool_calls/0/function/arguments", ""), "{\"a\": 1}{\"a\": 2}");
    const char *indices = gather(r, "/choices/0/delta/tool_calls/0/index", "");
    require(indices[0] == '0' && strstr(indices, "01") && !strstr(indices, "10"), "indices %s", indices);
    const char *ids = gather(r, "/choices/0/delta/tool_calls/0/id", "");
    require(strlen(ids) == 18 && strncmp(ids, ids + 9, 9) != 0, "ids %s", ids);
    assert_string_equal(gather(r, "/choices/0/delta/content", ""), "");
    assert_string_equal(gather(r, "/choices/0/finish_reason", ""), "tool_calls");

    script(two);
    r = post(CHAT, "{" HI "," ADD_TOOL "}");
    expect(r, "/choices/0/message/content", "null");
    expect(r, "/choices/0/message/tool_calls/1/function", "{'name':'add','arguments':'{\\'a\\': 2}'}");
    script(two);
    expect(post(CHAT, "{" HI "," ADD_TOOL ",'max_tokens':45}"), "/choices/0/finish_reason", "'length'");
    script(two);
    r = post(CHAT, "{" HI "," ADD_TOOL ",'tool_choice':'none'}");
    assert_non_null(strstr(text_at(r, "/choices/0/message/content"), "{\"a\": 2}"));
    expect(r, "/choices/0/message/tool_calls", "null");

    script(NULL);
    r = post(CHAT, "{" HI "," ADD_TOOL
                   ",'seed':1,'reasoning_effort':'none','tool_choice':{'type':'function','function':{'name':'add'}}}");
    expect(r, "/choices/0/message/tool_calls/0/function/name", "'add'");
    expect(r, "/choices/0/finish_reason", "'tool_calls'");
}

TEST(reasoning_has_its_own_field) {
    script("\1hm\2ok");
    const reply *r = post(CHAT, "{" HI "}");
    expect(r, "/choices/0/message", "{'role':'assistant','content':'ok','reasoning_content':'hm','refusal':null}");
    script("\1hm\2ok");
    r = post(CHAT, "{" HI ",'stream':true}");
    assert_string_equal(gather(r, "/choices/0/delta/reasoning_content", ""), "hm");
    assert_string_equal(gather(r, "/choices/0/delta/content", ""), "ok");
}

TEST(a_schema_shapes_the_reply) {
    static const char *const pointers[] = {"/choices/0/message/content", "/choices/0/text"};
    for (int seed = 0; seed < 8; seed++) {
        const reply *r =
            post(seed % 2 ? COMPLETE : CHAT,
                 "{" HI
                 ",'prompt':'a','seed':%d,'max_tokens':200,'logit_bias':{'264':20},'reasoning_effort':'none','response_"
                 "format':{'type':'json_schema','json_schema':"
                 "{'schema':{'properties':{'b':{'type':'boolean'}},'type':'object','required':['b'],'"
                 "additionalProperties':false}}}}",
                 seed);
        const kerf_json *value = test_json(text_at(r, pointers[seed % 2]));
        require(kerf_json_is(kerf_json_get(value, "b"), KERF_JSON_BOOLEAN), "%s", r->body.data);
    }
}

TEST(parameters_are_honoured) {
    const reply *r =
        post(CHAT, "{" HI ",'max_completion_tokens':3,'max_tokens':9,'n':2,'seed':7,'ignore_eos':true,"
                   "'logprobs':true,'top_logprobs':2,'return_token_ids':true,'user':'u','tempreture':0,'a\\r\\nb':1}");
    expect(r, "/usage/completion_tokens", "6");
    expect(r, "/usage/prompt_tokens", "21");
    expect(r, "/choices/1/index", "1");
    expect(r, "/seed", "7");
    assert_false(kerf_json_equal(at(r, "/choices/0/token_ids"), at(r, "/choices/1/token_ids")));
    assert_int_equal(kerf_json_count(at(r, "/choices/1/logprobs/content")), 3);
    assert_int_equal(kerf_json_count(at(r, "/choices/1/logprobs/content/2/top_logprobs")), 2);
    assert_non_null(strstr(r->raw.data, "Kerf-Ignored-Fields: tempreture, a??b\r\n"));

    expect(post(COMPLETE, "{'prompt':[1],'max_tokens':2,'logit_bias':{'120':100}}"), "/choices/0/text", "'xx'");
    expect(post(COMPLETE, "{'prompt':'a','ignore_eos':true}"), "/usage/completion_tokens", "16");
    expect(post(COMPLETE, "{'prompt':'a','seed':18446744073709551615}"), "/seed", "18446744073709551615");
    const uint64_t fresh = kerf_json_uint64(at(post(COMPLETE, "{'prompt':'a','seed':-1}"), "/seed"));
    assert_int_not_equal(kerf_json_uint64(at(post(COMPLETE, "{'prompt':'a','seed':-1}"), "/seed")), fresh);
    r = post(COMPLETE, "{'prompt':['a',[98,99]],'n':2,'echo':true,'max_tokens':0}");
    expect(r, "/choices/1/text", "'a'");
    expect(r, "/choices/2/text", "'bc'");
    expect(r, "/usage/total_tokens", "3");
}

TEST(echo_scores_each_token_of_the_prompt) {
    const reply *r =
        post(COMPLETE, "{'prompt':'\xc3\xa9 the!','echo':true,'logprobs':1,'max_tokens':0,'prompt_logprobs':0}");
    expect(r, "/choices/0/logprobs/tokens", "['bytes:\\\\xc3','bytes:\\\\xa9',' the','!']");
    expect(r, "/choices/0/logprobs/text_offset", "[0,1,1,5]");
    expect(r, "/choices/0/logprobs/token_logprobs/0", "null");
    const char *score = text_at(r, "/choices/0/logprobs/token_logprobs/3");
    assert_string_equal(text_at(r, "/choices/0/logprobs/top_logprobs/3/!"), score);
    assert_string_equal(text_at(r, "/choices/0/prompt_logprobs/3/33/logprob"), score);
}

TEST(the_numbers_are_the_librarys) {
    const int32_t prompt[] = {5, 6, 7};
    const kerf_sampling sampling = {.size = sizeof sampling,
                                    .seed = 3,
                                    .temperature = 0.5,
                                    .top_k = 40,
                                    .top_p = 0.9,
                                    .min_p = 0.01,
                                    .repetition_penalty = 1.5,
                                    .presence_penalty = 0.3,
                                    .frequency_penalty = 0.7};
    static test_result result;
    test_run(&result, engine,
             (kerf_request_options){.flags = KERF_REQUEST_LOGPROBS | KERF_REQUEST_IGNORE_EOS,
                                    .prompt = prompt,
                                    .prompt_count = 3,
                                    .sampling = &sampling,
                                    .max_tokens = 40});
    const reply *r = post(
        COMPLETE,
        "{'prompt':[5,6,7],'seed':3,'temperature':0.5,'top_k':40,'top_p':0.9,'min_p':0.01,'repetition_penalty':1.5,"
        "'presence_penalty':0.3,'frequency_penalty':0.7,'max_tokens':40,'ignore_eos':true,'logprobs':0,'return_token_"
        "ids':true}");
    for (size_t i = 0; i < 40; i++) {
        assert_int_equal(kerf_json_int32(kerf_json_at(at(r, "/choices/0/token_ids"), i)), result.tokens[i]);
        assert_true((float)kerf_json_number(kerf_json_at(at(r, "/choices/0/logprobs/token_logprobs"), i)) ==
                    result.logprobs[i]);
    }
}

TEST(bad_requests_are_named) {
    static const char *const cases[][3] = {
        {CHAT, "", "not valid JSON"},
        {CHAT, "[1]", "one JSON object"},
        {CHAT, "{" HI "} x", "not valid JSON"},
        {CHAT, "{'messages':'\xed\xa0\x80'}", "not UTF-8"},
        {CHAT, "{" HI ",'n\\u0000x' :2}", "NUL"},
        {CHAT, "{}", "messages is required"},
        {CHAT, "{'messages':[7]}", "messages[0]"},
        {CHAT, "{'messages':[{'role':'user','content':[{'type':'image_url'}]}]}", "is an image"},
        {CHAT, "{" HI ",'temperature':'hot'}", "temperature must be a number"},
        {CHAT, "{" HI ",'top_k':1.5}", "must be a whole number from -1"},
        {CHAT, "{" HI ",'presence_penalty':-101}", "from -100 to 100"},
        {CHAT, "{" HI ",'top_p':NaN}", "not valid JSON"},
        {CHAT, "{" HI ",'top_p':1e99}", "top_p"},
        {CHAT, "{" HI ",'metadata':{'a':-Infinity}}", ": -Infinity"},
        {CHAT, "{" HI ",'metadata':[-0.5e+1,1.]}", "unexpected ']'"},
        {CHAT, "{" HI ",'metadata':[0,-01.5]}", "unexpected '1'"},
        {CHAT, "{" HI ",'metadata':[1E2,1e]}", "unexpected ']'"},
        {CHAT, "{" HI ",'max_tokens':1.5}", "max_tokens must be an integer"},
        {CHAT, "{" HI ",'n':129}", "n must be"},
        {COMPLETE, "{'prompt':['a','b','c','d','e','f','g','h','i'],'n':128}", "the limit is 1024"},
        {CHAT, "{" HI ",'top_logprobs':2}", "needs logprobs"},
        {CHAT, "{" HI ",'stop':['a',1]}", "stop[1] must be a string"},
        {CHAT, "{" HI ",'stream_options':{'include_usage':1}}", "stream_options.include_usage"},
        {CHAT, "{" HI ",'logit_bias':{'320':1}}", "ids run from 0 to 319"},
        {CHAT, "{" HI ",'typical_p':0.5}", "typical_p is not supported"},
        {CHAT, "{" HI ",'tool_choice':'required'}", "no tools"},
        {CHAT, "{" HI ",'response_format':{'type':'yaml'}}", "response_format.type"},
        {CHAT,
         "{" HI
         ",'stream':true,'response_format':{'type':'json_schema','json_schema':{'schema':{'uniqueItems':true}}}}",
         "'uniqueItems'"},
        {COMPLETE, "{'prompt':[320]}", "prompt[0] must be an integer from 0 to 319"},
        {COMPLETE, "{'prompt':[[1],[-1]]}", "prompt[1][0]"},
        {COMPLETE, "{'prompt':''}", "no tokens"},
        {COMPLETE, "{'prompt':'a','best_of':2}", "best_of"},
        {COMPLETE, "{'prompt':'a','suffix':'b'}", "suffix"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        expect_refusal(exchange(cases[i][0], "", cases[i][1]), 400, cases[i][2]);
    expect(post(CHAT, "{" HI ",'n':0}"), "/error/param", "'n'");
    assert_int_equal(
        post(CHAT, "\xef\xbb\xbf{" HI ",\r\n'max_tokens':1.0,'min_tokens':0,'length_penalty':1.0}\r\n")->status, 200);
    expect_refusal(post("/v1/moderations", "{}"), 404, "POST /v1/chat/completions");
    expect_refusal(exchange(CHAT, "", NULL), 405, "takes POST");
}

TEST(conversations_that_take_turns_stay_cached) {
    for (int turn = 0; turn < 2; turn++) {
        for (int who = 0; who < 2; who++) {
            const reply *r = post(COMPLETE, "{'prompt':'%d%0*d','max_tokens':1}", who, 300 + 20 * turn, 0);
            const int cached = kerf_json_int32(at(r, "/usage/prompt_tokens_details/cached_tokens"));
            require(turn ? cached >= 256 : cached == 0, "%d cached in turn %d", cached, turn);
        }
    }
    expect(post(COMPLETE, "{'prompt':'%0301d','max_tokens':1,'cache_salt':'s'}", 0),
           "/usage/prompt_tokens_details/cached_tokens", "0");
}

TEST(the_server_describes_itself) {
    expect(exchange("/health", "", NULL), "/status", "'ok'");
    expect(exchange("/v1/models", "", NULL), "/data/0/max_model_len", "1024");
    expect(exchange("/v1/models/tiny", "", NULL), "/id", "'tiny'");
    expect_refusal(exchange("/v1/models/other", "", NULL), 404, "tiny");
    assert_non_null(strstr(exchange("/", "", NULL)->body.data, "<title>kerf"));

    const double tokens = metric("generated_tokens_total"), gaps = metric("time_between_tokens_seconds_count");
    post(COMPLETE, "{'prompt':'a','max_tokens':5,'ignore_eos':true}");
    assert_near(metric("generated_tokens_total"), tokens + 5, 0);
    assert_near(metric("time_between_tokens_seconds_bucket{le=\"+Inf\"}"), gaps + 4, 0);
    assert_near(metric("requests_waiting"), 0, 0);
    assert_true(metric("pick_misses") > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(characters_stay_whole),
        cmocka_unit_test(stop_strings_never_leak),
        cmocka_unit_test(usage_is_streamed_only_when_asked),
        cmocka_unit_test(messages_reach_the_template_in_any_shape),
        cmocka_unit_test(calls_have_an_index_an_id_and_a_reason),
        cmocka_unit_test(reasoning_has_its_own_field),
        cmocka_unit_test(a_schema_shapes_the_reply),
        cmocka_unit_test(parameters_are_honoured),
        cmocka_unit_test(echo_scores_each_token_of_the_prompt),
        cmocka_unit_test(the_numbers_are_the_librarys),
        cmocka_unit_test(bad_requests_are_named),
        cmocka_unit_test(conversations_that_take_turns_stay_cached),
        cmocka_unit_test(the_server_describes_itself),
    };
    return cmocka_run_group_tests(tests, start, end);
}
