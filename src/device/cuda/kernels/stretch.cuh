// What the two forms for prompts share. A stretch is some rows of one sequence. Its queries for one KV head are
// numbered by row, then by head, and each warp takes 16 of them through all their tiles.
#pragma once
#include "attention.cuh"

INLINE const u32 *start_of(const kerf_cuda_args &args, int stretch) {
    return at<u32>(args.step) + step_of(args).stretches + stretch;
}

INLINE int queries_of(const kerf_cuda_args &args, int stretch) {
    return (start_of(args, stretch)[1] - start_of(args, stretch)[0]) * GROUP;
}

// A block's turn: QUERIES queries from `first`.
template <int QUERIES> struct Turn {
    int first_row, count, start; // the stretch's first row, its queries, and its first position
    int kv_head, part, first;

    INLINE Turn(const kerf_cuda_args &args, int stretch, int team, int block)
        : first_row(*start_of(args, stretch)), count(queries_of(args, stretch)),
          start(row_of(args, first_row).position), kv_head(team / PARTS), part(team % PARTS), first(block * QUERIES) {}

    INLINE int row(int query) const { return first_row + min(query, count - 1) / GROUP; }
    INLINE int position(int query) const { return start + min(query, count - 1) / GROUP; }
    INLINE int column(int query) const { return (kv_head * GROUP + query % GROUP) * HEAD_DIM; }
    INLINE int low() const { return first_seen(position(first)); }
    INLINE int high() const { return position(first + QUERIES - 1); }
    INLINE Cache cache(const kerf_cuda_args &args) const {
        return Cache(args, row_of(args, first_row), kv_head, part, low(), high());
    }
};

// One warp's queries, which it loads into `q`, and their tiles so far.
template <class Turn> struct Attending {
    const Turn &turn;
    const int first, lane = threadIdx.x % 32;
    Fold folds[2];
    float totals[PART / 16][2][4] = {};

    INLINE int query(int side) const { return first + lane / 4 + 8 * side; }

    INLINE Attending(Queries &q, Chain &chain, const Turn &turn, int warp) : turn(turn), first(turn.first + warp * 16) {
        const auto head = [&](int side) {
            return row_at<float>(chain.in, turn.row(query(side))) + turn.column(query(side));
        };
        load_queries(q, {head(0), head(1)}, lane);
    }

    INLINE void mask(Scores<TILE> &scores, int tile) const {
        if ((tile + 1) * TILE - 1 > turn.position(first) || tile * TILE < first_seen(turn.position(first + 15)))
            scores.mask(tile * TILE, {turn.position(query(0)), turn.position(query(1))}, lane);
    }

    INLINE void fold(const float (&most)[2], const float (&sums)[4]) {
        UNROLL for (int side = 0; side < 2; side++) folds[side].next(most[side], sums[2 * side]);
    }

    // Element [half][i] of a block of the tile's weighted values, after `fold`.
    INLINE void join(int block, int half, int i, float value) {
        totals[block][half][i] = folds[i / 2].join(totals[block][half][i], value);
    }

    INLINE void finish(const kerf_cuda_args &args) const {
        UNROLL for (int side = 0; side < 2; side++) {
            if (query(side) >= turn.count) continue;
            const u32 row = turn.row(query(side)), first_column = turn.column(query(side));
            if (first_column + turn.part == 0) Sink::pad(Sink::row(args, args.chains[0], row), lane % 4, 4);
            const auto column = [&](int i) {
                const int d = turn.part * PART + dimension_of(i / 4, i / 2 % 2, i, lane);
                return HEAD_DIM == PARTS * PART || d < HEAD_DIM ? (int)(first_column % Sink::WIDTH) + d : -1;
            };
            put_outputs<PART / 4>(args, row, column, [&](int i) {
                return folds[side].finish(totals[i / 4][i / 2 % 2][2 * side + i % 2]);
            });
        }
    }
};
