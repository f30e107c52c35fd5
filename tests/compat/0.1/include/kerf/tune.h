#ifndef KERF_TUNE_H
#define KERF_TUNE_H
#include "kerf/engine.h"
enum { KERF_TUNE_BUDGET_LIMIT = 86400 };
enum { KERF_TUNE_AGAIN = 1 << 0 };
typedef struct {
    uint32_t size;
    uint32_t flags;
    double budget_s;
    const char *read_report;
    const char *write_report;
} kerf_tune_options;
typedef struct {
    const char *mode;
    uint32_t rows;
    bool kept;
    double estimated_ns, tuned_ns;
} kerf_tune_gain;
typedef struct {
    uint32_t measured, reused, remaining;
    uint32_t rejected;
    uint32_t above_bandwidth;
    uint32_t threads;
    bool saved;
    double seconds;
    double bandwidth, flops;
    const kerf_tune_gain *const *gains;
    size_t gain_count;
} kerf_tune_report;
KERF_API kerf_status kerf_tune(kerf_tune_report **out, const kerf_model *model,
                               const kerf_engine_options *engine_options, const kerf_tune_options *options,
                               kerf_error *err);
KERF_API void kerf_tune_report_free(kerf_tune_report *report);
typedef struct {
    const char *op, *kernel;
    kerf_pick pick;
    uint64_t exact;
    uint64_t nearest;
    uint64_t misses;
} kerf_pick_count;
typedef struct {
    uint64_t exact, nearest, misses;
    const kerf_pick_count *const *kernels;
    size_t kernel_count;
} kerf_telemetry;
KERF_API kerf_status kerf_read_telemetry(kerf_telemetry **out, const kerf_engine *engine, kerf_error *err);
KERF_API void kerf_telemetry_free(kerf_telemetry *telemetry);
typedef struct {
    const char *field;
    const char *bundle, *machine;
} kerf_bundle_difference;
typedef struct {
    const char *fingerprint, *part;
    uint32_t cores, threads;
    uint64_t entries, stale_entries;
    uint64_t compiled_kernels;
    bool fits;
    const kerf_bundle_difference *const *differences;
    size_t difference_count;
} kerf_bundle_section;
typedef struct {
    uint32_t version;
    const char *const *fingerprints;
    size_t fingerprint_count;
    const kerf_bundle_section *const *sections;
    size_t section_count;
} kerf_bundle_report;
KERF_API kerf_status kerf_bundle_compile(const kerf_model *model, const kerf_engine_options *options, kerf_error *err);
KERF_API kerf_status kerf_bundle_export(const char *path, const kerf_engine_options *options, kerf_error *err);
KERF_API kerf_status kerf_bundle_import(const char *const *paths, size_t count, const kerf_engine_options *options,
                                        kerf_error *err);
KERF_API kerf_status kerf_bundle_merge(const char *path, const char *const *paths, size_t count, kerf_error *err);
KERF_API kerf_status kerf_bundle_show(kerf_bundle_report **out, const char *path, const kerf_engine_options *options,
                                      kerf_error *err);
KERF_API void kerf_bundle_report_free(kerf_bundle_report *report);
#endif
