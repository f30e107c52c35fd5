/* The physical cores and NUMA nodes behind a set of CPUs, and where on them a pool's threads go. */
#ifndef KERF_BASE_OS_TOPOLOGY_H
#define KERF_BASE_OS_TOPOLOGY_H

#include "base/os/affinity.h"

/* The cores of nodes with higher numbers count as one node with the rest that hwloc cannot place. */
enum { KERF_NUMA_NODE_LIMIT = 32 };

/* A core is slow if it has less than half the capacity of the fastest. A step would mostly wait for its last item. */
typedef struct {
    uint32_t cores, fast_cores;
    struct {
        uint32_t cores;
        kerf_affinity cpus;
    } nodes[KERF_NUMA_NODE_LIMIT]; /* by the system's number; of fast cores alone */
} kerf_topology;

/* Asks hwloc, which takes milliseconds. A CPU that it does not know counts as a fast core of node 0. */
void kerf_topology_of(kerf_topology *out, const kerf_affinity *cpus);

/* Whether so many threads need more than one node. They then fill the nodes in order, each in proportion to its
   cores. */
bool kerf_topology_spans_nodes(const kerf_topology *topology, uint32_t threads);

/* The CPUs to keep one of `threads` on; NULL where the system's own choice will do. */
const kerf_affinity *kerf_topology_place(const kerf_topology *topology, uint32_t thread, uint32_t threads);

/* Turns off hwloc's warnings, and its plugins, which load X11 and OpenCL. hwloc_topology_init loads them before any
   option can be set, so only the environment can stop it: a program calls this before it starts threads, and the
   library never does. */
void kerf_topology_quiet_hwloc(void);

#endif
