// The chosen experts' matmuls, summed as in matmul.cu. A block's work item is WARPS tiles of one expert times a bin
// of choices. After the WARPS warps that multiply, one fetches weights, and GATHERERS fetch the choices' inputs.
// With TOKENS of 1 each choice is its own bin, and nothing is sorted.
// Constants: those of expert_tile.cuh; EXPERTS, TOP_K, and one expert's COLUMNS; INPUT_EACH, if a row has an input for
// each choice; FIRST_BIAS and SECOND_BIAS.
#include "expert_tile.cuh"

constexpr int THREADS = (WARPS + 1 + GATHERERS) * 32;
#ifdef BY_HEAD
#include "head_grouping.cuh"
#else
#include "grouping.cuh"
#endif

constexpr u32 BLOCKS = div_up(PANELS, GATED ? WARPS : 2 * WARPS);

// WARPS tiles from `tile`, and `count` choices from `start` in the order.
struct WorkItem {
    u32 expert, tile, start, count;
    bool is_alone; // no other work item reads these weights
};

// Neighbouring blocks take the same weights for different bins, so that memory delivers them once.
INLINE WorkItem item_of(u32 index, const Group &group, u32 bins) {
    const u32 own = div_up(group.count, TOKENS), within = index - group.first_bin * BLOCKS;
    const u32 done = within % own * TOKENS;
    return {group.expert, within / own * WARPS, group.start + done, min(group.count - done, (u32)TOKENS),
            TOKENS == 1 ? bins == TOP_K : own == 1};
}

// The next work item's group is loaded during this one.
template <class Take> INLINE void run_items(const Grouping &grouping, u32 bins, Take take) {
    Group group;
    grouping.load(group, min(blockIdx.x / BLOCKS, bins - 1));
    for (u32 i = blockIdx.x; i < bins * BLOCKS; i += gridDim.x) {
        const WorkItem item = item_of(i, group, bins);
        grouping.load(group, min((i + gridDim.x) / BLOCKS, bins - 1));
        take(item);
    }
}

INLINE void fetch_weights(Ring &ring, Chain &chain, WorkItem item) {
    const u32 expert = TOKENS == 1 ? expert_of(chain, item.start) : item.expert;
    Panels panels;
    UNROLL for (int i = 0; i < 2 * WARPS; i++) {
        const u64 panel = expert * PANELS + min(Tile::panel(item.tile + i / 2, i % 2), PANELS - 1);
        panels[i] = chain.matrices[GATED ? i % 2 : 0] + panel * side_bytes<Tile>(i % 2, UNITS);
    }
    ROLLED for (u32 i = 0; i < FILLS; i++, ring.advance()) {
        ring.await_empty(), ring.fill_panels<Tile>(panels, i, item.is_alone);
        if constexpr (!HOPPER) ring.arrive_after_copies();
    }
}

// Which of the step's inputs a choice takes.
INLINE u32 input_of(u32 choice) { return INPUT_EACH ? choice : choice / TOP_K; }

// Eight lanes copy a line. What follows an input in its row is another's, so columns past its end are made zeros.
INLINE void fetch_inputs(Ring &ring, const kerf_cuda_args &args, const Grouping &grouping, WorkItem item) {
    Chain &chain = args.chains[0];
    constexpr int ABREAST = 4 * GATHERERS, EACH = div_up(TOKENS, ABREAST);
    const u32 piece = threadIdx.x % 8, first = (threadIdx.x - (WARPS + 1) * 32) / 8;
    u64 inputs[EACH];
    UNROLL for (int j = 0; j < EACH; j++) {
        const u32 choice = grouping.choice(item.start + min(first + j * ABREAST, item.count - 1));
        inputs[j] =
            chain.in.address + choice / TOP_K * chain.in.stride + (INPUT_EACH ? choice % TOP_K * COLUMNS * 2 : 0);
        if constexpr (E4M3) inputs[j] = args.codes + (u64)input_of(choice) * COLUMNS;
    }
#if SCALE_BYTES
    u64 scales[div_up(TOKENS, 32 * GATHERERS)];
    const auto token = [&](int j) { return j * 32 * GATHERERS + first * 8 + piece; };
    UNROLL for (u32 j = 0; j < sizeof scales / sizeof *scales; j++) scales[j] =
        scale_address(args, input_of(grouping.choice(item.start + min(token(j), item.count - 1))), 0);
#endif
    ROLLED for (u32 i = 0; i < FILLS; i++, ring.advance()) {
        ring.await_empty();
        UNROLL for (int unit = 0; unit < STAGE_UNITS; unit++) {
#if SCALE_BYTES
            UNROLL for (u32 j = 0; j < sizeof scales / sizeof *scales; j++) if (token(j) < item.count)
                copy_scale(ring, unit, token(j), scales[j], i * STAGE_UNITS + unit);
#endif
            const u32 column = (i * STAGE_UNITS + unit) * UNIT + piece * 8;
            const bool exists = COLUMNS % UNIT == 0 || column < COLUMNS;
            UNROLL for (int j = 0; j < EACH; j++) if (first + j * ABREAST < item.count)
                copy_16(ring.address() + piece_offset(unit, first + j * ABREAST, piece),
                        inputs[j] + (exists ? column * 2 : 0), exists ? 16 : 0);
        }
        ring.arrive_after_copies();
    }
}

INLINE void store(Chain &chain, u32 choice, u32 tile, float x, float y) {
    char *row = row_at<char>(chain.out, choice / TOP_K);
    const u32 column = choice % TOP_K * ROWS + Tile::panel(tile, 0) * PANEL + threadIdx.x % 32 / 4;
    Store::put(row, column, Next::apply(chain, x, y));
    if (!GATED) Store::put(row, column + PANEL, Next::apply(chain, y, 0));
    if (column < PANEL) Store::pad(row, column, PANEL);
}

template <bool BIASED> struct Bias {
    float value = 0;

    INLINE Bias(Chain &chain, WorkItem item, u32 tile, int side) {
        if constexpr (BIASED) {
            const u32 expert = TOKENS == 1 ? expert_of(chain, item.start) : item.expert;
            const u32 panel = expert * PANELS + min(Tile::panel(tile, side), PANELS - 1);
            value = at<float>(chain.vectors[GATED ? side : 0])[panel * PANEL + threadIdx.x % 32 / 4];
        }
    }

    INLINE float plus(float sum) const { return BIASED ? sum * INPUT_HEADROOM + value : sum * INPUT_HEADROOM; }
};

INLINE void consume(Ring &ring, const kerf_cuda_args &args, const Grouping &grouping, WorkItem item, int warp) {
    Chain &chain = args.chains[0];
    const u32 lane = threadIdx.x % 32, tile = item.tile + warp;
    u32 choices[div_up(TOKENS, 32)];
    UNROLL for (int j = 0; j < div_up(TOKENS, 32); j++) choices[j] =
        grouping.choice(item.start + min(32 * j + lane, item.count - 1));
    const Bias<FIRST_BIAS> first(chain, item, tile, 0);
    const Bias<SECOND_BIAS> second(chain, item, tile, 1);
    Sums sums = {};
#if E4M3 && BLOCK_SCALES
    multiply_codes(sums, ring, warp, lane);
#elif E4M3
    float scales[div_up(TOKENS, 32)];
    UNROLL for (int j = 0; j < div_up(TOKENS, 32); j++) {
        scales[j] = __ldcg(at<float>(args.code_scales) + input_of(choices[j]));
    }
    multiply_codes(sums, ring, warp, lane);
    UNROLL for (int i = 0; i < 2 * OCTETS; i++) {
        const float scale = __shfl_sync(~0U, scales[i / 8], i / 2 % 4 * 8 + lane % 4 * 2 + i % 2);
        sums[i / 2][i % 2] *= scale, sums[i / 2][2 + i % 2] *= scale;
    }
#else
    multiply<Tile>(sums, ring, warp, lane);
#endif
    if (Tile::panel(tile, 0) >= PANELS) return;
    UNROLL for (int i = 0; i < 2 * OCTETS; i++) {
        const u32 token = i / 2 * 8 + lane % 4 * 2 + i % 2, choice = __shfl_sync(~0U, choices[i / 8], token % 32);
        if (token < item.count)
            store(chain, choice, tile, first.plus(sums[i / 2][i % 2]), second.plus(sums[i / 2][2 + i % 2]));
    }
}

// No later launch starts until the route is whole. So args.count can say that an earlier launch of this kernel had the
// same route, and then the weights are fetched while the launch before still runs.
KERNEL(THREADS, RESIDENT)(PARAMETER kerf_cuda_args args) {
    extern __shared__ __align__(1024) char memory[];
    Chain &chain = args.chains[0];
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    const bool starts_early = TOKENS == 1 && args.count;
    const Grouping grouping(args, step_of(args).rows * TOP_K);
    Ring ring = {memory};
#if E4M3
    start_rounding();
#endif
    ring.start();
    if (!starts_early) wait_for_inputs(args);
    let_next_launch_start();
    if (starts_early && warp != WARPS) wait_for_inputs(args);
    const u32 bins = TOKENS == 1 ? grouping.choices : grouping.make(args, (u32 *)memory);
#if E4M3
    if (warp < WARPS) share_rows(args, 0, step_of(args).rows * ROW_INPUTS);
    if (warp > WARPS) await_shared_rows();
#endif
    if (warp < WARPS)
        run_items(grouping, bins, [&](WorkItem item) { consume(ring, args, grouping, item, warp); });
    else if (warp > WARPS)
        run_items(grouping, bins, [&](WorkItem item) { fetch_inputs(ring, args, grouping, item); });
    else if (fills())
        run_items(grouping, bins, [&](WorkItem item) { fetch_weights(ring, chain, item); });
    if (warp >= WARPS) asm volatile("cp.async.wait_all;" ::: "memory");
}
