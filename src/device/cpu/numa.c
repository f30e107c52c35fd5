/* Keeping threads, and the weights that they read, on the same NUMA node. */
#include "device/cpu/cpu.h"

void kerf_cpu_place_threads(const kerf_cpu *cpu) {
    for (uint32_t thread = 1; thread < cpu->device.threads; thread++) {
        const kerf_affinity *cpus = kerf_topology_place(&cpu->topology, thread, cpu->device.threads);
        if (cpus) kerf_thread_pool_bind(cpu->device.pool, thread, cpus);
    }
}

/* Threads start on a matmul's outputs in their own order, and so each node's on one part of each stream. */
static void place_stream(const kerf_cpu *cpu, const uint8_t *stream, size_t bytes) {
    const uint8_t *start = stream;
    for (uint32_t node = 0, cores = 0; node < KERF_NUMA_NODE_LIMIT; node++) {
        cores += cpu->topology.nodes[node].cores;
        const uint8_t *end = stream + bytes * cores / cpu->topology.fast_cores;
        kerf_region_prefer_nodes(&cpu->packed, start, end, UINT64_C(1) << node);
        start = end;
    }
}

void kerf_cpu_place_weights(const kerf_cpu *cpu) {
    const kerf_topology *topology = &cpu->topology;
    if (!kerf_topology_spans_nodes(topology, cpu->device.threads) || kerf_memory_has_policy()) return;
    uint64_t nodes = 0;
    for (uint32_t node = 0; node < KERF_NUMA_NODE_LIMIT; node++)
        nodes |= (uint64_t)(topology->nodes[node].cores > 0) << node;
    /* Any thread may read an expert or a table. */
    kerf_region_prefer_nodes(&cpu->packed, cpu->packed.data, cpu->packed.data + cpu->packed.size, nodes);
    const kerf_graph *graph = cpu->device.graph;
    for (uint32_t i = 0; i < graph->weight_count; i++) {
        if (graph->weights[i].use != KERF_WEIGHT_MATRIX || graph->weights[i].experts) continue;
        const kerf_matrix matrix = kerf_cpu_matrix(&graph->weights[i], cpu->weights[i]);
        for (size_t stream = 0; stream < KERF_STREAMS; stream++)
            place_stream(cpu, matrix.data + stream * matrix.stream_bytes, matrix.stream_bytes);
    }
}
