/* The two 16-bit float formats, in plain C. Conversions round to nearest even. */
#ifndef KERF_BASE_FLOAT16_H
#define KERF_BASE_FLOAT16_H

#include <stdint.h>
#include <string.h>

static inline uint32_t kerf_float_bits(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float kerf_bits_float(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float kerf_bf16_to_f32(uint16_t half) { return kerf_bits_float((uint32_t)half << 16); }

static inline uint16_t kerf_f32_to_bf16(float value) {
    const uint32_t bits = kerf_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000) return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float kerf_f16_to_f32(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest >= 0x7c00) return kerf_bits_float(sign | 0x7f800000 | rest << 13);
    if (rest < 0x400) return kerf_bits_float(sign | kerf_float_bits((float)rest * 0x1p-24F));
    return kerf_bits_float(sign | ((rest << 13) + (112U << 23)));
}

/* Values past the range become infinite, as in IEEE 754. */
static inline uint16_t kerf_f32_to_f16(float value) {
    const uint32_t bits = kerf_float_bits(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
    if (rest > 0x7f800000) return (uint16_t)(sign | 0x7e00);
    if (rest >= 0x477ff000) return (uint16_t)(sign | 0x7c00);
    /* Adding 0.5 leaves a subnormal's ten bits, rounded, at the bottom of the sum. */
    if (rest < 0x38800000) return (uint16_t)(sign | (kerf_float_bits(kerf_bits_float(rest) + 0.5F) & 0x7ff));
    return (uint16_t)(sign | (rest - (112U << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
}

#endif
