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

// A piece as it lies in memory, which takes fewer registers while it is on its way.
#define PACKED_CHUNKS (BITS < 4 ? 1u : BITS / 4u)

struct Packed {
    words4 chunks[PACKED_CHUNKS];
    uint words[3], head, subs, unused[3]; // with padding, CUDA's compiler would keep it in memory
};

// Of a tile's columns from this part on.
INLINE uint offset_of(uint part) { return part / PARTS * BLOCK_BYTES + part % PARTS * PART_BYTES; }

// Where a row has each field of a part. A field of 32 entries that are each `bits` wide is read by words.
struct Cursor {
    uint64_t chunks, words, head, subs;
};

INLINE Cursor cursor_at(uint64_t tile, uint part, uint row) {
    const uint subs = offset_of(part) + 4u * HEAD_BITS, planes = subs + 4u * SUB_BITS;
    Cursor at;
    at.chunks = tile + (planes + row * 16u), at.words = tile + (planes + BITS / 4u * 512u + row * 4u);
    at.head = tile + (part / PARTS * BLOCK_BYTES + row * HEAD_BITS / 32u * 4u);
    at.subs = tile + (subs + row * SUB_BITS / 32u * 4u);
    return at;
}

// The part `next` after the cursor's, which must be a multiple of a power of two above `next`. The first part of a
// block brings its head.
INLINE Packed load_packed(Cursor at, uint next) {
    const uint word_planes = BITS == 3 ? 3u : BITS == 2 || BITS == 6 ? 2u : BITS == 5 ? 1u : 0u, on = offset_of(next);
    Packed raw;
    UNROLL for (uint c = 0u; c < PACKED_CHUNKS; c++) raw.chunks[c] =
        BITS < 4 ? WORDS4(0u, 0u, 0u, 0u) : stream_chunk(at.chunks + (on + c * 512u));
    UNROLL for (uint i = 0u; i < 3u; i++) {
        raw.words[i] = i < word_planes ? stream_word(at.words + (on + i * 128u)) : 0u;
        raw.unused[i] = 0u;
    }
    raw.head = HEAD_BITS > 0 && next % PARTS == 0u ? stream_word(at.head + on) : 0u;
    raw.subs = SUB_BITS > 0 ? stream_word(at.subs + on) : 0u;
    return raw;
}

#if TYPE < CODES
INLINE Piece unpack(Packed raw, uint row) {
    Piece piece;
    UNROLL for (uint c = 0u; c < PIECE_CHUNKS; c++) piece.chunks[c] = raw.chunks[c];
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

INLINE Piece unpack_codes(Packed raw) {
    Piece piece;
    UNROLL for (uint h = 0u; h < 2u; h++) {
#if BITS == 8
        piece.chunks[h] = raw.chunks[h];
#elif BITS >= 4
        piece.chunks[h] = raw.chunks[0] >> 4u * h & 0x0f0f0f0fu;
#else
        piece.chunks[h] = spread(raw.words[h], 2u, 0x03030303u);
#endif
#if BITS == 6
        piece.chunks[h] |= spread(raw.words[h], 2u, 0x03030303u) << 4u;
#elif BITS == 3 || BITS == 5
        piece.chunks[h] |= spread(raw.words[BITS == 3 ? 2 : 0] >> 4u * h, 1u, 0x01010101u) << (BITS - 1u);
#elif defined(LEVELS_0)
        const words4 codes = piece.chunks[h];
        piece.chunks[h] = WORDS4(looked_up(codes.x), looked_up(codes.y), looked_up(codes.z), looked_up(codes.w));
#endif
    }
    return piece;
}

// Higher bits may follow a row's head and subs.
INLINE Piece unpack(Packed raw, uint row) {
    Piece piece = unpack_codes(raw);
    const uint head = raw.head >> row * HEAD_BITS % 32u, subs = raw.subs >> row * SUB_BITS % 32u;
#if TYPE == FP8 || SCHEME == INTEGER
    const float scale = float_of(head), second = scale;
#elif SCHEME == MXFP4
    const float scale = float_of((head & 255u) << 23), second = scale;
#elif SCHEME == NVFP4
    const float scale = e4m3_in(subs, 0u) * 0.5f, second = e4m3_in(subs, 1u) * 0.5f;
#elif SCHEME == CODEBOOK
    const float scale = float_of(head) * small_float(byte_in(subs, 0u)),
                second = float_of(head) * small_float(byte_in(subs, 1u));
#elif SUB_BLOCK == 32
    const float scale = f16_in(head, 0u) * small_float(HAS_MIN != 0 ? int(subs & 255u) : byte_in(subs, 0u)),
                second = -f16_in(head, 1u) * small_float(int(subs >> 8 & 255u));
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
    const Piece piece = unpack(load_packed(cursor_at(tile, column / 32u, row), 0u), row);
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
