/* Streamed weights stay in the host's memory, and pass through one buffer on the card in each step that reads them.
   Each has a fixed place there, so that launches can be recorded. Its copy is queued as soon as the groups that read
   the place before it are, and runs beside the groups in between. */
#include <math.h>
#include <stdlib.h>

#include "base/os/clock.h"
#include "device/gpu/gpu.h"

static bool is_streamed(const kerf_gpu *gpu, uint32_t weight) {
    return weight < gpu->device.streamed.count && gpu->device.streamed.items[weight].bytes;
}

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
        r->index = node->weights[r->passed % KERF_NODE_WEIGHTS];
        if (!is_streamed(gpu, r->index) || node->is_partial) continue;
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

/* Parts of a weight that are copied: its experts that have no frame, or else all of it as one. */
static uint32_t part_count(const reader *r) {
    return r->weight->frames ? r->plan->graph->weights[r->index].experts : 1;
}
static bool is_copied(const reader *r, uint32_t part) {
    return !r->weight->frames || r->weight->frames[part] == KERF_NO_FRAME;
}

static bool uses_buffer(const reader *r) {
    for (uint32_t part = 0; part < part_count(r); part++)
        if (is_copied(r, part)) return true;
    return false;
}

/* Whether the group's weights would overwrite any that a group from `first` up to it reads. */
static bool must_wait(const kerf_gpu *gpu, const kerf_plan *plan, uint32_t first, uint32_t group) {
    for (reader own = {plan, .group = group}; next_weight(&own, gpu);)
        for (uint32_t g = first; g < group; g++)
            for (reader other = {plan, .group = g}; next_weight(&other, gpu);)
                if (share_bytes(own.weight, other.weight) && uses_buffer(&own) && uses_buffer(&other)) return true;
    return false;
}

static kerf_status copy_parts(kerf_gpu *gpu, const reader *r, uint32_t first, uint32_t count, kerf_error *err) {
    kerf_gpu_streaming *s = &gpu->streaming;
    const size_t each = r->weight->frames ? kerf_device_expert_bytes(&gpu->device, &r->plan->graph->weights[r->index])
                                          : r->weight->bytes;
    const kerf_gpu_address to = s->buffer.address + r->weight->offset + first * each;
    const uint8_t *from = s->host + r->weight->host_offset + first * each;
    gpu->device.streamed_bytes += count * each;
    if (!gpu->ops->upload_beside) return gpu->ops->upload(gpu, to, from, count * each, err);
    return gpu->ops->upload_beside(gpu, &s->marks[r->index], to, from, count * each, err);
}

static kerf_status copy_group(kerf_gpu *gpu, const kerf_plan *plan, uint32_t group, kerf_error *err) {
    for (reader r = {plan, .group = group}; next_weight(&r, gpu);)
        for (uint32_t first = 0, end = 0; first < part_count(&r); first = ++end) {
            while (end < part_count(&r) && is_copied(&r, end)) end++;
            if (end > first) KERF_TRY(copy_parts(gpu, &r, first, end - first, err));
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
        if (gpu->streaming.marks[r.index]) KERF_TRY(gpu->ops->await_mark(gpu, gpu->streaming.marks[r.index], err));
    }
    return KERF_OK;
}

static double best_upload_ns(kerf_gpu *gpu, const kerf_gpu_memory *to, const void *from) {
    enum { TRIES = 3 };
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        const uint64_t start = kerf_now_ns();
        if (gpu->ops->upload(gpu, to->address, from, to->size, &gpu->fault) != KERF_OK ||
            gpu->ops->await(gpu, &gpu->fault) != KERF_OK)
            break;
        best = fmin(best, (double)(kerf_now_ns() - start + 1));
    }
    return best;
}

/* Links differ tenfold, by their generation and lanes. The rate is rounded to a power of the root of two, so that a
   machine's plans seldom differ between starts. */
void kerf_gpu_time_uploads(kerf_device *device) {
    enum { BYTES = 8 << 20 };
    kerf_gpu *gpu = (kerf_gpu *)device;
    kerf_gpu_memory to = {0};
    void *from = NULL;
    if (kerf_gpu_enter(gpu, NULL) != KERF_OK || device->ops->allocate_host(device, &from, BYTES, NULL) != KERF_OK)
        return;
    memset(from, 0, BYTES);
    const double ns =
        kerf_gpu_allocate(gpu, &to, BYTES, "", NULL) == KERF_OK ? best_upload_ns(gpu, &to, from) : INFINITY;
    if (ns < INFINITY) device->upload_bytes_a_ns = exp2(round(2 * log2(BYTES / ns)) / 2);
    kerf_gpu_free(gpu, &to);
    device->ops->free_host(device, from);
}

/* A system may refuse to pin so much memory. Copies from any other are only slower. */
kerf_status kerf_gpu_allocate_streamed(kerf_gpu *gpu, kerf_error *err) {
    kerf_device *device = &gpu->device;
    const kerf_streamed_weights *streamed = &device->streamed;
    kerf_gpu_streaming *s = &gpu->streaming;
    if (streamed->count == 0) return KERF_OK;
    KERF_TRY(kerf_gpu_allocate(gpu, &s->buffer, streamed->buffer_bytes, "streamed weights", err));
    for (uint32_t i = 0; i < streamed->count; i++)
        if (is_streamed(gpu, i)) gpu->weights[i] = s->buffer.address + streamed->items[i].offset;
    if (!s->marks) s->marks = KERF_ARENA_NEW(&gpu->arena, void *, streamed->count);
    if (!s->marks) return kerf_fail_memory(err);
    if (s->host) return KERF_OK;
    s->is_pinned = device->ops->allocate_host(device, (void **)&s->host, streamed->host_bytes, NULL) == KERF_OK;
    if (!s->is_pinned) s->host = malloc(streamed->host_bytes);
    return s->host ? KERF_OK : kerf_fail_memory(err);
}

uint8_t *kerf_gpu_streamed_weight(const kerf_gpu *gpu, uint32_t weight) {
    return is_streamed(gpu, weight) ? gpu->streaming.host + gpu->device.streamed.items[weight].host_offset : NULL;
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
