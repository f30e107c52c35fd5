/* What the system says about this machine, and about the share of it that this process may use. `root` is the folder
   that holds /proc and /sys: "" but in tests. */
#ifndef KERF_BASE_OS_HOST_H
#define KERF_BASE_OS_HOST_H

#include <stddef.h>

#include "base/os/affinity.h"

/* An environment variable; NULL if it is unset or empty. */
const char *kerf_environment(const char *name);

typedef struct {
    uint32_t cpus; /* logical CPUs in the affinity, capped by the whole CPUs of a cgroup's quota */
    uint64_t memory_bytes;
} kerf_host_limits;

/* `affinity` is NULL for the calling thread's. */
kerf_host_limits kerf_host_limits_of(const char *root, const kerf_affinity *affinity);

/* The default number of threads: one for each fast core in the calling thread's affinity, within the quota. */
uint32_t kerf_host_threads(void);

/* The memory that is free, or that the kernel can take back from its caches; 0 if it does not say. */
uint64_t kerf_host_available_bytes(const char *root);

/* The most memory that this process has had resident; 0 if the kernel does not say. */
uint64_t kerf_host_peak_resident_bytes(void);

/* On x86-64: asks for permission to use AMX's tile registers, without which its instructions trap. */
bool kerf_host_enable_amx(void);

/* On 64-bit Arm: whether the processor has NEON, its dot products, and its int8 matmuls. */
bool kerf_host_has_neon(void);
bool kerf_host_has_neon_dot(void);
bool kerf_host_has_i8mm(void);

/* An Arm processor's main ID register, as text; "" if the system does not show it. */
void kerf_host_arm_id(char *out, size_t capacity);

/* The PCI device id at an address such as "0000:3B:00.0"; 0 if the system does not show it. */
unsigned long kerf_host_pci_id(const char *address);

#endif
