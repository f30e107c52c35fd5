/* The memory that steps use, and where each value, cache and state lies in it. */
#include <stdlib.h>

#include "device/gpu/gpu.h"

kerf_status kerf_gpu_enter(kerf_gpu *gpu, kerf_error *err) {
    if (gpu->device.only_compiles)
        return kerf_fail(err, KERF_E_ARGUMENT, "device: %s names no card, so it can only plan and compile",
                         gpu->device.identity.fingerprint);
    return gpu->fault.status == KERF_OK ? gpu->ops->enter(gpu, err) : kerf_fail_again(err, &gpu->fault);
}

static void free_later_pieces(kerf_gpu *gpu, kerf_gpu_memory *memory) {
    if (memory->next) kerf_gpu_free(gpu, memory->next);
    free(memory->next);
    memory->next = NULL;
}

void kerf_gpu_free(kerf_gpu *gpu, kerf_gpu_memory *memory) {
    free_later_pieces(gpu, memory);
    if (memory->address) gpu->ops->free(gpu, memory->address);
    *memory = (kerf_gpu_memory){0};
}

kerf_status kerf_gpu_allocate(kerf_gpu *gpu, kerf_gpu_memory *memory, size_t size, const char *what, kerf_error *err) {
    if (memory->size == size) return KERF_OK;
    kerf_gpu_free(gpu, memory);
    const kerf_status status = size ? gpu->ops->allocate(gpu, &memory->address, size, err) : KERF_OK;
    if (status == KERF_OK) memory->size = size;
    if (status != KERF_E_MEMORY) return status;
    size_t free_bytes = 0, total = 0;
    gpu->ops->count_memory(gpu, &free_bytes, &total);
    return kerf_fail(err, KERF_E_MEMORY,
                     "the GPU has %zu MiB free of %zu, too little for %zu MiB of %s; stop other programs on it, "
                     "lower gpu-memory, shorten the context, or use a quantized type",
                     free_bytes >> 20, total >> 20, kerf_div_up(size, 1 << 20), what);
}

kerf_status kerf_gpu_allocate_items(kerf_gpu *gpu, kerf_gpu_memory *memory, kerf_gpu_address *items, size_t count,
                                    const char *what, kerf_error *err) {
    for (size_t done = 0;; memory = memory->next) {
        size_t end = done, bytes = 0;
        while (end < count && (end == done || bytes + items[end] <= gpu->largest_allocation)) bytes += items[end++];
        KERF_TRY(kerf_gpu_allocate(gpu, memory, bytes, what, err));
        for (kerf_gpu_address at = memory->address, size = 0; done < end; done++, at += size)
            size = items[done], items[done] = at;
        if (done == count) break;
        if (!memory->next) memory->next = calloc(1, sizeof *memory);
        if (!memory->next) return kerf_fail_memory(err);
    }
    free_later_pieces(gpu, memory);
    return KERF_OK;
}

kerf_gpu_rows kerf_gpu_rows_of(const kerf_gpu *gpu, const kerf_plan *plan, uint32_t node) {
    return (kerf_gpu_rows){gpu->arenas[plan->section].address + plan->places[node].offset, plan->places[node].stride};
}

/* Each cache has its KV pages together, so that a launch touches few of the card's memory pages. */
kerf_gpu_rows kerf_gpu_pages_of(const kerf_gpu *gpu, const kerf_graph *graph, uint32_t cache) {
    return (kerf_gpu_rows){gpu->caches ? gpu->caches[cache] : 0,
                           gpu->device_ops.cache_bytes(&graph->caches[cache], gpu->kv_type)};
}

/* Likewise each state has its slots together. */
kerf_gpu_rows kerf_gpu_slots_of(const kerf_gpu *gpu, const kerf_graph *graph, uint32_t state) {
    return (kerf_gpu_rows){gpu->states ? gpu->states[state] : 0, gpu->device_ops.state_bytes(&graph->states[state])};
}

/* So that the old memory is not held beside any of the new. */
static void free_unless_as_large(kerf_gpu *gpu, kerf_gpu_memory *memory, const kerf_gpu_address *sizes, size_t count) {
    size_t held = 0, wanted = 0;
    for (const kerf_gpu_memory *piece = memory; piece; piece = piece->next) held += piece->size;
    for (size_t i = 0; i < count; i++) wanted += sizes[i];
    if (held != wanted) kerf_gpu_free(gpu, memory);
}

/* What depends only on the graph. `drawn` comes last, and so marks success. */
static kerf_status allocate_once(kerf_gpu *gpu, kerf_error *err) {
    kerf_device *device = &gpu->device;
    const kerf_graph *graph = device->graph;
    const uint32_t nodes = kerf_graph_node_count(graph);
    /* The draws that only the step's bans restrict share one more mask. */
    const size_t mask_bytes = (KERF_MASK_LIMIT + 1) * kerf_div_up(graph->vocabulary, 64) * sizeof(uint64_t) +
                              (device->draws ? KERF_CHANGE_LIMIT * sizeof(kerf_logit_change) : 0);
    size_t row_bytes = (nodes + 2) * sizeof(uint64_t);
    gpu->caches = KERF_ARENA_NEW(&gpu->arena, kerf_gpu_address, graph->cache_count + graph->state_count + 1);
    if (!gpu->caches) return kerf_fail_memory(err);
    gpu->states = gpu->caches + graph->cache_count;
    KERF_TRY(kerf_gpu_allocate(gpu, &gpu->stamps, row_bytes, "timings", err));
    KERF_TRY(gpu->ops->allocate_scratch(gpu, err));
    for (const kerf_node *node = graph->nodes; node < graph->nodes + nodes; node++)
        row_bytes = KERF_MAX(row_bytes, device->target.arithmetic.row_bytes(node->format, node->width));
    KERF_TRY(kerf_gpu_allocate(gpu, &gpu->tokens, KERF_GPU_DRAW_ROWS * sizeof *gpu->drawn, "tokens", err));
    KERF_TRY(kerf_gpu_allocate(gpu, &gpu->masks, mask_bytes, "token masks", err));
    if (!gpu->host_masks) KERF_TRY(device->ops->allocate_host(device, (void **)&gpu->host_masks, mask_bytes, err));
    if (!gpu->scores && device->draws)
        KERF_TRY(
            device->ops->allocate_host(device, (void **)&gpu->scores, KERF_GPU_DRAW_ROWS * sizeof *gpu->scores, err));
    device->scores = gpu->scores;
    if (!gpu->row) KERF_TRY(device->ops->allocate_host(device, &gpu->row, row_bytes, err));
    return device->ops->allocate_host(device, (void **)&gpu->drawn, gpu->tokens.size, err);
}

kerf_status kerf_gpu_allocate_workspace(kerf_gpu *gpu, const kerf_workspace *workspace, kerf_error *err) {
    const kerf_graph *graph = gpu->device.graph;
    gpu->workspace = (kerf_workspace){0};
    if (!gpu->drawn) KERF_TRY(allocate_once(gpu, err));
    const size_t table_bytes = gpu->ops->table_capacity(workspace, graph);
    for (uint32_t i = 0; i < graph->cache_count; i++)
        gpu->caches[i] = kerf_gpu_pages_of(gpu, graph, i).stride * workspace->pages[graph->caches[i].group];
    for (uint32_t i = 0; i < graph->state_count; i++)
        gpu->states[i] = kerf_gpu_slots_of(gpu, graph, i).stride * workspace->slots;
    free_unless_as_large(gpu, &gpu->pages, gpu->caches, graph->cache_count);
    free_unless_as_large(gpu, &gpu->slots, gpu->states, graph->state_count);
    for (size_t s = 0; s < KERF_SECTION_COUNT; s++)
        KERF_TRY(kerf_gpu_allocate(gpu, &gpu->arenas[s], workspace->arena_bytes[s], "activations", err));
    KERF_TRY(kerf_gpu_allocate(gpu, &gpu->table, table_bytes, "page tables", err));
    KERF_TRY(kerf_gpu_allocate_items(gpu, &gpu->pages, gpu->caches, graph->cache_count, "KV pages", err));
    KERF_TRY(kerf_gpu_allocate_items(gpu, &gpu->slots, gpu->states, graph->state_count, "recurrent state", err));
    free(gpu->host_table);
    gpu->host_table = malloc(table_bytes);
    if (!gpu->host_table) return kerf_fail_memory(err);
    gpu->workspace = *workspace;
    return KERF_OK;
}
