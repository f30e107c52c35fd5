/* A failed allocation, in kerf, libcurl or the C library, is an error or changes nothing. It never makes a name mean
   other files, and never passes for a model that is not in the cache. */
#include "base/os/file.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/mock_hub.h"
#include "faults/failing_heap.h"

#define EMPTY_WEIGHTS "\2\0\0\0\0\0\0\0{}"

static const mock_file files[] = {
    {"config.json", "{}", false, 0},
    {"tokenizer.json", "{\"a\":1}", false, 0},
    {"model.safetensors", EMPTY_WEIGHTS, true, sizeof EMPTY_WEIGHTS - 1},
    {0},
};

static kerf_status accept_headers(const void *user, const kerf_checkpoint *headers, kerf_error *err) {
    (void)user, (void)headers, (void)err;
    return KERF_OK;
}

static kerf_status resolve(bool pulls, bool fails, bool *failed, kerf_error *err) {
    kerf_hub_model found = {0};
    char path[1024] = "";
    if (fails) arm_heap();
    const kerf_status status = kerf_hub_resolve(
        &found, "o/m", &(kerf_hub_options){.pulls = pulls, .check = accept_headers, .pause_ms = 1}, err);
    if (fails) *failed = disarm_heap();
    if (status == KERF_OK) snprintf(path, sizeof path, "%s", found.path.data);
    kerf_hub_model_free(&found);
    if (status != KERF_OK) return status;
    assert_string_equal(path, in_repo("snapshots/" OLD_COMMIT));
    for (const mock_file *file = files; file->name; file++) {
        snprintf(path, sizeof path, "%s/%s", in_repo("snapshots/" OLD_COMMIT), file->name);
        require(kerf_is_file(path), "%s is missing", file->name);
    }
    return status;
}

static void fail_everywhere(void (*prepare)(void), bool pulls) {
    size_t places = 0;
    for (bool failed = true; failed; places++) {
        prepare();
        mock_forget_requests();
        kerf_error err = {0};
        const kerf_status status = resolve(pulls, true, &failed, &err);
        if (status == KERF_OK || (failed && status == KERF_E_MEMORY)) continue;
        print_failed_stack();
        require(false, "failure %zu gave status %d '%s'", places, status, err.message);
    }
    assert_true(places > 1);
}

static void empty_cache(void) { mock_begin(files); }

static void failing_listing(void) {
    mock_begin(files);
    mock_fail("/api/", 9, 404, "");
}

/* If the pin were missed, the hub's newer commit would be taken. */
static void pinned_cache(void) {
    mock_begin(files);
    assert_ok(resolve(false, false, NULL, &err));
    assert_ok(kerf_file_write(in_repo("refs/main"), NEW_COMMIT, strlen(NEW_COMMIT), &err));
    mock.commit = NEW_COMMIT;
}

static void old_cache(void) {
    pinned_cache();
    assert_int_equal(unlink(in_repo(".kerf/pins/main@")), 0);
    assert_int_equal(rename(in_repo(".kerf/lists/" OLD_COMMIT ".json"), in_repo(".kerf/" OLD_COMMIT ".json")), 0);
}

static void bare_snapshot_offline(void) {
    mock_begin(files);
    setenv("HF_HUB_OFFLINE", "1", 1);
    for (const mock_file *file = files; file->name; file++) {
        const char *path =
            test_path("home%d/.cache/huggingface/hub/models--o--m/snapshots/" OLD_COMMIT "/%s", home, file->name);
        assert_ok(kerf_file_write(path, file->text, size_of(file), &err));
    }
}

TEST(the_cache_is_read_right_or_not_at_all) {
    fail_everywhere(pinned_cache, false);
    fail_everywhere(old_cache, false);
    fail_everywhere(bare_snapshot_offline, false);
}

TEST(a_download_is_whole_or_fails) {
    fail_everywhere(empty_cache, true);
    fail_everywhere(failing_listing, false);
}

static void exempt_thread(void) { is_exempt = true; }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cache_is_read_right_or_not_at_all),
        cmocka_unit_test(a_download_is_whole_or_fails),
    };
    on_server_thread = exempt_thread;
    start(&file_host);
    start(&hub);
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    stop(&hub);
    stop(&file_host);
    return failed;
}
