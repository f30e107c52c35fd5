/* Making, taking in and describing bundles. */
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "store/bundle_file.h"
#include "store/store.h"
#include "tune/bundle_fit.h"

static kerf_status open_store(kerf_store **out, kerf_observer *observer, const kerf_engine_options *given,
                              kerf_error *err) {
    kerf_engine_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_engine_options", err));
    *observer = (kerf_observer){.log = options.log, .user = options.user};
    return kerf_store_open(out, &(kerf_store_options){.thorough = true, .observer = observer}, err);
}

static kerf_status compile_for_gpus(kerf_engine *engine, const kerf_observer *observer, kerf_error *err) {
    bool compiled = false;
    KERF_EACH_SHARD(shard, engine->executor) {
        if (!shard->device->ops->build) continue;
        KERF_TRY(kerf_shard_compile(shard, observer, err));
        compiled = true;
    }
    if (compiled) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "the CPU's kernels are built in, so only a GPU's can be compiled");
}

kerf_status kerf_bundle_compile(const kerf_model *model, const kerf_engine_options *given, kerf_error *err) {
    kerf_engine_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_engine_options", err));
    options.size = sizeof options;
    options.flags |= KERF_ENGINE_PLAN_ONLY;
    kerf_engine *engine = NULL;
    KERF_TRY(kerf_engine_open_untuned(&engine, model, &options, err));
    const kerf_observer observer = {options.log, options.progress, options.user};
    const kerf_status status = compile_for_gpus(engine, &observer, err);
    kerf_engine_free(engine);
    return status;
}

kerf_status kerf_bundle_export(const char *path, const kerf_engine_options *options, kerf_error *err) {
    kerf_store *store = NULL;
    kerf_observer observer;
    KERF_TRY(open_store(&store, &observer, options, err));
    const kerf_status status = kerf_store_export(store, path, err);
    kerf_store_close(store);
    return status;
}

kerf_status kerf_bundle_import(const char *const *paths, size_t count, const kerf_engine_options *options,
                               kerf_error *err) {
    kerf_store *store = NULL;
    kerf_observer observer;
    KERF_TRY(open_store(&store, &observer, options, err));
    const kerf_status status = kerf_store_import(store, paths, count, err);
    kerf_store_close(store);
    return status;
}

kerf_status kerf_bundle_merge(const char *path, const char *const *paths, size_t count, kerf_error *err) {
    sqlite3 *all = NULL;
    kerf_status status = kerf_bundle_read_all(&all, paths, count, err);
    if (status == KERF_OK) status = kerf_bundle_write(path, all, err);
    sqlite3_close(all);
    return status;
}

typedef struct {
    kerf_bundle_report report;
    kerf_arena arena;
    const char **fingerprints;
    size_t capacity;
} owned_report;

static kerf_status note_fingerprint(void *user, kerf_table_id table, const void *record, kerf_error *err) {
    (void)table;
    owned_report *owned = user;
    const char *copy = kerf_arena_text(&owned->arena, record, strlen(record));
    if (!copy || !KERF_RESERVE(owned->fingerprints, owned->capacity, owned->report.fingerprint_count + 1))
        return kerf_fail_memory(err);
    owned->fingerprints[owned->report.fingerprint_count++] = copy;
    owned->report.fingerprints = owned->fingerprints;
    return KERF_OK;
}

static kerf_status note_code(void *fit, kerf_table_id table, const void *record, kerf_error *err) {
    (void)table;
    return kerf_bundle_fit_code(fit, ((const kerf_code *)record)->fingerprint, err);
}

static kerf_status describe(owned_report *owned, sqlite3 *bundle, const kerf_engine_options *options, kerf_error *err) {
    KERF_TRY(kerf_db_scan(bundle, KERF_TABLE_MANIFEST, NULL, 0, note_fingerprint, owned, err));
    const kerf_observer observer = {.log = options->log, .user = options->user};
    const kerf_device_options device_options = {
        .name = options->device, .isa = options->isa, .threads = options->threads, .observer = &observer};
    kerf_device *device = NULL;
    KERF_TRY(kerf_device_open(&device, &device_options, err));
    kerf_bundle_fit fit = {.arena = &owned->arena, .device = device, .threads_are_free = options->threads == 0};
    kerf_profile profile = {0};
    kerf_status status = kerf_db_read_profile(&profile, bundle, NULL, err);
    if (status == KERF_OK) status = kerf_bundle_fit_profile(&fit, &profile, err);
    if (status == KERF_OK) status = kerf_db_scan(bundle, KERF_TABLE_CODE, NULL, 0, note_code, &fit, err);
    owned->report.version = KERF_DB_VERSION;
    owned->report.sections = (const kerf_bundle_section *const *)fit.sections;
    owned->report.section_count = fit.count;
    kerf_profile_free(&profile);
    device->ops->close(device);
    return status;
}

kerf_status kerf_bundle_show(kerf_bundle_report **out, const char *path, const kerf_engine_options *given,
                             kerf_error *err) {
    *out = NULL;
    kerf_engine_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_engine_options", err));
    owned_report *owned = calloc(1, sizeof *owned);
    if (!owned) return kerf_fail_memory(err);
    sqlite3 *bundle = NULL;
    kerf_status status = kerf_bundle_read(&bundle, path, err);
    if (status == KERF_OK) status = describe(owned, bundle, &options, err);
    sqlite3_close(bundle);
    if (status == KERF_OK)
        *out = &owned->report;
    else
        kerf_bundle_report_free(&owned->report);
    return status;
}

void kerf_bundle_report_free(kerf_bundle_report *report) {
    owned_report *owned = (owned_report *)report;
    if (!owned) return;
    kerf_arena_free(&owned->arena);
    free((void *)owned->fingerprints);
    free(owned);
}
