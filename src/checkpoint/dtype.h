/* Weight types, in the block layouts that GGUF files use. */
#ifndef KERF_CHECKPOINT_DTYPE_H
#define KERF_CHECKPOINT_DTYPE_H

#include "base/error.h"

static const int8_t kerf_iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

/* The types, as lists so that kernels can be made for each with its layout as constants. After the enumerator come
   kerf_dtype_info's fields: name, GGUF id, block, bytes, bits, zero code, sub-block, has a minimum, levels, unpack. */
#define KERF_FLOAT_TYPES(X)                             \
    X(F32, "f32", 0, 1, 4, 32, 0, 0, false, NULL, NULL) \
    X(F16, "f16", 1, 1, 2, 16, 0, 0, false, NULL, NULL) \
    X(BF16, "bf16", 30, 1, 2, 16, 0, 0, false, NULL, NULL)

#define KERF_QUANTIZED_TYPES(X)                                                   \
    X(Q8_0, "q8_0", 8, 32, 34, 8, 128, 0, false, NULL, unpack_q8_0)               \
    X(Q4_0, "q4_0", 2, 32, 18, 4, 8, 0, false, NULL, unpack_q4_0)                 \
    X(Q4_1, "q4_1", 3, 32, 20, 4, 0, 0, true, NULL, unpack_q4_1)                  \
    X(Q5_0, "q5_0", 6, 32, 22, 5, 16, 0, false, NULL, unpack_q5_0)                \
    X(Q5_1, "q5_1", 7, 32, 24, 5, 0, 0, true, NULL, unpack_q5_1)                  \
    X(Q2_K, "q2_k", 10, 256, 84, 2, 0, 16, true, NULL, unpack_q2_k)               \
    X(Q3_K, "q3_k", 11, 256, 110, 3, 4, 16, false, NULL, unpack_q3_k)             \
    X(Q4_K, "q4_k", 12, 256, 144, 4, 0, 32, true, NULL, unpack_q4_k)              \
    X(Q5_K, "q5_k", 13, 256, 176, 5, 0, 32, true, NULL, unpack_q5_k)              \
    X(Q6_K, "q6_k", 14, 256, 210, 6, 32, 16, false, NULL, unpack_q6_k)            \
    X(IQ4_NL, "iq4_nl", 20, 32, 18, 4, 0, 0, false, kerf_iq4_levels, unpack_q4_0) \
    X(IQ4_XS, "iq4_xs", 23, 256, 136, 4, 0, 32, false, kerf_iq4_levels, unpack_iq4_xs)

#define KERF_DTYPE_ENUMERATOR(type, ...) KERF_##type,
typedef enum {
    KERF_FLOAT_TYPES(KERF_DTYPE_ENUMERATOR) KERF_QUANTIZED_TYPES(KERF_DTYPE_ENUMERATOR) KERF_DTYPE_COUNT
} kerf_dtype;

/* One block of any quantized type, taken apart. With s = i / sub_block, column i has the value
       d * scales[s] * level(codes[i]) - dmin * mins[s]     in a type with sub-blocks, and
       d * level(codes[i]) + dmin                           in one without,
   where level(c) is levels[c], or c - zero_code in a type with no table, and dmin counts only if has_min. */
typedef struct {
    uint16_t d, dmin; /* f16 */
    int8_t scales[16];
    uint8_t mins[16];
    uint8_t codes[256];
} kerf_block;

typedef struct {
    const char *name; /* lower case */
    uint32_t gguf_id;
    uint32_t block, bytes; /* columns and bytes of a block; a float type's block is one column */
    uint32_t bits;         /* of a code */
    uint32_t zero_code;    /* 128 for Q8_0, whose codes are its signed values with the top bit flipped */
    uint32_t sub_block;    /* 0, 16 or 32 columns */
    bool has_min;
    const int8_t *levels;
    void (*unpack)(kerf_block *out, const uint8_t *block); /* NULL for a float type */
} kerf_dtype_info;

extern const kerf_dtype_info kerf_dtypes[KERF_DTYPE_COUNT];

static inline bool kerf_dtype_is_quantized(kerf_dtype type) { return type > KERF_BF16; }

/* `cols` is a multiple of the type's block, here and below. Stored bytes need no alignment. */
static inline size_t kerf_dtype_row_bytes(kerf_dtype type, size_t cols) {
    return cols / kerf_dtypes[type].block * kerf_dtypes[type].bytes;
}

/* Finds a type by its name, in any letter case. */
bool kerf_dtype_find(kerf_dtype *out, const char *name);

void kerf_block_decode(float *out, kerf_dtype type, const kerf_block *block);
void kerf_dtype_decode(float *out, kerf_dtype type, const void *row, size_t cols);

bool kerf_dtype_can_encode(kerf_dtype type);
void kerf_dtype_encode(void *out, kerf_dtype type, const float *row, size_t cols);

/* Whether encoding gave an infinite f16: a value, or a block's scale or minimum. */
bool kerf_dtype_overflowed(const void *row, kerf_dtype type, size_t cols);

/* A row that depends on `seed` alone, with values of mean near 0 and deviation near 0.02. */
void kerf_dtype_random(void *out, kerf_dtype type, size_t cols, uint64_t seed);

#endif
