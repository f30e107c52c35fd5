/* `kerf list`, `show` and `rm`, on caches laid out as Hugging Face's client leaves them. */
#include <sys/stat.h>

#include "cli/program.h"

#define OLD "1111111111111111111111111111111111111111"
#define NEW "2222222222222222222222222222222222222222"
#define printed(...) kerf_arena_printf(&kept_texts, __VA_ARGS__)

static int caches;

static const char *in_cache(const char *name) { return test_path("cache%d/%s", caches, name); }

static void start_cache(void) { setenv("HF_HUB_CACHE", test_path("cache%d", ++caches), 1); }

static bool exists(const char *name) {
    return lstat(printed("%s/%s", getenv("HF_HUB_CACHE"), name), &(struct stat){0}) == 0;
}

/* A blob is named for its text, whose first letter is a hex digit. */
static const char *hash_of(const char *text) { return repeated(*text, 64); }

static void add_link(const char *repo, const char *commit, const char *name, const char *target) {
    assert_int_equal(symlink(target, in_cache(printed("%s/snapshots/%s/%s", repo, commit, name))), 0);
}

static void add(const char *repo, const char *commit, const char *name, const char *text) {
    test_write_text(printed("cache%d/%s/blobs/%s", caches, repo, hash_of(text)), text);
    add_link(repo, commit, name, printed("%s../../blobs/%s", strchr(name, '/') ? "../" : "", hash_of(text)));
}

static void add_ref(const char *repo, const char *name, const char *commit) {
    test_write_text(printed("cache%d/%s/refs/%s", caches, repo, name), commit);
}

static const char *listed(void) {
    const kerf_json *models = KERF_JSON("", "list");
    const char *names = "";
    for (size_t i = 0; i < kerf_json_count(models); i++)
        names = printed("%s%s%s", names, i ? " " : "", text_of(kerf_json_at(models, i), "name"));
    return names;
}

static uint64_t freed_by(const char *name) { return count_of(KERF_JSON("", "rm", name, "--yes"), "freed_bytes"); }

static void add_quantizations(void) {
    const char *repo = "models--o--g";
    add(repo, NEW, "m-Q4_K_M.gguf", "a4");
    add(repo, NEW, "m-UD-Q4_K_M.gguf", "bud");
    add(repo, NEW, "big/m-Q8_0-00001-of-00002.gguf", "c one");
    add(repo, NEW, "big/m-Q8_0-00002-of-00002.gguf", "d two");
    add(repo, NEW, "m-Q2_K-00001-of-00002.gguf", "e half");
    add(repo, NEW, "mmproj-f16.gguf", "f side");
    add(repo, OLD, "m-Q4_K_M.gguf", "a4");
    add_ref(repo, "main", NEW);
}

TEST(whole_models_are_listed_under_names_that_mean_them) {
    start_cache();
    assert_string_equal(listed(), "");
    add_quantizations();
    add("models--solo", OLD, "config.json", "0");
    add("models--solo", OLD, "model.safetensors", "1 weights");
    add_ref("models--solo", "v1", OLD);
    add("models--o--texts", OLD, "config.json", "0");
    add("datasets--o--d", OLD, "d.gguf", "2");
    assert_string_equal(listed(), "o/g:Q4_K_M o/g:Q8_0 o/g:UD-Q4_K_M o/g@" OLD ":Q4_K_M solo@v1");
    const kerf_json *split = kerf_json_at(KERF_JSON("", "list"), 1);
    assert_int_equal(count_of(split, "bytes"), 10);
    assert_string_equal(text_of(split, "format"), "gguf");
    assert_string_equal(text_of(split, "commit"), NEW);
    assert_has(KERF_TEXT("", "list"), "\nsolo@v1 ");
    assert_false(exists("models--o--g/.kerf"));
}

TEST(rm_takes_only_the_named_quantization_and_its_unshared_bytes) {
    start_cache();
    add_quantizations();
    assert_exits(1, "name one after a colon", KERF("", "rm", "o/g", "--yes"));
    assert_exits(1, "no such model", KERF("", "rm", "o/g:Q5_K_M", "--yes"));
    assert_exits(1, "m-Q8_0-00002-of-00002.gguf\nDeleting them frees 10 B", KERF("y\n", "rm", "o/g:Q8_0"));
    assert_int_equal(freed_by("o/g:q8_0"), 10);
    assert_false(exists("models--o--g/snapshots/" NEW "/big") ||
                 exists(printed("models--o--g/blobs/%s", hash_of("c"))));
    assert_int_equal(freed_by("o/g@" OLD), 0);
    assert_false(exists("models--o--g/snapshots/" OLD));
    assert_string_equal(listed(), "o/g:Q4_K_M o/g:UD-Q4_K_M");
    assert_int_equal(freed_by("o/g:Q4_K_M"), 2);
    assert_true(kerf_is_file(in_cache("models--o--g/snapshots/" NEW "/mmproj-f16.gguf")));
}

TEST(an_mmproj_goes_with_the_last_quantization) {
    start_cache();
    add("models--o--v", NEW, "m-Q4_K_M.gguf", "a4");
    add("models--o--v", NEW, "m-Q8_0.gguf", "b eight");
    add("models--o--v", NEW, "mmproj-f16.gguf", "c side");
    add_ref("models--o--v", "main", NEW);
    assert_int_equal(freed_by("o/v:Q8_0"), strlen("b eight"));
    assert_int_equal(freed_by("o/v"), strlen("a4") + strlen("c side"));
    assert_false(exists("models--o--v"));
}

TEST(texts_go_with_the_weights_unless_other_weights_need_them) {
    start_cache();
    const char *repo = "models--o--m";
    for (int is_new = 0; is_new < 2; is_new++) {
        add(repo, is_new ? NEW : OLD, "config.json", "0c");
        add(repo, is_new ? NEW : OLD, "model.safetensors", is_new ? "1 new" : "2 older");
    }
    add(repo, OLD, "pytorch_model.bin", "3");
    add(repo, NEW, ".gitattributes", "4");
    add_ref(repo, "main", NEW);
    add_ref(repo, "refs/pr/1", NEW);
    assert_int_equal(freed_by("o/m"), strlen("1 new") + 1);
    assert_false(exists("models--o--m/refs/main") || exists("models--o--m/refs/refs/pr/1"));
    assert_int_equal(freed_by("o/m@" OLD), strlen("2 older"));
    assert_true(kerf_is_file(in_cache("models--o--m/snapshots/" OLD "/config.json")));
}

TEST(a_blob_that_repositories_share_goes_with_the_last) {
    start_cache();
    const char *shared = printed("blobs/aa/%s", hash_of("a"));
    test_write_text(printed("cache%d/%s", caches, shared), "shared");
    test_write_text(printed("cache%d/%s.refs", caches, shared), "");
    for (const char *const *repo = (const char *const[]){"models--o--a", "models--o--b", NULL}; *repo; repo++) {
        assert_int_equal(symlink(printed("../../%s", shared), in_cache(printed("%s/blobs/%s", *repo, hash_of("b")))),
                         0);
        add_link(*repo, OLD, "m.gguf", printed("../../blobs/%s", hash_of("b")));
    }
    assert_int_equal(freed_by("o/a"), 0);
    assert_false(exists("models--o--a"));
    assert_string_equal(listed(), "o/b:m");
    assert_int_equal(freed_by("o/b"), strlen("shared"));
    assert_false(exists(shared) || exists("models--o--b"));
}

TEST(nothing_outside_the_cache_is_deleted) {
    start_cache();
    const char *outside = test_write_text("outside/m.gguf", "mine");
    add_link("models--o--link", OLD, "m.gguf", outside);
    assert_int_equal(freed_by("o/link"), 0);
    assert_int_equal(symlink(test_path("outside"), in_cache("models--o--folder/snapshots/" OLD)), 0);
    assert_exits(1, "kerf deletes nothing there", KERF("", "rm", "o/folder", "--yes"));
    assert_exits(1, "local path", KERF("", "rm", outside, "--yes"));
    assert_true(kerf_is_file(outside));

    add("models--o--theirs", OLD, "m.gguf", "a");
    const char *theirs = in_cache("models--o--theirs");
    start_cache();
    assert_int_equal(symlink(theirs, in_cache("models--o--theirs")), 0);
    assert_exits(1, "kerf deletes nothing there", KERF("", "rm", "o/theirs", "--yes"));
    assert_int_equal(symlink(printed("%s/blobs", theirs), in_cache("models--o--mine/blobs")), 0);
    add_link("models--o--mine", OLD, "m.gguf", printed("../../blobs/%s", hash_of("a")));
    assert_int_equal(freed_by("o/mine"), 0);
    assert_string_equal(listed(), "o/theirs:m");
}

TEST(a_name_that_is_also_a_local_path_is_refused) {
    start_cache();
    add("models--o--m", OLD, "m.gguf", "a");
    test_write_text("here/o/m/config.json", "{}");
    const char *line = printed("cd '%s' && exec %s rm o/m --yes", test_path("here"), PROGRAM);
    assert_exits(1, "local path", outcome_of(spawn("/bin/sh", -1, "", (const char *const[]){"sh", "-c", line, NULL})));
    assert_int_equal(freed_by("hf.co/o/m"), 1);
}

TEST(an_adapter_and_an_embedders_modules_go_whole) {
    start_cache();
    add("models--o--lora", OLD, "adapter_config.json", "0");
    add("models--o--lora", OLD, "adapter_model.safetensors", "1");
    add("models--o--e", OLD, "config.json", "0");
    add("models--o--e", OLD, "model.safetensors", "1");
    add("models--o--e", OLD, "modules.json", "2");
    add("models--o--e", OLD, "2_Dense/model.safetensors", "3");
    assert_int_equal(freed_by("o/lora"), 2);
    assert_int_equal(freed_by("o/e"), 4);
    assert_false(exists("models--o--lora") || exists("models--o--e"));
}

static outcome answered(const char *answer, const char *name) {
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    require(terminal >= 0 && unlockpt(terminal) == 0, "no pseudo-terminal");
    const int held = open(ptsname(terminal), O_RDWR | O_NOCTTY);
    assert_int_equal(write(terminal, answer, strlen(answer)), strlen(answer));
    const char *line = printed("exec %s rm %s < %s", PROGRAM, name, ptsname(terminal));
    const outcome result = outcome_of(spawn("/bin/sh", -1, "", (const char *const[]){"sh", "-c", line, NULL}));
    close(held), close(terminal);
    return result;
}

TEST(a_model_that_ran_is_shown_and_goes_whole_once_the_user_agrees) {
    start_cache();
    tiny_model_write(printed("cache%d/models--o--m/snapshots/" OLD, caches), &(tiny_model){.type = KERF_BF16});
    add_ref("models--o--m", "main", OLD);
    const kerf_json *shown = KERF_JSON("", "show", "o/m");
    assert_string_equal(text_of(shown, "architecture"), "llama");
    assert_string_equal(text_of(shown, "weight_type"), "bf16");
    const uint64_t layer = 64 * (128 + 64 + 64 + 128 + 3 * 96 + 2);
    assert_int_equal(count_of(shown, "parameters"), 2 * layer + 2 * 320 * 64 + 64);
    assert_int_equal(count_of(shown, "longest_context"), 512);
    assert_null(field(shown, "refusal"));
    assert_has(KERF_TEXT("", "show", "o/m"), "\nhas_chat_template  yes\n");
    assert_true(exists("models--o--m/.kerf/pins/main@"));

    assert_exits(1, "nothing was deleted", answered("\n", "o/m"));
    assert_string_equal(listed(), "o/m");
    assert_has(succeeded(answered("y\n", "o/m")).err, "tokenizer.json\n");
    assert_false(exists("models--o--m"));
}

TEST(a_model_that_cannot_run_is_shown_with_the_reason) {
    const char *model = tiny_model_write("own", &(tiny_model){.extra_config = "\"model_type\": \"own\""});
    assert_has(text_of(KERF_JSON("", "show", model), "refusal"), "no circuit serves");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_models_are_listed_under_names_that_mean_them),
        cmocka_unit_test(rm_takes_only_the_named_quantization_and_its_unshared_bytes),
        cmocka_unit_test(an_mmproj_goes_with_the_last_quantization),
        cmocka_unit_test(texts_go_with_the_weights_unless_other_weights_need_them),
        cmocka_unit_test(a_blob_that_repositories_share_goes_with_the_last),
        cmocka_unit_test(nothing_outside_the_cache_is_deleted),
        cmocka_unit_test(a_name_that_is_also_a_local_path_is_refused),
        cmocka_unit_test(an_adapter_and_an_embedders_modules_go_whole),
        cmocka_unit_test(a_model_that_ran_is_shown_and_goes_whole_once_the_user_agrees),
        cmocka_unit_test(a_model_that_cannot_run_is_shown_with_the_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
