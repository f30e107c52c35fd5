// The chosen experts' matmuls for a step of one row, summed as in matmul.cu. A block holds the row's inputs in shared
// memory. A task is a tile of one choice, and a block's work item is a task for each of its WARPS.
// The launch is either a gated pair, which if ROUTES first chooses the experts; or one matmul and the weighted sum of
// its choices, and then WARPS is a multiple of TOP_K.
// Constants: those of experts.cu, where EPILOGUE_OP and STORE follow any sum; and if ROUTES, those of route.cuh.
#include "expert_tile.cuh"
#include "prefetch.cuh"
#if ROUTES
#include "route.cuh"
#endif

constexpr u32 TILES = GATED ? PANELS : PANELS / 2, ITEMS = div_up(TILES * TOP_K, WARPS);
constexpr u32 USERS = 32 * WARPS, INPUTS = INPUT_EACH ? TOP_K : 1, INPUT_PIECES = UNITS * LINE / 16;

__shared__ u32 chosen[TOP_K];
__shared__ float chosen_weights[TOP_K];

// A gated pair's block reads few experts, and a sum's block all. A task past the last does an earlier one's work again.
INLINE u32 choice_of(u32 task) { return GATED ? min(task / TILES, TOP_K - 1U) : task % TOP_K; }
INLINE u32 tile_of(u32 task) { return GATED ? task % TILES : min(task / TOP_K, TILES - 1); }

// A task's panel among those of all experts.
INLINE u32 panel_of(u32 task, int side) { return chosen[choice_of(task)] * PANELS + Tile::panel(tile_of(task), side); }

// By the filling warp. args.count is as in experts.cu. The route may hold anything while a launch is timed alone.
INLINE void choose_experts(const kerf_cuda_args &args) {
    const u32 lane = threadIdx.x % 32;
#if ROUTES
    const Choice own = route(args, args.chains[KERF_CUDA_PROLOGUE], 0, blockIdx.x == 0);
    if (lane < TOP_K) chosen[lane] = own.expert, chosen_weights[lane] = own.value;
#else
    const float *route = at<float>(args.chains[0].route.address);
    if (!args.count) wait_for_inputs(args);
    let_next_launch_start();
    if (lane < TOP_K) {
        chosen[lane] = min(__float2uint_rz(__ldcg(route + lane)), EXPERTS - 1U);
        if constexpr (!GATED) chosen_weights[lane] = __ldcg(route + TOP_K + lane);
    }
#endif
    __syncwarp();
    tell_threads<1, USERS + 32>();
}

// By the first warp, while it waits for weights. No later launch starts until the route is whole.
INLINE void publish_route(const kerf_cuda_args &args) {
#if ROUTES
    if (blockIdx.x == 0) {
        const u32 place = threadIdx.x % TOP_K;
        store_choice(args.chains[KERF_CUDA_PROLOGUE], 0, {chosen[place], chosen_weights[place]});
        __threadfence(), __syncwarp();
    }
    let_next_launch_start();
#endif
}

INLINE void fetch_weights(Ring &ring, Chain &chain, u32 item) {
    Panels panels;
    UNROLL for (int i = 0; i < 2 * WARPS; i++) panels[i] =
        chain.matrices[GATED ? i % 2 : 0] + (u64)panel_of(item * WARPS + i / 2, i % 2) * side_bytes<Tile>(i % 2, UNITS);
    ROLLED for (u32 i = 0; i < FILLS; i++, ring.advance()) {
        ring.await_empty(), ring.await_turn(), ring.fill_panels<Tile>(panels, i, true);
        if constexpr (!HOPPER) ring.arrive_after_copies();
    }
}

// What follows an input in the row is another's, so columns past its end are made zeros.
INLINE void hold_inputs(const Ring &ring, Chain &chain) {
    UNROLL for (u32 first = 0; first < INPUTS * INPUT_PIECES; first += USERS) {
        const u32 i = first + threadIdx.x, column = i % INPUT_PIECES * 8;
        const bool exists = column < COLUMNS;
        if (i < INPUTS * INPUT_PIECES)
            copy_16(ring.held + i * 16, chain.in.address + (exists ? (i / INPUT_PIECES * COLUMNS + column) * 2 : 0),
                    exists ? 16 : 0);
    }
}

// A warp's two outputs in each lane, with their biases.
INLINE float2 dot(Ring &ring, Chain &chain, u32 task, int warp) {
    const u32 lane = threadIdx.x % 32;
    float2 biases;
    if constexpr (FIRST_BIAS) biases.x = at<float>(chain.vectors[0])[panel_of(task, 0) * PANEL + lane / 4];
    if constexpr (SECOND_BIAS) biases.y = at<float>(chain.vectors[GATED])[panel_of(task, 1) * PANEL + lane / 4];
    const u32 input = choice_of(task) % INPUTS;
    Sums sums; // with `= {}` and 16-bit weights, NVRTC 13.0 never finishes
    UNROLL for (float &sum : sums[0]) sum = kept(0.0F);
#if E4M3
    multiply_codes(sums, ring, warp, lane); // by all the inputs, since four warps share them
    UNROLL for (int i = 0; i < 4; i += 2) {
        sums[0][i] = __shfl_sync(~0U, input % 2 ? sums[0][i + 1] : sums[0][i], input / 2, 4);
        if constexpr (!BLOCK_SCALES) sums[0][i] *= rounding.scales[0][input];
    }
#else
    ring.held = shared_address(ring.memory) + HELD_AT + input * INPUT_PIECES * 16;
    multiply<Tile>(sums, ring, warp, lane);
#endif
    const float x = sums[0][0] * INPUT_HEADROOM, y = sums[0][2] * INPUT_HEADROOM;
    return {FIRST_BIAS ? x + biases.x : x, SECOND_BIAS ? y + biases.y : y};
}

INLINE void gate(Ring &ring, const kerf_cuda_args &args, int warp) {
    Chain &chain = args.chains[0];
    char *out = Store::row(args, chain, 0);
    if (blockIdx.x == 0) Store::pad(out, threadIdx.x, USERS);
    ROLLED for (u32 item = blockIdx.x; item < ITEMS; item += gridDim.x) {
        const u32 task = item * WARPS + warp, lane = threadIdx.x % 32;
        const float2 both = dot(ring, chain, task, warp);
        if (lane % 4 == 0 && task < TILES * TOP_K)
            Store::put(out, choice_of(task) * ROWS + tile_of(task) * PANEL + lane / 4,
                       Next::apply(chain, both.x, both.y));
    }
}

// Thread i finishes output i of the work item. Work items take turns at two sets of parts.
INLINE void sum(Ring &ring, const kerf_cuda_args &args, int warp) {
    constexpr u32 OUTPUTS = div_up(WARPS, TOP_K) * 2 * PANEL;
    __shared__ float parts[2][WARPS][2 * PANEL];
    Chain &chain = args.chains[1];
    char *out = Store::row(args, chain, 0);
    if (blockIdx.x == 0) Store::pad(out, threadIdx.x, USERS);
    ROLLED for (u32 item = blockIdx.x, turn = 0; item < ITEMS; item += gridDim.x, turn ^= 1) {
        const u32 column = item * OUTPUTS + threadIdx.x, lane = threadIdx.x % 32;
        const float operand = Next::operand(chain, 0, min(column, ROWS - 1U));
        const float2 both = dot(ring, args.chains[0], item * WARPS + warp, warp);
        if (lane % 4 == 0) parts[turn][warp][lane / 4] = both.x, parts[turn][warp][PANEL + lane / 4] = both.y;
        await_threads<2, USERS>();
        if (threadIdx.x >= OUTPUTS || column >= ROWS) continue;
        float total = 0;
        UNROLL for (int i = 0; i < TOP_K; i++) total = fmaf(
            parts[turn][threadIdx.x / (2 * PANEL) * TOP_K + i][threadIdx.x % (2 * PANEL)], chosen_weights[i], total);
        Store::put(out, column, Next::apply(chain, total, operand));
    }
}

KERNEL(USERS + 32, RESIDENT)(PARAMETER kerf_cuda_args args) {
    extern __shared__ __align__(1024) char memory[];
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    Ring ring = {memory};
    ring.start();
    if (warp < WARPS) {
        wait_for_inputs(args);
#if E4M3
        hold_rows(args, memory, INPUTS);
#else
        hold_inputs(ring, args.chains[0]);
        asm volatile("cp.async.wait_all;" ::: "memory");
#endif
        await_threads<1, USERS + 32>();
        if (warp == 0) publish_route(args);
        GATED ? gate(ring, args, warp) : sum(ring, args, warp);
        return;
    }
    choose_experts(args);
    if (!fills()) return;
    ROLLED for (u32 item = blockIdx.x; item < ITEMS; item += gridDim.x) fetch_weights(ring, args.chains[0], item);
    prefetch_later_weights(args.prefetches, ring, chosen);
    if constexpr (!HOPPER) asm volatile("cp.async.wait_all;" ::: "memory");
}
