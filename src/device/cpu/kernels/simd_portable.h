/* simd.h's operations on one lane. */
INLINE vf vf_fma(vf a, vf b, vf c) { return (vf){fmaf(a[0], b[0], c[0])}; }
INLINE vf vf_accumulate(vf sum, vf a, vf b) { return vf_fma(a, b, sum); }
INLINE vf vf_max(vf a, vf b) { return a[0] > b[0] ? a : b; }
INLINE vf vf_min(vf a, vf b) { return a[0] < b[0] ? a : b; }
INLINE vi vi_max(vi a, vi b) { return a[0] > b[0] ? a : b; }
INLINE int32_t vi_highest(vi x) { return x[0]; }
INLINE int32_t vi_total(vi x) { return x[0]; }
INLINE vf vf_load_f16(const void *from) { return (vf){kerf_f16_to_f32(*(const uint16_t *)from)}; }
INLINE void vf_store_f16(void *to, vf x) { *(uint16_t *)to = kerf_f32_to_f16(x[0]); }
INLINE vi vi_load_i8(const void *from) { return (vi){*(const int8_t *)from}; }
INLINE vi vi_load_u16(const void *from) { return (vi){*(const uint16_t *)from}; }
INLINE void vi_store_i8(void *to, vi x) { *(int8_t *)to = (int8_t)x[0]; }
INLINE void vi_store_u16(void *to, vi x) { *(uint16_t *)to = (uint16_t)x[0]; }
