#include "device/cuda/layout.h"

#include <inttypes.h>

#include "base/float16.h"

enum { UNIT = KERF_CUDA_UNIT, PANEL = KERF_CUDA_PANEL };

static uint32_t group_of(const kerf_dtype_info *info) { return info->sub_block ? info->sub_block : info->block; }
static uint32_t factors_of(const kerf_dtype_info *info) { return UNIT / group_of(info) * (info->has_min ? 2 : 1); }

size_t kerf_cuda_unit_bytes(kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (!kerf_dtype_is_quantized(type)) return sizeof(uint16_t) * PANEL * UNIT;
    return UNIT * info->bits + sizeof(uint16_t) * PANEL * factors_of(info);
}

static void pack_halves(uint8_t *panel, kerf_dtype type, const uint8_t *row, uint32_t g, uint32_t cols) {
    uint16_t *to = (uint16_t *)panel + g * 8;
    uint32_t column = 0;
    for (; type != KERF_F32 && column + 8 <= cols; column += 8) memcpy(to + column * PANEL, row + column * 2, 16);
    for (; column < cols; column++)
        to[column / 8 * 8 * PANEL + column % 8] =
            type == KERF_F32 ? kerf_f32_to_f16(((const float *)row)[column]) : ((const uint16_t *)row)[column];
}

/* Bits [below, below + bits) of a unit's 64 codes, for the four lanes of one row. */
static inline void pack_plane(uint8_t *to, const uint8_t *codes, uint32_t below, uint32_t bits) {
    uint64_t words[4] = {0}; /* byte c of word i is byte i of the string for columns 8j + c */
    for (uint32_t j = 0; j < 8; j++) {
        uint64_t eight = 0;
        memcpy(&eight, codes + 8 * j, 8);
        words[j * bits / 8] |= (eight >> below & ((1U << bits) - 1) * 0x0101010101010101U) << j * bits % 8;
    }
    const uint32_t piece = KERF_MIN(bits, 2);
#pragma GCC unroll 8
    for (uint32_t c = 0; c < 8; c++)
#pragma GCC unroll 4
        for (uint32_t i = 0; i < bits; i++)
            to[c / 2 * 2 * bits + i / piece * 2 * piece + c % 2 * piece + i % piece] = (uint8_t)(words[i] >> 8 * c);
}

static void pack_codes(uint8_t *unit, const uint8_t *codes, uint32_t g, uint32_t bits) {
    if (bits < 4)
        pack_plane(unit + g * 16, codes, 0, 2);
    else
        pack_plane(unit + g * 32, codes, 0, 4);
    const uint32_t low = bits < 4 ? 2 : 4, high = bits - low;
    uint8_t *to = unit + UNIT * low + g * 8 * high;
    if (high == 1) pack_plane(to, codes, low, 1);
    if (high == 2) pack_plane(to, codes, low, 2);
    if (high == 4) pack_plane(to, codes, low, 4);
}

static void pack_factors(uint8_t *panel, kerf_dtype type, const kerf_block *block, uint32_t g, uint32_t column) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const uint32_t group = group_of(info), scales = UNIT / group;
    const size_t unit_bytes = kerf_cuda_unit_bytes(type), row = UNIT * info->bits + g * factors_of(info) * 2;
    const float d = kerf_f16_to_f32(block->d), dmin = kerf_f16_to_f32(block->dmin);
    for (uint32_t s = 0, end = column + info->block; column < end; s++, column += group) {
        uint16_t *to = (uint16_t *)(panel + column / UNIT * unit_bytes + row) + column % UNIT / group;
        to[0] = info->sub_block ? kerf_f32_to_f16(d * (float)block->scales[s]) : block->d;
        if (info->has_min)
            to[scales] = info->sub_block ? kerf_f32_to_f16(-(dmin * (float)block->mins[s])) : block->dmin;
    }
}

static void pack_quantized(uint8_t *panel, kerf_dtype type, const uint8_t *row, uint32_t g, uint32_t cols) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const size_t unit_bytes = kerf_cuda_unit_bytes(type);
    const uint32_t span = KERF_MAX(info->block, UNIT);
    for (uint32_t start = 0; start < cols; start += span) {
        uint8_t codes[256] = {0};
        for (uint32_t column = start; column < KERF_MIN(start + span, cols); column += info->block) {
            kerf_block block;
            info->unpack(&block, row);
            row += info->bytes;
            memcpy(codes + column - start, block.codes, info->block);
            pack_factors(panel, type, &block, g, column);
        }
        for (uint32_t i = 0; i < span; i += UNIT)
            pack_codes(panel + (start + i) / UNIT * unit_bytes, codes + i, g, info->bits);
    }
}

void kerf_cuda_pack_panel(uint8_t *panel, kerf_dtype type, const uint8_t *rows, uint32_t count, uint32_t cols) {
    if (count < PANEL || cols % UNIT) memset(panel, 0, kerf_cuda_panel_bytes(type, cols));
    for (uint32_t g = 0; g < count; g++)
        (kerf_dtype_is_quantized(type) ? pack_quantized : pack_halves)(
            panel, type, rows + g * kerf_dtype_row_bytes(type, cols), g, cols);
}

void kerf_cuda_print_reader(kerf_buffer *out, kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (!kerf_dtype_is_quantized(type)) {
        kerf_buffer_printf(out, "Halves<%s>", kerf_format_names[kerf_cuda_format(type)]);
        return;
    }
    uint64_t levels[2] = {0}; /* a byte each, raised by 128 */
    for (uint32_t i = 0; info->levels && i < 16; i++) levels[i / 8] |= (uint64_t)(info->levels[i] + 128) << i % 8 * 8;
    kerf_buffer_printf(out, "Codes<%u, %u, %u, %d, 0x%" PRIx64 "ULL, 0x%" PRIx64 "ULL>", info->bits,
                       info->levels ? 128 : info->zero_code, group_of(info), info->has_min, levels[0], levels[1]);
}
