#include "store/records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

const char *const kerf_verdict_names[KERF_VERDICT_COUNT] = {"timed", "above_bandwidth", "overruled", "wrong"};

#define FIELD(record, member, type) {#member, KERF_FIELD_##type, offsetof(record, member), sizeof((record *)0)->member}
#define MACHINE_FIELDS                                                                                          \
    FIELD(kerf_machine, fingerprint, TEXT), FIELD(kerf_machine, part, TEXT), FIELD(kerf_machine, cores, COUNT), \
        FIELD(kerf_machine, threads, COUNT)

/* The revision is outside the key, so that a kernel's new timing replaces its stale one. */
static const kerf_field entry_fields[] = {
    MACHINE_FIELDS,
    FIELD(kerf_profile_entry, op, TEXT),
    FIELD(kerf_profile_entry, dtype, TEXT),
    FIELD(kerf_profile_entry, n, COUNT),
    FIELD(kerf_profile_entry, k, COUNT),
    FIELD(kerf_profile_entry, experts, COUNT),
    FIELD(kerf_profile_entry, top_k, COUNT),
    FIELD(kerf_profile_entry, kv_heads, COUNT),
    FIELD(kerf_profile_entry, rows, COUNT),
    FIELD(kerf_profile_entry, kernel_source, TEXT),
    FIELD(kerf_profile_entry, kernel, TEXT),
    FIELD(kerf_profile_entry, kernel_revision_hash, HASH),
    FIELD(kerf_profile_entry, backend, TEXT),
    FIELD(kerf_profile_entry, device_index, COUNT),
    FIELD(kerf_profile_entry, latency_ns, REAL),
    FIELD(kerf_profile_entry, spread_ns, REAL),
    FIELD(kerf_profile_entry, max_rel_error, REAL),
    FIELD(kerf_profile_entry, iterations, COUNT),
    FIELD(kerf_profile_entry, verdict, VERDICT),
};
static const kerf_field thread_fields[] = {MACHINE_FIELDS, FIELD(kerf_thread_count, graph, HASH),
                                           FIELD(kerf_thread_count, best, COUNT)};
static const kerf_field peak_fields[] = {MACHINE_FIELDS, FIELD(kerf_peaks, bandwidth, REAL),
                                         FIELD(kerf_peaks, flops, REAL)};
static const kerf_field code_fields[] = {FIELD(kerf_code, fingerprint, TEXT), FIELD(kerf_code, key, TEXT),
                                         FIELD(kerf_code, compiler, TEXT), FIELD(kerf_code, blob, BLOB)};

const kerf_table kerf_tables[KERF_TABLE_COUNT] = {
    {"entries", sizeof(kerf_profile_entry), entry_fields, KERF_COUNT(entry_fields), 14},
    {"thread_counts", sizeof(kerf_thread_count), thread_fields, KERF_COUNT(thread_fields), 5},
    {"peaks", sizeof(kerf_peaks), peak_fields, KERF_COUNT(peak_fields), 4},
    {"code", sizeof(kerf_code), code_fields, KERF_COUNT(code_fields), 2},
    {"manifest", sizeof((kerf_code *)0)->fingerprint, code_fields, 1, 1},
};

bool kerf_field_set_text(void *record, const kerf_field *field, const char *text, size_t size) {
    if (!text || size >= field->size) return false;
    for (size_t i = 0; i < size; i++)
        if (text[i] < ' ' || text[i] > '~') return false;
    char *out = (char *)record + field->offset;
    memcpy(out, text, size);
    out[size] = '\0';
    return true;
}

bool kerf_field_set_number(void *record, const kerf_field *field, double number) {
    void *out = (char *)record + field->offset;
    if (!isfinite(number) || number < 0) return false;
    if (field->type == KERF_FIELD_REAL) {
        *(double *)out = number + 0.0; /* SQLite does not keep the sign of a zero */
        return true;
    }
    if (number > (field->type == KERF_FIELD_VERDICT ? KERF_VERDICT_COUNT - 1 : UINT32_MAX)) return false;
    *(uint32_t *)out = (uint32_t)number;
    return (uint32_t)number == number;
}

kerf_status kerf_profile_add(kerf_profile *profile, kerf_table_id table, const void *record, kerf_error *err) {
    const size_t size = kerf_tables[table].record_size, count = profile->tables[table].count;
    if (!kerf_reserve((void *)&profile->tables[table].items, &profile->tables[table].capacity, count + 1, size))
        return kerf_fail_memory(err);
    memcpy((char *)profile->tables[table].items + count * size, record, size);
    profile->tables[table].count++;
    return KERF_OK;
}

kerf_status kerf_profile_add_all(kerf_profile *profile, const kerf_profile *more, kerf_error *err) {
    for (int table = 0; table < KERF_PROFILE_TABLES; table++)
        for (size_t i = 0; i < more->tables[table].count; i++)
            KERF_TRY(kerf_profile_add(profile, table, kerf_profile_at(more, table, i), err));
    return KERF_OK;
}

const void *kerf_profile_at(const kerf_profile *profile, kerf_table_id table, size_t index) {
    return (const char *)profile->tables[table].items + index * kerf_tables[table].record_size;
}

void kerf_profile_free(kerf_profile *profile) {
    for (int table = 0; table < KERF_PROFILE_TABLES; table++) free(profile->tables[table].items);
    *profile = (kerf_profile){0};
}

bool kerf_machine_equal(const kerf_machine *a, const kerf_machine *b) {
    return a->threads == b->threads && a->cores == b->cores && strcmp(a->fingerprint, b->fingerprint) == 0 &&
           strcmp(a->part, b->part) == 0;
}

const kerf_peaks *kerf_profile_peaks(const kerf_profile *profile, const kerf_machine *machine) {
    for (size_t i = profile->tables[KERF_TABLE_PEAKS].count; i--;) {
        const kerf_peaks *peaks = kerf_profile_at(profile, KERF_TABLE_PEAKS, i);
        if (kerf_machine_equal(&peaks->machine, machine)) return peaks;
    }
    return NULL;
}

const kerf_thread_count *kerf_profile_threads(const kerf_profile *profile, const kerf_machine *machine,
                                              uint64_t graph) {
    for (size_t i = profile->tables[KERF_TABLE_THREAD_COUNTS].count; i--;) {
        const kerf_thread_count *count = kerf_profile_at(profile, KERF_TABLE_THREAD_COUNTS, i);
        if (count->graph == graph && kerf_machine_equal(&count->machine, machine) && count->best >= 1 &&
            count->best <= machine->threads)
            return count;
    }
    return NULL;
}
