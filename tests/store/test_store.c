#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/file.h"
#include "store/bundle_file.h"
#include "store/store.h"
#include "support/test.h"

enum { ENTRIES = 100 };

static const kerf_machine desk = {"cpu_x86-64_avx2", "1.2.3", 8, 8}, rack = {"cuda_sm90a", "10de.2330", 132, 1};
static int warnings;
static char warning[1024];
static const char *store_path;

/* Stands in for a file system with no hard links, on which `rival` may become the store at the last moment. */
static bool has_no_links;
static const char *rival;

int link(const char *from, const char *to) {
    if (!has_no_links) return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
    if (rival) assert_int_equal(rename(rival, to), 0);
    return errno = EPERM, -1;
}

static void note(void *user, kerf_log_level level, const char *message) {
    (void)user;
    warnings += level == KERF_LOG_WARNING;
    snprintf(warning, sizeof warning, "%s", message);
}

static void use_new_folder(void) {
    static int folders;
    const char *folder = test_path("cache %d", folders++);
    setenv("KERF_CACHE", folder, 1);
    static char path[512];
    snprintf(path, sizeof path, "%s/store-1.sqlite", folder);
    store_path = path;
}

static kerf_store *open_store(kerf_store_options options) {
    static const kerf_observer observer = {.log = note};
    kerf_store *store = NULL;
    options.observer = &observer;
    warnings = 0;
    assert_ok(kerf_store_open(&store, &options, &err));
    return store;
}

static bool put_entries(kerf_store *store, kerf_machine machine, uint32_t n) {
    kerf_profile profile = {0};
    for (uint32_t i = 0; i < ENTRIES; i++) {
        const kerf_profile_entry entry = {
            machine, "it's linear",         "q4_0",         n, 64, i + 1, "avx2", "linear_r4", ~0ULL - i,
            "cpu",   .latency_ns = 0.5 + i, .iterations = 5};
        assert_ok(kerf_profile_add(&profile, KERF_TABLE_ENTRIES, &entry, &err));
    }
    const bool saved = kerf_store_put_profile(store, &profile);
    kerf_profile_free(&profile);
    return saved;
}

/* Whatever is read must be what was written. */
static size_t count_entries(kerf_store *store, const kerf_machine *machine) {
    kerf_profile profile = {0};
    kerf_store_get_profile(store, machine, &profile);
    const size_t count = profile.tables[KERF_TABLE_ENTRIES].count;
    for (size_t i = 0; i < count; i++) {
        const kerf_profile_entry *entry = kerf_profile_at(&profile, KERF_TABLE_ENTRIES, i);
        assert_true(entry->latency_ns == entry->rows - 0.5 && entry->kernel_revision_hash == ~0ULL - (entry->rows - 1));
        assert_string_equal(entry->op, "it's linear");
    }
    kerf_profile_free(&profile);
    return count;
}

static size_t stored(const kerf_machine *machine) {
    kerf_store *store = open_store((kerf_store_options){0});
    const size_t count = count_entries(store, machine);
    kerf_store_close(store);
    return count;
}

static const char *fill_and_export(kerf_machine machine, const char *name) {
    use_new_folder();
    kerf_store *store = open_store((kerf_store_options){0});
    assert_true(put_entries(store, machine, 1));
    kerf_code code = {.key = "abc", .compiler = "13.0", .blob = {"co\0de", 5}};
    memcpy(code.fingerprint, machine.fingerprint, sizeof code.fingerprint);
    kerf_store_put_code(store, &code);
    assert_ok(kerf_store_export(store, test_path("%s", name), &err));
    kerf_store_close(store);
    return test_path("%s", name);
}

static bool has_code(kerf_store *store, const kerf_machine *machine) {
    kerf_code code = {.key = "abc"};
    memcpy(code.fingerprint, machine->fingerprint, sizeof code.fingerprint);
    kerf_buffer bytes = {0};
    const bool found = kerf_store_get_code(store, &code, &bytes);
    if (found)
        assert_true(code.blob.size == 5 && !memcmp(code.blob.data, "co\0de", 5) && !strcmp(code.compiler, "13.0"));
    kerf_buffer_free(&bytes);
    return found;
}

static kerf_buffer read_bytes(const char *path) {
    kerf_mapping file;
    kerf_buffer bytes = {0};
    assert_ok(kerf_file_map(&file, path, &err));
    kerf_buffer_append(&bytes, file.data, file.size);
    kerf_file_unmap(&file);
    return bytes;
}

TEST(reading_creates_nothing) {
    use_new_folder();
    assert_int_equal(stored(&desk), 0);
    assert_false(kerf_is_folder(getenv("KERF_CACHE")));
    assert_int_equal(warnings, 0);
}

TEST(records_are_found_by_their_key_alone) {
    fill_and_export(desk, "key.bundle");
    assert_int_equal(stored(&desk), ENTRIES);
    assert_int_equal(stored(&(kerf_machine){"cpu_x86-64_avx512", "1.2.3", 8, 8}), 0);
    assert_int_equal(stored(&(kerf_machine){"cpu_x86-64_avx2", "1.2.4", 8, 8}), 0);
    assert_int_equal(stored(&(kerf_machine){"cpu_x86-64_avx2", "1.2.3", 6, 8}), 0);
    kerf_store *store = open_store((kerf_store_options){0});
    assert_true(has_code(store, &desk) && !has_code(store, &rack));
    kerf_store_close(store);
}

static void assert_recovers(const void *bytes, size_t size, bool must_warn) {
    assert_ok(kerf_file_write(store_path, bytes, size, &err));
    kerf_store *store = open_store((kerf_store_options){.thorough = true});
    const size_t count = count_entries(store, &desk);
    assert_int_equal(count, warnings ? 0 : ENTRIES);
    assert_int_equal(has_code(store, &desk), !warnings);
    if (must_warn) assert_true(warnings == 1 && put_entries(store, desk, 1) && strstr(warning, "damaged"));
    assert_in_range(warnings, 0, 1);
    kerf_store_close(store);
    if (must_warn) assert_true(stored(&desk) == ENTRIES && warnings == 0);
}

TEST(a_damaged_store_warns_once_and_is_replaced) {
    fill_and_export(desk, "damage.bundle");
    kerf_buffer file = read_bytes(store_path);
    assert_recovers("", 0, true);
    assert_recovers("not a database, but long enough to be looked at", 47, true);
    assert_recovers(file.data, file.size / 2, true);
    char *code = memmem(file.data, file.size, "co\0de", 5);
    *code ^= 1;
    assert_recovers(file.data, file.size, true);
    *code ^= 1;
    for (uint64_t seed = 0; seed < 60;) {
        const uint64_t bits = test_random(&seed);
        file.data[bits % file.size] ^= (char)(1 << (bits >> 61));
        assert_recovers(file.data, file.size, false);
        file.data[bits % file.size] ^= (char)(1 << (bits >> 61));
    }
    kerf_buffer_free(&file);
}

TEST(a_locked_store_warns_once_and_is_kept) {
    fill_and_export(desk, "lock.bundle");
    sqlite3 *holder = NULL;
    assert_ok(kerf_db_open(&holder, store_path, &err));
    assert_ok(kerf_db_exec(holder, "BEGIN EXCLUSIVE", &err));
    kerf_store *store = open_store((kerf_store_options){0});
    assert_true(count_entries(store, &desk) == 0 && !put_entries(store, desk, 2) && !has_code(store, &desk));
    assert_true(warnings == 1 && strstr(warning, "locked"));
    kerf_store_close(store);
    sqlite3_close(holder);
    assert_int_equal(stored(&desk), ENTRIES);
}

TEST(a_writer_that_dies_leaves_no_lock_and_no_half) {
    fill_and_export(desk, "death.bundle");
    kerf_buffer before = read_bytes(store_path);
    if (fork() == 0) {
        sqlite3 *db = NULL;
        _exit(kerf_db_open(&db, store_path, NULL) != KERF_OK ||
              kerf_db_exec(db, "BEGIN EXCLUSIVE; DELETE FROM entries WHERE rows > 7", NULL) != KERF_OK ||
              sqlite3_db_cacheflush(db) != SQLITE_OK);
    }
    int status = 0;
    assert_true(wait(&status) > 0 && status == 0);
    kerf_buffer after = read_bytes(store_path);
    assert_memory_not_equal(before.data, after.data, KERF_MIN(before.size, after.size));
    assert_true(stored(&desk) == ENTRIES && warnings == 0);
    kerf_buffer_free(&before), kerf_buffer_free(&after);
}

static bool add_rack(void) { return put_entries(open_store((kerf_store_options){0}), rack, 1); }

static bool export_again(void) {
    return kerf_store_export(open_store((kerf_store_options){0}), test_path("cut.bundle"), NULL) == KERF_OK;
}

static size_t bundled(const char *path) {
    kerf_store *store = open_store((kerf_store_options){.bundle_path = path, .bundle_only = true});
    const size_t count = count_entries(store, NULL);
    kerf_store_close(store);
    return count;
}

TEST(a_full_disk_or_a_kill_at_any_byte_loses_nothing) {
    enum { STRIDE = 3001 };
    for (int kills = 0; kills < 2; kills++) {
        const char *bundle = fill_and_export(desk, "cut.bundle");
        size_t bytes = 0;
        for (; !test_write_within(bytes, kills, add_rack); bytes += STRIDE)
            require(stored(NULL) == ENTRIES && warnings == 0, "after %zu bytes the store is not as it was", bytes);
        assert_true(bytes > STRIDE && stored(NULL) == 2 * ENTRIES);
        for (bytes = 0; !test_write_within(bytes, kills, export_again); bytes += STRIDE)
            assert_int_equal(bundled(bundle), ENTRIES);
        assert_true(bytes > STRIDE && bundled(bundle) == 2 * ENTRIES);
    }
}

TEST(a_store_that_was_cut_off_while_new_is_made_again) {
    for (size_t bytes = 0; bytes < 30000; bytes += 2999) {
        use_new_folder();
        assert_false(test_write_within(bytes, bytes % 2, add_rack));
        kerf_store *store = open_store((kerf_store_options){0});
        assert_true(put_entries(store, desk, 1) && count_entries(store, NULL) == ENTRIES && warnings == 0);
        kerf_store_close(store);
    }
}

TEST(eight_processes_write_one_new_store) {
    use_new_folder();
    for (uint32_t i = 0; i < 8; i++)
        if (fork() == 0) _exit(!put_entries(open_store((kerf_store_options){.thorough = true}), desk, i) || warnings);
    for (int i = 0, status = 0; i < 8; i++) assert_true(wait(&status) > 0 && status == 0);
    assert_int_equal(stored(&desk), 8 * ENTRIES);
}

TEST(a_store_needs_no_hard_links) {
    has_no_links = true;
    fill_and_export(desk, "desk.bundle");
    assert_int_equal(warnings, 0);
    assert_int_equal(stored(&desk), ENTRIES);

    rival = test_path("cache of a rival");
    assert_int_equal(rename(store_path, rival), 0);
    fill_and_export(rack, "rack.bundle");
    has_no_links = false;
    assert_int_equal(warnings, 0);
    assert_int_equal(stored(&desk), ENTRIES);
    assert_int_equal(stored(&rack), ENTRIES);
    glob_t drafts;
    assert_int_equal(glob(test_path("cache */store-1.sqlite.*"), 0, NULL, &drafts), GLOB_NOMATCH);
    globfree(&drafts);
}

TEST(a_missing_or_unwritable_home_warns_once) {
    const char *bundle = fill_and_export(desk, "home.bundle");
    unsetenv("KERF_CACHE");
    unsetenv("XDG_CACHE_HOME");
    unsetenv("HOME");
    for (int i = 0; i < 2; i++) {
        kerf_store *store = open_store((kerf_store_options){0});
        assert_true(count_entries(store, &desk) == 0 && !put_entries(store, desk, 1) && !put_entries(store, desk, 2));
        assert_true(warnings == 1 && strstr(warning, "KERF_CACHE"));
        assert_refused(kerf_store_import(store, &bundle, 1, &err), KERF_E_IO, "KERF_CACHE");
        kerf_store_close(store);
        setenv("HOME", test_write_text("a file", "no folder can be made here"), 1);
    }
}

TEST(bundles_are_used_in_place_or_imported) {
    const char *bundles[] = {fill_and_export(desk, "desk.bundle"), fill_and_export(rack, "rack.bundle")};
    use_new_folder();
    kerf_store *store = open_store((kerf_store_options){.bundle_path = bundles[1], .bundle_only = true});
    assert_true(count_entries(store, &rack) == ENTRIES && count_entries(store, &desk) == 0);
    assert_true(has_code(store, &rack) && !has_code(store, &desk) && !put_entries(store, desk, 1));
    kerf_store_close(store);
    assert_false(kerf_is_folder(getenv("KERF_CACHE")));

    store = open_store((kerf_store_options){0});
    assert_refused(kerf_store_export(store, test_path("empty.bundle"), &err), KERF_E_ARGUMENT, "nothing to put");
    assert_ok(kerf_store_import(store, bundles, 2, &err));
    assert_true(count_entries(store, NULL) == 2 * ENTRIES && has_code(store, &rack) && has_code(store, &desk));
    kerf_store_close(store);
}

TEST(a_damaged_bundle_is_refused_and_changes_nothing) {
    const char *bundles[] = {fill_and_export(desk, "good.bundle"), test_path("bad.bundle")};
    kerf_buffer file = read_bytes(bundles[0]);
    use_new_folder();
    kerf_store *store = open_store((kerf_store_options){0});
    for (uint64_t seed = 0; seed < 20;) {
        const size_t at = test_random(&seed) % file.size;
        file.data[at] ^= 1;
        test_write("bad.bundle", file.data, seed % 4 ? file.size : at + 1);
        file.data[at] ^= 1;
        assert_refused(kerf_store_import(store, bundles, 2, &err), KERF_E_FORMAT, "bad.bundle: it is");
    }
    assert_false(kerf_is_file(store_path));
    kerf_store_close(store);
    kerf_buffer_free(&file);

    sqlite3 *db = NULL;
    assert_ok(kerf_bundle_read_all(&db, bundles, 1, &err));
    assert_ok(kerf_db_exec(db, "PRAGMA user_version = 2", &err));
    assert_ok(kerf_bundle_write(bundles[1], db, &err));
    sqlite3_close(db);
    assert_refused(kerf_store_open(&store, &(kerf_store_options){.bundle_path = bundles[1]}, &err), KERF_E_FORMAT,
                   "bad.bundle: its format is 2, and this kerf reads 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_creates_nothing),
        cmocka_unit_test(a_store_needs_no_hard_links),
        cmocka_unit_test(records_are_found_by_their_key_alone),
        cmocka_unit_test(a_damaged_store_warns_once_and_is_replaced),
        cmocka_unit_test(a_locked_store_warns_once_and_is_kept),
        cmocka_unit_test(a_writer_that_dies_leaves_no_lock_and_no_half),
        cmocka_unit_test(a_full_disk_or_a_kill_at_any_byte_loses_nothing),
        cmocka_unit_test(a_store_that_was_cut_off_while_new_is_made_again),
        cmocka_unit_test(eight_processes_write_one_new_store),
        cmocka_unit_test(a_missing_or_unwritable_home_warns_once),
        cmocka_unit_test(bundles_are_used_in_place_or_imported),
        cmocka_unit_test(a_damaged_bundle_is_refused_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
