/* A bundle is the image of a database, followed by the XXH3-128 of that image. Every error names the path. */
#ifndef KERF_STORE_BUNDLE_FILE_H
#define KERF_STORE_BUNDLE_FILE_H

#include "store/db.h"

enum { KERF_BUNDLE_SIZE_LIMIT = 1 << 30 };

/* The database is a copy in memory, so the file is never locked or written. Close `*out` even after a failure. */
kerf_status kerf_bundle_read(sqlite3 **out, const char *path, kerf_error *err);

/* Makes a database in memory from several bundles. Of two records with one key, the later bundle's stays. */
kerf_status kerf_bundle_read_all(sqlite3 **out, const char *const *paths, size_t count, kerf_error *err);

/* Fills the manifest of a database in memory, and writes the file under a temporary name first. */
kerf_status kerf_bundle_write(const char *path, sqlite3 *db, kerf_error *err);

#endif
