#include "tune/fixture.h"

enum { DEPTH = 128, FEW_SEQUENCES = 16, POLL_NS = 20000000, SHIFTS = 61 };

const kerf_plan *kerf_fixture_plan(const kerf_fixture *f, kerf_section section, kerf_mode mode, uint32_t rows) {
    const kerf_plan *best = NULL;
    uint32_t least = UINT32_MAX;
    for (size_t i = 0; i < f->plan_count; i++) {
        const kerf_plan *plan = f->plans[i];
        const uint32_t distance = KERF_MAX(plan->max_rows, rows) - KERF_MIN(plan->max_rows, rows);
        if (plan->section != section || plan->mode != mode || distance >= least) continue;
        best = plan;
        least = distance;
    }
    return best;
}

/* Other tokens get other rows, as they would from a real device. */
static kerf_status move_fake_rows(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                                  kerf_error *err) {
    kerf_workload *w = (kerf_workload *)link;
    if (!w->sent) {
        const size_t count = kerf_transfer_bytes(w->plans[KERF_BODY]) / sizeof(float) + SHIFTS;
        w->sent = KERF_ARENA_NEW(&w->arena, float, 2 * count);
        if (!w->sent) return kerf_fail_memory(err);
        w->fake_rows = w->sent + count;
        for (size_t i = 0; i < count; i++) w->fake_rows[i] = (float)(kerf_mix64(i) >> 40) * 0x1p-23F - 1;
    }
    const bool sends = stage->plan->graph->nodes[node].op == KERF_OP_SEND;
    return kerf_pipeline_copy(stage, node, rows, sends ? w->sent : w->fake_rows + w->running->tokens[0] % SHIFTS, err);
}

kerf_workload kerf_workload_pair(kerf_fixture *f, const kerf_plan *plan) {
    kerf_workload w = {{.move = move_fake_rows}, .fixture = f};
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        w.plans[section] = kerf_fixture_plan(f, section, plan->mode, plan->max_rows);
    return w;
}

/* A step of several sequences has one row of each, and with state no more of them than there are slots for. */
static uint32_t step_rows(const kerf_fixture *f, const kerf_plan *plan) {
    const bool needs_slots =
        plan->section == KERF_BODY && plan->mode == KERF_MODE_MULTI_SEQ && plan->graph->state_count;
    return needs_slots ? KERF_MIN(plan->max_rows, f->sequences_with_state) : plan->max_rows;
}

/* A slot is large, so a model with state verifies longer sequences in place of many. */
static uint32_t span_rows(const kerf_fixture *f, const kerf_plan *plan) {
    if (plan->mode == KERF_MODE_MULTI_SEQ) return 1;
    const size_t spans = plan->mode != KERF_MODE_VERIFY_BATCH ? 1
                         : plan->graph->state_count           ? FEW_SEQUENCES
                                                              : plan->max_rows;
    return KERF_MIN((uint32_t)kerf_div_up(plan->max_rows, spans), f->workspace.context - f->depth);
}

static uint32_t pages_of(const kerf_fixture *f, uint32_t positions) {
    return (uint32_t)kerf_div_up(positions, f->device->page_positions);
}

/* Every sequence starts from slot 0, which only the shared prompt writes, so a step gives the same result each time. */
static kerf_span_slots slots_of(const kerf_workload *w, uint32_t span, uint32_t rows) {
    const kerf_mode mode = w->plans[KERF_BODY]->mode;
    const bool verifies = mode == KERF_MODE_VERIFY || mode == KERF_MODE_VERIFY_BATCH;
    return (kerf_span_slots){.target = span + (w->fixture->depth > 0), .carried = verifies && kerf_is_carried(rows)};
}

/* All spans but the last have one length. */
static bool make_runs(kerf_step *step, kerf_workload *w) {
    kerf_run *runs = KERF_ARENA_NEW(&w->arena, kerf_run, 2);
    step->runs = runs;
    for (const kerf_span *span = step->spans; runs && span < step->spans + step->span_count; span++) {
        if (!step->run_count || span->rows != runs[0].k)
            runs[step->run_count++] = (kerf_run){.k = span->rows, .carried = span->slots.carried};
        runs[step->run_count - 1].n++;
    }
    return runs != NULL;
}

/* The sequences share their first pages, and each writes pages of its own after them. */
static bool make_spans(kerf_step *step, kerf_workload *w) {
    const kerf_fixture *f = w->fixture;
    const uint32_t rows = span_rows(f, w->plans[KERF_BODY]);
    const uint32_t shared = pages_of(f, f->depth), own = pages_of(f, rows);
    step->span_count = (uint32_t)kerf_div_up(step->rows, rows);
    kerf_span *spans = KERF_ARENA_NEW(&w->arena, kerf_span, step->span_count);
    step->spans = spans;
    for (uint32_t s = 0; spans && s < step->span_count; s++) {
        uint32_t *pages = KERF_ARENA_NEW(&w->arena, uint32_t, shared + own);
        if (!pages) return false;
        for (uint32_t i = 0; i < shared + own; i++) pages[i] = i < shared ? i : i + s * own;
        spans[s] = (kerf_span){.rows = KERF_MIN(rows, step->rows - s * rows), .position = f->depth};
        spans[s].slots = slots_of(w, s, spans[s].rows);
        for (int group = 0; group < KERF_CACHE_GROUPS; group++) spans[s].pages[group] = pages;
    }
    return spans && (w->plans[KERF_BODY]->mode != KERF_MODE_VERIFY_BATCH || make_runs(step, w));
}

kerf_status kerf_workload_step(kerf_step *out, kerf_workload *w, kerf_section section, uint32_t rows, uint32_t variant,
                               kerf_error *err) {
    *out = (kerf_step){.rows = rows};
    uint32_t *values = KERF_ARENA_NEW(&w->arena, uint32_t, rows);
    if (!values) return kerf_fail_memory(err);
    if (section == KERF_EPILOGUE) {
        for (uint32_t i = 0; i < rows; i++) values[i] = i % step_rows(w->fixture, w->plans[KERF_BODY]);
        out->gather = values;
        return KERF_OK;
    }
    for (uint32_t i = 0; i < rows; i++)
        values[i] = (uint32_t)((kerf_mix64(i) + variant) % w->fixture->planner.graph->vocabulary);
    out->tokens = (const int32_t *)values;
    return make_spans(out, w) ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_workload_prepare(kerf_workload *w, kerf_error *err) {
    uint32_t groups = 0;
    for (int section = 0; section < KERF_SECTION_COUNT; section++) {
        KERF_TRY(kerf_workload_step(&w->steps[section], w, section, step_rows(w->fixture, w->plans[section]), 0, err));
        groups = KERF_MAX(groups, w->plans[section]->group_count);
    }
    w->group_ns = KERF_ARENA_NEW(&w->arena, uint64_t, groups);
    return w->group_ns ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_workload_compile(kerf_program **out, kerf_workload *w, kerf_section section, kerf_picker picker,
                                  kerf_error *err) {
    const kerf_plan *like = w->plans[section];
    kerf_planner planner = w->fixture->planner;
    planner.picker = picker;
    planner.admits = like->admits;
    kerf_plan *plan = KERF_ARENA_NEW(&w->arena, kerf_plan, 1);
    if (!plan) return kerf_fail_memory(err);
    KERF_TRY(kerf_plan_build(plan, &w->arena, &planner, section, like->mode, like->min_rows, like->max_rows, err));
    return w->fixture->device->ops->compile(w->fixture->device, out, &w->arena, plan, err);
}

static kerf_status run_whole(kerf_workload *w, const kerf_program *program, const kerf_step *step, kerf_error *err) {
    kerf_pipeline_stage stage = {w->fixture->device, program->plan, program, 0};
    w->running = step;
    return kerf_pipeline_run(&stage, 1, &w->link, step, NULL, err);
}

kerf_status kerf_workload_run_groups(kerf_workload *w, const kerf_program *program, const kerf_step *step,
                                     uint32_t first, uint32_t count, kerf_error *err) {
    const kerf_pipeline_stage stage = {w->fixture->device, program->plan, program, 0};
    w->running = step;
    for (uint32_t at = first, end = first; at < first + count; at = ++end) {
        while (end < first + count && !kerf_plan_is_transfer(stage.plan, end)) end++;
        if (end > at) KERF_TRY(kerf_device_run(stage.device, program, step, kerf_isolated_groups(at, end - at), err));
        if (end < first + count)
            KERF_TRY(move_fake_rows(&w->link, &stage, stage.plan->groups[end].nodes[0], step->rows, err));
    }
    return KERF_OK;
}

kerf_status kerf_pass_compile(kerf_pass *out, kerf_workload *w, kerf_picker picker, kerf_error *err) {
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        KERF_TRY(kerf_workload_compile(&out->programs[section], w, section, picker, err));
    return KERF_OK;
}

kerf_status kerf_pass_time(double *ns, kerf_workload *w, const kerf_pass *pass, kerf_error *err) {
    kerf_fixture *f = w->fixture;
    KERF_TRY(kerf_fixture_poll(f, err));
    const uint64_t start = f->clock();
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        KERF_TRY(run_whole(w, pass->programs[section], &w->steps[section], err));
    *ns = (double)(f->clock() - start);
    return KERF_OK;
}

kerf_status kerf_fixture_poll(kerf_fixture *f, kerf_error *err) {
    const uint64_t now = f->clock();
    f->expired = now > f->deadline;
    if (f->expired) return kerf_fail(err, KERF_E_CANCELLED, "the budget is spent");
    if (f->polled && now - f->polled < POLL_NS) return KERF_OK;
    f->polled = now;
    return kerf_progress(f->observer, "tuning", KERF_MIN(f->done, f->total), f->total, err);
}

static kerf_status reserve(kerf_fixture *f, kerf_error *err) {
    uint32_t most = 0, most_spans = 0;
    for (size_t i = 0; i < f->plan_count; i++) {
        const uint32_t rows = span_rows(f, f->plans[i]);
        const uint32_t spans = (uint32_t)kerf_div_up(step_rows(f, f->plans[i]), rows);
        most = KERF_MAX(most, spans * pages_of(f, rows));
        most_spans = KERF_MAX(most_spans, spans);
    }
    f->workspace.slots = f->planner.graph->state_count ? 1 + most_spans : 0;
    for (uint32_t group = 0; group < f->planner.graph->group_count; group++)
        f->workspace.pages[group] = pages_of(f, f->depth) + most;
    return f->device->ops->reserve(f->device, &f->workspace, f->planner.policy.kv_type, err);
}

/* A real prompt fills the shared pages, so that attention is checked and timed on real keys. */
static kerf_status fill_shared_pages(kerf_workload *w, uint32_t depth, kerf_picker picker, kerf_error *err) {
    kerf_fixture *f = w->fixture;
    kerf_step step;
    kerf_program *program = NULL;
    f->depth = 0;
    KERF_TRY(kerf_workload_step(&step, w, KERF_BODY, depth, 0, err));
    f->depth = depth;
    KERF_TRY(kerf_workload_compile(&program, w, KERF_BODY, picker, err));
    return run_whole(w, program, &step, err);
}

kerf_status kerf_fixture_start(kerf_fixture *f, kerf_picker picker, kerf_error *err) {
    if (f->started) return KERF_OK;
    KERF_TRY(kerf_device_load(f->device, f->planner.graph, f->observer, err));
    f->started = true;
    f->deadline = f->clock() + f->budget_ns;
    const uint32_t wanted = KERF_MIN(DEPTH, f->workspace.context / 2);
    const kerf_plan *prompt = kerf_fixture_plan(f, KERF_BODY, KERF_MODE_PREFILL, wanted);
    f->depth = KERF_MIN(wanted, prompt->max_rows) / f->device->page_positions * f->device->page_positions;
    f->sequences_with_state = KERF_MAX(f->workspace.slots, FEW_SEQUENCES);
    KERF_TRY(reserve(f, err));
    if (f->depth == 0) return KERF_OK;
    kerf_workload w = kerf_workload_pair(f, prompt);
    const kerf_status status = fill_shared_pages(&w, f->depth, picker, err);
    kerf_arena_free(&w.arena);
    return status;
}
