/* The hub client, against a mock. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "base/os/clock.h"
#include "base/os/file.h"
#include "checkpoint/hub/http_reader.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/mock_hub.h"

#define WEIGHTS "0123456789abcdefghij"
#define WEIGHTS_SHA256 "6bc14bdc4517a7a682c6910de2e2946eb8e1ecd04090728fef6d092a7ceb62c5"
#define EMPTY_OBJECT_SHA1 "9e26dfeeb6e641a33dae4961196235bdb965b21b" /* git's name for "{}" */

static int warnings;
static int held_lock = -1; /* let go once the client says that it waits */
static uint64_t cancel_at, last_done;

static const mock_file plain[] = {
    {"config.json", "{}", false, 0},         {"onnx/model.onnx", "onnx", true, 0},
    {"pytorch_model.bin", "bin", true, 0},   {"tokenizer.json", "{\"model\":1}", false, 0},
    {"model.safetensors", WEIGHTS, true, 0}, {0},
};

/* These stand in for a file system that has neither links nor locks. */
static bool is_plain_file_system;

int symlink(const char *from, const char *to) {
    return is_plain_file_system ? (errno = EPERM, -1) : symlinkat(from, AT_FDCWD, to);
}

int flock(int fd, int operation) {
    return is_plain_file_system ? (errno = ENOSYS, -1) : (int)syscall(SYS_flock, fd, operation);
}

static void begin(const mock_file *files) {
    mock_begin(files);
    warnings = 0, cancel_at = 0, is_plain_file_system = false;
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
static kerf_status resolve(const char *model, bool pulls, kerf_error *err) {
    mock_forget_requests();
    kerf_hub_model found = {0};
    const kerf_hub_options options = {&(kerf_observer){on_log, on_progress, NULL}, pulls, .pause_ms = 1};
    const kerf_status status = kerf_hub_resolve(&found, model, &options, err);
    pthread_mutex_lock(&mutex);
    snprintf(resolved, sizeof resolved, "%s", found.path.data ? found.path.data : "");
    pthread_mutex_unlock(&mutex);
    kerf_hub_model_free(&found);
    return status;
}

static void assert_means(const char *model, const char *text) {
    assert_ok(resolve(model, false, &err));
    assert_holds(resolved, text);
}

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
    const char *wrong[] = {"",
                           "m",
                           "o/",
                           "o/m/x",
                           "../m",
                           "o/..",
                           "o/m:",
                           "o/m?x",
                           "o--p/m",
                           "./absent.gguf",
                           "o/m@",
                           "o/m@../x",
                           "o/m@a@b",
                           "hf.co/",
                           "hf.co/o/m/tree/",
                           "hf.co/o/m/tree/main/folder"};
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
    assert_true(saw(&hub_log, "tokenizer.json") && !saw(&hub_log, "onnx") && !saw(&hub_log, ".bin"));
    assert_int_equal(last_done, strlen(WEIGHTS));

    mock.commit = NEW_COMMIT;
    assert_ok(resolve("o/m", false, &err));
    assert_int_equal(hub_log.size, 0);
    assert_ok(resolve("o/m", true, &err));
    assert_string_equal(resolved, in_repo("snapshots/" NEW_COMMIT));
    assert_false(saw(&hub_log, "/resolve/"));
}

TEST(the_environment_says_where_the_cache_is) {
    const char *const cases[][3] = {
        {"XDG_CACHE_HOME", "~/x", "x/huggingface/hub/models--o--m/refs/main"},
        {"HF_HOME", "~/y", "y/hub/models--o--m/refs/main"},
        {"HUGGINGFACE_HUB_CACHE", "~/w", "w/models--o--m/refs/main"},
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
    assert_true(saw(&hub_log, "Authorization: Bearer hf_saved\r\n"));
    assert_true(saw(&file_host_log, "GET /") && !saw(&file_host_log, "hf_saved"));
    setenv("HUGGING_FACE_HUB_TOKEN", "hf_older", 1);
    assert_ok(resolve("o/m", true, &err));
    assert_true(saw(&hub_log, "Bearer hf_older"));
    setenv("HF_TOKEN", "hf_given", 1);
    assert_ok(resolve("o/m", true, &err));
    assert_true(saw(&hub_log, "Bearer hf_given"));
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1);
    assert_ok(resolve("o/m", true, &err));
    assert_false(saw(&hub_log, "Bearer"));
    unsetenv("HF_HUB_DISABLE_IMPLICIT_TOKEN");

    mock.bad_token = "hf_given";
    assert_ok(resolve("o/m", true, &err));
    assert_int_equal(warnings, 1);
    mock_fail("", 99, 401, "");
    assert_refused(resolve("o/m", true, &err), KERF_E_NETWORK, "hf auth login");
    setenv("HF_TOKEN", "hf_given\r\nX-Other: 1", 1);
    assert_refused(resolve("o/m", true, &err), KERF_E_ARGUMENT, "HF_TOKEN: a token is one word");
}

TEST(a_password_in_the_endpoint_is_sent_and_never_shown) {
    begin(plain);
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://me:se%%40cret@127.0.0.1:%d", hub.port);
    setenv("HF_ENDPOINT", endpoint, 1);
    assert_ok(resolve("o/m", false, &err));
    assert_true(saw(&hub_log, "Authorization: Basic bWU6c2VAY3JldA==\r\n"));
    assert_false(saw(&file_host_log, "Basic"));
    for (int code = 400; code <= 401; code++) {
        mock_fail("", 99, code, "");
        kerf_error err;
        assert_int_equal(resolve("o/m", true, &err), KERF_E_NETWORK);
        assert_non_null(strstr(err.message, "http://127.0.0.1:"));

        assert_null(strstr(err.message, "cret"));
    }
}

TEST(a_listing_that_is_refused_to_all_does_not_cost_the_token) {
    begin(plain);
    setenv("HF_TOKEN", "hf_given", 1);
    mock_fail("/api/", 99, 401, "");
    assert_ok(resolve("o/m", false, &err));
    assert_non_null(strstr(strstr(hub_log.data, "GET /o/m/resolve/"), "Bearer hf_given"));
    assert_int_equal(warnings, 0);
}

TEST(a_rate_limit_is_waited_out_though_part_of_the_model_is_cached) {
    begin(plain);
    put_python_snapshot();
    mock_fail("", 3, 429, "");
    assert_ok(resolve("o/m", false, &err));
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/tokenizer.json"), "{\"model\":1}");
    assert_int_equal(warnings, 0);
}

TEST(a_link_holds_nothing_that_a_terminal_obeys) {
    static const char sound[] = "Link: <a?b=c>; rel=\"next\"\r\n", escaped[] = "Link: <a?\x1b[2J>; rel=\"next\"\r\n";
    kerf_http_request request = {0};
    kerf_http_reader reader = {.request = &request};
    assert_true(kerf_http_read_header(&reader, sound, strlen(sound)));
    assert_false(kerf_http_read_header(&reader, escaped, strlen(escaped)));
    assert_string_equal(request.reply.next_query, "b=c");
}

TEST(the_address_of_a_page_names_its_model) {
    static const char *const pages[][2] = {{"https://huggingface.co/o/m/", "/revision/main "},
                                           {"https://huggingface.co/o/m/tree/main", "/revision/main "},
                                           {"hf.co/o/m/tree/v2/", "/revision/v2 "}};
    for (size_t i = 0; i < KERF_COUNT(pages); i++) {
        begin(plain);
        assert_ok(resolve(pages[i][0], false, &err));
        assert_true(saw(&hub_log, pages[i][1]));
    }
}

TEST(broken_and_cancelled_downloads_resume) {
    begin(plain);
    mock.cut_after = 7, cancel_at = 8;
    assert_refused(resolve("o/m", false, &err), KERF_E_CANCELLED, "cancelled");
    assert_holds(in_repo("blobs/" WEIGHTS_SHA256 ".incomplete"), "0123456");
    cancel_at = 0;
    assert_ok(resolve("o/m", false, &err));
    assert_true(saw(&file_host_log, "bytes=7-") && saw(&file_host_log, "bytes=14-"));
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
    kerf_hub_model found = {0};
    kerf_error err = {0};
    return kerf_hub_resolve(&found, "o/m", &(kerf_hub_options){0}, &err) != KERF_E_IO ||
           !strstr(err.message, "File too large");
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
    begin((mock_file[]){{"m.gguf", WEIGHTS, true, 0}, {0}});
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
    assert_false(saw(&hub_log, "model.safetensors"));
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
    assert_true(warnings == 1 && hub_log.size == 0);
    setenv("HF_HUB_OFFLINE", "0", 1);
    mock_fail("", 99, 503, "");
    assert_ok(resolve("o/m", false, &err));
    assert_in_range(mock.fault.count, 97, 98); /* with files in hand, it does not wait for the hub */
    assert_refused(resolve("o/m", true, &err), KERF_E_NETWORK, "HTTP status 503");
    mock.fault.count = 0;
    assert_ok(resolve("o/m", false, &err));
    assert_true(warnings == 2 && saw(&hub_log, "tokenizer.json") && !saw(&hub_log, "model.safetensors"));
}

TEST(shards_come_from_the_index) {
    mock_file files[] = {
        {"config.json", "{}", false, 0},
        {"consolidated.safetensors", "all", true, 0},
        {"model.safetensors.index.json", "{\"weight_map\":{\"a\":\"1.safetensors\",\"b\":\"x/2 #.safetensors\"}}",
         false, 0},
        {"1.safetensors", "one", true, 0},
        {"x/2 #.safetensors", "two", true, 0},
        {0},
    };
    begin(files);
    assert_ok(resolve("o/m", false, &err));
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/x/2 #.safetensors"), "two");
    assert_false(saw(&hub_log, "consolidated"));
    files[2].text = "{\"weight_map\":{\"a\":\"../1.safetensors\"}}", files[3].name = "../1.safetensors";
    begin(files);
    assert_refused(resolve("o/m", false, &err), KERF_E_FORMAT, "inside the model's folder");
}

TEST(a_tag_chooses_a_gguf_model) {
    static const mock_file files[] = {
        {"m-BF16.gguf", "bf16", true, 0},
        {"mmproj-F16.gguf", "projector", true, 0},
        {"m.f16.gguf", "f16", true, 0},
        {"Q4_K_M/m-Q4_K_M-00002-of-00002.gguf", "second", true, 0},
        {"Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", "first", true, 0},
        {"m-Q8_0.gguf", "q8", true, 0},
        {"m-UD-Q8_0.gguf", "another q8", true, 0},
        {"x/../../m-Q2_K.gguf", "q2", true, 0},
        {0},
    };
    const char *const cases[][2] = {
        {"o/m:q4_k_m", "first"},       {"o/m", "first"},  {"o/m:F16", "f16"}, {"o/m:m-q8_0.gguf", "q8"},
        {"o/m:UD-Q8_0", "another q8"}, {"o/m:Q8_0", "q8"}};
    begin(files);
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        assert_ok(resolve(cases[i][0], false, &err));
        assert_holds(resolved, cases[i][1]);
    }
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/Q4_K_M/m-Q4_K_M-00002-of-00002.gguf"), "second");
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/mmproj-F16.gguf"), "projector");
    assert_int_equal(unlink(in_repo("snapshots/" OLD_COMMIT "/mmproj-F16.gguf")), 0);
    assert_ok(resolve("o/m:F16", true, &err));
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/mmproj-F16.gguf"), "projector");
    assert_refused(resolve("o/m:Q4_K", false, &err), KERF_E_ARGUMENT, "name one of: m-BF16.gguf, m.f16.gguf");
    assert_refused(resolve("o/m:Q2_K", false, &err), KERF_E_FORMAT, "leads out of the model's folder");
}

TEST(refusals_say_what_to_do) {
    begin((mock_file[]){{"config.json", "{}", false, 0}, {"pytorch_model.bin", "bin", true, 0}, {0}});
    assert_refused(resolve("o/m", false, &err), KERF_E_UNSUPPORTED, "pytorch_model.bin");
    assert_refused(resolve("o/absent", false, &err), KERF_E_NETWORK, "o/absent: not a local path, and not found");
    mock_fail("", 99, 401, "");
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "/o/m and set HF_TOKEN");
    mock_fail("", 99, 403, "X-Error-Code: EgressLimitReached\r\nX-Error-Message: over\x1b quota\r\n");
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "(HTTP 403: over  quota)");
    mock.fault.count = 0, mock.commit = "../..";
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "lacks a hub's X-Repo-Commit");
    mock_fail("", 99, 200, "");
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "lacks a hub's X-Repo-Commit");
}

TEST(a_repository_with_no_model_says_what_it_has) {
    const char *const cases[][3] = {
        {"consolidated.safetensors", "params.json", "holds consolidated.safetensors"},
        {"pytorch_model.bin.index.json", "pytorch_model-00001-of-00002.bin", "a PyTorch pickle"},
        {"adapter_model.bin", "adapter_config.json", "adapter_model.bin, a PyTorch pickle"},
    };
    for (size_t i = 0; i < 2 * KERF_COUNT(cases); i++) {
        const char *const *names = cases[i / 2];
        begin((mock_file[]){{names[0], "a", true, 0}, {names[1], "b", true, 0}, {0}});
        mock_fail("/api/", i % 2 ? 99 : 0, 404, "");
        assert_refused(resolve("o/m", false, &err), i < 2 ? KERF_E_FORMAT : KERF_E_UNSUPPORTED, names[2]);
    }
}

TEST(an_adapter_is_fetched_with_or_without_a_model) {
    static const mock_file files[] = {{"config.json", "{}", false, 0},
                                      {"model.safetensors", WEIGHTS, true, 0},
                                      {"adapter_config.json", "{}", false, 0},
                                      {"adapter_model.safetensors", "a", true, 0},
                                      {0}};
    for (int i = 0; i < 4; i++) {
        begin(files + (i & 2));
        mock_fail("/api/", i % 2 ? 99 : 0, 404, "");
        assert_ok(resolve("o/m", false, &err));
        assert_true(kerf_is_file(in_repo("snapshots/" OLD_COMMIT "/adapter_config.json")));
        assert_true(kerf_is_file(in_repo("snapshots/" OLD_COMMIT "/adapter_model.safetensors")));
        assert_int_equal(kerf_is_file(in_repo("snapshots/" OLD_COMMIT "/model.safetensors")), i < 2);
    }
}

TEST(a_pickled_adapter_beside_the_weights_is_refused) {
    static const mock_file files[] = {{"config.json", "{}", false, 0},
                                      {"model.safetensors", WEIGHTS, true, 0},
                                      {"adapter_config.json", "{}", false, 0},
                                      {"adapter_model.bin", "a", true, 0},
                                      {0}};
    for (int fails = 0; fails < 2; fails++) {
        begin(files);
        mock_fail("/api/", fails, 404, "");
        assert_refused(resolve("o/m", false, &err), KERF_E_UNSUPPORTED, "adapter_model.bin, a PyTorch pickle");
        assert_int_equal(file_host_log.size, 0);
    }
    put_python_snapshot();
    put(in_repo(".kerf/" OLD_COMMIT ".json"), "{\"format_version\":1,\"files\":{\"config.json\":{\"size\":2},"
                                              "\"model.safetensors\":{\"size\":20},\"adapter_config.json\":{\"size\":2}"
                                              ",\"adapter_model.bin\":{\"size\":1}}}");
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_refused(resolve("o/m", false, &err), KERF_E_UNSUPPORTED, "adapter_model.bin, a PyTorch pickle");
}

TEST(side_files_are_passed_over_and_ties_are_broken) {
    /* The name, the file that it means or NULL, and the other file. */
    const char *const cases[][3] = {
        {"o/m:Q8_0", "g-Q8_0.gguf", "mtp-g-Q8_0.gguf"},
        {"o/m:Q8_0", "g-Q8_0.gguf", "MTP/g-MTP-Q8_0.gguf"},
        {"o/m", "g-MTP-Q6_K.gguf", "imatrix_unsloth.gguf"},
        {"o/m", "g-Q6_K-imatrix.gguf", "g.imatrix.gguf"},
        {"o/m", "g-Q8_0.gguf", "g-Q4_0.gguf"},
        {"o/m:Q4_K_M", "g-Q4_K_M.gguf", "g-UD-Q4_K_M.gguf"},
        {"o/m", "q-q4_k_m.gguf", "q-q4_k_m-00001-of-00002.gguf"},
        {"o/m:mtp-g.gguf", "mtp-g.gguf", "g.gguf"},
    };
    for (size_t i = 0; i < 2 * KERF_COUNT(cases); i++) {
        mock_file files[3] = {0};
        files[i % 2] = (mock_file){cases[i / 2][1], "right", true, 0};
        files[1 - i % 2] = (mock_file){cases[i / 2][2], "wrong", true, 0};
        begin(files);
        assert_means(cases[i / 2][0], "right");
    }
    begin((mock_file[]){
        {"g-Q4_K_M.gguf", "a", true, 0}, {"mtp-g-Q8_0.gguf", "b", true, 0}, {"g-mtp-Q8_0.gguf", "c", true, 0}, {0}});
    assert_refused(resolve("o/m:Q8_0", false, &err), KERF_E_ARGUMENT, "no file matches Q8_0");
    begin((mock_file[]){{"g-7B-Q4_K_M.gguf", "a", true, 0}, {"g-13B-Q4_K_M.gguf", "b", true, 0}, {0}});
    assert_refused(resolve("o/m", false, &err), KERF_E_ARGUMENT, "more than one file matches Q4_K_M");
}

TEST(transient_failures_are_waited_out) {
    const char *const places[] = {"/revision/", "/tree/", "config.json", "GET /4 "};
    const int statuses[] = {0, 408, 429, 500, 502, 503, 504};
    for (size_t i = 0; i < KERF_COUNT(statuses); i++) {
        begin(plain);
        mock_fail(places[i % KERF_COUNT(places)], 5, statuses[i], "");
        assert_ok(resolve("o/m", false, &err));
        assert_true(mock.fault.count == 0 && !saw(&hub_log, "HEAD"));
    }
    const char *const waits[] = {"Retry-After: 1\r\n", "RateLimit: \"resolvers\";r=0;t=1\r\n"};
    for (size_t i = 0; i < KERF_COUNT(waits); i++) {
        begin(plain);
        mock_fail("model.safetensors", 1, 429, waits[i]);
        const uint64_t start_ns = kerf_now_ns();
        assert_ok(resolve("o/m", false, &err));
        assert_true(kerf_now_ns() - start_ns >= 1000000000);
    }
    begin(plain);
    mock_fail("GET /4 ", 9, 503, "");
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "HTTP status 503");
    assert_int_equal(mock.fault.count, 3);
    mock_fail("GET /4 ", 1, 429, "Retry-After: 86400\r\n");
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "try again in 86400 s");
    mock.cut_after = 5, mock.ignore_ranges = true;
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "model.safetensors");
    mock.cut_after = 1, mock.ignore_ranges = false; /* attempts that bring something are not counted */
    assert_ok(resolve("o/m", false, &err));
}

TEST(a_very_large_file_comes_in_ranges) {
    begin((mock_file[]){{"m.gguf", NULL, true, (size_t)200 << 30}, {0}});
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "HTTP status 400");
    assert_true(saw(&file_host_log, "Range: bytes=0-4294967295\r\n"));
    begin(plain);
    put(in_repo("blobs/" WEIGHTS_SHA256 ".incomplete"), "0");
    mock.range_limit = 2;
    assert_ok(resolve("o/m", false, &err));
    assert_true(saw(&file_host_log, "bytes=19-19") && !saw(&file_host_log, "bytes=0"));
}

TEST(files_come_by_name_when_the_listing_fails) {
    for (int way = 0; way < 6; way++) {
        begin(plain);
        if (way < 3) mock_fail(way ? "/api/" : "/tree/", 99, way == 2 ? 500 : 404, "");
        if (way == 3) mock.stale_commit = NEW_COMMIT, mock_fail("/tree/", 99, 404, "");
        if (way == 4) mock.needs_branch = true;
        if (way == 5) mock_fail("/api/", 99, 0, "");
        assert_ok(resolve("o/m", false, &err));
        assert_holds(in_repo("refs/main"), OLD_COMMIT);
        assert_holds(in_repo("blobs/" WEIGHTS_SHA256), WEIGHTS);
        assert_holds(in_repo("snapshots/" OLD_COMMIT "/tokenizer.json"), "{\"model\":1}");
        assert_ok(resolve("o/m", false, &err));
        assert_true(hub_log.size == 0 && warnings == 0);
    }
    begin((mock_file[]){{"m-Q4_K_M.gguf", "q4", true, 0}, {"m-Q8_0.gguf", "q8", true, 0}, {0}});
    mock_fail("/tree/", 99, 404, "");
    assert_means("o/m", "q4");
    mock.hides_names = true;
    assert_refused(resolve("o/m:Q5_0", false, &err), KERF_E_NETWORK, "the file's whole name");
    assert_means("o/m:m-Q8_0.gguf", "q8");
    assert_means("o/m", "q4");
    assert_int_equal(hub_log.size, 0);
}

TEST(tekken_is_fetched_only_in_place_of_the_usual_tokenizer) {
    mock_file files[] = {{"config.json", "{}", false, 0},
                         {"model.safetensors", WEIGHTS, true, 0},
                         {"tekken.json", "t", true, 0},
                         {"tokenizer.json", "u", true, 0},
                         {0}};
    for (int alone = 0; alone < 2; alone++, files[3].name = NULL) {
        begin(files);
        assert_ok(resolve("o/m", false, &err));
        assert_int_equal(saw(&hub_log, "tekken.json"), alone);
    }
}

TEST(a_repository_may_use_sha256) {
    for (int fails = 0; fails < 2; fails++) {
        begin(plain);
        mock.git_sha256 = true, mock.commit = WEIGHTS_SHA256;
        mock_fail("/api/", fails, 404, "");
        assert_ok(resolve("o/m", false, &err));
        assert_holds(in_repo("snapshots/" WEIGHTS_SHA256 "/config.json"), "{}");
    }
}

static const mock_file old_ggufs[] = {{"m-Q8_0.gguf", "old q8", true, 0}, {"m-Q2_K.gguf", "old q2", true, 0}, {0}};
static const mock_file new_ggufs[] = {{"m-Q8_0.gguf", "new q8", true, 0}, {"m-Q4_K_M.gguf", "new q4", true, 0}, {0}};

TEST(only_a_pull_moves_a_name) {
    begin(old_ggufs);
    assert_means("o/m", "old q8");
    assert_means("o/m:Q8_0", "old q8");
    mock.files = new_ggufs, mock.commit = NEW_COMMIT;
    assert_means("o/m:Q4_K_M", "new q4");
    assert_means("o/m:m-Q8_0.gguf", "new q8");
    assert_holds(in_repo("refs/main"), NEW_COMMIT);
    assert_means("hf.co/o/m", "old q8");
    assert_means("https://huggingface.co/o/m@main:q8_0", "old q8");
    assert_int_equal(hub_log.size, 0);

    assert_int_equal(unlink(in_repo("snapshots/" OLD_COMMIT "/m-Q8_0.gguf")), 0);
    assert_int_equal(
        unlink(test_path("home%d/.cache/huggingface/hub/models--o--m/blobs/%s", home, hash_of(old_ggufs).digits)), 0);
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "until kerf pull moves it");
    assert_ok(resolve("o/m", true, &err));
    assert_means("o/m", "new q4");
    put(in_repo(".kerf/pins/main@"), "{");
    assert_refused(resolve("o/m", false, &err), KERF_E_FORMAT, "run kerf pull");
    assert_ok(resolve("o/m", true, &err));
}

TEST(a_cache_of_release_0_1_keeps_its_meaning_when_python_moves_the_ref) {
    begin(new_ggufs);
    mock.commit = NEW_COMMIT;
    put(in_repo(".kerf/" OLD_COMMIT ".json"), "{\"format_version\":1,\"files\":{\"m-Q8_0.gguf\":{\"size\":6}}}");
    put(in_repo("snapshots/" OLD_COMMIT "/m-Q8_0.gguf"), "old q8");
    put(in_repo("trees/" NEW_COMMIT ".json"), "{\"format_version\":1,\"files\":{\"m-Q8_0.gguf\":{\"size\":6}}}");
    put(in_repo("snapshots/" NEW_COMMIT "/m-Q8_0.gguf"), "new q8");
    put(in_repo("refs/main"), NEW_COMMIT);
    assert_means("o/m", "old q8");
    assert_int_equal(hub_log.size, 0);
}

TEST(a_file_that_release_0_1_did_not_read_comes_from_its_commit) {
    begin((mock_file[]){{"added_tokens.json", "{}", false, 0}, {0}});
    put_python_snapshot();
    put(in_repo(".kerf/" OLD_COMMIT ".json"),
        "{\"format_version\":1,\"files\":{\"config.json\":{\"size\":2},"
        "\"model.safetensors\":{\"size\":20},\"added_tokens.json\":{\"size\":2,\"blob_id\":\"" EMPTY_OBJECT_SHA1
        "\"}}}");
    put(in_repo("refs/main"), NEW_COMMIT);
    assert_ok(resolve("o/m", false, &err));
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/added_tokens.json"), "{}");
    assert_true(warnings == 0 && !saw(&hub_log, "/api/"));
}

TEST(no_other_quantization_stands_in_offline) {
    begin(old_ggufs);
    assert_means("o/m:Q2_K", "old q2");
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "not in the cache");
}

TEST(a_name_may_have_a_revision) {
    begin(old_ggufs);
    assert_means("o/m@" OLD_COMMIT, "old q8");
    assert_means("o/m:Q2_K@refs/pr/1", "old q2");
    assert_true(saw(&hub_log, "/revision/refs%2Fpr%2F1 "));
    assert_holds(in_repo("refs/refs/pr/1"), OLD_COMMIT);
    setenv("TRANSFORMERS_OFFLINE", "1", 1);
    assert_means("o/m@refs/pr/1:Q2_K", "old q2");
    assert_refused(resolve("o/m", false, &err), KERF_E_NETWORK, "TRANSFORMERS_OFFLINE");

    /* The Python client writes no ref for a commit, and keeps a name with no owner as it was given. */
    put(in_repo("../models--gpt2/snapshots/" OLD_COMMIT "/m.gguf"), "only");
    assert_means("gpt2", "only");
}

static void damage(const char *path) {
    const int fd = open(path, O_WRONLY);
    require(fd >= 0 && pwrite(fd, "!", 1, 1) == 1 && close(fd) == 0, "cannot write to %s", path);
}

TEST(a_pull_repairs_damage) {
    const char *const names[] = {"snapshots/" OLD_COMMIT "/model.safetensors", "snapshots/" OLD_COMMIT "/config.json"};
    for (size_t i = 0; i < 2 * KERF_COUNT(names); i++) {
        begin(plain);
        is_plain_file_system = i % 2;
        assert_ok(resolve("o/m", false, &err));
        damage(in_repo(names[i / 2]));
        setenv("HF_HUB_OFFLINE", "1", 1);
        assert_refused(resolve("o/m", true, &err), KERF_E_FORMAT, "does not match its checksum");
        unsetenv("HF_HUB_OFFLINE");
        assert_ok(resolve("o/m", true, &err));
        assert_holds(in_repo(names[i / 2]), i < 2 ? WEIGHTS : "{}");
        assert_int_equal(warnings, 1);
    }
    begin(plain);
    put(in_repo("blobs/" WEIGHTS_SHA256), "not 0123456789abcdef");
    assert_ok(resolve("o/m", false, &err));
    assert_holds(in_repo(names[0]), WEIGHTS);
}

TEST(a_cache_needs_no_links_or_locks) {
    begin(plain);
    is_plain_file_system = true, mock.cut_after = 7, cancel_at = 8;
    assert_refused(resolve("o/m", false, &err), KERF_E_CANCELLED, "cancelled");
    mock.cut_after = cancel_at = 0;
    assert_ok(resolve("o/m", false, &err));
    assert_true(saw(&file_host_log, "bytes=7-"));
    assert_holds(in_repo("snapshots/" OLD_COMMIT "/model.safetensors"), WEIGHTS);
    assert_false(kerf_is_file(in_repo("blobs/" WEIGHTS_SHA256)));
    assert_ok(resolve("o/m", false, &err));
    assert_int_equal(hub_log.size, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_and_whole_snapshots_need_no_libcurl),
        cmocka_unit_test(a_download_has_the_standard_layout_and_only_the_needed_files),
        cmocka_unit_test(the_environment_says_where_the_cache_is),
        cmocka_unit_test(the_token_goes_to_the_hub_alone),
        cmocka_unit_test(a_password_in_the_endpoint_is_sent_and_never_shown),
        cmocka_unit_test(a_listing_that_is_refused_to_all_does_not_cost_the_token),
        cmocka_unit_test(a_rate_limit_is_waited_out_though_part_of_the_model_is_cached),
        cmocka_unit_test(a_link_holds_nothing_that_a_terminal_obeys),
        cmocka_unit_test(the_address_of_a_page_names_its_model),
        cmocka_unit_test(broken_and_cancelled_downloads_resume),
        cmocka_unit_test(a_full_disk_or_a_kill_leaves_a_download_that_can_go_on),
        cmocka_unit_test(wrong_bytes_never_enter_the_cache),
        cmocka_unit_test(a_download_waits_for_the_lock),
        cmocka_unit_test(a_partial_snapshot_is_completed_or_used_with_a_warning),
        cmocka_unit_test(shards_come_from_the_index),
        cmocka_unit_test(a_tag_chooses_a_gguf_model),
        cmocka_unit_test(refusals_say_what_to_do),
        cmocka_unit_test(a_repository_with_no_model_says_what_it_has),
        cmocka_unit_test(an_adapter_is_fetched_with_or_without_a_model),
        cmocka_unit_test(a_pickled_adapter_beside_the_weights_is_refused),
        cmocka_unit_test(side_files_are_passed_over_and_ties_are_broken),
        cmocka_unit_test(transient_failures_are_waited_out),
        cmocka_unit_test(a_very_large_file_comes_in_ranges),
        cmocka_unit_test(files_come_by_name_when_the_listing_fails),
        cmocka_unit_test(tekken_is_fetched_only_in_place_of_the_usual_tokenizer),
        cmocka_unit_test(a_repository_may_use_sha256),
        cmocka_unit_test(only_a_pull_moves_a_name),
        cmocka_unit_test(a_cache_of_release_0_1_keeps_its_meaning_when_python_moves_the_ref),
        cmocka_unit_test(a_file_that_release_0_1_did_not_read_comes_from_its_commit),
        cmocka_unit_test(no_other_quantization_stands_in_offline),
        cmocka_unit_test(a_name_may_have_a_revision),
        cmocka_unit_test(a_pull_repairs_damage),
        cmocka_unit_test(a_cache_needs_no_links_or_locks),
    };
    start(&file_host);
    start(&hub);
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    stop(&hub);
    stop(&file_host);
    return failed;
}
