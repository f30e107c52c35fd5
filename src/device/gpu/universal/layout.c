/* How a GPU holds weights, activations, KV pages and states under the universal arithmetic. No value is rounded that
   the CPU does not round.

   A matrix is tiles of 32 rows, one after another. A thread has a row, so each field below is an array by row, and a
   team's read of it is contiguous. Along its columns a tile has the type's blocks: a head (d and dmin as f16, or an
   f32 scale, or MXFP4's exponent), and then a part for each 32 columns. A part is its sub-blocks' scales and minima, or
   its zero point, and then its codes in planes. A codebook's entries are looked up as they are packed, and take 4 bits.
     8 bits    two chunks of 16 signed bytes
     4 bits    a chunk; byte i has columns i and 16 + i
     2 bits    two words, for 16 columns each; byte i has columns i, 4 + i, 8 + i and 12 + i
     1 bit     a word; byte i has columns i, 4 + i, and so on
   Codes of 3, 5 or 6 bits have a low plane and a high one. A part of floats is chunks of 16 bytes. */
#include <string.h>

#include "base/float16.h"
#include "checkpoint/types/scaled.h"
#include "device/cpu/schemes.h"
#include "device/gpu/universal/universal.h"

enum { TILE = KERF_GRID_TILE, CHUNK = 16, Q8_BYTES = 3 * CHUNK, ALIGNMENT = 128 };

typedef struct {
    uint32_t bits, parts, head_bits, sub_bits; /* the last two for each row */
} layout;

static layout layout_of(kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (!kerf_dtype_is_quantized(type)) return (layout){.bits = info->bits, .parts = 1};
    if (info->scheme == KERF_SCHEME_INTEGER) return (layout){info->bits, info->block / TILE, 32, 8};
    const uint32_t head_bits = info->scheme == KERF_SCHEME_MXFP4 ? 8 : info->has_min || info->scheme ? 32 : 16;
    const uint32_t sub_bits = !info->sub_block ? 0 : info->sub_block == 16 || info->has_min ? 16 : 8;
    return (layout){info->bits, info->block / TILE, head_bits, sub_bits};
}

static size_t part_bytes(layout l) { return (size_t)TILE * (l.sub_bits + TILE * l.bits) / 8; }
static size_t block_bytes(layout l) { return (size_t)TILE * l.head_bits / 8 + l.parts * part_bytes(l); }

bool kerf_universal_reads(kerf_dtype type) {
#define IS(name, ...) || type == KERF_##name
    return false KERF_FLOAT_TYPES(IS) KERF_QUANTIZED_TYPES(IS) KERF_SCHEME_TYPES(IS) KERF_FP8_TYPES(IS);
}

static size_t packed_bytes(const kerf_weight *weight, size_t rows) {
    const layout l = layout_of(weight->type);
    return kerf_div_up(rows, TILE) * kerf_div_up(weight->cols, (size_t)TILE * l.parts) * block_bytes(l);
}

static size_t weight_bytes(const kerf_weight *weight) {
    return kerf_round_up(
        weight->use == KERF_WEIGHT_VECTOR ? kerf_weight_bytes(weight) : packed_bytes(weight, weight->rows), ALIGNMENT);
}

static void pack_floats(uint8_t *to, kerf_dtype type, const uint8_t *row, size_t cols) {
    const size_t size = kerf_dtypes[type].bytes, bytes = cols * size;
    for (size_t at = 0; at < bytes; at += CHUNK, to += (size_t)TILE * CHUNK) {
        union {
            float wide[CHUNK / sizeof(float)];
            uint16_t narrow[CHUNK / sizeof(uint16_t)];
        } chunk = {0};
        memcpy(&chunk, row + at, KERF_MIN(CHUNK, bytes - at));
        for (size_t i = 0; type == KERF_F32 && i < KERF_COUNT(chunk.wide); i++)
            chunk.wide[i] = kerf_floored(chunk.wide[i]);
        for (size_t i = 0; type == KERF_BF16 && i < KERF_COUNT(chunk.narrow); i++)
            if (kerf_floored(kerf_bf16_to_f32(chunk.narrow[i])) == 0) chunk.narrow[i] = 0;
        memcpy(to, &chunk, CHUNK);
    }
}

/* The plane of `bits` bits, from bit `skipped` of each code. */
static void pack_plane(uint8_t *plane, size_t row, const uint8_t *codes, uint32_t bits, uint32_t skipped) {
    uint32_t quads[TILE / 4], words[TILE / 4] = {0};
    memcpy(quads, codes, sizeof quads);
    for (uint32_t j = 0; j < KERF_COUNT(quads); j++) {
        const uint32_t quad = quads[j] >> skipped & ((1U << bits) - 1) * 0x01010101U;
        if (bits == 8) words[j] = quad;
        if (bits == 4) words[j % 4] |= quad << j / 4 * 4;
        if (bits <= 2) words[j * bits / 8] |= quad << j * bits % 8;
    }
    const size_t each = bits >= 4 ? CHUNK : sizeof *words;
    for (size_t at = 0; at < bits * sizeof *words; at += each)
        memcpy(plane + at * TILE + row * each, (const uint8_t *)words + at, each);
}

static void put_field(uint8_t *array, size_t row, uint32_t value, uint32_t bits) {
    memcpy(array + row * bits / 8, &value, bits / 8);
}

static uint32_t subs_of(const kerf_dtype_info *info, const kerf_block *block, size_t part) {
    const uint8_t *scales = (const uint8_t *)block->scales;
    if (info->scheme == KERF_SCHEME_INTEGER) return block->zero;
    if (info->sub_block != 16) return info->sub_block ? scales[part] | (info->has_min ? block->mins[part] << 8 : 0) : 0;
    uint32_t subs = 0;
    for (size_t h = 0; h < 2; h++)
        subs |= (uint32_t)(scales[2 * part + h] | (info->has_min ? block->mins[2 * part + h] << 4 : 0)) << 8 * h;
    return subs;
}

/* A matrix's scales are floored, as on the CPU. FP8's least code is 2^-9, and its NaN goes to the scale. */
static uint32_t head_of(const kerf_weight *weight, const kerf_block *block) {
    const kerf_dtype_info *info = &kerf_dtypes[weight->type];
    if (info->scheme == KERF_SCHEME_PLAIN) return block->d | (info->has_min ? (uint32_t)block->dmin << 16 : 0);
    if (info->scheme == KERF_SCHEME_CODEBOOK) return kerf_float_bits(kerf_f16_to_f32(block->d) * info->book.unit);
    const bool is_fp8 = info->scheme == KERF_SCHEME_FP8;
    const bool vanishes = weight->use == KERF_WEIGHT_MATRIX && kerf_floored(block->scale * (is_fp8 ? 0x1p-9F : 1)) == 0;
    for (size_t i = 0; is_fp8 && i < info->block; i++)
        if (kerf_e4m3_is_nan(block->codes[i])) return kerf_float_bits(NAN);
    return vanishes ? 0 : kerf_float_bits(block->scale) >> (info->scheme == KERF_SCHEME_MXFP4 ? 23 : 0);
}

static void pack_block(uint8_t *to, size_t row, const kerf_weight *weight, kerf_block *block) {
    const kerf_dtype_info *info = &kerf_dtypes[weight->type];
    const layout l = layout_of(weight->type);
    const uint32_t low = l.bits == 8 ? 8 : l.bits >= 4 ? 4 : 2;
    put_field(to, row, head_of(weight, block), l.head_bits);
    for (size_t i = 0; l.bits == 8 && info->scheme != KERF_SCHEME_FP8 && i < info->block; i++) block->codes[i] ^= 0x80;
    to += TILE * l.head_bits / 8;
    for (size_t part = 0; part < l.parts; part++, to += part_bytes(l)) {
        uint8_t *planes = to + TILE * l.sub_bits / 8;
        const uint8_t *codes = block->codes + part * TILE;
        put_field(to, row, subs_of(info, block, part), l.sub_bits);
        pack_plane(planes, row, codes, low, 0);
        if (l.bits > low) pack_plane(planes + (size_t)TILE * TILE * low / 8, row, codes, l.bits - low, low);
    }
}

static kerf_status pack_tile(uint8_t *tile, const kerf_weight *weight, const uint8_t *rows, uint32_t count,
                             kerf_error *err) {
    (void)err;
    const kerf_dtype_info *info = &kerf_dtypes[weight->type];
    const size_t row_bytes = kerf_dtype_row_bytes(weight->type, weight->cols);
    const size_t bytes = block_bytes(layout_of(weight->type));
    memset(tile, 0, packed_bytes(weight, TILE));
    for (size_t r = 0; r < count; r++, rows += row_bytes) {
        if (!info->unpack) pack_floats(tile + r * CHUNK, weight->type, rows, weight->cols);
        for (size_t b = 0; info->unpack && b < weight->cols / info->block; b++) {
            kerf_block block;
            info->unpack(&block, rows + b * info->bytes);
            pack_block(tile + b * bytes, r, weight, &block);
        }
    }
    return KERF_OK;
}

const char *kerf_universal_type_name(kerf_dtype type) {
    if (kerf_dtypes[type].scheme == KERF_SCHEME_FP8) return "FP8";
    return kerf_dtype_is_quantized(type) ? "CODES" : type == KERF_F32 ? "F32" : type == KERF_F16 ? "F16" : "BF16";
}

/* The constants of kernels/weights.h. */
void kerf_universal_define_type(kerf_buffer *constants, kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const layout l = layout_of(type);
    static const char *const schemes[] = {
        [KERF_SCHEME_PLAIN] = "PLAIN", [KERF_SCHEME_CODEBOOK] = "CODEBOOK", [KERF_SCHEME_MXFP4] = "MXFP4",
        [KERF_SCHEME_NVFP4] = "NVFP4", [KERF_SCHEME_INTEGER] = "INTEGER",   [KERF_SCHEME_FP8] = "PLAIN"};
    kerf_buffer_printf(constants, "#define SCHEME %s\n", schemes[info->scheme]);
    kerf_buffer_printf(constants,
                       "#define TYPE %s\n#define BITS %u\n#define PARTS %u\n#define HEAD_BITS %u\n#define SUB_BITS %u\n"
                       "#define SUB_BLOCK %u\n#define HAS_MIN %d\n#define ZERO %u\n",
                       kerf_universal_type_name(type), l.bits, l.parts, l.head_bits, l.sub_bits, info->sub_block,
                       info->has_min, info->levels || l.bits == 8 ? 0 : info->zero_code);
    for (size_t i = 0; info->levels && i < 4; i++) {
        uint32_t four = 0;
        memcpy(&four, info->levels + 4 * i, sizeof four);
        kerf_buffer_printf(constants, "#define LEVELS_%zu 0x%xu\n", i, four);
    }
}

/* kernels/store.h has the formats. */
static size_t row_bytes(kerf_format format, uint32_t width) {
    return format == KERF_FORMAT_Q8 ? kerf_div_up(width, TILE) * Q8_BYTES : width * sizeof(float);
}

static void widen(float *out, const void *row, kerf_format format, uint32_t width) {
    if (format != KERF_FORMAT_Q8) memcpy(out, row, width * sizeof *out);
    for (size_t i = 0; format == KERF_FORMAT_Q8 && i < width; i++) {
        const int8_t *block = (const int8_t *)row + i / TILE * Q8_BYTES;
        memcpy(&out[i], block + TILE, sizeof *out);
        out[i] *= (float)block[i % TILE];
    }
}

/* kernels/cache.h has the layout. */
size_t kerf_universal_cache_bytes(const kerf_cache *cache, kerf_dtype kv_type) {
    const size_t each =
        TILE * kerf_dtypes[kv_type].bits / 8 + (kv_type == KERF_Q8_0 || kv_type == KERF_Q4_0 ? sizeof(float) : 0);
    if (kerf_cache_is_gathered(cache)) return kerf_div_up(kerf_cache_width(cache), TILE) * KERF_GRID_PAGE * each;
    return (size_t)2 * cache->heads * kerf_div_up(cache->head_dim, TILE) * KERF_GRID_PAGE * each;
}

/* kernels/convolve.h and scan.h have the layouts. */
size_t kerf_universal_state_bytes(const kerf_state *state) {
    const size_t columns = kerf_universal_scan_columns(state), waiting = 2 + state->key_dim + columns;
    const size_t floats = state->op == KERF_OP_CONVOLVE ? (size_t)(state->rows + KERF_GRID_CARRY) * state->channels
                                                        : state->value_heads * kerf_div_up(state->value_dim, columns) *
                                                              (state->key_dim * columns + KERF_GRID_CARRY * waiting);
    return kerf_round_up(floats * sizeof(float), ALIGNMENT);
}

/* It holds what the CPU does, since a fallback type would have other bits. A type with no kernel is refused later. */
const kerf_arithmetic kerf_universal_gpu_arithmetic = {
    .name = KERF_UNIVERSAL,
    .rule_file = "rules/gpu.toml",
    .weights = {TILE, .packs_tables = true, weight_bytes, packed_bytes, pack_tile, kerf_cpu_holds},
    .input_format = kerf_cpu_format,
    .row_bytes = row_bytes,
    .widen = widen,
};
