#include "device/cpu/layout.h"

#include <string.h>

#include "base/float16.h"
#include "device/cpu/schemes.h"

/* A line's worth of one row: its four bytes. */
typedef uint32_t quad;

static quad quad_at(const uint8_t *at) {
    quad value = 0;
    memcpy(&value, at, sizeof value);
    return value;
}

static quad plane_mask(uint32_t bits) { return ((1U << bits) - 1) * 0x01010101U; }

static size_t panel_bytes_of(kerf_dtype type, uint32_t cols) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (info->scheme != KERF_SCHEME_PLAIN) return kerf_scheme_block_offset(info, cols / info->block);
    return kerf_dtype_is_quantized(type) ? cols / info->block * kerf_block_bytes(kerf_layout_of(type))
                                         : kerf_round_up(cols, KERF_Q8_BLOCK) * KERF_PANEL * info->bytes;
}

kerf_matrix kerf_matrix_at(uint8_t *data, kerf_dtype type, uint32_t rows, uint32_t cols) {
    const size_t panel_bytes = panel_bytes_of(type, cols);
    const size_t panels = kerf_div_up(rows, (size_t)KERF_STREAMS * KERF_PANEL);
    return (kerf_matrix){data, panel_bytes, kerf_round_up(panels * panel_bytes, KERF_LINE)};
}

static size_t scale_offset(kerf_layout layout, size_t sub_block, size_t row) {
    if (layout.sub_block == KERF_Q8_BLOCK) return kerf_scales_offset(layout) + sub_block * KERF_PANEL + row;
    return kerf_scales_offset(layout) + (sub_block / 2 * KERF_PANEL + row) * 2 + sub_block % 2;
}

static void pack_f16(uint8_t *panel, const uint8_t *row, uint32_t cols) {
    for (size_t c = 0; c < cols; c++) memcpy(panel + c * KERF_PANEL * 2, row + c * 2, 2);
}

static void pack_f32(uint8_t *panel, const uint8_t *row, uint32_t cols) {
    for (size_t c = 0; c < cols; c++)
        ((float *)panel)[c * KERF_PANEL] = kerf_floored(kerf_bits_float(quad_at(row + c * sizeof(float))));
}

static quad flush_bf16_pair(quad pair) {
    const quad least = kerf_float_bits(KERF_LEAST);
    return ((pair & 0x7fff0000) < least ? 0 : pair & 0xffff0000) |
           ((pair << 16 & 0x7fff0000) < least ? 0 : pair & 0xffff);
}

static void pack_bf16(uint8_t *panel, const uint8_t *rows, uint32_t count, uint32_t cols) {
    quad *lines = (quad *)panel;
    const size_t pairs = cols / 2;
    for (size_t first = 0; first < pairs; first += KERF_Q8_BLOCK) {
        const size_t end = KERF_MIN(first + KERF_Q8_BLOCK, pairs);
        for (size_t r = 0; r < count; r++)
            for (size_t p = first; p < end; p++) lines[p * KERF_PANEL + r] = quad_at(rows + r * cols * 2 + p * 4);
    }
    for (size_t r = 0; cols % 2 && r < count; r++)
        memcpy(&lines[pairs * KERF_PANEL + r], rows + ((r + 1) * cols - 1) * 2, 2);
    for (size_t p = 0; p < kerf_div_up(cols, 2); p++)
        for (size_t r = 0; r < KERF_PANEL; r++) lines[p * KERF_PANEL + r] = flush_bf16_pair(lines[p * KERF_PANEL + r]);
}

INLINE void pack_plane(quad *lines, const uint8_t *codes, uint32_t bits, uint32_t skipped_bits) {
#pragma GCC unroll 8
    for (size_t j = 0; j < KERF_QUADS; j++)
        lines[j * bits / 8 * KERF_PANEL] |= (quad_at(codes + 4 * j) >> skipped_bits & plane_mask(bits)) << j * bits % 8;
}

static void pack_q8_block(quad *lines, kerf_layout layout, const uint8_t *codes) {
    const uint32_t low = kerf_low_bits(layout);
    if (low == 8) pack_plane(lines, codes, 8, 0);
    if (low == 4) pack_plane(lines, codes, 4, 0);
    if (low == 2) pack_plane(lines, codes, 2, 0);
    if (layout.bits - low == 2) pack_plane(lines + (size_t)low * KERF_PANEL, codes, 2, low);
    if (layout.bits - low == 1) pack_plane(lines + (size_t)low * KERF_PANEL, codes, 1, low);
}

static void pack_block(uint8_t *to, kerf_layout layout, const kerf_block *block, size_t row) {
    ((uint16_t *)to)[row] = block->d;
    if (layout.has_min) ((uint16_t *)to)[KERF_PANEL + row] = block->dmin;
    for (size_t s = 0; s * layout.sub_block < layout.block && layout.sub_block; s++) {
        uint8_t *scale = to + scale_offset(layout, s, row);
        *scale = (uint8_t)block->scales[s];
        if (kerf_mins_share_bytes(layout))
            *scale |= (uint8_t)(block->mins[s] << 4);
        else if (layout.has_min)
            to[kerf_mins_offset(layout) + s * KERF_PANEL + row] = block->mins[s];
    }
    for (size_t q8_block = 0; q8_block < layout.block / KERF_Q8_BLOCK; q8_block++)
        pack_q8_block((quad *)(to + kerf_codes_offset(layout, q8_block)) + row, layout,
                      block->codes + q8_block * KERF_Q8_BLOCK);
}

static void pack_quantized(uint8_t *panel, kerf_dtype type, const uint8_t *rows, uint32_t count, uint32_t cols) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const bool is_plain = info->scheme == KERF_SCHEME_PLAIN;
    const kerf_layout layout = is_plain ? kerf_layout_of(type) : (kerf_layout){0};
    const size_t blocks = cols / info->block, block_bytes = kerf_block_bytes(layout);
    for (size_t b = 0; b < blocks; b++)
        for (size_t r = 0; r < count; r++) {
            kerf_block block;
            info->unpack(&block, rows + (r * blocks + b) * info->bytes);
            if (is_plain)
                pack_block(panel + b * block_bytes, layout, &block, r);
            else
                kerf_scheme_pack(panel, type, &block, r, b, cols);
        }
}

void kerf_panel_pack(uint8_t *panel, kerf_dtype type, const uint8_t *rows, uint32_t count, uint32_t cols) {
    if (kerf_dtype_is_quantized(type)) pack_quantized(panel, type, rows, count, cols);
    if (type == KERF_BF16) pack_bf16(panel, rows, count, cols);
    for (size_t r = 0; type == KERF_F16 && r < count; r++) pack_f16(panel + r * 2, rows + r * cols * 2, cols);
    for (size_t r = 0; type == KERF_F32 && r < count; r++) pack_f32(panel + r * 4, rows + r * cols * 4, cols);
}

static quad plane_quad(const quad *lines, size_t j, uint32_t bits) {
    return bits ? lines[j * bits / 8 * KERF_PANEL] >> j * bits % 8 & plane_mask(bits) : 0;
}

static void unpack_block(kerf_block *out, kerf_dtype type, const uint8_t *panel, uint32_t row, size_t block) {
    const kerf_layout layout = kerf_layout_of(type);
    const uint8_t *from = panel + block * kerf_block_bytes(layout);
    out->d = ((const uint16_t *)from)[row];
    out->dmin = layout.has_min ? ((const uint16_t *)from)[KERF_PANEL + row] : 0;
    for (size_t s = 0; s * layout.sub_block < layout.block && layout.sub_block; s++) {
        const uint8_t scale = from[scale_offset(layout, s, row)];
        out->scales[s] = (int8_t)(kerf_mins_share_bytes(layout) ? scale & 15 : scale);
        out->mins[s] = kerf_mins_share_bytes(layout) ? scale >> 4
                       : layout.has_min              ? from[kerf_mins_offset(layout) + s * KERF_PANEL + row]
                                                     : 0;
    }
    const uint32_t low = kerf_low_bits(layout);
    for (size_t q8_block = 0; q8_block < layout.block / KERF_Q8_BLOCK; q8_block++) {
        const quad *lines = (const quad *)(from + kerf_codes_offset(layout, q8_block)) + row;
        for (size_t j = 0; j < KERF_QUADS; j++) {
            const quad codes =
                plane_quad(lines, j, low) | plane_quad(lines + (size_t)low * KERF_PANEL, j, layout.bits - low) << low;
            memcpy(out->codes + q8_block * KERF_Q8_BLOCK + 4 * j, &codes, sizeof codes);
        }
    }
}

void kerf_panel_block(kerf_block *out, kerf_dtype type, const uint8_t *panel, uint32_t row, size_t block, size_t cols) {
    if (kerf_dtypes[type].scheme == KERF_SCHEME_PLAIN)
        unpack_block(out, type, panel, row, block);
    else
        kerf_scheme_unpack(out, type, panel, row, block, cols);
}

void kerf_panel_row(float *out, kerf_dtype type, const uint8_t *panel, uint32_t row, uint32_t cols) {
    const uint16_t *halves = (const uint16_t *)panel;
    for (size_t c = 0; c < cols; c += kerf_dtypes[type].block) {
        if (type == KERF_F32) out[c] = ((const float *)panel)[c * KERF_PANEL + row];
        if (type == KERF_F16) out[c] = kerf_f16_to_f32(halves[c * KERF_PANEL + row]);
        if (type == KERF_BF16) out[c] = kerf_bf16_to_f32(halves[(c / 2 * KERF_PANEL + row) * 2 + c % 2]);
        if (!kerf_dtype_is_quantized(type)) continue;
        kerf_block block;
        kerf_panel_block(&block, type, panel, row, c / kerf_dtypes[type].block, cols);
        kerf_block_decode(out + c, type, &block);
    }
}
