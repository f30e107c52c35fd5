/* Streamed weights stay in the host's memory, and pass through one buffer on the card in each step that reads them.
   Each has a fixed place there, so that launches can be recorded. Its copy is queued as soon as the groups that read
   the place before it are, and runs beside the groups in between. */
#include <stdlib.h>

#include "device/gpu/gpu.h"

/* A weight's index among the streamed ones. It is past their count if the weight is on the card. */
static uint32_t streamed_index(const kerf_gpu *gpu, uint32_t weight) { return weight - gpu->device.streamed.first; }

/* The streamed weights of a plan's group, in turn. */
typedef struct {
    const kerf_plan *plan;
    uint32_t group, passed;
    const kerf_streamed_weight *weight;
    uint32_t index;
} reader;

static bool next_weight(reader *r, const kerf_gpu *gpu) {
    const kerf_group *group = &r->plan->groups[r->group];
    for (; r->passed < group->node_count * KERF_NODE_WEIGHTS; r->passed++) {
        const kerf_node *node = kerf_group_node(r->plan, group, r->passed / KERF_NODE_WEIGHTS);
        if (r->passed % KERF_NODE_WEIGHTS >= node->weight_count) continue;
        r->index = streamed_index(gpu, node->weights[r->passed % KERF_NODE_WEIGHTS]);
        if (r->index >= gpu->device.streamed.count) continue;
        r->weight = &gpu->device.streamed.items[r->index];
        r->passed++;
        return true;
    }
    return false;
}

static bool streams(const kerf_gpu *gpu, const kerf_plan *plan, uint32_t group) {
    return next_weight(&(reader){plan, .group = group}, gpu);
}

bool kerf_gpu_plan_streams(const kerf_gpu *gpu, const kerf_plan *plan) {
    for (uint32_t g = 0; g < plan->group_count && gpu->device.streamed.count; g++)
        if (streams(gpu, plan, g)) return true;
    return false;
}

static bool share_bytes(const kerf_streamed_weight *a, const kerf_streamed_weight *b) {
    return a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

/* Whether the group's weights would overwrite any that a group from `first` up to it reads. */
static bool must_wait(const kerf_gpu *gpu, const kerf_plan *plan, uint32_t first, uint32_t group) {
    for (reader own = {plan, .group = group}; next_weight(&own, gpu);)
        for (uint32_t g = first; g < group; g++)
            for (reader other = {plan, .group = g}; next_weight(&other, gpu);)
                if (share_bytes(own.weight, other.weight)) return true;
    return false;
}

static kerf_status copy_group(kerf_gpu *gpu, const kerf_plan *plan, uint32_t group, kerf_error *err) {
    kerf_gpu_streaming *s = &gpu->streaming;
    for (reader r = {plan, .group = group}; next_weight(&r, gpu);) {
        const kerf_gpu_address to = s->buffer.address + r.weight->offset;
        const uint8_t *from = s->host + r.weight->host_offset;
        if (gpu->ops->upload_beside)
            KERF_TRY(gpu->ops->upload_beside(gpu, &s->marks[r.index], to, from, r.weight->bytes, err));
        else
            KERF_TRY(gpu->ops->upload(gpu, to, from, r.weight->bytes, err));
        gpu->device.streamed_bytes += r.weight->bytes;
    }
    return KERF_OK;
}

kerf_status kerf_gpu_stream_ahead(kerf_gpu *gpu, const kerf_plan *plan, uint32_t group, kerf_error *err) {
    uint32_t *next = &gpu->streaming.next_group;
    for (; *next < plan->group_count && !must_wait(gpu, plan, group, *next); ++*next)
        KERF_TRY(copy_group(gpu, plan, *next, err));
    return KERF_OK;
}

kerf_status kerf_gpu_await_streamed(kerf_group_range *range, kerf_gpu *gpu, const kerf_plan *plan, kerf_error *err) {
    uint32_t count = 0;
    while (count < range->count && !streams(gpu, plan, range->first + count)) count++;
    range->count = KERF_MAX(count, 1);
    for (reader r = {plan, .group = range->first}; next_weight(&r, gpu);) {
        for (reader other = r; next_weight(&other, gpu);)
            if (other.index != r.index && share_bytes(r.weight, other.weight))
                return kerf_fail(err, KERF_E_UNSUPPORTED, "rule '%s' joins the matrices of two streamed layers",
                                 plan->groups[range->first].rule->id);
        if (gpu->ops->upload_beside) KERF_TRY(gpu->ops->await_mark(gpu, gpu->streaming.marks[r.index], err));
    }
    return KERF_OK;
}

/* A system may refuse to pin so much memory. Copies from any other are only slower. */
kerf_status kerf_gpu_allocate_streamed(kerf_gpu *gpu, kerf_error *err) {
    kerf_device *device = &gpu->device;
    const kerf_streamed_weights *streamed = &device->streamed;
    kerf_gpu_streaming *s = &gpu->streaming;
    if (streamed->count == 0) return KERF_OK;
    KERF_TRY(kerf_gpu_allocate(gpu, &s->buffer, streamed->buffer_bytes, "streamed weights", err));
    for (uint32_t i = 0; i < streamed->count; i++)
        gpu->weights[streamed->first + i] = s->buffer.address + streamed->items[i].offset;
    if (!s->marks) s->marks = KERF_ARENA_NEW(&gpu->arena, void *, streamed->count);
    if (!s->marks) return kerf_fail_memory(err);
    if (s->host) return KERF_OK;
    s->is_pinned = device->ops->allocate_host(device, (void **)&s->host, streamed->host_bytes, NULL) == KERF_OK;
    if (!s->is_pinned) s->host = malloc(streamed->host_bytes);
    return s->host ? KERF_OK : kerf_fail_memory(err);
}

uint8_t *kerf_gpu_streamed_weight(const kerf_gpu *gpu, uint32_t weight) {
    const kerf_streamed_weights *streamed = &gpu->device.streamed;
    const uint32_t index = streamed_index(gpu, weight);
    return index < streamed->count ? gpu->streaming.host + streamed->items[index].host_offset : NULL;
}

void kerf_gpu_free_streamed(kerf_gpu *gpu) {
    kerf_gpu_streaming *s = &gpu->streaming;
    for (uint32_t i = 0; s->marks && i < gpu->device.streamed.count; i++) {
        if (s->marks[i]) gpu->ops->free_mark(gpu, s->marks[i]);
        s->marks[i] = NULL;
    }
    kerf_gpu_free(gpu, &s->buffer);
    if (s->host && s->is_pinned)
        gpu->device_ops.free_host(&gpu->device, s->host);
    else
        free(s->host);
    s->host = NULL;
}
