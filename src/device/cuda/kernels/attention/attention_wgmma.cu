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

// Later rows see more keys. So items are assigned from the last, in passes back and forth over the blocks. A step may
// have a row block for each of a thousand sequences, so a warp counts the items of 32 at a time.
template <class Take> INLINE void run_items(const kerf_cuda_args &args, Take take) {
    const bool has_nan = step_has_nan(args);
    const int lane = threadIdx.x % 32;
    u32 pass = 0, assigned = 0;
    for (int last = step_of(args).row_block_count - 1; last >= 0;) {
        const u32 own = pass * gridDim.x + (pass % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x) - assigned;
        const u32 items = lane <= last ? div_up(queries_of(args, last - lane), QUERIES) * KV_HEADS : 0;
        u32 end = items;
        UNROLL for (int distance = 1; distance < 32; distance *= 2) {
            const u32 earlier = __shfl_up_sync(~0U, end, distance);
            if (lane >= distance) end += earlier;
        }
        const int passed = __popc(__ballot_sync(~0U, end <= own));
        if (passed == 32) {
            assigned += __shfl_sync(~0U, end, 31), last -= 32;
            continue;
        }
        const u32 within = own - __shfl_sync(~0U, end - items, passed);
        take(WorkItem<QUERIES>(args, last - passed, within % KV_HEADS, within / KV_HEADS, has_nan), pass++);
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

// Copies announce their stage as they land, so all the stages can be under way at once. Codes pass through registers.
INLINE void fill(const kerf_cuda_args &args, Stages &stages) {
    const auto go_on = [&] {
        IS_CODED ? arrive(stages.full()) : stages.arrive_after_copies();
        stages.advance();
    };
    run_items(args, [&](const WorkItem<QUERIES> &item, u32) {
        const Cache cache = item.cache(args);
        for (int t = cache.low / TILE; t <= cache.high / TILE; t++) {
            stages.await_empty(), copy<false>(cache, stages.address(), t), go_on();
            stages.await_empty(), copy<true>(cache, stages.address(), t), go_on();
        }
    });
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// wgmma sees what threads have copied only after a fence.
INLINE void await_copied(const Stages &stages) { stages.await_full(), fence_engines(); }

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
    await_copied(stages);
    wgmma_begin(scores.s);
    wgmma<false>(scores.s, queries, keys);
    UNROLL for (int step = 1; step < DIM / 16; step++)
        wgmma(scores.s, queries + step * 256 / 16, keys + (step / 4 * TILE * LINE + step % 4 * 32) / 16);
    wgmma_commit(), wgmma_wait<0>(scores.s);
    stages.release(), stages.advance();
}

// The two groups take turns to make weights, so that the tensor cores work for one while the other does. Barriers 3 and
// 4 are theirs.
struct Turns {
    int group;
    bool are_taken;

    INLINE void await() const {
        if (are_taken) asm volatile("bar.sync %0, %1;" ::"r"(3 + group), "n"(USERS) : "memory");
    }
    INLINE void pass() const {
        if (are_taken) asm volatile("bar.arrive %0, %1;" ::"r"(4 - group), "n"(USERS) : "memory");
    }
};

template <bool TRANSPOSED, class Sums> INLINE void add_step(Sums &sums, const Weights &weights, int step, u64 b) {
    step ? wgmma<true, TRANSPOSED>(sums, weights[step], b) : wgmma<false, TRANSPOSED>(sums, weights[step], b);
}

// The tensor cores take each FEW steps' weights while the next ones are made.
template <class Own>
INLINE void weigh(Own &own, const Scores<TILE> &scores, const float (&most)[2], Stages &stages, Turns turns) {
    turns.await();
    const u64 ones = describe(shared_address(stages.memory) + ONES_AT, 0, 0, false);
    const u64 values = describe(stages.address(), TILE * LINE, 8 * LINE, true);
    Weights weights;
    float sums[1][4], tile[DIMS_AT_ONCE / 8][4];
    const auto add_values = [&](int dims, int step) {
        add_step<true>(tile, weights, step, values + (dims * TILE + step * 16) * LINE / 16);
    };
    await_copied(stages);
    UNROLL for (int first = 0; first < STEPS; first += FEW) {
        UNROLL for (int step = first; step < first + FEW; step++) scores.weigh(weights[step], step, most);
        first ? wgmma_begin() : wgmma_begin(sums, tile);
        UNROLL for (int step = first; step < first + FEW; step++) add_step<false>(sums, weights, step, ones),
            add_values(0, step);
        wgmma_commit();
    }
    turns.pass();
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

// An item may have queries for only one group, as a sequence that decodes beside a prompt has. The groups take such
// items by turns, and the other passes the stages on.
INLINE void attend(const kerf_cuda_args &args, char *memory, Stages &stages, const WorkItem<QUERIES> &item, int warp,
                   u32 pass) {
    const bool is_short = item.count - item.first <= QUERIES / 2;
    if (is_short && pass % 2 != warp / 4) {
        ROLLED for (int i = item.low() / TILE * 2; i < item.high() / TILE * 2 + 2; i++) stages.await_full(),
            stages.release(), stages.advance();
        return;
    }
    Queries q;
    Attending own(q, args.chains[0], item, is_short ? warp % 4 : warp);
    // Queries past the last are zeros, and get weights of zero, which take less of the power that limits the card.
    const bool exists[] = {own.query(0) < item.count, own.query(1) < item.count};
    UNROLL for (int i = 0; i < DIM / 4; i++) q[i / 4][i % 4] = exists[i % 2] ? q[i / 4][i % 4] : 0;
    const u64 queries = store_queries(q, memory, warp, own.lane);
    for (int t = item.low() / TILE; t <= item.high() / TILE; t++) {
        Scores<TILE> scores;
        score(scores, queries, stages);
        scores.scale(args.chains[0].number), own.mask(scores, t);
        float most[2];
        UNROLL for (int side = 0; side < 2; side++) most[side] =
            fmaxf(scores.highest(side), exists[side] ? LOWEST : -LOWEST);
        weigh(own, scores, most, stages, {warp / 4, !is_short});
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
        Turns{1, warp >= 4}.pass();
        run_items(args,
                  [&](const WorkItem<QUERIES> &item, u32 pass) { attend(args, memory, stages, item, warp, pass); });
    }
}
