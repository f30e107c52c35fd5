#include "tune/tuner.h"

#include <stdio.h>
#include <stdlib.h>

#include "tune/measure.h"

/* A kernel that seems to read this much faster than the measured bandwidth had its weights in a cache. */
#define BANDWIDTH_SLACK 1.25

/* Plans are tuned in this order, so that a short budget goes to what matters most. */
typedef enum { ONE_ROW, WHOLE_CHUNK, USUAL_ROWS, THE_REST, SWEEP_COUNT } sweep;

typedef struct {
    kerf_tuning *tuning;
    kerf_fixture *fixture;
    kerf_tune_report *report;
    kerf_arena *arena;
    const kerf_tune_gain **gains;
    kerf_dispatch table;
    kerf_dispatcher tuned, estimated;
    kerf_profile unsaved;
} tuner;

static bool is_in_sweep(const kerf_fixture *fixture, const kerf_plan *plan, sweep which) {
    const uint32_t rows = plan->max_rows;
    switch (which) {
    case ONE_ROW: return rows == 1;
    case WHOLE_CHUNK: return plan == kerf_fixture_plan(fixture, KERF_BODY, KERF_MODE_PREFILL, KERF_CHUNK_LIMIT);
    case USUAL_ROWS: return rows == 2 || rows == 4 || rows == 8 || rows == 32;
    default: return true;
    }
}

static kerf_reach reach_of(sweep which) { return which == THE_REST ? KERF_REACH_NEAREST : KERF_REACH_EXACT; }

/* Distinct problems, by whether the table covers them. */
typedef struct {
    kerf_problem *problems;
    size_t count, capacity;
    uint32_t covered, missing;
} problem_set;

static kerf_status count_problem(problem_set *found, const tuner *t, const kerf_problem *problem, kerf_reach reach,
                                 kerf_error *err) {
    for (size_t i = found->count; i--;)
        if (kerf_problem_equal(&found->problems[i], problem)) return KERF_OK;
    if (!KERF_RESERVE(found->problems, found->capacity, found->count + 1)) return kerf_fail_memory(err);
    found->problems[found->count++] = *problem;
    ++*(kerf_dispatch_covers(&t->table, problem, reach) ? &found->covered : &found->missing);
    return KERF_OK;
}

static kerf_status count_workload(problem_set *found, const tuner *t, const kerf_workload *w, kerf_reach reach,
                                  kerf_error *err) {
    for (int section = 0; section < KERF_SECTION_COUNT; section++) {
        const kerf_plan *plan = w->plans[section];
        for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++)
            for (uint32_t i = 0; i < group->rule->kernel_count; i++)
                KERF_TRY(count_problem(found, t, &group->picks[i].problem, reach, err));
    }
    return KERF_OK;
}

/* Counts the cases of the sweeps before `end`. */
static kerf_status count_cases(problem_set *out, const tuner *t, sweep end, kerf_error *err) {
    *out = (problem_set){0};
    kerf_status status = KERF_OK;
    for (sweep which = 0; which < end; which++)
        for (size_t i = 0; i < t->fixture->plan_count && status == KERF_OK; i++) {
            const kerf_workload w = kerf_workload_pair(t->fixture, t->fixture->plans[i]);
            if (is_in_sweep(t->fixture, t->fixture->plans[i], which))
                status = count_workload(out, t, &w, reach_of(which), err);
        }
    free(out->problems);
    out->problems = NULL;
    return status;
}

static kerf_status rebuild_table(tuner *t, kerf_error *err) {
    kerf_dispatch_free(&t->table);
    return kerf_dispatch_build(&t->table, t->fixture->device, t->tuning->known, err);
}

static kerf_status add_record(tuner *t, kerf_table_id table, const void *record, kerf_error *err) {
    KERF_TRY(kerf_profile_add(&t->unsaved, table, record, err));
    return kerf_profile_add(t->tuning->known, table, record, err);
}

static void save(tuner *t) {
    size_t count = 0;
    for (int table = 0; table < KERF_PROFILE_TABLES; table++) count += t->unsaved.tables[table].count;
    if (count && !kerf_store_put_profile(t->tuning->store, &t->unsaved)) t->report->saved = false;
    kerf_profile_free(&t->unsaved);
}

static kerf_status find_threads(tuner *t, kerf_error *err) {
    kerf_thread_count record = {kerf_machine_of(t->fixture->device), t->fixture->planner.graph->digest, 0};
    if (!t->tuning->tunes_threads || record.machine.threads < 2) return KERF_OK;
    KERF_TRY(kerf_fixture_start(t->fixture, kerf_dispatch_picker(&t->tuned), err));
    KERF_TRY(kerf_tune_threads(t->fixture, kerf_dispatch_picker(&t->tuned), err));
    record.best = t->fixture->device->threads;
    KERF_TRY(add_record(t, KERF_TABLE_THREAD_COUNTS, &record, err));
    return rebuild_table(t, err);
}

/* Other programs can only lower a peak, so each tuning that has work to do measures again and keeps the higher. */
static kerf_status find_peaks(tuner *t, bool has_work, kerf_error *err) {
    kerf_device *device = t->fixture->device;
    kerf_peaks peaks = {.machine = kerf_machine_of(device)};
    const kerf_peaks *known = kerf_profile_peaks(t->tuning->known, &peaks.machine);
    const bool measures = has_work || !known;
    if (measures) KERF_TRY(device->ops->peaks(device, &peaks.bandwidth, &peaks.flops, err));
    t->report->bandwidth = peaks.bandwidth = KERF_MAX(peaks.bandwidth, known ? known->bandwidth : 0);
    t->report->flops = peaks.flops = KERF_MAX(peaks.flops, known ? known->flops : 0);
    return measures ? add_record(t, KERF_TABLE_PEAKS, &peaks, err) : KERF_OK;
}

static kerf_profile_entry entry_for(const tuner *t, const kerf_tune_case *c, uint32_t s) {
    const kerf_sibling *sibling = &c->siblings[s];
    const kerf_timing timing = kerf_candidate_timing(&c->comparison.candidates[s]);
    kerf_profile_entry entry = {
        .machine = kerf_machine_of(t->fixture->device),
        .n = c->problem.n,
        .k = c->problem.k,
        .rows = c->problem.rows,
        .experts = c->problem.experts,
        .top_k = c->problem.top_k,
        .kv_heads = c->problem.kv_heads,
        .kernel_revision_hash = sibling->pick.kernel_revision_hash,
        .device_index = sibling->pick.device_index,
        .latency_ns = timing.median,
        .spread_ns = timing.spread,
        .max_rel_error = c->errors[s],
        .iterations = c->comparison.candidates[s].count,
    };
    snprintf(entry.op, sizeof entry.op, "%s", c->problem.op);
    snprintf(entry.dtype, sizeof entry.dtype, "%s", kerf_dtypes[c->problem.dtype].name);
    snprintf(entry.kernel_source, sizeof entry.kernel_source, "%s", sibling->pick.kernel_source);
    snprintf(entry.kernel, sizeof entry.kernel, "%s", sibling->name);
    snprintf(entry.backend, sizeof entry.backend, "%s", kerf_backend_name(sibling->pick.backend));
    return entry;
}

static kerf_status record_case(tuner *t, const kerf_workload *w, const kerf_tune_case *c, kerf_error *err) {
    const kerf_group *group = &w->plans[c->section]->groups[c->first_group];
    const double least_ns = 1e9 * (double)group->bytes / (BANDWIDTH_SLACK * t->report->bandwidth);
    bool cached = false;
    for (uint32_t s = 0; s < c->comparison.count; s++) {
        kerf_profile_entry entry = entry_for(t, c, s);
        if (c->wrong >> s & 1) {
            entry.verdict = KERF_VERDICT_WRONG;
            t->report->rejected++;
            kerf_log(t->fixture->observer, KERF_LOG_WARNING,
                     "kernel %s gives wrong results for %s %s %u x %u at %u rows, and will not be used", entry.kernel,
                     entry.op, entry.dtype, entry.n, entry.k, entry.rows);
        } else if (entry.iterations == 0) {
            continue;
        } else if (group->flops && entry.latency_ns < least_ns) {
            entry.verdict = KERF_VERDICT_ABOVE_BANDWIDTH;
            cached = true;
        }
        KERF_TRY(add_record(t, KERF_TABLE_ENTRIES, &entry, err));
    }
    t->report->above_bandwidth += cached;
    t->report->measured++;
    t->fixture->done++;
    return KERF_OK;
}

static bool beats_estimate(const kerf_tune_case *c) {
    return kerf_comparison_winner(&c->comparison) != c->comparison.baseline;
}

static kerf_status confirm(tuner *t, const kerf_measurement *m, kerf_error *err) {
    bool changed = false;
    for (size_t i = 0; i < m->case_count; i++) changed |= beats_estimate(m->cases[i]);
    if (!changed) return KERF_OK;
    kerf_tune_gain *gain = KERF_ARENA_NEW(t->arena, kerf_tune_gain, 1);
    if (!gain) return kerf_fail_memory(err);
    KERF_TRY(kerf_confirm_picks(gain, m->workload, kerf_dispatch_picker(&t->estimated), kerf_dispatch_picker(&t->tuned),
                                err));
    t->gains[t->report->gain_count++] = gain;
    for (size_t i = 0; i < m->case_count && !gain->kept; i++) {
        const kerf_tune_case *c = m->cases[i];
        kerf_profile_entry entry = entry_for(t, c, kerf_comparison_winner(&c->comparison));
        entry.verdict = KERF_VERDICT_OVERRULED;
        if (beats_estimate(c)) KERF_TRY(add_record(t, KERF_TABLE_ENTRIES, &entry, err));
    }
    return rebuild_table(t, err);
}

static kerf_status run_workload(tuner *t, kerf_workload *w, kerf_reach reach, kerf_error *err) {
    problem_set found = {0};
    kerf_status status = count_workload(&found, t, w, reach, err);
    free(found.problems);
    if (status != KERF_OK || found.missing == 0) return status;
    kerf_measurement m;
    KERF_TRY(kerf_fixture_start(t->fixture, kerf_dispatch_picker(&t->tuned), err));
    KERF_TRY(kerf_workload_prepare(w, err));
    KERF_TRY(kerf_measurement_start(&m, w, &t->tuned, reach, err));
    status = kerf_measurement_run(&m, err);
    for (size_t i = 0; i < m.case_count; i++)
        if (kerf_tune_case_is_decided(m.cases[i])) KERF_TRY(record_case(t, w, m.cases[i], err));
    KERF_TRY(rebuild_table(t, err));
    return status == KERF_OK ? confirm(t, &m, err) : status;
}

static kerf_status measure(tuner *t, kerf_error *err) {
    problem_set before;
    KERF_TRY(find_threads(t, err));
    KERF_TRY(count_cases(&before, t, THE_REST, err));
    t->report->reused = before.covered;
    t->fixture->total = before.missing;
    KERF_TRY(find_peaks(t, before.missing > 0, err));
    for (sweep which = 0; which < SWEEP_COUNT; which++)
        for (size_t i = 0; i < t->fixture->plan_count; i++) {
            if (!is_in_sweep(t->fixture, t->fixture->plans[i], which)) continue;
            kerf_workload w = kerf_workload_pair(t->fixture, t->fixture->plans[i]);
            const kerf_status status = run_workload(t, &w, reach_of(which), err);
            kerf_arena_free(&w.arena);
            KERF_TRY(status);
            save(t);
        }
    return KERF_OK;
}

static kerf_status tune(tuner *t, kerf_error *err) {
    KERF_TRY(rebuild_table(t, err));
    kerf_error failure;
    const kerf_status status = measure(t, &failure);
    save(t);
    t->report->threads = t->fixture->device->threads;
    if (status == KERF_OK) return KERF_OK;
    if (!t->fixture->expired) return kerf_fail_again(err, &failure);
    problem_set after;
    KERF_TRY(count_cases(&after, t, THE_REST, err));
    if (after.missing == 0) KERF_TRY(count_cases(&after, t, SWEEP_COUNT, err));
    t->report->remaining = after.missing;
    return KERF_OK;
}

kerf_status kerf_tuning_run(kerf_tune_report *out, kerf_arena *arena, kerf_tuning *tuning, kerf_error *err) {
    tuner t = {.tuning = tuning, .fixture = &tuning->fixture, .report = out, .arena = arena};
    t.tuned = (kerf_dispatcher){.table = &t.table, .reach = KERF_REACH_NEAREST};
    t.estimated = (kerf_dispatcher){.table = &t.table, .reach = KERF_REACH_NONE};
    /* A plan gives at most one gain, since none of its cases is missing after it is measured. */
    t.gains = KERF_ARENA_NEW(arena, const kerf_tune_gain *, t.fixture->plan_count);
    if (!t.gains) return kerf_fail_memory(err);
    *out = (kerf_tune_report){.saved = true, .gains = t.gains};
    const uint64_t start = t.fixture->clock();
    const kerf_status status = tune(&t, err);
    out->seconds = (double)(t.fixture->clock() - start) / 1e9;
    kerf_dispatch_free(&t.table);
    return status;
}
