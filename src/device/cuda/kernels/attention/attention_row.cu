// Attention for one row at a time. A block's queries are up to 16 heads that share keys. Its four warps share a tile's
// keys, and then its dimensions. Blocks may share the tiles, as mailbox.cuh and partials.cuh have it. If BLOCK is not
// 0, a row sees only what an index selected.
#include "mailbox.cuh"
#include "partials.cuh"
#if BLOCK
#include "selected.cuh"
#endif
#ifdef KEY_LINK
#include "heads.cuh"
#endif

constexpr int WARPS = THREADS / 32, KEYS = TILE / WARPS, BLOCKS = div_up(PART / 16, WARPS);
constexpr int TEAMS = div_up(GROUP, 16), SIDES = GROUP > 8 ? 2 : 1; // a side is eight of a warp's queries
constexpr int POSTED_TILES = 9;

// Every warp ends with the weights of the whole tile. The keys are free once `keys_done` is called.
template <class Done>
INLINE void weigh_tile(Weights &weights, float (&most)[2], const Scores<KEYS> &scores, Done keys_done) {
    __shared__ float highest[16][WARPS];
    __shared__ uint4 all[TILE / 16][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    UNROLL for (int side = 0; side < SIDES; side++) {
        const float own = scores.highest(side);
        if (lane % 4 == 0) highest[lane / 4 + 8 * side][warp] = own;
    }
    __syncthreads();
    keys_done();
    UNROLL for (int i = 0; i < SIDES * WARPS; i++) most[i % SIDES] =
        fmaxf(most[i % SIDES], highest[lane / 4 + i % SIDES * 8][i / SIDES]);
    UNROLL for (int step = 0; step < KEYS / 16; step++) {
        u32 own[4];
        scores.weigh(own, step, most);
        all[warp * (KEYS / 16) + step][lane] = {own[0], own[SIDES - 1], own[2], own[SIDES + 1]};
    }
    await_copies<1>();
    UNROLL for (int step = 0; step < TILE / 16; step++) * (uint4 *)weights[step] = all[step][lane];
}

KERNEL(THREADS, 2)(PARAMETER kerf_cuda_args args) {
    extern __shared__ __align__(128) char memory[];
    let_next_launch_start();
    Chain &chain = args.chains[0];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, share = blockIdx.x, row = blockIdx.z;
    if (row >= step_of(args).rows) return;
    const kerf_cuda_row &own = row_of(args, row);
#if BLOCK
    using Cache = SelectedCache;
    const int position = last_selected(own.position);
#else
    const int position = own.position;
#endif
    const int last = last_seen(position, own.last_seen), fresh = own.span_position;
    const int part = blockIdx.y % PARTS, team = blockIdx.y / PARTS, kv_head = team / TEAMS;
    const int first_tile = first_seen(position) / TILE, tiles = last / TILE - first_tile + 1;
    const int first_head = kv_head * GROUP + team % TEAMS * 16, heads = min(16, (kv_head + 1) * GROUP - first_head);
    const Sharing sharing(args, row, first_head, heads, part, tiles);
    const int shares = sharing.shares;
    if (share >= shares) return;
    const bool posts = shares > 1 && shares == tiles && tiles <= POSTED_TILES && args.mailboxes;
    const bool leaves_partials = shares > 1 && !posts;
    const Mailbox<SIDES, BLOCKS> mailbox(args);

    const Cache cache(args, own, kv_head, part, first_seen(position), last);
    const u32 keys = shared_address(memory), values = keys + TILE * KEY_LINE;
    cache.copy<false>(keys, first_tile + share, fresh);
    cache.copy<true>(values, first_tile + share, fresh);
    // If the blocks do not go round, the last warps redo some, and own none of those: their dimension is -1.
    const int first_block = min(warp * BLOCKS, PART / 16 - BLOCKS);
    const auto dimension = [&](int i) {
        const int block = first_block + i / 8;
        return PART / 16 % WARPS && block < warp * BLOCKS ? -1 : dimension_of(block, i / 4 % 2, i, lane);
    };
    const auto query_at = [&](int side) { return min(lane / 4 + 8 * side, heads - 1); };
    const auto head_of = [&](int i) { // or -1 for an output that the thread does not own
        const int side = i % 4 / 2, head = lane / 4 + 8 * side;
        return side < SIDES && head < heads && dimension(i) >= 0 ? head : -1;
    };

    // Code that runs once is mostly a wait for its own instructions. So if REHEARSES, a block with one tile first runs
    // it while the launch before still does: it works on whatever its inputs hold, and stores nothing.
    ROLLED for (int pass = REHEARSES && shares == tiles ? 0 : 1; pass < 2; pass++) {
        const bool is_real = pass > 0;
        Fold folds[2];
        UNROLL for (int side = 0; side < SIDES; side++) folds[side].start(chain, first_head + query_at(side));
#ifdef KEY_LINK
        static_assert(!REHEARSES);
        const float *in = make_heads(args, cache, keys, values, first_tile + share, row, first_head, kv_head,
                                     (tiles - 1) % shares == share);
#else
        const float *in = row_at<float>(chain.in, row) + first_head * HEAD_DIM;
        if (is_real) wait_for_inputs(args);
        cache.copy_fresh(keys, values, first_tile + share, fresh);
#endif
        commit_copies(), commit_copies(); // the loop expects a batch of keys and one of values

        Queries q;
        load_queries(q, {in + query_at(0) * HEAD_DIM, in + query_at(SIDES - 1) * HEAD_DIM}, lane);
#if BLOCK
        const float factor = chain.number + cache.spoil();
#else
        const float factor = chain.number;
#endif
        float totals[BLOCKS * 8] = {};
        const auto take = [&](int t, int place) {
            const auto copy_next = [&](u32 to, bool is_values) {
                const int next = first_tile + t + shares;
                if (t + shares < tiles) is_values ? cache.copy<true>(to, next) : cache.copy<false>(to, next);
                commit_copies();
            };
            await_copies<1>();
            Scores<KEYS> scores(q, keys + warp * KEYS * KEY_LINE, factor, lane);
            scores.mask((first_tile + t) * TILE + warp * KEYS, {position, position}, last, lane);
            alignas(16) Weights weights;
            float most[2] = {LOWEST, LOWEST}, sums[4] = {};
            weigh_tile(weights, most, scores, [&] { copy_next(keys, false); });
            sum_weights(sums, weights);
            float tile[BLOCKS][2][4] = {};
            weigh_values(tile, weights, values, first_block, lane);
            if (is_real && posts && lane / 4 < heads)
                t + 1 < tiles ? mailbox.post(t, most, sums, tile) : mailbox.collect(folds, totals, t);
            UNROLL for (int side = 0; side < SIDES; side++) folds[side].next(most[side], sums[2 * side]);
            const auto value = [&](int i) { return tile[i / 8][i / 4 % 2][i % 4]; };
            UNROLL for (int i = 0; i < BLOCKS * 8; i++) totals[i] = folds[i % 4 / 2].join(totals[i], value(i));
            if (is_real && leaves_partials) {
                UNROLL for (int side = 0; side < SIDES; side++) {
                    if (warp == 0 && lane % 4 == 0 && lane / 4 + 8 * side < heads)
                        *(float2 *)sharing.partial(lane / 4 + 8 * side, place) = {most[side], sums[2 * side]};
                }
                UNROLL for (int i = 0; i < BLOCKS * 8; i++) {
                    if (head_of(i) >= 0)
                        sharing.partial(head_of(i), place)[KERF_CUDA_PARTIAL_HEAD + dimension(i)] = value(i);
                }
            }
            if (t + shares >= tiles) return;
            __syncthreads();
            copy_next(values, true);
        };
        if (is_real && share == 0 && blockIdx.y == 0) Store::pad(Store::row(args, chain, row), threadIdx.x, THREADS);
        for (int start = 0; start < tiles; start += sharing.wave) {
            for (int t = start + share; t < min(start + sharing.wave, tiles); t += shares) take(t, t - start);
            if (is_real && leaves_partials) sharing.join(start);
        }
        if (is_real && !leaves_partials && share == shares - 1) {
            const auto column = [&](int i) {
                const int d = part * PART + dimension(i);
                return head_of(i) >= 0 && d < HEAD_DIM ? (first_head + head_of(i)) * HEAD_DIM + d : -1;
            };
            put_outputs<BLOCKS * 8>(args, row, column, [&](int i) { return folds[i % 4 / 2].finish(totals[i]); });
        }
        if (!is_real) __syncthreads();
    }
}
