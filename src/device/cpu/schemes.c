#include "device/cpu/schemes.h"

#include "checkpoint/types/scaled.h"

/* A row's item of `size` bytes, in the field that starts `offset` bytes into each row's share of `base`. */
static inline void put(uint8_t *base, size_t offset, size_t row, uint32_t value, size_t size) {
    memcpy(base + offset * KERF_PANEL + row * size, &value, size);
}

static inline uint32_t get(const uint8_t *base, size_t offset, size_t row, size_t size) {
    uint32_t value = 0;
    memcpy(&value, base + offset * KERF_PANEL + row * size, size);
    return value;
}

static uint32_t low_bits(uint32_t value, uint32_t bits) { return value & ((1U << bits) - 1); }

static uint32_t sign_bit(uint32_t column) { return column % 4 * 8 + column / 4 % 2 * 4 + column / 8; }

static uint32_t quad_of(const uint8_t *codes, size_t j) { return get(codes, 0, j, 4); }

static void pack_entries(uint8_t *record, const kerf_dtype_info *info, const kerf_block *from, size_t part,
                         size_t row) {
    const kerf_scheme_layout l = kerf_scheme_layout_of(info);
    const kerf_codebook *book = &info->book;
    const uint8_t *codes = from->codes + part * KERF_Q8_BLOCK;
    uint32_t extra = 0, signs = 0;
    for (size_t e = 0; e < l.entries; e++) {
        const uint32_t index = from->entries[part * l.entries + e];
        record[e / 4 * KERF_LINE + 4 * row + e % 4] = (uint8_t)index;
        extra |= index >> 8 << e * l.high_bits;
    }
    for (size_t h = 0; h < l.halves; h++)
        extra |= (uint32_t)from->scales[part * l.halves + h] / 2 << (l.scales_at + h * book->scale_bits);
    for (uint32_t j = 0; j < KERF_QUADS; j++) signs |= (quad_of(codes, j) >> 3 & 0x01010101) << sign_bit(4 * j);
    if (book->sign_columns > 1) extra |= low_bits(signs, KERF_Q8_BLOCK / book->sign_columns) << l.signs_at;
    if (book->has_even_signs) {
        for (uint32_t shift = 4; shift < 32; shift *= 2) signs ^= signs << shift;
        signs |= extra << 28, extra >>= 4;
    }
    if (book->sign_columns == 1) put(record, l.entries, row, signs, 4);
    for (size_t i = 0; i < l.extra_bytes; i++) put(record, l.extra_offset + i, row, extra >> 8 * i, 1);
}

static void unpack_entries(kerf_block *out, const kerf_dtype_info *info, const uint8_t *record, size_t part,
                           size_t row) {
    const kerf_scheme_layout l = kerf_scheme_layout_of(info);
    const kerf_codebook *book = &info->book;
    uint32_t extra = 0, signs = book->sign_columns == 1 ? get(record, l.entries, row, 4) : 0;
    for (size_t i = 0; i < l.extra_bytes; i++) extra |= get(record, l.extra_offset + i, row, 1) << 8 * i;
    if (book->has_even_signs) extra = extra << 4 | signs >> 28, signs = low_bits(signs, 28) ^ signs << 4;
    for (size_t h = 0; h < l.halves; h++)
        out->scales[part * l.halves + h] =
            (int8_t)(2 * low_bits(extra >> (l.scales_at + h * book->scale_bits), book->scale_bits) + 1);
    for (uint32_t e = 0, c = 0; e < l.entries; e++) {
        const uint32_t index = (get(record, (size_t)e / 4 * 4, row, 4) >> e % 4 * 8 & 255) |
                               low_bits(extra >> e * l.high_bits, l.high_bits) << 8;
        out->entries[part * l.entries + e] = (uint16_t)index;
        for (uint32_t i = 0; i < book->columns; i++, c++) {
            const uint32_t sign =
                book->sign_columns > 1 ? extra >> (l.signs_at + c / book->sign_columns) : signs >> sign_bit(c);
            out->codes[part * KERF_Q8_BLOCK + c] =
                (uint8_t)(kerf_entry_digit(book->entries[index], book->columns, i) | (sign & 1) << 3);
        }
    }
}

static void pack_codes(uint8_t *plane, uint32_t bits, const uint8_t *codes, size_t row) {
    for (size_t line = 0; line < bits; line++)
        put(plane, 4 * line, row,
            bits == 8 ? quad_of(codes, line) : quad_of(codes, 2 * line) | quad_of(codes, 2 * line + 1) << 4, 4);
}

static void unpack_codes(uint8_t *codes, uint32_t bits, const uint8_t *plane, size_t row) {
    for (size_t j = 0; j < KERF_QUADS; j++)
        put(codes, 0, j,
            bits == 8 ? get(plane, 4 * j, row, 4) : get(plane, j / 2 * 4, row, 4) >> j % 2 * 4 & 0x0f0f0f0f, 4);
}

/* The least code is 2^-9, so no weight is under the floor. Kernels do not know the code of NaN: the scale takes it. */
static void pack_fp8(uint8_t *panel, size_t count, const kerf_block *from, size_t row, size_t block, size_t cols) {
    bool has_nan = false;
    for (size_t i = 0; i < count; i++) {
        put(panel, block * count + i, row, from->codes[i], 1);
        has_nan |= kerf_e4m3_is_nan(from->codes[i]);
    }
    const float scale = has_nan ? NAN : kerf_floored(from->scale * 0x1p-9F) * (0x1p9F * KERF_FP8_WIDENED);
    put(panel + kerf_fp8_scales_offset(cols, block), 0, row, kerf_float_bits(scale), 4);
}

void kerf_scheme_pack(uint8_t *panel, kerf_dtype type, const kerf_block *from, size_t row, size_t block, size_t cols) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (info->scheme == KERF_SCHEME_FP8) {
        pack_fp8(panel, info->block, from, row, block, cols);
        return;
    }
    const kerf_scheme_layout l = kerf_scheme_layout_of(info);
    const uint32_t scale = info->scheme == KERF_SCHEME_CODEBOOK ? from->d : kerf_float_bits(kerf_floored(from->scale));
    uint8_t *header = panel + kerf_scheme_block_offset(info, block);
    if (info->scheme == KERF_SCHEME_CODEBOOK) put(header, 0, row, scale, 2);
    if (info->scheme == KERF_SCHEME_MXFP4) put(header, 0, row, scale >> 23, 1);
    if (info->scheme == KERF_SCHEME_NVFP4) put(panel, 0, row, scale, 4);
    if (info->scheme == KERF_SCHEME_INTEGER) put(header, 0, row, scale, 4), put(header, 4, row, from->zero, 1);
    for (size_t part = 0; part < info->block / KERF_Q8_BLOCK; part++) {
        uint8_t *record = header + (l.header + part * l.record) * KERF_PANEL;
        for (size_t h = 0; info->scheme == KERF_SCHEME_NVFP4 && h < 2; h++, record += KERF_PANEL)
            record[row] = (uint8_t)from->scales[2 * part + h];
        if (info->scheme == KERF_SCHEME_CODEBOOK)
            pack_entries(record, info, from, part, row);
        else
            pack_codes(record, info->bits, from->codes + part * KERF_Q8_BLOCK, row);
    }
}

void kerf_scheme_unpack(kerf_block *out, kerf_dtype type, const uint8_t *panel, size_t row, size_t block, size_t cols) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (info->scheme == KERF_SCHEME_FP8) {
        for (size_t i = 0; i < info->block; i++) out->codes[i] = (uint8_t)get(panel, block * info->block + i, row, 1);
        out->scale = kerf_bits_float(get(panel + kerf_fp8_scales_offset(cols, block), 0, row, 4)) / KERF_FP8_WIDENED;
        return;
    }
    const kerf_scheme_layout l = kerf_scheme_layout_of(info);
    const uint8_t *header = panel + kerf_scheme_block_offset(info, block);
    if (info->scheme == KERF_SCHEME_CODEBOOK) out->d = (uint16_t)get(header, 0, row, 2);
    if (info->scheme == KERF_SCHEME_MXFP4) out->scale = kerf_bits_float(get(header, 0, row, 1) << 23);
    if (info->scheme == KERF_SCHEME_NVFP4) out->scale = kerf_bits_float(get(panel, 0, row, 4));
    if (info->scheme == KERF_SCHEME_INTEGER)
        out->scale = kerf_bits_float(get(header, 0, row, 4)), out->zero = (uint8_t)get(header, 4, row, 1);
    for (size_t part = 0; part < info->block / KERF_Q8_BLOCK; part++) {
        const uint8_t *record = header + (l.header + part * l.record) * KERF_PANEL;
        for (size_t h = 0; info->scheme == KERF_SCHEME_NVFP4 && h < 2; h++, record += KERF_PANEL)
            out->scales[2 * part + h] = (int8_t)record[row];
        if (info->scheme == KERF_SCHEME_CODEBOOK)
            unpack_entries(out, info, record, part, row);
        else
            unpack_codes(out->codes + part * KERF_Q8_BLOCK, info->bits, record, row);
    }
}

bool kerf_cpu_holds(kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (!kerf_dtype_is_quantized(type)) return true;
    if (info->block % KERF_Q8_BLOCK || (info->sub_block && info->sub_block != 16 && info->sub_block != 32))
        return false;
    if (info->scheme != KERF_SCHEME_PLAIN) return !info->has_min && (info->bits == 4 || info->bits == 8);
    /* q8_blocks.h takes the zero code from a dot in eights, unless sub-blocks have 16 columns. */
    return info->bits >= 2 && info->bits != 7 && info->bits <= 8 && (!info->levels || info->bits == 4) &&
           (info->zero_code % 8 == 0 || info->sub_block == 16);
}
