/* OpenAI's Responses and Anthropic's Messages. */
#include "server/harness.h"

#define RESPONSES "/v1/responses"
#define MESSAGES "/v1/messages"

static const char turn[] = "\1hm\2ok\3\n{'name': 'add', 'arguments': {'a': 1}}\n\4";

static int start(void **state) {
    (void)state;
    serve(write_tool_model("tools"), (kerf_engine_options){0}, (srv_config){0});
    return 0;
}

static int end(void **state) { return (void)state, stop(), 0; }

/* The events' types in order, without repeats. */
static void expect_types(const reply *stream, const char *wanted) {
    kerf_buffer types = {0};
    kerf_buffer_puts(&types, "");
    const char *previous = "";
    for (const char *type = gather(stream, "/type", " "); *type; previous = type, type = strchr(type, ' ') + 1) {
        const size_t size = strcspn(type, " ") + 1, prefix = strncmp(type, "response.", 9) == 0 ? 9 : 0;
        if (strncmp(type, previous, size) != 0) kerf_buffer_append(&types, type + prefix, size - prefix);
    }
    assert_string_equal(types.data, wanted);
    kerf_buffer_free(&types);
}

/* Equal lengths and greedy texts stand for equal prompts. */
TEST(one_conversation_is_one_prompt_in_all_three) {
#define GREEDY "'temperature':0,'ignore_eos':true,'logit_bias':{'263':-100,'265':-100}"
    const reply *r = post(
        CHAT,
        "{" GREEDY ",'max_tokens':30,'reasoning_effort':'none','messages':[{'role':'system','content':'s\\n\\nt'},{'"
        "role':'user','content':'u'},"
        "{'role':'assistant','content':'a','reasoning_content':'r','tool_calls':[{'function':{'name':'add','arguments':"
        "'{\\'a\\':1}'}}]},"
        "{'role':'tool','content':'2'},{'role':'user','content':'v'}],"
        "'tools':[{'type':'function','function':{'name':'add','description':'d','parameters':{'type':'object'}}}]}");
    const kerf_json *text = at(r, "/choices/0/message/content"), *count = at(r, "/usage/prompt_tokens");
    assert_non_null(text);

    r = post(RESPONSES, "{" GREEDY ",'max_output_tokens':30,'reasoning':{'effort':'none'},'instructions':'s','store':"
                        "false,'input':[{'role':'developer','content':'t'},"
                        "{'type':'message','role':'user','content':[{'type':'input_text','text':'u'}]},"
                        "{'type':'reasoning','summary':[],'content':[{'type':'reasoning_text','text':'r'}]},"
                        "{'role':'assistant','content':[{'type':'output_text','text':'a'}]},"
                        "{'type':'function_call','call_id':'c','name':'add','arguments':'{\\'a\\':1}'},"
                        "{'type':'function_call_output','call_id':'c','output':'2'},{'role':'user','content':'v'}],"
                        "'tools':[{'type':'function','name':'add','description':'d','parameters':{'type':'object'}}]}");
    assert_true(kerf_json_equal(at(r, "/usage/input_tokens"), count));
    assert_true(kerf_json_equal(at(r, "/output/0/content/0/text"), text));
    expect(r, "/status", "'incomplete'");

    static const char messages[] =
        "'thinking':{'type':'disabled'},'system':[{'type':'text','text':'s'},{'type':'text','text':'t','cache_control':"
        "{'type':'ephemeral'}}],"
        "'messages':[{'role':'user','content':'u'},{'role':'assistant','content':[{'type':'thinking','thinking':'r','"
        "signature':''},"
        "{'type':'text','text':'a'},{'type':'tool_use','id':'c','name':'add','input':{'a':1}}]},"
        "{'role':'user','content':[{'type':'tool_result','tool_use_id':'c','content':[{'type':'text','text':'2'}]},{'"
        "type':'text','text':'v'}]}],"
        "'tools':[{'name':'add','description':'d','input_schema':{'type':'object'}}]";
    assert_true(
        kerf_json_equal(at(post(MESSAGES "/count_tokens?beta=true", "{%s}", messages), "/input_tokens"), count));
    r = post(MESSAGES, "{" GREEDY ",'max_tokens':30,%s}", messages);
    assert_true(kerf_json_equal(at(r, "/content/0/text"), text));
    const int cached = kerf_json_int32(at(r, "/usage/cache_read_input_tokens"));
    assert_true(cached > 0);
    assert_int_equal(cached + kerf_json_int32(at(r, "/usage/input_tokens")), kerf_json_int32(count));
    expect(r, "/stop_reason", "'max_tokens'");
}

TEST(a_response_has_an_item_for_each_part) {
    static const char request[] =
        "'input':'hi','tools':[{'type':'function','name':'add','parameters':{'type':'object'}}]";
    script(turn);
    const reply *r = post(RESPONSES, "{%s,'top_logprobs':1}", request);
    expect(r, "/status", "'completed'");
    expect(r, "/output/0/content", "[{'type':'reasoning_text','text':'hm'}]");
    expect(r, "/output/1/content/0/text", "'ok'");
    expect(r, "/output/1/content/0/logprobs/0/token", "'o'");
    expect(r, "/output/2/arguments", "'{\\'a\\': 1}'");
    script(turn);
    r = post(RESPONSES, "{%s,'stream':true}", request);
    expect_types(
        r, "created in_progress "
           "output_item.added content_part.added reasoning_text.delta reasoning_text.done content_part.done "
           "output_item.done "
           "output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done "
           "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed ");
    assert_string_equal(gather(r, "/delta", ""), "hmok{\"a\": 1}");
    expect(r, "/7/sequence_number", "7");
}

TEST(a_message_has_a_block_for_each_part) {
    static const char request[] = HI ",'max_tokens':99,'tools':[{'name':'add','input_schema':{'type':'object'}}]";
    script(turn);
    const reply *r = post(MESSAGES, "{%s}", request);
    expect(r, "/content/0/thinking", "'hm'");
    expect(r, "/content/1", "{'type':'text','text':'ok'}");
    expect(r, "/content/2/input", "{'a':1}");
    expect(r, "/stop_reason", "'tool_use'");
    script(turn);
    r = post(MESSAGES, "{%s,'stream':true}", request);
#define BLOCK "content_block_start content_block_delta content_block_stop "
    expect_types(r, "message_start " BLOCK BLOCK BLOCK "message_delta message_stop ");
    assert_string_equal(gather(r, "/delta/partial_json", ""), "{\"a\": 1}");
    script("okEND");
    r = post(MESSAGES, "{%s,'stop_sequences':['x','END']}", request);
    expect(r, "/stop_reason", "'stop_sequence'");
    expect(r, "/stop_sequence", "'END'");
    script(NULL);
}

TEST(a_last_assistant_message_is_continued) {
#define BEGUN "'messages':[{'role':'user','content':'hi'},{'role':'assistant','content':'ab'"
    expect(post(MESSAGES "/count_tokens", "{" BEGUN "}],'thinking':{'type':'enabled'}}"), "/input_tokens", "23");
    const reply *r = post("/tokenize", "{" BEGUN "}],'continue_final_message':true}");
    assert_non_null(strstr(text_at(r, "/text"), "assistant\n<think></think>ab"));
    expect_refusal(post(CHAT, "{" BEGUN ",'tool_calls':[{'function':{'name':'f'}}]}],'continue_final_message':true}"),
                   400, "messages[1].tool_calls");
}

TEST(malformed_arguments_are_not_an_empty_input) {
    script("\3{'name': 'add', 'arguments': {'a': one}}\4");
    expect(post(MESSAGES, "{" HI ",'max_tokens':99,'tools':[{'name':'add'}]}"), "/content/0/input",
           "{'INVALID_JSON':'{\\'a\\': one}'}");
}

static void expect_ignored(const reply *r, const char *names) {
    static const char header[] = "Kerf-Ignored-Fields: ";
    const char *found = strstr(r->raw.data, header), *value = found ? found + strlen(header) : "\r";
    require(r->status == 200 && strcspn(value, "\r") == strlen(names) && strncmp(value, names, strlen(names)) == 0,
            "not '%s': %s", names, r->raw.data);
}

/* The model wants an argument of 7, and the schema has only 1. */
TEST(a_strict_tool_is_enforced_or_reported) {
    static const char wrong[] = "ok\3\n{'name': 'add', 'arguments': {'a': 7}}\n\4";
#define STRICT(key, more) "'name':'add','strict':true,'" key "':{'properties':{'a':{'const':1}" more "}}"
#define ONE ",'temperature':0,'logit_bias':{'49':1}"
    script(wrong);
    const reply *r = post(CHAT, "{" HI ONE ",'tools':[{'function':{" STRICT("parameters", "") "}}]}");
    expect(r, "/choices/0/message/content", "'ok'");
    expect(r, "/choices/0/message/tool_calls/0/function/arguments", "'{\\'a\\': 1}'");
    expect_ignored(r, "");
    script(wrong);
    r = post(RESPONSES, "{'input':'hi'" ONE ",'tools':[{" STRICT("parameters", "") "}]}");
    expect(r, "/output/1/arguments", "'{\\'a\\': 1}'");
    script(wrong);
    r = post(MESSAGES, "{" HI ONE ",'max_tokens':99,'tools':[{" STRICT("input_schema", "") "}]}");
    expect(r, "/content/1/input", "{'a':1}");

    script(wrong);
    r = post(MESSAGES, "{" HI ",'max_tokens':99,'tools':[{" STRICT("input_schema", ",'b':{'pattern':'x'}") "}]}");
    expect(r, "/content/1/input", "{'a':7}");
    expect_ignored(r, "tools.strict");
    expect_refusal(post(RESPONSES, "{'input':'hi','tools':[{'name':'add','strict':'no'}]}"), 400, "strict must be");
}

TEST(nested_fields_without_effect_are_named) {
    expect_ignored(post(MESSAGES, "{" HI ",'max_tokens':1,'stream':true,'x':1,'thinking':{'budget_tokens':1024}}"),
                   "thinking.budget_tokens, x");
    expect_ignored(post(RESPONSES, "{'input':'hi','max_output_tokens':1,'reasoning':{'summary':'auto'},"
                                   "'text':{'verbosity':'low'}}"),
                   "reasoning.summary, text.verbosity");
}

/* Only a prompt with the same words finds the first one's page in the cache. */
TEST(a_tools_error_reaches_the_model) {
    static const char request[] = "{'max_tokens':1,'cache_salt':'error','messages':[{'role':'user','content':"
                                  "[{'type':'tool_result','tool_use_id':'c','content':'%s','is_error':%s}]}]}";
    expect(post(MESSAGES, request, "Error: no such file", "false"), "/usage/cache_read_input_tokens", "0");
    expect(post(MESSAGES, request, "no such file", "true"), "/usage/cache_read_input_tokens", "32");
    expect(post(MESSAGES, request, "no such file", "false"), "/usage/cache_read_input_tokens", "0");
}

TEST(errors_have_each_apis_shape) {
    expect_refusal(post(RESPONSES, "{'input':'a','previous_response_id':'r'}"), 400, "previous_response_id");
    expect_refusal(post(RESPONSES, "{'input':[{'role':'user','content':[{'type':'input_image'}]}]}"), 400,
                   "input[0].content[0].type");
    expect_refusal(post(RESPONSES, "{'input':'a','tools':[{'type':'web_search'}]}"), 400, "web_search");
    expect_refusal(post(RESPONSES, "{'input':'a','text':{'format':{'type':'json_schema'}}}"), 400,
                   "text.format.schema");
    expect_refusal(post(MESSAGES, "{'max_tokens':1,'messages':[{'role':'user','content':[{'type':'image'}]}]}"), 400,
                   "messages[0].content[0].type");
    expect(post(MESSAGES, "{" HI "}"), "",
           "{'type':'error','error':{'type':'invalid_request_error','message':'max_tokens is required'}}");
    expect(post(MESSAGES "/batches", "{}"), "/error/type", "'not_found_error'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_conversation_is_one_prompt_in_all_three),
        cmocka_unit_test(a_response_has_an_item_for_each_part),
        cmocka_unit_test(a_message_has_a_block_for_each_part),
        cmocka_unit_test(a_last_assistant_message_is_continued),
        cmocka_unit_test(malformed_arguments_are_not_an_empty_input),
        cmocka_unit_test(a_strict_tool_is_enforced_or_reported),
        cmocka_unit_test(nested_fields_without_effect_are_named),
        cmocka_unit_test(a_tools_error_reaches_the_model),
        cmocka_unit_test(errors_have_each_apis_shape),
    };
    return cmocka_run_group_tests(tests, start, end);
}
