/* The card's context, and the memory that steps use. */
#include <stdlib.h>

#include "base/os/host.h"
#include "device/cuda/cuda.h"

kerf_status kerf_cuda_claim(kerf_cuda *cuda, kerf_error *err) {
    const kerf_cuda_driver *driver = &cuda->driver;
    kerf_device *device = &cuda->device;
    void *context = NULL;
    const int result = driver->DevicePrimaryCtxRetain(&context, cuda->card);
    if (result == KERF_CU_UNAVAILABLE)
        return kerf_fail(
            err, KERF_E_DEVICE,
            "the card is unavailable: its compute mode is exclusive and another process has it, or is prohibited");
    if (result == KERF_CU_OUT_OF_MEMORY)
        return kerf_fail(err, KERF_E_MEMORY, "the card's memory is full; stop other programs on it");
    KERF_TRY(kerf_cuda_check(driver, result, "DevicePrimaryCtxRetain", err));
    cuda->context = context;
    KERF_TRY(KERF_CU(driver, CtxSetCurrent, context));
    KERF_TRY(KERF_CU(driver, StreamCreate, &cuda->stream, KERF_CU_STREAM_NON_BLOCKING));
    size_t free_bytes = 0, total = 0;
    KERF_TRY(KERF_CU(driver, MemGetInfo, &free_bytes, &total));
    /* The driver counts the kernel's page cache as taken, and reading a model fills that. */
    if (device->uses_host_memory) free_bytes = KERF_MAX(free_bytes, KERF_MIN(kerf_host_available_bytes(""), total));
    device->free_bytes = free_bytes - KERF_MIN(free_bytes, KERF_CUDA_PARTIAL_BYTES);
    return KERF_OK;
}

kerf_status kerf_cuda_enter(kerf_cuda *cuda, kerf_error *err) {
    const kerf_cuda_driver *driver = &cuda->driver;
    if (!driver->version)
        return kerf_fail(err, KERF_E_ARGUMENT, "device: %s names no card, so it can only plan and compile",
                         cuda->device.identity.fingerprint);
    if (cuda->fault.status != KERF_OK) return kerf_fail(err, cuda->fault.status, "%s", cuda->fault.message);
    return KERF_CU(driver, CtxSetCurrent, cuda->context);
}

kerf_status kerf_cuda_await(const kerf_cuda *cuda, kerf_error *err) {
    return KERF_CU(&cuda->driver, StreamSynchronize, cuda->stream);
}

void kerf_cuda_free(kerf_cuda *cuda, kerf_cuda_memory *memory) {
    if (memory->address) cuda->driver.MemFree(memory->address);
    *memory = (kerf_cuda_memory){0};
}

kerf_status kerf_cuda_allocate_host(kerf_device *device, void **out, size_t bytes, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    KERF_TRY(kerf_cuda_enter(cuda, err));
    return KERF_CU(&cuda->driver, MemAllocHost, out, bytes);
}

void kerf_cuda_free_host(kerf_device *device, void *memory) {
    const kerf_cuda *cuda = (const kerf_cuda *)device;
    cuda->driver.CtxSetCurrent(cuda->context);
    cuda->driver.MemFreeHost(memory);
}

/* Memory that already has the size is kept. */
kerf_status kerf_cuda_allocate(kerf_cuda *cuda, kerf_cuda_memory *memory, size_t size, const char *what,
                               kerf_error *err) {
    if (memory->size == size) return KERF_OK;
    kerf_cuda_free(cuda, memory);
    const kerf_status status = size ? KERF_CU(&cuda->driver, MemAlloc, &memory->address, size) : KERF_OK;
    if (status == KERF_OK) memory->size = size;
    if (status != KERF_E_MEMORY) return status;
    size_t free_bytes = 0, total = 0;
    cuda->driver.MemGetInfo(&free_bytes, &total);
    return kerf_fail(err, KERF_E_MEMORY,
                     "the GPU has %zu MiB free of %zu, too little for %zu MiB of %s; stop other programs on it, "
                     "lower gpu-memory, shorten the context, or use a quantized type",
                     free_bytes >> 20, total >> 20, kerf_div_up(size, 1 << 20), what);
}

kerf_cuda_rows kerf_cuda_rows_of(const kerf_cuda *cuda, const kerf_plan *plan, uint32_t node) {
    return (kerf_cuda_rows){cuda->arenas[plan->section].address + plan->places[node].offset, plan->places[node].stride};
}

/* kernels/chain.cuh has a page's layout. */
static size_t cache_page_bytes(const kerf_cache *cache, kerf_dtype type) {
    const size_t position_bytes = type == KERF_Q8_0 ? cache->head_dim + kerf_round_up(cache->head_dim / 16, 8)
                                                    : kerf_round_up(cache->head_dim, 8) * sizeof(uint16_t);
    return (size_t)cache->heads * 2 * KERF_CUDA_PAGE * position_bytes;
}

size_t kerf_cuda_page_bytes(const kerf_device *device, const kerf_graph *graph, uint32_t group, kerf_dtype kv_type) {
    (void)device;
    size_t bytes = 0;
    for (const kerf_cache *c = graph->caches; c < graph->caches + graph->cache_count; c++)
        bytes += c->group == group ? cache_page_bytes(c, kv_type) : 0;
    return bytes;
}

/* Each cache has its pages together, so that a launch touches few of the card's own. */
static size_t bytes_before(const kerf_graph *graph, const kerf_workspace *workspace, kerf_dtype type, uint32_t cache) {
    size_t bytes = 0;
    for (const kerf_cache *c = graph->caches; c < graph->caches + cache; c++)
        bytes += cache_page_bytes(c, type) * workspace->pages[c->group];
    return bytes;
}

kerf_cuda_rows kerf_cuda_cache(const kerf_cuda *cuda, const kerf_graph *graph, uint32_t cache) {
    return (kerf_cuda_rows){cuda->pages.address + bytes_before(graph, &cuda->workspace, cuda->kv_type, cache),
                            cache_page_bytes(&graph->caches[cache], cuda->kv_type)};
}

/* kernels/convolve.cu and delta.cu have the layouts. */
static size_t state_bytes(const kerf_state *s) {
    const size_t values = (size_t)s->value_heads * s->value_dim;
    const size_t waiting = kerf_round_up((size_t)s->key_heads * s->key_dim + values + 2 * s->value_heads, 4);
    const size_t floats = s->op == KERF_OP_CONVOLVE
                              ? (size_t)(s->taps - 1 + KERF_CUDA_CARRY) * s->channels
                              : values * kerf_round_up(s->key_dim, 32) + (2 * KERF_CUDA_CARRY + 1) * waiting;
    return kerf_round_up(floats * sizeof(float), 128);
}

static size_t state_bytes_before(const kerf_graph *graph, uint32_t state) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < state; i++) bytes += state_bytes(&graph->states[i]);
    return bytes;
}

size_t kerf_cuda_slot_bytes(const kerf_device *device, const kerf_graph *graph) {
    (void)device;
    return state_bytes_before(graph, graph->state_count);
}

/* Like a cache's pages, a state's slots lie together. */
kerf_cuda_rows kerf_cuda_slots(const kerf_cuda *cuda, const kerf_graph *graph, uint32_t state) {
    return (kerf_cuda_rows){cuda->slots.address + state_bytes_before(graph, state) * cuda->workspace.slots,
                            state_bytes(&graph->states[state])};
}

static kerf_status allocate_once(kerf_cuda *cuda, kerf_error *err) {
    const kerf_cuda_driver *driver = &cuda->driver;
    const uint32_t nodes = kerf_graph_node_count(cuda->graph);
    size_t row_bytes = (nodes + 2) * sizeof(uint64_t);
    KERF_TRY(kerf_cuda_allocate(cuda, &cuda->stamps, row_bytes, "timings", err));
    KERF_TRY(kerf_cuda_allocate(cuda, &cuda->partials, KERF_CUDA_PARTIAL_BYTES, "attention's partial sums", err));
    KERF_TRY(kerf_cuda_allocate(cuda, &cuda->arrivals, KERF_CUDA_SHARED_HEADS * sizeof(uint32_t), "counters", err));
    KERF_TRY(KERF_CU(driver, MemsetD8Async, cuda->arrivals.address, 0, cuda->arrivals.size, cuda->stream));
    for (const kerf_node *node = cuda->graph->nodes; node < cuda->graph->nodes + nodes; node++)
        row_bytes = KERF_MAX(row_bytes, cuda->device.target.row_bytes(node->format, node->width));
    KERF_TRY(kerf_cuda_allocate(cuda, &cuda->tokens, KERF_CUDA_DRAW_ROWS * sizeof *cuda->drawn, "tokens", err));
    KERF_TRY(
        kerf_cuda_allocate(cuda, &cuda->masks, kerf_cuda_masks_bytes(cuda->graph->vocabulary), "token masks", err));
    if (!cuda->staged_masks) KERF_TRY(KERF_CU(driver, MemAllocHost, (void **)&cuda->staged_masks, cuda->masks.size));
    if (!cuda->draws_ended) KERF_TRY(KERF_CU(driver, EventCreate, &cuda->draws_ended, KERF_CU_EVENT_UNTIMED));
    if (!cuda->row) KERF_TRY(KERF_CU(driver, MemAllocHost, &cuda->row, row_bytes));
    return KERF_CU(driver, MemAllocHost, (void **)&cuda->drawn, KERF_CUDA_DRAW_ROWS * sizeof *cuda->drawn);
}

kerf_status kerf_cuda_reserve(kerf_device *device, const kerf_workspace *workspace, kerf_dtype kv_type,
                              kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    const kerf_graph *graph = cuda->graph;
    cuda->kv_type = kv_type;
    if (!cuda->weights) return KERF_OK; /* it only compiles */
    KERF_TRY(kerf_cuda_enter(cuda, err));
    KERF_TRY(kerf_cuda_await(cuda, err));
    kerf_cuda_drop_graphs(cuda);
    cuda->workspace_serial = ++cuda->serial;
    cuda->workspace = (kerf_workspace){0};
    if (!cuda->drawn) KERF_TRY(allocate_once(cuda, err));

    const size_t table_bytes = kerf_cuda_table_bytes(workspace, graph->group_count);
    const size_t page_bytes = bytes_before(graph, workspace, kv_type, graph->cache_count);
    const size_t slot_bytes = kerf_cuda_slot_bytes(device, graph) * workspace->slots;
    if (cuda->pages.size != page_bytes) kerf_cuda_free(cuda, &cuda->pages);
    if (cuda->slots.size != slot_bytes) kerf_cuda_free(cuda, &cuda->slots);
    for (size_t s = 0; s < KERF_SECTION_COUNT; s++)
        KERF_TRY(kerf_cuda_allocate(cuda, &cuda->arenas[s], workspace->arena_bytes[s], "activations", err));
    KERF_TRY(kerf_cuda_allocate(cuda, &cuda->table, table_bytes, "page tables", err));
    KERF_TRY(kerf_cuda_allocate(cuda, &cuda->pages, page_bytes, "KV pages", err));
    KERF_TRY(kerf_cuda_allocate(cuda, &cuda->slots, slot_bytes, "recurrent state", err));
    free(cuda->words);
    cuda->words = malloc(table_bytes);
    if (!cuda->words) return kerf_fail_memory(err);
    cuda->workspace = *workspace;
    return KERF_OK;
}
