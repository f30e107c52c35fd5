#include "device/cuda/packing.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "checkpoint/types/scaled.h"

enum { UNIT = KERF_CUDA_UNIT, PANEL = KERF_CUDA_PANEL, SUPERBLOCK = 256 };

/* One row on its way into a panel. */
typedef struct {
    uint8_t *panel;
    kerf_dtype type;
    const kerf_dtype_info *info;
    kerf_cuda_units units;
    size_t g;
    float largest; /* of an MXFP4 row's scales */
} packer;

/* The columns under one scale. */
static uint32_t group_of(const kerf_dtype_info *info) { return info->sub_block ? info->sub_block : info->block; }

/* A unit's scales and minimums, in each row. */
static uint32_t factors_of(const kerf_dtype_info *info) { return UNIT / group_of(info) * (info->has_min ? 2 : 1); }

/* A plain type's sub-block scales fill what its codes, d and dmin leave of a block. */
static uint32_t scale_bits_of(const kerf_dtype_info *info) {
    const uint32_t bytes = info->bytes - info->block * info->bits / 8 - (info->has_min ? 4 : 2);
    return bytes * 8 / (SUPERBLOCK / UNIT * factors_of(info));
}

static uint32_t sign_bits_of(const kerf_codebook *book) {
    return book->has_even_signs ? 56 : UNIT / book->sign_columns;
}

/* The power of two that a type's levels are divided by in registers. */
static int lift_of(const kerf_dtype_info *info) {
    return info->scheme == KERF_SCHEME_CODEBOOK ? -ilogbf(info->book.unit) : (int)info->bits - 2;
}

bool kerf_cuda_holds(kerf_dtype type) { return kerf_dtypes[type].scheme <= KERF_SCHEME_FP8; }

kerf_cuda_units kerf_cuda_units_of(kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (!kerf_dtype_is_quantized(type)) return (kerf_cuda_units){sizeof(uint16_t) * PANEL * UNIT, 0, 1, false};
    const uint32_t planes = UNIT * info->bits, factors = factors_of(info);
    switch (info->scheme) {
    case KERF_SCHEME_CODEBOOK: {
        const kerf_codebook *book = &info->book;
        const uint32_t bits = sign_bits_of(book) + UNIT / book->columns * book->index_bits + factors * book->scale_bits;
        return (kerf_cuda_units){(uint32_t)kerf_round_up(bits, 16) * PANEL / 8, PANEL * 2, 4, false};
    }
    case KERF_SCHEME_MXFP4:
    case KERF_SCHEME_NVFP4: return (kerf_cuda_units){planes + PANEL * factors, 0, 1, true};
    case KERF_SCHEME_FP8:
        return (kerf_cuda_units){planes, PANEL * 4 * KERF_MAX(factors, 1), KERF_MAX(info->block / UNIT, 1), false};
    case KERF_SCHEME_INTEGER: return (kerf_cuda_units){planes, PANEL * 6, 2 * info->block / UNIT, false};
    default:
        if (!info->sub_block) return (kerf_cuda_units){planes + PANEL * factors * 2, 0, 1, false};
        return (kerf_cuda_units){planes, PANEL * info->bytes - 4 * planes, 4, info->has_min};
    }
}

static size_t factor_bytes(kerf_cuda_units units) { return units.has_row_factors ? PANEL * sizeof(float) : 0; }

static size_t bytes_before(kerf_cuda_units units, size_t unit) {
    return (unit ? factor_bytes(units) : 0) + kerf_div_up(unit, units.head_units) * units.head_bytes +
           unit * units.unit_bytes;
}

size_t kerf_cuda_bytes_before(kerf_dtype type, size_t unit) { return bytes_before(kerf_cuda_units_of(type), unit); }

static uint8_t *unit_at(const packer *p, size_t column) {
    return p->panel + bytes_before(p->units, column / UNIT + 1) - p->units.unit_bytes;
}

static uint8_t *head_at(const packer *p, size_t column) {
    const size_t period = p->units.head_units;
    return p->panel + KERF_MAX(bytes_before(p->units, column / UNIT / period * period), factor_bytes(p->units));
}

static void put_half(uint8_t *array, size_t index, uint16_t half) { memcpy(array + 2 * index, &half, sizeof half); }

static void add_bits(uint8_t *string, size_t at, uint32_t field) {
    string += at / 8;
    for (field <<= at % 8; field; field >>= 8) *string++ |= (uint8_t)field;
}

static bool pack_halves(uint8_t *panel, kerf_dtype type, const uint8_t *row, uint32_t g, uint32_t cols) {
    uint16_t *to = (uint16_t *)panel + g * 8;
    uint32_t column = 0;
    for (; type != KERF_F32 && column + 8 <= cols; column += 8) memcpy(to + column * PANEL, row + column * 2, 16);
    for (; column < cols; column++)
        to[column / 8 * 8 * PANEL + column % 8] =
            type == KERF_F32 ? kerf_f32_to_f16(((const float *)row)[column]) : ((const uint16_t *)row)[column];
    int overflows = 0;
    for (size_t i = 0; type == KERF_F32 && i < cols; i++) overflows |= fabsf(((const float *)row)[i]) >= 65520.0F;
    return !overflows;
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

static void pack_codes(uint8_t *unit, const uint8_t *codes, size_t g, uint32_t bits) {
    if (bits == 8) {
        for (size_t t = 0; t < 4; t++)
            for (size_t j = 0; j < 8; j++) memcpy(unit + g * UNIT + t * 16 + j * 2, codes + j * 8 + t * 2, 2);
        return;
    }
    if (bits < 4)
        pack_plane(unit + g * 16, codes, 0, 2);
    else
        pack_plane(unit + g * 32, codes, 0, 4);
    const uint32_t low = bits < 4 ? 2 : 4, high = bits - low;
    uint8_t *to = unit + UNIT * low + g * 8 * high;
    if (high == 1) pack_plane(to, codes, low, 1);
    if (high == 2) pack_plane(to, codes, low, 2);
}

/* Of each four FP4 codes, the magnitudes go to bits 9, 6, 3 and 0, and the signs to bits 15, 12, 14 and 13. */
static void permute_fp4(uint8_t *row) {
    static const uint32_t signs[] = {15, 12, 14, 13};
    for (size_t at = 0; at < UNIT / 2; at += sizeof(uint64_t)) {
        const uint64_t each = 0x0001000100010001U;
        uint64_t codes = 0, moved = 0;
        memcpy(&codes, row + at, sizeof codes);
        for (uint32_t i = 0; i < 4; i++, codes >>= 4)
            moved |= (codes & 7 * each) << (9 - 3 * i) | (codes >> 3 & each) << signs[i];
        memcpy(row + at, &moved, sizeof moved);
    }
}

static void pack_plain(const packer *p, const kerf_block *block, size_t column) {
    const kerf_dtype_info *info = p->info;
    const size_t factors = factors_of(info), scales = UNIT / group_of(info);
    if (!info->sub_block) {
        uint8_t *row = unit_at(p, column) + (size_t)UNIT * info->bits + p->g * factors * 2;
        put_half(row, column % UNIT / info->block, block->d);
        if (info->has_min) put_half(row, scales + column % UNIT / info->block, block->dmin);
        return;
    }
    const size_t bits = scale_bits_of(info);
    const int zero = info->has_min ? 0 : 1 << bits >> 1;
    uint8_t *head = head_at(p, column), *rows = head + 4 * factors * bits;
    for (size_t t = 0; t < 4; t++)
        for (size_t i = 0; i < factors; i++)
            add_bits(head, ((4 * p->g + t) * factors + i % 2 * factors / 2 + i / 2) * bits,
                     i < scales ? (uint32_t)(block->scales[t * scales + i] + zero)
                                : block->mins[t * scales + i - scales]);
    put_half(rows, info->has_min ? 2 * p->g : p->g, block->d);
    if (info->has_min) put_half(rows, 2 * p->g + 1, block->dmin ^ 0x8000);
}

/* Kernels read such a row's codes as subnormals, of 2^-24 each. So its largest d is raised to between 2^9 and 2^10,
   where a scale just fits in f16, and its weights come out divided by the row's factor. Mins are read as 2^-10 each. */
static void raise_scales(const packer *p, size_t cols) {
    const size_t at = p->units.head_bytes - (PANEL - p->g) * 2 * sizeof(uint16_t);
    uint16_t both[2];
    float largest = 0x1p-24F;
    for (size_t column = 0; column < cols; column += SUPERBLOCK) {
        memcpy(both, head_at(p, column) + at, sizeof both);
        largest = fmaxf(largest, fmaxf(fabsf(kerf_f16_to_f32(both[0])), fabsf(kerf_f16_to_f32(both[1])) * 0x1p-19F));
    }
    const float factor = ldexpf(1, ilogbf(fminf(largest, 0x1p15F)) + 15);
    for (size_t column = 0; column < cols; column += SUPERBLOCK) {
        memcpy(both, head_at(p, column) + at, sizeof both);
        both[0] = kerf_f32_to_f16(kerf_f16_to_f32(both[0]) * 0x1p24F / factor);
        both[1] = kerf_f32_to_f16(kerf_f16_to_f32(both[1]) * 0x1p10F / factor);
        memcpy(head_at(p, column) + at, both, sizeof both);
    }
    memcpy(p->panel + p->g * sizeof factor, &factor, sizeof factor);
}

static bool pack_integer(const packer *p, const kerf_block *block, size_t column) {
    const float scale = block->scale * (float)(1 << lift_of(p->info));
    const size_t index = 2 * p->g + column / p->info->block % 2;
    uint8_t *head = head_at(p, column);
    put_half(head, index, kerf_f32_to_f16(scale));
    head[(size_t)PANEL * 4 + index] = block->zero;
    return !(fabsf(scale) >= 65520.0F);
}

/* The scales are moved to the top of f16's range, where their products with the codes are exact. */
static void pack_fp4(const packer *p, const kerf_block *block, size_t column) {
    const bool is_mx = p->info->scheme == KERF_SCHEME_MXFP4;
    const size_t group = group_of(p->info);
    const float top = is_mx ? p->largest : 0x1p7F, factor = is_mx ? top : top * block->scale;
    uint8_t *scales = unit_at(p, column) + (size_t)UNIT * 4 + (p->g * UNIT + column % UNIT) / group;
    for (size_t s = 0; s < p->info->block / group; s++)
        scales[s] = (uint8_t)(kerf_f32_to_f16(kerf_block_scale(p->type, block, s) / top * 0x1p15F) >> 7);
    memcpy(p->panel + p->g * sizeof factor, &factor, sizeof factor);
}

/* If each column has a sign, byte c of the signs has those of the columns 8j + c. */
static void pack_codebook(const packer *p, const kerf_block *block, size_t column) {
    const kerf_codebook *book = &p->info->book;
    const size_t signs = sign_bits_of(book), entries = UNIT / book->columns, scales = factors_of(p->info);
    const size_t size = p->units.unit_bytes / PANEL;
    put_half(head_at(p, column), p->g, block->d);
    for (size_t u = 0; u < SUPERBLOCK / UNIT; u++) {
        uint8_t string[UNIT / 2] = {0}, *unit = unit_at(p, column + u * UNIT);
        size_t at = 0;
        for (; at < signs; at++) {
            const size_t signed_column = book->sign_columns == 1 ? at % 8 * 8 + at / 8 : at * book->sign_columns;
            string[at / 8] |= (uint8_t)(block->codes[u * UNIT + signed_column] >> 3 << at % 8);
        }
        for (size_t i = 0; i < entries; i++, at += book->index_bits)
            add_bits(string, at, block->entries[u * entries + i]);
        for (size_t i = 0; i < scales; i++, at += book->scale_bits)
            add_bits(string, at, (uint32_t)block->scales[u * scales + i] / 2);
        for (size_t done = 0; done < size; done += 4) {
            const size_t piece = KERF_MIN(size - done, 4);
            memcpy(unit + done * PANEL + p->g * piece, string + done, piece);
        }
    }
}

/* Widening would take the code of NaN for a number, so it makes its scale NaN. */
static bool pack_fp8(const packer *p, const kerf_block *block, size_t column) {
    enum { PIECE = 16 };
    const size_t group = p->info->block, scales = kerf_div_up(UNIT, group);
    uint8_t *restrict to = unit_at(p, column) + column % UNIT * PANEL + p->g * PIECE;
    for (const uint8_t *codes = block->codes; codes < block->codes + group; codes += PIECE, to += (size_t)PANEL * PIECE)
        for (size_t i = 0; i < PIECE / 2; i++) to[2 * i] = codes[i], to[2 * i + 1] = codes[PIECE / 2 + i];
    uint8_t has_nan = 0;
    for (size_t i = 0; i < group; i++) has_nan |= kerf_e4m3_is_nan(block->codes[i]);
    const float scale = has_nan ? NAN : block->scale;
    memcpy(head_at(p, column) + (p->g * scales + column % UNIT / group) * sizeof scale, &scale, sizeof scale);
    return !(fabsf(scale) > KERF_CUDA_FP8_SCALE_LIMIT);
}

/* All of a block that does not go in planes. */
static bool pack_scales(const packer *p, const kerf_block *block, size_t column) {
    switch (p->info->scheme) {
    case KERF_SCHEME_FP8: return pack_fp8(p, block, column);
    case KERF_SCHEME_INTEGER: return pack_integer(p, block, column);
    case KERF_SCHEME_CODEBOOK: pack_codebook(p, block, column); break;
    case KERF_SCHEME_MXFP4:
    case KERF_SCHEME_NVFP4: pack_fp4(p, block, column); break;
    default: pack_plain(p, block, column);
    }
    return true;
}

static float largest_scale(const kerf_dtype_info *info, const uint8_t *row, uint32_t cols) {
    float largest = 0;
    for (uint32_t column = 0; column < cols; column += info->block, row += info->bytes) {
        kerf_block block;
        info->unpack(&block, row);
        largest = KERF_MAX(largest, block.scale);
    }
    return largest;
}

bool kerf_cuda_pack_row(uint8_t *panel, kerf_dtype type, const uint8_t *row, uint32_t g, uint32_t cols) {
    if (!kerf_dtype_is_quantized(type)) return pack_halves(panel, type, row, g, cols);
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const packer p = {panel, type,
                      info,  kerf_cuda_units_of(type),
                      g,     info->scheme == KERF_SCHEME_MXFP4 ? largest_scale(info, row, cols) : 0};
    const uint32_t step = KERF_MAX(info->block, UNIT);
    const bool has_planes = info->scheme != KERF_SCHEME_CODEBOOK && info->scheme != KERF_SCHEME_FP8;
    for (uint32_t start = 0; start < cols; start += step) {
        uint8_t codes[SUPERBLOCK] = {0};
        for (uint32_t column = start; column < KERF_MIN(start + step, cols); column += info->block) {
            kerf_block block;
            info->unpack(&block, row);
            row += info->bytes;
            memcpy(codes + column - start, block.codes, info->block);
            if (!pack_scales(&p, &block, column)) return false;
        }
        for (uint32_t i = 0; i < step && has_planes; i += UNIT) {
            uint8_t *unit = unit_at(&p, start + i);
            pack_codes(unit, codes + i, g, info->bits);
            if (info->scheme == KERF_SCHEME_MXFP4 || info->scheme == KERF_SCHEME_NVFP4) permute_fp4(unit + p.g * 32);
        }
    }
    if (info->scheme == KERF_SCHEME_PLAIN && p.units.has_row_factors) raise_scales(&p, cols);
    return true;
}

void kerf_cuda_print_reader(kerf_buffer *out, kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const kerf_codebook *book = &info->book;
    if (!kerf_dtype_is_quantized(type)) {
        kerf_buffer_printf(out, "Halves<%s>", kerf_format_names[kerf_cuda_format(type)]);
        return;
    }
    switch (info->scheme) {
    case KERF_SCHEME_MXFP4:
    case KERF_SCHEME_NVFP4: kerf_buffer_printf(out, "Fp4<%u>", group_of(info)); return;
    case KERF_SCHEME_FP8: kerf_buffer_printf(out, "Fp8<%u>", info->block); return;
    case KERF_SCHEME_INTEGER:
        kerf_buffer_printf(out, "Integers<%u, %u, %d>", info->bits, info->block, lift_of(info));
        return;
    case KERF_SCHEME_CODEBOOK:
        kerf_buffer_printf(out, "Codebook<%u, %u, %u, %u, %u, %d", book->columns, book->index_bits, sign_bits_of(book),
                           group_of(info), book->scale_bits, lift_of(info));
        break;
    default:
        kerf_buffer_printf(out, "Codes<%u, %u, %u, %d, %u", info->bits, info->levels ? 128 : info->zero_code,
                           group_of(info), info->has_min, scale_bits_of(info));
    }
    uint64_t levels[2] = {0}; /* a byte each, raised by 128 */
    for (uint32_t i = 0; info->levels && i < 16; i++) levels[i / 8] |= (uint64_t)(info->levels[i] + 128) << i % 8 * 8;
    kerf_buffer_printf(out, ", 0x%" PRIx64 "ULL, 0x%" PRIx64 "ULL>", levels[0], levels[1]);
}
