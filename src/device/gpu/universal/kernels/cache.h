// A page holds, for each head, the keys and then the values, as squares of 32 positions by 32 dimensions in chunks of
// 16 bytes. Keys lie as [chunk][position], since a thread scores a position, and values as [position][chunk], since a
// thread sums a dimension. With CODES, each position's scale follows the square as an f32. A latent cache has
// only keys. Constants: KV_TYPE.
#define KV_CHUNKS (KV_TYPE == F32 ? 8u : KV_TYPE == CODES ? 2u : 4u)
#define PER_CHUNK (32u / KV_CHUNKS)
#define PER_WORD (PER_CHUNK / 4u)
#define SQUARE_SCALES (KV_CHUNKS * 512u)
#define SQUARE_BYTES (SQUARE_SCALES + (KV_TYPE == CODES ? 128u : 0u))

INLINE uint square_offset(uint head, bool is_key, uint squares, uint square) {
    return ((2u * head + (is_key ? 0u : 1u)) * squares + square) * SQUARE_BYTES;
}

INLINE uint chunk_offset(bool is_key, uint slot, uint chunk) {
    return 16u * (is_key ? chunk * KERF_GRID_PAGE + slot : slot * KV_CHUNKS + chunk);
}

INLINE float cached_in(uint word, uint index, float scale) {
    if (KV_TYPE == CODES) return float(byte_in(word, index)) * scale;
    return KV_TYPE == F32 ? float_of(word) : KV_TYPE == F16 ? f16_in(word, index) : bf16_in(word, index);
}

INLINE float scale_of(uint64_t square, uint slot) {
    return KV_TYPE == CODES ? float_at(square + SQUARE_SCALES, slot) : 1.0f;
}

INLINE float cached_at(uint64_t square, bool is_key, uint slot, uint d) {
    const uint word = load_word(square + (chunk_offset(is_key, slot, d / PER_CHUNK) + d % PER_CHUNK / PER_WORD * 4u));
    return cached_in(word, d % PER_WORD, scale_of(square, slot));
}
