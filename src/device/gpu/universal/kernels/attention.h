// Attention. A block takes QUERY_HEADS heads that share a KV head, for up to TOKENS rows of one span, so that each key
// and value is read once for all of them. Its threads are GROUPS groups, which share out the queries. In a segment a
// thread first scores GROUPS positions, and then sums OWN dimensions. With several blocks along z, those share the
// segments, and attention_join.h ends the work.
// Constants: KV_HEADS, QUERY_HEADS, TOKENS, GROUPS, and those of cache.h, softmax.h and store.h. THREADS is a segment's
// positions.
#define QUERIES (TOKENS * QUERY_HEADS)
#define BLOCKS_AT_ONCE (GROUPS > 2u ? 3 : 1)
#define STRIPE_SETS QUERIES
#define STAGED_BLOCKS (QUERIES * SQUARES)
#include "softmax.h"

#include "cache.h"
#include "stripes.h"

#define DIMENSIONS (32u * SQUARES)
#define MEMBERS (THREADS / GROUPS)
#define MEMBER (THREAD % MEMBERS)
#define EACH (QUERIES / GROUPS) // of a group
#define FIRST_QUERY (GROUPS == 1u ? 0u : THREAD / MEMBERS * EACH)
#define OWN (HEAD_DIM <= MEMBERS ? 1u : HEAD_DIM <= 2u * MEMBERS ? 2u : HEAD_DIM <= 4u * MEMBERS ? 4u : 8u)

// What a thread loads together: the values of so many positions, and so many chunks of a key.
#define AT_ONCE (OWN * EACH > 16u ? 8u : OWN * EACH <= 4u && !HAS_SCALES ? 32u : 16u)
#define KEY_CHUNKS \
    (GROUPS > 2u && KV_CHUNKS > 2u ? 2u : QUERIES <= 2u && SQUARES * KV_CHUNKS <= 16u ? SQUARES * KV_CHUNKS : KV_CHUNKS)
#define KV_HEAD (BLOCK_X * QUERY_HEADS / (ALL_HEADS / KV_HEADS))
#define UNSEEN (-1.0f) // in place of a weight. Such a position is skipped, since its page may hold NaN.

// glslang would give a plain array of four addresses the layout of the one in `args`, which is not allowed here.
struct Key {
    uint64_t page; // at its part for the KV head
    uint slot;
};

#if IS_STAGED
#define queries staged
#else
SHARED float queries[QUERIES * DIMENSIONS];
#endif
SHARED float weights[QUERIES * SEGMENT];
SHARED float highests[QUERIES];
SHARED Key pages[SEGMENT / KERF_GRID_PAGE];
SHARED Joined joins[QUERIES];

struct Rows {
    uint first, count, position;
    uint last; // that the first row sees
};

struct Scores {
    float of[GROUPS * EACH]; // by position
};

struct Sums {
    float of[OWN * EACH]; // by dimension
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
    pages[THREAD].page = side_row(page_of(rows.first, position)) + square_offset(KV_HEAD, true, SQUARES, 0u);
    if (TOKENS == 1u) prefetch(pages[THREAD].page, 2u * SQUARES * SQUARE_BYTES);
}

// Positions outside [first, end) get the score of the nearest inside.
INLINE Scores score(uint start, uint first, uint end) {
    Key keys[GROUPS];
    UNROLL for (uint p = 0u; p < GROUPS; p++) {
        const uint position = min(max(start + p * MEMBERS + MEMBER, first), end - 1u);
        keys[p].slot = position % KERF_GRID_PAGE, keys[p].page = pages[position % SEGMENT / KERF_GRID_PAGE].page;
    }
    Scores sums;
    UNROLL_ON_CARDS for (uint n = 0u; n < GROUPS * EACH; n++) sums.of[n] = 0.0f;
    ROLLED for (uint done = 0u; done < SQUARES * KV_CHUNKS; done += KEY_CHUNKS) {
        const uint square = done / KV_CHUNKS * SQUARE_BYTES, chunk = KEY_CHUNKS < KV_CHUNKS ? done % KV_CHUNKS : 0u;
        words4 chunks[KEY_CHUNKS * GROUPS];
        UNROLL_ON_CARDS for (uint n = 0u; n < KEY_CHUNKS * GROUPS; n++) chunks[n] =
            load_chunk(keys[n % GROUPS].page + (square + chunk_offset(true, keys[n % GROUPS].slot, chunk)) +
                       (n / GROUPS / KV_CHUNKS * SQUARE_BYTES + chunk_offset(true, 0u, n / GROUPS % KV_CHUNKS)));
        UNROLL_ON_CARDS for (uint c = 0u; c < KEY_CHUNKS; c++) {
            float scales[GROUPS];
            UNROLL for (uint p = 0u; p < GROUPS; p++) scales[p] =
                scale_of(keys[p].page + (square + c / KV_CHUNKS * SQUARE_BYTES), keys[p].slot);
            UNROLL_ON_CARDS for (uint n = 0u; n < GROUPS * EACH; n++) {
                const uint q = n / GROUPS, p = n % GROUPS, at = FIRST_QUERY * DIMENSIONS + done * PER_CHUNK;
                float sum = sums.of[p * EACH + q];
                UNROLL for (uint i = 0u; i < PER_CHUNK; i++) {
                    const float key = cached_in(word_in(chunks[c * GROUPS + p], i / PER_WORD), i % PER_WORD, scales[p]);
                    sum = fused(queries[at + (q * DIMENSIONS + c * PER_CHUNK + i)], key, sum);
                }
                sums.of[p * EACH + q] = sum;
            }
        }
    }
    return sums;
}

// The dimensions from d on of the weighted values of the positions [first, end), which lie in one segment. Several are
// loaded at once, from within their page, and need no test if all queries see them.
INLINE Sums sum_values(Rows rows, uint first, uint end, uint d) {
    const uint offset = (SQUARES + d / 32u) * SQUARE_BYTES, last_first = first_seen(rows.position + rows.count - 1u);
    Sums sums;
    UNROLL_ON_CARDS for (uint n = 0u; n < OWN * EACH; n++) sums.of[n] = 0.0f;
    ROLLED for (uint start = first / AT_ONCE * AT_ONCE; start < end; start += AT_ONCE) {
        const uint at = start % SEGMENT / AT_ONCE * AT_ONCE, slot = at % KERF_GRID_PAGE;
        const uint64_t square = pages[at / KERF_GRID_PAGE].page + offset;
        const uint64_t own = square + word_offset(false, slot, d % 32u);
        float values[AT_ONCE * OWN];
        UNROLL_ON_CARDS for (uint n = 0u; n < AT_ONCE * OWN; n++) {
            const uint i = n / OWN, o = n % OWN;
            const uint word = load_word(own + (chunk_offset(false, i, 0u) + o / PER_WORD * 4u));
            values[n] = cached_in(word, (OWN < PER_WORD ? d + o : o) % PER_WORD, scale_of(square + 4u * slot, i));
        }
        if (start >= last_first && start + AT_ONCE <= rows.last + 1u) {
            UNROLL_ON_CARDS for (uint n = 0u; n < AT_ONCE * EACH; n++) {
                const uint q = n / 4u % EACH, i = n / 4u / EACH * 4u + n % 4u;
                const float weight = weights[FIRST_QUERY * SEGMENT + at + (q * SEGMENT + i)];
                UNROLL for (uint o = 0u; o < OWN; o++) sums.of[o * EACH + q] =
                    fused(weight, values[i * OWN + o], sums.of[o * EACH + q]);
            }
        } else {
            UNROLL_ON_CARDS for (uint n = 0u; n < AT_ONCE * EACH; n++) {
                const uint q = n / 4u % EACH, i = n / 4u / EACH * 4u + n % 4u;
                const float weight = weights[FIRST_QUERY * SEGMENT + at + (q * SEGMENT + i)];
                UNROLL for (uint o = 0u; o < OWN; o++) sums.of[o * EACH + q] =
                    weight == UNSEEN ? sums.of[o * EACH + q]
                                     : fused(weight, values[i * OWN + o], sums.of[o * EACH + q]);
            }
        }
    }
    return sums;
}

// Has a bit for each of a thread's scores in the segment, which is set if its query sees its position.
INLINE uint seen_scores(Rows rows, uint start) {
    if (start >= first_seen(rows.position + rows.count - 1u) && start + SEGMENT <= rows.last + 1u) return ~0u;
    uint seen = 0u;
    UNROLL_ON_CARDS for (uint n = 0u; n < GROUPS * EACH; n++) {
        const uint own = rows.position + (FIRST_QUERY + n % EACH) / QUERY_HEADS, lowest = first_seen(own);
        seen |= start + n / EACH * MEMBERS + MEMBER - lowest <= max(own, rows.last) - lowest ? 1u << n : 0u;
    }
    return seen;
}

// Leaves the segment's weights in `weights`, and joins their sums in `joins`. A NaN is never the highest score.
INLINE void weigh(Rows rows, uint start, uint first, uint end, bool stands_alone) {
    const Scores scores = score(start, first, end);
    const uint seen = seen_scores(rows, start);
    UNROLL_ON_CARDS for (uint n = 0u; n < GROUPS * EACH; n++) {
        const uint q = FIRST_QUERY + n % EACH, p = n / EACH * MEMBERS + MEMBER;
        const float number = is_nan(scores.of[n]) ? MINUS_INFINITY : scores.of[n];
        weights[q * SEGMENT + p] = (seen >> n & 1u) != 0u ? number : MINUS_INFINITY;
    }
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
    UNROLL_ON_CARDS for (uint n = 0u; n < GROUPS * EACH; n++) {
        const uint q = FIRST_QUERY + n % EACH, p = n / EACH * MEMBERS + MEMBER;
        const float weight = exp_of(scores.of[n] - highests[q]);
        weights[q * SEGMENT + p] = (seen >> n & 1u) != 0u ? weight : UNSEEN;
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

INLINE void attend(Rows rows, bool is_shared, bool is_first_span) {
    const uint first = first_seen(rows.position), end = max(rows.position + rows.count, rows.last + 1u);
    float values[OWN * EACH];
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * EACH; i++) values[i] = 0.0f;
    for (uint index = BLOCK_Z; (first / SEGMENT + index) * SEGMENT < end; index += is_shared ? BLOCKS_Z : 1u) {
        const uint start = (first / SEGMENT + index) * SEGMENT, from = max(first, start),
                   to = min(end, start + SEGMENT);
        find_pages(rows, from, to);
        if (index == BLOCK_Z && is_first_span) await_inputs();
        if (index == BLOCK_Z) load_queries(rows);
        barrier();
        weigh(rows, start, from, to, is_shared);
        if (MEMBER * OWN < HEAD_DIM) {
            const Sums sums = sum_values(rows, from, to, MEMBER * OWN);
            UNROLL_ON_CARDS for (uint n = 0u; n < OWN * EACH; n++) {
                const uint q = FIRST_QUERY + n % EACH, d = MEMBER * OWN + n / EACH;
                if (TOKENS == 1u && is_shared) {
                    if (d < HEAD_DIM) set_float(partial_at(rows.first, head_of(q), index), d, sums.of[n]);
                } else if (sees(rows, q, start, start + SEGMENT)) {
                    values[n] = joined_value(joins[q], values[n], sums.of[n]);
                }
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
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * EACH; i++) {
        const uint q = FIRST_QUERY + i % EACH, d = MEMBER * OWN + i / EACH;
        if (d < HEAD_DIM && q < rows.count * QUERY_HEADS)
            put(q * DIMENSIONS + d, rows.first + q / QUERY_HEADS, head_of(q) * HEAD_DIM + d,
                floored(values[i] * highests[q]), true);
    }
#if IS_STAGED
    barrier();
    const uint q = THREAD / SQUARES;
    if (q < rows.count * QUERY_HEADS)
        store_block(THREAD, rows.first + q / QUERY_HEADS, head_of(q) * HEAD_DIM + THREAD % SQUARES * 32u);
    if (TOKENS > 1u) barrier(); // before the next span's queries come
#endif
}

// A prompt's last rows see the most, and so start first.
KERNEL {
    const uint blocks = div_up(step_word(KERF_STEP_ROWS), TOKENS);
    if (BLOCK_Y >= blocks) return;
    const uint first = (blocks - 1u - BLOCK_Y) * TOKENS, end = min(first + TOKENS, step_word(KERF_STEP_ROWS));
    const bool is_shared = BLOCKS_Z > 1u && partials_pay();
    if (BLOCK_Z > 0u && !is_shared) return;
    Rows rows;
    for (rows.first = first; rows.first < end; rows.first += rows.count) {
        rows.count = min(end, row_word(rows.first, KERF_ROW_SPAN_END)) - rows.first;
        rows.position = row_word(rows.first, KERF_ROW_POSITION), rows.last = last_seen(rows.first);
        attend(rows, is_shared, rows.first == first);
    }
}
