/* What is the same for every backend, given its kerf_device_ops. */
#include "device/device.h"

size_t kerf_device_page_bytes(const kerf_device *device, const kerf_graph *graph, uint32_t group, kerf_dtype kv_type) {
    size_t bytes = 0;
    for (const kerf_cache *c = graph->caches; c < graph->caches + graph->cache_count; c++)
        bytes += c->group == group ? device->ops->cache_bytes(c, kv_type) : 0;
    return bytes;
}

size_t kerf_device_slot_bytes(const kerf_device *device, const kerf_graph *graph) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < graph->state_count; i++) bytes += device->ops->state_bytes(&graph->states[i]);
    return bytes;
}

kerf_status kerf_device_run(kerf_device *device, const kerf_program *program, const kerf_step *step,
                            kerf_group_range range, kerf_error *err) {
    KERF_TRY(device->ops->submit(device, program, step, range, err));
    return device->ops->wait ? device->ops->wait(device, step, err) : KERF_OK;
}

static kerf_status pick_by_estimate(void *user, kerf_launch *launch, kerf_error *err) {
    const kerf_device *device = user;
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    const size_t count = device->ops->siblings(device, &launch->problem, siblings);
    if (!count)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the %s backend has no kernel '%s' for %s",
                         kerf_backend_name(device->identity.backend), launch->problem.op,
                         kerf_dtypes[launch->problem.dtype].name);
    launch->chosen = launch->runner_up = (kerf_choice){.pick.kernel_source = ""};
    for (const kerf_sibling *s = siblings; s < siblings + count; s++) {
        const kerf_choice choice = {s->pick, s->name, s->estimated_ns, false};
        if (!launch->chosen.kernel || choice.ns < launch->chosen.ns)
            launch->runner_up = launch->chosen, launch->chosen = choice;
        else if (!launch->runner_up.kernel || choice.ns < launch->runner_up.ns)
            launch->runner_up = choice;
    }
    return KERF_OK;
}

kerf_picker kerf_estimating_picker(kerf_device *device) { return (kerf_picker){pick_by_estimate, device}; }
