// A prompt's attention by wgmma, for heads of 64, 128 or 256. The first four warps fill stages with a tile's keys and
// then its values. Two more groups of four use them, each with 64 queries.
// Constants: those of attention.cuh, stages.cuh and wgmma.cuh.
#include "attention_prefill.cuh"
#include "stages.cuh"
#include "wgmma.cuh"

constexpr int USERS = 2 * THREADS, QUERIES = USERS / 32 * 16, LINE = 128, STEPS = TILE / 16;
// After the stages and their barriers lie an 8 x 8 matrix of ones, and the queries in panels of 8.
constexpr int ONES_AT = STAGES * STAGE_BYTES + 128, QUERIES_AT = ONES_AT + 128, PANEL_BYTES = PANEL * DIM * 2;
// Values are weighed DIMS_AT_ONCE dimensions at a time, as the registers allow.
constexpr int DIMS_AT_ONCE = DIM == 128 ? 128 : 64, FEW = 2;

// Later rows see more keys. So items are assigned from the last, in passes back and forth over the blocks.
template <class Take> INLINE void run_items(const kerf_cuda_args &args, Take take) {
    const bool has_nan = step_has_nan(args);
    u32 pass = 0, own = blockIdx.x, assigned = 0;
    for (int row_block = step_of(args).row_block_count - 1; row_block >= 0; row_block--) {
        const u32 items = div_up(queries_of(args, row_block), QUERIES) * KV_HEADS;
        for (; own - assigned < items; own = pass * gridDim.x + (pass % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x))
            take(WorkItem<QUERIES>(args, row_block, (own - assigned) % KV_HEADS, (own - assigned) / KV_HEADS, has_nan)),
                pass++;
        assigned += items;
    }
}

// Most tiles are wholly in sight, and need far fewer instructions than Cache::copy takes from the warps that multiply.
template <bool VALUES> INLINE void copy(const Cache &cache, u32 to, int tile) {
    constexpr int PIECES = DIM / 8, ABREAST = THREADS / PIECES;
    const bool is_whole = tile * TILE >= cache.low && (tile + 1) * TILE - 1 <= cache.high;
    if (!is_whole || IS_CODED) return cache.copy<VALUES>(to, tile);
    u64 pages[TILE / PAGE];
    UNROLL for (int p = 0; p < TILE / PAGE; p++) pages[p] =
        cache.page_at(tile * (TILE / PAGE) + p, VALUES) + threadIdx.x * 16;
    UNROLL for (int line = 0; line < TILE; line += ABREAST)
        copy_16(to + piece_offset<VALUES>(line % 8 + threadIdx.x / PIECES, threadIdx.x % PIECES) + line / 8 * 8 * LINE,
                pages[line / PAGE] + line % PAGE * POSITION);
}

// A stage is announced when the next one's copies are under way.
INLINE void fill(const kerf_cuda_args &args, Stages &stages) {
    u32 pending = 0;
    const auto announce = [&] {
        if (pending) fence_engines(), arrive(pending);
    };
    const auto go_on = [&] {
        commit_copies(), await_own_copies<1>(), announce();
        pending = stages.full(), stages.advance();
    };
    run_items(args, [&](const WorkItem<QUERIES> &item) {
        const Cache cache = item.cache(args);
        for (int t = cache.low / TILE; t <= cache.high / TILE; t++) {
            stages.await_empty(), copy<false>(cache, stages.address(), t), go_on();
            stages.await_empty(), copy<true>(cache, stages.address(), t), go_on();
        }
    });
    await_own_copies<0>(), announce();
}

// Returns where the group's queries lie.
INLINE u64 store_queries(const Queries &q, char *memory, int warp, int lane) {
    u32 *panels = (u32 *)(memory + QUERIES_AT + 2 * warp * PANEL_BYTES) + lane;
    UNROLL for (int i = 0; i < DIM / 4; i++) panels[i % 2 * (PANEL_BYTES / 4) + i / 2 * 32] = q[i / 4][i % 4];
    fence_engines();
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warp / 4), "n"(THREADS) : "memory");
    return describe(shared_address(memory) + QUERIES_AT + warp / 4 * 8 * PANEL_BYTES, 128, PANEL_BYTES, false);
}

INLINE void score(Scores<TILE> &scores, u64 queries, Stages &stages) {
    const u64 keys = describe(stages.address(), 16, 8 * LINE, true);
    stages.await_full();
    wgmma_begin(scores.s);
    wgmma<false>(scores.s, queries, keys);
    UNROLL for (int step = 1; step < DIM / 16; step++)
        wgmma(scores.s, queries + step * 256 / 16, keys + (step / 4 * TILE * LINE + step % 4 * 32) / 16);
    wgmma_commit(), wgmma_wait<0>(scores.s);
    stages.release(), stages.advance();
}

template <bool TRANSPOSED, class Sums> INLINE void add_step(Sums &sums, const Weights &weights, int step, u64 b) {
    step ? wgmma<true, TRANSPOSED>(sums, weights[step], b) : wgmma<false, TRANSPOSED>(sums, weights[step], b);
}

// The tensor cores take each FEW steps' weights while the next ones are made.
template <class Own> INLINE void weigh(Own &own, const Scores<TILE> &scores, const float (&most)[2], Stages &stages) {
    const u64 ones = describe(shared_address(stages.memory) + ONES_AT, 0, 0, false);
    const u64 values = describe(stages.address(), TILE * LINE, 8 * LINE, true);
    Weights weights;
    float sums[1][4], tile[DIMS_AT_ONCE / 8][4];
    const auto add_values = [&](int dims, int step) {
        add_step<true>(tile, weights, step, values + (dims * TILE + step * 16) * LINE / 16);
    };
    stages.await_full();
    UNROLL for (int first = 0; first < STEPS; first += FEW) {
        UNROLL for (int step = first; step < first + FEW; step++) scores.weigh(weights[step], step, most);
        first ? wgmma_begin() : wgmma_begin(sums, tile);
        UNROLL for (int step = first; step < first + FEW; step++) add_step<false>(sums, weights, step, ones),
            add_values(0, step);
        wgmma_commit();
    }
    UNROLL for (int dims = 0; dims < DIM / DIMS_AT_ONCE; dims++) {
        if (dims > 0) {
            wgmma_begin(tile);
            UNROLL for (int step = 0; step < STEPS; step++) add_values(dims, step);
            wgmma_commit();
        }
        wgmma_wait<0>(sums, tile);
        if (dims == 0) own.fold(most, sums[0]);
        if (dims + 1 == DIM / DIMS_AT_ONCE) stages.release(), stages.advance();
        UNROLL for (int i = 0; i < DIMS_AT_ONCE / 2; i++)
            own.join(dims * DIMS_AT_ONCE / 16 + i / 8, i / 4 % 2, i % 4, tile[i / 4][i % 4]);
    }
}

INLINE void attend(const kerf_cuda_args &args, char *memory, Stages &stages, const WorkItem<QUERIES> &item, int warp) {
    Queries q;
    Attending own(q, args.chains[0], item, warp);
    const u64 queries = store_queries(q, memory, warp, own.lane);
    for (int t = item.low() / TILE; t <= item.high() / TILE; t++) {
        Scores<TILE> scores;
        score(scores, queries, stages);
        scores.scale(args.chains[0].number), own.mask(scores, t);
        const float most[] = {scores.highest(0), scores.highest(1)};
        weigh(own, scores, most, stages);
    }
    own.finish(args);
}

KERNEL(THREADS + USERS, 1)(PARAMETER kerf_cuda_args args) {
    extern __shared__ __align__(1024) char memory[];
    let_next_launch_start();
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0) - THREADS / 32;
    if (threadIdx.x < 32) ((u32 *)(memory + ONES_AT))[threadIdx.x] = ONES;
    Stages stages = {memory};
    stages.start(THREADS, USERS);
    wait_for_inputs(args);
    if (warp < 0) {
        lower_registers<IS_CODED ? 56 : 40>();
        fill(args, stages);
    } else {
        raise_registers<IS_CODED ? 224 : 232>();
        run_items(args, [&](const WorkItem<QUERIES> &item) { attend(args, memory, stages, item, warp); });
    }
}
