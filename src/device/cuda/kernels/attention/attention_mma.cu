// A prompt's attention by mma. All the warps copy a tile's values while they score its keys, and then the next keys.
#include "attention_prefill.cuh"

constexpr int TOGETHER = DIM % 64 == 0 && DIM <= 128 ? 4 : PART % 32 == 0 ? 2 : 1;

INLINE void attend(const kerf_cuda_args &args, u32 keys, const WorkItem<THREADS / 32 * 16> &item) {
    if (item.first >= item.count) return;
    const Cache cache = item.cache(args);
    const u32 values = keys + TILE * KEY_LINE;
    const int first_tile = cache.low / TILE, last_tile = cache.high / TILE;
    cache.copy<false>(keys, first_tile), commit_copies();
    Queries q;
    Attending own(q, args.chains[0], item, threadIdx.x / 32);
    for (int t = first_tile; t <= last_tile; t++) {
        await_copies<0>();
        cache.copy<true>(values, t), commit_copies();
        Weights weights;
        float sums[4] = {};
        Scores<TILE> scores(q, keys, args.chains[0].number, own.lane);
        own.mask(scores, t);
        const float most[] = {scores.highest(0), scores.highest(1)};
        UNROLL for (int step = 0; step < TILE / 16; step++) scores.weigh(weights[step], step, most);
        await_copies<0>();
        if (t < last_tile) cache.copy<false>(keys, t + 1), commit_copies();

        sum_weights(sums, weights);
        own.fold(most, sums);
        UNROLL for (int block = 0; block < PART / 16; block += TOGETHER) {
            float tile[TOGETHER][2][4] = {};
            weigh_values(tile, weights, values, block, own.lane);
            UNROLL for (int i = 0; i < TOGETHER * 8; i++)
                own.join(block + i / 8, i / 4 % 2, i % 4, tile[i / 8][i / 4 % 2][i % 4]);
        }
    }
    own.finish(args);
}

// Later rows see more keys, and so start first.
KERNEL(THREADS, 256 / THREADS)(PARAMETER kerf_cuda_args args) {
    extern __shared__ __align__(128) char memory[];
    let_next_launch_start();
    const int count = step_of(args).row_block_count;
    wait_for_inputs(args);
    const bool has_nan = step_has_nan(args);
    for (int i = count - 1 - (int)blockIdx.z; i >= 0; i -= gridDim.z)
        attend(args, shared_address(memory), {args, i, (int)blockIdx.y, (int)(gridDim.x - 1 - blockIdx.x), has_nan});
}
