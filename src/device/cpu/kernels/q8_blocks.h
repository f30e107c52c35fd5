/* One vector of rows by 32 columns of any quantized type: how to take it out of its panel, and add its dots to sums. */
#ifndef KERF_DEVICE_CPU_KERNELS_Q8_BLOCKS_H
#define KERF_DEVICE_CPU_KERNELS_Q8_BLOCKS_H

#include "device/cpu/kernels/tiles.h"

/* Looked-up levels are bytes, like Q8_0's. Both are multiplied as signed where the instruction set does that, and
   otherwise with 128 added. */
INLINE uint32_t code_bits(kerf_layout layout) { return layout.levels ? 8 : layout.bits; }
INLINE int32_t zero_code(kerf_layout layout) {
    return code_bits(layout) < 8 ? (int32_t)layout.zero_code : SIGNED_CODES ? 0 : 128;
}

typedef struct {
    vf scale, min;
    /* With 16-column sub-blocks: each half's scale for vi_end_run, and pairs of int16 for the halves' sums. */
    vi factors[2], zero_scales, mins;
} q8_block_scales;

INLINE q8_block_scales scales_at(kerf_layout layout, const uint8_t *block, size_t q8_block, size_t lane) {
    q8_block_scales s = {.scale = vf_load_f16(block + 2 * lane)};
    if (layout.has_min) s.min = vf_load_f16(block + 2 * (KERF_PANEL + lane));
    if (layout.sub_block) s.min = -s.min;
    const size_t at = q8_block * KERF_PANEL + lane;
    if (layout.sub_block == 32) {
        s.scale *= vf_from(vi_load_i8(block + kerf_scales_offset(layout) + at));
        if (layout.has_min) s.min *= vf_from(vi_load_i8(block + kerf_mins_offset(layout) + at));
    }
    if (layout.sub_block == 16) {
        vh pairs = vh_load_i8(block + kerf_scales_offset(layout) + 2 * at);
        if (layout.has_min) s.mins = (vi)(pairs >> 4 & 15), pairs &= 15;
        s.factors[0] = vi_run_factor((vi)pairs, 0);
        s.factors[1] = vi_run_factor((vi)pairs, 1);
        s.zero_scales = (vi)(pairs * (int16_t)zero_code(layout));
    }
    return s;
}

/* Stores only the fields that the type uses. */
INLINE void store_scales(q8_block_scales *to, kerf_layout layout, q8_block_scales s) {
    if (layout.sub_block == 16) *to = s;
    to->scale = s.scale;
    if (layout.has_min) to->min = s.min;
}

/* Quad j of a plane of `bits`, moved up to bit `to` of each byte. */
INLINE vi plane_quad(const uint8_t *plane, size_t j, uint32_t bits, uint32_t to) {
    const vu line = (vu)vi_load(plane + j * bits / 8 * KERF_LINE);
    const uint32_t from = j * bits % 8;
    return (vi)((from > to ? line >> (from - to) : line << (to - from)) & (((1U << bits) - 1) * 0x01010101U << to));
}

INLINE const uint8_t *planes_at(kerf_layout layout, const uint8_t *block, size_t q8_block, size_t lane) {
    return block + kerf_codes_offset(layout, q8_block) + 4 * lane;
}

INLINE vi codes_at(kerf_layout layout, const uint8_t *planes, size_t j) {
    const uint32_t low = kerf_low_bits(layout);
    vi codes = plane_quad(planes, j, low, 0);
    if (layout.bits > low) codes |= plane_quad(planes + (size_t)low * KERF_LINE, j, layout.bits - low, low);
    if (layout.levels) codes = vi_lookup(layout.levels, codes);
    const bool flip = layout.levels ? !SIGNED_CODES : layout.bits == 8 && SIGNED_CODES;
    return flip ? codes ^ (int32_t)0x80808080 : codes;
}

/* What the zero code takes from a Q8 block's dot, in a type without 16-column sub-blocks. */
INLINE vi zero_term(kerf_layout layout, const kerf_q8 *x) {
    const vi term = vi_splat(x->minus_8_sum);
    return (zero_code(layout) > 8 ? in_order(term) : term) * (zero_code(layout) / 8);
}

/* The contract's fused multiply-adds. */
INLINE vf add_scaled_dot(vf sum, kerf_layout layout, const q8_block_scales *s, vf dot, const kerf_q8 *x) {
    const vi half_sums = vi_splat_quad(x->half_sums);
    sum = vf_fma(dot, s->scale * x->scale, sum);
    if (!layout.has_min) return sum;
    if (layout.sub_block == 16) return vf_fma(vf_from(vi_dot_pairs(s->mins, half_sums)), s->min * x->scale, sum);
    return vf_fma(s->min, vf_splat(x->scaled_sum), sum);
}

/* The same for a `dot` that counts the zero code only if sub-blocks do not have 16 columns. */
INLINE vf add_dot(vf sum, kerf_layout layout, const q8_block_scales *s, vi dot, const kerf_q8 *x) {
    if (layout.sub_block == 16 && layout.zero_code) dot -= vi_dot_pairs(s->zero_scales, vi_splat_quad(x->half_sums));
    return add_scaled_dot(sum, layout, s, vf_from(dot), x);
}

#endif
