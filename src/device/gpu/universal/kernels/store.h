// The end of a chain: its epilogue op, and its store. A store that works on 32 columns together has them staged in
// shared memory, and after a barrier one thread takes each such block.
// Constants: STORE, STAGED_BLOCKS, and with an elementwise op ELEMENTWISE, OPERAND_STEP and SWAPPED.
#include "step.h"

#define TO_PLAIN 0
#define TO_F32 1
#define TO_BF16 2 // held as f32
#define TO_Q8 3   // 32 codes, the scale, the scale times the codes' sum, and each half's sum
#define TO_KEYS 4
#define TO_VALUES 5
#define TO_LATENT 6 // from the square `args.offset` on
#define IS_STAGED (STORE >= TO_Q8)

#ifdef ELEMENTWISE
INLINE float combined(float value, float other) {
    return floored(SWAPPED != 0 ? ELEMENTWISE(other, value, args.factor) : ELEMENTWISE(value, other, args.factor));
}
#endif

// OPERAND_STEP is 0 if one value stands for all columns, and is not defined for an op with no operand.
INLINE float after_op(float value, uint row, uint column) {
#if defined(OPERAND_STEP)
    return combined(value, float_at(operand_row(row), column * OPERAND_STEP));
#elif defined(ELEMENTWISE)
    return combined(value, value);
#else
    return value;
#endif
}

#if !IS_STAGED
INLINE void put(uint index, uint row, uint column, float value, bool exists) {
    const float stored = STORE == TO_PLAIN ? value : STORE == TO_F32 ? floored(value) : round_bf16(floored(value));
    if (exists) set_float(y_row(row), column, stored);
}
#else
#define PITCH 33u // keeps the threads that take blocks on different banks
SHARED float staged[STAGED_BLOCKS * PITCH];

INLINE void put(uint index, uint row, uint column, float value, bool exists) {
    staged[index / 32u * PITCH + index % 32u] = exists ? value : 0.0f;
}

// A latent cache rounds as weights are quantized, with halves away from zero, and all else to even.
INLINE uint code_of(float x) {
    return STORE == TO_LATENT ? uint(int(x + float_of(0x3effffffu | (bits_of(x) & SIGN_BIT)))) : bits_of(x + ROUNDER);
}

// Writes the block's codes as two chunks, and returns what follows them in a row of activations.
INLINE words4 quantize(uint block, uint64_t first, uint64_t second) {
    uint highest = 0u;
    UNROLL_ON_CARDS for (uint i = 0u; i < 32u; i++) highest = max(highest, magnitude_bits(staged[block * PITCH + i]));
    const bool has_codes = highest >= LEAST_BITS && highest < INFINITE_BITS;
    const float scale = has_codes ? divide(float_of(highest), 127.0f) : highest < LEAST_BITS ? 0.0f : NOT_A_NUMBER;
    const float factor = STORE == TO_LATENT ? divide(1.0f, scale) : divide(127.0f, float_of(highest));
    int low_sum = 0, high_sum = 0;
    UNROLL_ON_CARDS for (uint quad = 0u; quad < 8u; quad++) {
        uint word = 0u;
        UNROLL for (uint i = 0u; i < 4u; i++) {
            const uint code = code_of(staged[block * PITCH + 4u * quad + i] * factor) & 255u;
            word |= has_codes ? code << 8u * i : 0u;
        }
        const int sum = dot_bytes(word, 0x01010101u, 0);
        low_sum += quad < 4u ? sum : 0, high_sum += quad < 4u ? 0 : sum;
        store_word((quad < 4u ? first : second) + quad % 4u * 4u, word);
    }
    return WORDS4(bits_of(scale), bits_of(scale * float(low_sum + high_sum)), uint(low_sum), uint(high_sum));
}

#if STORE == TO_Q8
INLINE void store_block(uint block, uint row, uint column) {
    const uint64_t to = y_row(row) + column / 32u * 48u;
    store_chunk(to + 32u, quantize(block, to, to + 16u));
}
#else
#include "cache.h"

// What the type cannot hold becomes NaN.
INLINE uint cached_word(uint block, uint word) {
    if (KV_TYPE == F32 && STORE == TO_LATENT && !is_finite(round_bf16(staged[block * PITCH + word]))) return ~0u;
    if (KV_TYPE == F32) return bits_of(floored(finite_or_nan(staged[block * PITCH + word])));
    const float a = staged[block * PITCH + 2u * word], b = staged[block * PITCH + 2u * word + 1u];
    if (KV_TYPE == F16) return f16_or_nan(a) | f16_or_nan(b) << 16;
    return bits_of(finite_or_nan(round_bf16(floored(a)))) >> 16 | bits_of(finite_or_nan(round_bf16(floored(b))));
}

// A block starts at a multiple of 32 columns into its head.
INLINE void store_block(uint block, uint row, uint column) {
    const bool is_key = STORE != TO_VALUES;
    const uint position = row_word(row, KERF_ROW_POSITION), slot = position % KERF_GRID_PAGE;
    const uint offset = STORE == TO_LATENT ? (args.offset + column / 32u) * SQUARE_BYTES
                                           : square_offset(column / args.head_dim, is_key, div_up(args.head_dim, 32u),
                                                           column % args.head_dim / 32u);
    const uint64_t square = y_row(page_of(row, position)) + offset;
#if KV_TYPE == CODES
    const words4 scales =
        quantize(block, square + chunk_offset(is_key, slot, 0u), square + chunk_offset(is_key, slot, 1u));
    set_float(square + SQUARE_SCALES, slot, from_f16(f16_or_nan(float_of(scales.x))));
#else
    UNROLL_ON_CARDS for (uint word = 0u; word < 4u * KV_CHUNKS; word++)
        store_word(square + chunk_offset(is_key, slot, word / 4u) + word % 4u * 4u, cached_word(block, word));
#endif
}
#endif
#endif
