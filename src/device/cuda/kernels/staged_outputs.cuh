// The epilogue of a wide tile. Four warps pass their sums through shared memory, a few tokens at a time, so that each
// thread gets two runs of four columns, and a token's loads and stores are whole lines. P is a Matmul of matmul.cu.
// Constants: those of the ring; and STAGING_BYTES, at HELD_AT, or 0.
#pragma once
#include "chain.cuh"
#include "multiply.cuh"
#if E4M3
#include "e4m3_multiply.cuh"
#endif

template <Format FORMAT> INLINE void store_four(char *start, u32 index, const float (&xs)[4]) {
    if constexpr (FORMAT == f32)
        *(float4 *)(start + index * 4) = {xs[0], xs[1], xs[2], xs[3]};
    else if constexpr (FORMAT == fp8)
        *(u32 *)(start + index) =
            nearest_e4m3(xs[0]) | nearest_e4m3(xs[1]) << 8 | nearest_e4m3(xs[2]) << 16 | nearest_e4m3(xs[3]) << 24;
    else
        *(uint2 *)(start + index * 2) = {pack<FORMAT>(xs[0], xs[1]), pack<FORMAT>(xs[2], xs[3])};
}

// A store's `put`, for a multiple of four columns and the next three.
template <class Store> struct Four {
    static constexpr bool EXISTS = false;
};

template <Format FORMAT, int WIDTH, int HEADROOM> struct Four<RowStore<FORMAT, WIDTH, HEADROOM>> {
    static constexpr bool EXISTS = true;

    static INLINE void put(char *row, u32 column, float (&xs)[4]) {
        UNROLL for (float &x : xs) x = FORMAT == f32 ? x : RowStore<FORMAT, WIDTH, HEADROOM>::lowered(x);
        store_four<FORMAT>(row, column, xs);
    }
};

template <Format FORMAT, int WIDTH, int HEAD> struct Four<CacheStore<FORMAT, WIDTH, HEAD>> {
    static constexpr bool EXISTS = HEAD % 4 == 0;

    static INLINE void put(char *row, u32 column, float (&xs)[4]) {
        store_four<FORMAT>(CacheStore<FORMAT, WIDTH, HEAD>::head_of(row, column), column % HEAD, xs);
    }
};

// Four warps' tiles must all exist or not, and leave no padding.
template <class P>
constexpr bool IS_STAGED = STAGING_BYTES && !ADAPTED && Four<typename P::Store>::EXISTS &&
                           P::Store::WIDTH % UNIT == 0 && P::Second::UNIT_BYTES;

template <class P> struct StagedOutputs {
    using Next = typename P::Next;
    using Store = typename P::Store;
    // A token's 64 sums are a line of PITCH floats, which spreads a warp's stores over the banks. A thread has EACH
    // tokens of a chunk, and loads what they need AHEAD chunks early.
    static constexpr int CHUNK = 32, CHUNKS = div_up(TOKENS, CHUNK), PITCH = 68, EACH = CHUNK / 16;
    static constexpr int AHEAD = least(CHUNKS, TOKENS > 128 ? 3 : 2);
    static constexpr bool ROPES = Next::OP == Op::rope, PAIRS = P::GATED || ROPES; // a thread's runs belong together
    static_assert(!IS_STAGED<P> || STAGING_BYTES == WARPS / 4 * CHUNK * PITCH * sizeof(float));

    const kerf_cuda_args &args;
    Chain &chain;
    const u32 thread = fresh_thread() % 128;
    const int token, rows; // this thread's first, and the step's
    u32 columns[2];
    char *outs[AHEAD][EACH]; // a cache's rows
    alignas(16) float operands[AHEAD][EACH][2][4];

    // What follows from it is computed for each tile, and so holds no registers while the sums are made.
    static INLINE u32 fresh_thread() {
        u32 index;
        asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
        return index;
    }

    INLINE u32 place() const { return thread % 8; }
    INLINE u32 line() const { return thread / 8; }
    INLINE bool rotates() const {
        return ROPES && (2 * Next::PAIRS == Next::HEAD || (int)(columns[0] % Next::HEAD) < Next::PAIRS);
    }

    // `tile` is the first of the four warps'.
    INLINE StagedOutputs(const kerf_cuda_args &args, Chain &chain, int tile, int first_token, int rows)
        : args(args), chain(chain), token(first_token + line()), rows(rows) {
        UNROLL for (int side = 0; side < 2; side++) columns[side] =
            PAIRS ? P::panel(tile + place() / 2, side) * PANEL + place() % 2 * 4 : tile * 16 + side * 32 + place() * 4;
    }

    INLINE void load(int chunk) {
        UNROLL for (int j = 0; j < EACH; j++) {
            const int own = min(token + chunk * CHUNK + 16 * j, rows - 1);
            const float *operand = row_at<float>(chain.operand, own);
            if constexpr (Store::IS_CACHE) outs[chunk % AHEAD][j] = Store::row(args, chain, own);
            UNROLL for (int side = 0; side < 2; side++) {
                float4 &four = *(float4 *)operands[chunk % AHEAD][j][side];
                if constexpr (ROPES) {
                    four = *(const float4 *)(operand + (rotates() ? columns[side] % Next::HEAD : 0));
                } else if constexpr (Next::OPERAND == Operand::row) {
                    four = *(const float4 *)(operand + columns[side]);
                } else {
                    const float single = Next::operand(chain, own, 0);
                    four = {single, single, single, single};
                }
            }
        }
    }

    INLINE void finish(float (&xs)[2][4], const float (&biases)[2][4], int chunk, int j) const {
        const auto &others = operands[chunk % AHEAD][j];
        float largest = 0;
        UNROLL for (int i = 0; i < 4; i++) {
            float x = P::biased(xs[0][i], 0, biases[0][i]), y = P::biased(xs[1][i], 1, biases[1][i]);
            if (rotates()) {
                const float rotated = rotate_first(x, y, others[0][i], others[1][i]);
                y = rotate_second(x, y, others[0][i], others[1][i]), x = rotated;
            }
            xs[0][i] = kept(Next::apply(chain, x, P::GATED ? y : others[0][i]));
            if (!P::GATED) xs[1][i] = kept(Next::apply(chain, y, others[1][i]));
            UNROLL for (int side = 0; side < 2 - P::GATED; side++) largest = larger_or_nan(largest, fabsf(xs[side][i]));
        }
        const int own = token + chunk * CHUNK + 16 * j;
        if constexpr (Store::IS_CACHE) {
            if (__any_sync(~0U, !Store::fits(largest))) {
                UNROLL for (int i = 0; i < 8; i++) if (!Store::fits(kept(xs[i / 4][i % 4]))) xs[i / 4][i % 4] =
                    not_a_number();
                if (!Store::fits(largest) && own < rows) note_nan(args, own);
            }
        }
        char *out = Store::IS_CACHE ? outs[chunk % AHEAD][j] : Store::row(args, chain, own);
        UNROLL for (int side = 0; side < 2 - P::GATED; side++) if (own < rows)
            Four<Store>::put(out, columns[side], xs[side]);
    }

    // FP8's sums still lack their rows' scales. Barriers 4 and 5 are the two groups'.
    INLINE void store(const Sums &sums, const char *memory, int warp) {
        const auto await_group = [&] { asm volatile("bar.sync %0, 128;" ::"r"(4 + warp / 4) : "memory"); };
        float *lines = (float *)(memory + HELD_AT) + warp / 4 * (CHUNK * PITCH);
        float *to = lines + thread % 4 * 2 * PITCH + thread / 32 * (PAIRS ? 8 : 16) + thread % 32 / 4;
        const float *from = lines + line() * PITCH + place() * 4;
        UNROLL for (int chunk = 0; chunk < AHEAD; chunk++) load(chunk);
        float biases[2][4];
        UNROLL for (int i = 0; i < 8; i++) biases[i / 4][i % 4] = P::bias(chain, i / 4, columns[i / 4] + i % 4);
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            await_group();
            UNROLL for (int i = 0; i < CHUNK / 2; i++) to[(i / 4 * 8 + i % 2) * PITCH + i % 4 / 2 * (PAIRS ? 32 : 8)] =
                sums[chunk * (CHUNK / 8) + i / 4][i % 4];
            await_group();
            alignas(16) float xs[EACH][2][4];
            UNROLL for (int i = 0; i < 2 * EACH; i++) * (float4 *)xs[i / 2][i % 2] =
                *(const float4 *)(from + i / 2 * 16 * PITCH + i % 2 * 32);
#if E4M3 && !BLOCK_SCALES
            UNROLL for (int i = 0; i < 8 * EACH; i++) xs[i / 8][i / 4 % 2][i % 4] *=
                row_scales(warp)[chunk * CHUNK + i / 8 * 16 + line()];
#endif
            UNROLL for (int j = 0; j < EACH; j++) finish(xs[j], biases, chunk, j);
            if (chunk + AHEAD < CHUNKS) load(chunk + AHEAD);
        }
    }
};
