/* The link among devices that do their all_gathers themselves. Each is given its whole plan at once.

   A device that stands at an all_gather waits for the others, and a driver may block a call until that device goes on.
   So each device's work is submitted on a thread of its own, after all have made whatever the step needs. */
#include <stdlib.h>

#include "base/os/clock.h"
#include "base/os/host.h"
#include "device/gather.h"

typedef struct {
    const kerf_pipeline_stage *stage;
    kerf_step step;
    uint64_t *group_ns;
    kerf_error error;
} member;

typedef struct {
    kerf_link link;
    kerf_thread_pool *pool;
    kerf_arena arena;
    member *members;
} joined_link;

static void submit(const void *argument, uint32_t item, uint32_t thread) {
    (void)thread;
    member *m = &((const joined_link *)argument)->members[item];
    const kerf_group_range all = {.count = m->stage->plan->group_count};
    m->error.status = m->stage->device->ops->submit(m->stage->device, m->stage->program, &m->step, all, &m->error);
}

static kerf_status run(kerf_link *link, const kerf_pipeline_stage *stages, uint32_t count, const kerf_step *step,
                       const kerf_tracer *tracer, kerf_error *err) {
    joined_link *self = (joined_link *)link;
    for (uint32_t i = 0; i < count; i++) {
        member *m = &self->members[i];
        m->stage = &stages[i], m->step = *step;
        if (step->group_ns) m->step.group_ns = m->group_ns;
        KERF_TRY(stages[i].device->ops->prepare(stages[i].device, stages[i].program, &m->step, err));
    }
    const uint64_t start_ns = kerf_now_ns();
    kerf_thread_pool_run(self->pool, &(kerf_phase){submit, self, .items = count}, 1, NULL);
    for (const member *m = self->members; m < self->members + count; m++) {
        const kerf_plan *plan = m->stage->plan;
        if (m->error.status != KERF_OK) return kerf_fail_again(err, &m->error);
        if (step->group_ns)
            tracer->ran(tracer->user,
                        &(kerf_timed_groups){plan, step->rows, 0, plan->group_count, start_ns, m->group_ns});
    }
    return kerf_pipeline_end(stages, step, err);
}

static void close_link(kerf_link *link) {
    joined_link *self = (joined_link *)link;
    kerf_thread_pool_close(self->pool);
    kerf_arena_free(&self->arena);
    free(self);
}

bool kerf_devices_can_join(kerf_device *const *devices, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (!devices[i]->ops->join || devices[i]->ops->join != devices[0]->ops->join) return false;
    return count <= KERF_JOIN_LIMIT;
}

static kerf_status start(joined_link *self, kerf_device *const *devices, uint32_t count, kerf_error *err) {
    self->members = KERF_ARENA_NEW(&self->arena, member, count);
    if (!self->members) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < count; i++) {
        self->members[i].group_ns = KERF_ARENA_NEW(&self->arena, uint64_t, kerf_graph_node_count(devices[i]->graph));
        if (!self->members[i].group_ns) return kerf_fail_memory(err);
    }
    return kerf_thread_pool_open(&self->pool, count, kerf_host_limits_of("", NULL).cpus <= count, err);
}

kerf_status kerf_joined_link_open(kerf_link **out, kerf_device *const *devices, const kerf_shard_spec *specs,
                                  kerf_shares shares, kerf_error *err) {
    KERF_TRY(devices[0]->ops->join(devices, specs, shares, err));
    joined_link *self = calloc(1, sizeof *self);
    if (!self) return kerf_fail_memory(err);
    self->link = (kerf_link){.close = close_link, .run = run};
    const kerf_status status = start(self, devices, shares.count, err);
    if (status == KERF_OK)
        *out = &self->link;
    else
        close_link(&self->link);
    return status;
}
