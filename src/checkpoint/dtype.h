/* Weight types. A type's rows are blocks of bytes: GGUF's own, or for a type that files spread over several tensors, a
   block of kerf's (packed/packing.h). Any block unpacks to a kerf_block, from which each device makes its layout. */
#ifndef KERF_CHECKPOINT_DTYPE_H
#define KERF_CHECKPOINT_DTYPE_H

#include "base/error.h"
#include "checkpoint/types/codebooks.h"

/* How codes and scales make values. kerf_block has the formulas. */
typedef enum {
    KERF_SCHEME_PLAIN, /* floats, and codes under f16 scales */
    KERF_SCHEME_CODEBOOK,
    KERF_SCHEME_MXFP4,
    KERF_SCHEME_NVFP4,
    KERF_SCHEME_INTEGER,
    KERF_SCHEME_FP8,
} kerf_scheme;

/* Types that GGUF lacks have ids from here on, which only digests use. */
enum { KERF_OWN_ID = 1 << 16 };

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

/* In these the levels' largest magnitude takes the place of the zero code, and the scheme follows the unpacker. */
#define KERF_CODEBOOK_TYPE(X, type, name, id, bytes, reach, sub_block, levels, unpack, ...)         \
    X(type, name, id, 256, bytes, 4, reach, sub_block, false, levels, unpack, KERF_SCHEME_CODEBOOK, \
      .book = {__VA_ARGS__})

#define KERF_INTEGER_TYPE(X, type, name, id, block, bits)                                       \
    X(type, name, KERF_OWN_ID + (id), block, 5 + (block) * (bits) / 8, bits, 0, 0, false, NULL, \
      kerf_unpack_int##bits##_##block, .scheme = KERF_SCHEME_INTEGER)

/* clang-format off */
#define KERF_SCHEME_TYPES(X)                                                                                           \
    KERF_CODEBOOK_TYPE(X, IQ1_S, "iq1_s", 19, 50, 9, 32, kerf_iq1_levels, kerf_unpack_iq1_s,                           \
                       kerf_iq1_entries, 8, 11, 3, 32, false, 0.125F)                                                  \
    KERF_CODEBOOK_TYPE(X, IQ1_M, "iq1_m", 29, 56, 9, 16, kerf_iq1_levels, kerf_unpack_iq1_m,                           \
                       kerf_iq1_entries, 8, 11, 3, 8, false, 0.125F)                                                   \
    KERF_CODEBOOK_TYPE(X, IQ2_XXS, "iq2_xxs", 16, 66, 43, 32, kerf_iq2_levels, kerf_unpack_iq2_xxs,                    \
                       kerf_iq2_xxs_entries, 8, 8, 4, 1, true, 0.125F)                                                 \
    KERF_CODEBOOK_TYPE(X, IQ2_XS, "iq2_xs", 17, 74, 43, 16, kerf_iq2_levels, kerf_unpack_iq2_xs,                       \
                       kerf_iq2_xs_entries, 8, 9, 4, 1, true, 0.125F)                                                  \
    KERF_CODEBOOK_TYPE(X, IQ2_S, "iq2_s", 22, 82, 43, 16, kerf_iq2_levels, kerf_unpack_iq2_s,                          \
                       kerf_iq2_s_entries, 8, 10, 4, 1, false, 0.125F)                                                 \
    KERF_CODEBOOK_TYPE(X, IQ3_XXS, "iq3_xxs", 18, 98, 31, 32, kerf_iq3_xxs_levels, kerf_unpack_iq3_xxs,                \
                       kerf_iq3_xxs_entries, 4, 8, 4, 1, true, 0.5F)                                                   \
    KERF_CODEBOOK_TYPE(X, IQ3_S, "iq3_s", 21, 110, 15, 32, kerf_iq3_s_levels, kerf_unpack_iq3_s,                       \
                       kerf_iq3_s_entries, 4, 9, 4, 1, false, 1.0F)                                                    \
    X(MXFP4, "mxfp4", 39, 32, 17, 4, 12, 0, false, kerf_fp4_levels, kerf_unpack_mxfp4, .scheme = KERF_SCHEME_MXFP4)    \
    X(NVFP4, "nvfp4", KERF_OWN_ID, 64, 40, 4, 12, 16, false, kerf_fp4_levels, kerf_unpack_nvfp4,                       \
      .scheme = KERF_SCHEME_NVFP4)                                                                                     \
    KERF_INTEGER_TYPE(X, INT4, "int4", 1, 128, 4)                                                                      \
    KERF_INTEGER_TYPE(X, INT4_G32, "int4_g32", 2, 32, 4)                                                               \
    KERF_INTEGER_TYPE(X, INT8, "int8", 3, 128, 8)                                                                      \
    KERF_INTEGER_TYPE(X, INT8_G32, "int8_g32", 4, 32, 8)

#define KERF_FP8_TYPES(X)                                                                                              \
    X(FP8, "fp8", KERF_OWN_ID + 5, 128, 132, 8, 0, 0, false, NULL, kerf_unpack_fp8_128, .scheme = KERF_SCHEME_FP8)     \
    X(FP8_G32, "fp8_g32", KERF_OWN_ID + 6, 32, 36, 8, 0, 0, false, NULL, kerf_unpack_fp8_32, .scheme = KERF_SCHEME_FP8)

#define KERF_DTYPE_ENUMERATOR(type, ...) KERF_##type,
typedef enum {
    KERF_FLOAT_TYPES(KERF_DTYPE_ENUMERATOR)
    KERF_QUANTIZED_TYPES(KERF_DTYPE_ENUMERATOR)
    KERF_SCHEME_TYPES(KERF_DTYPE_ENUMERATOR)
    KERF_FP8_TYPES(KERF_DTYPE_ENUMERATOR)
    KERF_DTYPE_COUNT
} kerf_dtype;
/* clang-format on */

/* One block of any quantized type, taken apart. With s = i / sub_block, column i has the value
       plain, with sub-blocks    d * scales[s] * level - dmin * mins[s]
       plain, without            d * level + dmin
       codebook                  d * unit * scales[s] * level
       MXFP4                     scale * level, where the scale is a power of two
       NVFP4                     E4M3(scales[s]) / 2 * level * scale, where a row has one scale
       integer                   scale * (codes[i] - zero)
       FP8                       scale * E4M3(codes[i])
   The level is levels[codes[i]], or codes[i] - zero_code in a type with no table. dmin counts only if has_min. */
typedef struct {
    uint16_t d, dmin; /* f16 */
    int8_t scales[16];
    uint8_t mins[16];
    uint8_t codes[256];
    uint16_t entries[64]; /* the codebook's indices that the codes came from */
    float scale;
    uint8_t zero;
} kerf_block;

typedef void kerf_unpacker(kerf_block *restrict out, const uint8_t *restrict block);

/* In types/unpack_codebooks.c and types/scaled.c. */
kerf_unpacker kerf_unpack_iq1_s, kerf_unpack_iq1_m, kerf_unpack_iq2_xxs, kerf_unpack_iq2_xs, kerf_unpack_iq2_s,
    kerf_unpack_iq3_xxs, kerf_unpack_iq3_s, kerf_unpack_mxfp4, kerf_unpack_nvfp4, kerf_unpack_int4_128,
    kerf_unpack_int4_32, kerf_unpack_int8_128, kerf_unpack_int8_32, kerf_unpack_fp8_128, kerf_unpack_fp8_32;

typedef struct {
    const uint16_t *entries;
    uint32_t columns, index_bits; /* of an entry */
    uint32_t scale_bits;          /* of n, where a sub-block's scale is 2n + 1 */
    uint32_t sign_columns;        /* that share a sign bit: 1, 8 or 32 */
    bool has_even_signs;          /* of each 8 sign bits an even number are set */
    float unit;
} kerf_codebook;

typedef struct {
    const char *name; /* lower case */
    uint32_t gguf_id;
    uint32_t block, bytes; /* columns and bytes of a block; a float type's block is one column */
    uint32_t bits;         /* of a code */
    uint32_t zero_code;    /* 128 for Q8_0, whose codes are its signed values with the top bit flipped */
    uint32_t sub_block;    /* 0, 16 or 32 columns */
    bool has_min;
    const int8_t *levels;
    kerf_unpacker *unpack; /* NULL for a float type */
    kerf_scheme scheme;
    kerf_codebook book;
} kerf_dtype_info;

extern const kerf_dtype_info kerf_dtypes[KERF_DTYPE_COUNT];

static inline bool kerf_dtype_is_quantized(kerf_dtype type) { return type > KERF_BF16; }

/* `cols` is a multiple of the type's block, here and below. Stored bytes need no alignment. */
static inline size_t kerf_dtype_row_bytes(kerf_dtype type, size_t cols) {
    return cols / kerf_dtypes[type].block * kerf_dtypes[type].bytes;
}

/* Finds a type by its name, in any letter case. */
bool kerf_dtype_find(kerf_dtype *out, const char *name);

/* What multiplies the levels of sub-block `s`, in a scheme other than the plain one. */
float kerf_block_scale(kerf_dtype type, const kerf_block *block, size_t s);

void kerf_block_decode(float *out, kerf_dtype type, const kerf_block *block);
void kerf_dtype_decode(float *out, kerf_dtype type, const void *row, size_t cols);

bool kerf_dtype_can_encode(kerf_dtype type);
void kerf_dtype_encode(void *out, kerf_dtype type, const float *row, size_t cols);

/* Whether encoding gave an infinite f16: a value, or a block's scale or minimum. */
bool kerf_dtype_overflowed(const void *row, kerf_dtype type, size_t cols);

/* A row that depends on `seed` alone, with values of mean near 0 and deviation near 0.02. */
void kerf_dtype_random(void *out, kerf_dtype type, size_t cols, uint64_t seed);

#endif
