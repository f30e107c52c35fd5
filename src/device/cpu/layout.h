/* How the CPU holds weights, activations and KV pages. Every sibling kernel reads these layouts and no other.

   A matrix is cut into panels of 16 rows, so that a SIMD lane is an output row and no sum crosses lanes. Rows are
   padded with zeros to a multiple of 64, and columns to one of 32. Panels go in turn to four streams, each
   contiguous, since a core reads four long streams a fifth faster than one or two. Along its columns a panel holds:
     f32, f16    [column][row]
     bf16        [pair of columns][row][2]
     quantized   for each of the type's blocks a header, then the codes of each 32 columns.
   schemes.h has the panels of the types whose scheme is not the plain one.
   A Q8 block is 32 columns of activations with one scale, and also the 32 columns of weights that they meet. */
#ifndef KERF_DEVICE_CPU_LAYOUT_H
#define KERF_DEVICE_CPU_LAYOUT_H

#include "checkpoint/dtype.h"
#include "circuit/ops.h"

#define INLINE static inline __attribute__((always_inline))

enum {
    KERF_PANEL = 16, /* rows */
    KERF_STREAMS = 4,
    KERF_TILE = 32,     /* the fewest rows of a matrix that a matmul kernel takes */
    KERF_Q8_BLOCK = 32, /* columns that share an activation scale */
    KERF_QUADS = KERF_Q8_BLOCK / 4,
    KERF_CHAIN = KERF_Q8_BLOCK / 2, /* the even or the odd columns of 32, which bf16 sums apart */
    KERF_LINE = 64,                 /* bytes: four for each row of a panel */
    KERF_PAGE_POSITIONS = 32,
};

/* The floor: a smaller result or weight becomes zero. Sums of products of two such floats are multiples of 2^-126, so
   none is subnormal, and a device that flushes subnormals agrees with one that keeps them. */
#define KERF_LEAST 0x1p-40F

static inline float kerf_floored(float x) { return x > -KERF_LEAST && x < KERF_LEAST ? 0 : x; }

/* 32 columns of activations rounded to bf16: as floats for multiply-adds, and as bf16 for the units that take it. */
typedef struct {
    float wide[KERF_Q8_BLOCK];
    uint16_t narrow[KERF_Q8_BLOCK];
} kerf_bf16_block;

/* One Q8 block of activations. */
typedef struct {
    int8_t q[KERF_Q8_BLOCK];
    float scale;
    float scaled_sum;     /* scale * sum(q) */
    int32_t minus_8_sum;  /* what the zero code of 4-bit weights takes from a dot */
    int16_t half_sums[2]; /* of q[0..16) and q[16..32) */
} kerf_q8;

/* The activations that a type of weights is multiplied with. */
static inline kerf_format kerf_cpu_format(kerf_dtype type) {
    if (kerf_dtypes[type].scheme == KERF_SCHEME_FP8) return KERF_FORMAT_F32;
    return kerf_dtype_is_quantized(type) ? KERF_FORMAT_Q8 : type == KERF_BF16 ? KERF_FORMAT_BF16 : KERF_FORMAT_F32;
}

static inline size_t kerf_format_block_bytes(kerf_format format) {
    return format == KERF_FORMAT_Q8     ? sizeof(kerf_q8)
           : format == KERF_FORMAT_BF16 ? sizeof(kerf_bf16_block)
                                        : KERF_Q8_BLOCK * sizeof(float);
}

/* A quantized block's header is d[row] and, with a minimum, dmin[row], as f16; then scales[Q8 block][row][sub-block]
   and, with a minimum, mins[Q8 block][row], as bytes. With 16-column sub-blocks a minimum is the high half of its
   scale's byte.

   A Q8 block's codes are one or two planes: their low bits, then the rest. A plane of b bits is b lines. Quad j,
   columns 4j to 4j + 3 of every row, is in line j * b / 8, at bit j * b % 8 of each byte. */
typedef struct {
    uint32_t block, sub_block, bits, zero_code;
    bool has_min;
    const int8_t *levels;
} kerf_layout;

INLINE kerf_layout kerf_layout_of(kerf_dtype type) {
#define KERF_LAYOUT(type, name, id, block, bytes, bits, zero_code, sub_block, has_min, levels, unpack) \
    case KERF_##type: return (kerf_layout){block, sub_block, bits, zero_code, has_min, levels};
    switch (type) {
        KERF_QUANTIZED_TYPES(KERF_LAYOUT)
    default: __builtin_unreachable();
    }
}

INLINE uint32_t kerf_low_bits(kerf_layout layout) { return layout.bits == 8 ? 8 : layout.bits >= 4 ? 4 : 2; }
INLINE bool kerf_mins_share_bytes(kerf_layout layout) { return layout.has_min && layout.sub_block == 16; }
INLINE size_t kerf_scales_offset(kerf_layout layout) {
    return (layout.has_min ? 2 : 1) * sizeof(uint16_t) * KERF_PANEL;
}

INLINE size_t kerf_mins_offset(kerf_layout layout) {
    return kerf_scales_offset(layout) + (layout.sub_block ? layout.block / layout.sub_block * KERF_PANEL : 0);
}

INLINE size_t kerf_codes_offset(kerf_layout layout, size_t q8_block) {
    const size_t mins = layout.has_min && layout.sub_block == 32 ? layout.block / 32 * KERF_PANEL : 0;
    return kerf_mins_offset(layout) + mins + q8_block * layout.bits * KERF_LINE;
}

INLINE size_t kerf_block_bytes(kerf_layout layout) { return kerf_codes_offset(layout, layout.block / KERF_Q8_BLOCK); }

typedef struct {
    uint8_t *data;
    size_t panel_bytes, stream_bytes;
} kerf_matrix;

/* It takes KERF_STREAMS * stream_bytes at `data`. */
kerf_matrix kerf_matrix_at(uint8_t *data, kerf_dtype type, uint32_t rows, uint32_t cols);

/* The panel that holds a row. */
INLINE uint8_t *kerf_panel_of(const kerf_matrix *matrix, size_t row) {
    const size_t panel = row / KERF_PANEL;
    return matrix->data + panel % KERF_STREAMS * matrix->stream_bytes + panel / KERF_STREAMS * matrix->panel_bytes;
}

/* Packs up to 16 rows, as kerf_weight_read gives them, into a zeroed panel. */
void kerf_panel_pack(uint8_t *panel, kerf_dtype type, const uint8_t *rows, uint32_t count, uint32_t cols);

/* The inverses: one row's block of a quantized panel, and one row's values in a panel of any type. */
void kerf_panel_block(kerf_block *out, kerf_dtype type, const uint8_t *panel, uint32_t row, size_t block, size_t cols);
void kerf_panel_row(float *out, kerf_dtype type, const uint8_t *panel, uint32_t row, uint32_t cols);

/* A page holds, for each of its caches and heads, the keys and then the values, as squares of 32 lines of 32 lanes.
   Keys' lanes are positions and their lines dimensions; values' lanes are dimensions and their lines positions. In
   q8_0 and q4_0 each position has an f16 scale for a square's dimensions, and the 32 scales follow the square's bytes.
   A byte of q4_0 has two signed codes of one position: a key's neighbours, or a value's that are 16 apart. */
enum { KERF_SQUARE = 32 };

INLINE size_t kerf_kv_line_bytes(kerf_dtype type) {
    const size_t bits = type == KERF_F32 ? 32 : type == KERF_Q4_0 ? 4 : kerf_dtype_is_quantized(type) ? 8 : 16;
    return KERF_SQUARE * bits / 8;
}

INLINE bool kerf_kv_has_scales(kerf_dtype type) { return type == KERF_Q8_0 || type == KERF_Q4_0; }

INLINE size_t kerf_kv_square_bytes(kerf_dtype type) {
    return KERF_SQUARE * (kerf_kv_line_bytes(type) + (kerf_kv_has_scales(type) ? sizeof(uint16_t) : 0));
}

/* One head's keys, or its values, in one page. */
INLINE size_t kerf_kv_part_bytes(kerf_dtype type, uint32_t head_dim) {
    return kerf_div_up(head_dim, KERF_SQUARE) * kerf_kv_square_bytes(type);
}

#endif
