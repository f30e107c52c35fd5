// A page holds, for each head, the keys and then the values, as squares of 32 positions by 32 dimensions in chunks of
// 16 bytes. Keys lie as [chunk][position], since a thread scores a position, and values as [position][chunk], since a
// thread sums a dimension. With CODES or NIBBLES, each position's scale follows the square as an f32. A gathered cache
// lies all as keys do. Constants: KV_TYPE.
#define KV_CHUNKS (KV_TYPE == F32 ? 8u : KV_TYPE == NIBBLES ? 1u : KV_TYPE >= CODES ? 2u : 4u)
#define HAS_SCALES (KV_TYPE == CODES || KV_TYPE == NIBBLES)
#define PER_CHUNK (32u / KV_CHUNKS)
#define PER_WORD (PER_CHUNK / 4u)
#define SQUARE_SCALES (KV_CHUNKS * 512u)
#define SQUARE_BYTES (SQUARE_SCALES + (HAS_SCALES ? 128u : 0u))

INLINE uint square_offset(uint head, bool is_key, uint squares, uint square) {
    return ((2u * head + (is_key ? 0u : 1u)) * squares + square) * SQUARE_BYTES;
}

INLINE uint chunk_offset(bool is_key, uint slot, uint chunk) {
    return 16u * (is_key ? chunk * KERF_GRID_PAGE + slot : slot * KV_CHUNKS + chunk);
}

INLINE float cached_in(uint word, uint index, float scale) {
    if (KV_TYPE == CODES) return float(byte_in(word, index)) * scale;
    if (KV_TYPE == NIBBLES) return float(int(word << (28u - 4u * index % 32u)) >> 28) * scale;
    if (KV_TYPE == FP8) return (word >> 8u * index % 32u & 0x7fu) == 0x7fu ? NOT_A_NUMBER : e4m3_in(word, index % 4u);
    return KV_TYPE == F32 ? float_of(word) : KV_TYPE == F16 ? f16_in(word, index) : bf16_in(word, index);
}

INLINE float scale_of(uint64_t square, uint slot) { return HAS_SCALES ? float_at(square + SQUARE_SCALES, slot) : 1.0f; }

INLINE uint word_offset(bool is_key, uint slot, uint d) {
    return chunk_offset(is_key, slot, d / PER_CHUNK) + d % PER_CHUNK / PER_WORD * 4u;
}

INLINE float cached_at(uint64_t square, bool is_key, uint slot, uint d) {
    return cached_in(load_word(square + word_offset(is_key, slot, d)), d % PER_WORD, scale_of(square, slot));
}

#if KV_TYPE == NIBBLES
struct Line {
    float of[32];
};

// Hadamard's transform, from the nearest pairs to the furthest. Keys are stored as that over 32, and queries take it
// too.
INLINE Line mixed(Line x) {
    UNROLL_ON_CARDS for (uint n = 0u; n < 5u * 16u; n++) {
        const uint apart = 1u << n / 16u, i = n % 16u / apart * 2u * apart + n % apart;
        const float low = x.of[i], high = x.of[i + apart];
        x.of[i] = low + high, x.of[i + apart] = low - high;
    }
    return x;
}
#endif
