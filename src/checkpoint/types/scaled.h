/* The small floats that scales and codes are kept in, and the types that packed tensors become. */
#ifndef KERF_CHECKPOINT_TYPES_SCALED_H
#define KERF_CHECKPOINT_TYPES_SCALED_H

#include <math.h>

#include "base/float16.h"
#include "checkpoint/dtype.h"

/* E4M3 is a sign, four bits of exponent biased by 7, and three of fraction. Its highest magnitude stands for NaN. */
#define KERF_E4M3_MAX 448.0F

static inline bool kerf_e4m3_is_nan(uint8_t code) { return (code & 0x7f) == 0x7f; }

static inline float kerf_e4m3_magnitude(uint8_t code) {
    const uint32_t size = code & 0x7fU;
    return size < 8 ? (float)size * 0x1p-9F : kerf_bits_float((size << 20) + ((127U - 7) << 23));
}

static inline float kerf_e4m3_to_f32(uint8_t code) {
    const float value = kerf_e4m3_is_nan(code) ? NAN : kerf_e4m3_magnitude(code);
    return code & 0x80 ? -value : value;
}

/* Rounds a value within the range to nearest even. Adding 2^14 leaves a subnormal's bits at the bottom of the sum. */
static inline uint8_t kerf_f32_to_e4m3(float value) {
    const uint32_t bits = kerf_float_bits(value), sign = bits >> 24 & 0x80, rest = bits & 0x7fffffff;
    if (rest < (127U - 6) << 23) return (uint8_t)(sign | (kerf_float_bits(kerf_bits_float(rest) + 0x1p14F) & 15));
    return (uint8_t)(sign | (rest - ((127U - 7) << 23) + 0x7ffff + (rest >> 20 & 1)) >> 20);
}

/* The code of NaN for a value that would round past the range, as a KV cache has it. */
static inline uint8_t kerf_f32_to_e4m3_or_nan(float value) {
    return fabsf(value) <= 464 ? kerf_f32_to_e4m3(value) : 0x7f;
}

/* E8M0 is 2^(code - 127). This gives half of that, since FP4's levels are doubled. */
static inline float kerf_e8m0_half(uint8_t code) {
    return kerf_bits_float(code < 2 ? 0x200000U << code : (code - 1U) << 23);
}

/* The inverse of `unpack` for MXFP4, NVFP4, the integer and FP8 types, Q4_0 and Q8_0. */
void kerf_block_store(uint8_t *restrict out, kerf_dtype type, const kerf_block *restrict block);

#endif
