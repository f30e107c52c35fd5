/* What a store holds. Each record is a plain struct, and a table of its fields drives both SQL and JSON. */
#ifndef KERF_STORE_RECORDS_H
#define KERF_STORE_RECORDS_H

#include "base/error.h"

/* The machine that a timing holds for. The fields mean what kerf_identity's do. */
typedef struct {
    char fingerprint[48], part[48];
    uint32_t cores, threads;
} kerf_machine;

/* What became of a sibling's measurement. */
enum {
    KERF_VERDICT_TIMED,
    KERF_VERDICT_ABOVE_BANDWIDTH, /* timed, at a rate that only a cache can give */
    KERF_VERDICT_OVERRULED,       /* it won alone, but whole steps were slower with it */
    KERF_VERDICT_WRONG,           /* it failed the check of its bytes, and was not timed */
    KERF_VERDICT_COUNT
};

extern const char *const kerf_verdict_names[KERF_VERDICT_COUNT];

/* One sibling, measured on one problem. */
typedef struct {
    kerf_machine machine;
    char op[72], dtype[16];
    uint32_t n, k, rows;
    char kernel_source[24], kernel[96];
    uint64_t kernel_revision_hash;
    char backend[8];
    uint32_t device_index;
    double latency_ns, spread_ns, max_rel_error;
    uint32_t iterations;
    uint32_t verdict;
    uint32_t experts, top_k, kv_heads; /* the rest of the size class; 0 where they do not apply */
} kerf_profile_entry;

/* The best thread count for one graph, where machine.threads are available. */
typedef struct {
    kerf_machine machine;
    uint64_t graph;
    uint32_t best;
} kerf_thread_count;

typedef struct {
    kerf_machine machine;
    double bandwidth, flops; /* bytes and operations a second */
} kerf_peaks;

typedef struct {
    const void *data;
    size_t size;
} kerf_blob;

typedef struct {
    char fingerprint[48];
    char key[72];      /* a hash of the source, the options and the shape constants */
    char compiler[48]; /* its version, which is no part of the key */
    kerf_blob blob;
} kerf_code;

/* The first three make up a profile. Only bundles fill the manifest, whose records are bare fingerprints. */
typedef enum {
    KERF_TABLE_ENTRIES,
    KERF_TABLE_THREAD_COUNTS,
    KERF_TABLE_PEAKS,
    KERF_TABLE_CODE,
    KERF_TABLE_MANIFEST,
    KERF_TABLE_COUNT
} kerf_table_id;

enum { KERF_PROFILE_TABLES = KERF_TABLE_CODE };

typedef union {
    kerf_profile_entry entry;
    kerf_thread_count thread_count;
    kerf_peaks peaks;
    kerf_code code;
} kerf_record;

typedef enum {
    KERF_FIELD_TEXT,    /* printable ASCII */
    KERF_FIELD_COUNT,   /* uint32_t */
    KERF_FIELD_VERDICT, /* uint32_t */
    KERF_FIELD_HASH,    /* uint64_t */
    KERF_FIELD_REAL,    /* double, finite and not negative */
    KERF_FIELD_BLOB,
} kerf_field_type;

typedef struct {
    const char *name;
    kerf_field_type type;
    size_t offset, size;
} kerf_field;

/* Every record starts with a fingerprint. */
typedef struct {
    const char *name;
    size_t record_size;
    const kerf_field *fields;
    uint32_t field_count, key_count; /* the first fields are the key */
} kerf_table;

extern const kerf_table kerf_tables[KERF_TABLE_COUNT];

/* Each returns false if the value is not one that the field can hold. */
bool kerf_field_set_text(void *record, const kerf_field *field, const char *text, size_t size);
bool kerf_field_set_number(void *record, const kerf_field *field, double number);

/* The records of the first three tables. A zeroed profile is empty. Of two records with one key, the later counts. */
typedef struct {
    struct {
        void *items;
        size_t count, capacity;
    } tables[KERF_PROFILE_TABLES];
} kerf_profile;

kerf_status kerf_profile_add(kerf_profile *profile, kerf_table_id table, const void *record, kerf_error *err);
kerf_status kerf_profile_add_all(kerf_profile *profile, const kerf_profile *more, kerf_error *err);
const void *kerf_profile_at(const kerf_profile *profile, kerf_table_id table, size_t index);
void kerf_profile_free(kerf_profile *profile);

bool kerf_machine_equal(const kerf_machine *a, const kerf_machine *b);

/* Each is NULL if the profile has none. */
const kerf_peaks *kerf_profile_peaks(const kerf_profile *profile, const kerf_machine *machine);
const kerf_thread_count *kerf_profile_threads(const kerf_profile *profile, const kerf_machine *machine, uint64_t graph);

#endif
