// Scoring a key of a gathered cache. The kernel defines KEY_SQUARES, and `queries` with that many times 32 floats a
// head.
#include "cache.h"

// One chain along the key whose first square is given.
INLINE float score(uint64_t first, uint slot, uint head) {
    float sum = 0.0f;
    for (uint s = 0u; s < KEY_SQUARES; s++) {
        const uint64_t square = first + s * SQUARE_BYTES;
        const float scale = scale_of(square, slot);
        UNROLL_ON_CARDS for (uint c = 0u; c < KV_CHUNKS; c++) {
            const words4 chunk = load_chunk(square + chunk_offset(true, slot, c));
            UNROLL for (uint i = 0u; i < PER_CHUNK; i++) {
                const float key = cached_in(word_in(chunk, i / PER_WORD), i % PER_WORD, scale);
                sum = fused(key, queries[(head * KEY_SQUARES + s) * 32u + c * PER_CHUNK + i], sum);
            }
        }
    }
    return floored(sum);
}
