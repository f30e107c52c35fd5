/* The input is a profile report if it starts with a brace, or else a bundle without its checksum. */
#include <stdio.h>
#include <xxhash.h>

#include "fuzz/uses.h"
#include "store/bundle_file.h"
#include "tune/bundle_fit.h"
#include "tune/dispatch.h"
#include "tune/report.h"

static const kerf_problem problem = {.op = "attention", .dtype = KERF_F16, .rows = 4, .n = 64, .k = 32};
static const char *path;

/* Takes the place of the library's, so that every record has its right checksum. */
XXH64_hash_t XXH3_64bits_withSeed(const void *data, size_t size, XXH64_hash_t seed) {
    (void)data, (void)size;
    return seed;
}

static void fill_profile(kerf_profile *profile) {
    const kerf_machine machine = kerf_machine_of(fuzz_cpu());
    const kerf_picker picker = kerf_estimating_picker(fuzz_cpu());
    kerf_launch launch = {.problem = problem};
    assert_ok(picker.pick(picker.user, &launch, &err));
    kerf_profile_entry entry = {machine,
                                "attention",
                                "f16",
                                .n = problem.n,
                                .k = problem.k,
                                .backend = "cpu",
                                .kernel_revision_hash = launch.chosen.pick.kernel_revision_hash,
                                .latency_ns = 100.5,
                                .iterations = 3};
    snprintf(entry.kernel_source, sizeof entry.kernel_source, "%s", launch.chosen.pick.kernel_source);
    snprintf(entry.kernel, sizeof entry.kernel, "%s", launch.chosen.kernel);
    for (entry.rows = 2; entry.rows <= 4; entry.rows *= 2)
        assert_ok(kerf_profile_add(profile, KERF_TABLE_ENTRIES, &entry, &err));
    assert_ok(kerf_profile_add(profile, KERF_TABLE_THREAD_COUNTS, &(kerf_thread_count){machine, 7, 1}, &err));
    assert_ok(kerf_profile_add(profile, KERF_TABLE_PEAKS, &(kerf_peaks){machine, 1e10, 1e11}, &err));
}

void fuzz_set_up(void) {
    path = test_path("input");
    kerf_profile profile = {0};
    fill_profile(&profile);
    assert_ok(kerf_report_write(path, &profile, &err));
    fuzz_seed_bytes(fuzz_read(path));
    sqlite3 *db = NULL;
    assert_ok(kerf_db_open(&db, NULL, &err));
    assert_ok(kerf_db_exec(db, "PRAGMA page_size = 512", &err));
    assert_ok(kerf_db_create_tables(db, &err));
    for (int table = 0; table < KERF_PROFILE_TABLES; table++)
        assert_ok(kerf_db_put(db, table, profile.tables[table].items, profile.tables[table].count, &err));
    assert_ok(kerf_db_put(db, KERF_TABLE_CODE, &(kerf_code){"cuda_sm90a", "key", "12.0", {"code", 4}}, 1, &err));
    assert_ok(kerf_bundle_write(path, db, &err));
    const kerf_str bundle = fuzz_read(path);
    fuzz_seed_bytes(kerf_str_cut(bundle, 0, bundle.size - sizeof(XXH128_canonical_t)));
    sqlite3_close(db);
    kerf_profile_free(&profile);
    fuzz_words_from("src/{store/records.c,tune/report.c,checkpoint/dtype.h}");
}

static void pick_from(const kerf_profile *profile) {
    kerf_bundle_fit fit = {.arena = &fuzz_arena, .device = fuzz_cpu()};
    assert_ok(kerf_bundle_fit_profile(&fit, profile, &err));
    kerf_dispatch table;
    assert_ok(kerf_dispatch_build(&table, fuzz_cpu(), profile, &err));
    for (kerf_criterion criterion = 0; criterion < KERF_CRITERION_COUNT; criterion++) {
        kerf_launch launch = {.problem = problem};
        launch.problem.rows <<= criterion;
        kerf_dispatch_pick(&table, &launch, criterion, KERF_REACH_NEAREST, NULL);
    }
    kerf_dispatch_free(&table);
}

static kerf_status read_bundle(kerf_profile *out, kerf_str image, kerf_error *err) {
    XXH128_canonical_t trailer;
    XXH128_canonicalFromHash(&trailer, XXH3_128bits(image.data, image.size));
    char *file = memcpy(kerf_arena_alloc(&fuzz_arena, image.size + sizeof trailer, 1), image.data, image.size);
    memcpy(file + image.size, &trailer, sizeof trailer);
    fuzz_write(path, (kerf_str){file, image.size + sizeof trailer});
    kerf_bundle_report *report = NULL;
    KERF_TRY(kerf_bundle_show(&report, path,
                              &(kerf_engine_options){sizeof(kerf_engine_options), .device = "cpu", .threads = 1}, err));
    kerf_bundle_report_free(report);
    sqlite3 *db = NULL;
    kerf_status status = kerf_bundle_read_all(&db, &path, 1, err);
    if (status == KERF_OK) status = kerf_db_read_profile(out, db, NULL, err);
    sqlite3_close(db);
    return status;
}

bool fuzz_one(kerf_str input) {
    const bool is_report = input.size > 0 && input.data[0] == '{';
    kerf_profile profile = {0};
    kerf_error err;
    if (is_report) fuzz_write(path, input);
    const kerf_status status = is_report ? kerf_report_read(&profile, path, &err) : read_bundle(&profile, input, &err);
    if (status == KERF_OK) pick_from(&profile);
    kerf_profile_free(&profile);
    return status == KERF_OK;
}
