// Rounds a matmul's bf16 input to E4M3, each row under one scale that takes its largest magnitude to 448. The warps
// that multiply do it as the launch starts, so no launch before needs to see a whole row.
// With HELD_ROWS, each block rounds all the rows, and holds them after its ring as [16 columns][row]. Without, the
// blocks share the rows out, and all wait until the launch's scratch memory has them.
// If there is a HELD_WIDTH, held_row.cuh has left the input where the codes go.
// A row of the step may have ROW_INPUTS inputs, one for each chosen expert. Each is a row of its own here.
// Constants: those of the ring; HELD_ROWS, or 0; ROW_INPUTS; and ROUNDING_TEAMS, 1 or WARPS, of which each has
// ROWS_AT_ONCE in registers.
#pragma once
#include "ring.cuh"

constexpr int BLOCK_COLUMNS = 2 * UNIT, INPUT_COLUMNS = UNITS * BLOCK_COLUMNS, ROW_PIECES = INPUT_COLUMNS / 16;
constexpr int ROUNDERS = WARPS * 32, TEAM_THREADS = ROUNDERS / ROUNDING_TEAMS;
constexpr int BATCH_ROWS = ROUNDING_TEAMS * ROWS_AT_ONCE;

struct RoundingState {
    u64 is_ready; // a barrier
    u32 tickets[2], largest[2][ROWS_AT_ONCE][WARPS];
    alignas(16) float scales[HELD_ROWS ? 1 : WARPS][round_up(TOKENS, 8)];
};
__shared__ RoundingState rounding;

INLINE void await_rounders() { await_threads<3, ROUNDERS>(); }

// A team's rows, of which a thread has every TEAM_THREADS-th piece of 16 columns. Between `measure` and `round`, all
// the rounders must meet.
struct Unrounded {
    static constexpr int EACH = div_up(ROW_PIECES, TEAM_THREADS);
    alignas(16) u32 pairs[ROWS_AT_ONCE][EACH][8];
    const int first, rows, turn;

    static INLINE u32 piece(int i) { return i * TEAM_THREADS + threadIdx.x % TEAM_THREADS; }

    static INLINE u32 team() { return ROUNDING_TEAMS > 1 ? threadIdx.x / 32 : 0; }

    INLINE Unrounded(Chain &chain, const char *memory, int batch_start, int rows, int turn)
        : first(batch_start + team() * ROWS_AT_ONCE), rows(rows), turn(turn) {
        UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++) {
#ifdef HELD_WIDTH
            const uint4 *row = (const uint4 *)(memory + HELD_AT);
#else
            const u32 own = min(first + r, rows - 1);
            const uint4 *row = row_at<uint4>(chain.in, own / ROW_INPUTS) + own % ROW_INPUTS * 2 * ROW_PIECES;
#endif
            UNROLL for (int i = 0; i < 2 * EACH; i++)((uint4 *)pairs[r])[i] =
                row[min(piece(i / 2), ROW_PIECES - 1U) * 2 + i % 2];
        }
    }

    // Magnitudes are ordered as their bits are, and NaN's are the highest.
    INLINE void measure() const {
        UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++) {
            u32 two = 0;
            UNROLL for (int i = 0; i < 8 * EACH; i++) {
                asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(two) : "r"(pairs[r][i / 8][i % 8] & 0x7fff7fff));
            }
            const u32 most = __reduce_max_sync(~0U, max(two << 16, two & 0xffff0000));
            if (threadIdx.x % 32 == 0) rounding.largest[turn][r][threadIdx.x / 32] = most;
        }
    }

    static INLINE u32 two_codes(u32 low, u32 high, float factor) {
        u16 codes;
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
            : "=h"(codes)
            : "f"(__uint_as_float(high) * factor), "f"(__uint_as_float(low) * factor));
        return codes;
    }

    // The columns of a piece take the order of the weights' (see ../packing.h). A row that is not finite gets a scale
    // that is not.
    template <class Put> INLINE void round(float *scales, Put put) const {
        constexpr u32 LEAST_LARGEST = (127 - 100) << 23;
        UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++) {
            if (first + r >= rows) continue;
            u32 most = LEAST_LARGEST;
            UNROLL for (int warp = 0; warp < TEAM_THREADS / 32; warp++) {
                most = max(most, rounding.largest[turn][r][team() + warp]);
            }
            const float scale = __uint_as_float(most) * (1.0F / 448), factor = 448 / __uint_as_float(most);
            if (piece(0) == 0) scales[first + r] = scale;
            UNROLL for (int i = 0; i < EACH; i++) {
                u32 words[4];
                UNROLL for (int t = 0; t < 4; t++) {
                    const u32 early = pairs[r][i][t], late = pairs[r][i][4 + t];
                    words[t] = two_codes(early << 16, late << 16, factor) |
                               two_codes(early & 0xffff0000, late & 0xffff0000, factor) << 16;
                }
                if (piece(i) < ROW_PIECES) put(first + r, piece(i), uint4{words[0], words[1], words[2], words[3]});
            }
        }
    }
};

INLINE void hold_rows(const kerf_cuda_args &args, char *memory, int rows) {
    ROLLED for (int first = 0, turn = 0; first < rows; first += BATCH_ROWS, turn ^= 1) {
        const Unrounded some(args.chains[0], memory, first, rows, turn);
        some.measure(), await_rounders();
        some.round(rounding.scales[0], [&](int row, int piece, uint4 codes) {
            ((uint4 *)(memory + HELD_AT))[piece * HELD_ROWS + row] = codes;
        });
    }
    fence_engines(), await_rounders();
}

INLINE void await_shared_rows() { await(shared_address(&rounding.is_ready), 0); }

// Rows go by ticket, so a block waits only for blocks that are running. The three counters, which follow those of
// grouping.cuh, are zero again afterwards.
INLINE void share_rows(const kerf_cuda_args &args, int start, int rows) {
    u32 *tickets = at<u32>(args.arrivals) + 4, *done = tickets + 1, *gone = tickets + 2, own = 0;
    const u32 count = div_up(rows - start, BATCH_ROWS);
    if (threadIdx.x == 0) rounding.tickets[0] = atomicAdd(tickets, 1);
    await_rounders();
    ROLLED for (u32 ticket; (ticket = rounding.tickets[own % 2]) < count; own++) {
        const u32 next = threadIdx.x == 0 ? atomicAdd(tickets, 1) : 0;
        const Unrounded some(args.chains[0], nullptr, start + ticket * BATCH_ROWS, rows, own % 2);
        some.measure();
        if (threadIdx.x == 0) rounding.tickets[1 - own % 2] = next;
        await_rounders();
        some.round(at<float>(args.code_scales),
                   [&](u32 row, u32 piece, uint4 codes) { at<uint4>(args.codes)[row * ROW_PIECES + piece] = codes; });
    }
    await_rounders();
    if (threadIdx.x == 0) {
        if (own) asm volatile("red.release.gpu.add.u32 [%0], %1;" ::"l"(done), "r"(own) : "memory");
        u32 seen;
        do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(done) : "memory");
        while (seen < count);
        asm volatile("fence.proxy.async.global;" ::: "memory");
        arrive(shared_address(&rounding.is_ready));
        if (atomicInc(gone, gridDim.x - 1) == gridDim.x - 1) *tickets = 0, *done = 0;
    }
    await_shared_rows();
}

// By the whole block, before the ring starts.
INLINE void start_rounding() {
    if (!HELD_ROWS && threadIdx.x == 0)
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(&rounding.is_ready)) : "memory");
}

INLINE void round_rows(const kerf_cuda_args &args, char *memory, int start, int rows) {
    if constexpr (!HOLDS_ROW) wait_for_inputs(args);
    if constexpr (HELD_ROWS)
        hold_rows(args, memory, rows);
    else
        share_rows(args, start, rows);
}
