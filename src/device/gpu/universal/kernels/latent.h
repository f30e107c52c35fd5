// Attention on a latent cache, whose positions are keys of KEY_DIM that start with their value of HEAD_DIM. A block
// takes a team of 32 threads for each of some heads of one row. Pages are dealt to 16 stripes; each stripe is folded a
// page at a time, and the stripes are joined in order. With several blocks along z, each has one stripe, and
// attention_join.h ends the work. Constants: KEY_DIM, and those of cache.h and softmax.h.
#include "softmax.h"

#include "cache.h"

#define HEADS (THREADS / 32u)
#define TEAM (THREAD / 32u)
#define LANE (THREAD % 32u)
#define SQUARES ((KEY_DIM + 31u) / 32u)
#define OWN ((HEAD_DIM + THREADS - 1u) / THREADS)

SHARED float queries[HEADS * SQUARES * 32u];
SHARED float scores[THREADS];
SHARED float weights[THREADS];
SHARED float kept[HEADS]; // the factor of what the stripe has summed so far
SHARED Joined joins[HEADS];

// A thread's dimensions, for each head.
struct Values {
    float of[OWN * HEADS];
};

// A team's head, in one stripe.
struct Summary {
    float highest, total;
};

INLINE uint dimension_of(uint index) { return index / HEADS * THREADS + THREAD; }
INLINE uint head_of(uint index) { return BLOCK_X * HEADS + index % HEADS; }

INLINE void load_queries(uint row) {
    const uint head = BLOCK_X * HEADS + TEAM;
    for (uint d = LANE; d < SQUARES * 32u; d += 32u) {
        const uint64_t at = d < HEAD_DIM ? x_row(row) + 4u * (head * HEAD_DIM + d)
                                         : row_at(args.weights[3], args.operand_stride, row) +
                                               4u * (head * (KEY_DIM - HEAD_DIM) + min(d, KEY_DIM - 1u) - HEAD_DIM);
        queries[TEAM * SQUARES * 32u + d] = d < KEY_DIM ? floored(float_at(at, 0u) * floored(args.number)) : 0.0f;
    }
}

INLINE float score(uint64_t page, uint slot) {
    float sum = 0.0f;
    for (uint s = 0u; s < SQUARES; s++) {
        const uint64_t square = page + s * SQUARE_BYTES;
        const float scale = scale_of(square, slot);
        UNROLL_ON_CARDS for (uint c = 0u; c < KV_CHUNKS; c++) {
            const words4 chunk = load_chunk(square + chunk_offset(true, slot, c));
            UNROLL for (uint i = 0u; i < PER_CHUNK; i++) {
                const float key = cached_in(word_in(chunk, i / PER_WORD), i % PER_WORD, scale);
                sum = fused(key, queries[(TEAM * SQUARES + s) * 32u + c * PER_CHUNK + i], sum);
            }
        }
    }
    return floored(sum);
}

// Leaves the weights of the page's first `count` positions in `weights`. A NaN is never the highest score.
INLINE Summary weigh(Summary before, uint64_t page, uint count) {
    const float own = score(page, min(LANE, count - 1u));
    scores[THREAD] = is_nan(own) ? MINUS_INFINITY : own;
    barrier();
    Summary after = before;
    for (uint i = 0u; i < count; i++) after.highest = higher(scores[TEAM * 32u + i], after.highest);
    const float factor = exp_of(before.highest - after.highest);
    weights[THREAD] = exp_of(own - after.highest);
    if (LANE == 0u) kept[TEAM] = factor;
    barrier();
    after.total = before.total * factor;
    for (uint i = 0u; i < count; i++) after.total += weights[TEAM * 32u + i];
    return after;
}

INLINE Values fold(Values sums, uint64_t page, uint count) {
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) sums.of[i] *= kept[i % HEADS];
    for (uint slot = 0u; slot < count; slot++) {
        UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) {
            const uint d = min(dimension_of(i), HEAD_DIM - 1u);
            const float value = cached_at(page + d / 32u * SQUARE_BYTES, true, slot, d % 32u);
            sums.of[i] = fused(value, weights[i % HEADS * 32u + slot], sums.of[i]);
        }
    }
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) sums.of[i] = floored(sums.of[i]);
    return sums;
}

KERNEL {
    const uint row = BLOCK_Y;
    if (row >= step_word(KERF_STEP_ROWS)) return;
    const uint position = row_word(row, KERF_ROW_POSITION), stripes = partials_seen(position);
    const bool is_shared = BLOCKS_Z > 1u && partials_pay();
    if (BLOCK_Z >= (is_shared ? stripes : 1u)) return;
    Values joined;
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) joined.of[i] = 0.0f;
    load_queries(row);
    barrier();
    for (uint stripe = BLOCK_Z; stripe < stripes; stripe += is_shared ? BLOCKS_Z : 1u) {
        Values sums;
        UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) sums.of[i] = 0.0f;
        Summary summary;
        summary.highest = MINUS_INFINITY, summary.total = 0.0f;
        for (uint start = 32u * stripe; start <= position; start += 32u * LATENT_STRIPES) {
            const uint64_t page = side_row(page_of(row, start));
            const uint count = min(32u, position + 1u - start);
            summary = weigh(summary, page, count);
            sums = fold(sums, page, count);
        }
        if (LANE == 0u && is_shared) {
            const uint64_t partial = partial_at(row, head_of(TEAM), stripe);
            set_float(partial, HEAD_DIM, summary.highest), set_float(partial, HEAD_DIM + 1u, summary.total);
        }
        if (LANE == 0u && !is_shared)
            joins[TEAM] = joined_with(joins[TEAM], summary.highest, summary.total, stripe == 0u);
        barrier();
        UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) {
            if (!is_shared) joined.of[i] = joined_value(joins[i % HEADS], joined.of[i], sums.of[i]);
            if (is_shared && dimension_of(i) < HEAD_DIM)
                set_float(partial_at(row, head_of(i), stripe), dimension_of(i), sums.of[i]);
        }
    }
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) {
        if (!is_shared && dimension_of(i) < HEAD_DIM)
            set_float(y_row(row), head_of(i) * HEAD_DIM + dimension_of(i),
                      floored(joined.of[i] * normalizer(joins[i % HEADS], 0u)));
    }
}
