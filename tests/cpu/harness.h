/* What the kernel tests share. */
#ifndef KERF_TESTS_CPU_HARNESS_H
#define KERF_TESTS_CPU_HARNESS_H

#include <stdlib.h>

#include "device/cpu/features.h"
#include "device/cpu/siblings.h"
#include "support/test.h"

enum { POISON = 0xff }; /* NaN in every float type */

static inline uint32_t machine_features(void) {
    uint32_t features = 0;
    assert_ok(kerf_cpu_features(&features, NULL, &err));
    return features;
}

/* The reference comes first. */
static inline size_t kernels_for(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], const char *family, kerf_dtype type,
                                 uint32_t rows) {
    const size_t count =
        kerf_cpu_kernels(out, machine_features(), &(kerf_problem){family, type, rows, .n = 256, .k = 256});
    require(count > 0 && count < KERF_SIBLING_LIMIT && out[0].sibling.is_reference, "%s has %zu kernels", family,
            count);
    return count;
}

/* Aligned to a line. */
static inline void *filled(size_t size, int byte) {
    void *memory = NULL;
    require(posix_memalign(&memory, KERF_LINE, size) == 0, "out of memory");
    return memset(memory, byte, size);
}

static inline float *random_floats(size_t count, float size, uint64_t *seed) {
    float *values = filled(kerf_round_up(count, KERF_Q8_BLOCK) * sizeof(float), POISON);
    for (size_t i = 0; i < count; i++) values[i] = size * test_random_float(seed);
    return values;
}

static inline bool is_poison(const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (((const uint8_t *)bytes)[i] != POISON) return false;
    return true;
}

#endif
