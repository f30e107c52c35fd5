/* What writing and reading a KV cache share, in fp8 and q4_0. */
#ifndef KERF_DEVICE_CPU_KERNELS_NARROW_CACHE_H
#define KERF_DEVICE_CPU_KERNELS_NARROW_CACHE_H

#include "checkpoint/types/scaled.h"
#include "device/cpu/kernels/simd.h"

/* LANES codes of E4M3. */
INLINE vf load_fp8(const uint8_t *codes) {
#if LANES == 1
    return vf_splat(kerf_e4m3_to_f32(*codes));
#else
    const vf x = vf_load_e4m3(codes) * 256;
    return vf_select(vf_abs(x) <= KERF_E4M3_MAX, x, vf_splat(NAN));
#endif
}

/* Hadamard's transform of 32 values, from the nearest pairs to the furthest. A q4_0 key is stored as that over 32,
   which spreads its few large values, and a query's transform then gives it the same score. */
INLINE void mix_square(float x[KERF_SQUARE]) {
    UNROLL for (size_t distance = 1; distance < KERF_SQUARE; distance *= 2) {
        UNROLL for (size_t i = 0; i < KERF_SQUARE; i++) {
            if (i & distance) continue;
            const float low = x[i], high = x[i + distance];
            x[i] = low + high, x[i + distance] = low - high;
        }
    }
}

#endif
