/* Frames hold the hot experts of streamed weights. Kernels find an expert through a table of addresses, so a recording
   stays valid when experts move. */
#include "device/gpu/gpu.h"

static uint32_t experts_of(const kerf_gpu *gpu, uint32_t weight) {
    return kerf_gpu_is_scattered(gpu, weight) ? gpu->device.graph->weights[weight].experts : 0;
}

static kerf_gpu_address *host_tables_of(const kerf_gpu *gpu, uint32_t weight) {
    return gpu->frames.host_tables + (gpu->weights[weight] - gpu->frames.tables.address) / sizeof(kerf_gpu_address);
}

kerf_status kerf_gpu_allocate_frames(kerf_gpu *gpu, kerf_error *err) {
    const kerf_streamed_weights *streamed = &gpu->device.streamed;
    kerf_gpu_frames *f = &gpu->frames;
    if (streamed->frame_count == 0) return KERF_OK;
    size_t count = 0;
    gpu->device.streamed.reads_cold = gpu->ops->maps_host_memory && gpu->streaming.is_pinned;
    gpu->device.streamed.cold_share = 0;
    for (uint32_t w = 0; w < streamed->count; w++) count += (size_t)2 * experts_of(gpu, w);
    if (!f->addresses) f->addresses = KERF_ARENA_NEW(&gpu->arena, kerf_gpu_address, streamed->frame_count + count);
    if (!f->addresses) return kerf_fail_memory(err);
    f->host_tables = f->addresses + streamed->frame_count;
    for (uint32_t i = 0; i < streamed->frame_count; i++) f->addresses[i] = streamed->frame_bytes[i];
    KERF_TRY(kerf_gpu_allocate_items(gpu, &f->memory, f->addresses, streamed->frame_count, "hot experts", err));
    KERF_TRY(kerf_gpu_allocate(gpu, &f->tables, count * sizeof *f->host_tables, "experts' addresses", err));
    kerf_gpu_address at = f->tables.address;
    for (uint32_t w = 0; w < streamed->count; w++)
        if (kerf_gpu_is_scattered(gpu, w)) gpu->weights[w] = at, at += 2 * sizeof at * experts_of(gpu, w);
    return KERF_OK;
}

void kerf_gpu_free_frames(kerf_gpu *gpu) {
    kerf_gpu_free(gpu, &gpu->frames.memory);
    kerf_gpu_free(gpu, &gpu->frames.tables);
}

void kerf_gpu_forget_frames(kerf_gpu *gpu, uint32_t weight) {
    if (!kerf_gpu_is_scattered(gpu, weight)) return;
    memset(host_tables_of(gpu, weight), 0, 2 * sizeof(kerf_gpu_address) * experts_of(gpu, weight));
    gpu->device.streamed.have_moved = true;
}

/* The second table says where each expert was last copied to. */
static kerf_status fill_weight(kerf_gpu *gpu, uint32_t weight, kerf_error *err) {
    const kerf_streamed_weight *item = &gpu->device.streamed.items[weight];
    const size_t each = kerf_device_expert_bytes(&gpu->device, &gpu->device.graph->weights[weight]);
    const uint32_t experts = experts_of(gpu, weight);
    kerf_gpu_address *all = host_tables_of(gpu, weight), *hot = all + experts;
    for (uint32_t e = 0; e < experts; e++) {
        const kerf_gpu_address to =
            item->frames[e] == KERF_NO_FRAME ? 0 : gpu->frames.addresses[item->frames[e]] + item->frame_offset;
        const uint8_t *from = gpu->streaming.host + item->host_offset + e * each;
        if (to && to != hot[e]) KERF_TRY(gpu->ops->upload(gpu, to, from, each, err));
        hot[e] = to ? to : (uintptr_t)from | KERF_GPU_COLD;
        all[e] = to ? to : gpu->streaming.buffer.address + item->offset + e * each;
    }
    return KERF_OK;
}

kerf_status kerf_gpu_fill_frames(kerf_gpu *gpu, kerf_error *err) {
    kerf_streamed_weights *streamed = &gpu->device.streamed;
    const kerf_gpu_frames *f = &gpu->frames;
    if (!streamed->have_moved || !f->tables.size) return KERF_OK;
    for (uint32_t w = 0; w < streamed->count; w++)
        if (kerf_gpu_is_scattered(gpu, w)) KERF_TRY(fill_weight(gpu, w, err));
    KERF_TRY(gpu->ops->upload(gpu, f->tables.address, f->host_tables, f->tables.size, err));
    streamed->have_moved = false;
    return KERF_OK;
}

kerf_gpu_address kerf_gpu_weight_of(const kerf_gpu *gpu, const kerf_node *node, uint32_t index) {
    const uint32_t weight = node->weights[index];
    return gpu->weights[weight] + (node->is_partial ? experts_of(gpu, weight) * sizeof(kerf_gpu_address) : 0);
}
