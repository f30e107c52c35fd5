// The elementary functions and elementwise ops, with the bits of the CPU's scalar kernels. The language gives correctly
// rounded sums, products and `fused`; its division and square root may only start those below. A subnormal counts as
// zero.
#ifndef EXACT_H
#define EXACT_H
#include "language.inc"

#define INFINITE_BITS 0x7f800000u
#define SIGN_BIT 0x80000000u
#define NOT_A_NUMBER float_of(0x7fc00000u)
#define MINUS_INFINITY float_of(0xff800000u)
#define LEAST_BITS 0x2b800000u // the floor, 2^-40
#define ROUNDER 12582912.0f    // added to a float below 2^22, it leaves the nearest integer in the low bits

INLINE uint magnitude_bits(float x) { return bits_of(x) & ~SIGN_BIT; }
INLINE bool is_nan(float x) { return magnitude_bits(x) > INFINITE_BITS; }
INLINE bool is_finite(float x) { return magnitude_bits(x) < INFINITE_BITS; }
INLINE float floored(float x) { return magnitude_bits(x) < LEAST_BITS ? 0.0f : x; }
INLINE float finite_or_nan(float x) { return is_finite(x) ? x : NOT_A_NUMBER; }
INLINE float higher(float a, float b) { return a > b ? a : b; }
INLINE float lower(float a, float b) { return a < b ? a : b; }
INLINE uint mantissa_of(float x) { return (bits_of(x) & 0x7fffffu) | 0x800000u; }
INLINE uint div_up(uint n, uint unit) { return (n + unit - 1u) / unit; }

#ifndef DIVIDES_EXACTLY
// The machine's quotient is within a few units, so the remainder of a slightly lower one fits 32 bits. No quotient
// lies halfway between two floats.
INLINE float divide(float a, float b) {
    const uint a_exponent = magnitude_bits(a) >> 23, b_exponent = magnitude_bits(b) >> 23, bottom = mantissa_of(b);
    const uint shift = mantissa_of(a) < bottom ? 1u : 0u, top = mantissa_of(a) << shift;
    const int exponent = int(a_exponent) - int(b_exponent) + 127 - int(shift);
    const uint under = uint(float(top) / float(bottom) * 8388608.0f) - 8u, rest = (top << 23) - under * bottom;
    uint bits = (uint(exponent - 1) << 23) + under + (rest + bottom / 2u) / bottom;
    if (exponent > 254) bits = INFINITE_BITS;
    if (exponent < 1) bits = 0u;
    if (a_exponent == 255u || b_exponent == 0u) bits = INFINITE_BITS;
    if (a_exponent == 0u || b_exponent == 255u) bits = 0u;
    const bool is_undefined = is_nan(a) || is_nan(b) || (a_exponent == b_exponent && a_exponent % 255u == 0u);
    return is_undefined ? NOT_A_NUMBER : float_of(bits | ((bits_of(a) ^ bits_of(b)) & SIGN_BIT));
}

// Likewise. A root r is the nearest when the remainder lies in (-r, r].
INLINE float square_root(float x) {
    const uint exponent = magnitude_bits(x) >> 23, mantissa = mantissa_of(x) << (1u - exponent % 2u);
    uint root = uint(sqrt(float(mantissa) * 8388608.0f)) - 16u;
    root += ((mantissa << 23) - root * root) / (2u * root + 64u);
    UNROLL for (int i = 0; i < 2; i++) root += int((mantissa << 23) - root * root) > int(root) ? 1u : 0u;
    if (exponent == 0u) return float_of(bits_of(x) & SIGN_BIT);
    if (bits_of(x) >= INFINITE_BITS) return bits_of(x) == INFINITE_BITS ? x : NOT_A_NUMBER;
    return float_of((((exponent + 127u) / 2u - 1u) << 23) + root);
}
#endif

INLINE float exp_of(float given) {
    const float x = higher(-70.0f, lower(88.0f, given));
    const float rounded = fused(x, float_of(0x3fb8aa3bu), ROUNDER), n = rounded - ROUNDER;
    const float r = fused(n, float_of(0xb5bfbe8eu), fused(n, float_of(0xbf317200u), x));
    float sum = fused(fused(1.0f / 720.0f, r, 1.0f / 120.0f), r, 1.0f / 24.0f);
    sum = fused(fused(fused(fused(sum, r, 1.0f / 6.0f), r, 0.5f), r, 1.0f), r, 1.0f);
    const float power = sum * float_of((bits_of(rounded) + 127u) << 23), number = given < -27.7f ? 0.0f : power;
    return is_nan(given) ? given : number;
}

INLINE float times_sigmoid(float x, float u) { return divide(x, 1.0f + exp_of(-u)); }
INLINE float gelu_of(float x) { return times_sigmoid(x, fused(x * x, x * 0.044715f, x) * 1.5957691216f); }

INLINE float gelu_erf_of(float x) {
    const float t = divide(1.0f, fused(float_of(magnitude_bits(x)), 0.2316419f, 1.0f));
    float sum = fused(fused(1.330274429f, t, -1.821255978f), t, 1.781477937f);
    sum = fused(fused(sum, t, -0.356563782f), t, 0.319381530f);
    const float tail = exp_of(x * x * -0.5f) * (sum * t * 0.3989422804f);
    return x * (x < 0.0f ? tail : 1.0f - tail);
}

INLINE float tanh_of(float u) {
    const float square = u * u, e = exp_of(u * 2.0f);
    float series = fused(fused(62.0f / 2835.0f, square, -17.0f / 315.0f), square, 2.0f / 15.0f);
    series = fused(fused(series, square, -1.0f / 3.0f), square, 1.0f);
    return magnitude_bits(u) < bits_of(0.25f) ? u * series : divide(e - 1.0f, e + 1.0f);
}

INLINE float softplus(float x) {
    const float e = exp_of(float_of(bits_of(x) | SIGN_BIT)), z = divide(e, 2.0f + e), square = z * z;
    float series = fused(fused(fused(2.0f / 15.0f, square, 2.0f / 13.0f), square, 2.0f / 11.0f), square, 2.0f / 9.0f);
    series = fused(fused(fused(series, square, 2.0f / 7.0f), square, 2.0f / 5.0f), square, 2.0f / 3.0f);
    return fused(fused(series, square, 2.0f), z, x > 0.0f ? x : 0.0f);
}

// The ops of circuit/ops.inc, under their names. The caller floors the result.
INLINE float op_add(float a, float b, float scale) { return a + b; }
INLINE float op_mul(float a, float b, float scale) { return a * b; }
INLINE float op_gain(float a, float b, float scale) { return a * floored(b); }
INLINE float op_scale(float a, float b, float scale) { return a * floored(scale); }
INLINE float op_softcap(float a, float b, float scale) { return tanh_of(divide(finite_or_nan(a), scale)) * scale; }
INLINE float op_silu(float a, float b, float scale) { return times_sigmoid(a, a); }
INLINE float op_silu_mul(float a, float b, float scale) { return times_sigmoid(a, a) * b; }
INLINE float op_gelu(float a, float b, float scale) { return gelu_of(a); }
INLINE float op_gelu_mul(float a, float b, float scale) { return gelu_of(a) * b; }
INLINE float op_gelu_erf(float a, float b, float scale) { return gelu_erf_of(a); }
INLINE float op_gelu_erf_mul(float a, float b, float scale) { return gelu_erf_of(a) * b; }
INLINE float op_sigmoid_mul(float a, float b, float scale) { return times_sigmoid(b, finite_or_nan(a)); }

INLINE float op_minus(float a, float b, float scale) { return a - floored(b); }

INLINE float op_clamp(float a, float b, float scale) {
    return is_finite(a) ? higher(floored(b), lower(floored(scale), a)) : NOT_A_NUMBER;
}

INLINE float op_relu2(float a, float b, float scale) {
    const float positive = higher(0.0f, a);
    return is_finite(a) ? positive * positive : NOT_A_NUMBER;
}

INLINE float op_clamped_swiglu(float a, float b, float scale) {
    const float gate = lower(scale, a), up = higher(-scale, lower(scale, b));
    return is_finite(a) && is_finite(b) ? times_sigmoid(gate, gate * 1.702f) * (up + 1.0f) : NOT_A_NUMBER;
}

// To the nearest bf16, ties to even.
INLINE float round_bf16(float x) {
    return is_nan(x) ? NOT_A_NUMBER : float_of((bits_of(x) + 0x7fffu + (bits_of(x) >> 16 & 1u)) & 0xffff0000u);
}

// Likewise to the bits of an f16, or of NaN past its range. A machine's own conversion may round otherwise.
INLINE uint f16_or_nan(float x) {
    const uint sign_bit = bits_of(x) >> 16 & 0x8000u, rest = magnitude_bits(x);
    if (rest >= 0x477ff000u) return 0x7e00u;
    if (rest < 0x38800000u) return sign_bit | (bits_of(float_of(rest) + 0.5f) & 0x7ffu);
    return sign_bit | (rest - (112u << 23) + 0xfffu + (rest >> 13 & 1u)) >> 13;
}

// The first or the second half of a word.
INLINE float f16_in(uint word, uint second) { return from_f16(word >> 16u * second); }
INLINE float bf16_in(uint word, uint second) { return float_of(second != 0u ? word & 0xffff0000u : word << 16); }
INLINE int byte_in(uint word, uint index) { return int(word << (24u - 8u * index)) >> 24; }

// As the top of an f16, a code is its value over 256.
INLINE float e4m3_in(uint word, uint index) {
    const uint code = word >> 8u * index;
    return from_f16((code & 0x80u) << 8 | (code & 0x7fu) << 7) * 256.0f;
}

// The nearest code, or that of NaN past the range. Adding 2^14 leaves a subnormal's bits at the bottom of the sum.
INLINE uint e4m3_or_nan(float x) {
    const uint sign_bit = bits_of(x) >> 24 & 0x80u, rest = magnitude_bits(x);
    if (rest > bits_of(464.0f)) return 0x7fu;
    if (rest < 121u << 23) return sign_bit | (bits_of(float_of(rest) + 16384.0f) & 15u);
    return sign_bit | (rest - (120u << 23) + 0x7ffffu + (rest >> 20 & 1u)) >> 20;
}

// Cards convert integers at a fraction of the rate at which they add. A small one that is added to BIAS is the bits of
// that float plus ROUNDER.
#define BIAS 0x4b400000
INLINE float unbiased(int biased) { return float_of(uint(biased)) - ROUNDER; }
INLINE float small_float(int small) { return unbiased(BIAS + small); }

INLINE uint word_in(words4 chunk, uint index) {
    return index == 0u ? chunk.x : index == 1u ? chunk.y : index == 2u ? chunk.z : chunk.w;
}

// Types of weights and of KV caches.
#define F32 1
#define F16 2
#define BF16 3
#define CODES 4
#define FP8 5
#define NIBBLES 6 // a cache's q4_0

#endif
