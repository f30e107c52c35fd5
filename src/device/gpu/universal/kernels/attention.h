// Attention. A block takes QUERY_HEADS heads that share a KV head, for up to TOKENS rows of one span, so that each key
// and value is read once for all of them. In a segment a thread first scores one position, and then sums one dimension
// of every 128. With several blocks along z, those share the segments, and attention_join.h ends the work.
// Constants: KV_HEADS, QUERY_HEADS, TOKENS, and those of cache.h and softmax.h. THREADS is a segment's positions.
#define QUERIES (TOKENS * QUERY_HEADS)
#define STRIPE_SETS QUERIES
#include "softmax.h"

#include "cache.h"
#include "stripes.h"

#define SQUARES ((HEAD_DIM + 31u) / 32u)
#define DIMENSIONS (32u * SQUARES)
#define OWN ((HEAD_DIM + THREADS - 1u) / THREADS)
#define AT_ONCE 8u
#define KV_HEAD (BLOCK_X * QUERY_HEADS / (ALL_HEADS / KV_HEADS))
#define UNSEEN (-1.0f) // in place of a weight. Such a position is skipped, since its page may hold NaN.

SHARED float queries[QUERIES * DIMENSIONS];
SHARED float weights[QUERIES * SEGMENT];
SHARED float highests[QUERIES];
SHARED Joined joins[QUERIES];

struct Rows {
    uint first, count, position;
};

struct Sums {
    float of[QUERIES];
};

INLINE uint head_of(uint query) { return BLOCK_X * QUERY_HEADS + query % QUERY_HEADS; }

// Whether the query exists and sees any of the positions [first, end).
INLINE bool sees(Rows rows, uint query, uint first, uint end) {
    const uint position = rows.position + query / QUERY_HEADS;
    return query < rows.count * QUERY_HEADS && first <= position && first_seen(position) < end;
}

INLINE void load_queries(Rows rows) {
    for (uint i = THREAD; i < QUERIES * DIMENSIONS; i += THREADS) {
        const uint query = i / DIMENSIONS, d = i % DIMENSIONS;
        const uint64_t row = x_row(rows.first + min(query / QUERY_HEADS, rows.count - 1u));
        const float q = floored(float_at(row, head_of(query) * HEAD_DIM + min(d, HEAD_DIM - 1u)) * args.number);
        queries[i] = d < HEAD_DIM ? q : 0.0f;
    }
}

INLINE Sums score(Rows rows, uint position) {
    const uint64_t page = side_row(page_of(rows.first, position));
    const uint slot = position % KERF_GRID_PAGE;
    Sums sums;
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) sums.of[q] = 0.0f;
    for (uint s = 0u; s < SQUARES; s++) {
        const uint64_t square = page + square_offset(KV_HEAD, true, SQUARES, s);
        const float scale = scale_of(square, slot);
        UNROLL_ON_CARDS for (uint c = 0u; c < KV_CHUNKS; c++) {
            const words4 chunk = load_chunk(square + chunk_offset(true, slot, c));
            UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) {
                float sum = sums.of[q];
                UNROLL for (uint i = 0u; i < PER_CHUNK; i++) {
                    const float key = cached_in(word_in(chunk, i / PER_WORD), i % PER_WORD, scale);
                    sum = fused(queries[q * DIMENSIONS + 32u * s + c * PER_CHUNK + i], key, sum);
                }
                sums.of[q] = sum;
            }
        }
    }
    return sums;
}

// Dimension d of the weighted values of the positions [first, end), which lie in one segment. Several are loaded at
// once, from within their page.
INLINE Sums sum_values(Rows rows, uint first, uint end, uint d) {
    Sums sums;
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) sums.of[q] = 0.0f;
    for (uint start = first / AT_ONCE * AT_ONCE; start < end; start += AT_ONCE) {
        const uint64_t square = side_row(page_of(rows.first, start)) + square_offset(KV_HEAD, false, SQUARES, d / 32u);
        UNROLL_ON_CARDS for (uint i = 0u; i < AT_ONCE; i++) {
            const float value = cached_at(square, false, start % KERF_GRID_PAGE + i, d % 32u);
            UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) {
                const float weight = weights[q * SEGMENT + start % SEGMENT + i];
                sums.of[q] = weight == UNSEEN ? sums.of[q] : fused(weight, value, sums.of[q]);
            }
        }
    }
    return sums;
}

// Leaves the segment's weights in `weights`, and joins their sums in `joins`. A NaN is never the highest score.
INLINE void weigh(Rows rows, uint start, uint first, uint end, bool stands_alone) {
    const uint position = start + THREAD;
    const Sums scores = score(rows, min(max(position, first), end - 1u));
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) weights[q * SEGMENT + THREAD] =
        sees(rows, q, position, position + 1u) && !is_nan(scores.of[q]) ? scores.of[q] : MINUS_INFINITY;
    barrier();
    for (uint i = THREAD; i < QUERIES * STRIPES; i += THREADS) {
        float highest = MINUS_INFINITY;
        for (uint p = i % STRIPES; p < SEGMENT; p += STRIPES)
            highest = higher(weights[i / STRIPES * SEGMENT + p], highest);
        stripes[i] = highest;
    }
    barrier();
    if (THREAD < QUERIES) {
        float highest = MINUS_INFINITY;
        for (uint i = 0u; i < STRIPES; i++) highest = higher(stripes[THREAD * STRIPES + i], highest);
        highests[THREAD] = highest;
    }
    barrier();
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) {
        const float weight = exp_of(scores.of[q] - highests[q]);
        weights[q * SEGMENT + THREAD] = sees(rows, q, position, position + 1u) ? weight : UNSEEN;
    }
    barrier();
    for (uint i = THREAD; i < QUERIES * STRIPES; i += THREADS) {
        float total = 0.0f;
        for (uint p = i % STRIPES; p < SEGMENT; p += STRIPES) {
            const float weight = weights[i / STRIPES * SEGMENT + p];
            total += weight == UNSEEN ? 0.0f : weight;
        }
        stripes[i] = total;
    }
    barrier();
    if (sees(rows, THREAD, start, start + SEGMENT)) {
        const bool is_first = stands_alone || first_seen(rows.position + THREAD / QUERY_HEADS) >= start;
        joins[THREAD] = joined_with(joins[THREAD], highests[THREAD], join_stripes(THREAD), is_first);
    }
    barrier();
}

INLINE void attend(Rows rows, bool is_shared) {
    const uint first = first_seen(rows.position), end = rows.position + rows.count;
    float values[OWN * QUERIES];
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * QUERIES; i++) values[i] = 0.0f;
    load_queries(rows);
    barrier();
    for (uint index = BLOCK_Z; (first / SEGMENT + index) * SEGMENT < end; index += is_shared ? BLOCKS_Z : 1u) {
        const uint start = (first / SEGMENT + index) * SEGMENT, from = max(first, start),
                   to = min(end, start + SEGMENT);
        weigh(rows, start, from, to, is_shared);
        UNROLL_ON_CARDS for (uint o = 0u; o < OWN; o++) {
            const uint d = o * THREADS + THREAD;
            if (d >= HEAD_DIM) continue;
            const Sums sums = sum_values(rows, from, to, d);
            UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) {
                if (TOKENS == 1u && is_shared)
                    set_float(partial_at(rows.first, head_of(q), index), d, sums.of[q]);
                else if (sees(rows, q, start, start + SEGMENT))
                    values[o * QUERIES + q] = joined_value(joins[q], values[o * QUERIES + q], sums.of[q]);
            }
        }
        if (TOKENS == 1u && is_shared && THREAD < QUERIES) {
            const uint64_t partial = partial_at(rows.first, head_of(THREAD), index);
            set_float(partial, HEAD_DIM, joins[THREAD].highest), set_float(partial, HEAD_DIM + 1u, joins[THREAD].total);
        }
        barrier();
    }
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * QUERIES; i++) {
        const uint q = i % QUERIES, d = i / QUERIES * THREADS + THREAD;
        if (!is_shared && d < HEAD_DIM && q < rows.count * QUERY_HEADS)
            set_float(y_row(rows.first + q / QUERY_HEADS), head_of(q) * HEAD_DIM + d,
                      floored(values[i] * normalizer(joins[q], head_of(q))));
    }
}

KERNEL {
    const uint end = min((BLOCK_Y + 1u) * TOKENS, step_word(KERF_STEP_ROWS));
    const bool is_shared = BLOCKS_Z > 1u && partials_pay();
    if (BLOCK_Z > 0u && !is_shared) return;
    Rows rows;
    for (rows.first = BLOCK_Y * TOKENS; rows.first < end; rows.first += rows.count) {
        rows.count = min(end, row_word(rows.first, KERF_ROW_SPAN_END)) - rows.first;
        rows.position = row_word(rows.first, KERF_ROW_POSITION);
        attend(rows, is_shared);
    }
}
