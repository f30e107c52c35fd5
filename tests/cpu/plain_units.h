/* simd.h's operations on 16 lanes, as AVX-512 with VNNI and bf16 has them, and amx.h's, in plain C. The kernels that
   need those units are compiled over this too, so that any processor can check them. simd.h includes it. */
#ifndef KERF_TESTS_CPU_PLAIN_UNITS_H
#define KERF_TESTS_CPU_PLAIN_UNITS_H

#include "cpu/plain_amx.h"

#define AMX_LOAD_CONFIG(config) plain_amx_configure((const uint8_t *)&(config))
#define AMX_RELEASE() plain_amx_release()
#define AMX_ZERO(tile) plain_amx_zero(tile)
#define AMX_LOAD(tile, from, stride) plain_amx_load(tile, from, stride)
#define AMX_STREAM(tile, from, stride) plain_amx_load(tile, from, stride)
#define AMX_STORE(tile, to, stride) plain_amx_store(tile, to, stride)
#define AMX_DOT_BF16(sums, x, w) plain_amx_dot(sums, x, w, true)
#define AMX_DOT_INT8(sums, x, w) plain_amx_dot(sums, x, w, false)

/* They are not inlined, which would take long to compile. */
#define PLAIN static __attribute__((noinline, unused))
#define LANEWISE(type, expression)                                            \
    type result = {0};                                                        \
    for (size_t i = 0; i < KERF_COUNT(result); i++) result[i] = (expression); \
    return result

typedef int8_t plain_bytes __attribute__((vector_size(LANES * 4)));

static inline uint16_t plain_u16(const void *from, size_t i) {
    uint16_t value = 0;
    memcpy(&value, (const uint8_t *)from + i * sizeof value, sizeof value);
    return value;
}

PLAIN vf vf_fma(vf a, vf b, vf c) { LANEWISE(vf, fmaf(a[i], b[i], c[i])); }
PLAIN vf vf_accumulate(vf sum, vf a, vf b) { return vf_fma(a, b, sum); }
PLAIN vf vf_max(vf a, vf b) { LANEWISE(vf, a[i] > b[i] ? a[i] : b[i]); }
PLAIN vf vf_min(vf a, vf b) { LANEWISE(vf, a[i] < b[i] ? a[i] : b[i]); }
PLAIN vi vi_max(vi a, vi b) { LANEWISE(vi, a[i] > b[i] ? a[i] : b[i]); }
PLAIN vf vf_load_f16(const void *from) { LANEWISE(vf, kerf_f16_to_f32(plain_u16(from, i))); }
PLAIN vf vf_load_e4m3(const void *from) {
    LANEWISE(vf, kerf_f16_to_f32((uint16_t)(((const int8_t *)from)[i] * 128) & ~0x4000));
}
PLAIN vi vi_load_i8(const void *from) { LANEWISE(vi, +((const int8_t *)from)[i]); }
PLAIN vi vi_load_u16(const void *from) { LANEWISE(vi, plain_u16(from, i)); }
PLAIN vh vh_load_i8(const void *from) { LANEWISE(vh, +((const int8_t *)from)[i]); }
PLAIN plain_bytes plain_lookup(const int8_t *table, plain_bytes codes) { LANEWISE(plain_bytes, table[codes[i]]); }
PLAIN vi vi_lookup(const void *table, vi codes) { return (vi)plain_lookup(table, (plain_bytes)codes); }

PLAIN int32_t vi_highest(vi x) {
    for (size_t i = 1; i < LANES; i++) x[0] = KERF_MAX(x[0], x[i]);
    return x[0];
}

PLAIN void vi_store_u16(void *to, vi x) {
    for (size_t i = 0; i < LANES; i++) memcpy((uint16_t *)to + i, &(uint16_t){(uint16_t)x[i]}, sizeof(uint16_t));
}

PLAIN vi vi_dot_pairs(vi a, vi b) {
    LANEWISE(vi, ((vh)a)[2 * i] * ((vh)b)[2 * i] + ((vh)a)[2 * i + 1] * ((vh)b)[2 * i + 1]);
}

PLAIN vi vi_dot_quads(vi run, vi codes, vi x) {
    for (size_t i = 0; i < sizeof run; i++) run[i / 4] += (uint8_t)((plain_bytes)codes)[i] * ((plain_bytes)x)[i];
    return run;
}

/* vdpbf16ps takes a lane's high half first. */
PLAIN vf vf_dot_bf16(vf sum, vi a, vi b) {
    LANEWISE(vf, plain_bf16_fma(plain_u16(&a, 2 * i), plain_u16(&b, 2 * i),
                                plain_bf16_fma(plain_u16(&a, 2 * i + 1), plain_u16(&b, 2 * i + 1), sum[i])));
}

INLINE vi in_order(vi value) { return value; }

#define SIGNED_CODES 0
#define NARROW_RUNS 0

#endif
