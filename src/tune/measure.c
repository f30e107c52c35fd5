#include "tune/measure.h"

/* Up to this many rows a product waits on memory, so a second run in a row, from the cache, would mislead. */
enum { STREAMING_ROWS = 8, DECODE_SAMPLES = 5, OTHER_SAMPLES = 3 };

typedef struct {
    const kerf_tune_case *cell;
    const kerf_sibling *sibling;
    kerf_picker others;
} forcing;

static kerf_status force(void *user, kerf_launch *launch, kerf_error *err) {
    const forcing *forced = user;
    if (!kerf_problem_equal(&launch->problem, &forced->cell->problem))
        return forced->others.pick(forced->others.user, launch, err);
    launch->chosen = (kerf_choice){.pick = forced->sibling->pick, .kernel = forced->sibling->name};
    return KERF_OK;
}

static kerf_status add_cell(kerf_measurement *judge, const kerf_problem *problem, kerf_section section, uint32_t group,
                            kerf_error *err) {
    kerf_workload *workload = judge->workload;
    const kerf_device *device = workload->fixture->device;
    kerf_tune_case *cell = KERF_ARENA_NEW(&workload->arena, kerf_tune_case, 1);
    if (!cell) return kerf_fail_memory(err);
    judge->cells[judge->cell_count++] = cell;
    cell->problem = *problem;
    cell->section = section;
    cell->first_group = cell->last_group = group;
    cell->comparison.count = (uint32_t)device->ops->siblings(device, problem, cell->siblings);
    cell->comparison.wanted = problem->rows == 1 ? DECODE_SAMPLES : OTHER_SAMPLES;
    for (uint32_t s = 0; s < cell->comparison.count; s++) {
        if (cell->siblings[s].is_reference) cell->reference = s;
        forcing forced = {cell, &cell->siblings[s], kerf_dispatch_picker(judge->dispatcher)};
        KERF_TRY(kerf_workload_compile(&cell->programs[s], workload, section, (kerf_picker){force, &forced}, err));
    }
    return KERF_OK;
}

static const kerf_group *group_at(const kerf_measurement *judge, kerf_section section, uint32_t group) {
    return &judge->workload->plans[section]->groups[group];
}

static bool poses(const kerf_group *group, const kerf_problem *problem) {
    for (uint32_t i = 0; i < group->rule->kernel_count; i++)
        if (kerf_problem_equal(&group->picks[i].problem, problem)) return true;
    return false;
}

/* Only groups that do the same work give samples that can be compared. */
static bool is_sampled_at(const kerf_measurement *judge, const kerf_tune_case *cell, kerf_section section,
                          uint32_t index) {
    const kerf_group *first = group_at(judge, cell->section, cell->first_group),
                     *group = group_at(judge, section, index);
    return cell->section == section && group->rule == first->rule && group->bytes == first->bytes &&
           poses(group, &cell->problem);
}

static kerf_status note_launch(kerf_measurement *judge, const kerf_problem *problem, kerf_section section,
                               uint32_t group, kerf_reach reach, kerf_error *err) {
    for (size_t i = 0; i < judge->cell_count; i++) {
        kerf_tune_case *cell = judge->cells[i];
        if (!kerf_problem_equal(&cell->problem, problem)) continue;
        if (is_sampled_at(judge, cell, section, group)) cell->last_group = group;
        return KERF_OK;
    }
    if (kerf_dispatch_covers(judge->dispatcher->table, problem, reach)) return KERF_OK;
    return add_cell(judge, problem, section, group, err);
}

kerf_status kerf_measurement_start(kerf_measurement *out, kerf_workload *workload, kerf_dispatcher *dispatcher,
                                   kerf_reach reach, kerf_error *err) {
    *out = (kerf_measurement){.workload = workload, .dispatcher = dispatcher};
    size_t launches = 0;
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        for (uint32_t g = 0; g < workload->plans[section]->group_count; g++)
            launches += group_at(out, section, g)->rule->kernel_count;
    out->cells = KERF_ARENA_NEW(&workload->arena, kerf_tune_case *, launches);
    if (!out->cells) return kerf_fail_memory(err);
    for (int section = 0; section < KERF_SECTION_COUNT; section++)
        for (uint32_t g = 0; g < workload->plans[section]->group_count; g++) {
            const kerf_group *group = group_at(out, section, g);
            for (uint32_t i = 0; i < group->rule->kernel_count; i++)
                KERF_TRY(note_launch(out, &group->picks[i].problem, section, g, reach, err));
        }
    return kerf_pass_compile(&out->usual, workload, kerf_dispatch_picker(dispatcher), err);
}

bool kerf_tune_case_is_decided(const kerf_tune_case *cell) {
    uint32_t next = 0;
    return cell->checked && !kerf_comparison_needs(&cell->comparison, &next);
}

/* The favourite is the right sibling with the lowest estimate. The reference is timed only if there is no other. */
static void seat_candidates(kerf_tune_case *cell) {
    kerf_comparison *comparison = &cell->comparison;
    bool seated = false;
    for (uint32_t s = 0; s < comparison->count; s++) {
        comparison->candidates[s].barred = cell->siblings[s].is_reference || cell->wrong >> s & 1;
        if (comparison->candidates[s].barred) continue;
        if (!seated || cell->siblings[s].estimated_ns < cell->siblings[comparison->favourite].estimated_ns)
            comparison->favourite = s;
        seated = true;
    }
    if (!seated) comparison->favourite = cell->reference;
    comparison->candidates[comparison->favourite].barred = false;
    cell->checked = true;
}

static kerf_status run_group(uint64_t *ns, kerf_workload *workload, const kerf_program *program, kerf_section section,
                             uint32_t group, kerf_error *err) {
    kerf_step step = workload->steps[section];
    step.group_ns = workload->group_ns;
    KERF_TRY(kerf_fixture_poll(workload->fixture, err));
    KERF_TRY(kerf_workload_run_groups(workload, section, program, &step, group, 1, err));
    *ns = workload->group_ns[group];
    return KERF_OK;
}

static kerf_status sample(kerf_measurement *judge, kerf_tune_case *cell, uint32_t sibling, uint32_t group,
                          kerf_error *err) {
    uint64_t ns = 0;
    KERF_TRY(run_group(&ns, judge->workload, cell->programs[sibling], cell->section, group, err));
    kerf_candidate_add(&cell->comparison.candidates[sibling], (double)ns);
    return KERF_OK;
}

/* A group's inputs and outputs never overlap, so it can run any number of times. Sets `ran` if it did. */
static kerf_status take_samples(bool *ran, kerf_measurement *judge, kerf_tune_case *cell, uint32_t group,
                                kerf_error *err) {
    const bool streams = group_at(judge, cell->section, group)->flops && cell->problem.rows <= STREAMING_ROWS;
    if (!cell->checked) {
        KERF_TRY(kerf_tune_case_check_outputs(cell, judge->workload, err));
        seat_candidates(cell);
        *ran = false;
        if (streams) return KERF_OK;
    }
    uint32_t next = 0;
    if (!kerf_comparison_welcomes(&cell->comparison, &next)) return KERF_OK;
    *ran = true;
    do KERF_TRY(sample(judge, cell, next, group, err));
    while (!streams && group == cell->last_group && kerf_comparison_needs(&cell->comparison, &next));
    return KERF_OK;
}

static kerf_status visit_group(kerf_measurement *judge, kerf_section section, uint32_t group, kerf_error *err) {
    const kerf_program *program = judge->usual.programs[section];
    bool ran = false;
    for (size_t i = 0; i < judge->cell_count; i++) {
        kerf_tune_case *cell = judge->cells[i];
        if (is_sampled_at(judge, cell, section, group)) KERF_TRY(take_samples(&ran, judge, cell, group, err));
        /* The usual pick may have just been found wrong. */
        if (cell->wrong && cell->section == section && poses(group_at(judge, section, group), &cell->problem))
            program = cell->programs[cell->comparison.favourite];
    }
    uint64_t ns = 0;
    return ran ? KERF_OK : run_group(&ns, judge->workload, program, section, group, err);
}

static bool has_work_from(const kerf_measurement *judge, kerf_section section, uint32_t group) {
    for (size_t i = judge->cell_count; i--;) {
        const kerf_tune_case *cell = judge->cells[i];
        const bool ahead = cell->section > section || (cell->section == section && cell->last_group >= group);
        if (ahead && !kerf_tune_case_is_decided(cell)) return true;
    }
    return false;
}

kerf_status kerf_measurement_run(kerf_measurement *judge, kerf_error *err) {
    for (size_t i = 0; i < judge->cell_count; i++)
        KERF_TRY(kerf_tune_case_check_cache(judge->cells[i], judge->workload, err));
    while (has_work_from(judge, KERF_BODY, 0))
        for (int section = 0; section < KERF_SECTION_COUNT; section++)
            for (uint32_t g = 0; g < judge->workload->plans[section]->group_count && has_work_from(judge, section, g);
                 g++)
                KERF_TRY(visit_group(judge, section, g, err));
    return KERF_OK;
}
