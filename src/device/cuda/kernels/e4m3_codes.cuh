// Rounding bf16 values to E4M3, under a scale that takes the largest of their magnitudes to 448.
#pragma once
#include "common.cuh"

// Magnitudes are ordered as their bits are, and NaN's are the highest. So values that are not finite get a scale that
// is not.
constexpr u32 LEAST_LARGEST = (127 - 100) << 23;

INLINE float factor_for(float largest) { return 448 / largest; }
INLINE float scale_for(float largest) { return largest * (1.0F / 448); }

INLINE u32 two_codes(u32 low, u32 high, float factor) {
    u16 codes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
        : "=h"(codes)
        : "f"(__uint_as_float(high) * factor), "f"(__uint_as_float(low) * factor));
    return codes;
}

// By a block whose Share is a whole row. In place of the row's bf16 values it stores their codes, as e4m3_rows.cuh
// would make them, and then their scale.
template <int WIDTH, class Share>
INLINE void store_codes(char *out, const Share &share, const float (&xs)[Share::COUNT]) {
    __shared__ u32 largest[Share::MEMBERS / 32];
    u32 values[Share::COUNT], most = LEAST_LARGEST;
    share.each([&](int i, int, int) { values[i] = pack<bf16>(0, xs[i]), most = max(most, values[i] & 0x7fffffff); });
    most = __reduce_max_sync(~0U, most);
    if (threadIdx.x % 32 == 0) largest[threadIdx.x / 32] = most;
    __syncthreads();
    most = __reduce_max_sync(~0U, largest[threadIdx.x % (Share::MEMBERS / 32)]);
    const float factor = factor_for(__uint_as_float(most));
    char *own = out + (threadIdx.x / 16 * 16 + threadIdx.x % 8 * 2 + threadIdx.x / 8 % 2);
    share.each([&](int i, int, int) { own[i * Share::MEMBERS] = (char)two_codes(values[i], 0, factor); });
    if (threadIdx.x == 0) *(float *)(out + WIDTH) = scale_for(__uint_as_float(most));
}
