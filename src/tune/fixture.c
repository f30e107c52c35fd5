#include "tune/fixture.h"

#include "device/pipeline.h"

enum { DEPTH = 128, MOST_SEQUENCES_WITH_STATE = 16, POLL_NS = 20000000, SHIFTS = 61 };

const kerf_plan *kerf_fixture_plan(const kerf_fixture *fixture, kerf_section section, kerf_mode mode, uint32_t rows) {
    const kerf_plan *best = NULL;
    uint32_t least = UINT32_MAX;
    for (size_t i = 0; i < fixture->plan_count; i++) {
        const kerf_plan *plan = fixture->plans[i];
        const uint32_t distance = KERF_MAX(plan->max_rows, rows) - KERF_MIN(plan->max_rows, rows);
        if (plan->section != section || plan->mode != mode || distance >= least) continue;
        best = plan;
        least = distance;
    }
    return best;
}

kerf_workload kerf_workload_pair(kerf_fixture *fixture, const kerf_plan *plan) {
    kerf_workload w = {.fixture = fixture};
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        w.plans[section] = kerf_fixture_plan(fixture, section, plan->mode, plan->max_rows);
    return w;
}

/* A slot is large, so a model with state gets longer sequences in place of many. */
static uint32_t span_rows(const kerf_fixture *fixture, const kerf_plan *plan) {
    const bool many = plan->mode == KERF_MODE_MULTI_SEQ || plan->mode == KERF_MODE_VERIFY_BATCH;
    const size_t spans = !many ? 1 : plan->graph->state_count ? MOST_SEQUENCES_WITH_STATE : plan->max_rows;
    return KERF_MIN((uint32_t)kerf_div_up(plan->max_rows, spans), fixture->workspace.context - fixture->depth);
}

static uint32_t pages_of(const kerf_fixture *fixture, uint32_t positions) {
    return (uint32_t)kerf_div_up(positions, fixture->device->page_positions);
}

/* Every sequence starts from slot 0, which only the shared prompt writes, so a step can be run again with the same
 * result. */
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
    const kerf_fixture *fixture = w->fixture;
    const uint32_t rows = span_rows(fixture, w->plans[KERF_BODY]);
    const uint32_t shared = pages_of(fixture, fixture->depth), own = pages_of(fixture, rows);
    step->span_count = (uint32_t)kerf_div_up(step->rows, rows);
    kerf_span *spans = KERF_ARENA_NEW(&w->arena, kerf_span, step->span_count);
    step->spans = spans;
    for (uint32_t s = 0; spans && s < step->span_count; s++) {
        uint32_t *pages = KERF_ARENA_NEW(&w->arena, uint32_t, shared + own);
        if (!pages) return false;
        for (uint32_t i = 0; i < shared + own; i++) pages[i] = i < shared ? i : i + s * own;
        spans[s] = (kerf_span){.rows = KERF_MIN(rows, step->rows - s * rows), .position = fixture->depth};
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
        for (uint32_t i = 0; i < rows; i++) values[i] = i % w->plans[KERF_BODY]->max_rows;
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
        KERF_TRY(kerf_workload_step(&w->steps[section], w, section, w->plans[section]->max_rows, 0, err));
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

/* A link that stands for the other devices of a split model: it drops what is sent, and gives random rows. */
typedef struct {
    kerf_link link;
    kerf_workload *w;
    const kerf_step *step;
} fake_link;

static kerf_status make_fake_rows(kerf_workload *w, kerf_error *err) {
    const size_t count = kerf_transfer_bytes(w->plans[KERF_BODY]) / sizeof(float) + SHIFTS;
    w->sent = KERF_ARENA_NEW(&w->arena, float, 2 * count);
    if (!w->sent) return kerf_fail_memory(err);
    w->fake_rows = w->sent + count;
    for (size_t i = 0; i < count; i++) w->fake_rows[i] = (float)(kerf_mix64(i) >> 40) * 0x1p-23F - 1;
    return KERF_OK;
}

/* Other tokens get other rows, as they would from a real device. */
static kerf_status move_fake_rows(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                                  kerf_error *err) {
    kerf_workload *w = ((fake_link *)link)->w;
    const kerf_node *transfer = &stage->plan->graph->nodes[node];
    kerf_device *device = stage->device;
    if (!w->fake_rows) KERF_TRY(make_fake_rows(w, err));
    if (transfer->op == KERF_OP_SEND)
        return device->ops->fetch(device, stage->program, transfer->inputs[0], rows, w->sent, err);
    return device->ops->put(device, stage->program, node, rows,
                            w->fake_rows + ((fake_link *)link)->step->tokens[0] % SHIFTS, err);
}

static kerf_status run_whole(kerf_workload *w, kerf_section section, const kerf_program *program, const kerf_step *step,
                             kerf_error *err) {
    fake_link others = {{.move = move_fake_rows}, w, step};
    kerf_pipeline_stage stage = {w->fixture->device, w->plans[section], program, 0};
    return kerf_pipeline_run(&stage, 1, &others.link, step, NULL, err);
}

kerf_status kerf_workload_run_groups(kerf_workload *w, kerf_section section, const kerf_program *program,
                                     const kerf_step *step, uint32_t first, uint32_t count, kerf_error *err) {
    fake_link others = {{.move = move_fake_rows}, w, step};
    const kerf_pipeline_stage stage = {w->fixture->device, w->plans[section], program, 0};
    for (uint32_t at = first, end = first; at < first + count; at = ++end) {
        while (end < first + count && !kerf_plan_is_transfer(stage.plan, end)) end++;
        if (end > at) KERF_TRY(kerf_device_run(stage.device, program, step, kerf_isolated_groups(at, end - at), err));
        if (end < first + count)
            KERF_TRY(move_fake_rows(&others.link, &stage, stage.plan->groups[end].nodes[0], step->rows, err));
    }
    return KERF_OK;
}

kerf_status kerf_pass_compile(kerf_pass *out, kerf_workload *w, kerf_picker picker, kerf_error *err) {
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        KERF_TRY(kerf_workload_compile(&out->programs[section], w, section, picker, err));
    return KERF_OK;
}

kerf_status kerf_pass_time(double *ns, kerf_workload *w, const kerf_pass *pass, kerf_error *err) {
    kerf_fixture *fixture = w->fixture;
    KERF_TRY(kerf_fixture_poll(fixture, err));
    const uint64_t start = fixture->clock();
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        KERF_TRY(run_whole(w, section, pass->programs[section], &w->steps[section], err));
    *ns = (double)(fixture->clock() - start);
    return KERF_OK;
}

kerf_status kerf_fixture_poll(kerf_fixture *fixture, kerf_error *err) {
    const uint64_t now = fixture->clock();
    fixture->expired = now > fixture->deadline;
    if (fixture->expired) return kerf_fail(err, KERF_E_CANCELLED, "the budget is spent");
    if (fixture->polled && now - fixture->polled < POLL_NS) return KERF_OK;
    fixture->polled = now;
    return kerf_progress(fixture->observer, "tuning", KERF_MIN(fixture->done, fixture->total), fixture->total, err);
}

static kerf_status reserve(kerf_fixture *fixture, kerf_error *err) {
    uint32_t most = 0, most_spans = 0;
    for (size_t i = 0; i < fixture->plan_count; i++) {
        const uint32_t rows = span_rows(fixture, fixture->plans[i]);
        const uint32_t spans = (uint32_t)kerf_div_up(fixture->plans[i]->max_rows, rows);
        most = KERF_MAX(most, spans * pages_of(fixture, rows));
        most_spans = KERF_MAX(most_spans, spans);
    }
    fixture->workspace.slots = fixture->planner.graph->state_count ? 1 + most_spans : 0;
    for (uint32_t group = 0; group < fixture->planner.graph->group_count; group++)
        fixture->workspace.pages[group] = pages_of(fixture, fixture->depth) + most;
    return fixture->device->ops->reserve(fixture->device, &fixture->workspace, fixture->planner.policy.kv_type, err);
}

/* A real prompt fills the shared pages, so that attention is checked and timed on real keys. */
static kerf_status fill_shared_pages(kerf_workload *w, uint32_t depth, kerf_picker picker, kerf_error *err) {
    kerf_fixture *fixture = w->fixture;
    kerf_step step;
    kerf_program *program = NULL;
    fixture->depth = 0;
    KERF_TRY(kerf_workload_step(&step, w, KERF_BODY, depth, 0, err));
    fixture->depth = depth;
    KERF_TRY(kerf_workload_compile(&program, w, KERF_BODY, picker, err));
    return run_whole(w, KERF_BODY, program, &step, err);
}

kerf_status kerf_fixture_start(kerf_fixture *fixture, kerf_picker picker, kerf_error *err) {
    if (fixture->started) return KERF_OK;
    KERF_TRY(kerf_device_load(fixture->device, fixture->planner.graph, fixture->observer, err));
    fixture->started = true;
    fixture->deadline = fixture->clock() + fixture->budget_ns;
    const uint32_t wanted = KERF_MIN(DEPTH, fixture->workspace.context / 2);
    const kerf_plan *prompt = kerf_fixture_plan(fixture, KERF_BODY, KERF_MODE_PREFILL, wanted);
    fixture->depth =
        KERF_MIN(wanted, prompt->max_rows) / fixture->device->page_positions * fixture->device->page_positions;
    KERF_TRY(reserve(fixture, err));
    if (fixture->depth == 0) return KERF_OK;
    kerf_workload w = kerf_workload_pair(fixture, prompt);
    const kerf_status status = fill_shared_pages(&w, fixture->depth, picker, err);
    kerf_arena_free(&w.arena);
    return status;
}
