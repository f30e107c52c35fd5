// A page holds, for each head, the keys and then the values, as squares of 32 positions by 32 dimensions in chunks of
// 16 bytes. Keys lie as [chunk][position], since a thread scores a position, and values as [position][chunk], since a
// thread sums a dimension. With CODES, each position's scale follows the square as an f32. Constants: KV_TYPE.
#define KV_CHUNKS (KV_TYPE == F32 ? 8u : KV_TYPE == CODES ? 2u : 4u)
#define SQUARE_SCALES (KV_CHUNKS * 512u)
#define SQUARE_BYTES (SQUARE_SCALES + (KV_TYPE == CODES ? 128u : 0u))

INLINE uint square_offset(uint head, bool is_key, uint squares, uint square) {
    return ((2u * head + (is_key ? 0u : 1u)) * squares + square) * SQUARE_BYTES;
}

INLINE uint chunk_offset(bool is_key, uint slot, uint chunk) {
    return 16u * (is_key ? chunk * KERF_GRID_PAGE + slot : slot * KV_CHUNKS + chunk);
}
