/* What a model's configs and template say of its replies and its tags. */
#include <unistd.h>

#include "model/settings.h"
#include "support/model_files.h"
#include "text/tokenizer_checks.h"

static kerf_arena arena;
static kerf_tokenizer *tokenizer;
static kerf_reply_settings reply;
static kerf_buffer warnings;

static void collect(void *user, kerf_log_level level, const char *message) {
    if (level == KERF_LOG_WARNING) kerf_buffer_printf(user, "%s\n", message);
}

static int unload(void **state __attribute__((unused))) {
    kerf_arena_free(&arena);
    kerf_buffer_free(&warnings);
    kerf_tokenizer_free(tokenizer);
    tokenizer = NULL;
    return 0;
}

static kerf_status read_files(const kerf_checkpoint *files, kerf_error *err) {
    unload(NULL);
    kerf_buffer_puts(&warnings, "");
    kerf_chat *chat = NULL;
    KERF_TRY(kerf_tokenizer_load(&tokenizer, files, err));
    KERF_TRY(kerf_chat_load(&chat, files, tokenizer, err));
    const kerf_observer observer = {.log = collect, .user = &warnings};
    const kerf_status status = kerf_reply_settings_read(&reply, &arena, files, tokenizer, chat, &observer, err);
    kerf_chat_free(chat);
    return status;
}

static const kerf_json *parse(const char *text) {
    const kerf_json *json = NULL;
    if (text) assert_ok(kerf_json_parse(&json, test_doc(), text, strlen(text), "test", &err));
    return json;
}

/* Token 0 is "x", and these follow. The first five are special, and the first is the end token. */
static const char *const tags[] = {"</s>",   "<|im_end|>", "<|end|>", "<|user|>", "<|return|>", "<b>",   "</b>",
                                   "<user>", "[NAME]",     "<think>", "<|fim|>",  "<done>",     "<USER>"};
enum { SPECIAL_COUNT = 5 };

static kerf_status read_folder(const char *config, const char *generation, const char *template, kerf_error *err) {
    kerf_buffer json = {0};
    kerf_buffer_puts(&json, "{\"model\": {\"vocab\": {\"x\": 0}, \"merges\": []}, \"added_tokens\": [");
    for (size_t i = 0; i < KERF_COUNT(tags); i++)
        kerf_buffer_printf(&json, "%s{\"id\": %zu, \"content\": \"%s\", \"special\": %s}", i ? "," : "", i + 1, tags[i],
                           i < SPECIAL_COUNT ? "true" : "false");
    kerf_buffer_puts(&json, "]}");
    test_write_text("model/tokenizer.json", json.data);
    kerf_buffer_free(&json);
    test_write_text("model/tokenizer_config.json", "{\"eos_token\": \"</s>\"}");
    unlink(test_path("model/chat_template.jinja"));
    if (template) test_write_text("model/chat_template.jinja", template);
    const kerf_checkpoint files = {.path = test_path("model"),
                                   .config_name = "config.json",
                                   .config = parse(config),
                                   .generation_config = parse(generation)};
    return read_files(&files, err);
}

static void assert_bans(const char *always, const char *at_first) {
    assert_id_text(reply.banned, reply.banned_count, always);
    assert_id_text(reply.banned, reply.first_banned_count, at_first);
}

TEST(bans_come_from_every_setting) {
    assert_ok(read_folder("{}",
                          "{\"suppress_tokens\": [9, 7, 9, -1], \"begin_suppress_tokens\": [7, 3, 3],"
                          "\"bad_words_ids\": [[8], [1]], \"min_new_tokens\": 1}",
                          NULL, &err));
    assert_bans("7 8 9", "7 8 9 3");
    assert_int_equal(reply.min_tokens, 1);
    assert_string_equal(warnings.data, "");
    assert_ok(read_folder("{\"suppress_tokens\": [5]}", NULL, NULL, &err));
    assert_bans("5", "5");
    assert_ok(read_folder("{\"suppress_tokens\": [5]}", "{\"bad_words_ids\": [[2, 3], [4]]}", NULL, &err));
    assert_bans("4", "4");
    assert_non_null(strstr(warnings.data, "generation_config.json: bad_words_ids has 1 item that is ignored"));
}

TEST(a_gguf_has_bans_and_its_mistakes_get_a_warning) {
    test_gguf gguf = {0};
    test_gguf_string(&gguf, "general.architecture", "test");
    test_gguf_string(&gguf, "tokenizer.ggml.model", "gemma4");
    test_gguf_strings(&gguf, "tokenizer.ggml.tokens", (const char *const[]){"a", "<bos>", "<turn|>", "<audio|>"}, 4);
    test_gguf_i32s(&gguf, "tokenizer.ggml.token_type", (const int32_t[]){1, 3, 1, 3}, 4);
    test_gguf_i32s(&gguf, "tokenizer.ggml.suppress_tokens", (const int32_t[]){3}, 1);
    test_gguf_u32(&gguf, "tokenizer.ggml.bos_token_id", 1);
    test_gguf_u32(&gguf, "tokenizer.ggml.padding_token_id", 4);
    test_gguf_bool(&gguf, "tokenizer.ggml.add_bos_token", false);
    kerf_checkpoint *files = NULL;
    assert_ok(kerf_checkpoint_open(&files, test_write_gguf("slips.gguf", &gguf, NULL, 0), &err));
    assert_ok(read_files(files, &err));
    kerf_checkpoint_free(files);
    assert_bans("3", "3");
    assert_id_text(reply.ends, reply.end_count, "2");
    assert_ids_with(tokenizer, "a<turn|>", (kerf_encode_options){.add_special = true}, "1 0 2");
    static const char *const words[] = {"types <turn|> as", "add_bos_token' is false", "padding_token_id' is 4"};
    for (size_t i = 0; i < KERF_COUNT(words); i++) require(strstr(warnings.data, words[i]), "%s", warnings.data);
}

TEST(a_stop_string_that_is_a_control_token_is_an_end_token) {
    assert_ok(read_folder("{}", "{\"stop_strings\": [\"<|end|>\", \"\\nUser:\"]}", NULL, &err));
    assert_id_text(reply.ends, reply.end_count, "1 3");
    assert_int_equal(reply.stop_count, 1);
    assert_string_equal(reply.stops[0], "\nUser:");
}

#define EACH(text) "{% for m in messages %}" text "{% endfor %}"

TEST(replies_end_where_the_template_ends_a_turn) {
    static const char *const cases[][2] = {
        {EACH("{{ m.content }}<|im_end|>\n"), "1 2"},
        {EACH("{{ m.content + ' ' + eos_token }}"), "1"},
        {EACH("{{ m.content }}<done>"), "1 12"},
        {EACH("{{ m.content }}<done>\n</s>"), "1"},
        {EACH("{{ m.content }}<|end|>\n") "{{ eos_token }}", "1 3"},
        {EACH("{% if m.role == 'user' %}<|user|>{% endif %}{{ m.content }}"), "1 4"},
        {EACH("{{ m.content }}{{ '<|return|>' if loop.last else '<|end|>' }}"), "1 5"},
        {EACH("{{ m.reasoning_content }}<|end|>{{ m.content }}<|end|>"), "1"},
        {EACH("{{ m.reasoning }}<|end|>{{ m.content }}<|end|>"), "1"},
        {EACH("{{ m.content }}<|end|>{% for c in m.tool_calls %}"
              "<tool_call>{\"name\": \"{{ c.function.name }}\", "
              "\"arguments\": {{ c.function.arguments | tojson }} }</tool_call>{% endfor %}"),
         "1"},
        {EACH("{{ m.role }}: {{ m.content }}\n"), "1"},
        {"{{ raise_exception('no') }}", "1"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        assert_ok(read_folder("{}", NULL, cases[i][0], &err));
        assert_id_text(reply.ends, reply.end_count, cases[i][1]);
        assert_int_equal(reply.stop_count, 0);
    }
    assert_ok(read_folder("{}", NULL, EACH("{{ m.content }}<|no_token|>\n"), &err));
    assert_int_equal(reply.stop_count, 1);
    assert_string_equal(reply.stops[0], "<|no_token|>");
}

TEST(users_text_yields_only_the_tags_that_nothing_can_write) {
    static const char *const cases[][3] = {
        {EACH("{{ m['content'] }}</s>"), "{}", "6 7 8 9 12 13"},
        {EACH("{{ m['content'] }}</s>"), "{\"eos_token_id\": 12}", "6 7 8 9 13"},
        {EACH("{{ m.content }}</s>{% if tools %}<b>[NAME]{% endif %}"), "{}", "7 8 12 13"},
        {EACH("{{ m.content }}</s>{% if tools %}{{ '<' + m.role + '>' }}{% endif %}"), "{}", "9"},
        {EACH("{{ m.content }}</s>{% if tools %}</{{ m.role }}>{% endif %}"), "{}", "6 8 9 12 13"},
        {EACH("{{ m.content }}</s>{% if tools %}{{ '<u%s>' % m.role }}{{ '[' ~ m.role }}{% endif %}"), "{}",
         "6 7 12 13"},
        {EACH("{{ '<user>' | upper }}{{ m.content }}</s>"), "{}", "6 7 9 12"},
        {NULL, "{}", ""},
    };
    kerf_buffer text = {0};
    for (size_t i = 0; i < KERF_COUNT(tags); i++) kerf_buffer_puts(&text, tags[i]);
    const kerf_encode_options plain = {.plain = &(kerf_range){0, text.size}, .plain_count = 1};
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        assert_ok(read_folder(cases[i][1], NULL, cases[i][0], &err));
        assert_ids_with(tokenizer, text.data, plain, cases[i][2]);
        assert_ids(tokenizer, text.data, "1 2 3 4 5 6 7 8 9 10 11 12 13");
        assert_int_equal(kerf_tokenizer_is_control(tokenizer, 7), !strstr(cases[i][2], "7"));
    }
    kerf_buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bans_come_from_every_setting),
        cmocka_unit_test(a_gguf_has_bans_and_its_mistakes_get_a_warning),
        cmocka_unit_test(a_stop_string_that_is_a_control_token_is_an_end_token),
        cmocka_unit_test(replies_end_where_the_template_ends_a_turn),
        cmocka_unit_test(users_text_yields_only_the_tags_that_nothing_can_write),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
