#include "base/os/affinity.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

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

bool kerf_affinity_bind(pthread_t thread, const kerf_affinity *cpus) {
    return pthread_setaffinity_np(thread, sizeof *cpus, (const cpu_set_t *)cpus) == 0;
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
