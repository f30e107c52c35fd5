#include "tune/measure.h"

/* Up to this many rows a matmul waits on memory, so a second run in a row, from the cache, would mislead. */
enum { STREAMING_ROWS = 8, DECODE_SAMPLES = 5, OTHER_SAMPLES = 3 };

typedef struct {
    const kerf_tune_case *c;
    const kerf_sibling *sibling;
    kerf_picker others;
} forced_pick;

static kerf_status force(void *user, kerf_launch *launch, kerf_error *err) {
    const forced_pick *forced = user;
    if (!kerf_problem_equal(&launch->problem, &forced->c->problem))
        return forced->others.pick(forced->others.user, launch, err);
    launch->chosen = (kerf_choice){.pick = forced->sibling->pick, .kernel = forced->sibling->name};
    return KERF_OK;
}

static kerf_status add_case(kerf_measurement *m, const kerf_problem *problem, kerf_section section, uint32_t group,
                            kerf_error *err) {
    kerf_workload *w = m->workload;
    const kerf_device *device = w->fixture->device;
    kerf_tune_case *c = KERF_ARENA_NEW(&w->arena, kerf_tune_case, 1);
    if (!c) return kerf_fail_memory(err);
    m->cases[m->case_count++] = c;
    c->problem = *problem;
    c->section = section;
    c->first_group = c->last_group = group;
    c->comparison.count = (uint32_t)device->ops->siblings(device, problem, c->siblings);
    c->comparison.wanted = problem->rows == 1 ? DECODE_SAMPLES : OTHER_SAMPLES;
    for (uint32_t s = 0; s < c->comparison.count; s++) {
        if (c->siblings[s].is_reference) c->reference = s;
        forced_pick forced = {c, &c->siblings[s], kerf_dispatch_picker(m->dispatcher)};
        KERF_TRY(kerf_workload_compile(&c->programs[s], w, section, (kerf_picker){force, &forced}, err));
    }
    return KERF_OK;
}

static const kerf_group *group_at(const kerf_measurement *m, kerf_section section, uint32_t group) {
    return &m->workload->plans[section]->groups[group];
}

static bool has_problem(const kerf_group *group, const kerf_problem *problem) {
    for (uint32_t i = 0; i < group->rule->kernel_count; i++)
        if (kerf_problem_equal(&group->picks[i].problem, problem)) return true;
    return false;
}

/* Only groups that do the same work give samples that can be compared. */
static bool is_sampled_at(const kerf_measurement *m, const kerf_tune_case *c, kerf_section section, uint32_t index) {
    const kerf_group *first = group_at(m, c->section, c->first_group), *group = group_at(m, section, index);
    return c->section == section && group->rule == first->rule && group->bytes == first->bytes &&
           has_problem(group, &c->problem);
}

static kerf_status note_launch(kerf_measurement *m, const kerf_problem *problem, kerf_section section, uint32_t group,
                               kerf_reach reach, kerf_error *err) {
    for (size_t i = 0; i < m->case_count; i++) {
        kerf_tune_case *c = m->cases[i];
        if (!kerf_problem_equal(&c->problem, problem)) continue;
        if (is_sampled_at(m, c, section, group)) c->last_group = group;
        return KERF_OK;
    }
    if (kerf_dispatch_covers(m->dispatcher->table, problem, reach)) return KERF_OK;
    return add_case(m, problem, section, group, err);
}

kerf_status kerf_measurement_start(kerf_measurement *out, kerf_workload *w, kerf_dispatcher *dispatcher,
                                   kerf_reach reach, kerf_error *err) {
    *out = (kerf_measurement){.workload = w, .dispatcher = dispatcher};
    size_t launches = 0;
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        for (uint32_t g = 0; g < w->plans[section]->group_count; g++)
            launches += group_at(out, section, g)->rule->kernel_count;
    out->cases = KERF_ARENA_NEW(&w->arena, kerf_tune_case *, launches);
    if (!out->cases) return kerf_fail_memory(err);
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        for (uint32_t g = 0; g < w->plans[section]->group_count; g++) {
            const kerf_group *group = group_at(out, section, g);
            for (uint32_t i = 0; i < group->rule->kernel_count; i++)
                KERF_TRY(note_launch(out, &group->picks[i].problem, section, g, reach, err));
        }
    return kerf_pass_compile(&out->usual, w, kerf_dispatch_picker(dispatcher), err);
}

bool kerf_tune_case_is_decided(const kerf_tune_case *c) {
    uint32_t next = 0;
    return c->checked && !kerf_comparison_needs(&c->comparison, &next);
}

/* The baseline is the correct sibling with the lowest estimate. The reference is timed only if there is no other. */
static void choose_candidates(kerf_tune_case *c) {
    kerf_comparison *comparison = &c->comparison;
    bool has_baseline = false;
    for (uint32_t s = 0; s < comparison->count; s++) {
        comparison->candidates[s].is_excluded = c->siblings[s].is_reference || c->wrong >> s & 1;
        if (comparison->candidates[s].is_excluded) continue;
        if (!has_baseline || c->siblings[s].estimated_ns < c->siblings[comparison->baseline].estimated_ns)
            comparison->baseline = s;
        has_baseline = true;
    }
    if (!has_baseline) comparison->baseline = c->reference;
    comparison->candidates[comparison->baseline].is_excluded = false;
    c->checked = true;
}

/* Its time goes to the workload's group_ns. */
static kerf_status run_group(kerf_workload *w, const kerf_program *program, uint32_t group, kerf_error *err) {
    kerf_step step = w->steps[program->plan->section];
    step.group_ns = w->group_ns;
    KERF_TRY(kerf_fixture_poll(w->fixture, err));
    return kerf_workload_run_groups(w, program, &step, group, 1, err);
}

/* A group's inputs and outputs never overlap, so it can run any number of times. Sets `ran` if it did. */
static kerf_status take_samples(bool *ran, kerf_measurement *m, kerf_tune_case *c, uint32_t group, kerf_error *err) {
    const bool streams = group_at(m, c->section, group)->flops && c->problem.rows <= STREAMING_ROWS;
    if (!c->checked) {
        KERF_TRY(kerf_tune_case_check_outputs(c, m->workload, err));
        choose_candidates(c);
        *ran = false;
        if (streams) return KERF_OK;
    }
    uint32_t next = 0;
    if (!kerf_comparison_can_use(&c->comparison, &next)) return KERF_OK;
    *ran = true;
    do {
        KERF_TRY(run_group(m->workload, c->programs[next], group, err));
        kerf_candidate_add(&c->comparison.candidates[next], (double)m->workload->group_ns[group]);
    } while (!streams && group == c->last_group && kerf_comparison_needs(&c->comparison, &next));
    return KERF_OK;
}

static kerf_status visit_group(kerf_measurement *m, kerf_section section, uint32_t group, kerf_error *err) {
    const kerf_program *program = m->usual.programs[section];
    bool ran = false;
    for (size_t i = 0; i < m->case_count; i++) {
        kerf_tune_case *c = m->cases[i];
        if (is_sampled_at(m, c, section, group)) KERF_TRY(take_samples(&ran, m, c, group, err));
        /* The usual pick may have just been found wrong. */
        if (c->wrong && c->section == section && has_problem(group_at(m, section, group), &c->problem))
            program = c->programs[c->comparison.baseline];
    }
    return ran ? KERF_OK : run_group(m->workload, program, group, err);
}

static bool has_work_from(const kerf_measurement *m, kerf_section section, uint32_t group) {
    for (size_t i = m->case_count; i--;) {
        const kerf_tune_case *c = m->cases[i];
        const bool ahead = c->section > section || (c->section == section && c->last_group >= group);
        if (ahead && !kerf_tune_case_is_decided(c)) return true;
    }
    return false;
}

kerf_status kerf_measurement_run(kerf_measurement *m, kerf_error *err) {
    for (size_t i = 0; i < m->case_count; i++) KERF_TRY(kerf_tune_case_check_cache(m->cases[i], m->workload, err));
    while (has_work_from(m, KERF_BODY, 0))
        for (int section = 0; section < KERF_SECTION_COUNT; section++)
            for (uint32_t g = 0; g < m->workload->plans[section]->group_count && has_work_from(m, section, g); g++)
                KERF_TRY(visit_group(m, section, g, err));
    return KERF_OK;
}
