// What all matmuls share. A team is 32 threads, one for each row of a tile. A choice is a row of the step or, with
// EXPERTS, an entry of its route, numbered as row * top_k + rank.
// Constants: TOKENS, DEPTH, RAGGED (the parts are no multiple of it), PANELS (tiles of a block), GATED (every second is
// the other matrix's), ROTATES (every second has the partners of the one before, `args.head_dim` / 2 rows on), EXPERTS,
// SCATTERED (a weight is a table of its experts' addresses), BY_HEAD, BIASED (a bit for each matrix), and those of
// weights.h and store.h.
#define AWAITS_INPUTS
#include "store.h"
#include "weights.h"

#define TEAMS (THREADS / 32u)
#define TEAM (THREAD / 32u)
#define LANE (THREAD % 32u)
#define X_CHUNKS (TYPE == CODES ? 3u : 8u)

INLINE uint row_of(uint choice) { return EXPERTS != 0 ? choice / args.top_k : choice; }
INLINE uint rank_of(uint choice) { return EXPERTS != 0 ? choice % args.top_k : 0u; }
INLINE uint expert_of(uint choice) { return uint(float_at(side_row(row_of(choice)), rank_of(choice))); }

#define IS_PAIRED (GATED != 0 || ROTATES != 0)
#define OUTPUTS (GATED != 0 ? PANELS / 2u : PANELS) // a block's panels of results

INLINE uint partner_of(uint panel) { return IS_PAIRED ? panel ^ 1u : panel; }

INLINE uint first_feature(uint panel) {
    const uint first = 32u * ((BLOCK_X * PANELS + panel) / (IS_PAIRED ? 2u : 1u)), pairs = args.head_dim / 2u;
    return ROTATES != 0 ? first + (first / pairs + panel % 2u) * pairs : first;
}

// With BY_HEAD, each head's outputs read that head's part of the input.
INLINE uint64_t input_of(uint choice) {
    return x_row(row_of(choice)) + (BY_HEAD != 0 ? first_feature(0u) / args.unit : rank_of(choice)) * args.offset;
}

INLINE uint64_t expert_at(uint64_t table, uint expert) {
    const uint64_t at = table + 8u * expert;
    return uint64_t(load_word(at) & ~KERF_GRID_COLD) | uint64_t(load_word(at + 4u)) << 32;
}

INLINE uint coldness(uint expert) { return load_word(args.weights[0] + 8u * expert) & KERF_GRID_COLD; }

// Whether the CPU computes the expert's choices: all cold ones, but for those of kerf_card_takes in a step of one row.
INLINE bool is_cold(uint expert) {
    if (SCATTERED == 0 || coldness(expert) == 0u) return false;
    const uint share = step_word(KERF_STEP_COLD_SHARE);
    uint count = 0u, own = 0u;
    for (uint rank = 0u; share != 0u && rank < args.top_k; rank++) {
        count += coldness(expert_of(rank));
        own = expert_of(rank) == expert ? count : own;
    }
    return (own + 1u) * share / KERF_GRID_SHARES == own * share / KERF_GRID_SHARES;
}

// The tile with row `index` of all experts' rows, in the first matrix or in a gated pair's second.
INLINE uint64_t tile_of(uint matrix, uint expert, uint index) {
    const uint64_t weight = matrix == 0u ? args.weights[0] : args.weights[2];
    if (SCATTERED != 0) return tile_at(expert_at(weight, expert), args.columns, (index - expert * args.width) / 32u);
    return tile_at(weight, args.columns, index / 32u);
}

// A panel past the matrix's end reads the last tile again.
INLINE uint64_t panel_at(uint expert, uint panel) {
    return tile_of(GATED != 0 ? panel % 2u : 0u, expert,
                   expert * args.width + min(first_feature(panel), args.width - 1u));
}

// The last teams each ask the cache for up to `count` parts of a panel, from `first` on.
INLINE void prefetch_parts(uint expert, uint first, uint count) {
    const uint end = min(first + count, div_up(args.columns, 32u)), panel = TEAMS - 1u - TEAM;
    if (LANE == 0u && panel < PANELS && first < end)
        prefetch(panel_at(expert, panel) + offset_of(first), offset_of(end) - offset_of(first));
}

// Whether the part d after `first` exists, where `first` is a multiple of a power of two above d and up to DEPTH.
INLINE bool has_part(uint first, uint d) { return first + (RAGGED != 0 ? d : 0u) < div_up(args.columns, 32u); }

#ifdef RUN
// The consecutive parts that a team loads at once.
struct Run {
    Packed parts[RUN];
};

// Parts that do not exist are loaded from those that do.
INLINE Run load_run(uint64_t tile, uint first) {
    const uint parts = div_up(args.columns, 32u);
    const Cursor at = cursor_at(tile, min(first, parts - RUN), LANE);
    Run run;
    UNROLL_ON_CARDS for (uint d = 0u; d < RUN; d++) run.parts[d] =
        RAGGED != 0 ? load_packed(cursor_at(tile, min(first + d, parts - 1u), LANE), 0u) : load_packed(at, d);
    return run;
}

INLINE Piece piece_of(Run run, uint d) {
    Packed raw = run.parts[d];
    if (RAGGED == 0) raw.head = run.parts[d / PARTS * PARTS].head;
    return unpack(raw, LANE);
}
#endif

// A row of floats is not padded, so what lies past its end is replaced.
INLINE words4 input_chunk(uint64_t row, uint chunk) {
#if TYPE == CODES
    return load_chunk(row + 16u * chunk);
#else
    const uint column = 4u * chunk, end = args.columns;
    const words4 x = load_chunk(row + 16u * min(chunk, (end - 1u) / 4u));
    return WORDS4(column < end ? x.x : 0u, column + 1u < end ? x.y : 0u, column + 2u < end ? x.z : 0u,
                  column + 3u < end ? x.w : 0u);
#endif
}

// 32 columns of one token.
struct Block {
    words4 chunks[X_CHUNKS];
};

#if TYPE != CODES
INLINE float weight_in(Piece w, uint column) {
    const uint index = column * BITS / 32u, word = word_in(w.chunks[index / 4u], index % 4u);
#if TYPE == FP8
    return float_of(w.chunks[2].x) * e4m3_in(word, column % 4u);
#else
    return float_in(word, column);
#endif
}

INLINE float input_in(Block x, uint column) { return float_of(word_in(x.chunks[column / 4u], column % 4u)); }
#endif

// What 32 columns add to a sum, in the types where that does not depend on the sum: factors for one or two `fused`, or
// an addend.
#if TYPE == CODES
#define TERM_FLOATS (HAS_MIN != 0 ? 4u : 2u)
#else
#define TERM_FLOATS 1u
#endif

struct Term {
    float floats[4];
};

#if TYPE == CODES
INLINE int dot_chunks(words4 a, words4 b, int sum) {
    return dot_bytes(a.w, b.w, dot_bytes(a.z, b.z, dot_bytes(a.y, b.y, dot_bytes(a.x, b.x, sum))));
}

#ifdef DOTS_FROM_ZERO
INLINE float float_of_dot(int dot) { return float(dot); }
INLINE float scaled_dots(int low, int high, int first, int second) { return float(low * first + high * second); }
#else
INLINE float float_of_dot(int dot) { return unbiased(dot); }
INLINE float scaled_dots(int low, int high, int first, int second) {
    const float scale = small_float(first);
    return fused(unbiased(high), small_float(second), fused(float_of(uint(low)), scale, -ROUNDER * scale));
}
#endif

// From each half's dot product of levels, plus BIAS unless DOTS_FROM_ZERO, and the third chunks of a piece and a block.
// Without sub-blocks of 16, `high` has both. Sums of integers stay below 2^24, and so are exact as floats.
INLINE Term term_of_dots(int low, int high, words4 w, words4 x) {
    const float x_scale = float_of(x.x), second = float_of(w.y);
    Term term;
    term.floats[1] = float_of(w.x) * x_scale;
#if SUB_BLOCK == 16 && SCHEME != PLAIN
    term.floats[0] = fused(float_of_dot(high), second, float_of_dot(low) * float_of(w.x)), term.floats[1] = x_scale;
#elif SUB_BLOCK == 16
    term.floats[0] = scaled_dots(low, high, sub_scale(w.z, 0u), sub_scale(w.z, 1u));
    term.floats[2] = fused(small_float(sub_minimum(w.z, 0u)), small_float(int(x.z)),
                           small_float(sub_minimum(w.z, 1u)) * small_float(int(x.w)));
    term.floats[3] = second * x_scale;
#else
    term.floats[0] = float_of_dot(high), term.floats[2] = second, term.floats[3] = float_of(x.y);
#endif
    return term;
}

INLINE Term term_of(Piece w, Block x) {
    const int zero = zero_of(w.chunks[2].z);
    const int low = dot_chunks(w.chunks[0], x.chunks[0], BIAS - zero * int(x.chunks[2].z));
    const int high = dot_chunks(w.chunks[1], x.chunks[1], (SUB_BLOCK == 16 ? BIAS : low) - zero * int(x.chunks[2].w));
    return term_of_dots(low, high, w.chunks[2], x.chunks[2]);
}
#elif TYPE == BF16
INLINE Term term_of(Piece w, Block x) {
    float even = 0.0f, odd = 0.0f;
    UNROLL for (uint c = 0u; c < 32u; c += 2u) {
        even = fused(weight_in(w, c), input_in(x, c), even);
        odd = fused(weight_in(w, c + 1u), input_in(x, c + 1u), odd);
    }
    Term term;
    term.floats[0] = even + odd;
    return term;
}
#endif

INLINE float add_term(float sum, Term term) {
    if (TERM_FLOATS == 1u) return sum + term.floats[0];
    sum = fused(term.floats[0], term.floats[1], sum);
    return TERM_FLOATS == 4u ? fused(term.floats[2], term.floats[3], sum) : sum;
}

#if TYPE == CODES
// For matrix units, which multiply signed bytes.
#define KEEPS_ZERO (SCHEME == INTEGER && BITS == 8) // its levels do not fit a byte
#define READS_SUBS (KEEPS_ZERO || (SUB_BLOCK == 16 && SCHEME == PLAIN))
#define READS_HALF_SUMS (KEEPS_ZERO || (SUB_BLOCK == 16 && HAS_MIN != 0))

// Codes are below 128, so no byte borrows from the next.
INLINE words4 levels_of(Piece w, uint h) {
    if (KEEPS_ZERO || (SCHEME != INTEGER && ZERO == 0)) return w.chunks[h];
    const words4 codes = w.chunks[h];
    const uint signs = 0x80808080u, less = signs - uint(zero_of(w.chunks[2].z)) * 0x01010101u;
    return WORDS4(codes.x + less ^ signs, codes.y + less ^ signs, codes.z + less ^ signs, codes.w + less ^ signs);
}

// Takes dots of those bytes.
INLINE float add_dots(float sum, int low, int high, words4 w, words4 x) {
    return add_term(sum, term_of_dots(low, high - (KEEPS_ZERO ? zero_of(w.z) * int(x.z + x.w) : 0), w, x));
}
#endif

INLINE float add_block(float sum, Piece w, Block x) {
#if TYPE == CODES || TYPE == BF16
    return add_term(sum, term_of(w, x));
#else
    UNROLL for (uint c = 0u; c < 32u; c++) sum = fused(weight_in(w, c), input_in(x, c), sum);
    return sum;
#endif
}

// NVFP4 has a scale for each row, which comes after the sum.
INLINE float with_bias(float sum, uint matrix, uint index) {
#if SCHEME == NVFP4
    sum *= float_at(tile_of(matrix, index / args.width, index), index % 32u);
#endif
    if ((BIASED >> matrix & 1u) == 0u) return floored(sum);
    return floored(floored(sum) + float_at(matrix == 0u ? args.weights[1] : args.weights[3], index));
}

// Takes the sum of a panel's row through the epilogue op. One that does not exist must still name a real choice.
INLINE float finished(uint choice, uint expert, uint panel, uint lane, float sum, float partner) {
    const uint feature = min(first_feature(panel) + lane, args.width - 1u), index = expert * args.width + feature;
#if GATED
    return combined(with_bias(sum, 0u, index), with_bias(partner, 1u, index));
#elif ROTATES
    const uint pairs = args.head_dim / 2u, pair = first_feature(panel) % pairs + lane;
    const float straight = with_bias(sum, 0u, index) * float_at(operand_row(choice), pair);
    const float crossed = with_bias(partner, 0u, min(first_feature(panel ^ 1u) + lane, args.width - 1u)) *
                          float_at(operand_row(choice), pairs + pair);
    return floored(panel % 2u == 0u ? straight - crossed : straight + crossed);
#else
    return after_op(with_bias(sum, 0u, index), row_of(choice), rank_of(choice) * args.width + feature);
#endif
}

INLINE void put_finished(uint block, uint choice, uint panel, uint lane, float value, bool exists) {
    const uint feature = first_feature(panel) + lane;
    put(32u * block + lane, row_of(choice), rank_of(choice) * args.width + feature, value,
        exists && feature < args.width);
}

#if IS_STAGED
INLINE void store_finished(uint block, uint choice, uint panel) {
    if (first_feature(panel) < args.width)
        store_block(block, row_of(choice), rank_of(choice) * args.width + first_feature(panel));
}
#endif
