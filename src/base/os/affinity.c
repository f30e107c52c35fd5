#include "base/os/affinity.h"

#include <hwloc.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/file.h"

/* On a little-endian machine, the kernel's mask has kerf_affinity's layout. */
static bool read_affinity(kerf_affinity *out, pid_t process) {
    return sched_getaffinity(process, sizeof *out, (cpu_set_t *)out) == 0;
}

kerf_affinity kerf_affinity_own(void) {
    kerf_affinity own;
    if (!read_affinity(&own, 0)) memset(&own, 0xff, sizeof own);
    return own;
}

bool kerf_affinity_of_parent(kerf_affinity *out) { return read_affinity(out, getppid()); }

bool kerf_affinity_bind(const kerf_affinity *cpus) {
    return sched_setaffinity(0, sizeof *cpus, (const cpu_set_t *)cpus) == 0;
}

void kerf_affinity_add(kerf_affinity *cpus, const kerf_affinity *more) {
    for (size_t i = 0; i < KERF_AFFINITY_WORDS; i++) cpus->words[i] |= more->words[i];
}

bool kerf_affinity_overlaps(const kerf_affinity *a, const kerf_affinity *b) {
    for (size_t i = 0; i < KERF_AFFINITY_WORDS; i++)
        if (a->words[i] & b->words[i]) return true;
    return false;
}

uint32_t kerf_affinity_count(const kerf_affinity *cpus) {
    uint32_t count = 0;
    for (size_t i = 0; i < KERF_AFFINITY_WORDS; i++) count += (uint32_t)__builtin_popcountll(cpus->words[i]);
    return count;
}

/* hwloc crashes if an allocation fails, and it prints a complaint in a sandbox that hides the topology. */
static bool can_run_hwloc(void) {
    void *volatile room = malloc(4 << 20);
    const bool has_room = room != NULL;
    free(room);
    return has_room && kerf_is_folder("/sys/devices/system/cpu/cpu0/topology");
}

/* Finds cores alone: no caches or I/O devices, and nothing that hwloc learns by moving this thread among the CPUs. */
static bool load_cores(hwloc_topology_t topology) {
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_flags(topology,
                             HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    return hwloc_topology_load(topology) == 0;
}

static uint32_t count_on_core(const kerf_affinity *cpus, hwloc_const_cpuset_t core) {
    uint32_t count = 0;
    for (int cpu = hwloc_bitmap_first(core); cpu >= 0 && cpu < 64 * KERF_AFFINITY_WORDS;
         cpu = hwloc_bitmap_next(core, cpu))
        count += cpus->words[cpu / 64] >> cpu % 64 & 1;
    return count;
}

uint32_t kerf_affinity_cores(const kerf_affinity *cpus) {
    uint32_t cores = kerf_affinity_count(cpus);
    hwloc_topology_t topology;
    if (!can_run_hwloc() || hwloc_topology_init(&topology) != 0) return cores;
    if (load_cores(topology))
        for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_CORE, core));) {
            const uint32_t sharing = count_on_core(cpus, core->cpuset);
            if (sharing > 1) cores -= sharing - 1;
        }
    hwloc_topology_destroy(topology);
    return cores;
}

void kerf_affinity_quiet_hwloc(void) {
    setenv("HWLOC_PLUGINS_PATH", "", 0);
    setenv("HWLOC_HIDE_ERRORS", "2", 0);
}
