#include "device/relay.h"

#include <stdlib.h>

#include "base/os/clock.h"

static const kerf_node *first_node(const kerf_plan *plan, uint32_t group) {
    return &plan->graph->nodes[plan->groups[group].nodes[0]];
}

/* A send is as wide as what it reads. */
static size_t transfer_stride(const kerf_graph *graph, const kerf_node *node) {
    return kerf_wire_stride(node->width ? node->width : graph->nodes[node->inputs[0]].width);
}

size_t kerf_transfer_bytes(const kerf_plan *plan) {
    size_t stride = 0;
    for (uint32_t g = 0; g < plan->group_count; g++)
        if (kerf_plan_is_transfer(plan, g))
            stride = KERF_MAX(stride, transfer_stride(plan->graph, first_node(plan, g)));
    return stride * plan->max_rows;
}

typedef struct {
    kerf_link link;
    kerf_device *lender; /* of `rows`; NULL if they are from malloc */
    void *rows;          /* of the last send */
} local_link;

static kerf_status move_locally(kerf_link *link, const kerf_leg *leg, uint32_t node, uint32_t rows, kerf_error *err) {
    const kerf_node *transfer = &leg->plan->graph->nodes[node];
    void *held = ((local_link *)link)->rows;
    if (transfer->op == KERF_OP_RECEIVE) return leg->device->ops->put(leg->device, leg->program, node, rows, held, err);
    return leg->device->ops->fetch(leg->device, leg->program, transfer->inputs[0], rows, held, err);
}

static void close_local(kerf_link *link) {
    local_link *local = (local_link *)link;
    if (local->lender)
        local->lender->ops->free_host(local->lender, local->rows);
    else
        free(local->rows);
    free(local);
}

kerf_status kerf_local_link_open(kerf_link **out, kerf_device *device, size_t bytes, kerf_error *err) {
    local_link *local = calloc(1, sizeof *local);
    if (!local) return kerf_fail_memory(err);
    local->link = (kerf_link){move_locally, close_local};
    local->lender = device->ops->allocate_host ? device : NULL;
    if (!local->lender) local->rows = malloc(bytes);
    kerf_status status = local->lender ? device->ops->allocate_host(device, &local->rows, bytes, err) : KERF_OK;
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
} relay;

static uint64_t trace_clock(const relay *r) { return r->step->group_ns ? kerf_now_ns() : 0; }

static void trace(const relay *r, const kerf_leg *leg, uint32_t first, uint64_t start_ns) {
    if (!r->step->group_ns || leg->next == first) return;
    const kerf_stretch stretch = {leg->plan,         r->step->rows, first,
                                  leg->next - first, start_ns,      r->step->group_ns + first};
    r->tracer->ran(r->tracer->user, &stretch);
}

void kerf_leg_advance(kerf_leg *leg) {
    while (leg->next < leg->plan->group_count && !kerf_plan_is_transfer(leg->plan, leg->next)) leg->next++;
}

static kerf_status run_to_transfer(const relay *r, kerf_leg *leg, kerf_error *err) {
    const kerf_plan *plan = leg->plan;
    const kerf_device_ops *ops = leg->device->ops;
    const uint32_t first = leg->next;
    const uint64_t start_ns = trace_clock(r);
    if (plan->transfers == 0) {
        leg->next = plan->group_count;
        if (leg->next > 0) KERF_TRY(ops->run(leg->device, leg->program, r->step, err));
    } else {
        kerf_leg_advance(leg);
        if (first == 0 || leg->next > first)
            KERF_TRY(ops->run_stretch(leg->device, leg->program, r->step, first, leg->next - first, err));
    }
    trace(r, leg, first, start_ns);
    return KERF_OK;
}

static kerf_status transfer(const relay *r, kerf_leg *leg, kerf_error *err) {
    const uint64_t start_ns = trace_clock(r);
    const uint32_t group = leg->next++;
    KERF_TRY(r->link->move(r->link, leg, leg->plan->groups[group].nodes[0], r->step->rows, err));
    leg->device->copies += leg->plan->groups[group].copies;
    if (r->step->group_ns) r->step->group_ns[group] = kerf_now_ns() - start_ns;
    trace(r, leg, group, start_ns);
    return KERF_OK;
}

static double turn_of(const kerf_leg *leg) {
    const kerf_node *node = first_node(leg->plan, leg->next);
    return 2 * node->params[KERF_PARAM_TRANSFER] + (node->op == KERF_OP_RECEIVE);
}

kerf_leg *kerf_relay_next(kerf_leg *legs, uint32_t count) {
    kerf_leg *next = NULL;
    for (kerf_leg *leg = legs; leg < legs + count; leg++)
        if (leg->next < leg->plan->group_count && (!next || turn_of(leg) < turn_of(next))) next = leg;
    return next;
}

kerf_status kerf_relay_run(kerf_leg *legs, uint32_t count, kerf_link *link, const kerf_step *step,
                           const kerf_tracer *tracer, kerf_error *err) {
    const relay r = {link, step, tracer};
    for (uint32_t i = 0; i < count; i++) KERF_TRY(run_to_transfer(&r, &legs[i], err));
    for (kerf_leg *leg = kerf_relay_next(legs, count); leg; leg = kerf_relay_next(legs, count)) {
        KERF_TRY(transfer(&r, leg, err));
        KERF_TRY(run_to_transfer(&r, leg, err));
    }
    return KERF_OK;
}
