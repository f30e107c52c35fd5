/* Finding a model's template, and shaping a request for it. */
#include <stdio.h>

#include "support/model_files.h"
#include "text/chat.h"
#include "tokenizer_checks.h"

#define HI "'messages':[{'role':'user','content':'hi'}]"
#define CALLING(arguments)                                                                                         \
    "{'messages':[{'role':'assistant','content':null,'tool_calls':[{'function':{'name':'f','arguments':" arguments \
    "}}]}]}"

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
    test_write_text("places/additional_chat_templates/tool_use.jinja", "tools");
    load(config);
    assert_renders("{" HI "}", "file\n");
    assert_renders("{" HI ",'tools':[{}]}", "tools");
}

TEST(picks_among_named_templates) {
    test_write_text("named/tokenizer_config.json",
                    "{\"chat_template\":[{\"name\":\"rag\",\"template\":\"r\"},"
                    "{\"name\":\"default\",\"template\":\"d\"},{\"name\":\"tool_use\",\"template\":\"t\"}]}");
    load(test_write_text("named/config.json", "{}"));
    assert_renders("{" HI ",'tools':[]}", "d");
    assert_renders("{" HI ",'tools':[{}]}", "t");
    test_write_text("named/tokenizer_config.json", "{\"chat_template\":[{\"name\":\"rag\",\"template\":\"r\"}]}");
    load(test_path("named/config.json"));
    assert_refused(render("{" HI "}", &err), KERF_E_UNSUPPORTED, "named 'default'");

    test_gguf gguf = {0};
    test_gguf_string(&gguf, "general.architecture", "llama");
    test_gguf_string(&gguf, "tokenizer.chat_template", "d");
    test_gguf_string(&gguf, "tokenizer.chat_template.tool_use", "t");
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
    use_template("{% for m in messages %}{{ '<|im_start|>' + m.content.strip() + eos_token }}{{ m.name }}"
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
    use_template("{% for m in messages if m.role != 'other' %}{{ '<' + m.role + '_call>' }}{% endfor %}");
    assert_renders("{'messages':[{'role':'tool','content':''}]}", "<tool_call>");
    assert_int_equal(count_token(TINY_TOOL_CALL), 1);
    use_template("{% for m in messages if m.role in ['think'] %}{{ '<' + m.role + '>' }}{% endfor %}");
    assert_renders("{'messages':[{'role':'think','content':''}]}", "<think>");
    assert_int_equal(count_token(TINY_THINK), 0);
}

TEST(shapes_messages) {
    use_template("{{ messages | tojson(separators=(',', ':')) | replace('\"', '') }}");
    assert_renders("{'messages':[{'role':'developer','name':null,'tool_calls':[],'content':[{'type':'text','text':'a'},"
                   "{'type':'text','text':'b'}]}]}",
                   "[{role:system,content:ab}]");
    assert_renders(CALLING("'{\\'k\\':1}'"),
                   "[{role:assistant,tool_calls:[{function:{name:f,arguments:{k:1}},type:function}],content:}]");
    assert_renders(CALLING("''"),
                   "[{role:assistant,tool_calls:[{function:{name:f,arguments:{}},type:function}],content:}]");
    assert_renders("{'messages':[{'role':'assistant','content':'a','reasoning':'r'}]}",
                   "[{role:assistant,content:a,reasoning:r,thinking:r,reasoning_content:r}]");
    use_template("{{ messages[0].role == 'developer' }}");
    assert_renders("{'messages':[{'role':'developer','content':''}]}", "True");
}

TEST(gives_tool_calls_the_form_that_the_template_shows) {
    use_template(
        "{% for m in messages if m.content is none %}{{ '=' + m.tool_calls[0].function.arguments }}{% endfor %}");
    assert_renders(CALLING("'{\\'k\\': 1}'"), "={\"k\": 1}");
    assert_renders(CALLING("{'k':'/'}"), "={\"k\":\"/\"}");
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
        {"{'messages':[{'role':'user','content':[{'type':'image_url'}]}]}",
         "messages[0].content[0].type is 'image_url'"},
        {"{'messages':[{'role':'user','content':[{'type':'text'}]}]}", "messages[0].content[0].text"},
        {"{'messages':[{'role':'assistant','tool_calls':{}}]}", "messages[0].tool_calls must"},
        {"{'messages':[{'role':'assistant','tool_calls':[null]}]}", "messages[0].tool_calls[0].function.name"},
        {"{'messages':[{'role':'assistant','reasoning_content':[]}]}", "messages[0].reasoning_content"},
        {CALLING("'{'"), "messages[0].tool_calls[0].function.arguments"},
        {CALLING("'[]'"), "arguments must be a JSON object"},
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
        cmocka_unit_test(shapes_messages),
        cmocka_unit_test(gives_tool_calls_the_form_that_the_template_shows),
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
