/* Measuring which kernels are fastest, and shipping the result. Tuning changes speed, never logits. Timings are kept
   in a store under $KERF_CACHE, else $XDG_CACHE_HOME/kerf, else ~/.cache/kerf, and engines read them as they open.
   Each report belongs to the caller, who releases it with its `_free`. */
#ifndef KERF_TUNE_H
#define KERF_TUNE_H

#include "kerf/engine.h"

enum { KERF_TUNE_BUDGET_LIMIT = 86400 };

enum { KERF_TUNE_AGAIN = 1 << 0 }; /* measures even what the store has */

typedef struct {
    uint32_t size;
    uint32_t flags;
    double budget_s;          /* counted once the weights are loaded; the default is 120 */
    const char *read_report;  /* a JSON profile report whose records are first added to the store */
    const char *write_report; /* where to write a profile report of this machine's records */
} kerf_tune_options;

/* One whole step, with estimated picks and with measured ones. */
typedef struct {
    const char *mode;
    uint32_t rows;
    bool kept; /* false if the measured picks were slower, so that the estimated ones stay */
    double estimated_ns, tuned_ns;
} kerf_tune_gain;

/* A case is one kernel family at one weight type and problem size. */
typedef struct {
    uint32_t measured, reused, remaining; /* cases; some remain if the budget ran out */
    uint32_t rejected;                    /* kernels whose results were wrong; each got a warning */
    uint32_t above_bandwidth;             /* cases faster than memory allows, so timed from a cache */
    uint32_t threads;
    bool saved; /* false if the store could not be written */
    double seconds;
    double bandwidth, flops;            /* peak bytes and operations a second; 0 if not yet measured */
    const kerf_tune_gain *const *gains; /* for each kind of step whose picks this call changed */
    size_t gain_count;
} kerf_tune_report;

/* Measures what is missing for engines opened with `engine_options`, whose callbacks are used throughout. Unless they
   set the thread count, that is tuned too. It opens an engine of its own. What was measured before the budget ran out,
   or before the caller cancelled, is kept. */
KERF_API kerf_status kerf_tune(kerf_tune_report **out, const kerf_model *model,
                               const kerf_engine_options *engine_options, const kerf_tune_options *options,
                               kerf_error *err);
KERF_API void kerf_tune_report_free(kerf_tune_report *report);

/* How often one kernel was picked, over all the launches of an engine's plans. */
typedef struct {
    const char *op, *kernel;
    kerf_pick pick;
    uint64_t exact;   /* by a timing of the launch's own problem size */
    uint64_t nearest; /* by a timing at another row count */
    uint64_t misses;  /* by estimate */
} kerf_pick_count;

typedef struct {
    uint64_t exact, nearest, misses;
    const kerf_pick_count *const *kernels;
    size_t kernel_count;
} kerf_telemetry;

/* The engine must outlive the counts. kerf sends them nowhere. */
KERF_API kerf_status kerf_read_telemetry(kerf_telemetry **out, const kerf_engine *engine, kerf_error *err);
KERF_API void kerf_telemetry_free(kerf_telemetry *telemetry);

typedef struct {
    const char *field;            /* "fingerprint", "part", "cores", "threads" or "kernel_revision_hash" */
    const char *bundle, *machine; /* the field's value in each */
} kerf_bundle_difference;

/* The timings of one kind of machine, or compiled code. Code needs only the fingerprint to match. */
typedef struct {
    const char *fingerprint, *part; /* `part` is "" for code */
    uint32_t cores, threads;
    uint64_t entries, stale_entries; /* timings; those of kernels that this build lacks are stale */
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

/* Compiles into the store the GPU kernels that an untuned engine with these options needs, and loads no weights.
   Their `device` may be a fingerprint such as "cuda_sm90a", which needs no GPU. */
KERF_API kerf_status kerf_bundle_compile(const kerf_model *model, const kerf_engine_options *options, kerf_error *err);

/* These functions use only the log callback of `options`, and `device`, `isa` and `threads` to compare with. A damaged
   bundle is refused, and changes nothing. Where bundles hold the same key, the last one's record stays. */
KERF_API kerf_status kerf_bundle_export(const char *path, const kerf_engine_options *options, kerf_error *err);
KERF_API kerf_status kerf_bundle_import(const char *const *paths, size_t count, const kerf_engine_options *options,
                                        kerf_error *err);
KERF_API kerf_status kerf_bundle_merge(const char *path, const char *const *paths, size_t count, kerf_error *err);
KERF_API kerf_status kerf_bundle_show(kerf_bundle_report **out, const char *path, const kerf_engine_options *options,
                                      kerf_error *err);
KERF_API void kerf_bundle_report_free(kerf_bundle_report *report);

#endif
