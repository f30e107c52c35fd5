#include "device/pipeline.h"

#include <stdlib.h>

#include "base/os/clock.h"

static const kerf_node *first_node(const kerf_plan *plan, uint32_t group) {
    return kerf_group_node(plan, &plan->groups[group], 0);
}

size_t kerf_transfer_bytes(const kerf_plan *plan) {
    uint32_t width = 0;
    for (uint32_t g = 0; g < plan->group_count; g++) {
        const kerf_node *node = first_node(plan, g);
        if (kerf_node_is_step_input(node) || node->is_partial) continue;
        if (node->op == KERF_OP_SEND) node = &plan->graph->nodes[node->inputs[0]]; /* a send has no width of its own */
        if (kerf_plan_is_transfer(plan, g)) width = KERF_MAX(width, node->width);
    }
    return kerf_wire_stride(width) * plan->max_rows;
}

kerf_status kerf_pipeline_copy(const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows, void *host,
                               kerf_error *err) {
    const kerf_node *transfer = &stage->plan->graph->nodes[node];
    kerf_device *device = stage->device;
    if (transfer->op != KERF_OP_SEND) return device->ops->put(device, stage->program, node, rows, host, err);
    return device->ops->fetch(device, stage->program, transfer->inputs[0], rows, host, err);
}

typedef struct {
    kerf_link link;
    kerf_device *owner; /* of `rows`; NULL if they are from malloc */
    void *rows;         /* of the last send */
} local_link;

static kerf_status move_locally(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                                kerf_error *err) {
    return kerf_pipeline_copy(stage, node, rows, ((local_link *)link)->rows, err);
}

static void close_local(kerf_link *link) {
    local_link *local = (local_link *)link;
    if (local->owner)
        local->owner->ops->free_host(local->owner, local->rows);
    else
        free(local->rows);
    free(local);
}

kerf_status kerf_local_link_open(kerf_link **out, kerf_device *device, size_t bytes, kerf_error *err) {
    local_link *local = calloc(1, sizeof *local);
    if (!local) return kerf_fail_memory(err);
    local->link = (kerf_link){move_locally, .close = close_local};
    local->owner = device->ops->allocate_host ? device : NULL;
    if (!local->owner) local->rows = malloc(bytes);
    kerf_status status = local->owner ? device->ops->allocate_host(device, &local->rows, bytes, err) : KERF_OK;
    if (status == KERF_OK && !local->rows) status = kerf_fail_memory(err);
    if (status == KERF_OK)
        *out = &local->link;
    else
        free(local);
    return status;
}

typedef struct {
    kerf_link *link;
    const kerf_step *step;
    const kerf_tracer *tracer;
} pipeline;

static uint64_t trace_clock(const pipeline *p) { return p->step->group_ns ? kerf_now_ns() : 0; }

static void trace(const pipeline *p, const kerf_pipeline_stage *stage, uint32_t first, uint64_t start_ns) {
    if (!p->step->group_ns || stage->next == first) return;
    const kerf_timed_groups timed = {stage->plan,         p->step->rows, first,
                                     stage->next - first, start_ns,      p->step->group_ns + first};
    p->tracer->ran(p->tracer->user, &timed);
}

void kerf_pipeline_advance(kerf_pipeline_stage *stage) {
    while (stage->next < stage->plan->group_count && !kerf_plan_is_transfer(stage->plan, stage->next)) stage->next++;
}

kerf_status kerf_pipeline_end(const kerf_pipeline_stage *stage, const kerf_step *step, kerf_error *err) {
    if (stage->plan->section != KERF_EPILOGUE || step->never_waits || !stage->device->ops->wait) return KERF_OK;
    return stage->device->ops->wait(stage->device, step, err);
}

static kerf_status run_to_transfer(const pipeline *p, kerf_pipeline_stage *stage, kerf_error *err) {
    const kerf_plan *plan = stage->plan;
    const uint32_t first = stage->next;
    const uint64_t start_ns = trace_clock(p);
    if (plan->transfers == 0) stage->next = plan->group_count;
    kerf_pipeline_advance(stage);
    const kerf_group_range range = {.first = first, .count = stage->next - first};
    if (range.count > 0 || (first == 0 && plan->transfers > 0))
        KERF_TRY(stage->device->ops->submit(stage->device, stage->program, p->step, range, err));
    if (range.count > 0 && stage->next == plan->group_count) KERF_TRY(kerf_pipeline_end(stage, p->step, err));
    trace(p, stage, first, start_ns);
    return KERF_OK;
}

static kerf_status move(const pipeline *p, const kerf_pipeline_stage *stage, uint32_t index, kerf_error *err) {
    const kerf_node *node = &stage->plan->graph->nodes[index];
    const kerf_step_inputs *inputs = p->step->inputs;
    if (!kerf_node_is_step_input(node))
        return p->link ? p->link->move(p->link, stage, index, p->step->rows, err)
                       : kerf_fail(err, KERF_E_ARGUMENT, "the plan has a transfer, but the step has no link");
    const void *rows = NULL;
    KERF_TRY(inputs->rows(&rows, inputs->user, node, err));
    return stage->device->ops->put(stage->device, stage->program, index, p->step->rows, rows, err);
}

static kerf_status transfer(const pipeline *p, kerf_pipeline_stage *stage, kerf_error *err) {
    const uint64_t start_ns = trace_clock(p);
    const uint32_t group = stage->next++;
    KERF_TRY(move(p, stage, stage->plan->groups[group].nodes[0], err));
    stage->device->copies += stage->plan->groups[group].copies;
    if (p->step->group_ns) p->step->group_ns[group] = kerf_now_ns() - start_ns;
    trace(p, stage, group, start_ns);
    return KERF_OK;
}

/* Transfers go by their numbers, and a send before its receive. */
static uint32_t turn_of(const kerf_pipeline_stage *stage) {
    const kerf_node *node = first_node(stage->plan, stage->next);
    return 2 * node->params.transfer + (node->op == KERF_OP_RECEIVE);
}

kerf_pipeline_stage *kerf_pipeline_next(kerf_pipeline_stage *stages, uint32_t count) {
    kerf_pipeline_stage *next = NULL;
    for (kerf_pipeline_stage *stage = stages; stage < stages + count; stage++)
        if (stage->next < stage->plan->group_count && (!next || turn_of(stage) < turn_of(next))) next = stage;
    return next;
}

kerf_status kerf_pipeline_run(kerf_pipeline_stage *stages, uint32_t count, kerf_link *link, const kerf_step *step,
                              const kerf_tracer *tracer, kerf_error *err) {
    if (link && link->run) return link->run(link, stages, count, step, tracer, err);
    const pipeline p = {link, step, tracer};
    for (uint32_t i = 0; i < count; i++) KERF_TRY(run_to_transfer(&p, &stages[i], err));
    for (kerf_pipeline_stage *stage = kerf_pipeline_next(stages, count); stage;
         stage = kerf_pipeline_next(stages, count)) {
        KERF_TRY(transfer(&p, stage, err));
        KERF_TRY(run_to_transfer(&p, stage, err));
    }
    return KERF_OK;
}
