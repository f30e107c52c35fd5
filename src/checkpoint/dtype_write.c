/* Making rows of a weight type: from floats, with the bytes that ggml's reference quantizers give, or at random. */
#include <math.h>

#include "base/float16.h"
#include "checkpoint/types/scaled.h"

enum { BLOCK = 32 }; /* of every plain quantized type that can be encoded */

static inline void store16(uint8_t *out, uint16_t value) { memcpy(out, &value, sizeof value); }

/* NaN becomes `low`, so that the result always converts to an integer. */
static inline float clamp(float value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

static inline float inverse(float d) { return d != 0 ? 1 / d : 0; }

/* Comparing bits makes NaN the largest, so a block that holds one gets a NaN scale and is not passed off as sound. */
static inline int32_t magnitude_bits(float value) { return (int32_t)(kerf_float_bits(value) & 0x7fffffff); }

static inline float largest_magnitude(const float *x, size_t count) {
    int32_t largest = 0;
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++) largest = KERF_MAX(largest, magnitude_bits(x[i]));
    return kerf_bits_float((uint32_t)largest);
}

static void encode_q8_0(uint8_t *restrict out, const float *restrict x) {
    const float d = largest_magnitude(x, BLOCK) / 127, scale = inverse(d);
    store16(out, kerf_f32_to_f16(d));
    for (size_t i = 0; i < BLOCK; i++) {
        /* Truncating after adding the float just under a half rounds halves away from zero, and nothing else. */
        const float value = x[i] * scale;
        out[2 + i] = (uint8_t)(int)clamp(value + copysignf(0x1.fffffep-2F, value), -127, 127);
    }
}

/* Q4_0, Q4_1, Q5_0 and Q5_1. */
static void encode_nibbles(uint8_t *restrict out, const kerf_dtype_info *info, const float *restrict x) {
    const float top = (float)((1U << info->bits) - 1), zero = (float)info->zero_code,
                largest = largest_magnitude(x, BLOCK);
    float d = 0, low = 0;
    if (info->has_min) {
        float high = low = x[0];
        for (size_t i = 1; i < BLOCK; i++) low = KERF_MIN(x[i], low), high = KERF_MAX(x[i], high);
        d = isnan(largest) ? largest : (high - low) / top;
        store16(out + 2, kerf_f32_to_f16(low));
    } else {
        size_t first = 0;
        while (magnitude_bits(x[first]) != magnitude_bits(largest)) first++;
        d = x[first] / -zero;
    }
    store16(out, kerf_f32_to_f16(d));

    const float scale = inverse(d);
    uint8_t codes[BLOCK], *nibbles = out + info->bytes - BLOCK / 2;
    for (size_t i = 0; i < BLOCK; i++) codes[i] = (uint8_t)(int)clamp((x[i] - low) * scale + (zero + 0.5F), 0, top);
    for (size_t i = 0; i < BLOCK / 2; i++) nibbles[i] = (uint8_t)((codes[i] & 15) | codes[BLOCK / 2 + i] << 4);
    if (info->bits == 4) return;
    uint32_t fifth_bits = 0;
    for (size_t i = 0; i < BLOCK; i++) fifth_bits |= (uint32_t)(codes[i] >> 4) << i;
    memcpy(nibbles - sizeof fifth_bits, &fifth_bits, sizeof fifth_bits);
}

static void encode_fp8(uint8_t *restrict out, kerf_dtype type, const float *restrict x) {
    const size_t count = kerf_dtypes[type].block;
    kerf_block block;
    block.scale = largest_magnitude(x, count) / KERF_E4M3_MAX;
    const float scale = inverse(block.scale);
    for (size_t i = 0; i < count; i++)
        block.codes[i] = kerf_f32_to_e4m3(x[i] == 0 ? 0 : clamp(x[i] * scale, -KERF_E4M3_MAX, KERF_E4M3_MAX));
    kerf_block_store(out, type, &block);
}

bool kerf_dtype_can_encode(kerf_dtype type) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    return info->scheme == KERF_SCHEME_PLAIN ? !info->sub_block && !info->levels : info->scheme == KERF_SCHEME_FP8;
}

void kerf_dtype_encode(void *restrict out, kerf_dtype type, const float *restrict row, size_t cols) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    uint8_t *bytes = out;
    if (type == KERF_F32)
        memcpy(out, row, cols * sizeof *row);
    else if (type == KERF_F16)
        for (size_t i = 0; i < cols; i++) store16(bytes + 2 * i, kerf_f32_to_f16(row[i]));
    else if (type == KERF_BF16)
        for (size_t i = 0; i < cols; i++) store16(bytes + 2 * i, kerf_f32_to_bf16(row[i]));
    else if (info->scheme == KERF_SCHEME_FP8)
        for (size_t i = 0; i < cols; i += info->block, bytes += info->bytes) encode_fp8(bytes, type, row + i);
    else if (type == KERF_Q8_0)
        for (size_t i = 0; i < cols; i += BLOCK, bytes += info->bytes) encode_q8_0(bytes, row + i);
    else
        for (size_t i = 0; i < cols; i += BLOCK, bytes += info->bytes) encode_nibbles(bytes, info, row + i);
}

static inline bool is_infinite_f16(const uint8_t *bytes) {
    uint16_t half;
    memcpy(&half, bytes, sizeof half);
    return (half & 0x7fff) == 0x7c00;
}

bool kerf_dtype_overflowed(const void *row, kerf_dtype type, size_t cols) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const uint8_t *bytes = row;
    unsigned found = 0;
    if (type == KERF_F16)
        for (size_t i = 0; i < cols; i++) found |= is_infinite_f16(bytes + 2 * i);
    else if (kerf_dtype_is_quantized(type) && info->scheme == KERF_SCHEME_PLAIN)
        for (size_t i = 0; i < cols; i += BLOCK, bytes += info->bytes)
            found |= is_infinite_f16(bytes) || (info->has_min && is_infinite_f16(bytes + 2));
    return found;
}

#define RANDOM_DEVIATION 0.02F

/* For a block of random bits: where its d lies (dmin follows it), its values' deviation when d is 1, and the dmin that
   then centres them. */
static const struct {
    uint32_t d_offset;
    float deviation, dmin;
} random_blocks[KERF_DTYPE_COUNT] = {
    [KERF_Q8_0] = {0, 73.9F, 0},     [KERF_Q4_0] = {0, 4.64F, 0},      [KERF_Q4_1] = {0, 4.61F, -7.5F},
    [KERF_Q5_0] = {0, 9.25F, 0},     [KERF_Q5_1] = {0, 9.23F, -15.5F}, [KERF_Q2_K] = {80, 13.9F, 1.5F},
    [KERF_Q3_K] = {108, 43.3F, 0},   [KERF_Q4_K] = {0, 258, 7.5F},     [KERF_Q5_K] = {0, 527, 15.5F},
    [KERF_Q6_K] = {208, 1366, 0},    [KERF_IQ4_NL] = {0, 67.4F, 0},    [KERF_IQ4_XS] = {0, 1246, 0},
    [KERF_IQ1_S] = {0, 7.2F, 0},     [KERF_IQ1_M] = {0, 7.2F, 0},      [KERF_IQ2_XXS] = {0, 53.3F, 0},
    [KERF_IQ2_XS] = {0, 55.8F, 0},   [KERF_IQ2_S] = {0, 56.5F, 0},     [KERF_IQ3_XXS] = {0, 142, 0},
    [KERF_IQ3_S] = {0, 140, 0},      [KERF_NVFP4] = {0, 9.88F, 0},     [KERF_INT4] = {0, 4.74F, 0},
    [KERF_INT4_G32] = {0, 4.74F, 0}, [KERF_INT8] = {0, 73.9F, 0},      [KERF_INT8_G32] = {0, 73.9F, 0},
    [KERF_FP8] = {0, 99.7F, 0},      [KERF_FP8_G32] = {0, 99.7F, 0},
};

static void fill_random(uint8_t *out, size_t size, uint64_t seed, uint64_t mask, uint64_t base) {
    const uint64_t stream = kerf_mix64(seed);
    const size_t whole = size / 8 * 8;
    for (size_t at = 0; at < whole; at += 8) {
        const uint64_t word = (kerf_mix64(stream + at) & mask) + base;
        memcpy(out + at, &word, 8);
    }
    const uint64_t last = (kerf_mix64(stream + whole) & mask) + base;
    memcpy(out + whole, &last, size - whole);
}

/* Each scale keeps a random sign and its lowest random bits, so that no two neighbours are likely to be equal. */
static void set_random_scales(uint8_t *row, kerf_dtype type, size_t size) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const float d = RANDOM_DEVIATION / random_blocks[type].deviation;
    const uint16_t d_bits = kerf_f32_to_f16(d), dmin_bits = kerf_f32_to_f16(d * random_blocks[type].dmin);
    for (size_t at = random_blocks[type].d_offset; at < size; at += info->bytes) {
        const unsigned noise = (row[at] & 0x1fU) | (row[at + 1] & 0x80U) << 8;
        if (type == KERF_IQ1_M) /* its d is the top four bits of each of its last four pairs of bytes */
            for (size_t i = 0; i < 4; i++)
                row[at + 49 + 2 * i] = (uint8_t)((row[at + 49 + 2 * i] & 15) | (d_bits ^ noise) >> 4 * i << 4);
        else
            store16(row + at, (uint16_t)(d_bits ^ noise));
        if (info->has_min) store16(row + at + 2, (uint16_t)(dmin_bits ^ noise));
    }
}

/* The same for a type with no f16 scale. */
static void set_random_floats(uint8_t *row, kerf_dtype type, size_t size, uint64_t seed) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    for (size_t at = 0; at < size; at += info->bytes) {
        const uint64_t noise = kerf_mix64(kerf_mix64(seed) - (type == KERF_NVFP4 ? 1 : 1 + at));
        kerf_block block;
        info->unpack(&block, row + at);
        block.scale = type == KERF_MXFP4
                          ? (noise % 3 ? 0x1p-8F : 0x1p-9F)
                          : RANDOM_DEVIATION / random_blocks[type].deviation * (0.97F + (float)(noise % 64) / 1024);
        block.zero = (uint8_t)((1U << (info->bits - 1)) - 2 + (noise >> 62));
        for (size_t s = 0; type == KERF_NVFP4 && s < 4; s++) block.scales[s] = (int8_t)(0x30 + block.scales[s] % 32);
        for (size_t i = 0; info->scheme == KERF_SCHEME_FP8 && i < info->block; i++)
            if (kerf_e4m3_is_nan(block.codes[i])) block.codes[i] = 0;
        kerf_block_store(row + at, type, &block);
    }
}

void kerf_dtype_random(void *out, kerf_dtype type, size_t cols, uint64_t seed) {
    /* Floats have a random sign and fill the four octaves above `least`, for a deviation of about 7 times it. */
    const float least = RANDOM_DEVIATION / 7;
    const uint64_t each16 = 0x0001000100010001U, each32 = 0x0000000100000001U;
    const size_t size = kerf_dtype_row_bytes(type, cols);
    switch (type) {
    case KERF_F32: fill_random(out, size, seed, 0x81ffffff * each32, kerf_float_bits(least) * each32); break;
    case KERF_F16: fill_random(out, size, seed, 0x8fff * each16, kerf_f32_to_f16(least) * each16); break;
    case KERF_BF16: fill_random(out, size, seed, 0x81ff * each16, kerf_f32_to_bf16(least) * each16); break;
    default:
        fill_random(out, size, seed, UINT64_MAX, 0);
        if (kerf_dtypes[type].scheme <= KERF_SCHEME_CODEBOOK)
            set_random_scales(out, type, size);
        else
            set_random_floats(out, type, size, seed);
    }
}
