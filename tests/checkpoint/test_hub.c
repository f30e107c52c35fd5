/* The hub client, against a mock. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>

#include "base/file.h"
#include "checkpoint/hub.h"
#include "checkpoint/mock_hub.h"

#define OLD_COMMIT "1111111111111111111111111111111111111111"
#define NEW_COMMIT "2222222222222222222222222222222222222222"
#define WEIGHTS "0123456789abcdefghij"
#define WEIGHTS_SHA256 "6bc14bdc4517a7a682c6910de2e2946eb8e1ecd04090728fef6d092a7ceb62c5"
#define EMPTY_OBJECT_SHA1 "9e26dfeeb6e641a33dae4961196235bdb965b21b" /* git's name for "{}" */

static int home, warnings;
static int held_lock = -1; /* let go once the client says that it waits */
static uint64_t cancel_at, last_done;

static const mock_file plain[] = {
    {"config.json", "{}", false},         {"onnx/model.onnx", "onnx", true},
    {"pytorch_model.bin", "bin", true},   {"tokenizer.json", "{\"model\":1}", false},
    {"model.safetensors", WEIGHTS, true}, {0},
};

/* Starts with a new home folder, and so an empty cache. */
static void begin(const mock_file *files) {
    const char *home_path = test_path("home%d", ++home);
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d/", hub.port);
    clearenv();
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("HOME", home_path, 1);
    mock.files = files, mock.commit = OLD_COMMIT;
    mock.refusal = 0, mock.cut_after = 0, mock.corrupt = mock.ignore_ranges = false;
    warnings = 0, cancel_at = 0;
}

static const char *in_home(const char *name) { return test_path("home%d/%s", home, name); }
static const char *in_repo(const char *name) {
    return test_path("home%d/.cache/huggingface/hub/models--o--m/%s", home, name);
}

static void put(const char *path, const char *text) { assert_ok(kerf_file_write(path, text, strlen(text), &err)); }

static void assert_holds(const char *path, const char *text) {
    kerf_buffer found;
    assert_ok(kerf_file_read_text(&found, path, 1000, &err));
    assert_string_equal(found.data, text);
    kerf_buffer_free(&found);
}

static void on_log(void *user, kerf_log_level level, const char *message) {
    (void)user;
    if (held_lock >= 0 && strstr(message, "waiting for another download")) close(held_lock), held_lock = -1;
    warnings += level == KERF_LOG_WARNING;
}

static bool on_progress(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)user;
    if (strcmp(task, "model.safetensors") != 0 || total != strlen(WEIGHTS)) return true;
    last_done = done;
    return done + 1 < cancel_at || !cancel_at;
}

static char resolved[1024];

/* The logs then hold this call's requests alone. */
static kerf_status resolve(const char *model, bool refresh, kerf_error *err) {
    pthread_mutex_lock(&mutex);
    kerf_buffer_free(&mock.hub_log);
    kerf_buffer_free(&mock.file_host_log);
    pthread_mutex_unlock(&mutex);
    kerf_buffer path = {0};
    const kerf_status status =
        kerf_hub_resolve(&path, model, refresh, &(kerf_observer){on_log, on_progress, NULL}, err);
    pthread_mutex_lock(&mutex);
    snprintf(resolved, sizeof resolved, "%s", path.data ? path.data : "");
    pthread_mutex_unlock(&mutex);
    kerf_buffer_free(&path);
    return status;
}

static bool saw(const kerf_buffer *log, const char *words) { return log->data && strstr(log->data, words); }

static void put_python_snapshot(void) {
    put(in_repo("refs/main"), OLD_COMMIT);
    put(in_repo("snapshots/" OLD_COMMIT "/config.json"), "{}");
    put(in_repo("snapshots/" OLD_COMMIT "/model.safetensors"), WEIGHTS);
}

/* First, while nothing has loaded libcurl. */
TEST(paths_and_whole_snapshots_need_no_libcurl) {
    begin(plain);
    put_python_snapshot();
    put(in_repo("trees/" OLD_COMMIT ".json"), "{\"format_version\":1,\"files\":{\"README.md\":{\"size\":9},"
                                              "\"config.json\":{\"size\":2},\"model.safetensors\":{\"size\":20}}}");
    assert_ok(resolve("o/m", false, &err));
    assert_string_equal(resolved, in_repo("snapshots/" OLD_COMMIT));
    assert_ok(resolve(in_repo("refs"), true, &err));
    assert_string_equal(resolved, in_repo("refs"));
    const char *wrong[] = {"", "m", "o/", "o/m/x", "../m", "o/..", "o/m:", "o/m?x", "o--p/m", "./absent.gguf"};
    for (size_t i = 0; i < KERF_COUNT(wrong); i++)
        assert_refused(resolve(wrong[i], false, &err), KERF_E_IO, "no such file or folder");
    assert_null(dlopen("libcurl.so.4", RTLD_NOW | RTLD_NOLOAD));
    assert_int_equal(warnings, 0);
}

TEST(a_download_has_the_standard_layout_and_only_the_needed_files) {
    begin(plain);
    assert_ok(resolve("o/m", false, &err));
    assert_holds(in_repo("refs/main"), OLD_COMMIT);
    assert_holds(in_repo("blobs/" EMPTY_OBJECT_SHA1), "{}");
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/model.safetensors"), WEIGHTS);
    char target[200] = "";
    assert_true(readlink(in_repo("snapshots/" OLD_COMMIT "/model.safetensors"), target, sizeof target - 1) > 0);
    assert_string_equal(target, "../../blobs/" WEIGHTS_SHA256);
    assert_true(saw(&mock.hub_log, "tokenizer.json") && !saw(&mock.hub_log, "onnx") && !saw(&mock.hub_log, ".bin"));
    assert_int_equal(last_done, strlen(WEIGHTS));

    mock.commit = NEW_COMMIT;
    assert_ok(resolve("o/m", false, &err));
    assert_int_equal(mock.hub_log.size, 0);
    assert_ok(resolve("o/m", true, &err));
    assert_string_equal(resolved, in_repo("snapshots/" NEW_COMMIT));
    assert_false(saw(&mock.hub_log, "/resolve/"));
}

TEST(the_environment_says_where_the_cache_is) {
    const char *const cases[][3] = {
        {"XDG_CACHE_HOME", "~/x", "x/huggingface/hub/models--o--m/refs/main"},
        {"HF_HOME", "~/y", "y/hub/models--o--m/refs/main"},
        {"HF_HUB_CACHE", "~/z", "z/models--o--m/refs/main"},
    };
    begin(plain);
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        setenv(cases[i][0], cases[i][1], 1);
        assert_ok(resolve("o/m", false, &err));
        assert_holds(in_home(cases[i][2]), OLD_COMMIT);
    }
}

TEST(the_token_goes_to_the_hub_alone) {
    begin(plain);
    put(in_home(".cache/huggingface/token"), "\xef\xbb\xbf"
                                             "hf_saved\r\n");
    assert_ok(resolve("o/m", false, &err));
    assert_true(saw(&mock.hub_log, "Authorization: Bearer hf_saved\r\n"));
    assert_true(saw(&mock.file_host_log, "GET /") && !saw(&mock.file_host_log, "hf_saved"));
    setenv("HF_TOKEN", "hf_given", 1);
    assert_ok(resolve("o/m", true, &err));
    assert_true(saw(&mock.hub_log, "Bearer hf_given"));
    setenv("HF_TOKEN", "hf_given\r\nX-Other: 1", 1);
    assert_refused(resolve("o/m", true, &err), KERF_E_ARGUMENT, "HF_TOKEN: a token is one word");
}

TEST(broken_and_cancelled_downloads_resume) {
    begin(plain);
    mock.cut_after = 7, cancel_at = 8;
    assert_refused(resolve("o/m", false, &err), KERF_E_CANCELLED, "cancelled");
    assert_holds(in_repo("blobs/" WEIGHTS_SHA256 ".incomplete"), "0123456");
    cancel_at = 0;
    assert_ok(resolve("o/m", false, &err));
    assert_true(saw(&mock.file_host_log, "bytes=7-") && saw(&mock.file_host_log, "bytes=14-"));
    assert_holds(in_repo("blobs/" WEIGHTS_SHA256), WEIGHTS);

    const char *leftovers[] = {"01234", "wrong", WEIGHTS, WEIGHTS "and more"};
    for (size_t i = 0; i < KERF_COUNT(leftovers); i++) {
        begin(plain);
        mock.ignore_ranges = i == 0;
        put(in_repo("blobs/" WEIGHTS_SHA256 ".incomplete"), leftovers[i]);
        assert_ok(resolve("o/m", false, &err));
        assert_holds(in_repo("blobs/" WEIGHTS_SHA256), WEIGHTS);
    }
}

/* False only if it fails for want of room, and says so. */
static bool download(void) {
    kerf_buffer path = {0};
    kerf_error err = {0};
    return kerf_hub_resolve(&path, "o/m", false, NULL, &err) != KERF_E_IO || !strstr(err.message, "File too large");
}

TEST(a_full_disk_or_a_kill_leaves_a_download_that_can_go_on) {
    for (size_t bytes = 0; bytes < strlen(WEIGHTS); bytes += 3) {
        begin(plain);
        require(!test_write_within(bytes, bytes % 2, download), "with room for %zu bytes it did not say so", bytes);
        assert_ok(resolve("o/m", false, &err));
        assert_holds(in_repo("blobs/" WEIGHTS_SHA256), WEIGHTS);
    }
}

TEST(wrong_bytes_never_enter_the_cache) {
    begin(plain);
    mock.corrupt = true;
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK,
                   "config.json: the download does not match its checksum");
    assert_false(kerf_is_file(in_repo("blobs/" EMPTY_OBJECT_SHA1)));
    begin((mock_file[]){{"m.gguf", WEIGHTS, true}, {0}});
    mock.corrupt = true;
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "m.gguf: the download does not match its checksum");
    assert_false(kerf_is_file(in_repo("blobs/" WEIGHTS_SHA256)));
}

TEST(a_download_waits_for_the_lock) {
    begin(plain);
    const int lock = open(in_repo("../.locks/models--o--m/" WEIGHTS_SHA256 ".lock"), O_RDWR | O_CREAT, 0664);
    require(lock >= 0 && flock(lock, LOCK_EX) == 0, "cannot take the lock");
    cancel_at = 1;
    assert_refused(resolve("o/m", false, &err), KERF_E_CANCELLED, "cancelled");
    assert_false(saw(&mock.hub_log, "model.safetensors"));
    cancel_at = 0, held_lock = lock;
    assert_ok(resolve("o/m", false, &err));
    assert_int_equal(held_lock, -1);
    assert_holds(in_repo("blobs/" WEIGHTS_SHA256), WEIGHTS);
}

TEST(a_partial_snapshot_is_completed_or_used_with_a_warning) {
    begin(plain);
    setenv("HF_HUB_OFFLINE", "True", 1);
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "HF_HUB_OFFLINE");
    put_python_snapshot();
    assert_ok(resolve("o/m", true, &err));
    assert_true(warnings == 1 && mock.hub_log.size == 0);
    setenv("HF_HUB_OFFLINE", "0", 1);
    mock.refusal = 503;
    assert_ok(resolve("o/m", false, &err));
    assert_refused(resolve("o/m", true, &err), KERF_E_NETWORK, "HTTP status 503");
    mock.refusal = 0;
    assert_ok(resolve("o/m", false, &err));
    assert_true(warnings == 2 && saw(&mock.hub_log, "tokenizer.json") && !saw(&mock.hub_log, "model.safetensors"));
}

TEST(shards_come_from_the_index) {
    mock_file files[] = {
        {"config.json", "{}", false},
        {"consolidated.safetensors", "all", true},
        {"model.safetensors.index.json", "{\"weight_map\":{\"a\":\"1.safetensors\",\"b\":\"x/2 #.safetensors\"}}",
         false},
        {"1.safetensors", "one", true},
        {"x/2 #.safetensors", "two", true},
        {0},
    };
    begin(files);
    assert_ok(resolve("o/m", false, &err));
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/x/2 #.safetensors"), "two");
    assert_false(saw(&mock.hub_log, "consolidated"));
    files[2].text = "{\"weight_map\":{\"a\":\"../1.safetensors\"}}", files[3].name = "../1.safetensors";
    begin(files);
    assert_refused(resolve("o/m", false, &err), KERF_E_FORMAT, "inside the model's folder");
}

TEST(a_tag_chooses_a_gguf_model) {
    static const mock_file files[] = {
        {"m-BF16.gguf", "bf16", true},
        {"mmproj-F16.gguf", "projector", true},
        {"m.f16.gguf", "f16", true},
        {"Q4_K_M/m-Q4_K_M-00002-of-00002.gguf", "second", true},
        {"Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", "first", true},
        {"m-Q8_0.gguf", "q8", true},
        {"m-UD-Q8_0.gguf", "another q8", true},
        {"x/../../m-Q2_K.gguf", "q2", true},
        {0},
    };
    const char *const cases[][2] = {{"o/m:q4_k_m", "first"},
                                    {"o/m", "first"},
                                    {"o/m:F16", "f16"},
                                    {"o/m:m-q8_0.gguf", "q8"},
                                    {"o/m:UD-Q8_0", "another q8"}};
    begin(files);
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        assert_ok(resolve(cases[i][0], false, &err));
        assert_holds(resolved, cases[i][1]);
    }
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/Q4_K_M/m-Q4_K_M-00002-of-00002.gguf"), "second");
    assert_refused(resolve("o/m:Q4_K", false, &err), KERF_E_ARGUMENT, "name one of: m-BF16.gguf, m.f16.gguf");
    assert_refused(resolve("o/m:Q8_0", false, &err), KERF_E_ARGUMENT, "more than one");
    assert_refused(resolve("o/m:Q2_K", false, &err), KERF_E_FORMAT, "leads out of the model's folder");
}

TEST(refusals_say_what_to_do) {
    begin((mock_file[]){{"config.json", "{}", false}, {"pytorch_model.bin", "bin", true}, {0}});
    assert_refused(resolve("o/m", false, &err), KERF_E_UNSUPPORTED, "pytorch_model.bin");
    assert_refused(resolve("o/absent", false, &err), KERF_E_NETWORK, "o/absent: not a local path, and not found");
    mock.refusal = 401;
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "/o/m and set HF_TOKEN");
    mock.refusal = 0, mock.commit = "../..";
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "names no commit");
    mock.refusal = 200;
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "not the JSON that a hub sends");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_and_whole_snapshots_need_no_libcurl),
        cmocka_unit_test(a_download_has_the_standard_layout_and_only_the_needed_files),
        cmocka_unit_test(the_environment_says_where_the_cache_is),
        cmocka_unit_test(the_token_goes_to_the_hub_alone),
        cmocka_unit_test(broken_and_cancelled_downloads_resume),
        cmocka_unit_test(a_full_disk_or_a_kill_leaves_a_download_that_can_go_on),
        cmocka_unit_test(wrong_bytes_never_enter_the_cache),
        cmocka_unit_test(a_download_waits_for_the_lock),
        cmocka_unit_test(a_partial_snapshot_is_completed_or_used_with_a_warning),
        cmocka_unit_test(shards_come_from_the_index),
        cmocka_unit_test(a_tag_chooses_a_gguf_model),
        cmocka_unit_test(refusals_say_what_to_do),
    };
    signal(SIGPIPE, SIG_IGN);
    start(&file_host);
    start(&hub);
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    stop(&hub);
    stop(&file_host);
    return failed;
}
