/* What `kerf plan`, `kerf check` and `kerf bench` do. Each report belongs to the caller, who releases it with its
   `_free`. Lists hold pointers, so that later versions can add fields to their items. */
#ifndef KERF_INSPECT_H
#define KERF_INSPECT_H

#include "kerf/engine.h"

/* Measures how fast the engine's `device` reads memory, in bytes a second, and does f32 arithmetic, in operations a
   second. The engine must have no requests. */
KERF_API kerf_status kerf_measure_peaks(double *bandwidth, double *flops, kerf_engine *engine, kerf_error *err);

typedef struct {
    uint32_t size;
    uint32_t rows;    /* of the step; the default is 1 for "decode" and "draft", a chunk for "prefill", else 8 */
    const char *mode; /* as in rule files; the default is "decode" for one row, else "prefill" */
    /* Of a "verify_batch" step, in place of `rows`: "4x3 2x1" is three sequences of 4 rows, then one of 2. A run is
       contiguous and not carried, unless ":scattered" or ":carried" follows it. */
    const char *runs;
} kerf_plan_options;

typedef struct {
    const char *kernel; /* as "avx2/NAME" */
    kerf_pick pick;
    double ns;
    bool measured; /* else `ns` is an estimate */
} kerf_plan_choice;

typedef struct {
    const char *op, *dtype; /* the kernel family, and the weights' type */
    uint32_t rows, n, k;    /* the problem's size, by which timings are keyed */
    const kerf_plan_choice *chosen;
    const kerf_plan_choice *runner_up; /* NULL if no other kernel fits */
    uint32_t experts, top_k, kv_heads; /* the rest of that size; 0 where they do not apply */
} kerf_plan_launch;

/* One match of a rule. */
typedef struct {
    const char *rule, *file, *numerics;
    uint32_t line;
    int32_t layer;          /* -1 in the prologue, and the count of layers in the epilogue */
    const char *nodes;      /* the circuit's node ids, separated by spaces */
    const uint32_t *inputs; /* the earlier groups whose outputs it reads */
    const kerf_plan_launch *const *picks;
    uint32_t input_count, pick_count;
    uint32_t launches, copies;
    uint64_t bytes, flops;
    double ns;                 /* of all its picks */
    const uint32_t *selectors; /* of a per_run rule, the one that each run takes, counting from 1; otherwise NULL */
    uint32_t share;            /* where it runs: an index in the engine's `shares` */
} kerf_plan_group;

/* A whole step: the layers, then the epilogue over the rows that need logits. Counts are for `max_rows`. */
typedef struct {
    const char *mode;
    uint32_t rows, min_rows, max_rows; /* as asked for, and the range that shares this plan */
    uint32_t launches, copies;
    uint32_t group_count, defaulted_count;
    const kerf_plan_group *const *groups;
    const char *const *defaulted; /* "key = value" for each value that the config left out */
    uint64_t digest, arena_bytes;
    const char *const *runs; /* as they were given */
    size_t run_count;
} kerf_plan_report;

/* The engine must outlive the report. */
KERF_API kerf_status kerf_inspect_plan(kerf_plan_report **out, const kerf_engine *engine,
                                       const kerf_plan_options *options, kerf_error *err);
KERF_API void kerf_plan_report_free(kerf_plan_report *report);

enum { KERF_CHECK_PLAN_LIMIT = 10000 };

typedef struct {
    uint32_t size;
    uint32_t plans; /* how many random plans to add to the usual cases */
    uint64_t seed;  /* of the prompt, the sampler and those plans */
} kerf_check_options;

typedef enum { KERF_CASE_IDENTICAL = 1, KERF_CASE_DIFFERENT = 2, KERF_CASE_SKIPPED = 3 } kerf_case_result;

typedef struct {
    const char *name;
    kerf_case_result result;
    const char *logits_hash; /* "" if it was skipped */
    const char *detail;      /* what differs, why it was skipped, or what else sets it apart; or "" */
} kerf_check_case;

typedef struct {
    bool identical; /* no case is different */
    bool reproducible;
    const char *system_fingerprint;
    uint32_t prompt_tokens, reply_tokens;
    const kerf_check_case *const *cases; /* the first is the baseline */
    size_t case_count;
} kerf_check_report;

/* Runs one request with different batches, threads and kernels, and compares the logits with those of `engine_options`,
   whose callbacks are used throughout. It opens engines of its own, one at a time. A difference is not an error. */
KERF_API kerf_status kerf_check(kerf_check_report **out, const kerf_model *model,
                                const kerf_engine_options *engine_options, const kerf_check_options *options,
                                kerf_error *err);
KERF_API void kerf_check_report_free(kerf_check_report *report);

enum { KERF_BENCH_REPEAT_LIMIT = 1000 };

enum {
    KERF_BENCH_PROFILE = 1 << 0, /* one more pass, outside the samples, times every launch */
    KERF_BENCH_TRACE = 1 << 1,   /* likewise, and makes a timeline of it */
};

typedef struct {
    uint32_t size;
    uint32_t flags;
    uint32_t prompt, generate; /* tokens of each sequence; 0 skips that part */
    uint32_t batch;            /* sequences at once; 1 by default */
    uint32_t depth;            /* tokens that each sequence already holds */
    uint64_t repeats;          /* 5 by default */
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
    uint64_t verify; /* if not 0, also times `generate` steps that verify this many rows of each sequence */
} kerf_bench_options;

/* One value from each repeat. For a part that was skipped, `count` is 0 and the median is NaN. */
typedef struct {
    const double *samples;
    size_t count;
    double median;
} kerf_bench_series;

/* The profiled pass's launches of one rule on the same nodes, summed over layers and steps. */
typedef struct {
    const char *part; /* "prefill", "decode" or "verify" */
    const char *rule; /* NULL for the time outside all launches */
    const char *nodes, *kernels;
    uint64_t calls, ns;
    double bytes, flops;
    double share; /* of its part's time */
} kerf_bench_cost;

typedef struct {
    const kerf_bench_series *prefill, *decode; /* tokens a second, of all sequences together */
    const kerf_bench_series *bandwidth;        /* bytes a second that the device read just after each repeat */
    uint64_t step_bytes;                       /* the weights, keys and values that a mean decode step reads */
    double bandwidth_share;                    /* decoding's share of `bandwidth`; NaN if skipped, or under MPI */
    uint64_t peak_rss_bytes;                   /* of the process, before the bandwidth is first measured */
    uint64_t kv_bytes;                         /* KV memory written by that time */
    const kerf_bench_cost *const *costs;       /* by part, then by falling time */
    size_t cost_count;
    const char *trace; /* JSON in Chrome's trace format, or NULL */
    size_t trace_size;
    const kerf_bench_series *verify_cost; /* the time of a verify step over that of a decode step */
    double hot_share; /* of timed decoding's choices among the CPU's experts, those that were hot; NaN with no hot
                         experts */
} kerf_bench_report;

/* Times greedy requests on random tokens, without drafts. Nothing else may use the engine meanwhile, and its prefix
   cache is lost. */
KERF_API kerf_status kerf_bench(kerf_bench_report **out, kerf_engine *engine, const kerf_bench_options *options,
                                kerf_error *err);
KERF_API void kerf_bench_report_free(kerf_bench_report *report);

#endif
