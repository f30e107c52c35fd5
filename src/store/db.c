#include "store/db.h"

#include <string.h>
#include <xxhash.h>

#include "base/buffer.h"

kerf_status kerf_db_check(sqlite3 *db, int result, kerf_error *err) {
    if (result == SQLITE_IOERR && sqlite3_extended_errcode(db) == SQLITE_IOERR_NOMEM) result = SQLITE_NOMEM;
    switch (result) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE: return KERF_OK;
    case SQLITE_NOMEM: return kerf_fail_memory(err);
    case SQLITE_ERROR: /* the statements are fixed, so it is the schema that changed */
    case SQLITE_CONSTRAINT:
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB: return kerf_fail(err, KERF_E_FORMAT, "%s", sqlite3_errstr(result));
    default: return kerf_fail(err, KERF_E_IO, "%s", sqlite3_errmsg(db));
    }
}

kerf_status kerf_db_open(sqlite3 **out, const char *path, kerf_error *err) {
    const int result = sqlite3_open_v2(path ? path : ":memory:", out, SQLITE_OPEN_READWRITE, NULL);
    KERF_TRY(kerf_db_check(*out, result, err));
    /* A file from elsewhere must not run SQL of its own. */
    sqlite3_db_config(*out, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(*out, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(*out, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    return KERF_OK;
}

kerf_status kerf_db_exec(sqlite3 *db, const char *sql, kerf_error *err) {
    return kerf_db_check(db, sqlite3_exec(db, sql, NULL, NULL, NULL), err);
}

kerf_status kerf_db_finish(sqlite3 *db, kerf_status status, kerf_error *err) {
    if (status == KERF_OK) status = kerf_db_exec(db, "COMMIT", err);
    if (status != KERF_OK) kerf_db_exec(db, "ROLLBACK", NULL);
    return status;
}

static void list_fields(kerf_buffer *sql, const kerf_table *table, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) kerf_buffer_printf(sql, "%s\"%s\"", i ? ", " : "", table->fields[i].name);
}

kerf_status kerf_db_create_tables(sqlite3 *db, kerf_error *err) {
    static const char *const types[] = {"TEXT", "INTEGER", "INTEGER", "INTEGER", "REAL", "BLOB"};
    kerf_buffer sql = {0};
    kerf_buffer_printf(&sql, "PRAGMA application_id = %d; PRAGMA user_version = %d;", KERF_DB_APPLICATION,
                       KERF_DB_VERSION);
    for (const kerf_table *table = kerf_tables; table < kerf_tables + KERF_TABLE_COUNT; table++) {
        kerf_buffer_printf(&sql, "CREATE TABLE %s (", table->name);
        for (uint32_t i = 0; i < table->field_count; i++)
            kerf_buffer_printf(&sql, "\"%s\" %s NOT NULL, ", table->fields[i].name, types[table->fields[i].type]);
        kerf_buffer_puts(&sql, "checksum INTEGER NOT NULL, PRIMARY KEY (");
        list_fields(&sql, table, table->key_count);
        kerf_buffer_puts(&sql, ")) STRICT, WITHOUT ROWID;");
    }
    const kerf_status status = sql.failed ? kerf_fail_memory(err) : kerf_db_exec(db, sql.data, err);
    kerf_buffer_free(&sql);
    return status;
}

static kerf_status query_integer(int *out, sqlite3 *db, const char *sql, kerf_error *err) {
    sqlite3_stmt *query = NULL;
    KERF_TRY(kerf_db_check(db, sqlite3_prepare_v2(db, sql, -1, &query, NULL), err));
    const kerf_status status = kerf_db_check(db, sqlite3_step(query), err);
    *out = sqlite3_column_int(query, 0);
    sqlite3_finalize(query);
    return status;
}

kerf_status kerf_db_check_version(sqlite3 *db, kerf_error *err) {
    int application = 0, version = 0;
    KERF_TRY(query_integer(&application, db, "PRAGMA application_id", err));
    KERF_TRY(query_integer(&version, db, "PRAGMA user_version", err));
    if (application != KERF_DB_APPLICATION) return kerf_fail(err, KERF_E_FORMAT, "it lacks kerf's mark");
    if (version != KERF_DB_VERSION)
        return kerf_fail(err, KERF_E_FORMAT, "its format is %d, and this kerf reads %d", version, KERF_DB_VERSION);
    return KERF_OK;
}

kerf_status kerf_db_verify(sqlite3 *db, kerf_error *err) {
    int whole = 0;
    KERF_TRY(query_integer(&whole, db, "SELECT integrity_check = 'ok' FROM pragma_integrity_check", err));
    if (!whole) return kerf_db_check(db, SQLITE_CORRUPT, err);
    for (int table = 0; table < KERF_TABLE_COUNT; table++) KERF_TRY(kerf_db_scan(db, table, NULL, 0, NULL, NULL, err));
    return KERF_OK;
}

static sqlite3_int64 checksum(const kerf_table *table, const void *record) {
    uint64_t sum = 0;
    for (const kerf_field *field = table->fields; field < table->fields + table->field_count; field++) {
        kerf_blob bytes = {(const char *)record + field->offset, field->size};
        if (field->type == KERF_FIELD_TEXT) bytes.size = strlen(bytes.data);
        if (field->type == KERF_FIELD_BLOB) bytes = *(const kerf_blob *)bytes.data;
        sum = XXH3_64bits_withSeed(bytes.data, bytes.size, sum);
    }
    return (sqlite3_int64)sum;
}

static int bind_field(sqlite3_stmt *statement, int at, const kerf_field *field, const void *record) {
    const void *value = (const char *)record + field->offset;
    const kerf_blob *blob = value;
    switch (field->type) {
    case KERF_FIELD_TEXT: return sqlite3_bind_text(statement, at, value, -1, SQLITE_STATIC);
    case KERF_FIELD_HASH: return sqlite3_bind_int64(statement, at, *(const int64_t *)value);
    case KERF_FIELD_REAL: return sqlite3_bind_double(statement, at, *(const double *)value);
    case KERF_FIELD_BLOB:
        return sqlite3_bind_blob64(statement, at, blob->size ? blob->data : "", blob->size, SQLITE_STATIC);
    default: return sqlite3_bind_int64(statement, at, *(const uint32_t *)value);
    }
}

static kerf_status bind_fields(sqlite3_stmt *statement, const kerf_table *table, const void *record, uint32_t count,
                               kerf_error *err) {
    for (uint32_t i = 0; i < count; i++) {
        const int result = bind_field(statement, (int)i + 1, &table->fields[i], record);
        KERF_TRY(kerf_db_check(sqlite3_db_handle(statement), result, err));
    }
    return KERF_OK;
}

/* SQLite gives NULL for an empty value and for one that it lacks the memory to give. The second is no damage. */
static bool read_field(void *record, bool *lacks_memory, const kerf_field *field, sqlite3_stmt *query, int at) {
    void *value = (char *)record + field->offset;
    if (field->type == KERF_FIELD_HASH) {
        *(int64_t *)value = sqlite3_column_int64(query, at);
        return true;
    }
    if (field->type != KERF_FIELD_TEXT && field->type != KERF_FIELD_BLOB)
        return kerf_field_set_number(record, field, sqlite3_column_double(query, at));
    const void *data = sqlite3_column_blob(query, at);
    *lacks_memory = !data && sqlite3_errcode(sqlite3_db_handle(query)) == SQLITE_NOMEM;
    if (*lacks_memory) return false;
    const size_t size = (size_t)sqlite3_column_bytes(query, at);
    if (field->type == KERF_FIELD_TEXT) return kerf_field_set_text(record, field, size ? data : "", size);
    *(kerf_blob *)value = (kerf_blob){data, size};
    return data || !size;
}

static bool read_record(kerf_record *record, bool *lacks_memory, const kerf_table *table, sqlite3_stmt *query) {
    memset(record, 0, sizeof *record);
    for (uint32_t i = 0; i < table->field_count; i++)
        if (!read_field(record, lacks_memory, &table->fields[i], query, (int)i)) return false;
    return checksum(table, record) == sqlite3_column_int64(query, (int)table->field_count);
}

/* Frees `sql`. */
static kerf_status prepare(sqlite3_stmt **out, sqlite3 *db, kerf_buffer *sql, kerf_error *err) {
    const int result = sql->failed ? SQLITE_NOMEM : sqlite3_prepare_v2(db, sql->data, -1, out, NULL);
    kerf_buffer_free(sql);
    return kerf_db_check(db, result, err);
}

static kerf_status prepare_insert(sqlite3_stmt **out, sqlite3 *db, const kerf_table *table, kerf_error *err) {
    kerf_buffer sql = {0};
    kerf_buffer_printf(&sql, "INSERT OR REPLACE INTO %s VALUES (?", table->name);
    for (uint32_t i = 0; i < table->field_count; i++) kerf_buffer_puts(&sql, ", ?");
    kerf_buffer_puts(&sql, ")");
    return prepare(out, db, &sql, err);
}

static kerf_status insert(void *statement, kerf_table_id id, const void *record, kerf_error *err) {
    const kerf_table *table = &kerf_tables[id];
    sqlite3_reset(statement);
    KERF_TRY(bind_fields(statement, table, record, table->field_count, err));
    sqlite3_bind_int64(statement, (int)table->field_count + 1, checksum(table, record));
    return kerf_db_check(sqlite3_db_handle(statement), sqlite3_step(statement), err);
}

kerf_status kerf_db_put(sqlite3 *db, kerf_table_id table, const void *records, size_t count, kerf_error *err) {
    sqlite3_stmt *statement = NULL;
    kerf_status status = prepare_insert(&statement, db, &kerf_tables[table], err);
    for (size_t i = 0; i < count && status == KERF_OK; i++)
        status = insert(statement, table, (const char *)records + i * kerf_tables[table].record_size, err);
    sqlite3_finalize(statement);
    return status;
}

static kerf_status visit_rows(sqlite3_stmt *query, kerf_table_id table, kerf_visit_fn visit, void *user,
                              kerf_error *err) {
    for (;;) {
        const int result = sqlite3_step(query);
        if (result != SQLITE_ROW) return kerf_db_check(sqlite3_db_handle(query), result, err);
        kerf_record record;
        bool lacks_memory = false;
        const bool is_sound = read_record(&record, &lacks_memory, &kerf_tables[table], query);
        if (lacks_memory) return kerf_fail_memory(err);
        if (!is_sound)
            return kerf_fail(err, KERF_E_FORMAT, "a record in '%s' fails its checksum", kerf_tables[table].name);
        if (visit) KERF_TRY(visit(user, table, &record, err));
    }
}

kerf_status kerf_db_scan(sqlite3 *db, kerf_table_id table, const void *like, uint32_t field_count, kerf_visit_fn visit,
                         void *user, kerf_error *err) {
    const kerf_table *layout = &kerf_tables[table];
    kerf_buffer sql = {0};
    kerf_buffer_printf(&sql, "SELECT * FROM %s", layout->name);
    for (uint32_t i = 0; i < field_count; i++)
        kerf_buffer_printf(&sql, " %s \"%s\" = ?", i ? "AND" : "WHERE", layout->fields[i].name);
    kerf_buffer_puts(&sql, " ORDER BY ");
    list_fields(&sql, layout, layout->key_count);
    sqlite3_stmt *query = NULL;
    kerf_status status = prepare(&query, db, &sql, err);
    if (status == KERF_OK) status = bind_fields(query, layout, like, field_count, err);
    if (status == KERF_OK) status = visit_rows(query, table, visit, user, err);
    sqlite3_finalize(query);
    return status;
}

static kerf_status add_to_profile(void *profile, kerf_table_id table, const void *record, kerf_error *err) {
    return kerf_profile_add(profile, table, record, err);
}

kerf_status kerf_db_read_profile(kerf_profile *out, sqlite3 *db, const kerf_machine *machine, kerf_error *err) {
    enum { FIELDS_BEFORE_THREADS = 3 };
    for (int table = 0; table < KERF_PROFILE_TABLES; table++)
        KERF_TRY(kerf_db_scan(db, table, machine, machine ? FIELDS_BEFORE_THREADS : 0, add_to_profile, out, err));
    return KERF_OK;
}

kerf_status kerf_db_copy(sqlite3 *to, sqlite3 *from, kerf_error *err) {
    kerf_status status = KERF_OK;
    for (int table = 0; table < KERF_TABLE_MANIFEST && status == KERF_OK; table++) {
        sqlite3_stmt *statement = NULL;
        status = prepare_insert(&statement, to, &kerf_tables[table], err);
        if (status == KERF_OK) status = kerf_db_scan(from, table, NULL, 0, insert, statement, err);
        sqlite3_finalize(statement);
    }
    return status;
}
