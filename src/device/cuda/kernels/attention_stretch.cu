// Attention for a stretch of one sequence's rows. Its queries for one KV head are numbered by row, then by head, and
// each warp takes 16 of them through all their tiles.
#include "attention.cuh"

constexpr int QUERIES = THREADS / 32 * 16, TOGETHER = DIM % 64 == 0 && DIM <= 128 ? 4 : PART % 32 == 0 ? 2 : 1;

INLINE void attend(const kerf_cuda_args &args, u32 keys, int first_row, int rows) {
    Chain &chain = args.chains[0];
    const int lane = threadIdx.x % 32, kv_head = blockIdx.y / PARTS, part = blockIdx.y % PARTS, count = rows * GROUP;
    const int block_first = (gridDim.x - 1 - blockIdx.x) * QUERIES, first = block_first + threadIdx.x / 32 * 16;
    if (block_first >= count) return;
    const int start = row_of(args, first_row).position;
    const auto position_of = [&](int query) { return start + min(query, count - 1) / GROUP; };
    const auto column_of = [&](int query) { return (kv_head * GROUP + query % GROUP) * HEAD_DIM; };
    const Cache cache(args, row_of(args, first_row), kv_head, part, first_seen(position_of(block_first)),
                      position_of(block_first + QUERIES - 1));
    const u32 values = keys + TILE * KEY_LINE;
    const int first_tile = cache.low / TILE, last_tile = cache.high / TILE;
    cache.copy<false>(keys, first_tile), commit_copies();

    const int queries[] = {first + lane / 4, first + lane / 4 + 8};
    const int positions[] = {position_of(queries[0]), position_of(queries[1])};
    Queries q;
    load_queries(q,
                 {row_at<float>(chain.in, first_row + positions[0] - start) + column_of(queries[0]),
                  row_at<float>(chain.in, first_row + positions[1] - start) + column_of(queries[1])},
                 lane);
    Fold folds[2];
    float totals[PART / 16][2][4] = {};
    for (int t = first_tile; t <= last_tile; t++) {
        await_copies<0>();
        cache.copy<true>(values, t), commit_copies();
        Weights weights;
        Scores<TILE> scores(q, keys, chain.number, lane);
        if ((t + 1) * TILE - 1 > position_of(first) || t * TILE < first_seen(position_of(first + 15)))
            scores.mask(t * TILE, positions, lane);
        const float most[] = {scores.highest(0), scores.highest(1)};
        UNROLL for (int step = 0; step < TILE / 16; step++) scores.weigh(weights[step], step, most);
        await_copies<0>();
        if (t < last_tile) cache.copy<false>(keys, t + 1), commit_copies();

        float sums[4] = {};
        sum_weights(sums, weights);
        UNROLL for (int side = 0; side < 2; side++) folds[side].next(most[side], sums[2 * side]);
        UNROLL for (int block = 0; block < PART / 16; block += TOGETHER) {
            float tile[TOGETHER][2][4] = {};
            weigh_values(tile, weights, values, block, lane);
            UNROLL for (int i = 0; i < TOGETHER * 8; i++) {
                float &total = totals[block + i / 8][i / 4 % 2][i % 4];
                total = folds[i % 4 / 2].join(total, tile[i / 8][i / 4 % 2][i % 4]);
            }
        }
    }

    UNROLL for (int side = 0; side < 2; side++) {
        if (queries[side] >= count) continue;
        const u32 row = first_row + queries[side] / GROUP, first_column = column_of(queries[side]);
        if (first_column + part == 0) Sink::pad(Sink::row(args, chain, row), lane % 4, 4);
        const auto column = [&](int i) {
            const int d = part * PART + dimension_of(i / 4, i / 2 % 2, i, lane);
            return HEAD_DIM == PARTS * PART || d < HEAD_DIM ? (int)(first_column % Sink::WIDTH) + d : -1;
        };
        put_outputs<PART / 4>(args, row, column,
                              [&](int i) { return folds[side].finish(totals[i / 4][i / 2 % 2][2 * side + i % 2]); });
    }
}

// Later rows see more keys, and so start first.
KERNEL(THREADS, 256 / THREADS)(PARAMETER kerf_cuda_args args) {
    extern __shared__ __align__(128) char memory[];
    let_next_launch_start();
    const u32 *starts = at<u32>(args.step) + step_of(args).stretches;
    const int count = step_of(args).stretch_count;
    wait_for_inputs(args);
    for (int i = count - 1 - (int)blockIdx.z; i >= 0; i -= gridDim.z)
        attend(args, shared_address(memory), starts[i], starts[i + 1] - starts[i]);
}
