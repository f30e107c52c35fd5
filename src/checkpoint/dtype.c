/* The table of weight types, and reading them. Each `unpack` is the one place that knows its type's bit layout. */
#include "checkpoint/dtype.h"

#include <strings.h>

#include "base/float16.h"
#include "checkpoint/types/scaled.h"

static inline uint16_t load16(const uint8_t *bytes) { return (uint16_t)(bytes[0] | bytes[1] << 8); }

/* Spreads `run` bytes of `bits`-wide fields over 8 / bits runs of codes: the lowest fields make the first run. */
static inline void set_fields(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t run, unsigned bits) {
    const unsigned fields = 8 / bits;
#pragma GCC unroll 8
    for (unsigned field = 0; field < fields; field++)
#pragma GCC unroll 1
        for (size_t i = 0; i < run; i++) codes[field * run + i] = bytes[i] >> field * bits & ((1U << bits) - 1);
}

/* Likewise, but puts the fields above the `below` bits that the codes already have. */
static inline void add_fields(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t run, unsigned bits,
                              unsigned below) {
    uint8_t fields[256];
    set_fields(fields, bytes, run, bits);
    for (size_t i = 0; i < run * 8 / bits; i++) codes[i] |= (uint8_t)(fields[i] << below);
}

/* Bit i of four bytes is the fifth bit of code i. */
static inline void add_fifth_bits(uint8_t *restrict codes, const uint8_t *restrict bytes) {
    for (size_t i = 0; i < 4; i++) {
        /* Byte j keeps bit j alone, and adding 0x7f carries any such bit to the byte's top. */
        const uint64_t one_each = bytes[i] * 0x0101010101010101U & 0x8040201008040201U;
        uint64_t eight = 0;
        memcpy(&eight, codes + 8 * i, 8);
        eight |= (one_each + 0x7f7f7f7f7f7f7f7fU) >> 3 & 0x1010101010101010U;
        memcpy(codes + 8 * i, &eight, 8);
    }
}

static void unpack_q8_0(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block), out->dmin = 0;
    for (size_t i = 0; i < 32; i++) out->codes[i] = block[2 + i] ^ 0x80;
}

static void unpack_q4_0(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block), out->dmin = 0;
    set_fields(out->codes, block + 2, 16, 4);
}

static void unpack_q4_1(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block), out->dmin = load16(block + 2);
    set_fields(out->codes, block + 4, 16, 4);
}

static void unpack_q5_0(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block), out->dmin = 0;
    set_fields(out->codes, block + 6, 16, 4);
    add_fifth_bits(out->codes, block + 2);
}

static void unpack_q5_1(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block), out->dmin = load16(block + 2);
    set_fields(out->codes, block + 8, 16, 4);
    add_fifth_bits(out->codes, block + 4);
}

static void unpack_q2_k(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block + 80), out->dmin = load16(block + 82);
    for (size_t s = 0; s < 16; s++) out->scales[s] = (int8_t)(block[s] & 15), out->mins[s] = block[s] >> 4;
    for (size_t half = 0; half < 2; half++) set_fields(out->codes + 128 * half, block + 16 + 32 * half, 32, 2);
}

static void unpack_q3_k(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block + 108), out->dmin = 0;
    uint8_t scales[16];
    set_fields(scales, block + 96, 8, 4);
    add_fields(scales, block + 104, 4, 2, 4);
    for (size_t s = 0; s < 16; s++) out->scales[s] = (int8_t)(scales[s] - 32);
    for (size_t half = 0; half < 2; half++) set_fields(out->codes + 128 * half, block + 32 + 32 * half, 32, 2);
    add_fields(out->codes, block, 32, 1, 2);
}

/* What Q4_K and Q5_K share: the block's first 16 bytes, and the codes' low four bits. */
static inline void unpack_k_with_mins(kerf_block *restrict out, const uint8_t *restrict block,
                                      const uint8_t *restrict nibbles) {
    out->d = load16(block), out->dmin = load16(block + 2);
    for (size_t s = 0; s < 4; s++) {
        const uint8_t scale = block[4 + s], min = block[8 + s], later = block[12 + s];
        out->scales[s] = (int8_t)(scale & 63), out->scales[4 + s] = (int8_t)((later & 15) | scale >> 6 << 4);
        out->mins[s] = min & 63, out->mins[4 + s] = (uint8_t)(later >> 4 | min >> 6 << 4);
    }
    for (size_t quarter = 0; quarter < 4; quarter++)
        set_fields(out->codes + 64 * quarter, nibbles + 32 * quarter, 32, 4);
}

static void unpack_q4_k(kerf_block *restrict out, const uint8_t *restrict block) {
    unpack_k_with_mins(out, block, block + 16);
}

static void unpack_q5_k(kerf_block *restrict out, const uint8_t *restrict block) {
    unpack_k_with_mins(out, block, block + 48);
    add_fields(out->codes, block + 16, 32, 1, 4);
}

static void unpack_q6_k(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block + 208), out->dmin = 0;
    memcpy(out->scales, block + 192, 16);
    for (size_t half = 0; half < 2; half++) {
        set_fields(out->codes + 128 * half, block + 64 * half, 64, 4);
        add_fields(out->codes + 128 * half, block + 128 + 32 * half, 32, 2, 4);
    }
}

static void unpack_iq4_xs(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = load16(block), out->dmin = 0;
    const unsigned high = load16(block + 2);
    for (size_t s = 0; s < 8; s++) {
        out->scales[s] = (int8_t)((int)((block[4 + s / 2] >> s % 2 * 4 & 15) | (high >> 2 * s & 3) << 4) - 32);
        set_fields(out->codes + 32 * s, block + 8 + 16 * s, 16, 4);
    }
}

#define PLAIN_ROW(type, ...) [KERF_##type] = {__VA_ARGS__, .scheme = KERF_SCHEME_PLAIN},
#define ROW(type, ...) [KERF_##type] = {__VA_ARGS__},
const kerf_dtype_info kerf_dtypes[KERF_DTYPE_COUNT] = {KERF_FLOAT_TYPES(PLAIN_ROW) KERF_QUANTIZED_TYPES(PLAIN_ROW)
                                                           KERF_SCHEME_TYPES(ROW) KERF_FP8_TYPES(ROW)};

bool kerf_dtype_find(kerf_dtype *out, const char *name) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        if (strcasecmp(name, kerf_dtypes[type].name) != 0) continue;
        *out = type;
        return true;
    }
    return false;
}

float kerf_block_scale(kerf_dtype type, const kerf_block *block, size_t s) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (info->scheme == KERF_SCHEME_CODEBOOK)
        return kerf_f16_to_f32(block->d) * info->book.unit * (float)block->scales[s];
    return info->scheme == KERF_SCHEME_NVFP4 ? kerf_e4m3_magnitude((uint8_t)block->scales[s]) / 2 : block->scale;
}

static void decode_scheme(float *restrict out, kerf_dtype type, const kerf_block *restrict block) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const size_t run = info->sub_block ? info->sub_block : info->block;
    for (size_t s = 0; s < info->block / run; s++) {
        const float scale = kerf_block_scale(type, block, s);
        for (size_t i = s * run; i < (s + 1) * run; i++) {
            const uint8_t code = block->codes[i];
            out[i] = scale * (info->levels                      ? (float)info->levels[code]
                              : info->scheme == KERF_SCHEME_FP8 ? kerf_e4m3_to_f32(code)
                                                                : (float)(code - block->zero));
        }
    }
    for (size_t i = 0; info->scheme == KERF_SCHEME_NVFP4 && i < info->block; i++) out[i] *= block->scale;
}

static void decode_plain(float *restrict out, const kerf_dtype_info *info, const kerf_block *restrict block) {
    const float d = kerf_f16_to_f32(block->d), dmin = kerf_f16_to_f32(block->dmin);
    const size_t run = info->sub_block ? info->sub_block : info->block;
    for (size_t s = 0; s < info->block / run; s++, out += run) {
        const uint8_t *codes = block->codes + s * run;
        const float scale = info->sub_block ? d * (float)block->scales[s] : d;
        if (info->levels)
            for (size_t i = 0; i < run; i++) out[i] = scale * (float)info->levels[codes[i]];
        else
            for (size_t i = 0; i < run; i++) out[i] = scale * (float)(codes[i] - (int)info->zero_code);
        if (!info->has_min) continue;
        const float offset = info->sub_block ? -(dmin * (float)block->mins[s]) : dmin;
        for (size_t i = 0; i < run; i++) out[i] += offset;
    }
}

void kerf_block_decode(float *restrict out, kerf_dtype type, const kerf_block *restrict block) {
    if (kerf_dtypes[type].scheme == KERF_SCHEME_PLAIN)
        decode_plain(out, &kerf_dtypes[type], block);
    else
        decode_scheme(out, type, block);
}

void kerf_dtype_decode(float *restrict out, kerf_dtype type, const void *restrict row, size_t cols) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const uint8_t *bytes = row;
    if (type == KERF_F32)
        memcpy(out, row, cols * sizeof *out);
    else if (type == KERF_F16)
        for (size_t i = 0; i < cols; i++) out[i] = kerf_f16_to_f32(load16(bytes + 2 * i));
    else if (type == KERF_BF16)
        for (size_t i = 0; i < cols; i++) out[i] = kerf_bf16_to_f32(load16(bytes + 2 * i));
    else
        for (size_t i = 0; i < cols; i += info->block, bytes += info->bytes) {
            kerf_block block;
            info->unpack(&block, bytes);
            kerf_block_decode(out + i, type, &block);
        }
}
