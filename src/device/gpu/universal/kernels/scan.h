// The gated delta rule and the selective scan, a row at a time in prompts too. A block has THREADS columns of one
// head's state, and a thread keeps one of them in registers for a whole span. The block prepares BATCH rows' updates at
// once, in shared memory. Its part of a slot is its state as [key][column], and then the updates that wait, without
// their queries. Constants: KEY_HEADS, VALUE_HEADS, KEY_DIM, VALUE_DIM, TILED, SELECTIVE and BATCH, which is at least
// KERF_GRID_CARRY.
#define STRIPE_SETS (2u * BATCH)
#include "step.h"

#include "stripes.h"

#define DECAY 0u
#define STRENGTH 1u
#define KEY 2u
#define VALUE (KEY + KEY_DIM)
#define QUERY (VALUE + THREADS)
#define UPDATE (QUERY + KEY_DIM)
#define STATE_FLOATS (KEY_DIM * THREADS)
#define HEAD_BLOCKS ((VALUE_DIM + THREADS - 1u) / THREADS)
#define HEAD (BLOCK_X / HEAD_BLOCKS)
#define COLUMN (BLOCK_X % HEAD_BLOCKS * THREADS + THREAD)
#define KEY_HEAD (TILED != 0 ? HEAD % KEY_HEADS : HEAD / (VALUE_HEADS / KEY_HEADS))
#define ALL_KEYS (KEY_HEADS * KEY_DIM)

// Where the parts of an input row start.
#define FIRST_VALUE (SELECTIVE != 0 ? 0u : 2u * ALL_KEYS)
#define FIRST_KEY (SELECTIVE != 0 ? VALUE_HEADS * VALUE_DIM : ALL_KEYS)
#define FIRST_QUERY (SELECTIVE != 0 ? FIRST_KEY + ALL_KEYS : 0u)

SHARED float updates[BATCH * UPDATE];
SHARED float factors[STRIPE_SETS];

INLINE uint64_t part_of(uint slot) { return side_row(slot) + 4u * BLOCK_X * (STATE_FLOATS + KERF_GRID_CARRY * QUERY); }

// Even sets are keys, and odd ones queries.
INLINE uint vector_at(uint set) { return set / 2u * UPDATE + (set % 2u == 0u ? KEY : QUERY); }

INLINE void normalize_vectors(uint count) {
    for (uint i = THREAD; i < 2u * count * STRIPES; i += THREADS) {
        float sum = 0.0f;
        for (uint k = i % STRIPES; k < KEY_DIM; k += STRIPES) {
            const float v = updates[vector_at(i / STRIPES) + k];
            sum = fused(v, v, sum);
        }
        stripes[i] = sum;
    }
    barrier();
    if (THREAD < 2u * count) {
        const float divisor = THREAD % 2u == 0u ? 1.0f : square_root(float(KEY_DIM));
        factors[THREAD] = divide(1.0f, square_root(join_stripes(THREAD) + args.number) * divisor);
    }
    barrier();
    for (uint i = THREAD; i < 2u * count * KEY_DIM; i += THREADS) {
        const uint at = vector_at(i / KEY_DIM) + i % KEY_DIM;
        updates[at] = floored(updates[at] * factors[i / KEY_DIM]);
    }
    barrier();
}

INLINE void prepare(uint first_row, uint count) {
    for (uint i = THREAD; i < 2u * count * KEY_DIM; i += THREADS) {
        const uint set = i / KEY_DIM, k = i % KEY_DIM, first = set % 2u == 0u ? FIRST_KEY : FIRST_QUERY;
        updates[vector_at(set) + k] = float_at(x_row(first_row + set / 2u), first + KEY_HEAD * KEY_DIM + k);
    }
    for (uint t = 0u; t < count; t++)
        updates[t * UPDATE + VALUE + THREAD] =
            float_at(x_row(first_row + t), FIRST_VALUE + HEAD * VALUE_DIM + min(COLUMN, VALUE_DIM - 1u));
    if (THREAD < count) {
        const float time = softplus(float_at(operand_row(first_row + THREAD), HEAD) + float_at(args.weights[1], HEAD));
#if SELECTIVE
        const float strength = floored(time), elapsed = strength;
#else
        const float b = float_at(row_at(args.weights[3], args.operand_stride, first_row + THREAD), HEAD);
        const float strength = floored(times_sigmoid(1.0f, b)), elapsed = time;
#endif
        updates[THREAD * UPDATE + DECAY] = exp_of(floored(float_at(args.weights[0], HEAD)) * elapsed);
        updates[THREAD * UPDATE + STRENGTH] = strength;
    }
    barrier();
    if (SELECTIVE == 0) normalize_vectors(count);
}

// The first batch is the rows that wait in the source, if any do. They are all read before the target is written.
INLINE void scan(Span span) {
    float state[KEY_DIM];
    UNROLL_ON_CARDS for (uint k = 0u; k < KEY_DIM; k++) state[k] =
        span.position > 0u ? float_at(part_of(span.source), k * THREADS + THREAD) : 0.0f;
    bool replays = span.replay > 0u;
    uint first = 0u;
    while (first < span.rows) {
        const uint count = replays ? span.replay : min(BATCH, span.rows - first);
        for (uint i = THREAD; replays && i < count * QUERY; i += THREADS)
            updates[i / QUERY * UPDATE + i % QUERY] = float_at(part_of(span.source), STATE_FLOATS + i);
        prepare(span.first_row + first, replays ? 0u : count);
        for (uint t = 0u; t < count; t++) {
            const uint at = t * UPDATE, r = first + t;
            const float decay = updates[at + DECAY], value = updates[at + VALUE + THREAD];
            float recalled = 0.0f, y = 0.0f;
            UNROLL_ON_CARDS for (uint k = 0u; k < (SELECTIVE != 0 ? 0u : KEY_DIM); k++) recalled =
                fused(state[k], updates[at + KEY + k], recalled);
            const float change =
                floored((SELECTIVE != 0 ? value : fused(recalled, -decay, value)) * updates[at + STRENGTH]);
            UNROLL_ON_CARDS for (uint k = 0u; k < KEY_DIM; k++) {
                state[k] = floored(fused(state[k], decay, updates[at + KEY + k] * change));
                y = fused(state[k], updates[at + QUERY + k], y);
            }
            if (replays) continue;
            if (SELECTIVE != 0) y = fused(floored(float_at(args.weights[2], HEAD)), value, y);
            if (COLUMN < VALUE_DIM) set_float(y_row(span.first_row + r), HEAD * VALUE_DIM + COLUMN, floored(y));
            if (is_kept(span, r)) {
                const uint64_t part = part_of(keeper_of(span, r));
                UNROLL_ON_CARDS for (uint k = 0u; k < KEY_DIM; k++) set_float(part, k * THREADS + THREAD, state[k]);
            }
            for (uint i = THREAD; r >= span.settled && i < QUERY; i += THREADS)
                set_float(part_of(span.target), STATE_FLOATS + (r - 1u) * QUERY + i, updates[at + i]);
        }
        barrier();
        first += replays ? 0u : count;
        replays = false;
    }
}

KERNEL {
    for (uint s = BLOCK_Y; s < step_word(KERF_STEP_SPAN_COUNT); s += BLOCKS_Y) scan(span_of(s));
}
