/* The vector operations that the kernels are written in. Arithmetic, shifts and comparisons are the compiler's own on
   these types; each instruction set's header adds what they lack. With one lane, the kernels are scalar code. */
#ifndef KERF_DEVICE_CPU_KERNELS_SIMD_H
#define KERF_DEVICE_CPU_KERNELS_SIMD_H

#include <math.h>
#include <string.h>

#include "base/float16.h"
#include "device/cpu/kernels.h"

#ifdef KERF_NO_UNROLL
#define UNROLL _Pragma("GCC unroll 1")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(KERF_PORTABLE)
#define LANES 1
#elif defined(__AVX512F__) || defined(KERF_PLAIN_UNITS)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

typedef float vf __attribute__((vector_size(LANES * 4)));
typedef int32_t vi __attribute__((vector_size(LANES * 4)));
typedef int16_t vh __attribute__((vector_size(LANES * 4))); /* two a lane */
typedef uint32_t vu __attribute__((vector_size(LANES * 4)));

/* Each header defines:
     vf_fma(a, b, c)                       a * b + c, rounded once
     vf_accumulate(sum, a, b)              the same for a tile's sum, which stays in its register
     vf_max(a, b), vf_min(a, b)            a > b ? a : b and a < b ? a : b, so a NaN in b comes through
     vi_max(a, b), vi_highest, vi_total    lane by lane; and the highest lane, and the lanes' sum
     vf_load_f16, vf_store_f16             LANES halves
     vi_load_i8, vi_load_u16               LANES narrow integers, widened
     vi_store_i8, vi_store_u16             the reverse, for values that fit
   and those for vector units also:
     vi_lookup(table, codes)               each byte, 0 to 15, replaced from a table of 16
     vf_load_e4m3                          LANES codes of FP8, over 256; the code of NaN gives a number
     vi_dot_pairs(a, b)                    a lane's two int16 matmuls, added
     vi_dot_quads(run, codes, x)           adds each lane's four matmuls of a code and a signed byte
     vi_start_run(codes, x)                the same, from zero
     vi_end_run(run, factor)               the run as int32, times vi_run_factor(pairs, half) or RUN_FACTOR(constant)
     in_order(value)                       the value, which the compiler must have made by this point
     vh_load_i8                            2 * LANES bytes, widened
     NARROW_RUNS                           1 if a run is two int16 a lane, which must not overflow
     vi_magnitudes(bytes)                  of each signed byte; only with narrow runs
     SIGNED_CODES                          1 if vi_dot_quads reads codes as signed */
#ifdef KERF_PLAIN_UNITS /* the tests' header */
#include KERF_PLAIN_UNITS
#elif LANES == 1
#include "device/cpu/kernels/simd_portable.h"
#elif LANES == 4
#include "device/cpu/kernels/simd_neon.h"
#else
#include "device/cpu/kernels/simd_x86.h"
#endif

#if LANES > 1 && !NARROW_RUNS
#define RUN_FACTOR(constant) (constant)
INLINE vi vi_start_run(vi codes, vi x) { return vi_dot_quads((vi){0}, codes, x); }
INLINE vi vi_run_factor(vi pairs, int half) { return (half ? pairs : (vi)((vu)pairs << 16)) >> 16; }
INLINE vi vi_end_run(vi run, vi factor) { return run * factor; }
#endif

INLINE vi vi_splat(int32_t value) { return value + (vi){0}; }
INLINE vf vf_splat(float value) { return value - (vf){0}; }
INLINE vf vf_from(vi value) { return __builtin_convertvector(value, vf); }
INLINE vf vf_select(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }
INLINE vf vf_abs(vf x) { return (vf)((vi)x & INT32_MAX); }

INLINE vf vf_floored(vf x) { return (vf)(~(vf_abs(x) < KERF_LEAST) & (vi)x); }

/* To the nearest bf16, ties to even. */
INLINE vf vf_round_bf16(vf x) {
    const vu bits = (vu)x, rounded = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
    return vf_select(vf_abs(x) <= INFINITY, (vf)rounded, vf_splat(NAN));
}

/* NaN in place of a value that the type would round to an infinity. An infinite key can score minus infinity, which
   attention would take for a weight of zero; NaN reaches the logits. */
INLINE vf fitting_or_nan(vf x, kerf_dtype type) {
    const float bound = type == KERF_F16 ? 65520.0F : type == KERF_BF16 ? 0x1.ffp127F : INFINITY;
    return vf_select(vf_abs(x) < bound, x, vf_splat(NAN));
}

/* The first or second of each lane's two bf16. */
INLINE vf vf_from_pairs(vi pairs, bool second) { return (vf)(second ? (vu)pairs & 0xffff0000 : (vu)pairs << 16); }

/* Makes the compiler store the object here, and read all memory again. Otherwise it would try to keep more values in
   registers than there are. */
INLINE void keep_in_memory(const void *object) { __asm__ volatile("" : : "r"(object) : "memory"); }

INLINE vi vi_load(const void *from) {
    vi value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE vf vf_load(const void *from) {
    vf value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void vf_store(void *to, vf value) { memcpy(to, &value, sizeof value); }

/* The first `count` lanes, with zeros after; and the reverse. */
INLINE vf load_some(const float *from, size_t count) {
    if (count >= LANES) return vf_load(from);
    float lanes[LANES] = {0};
    memcpy(lanes, from, count * sizeof *from);
    return vf_load(lanes);
}

INLINE void store_some(float *to, vf x, size_t count) {
    if (count >= LANES)
        vf_store(to, x);
    else
        memcpy(to, &x, count * sizeof *to);
}

/* For values that are rounded to bf16 already. */
INLINE void vf_store_bf16(void *to, vf x) { vi_store_u16(to, (vi)((vu)x >> 16)); }

/* Four bytes, in every lane. */
INLINE vi vi_splat_quad(const void *from) {
    int32_t quad = 0;
    memcpy(&quad, from, sizeof quad);
    return vi_splat(quad);
}

INLINE vf vf_lane_indices(void) {
    static const float indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vf_load(indices);
}

/* Adding it to a float below 2^22 leaves the nearest integer, ties to even, in the sum's low bits. */
#define ROUNDER 0x1.8p23F

INLINE vi vi_nearest(vf x) { return (vi)((vu)(x + ROUNDER) - (vu)vf_splat(ROUNDER)); }

/* A sum along a row is kept in 16 stripes by index, which are joined by halves. */
enum { STRIPES = 16, STRIPE_VECTORS = STRIPES / LANES };

INLINE float join_stripes(const vf stripes[STRIPE_VECTORS]) {
    float sums[STRIPES];
    memcpy(sums, stripes, sizeof sums);
    UNROLL for (int half = STRIPES / 2; half > 0; half /= 2) {
        UNROLL for (int i = 0; i < half; i++) sums[i] += sums[i + half];
    }
    return sums[0];
}

/* A polynomial is a long chain, and a processor looks too few instructions ahead to overlap many of them. So this many
   vectors take each of its steps together. */
enum { CHAINS_AT_ONCE = LANES == 1 ? 1 : 4 };

#define EACH_CHAIN(j, count) UNROLL for (size_t j = 0; (j) < (count); (j)++)

/* For up to CHAINS_AT_ONCE vectors, in place. `terms` start at the highest power. */
INLINE void vf_polynomials(vf *x, size_t count, const float *terms, size_t term_count) {
    vf sums[CHAINS_AT_ONCE];
    EACH_CHAIN(j, count) sums[j] = vf_splat(terms[0]);
    UNROLL for (size_t i = 1; i < term_count; i++) {
        EACH_CHAIN(j, count) sums[j] = vf_fma(sums[j], x[j], vf_splat(terms[i]));
    }
    EACH_CHAIN(j, count) x[j] = sums[j];
}

/* e^x = 2^n * e^r, with |r| <= ln(2) / 2, likewise. Results under the floor are zero; they stop growing at e^88; and
   NaN stays NaN. */
INLINE void vf_exps(vf *x, size_t count) {
    vf r[CHAINS_AT_ONCE], rounded[CHAINS_AT_ONCE];
    EACH_CHAIN(j, count) r[j] = vf_max(vf_splat(-70), vf_min(vf_splat(88), x[j]));
    EACH_CHAIN(j, count) rounded[j] = vf_fma(r[j], vf_splat(0x1.715476p0F), vf_splat(ROUNDER));
#ifdef KERF_FAST_EXP
    /* The cubic with the least relative error, 7.5e-5. */
    static const float terms[] = {0.16566834F, 0.50496326F, 1.00016419F, 0.99992807F};
    EACH_CHAIN(j, count) r[j] = vf_fma(rounded[j] - ROUNDER, vf_splat(-0x1.62e43p-1F), r[j]);
#else
    static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    EACH_CHAIN(j, count) r[j] = vf_fma(rounded[j] - ROUNDER, vf_splat(-0x1.62e4p-1F), r[j]);
    EACH_CHAIN(j, count) r[j] = vf_fma(rounded[j] - ROUNDER, vf_splat(-0x1.7f7d1cp-20F), r[j]);
#endif
    vf_polynomials(r, count, terms, KERF_COUNT(terms));
    EACH_CHAIN(j, count) x[j] = (vf)(~(x[j] < -27.7F) & (vi)(r[j] * (vf)(((vu)rounded[j] + 127) << 23)));
}

INLINE vf vf_exp(vf x) {
    vf_exps(&x, 1);
    return x;
}

#endif
