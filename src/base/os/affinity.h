/* The logical CPUs on which a thread may run, and the physical cores that they belong to. */
#ifndef KERF_BASE_OS_AFFINITY_H
#define KERF_BASE_OS_AFFINITY_H

#include <stdbool.h>
#include <stdint.h>

enum { KERF_AFFINITY_WORDS = 16 };

/* Bit i % 64 of word i / 64 is CPU i. It holds no pointer, so it can be sent to another process. */
typedef struct {
    uint64_t words[KERF_AFFINITY_WORDS];
} kerf_affinity;

/* The calling thread's. It has every CPU if the machine has more than it can list. */
kerf_affinity kerf_affinity_own(void);
bool kerf_affinity_of_parent(kerf_affinity *out);

/* Binds the calling thread, and the threads that it starts afterwards. */
bool kerf_affinity_bind(const kerf_affinity *cpus);

/* Puts the CPUs of `more` into `cpus`. */
void kerf_affinity_add(kerf_affinity *cpus, const kerf_affinity *more);
bool kerf_affinity_overlaps(const kerf_affinity *a, const kerf_affinity *b);
uint32_t kerf_affinity_count(const kerf_affinity *cpus);

/* Counts physical cores with hwloc, which takes milliseconds. A CPU that hwloc does not know counts as one. */
uint32_t kerf_affinity_cores(const kerf_affinity *cpus);

/* Turns off hwloc's warnings, and its plugins, which load X11 and OpenCL. hwloc_topology_init loads them before any
   option can be set, so only the environment can stop it: a program calls this before it starts threads, and the
   library never does. */
void kerf_affinity_quiet_hwloc(void);

#endif
