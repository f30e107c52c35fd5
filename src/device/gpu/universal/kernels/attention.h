// Attention. A block takes QUERY_HEADS heads that share a KV head, for up to TOKENS rows of one span, so that each key
// and value is read once for all of them. In a segment a thread first scores one position, and then sums one dimension
// of every 128. With several blocks along z, those share the segments, and attention_join.h ends the work.
// Constants: KV_HEADS, QUERY_HEADS, TOKENS, and those of cache.h, softmax.h and store.h. THREADS is a segment's
// positions.
#define QUERIES (TOKENS * QUERY_HEADS)
#define STRIPE_SETS QUERIES
#define STAGED_BLOCKS (QUERIES * SQUARES)
#include "softmax.h"

#include "cache.h"
#include "stripes.h"

#define DIMENSIONS (32u * SQUARES)
#define OWN ((HEAD_DIM + THREADS - 1u) / THREADS)
#define AT_ONCE (QUERIES <= 4u && !HAS_SCALES ? 32u : 16u)                       // values that a thread loads together
#define KEY_SQUARES (QUERIES <= 2u && SQUARES * KV_CHUNKS <= 16u ? SQUARES : 1u) // likewise of a key
#define KV_HEAD (BLOCK_X * QUERY_HEADS / (ALL_HEADS / KV_HEADS))
#define UNSEEN (-1.0f) // in place of a weight. Such a position is skipped, since its page may hold NaN.

SHARED float queries[QUERIES * DIMENSIONS];
SHARED float weights[QUERIES * SEGMENT];
SHARED float highests[QUERIES];
SHARED uint64_t pages[SEGMENT / KERF_GRID_PAGE]; // at their part for the KV head
SHARED Joined joins[QUERIES];

struct Rows {
    uint first, count, position;
    uint last; // that the first row sees
};

struct Sums {
    float of[QUERIES];
};

INLINE uint head_of(uint query) { return BLOCK_X * QUERY_HEADS + query % QUERY_HEADS; }

// Whether the query exists and sees any of the positions [first, end).
INLINE bool sees(Rows rows, uint query, uint first, uint end) {
    const uint position = rows.position + query / QUERY_HEADS;
    return query < rows.count * QUERY_HEADS && first <= max(position, rows.last) && first_seen(position) < end;
}

INLINE void load_queries(Rows rows) {
    UNROLL_ON_CARDS for (uint n = 0u; n < QUERIES * DIMENSIONS; n += THREADS) {
        const uint i = min(n + THREAD, QUERIES * DIMENSIONS - 1u), query = i / DIMENSIONS, d = i % DIMENSIONS;
        const uint64_t row = x_row(rows.first + min(query / QUERY_HEADS, rows.count - 1u));
        const float q = float_at(row, head_of(query) * HEAD_DIM + min(d, HEAD_DIM - 1u));
        queries[i] = d < HEAD_DIM ? floored(KV_TYPE == NIBBLES ? q : q * args.number) : 0.0f;
    }
#if KV_TYPE == NIBBLES
    barrier();
    if (THREAD >= QUERIES * SQUARES) return;
    Line x;
    UNROLL_ON_CARDS for (uint i = 0u; i < 32u; i++) x.of[i] = queries[32u * THREAD + i];
    x = mixed(x);
    UNROLL_ON_CARDS for (uint i = 0u; i < 32u; i++) queries[32u * THREAD + i] = floored(x.of[i] * args.number);
#endif
}

// A thread for each page finds the segment's.
INLINE void find_pages(Rows rows, uint first, uint end) {
    if (THREAD >= SEGMENT / KERF_GRID_PAGE) return;
    const uint position = min(max(first / SEGMENT * SEGMENT + THREAD * KERF_GRID_PAGE, first), end - 1u);
    pages[THREAD] = side_row(page_of(rows.first, position)) + square_offset(KV_HEAD, true, SQUARES, 0u);
    if (TOKENS == 1u) prefetch(pages[THREAD], 2u * SQUARES * SQUARE_BYTES);
}

INLINE Sums score(uint position) {
    const uint64_t page = pages[position % SEGMENT / KERF_GRID_PAGE];
    const uint slot = position % KERF_GRID_PAGE;
    Sums sums;
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) sums.of[q] = 0.0f;
    ROLLED for (uint s = 0u; s < SQUARES; s += KEY_SQUARES) {
        words4 chunks[KEY_SQUARES * KV_CHUNKS];
        UNROLL_ON_CARDS for (uint c = 0u; c < KEY_SQUARES * KV_CHUNKS; c++) chunks[c] =
            load_chunk(page + (s * SQUARE_BYTES + chunk_offset(true, slot, 0u)) +
                       (c / KV_CHUNKS * SQUARE_BYTES + chunk_offset(true, 0u, c % KV_CHUNKS)));
        UNROLL_ON_CARDS for (uint c = 0u; c < KEY_SQUARES * KV_CHUNKS; c++) {
            const float scale = scale_of(page + (s + c / KV_CHUNKS) * SQUARE_BYTES, slot);
            UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) {
                float sum = sums.of[q];
                UNROLL for (uint i = 0u; i < PER_CHUNK; i++) {
                    const float key = cached_in(word_in(chunks[c], i / PER_WORD), i % PER_WORD, scale);
                    sum = fused(queries[q * DIMENSIONS + 32u * s + c * PER_CHUNK + i], key, sum);
                }
                sums.of[q] = sum;
            }
        }
    }
    return sums;
}

// Dimension d of the weighted values of the positions [first, end), which lie in one segment. Several are loaded at
// once, from within their page, and need no test if all queries see them.
INLINE Sums sum_values(Rows rows, uint first, uint end, uint d) {
    const uint offset = (SQUARES + d / 32u) * SQUARE_BYTES, last_first = first_seen(rows.position + rows.count - 1u);
    Sums sums;
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) sums.of[q] = 0.0f;
    ROLLED for (uint start = first / AT_ONCE * AT_ONCE; start < end; start += AT_ONCE) {
        const uint at = start % SEGMENT / AT_ONCE * AT_ONCE, slot = at % KERF_GRID_PAGE;
        const uint64_t square = pages[at / KERF_GRID_PAGE] + offset;
        const uint64_t own = square + word_offset(false, slot, d % 32u);
        float values[AT_ONCE];
        UNROLL_ON_CARDS for (uint i = 0u; i < AT_ONCE; i++) values[i] =
            cached_in(load_word(own + chunk_offset(false, i, 0u)), d % PER_WORD, scale_of(square + 4u * slot, i));
        if (start >= last_first && start + AT_ONCE <= rows.last + 1u) {
            UNROLL_ON_CARDS for (uint n = 0u; n < AT_ONCE * QUERIES; n++) {
                const uint q = n / 4u % QUERIES, i = n / 4u / QUERIES * 4u + n % 4u;
                sums.of[q] = fused(weights[q * SEGMENT + at + i], values[i], sums.of[q]);
            }
        } else {
            UNROLL_ON_CARDS for (uint n = 0u; n < AT_ONCE * QUERIES; n++) {
                const uint q = n / 4u % QUERIES, i = n / 4u / QUERIES * 4u + n % 4u;
                const float weight = weights[q * SEGMENT + at + i];
                sums.of[q] = weight == UNSEEN ? sums.of[q] : fused(weight, values[i], sums.of[q]);
            }
        }
    }
    return sums;
}

// Leaves the segment's weights in `weights`, and joins their sums in `joins`. A NaN is never the highest score.
INLINE void weigh(Rows rows, uint start, uint first, uint end, bool stands_alone) {
    const uint position = start + THREAD;
    const Sums scores = score(min(max(position, first), end - 1u));
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) weights[q * SEGMENT + THREAD] =
        sees(rows, q, position, position + 1u) && !is_nan(scores.of[q]) ? scores.of[q] : MINUS_INFINITY;
    barrier();
    for (uint i = THREAD; i < QUERIES * STRIPES; i += THREADS) {
        float highest = MINUS_INFINITY;
        UNROLL_ON_CARDS for (uint p = 0u; p < SEGMENT; p += STRIPES) highest =
            higher(weights[i / STRIPES * SEGMENT + i % STRIPES + p], highest);
        stripes[i] = highest;
    }
    barrier();
    if (THREAD < QUERIES) {
        float highest = MINUS_INFINITY;
        UNROLL_ON_CARDS for (uint i = 0u; i < STRIPES; i++) highest = higher(stripes[THREAD * STRIPES + i], highest);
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
        UNROLL_ON_CARDS for (uint p = 0u; p < SEGMENT; p += STRIPES) {
            const float weight = weights[i / STRIPES * SEGMENT + i % STRIPES + p];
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
    const uint first = first_seen(rows.position), end = max(rows.position + rows.count, rows.last + 1u);
    float values[OWN * QUERIES];
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * QUERIES; i++) values[i] = 0.0f;
    for (uint index = BLOCK_Z; (first / SEGMENT + index) * SEGMENT < end; index += is_shared ? BLOCKS_Z : 1u) {
        const uint start = (first / SEGMENT + index) * SEGMENT, from = max(first, start),
                   to = min(end, start + SEGMENT);
        find_pages(rows, from, to);
        if (index == BLOCK_Z && rows.first == BLOCK_Y * TOKENS) await_inputs();
        if (index == BLOCK_Z) load_queries(rows);
        barrier();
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
    if (is_shared) return;
    if (THREAD < rows.count * QUERY_HEADS) highests[THREAD] = normalizer(joins[THREAD], head_of(THREAD));
    barrier();
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * QUERIES; i++) {
        const uint q = i % QUERIES, d = i / QUERIES * THREADS + THREAD;
        if (d < HEAD_DIM && q < rows.count * QUERY_HEADS)
            put(q * DIMENSIONS + d, rows.first + q / QUERY_HEADS, head_of(q) * HEAD_DIM + d,
                floored(values[i] * highests[q]), true);
    }
#if IS_STAGED
    barrier();
    const uint q = THREAD / SQUARES;
    if (q < rows.count * QUERY_HEADS)
        store_block(THREAD, rows.first + q / QUERY_HEADS, head_of(q) * HEAD_DIM + THREAD % SQUARES * 32u);
#endif
}

KERNEL {
    const uint end = min((BLOCK_Y + 1u) * TOKENS, step_word(KERF_STEP_ROWS));
    const bool is_shared = BLOCKS_Z > 1u && partials_pay();
    if (BLOCK_Z > 0u && !is_shared) return;
    Rows rows;
    for (rows.first = BLOCK_Y * TOKENS; rows.first < end; rows.first += rows.count) {
        rows.count = min(end, row_word(rows.first, KERF_ROW_SPAN_END)) - rows.first;
        rows.position = row_word(rows.first, KERF_ROW_POSITION), rows.last = last_seen(rows.first);
        attend(rows, is_shared);
    }
}
