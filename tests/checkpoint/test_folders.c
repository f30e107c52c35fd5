/* What may lie in a model's folder: links, adapters and GGUF files that are no models. */
#include <stdio.h>
#include <unistd.h>

#include "checkpoint/folder.h"
#include "checkpoint/names.h"
#include "kerf/kerf.h"
#include "support/model_files.h"
#include "support/test.h"
#include "support/tiny_model.h"

#define HASH "abcdef0123456789abcdef0123456789abcdef0123456789abcdef0123456789"

static kerf_status open_model(const char *path, kerf_error *err) {
    kerf_model *model;
    const char *digest;
    KERF_TRY(kerf_model_open(&model, path, NULL, err));
    const kerf_status status = kerf_model_digest(&digest, model, err);
    kerf_model_free(model);
    return status;
}

static void make_link(const char *target, const char *path) {
    unlink(path);
    require(symlink(target, path) == 0, "cannot link %s", path);
}

static void assert_link_refused(const char *name, const char *target) {
    const char *folder = tiny_model_write("stranger", NULL), *path = test_path("stranger/%s", name);
    for (const kerf_text_file *file = kerf_text_files; file < kerf_text_files + KERF_TEXT_FILE_COUNT; file++)
        if (file->unless && strcmp(file->name, name) == 0) unlink(test_path("stranger/%s", file->unless));
    make_link(target, path);
    assert_refused(open_model(folder, &err), KERF_E_FORMAT, "outside the model's folder");
    unlink(path);
}

TEST(no_text_file_links_out_of_the_folder) {
    const char *secret = test_write_text("stranger2/config.json", "{}");
    for (size_t i = 0; i < KERF_TEXT_FILE_COUNT; i++) assert_link_refused(kerf_text_files[i].name, secret);
    assert_link_refused("config.json", secret);
    assert_link_refused("generation_config.json", "../stranger2/config.json");
    assert_link_refused("chat_template.jinja", test_write_text("stranger/.git/config", "a token"));
    assert_link_refused("chat_template.jinja", test_write_text("hub/token", "a token"));
    assert_link_refused("chat_template.jinja", test_write_text("hub/datasets--o--m/blobs/" HASH, "rows"));

    const char *folder = tiny_model_write("by_folder", NULL);
    test_write_text("templates/tool_use.jinja", "private");
    make_link("../templates", test_path("by_folder/additional_chat_templates"));
    assert_refused(open_model(folder, &err), KERF_E_FORMAT, "outside the model's folder");
}

TEST(ordinary_links_are_followed) {
    static const char *const targets[] = {"hub/models--o--m/blobs/" HASH, "hub/blobs/ab/" HASH,
                                          "hub/models--o--m/snapshots/c/t", "own/.git/annex/objects/t", "own/..data/t"};
    const char *folder = tiny_model_write("own", NULL);
    for (size_t i = 0; i < KERF_COUNT(targets); i++) {
        make_link(test_write_text(targets[i], "hi"), test_path("own/chat_template.jinja"));
        assert_ok(open_model(folder, &err));
    }
    make_link(folder, test_path("alias"));
    assert_ok(open_model(test_path("alias"), &err));

    static const char *const names[] = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"};
    for (size_t i = 0; i < KERF_COUNT(names); i++)
        make_link(test_path("own/%s", names[i]), test_path("farm/%s", names[i]));
    assert_ok(open_model(test_path("farm"), &err));
    make_link(test_write_text("own/notes.txt", "private"), test_path("farm/chat_template.jinja"));
    assert_refused(open_model(test_path("farm"), &err), KERF_E_FORMAT, "outside the model's folder");
}

TEST(an_adapter_that_cannot_be_read_is_not_passed_over) {
    const char *folder = tiny_model_write("tuned", NULL);
    test_write_text("tuned/" KERF_ADAPTER_CONFIG, "{}");
    assert_ok(open_model(folder, &err)); /* as a merge leaves it */
    test_write_text("tuned/" KERF_ADAPTER_PICKLE, "a");
    assert_refused(open_model(folder, &err), KERF_E_UNSUPPORTED, "adapter_model.bin, a PyTorch pickle");
    test_write_text("tuned/" KERF_ADAPTER_WEIGHTS, "a");
    assert_refused(open_model(folder, &err), KERF_E_FORMAT, "not a safetensors file");
    unlink(test_path("tuned/" KERF_SINGLE_WEIGHTS));
    assert_refused(open_model(folder, &err), KERF_E_FORMAT, "not a safetensors file");
}

TEST(side_files_are_no_models) {
    test_write_text("gguf/mtp-g.gguf", "a");
    test_write_text("gguf/g-lora.gguf", "a");
    test_write_text("gguf/imatrix_x.gguf", "a");
    test_write_gguf("gguf/g.gguf", &(test_gguf){0}, NULL, 0);
    assert_ok(open_model(test_path("gguf"), &err));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_text_file_links_out_of_the_folder),
        cmocka_unit_test(ordinary_links_are_followed),
        cmocka_unit_test(an_adapter_that_cannot_be_read_is_not_passed_over),
        cmocka_unit_test(side_files_are_no_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
