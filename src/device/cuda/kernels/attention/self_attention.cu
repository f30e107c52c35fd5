// An encoder's attention, within each text of a step. A block takes one head of a row block, and each warp 16 of its
// queries. Keys come in tiles, counted from the text's first. Before each tile the sums so far are scaled to the
// highest score, and then go on as one chain of tensor-core steps. Hopper's wgmma gives the bits of mma. Constants:
// INPUT, HEAD_DIM, HEADS, KV_HEADS, BEHIND, AHEAD, TILE, PART, EPILOGUE_OP and STORE.
#include "chain.cuh"
#if HOPPER
#include "wgmma.cuh"
#endif

using Next = EPILOGUE_OP;
using Store = STORE;

// The widest heads' outputs would not fit the registers, so a block makes PART of them.
constexpr int DIM = round_up(HEAD_DIM, 16), PARTS = div_up(DIM, PART), THREADS = KERF_CUDA_ROW_BLOCK / 16 * 32;
constexpr int TEAM_QUERIES = HOPPER ? 64 : 16; // that take each step together
constexpr int MATRIX_BYTES = 128, KEY_BYTES = TILE * DIM * 2, STAGE_BYTES = KEY_BYTES + TILE * PART * 2;
constexpr float LOWEST = -1e30F; // the highest score until a key is in sight

using Queries = u32[DIM / 16][4];
using Scores = float[TILE / 8][4];
using Weights = u32[TILE / 16][4];
using Totals = float[PART / 8][4];

// The rows of one head of a text, which has `length`.
struct Head {
    u64 address, stride;
    int length;

    INLINE Head(const kerf_cuda_rows &rows, int first_row, int length, int head)
        : address(rows.address + first_row * rows.stride + head * (HEAD_DIM * 2)), stride(rows.stride), length(length) {
    }

    // An even dimension and the next. All that lies past the head or the text is zero.
    INLINE u32 pair(int row, int dimension) const {
        if (row >= length || dimension >= HEAD_DIM) return 0;
        const u16 *from = at<u16>(address + row * stride) + dimension;
        if constexpr (HEAD_DIM % 2 == 0) return *(const u32 *)from;
        return from[0] | (dimension + 1 < HEAD_DIM ? from[1] << 16 : 0);
    }

    // WIDTH dimensions of a tile, as 8 x 8 matrices in the order [rows][dimensions].
    template <int WIDTH> INLINE void copy(u32 to, int tile, int first_dimension) const {
        constexpr u32 PIECES = WIDTH / 8, COUNT = TILE * PIECES;
        UNROLL for (u32 first = 0; first < COUNT; first += THREADS) {
            const u32 i = first + threadIdx.x;
            const int row = tile * TILE + i / (8 * PIECES) * 8 + i % 8, d = first_dimension + i / 8 % PIECES * 8;
            if (COUNT % THREADS != 0 && i >= COUNT) break;
            if constexpr (HEAD_DIM % 8 == 0) {
                const bool exists = row < length && (HEAD_DIM % WIDTH == 0 || d < HEAD_DIM);
                copy_16(to + i * 16, exists ? address + row * stride + d * 2 : address, exists ? 16 : 0);
            } else {
                u32 *pairs = (u32 *)__cvta_shared_to_generic(to + i * 16);
                UNROLL for (int j = 0; j < 4; j++) pairs[j] = pair(row, d + 2 * j);
            }
        }
    }
};

#if HOPPER
template <int COUNT> INLINE void pin_all(float (&sums)[COUNT][4]) {
    UNROLL for (int i = 0; i < COUNT; i++) pin(*(float(*)[1][4])sums[i]);
}

INLINE void score(Scores &scores, const Queries &q, u32 keys) {
    const u64 first = describe(keys, MATRIX_BYTES, DIM / 8 * MATRIX_BYTES, false);
    wgmma_begin(scores);
    wgmma<false>(scores, q[0], first);
    UNROLL for (int step = 1; step < DIM / 16; step++) wgmma(scores, q[step], first + step * 2 * MATRIX_BYTES / 16);
    wgmma_commit(), wgmma_wait<0>(scores);
}

// The outputs from 8 FIRST on, in the widths that wgmma has.
template <int FIRST> INLINE void add_step(Totals &totals, const u32 (&weights)[4], u64 values) {
    constexpr int LEFT = least(PART, round_up(HEAD_DIM, 8)) / 8 - FIRST;
    constexpr int COUNT = LEFT >= 16 ? 16 : LEFT >= 8 ? 8 : LEFT >= 4 ? 4 : 1;
    wgmma<true, true>(*(float(*)[COUNT][4])totals[FIRST], weights, values + FIRST * MATRIX_BYTES / 16);
    if constexpr (LEFT > COUNT) add_step<FIRST + COUNT>(totals, weights, values);
}

INLINE void add_values(Totals &totals, const Weights &weights, u32 values) {
    const u64 first = describe(values, PART / 8 * MATRIX_BYTES, MATRIX_BYTES, false);
    pin_all(totals), wgmma_begin();
    UNROLL for (int step = 0; step < TILE / 16; step++) add_step<0>(totals, weights[step], first + step * PART * 2);
    wgmma_commit(), wgmma_wait<0>(), pin_all(totals);
}
#else
INLINE void score(Scores &scores, const Queries &q, u32 keys) {
    const u32 lane = threadIdx.x % 32, own = keys + lane / 16 * (DIM * 16) + lane % 16 * 16;
    UNROLL for (int i = 0; i < TILE / 2; i++) scores[i / 4][i % 4] = 0;
    UNROLL for (int step = 0; step < DIM / 16; step++) {
        UNROLL for (int j = 0; j < TILE / 16; j++) {
            u32 k[4];
            load_matrices(k, own + j * (DIM * 32) + step * 2 * MATRIX_BYTES);
            mma<INPUT>(scores[2 * j], q[step], k[0], k[1]);
            mma<INPUT>(scores[2 * j + 1], q[step], k[2], k[3]);
        }
    }
}

INLINE void add_values(Totals &totals, const Weights &weights, u32 values) {
    const u32 lane = threadIdx.x % 32;
    const u32 own = values + lane / 8 % 2 * (PART * 16) + lane / 16 * MATRIX_BYTES + lane % 8 * 16;
    UNROLL for (int step = 0; step < TILE / 16; step++) {
        UNROLL for (int j = 0; j < PART / 16; j++) {
            u32 v[4];
            load_transposed(v, own + step * (PART * 32) + j * 2 * MATRIX_BYTES);
            mma<INPUT>(totals[2 * j], weights[step], v[0], v[1]);
            mma<INPUT>(totals[2 * j + 1], weights[step], v[2], v[3]);
        }
    }
}
#endif

// A lane's share of two queries: `query` and the eighth after it. Scores count as powers of two.
struct Attending {
    int query, length;
    float most[2] = {LOWEST, LOWEST}, sums[2] = {};
    Totals totals = {};

    INLINE void mask(Scores &scores, int tile) const {
        const int first = query & ~15, start = tile * TILE;
        if (start >= first + 15 - BEHIND && start + TILE - 1 <= min(first + AHEAD, length - 1)) return;
        UNROLL for (int side = 0; side < 2; side++) {
            const int own = start + threadIdx.x % 4 * 2, low = query + 8 * side - BEHIND - own;
            const int high = min(query + 8 * side + AHEAD, length - 1) - own;
            UNROLL for (int i = 0; i < TILE / 4; i++) {
                const int key = i / 2 * 8 + i % 2;
                if (key < low || key > high) scores[i / 2][2 * side + i % 2] = __int_as_float(0xff800000);
            }
        }
    }

    // A tile that is out of sight changes nothing.
    INLINE void weigh(Weights &weights, const Scores &scores, float factor) {
        UNROLL for (int side = 0; side < 2; side++) {
            float chains[] = {scores[0][2 * side], scores[0][2 * side + 1]}, added[2] = {};
            UNROLL for (int i = 2; i < TILE / 4; i++) chains[i % 2] =
                fmaxf(chains[i % 2], scores[i / 2][2 * side + i % 2]);
            float highest = fmaxf(chains[0], chains[1]);
            highest = fmaxf(highest, __shfl_xor_sync(~0U, highest, 1));
            highest = fmaxf(fmaxf(highest, __shfl_xor_sync(~0U, highest, 2)) * factor, most[side]);
            const float rescale = two_to_the(most[side] - highest);
            most[side] = highest;
            UNROLL for (int j = 0; j < TILE / 8; j++) {
                const float even = two_to_the(fmaf(scores[j][2 * side], factor, -highest));
                const float odd = two_to_the(fmaf(scores[j][2 * side + 1], factor, -highest));
                weights[j / 2][j % 2 * 2 + side] = pack<INPUT>(even, odd);
                added[0] = j ? added[0] + even : even, added[1] = j ? added[1] + odd : odd;
            }
            sums[side] = fmaf(sums[side], rescale, added[0] + added[1]);
            UNROLL for (int i = 0; i < PART / 4; i++) totals[i / 2][2 * side + i % 2] *= rescale;
        }
    }

    INLINE void finish(const kerf_cuda_args &args, int first_row, int head, int part) const {
        Chain &chain = args.chains[0];
        UNROLL for (int side = 0; side < 2; side++) {
            float sum = sums[side] + __shfl_xor_sync(~0U, sums[side], 1);
            sum += __shfl_xor_sync(~0U, sum, 2);
            if (query + 8 * side >= length) continue;
            const u32 row = first_row + query + 8 * side;
            char *out = Store::row(args, chain, row);
            const float inverse = reciprocal(sum);
            if (head + part == 0) Store::pad(out, threadIdx.x % 4, 4);
            UNROLL for (int j = 0; j < PART / 8; j++) {
                const int d = part * PART + j * 8 + threadIdx.x % 4 * 2, column = head * HEAD_DIM + d;
                const auto output = [&](int i) {
                    return Next::apply(chain, totals[j][2 * side + i] * inverse, Next::operand(chain, row, column + i));
                };
                if (HEAD_DIM != PARTS * PART && d >= HEAD_DIM) continue;
                if constexpr (HEAD_DIM % 2 == 0) {
                    Store::put_two(out, column, output(0), output(1));
                } else {
                    Store::put(out, column, output(0));
                    if (d + 1 < HEAD_DIM) Store::put(out, column + 1, output(1));
                }
            }
        }
    }
};

// Tiles take turns in two stages, from one row block to the next too. `stage` is the one that no warp still reads.
INLINE void attend(const kerf_cuda_args &args, u32 memory, u32 &stage, u32 row_block) {
    const int head = blockIdx.y / PARTS, part = blockIdx.y % PARTS, warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    const int block_row = at<u32>(args.step)[step_of(args).row_blocks + row_block];
    const kerf_cuda_row &row = row_of(args, block_row);
    const int first = row.position - row.span_position, length = row.span_rows, first_row = block_row - first;
    if (row_block == blockIdx.x) wait_for_inputs(args);
    const Head queries(args.chains[0].in, first_row, length, head);
    const Head keys(args.inputs[0], first_row, length, head / (HEADS / KV_HEADS));
    const Head values(args.inputs[1], first_row, length, head / (HEADS / KV_HEADS));
    const auto first_tile = [&](int query) { return max(query - BEHIND, 0) / TILE; };
    const auto last_tile = [&](int end) { return min(end - 1 + AHEAD, length - 1) / TILE; };
    const auto fetch = [&](int tile) {
        keys.copy<DIM>(memory + stage * STAGE_BYTES, tile, 0);
        values.copy<PART>(memory + stage * STAGE_BYTES + KEY_BYTES, tile, part * PART);
    };
    fetch(first_tile(first));

    Attending own = {first + warp * 16 + (int)threadIdx.x % 32 / 4, length};
    Queries q;
    UNROLL for (int i = 0; i < DIM / 4; i++) q[i / 4][i % 4] =
        queries.pair(own.query + i % 2 * 8, i / 2 * 8 + threadIdx.x % 4 * 2);
    const int team = first + warp * 16 / TEAM_QUERIES * TEAM_QUERIES, last = last_tile(first + KERF_CUDA_ROW_BLOCK);
    const int own_first = first_tile(team), own_last = team < length ? last_tile(team + TEAM_QUERIES) : -1;
    ROLLED for (int tile = first_tile(first); tile <= last; tile++) {
        const u32 filled = memory + stage * STAGE_BYTES;
        asm volatile("cp.async.wait_all;" ::: "memory");
        if constexpr (HOPPER) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        stage ^= 1;
        if (tile < last) fetch(tile + 1);
        if (tile < own_first || tile > own_last) continue;
        Scores scores;
        Weights weights;
        score(scores, q, filled);
        own.mask(scores, tile);
        own.weigh(weights, scores, args.chains[0].number * LOG2_E);
        add_values(own.totals, weights, filled + KEY_BYTES);
    }
    own.finish(args, first_row, head, part);
}

KERNEL(THREADS, DIM <= 32 ? 3 : DIM <= 80 ? 2 : 1)(PARAMETER kerf_cuda_args args) {
    extern __shared__ __align__(128) char memory[];
    let_next_launch_start();
    u32 stage = 0;
    ROLLED for (u32 i = blockIdx.x; i < step_of(args).row_block_count; i += gridDim.x)
        attend(args, shared_address(memory), stage, i);
}
