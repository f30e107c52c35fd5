/* simd.h's operations on AVX2 and AVX-512, each with or without VNNI. */
#include <immintrin.h>

#if LANES == 16
typedef __m512i whole;
#define X86(name) _mm512_##name

INLINE __m256i load_half(const void *from) { return _mm256_loadu_si256(from); }
INLINE __m128i load_quarter(const void *from) { return _mm_loadu_si128(from); }
INLINE void store_half(void *to, __m256i x) { _mm256_storeu_si256(to, x); }
INLINE whole load_table(const void *from) { return _mm512_broadcast_i32x4(_mm_loadu_si128(from)); }
INLINE void vi_store_i8(void *to, vi x) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((whole)x)); }
INLINE void vi_store_u16(void *to, vi x) { store_half(to, _mm512_cvtepi32_epi16((whole)x)); }
INLINE vf vf_load_e4m3(const void *from) {
    const __m256i codes = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load_quarter(from)), 7);
    return _mm512_cvtph_ps(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), codes));
}
INLINE int32_t vi_highest(vi x) { return _mm512_reduce_max_epi32((whole)x); }
INLINE int32_t vi_total(vi x) { return _mm512_reduce_add_epi32((whole)x); }
#else
typedef __m256i whole;
#define X86(name) _mm256_##name

INLINE __m128i load_half(const void *from) { return _mm_loadu_si128(from); }
INLINE __m128i load_quarter(const void *from) { return _mm_loadl_epi64(from); }
INLINE void store_half(void *to, __m128i x) { _mm_storeu_si128(to, x); }
INLINE whole load_table(const void *from) { return _mm256_broadcastsi128_si256(_mm_loadu_si128(from)); }

INLINE void vi_store_i8(void *to, vi x) {
    const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((whole)x), _mm256_extracti128_si256((whole)x, 1));
    _mm_storel_epi64(to, _mm_packs_epi16(words, words));
}

INLINE void vi_store_u16(void *to, vi x) {
    store_half(to, _mm_packus_epi32(_mm256_castsi256_si128((whole)x), _mm256_extracti128_si256((whole)x, 1)));
}

INLINE vf vf_load_e4m3(const void *from) {
    const __m128i codes = _mm_slli_epi16(_mm_cvtepi8_epi16(load_quarter(from)), 7);
    return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), codes));
}

#define ACROSS(name, op)                                                                            \
    INLINE int32_t name(vi x) {                                                                     \
        __m128i part = op(_mm256_castsi256_si128((whole)x), _mm256_extracti128_si256((whole)x, 1)); \
        part = op(part, _mm_shuffle_epi32(part, 0x4e));                                             \
        return _mm_cvtsi128_si32(op(part, _mm_shuffle_epi32(part, 0xb1)));                          \
    }
ACROSS(vi_highest, _mm_max_epi32)
ACROSS(vi_total, _mm_add_epi32)
#endif

INLINE vf vf_fma(vf a, vf b, vf c) { return X86(fmadd_ps)(a, b, c); }
INLINE vf vf_max(vf a, vf b) { return X86(max_ps)(a, b); }
INLINE vf vf_min(vf a, vf b) { return X86(min_ps)(a, b); }
INLINE vi vi_max(vi a, vi b) { return (vi)X86(max_epi32)((whole)a, (whole)b); }
INLINE vf vf_load_f16(const void *from) { return X86(cvtph_ps)(load_half(from)); }
INLINE void vf_store_f16(void *to, vf x) { store_half(to, X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT)); }
INLINE vi vi_load_i8(const void *from) { return (vi)X86(cvtepi8_epi32)(load_quarter(from)); }
INLINE vi vi_load_u16(const void *from) { return (vi)X86(cvtepu16_epi32)(load_half(from)); }
INLINE vh vh_load_i8(const void *from) { return (vh)X86(cvtepi8_epi16)(load_half(from)); }
INLINE vi vi_lookup(const void *table, vi codes) { return (vi)X86(shuffle_epi8)(load_table(table), (whole)codes); }
INLINE vi vi_dot_pairs(vi a, vi b) { return (vi)X86(madd_epi16)((whole)a, (whole)b); }

#ifdef __AVX512BF16__
INLINE vf vf_dot_bf16(vf sum, vi a, vi b) {
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#endif

/* Left free, the compiler does all of a tile's multiplications before any of its sums, and spills them. */
INLINE vi in_order(vi value) {
    __asm__ volatile("" : "+v"(value));
    return value;
}

/* Left free, it also moves sums from one register to another, which costs a tile a quarter of its speed. */
INLINE vf vf_accumulate(vf sum, vf a, vf b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

#define SIGNED_CODES 0

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define NARROW_RUNS 0

INLINE vi vi_dot_quads(vi run, vi codes, vi x) {
#if LANES == 16
    return (vi)_mm512_dpbusd_epi32((whole)run, (whole)codes, (whole)x);
#else
    return (vi)_mm256_dpbusd_avx_epi32((whole)run, (whole)codes, (whole)x);
#endif
}

#else
#define NARROW_RUNS 1

INLINE vi vi_start_run(vi codes, vi x) { return in_order((vi)X86(maddubs_epi16)((whole)codes, (whole)x)); }

INLINE vi vi_dot_quads(vi run, vi codes, vi x) {
    return in_order((vi)X86(add_epi16)((whole)run, X86(maddubs_epi16)((whole)codes, (whole)x)));
}

INLINE vi vi_magnitudes(vi bytes) { return (vi)X86(abs_epi8)((whole)bytes); }

#define RUN_FACTOR(constant) ((constant) * 0x10001)

INLINE vi vi_run_factor(vi pairs, int half) {
    const int32_t first = half ? 0x03020302 : 0x01000100, step = 0x04040404;
    const int32_t picks[] = {first, first + step, first + 2 * step, first + 3 * step};
    return (vi)X86(shuffle_epi8)((whole)pairs, load_table(picks));
}

INLINE vi vi_end_run(vi run, vi factor) { return vi_dot_pairs(run, factor); }
#endif
