#include "tune/rig.h"

#include "device/relay.h"

enum { DEPTH = 128, MOST_SEQUENCES_WITH_STATE = 16, POLL_NS = 20000000, SHIFTS = 61 };

const kerf_plan *kerf_rig_plan(const kerf_rig *rig, kerf_section section, kerf_mode mode, uint32_t rows) {
    const kerf_plan *best = NULL;
    uint32_t least = UINT32_MAX;
    for (size_t i = 0; i < rig->plan_count; i++) {
        const kerf_plan *plan = rig->plans[i];
        const uint32_t distance = KERF_MAX(plan->max_rows, rows) - KERF_MIN(plan->max_rows, rows);
        if (plan->section != section || plan->mode != mode || distance >= least) continue;
        best = plan;
        least = distance;
    }
    return best;
}

kerf_bout kerf_bout_pair(kerf_rig *rig, const kerf_plan *plan) {
    kerf_bout bout = {.rig = rig};
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        bout.plans[section] = kerf_rig_plan(rig, section, plan->mode, plan->max_rows);
    return bout;
}

/* A slot is large, so a model with state gets longer sequences in place of many. */
static uint32_t span_rows(const kerf_rig *rig, const kerf_plan *plan) {
    const bool many = plan->mode == KERF_MODE_MULTI_SEQ || plan->mode == KERF_MODE_VERIFY_BATCH;
    const size_t spans = !many ? 1 : plan->graph->state_count ? MOST_SEQUENCES_WITH_STATE : plan->max_rows;
    return KERF_MIN((uint32_t)kerf_div_up(plan->max_rows, spans), rig->workspace.context - rig->depth);
}

static uint32_t pages_of(const kerf_rig *rig, uint32_t positions) {
    return (uint32_t)kerf_div_up(positions, rig->device->page_positions);
}

/* Every sequence starts from slot 0, which only the history writes, so a step can be run again with the same result. */
static kerf_span_slots slots_of(const kerf_bout *bout, uint32_t span, uint32_t rows) {
    const kerf_mode mode = bout->plans[KERF_BODY]->mode;
    const bool verifies = mode == KERF_MODE_VERIFY || mode == KERF_MODE_VERIFY_BATCH;
    return (kerf_span_slots){.target = span + (bout->rig->depth > 0), .carried = verifies && kerf_is_carried(rows)};
}

/* All spans but the last have one length. */
static bool make_runs(kerf_step *step, kerf_bout *bout) {
    kerf_run *runs = KERF_ARENA_NEW(&bout->arena, kerf_run, 2);
    step->runs = runs;
    for (const kerf_span *span = step->spans; runs && span < step->spans + step->span_count; span++) {
        if (!step->run_count || span->rows != runs[0].k)
            runs[step->run_count++] = (kerf_run){.k = span->rows, .carried = span->slots.carried};
        runs[step->run_count - 1].n++;
    }
    return runs != NULL;
}

/* The sequences share their first pages, and each writes pages of its own after them. */
static bool make_spans(kerf_step *step, kerf_bout *bout) {
    const kerf_rig *rig = bout->rig;
    const uint32_t rows = span_rows(rig, bout->plans[KERF_BODY]);
    const uint32_t shared = pages_of(rig, rig->depth), own = pages_of(rig, rows);
    step->span_count = (uint32_t)kerf_div_up(step->rows, rows);
    kerf_span *spans = KERF_ARENA_NEW(&bout->arena, kerf_span, step->span_count);
    step->spans = spans;
    for (uint32_t s = 0; spans && s < step->span_count; s++) {
        uint32_t *pages = KERF_ARENA_NEW(&bout->arena, uint32_t, shared + own);
        if (!pages) return false;
        for (uint32_t i = 0; i < shared + own; i++) pages[i] = i < shared ? i : i + s * own;
        spans[s] = (kerf_span){.rows = KERF_MIN(rows, step->rows - s * rows), .position = rig->depth};
        spans[s].slots = slots_of(bout, s, spans[s].rows);
        for (int group = 0; group < KERF_CACHE_GROUPS; group++) spans[s].pages[group] = pages;
    }
    return spans && (bout->plans[KERF_BODY]->mode != KERF_MODE_VERIFY_BATCH || make_runs(step, bout));
}

kerf_status kerf_bout_step(kerf_step *out, kerf_bout *bout, kerf_section section, uint32_t rows, uint32_t variant,
                           kerf_error *err) {
    *out = (kerf_step){.rows = rows};
    uint32_t *values = KERF_ARENA_NEW(&bout->arena, uint32_t, rows);
    if (!values) return kerf_fail_memory(err);
    if (section == KERF_EPILOGUE) {
        for (uint32_t i = 0; i < rows; i++) values[i] = i % bout->plans[KERF_BODY]->max_rows;
        out->gather = values;
        return KERF_OK;
    }
    for (uint32_t i = 0; i < rows; i++)
        values[i] = (uint32_t)((kerf_mix64(i) + variant) % bout->rig->planner.graph->vocabulary);
    out->tokens = (const int32_t *)values;
    return make_spans(out, bout) ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_bout_prepare(kerf_bout *bout, kerf_error *err) {
    uint32_t groups = 0;
    for (int section = 0; section < KERF_SECTION_COUNT; section++) {
        KERF_TRY(kerf_bout_step(&bout->steps[section], bout, section, bout->plans[section]->max_rows, 0, err));
        groups = KERF_MAX(groups, bout->plans[section]->group_count);
    }
    bout->group_ns = KERF_ARENA_NEW(&bout->arena, uint64_t, groups);
    return bout->group_ns ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_bout_compile(kerf_program **out, kerf_bout *bout, kerf_section section, kerf_picker picker,
                              kerf_error *err) {
    const kerf_plan *like = bout->plans[section];
    kerf_planner planner = bout->rig->planner;
    planner.picker = picker;
    planner.admits = like->admits;
    kerf_plan *plan = KERF_ARENA_NEW(&bout->arena, kerf_plan, 1);
    if (!plan) return kerf_fail_memory(err);
    KERF_TRY(kerf_plan_build(plan, &bout->arena, &planner, section, like->mode, like->min_rows, like->max_rows, err));
    return bout->rig->device->ops->compile(bout->rig->device, out, &bout->arena, plan, err);
}

/* Stands for the other devices of a split model. */
typedef struct {
    kerf_link link;
    kerf_bout *bout;
    const kerf_step *step;
} stand_in;

static kerf_status make_up_rows(kerf_bout *bout, kerf_error *err) {
    const size_t count = kerf_transfer_bytes(bout->plans[KERF_BODY]) / sizeof(float) + SHIFTS;
    bout->sent = KERF_ARENA_NEW(&bout->arena, float, 2 * count);
    if (!bout->sent) return kerf_fail_memory(err);
    bout->made_up = bout->sent + count;
    for (size_t i = 0; i < count; i++) bout->made_up[i] = (float)(kerf_mix64(i) >> 40) * 0x1p-23F - 1;
    return KERF_OK;
}

/* Other tokens get other rows, as they would from a real device. */
static kerf_status move_made_up(kerf_link *link, const kerf_leg *leg, uint32_t node, uint32_t rows, kerf_error *err) {
    kerf_bout *bout = ((stand_in *)link)->bout;
    const kerf_node *transfer = &leg->plan->graph->nodes[node];
    kerf_device *device = leg->device;
    if (!bout->made_up) KERF_TRY(make_up_rows(bout, err));
    if (transfer->op == KERF_OP_SEND)
        return device->ops->fetch(device, leg->program, transfer->inputs[0], rows, bout->sent, err);
    return device->ops->put(device, leg->program, node, rows,
                            bout->made_up + ((stand_in *)link)->step->tokens[0] % SHIFTS, err);
}

static kerf_status run_whole(kerf_bout *bout, kerf_section section, const kerf_program *program, const kerf_step *step,
                             kerf_error *err) {
    stand_in others = {{.move = move_made_up}, bout, step};
    kerf_leg leg = {bout->rig->device, bout->plans[section], program, 0};
    return kerf_relay_run(&leg, 1, &others.link, step, NULL, err);
}

kerf_status kerf_bout_run_groups(kerf_bout *bout, kerf_section section, const kerf_program *program,
                                 const kerf_step *step, uint32_t first, uint32_t count, kerf_error *err) {
    stand_in others = {{.move = move_made_up}, bout, step};
    const kerf_leg leg = {bout->rig->device, bout->plans[section], program, 0};
    for (uint32_t at = first, end = first; at < first + count; at = ++end) {
        while (end < first + count && !kerf_plan_is_transfer(leg.plan, end)) end++;
        if (end > at) KERF_TRY(leg.device->ops->run_groups(leg.device, program, step, at, end - at, err));
        if (end < first + count)
            KERF_TRY(move_made_up(&others.link, &leg, leg.plan->groups[end].nodes[0], step->rows, err));
    }
    return KERF_OK;
}

kerf_status kerf_pass_compile(kerf_pass *out, kerf_bout *bout, kerf_picker picker, kerf_error *err) {
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        KERF_TRY(kerf_bout_compile(&out->programs[section], bout, section, picker, err));
    return KERF_OK;
}

kerf_status kerf_pass_time(double *ns, kerf_bout *bout, const kerf_pass *pass, kerf_error *err) {
    kerf_rig *rig = bout->rig;
    KERF_TRY(kerf_rig_poll(rig, err));
    const uint64_t start = rig->clock();
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        KERF_TRY(run_whole(bout, section, pass->programs[section], &bout->steps[section], err));
    *ns = (double)(rig->clock() - start);
    return KERF_OK;
}

kerf_status kerf_rig_poll(kerf_rig *rig, kerf_error *err) {
    const uint64_t now = rig->clock();
    rig->expired = now > rig->deadline;
    if (rig->expired) return kerf_fail(err, KERF_E_CANCELLED, "the budget is spent");
    if (rig->polled && now - rig->polled < POLL_NS) return KERF_OK;
    rig->polled = now;
    return kerf_progress(rig->observer, "tuning", KERF_MIN(rig->done, rig->total), rig->total, err);
}

static kerf_status reserve(kerf_rig *rig, kerf_error *err) {
    uint32_t most = 0, most_spans = 0;
    for (size_t i = 0; i < rig->plan_count; i++) {
        const uint32_t rows = span_rows(rig, rig->plans[i]);
        const uint32_t spans = (uint32_t)kerf_div_up(rig->plans[i]->max_rows, rows);
        most = KERF_MAX(most, spans * pages_of(rig, rows));
        most_spans = KERF_MAX(most_spans, spans);
    }
    rig->workspace.slots = rig->planner.graph->state_count ? 1 + most_spans : 0;
    for (uint32_t group = 0; group < rig->planner.graph->group_count; group++)
        rig->workspace.pages[group] = pages_of(rig, rig->depth) + most;
    return rig->device->ops->reserve(rig->device, &rig->workspace, rig->planner.policy.kv_type, err);
}

/* A real prompt fills the shared pages, so that attention is checked and timed on real keys. */
static kerf_status write_history(kerf_bout *bout, uint32_t depth, kerf_picker picker, kerf_error *err) {
    kerf_rig *rig = bout->rig;
    kerf_step step;
    kerf_program *program = NULL;
    rig->depth = 0;
    KERF_TRY(kerf_bout_step(&step, bout, KERF_BODY, depth, 0, err));
    rig->depth = depth;
    KERF_TRY(kerf_bout_compile(&program, bout, KERF_BODY, picker, err));
    return run_whole(bout, KERF_BODY, program, &step, err);
}

kerf_status kerf_rig_start(kerf_rig *rig, kerf_picker picker, kerf_error *err) {
    if (rig->started) return KERF_OK;
    KERF_TRY(rig->device->ops->load(rig->device, rig->planner.graph, rig->observer, err));
    rig->started = true;
    rig->deadline = rig->clock() + rig->budget_ns;
    const uint32_t wanted = KERF_MIN(DEPTH, rig->workspace.context / 2);
    const kerf_plan *prompt = kerf_rig_plan(rig, KERF_BODY, KERF_MODE_PREFILL, wanted);
    rig->depth = KERF_MIN(wanted, prompt->max_rows) / rig->device->page_positions * rig->device->page_positions;
    KERF_TRY(reserve(rig, err));
    if (rig->depth == 0) return KERF_OK;
    kerf_bout bout = kerf_bout_pair(rig, prompt);
    const kerf_status status = write_history(&bout, rig->depth, picker, err);
    kerf_arena_free(&bout.arena);
    return status;
}
