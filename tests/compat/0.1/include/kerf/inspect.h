#ifndef KERF_INSPECT_H
#define KERF_INSPECT_H
#include "kerf/engine.h"
KERF_API kerf_status kerf_measure_peaks(double *bandwidth, double *flops, kerf_engine *engine, kerf_error *err);
typedef struct {
    uint32_t size;
    uint32_t rows;
    const char *mode;
    const char *runs;
} kerf_plan_options;
typedef struct {
    const char *kernel;
    kerf_pick pick;
    double ns;
    bool measured;
} kerf_plan_choice;
typedef struct {
    const char *op, *dtype;
    uint32_t rows, n, k;
    const kerf_plan_choice *chosen;
    const kerf_plan_choice *runner_up;
    uint32_t experts, top_k, kv_heads;
} kerf_plan_launch;
typedef struct {
    const char *rule, *file, *numerics;
    uint32_t line;
    int32_t layer;
    const char *nodes;
    const uint32_t *inputs;
    const kerf_plan_launch *const *picks;
    uint32_t input_count, pick_count;
    uint32_t launches, copies;
    uint64_t bytes, flops;
    double ns;
    const uint32_t *selectors;
    uint32_t share;
} kerf_plan_group;
typedef struct {
    const char *mode;
    uint32_t rows, min_rows, max_rows;
    uint32_t launches, copies;
    uint32_t group_count, defaulted_count;
    const kerf_plan_group *const *groups;
    const char *const *defaulted;
    uint64_t digest, arena_bytes;
    const char *const *runs;
    size_t run_count;
} kerf_plan_report;
KERF_API kerf_status kerf_inspect_plan(kerf_plan_report **out, const kerf_engine *engine,
                                       const kerf_plan_options *options, kerf_error *err);
KERF_API void kerf_plan_report_free(kerf_plan_report *report);
enum { KERF_CHECK_PLAN_LIMIT = 10000 };
typedef struct {
    uint32_t size;
    uint32_t plans;
    uint64_t seed;
} kerf_check_options;
typedef enum { KERF_CASE_IDENTICAL = 1, KERF_CASE_DIFFERENT = 2, KERF_CASE_SKIPPED = 3 } kerf_case_result;
typedef struct {
    const char *name;
    kerf_case_result result;
    const char *logits_hash;
    const char *detail;
} kerf_check_case;
typedef struct {
    bool identical;
    bool reproducible;
    const char *system_fingerprint;
    uint32_t prompt_tokens, reply_tokens;
    const kerf_check_case *const *cases;
    size_t case_count;
} kerf_check_report;
KERF_API kerf_status kerf_check(kerf_check_report **out, const kerf_model *model,
                                const kerf_engine_options *engine_options, const kerf_check_options *options,
                                kerf_error *err);
KERF_API void kerf_check_report_free(kerf_check_report *report);
enum { KERF_BENCH_REPEAT_LIMIT = 1000 };
enum {
    KERF_BENCH_PROFILE = 1 << 0,
    KERF_BENCH_TRACE = 1 << 1,
};
typedef struct {
    uint32_t size;
    uint32_t flags;
    uint32_t prompt, generate;
    uint32_t batch;
    uint32_t depth;
    uint64_t repeats;
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
    uint64_t verify;
} kerf_bench_options;
typedef struct {
    const double *samples;
    size_t count;
    double median;
} kerf_bench_series;
typedef struct {
    const char *part;
    const char *rule;
    const char *nodes, *kernels;
    uint64_t calls, ns;
    double bytes, flops;
    double share;
} kerf_bench_cost;
typedef struct {
    const kerf_bench_series *prefill, *decode;
    const kerf_bench_series *bandwidth;
    uint64_t step_bytes;
    double bandwidth_share;
    uint64_t peak_rss_bytes;
    uint64_t kv_bytes;
    const kerf_bench_cost *const *costs;
    size_t cost_count;
    const char *trace;
    size_t trace_size;
    const kerf_bench_series *verify_cost;
} kerf_bench_report;
KERF_API kerf_status kerf_bench(kerf_bench_report **out, kerf_engine *engine, const kerf_bench_options *options,
                                kerf_error *err);
KERF_API void kerf_bench_report_free(kerf_bench_report *report);
#endif
