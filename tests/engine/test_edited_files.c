/* A model's folder as people edit and copy it: each change is read, or named. */
#include <stdio.h>
#include <unistd.h>

#include "base/os/file.h"
#include "kerf/kerf.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { LOG_SIZE = 2048 };

static void collect(void *user, kerf_log_level level, const char *message) {
    char *log = user;
    if (level == KERF_LOG_WARNING) snprintf(log + strlen(log), LOG_SIZE - strlen(log), "%s\n", message);
}

/* Opens the model, makes a prompt of the request, and plans. */
static kerf_status use(const char *path, const char *request, const char *quant, kerf_error *err) {
    const kerf_engine_options options = {
        .size = sizeof options, .flags = KERF_ENGINE_PLAN_ONLY, .device = "cpu", .threads = 1, .quant = quant};
    char chat[256];
    snprintf(chat, sizeof chat, "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]%s}", request);
    kerf_model *model = NULL;
    kerf_tokens *tokens = NULL;
    kerf_engine *engine = NULL;
    kerf_status status = kerf_model_open(&model, path, NULL, err);
    if (status == KERF_OK) status = kerf_tokenize_chat(&tokens, model, chat, strlen(chat), 0, err);
    if (status == KERF_OK) status = kerf_engine_open(&engine, model, &options, err);
    kerf_engine_free(engine);
    kerf_tokens_free(tokens);
    kerf_model_free(model);
    return status;
}

/* Writes a model in one of whose files `key` is spelled as `spelling`, which is as long. */
static const char *respelled(const char *file, const char *key, const char *spelling) {
    const char *folder = tiny_model_write("respelled", NULL);
    kerf_buffer text;
    assert_ok(kerf_file_read_text(&text, test_path("respelled/%s", file), 1 << 20, &err));
    char *at = strstr(text.data, key);
    assert_non_null(at);
    memcpy(at, spelling, strlen(key));
    assert_ok(kerf_file_write(test_path("respelled/%s", file), text.data, text.size, &err));
    kerf_buffer_free(&text);
    return folder;
}

TEST(a_respelled_key_is_named) {
    static const char *const members[][2] = {
        {"\"MLP_BIAS\": true", "'MLP_BIAS' must be spelled 'mlp_bias'"},
        {"\"mlpBias\": true", "'mlpBias' must"},
        {"\"mlp-bias\": true", "'mlp-bias' must"},
        {"\" mlp bias \": true", "' mlp bias ' must"},
        {"\"rope_scaling\": null, \"Rope_Scaling\": {}", "'Rope_Scaling' must"},
        {"\"Partial_Rotary_Factor\": 0.5", "'Partial_Rotary_Factor' must"},
        {"\"EOS_token_id\": 5", "config.json: the key 'EOS_token_id' must"},
    };
    for (size_t i = 0; i < KERF_COUNT(members); i++) {
        const char *path = tiny_model_write("edited", &(tiny_model){.extra_config = members[i][0]});
        assert_refused(use(path, "", NULL, &err), KERF_E_FORMAT, members[i][1]);
    }
    static const char *const keys[][3] = {
        {"tokenizer.json", "\"pre_tokenizer\"", "\"pre-tokenizer\""},
        {"tokenizer.json", "\"special\"", "\"Special\""},
        {"tokenizer_config.json", "\"eos_token\"", "\"EOS_TOKEN\""},
        {"tokenizer_config.json", "\"chat_template\"", "\"Chat_Template\""},
    };
    for (size_t i = 0; i < KERF_COUNT(keys); i++)
        assert_refused(use(respelled(keys[i][0], keys[i][1], keys[i][2]), "", NULL, &err), KERF_E_FORMAT,
                       "must be spelled");
}

TEST(keys_that_only_look_alike_pass) {
    const tiny_model alike = {.extra_config =
                                  "\"_mlp_bias\": true, \"mlp_bias_\": true, \"mlpbias\": true, \"mlp\": 1"};
    assert_ok(use(tiny_model_write("alike", &alike), "", NULL, &err));
}

TEST(sampling_settings_that_are_ignored_get_a_warning) {
    static const char *const cases[][2] = {
        {"{\"Temperature\": 0.5}", "'Temperature' must be spelled 'temperature', and is ignored"},
        {"{\"doSample\": false}", "'doSample' must"},
        {"{\"do_sample\": \"false\"}", "do_sample is ignored"},
        {"{\"num_beams\": 4}", "num_beams is ignored"},
        {"{\"min_new_tokens\": \"2\"}", "min_new_tokens is ignored"},
        {"{\"num_beams\": 1, \"typical_p\": 1.0, \"suppress_tokens\": [], \"bad_words_ids\": null}", ""},
    };
    const char *path = tiny_model_write("sampling", NULL);
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        test_write_text("sampling/generation_config.json", cases[i][0]);
        char log[LOG_SIZE] = "";
        const kerf_model_options options = {.size = sizeof options, .log = collect, .user = log};
        kerf_model *model = NULL;
        assert_ok(kerf_model_open(&model, path, &options, &err));
        kerf_model_free(model);
        require(*cases[i][1] ? strstr(log, cases[i][1]) != NULL : !*log, "%s logged '%s'", cases[i][0], log);
    }
}

TEST(a_link_to_nothing_is_not_an_absent_file) {
    static const char *const files[] = {
        "model.safetensors",       "config.json",         "generation_config.json", "tokenizer_config.json",
        "special_tokens_map.json", "chat_template.jinja", "chat_template.json"};
    for (size_t i = 0; i < KERF_COUNT(files); i++) {
        const char *folder = tiny_model_write("linked", NULL), *link = test_path("linked/%s", files[i]);
        unlink(link);
        assert_int_equal(symlink("../../blobs/absent", link), 0);
        assert_refused(use(folder, "", NULL, &err), KERF_E_IO,
                       test_path("linked/%s: a link to a missing file", files[i]));
        unlink(link);
    }
}

TEST(a_wrong_folder_or_type_is_explained) {
    test_write_text("cached/snapshots/commit/config.json", "{}");
    assert_refused(use(test_path("cached"), "", NULL, &err), KERF_E_ARGUMENT, "a folder in snapshots");
    const char *path = tiny_model_write("plain", NULL);
    assert_refused(use(path, "", "int3", &err), KERF_E_ARGUMENT, "q8_0");
    assert_refused(use(path, "", "Q4_K_M", &err), KERF_E_UNSUPPORTED, "take a model that is stored in that type");
    unlink(test_path("plain/config.json"));
    assert_refused(use(path, "", NULL, &err), KERF_E_IO, "config.json: No such file, and the weights need it");
}

TEST(a_chat_field_that_would_change_the_prompt_is_refused) {
    const char *path = tiny_model_write("fields", NULL);
    assert_refused(use(path, ", \"continue_final_message\": true", NULL, &err), KERF_E_ARGUMENT, "to be continued");
    assert_refused(use(path, ", \"chat_template\": \"x\"", NULL, &err), KERF_E_UNSUPPORTED, "chat_template");
    assert_refused(use(path, ", \"documents\": [{}]", NULL, &err), KERF_E_UNSUPPORTED, "documents");
    assert_ok(use(path, ", \"continue_final_message\": false, \"documents\": []", NULL, &err));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_respelled_key_is_named),
        cmocka_unit_test(keys_that_only_look_alike_pass),
        cmocka_unit_test(sampling_settings_that_are_ignored_get_a_warning),
        cmocka_unit_test(a_link_to_nothing_is_not_an_absent_file),
        cmocka_unit_test(a_wrong_folder_or_type_is_explained),
        cmocka_unit_test(a_chat_field_that_would_change_the_prompt_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
