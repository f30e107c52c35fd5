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
#define TO_GATHERED 6 // from the square `args.offset` on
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
#define PITCH 33u    // keeps the threads that take blocks on different banks
#ifdef STAGED_BLOCKS // or else the kernel has its own `staged`
SHARED float staged[STAGED_BLOCKS * PITCH];
#endif

INLINE void put(uint index, uint row, uint column, float value, bool exists) {
    staged[index / 32u * PITCH + index % 32u] = exists ? value : 0.0f;
}

// A gathered cache rounds as weights are quantized, with halves away from zero, and all else to even.
INLINE uint code_of(float x) {
    return STORE == TO_GATHERED ? uint(int(x + float_of(0x3effffffu | (bits_of(x) & SIGN_BIT)))) : bits_of(x + ROUNDER);
}

// Writes the block's codes as two chunks, and returns what follows them in a row of activations.
INLINE words4 quantize(uint block, uint64_t first, uint64_t second) {
    uint highest = 0u;
    UNROLL_ON_CARDS for (uint i = 0u; i < 32u; i++) highest = max(highest, magnitude_bits(staged[block * PITCH + i]));
    const bool has_codes = highest >= LEAST_BITS && highest < INFINITE_BITS;
    const float scale = has_codes ? divide(float_of(highest), 127.0f) : highest < LEAST_BITS ? 0.0f : NOT_A_NUMBER;
    const float factor = STORE == TO_GATHERED ? divide(1.0f, scale) : divide(127.0f, float_of(highest));
    int low_sum = 0, high_sum = 0;
    ROLLED for (uint h = 0u; h < 2u; h++) {
        uint words[4];
        low_sum = high_sum, high_sum = 0;
        UNROLL_ON_CARDS for (uint quad = 0u; quad < 4u; quad++) {
            uint word = 0u;
            UNROLL for (uint i = 0u; i < 4u; i++) word |=
                (code_of(staged[block * PITCH + 16u * h + 4u * quad + i] * factor) & 255u) << 8u * i;
            words[quad] = has_codes ? word : 0u;
            high_sum = dot_bytes(words[quad], 0x01010101u, high_sum);
        }
        store_chunk(h == 0u ? first : second, WORDS4(words[0], words[1], words[2], words[3]));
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
    if (KV_TYPE == FP8) {
        uint codes = 0u;
        UNROLL for (uint i = 0u; i < 4u; i++) codes |= e4m3_or_nan(staged[block * PITCH + 4u * word + i]) << 8u * i;
        return codes;
    }
    if (KV_TYPE == F32 && STORE == TO_GATHERED && !is_finite(round_bf16(staged[block * PITCH + word]))) return ~0u;
    if (KV_TYPE == F32) return bits_of(floored(finite_or_nan(staged[block * PITCH + word])));
    const float a = staged[block * PITCH + 2u * word], b = staged[block * PITCH + 2u * word + 1u];
    if (KV_TYPE == F16) return f16_or_nan(a) | f16_or_nan(b) << 16;
    return bits_of(finite_or_nan(round_bf16(floored(a)))) >> 16 | bits_of(finite_or_nan(round_bf16(floored(b))));
}

#if KV_TYPE == NIBBLES
// Writes the block's codes, and returns its scale. The value of the greatest magnitude gets the code -8. Of two such, a
// gathered cache takes the first, as weights do, and any other the negative one.
INLINE float store_nibbles(uint block, uint64_t to) {
    Line x;
    UNROLL_ON_CARDS for (uint i = 0u; i < 32u; i++) x.of[i] =
        floored(staged[block * PITCH + i]) * (STORE == TO_KEYS ? 0.03125f : 1.0f);
    if (STORE == TO_KEYS) x = mixed(x);
    float most = 0.0f;
    UNROLL_ON_CARDS for (uint i = 0u; i < 32u; i++) {
        const bool wins_tie = STORE != TO_GATHERED && x.of[i] < 0.0f;
        if (magnitude_bits(x.of[i]) + (wins_tie ? 1u : 0u) > magnitude_bits(most)) most = x.of[i];
    }
    const bool has_codes = magnitude_bits(most) >= LEAST_BITS && is_finite(most);
    const float factor = divide(-8.0f, most);
    uint words[4];
    UNROLL_ON_CARDS for (uint i = 0u; i < 32u; i++) {
        const float level = has_codes ? x.of[i] * factor : 0.0f;
        const uint code =
            STORE == TO_GATHERED ? uint(lower(level + 8.5f, 15.0f)) ^ 8u : bits_of(lower(level, 7.0f) + ROUNDER);
        words[i / 8u] = (i % 8u == 0u ? 0u : words[i / 8u]) | (code & 15u) << i % 8u * 4u;
    }
    store_chunk(to, WORDS4(words[0], words[1], words[2], words[3]));
    return most * -0.125f;
}
#endif

// A block starts at a multiple of 32 columns into its head.
INLINE void store_block(uint block, uint row, uint column) {
    const bool is_key = STORE != TO_VALUES;
    const uint slot = row_word(row, KERF_ROW_POSITION) % KERF_GRID_PAGE;
    const uint offset = STORE == TO_GATHERED ? (args.offset + column / 32u) * SQUARE_BYTES
                                             : square_offset(column / args.head_dim, is_key, div_up(args.head_dim, 32u),
                                                             column % args.head_dim / 32u);
    const uint64_t square = y_row(row_word(row, KERF_ROW_OWN_PAGE + args.group)) + offset;
#if KV_TYPE == CODES
    const words4 scales =
        quantize(block, square + chunk_offset(is_key, slot, 0u), square + chunk_offset(is_key, slot, 1u));
    set_float(square + SQUARE_SCALES, slot, from_f16(f16_or_nan(float_of(scales.x))));
#elif KV_TYPE == NIBBLES
    const float scale = store_nibbles(block, square + chunk_offset(is_key, slot, 0u));
    set_float(square + SQUARE_SCALES, slot, from_f16(f16_or_nan(scale)));
#else
    UNROLL_ON_CARDS for (uint c = 0u; c < KV_CHUNKS; c++) {
        uint words[4];
        UNROLL_ON_CARDS for (uint i = 0u; i < 4u; i++) words[i] = cached_word(block, 4u * c + i);
        store_chunk(square + chunk_offset(is_key, slot, c), WORDS4(words[0], words[1], words[2], words[3]));
    }
#endif
}
#endif
#endif
