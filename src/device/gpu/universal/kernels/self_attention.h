// An encoder's attention. A block takes one head for QUERIES rows, a text at a time. In a segment a thread first scores
// one key, and then sums one dimension of the values for its share of the queries. The keys are the operand, and the
// values the side. Constants: ALL_HEADS, KV_HEADS, HEAD_DIM, QUERIES and CAUSAL. THREADS is a segment's keys.
#include "step.h"

#define DIMENSIONS ((HEAD_DIM + 3u) / 4u * 4u)
#define SHARES (HEAD_DIM <= 32u ? 4u : HEAD_DIM <= 64u ? 2u : 1u)
#define SHARE (QUERIES / SHARES)
#define WIDTH (THREADS / SHARES)
#define OWN ((HEAD_DIM + WIDTH - 1u) / WIDTH)
#define PITCH (THREADS + 4u) // keeps the threads that take queries on different banks
#define KV_COLUMN (BLOCK_X / (ALL_HEADS / KV_HEADS) * HEAD_DIM)
#define AT_ONCE 8u

SHARED float queries[QUERIES * DIMENSIONS];
SHARED float weights[QUERIES * PITCH];
SHARED float highests[QUERIES];
SHARED float factors[QUERIES]; // of the sums so far; and at the end, of the outputs

// The first `count` queries are those of the text's rows from `first` on. The text starts at the step's row `start`.
struct Rows {
    uint start, first, count, behind, ahead;
};

INLINE words4 key_chunk(uint64_t key, uint d) {
    if (HEAD_DIM % 4u == 0u) return load_chunk(key + 4u * d);
    uint words[4];
    UNROLL for (uint i = 0u; i < 4u; i++) words[i] = d + i < HEAD_DIM ? load_word(key + 4u * (d + i)) : 0u;
    return WORDS4(words[0], words[1], words[2], words[3]);
}

INLINE void score(Rows rows, uint key, uint end) {
    const uint64_t at = operand_row(rows.start + min(key, end - 1u)) + 4u * KV_COLUMN;
    float sums[QUERIES];
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) sums[q] = 0.0f;
    for (uint d = 0u; d < DIMENSIONS; d += 4u) {
        const words4 chunk = key_chunk(at, d);
        UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) {
            UNROLL for (uint i = 0u; i < 4u; i++) sums[q] =
                fused(float_of(word_in(chunk, i)), queries[q * DIMENSIONS + d + i], sums[q]);
        }
    }
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) {
        const bool is_seen = key < end && key <= rows.first + q + rows.ahead && key + rows.behind >= rows.first + q;
        weights[q * PITCH + THREAD] = is_seen ? sums[q] : MINUS_INFINITY;
    }
}

// Turns the scores into weights. The first threads each have one query's `total`.
INLINE float weigh(float total) {
    barrier();
    if (THREAD < QUERIES) {
        float highest = highests[THREAD];
        for (uint i = 0u; i < THREADS; i++) highest = higher(weights[THREAD * PITCH + i], highest);
        factors[THREAD] = exp_of(highests[THREAD] - highest), highests[THREAD] = highest;
    }
    barrier();
    UNROLL_ON_CARDS for (uint q = 0u; q < QUERIES; q++) weights[q * PITCH + THREAD] =
        exp_of(weights[q * PITCH + THREAD] - highests[q]);
    barrier();
    if (THREAD >= QUERIES) return total;
    total *= factors[THREAD];
    for (uint i = 0u; i < THREADS; i++) total += weights[THREAD * PITCH + i];
    return total;
}

INLINE void attend(Rows rows, uint length) {
    const uint end = min(rows.first + rows.count + rows.ahead, length), own = THREAD / WIDTH * SHARE;
    for (uint i = THREAD; i < QUERIES * DIMENSIONS; i += THREADS) {
        const uint64_t row = x_row(rows.start + rows.first + min(i / DIMENSIONS, rows.count - 1u));
        const uint d = i % DIMENSIONS;
        queries[i] = d < HEAD_DIM ? floored(float_at(row, BLOCK_X * HEAD_DIM + d) * args.number) : 0.0f;
    }
    if (THREAD < QUERIES) highests[THREAD] = float_of(0xff7fffffu);
    float sums[OWN * SHARE], total = 0.0f;
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * SHARE; i++) sums[i] = 0.0f;
    for (uint key = (rows.first - min(rows.first, rows.behind)) / THREADS * THREADS; key < end; key += THREADS) {
        barrier();
        score(rows, key + THREAD, end);
        total = weigh(total);
        UNROLL_ON_CARDS for (uint i = 0u; i < OWN * SHARE; i++) sums[i] = floored(sums[i] * factors[own + i % SHARE]);
        ROLLED for (uint done = 0u; done < min(THREADS, end - key); done += AT_ONCE) {
            UNROLL_ON_CARDS for (uint n = 0u; n < AT_ONCE * OWN; n++) {
                const uint at = done + n / OWN, d = min(n % OWN * WIDTH + THREAD % WIDTH, HEAD_DIM - 1u);
                const float loaded = float_at(side_row(rows.start + min(key + at, end - 1u)), KV_COLUMN + d);
                const float value = key + at < end ? loaded : 0.0f;
                UNROLL_ON_CARDS for (uint q = 0u; q < SHARE; q++) sums[n % OWN * SHARE + q] =
                    fused(value, weights[(own + q) * PITCH + at], sums[n % OWN * SHARE + q]);
            }
        }
    }
    barrier();
    if (THREAD < QUERIES) factors[THREAD] = divide(1.0f, total);
    barrier();
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * SHARE; i++) {
        const uint q = own + i % SHARE, d = i / SHARE * WIDTH + THREAD % WIDTH;
        if (q < rows.count && d < HEAD_DIM)
            set_float(y_row(rows.start + rows.first + q), BLOCK_X * HEAD_DIM + d, floored(sums[i] * factors[q]));
    }
}

KERNEL {
    const uint end = min((BLOCK_Y + 1u) * QUERIES, step_word(KERF_STEP_ROWS));
    Rows rows;
    for (uint row = BLOCK_Y * QUERIES; row < end; row += rows.count) {
        rows.start = row_word(row, KERF_ROW_SPAN_START), rows.first = row - rows.start;
        const uint length = row_word(row, KERF_ROW_SPAN_END) - rows.start;
        rows.count = min(end - row, length - rows.first);
        rows.behind = args.window != 0u ? min(args.window - 1u, length) : length;
        rows.ahead = CAUSAL != 0 ? 0u : rows.behind;
        attend(rows, length);
    }
}
