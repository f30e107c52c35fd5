// What the two kernels for prompts share. A row block is some rows of one sequence. Its queries for one KV head are
// numbered by row, then by head, and each warp takes 16 of them through all their tiles.
#pragma once
#include "attention.cuh"

INLINE const u32 *start_of(const kerf_cuda_args &args, int row_block) {
    return at<u32>(args.step) + step_of(args).row_blocks + row_block;
}

INLINE int queries_of(const kerf_cuda_args &args, int row_block) {
    return (start_of(args, row_block)[1] - start_of(args, row_block)[0]) * GROUP;
}

// How many of a row block's rows come before the first that has NaN in a cache. Tensor cores multiply a later row's
// value by an earlier query's weight of zero, so that NaN must be kept out of sight: else it would spread to the pages
// of earlier positions, which other sequences may share, and from a rejected draft to the rows that count.
INLINE int rows_before_nan(const kerf_cuda_args &args, int first_row, int rows) {
    int row = 0;
    ROLLED while (row < rows && !__ldcg(&row_of(args, first_row + row).has_nan)) row++;
    return row;
}

// After wait_for_inputs. It passes the L1 cache, which may have the table from before.
INLINE bool step_has_nan(const kerf_cuda_args &args) { return __ldcg(&step_of(args).has_nan); }

// A block's work item: QUERIES queries from `first`.
template <int QUERIES> struct WorkItem {
    int first_row, count, start; // the row block's first row, its queries, and its first position
    int kv_head, part, first;
    int image_last;
    int nan_position; // the first that gives NaN, or any after the row block

    INLINE WorkItem(const kerf_cuda_args &args, int row_block, int team, int block, bool has_nan)
        : first_row(*start_of(args, row_block)), count(queries_of(args, row_block)),
          start(row_of(args, first_row).position), kv_head(team / PARTS), part(team % PARTS), first(block * QUERIES),
          image_last(BIDIRECTIONAL ? row_of(args, first_row).last_seen : 0),
          nan_position(has_nan && last_seen(start, image_last) == start
                           ? start + rows_before_nan(args, first_row, (u32)count / GROUP)
                           : 1 << 30) {}

    // Of one row alone, in a cache with one head.
    INLINE WorkItem(const kerf_cuda_args &args, int row, int block)
        : first_row(row), count(GROUP), start(row_of(args, row).position), kv_head(0), part(0), first(block * QUERIES),
          image_last(0), nan_position(1 << 30) {}

    INLINE int row(int query) const { return first_row + min(query, count - 1) / GROUP; }
    INLINE int position(int query) const { return start + min(query, count - 1) / GROUP; }
    INLINE int column(int query) const { return (kv_head * GROUP + query % GROUP) * HEAD_DIM; }
    INLINE int low() const { return first_seen(position(first)); }
    INLINE int high() const {
        return max(min(last_seen(position(first + QUERIES - 1), image_last), nan_position - 1), low());
    }
    INLINE Cache cache(const kerf_cuda_args &args) const {
        return Cache(args, row_of(args, first_row), kv_head, part, low(), high());
    }
};

// One warp's queries, which it loads into `q`, and their tiles so far.
template <class WorkItem> struct Attending {
    const WorkItem &item;
    const int first, lane = threadIdx.x % 32;
    Fold folds[2];
    float totals[PART / 16][2][4] = {};

    INLINE int query(int side) const { return first + lane / 4 + 8 * side; }

    INLINE Attending(Queries &q, Chain &chain, const WorkItem &item, int warp)
        : item(item), first(item.first + warp * 16) {
        const auto head = [&](int side) {
            return row_at<float>(chain.in, item.row(query(side))) + item.column(query(side));
        };
        load_queries(q, {head(0), head(1)}, lane);
        UNROLL for (int side = 0; side < 2; side++) {
            folds[side].start(chain, item.column(query(side)) / HEAD_DIM);
            if (item.position(query(side)) >= item.nan_position) folds[side].sum = not_a_number();
        }
    }

    INLINE void mask(Scores<TILE> &scores, int tile) const {
        if ((tile + 1) * TILE - 1 > item.position(first) || tile * TILE < first_seen(item.position(first + 15)))
            scores.mask(tile * TILE, {item.position(query(0)), item.position(query(1))}, item.image_last, lane);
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
            if (query(side) >= item.count) continue;
            const u32 row = item.row(query(side)), first_column = item.column(query(side));
            if (first_column + item.part == 0) Store::pad(Store::row(args, args.chains[0], row), lane % 4, 4);
            const auto column = [&](int i) {
                const int d = item.part * PART + dimension_of(i / 4, i / 2 % 2, i, lane);
                return HEAD_DIM == PARTS * PART || d < HEAD_DIM ? (int)(first_column % Store::WIDTH) + d : -1;
            };
            put_outputs<PART / 4>(args, row, column, [&](int i) {
                return folds[side].finish(totals[i / 4][i / 2 % 2][2 * side + i % 2]);
            });
        }
    }
};
