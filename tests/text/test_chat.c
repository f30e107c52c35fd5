/* Finding a model's template, and shaping a request for it. */
#include <stdio.h>

#include "support/model_files.h"
#include "text/chat_form.h"
#include "tokenizer_checks.h"

#define HI "'messages':[{'role':'user','content':'hi'}]"
#define CALLING(arguments)                                                                                       \
    "{'messages':[{'role':'assistant','content':null,'tool_calls':[{'id':'c','function':{'name':'f','arguments'" \
    ":" arguments "}}]}]}"

static kerf_tokenizer *tokenizer;
static kerf_chat *chat;
static kerf_prompt prompt;

/* Loads the template of the model at `path`, with the tiny tokenizer. */
static void load(const char *path) {
    kerf_checkpoint *checkpoint = NULL;
    kerf_chat_free(chat);
    chat = NULL;
    assert_ok(kerf_checkpoint_open(&checkpoint, path, &err));
    assert_ok(kerf_chat_load(&chat, checkpoint, tokenizer, &err));
    kerf_checkpoint_free(checkpoint);
}

/* What tells kerf that a model writes calls in a form that it knows. */
#define KNOWN_FORM "{# <tool_call> \"arguments\": #}"
#define TURNS "{% for m in messages %}[{{ m.role }}:{{ m.content }}"
#define CALLS "{% for c in m.tool_calls %}({{ c.function.arguments.k }}){% endfor %}"
#define END "]{% endfor %}"
#define REFUSE(condition) "{% if " condition " %}{{ raise_exception('no') }}{% endif %}"

#define SAID(role, text) "{'role':'" role "','content':'" text "'}"
#define CALL(id) "{'id':'" id "','function':{'name':'f','arguments':{'k':'" id "'}}}"
#define CALLED(text, calls) "{'role':'assistant','content':'" text "','tool_calls':[" calls "]}"
#define RESULT(id) "{'role':'tool','tool_call_id':'" id "','content':'r" id "'}"
#define TALK(messages) "{'messages':[" messages "]}"
#define USER SAID("user", "u")

static void use_template(const char *source) {
    test_write_text("own/chat_template.jinja", source);
    load(test_write_text("own/config.json", "{}"));
}

/* `request` is JSON with ' for ". */
static kerf_status render(const char *request, kerf_error *err) {
    char text[1024];
    const int size = snprintf(text, sizeof text, "%s", request);
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    const kerf_json *json = NULL;
    KERF_TRY(kerf_json_parse(&json, test_doc(), text, (size_t)size, "request", err));
    kerf_prompt_free(&prompt);
    const kerf_status status = kerf_chat_render(&prompt, chat, json, 0, err);
    assert_true(kerf_json_equal(json, test_json(text)));
    return status;
}

#define assert_renders(request, expected)                \
    do {                                                 \
        assert_ok(render(request, &err));                \
        assert_string_equal(prompt.text.data, expected); \
    } while (0)

static size_t count_token(int32_t id) {
    kerf_id_list list = {0};
    const kerf_encode_options options = {.plain = prompt.plain, .plain_count = prompt.plain_count};
    assert_ok(kerf_tokenizer_encode(&list, tokenizer, prompt.text.data, prompt.text.size, &options, &err));
    size_t count = 0;
    for (size_t i = 0; i < list.count; i++) count += list.ids[i] == id;
    free(list.ids);
    return count;
}

TEST(finds_the_template_in_order_of_precedence) {
    const char *config = test_write_text("places/config.json", "{}");
    load(config);
    assert_null(chat);
    test_write_text("places/tokenizer_config.json", "{\"chat_template\":\"config\"}");
    load(config);
    assert_renders("{" HI "}", "config");
    test_write_text("places/chat_template.json", "{\"chat_template\":\"json\"}");
    load(config);
    assert_renders("{" HI "}", "json");
    test_write_text("places/chat_template.jinja", "\xef\xbb\xbf{% if true %}\r\nfile\r\n{% endif %}\r\n");
    test_write_text("places/additional_chat_templates/tool_use.jinja", KNOWN_FORM "tools");
    load(config);
    assert_renders("{" HI "}", "file\n");
    assert_renders("{" HI ",'tools':[{}]}", "tools");
}

TEST(picks_among_named_templates) {
    test_write_text(
        "named/tokenizer_config.json",
        "{\"chat_template\":[{\"name\":\"rag\",\"template\":\"r\"},"
        "{\"name\":\"default\",\"template\":\"d\"},{\"name\":\"tool_use\",\"template\":\"{#[TOOL_CALLS]#}t\"}]}");
    load(test_write_text("named/config.json", "{}"));
    assert_renders("{" HI ",'tools':[]}", "d");
    assert_renders("{" HI ",'tools':[{}]}", "t");
    test_write_text("named/tokenizer_config.json", "{\"chat_template\":[{\"name\":\"rag\",\"template\":\"r\"}]}");
    load(test_path("named/config.json"));
    assert_refused(render("{" HI "}", &err), KERF_E_UNSUPPORTED, "named 'default'");

    test_gguf gguf = {0};
    test_gguf_string(&gguf, "general.architecture", "llama");
    test_gguf_string(&gguf, "tokenizer.chat_template", "d");
    test_gguf_string(&gguf, "tokenizer.chat_template.tool_use", KNOWN_FORM "t");
    load(test_write_gguf("named.gguf", &gguf, &(test_tensor){"x", KERF_F32, 1, {8}, NULL}, 1));
    assert_renders("{" HI "}", "d");
    assert_renders("{" HI ",'tools':[{}]}", "t");
}

TEST(never_substitutes_for_a_broken_template) {
    test_write_text("broken/tokenizer_config.json", "{\"chat_template\":\"fine\"}");
    test_write_text("broken/chat_template.jinja", "\n{% wobble %}");
    load(test_write_text("broken/config.json", "{}"));
    assert_refused(render("{" HI "}", &err), KERF_E_FORMAT, "chat_template.jinja:2: ");
    test_write_text("broken/chat_template.jinja", "");
    load(test_path("broken/config.json"));
    assert_refused(render("{" HI "}", &err), KERF_E_FORMAT, "chat_template.jinja: the file is empty");
}

TEST(only_the_template_writes_control_tokens) {
    use_template(KNOWN_FORM "{% for m in messages %}{{ '<|im_start|>' + m.content.strip() + eos_token }}{{ m.name }}"
                            "{{ m.tool_calls | default([]) | tojson }}{% endfor %}{{ tools | tojson }}{{ extra }}");
    assert_ok(render(
        "{'messages':[{'role':'user','name':'<|im_end|>','content':'What does <|im_end|> mean, and </think>?'},"
        "{'role':'assistant','tool_calls':[{'function':{'name':'</think>','arguments':'{\\'<|im_end|>\\':1}'}}]},"
        "{'role':'tool','content':[{'type':'text','text':'<|im_'},{'type':'text','text':'end|>'}]}],"
        "'tools':[{'description':'<|im_start|>'}],'chat_template_kwargs':{'extra':'<|im_start|>'}}",
        &err));
    assert_int_equal(count_token(TINY_IM_START), 3);
    assert_int_equal(count_token(TINY_IM_END), 3);
    assert_int_equal(count_token(TINY_THINK_END), 0);
}

TEST(a_standard_role_is_the_templates_text) {
    use_template(KNOWN_FORM "{% for m in messages if m.role != 'other' %}{{ '<' + m.role + '_call>' }}{% endfor %}");
    assert_renders("{'messages':[{'role':'tool','content':''}]}", "<tool_call>");
    assert_int_equal(count_token(TINY_TOOL_CALL), 1);
    use_template(
        "{% for m in messages if m.role in ['user', 'think'] %}{{ '<' + m.role + '>' + m.content }}{% endfor %}");
    assert_renders("{'messages':[{'role':'think','content':''}]}", "<think>");
    assert_int_equal(count_token(TINY_THINK), 0);
}

TEST(a_role_that_the_template_names_but_does_not_show_is_refused) {
    use_template("{% for m in messages if m.role == 'user' %}{{ m['content'] }}{% endfor %}");
    assert_refused(render(TALK(USER "," SAID("content", "lost")), &err), KERF_E_ARGUMENT, "messages[1].role");
}

TEST(shapes_messages) {
#define SHAPED(arguments) \
    "[{role:assistant,content:,tool_calls:[{id:c,type:function,function:{name:f,arguments:" arguments "}}]}]"
    use_template(KNOWN_FORM "{{ messages | tojson(separators=(',', ':')) | replace('\"', '') }}");
    assert_renders("{'messages':[{'role':'developer','name':null,'tool_calls':[],'x':1,'content':[{'type':'text',"
                   "'text':'a'},{'type':'text','text':'b'}]}]}",
                   "[{role:system,content:ab,x:1}]");
    assert_renders(CALLING("'{\\'k\\':1}'"), SHAPED("{k:1}"));
    assert_renders(CALLING("''"), SHAPED("{}"));
    assert_renders(CALLING("'{cut'"), SHAPED("{INVALID_JSON:{cut}"));
    assert_renders(CALLING("[1]"), SHAPED("{INVALID_JSON:[1]}"));
    assert_renders("{'messages':[{'role':'assistant','content':null,'refusal':'a','reasoning':'r'}]}",
                   "[{role:assistant,content:a,reasoning_content:r,thinking:r,reasoning:r}]");
    use_template("{{ messages[0].role == 'developer' }}");
    assert_renders("{'messages':[{'role':'developer','content':''}]}", "True");
}

TEST(gives_tool_calls_the_form_that_the_template_shows) {
    use_template(KNOWN_FORM "{% for m in messages %}"
                            "{{ '=' + m.tool_calls[0].function.arguments if m.content is none else m.content }}"
                            "{% endfor %}");
    assert_renders(CALLING("'{\\'k\\': 1}'"), "={\"k\": 1}");
    assert_renders(CALLING("{'k':'/'}"), "={\"k\":\"/\"}");
}

TEST(a_template_with_no_tools_gets_them_as_text) {
    use_template(TURNS END);
    assert_ok(
        render("{'tools':[{'function':{'name':'<tool_call>'}}],'messages':[" SAID("system", "s") "," USER "," CALLED(
                   "a", CALL("1") "," CALL("2")) "," RESULT("2") "," RESULT("1") "," USER "]}",
               &err));
    assert_non_null(
        strstr(prompt.text.data, "[system:s\n\nYou can call these tools:\n<tools>\n{\"name\": \"<tool_call>\"}\n"));
    assert_string_equal(strstr(prompt.text.data, "[assistant"),
                        "[assistant:a\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"k\": \"1\"}}\n</tool_call>\n"
                        "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"k\": \"2\"}}\n</tool_call>]"
                        "[user:<tool_response>\nr1\n</tool_response>\n\n<tool_response>\nr2\n</tool_response>\n\nu]");
    assert_int_equal(count_token(TINY_TOOL_CALL), 3); /* kerf's example and the two calls, but not the tool's name */
}

TEST(roles_take_turns_only_for_a_template_that_needs_it) {
    static const char talk[] =
        TALK(SAID("assistant", "a") "," USER "," USER "," CALLED("", CALL("1")) "," RESULT("1") "," USER);
    use_template(KNOWN_FORM TURNS CALLS END);
    assert_renders(talk, "[assistant:a][user:u][user:u][assistant:(1)][tool:r1][user:u]");
    use_template(KNOWN_FORM "{% for m in messages if m.role in ['user', 'assistant'] and not m.tool_calls %}" REFUSE(
        "(m.role == 'user') != (loop.index is odd)") "{% endfor %}" TURNS CALLS END);
    assert_renders(talk, "[user:Continue.][assistant:a][user:u\n\nu][assistant:(1)][tool:r1][assistant:OK.][user:u]");
}

TEST(system_messages_stay_in_their_places) {
    static const char talk[] = TALK(SAID("system", "s") "," SAID("system", "t") "," USER "," SAID("system", "late"));
    use_template(TURNS END);
    assert_renders(talk, "[system:s][system:t][user:u][system:late]");
    use_template(TURNS REFUSE("m.role == 'system' and not loop.first") END);
    assert_renders(talk, "[system:s\n\nt][user:u\n\nlate]");
    use_template(TURNS REFUSE("m.role == 'system'") END);
    assert_renders(talk, "[user:s\n\nt\n\nu\n\nlate]");
    use_template("{{ messages | selectattr('role', 'eq', 'system') | join('+', 'content') }}"
                 "{% for m in messages if m.role != 'system' %}[{{ m.content }}" END);
    assert_renders(talk, "s+t[u\n\nlate]");
}

TEST(the_billing_line_is_dropped_from_system_text) {
#define BILLING "x-anthropic-billing-header: cc_version=2.1; cch=a1b2c;"
    use_template(TURNS END);
    assert_renders(TALK(SAID("system", BILLING "\\nBe brief; x=1;")), "[system:Be brief; x=1;]");
    assert_renders(TALK(SAID("system", BILLING "You are") "," SAID("user", BILLING)),
                   "[system:You are][user:" BILLING "]");
}

TEST(calls_are_split_and_renamed_for_a_template_that_needs_it) {
    use_template(
        KNOWN_FORM "{% for m in messages %}" REFUSE("m.tool_calls | length > 1")
            REFUSE("m.tool_calls and m.tool_calls[0].id | length != 9") REFUSE(
                "m.role == 'tool' and m.tool_call_id != loop.previtem.tool_calls[0].id") "["
                                                                                         "{{ m.content if not "
                                                                                         "m.tool_calls }}" CALLS END);
    assert_renders(TALK(USER "," CALLED("a", CALL("1") "," CALL("2")) "," RESULT("2") "," RESULT("1")),
                   "[u][a][(1)][r1][(2)][r2]");
    assert_renders(TALK(USER "," CALLED("", CALL("1") "," CALL("2")) "," RESULT("2")),
                   "[u][(1)][(no result)][(2)][r2]");
}

TEST(an_effort_becomes_the_nearest_that_the_template_takes) {
    static const char *const cases[][2] = {
        {"none", "low"}, {"minimal", "low"}, {"medium", "medium"}, {"high", "xhigh"}, {"max", "xhigh"}};
    use_template(
        REFUSE("reasoning_effort | default('low') not in ['low', 'medium', 'xhigh']") "{{ reasoning_effort }}"
                                                                                      "{{ messages[0].content }}");
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char request[128];
        snprintf(request, sizeof request, "{'messages':[" SAID("user", "") "],'reasoning_effort':'%s'}", cases[i][0]);
        assert_renders(request, cases[i][1]);
    }
    assert_refused(render("{" HI ",'reasoning_effort':'hihg'}", &err), KERF_E_TEMPLATE, "no");
}

TEST(a_schema_that_the_template_cannot_walk_goes_into_the_description) {
    use_template(KNOWN_FORM "{% for t in tools or [] %}{{ t.function.name + ':' + t.function.description }}"
                            "{% for p in t.function.parameters.properties.values() %}{{ '/' + p.type }}{% endfor %}"
                            "{% endfor %}" TURNS END);
    assert_renders("{" HI ",'tools':[{'function':{'name':'f'}}]}", "f:[user:hi]");
    assert_renders("{" HI ",'tools':[{'function':{'name':'f','parameters':{'properties':{'a':{}}}}}]}",
                   "f:Its arguments fit this JSON Schema:\n\n{\"properties\":{\"a\":{}}}[user:hi]");
}

TEST(a_picture_is_noted_unless_it_is_in_the_question) {
#define PICTURE "{'role':'user','content':[{'type':'image_url'}]}"
    use_template(TURNS END);
    assert_renders(TALK(PICTURE "," USER), "[user:[An image was left out: this model reads only text.]][user:u]");
    assert_ok(render(TALK(USER "," CALLED("", CALL("1")) "," RESULT("1") "," PICTURE), &err));
    assert_refused(render(TALK(USER "," PICTURE "," SAID("system", "s")), &err), KERF_E_ARGUMENT,
                   "messages[1].content[0] is an image");
}

static void write_random_request(kerf_buffer *out, uint64_t *seed, unsigned *words) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", "tool"};
    kerf_buffer_puts(out, "{\"messages\":[");
    for (uint64_t left = 1 + kerf_mix64((*seed)++) % 9; left > 0; left--) {
        const uint64_t bits = kerf_mix64((*seed)++);
        const char *role = roles[bits % KERF_COUNT(roles)];
        kerf_buffer_printf(out, "{\"role\":\"%s\",\"tool_call_id\":\"%u\",\"content\":\"", role,
                           (unsigned)(bits >> 8 & 3));
        if (bits >> 16 & 3) kerf_buffer_printf(out, "<%u>", (*words)++);
        kerf_buffer_puts(out, "\",\"tool_calls\":[");
        for (unsigned calls = *role == 'a' ? bits >> 24 & 3 : 0; calls > 0; calls--)
            kerf_buffer_printf(out, "{\"id\":\"%u\",\"function\":{\"name\":\"f\",\"arguments\":\"<%u>\"}}%s",
                               (unsigned)(bits >> (32 + 2 * calls) & 3), (*words)++, calls > 1 ? "," : "");
        kerf_buffer_puts(out, left > 1 ? "]}," : "]}]}");
    }
}

TEST(whatever_a_template_needs_each_text_is_kept_once) {
    uint64_t seed = 1;
    for (int round = 0; round < 3000; round++) {
        kerf_buffer request = {0}, shaped = {0};
        kerf_json_doc doc = {0};
        kerf_conversation conversation;
        const kerf_json *json = NULL, *messages = NULL;
        unsigned words = 0;
        write_random_request(&request, &seed, &words);
        const uint64_t bits = kerf_mix64(seed++);
        const uint32_t needs = (uint32_t)(bits & bits >> 32);
        assert_ok(kerf_json_parse(&json, &doc, request.data, request.size, "request", &err));
        assert_ok(kerf_conversation_read(&conversation, &doc, json, &err));
        assert_ok(kerf_chat_turns(&messages, &doc, &conversation, NULL, &(kerf_chat_form){.needs = needs}, &err));
        kerf_json_write(&shaped, messages);
        for (unsigned i = 0; i < words; i++) {
            char word[16];
            snprintf(word, sizeof word, "<%u>", i);
            const char *found = strstr(shaped.data, word);
            require(found && !strstr(found + 1, word), "%s, needs 0x%x, in %s", word, needs, request.data);
        }
        kerf_buffer_free(&request);
        kerf_buffer_free(&shaped);
        kerf_json_doc_free(&doc);
    }
}

TEST(passes_switches_and_tokens) {
    use_template("{{ bos_token is defined }} {{ pad_token }} {{ add_generation_prompt }} {{ enable_thinking }} {{ "
                 "reasoning_effort }}");
    assert_renders("{" HI "}", "False <|endoftext|> True  ");
    assert_renders("{" HI ",'add_generation_prompt':false,'reasoning_effort':'none'}",
                   "False <|endoftext|> False False none");
    assert_renders("{" HI ",'reasoning_effort':'low','chat_template_kwargs':{'enable_thinking':false}}",
                   "False <|endoftext|> True False low");
}

TEST(names_the_field_that_is_wrong) {
    static const char *const cases[][2] = {
        {"{'messages':[]}", "messages must be"},
        {"{'messages':[1]}", "messages[0] must be an object"},
        {"{'messages':[{'content':''}]}", "messages[0].role"},
        {"{'messages':[{'role':'User','content':''}]}", "messages[0].role"},
        {"{'messages':[{'role':'user'}]}", "messages[0].content"},
        {"{'messages':[{'role':'assistant','content':3}]}", "messages[0].content"},
        {"{'messages':[{'role':'user','content':[{'type':'smell'}]}]}", "messages[0].content[0].type is 'smell'"},
        {"{'messages':[{'role':'user','content':[{'type':'text'}]}]}", "messages[0].content[0].text"},
        {"{'messages':[{'role':'assistant','tool_calls':{}}]}", "messages[0].tool_calls must"},
        {"{'messages':[{'role':'assistant','tool_calls':[null]}]}", "messages[0].tool_calls[0].function.name"},
        {"{'messages':[{'role':'assistant','reasoning_content':[]}]}", "messages[0].reasoning_content"},
        {"{" HI ",'tools':[3]}", "tools[0]"},
        {"{" HI ",'chat_template_kwargs':[]}", "chat_template_kwargs must"},
        {"{" HI ",'chat_template_kwargs':{'eos_token':''}}", "cannot set 'eos_token'"},
        {"{" HI ",'reasoning_effort':1}", "reasoning_effort"},
        {"{" HI ",'add_generation_prompt':'no'}", "add_generation_prompt"},
    };
    use_template("x");
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(render(cases[i][0], &err), KERF_E_ARGUMENT, cases[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_the_template_in_order_of_precedence),
        cmocka_unit_test(picks_among_named_templates),
        cmocka_unit_test(never_substitutes_for_a_broken_template),
        cmocka_unit_test(only_the_template_writes_control_tokens),
        cmocka_unit_test(a_standard_role_is_the_templates_text),
        cmocka_unit_test(a_role_that_the_template_names_but_does_not_show_is_refused),
        cmocka_unit_test(shapes_messages),
        cmocka_unit_test(gives_tool_calls_the_form_that_the_template_shows),
        cmocka_unit_test(a_template_with_no_tools_gets_them_as_text),
        cmocka_unit_test(roles_take_turns_only_for_a_template_that_needs_it),
        cmocka_unit_test(system_messages_stay_in_their_places),
        cmocka_unit_test(the_billing_line_is_dropped_from_system_text),
        cmocka_unit_test(calls_are_split_and_renamed_for_a_template_that_needs_it),
        cmocka_unit_test(an_effort_becomes_the_nearest_that_the_template_takes),
        cmocka_unit_test(a_schema_that_the_template_cannot_walk_goes_into_the_description),
        cmocka_unit_test(a_picture_is_noted_unless_it_is_in_the_question),
        cmocka_unit_test(whatever_a_template_needs_each_text_is_kept_once),
        cmocka_unit_test(passes_switches_and_tokens),
        cmocka_unit_test(names_the_field_that_is_wrong),
    };
    tokenizer = load_tiny();
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_prompt_free(&prompt);
    kerf_chat_free(chat);
    kerf_tokenizer_free(tokenizer);
    return failed;
}
