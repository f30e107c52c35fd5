#include "tools/trace.h"

#include <stdlib.h>
#include <string.h>

#include "base/formats/json.h"

/* This runs between steps, so it only copies numbers. */
static void record(void *user, const kerf_timed_groups *timed) {
    kerf_trace *trace = user;
    if (!trace->is_on || trace->status != KERF_OK) return;
    const size_t end = trace->group_count + timed->count;
    if (end > KERF_TRACE_GROUP_LIMIT) {
        trace->status = KERF_E_LIMIT;
    } else if (!KERF_RESERVE(trace->runs, trace->run_capacity, trace->run_count + 1) ||
               !KERF_RESERVE(trace->group_ns, trace->group_capacity, end)) {
        trace->status = KERF_E_MEMORY;
    } else {
        trace->runs[trace->run_count++] = (kerf_traced_run){timed->plan,     timed->plan->groups + timed->first,
                                                            timed->count,    timed->rows,
                                                            timed->start_ns, trace->group_count};
        memcpy(trace->group_ns + trace->group_count, timed->group_ns, timed->count * sizeof *timed->group_ns);
        trace->group_count = end;
    }
}

kerf_tracer kerf_trace_tracer(kerf_trace *trace) { return (kerf_tracer){record, trace}; }

void kerf_trace_free(kerf_trace *trace) {
    free(trace->runs);
    free(trace->group_ns);
    *trace = (kerf_trace){0};
}

static kerf_status require_whole(const kerf_trace *trace, kerf_error *err) {
    if (trace->status == KERF_E_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: the trace is past the limit of %d launches; use fewer tokens",
                         trace->name, KERF_TRACE_GROUP_LIMIT);
    return trace->status == KERF_OK ? KERF_OK : kerf_fail_memory(err);
}

static const char *kernel_names(kerf_arena *arena, const kerf_group *group) {
    const char *names = "";
    for (uint32_t i = 0; names && i < group->rule->kernel_count; i++) {
        const char *label = kerf_kernel_label(arena, &group->picks[i].chosen);
        names = label ? kerf_arena_printf(arena, "%s%s%s", names, i ? " " : "", label) : NULL;
    }
    return names;
}

static kerf_bench_cost *add_cost(kerf_costs *costs, kerf_arena *arena, const char *part, const char *rule,
                                 const char *nodes, const char *kernels) {
    kerf_bench_cost *cost = KERF_ARENA_NEW(arena, kerf_bench_cost, 1);
    if (!cost || !KERF_RESERVE(costs->items, costs->capacity, costs->count + 1)) return NULL;
    *cost = (kerf_bench_cost){
        .part = part,
        .rule = rule ? kerf_arena_printf(arena, "%s", rule) : NULL,
        .nodes = kerf_arena_printf(arena, "%s", nodes),
        .kernels = kerf_arena_printf(arena, "%s", kernels),
    };
    if ((rule && !cost->rule) || !cost->nodes || !cost->kernels) return NULL;
    return costs->items[costs->count++] = cost;
}

/* The sum, from costs->items[first] on, that a group belongs to. NULL if memory runs out. */
static kerf_bench_cost *cost_of(kerf_costs *costs, size_t first, kerf_arena *arena, const char *part,
                                const kerf_graph *graph, const kerf_group *group) {
    kerf_arena scratch = {0};
    const char *nodes = kerf_group_label(&scratch, graph, group), *kernels = kernel_names(&scratch, group);
    kerf_bench_cost *found = NULL;
    for (size_t i = first; nodes && kernels && !found && i < costs->count; i++) {
        kerf_bench_cost *cost = costs->items[i];
        if (!strcmp(cost->rule, group->rule->id) && !strcmp(cost->nodes, nodes) && !strcmp(cost->kernels, kernels))
            found = cost;
    }
    if (nodes && kernels && !found) found = add_cost(costs, arena, part, group->rule->id, nodes, kernels);
    kerf_arena_free(&scratch);
    return found;
}

static int by_falling_time(const void *a, const void *b) {
    const uint64_t x = (*(kerf_bench_cost *const *)a)->ns, y = (*(kerf_bench_cost *const *)b)->ns;
    return (x < y) - (x > y);
}

kerf_status kerf_trace_sum(kerf_costs *costs, kerf_arena *arena, const kerf_trace *trace, kerf_error *err) {
    KERF_TRY(require_whole(trace, err));
    const size_t first = costs->count;
    const uint64_t wall_ns = trace->end_ns - trace->start_ns;
    uint64_t inside_ns = 0;
    for (const kerf_traced_run *run = trace->runs; run < trace->runs + trace->run_count; run++) {
        for (uint32_t i = 0; i < run->count; i++) {
            const kerf_group *group = &run->groups[i];
            kerf_bench_cost *cost = cost_of(costs, first, arena, trace->name, run->plan->graph, group);
            if (!cost) return kerf_fail_memory(err);
            cost->calls++;
            cost->ns += trace->group_ns[run->first + i];
            cost->bytes += (double)group->bytes;
            cost->flops += (double)group->flops * run->rows / run->plan->max_rows;
            inside_ns += trace->group_ns[run->first + i];
        }
    }
    kerf_bench_cost *outside = add_cost(costs, arena, trace->name, NULL, "", "");
    if (!outside) return kerf_fail_memory(err);
    outside->ns = wall_ns - KERF_MIN(inside_ns, wall_ns);
    for (size_t i = first; i < costs->count; i++)
        costs->items[i]->share = (double)costs->items[i]->ns / (double)wall_ns;
    qsort((void *)(costs->items + first), costs->count - first, sizeof *costs->items, by_falling_time);
    return KERF_OK;
}

/* Rules and circuits are the user's, and so are their names. */
static void put_string(kerf_buffer *out, const char *text) {
    out->failed |= !text;
    kerf_buffer_puts(out, "\"");
    if (text) kerf_json_escape(out, text, strlen(text));
    kerf_buffer_puts(out, "\"");
}

/* Leaves the event open, inside its "args". Times are in microseconds, written without the locale's decimal mark. */
static void open_event(kerf_buffer *out, const char *category, const char *name, uint64_t start_ns, uint64_t ns) {
    kerf_buffer_printf(out, ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":1,\"cat\":\"%s\",\"name\":", category);
    put_string(out, name);
    kerf_buffer_printf(out, ",\"ts\":%llu.%03u,\"dur\":%llu.%03u,\"args\":{", (unsigned long long)(start_ns / 1000),
                       (unsigned)(start_ns % 1000), (unsigned long long)(ns / 1000), (unsigned)(ns % 1000));
}

static void write_run(kerf_buffer *out, const kerf_traced_run *run, const uint64_t *group_ns, uint64_t origin_ns) {
    const kerf_plan *plan = run->plan;
    uint64_t at = run->start_ns - origin_ns, ns = 0;
    for (uint32_t i = 0; i < run->count; i++) ns += group_ns[i];
    open_event(out, "step", plan->section == KERF_BODY ? "layers" : "epilogue", at, ns);
    kerf_buffer_printf(out, "\"mode\":\"%s\",\"rows\":%u}}", kerf_mode_names[plan->mode], run->rows);
    kerf_arena scratch = {0};
    for (uint32_t i = 0; i < run->count; at += group_ns[i++]) {
        const kerf_group *group = &run->groups[i];
        open_event(out, "launch", group->rule->id, at, group_ns[i]);
        kerf_buffer_printf(out,
                           "\"layer\":%d,\"nodes\":", plan->graph->nodes[group->nodes[group->node_count - 1]].layer);
        put_string(out, kerf_group_label(&scratch, plan->graph, group));
        kerf_buffer_puts(out, ",\"kernels\":");
        put_string(out, kernel_names(&scratch, group));
        kerf_buffer_puts(out, "}}");
    }
    kerf_arena_free(&scratch);
}

kerf_status kerf_trace_write(kerf_buffer *out, const kerf_trace *traces, size_t count, kerf_error *err) {
    kerf_buffer_puts(
        out, "{\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":\"kerf\"}}");
    for (const kerf_trace *trace = traces; trace < traces + count; trace++) {
        KERF_TRY(require_whole(trace, err));
        open_event(out, "part", trace->name, trace->start_ns - traces->start_ns, trace->end_ns - trace->start_ns);
        kerf_buffer_puts(out, "}}");
        for (size_t i = 0; i < trace->run_count; i++)
            write_run(out, &trace->runs[i], trace->group_ns + trace->runs[i].first, traces->start_ns);
    }
    kerf_buffer_puts(out, "\n]}\n");
    return out->failed ? kerf_fail_memory(err) : KERF_OK;
}
