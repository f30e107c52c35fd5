// Attention's arithmetic, which both forms share. Positions are cut into tiles by absolute index. Each tile gives its
// highest score, its sum of weights and its weighted values, from nothing but its own keys, and tiles are folded in
// order. Queries and weights are rounded to the format of keys in shared memory. A warp holds 16 queries.
// Constants: those of cache.cuh, and HEADS, KV_HEADS, WINDOW, BIDIRECTIONAL, SINKS, MIXED_KEYS, EPILOGUE_OP and STORE.
#pragma once
#include "cache.cuh"

using Next = EPILOGUE_OP;
using Store = STORE;
constexpr int GROUP = HEADS / KV_HEADS;
constexpr float LOWEST = -1e30F; // the highest score of a tile that is out of sight

constexpr u32 ONES = KV == bf16 ? 0x3f803f80 : 0x3c003c00;

using Queries = u32[DIM / 16][4];
using Weights = u32[TILE / 16][4];

INLINE int first_seen(int position) { return WINDOW ? max(position - WINDOW + 1, 0) : 0; }

// `image_last` is the `last_seen` of this or an earlier row of the span.
INLINE int last_seen(int position, int image_last) { return BIDIRECTIONAL ? max(position, image_last) : position; }

// The Hadamard transform of each 32 dimensions, to meet keys that are stored so. A lane has x[i] at the dimension
// 8 (i / 2) + 2 (lane % 4) + i % 2.
INLINE void load_mixed_queries(Queries &q, const float *const (&heads)[2], int lane) {
    UNROLL for (int span = 0; span < DIM / 16; span++) {
        const int side = span % 2, first = span - side;
        float x[8];
        UNROLL for (int i = 0; i < 8; i += 2) {
            const float2 pair = *(const float2 *)(heads[side] + first * 16 + i * 4 + lane % 4 * 2);
            x[i] = butterfly(butterfly(pair.x + pair.y, 1), 2), x[i + 1] = butterfly(butterfly(pair.x - pair.y, 1), 2);
        }
        UNROLL for (int distance = 2; distance < 8; distance *= 2) {
            UNROLL for (int i = 0; i < 8; i++) {
                if (i & distance) continue;
                const float low = x[i], high = x[i + distance];
                x[i] = low + high, x[i + distance] = low - high;
            }
        }
        UNROLL for (int i = 0; i < 4; i++) q[first + i / 2][i % 2 * 2 + side] = pack<KV>(x[2 * i], x[2 * i + 1]);
    }
}

INLINE void load_plain_queries(Queries &q, const float *const (&heads)[2], int lane) {
    UNROLL for (int step = 0; step < DIM / 16; step++) {
        UNROLL for (int i = 0; i < 4; i++) {
            const int d = step * 16 + i / 2 * 8 + lane % 4 * 2;
            float2 pair = {};
            if constexpr (HEAD_DIM % 16 == 0)
                pair = *(const float2 *)(heads[i % 2] + d);
            else
                pair = {d < HEAD_DIM ? heads[i % 2][d] : 0, d + 1 < HEAD_DIM ? heads[i % 2][d + 1] : 0};
            q[step][i] = pack<KV>(pair.x, pair.y);
        }
    }
}

// heads[i] is the query that this lane has in row lane / 4 + 8i. One that rounds to an infinity has no finite score,
// and so gives NaN.
INLINE void load_queries(Queries &q, const float *const (&heads)[2], int lane) {
    MIXED_KEYS ? load_mixed_queries(q, heads, lane) : load_plain_queries(q, heads, lane);
}

// The scores, as powers of two, of KEYS keys that lie at `keys`.
template <int KEYS> struct Scores {
    float s[KEYS / 8][4];

    INLINE Scores() {}

    INLINE Scores(const Queries &q, u32 keys, float factor, int lane) : s{} {
        const u32 own = keys + (lane % 8 + lane / 16 * 8) * KEY_LINE + lane / 8 % 2 * 16;
        UNROLL for (int step = 0; step < DIM / 16; step++) {
            UNROLL for (int j = 0; j < KEYS / 16; j++) {
                u32 k[4];
                load_matrices(k, own + j * 16 * KEY_LINE + step * 32);
                mma<KV>(s[2 * j], q[step], k[0], k[1]);
                mma<KV>(s[2 * j + 1], q[step], k[2], k[3]);
            }
        }
        scale(factor);
    }

    INLINE void scale(float factor) { UNROLL for (int i = 0; i < KEYS / 2; i++) s[i / 4][i % 4] *= factor * LOG2_E; }

    // `start` is the first key's position, and positions[i] that of the query in row lane / 4 + 8i. Both also see
    // up to `image_last`.
    INLINE void mask(int start, const int (&positions)[2], int image_last, int lane) {
        UNROLL for (int i = 0; i < KEYS / 2; i++) {
            const int position = positions[i % 4 / 2], last = last_seen(position, image_last);
            const u32 behind = last - (start + i / 4 * 8 + lane % 4 * 2 + i % 2);
            if (behind >= (WINDOW ? WINDOW + last - position : 1U << 31)) s[i / 4][i % 4] = __int_as_float(0xff800000);
        }
    }

    INLINE float highest(int side) const {
        float chains[] = {LOWEST, LOWEST, LOWEST, LOWEST};
        UNROLL for (int j = 0; j < KEYS / 4; j++) chains[j % 4] = fmaxf(chains[j % 4], s[j / 2][2 * side + j % 2]);
        float most = fmaxf(fmaxf(chains[0], chains[1]), fmaxf(chains[2], chains[3]));
        most = fmaxf(most, __shfl_xor_sync(~0U, most, 1));
        return fmaxf(most, __shfl_xor_sync(~0U, most, 2));
    }

    // The weights of keys [16 step, 16 step + 16).
    INLINE void weigh(u32 (&weights)[4], int step, const float (&most)[2]) const {
        UNROLL for (int i = 0; i < 4; i++) {
            const float *pair = &s[2 * step + i / 2][i % 2 * 2];
            weights[i] = pack<KV>(two_to_the(pair[0] - most[i % 2]), two_to_the(pair[1] - most[i % 2]));
        }
    }
};

// Leaves the two rows' sums of weights in sums[0] and sums[2].
INLINE void sum_weights(float (&sums)[4], const Weights &weights) {
    UNROLL for (int step = 0; step < TILE / 16; step++) mma<KV>(sums, weights[step], ONES, ONES);
}

// COUNT blocks of 16 dimensions of the tile's weighted values, from block `first`. Their sums run side by side.
template <int COUNT>
INLINE void weigh_values(float (&out)[COUNT][2][4], const Weights &weights, u32 values, int first, int lane) {
    UNROLL for (int step = 0; step < TILE / 16; step++) {
        UNROLL for (int b = 0; b < COUNT; b++) {
            u32 v[4];
            load_transposed(v, values + (step * 16 + lane % 16) * VALUE_LINE + (first + b) * 32 + lane / 16 * 16);
            mma<KV>(out[b][0], weights[step], v[0], v[1]);
            mma<KV>(out[b][1], weights[step], v[2], v[3]);
        }
    }
}

// One query's tiles so far. A tile that is out of sight changes nothing.
struct Fold {
    float most = LOWEST, sum = 0, kept = 0, added = 0;

    // A head's sink comes before all its tiles.
    INLINE void start(Chain &chain, int head) {
        if constexpr (SINKS) most = at<float>(chain.vectors[0])[head] * LOG2_E, sum = 1;
    }

    INLINE void next(float tile_most, float tile_sum) {
        const float both = fmaxf(most, tile_most);
        kept = two_to_the(most - both), added = two_to_the(tile_most - both), most = both;
        sum = join(sum, tile_sum);
    }

    INLINE float join(float total, float tile) const { return fmaf(tile, added, total * kept); }
    INLINE float finish(float total) const { return total * reciprocal(sum); }
};

// Takes COUNT outputs of one row to the store, but for those whose column is negative. All operands are loaded first.
// The outputs come in pairs of neighbours.
template <int COUNT, class Column, class Value>
INLINE void put_outputs(const kerf_cuda_args &args, u32 row, Column column, Value value) {
    Chain &chain = args.chains[0];
    char *out = Store::row(args, chain, row);
    float operands[COUNT];
    UNROLL for (int i = 0; i < COUNT; i++) operands[i] = column(i) < 0 ? 0 : Next::operand(chain, row, column(i));
    const auto output = [&](int i) { return Next::apply(chain, value(i), operands[i]); };
    UNROLL for (int i = 0; i < COUNT; i += HEAD_DIM % 2 ? 1 : 2) {
        if (column(i) < 0) continue;
        if constexpr (HEAD_DIM % 2)
            Store::put(out, column(i), output(i));
        else
            Store::put_two(out, column(i), output(i), output(i + 1));
    }
}

// The dimension of element [half][i] of a block of weighted values.
INLINE int dimension_of(int block, int half, int i, int lane) { return block * 16 + half * 8 + lane % 4 * 2 + i % 2; }
