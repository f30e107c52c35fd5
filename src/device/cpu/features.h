/* What this machine's processor can do. */
#ifndef KERF_DEVICE_CPU_FEATURES_H
#define KERF_DEVICE_CPU_FEATURES_H

#include "base/error.h"
#include "base/os/topology.h"
#include "kerf/device.h"

/* Each stands for every extension that its kernels are compiled with. */
enum {
    KERF_CPU_AVX2 = 1 << 0,
    KERF_CPU_AVX2_VNNI = 1 << 1,
    KERF_CPU_AVX512 = 1 << 2,
    KERF_CPU_AVX512_VNNI = 1 << 3,
    KERF_CPU_AVX512_BF16 = 1 << 4,
    KERF_CPU_AMX = 1 << 5,
    KERF_CPU_NEON = 1 << 6,
    KERF_CPU_NEON_DOT = 1 << 7,
    KERF_CPU_NEON_I8MM = 1 << 8,
};

/* The machine's features, up to the instruction set `isa`, or all of them if it is NULL. */
kerf_status kerf_cpu_features(uint32_t *out, const char *isa, kerf_error *err);

/* What to tell the user of a machine with just these features, or NULL. */
const char *kerf_cpu_warning(uint32_t features);

void kerf_cpu_identify(kerf_identity *out, kerf_topology *topology, uint32_t features);

#endif
