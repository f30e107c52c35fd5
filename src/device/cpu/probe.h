/* A quick comparison of vector kernels with the scalar ones, as a device opens. Kernels for some extensions have run
   only on an emulator or a model of their instructions, and none may give wrong bits on the real ones. */
#ifndef KERF_DEVICE_CPU_PROBE_H
#define KERF_DEVICE_CPU_PROBE_H

#include "device/cpu/siblings.h"

/* Such as kerf_cpu_kernels. */
typedef size_t (*kerf_cpu_lister)(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], uint32_t features,
                                  const kerf_problem *problem);

/* Finds the features that have a matmul or attention kernel with other bits than the scalar one. Plain AVX2 is taken on
   trust, since every build's tests run it. */
kerf_status kerf_cpu_probe(uint32_t *wrong, uint32_t features, kerf_cpu_lister list, kerf_error *err);

#endif
