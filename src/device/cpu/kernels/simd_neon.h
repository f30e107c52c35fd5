/* simd.h's operations on NEON, with or without its dot products. */
#include <arm_neon.h>

INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf vf_accumulate(vf sum, vf a, vf b) { return vf_fma(a, b, sum); }
INLINE vf vf_max(vf a, vf b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE vf vf_min(vf a, vf b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
INLINE vi vi_max(vi a, vi b) { return vmaxq_s32(a, b); }
INLINE int32_t vi_highest(vi x) { return vmaxvq_s32(x); }
INLINE int32_t vi_total(vi x) { return vaddvq_s32(x); }
INLINE vf vf_load_f16(const void *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }
INLINE void vf_store_f16(void *to, vf x) { vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x))); }
INLINE vi vi_load_u16(const void *from) { return (vi)vmovl_u16(vld1_u16(from)); }
INLINE void vi_store_u16(void *to, vi x) { vst1_u16(to, vmovn_u32((uint32x4_t)x)); }

INLINE vi vi_load_i8(const void *from) {
    uint32_t bytes = 0;
    memcpy(&bytes, from, sizeof bytes);
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes))));
}

INLINE void vi_store_i8(void *to, vi x) {
    const int16x4_t words = vmovn_s32(x);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(words, words));
    memcpy(to, &bytes, LANES);
}

INLINE vh vh_load_i8(const void *from) { return vmovl_s8(vld1_s8(from)); }
INLINE vi vi_lookup(const void *table, vi codes) { return (vi)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)codes); }

INLINE vf vf_load_e4m3(const void *from) {
    uint32_t bytes = 0;
    memcpy(&bytes, from, sizeof bytes);
    const int16x4_t codes = vget_low_s16(vshll_n_s8(vcreate_s8(bytes), 7));
    return vcvt_f32_f16(vreinterpret_f16_s16(vbic_s16(codes, vdup_n_s16(0x4000))));
}

INLINE vi vi_dot_pairs(vi a, vi b) {
    const int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    return vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
}

INLINE vi in_order(vi value) { return value; }

#ifdef __ARM_FEATURE_MATMUL_INT8
/* The low or the high halves of two vectors: with their lanes in turn, or one after the other. */
INLINE vi vi_zip_lanes(vi a, vi b, bool high) { return high ? vzip2q_s32(a, b) : vzip1q_s32(a, b); }
INLINE vi vi_zip_halves(vi a, vi b, bool high) {
    return (vi)(high ? vzip2q_s64((int64x2_t)a, (int64x2_t)b) : vzip1q_s64((int64x2_t)a, (int64x2_t)b));
}

/* Each vector is two rows of eight bytes. Lane 2i + j takes the dot of a's row i and b's row j. */
INLINE vi vi_dot_2x2(vi run, vi a, vi b) { return vmmlaq_s32(run, (int8x16_t)a, (int8x16_t)b); }
#endif

#define SIGNED_CODES 1
#define NARROW_RUNS 0

INLINE vi vi_dot_quads(vi run, vi codes, vi x) {
    const int8x16_t left = (int8x16_t)codes, right = (int8x16_t)x;
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(run, left, right);
#else
    /* Two products fit an int16, since no activation is -128. */
    return vpadalq_s16(run, vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right)));
#endif
}
