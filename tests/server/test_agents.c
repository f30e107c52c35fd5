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
TEST(a_strict_tool_is_enforced_or_refused) {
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

    expect_refusal(
        post(MESSAGES, "{" HI ",'max_tokens':99,'tools':[{" STRICT("input_schema", ",'b':{'$ref':'#/none'}") "}]}"),
        400, "#/none");
    expect_refusal(post(RESPONSES, "{'input':'hi','tools':[{'name':'add','strict':'no'}]}"), 400, "strict must be");
}

TEST(nested_fields_without_effect_are_named) {
    expect_ignored(
        post(MESSAGES, "{" HI ",'max_tokens':1,'stream':true,'x':1,'tools':[{'type':'web_search_20250305'}]}"),
        "tools.built_in, x");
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

#define CODEX_TOOLS                                                   \
    "'tools':[{'type':'web_search'},{'type':'custom','name':'edit'}," \
    "{'type':'namespace','name':'mcp__notes','description':'d','tools':[{'type':'function','name':'find'}]}]"

TEST(codexs_tool_types_work_both_ways) {
    static const char calls[] = "\3{'name': 'edit', 'arguments': {'input': '-a\\n+b'}}\4"
                                "\3{'name': 'mcp__notes__find', 'arguments': {}}\4";
    script(calls);
    const reply *r = post(RESPONSES, "{'input':'hi'," CODEX_TOOLS "}");
    expect_ignored(r, "tools.built_in");
    expect(r, "/output/0/type", "'custom_tool_call'");
    expect(r, "/output/0/input", "'-a\\n+b'");
    expect(r, "/output/1/name", "'find'");
    expect(r, "/output/1/namespace", "'mcp__notes'");
    script(calls);
    r = post(RESPONSES, "{'input':'hi','stream':true," CODEX_TOOLS "}");
    expect_types(r, "created in_progress output_item.added custom_tool_call_input.delta custom_tool_call_input.done "
                    "output_item.done output_item.added function_call_arguments.delta function_call_arguments.done "
                    "output_item.done completed ");
    assert_string_equal(gather(r, "/delta", ""), "-a\n+b{}");
    for (int stream = 0; stream <= 1; stream++) {
        script(calls);
        r = post(CHAT, "{" HI ",'stream':%s,'tools':[{'type':'custom','custom':{'name':'edit'}}]}",
                 stream ? "true" : "false");
        assert_string_equal(stream ? gather(r, "/choices/0/delta/tool_calls/0/custom/input", "")
                                   : text_at(r, "/choices/0/message/tool_calls/0/custom/input"),
                            "-a\n+b");
    }
}

/* Whether a request's prompt has the same length as that of this chat. */
static bool has_prompt_of(const reply *r, const char *messages) {
    const int count = kerf_json_int32(at(r, "/usage/input_tokens")) + kerf_json_int32(at(r, "/input_tokens"));
    return count > 0 && count == kerf_json_int32(at(post("/tokenize", "{'messages':[%s]}", messages), "/count"));
}

TEST(every_kind_of_item_and_block_reaches_the_prompt) {
    assert_true(has_prompt_of(
        post(RESPONSES, "{'max_output_tokens':1,'input':[{'type':'custom_tool_call','call_id':'c','namespace':'n',"
                        "'name':'f','input':'x'},{'type':'custom_tool_call_output','call_id':'c','output':'r'},"
                        "{'type':'web_search_call','encrypted_content':'zz'},{'role':'user','content':'u'}]}"),
        "{'role':'assistant','tool_calls':[{'function':{'name':'n__f','arguments':{'input':'x'}}}]},"
        "{'role':'tool','content':'r'},{'role':'assistant','content':'{\\'type\\':\\'web_search_call\\'}'},"
        "{'role':'user','content':'u'}"));
    assert_true(has_prompt_of(
        post(MESSAGES "/count_tokens",
             "{'thinking':{'type':'adaptive'},'system':[{'type':'text','text':'x-anthropic-billing-header: cch=1;'},"
             "{'type':'text','text':'s'}],'messages':[{'role':'user','content':[{'type':'document','title':'t',"
             "'source':{'type':'text','data':'d'}},{'type':'text','text':'u'}]}]}"),
        "{'role':'system','content':'s'},{'role':'user','content':'t\\n\\nd\\n\\nu'}"));
    expect_ignored(post(MESSAGES, "{'max_tokens':1,'messages':[{'role':'user','content':[{'type':'tool_result',"
                                  "'tool_use_id':'c','content':[{'type':'image'},{'type':'image'}]}]}]}"),
                   "content.image");
}

/* The model wants to call `a`. */
TEST(allowed_tools_constrain_calls_and_keep_the_prompt) {
    static const char call[] = "\3\n{'name': 'a', 'arguments': {}}\n\4";
#define BOTH "'tools':[{'function':{'name':'a'}},{'function':{'name':'b'}}]"
#define ONLY_B \
    "'tool_choice':{'type':'allowed_tools','allowed_tools':{'mode':'auto','tools':[{'function':{'name':'b'}}]}}"
    script(call);
    const reply *r = post(CHAT, "{" HI "," BOTH "}");
    expect(r, "/choices/0/message/tool_calls/0/function/name", "'a'");
    const int count = kerf_json_int32(at(r, "/usage/prompt_tokens"));
    script(call);
    r = post(CHAT, "{" HI "," BOTH "," ONLY_B "}");
    expect(r, "/choices/0/message/tool_calls/0/function/name", "'b'");
    assert_int_equal(kerf_json_int32(at(r, "/usage/prompt_tokens")), count);
    script(call);
    r = post(RESPONSES, "{'input':'hi','parallel_tool_calls':false,'tools':[{'name':'a'},{'name':'b'}],'tool_choice':"
                        "{'type':'allowed_tools','mode':'required','tools':[{'type':'function','name':'b'}]}}");
    expect(r, "/output/0/name", "'b'");
}

TEST(messages_think_only_when_asked_and_within_a_budget) {
    expect(post(MESSAGES "/count_tokens", "{" HI "}"), "/input_tokens", "23");
    expect(post(MESSAGES "/count_tokens", "{" HI ",'thinking':{'type':'adaptive'}}"), "/input_tokens", "21");
    script("\1aaaaaaaaaaaaaaaaaaaa");
    const reply *r = post(MESSAGES, "{" HI ",'max_tokens':12,'thinking':{'type':'enabled','budget_tokens':5}}");
    assert_in_range(strlen(text_at(r, "/content/0/thinking")), 3, 5);
    script("\1aaaaaaaaaaaaaaaaaaaa");
    r = post(CHAT, "{" HI ",'max_tokens':12,'thinking_token_budget':5}");
    assert_in_range(strlen(text_at(r, "/choices/0/message/reasoning_content")), 3, 5);
    script(NULL);
}

TEST(omitted_thinking_comes_back_through_its_signature) {
#define OMITTED "'thinking':{'type':'adaptive','display':'omitted'}"
    script("\1hm\2ok");
    expect(post(MESSAGES, "{" HI ",'max_tokens':9," OMITTED "}"), "/content/0",
           "{'type':'thinking','thinking':'','signature':'kerf1-686d'}");
    script("\1hm\2ok");
    const reply *r = post(MESSAGES, "{" HI ",'max_tokens':9,'stream':true," OMITTED "}");
    assert_string_equal(gather(r, "/delta/thinking", ""), "");
    assert_string_equal(gather(r, "/delta/signature", ""), "kerf1-686d");
    assert_true(has_prompt_of(post(MESSAGES "/count_tokens",
                                   "{" OMITTED ",'messages':[{'role':'assistant','content':[{'type':'thinking',"
                                   "'thinking':'','signature':'kerf1-686d'}]},{'role':'user','content':'u'}]}"),
                              "{'role':'assistant','reasoning':'hm'},{'role':'user','content':'u'}"));
}

TEST(no_tokens_asked_for_only_warms_the_cache) {
    static const char request[] = "{'max_tokens':%d,'cache_salt':'warm','messages':[{'role':'user','content':'%s'}]}";
    const reply *r = post(MESSAGES, request, 0, "a question that fills a page");
    expect(r, "/content", "[]");
    expect(r, "/stop_reason", "'max_tokens'");
    expect(post(MESSAGES, request, 1, "a question that fills a page"), "/usage/cache_read_input_tokens", "32");
}

TEST(a_full_context_has_anthropics_words) {
    static const char request[] = "{'max_tokens':1,'messages':[{'role':'user','content':'%0*d'}]}";
    expect(post(MESSAGES, request, 1100, 0), "/error/message", "'prompt is too long: 1121 tokens > 1024 maximum'");
    expect(post(MESSAGES, request, 1003, 0), "/error/message", "'prompt is too long: 1024 tokens > 1023 maximum'");

    /* So many messages are not rendered, and count as a token each. */
    kerf_buffer many = {0};
    kerf_buffer_puts(&many, "{'max_tokens':1,'messages':[");
    for (int i = 0; i < 3001; i++)
        kerf_buffer_printf(&many, "{'role':'%s','content':'a'}%s", i % 2 ? "assistant" : "user", i < 3000 ? "," : "]}");
    expect(exchange(MESSAGES, "", many.data), "/error/message", "'prompt is too long: 3001 tokens > 1024 maximum'");
    kerf_buffer_free(&many);
}

TEST(other_servers_fields_choose_a_structure) {
    static const char *const fields[] = {
        "'guided_json':{'const':1.5}",
        "'guided_json':'{\\'const\\':1.5}'",
        "'json_schema':{'const':1.5},'grammar':''",
        "'guided_regex':'1[.]5'",
        "'guided_choice':['1.5']",
        "'guided_grammar':'root ::= [1] [.] [5]'",
        "'grammar':'root ::= [1] [.] [5]'",
        "'structured_outputs':{'json':{'const':1.5},'json_object':false,'disable_any_whitespace':false}",
        "'structured_outputs':{'regex':'1[.]5'}",
        "'structured_outputs':{'choice':['1.5']}",
        "'structured_outputs':{'grammar':'root ::= [1] [.] [5]'}",
    };
    for (size_t i = 0; i < KERF_COUNT(fields); i++) {
        script("1x5");
        expect(post(CHAT, "{" HI ",'reasoning_effort':'none',%s}", fields[i]), "/choices/0/message/content", "'1.5'");
        script("1x5");
        expect(post(COMPLETE, "{'prompt':'a',%s}", fields[i]), "/choices/0/text", "'1.5'");
    }
    script(NULL);
    expect_refusal(post(CHAT, "{" HI ",'guided_regex':'a','response_format':{'type':'json_object'}}"), 400,
                   "guided_regex cannot be used with response_format");
    expect_refusal(post(CHAT, "{" HI ",'structured_outputs':{'structural_tag':'a'}}"), 400, "structural_tag");
    expect_refusal(post(COMPLETE, "{'prompt':'a','guided_choice':[]}"), 400, "guided_choice");
}

TEST(errors_have_each_apis_shape) {
    expect_refusal(post(RESPONSES, "{'input':'a','previous_response_id':'r'}"), 400, "previous_response_id");
    expect_refusal(post(RESPONSES, "{'input':[{'role':'user','content':[{'type':'input_image'}]}]}"), 400,
                   "input[0].content[0] is an image");
    expect_refusal(post(RESPONSES, "{'input':'a','tool_choice':{'type':'web_search'}}"), 400, "web_search");
    expect_refusal(post(RESPONSES, "{'input':[{'type':'item_reference','id':'a'}]}"), 400, "input[0].type");
    expect_refusal(post(RESPONSES, "{'input':'a','text':{'format':{'type':'json_schema'}}}"), 400,
                   "text.format.schema");
    expect_refusal(post(MESSAGES, "{'max_tokens':1,'messages':[{'role':'user','content':[{'type':'image'}]}]}"), 400,
                   "messages[0].content[0] is an image");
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
        cmocka_unit_test(a_strict_tool_is_enforced_or_refused),
        cmocka_unit_test(nested_fields_without_effect_are_named),
        cmocka_unit_test(a_tools_error_reaches_the_model),
        cmocka_unit_test(codexs_tool_types_work_both_ways),
        cmocka_unit_test(every_kind_of_item_and_block_reaches_the_prompt),
        cmocka_unit_test(allowed_tools_constrain_calls_and_keep_the_prompt),
        cmocka_unit_test(messages_think_only_when_asked_and_within_a_budget),
        cmocka_unit_test(omitted_thinking_comes_back_through_its_signature),
        cmocka_unit_test(no_tokens_asked_for_only_warms_the_cache),
        cmocka_unit_test(a_full_context_has_anthropics_words),
        cmocka_unit_test(other_servers_fields_choose_a_structure),
        cmocka_unit_test(errors_have_each_apis_shape),
    };
    return cmocka_run_group_tests(tests, start, end);
}
