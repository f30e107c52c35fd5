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
