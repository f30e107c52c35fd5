/* The time of every launch in a series of steps, as a timeline and as sums by rule. */
#ifndef KERF_TOOLS_TRACE_H
#define KERF_TOOLS_TRACE_H

#include "base/buffer.h"
#include "tools/inspect.h"

/* Perfetto still opens a file of this many, which is about 200 MB. */
enum { KERF_TRACE_GROUP_LIMIT = 1 << 20 };

typedef struct {
    const kerf_plan *plan;
    const kerf_group *groups; /* those of the plan that ran */
    uint32_t count, rows;
    uint64_t start_ns;
    size_t first; /* in the trace's group_ns */
} kerf_traced_run;

/* A zeroed kerf_trace is empty, and takes runs only while `is_on`. The engine's plans must outlive it. */
typedef struct {
    const char *name;
    bool is_on;
    kerf_status status; /* says why runs were lost */
    uint64_t start_ns, end_ns;
    kerf_traced_run *runs;
    uint64_t *group_ns;
    size_t run_count, run_capacity, group_count, group_capacity;
} kerf_trace;

kerf_tracer kerf_trace_tracer(kerf_trace *trace);
void kerf_trace_free(kerf_trace *trace);

typedef struct {
    kerf_bench_cost **items; /* malloc'd; what it points to is in an arena */
    size_t count, capacity;
} kerf_costs;

/* Adds the trace's sums to `costs`, by falling time. */
kerf_status kerf_trace_sum(kerf_costs *costs, kerf_arena *arena, const kerf_trace *trace, kerf_error *err);

/* Writes the traces, one after another on one track, in Chrome's trace format. */
kerf_status kerf_trace_write(kerf_buffer *out, const kerf_trace *traces, size_t count, kerf_error *err);

#endif
