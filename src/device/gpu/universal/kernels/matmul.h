// What both matmuls share. A team is 32 threads, one for each row of a tile. A choice is a row of the step or, with
// EXPERTS, an entry of its route, numbered as row * top_k + rank.
// Constants: TOKENS, DEPTH, PANELS (tiles of a block), GATED (the second is the other matrix's), EXPERTS, BY_HEAD,
// BIASED (a bit for each matrix), and those of weights.h and store.h.
#define STAGED_BLOCKS 32u
#include "store.h"
#include "weights.h"

#define TEAMS (THREADS / 32u)
#define TEAM (THREAD / 32u)
#define LANE (THREAD % 32u)
#define X_CHUNKS (TYPE == CODES ? 3u : 8u)

INLINE uint row_of(uint choice) { return EXPERTS != 0 ? choice / args.top_k : choice; }
INLINE uint rank_of(uint choice) { return EXPERTS != 0 ? choice % args.top_k : 0u; }
INLINE uint expert_of(uint choice) { return uint(float_at(side_row(row_of(choice)), rank_of(choice))); }
INLINE uint first_feature(uint panel) { return 32u * (GATED != 0 ? BLOCK_X : BLOCK_X * PANELS + panel); }

// With BY_HEAD, each head's outputs read that head's part of the input.
INLINE uint64_t input_of(uint choice) {
    return x_row(row_of(choice)) + (BY_HEAD != 0 ? first_feature(0u) / args.unit : rank_of(choice)) * args.offset;
}

// A panel past the matrix's end reads the last tile again.
INLINE uint64_t panel_at(uint expert, uint panel) {
    const uint tile = (expert * args.width + min(first_feature(panel), args.width - 1u)) / 32u;
    return tile_at(GATED != 0 && panel == 1u ? args.weights[2] : args.weights[0], args.columns, tile);
}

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

INLINE Term term_of(Piece w, Block x) {
    const uint subs = w.chunks[2].z;
    const int low_sum = int(x.chunks[2].z), high_sum = int(x.chunks[2].w);
    const int low = dot_chunks(w.chunks[0], x.chunks[0], -zero_of(subs) * low_sum);
    const int high = dot_chunks(w.chunks[1], x.chunks[1], -zero_of(subs) * high_sum);
    const float x_scale = float_of(x.chunks[2].x), second = float_of(w.chunks[2].y);
    Term term;
    term.floats[1] = float_of(w.chunks[2].x) * x_scale;
#if SUB_BLOCK == 16 && SCHEME != PLAIN
    term.floats[0] = fused(float(high), second, float(low) * float_of(w.chunks[2].x)), term.floats[1] = x_scale;
#elif SUB_BLOCK == 16
    term.floats[0] = float(sub_scale(subs, 0u) * low + sub_scale(subs, 1u) * high);
    term.floats[2] = float(sub_minimum(subs, 0u) * low_sum + sub_minimum(subs, 1u) * high_sum);
    term.floats[3] = second * x_scale;
#else
    term.floats[0] = float(low + high), term.floats[2] = second, term.floats[3] = float_of(x.chunks[2].y);
#endif
    return term;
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
    sum *= float_at(tile_at(matrix == 0u ? args.weights[0] : args.weights[2], args.columns, index / 32u), index % 32u);
#endif
    if ((BIASED >> matrix & 1u) == 0u) return floored(sum);
    return floored(floored(sum) + float_at(matrix == 0u ? args.weights[1] : args.weights[3], index));
}

// Takes this lane's sum through the rest of the chain. A lane that does not exist must still name a real choice.
INLINE void finish(uint block, uint choice, uint expert, uint panel, float sum, float up, bool exists) {
    const uint feature = min(first_feature(panel) + LANE, args.width - 1u), index = expert * args.width + feature;
    const uint row = row_of(choice), column = rank_of(choice) * args.width + feature;
#if GATED
    const float value = combined(with_bias(sum, 0u, index), with_bias(up, 1u, index));
#else
    const float value = after_op(with_bias(sum, 0u, index), row, column);
#endif
    put(32u * block + LANE, row, column, value, exists && first_feature(panel) + LANE < args.width);
}

#if IS_STAGED
INLINE void store_finished(uint block, uint choice, uint panel) {
    if (first_feature(panel) < args.width)
        store_block(block, row_of(choice), rank_of(choice) * args.width + first_feature(panel));
}
#endif
