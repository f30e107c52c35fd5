#include "plan/step.h"

static bool slots_fit(const kerf_span *span, uint32_t count) {
    const kerf_span_slots *slots = &span->slots;
    for (uint32_t i = 0; i < kerf_snapshot_count(span); i++)
        if (slots->snapshots[i] >= count) return false;
    return slots->target < count && (span->position == 0 || slots->source < count) &&
           slots->replay <= KERF_CARRY_ROWS && (!slots->carried || kerf_is_carried(span->rows));
}

kerf_status kerf_step_check(const kerf_step *step, const kerf_plan *plan, const kerf_workspace *workspace,
                            kerf_error *err) {
    if (step->rows < 1 || step->rows > KERF_MIN(plan->max_rows, workspace->max_rows) ||
        plan->arena_bytes > workspace->arena_bytes[plan->section])
        return kerf_fail(err, KERF_E_ARGUMENT, "a step of %u rows does not fit its plan or workspace", step->rows);
    if (plan->section != KERF_BODY) return KERF_OK;
    size_t span_rows = 0, run_rows = 0, run_spans = 0;
    for (uint32_t i = 0; i < step->span_count; span_rows += step->spans[i++].rows)
        if (plan->graph->state_count && !slots_fit(&step->spans[i], workspace->slots))
            return kerf_fail(err, KERF_E_ARGUMENT, "span %u does not fit the workspace's %u slots", i,
                             workspace->slots);
    if (span_rows != step->rows)
        return kerf_fail(err, KERF_E_ARGUMENT, "the step's spans have %zu of its %u rows", span_rows, step->rows);
    for (uint32_t i = 0; i < step->run_count; run_spans += step->runs[i++].n)
        run_rows += (size_t)step->runs[i].k * step->runs[i].n;
    if (step->run_count == 0 || (run_rows == step->rows && run_spans == step->span_count)) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "the step's runs have %zu of its %u rows, and %zu of its %u spans", run_rows,
                     step->rows, run_spans, step->span_count);
}
