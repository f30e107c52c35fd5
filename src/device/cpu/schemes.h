/* The panels of the types whose scheme is not the plain one. Each field is an array by row.

   An FP8 panel is its codes as [column][row], then 256 times each block's f32 scale. In the others each block has a
   header, then a record for each 32 columns:
                header                   record
     codebook   d as f16                 the low bytes of the indices; a word of signs; extra bits
     MXFP4      the scale's exponent     codes
     NVFP4                               two scales, codes
     integer    f32 scale, zero point    codes
   NVFP4's f32 scale comes once, before the first block. Codes are a plane, as in layout.h.

   A codebook's entries stay indices, which a kernel looks up. They give the four lines of a plane of 4-bit codes, and
   bit i of each nibble of the signs belongs to line i. The extra bits are the indices' high bits, the sub-blocks'
   scales, and any signs that several columns share. Even signs need only seven nibbles, each stored as its XOR with all
   those below it, and the eighth then has the first four extra bits. */
#ifndef KERF_DEVICE_CPU_SCHEMES_H
#define KERF_DEVICE_CPU_SCHEMES_H

#include "device/cpu/layout.h"

#define KERF_FP8_WIDENED 256.0F /* an E4M3 code, read as the top of an f16, is its value over this */

typedef struct {
    size_t row_header, header, record; /* bytes of a row */
    uint32_t halves;                   /* a record's scales, if it has any */
    /* A codebook's record: its entries, the high bits of each one's index, and where extra bits start. */
    uint32_t entries, high_bits, scales_at, signs_at;
    size_t extra_offset, extra_bytes;
} kerf_scheme_layout;

INLINE kerf_scheme_layout kerf_scheme_layout_of(const kerf_dtype_info *info) {
    kerf_scheme_layout l = {.record = (size_t)4 * info->bits, .halves = info->sub_block == 16 ? 2 : 1};
    if (info->scheme == KERF_SCHEME_MXFP4) l.header = 1;
    if (info->scheme == KERF_SCHEME_NVFP4) l.row_header = sizeof(float), l.record += 2;
    if (info->scheme == KERF_SCHEME_INTEGER) l.header = sizeof(float) + 1;
    if (info->scheme == KERF_SCHEME_FP8) l.header = sizeof(float);
    if (info->scheme != KERF_SCHEME_CODEBOOK) return l;
    const kerf_codebook *book = &info->book;
    l.header = sizeof(uint16_t);
    l.entries = KERF_Q8_BLOCK / book->columns, l.high_bits = book->index_bits - 8;
    l.scales_at = l.entries * l.high_bits, l.signs_at = l.scales_at + l.halves * book->scale_bits;
    const uint32_t shared_signs = book->sign_columns > 1 ? KERF_Q8_BLOCK / book->sign_columns : 0;
    l.extra_offset = l.entries + (shared_signs ? 0 : 4);
    l.extra_bytes = kerf_div_up(l.signs_at + shared_signs - (book->has_even_signs ? 4 : 0), 8);
    l.record = l.extra_offset + l.extra_bytes;
    return l;
}

/* Where a block starts in its panel. FP8's take as much room, in another order. */
INLINE size_t kerf_scheme_block_offset(const kerf_dtype_info *info, size_t block) {
    const kerf_scheme_layout l = kerf_scheme_layout_of(info);
    return (l.row_header + block * (l.header + info->block / KERF_Q8_BLOCK * l.record)) * KERF_PANEL;
}

INLINE size_t kerf_fp8_scales_offset(size_t cols, size_t block) { return (cols + block * sizeof(float)) * KERF_PANEL; }

/* One row's block, in a panel of `cols` columns. Packing needs a zeroed panel, and floors the scales. */
void kerf_scheme_pack(uint8_t *panel, kerf_dtype type, const kerf_block *from, size_t row, size_t block, size_t cols);
void kerf_scheme_unpack(kerf_block *out, kerf_dtype type, const uint8_t *panel, size_t row, size_t block, size_t cols);

/* Whether the CPU's layouts and kernels give exactly the type's values. */
bool kerf_cpu_holds(kerf_dtype type);

#endif
