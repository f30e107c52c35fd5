/* Weight types, in the block layouts that GGUF files use. */
#ifndef KERF_CHECKPOINT_DTYPE_H
#define KERF_CHECKPOINT_DTYPE_H

#include "base/error.h"

typedef enum {
    KERF_F32,
    KERF_F16,
    KERF_BF16,
    KERF_Q8_0,
    KERF_Q4_0,
    KERF_Q4_1,
    KERF_Q5_0,
    KERF_Q5_1,
    KERF_Q2_K,
    KERF_Q3_K,
    KERF_Q4_K,
    KERF_Q5_K,
    KERF_Q6_K,
    KERF_IQ4_NL,
    KERF_IQ4_XS,
    KERF_DTYPE_COUNT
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

/* In any letter case. */
bool kerf_dtype_find(kerf_dtype *out, const char *name);

void kerf_dtype_decode(float *out, kerf_dtype type, const void *row, size_t cols);

bool kerf_dtype_can_encode(kerf_dtype type);
void kerf_dtype_encode(void *out, kerf_dtype type, const float *row, size_t cols);

/* A row that depends on `seed` alone, with values of mean near 0 and deviation near 0.02. */
void kerf_dtype_random(void *out, kerf_dtype type, size_t cols, uint64_t seed);

#endif
