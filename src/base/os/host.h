/* How much of the machine this process may use. `root` is the folder that holds /proc and /sys: "" but in tests. */
#ifndef KERF_BASE_OS_HOST_H
#define KERF_BASE_OS_HOST_H

#include "base/os/affinity.h"

typedef struct {
    uint32_t
        cpus; /* logical CPUs in the affinity, at most the whole CPUs of a cgroup's quota; more threads take turns */
    uint64_t memory_bytes;
} kerf_host_limits;

/* `affinity` is NULL for the calling thread's. */
kerf_host_limits kerf_host_limits_of(const char *root, const kerf_affinity *affinity);

/* The default number of threads: one for each physical core in the calling thread's affinity, within the quota. */
uint32_t kerf_host_threads(void);

/* The memory that is free, or that the kernel can take back from its caches; 0 if it does not say. */
uint64_t kerf_host_available_bytes(const char *root);

/* The most memory that this process has had resident; 0 if the kernel does not say. */
uint64_t kerf_host_peak_resident_bytes(void);

#endif
