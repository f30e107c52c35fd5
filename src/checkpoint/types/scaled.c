/* The blocks of the types whose scales are not f16:
     MXFP4      an E8M0 scale, and 32 codes
     NVFP4      four E4M3 scales and four times 16 codes, as in GGUF; then the row's f32 scale
     integer    an f32 scale, the zero point, and the codes
     FP8        an f32 scale, and the codes
   Of 4-bit codes under one scale, the first half are the low nibbles. */
#include "checkpoint/types/scaled.h"

static inline void split_nibbles(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t count) {
    for (size_t i = 0; i < count / 2; i++) codes[i] = bytes[i] & 15, codes[count / 2 + i] = bytes[i] >> 4;
}

static inline void join_nibbles(uint8_t *restrict bytes, const uint8_t *restrict codes, size_t count) {
    for (size_t i = 0; i < count / 2; i++) bytes[i] = (uint8_t)(codes[i] | codes[count / 2 + i] << 4);
}

void kerf_unpack_mxfp4(kerf_block *restrict out, const uint8_t *restrict block) {
    out->scale = kerf_e8m0_half(block[0]);
    split_nibbles(out->codes, block + 1, 32);
}

/* As in GGUF, a scale has no sign, and the code of NaN is zero. */
void kerf_unpack_nvfp4(kerf_block *restrict out, const uint8_t *restrict block) {
    for (size_t s = 0; s < 4; s++) {
        out->scales[s] = (int8_t)(block[s] == 0x7f ? 0 : block[s] & 0x7f);
        split_nibbles(out->codes + 16 * s, block + 4 + 8 * s, 16);
    }
    memcpy(&out->scale, block + 36, sizeof out->scale);
}

#define INTEGER(bits, columns)                                                                        \
    void kerf_unpack_int##bits##_##columns(kerf_block *restrict out, const uint8_t *restrict block) { \
        memcpy(&out->scale, block, sizeof out->scale);                                                \
        out->zero = block[4];                                                                         \
        if ((bits) == 4) split_nibbles(out->codes, block + 5, columns);                               \
        if ((bits) == 8) memcpy(out->codes, block + 5, columns);                                      \
    }
#define FP8(columns)                                                                          \
    void kerf_unpack_fp8_##columns(kerf_block *restrict out, const uint8_t *restrict block) { \
        memcpy(&out->scale, block, sizeof out->scale);                                        \
        memcpy(out->codes, block + 4, columns);                                               \
    }

INTEGER(4, 128)
INTEGER(4, 32)
INTEGER(8, 128)
INTEGER(8, 32)
FP8(128)
FP8(32)

void kerf_block_store(uint8_t *restrict out, kerf_dtype type, const kerf_block *restrict block) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    if (info->scheme == KERF_SCHEME_NVFP4) {
        memcpy(out, block->scales, 4);
        for (size_t s = 0; s < 4; s++) join_nibbles(out + 4 + 8 * s, block->codes + 16 * s, 16);
        memcpy(out + 36, &block->scale, sizeof block->scale);
        return;
    }
    if (info->scheme == KERF_SCHEME_PLAIN) {
        memcpy(out, &block->d, sizeof block->d);
    } else if (info->scheme == KERF_SCHEME_MXFP4) {
        const uint32_t bits = kerf_float_bits(block->scale);
        out[0] = (uint8_t)(bits >> 23 ? (bits >> 23) + 1 : bits >> 22);
    } else {
        memcpy(out, &block->scale, sizeof block->scale);
    }
    if (info->scheme == KERF_SCHEME_INTEGER) out[4] = block->zero;
    const size_t count = info->block;
    uint8_t *codes = out + info->bytes - count * info->bits / 8;
    const uint8_t flip = type == KERF_Q8_0 ? 0x80 : 0;
    if (info->bits == 4) join_nibbles(codes, block->codes, count);
    for (size_t i = 0; info->bits == 8 && i < count; i++) codes[i] = block->codes[i] ^ flip;
}
