/* What a prompt becomes on its way to the model, and what it may cost. */
#include "cli/program.h"
#include "engine/engine.h"
#include "server/harness.h"

static kerf_device_ops watched_ops;
static const kerf_device_ops *unwatched_ops;

static kerf_status refuse_binding(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                                  kerf_error *err) {
    (void)device, (void)out, (void)arena, (void)plan;
    return kerf_fail(err, KERF_E_DEVICE, "a plan was bound while a request waited");
}

static kerf_status refuse_timing(kerf_device *device, const kerf_program *program, const kerf_step *step,
                                 kerf_group_range range, kerf_error *err) {
    if (!range.is_isolated) return unwatched_ops->submit(device, program, step, range, err);
    return kerf_fail(err, KERF_E_DEVICE, "a kernel was timed while a request waited");
}

TEST(no_length_of_prompt_is_planned_or_timed_while_it_waits) {
    const char *model = tiny_model_write("long", &(tiny_model){.layers = 1, .context = 2100});
    serve(model, (kerf_engine_options){.draft = "ngram"}, (srv_config){0});
    unwatched_ops = engine->executor->head->device->ops;
    watched_ops = *unwatched_ops;
    watched_ops.compile = refuse_binding, watched_ops.submit = refuse_timing;
    engine->executor->head->device->ops = &watched_ops;
    const double misses = metric("pick_misses");
    static const int lengths[] = {1, 37, 513, 2049};
    for (size_t i = 0; i < KERF_COUNT(lengths); i++) {
        const char *body = kerf_arena_printf(&kept_texts, "{'prompt':'%s','max_tokens':8,'ignore_eos':true}",
                                             repeated((char)('a' + i), (size_t)lengths[i]));
        assert_int_equal(kerf_json_int32(at(exchange(COMPLETE, "", body), "/usage/total_tokens")), lengths[i] + 8);
    }
    assert_true(misses > 0 && metric("pick_misses") == misses);
    stop();
}

static const char *write_model_with_start_token(void) {
    const char *model = tiny_model_write("started", NULL);
    const char *tokenizer = read_file(test_path("started/tokenizer.json"), NULL);
    test_write_text(
        "started/tokenizer.json",
        kerf_arena_printf(
            &kept_texts,
            "{\"post_processor\":{\"type\":\"TemplateProcessing\",\"special_tokens\":{\"S\":{\"ids\":[%d]}},"
            "\"single\":[{\"SpecialToken\":{\"id\":\"S\"}},{\"Sequence\":{\"id\":\"A\"}}]},%s",
            TINY_END_OF_TEXT, tokenizer + 1));
    test_write_text(
        "started/tokenizer_config.json",
        "{\"bos_token\":\"<|endoftext|>\",\"chat_template\":\"{{ bos_token }}{% for m in messages %}"
        "{% if m.role != 'user' %}{{ raise_exception('Only users speak') }}{% endif %}{{ m.content }}{% endfor %}\"}");
    return model;
}

TEST(the_start_token_comes_once_from_the_template_or_the_tokenizer) {
    const char *model = write_model_with_start_token(), *ids = "[260,104,105]";
    assert_string_equal(json_of(KERF_JSON("", "run", model, "-p", "hi", "-n", "1"), "prompt_tokens"), ids);
    assert_string_equal(json_of(KERF_JSON("", "run", model, "-p", "hi", "-n", "1", "--raw"), "prompt_tokens"), ids);
    serve(model, (kerf_engine_options){0}, (srv_config){0});
    expect(post(CHAT, "{" HI ",'max_tokens':1,'return_token_ids':true}"), "/choices/0/prompt_token_ids", ids);
    expect(post(COMPLETE, "{'prompt':'hi','max_tokens':1,'return_token_ids':true}"), "/choices/0/prompt_token_ids",
           ids);
    expect(post("/tokenize", "{" HI "}"), "/tokens", ids);
    expect(post("/tokenize", "{'prompt':'hi','add_special_tokens':false}"), "/tokens", "[104,105]");
    stop();
}

TEST(a_templates_refusal_is_a_400_with_its_words) {
    serve(write_model_with_start_token(), (kerf_engine_options){0}, (srv_config){0});
    expect_refusal(post(CHAT, "{'messages':[{'role':'assistant','content':'a'}],'stream':true}"), 400,
                   "Only users speak");
    stop();
}

TEST(a_typed_conversation_is_checked_and_rendered) {
    kerf_model *model;
    assert_ok(kerf_model_open(&model, write_tool_model("typed"), NULL, &err));
    kerf_chat_part part = {.size = sizeof part, .kind = KERF_CHAT_TEXT, .text = "hi there", .text_size = 2};
    const kerf_chat_message message = {.size = sizeof message, .role = "user", .parts = &part};
    const kerf_conversation conversation = {.size = sizeof conversation, .messages = &message};
    kerf_tokens *tokens;
    assert_ok(kerf_tokenize_conversation(&tokens, model, &conversation, 0, 0, &err));
    assert_string_equal(tokens->text, "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
    kerf_tokens_free(tokens);

    /* Rendering would refuse these two texts for the limit on a string's length. */
    const size_t size = 9 << 20;
    char *text = malloc(size);
    assert_non_null(text);
    for (size_t i = 0; i < size; i++) text[i] = "fig "[i % 4];
    const kerf_chat_part second = {.size = sizeof part, .kind = KERF_CHAT_TEXT, .text = text, .text_size = size};
    part = second, part.next = &second;
    assert_refused(kerf_tokenize_conversation(&tokens, model, &conversation, 0, 64, &err), KERF_E_CONTEXT, "over");
    assert_refused(kerf_tokenize_conversation(&tokens, model, &conversation, 0, 0, &err), KERF_E_LIMIT, "limit");
    part.kind = 99;
    assert_refused(kerf_tokenize_conversation(&tokens, model, &conversation, 0, 0, &err), KERF_E_UNSUPPORTED, "99");
    part.size = 8;
    assert_refused(kerf_tokenize_conversation(&tokens, model, &conversation, 0, 0, &err), KERF_E_ARGUMENT, "sizeof");
    free(text);
    kerf_model_free(model);
}

TEST(a_call_that_an_end_token_cuts_off_does_not_look_whole) {
    const char *model = tiny_model_write("tags", NULL);
    test_write_text("tags/chat_template.jinja", "{# <tool_call><function=<parameter= #}{{ messages[0].content }}");
    serve(model, (kerf_engine_options){0}, (srv_config){0});
    static const char call[] = "\3<function=rm><parameter=path>a;b";
#define SCHEMA "{'properties':{'path':{'type':'string'}}}"
    script(call);
    const reply *r = post(CHAT, "{" HI ",'stop':';','tools':[{'function':{'name':'rm','parameters':" SCHEMA "}}]}");
    assert_string_equal(text_at(r, "/choices/0/message/tool_calls/0/function/arguments"), "{\"path\": \"a;b");
    expect(r, "/choices/0/finish_reason", "'stop'");
    script(call);
    r = post("/v1/responses", "{'input':'hi','tools':[{'name':'rm','parameters':" SCHEMA "}]}");
    expect(r, "/output/0/status", "'incomplete'");
    script("\3<function=rm>");
    r = post("/v1/messages", "{" HI ",'max_tokens':99,'tools':[{'name':'rm','input_schema':" SCHEMA "}]}");
    expect(r, "/content/0/input", "{'INVALID_JSON':'{'}");
    expect(r, "/stop_reason", "'end_turn'");
    stop();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_length_of_prompt_is_planned_or_timed_while_it_waits),
        cmocka_unit_test(the_start_token_comes_once_from_the_template_or_the_tokenizer),
        cmocka_unit_test(a_templates_refusal_is_a_400_with_its_words),
        cmocka_unit_test(a_typed_conversation_is_checked_and_rendered),
        cmocka_unit_test(a_call_that_an_end_token_cuts_off_does_not_look_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
