// Matmuls. Each output is one sequence of 16-wide tensor-core steps along all the columns, whatever the constants are.
// A warp's tile is two panels of weights times TOKENS rows of the step. The two are neighbours, or the halves of RoPE's
// pairs, or a gate's and an up's, so that a thread ends with both values that the next op needs.
// A tile may also have one panel alone, which spreads the unpacking of a short matrix over twice the warps.
// Constants: MATMULS (types), INPUT, INPUT_HEADROOM, UNITS, WARPS, TOKENS, WGMMA, STAGES, STAGE_UNITS, STAGE_BYTES,
// PANEL_BYTES, TILE_PANELS, UNDER_WAY, PAIRED, RESIDENT, STAGING_BYTES, ADAPTED and SHARES_LORA_INPUT; and E4M3, if the
// sums are those of e4m3_multiply.cuh instead.
#include "chain.cuh"
#include "held_row.cuh"
#include "lora_overlap.cuh"
#include "multiply.cuh"
#include "prefetch.cuh"
#include "staged_outputs.cuh"
#include "weights.cuh"
#if E4M3
#include "e4m3_multiply.cuh"
#endif

template <class First_, class Second_, bool FIRST_BIAS, bool SECOND_BIAS, class Next_, class Store_> struct Matmul {
    using First = First_;
    using Second = Second_;
    using Next = Next_;
    using Store = Store_;
    static constexpr bool GATED = Next::OPERAND == Operand::up, QUANTIZED = First::QUANTIZED || Second::QUANTIZED;
    static constexpr bool NARROW = GATED || !Second::UNIT_BYTES; // a tile makes 8 columns, not 16
    static constexpr int TILES = div_up(Store::WIDTH, NARROW ? PANEL : 2 * PANEL), BLOCKS = div_up(TILES, WARPS);

    static INLINE int panel(u32 tile, int side) {
        if constexpr (NARROW) return tile;
        if constexpr (Next::OP == Op::rope) {
            const int within = tile % (Next::HEAD / 16);
            if (within < Next::PAIRS / PANEL) return 2 * tile - within + side * (Next::PAIRS / PANEL);
        }
        return 2 * tile + side;
    }

    static INLINE float bias(Chain &chain, int side, int column) {
        const bool present = (side ? SECOND_BIAS : FIRST_BIAS) && column < Store::WIDTH;
        return present ? at<float>(chain.vectors[GATED ? side : 0])[column] : 0;
    }

    static INLINE float biased(float sum, int side, float bias) {
        if constexpr (INPUT_HEADROOM > 1) sum *= INPUT_HEADROOM;
        return (side ? SECOND_BIAS : FIRST_BIAS) ? sum + bias : sum;
    }
};

constexpr bool OVERLAPS_LORA = SHARES_LORA_INPUT && HOPPER && !E4M3 && !HOLDS_ROW;

// One block's work item: WARPS tiles from `tile`, and TOKENS rows from `token`.
struct WorkItem {
    int tile, token, rows;
    bool is_first;
};

// Weights do not depend on the launch before, so the first work item fetches them while that one still runs.
template <class P>
INLINE void fill(Ring &ring, const kerf_cuda_args &args, Chain &chain, const TensorMap &map, WorkItem item) {
    Panels panels;
    UNROLL for (int i = 0; i < 2 * WARPS; i++) {
        const u64 panel = P::panel(min(item.tile + i / 2, P::TILES - 1), i % 2);
        panels[i] = chain.matrices[P::GATED ? i % 2 : 0] + panel * side_bytes<P>(i % 2, UNITS);
    }
    const bool read_once = item.rows <= TOKENS;
    const u32 early = item.is_first && !HOLDS_ROW ? least(UNDER_WAY ? UNDER_WAY : STAGES, FILLS) : 0;
    ROLLED for (u32 i = 0; i < early; i++) Ring{ring.memory, i}.fill_panels<P>(panels, i, read_once);
#if E4M3
    if (item.is_first && !HELD_ROWS) IS_ROUNDED ? wait_for_inputs(args) : await_shared_rows();
#else
    if (item.is_first && !HOLDS_ROW) OVERLAPS_LORA ? await_input(args) : wait_for_inputs(args);
#endif
    ROLLED for (u32 i = 0; i < FILLS; i++, ring.advance()) {
        if (i >= early) ring.await_empty(), ring.await_turn(), ring.fill_panels<P>(panels, i, read_once);
        if (!HELD_ROWS) ring.fill_tokens(map, chain.in, item.token, item.rows, i * STAGE_UNITS);
#if E4M3
        fill_scales(ring, args, item.token, i * STAGE_UNITS);
#endif
    }
}

// What a thread needs to finish some of its tokens. It is all loaded before any is stored, so that the loads overlap.
template <class P> struct Outputs {
    using Next = typename P::Next;
    using Store = typename P::Store;
    static constexpr int COUNT = least(2 * OCTETS, TOKENS > 128 ? 16 : 8);
    u32 columns[2];
    float biases[2], operands[COUNT][2], deltas[COUNT][2];
    char *rows[COUNT];
    float largest = 0; // magnitude among the values so far, or NaN

    static INLINE int token_of(WorkItem item, int i) { return item.token + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }
    INLINE bool exists(int side) const { return Store::WIDTH % 16 == 0 || columns[side] < Store::WIDTH; }
    INLINE bool rotates() const {
        return 2 * Next::PAIRS == Next::HEAD || (int)(columns[0] % Next::HEAD) < Next::PAIRS;
    }

    INLINE Outputs(Chain &chain, int tile) {
        UNROLL for (int side = 0; side < 2; side++) {
            columns[side] = P::panel(tile, side) * PANEL + threadIdx.x % 32 / 4;
            biases[side] = P::bias(chain, side, columns[side]);
        }
    }

    INLINE void load(const kerf_cuda_args &args, Chain &chain, WorkItem item, int first) {
        UNROLL for (int i = 0; i < COUNT; i++) {
            const int token = min(token_of(item, first + i), item.rows - 1);
            const float *operand = row_at<float>(chain.operand, token);
            rows[i] = Store::row(args, chain, token);
            UNROLL for (int side = 0; side < 2; side++) {
                operands[i][side] = 0;
                if (exists(side)) operands[i][side] = Next::operand(chain, token, columns[side]);
                if (Next::OP == Op::rope && rotates()) operands[i][side] = operand[columns[side] % Next::HEAD];
                deltas[i][side] = 0;
                if (ADAPTED && exists(side))
                    deltas[i][side] = row_at<float>(chain.deltas[P::GATED ? side : 0], token)[columns[side]];
            }
        }
    }

    // All values are made before any is stored: under a store's condition, each would wait for the one before.
    INLINE void store(Chain &chain, const Sums &sums, WorkItem item, int first) {
        float values[COUNT][2];
        UNROLL for (int i = 0; i < COUNT; i++) {
            float x = P::biased(sums[(first + i) / 2][i % 2], 0, biases[0]);
            float y = P::biased(sums[(first + i) / 2][2 + i % 2], 1, biases[1]);
            if constexpr (ADAPTED) x += deltas[i][0], y += deltas[i][1];
            if (Next::OP == Op::rope && rotates()) {
                const float rotated = rotate_first(x, y, operands[i][0], operands[i][1]);
                y = rotate_second(x, y, operands[i][0], operands[i][1]), x = rotated;
            }
            values[i][0] = kept(Next::apply(chain, x, P::GATED ? y : operands[i][0]));
            if (!P::NARROW) values[i][1] = kept(Next::apply(chain, y, operands[i][1]));
            largest = larger_or_nan(largest, fabsf(values[i][0]));
            if (!P::NARROW) largest = larger_or_nan(largest, fabsf(values[i][1]));
        }
        UNROLL for (int i = 0; i < COUNT; i++) {
            if (token_of(item, first + i) >= item.rows) continue;
            if (exists(0)) Store::put(rows[i], columns[0], values[i][0]);
            if (exists(1) && !P::NARROW) Store::put(rows[i], columns[1], values[i][1]);
            if (columns[0] < PANEL) Store::pad(rows[i], columns[0], PANEL);
        }
    }

    // It reads back what was stored, since testing each value on its way there slows a prompt.
    INLINE void mark_unfit(const kerf_cuda_args &args, Chain &chain, WorkItem item) const {
        if constexpr (Store::IS_CACHE) {
            if (Store::fits(largest)) return;
            ROLLED for (int i = 0; i < 2 * OCTETS && token_of(item, i) < item.rows; i++) {
                char *row = Store::row(args, chain, token_of(item, i));
                UNROLL for (int side = 0; side < 2 - P::NARROW; side++) {
                    if (!exists(side) || Store::fits(Store::get(row, columns[side]))) continue;
                    Store::put(row, columns[side], not_a_number());
                    note_nan(args, token_of(item, i));
                }
            }
        }
    }
};

template <class P> INLINE void sum_up(Sums &sums, Ring &ring, const kerf_cuda_args &args, WorkItem item, int warp) {
#if E4M3
    multiply_e4m3(sums, ring, args, item.token, warp, threadIdx.x % 32);
#else
    multiply<P>(sums, ring, warp, threadIdx.x % 32);
#endif
}

template <class P>
INLINE void consume_staged(Ring &ring, const kerf_cuda_args &args, Chain &chain, WorkItem item, int warp) {
    const int tile = item.tile + warp / 4 * 4;
    if (item.is_first && !E4M3) wait_for_inputs(args);
    Sums sums = {};
    sum_up<P>(sums, ring, args, item, warp);
    if (tile < P::TILES) StagedOutputs<P>(args, chain, tile, item.token, item.rows).store(sums, ring.memory, warp);
}

template <class P> INLINE void consume(Ring &ring, const kerf_cuda_args &args, Chain &chain, WorkItem item, int warp) {
    constexpr int COUNT = Outputs<P>::COUNT;
    const bool waits_late = OVERLAPS_LORA && item.is_first, loads_early = COUNT == 2 * OCTETS && !waits_late;
    Outputs<P> outputs(chain, min(item.tile + warp, P::TILES - 1));
    if (item.is_first && !E4M3 && !HOLDS_ROW && !waits_late) wait_for_inputs(args);
    if (loads_early) outputs.load(args, chain, item, 0);
    Sums sums = {};
    sum_up<P>(sums, ring, args, item, warp);
#if E4M3
    scale_rows(sums, warp, threadIdx.x % 32);
#endif
    if (waits_late) wait_for_inputs(args);
    if (item.tile + warp >= P::TILES) return;
    UNROLL for (int first = 0; first < 2 * OCTETS; first += COUNT) {
        if (!loads_early) outputs.load(args, chain, item, first);
        outputs.store(chain, sums, item, first);
    }
    outputs.mark_unfit(args, chain, item);
}

// The matmuls' blocks of tiles are numbered one after another.
template <bool FILLS_RING, int INDEX, class P, class... Rest>
INLINE void run_item(Ring &ring, const kerf_cuda_args &args, const TensorMap &map, int block, WorkItem item, int warp) {
    if constexpr (sizeof...(Rest) > 0)
        if (block >= P::BLOCKS)
            return run_item<FILLS_RING, INDEX + 1, Rest...>(ring, args, map, block - P::BLOCKS, item, warp);
    item.tile = block * WARPS;
    if constexpr (FILLS_RING)
        fill<P>(ring, args, args.chains[INDEX], map, item);
    else if constexpr (IS_STAGED<P>)
        consume_staged<P>(ring, args, args.chains[INDEX], item, warp);
    else
        consume<P>(ring, args, args.chains[INDEX], item, warp);
}

// Neighbouring blocks take the same weights for different tokens, so that memory delivers them once. All the weights
// pass over one band of tokens, which stays in the L2 cache, before the next. Rows before `start` are left out.
template <bool FILLS_RING, class... Matmuls>
INLINE void run_items(Ring &ring, const kerf_cuda_args &args, const TensorMap &map, int start, int rows, int warp) {
    constexpr u32 TEAM = PAIRED ? 2 : 1, TEAMS = div_up((Matmuls::BLOCKS + ...), TEAM), BAND = 2048 / TOKENS;
    const u32 token_blocks = div_up(rows - start, TOKENS), first = blockIdx.x / TEAM;
    for (u32 i = first; i < TEAMS * token_blocks; i += gridDim.x / TEAM) {
        const u32 band = i / (TEAMS * BAND) * BAND, width = min(token_blocks - band, BAND);
        const u32 within = i - band * TEAMS;
        const WorkItem item = {0, start + (int)((band + within % width) * TOKENS), rows, i == first};
        u32 block = within / width * TEAM + blockIdx.x % TEAM;
        // Unless the compiler knows that all lanes take one block, it keeps wgmma's operands out of uniform registers.
        if constexpr (WGMMA && !FILLS_RING) block = __shfl_sync(~0U, block, 0);
        run_item<FILLS_RING, 0, Matmuls...>(ring, args, map, block, item, warp);
    }
}

// The largest tile needs the registers that the filling warp does not, and only four warps can give theirs up.
constexpr bool TRADES = TOKENS > 128;
constexpr int FILLER = WARPS > PROLOGUE_WARPS ? WARPS : PROLOGUE_WARPS;

#if PAIRED
#define CLUSTER __cluster_dims__(2, 1, 1)
#else
#define CLUSTER
#endif

KERNEL((FILLER + (TRADES ? 4 : 1)) * 32, RESIDENT, CLUSTER)(PARAMETER kerf_cuda_args args, PARAMETER TensorMap map) {
    extern __shared__ __align__(1024) char memory[];
    let_next_launch_start();
    // A tile of one token is for a step of one row, whose first fetch then need not wait for the step's table.
    const int rows = TOKENS == 1 ? 1 : step_of(args).rows, warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    const int start = TOKENS > 1 && args.is_in_tail ? step_of(args).first_read / TOKENS * TOKENS : 0;
    Ring ring = {memory};
#if E4M3
    start_rounding();
#endif
    ring.start();
    if (warp < FILLER) make_held_row<FILLER>(args, ring);
    if (warp < WARPS) {
        if constexpr (TRADES) raise_registers<224>();
#if E4M3
        round_rows(args, memory, start, rows);
#endif
        run_items<false, MATMULS>(ring, args, map, start, rows, warp);
    } else {
        if constexpr (TRADES) lower_registers<56>();
        if (warp == FILLER && fills()) {
            if constexpr (HOPPER && !HOLDS_ROW) asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
            run_items<true, MATMULS>(ring, args, map, start, rows, warp);
            prefetch_later_weights(args.prefetches, ring);
            if constexpr (!HOPPER) asm volatile("cp.async.wait_all;" ::: "memory");
        }
    }
    await_partner(); // which may still tell this block's barriers
}
