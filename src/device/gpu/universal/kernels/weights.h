// Reading a packed matrix, whose layout universal/layout.c describes. A piece is 32 columns of one row. With CODES or
// FP8 it is two chunks of bytes, and a third with the scale, a second factor, the part's own field and the block's
// head. The second factor is the minimum's or, outside the plain scheme, the second half's scale. Constants: TYPE,
// SCHEME, BITS, PARTS, HEAD_BITS, SUB_BITS, SUB_BLOCK, HAS_MIN, ZERO, and maybe LEVELS_0 to LEVELS_3.
#include "exact.h"

#define PLAIN 0
#define CODEBOOK 1
#define MXFP4 2
#define NVFP4 3
#define INTEGER 4

#define PIECE_CHUNKS (TYPE >= CODES ? 3u : BITS / 4u)
#define PART_BYTES (4u * SUB_BITS + 128u * BITS)
#define BLOCK_BYTES (4u * HEAD_BITS + PARTS * PART_BYTES)

struct Piece {
    words4 chunks[PIECE_CHUNKS];
};

INLINE uint64_t tile_at(uint64_t matrix, uint columns, uint tile) {
    return matrix + uint64_t(div_up(columns, 32u * PARTS) * BLOCK_BYTES) * tile;
}

#if TYPE < CODES
INLINE Piece load_piece(uint64_t tile, uint part, uint row) {
    Piece piece;
    UNROLL for (uint c = 0u; c < PIECE_CHUNKS; c++) piece.chunks[c] =
        load_chunk(tile + (part * PART_BYTES + c * 512u + row * 16u));
    return piece;
}

INLINE float float_in(uint word, uint column) {
    return TYPE == F32 ? float_of(word) : TYPE == F16 ? f16_in(word, column % 2u) : bf16_in(word, column % 2u);
}

INLINE float weight_at(uint64_t tile, uint row, uint column) {
    const uint word = column * BITS / 32u;
    return float_in(load_word(tile + (word / 4u * 512u + row * 16u + word % 4u * 4u)), column);
}
#else
// A row's entry in an array of 32 that are each `bits` wide. Higher bits may follow it.
INLINE uint field_of(uint64_t array, uint bits, uint row) {
    return load_word(array + row * bits / 32u * 4u) >> row * bits % 32u;
}

INLINE words4 spread(uint word, uint shift, uint mask) {
    return WORDS4(word, word >> shift, word >> 2u * shift, word >> 3u * shift) & mask;
}

#ifdef LEVELS_0
INLINE uint chosen(uint quad, uint bit, uint no, uint yes) {
    return no ^ ((quad >> bit & 0x01010101u) * 255u & (no ^ yes));
}
INLINE uint level_of(uint levels, uint index) { return (levels >> 8u * index & 255u) * 0x01010101u; }

INLINE uint among_four(uint quad, uint levels) {
    return chosen(quad, 1u, chosen(quad, 0u, level_of(levels, 0u), level_of(levels, 1u)),
                  chosen(quad, 0u, level_of(levels, 2u), level_of(levels, 3u)));
}

// Each bit of the four codes chooses between constants, so that no table is read.
INLINE uint looked_up(uint quad) {
    return chosen(quad, 3u, chosen(quad, 2u, among_four(quad, LEVELS_0), among_four(quad, LEVELS_1)),
                  chosen(quad, 2u, among_four(quad, LEVELS_2), among_four(quad, LEVELS_3)));
}
#endif

INLINE Piece load_codes(uint64_t planes, uint row) {
    Piece piece;
#if BITS == 8
    piece.chunks[0] = load_chunk(planes + row * 16u), piece.chunks[1] = load_chunk(planes + (512u + row * 16u));
#elif BITS >= 4
    const words4 nibbles = load_chunk(planes + row * 16u);
    piece.chunks[0] = nibbles & 0x0f0f0f0fu, piece.chunks[1] = nibbles >> 4u & 0x0f0f0f0fu;
#else
    UNROLL for (uint h = 0u; h < 2u; h++) piece.chunks[h] =
        spread(load_word(planes + (h * 128u + row * 4u)), 2u, 0x03030303u);
#endif
    UNROLL for (uint h = 0u; h < 2u; h++) {
#if BITS == 6
        piece.chunks[h] |= spread(load_word(planes + (512u + h * 128u + row * 4u)), 2u, 0x03030303u) << 4u;
#elif BITS == 3 || BITS == 5
        piece.chunks[h] |= spread(load_word(planes + ((BITS - 1u) * 128u + row * 4u)) >> 4u * h, 1u, 0x01010101u)
                           << (BITS - 1u);
#elif defined(LEVELS_0)
        const words4 codes = piece.chunks[h];
        piece.chunks[h] = WORDS4(looked_up(codes.x), looked_up(codes.y), looked_up(codes.z), looked_up(codes.w));
#endif
    }
    return piece;
}

// As the top of an f16, a code is its value over 256.
INLINE float e4m3_in(uint word, uint index) {
    const uint code = word >> 8u * index;
    return from_f16((code & 0x80u) << 8 | (code & 0x7fu) << 7) * 256.0f;
}

INLINE Piece load_piece(uint64_t tile, uint part, uint row) {
    const uint64_t block = tile + part / PARTS * BLOCK_BYTES;
    const uint64_t subs_at = block + (4u * HEAD_BITS + part % PARTS * PART_BYTES);
    Piece piece = load_codes(subs_at + 4u * SUB_BITS, row);
    const uint head = field_of(block, HEAD_BITS, row), subs = SUB_BITS > 0 ? field_of(subs_at, SUB_BITS, row) : 0u;
#if TYPE == FP8 || SCHEME == INTEGER
    const float scale = float_of(head), second = scale;
#elif SCHEME == MXFP4
    const float scale = float_of((head & 255u) << 23), second = scale;
#elif SCHEME == NVFP4
    const float scale = e4m3_in(subs, 0u) * 0.5f, second = e4m3_in(subs, 1u) * 0.5f;
#elif SCHEME == CODEBOOK
    const float scale = float_of(head) * float(byte_in(subs, 0u)), second = float_of(head) * float(byte_in(subs, 1u));
#elif SUB_BLOCK == 32
    const float scale = f16_in(head, 0u) * float(byte_in(subs, 0u)),
                second = -f16_in(head, 1u) * float(subs >> 8 & 255u);
#else
    const float scale = f16_in(head, 0u), second = SUB_BLOCK == 16 ? -f16_in(head, 1u) : f16_in(head, 1u);
#endif
    piece.chunks[2] = WORDS4(bits_of(scale), bits_of(second), subs, head);
    return piece;
}

// Of a plain sub-block of 16 columns. Its minimum is the high half of its scale's byte.
INLINE int sub_scale(uint subs, uint h) { return HAS_MIN != 0 ? int(subs >> 8u * h & 15u) : byte_in(subs, h); }
INLINE int sub_minimum(uint subs, uint h) { return int(subs >> (8u * h + 4u) & 15u); }

// What is taken from each byte to give its level.
INLINE int zero_of(uint subs) { return SCHEME != INTEGER ? ZERO : int(subs & 255u) - (BITS == 8 ? 128 : 0); }

INLINE float weight_at(uint64_t tile, uint row, uint column) {
    const Piece piece = load_piece(tile, column / 32u, row);
    const uint h = column / 16u % 2u, subs = piece.chunks[2].z;
    const uint word = word_in(h == 0u ? piece.chunks[0] : piece.chunks[1], column / 4u % 4u);
    const float level = TYPE == FP8 ? e4m3_in(word, column % 4u) : float(byte_in(word, column % 4u) - zero_of(subs));
    float scale = float_of(piece.chunks[2].x), second = float_of(piece.chunks[2].y);
    if (SUB_BLOCK == 16 && SCHEME != PLAIN && h == 1u) scale = second;
    if (SUB_BLOCK == 16 && SCHEME == PLAIN) scale *= float(sub_scale(subs, h)), second *= float(sub_minimum(subs, h));
    if (SCHEME == NVFP4) return scale * level * float_of(piece.chunks[2].w);
    return HAS_MIN != 0 ? scale * level + second : scale * level;
}
#endif
