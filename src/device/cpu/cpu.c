/* The CPU device: opening it, and its memory. */
#include "device/cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "device/cpu/emit/state.h"
#include "device/cpu/features.h"
#include "device/cpu/program.h"

/* Raise the number with any change that moves a bit of any CPU result. */
#define ARITHMETIC "cpu-1"

/* Rows a multiple of 1 KB apart would compete for a few sets of the cache. */
static size_t row_bytes(kerf_format format, uint32_t width) {
    const size_t bytes = kerf_round_up(kerf_div_up(width, KERF_Q8_BLOCK) * kerf_format_block_bytes(format), KERF_LINE);
    return bytes % 1024 ? bytes : bytes + KERF_LINE;
}

static void widen(float *out, const void *row, kerf_format format, uint32_t width) {
    if (format != KERF_FORMAT_Q8) memcpy(out, row, width * sizeof *out);
    for (size_t i = 0; format == KERF_FORMAT_Q8 && i < width; i++) {
        const kerf_q8 *block = (const kerf_q8 *)row + i / KERF_Q8_BLOCK;
        out[i] = block->scale * (float)block->q[i % KERF_Q8_BLOCK];
    }
}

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
    return 2 * kerf_kv_part_bytes(kv_type, cache->head_dim) * cache->heads;
}

static size_t page_bytes(const kerf_device *device, const kerf_graph *graph, uint32_t group, kerf_dtype kv_type) {
    (void)device;
    size_t bytes = 0;
    for (const kerf_cache *c = graph->caches; c < graph->caches + graph->cache_count; c++)
        bytes += c->group == group ? cache_bytes(c, kv_type) : 0;
    return bytes;
}

static kerf_status set_threads(kerf_device *device, uint32_t threads, kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    kerf_thread_pool *pool = NULL;
    KERF_TRY(kerf_thread_pool_open(&pool, threads, threads > cpu->cpus, err));
    const kerf_status status = kerf_cpu_fit_scratch(cpu, cpu->scratch_bytes, threads, err);
    kerf_thread_pool_close(status == KERF_OK ? cpu->pool : pool);
    if (status == KERF_OK) cpu->pool = pool, device->threads = threads;
    return status;
}

/* What attention needs to share segments among threads. */
static kerf_status reserve_partials(kerf_cpu *cpu, uint32_t context, kerf_error *err) {
    const kerf_graph *graph = cpu->graph;
    size_t heads = 0, floats = 0;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + kerf_graph_node_count(graph); node++) {
        if (node->op != KERF_OP_ATTENTION) continue;
        const kerf_cache *cache = &graph->caches[node->params.cache];
        heads = KERF_MAX(heads, cache->heads);
        floats = KERF_MAX(floats, node->width / cache->head_dim * kerf_partial_floats(cache->head_dim));
    }
    cpu->finished_parts =
        kerf_arena_alloc(&cpu->tables, KERF_SHARED_ATTENTION_ROWS * heads, sizeof *cpu->finished_parts);
    if (!cpu->finished_parts) return kerf_fail_memory(err);
    const size_t bytes = KERF_SHARED_ATTENTION_ROWS * floats * kerf_div_up(context, KERF_SEGMENT) * sizeof(float);
    return kerf_region_map(&cpu->partials, bytes, "attention's partial sums", err);
}

static kerf_status reserve(kerf_device *device, const kerf_workspace *workspace, kerf_dtype kv_type, kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    const kerf_graph *graph = cpu->graph;
    cpu->workspace = (kerf_workspace){0};
    kerf_arena_free(&cpu->tables);
    cpu->cache_offsets = KERF_ARENA_NEW(&cpu->tables, size_t, graph->cache_count);
    cpu->rows = KERF_ARENA_NEW(&cpu->tables, kerf_step_row, workspace->max_rows);
    cpu->query_blocks = KERF_ARENA_NEW(&cpu->tables, kerf_step_row, workspace->max_rows);
    cpu->span_starts = KERF_ARENA_NEW(&cpu->tables, uint32_t, workspace->max_rows);
    if (!cpu->cache_offsets || !cpu->span_starts || !cpu->rows || !cpu->query_blocks) return kerf_fail_memory(err);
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
    KERF_TRY(kerf_cpu_reserve_slots(cpu, workspace->slots, err));
    cpu->kv_type = kv_type;
    cpu->workspace = *workspace;
    return KERF_OK;
}

static void close_cpu(kerf_device *device) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    kerf_thread_pool_close(cpu->pool);
    kerf_region_unmap(&cpu->packed);
    for (size_t s = 0; s < KERF_SECTION_COUNT; s++) kerf_region_unmap(&cpu->arenas[s]);
    for (size_t g = 0; g < KERF_CACHE_GROUPS; g++) kerf_region_unmap(&cpu->pages[g]);
    kerf_region_unmap(&cpu->slots);
    kerf_region_unmap(&cpu->partials);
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
    .weight_bytes = kerf_cpu_weight_bytes,
    .page_bytes = page_bytes,
    .slot_bytes = kerf_cpu_slot_bytes,
    .peaks = kerf_cpu_peaks,
    .set_threads = set_threads,
    .load = kerf_cpu_load,
    .reserve = reserve,
    .compile = kerf_cpu_compile,
    .submit = kerf_cpu_submit,
    .read = kerf_cpu_read,
    .fetch = kerf_cpu_fetch,
    .put = kerf_cpu_put,
    .poison = kerf_cpu_poison,
    .widen = widen,
    .close = close_cpu,
};

kerf_status kerf_cpu_open(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    static const char *const no_capabilities[] = {NULL}; /* every rule has portable kernels */
    uint32_t features = 0;
    KERF_TRY(kerf_cpu_features(&features, options->isa, err));
    kerf_cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return kerf_fail_memory(err);
    const kerf_host_limits limits = kerf_host_limits_of("", NULL);
    cpu->features = features;
    cpu->cpus = limits.cpus;
    cpu->device = (kerf_device){
        .ops = &ops,
        .target = {.rule_file = "rules/cpu.toml",
                   .capabilities = no_capabilities,
                   .row_bytes = row_bytes,
                   .supports = kerf_cpu_supports},
        .arithmetic = ARITHMETIC,
        .page_positions = KERF_PAGE_POSITIONS,
        .memory_bytes = limits.memory_bytes,
        .free_bytes = UINT64_MAX,
        .uses_host_memory = true,
        .warning = options->isa ? NULL : kerf_cpu_warning(features),
    };
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) cpu->device.target.formats[type] = kerf_cpu_format(type);
    kerf_cpu_identify(&cpu->device.identity, features);
    const uint32_t default_threads = KERF_MIN(cpu->device.identity.cores, limits.cpus);
    const kerf_status status = set_threads(&cpu->device, options->threads ? options->threads : default_threads, err);
    if (status == KERF_OK)
        *out = &cpu->device;
    else
        close_cpu(&cpu->device);
    return status;
}
