#include "store/store.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/os/clock.h"
#include "base/os/file.h"
#include "base/os/host.h"
#include "store/bundle_file.h"

enum { QUICK_WAIT_MS = 500, THOROUGH_WAIT_MS = 10000 };

struct kerf_store {
    kerf_store_options options;
    kerf_arena arena;
    const char *folder, *path, *journal; /* NULL if the environment names no folder */
    sqlite3 *db;                         /* NULL until the file is needed, and while there is none */
    sqlite3 *bundle;
    bool warned, unreadable, unwritable;
};

bool kerf_store_folder(kerf_buffer *out) {
    const char *own = kerf_environment("KERF_CACHE"), *shared = kerf_environment("XDG_CACHE_HOME"),
               *home = kerf_environment("HOME");
    if (!own && !shared && !home) return false;
    const char *root = own ? own : shared ? shared : home, *below = own ? "" : shared ? "/kerf" : "/.cache/kerf";
    /* SQLite would take a path that starts with "file:" for a URI. */
    kerf_buffer_printf(out, "%s%s%s", root[0] == '/' ? "" : "./", root, below);
    return true;
}

/* The version is in the name, so that two releases never replace each other's file. */
static kerf_status locate(kerf_store *store, kerf_error *err) {
    kerf_buffer folder = {0};
    if (!kerf_store_folder(&folder)) return KERF_OK;
    if (!folder.failed) store->folder = kerf_arena_text(&store->arena, folder.data, folder.size);
    kerf_buffer_free(&folder);
    if (store->folder)
        store->path = kerf_arena_printf(&store->arena, "%s/store-%d.sqlite", store->folder, KERF_DB_VERSION);
    if (store->path) store->journal = kerf_arena_printf(&store->arena, "%s-journal", store->path);
    return store->journal ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_store_open(kerf_store **out, const kerf_store_options *options, kerf_error *err) {
    kerf_store *store = calloc(1, sizeof *store);
    if (!store) return kerf_fail_memory(err);
    store->options = *options;
    store->unreadable = store->unwritable = options->bundle_path && options->bundle_only;
    kerf_status status = locate(store, err);
    if (status == KERF_OK && options->bundle_path) status = kerf_bundle_read(&store->bundle, options->bundle_path, err);
    if (status == KERF_OK)
        *out = store;
    else
        kerf_store_close(store);
    return status;
}

void kerf_store_close(kerf_store *store) {
    if (!store) return;
    sqlite3_close(store->db);
    sqlite3_close(store->bundle);
    kerf_arena_free(&store->arena);
    free(store);
}

static void disconnect(kerf_store *store) {
    sqlite3_close(store->db);
    store->db = NULL;
}

/* exFAT, SMB and bucket mounts have no hard links. There a store that another process made an instant ago may be
   replaced, which costs only its first timings. */
static bool publish(const char *temporary, const char *path) {
    return link(temporary, path) == 0 || errno == EEXIST || kerf_is_file(path) || rename(temporary, path) == 0;
}

/* The file gets its name only when it is whole, and never replaces one that another process has just made. */
static kerf_status create_file(kerf_store *store, kerf_error *err) {
    const char *temporary =
        kerf_arena_printf(&store->arena, "%s.%ld.%llx", store->path, (long)getpid(), (unsigned long long)kerf_now_ns());
    if (!temporary) return kerf_fail_memory(err);
    KERF_TRY(kerf_make_folders(store->folder, err));
    KERF_TRY(kerf_file_write(temporary, "", 0, err));
    sqlite3 *db = NULL;
    kerf_status status = kerf_db_open(&db, temporary, err);
    if (status == KERF_OK) status = kerf_db_exec(db, "BEGIN", err);
    if (status == KERF_OK) status = kerf_db_finish(db, kerf_db_create_tables(db, err), err);
    sqlite3_close(db);
    if (status == KERF_OK && !publish(temporary, store->path))
        status = kerf_fail(err, KERF_E_IO, "%s", strerror(errno));
    unlink(temporary);
    return status;
}

static kerf_status open_file(kerf_store *store, bool create, kerf_error *err) {
    if (store->db) return KERF_OK;
    if (!store->path) return kerf_fail(err, KERF_E_IO, "HOME is not set");
    if (!kerf_is_file(store->path)) {
        if (!create) return KERF_OK;
        KERF_TRY(create_file(store, err));
    }
    kerf_status status = kerf_db_open(&store->db, store->path, err);
    if (status == KERF_OK) {
        sqlite3_busy_timeout(store->db, store->options.thorough ? THOROUGH_WAIT_MS : QUICK_WAIT_MS);
        status = kerf_db_check_version(store->db, err);
    }
    if (status == KERF_OK && store->options.thorough) status = kerf_db_verify(store->db, err);
    if (status != KERF_OK) disconnect(store);
    return status;
}

/* Returns whether the failure was damage, and the file is now gone. */
static bool remove_if_damaged(kerf_store *store, const kerf_error *failure) {
    if (failure->status != KERF_E_FORMAT) return false;
    disconnect(store);
    unlink(store->journal);
    if (unlink(store->path) != 0 && errno != ENOENT) return false;
    if (!store->warned)
        kerf_log(store->options.observer, KERF_LOG_WARNING, "the store %s was damaged (%s), and starts afresh",
                 store->path, failure->message);
    store->warned = true;
    return true;
}

static kerf_status explain(const kerf_store *store, kerf_error *failure, kerf_error *err) {
    if (store->path) kerf_error_prefix(failure, "%s", store->path);
    return kerf_fail(err, failure->status, "cannot use the store (%.400s); KERF_CACHE chooses its folder",
                     failure->message);
}

static void give_up(kerf_store *store, kerf_error *failure, bool reading) {
    if (remove_if_damaged(store, failure)) return;
    store->unwritable = true;
    store->unreadable |= reading;
    kerf_error warning;
    explain(store, failure, &warning);
    if (!store->warned) kerf_log(store->options.observer, KERF_LOG_WARNING, "%s", warning.message);
    store->warned = true;
}

static void warn_of_bundle(const kerf_store *store, const kerf_error *failure) {
    kerf_log(store->options.observer, KERF_LOG_WARNING, "cannot read the bundle (%s)", failure->message);
}

/* Like open_file, but a damaged file is removed first. */
static kerf_status connect(kerf_store *store, bool create, kerf_error *failure) {
    const kerf_status status = open_file(store, create, failure);
    return status != KERF_OK && remove_if_damaged(store, failure) ? open_file(store, create, failure) : status;
}

static bool can_read(kerf_store *store) {
    kerf_error failure;
    if (!store->unreadable && connect(store, false, &failure) != KERF_OK) give_up(store, &failure, true);
    return !store->unreadable && store->db;
}

static kerf_status begin_write(kerf_store *store, kerf_error *failure) {
    KERF_TRY(connect(store, true, failure));
    return kerf_db_exec(store->db, "BEGIN IMMEDIATE", failure);
}

typedef struct {
    kerf_code *code;
    kerf_buffer *bytes;
    bool found;
} code_lookup;

static kerf_status keep_code(void *user, kerf_table_id table, const void *record, kerf_error *err) {
    (void)table;
    code_lookup *lookup = user;
    const kerf_code *code = record;
    lookup->bytes->size = 0;
    kerf_buffer_append(lookup->bytes, code->blob.size ? code->blob.data : "", code->blob.size);
    if (lookup->bytes->failed) return kerf_fail_memory(err);
    memcpy(lookup->code->compiler, code->compiler, sizeof code->compiler);
    lookup->code->blob = (kerf_blob){lookup->bytes->data, lookup->bytes->size};
    lookup->found = true;
    return KERF_OK;
}

static kerf_status find_code(code_lookup *lookup, sqlite3 *db, kerf_error *err) {
    return kerf_db_scan(db, KERF_TABLE_CODE, lookup->code, kerf_tables[KERF_TABLE_CODE].key_count, keep_code, lookup,
                        err);
}

bool kerf_store_get_code(kerf_store *store, kerf_code *code, kerf_buffer *bytes) {
    code_lookup lookup = {code, bytes, false};
    kerf_error failure;
    if (store->bundle && find_code(&lookup, store->bundle, &failure) != KERF_OK) warn_of_bundle(store, &failure);
    if (!lookup.found && can_read(store) && find_code(&lookup, store->db, &failure) != KERF_OK)
        give_up(store, &failure, true);
    return lookup.found;
}

void kerf_store_put_code(kerf_store *store, const kerf_code *code) {
    if (store->unwritable) return;
    kerf_error failure;
    if (begin_write(store, &failure) != KERF_OK ||
        kerf_db_finish(store->db, kerf_db_put(store->db, KERF_TABLE_CODE, code, 1, &failure), &failure) != KERF_OK)
        give_up(store, &failure, false);
}

void kerf_store_get_profile(kerf_store *store, const kerf_machine *machine, kerf_profile *out) {
    if (!store->bundle && !can_read(store)) return;
    kerf_error failure;
    if (kerf_db_read_profile(out, store->bundle ? store->bundle : store->db, machine, &failure) == KERF_OK) return;
    kerf_profile_free(out);
    if (store->bundle)
        warn_of_bundle(store, &failure);
    else
        give_up(store, &failure, true);
}

static kerf_status put_tables(sqlite3 *db, const kerf_profile *profile, kerf_error *err) {
    for (int table = 0; table < KERF_PROFILE_TABLES; table++)
        KERF_TRY(kerf_db_put(db, table, profile->tables[table].items, profile->tables[table].count, err));
    return KERF_OK;
}

bool kerf_store_put_profile(kerf_store *store, const kerf_profile *profile) {
    if (store->unwritable) return false;
    kerf_error failure;
    if (begin_write(store, &failure) == KERF_OK &&
        kerf_db_finish(store->db, put_tables(store->db, profile, &failure), &failure) == KERF_OK)
        return true;
    give_up(store, &failure, false);
    return false;
}

static kerf_status copy_out(sqlite3 *to, kerf_store *store, kerf_error *failure) {
    KERF_TRY(connect(store, false, failure));
    if (!store->db) return KERF_OK;
    KERF_TRY(kerf_db_exec(store->db, "BEGIN", failure));
    return kerf_db_finish(store->db, kerf_db_copy(to, store->db, failure), failure);
}

kerf_status kerf_store_export(kerf_store *store, const char *bundle_path, kerf_error *err) {
    sqlite3 *copy = NULL;
    kerf_error failure;
    kerf_status status = kerf_bundle_read_all(&copy, NULL, 0, err);
    if (status == KERF_OK && copy_out(copy, store, &failure) != KERF_OK) status = explain(store, &failure, err);
    if (status == KERF_OK) status = kerf_bundle_write(bundle_path, copy, err);
    sqlite3_close(copy);
    return status;
}

kerf_status kerf_store_import(kerf_store *store, const char *const *bundle_paths, size_t count, kerf_error *err) {
    sqlite3 *all = NULL;
    kerf_error failure;
    kerf_status status = kerf_bundle_read_all(&all, bundle_paths, count, err);
    if (status == KERF_OK && (begin_write(store, &failure) != KERF_OK ||
                              kerf_db_finish(store->db, kerf_db_copy(store->db, all, &failure), &failure) != KERF_OK))
        status = explain(store, &failure, err);
    sqlite3_close(all);
    return status;
}
