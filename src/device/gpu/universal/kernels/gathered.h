// Attention on a gathered cache. A latent cache's positions are keys of KEY_DIM that start with their value of
// HEAD_DIM. An INDEXED one's have the keys of KV_HEADS heads, then their values. A block takes a team of 32 threads for
// each of some heads of one row. The positions that it sees are dealt to 16 stripes in batches of 32; each stripe is
// folded a batch at a time, and the stripes are joined in order. With several blocks along z, those share the stripes,
// and attention_join.h ends the work. Constants: KEY_DIM, KV_HEADS, INDEXED, and those of cache.h and softmax.h.
#include "softmax.h"

#define HEADS (THREADS / 32u)
#define TEAM (THREAD / 32u)
#define LANE (THREAD % 32u)
#define KEY_SQUARES ((KEY_DIM + 31u) / 32u)
#define KV_HEAD (BLOCK_X * HEADS / (ALL_HEADS / KV_HEADS))
#define OWN ((HEAD_DIM + THREADS - 1u) / THREADS)

SHARED float queries[HEADS * KEY_SQUARES * 32u];
SHARED float scores[THREADS];
SHARED float weights[THREADS];
SHARED float kept[HEADS]; // the factor of what the stripe has summed so far
SHARED Joined joins[HEADS];
SHARED uint64_t keys[32]; // the first square of each key in the batch
SHARED uint slots[32];

#include "keys.h"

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
    for (uint d = LANE; d < KEY_SQUARES * 32u; d += 32u) {
        const uint64_t at = d < HEAD_DIM ? x_row(row) + 4u * (head * HEAD_DIM + d)
                                         : row_at(args.weights[3], args.operand_stride, row) +
                                               4u * (head * (KEY_DIM - HEAD_DIM) + min(d, KEY_DIM - 1u) - HEAD_DIM);
        queries[TEAM * KEY_SQUARES * 32u + d] = d < KEY_DIM ? floored(float_at(at, 0u) * floored(args.number)) : 0.0f;
    }
}

// The position that is seen as number `index`; or all ones, if the selection has failed and names no block.
INLINE uint position_at(uint row, uint position, uint index) {
#if INDEXED
    const uint complete = (position + 1u) / args.unit, listed = min(complete, args.top_k) * args.unit;
    if (index >= listed) return complete * args.unit + index - listed;
    const float block = float_at(row_at(args.weights[3], args.operand_stride, row), index / args.unit);
    return is_finite(block) && block >= 0.0f && block < float(complete) ? uint(block) * args.unit + index % args.unit
                                                                        : ~0u;
#else
    return index;
#endif
}

// Leaves the weights of a batch of `count` positions in `weights`, where `seen` is this lane's. A NaN is never the
// highest score.
INLINE Summary weigh(Summary before, uint row, uint seen, uint count) {
    const uint64_t key = side_row(page_of(row, seen == ~0u ? 0u : seen)) + KV_HEAD * KEY_SQUARES * SQUARE_BYTES;
    const float own = seen == ~0u ? NOT_A_NUMBER : score(key, seen % KERF_GRID_PAGE, TEAM);
    scores[THREAD] = is_nan(own) ? MINUS_INFINITY : own;
    barrier();
    Summary after = before;
    for (uint i = 0u; i < count; i++) after.highest = higher(scores[TEAM * 32u + i], after.highest);
    const float factor = exp_of(before.highest - after.highest);
    weights[THREAD] = exp_of(own - after.highest);
    if (LANE == 0u) kept[TEAM] = factor;
    if (TEAM == 0u) keys[LANE] = key, slots[LANE] = seen % KERF_GRID_PAGE;
    barrier();
    after.total = before.total * factor;
    for (uint i = 0u; i < count; i++) after.total += weights[TEAM * 32u + i];
    return after;
}

INLINE Values fold(Values sums, uint count) {
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) sums.of[i] *= kept[i % HEADS];
    for (uint p = 0u; p < count; p++) {
        const uint64_t first = keys[p] + (INDEXED != 0 ? KV_HEADS * KEY_SQUARES * SQUARE_BYTES : 0u);
        UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) {
            const uint d = min(dimension_of(i), HEAD_DIM - 1u);
            const float value = cached_at(first + d / 32u * SQUARE_BYTES, true, slots[p], d % 32u);
            sums.of[i] = fused(value, weights[i % HEADS * 32u + p], sums.of[i]);
        }
    }
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) sums.of[i] = floored(sums.of[i]);
    return sums;
}

KERNEL {
    const uint row = BLOCK_Y;
    if (row >= step_word(KERF_STEP_ROWS)) return;
    const uint position = row_word(row, KERF_ROW_POSITION), stripes = partials_seen(row), seen = count_seen(position);
    const bool is_shared = BLOCKS_Z > 1u && partials_pay();
    if (BLOCK_Z >= (is_shared ? stripes : 1u)) return;
    Values joined;
    UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) joined.of[i] = 0.0f;
    await_inputs();
    load_queries(row);
    barrier();
    for (uint stripe = BLOCK_Z; stripe < stripes; stripe += is_shared ? BLOCKS_Z : 1u) {
        Values sums;
        UNROLL_ON_CARDS for (uint i = 0u; i < OWN * HEADS; i++) sums.of[i] = 0.0f;
        Summary summary;
        summary.highest = MINUS_INFINITY, summary.total = 0.0f;
        for (uint start = 32u * stripe; start < seen; start += 32u * GATHERED_STRIPES) {
            const uint count = min(32u, seen - start);
            summary = weigh(summary, row, position_at(row, position, start + min(LANE, count - 1u)), count);
            sums = fold(sums, count);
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
