#include "store/bundle_file.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "base/os/file.h"

static const char magic[] = "SQLite format 3";

static XXH128_canonical_t trailer_of(const void *image, size_t size) {
    XXH128_canonical_t trailer;
    XXH128_canonicalFromHash(&trailer, XXH3_128bits(image, size));
    return trailer;
}

static kerf_status load_image(sqlite3 **out, kerf_mapping file, kerf_error *err) {
    if (file.size <= sizeof(XXH128_canonical_t) || memcmp(file.data, magic, sizeof magic) != 0)
        return kerf_fail(err, KERF_E_FORMAT, "it is not a kerf bundle");
    if (file.size > KERF_BUNDLE_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "a bundle may have at most %d bytes", KERF_BUNDLE_SIZE_LIMIT);
    const size_t size = file.size - sizeof(XXH128_canonical_t);
    const XXH128_canonical_t trailer = trailer_of(file.data, size);
    if (memcmp(&trailer, file.data + size, sizeof trailer) != 0)
        return kerf_fail(err, KERF_E_FORMAT, "it is damaged or not a bundle: its checksum does not match");
    KERF_TRY(kerf_db_open(out, NULL, err));
    unsigned char *image = sqlite3_malloc64(size);
    if (!image) return kerf_fail_memory(err);
    memcpy(image, file.data, size);
    const unsigned flags = SQLITE_DESERIALIZE_FREEONCLOSE | SQLITE_DESERIALIZE_READONLY;
    errno = 0; /* SQLite reports some of this call's failed allocations as a plain error */
    const int result = sqlite3_deserialize(*out, "main", image, (int64_t)size, (int64_t)size, flags);
    KERF_TRY(kerf_db_check(*out, result != SQLITE_OK && errno == ENOMEM ? SQLITE_NOMEM : result, err));
    KERF_TRY(kerf_db_check_version(*out, err));
    return kerf_db_verify(*out, err);
}

kerf_status kerf_bundle_read(sqlite3 **out, const char *path, kerf_error *err) {
    *out = NULL;
    kerf_mapping file;
    KERF_TRY(kerf_file_map(&file, path, err));
    const kerf_status status = kerf_error_within(load_image(out, file, err), path, err);
    kerf_file_unmap(&file);
    return status;
}

kerf_status kerf_bundle_read_all(sqlite3 **out, const char *const *paths, size_t count, kerf_error *err) {
    KERF_TRY(kerf_db_open(out, NULL, err));
    kerf_status status = kerf_db_create_tables(*out, err);
    for (size_t i = 0; i < count && status == KERF_OK; i++) {
        sqlite3 *bundle = NULL;
        status = kerf_bundle_read(&bundle, paths[i], err);
        if (status == KERF_OK) status = kerf_db_copy(*out, bundle, err);
        sqlite3_close(bundle);
    }
    return status;
}

typedef struct {
    sqlite3 *db;
    size_t count;
    kerf_code last;
} manifest;

static kerf_status list_fingerprint(void *user, kerf_table_id table, const void *record, kerf_error *err) {
    (void)table;
    manifest *listed = user;
    if (listed->count && strcmp(listed->last.fingerprint, record) == 0) return KERF_OK;
    listed->count++;
    memcpy(listed->last.fingerprint, record, sizeof listed->last.fingerprint);
    return kerf_db_put(listed->db, KERF_TABLE_MANIFEST, record, 1, err);
}

kerf_status kerf_bundle_write(const char *path, sqlite3 *db, kerf_error *err) {
    manifest listed = {.db = db};
    for (int table = 0; table < KERF_TABLE_MANIFEST; table++)
        KERF_TRY(kerf_db_scan(db, table, NULL, 0, list_fingerprint, &listed, err));
    if (listed.count == 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: there is nothing to put in it; tune a model first", path);
    sqlite3_int64 size = 0;
    unsigned char *image = sqlite3_serialize(db, "main", &size, 0);
    if (!image) return kerf_fail_memory(err);
    const XXH128_canonical_t trailer = trailer_of(image, (size_t)size);
    kerf_buffer file = {0};
    kerf_buffer_append(&file, image, (size_t)size);
    kerf_buffer_append(&file, &trailer, sizeof trailer);
    sqlite3_free(image);
    const kerf_status status = file.failed ? kerf_fail_memory(err) : kerf_file_write(path, file.data, file.size, err);
    kerf_buffer_free(&file);
    return status;
}
