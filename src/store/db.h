/* Records in an SQLite database, each with a checksum. Damage is KERF_E_FORMAT; a lock or a refusal is KERF_E_IO. */
#ifndef KERF_STORE_DB_H
#define KERF_STORE_DB_H

#include <sqlite3.h>

#include "store/records.h"

enum { KERF_DB_APPLICATION = 0x6b657266 /* "kerf" */, KERF_DB_VERSION = 1 };

/* Opens a file that exists, or with a NULL path an empty database in memory. Close `*out` even after a failure. */
kerf_status kerf_db_open(sqlite3 **out, const char *path, kerf_error *err);
kerf_status kerf_db_check(sqlite3 *db, int result, kerf_error *err);
kerf_status kerf_db_exec(sqlite3 *db, const char *sql, kerf_error *err);

kerf_status kerf_db_create_tables(sqlite3 *db, kerf_error *err);
kerf_status kerf_db_check_version(sqlite3 *db, kerf_error *err);
/* Reads every page and record. */
kerf_status kerf_db_verify(sqlite3 *db, kerf_error *err);

/* Commits the open transaction if `status` is KERF_OK, and rolls it back if not. */
kerf_status kerf_db_finish(sqlite3 *db, kerf_status status, kerf_error *err);

kerf_status kerf_db_put(sqlite3 *db, kerf_table_id table, const void *records, size_t count, kerf_error *err);

/* A record's blob is valid until the visit returns. */
typedef kerf_status (*kerf_visit_fn)(void *user, kerf_table_id table, const void *record, kerf_error *err);

/* Visits, in key order, the records whose first `field_count` fields equal those of `like`. With no `visit`, it only
   checks them. */
kerf_status kerf_db_scan(sqlite3 *db, kerf_table_id table, const void *like, uint32_t field_count, kerf_visit_fn visit,
                         void *user, kerf_error *err);

/* Adds the records of the machine's part at every thread count, or with NULL those of all machines. */
kerf_status kerf_db_read_profile(kerf_profile *out, sqlite3 *db, const kerf_machine *machine, kerf_error *err);

/* Copies all but the manifest. */
kerf_status kerf_db_copy(sqlite3 *to, sqlite3 *from, kerf_error *err);

#endif
