/* The CPU device: opening it, and its memory. */
#include "device/cpu/cpu.h"

#include <stdlib.h>

#include "base/os/host.h"
#include "device/cpu/emit/gathered.h"
#include "device/cpu/emit/lora.h"
#include "device/cpu/emit/state.h"
#include "device/cpu/features.h"
#include "device/cpu/probe.h"
#include "device/registry.h"

static size_t list_siblings(const kerf_device *device, const kerf_problem *problem,
                            kerf_sibling out[KERF_SIBLING_LIMIT]) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = kerf_cpu_kernels(kernels, ((const kerf_cpu *)device)->features, problem);
    for (size_t i = 0; i < count; i++) {
        out[i] = kernels[i].sibling;
        out[i].estimated_ns /= device->threads;
    }
    return count;
}

static size_t cache_bytes(const kerf_cache *cache, kerf_dtype kv_type) {
    if (kerf_cache_is_gathered(cache)) return KERF_PAGE_POSITIONS * kerf_position_bytes(cache, kv_type);
    return 2 * kerf_kv_part_bytes(kv_type, cache->head_dim) * cache->heads;
}

static kerf_status allocate_weights(kerf_device *device, size_t bytes, kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    const kerf_graph *graph = device->graph;
    if (cpu->weights) return KERF_OK; /* they were released, and programs have their addresses */
    KERF_TRY(kerf_region_map(&cpu->packed, bytes, "weights", err));
    cpu->weights = (uint8_t **)calloc(graph->weight_count + 1, sizeof *cpu->weights);
    if (!cpu->weights) return kerf_fail_memory(err);
    cpu->weights[0] = cpu->packed.data;
    for (uint32_t i = 0; i < graph->weight_count; i++)
        cpu->weights[i + 1] = cpu->weights[i] + kerf_device_weight_bytes(device, &graph->weights[i]);
    kerf_cpu_place_weights(cpu);
    return KERF_OK;
}

static uint8_t *map_weight(kerf_device *device, uint32_t index) { return ((kerf_cpu *)device)->weights[index]; }

static kerf_status set_threads(kerf_device *device, uint32_t threads, kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    kerf_thread_pool *pool = NULL;
    KERF_TRY(kerf_thread_pool_hold(&pool, cpu->thread_pools, threads, threads > cpu->cpus, err));
    const kerf_status status = kerf_cpu_fit_scratch(cpu, cpu->scratch_bytes, threads, err);
    kerf_thread_pool_close(status == KERF_OK ? device->pool : pool);
    KERF_TRY(status);
    device->pool = pool, device->threads = threads;
    kerf_cpu_place_threads(cpu);
    return KERF_OK;
}

/* What attention needs to share segments among threads. */
static kerf_status reserve_partials(kerf_cpu *cpu, uint32_t context, kerf_error *err) {
    const kerf_graph *graph = cpu->device.graph;
    const size_t segments = kerf_div_up(context, KERF_SEGMENT);
    size_t heads = 0, floats = 0;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + kerf_graph_node_count(graph); node++) {
        if (node->op == KERF_OP_LATENT_ATTENTION || node->op == KERF_OP_INDEXED_ATTENTION) {
            heads = KERF_MAX(heads, kerf_gathered_units(graph, node));
            floats = KERF_MAX(floats, kerf_gathered_shared_floats(graph, node));
        }
        if (node->op != KERF_OP_ATTENTION) continue;
        const kerf_cache *cache = &graph->caches[node->params.cache];
        heads = KERF_MAX(heads, cache->heads);
        floats = KERF_MAX(floats, node->width / cache->head_dim * kerf_partial_floats(cache->head_dim) * segments);
    }
    cpu->finished_parts =
        kerf_arena_alloc(&cpu->tables, KERF_SHARED_ATTENTION_ROWS * heads, sizeof *cpu->finished_parts);
    if (!cpu->finished_parts) return kerf_fail_memory(err);
    const size_t bytes = KERF_SHARED_ATTENTION_ROWS * floats * sizeof(float);
    return kerf_region_map(&cpu->partials, bytes, "attention's partial sums", err);
}

static kerf_status reserve(kerf_device *device, const kerf_workspace *workspace, kerf_dtype kv_type, kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    const kerf_graph *graph = cpu->device.graph;
    cpu->workspace = (kerf_workspace){0};
    kerf_arena_free(&cpu->tables);
    cpu->cache_offsets = KERF_ARENA_NEW(&cpu->tables, size_t, graph->cache_count);
    cpu->rows = KERF_ARENA_NEW(&cpu->tables, kerf_step_row, workspace->max_rows);
    cpu->query_blocks = KERF_ARENA_NEW(&cpu->tables, kerf_step_row, workspace->max_rows);
    cpu->span_starts = KERF_ARENA_NEW(&cpu->tables, uint32_t, workspace->max_rows);
    cpu->row_adapters = KERF_ARENA_NEW(&cpu->tables, uint32_t, workspace->max_rows);
    cpu->state_offsets = KERF_ARENA_NEW(&cpu->tables, size_t, graph->state_count + 1);
    if (!cpu->cache_offsets || !cpu->span_starts || !cpu->rows || !cpu->query_blocks || !cpu->row_adapters ||
        !cpu->state_offsets)
        return kerf_fail_memory(err);
    for (uint32_t group = 0; group < graph->group_count; group++) {
        size_t bytes = 0;
        for (uint32_t i = 0; i < graph->cache_count; i++)
            if (graph->caches[i].group == group)
                cpu->cache_offsets[i] = bytes, bytes += cache_bytes(&graph->caches[i], kv_type);
        cpu->page_bytes[group] = bytes;
        KERF_TRY(kerf_region_map(&cpu->pages[group], bytes * workspace->pages[group], "KV pages", err));
    }
    for (size_t s = 0; s < KERF_SECTION_COUNT; s++)
        KERF_TRY(kerf_region_map(&cpu->arenas[s], workspace->arena_bytes[s], "activations", err));
    KERF_TRY(reserve_partials(cpu, workspace->context, err));
    for (uint32_t i = 0; i < graph->state_count; i++)
        cpu->state_offsets[i + 1] = cpu->state_offsets[i] + kerf_cpu_state_bytes(&graph->states[i]);
    cpu->slot_bytes = cpu->state_offsets[graph->state_count];
    KERF_TRY(kerf_region_map(&cpu->slots, cpu->slot_bytes * workspace->slots, "recurrent state", err));
    cpu->kv_type = kv_type;
    cpu->workspace = *workspace;
    return KERF_OK;
}

static kerf_status release(kerf_device *device, bool weights, kerf_error *err) {
    (void)err;
    kerf_cpu *cpu = (kerf_cpu *)device;
    cpu->workspace = (kerf_workspace){0};
    for (size_t s = 0; s < KERF_SECTION_COUNT; s++) kerf_region_unmap(&cpu->arenas[s]);
    for (size_t g = 0; g < KERF_CACHE_GROUPS; g++) kerf_region_unmap(&cpu->pages[g]);
    kerf_region_unmap(&cpu->slots);
    kerf_region_unmap(&cpu->partials);
    if (weights) kerf_region_clear(&cpu->packed);
    return KERF_OK;
}

static void close_cpu(kerf_device *device) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    kerf_thread_pool_close(device->pool);
    release(device, false, NULL);
    for (uint32_t number = 1; number <= KERF_DEVICE_ADAPTERS; number++)
        kerf_cpu_set_adapter(device, number, NULL, 0, NULL);
    kerf_region_unmap(&cpu->packed);
    kerf_region_unmap(&cpu->scratch);
    kerf_arena_free(&cpu->tables);
    free((void *)cpu->weights);
    free(cpu->calls);
    free(cpu->phases);
    free(cpu->call_ends);
    free(cpu);
}

static const kerf_device_ops ops = {
    .siblings = list_siblings,
    .cache_bytes = cache_bytes,
    .state_bytes = kerf_cpu_state_bytes,
    .peaks = kerf_cpu_peaks,
    .set_threads = set_threads,
    .allocate_weights = allocate_weights,
    .map_weight = map_weight,
    .reserve = reserve,
    .release = release,
    .adapter_bytes = kerf_cpu_adapter_bytes,
    .set_adapter = kerf_cpu_set_adapter,
    .compile = kerf_cpu_compile,
    .submit = kerf_cpu_submit,
    .read = kerf_cpu_read,
    .fetch = kerf_cpu_fetch,
    .put = kerf_cpu_put,
    .poison = kerf_cpu_poison,
    .close = close_cpu,
};

static kerf_status open_cpu(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    uint32_t features = 0, wrong = 0;
    KERF_TRY(kerf_cpu_features(&features, options->isa, err));
    KERF_TRY(kerf_cpu_probe(&wrong, features, kerf_cpu_kernels, err));
    features &= ~wrong;
    kerf_cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return kerf_fail_memory(err);
    const kerf_host_limits limits = kerf_host_limits_of("", NULL);
    cpu->features = features;
    cpu->cpus = limits.cpus;
    cpu->thread_pools = options->thread_pools;
    cpu->device = (kerf_device){
        .ops = &ops,
        .target = {kerf_cpu_arithmetic, .supports = kerf_cpu_supports},
        .page_positions = KERF_PAGE_POSITIONS,
        .memory_bytes = limits.memory_bytes,
        .free_bytes = UINT64_MAX,
        .uses_host_memory = true,
        .warning = wrong ? "some vector kernels give wrong bits on this processor, so kerf runs slower ones; please "
                           "report this, with the output of kerf devices"
                   : options->isa ? NULL
                                  : kerf_cpu_warning(features),
    };
    kerf_cpu_identify(&cpu->device.identity, &cpu->topology, features);
    const uint32_t default_threads = KERF_MIN(cpu->topology.fast_cores, limits.cpus);
    const kerf_status status = set_threads(&cpu->device, options->threads ? options->threads : default_threads, err);
    if (status == KERF_OK)
        *out = &cpu->device;
    else
        close_cpu(&cpu->device);
    return status;
}

static size_t list_cpu(kerf_identity *out, size_t capacity) {
    uint32_t features = 0;
    kerf_topology topology;
    if (capacity && kerf_cpu_features(&features, NULL, NULL) == KERF_OK) kerf_cpu_identify(out, &topology, features);
    return 1;
}

const kerf_backend_entry kerf_cpu_backend = {KERF_BACKEND_CPU, "cpu", open_cpu, .list = list_cpu};
