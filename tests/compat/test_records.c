/* A release's store, bundle and profile report give back each value of its records.json. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/file.h"
#include "compat/releases.h"
#include "kerf/tune.h"
#include "store/store.h"
#include "tune/report.h"

static void refuse_warning(void *user, kerf_log_level level, const char *message) {
    (void)user;
    require(level != KERF_LOG_WARNING, "%s", message);
}

static kerf_store *open_store(const char *folder, const char *bundle_path) {
    static const kerf_observer observer = {.log = refuse_warning};
    kerf_store *store = NULL;
    setenv("KERF_CACHE", folder, 1);
    assert_ok(kerf_store_open(&store, &(kerf_store_options){bundle_path, true, true, &observer}, &err));
    return store;
}

static bool field_is(const void *record, const kerf_field *field, const kerf_json *value) {
    const void *at = (const char *)record + field->offset;
    const char *text = kerf_json_text(value);
    switch (field->type) {
    case KERF_FIELD_TEXT: return strcmp(at, text) == 0;
    case KERF_FIELD_HASH: return *(const uint64_t *)at == strtoull(text, NULL, 16);
    case KERF_FIELD_VERDICT: return strcmp(kerf_verdict_names[*(const uint32_t *)at], text) == 0;
    case KERF_FIELD_REAL: return *(const double *)at == kerf_json_number(value);
    default: return *(const uint32_t *)at == kerf_json_number(value);
    }
}

static bool record_is(const void *record, const kerf_table *table, const kerf_json *expected) {
    int matches = 0;
    for (const kerf_field *field = table->fields; field < table->fields + table->field_count; field++) {
        const kerf_json *value = kerf_json_get(expected, field->name);
        matches += value && field_is(record, field, value);
    }
    return matches == (int)kerf_json_count(expected);
}

/* Frees the profile. */
static void require_profile(kerf_profile *profile) {
    size_t lists = 0;
    const kerf_json *records = release_json("records.json");
    for (kerf_table_id id = 0; id < (kerf_table_id)KERF_PROFILE_TABLES; id++) {
        const kerf_json *list = kerf_json_get(records, kerf_tables[id].name);
        const size_t count = list ? kerf_json_count(list) : 0;
        lists += count > 0;
        assert_int_equal(profile->tables[id].count, count);
        for (size_t i = 0; i < count; i++) {
            bool found = false;
            for (size_t j = 0; j < count; j++)
                found |= record_is(kerf_profile_at(profile, id, j), &kerf_tables[id], kerf_json_at(list, i));
            require(found, "%s[%zu] did not come back", kerf_tables[id].name, i);
        }
    }
    enum { OTHER_KEYS = 3 }; /* format, version and code */
    assert_int_equal(lists + OTHER_KEYS, kerf_json_count(records));
    kerf_profile_free(profile);
}

static kerf_code code_of(const kerf_json *item) {
    const kerf_json *blob = kerf_json_get(item, "blob");
    kerf_code code = {.blob = {kerf_json_text(blob), kerf_json_size(blob)}};
    snprintf(code.fingerprint, sizeof code.fingerprint, "%s", kerf_json_string(item, "fingerprint"));
    snprintf(code.key, sizeof code.key, "%s", kerf_json_string(item, "key"));
    snprintf(code.compiler, sizeof code.compiler, "%s", kerf_json_string(item, "compiler"));
    return code;
}

/* Closes the store. */
static void require_records(kerf_store *store) {
    kerf_profile profile = {0};
    kerf_store_get_profile(store, NULL, &profile);
    require_profile(&profile);
    const kerf_json *list = kerf_json_get(release_json("records.json"), "code");
    for (size_t i = 0; i < kerf_json_count(list); i++) {
        const kerf_code expected = code_of(kerf_json_at(list, i));
        kerf_code code = expected;
        kerf_buffer bytes = {0};
        code.compiler[0] = '\0', code.blob = (kerf_blob){0};
        assert_true(kerf_store_get_code(store, &code, &bytes));
        assert_string_equal(code.compiler, expected.compiler);
        assert_int_equal(code.blob.size, expected.blob.size);
        assert_memory_equal(code.blob.data, expected.blob.data, expected.blob.size);
        kerf_buffer_free(&bytes);
    }
    kerf_store_close(store);
}

static void write_records(void) {
    kerf_profile profile = {0};
    assert_ok(kerf_report_read(&profile, release_path("records.json"), &err));
    assert_ok(kerf_report_write(release_path("profile.json"), &profile, &err));
    kerf_store *store = open_store(release_path("store"), NULL);
    assert_true(kerf_store_put_profile(store, &profile));
    const kerf_json *list = kerf_json_get(release_json("records.json"), "code");
    for (size_t i = 0; i < kerf_json_count(list); i++) {
        const kerf_code code = code_of(kerf_json_at(list, i));
        kerf_store_put_code(store, &code);
    }
    assert_ok(kerf_store_export(store, release_path("fleet.bundle"), &err));
    kerf_store_close(store);
    kerf_profile_free(&profile);
}

/* A copy, since opening a store may change it. */
static void check_store(void) {
    if (is_freezing()) write_records();
    glob_t files;
    require(glob(release_path("store/*"), 0, NULL, &files) == 0, "%s has no store", release);
    for (char **path = files.gl_pathv; *path; path++) {
        kerf_mapping file;
        assert_ok(kerf_file_map(&file, *path, &err));
        assert_ok(kerf_file_write(test_path("%s/store%s", release, strrchr(*path, '/')), file.data, file.size, &err));
        kerf_file_unmap(&file);
    }
    globfree(&files);
    require_records(open_store(test_path("%s/store", release), NULL));
}

static void check_bundle(void) {
    const char *bundle = release_path("fleet.bundle"), *merged = test_path("%s/merged.bundle", release);
    require_records(open_store(test_path("empty"), bundle));
    assert_ok(kerf_bundle_merge(merged, &bundle, 1, &err));
    require_records(open_store(test_path("empty"), merged));
    kerf_store *store = open_store(test_path("%s/imported", release), NULL);
    assert_ok(kerf_store_import(store, &bundle, 1, &err));
    require_records(store);
}

static void check_report(void) {
    kerf_profile profile = {0};
    assert_ok(kerf_report_read(&profile, release_path("profile.json"), &err));
    require_profile(&profile);
}

TEST(stores_open_whole) { for_each_release(check_store); }
TEST(bundles_open_whole_in_place_merged_and_imported) { for_each_release(check_bundle); }
TEST(profile_reports_open_whole) { for_each_release(check_report); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stores_open_whole),
        cmocka_unit_test(bundles_open_whole_in_place_merged_and_imported),
        cmocka_unit_test(profile_reports_open_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
