#include "device/cuda/layout.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/float16.h"

enum { UNIT = KERF_CUDA_UNIT, PANEL = KERF_CUDA_PANEL, TILE_ROWS = 4 * PANEL, WEIGHT_ALIGNMENT = 256 };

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
    const uint32_t step = KERF_MAX(info->block, UNIT);
    for (uint32_t start = 0; start < cols; start += step) {
        uint8_t codes[256] = {0};
        for (uint32_t column = start; column < KERF_MIN(start + step, cols); column += info->block) {
            kerf_block block;
            info->unpack(&block, row);
            row += info->bytes;
            memcpy(codes + column - start, block.codes, info->block);
            pack_factors(panel, type, &block, g, column);
        }
        for (uint32_t i = 0; i < step; i += UNIT)
            pack_codes(panel + (start + i) / UNIT * unit_bytes, codes + i, g, info->bits);
    }
}

static size_t panel_bytes(const kerf_weight *w) { return kerf_div_up(w->cols, UNIT) * kerf_cuda_unit_bytes(w->type); }

/* Of the first `rows`, with their padding. */
static size_t packed_bytes(const kerf_weight *w, size_t rows) {
    return kerf_div_up(rows, 2 * PANEL) * 2 * panel_bytes(w);
}

static size_t weight_bytes(const kerf_weight *w) {
    return kerf_round_up(w->use == KERF_WEIGHT_VECTOR ? kerf_weight_bytes(w) : packed_bytes(w, w->rows),
                         WEIGHT_ALIGNMENT);
}

static kerf_status check_range(const kerf_weight *w, const void *rows, uint32_t count, kerf_error *err) {
    const float *values = rows;
    int overflows = 0;
    for (size_t i = 0; w->type == KERF_F32 && i < (size_t)count * w->cols; i++)
        overflows |= fabsf(values[i]) >= 65520.0F;
    if (!overflows) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "%s has a value past the range of f16, which a GPU rounds f32 weights to; "
                     "the quant 'bf16' holds it",
                     w->name);
}

static kerf_status pack_tile(uint8_t *tile, const kerf_weight *w, const uint8_t *rows, uint32_t count,
                             kerf_error *err) {
    KERF_TRY(check_range(w, rows, count, err));
    for (uint32_t first = 0; first < kerf_round_up(count, 2 * PANEL); first += PANEL) {
        uint8_t *panel = tile + first / PANEL * panel_bytes(w);
        if (first + PANEL > count || w->cols % UNIT) memset(panel, 0, panel_bytes(w));
        for (uint32_t r = first; r < KERF_MIN(first + PANEL, count); r++)
            (kerf_dtype_is_quantized(w->type) ? pack_quantized : pack_halves)(
                panel, w->type, rows + r * kerf_dtype_row_bytes(w->type, w->cols), r - first, w->cols);
    }
    return KERF_OK;
}

/* What `Codes` in kernels/weights.cuh can read. It subtracts the zero code in an f16 with at most ten bits of code. */
static bool holds(kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (!kerf_dtype_is_quantized(type)) return true;
    return info->scheme == KERF_SCHEME_PLAIN && (group_of(info) == 16 || group_of(info) == 32) && info->bits >= 2 &&
           info->bits != 7 && info->bits <= 8 && info->zero_code < 1U << info->bits &&
           (!info->levels || info->bits == 4);
}

static size_t row_bytes(kerf_format format, uint32_t width) {
    return format == KERF_FORMAT_F32 ? width * sizeof(float) : kerf_round_up(width, UNIT) * sizeof(uint16_t);
}

static void widen(float *out, const void *row, kerf_format format, uint32_t width) {
    const kerf_dtype half = format == KERF_FORMAT_F16 ? KERF_F16 : KERF_BF16;
    kerf_dtype_decode(out, format == KERF_FORMAT_F32 ? KERF_F32 : half, row, width);
}

kerf_arithmetic kerf_cuda_arithmetic(uint32_t capability) {
    kerf_arithmetic arithmetic = {
        .rule_file = "rules/cuda.toml",
        .weights = {TILE_ROWS, .packs_tables = true, weight_bytes, packed_bytes, pack_tile, holds},
        .input_format = kerf_cuda_format,
        .headroom_bits[KERF_FORMAT_F16] = 6,
        .row_bytes = row_bytes,
        .widen = widen,
    };
    /* Raise the version with any change that moves a bit of any GPU result. */
    snprintf(arithmetic.name, sizeof arithmetic.name, "cuda-1 sm_%u", capability);
    return arithmetic;
}

/* kernels/chain.cuh has a page's layout. */
size_t kerf_cuda_cache_bytes(const kerf_cache *cache, kerf_dtype kv_type) {
    const size_t position_bytes = kv_type == KERF_Q8_0 ? cache->head_dim + kerf_round_up(cache->head_dim / 16, 8)
                                                       : kerf_round_up(cache->head_dim, 8) * sizeof(uint16_t);
    return (size_t)cache->heads * 2 * KERF_CUDA_PAGE * position_bytes;
}

/* kernels/convolve.cu and delta.cu have the layouts. */
size_t kerf_cuda_state_bytes(const kerf_state *state) {
    static const struct {
        uint32_t row_multiple, replay_multiple, replay_rows;
    } layouts[KERF_OP_COUNT] = {
        [KERF_OP_CONVOLVE] = {1, 1, KERF_CUDA_CARRY},
        [KERF_OP_GATED_DELTA] = {32, 4, 2 * KERF_CUDA_CARRY + 1},
    };
    const size_t rows = kerf_round_up(state->rows, KERF_MAX(layouts[state->op].row_multiple, 1));
    const size_t replay = kerf_round_up(state->replay_values, KERF_MAX(layouts[state->op].replay_multiple, 1));
    const size_t floats = (size_t)state->heads * state->columns * rows + layouts[state->op].replay_rows * replay;
    return kerf_round_up(floats * sizeof(float), 128);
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
