/* Ollama's API, on a model whose replies are scripted. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os/file.h"
#include "server/api/ollama/ollama.h"
#include "server/harness.h"

#define WHOLE "'stream':false"
#define TOOLS "'tools':[{'type':'function','function':{'name':'f','parameters':{'type':'object'}}}]"

static const char *model_path;

static int start(void **state) {
    (void)state;
    serve(model_path, (kerf_engine_options){.draft = "none"}, (srv_config){.keep_alive_ms = 20});
    return 0;
}

static int end(void **state) {
    (void)state;
    stop();
    return 0;
}

static const kerf_json *last_line(const reply *r) { return kerf_json_at(r->json, kerf_json_count(r->json) - 1); }

TEST(a_chat_streams_unless_told_not_to) {
    static const char said[] = "\1so\2ok\3\n{'name': 'f', 'arguments': {'a':\n 1}}\n\4";
    script(said);
    const reply *r = post("/api/chat", "{" HI "," TOOLS "," WHOLE "}");
    expect(r, "/message/content", "'ok'");
    expect(r, "/message/thinking", "'so'");
    expect(r, "/message/tool_calls/0/function", "{'index':0,'name':'f','arguments':{'a':1}}");
    expect(r, "/done_reason", "'stop'");
    assert_int_equal(kerf_json_int32(at(r, "/eval_count")), sizeof said);

    script(said);
    r = post("/api/chat", "{" HI "," TOOLS "}");
    assert_string_equal(gather(r, "/message/content", ""), "ok");
    assert_string_equal(gather(r, "/message/thinking", ""), "so");
    assert_string_equal(gather(r, "/message/tool_calls/0/function/arguments/a", ";"), "1;");
    assert_string_equal(gather(r, "/done_reason", ";"), "stop;");
    assert_true(kerf_json_is_true(kerf_json_get(last_line(r), "done")));

    script(said);
    r = post("/api/chat", "{" HI "," TOOLS "," WHOLE ",'options':{'num_predict':36}}");
    expect(r, "/done_reason", "'length'");
    expect(r, "/message/tool_calls", "null");
    script(NULL);
}

TEST(options_give_the_reply_that_openais_fields_give) {
    const reply *r = post(CHAT, "{" HI ",'seed':4,'temperature':1.5,'top_k':9,'repetition_penalty':1.3,'max_tokens':8,"
                                "'reasoning_effort':'none','logprobs':true,'top_logprobs':2}");
    const kerf_json *wanted = at(r, "/choices/0/logprobs/content");
    static const char same[] = "'options':{'seed':4,'temperature':1.5,'top_k':9,'repeat_penalty':1.3,'num_predict':8,"
                               "'num_ctx':2,'a\\nb':1},'think':false,'logprobs':true,'top_logprobs':2," WHOLE;
    r = post("/api/chat", "{'messages':[{'role':'User','content':'hi'}],%s}", same);
    assert_true(kerf_json_count(wanted) == 8 && kerf_json_equal(at(r, "/logprobs"), wanted));
    assert_non_null(strstr(r->raw.data, "Kerf-Ignored-Fields: num_ctx, a?b\r\n"));
    assert_true(kerf_json_equal(at(post("/api/generate", "{'prompt':'hi',%s}", same), "/logprobs"), wanted));

    script("abcd");
    expect(post("/api/generate", "{'prompt':'hi','options':{'stop':['c'],'num_predict':-1}," WHOLE "}"), "/response",
           "'ab'");
    script(NULL);
    r = post("/api/chat", "{" HI ",'think':false,'format':{'enum':[7]},'options':{'seed':1}," WHOLE "}");
    assert_int_equal(kerf_json_int32(test_json(text_at(r, "/message/content"))), 7);
    script("\1s\2x");
    r = post("/api/generate", "{'prompt':'a','raw':true,'format':{'enum':[7]},'options':{'seed':1}," WHOLE "}");
    assert_int_equal(kerf_json_int32(test_json(text_at(r, "/response"))), 7);
}

/* The text of the ids that /api/generate gave. */
static const char *context_text(const reply *r) {
    return text_at(post("/detokenize", "{'tokens':%s}", test_json_write(at(r, "/context"))), "/prompt");
}

TEST(generate_goes_on_from_its_context) {
    script("x");
    const reply *r = post("/api/generate", "{'prompt':'a','system':'s','format':'','template':''," WHOLE "}");
    const char *context = test_json_write(at(r, "/context"));
    script("y");
    assert_string_equal(
        context_text(post("/api/generate", "{'prompt':'b','context':%s," WHOLE "}", context)),
        "<|im_start|>system\ns<|im_end|>\n<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nx<|im_end|>"
        "<|im_start|>user\nb<|im_end|>\n<|im_start|>assistant\ny<|im_end|>");
    script("z");
    r = post("/api/generate", "{'prompt':'abc','raw':true," WHOLE "}");
    expect(r, "/prompt_eval_count", "3");
    expect(r, "/context", "null");
}

TEST(a_context_has_one_start_token) {
    const char *path = tiny_model_write("started", NULL);
    kerf_buffer plain, started = {0};
    assert_ok(kerf_file_read_text(&plain, test_path("started/tokenizer.json"), 1 << 20, &err));
    kerf_buffer_printf(
        &started,
        "{\"post_processor\":{\"type\":\"TemplateProcessing\",\"single\":[{\"SpecialToken\":{\"id\":\"s\"}},"
        "{\"Sequence\":{\"id\":\"A\"}}],\"special_tokens\":{\"s\":{\"ids\":[94]}}},%s",
        strchr(plain.data, '{') + 1);
    test_write_text("started/tokenizer.json", started.data);
    test_write_text("started/chat_template.jinja", "^{{ messages[-1].content }}");
    kerf_buffer_free(&plain);
    kerf_buffer_free(&started);
    serve(path, (kerf_engine_options){.draft = "none"}, (srv_config){0});
    script("x");
    assert_string_equal(context_text(post("/api/generate", "{'prompt':'a','context':[]," WHOLE "}")), "^ax<|im_end|>");
    script("y");
    assert_string_equal(context_text(post("/api/generate", "{'prompt':'b','context':[94,97]," WHOLE "}")),
                        "^aby<|im_end|>");
    stop();
}

TEST(a_result_answers_the_call_of_its_tool) {
    static const char form[] = "{'messages':[{'role':'user'},{'role':'assistant','tool_calls':["
                               "{'id':'1','function':{'name':'f','arguments':{}}},{'id':'2','function':{'name':'g'}}]},"
                               "{'role':'tool','content':'G',%s},{'role':'tool','content':'F',%s}],"
                               "'options':{'seed':1,'num_predict':1},'logprobs':true," WHOLE "}";
    const kerf_json *by_id = at(post("/api/chat", form, "'tool_call_id':'2'", "'tool_call_id':'1'"), "/logprobs");
    assert_non_null(by_id);
    assert_true(kerf_json_equal(at(post("/api/chat", form, "'tool_name':'g'", "'tool_name':'f'"), "/logprobs"), by_id));
    assert_false(
        kerf_json_equal(at(post("/api/chat", form, "'tool_name':'f'", "'tool_name':'g'"), "/logprobs"), by_id));
}

TEST(what_is_wrong_is_named_in_ollamas_form) {
    const char *const cases[][3] = {
        {"chat", "{" HI ",'format':'yaml'}", "format must be json"},
        {"chat", "{" HI ",'options':[]}", "options must be an object"},
        {"chat", "{" HI ",'options':{'top_p':2}}", "options.top_p is out of range"},
        {"chat", "{" HI ",'options':{'typical_p':0.5}}", "options.typical_p is not supported"},
        {"chat", "{" HI ",'keep_alive':'soon'}", "keep_alive must be"},
        {"chat", "{'prompt':'a'}", "messages is required"},
        {"chat", "{'messages':[{'role':'user','images':['aa']}]}", "messages[0].images[0]"},
        {"embed", "{'prompt':'a'}", "prompt must be spelled input"},
        {"embeddings", "{'input':'a'}", "input must be spelled prompt"},
        {"embeddings", "{'prompt':['a']}", "prompt must be a string"},
        {"generate", "{" HI "}", "prompt is required"},
        {"generate", "{'prompt':'a','template':'{{ .Prompt }}'}", "template is not supported"},
        {"generate", "{'prompt':'a','context':[9999]}", "context[0] must be"},
        {"generate", "{'prompt':'a','suffix':'b'}", "fill-in-the-middle"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char path[32];
        snprintf(path, sizeof path, "/api/%s", cases[i][0]);
        const reply *r = exchange(path, "", cases[i][1]);
        expect_refusal(r, 400, cases[i][2]);
        assert_true(kerf_json_is(at(r, "/error"), KERF_JSON_STRING));
    }
    expect_refusal(post("/api/pull", "{}"), 404, "GET /health, GET /");
}

TEST(durations_are_read_as_go_writes_them) {
    const struct {
        const char *json;
        uint64_t ms;
    } cases[] = {{"90", 90000},
                 {"0.5", 500},
                 {"\"1h30m\"", 5400000},
                 {"\"1.5s\"", 1500},
                 {"\"2ms\"", 2},
                 {"\"300\"", 300000},
                 {"\"0\"", 0},
                 {"-1", UINT64_MAX / 1000000},
                 {"\"-1m\"", UINT64_MAX / 1000000},
                 {"1e300", UINT64_MAX / 1000000},
                 {"\"\"", 400},
                 {"\"1m30\"", 400},
                 {"\"1d\"", 400},
                 {"\"1e3s\"", 400},
                 {"\"--1s\"", 400},
                 {"true", 400}};
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char body[64];
        snprintf(body, sizeof body, "{\"keep_alive\":%s}", cases[i].json);
        static srv_job job;
        job = (srv_job){.body = {.value = test_json(body), .problem = &job.problem}};
        srv_ollama_read_keep_alive(&job);
        require((job.problem.status ? job.problem.status : job.keep_ns / 1000000) == cases[i].ms, "%s", body);
    }
}

TEST(a_form_post_is_read_but_not_from_another_site) {
    static const char form[] = "Content-Type: application/x-www-form-urlencoded\r\n";
    static const char body[] = "{'prompt':'a','options':{'num_predict':1}}";
    assert_int_equal(exchange("/api/generate", form, body)->status, 200);
    expect_refusal(exchange("/api/generate", "Content-Type: text/plain\r\nOrigin: http://site.example\r\n", body), 403,
                   "--allow-origin");
    expect_refusal(exchange("/api/tags", "Host: site.example\r\n", NULL), 403, "--allow-host");
}

TEST(a_silent_stream_sends_lines_with_no_text) {
    hold_steps();
    const int driver = send_request(COMPLETE, "", "{'prompt':'a','max_tokens':1}");
    await_held();
    const int socket = send_request("/api/chat", "", "{" HI ",'options':{'num_predict':1,'seed':1}}");
    char seen[2048] = "";
    await(recv(socket, seen, sizeof seen - 1, MSG_PEEK) > 0 && strstr(seen, "\"done\":false}\n"));
    release_steps();
    finish(driver);
    const reply *r = finish(socket);
    expect(r, "/0/message/content", "''");
    assert_string_equal(gather(r, "/done_reason", ""), "length");
}

TEST(the_model_is_listed_and_shown) {
    const reply *r = exchange("/api/tags", "", NULL);
    expect(r, "/models/0/model", "'tiny:latest'");
    expect(r, "/models/0/details/quantization_level", "'F32'");
    assert_true(kerf_json_int32(at(r, "/models/0/size")) > 100000);
    expect(exchange("/api/ps", "", NULL), "/models/0/context_length", "1024");
    expect(post("/api/generate", "{'model':'any'}"), "/done_reason", "'load'");
    expect(post("/api/show", "{'name':'any'}"), "/capabilities", "['completion','tools','thinking']");
    assert_string_equal(text_at(exchange("/api/version", "", NULL), "/kerf_version"), kerf_version());
}

#define SERVED(name) cmocka_unit_test_setup_teardown(name, start, end)

int main(void) {
    model_path = write_tool_model("model");
    const struct CMUnitTest tests[] = {
        SERVED(a_chat_streams_unless_told_not_to),
        SERVED(options_give_the_reply_that_openais_fields_give),
        SERVED(generate_goes_on_from_its_context),
        cmocka_unit_test(a_context_has_one_start_token),
        SERVED(a_result_answers_the_call_of_its_tool),
        SERVED(what_is_wrong_is_named_in_ollamas_form),
        cmocka_unit_test(durations_are_read_as_go_writes_them),
        SERVED(a_form_post_is_read_but_not_from_another_site),
        SERVED(a_silent_stream_sends_lines_with_no_text),
        SERVED(the_model_is_listed_and_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
