#include "base/os/topology.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"

/* hwloc crashes if an allocation fails, and it prints a complaint in a sandbox that hides the topology. */
static bool can_run_hwloc(void) {
    void *volatile room = malloc(4 << 20);
    const bool has_room = room != NULL;
    free(room);
    return has_room && kerf_is_folder("/sys/devices/system/cpu/cpu0/topology");
}

/* Finds cores and nodes alone: no caches or I/O devices, and nothing that hwloc learns by moving this thread among the
   CPUs. */
static bool load(hwloc_topology_t topology) {
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    /* A node hangs from the group of its cores. Without groups, every core would seem to be in every node. */
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
    hwloc_topology_set_flags(topology,
                             HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    return hwloc_topology_load(topology) == 0;
}

static kerf_affinity cpus_within(const kerf_affinity *allowed, hwloc_const_cpuset_t set) {
    kerf_affinity cpus;
    for (unsigned i = 0; i < KERF_AFFINITY_WORDS; i++)
        cpus.words[i] = allowed->words[i] & hwloc_bitmap_to_ith_ulong(set, i);
    return cpus;
}

/* The scheduler's figure for the core, as Arm and hybrid processors have it; 0 if there is none. */
static unsigned long capacity_of(hwloc_topology_t topology, hwloc_obj_t core) {
    const int kind = hwloc_cpukinds_get_by_cpuset(topology, core->cpuset, 0);
    unsigned count = 0;
    struct hwloc_info_s *infos = NULL;
    if (kind >= 0) hwloc_cpukinds_get_info(topology, (unsigned)kind, NULL, NULL, &count, &infos, 0);
    for (unsigned i = 0; i < count; i++)
        if (strcmp(infos[i].name, "LinuxCapacity") == 0) return strtoul(infos[i].value, NULL, 10);
    return 0;
}

static void add_fast_cores(kerf_topology *out, int node, const kerf_affinity *cpus, uint32_t cores) {
    if (node < 0 || node >= KERF_NUMA_NODE_LIMIT) node = 0;
    out->fast_cores += cores;
    out->nodes[node].cores += cores;
    kerf_affinity_add(&out->nodes[node].cpus, cpus);
}

/* Takes the CPUs that it counts out of `left`. */
static void add_cores(kerf_topology *out, kerf_affinity *left, hwloc_topology_t topology) {
    unsigned long most = 0;
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_CORE, core));) {
        const kerf_affinity cpus = cpus_within(left, core->cpuset);
        if (kerf_affinity_count(&cpus) > 0) most = KERF_MAX(most, capacity_of(topology, core));
    }
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_CORE, core));) {
        const kerf_affinity cpus = cpus_within(left, core->cpuset);
        if (kerf_affinity_count(&cpus) == 0) continue;
        out->cores++;
        if (2 * capacity_of(topology, core) >= most) add_fast_cores(out, hwloc_bitmap_first(core->nodeset), &cpus, 1);
        for (size_t i = 0; i < KERF_AFFINITY_WORDS; i++) left->words[i] &= ~cpus.words[i];
    }
}

void kerf_topology_of(kerf_topology *out, const kerf_affinity *cpus) {
    *out = (kerf_topology){0};
    kerf_affinity left = *cpus;
    hwloc_topology_t topology;
    if (can_run_hwloc() && hwloc_topology_init(&topology) == 0) {
        if (load(topology)) add_cores(out, &left, topology);
        hwloc_topology_destroy(topology);
    }
    out->cores += kerf_affinity_count(&left);
    add_fast_cores(out, 0, &left, kerf_affinity_count(&left));
}

bool kerf_topology_spans_nodes(const kerf_topology *topology, uint32_t threads) {
    uint32_t most = 0;
    for (size_t i = 0; i < KERF_NUMA_NODE_LIMIT; i++) most = KERF_MAX(most, topology->nodes[i].cores);
    return most < KERF_MIN(threads, topology->fast_cores);
}

const kerf_affinity *kerf_topology_place(const kerf_topology *topology, uint32_t thread, uint32_t threads) {
    const bool avoids_slow_cores = topology->fast_cores < topology->cores && threads <= topology->fast_cores;
    if (!avoids_slow_cores && !kerf_topology_spans_nodes(topology, threads)) return NULL;
    size_t node = 0;
    for (uint32_t core = thread * topology->fast_cores / threads; core >= topology->nodes[node].cores; node++)
        core -= topology->nodes[node].cores;
    return &topology->nodes[node].cpus;
}

void kerf_topology_quiet_hwloc(void) {
    setenv("HWLOC_PLUGINS_PATH", "", 0);
    setenv("HWLOC_HIDE_ERRORS", "2", 0);
}
