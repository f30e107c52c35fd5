/* Checks siblings against the reference. That is slow scalar code, so it runs on a few rows. On the other rows the
   siblings must agree with each other, and only if they do not is it run on all. */
#include <math.h>
#include <xxhash.h>

#include "tune/measure.h"

/* A sibling that may round otherwise is still wrong past this error. */
#define ERROR_LIMIT 0.25

enum { FEW_ROWS = 8, REFERENCE_OPERATIONS = 1 << 26 };

typedef struct {
    kerf_workload *w;
    const kerf_plan *plan;
    uint32_t group; /* whose outputs are read */
    bool runs_earlier_groups;
    uint32_t few_rows;
    size_t few_values;
    float *row, *expected, *actual; /* the last two hold all outputs of the few rows */
} check;

typedef struct {
    uint64_t few, all; /* hashes of the first rows, and of all */
    bool finite;
} outcome;

static kerf_status start_check(check *p, kerf_error *err) {
    const kerf_group *group = &p->plan->groups[p->group];
    size_t width = 0;
    for (uint32_t i = 0; i < group->node_count; i++)
        if (group->flow[i].is_stored) width += kerf_group_node(p->plan, group, i)->width;
    p->few_values = width * p->few_rows;
    p->row = KERF_ARENA_NEW(&p->w->arena, float, width + 2 * p->few_values);
    if (!p->row) return kerf_fail_memory(err);
    p->expected = p->row + width;
    p->actual = p->expected + p->few_values;
    return KERF_OK;
}

static outcome read_outputs(const check *p, const kerf_program *program, uint32_t rows, float *kept) {
    kerf_device *device = p->w->fixture->device;
    const kerf_group *group = &p->plan->groups[p->group];
    const kerf_arithmetic *arithmetic = &device->target.arithmetic;
    outcome result = {.finite = true};
    for (uint32_t row = 0; row < rows; row++) {
        for (uint32_t i = 0; i < group->node_count; i++) {
            if (!group->flow[i].is_stored) continue;
            const kerf_node *node = &p->plan->graph->nodes[group->nodes[i]];
            const void *bytes = device->ops->read(device, program, group->nodes[i], row);
            float *values = row < p->few_rows ? kept : p->row;
            arithmetic->widen(values, bytes, node->format, node->width);
            for (uint32_t j = 0; j < node->width; j++) result.finite &= isfinite(values[j]) != 0;
            /* A quantized row holds sums that its values do not show; any other may end in padding. */
            const bool is_q8 = node->format == KERF_FORMAT_Q8;
            const size_t size = is_q8 ? arithmetic->row_bytes(node->format, node->width) : node->width * sizeof *values;
            result.all = XXH3_64bits_withSeed(is_q8 ? bytes : values, size, result.all);
            if (row < p->few_rows) kept += node->width;
        }
        if (row < p->few_rows) result.few = result.all;
    }
    return result;
}

static kerf_status observe(outcome *out, const check *p, const kerf_program *program, const kerf_step *step,
                           float *kept, kerf_error *err) {
    kerf_device *device = p->w->fixture->device;
    const kerf_group *group = &p->plan->groups[p->group];
    KERF_TRY(kerf_fixture_poll(p->w->fixture, err));
    if (p->runs_earlier_groups) KERF_TRY(kerf_workload_run_groups(p->w, program, step, 0, p->group, err));
    for (uint32_t i = 0; i < group->node_count; i++)
        if (group->flow[i].is_stored) device->ops->poison(device, program, group->nodes[i], step->rows);
    KERF_TRY(kerf_device_run(device, program, step, kerf_isolated_groups(p->group, 1), err));
    *out = read_outputs(p, program, step->rows, kept);
    return KERF_OK;
}

/* The largest difference, against the largest of the reference's values. */
static double relative_error(const check *p) {
    double difference = 0, largest = 0;
    for (size_t i = 0; i < p->few_values; i++) {
        difference = KERF_MAX(fabs((double)p->actual[i] - p->expected[i]), difference);
        largest = KERF_MAX(fabs((double)p->expected[i]), largest);
    }
    return difference == 0 ? 0 : fmin(difference / largest, 1);
}

static bool must_match(const kerf_tune_case *c, uint32_t sibling) {
    return sibling != c->reference && !c->siblings[sibling].differs && !(c->wrong >> sibling & 1);
}

static bool all_agree(const kerf_tune_case *c, const outcome *outcomes) {
    const outcome *first = NULL;
    for (uint32_t s = 0; s < c->comparison.count; s++) {
        if (!must_match(c, s)) continue;
        if (!first) first = &outcomes[s];
        if (!outcomes[s].finite || outcomes[s].all != first->all) return false;
    }
    return true;
}

kerf_status kerf_tune_case_check_outputs(kerf_tune_case *c, kerf_workload *w, kerf_error *err) {
    if (c->comparison.count == 1) return KERF_OK;
    const kerf_step *step = &w->steps[c->section];
    check p = {w, w->plans[c->section], .group = c->first_group};
    const uint64_t affordable = REFERENCE_OPERATIONS / (p.plan->groups[p.group].flops / step->rows + 1);
    p.few_rows = (uint32_t)KERF_MIN(KERF_MAX(affordable, 1), KERF_MIN(step->rows, FEW_ROWS));
    kerf_step few;
    outcome expected, outcomes[KERF_SIBLING_LIMIT];
    KERF_TRY(start_check(&p, err));
    KERF_TRY(kerf_workload_step(&few, w, c->section, p.few_rows, 0, err));
    KERF_TRY(observe(&expected, &p, c->programs[c->reference], &few, p.expected, err));
    if (!expected.finite)
        return kerf_fail(err, KERF_E_NUMERIC, "'%s' gives values that are not finite, so its kernels cannot be checked",
                         p.plan->graph->nodes[p.plan->groups[p.group].nodes[0]].id);
    for (uint32_t s = 0; s < c->comparison.count; s++) {
        if (s == c->reference) continue;
        KERF_TRY(observe(&outcomes[s], &p, c->programs[s], step, p.actual, err));
        c->errors[s] = relative_error(&p);
        const bool close = outcomes[s].finite && c->errors[s] <= ERROR_LIMIT;
        if (c->siblings[s].differs ? !close : outcomes[s].few != expected.few) c->wrong |= 1U << s;
    }
    if (all_agree(c, outcomes)) return KERF_OK;
    KERF_TRY(observe(&expected, &p, c->programs[c->reference], step, p.expected, err));
    for (uint32_t s = 0; s < c->comparison.count; s++)
        if (must_match(c, s) && outcomes[s].all != expected.all) c->wrong |= 1U << s;
    return KERF_OK;
}

static bool reads_node(const kerf_plan *plan, uint32_t group, uint32_t value) {
    for (uint32_t i = 0; i < plan->groups[group].node_count; i++) {
        const kerf_node *node = &plan->graph->nodes[plan->groups[group].nodes[i]];
        for (uint32_t j = 0; j < node->input_count; j++)
            if (node->inputs[j] == value) return true;
    }
    return false;
}

/* Recurrent state is read by the group that writes it, a step later. */
static bool find_cache_reader(uint32_t *out, const kerf_plan *plan, uint32_t writer) {
    *out = writer;
    for (uint32_t i = 0; i < plan->groups[writer].node_count; i++) {
        const uint32_t node = plan->groups[writer].nodes[i];
        const kerf_op op = plan->graph->nodes[node].op;
        if (kerf_op_has_state(op)) return true;
        if (!kerf_op_is(op, KERF_CLASS_CACHE_WRITE)) continue;
        for (*out = writer; *out < plan->group_count; ++*out)
            if (reads_node(plan, *out, node)) return true;
    }
    return false;
}

/* Two sets of tokens go through the same pages, so a sibling that writes nothing cannot find both in place. */
static kerf_status observe_twice(uint64_t *hash, const check *p, const kerf_program *program, const kerf_step steps[2],
                                 kerf_error *err) {
    *hash = 0;
    for (int i = 0; i < 2; i++) {
        outcome seen;
        KERF_TRY(observe(&seen, p, program, &steps[i], p->actual, err));
        *hash = kerf_mix64(*hash ^ seen.all);
    }
    return KERF_OK;
}

/* Makes a step start from the state that one like it has left, which position 0 would not read. */
static bool continue_state(kerf_step *step, kerf_arena *arena) {
    kerf_span *spans = KERF_ARENA_NEW(arena, kerf_span, step->span_count);
    for (uint32_t i = 0; spans && i < step->span_count; i++) {
        spans[i] = step->spans[i];
        spans[i].position = KERF_MAX(spans[i].position, 1);
        spans[i].slots.source = spans[i].slots.target;
        spans[i].slots.replay = spans[i].slots.carried ? spans[i].rows - 1 : 0;
    }
    step->spans = spans;
    return spans != NULL;
}

kerf_status kerf_tune_case_check_cache(kerf_tune_case *c, kerf_workload *w, kerf_error *err) {
    check p = {w, w->plans[c->section], .runs_earlier_groups = true,
               .few_rows = KERF_MIN(w->steps[c->section].rows, FEW_ROWS)};
    if (c->comparison.count == 1 || !find_cache_reader(&p.group, p.plan, c->first_group)) return KERF_OK;
    KERF_TRY(start_check(&p, err));
    kerf_step steps[2];
    for (uint32_t i = 0; i < 2; i++) KERF_TRY(kerf_workload_step(&steps[i], w, c->section, p.few_rows, i, err));
    if (p.plan->graph->state_count && !continue_state(&steps[1], &w->arena)) return kerf_fail_memory(err);
    uint64_t expected = 0, actual = 0;
    KERF_TRY(observe_twice(&expected, &p, c->programs[c->reference], steps, err));
    for (uint32_t s = 0; s < c->comparison.count; s++) {
        if (!must_match(c, s)) continue;
        KERF_TRY(observe_twice(&actual, &p, c->programs[s], steps, err));
        if (actual != expected) c->wrong |= 1U << s;
    }
    return KERF_OK;
}
