/* How much of the machine this process may use. */
#ifndef KERF_BASE_OS_HOST_H
#define KERF_BASE_OS_HOST_H

#include <sched.h>
#include <stdint.h>

typedef struct {
    uint32_t cores;   /* physical, in the affinity mask */
    uint32_t threads; /* the fewer of `cores` and the whole CPUs of the quota */
    uint32_t cpus;    /* likewise for logical CPUs: more threads than this take turns */
    uint64_t memory_bytes;
} kerf_host_limits;

/* Reads /proc and /sys under `root`, which is "" but in tests. `mask` is NULL for this thread's affinity. */
kerf_host_limits kerf_host_limits_of(const char *root, const cpu_set_t *mask);

/* The memory that is free, or that the kernel can take back from its caches; 0 if it does not say. */
uint64_t kerf_host_available_bytes(const char *root);

#endif
