// Rounds a matmul's bf16 input to E4M3. Each row, or with BLOCK_SCALES each 128 columns of it, has a scale that takes
// its largest magnitude to 448. The warps that multiply do it as the launch starts, so no launch before needs to see a
// whole row.
// With HELD_ROWS, each block rounds all the rows, and holds them after its ring as [16 columns][row], and then their
// scales. Without, the blocks share the rows out, and all wait until the launch's scratch memory has them.
// If there is a HELD_WIDTH, held_row.cuh has left the input where the codes go.
// If IS_ROUNDED, the norm before has left the codes in the input's place.
// A row of the step may have ROW_INPUTS inputs, one for each chosen expert. Each is a row of its own here.
// Constants: those of the ring; HELD_ROWS, or 0; BLOCK_SCALES; IS_ROUNDED; ROW_INPUTS; and ROUNDING_TEAMS, 1 or WARPS,
// of which each has ROWS_AT_ONCE in registers.
#pragma once
#include "e4m3_codes.cuh"
#include "ring.cuh"

constexpr int BLOCK_COLUMNS = 2 * UNIT, INPUT_COLUMNS = UNITS * BLOCK_COLUMNS, ROW_PIECES = INPUT_COLUMNS / 16;
constexpr int ROUNDERS = WARPS * 32, TEAM_THREADS = ROUNDERS / ROUNDING_TEAMS;
constexpr int BATCH_ROWS = ROUNDING_TEAMS * ROWS_AT_ONCE;

struct RoundingState {
    u64 is_ready; // a barrier
    u32 tickets[2], largest[2][ROWS_AT_ONCE][WARPS];
    alignas(16) float scales[HELD_ROWS || BLOCK_SCALES ? 1 : WARPS][round_up(TOKENS, 8)]; // of whole rows
};
__shared__ RoundingState rounding;

constexpr int HELD_SCALES_AT = HELD_AT + HELD_ROWS * INPUT_COLUMNS; // block scales, as [unit][row]

// In the scratch memory, a unit's block scales lie together for so many rows that a tile's are one run.
constexpr int SCALED_ROWS = 256;

INLINE u64 scale_address(const kerf_cuda_args &args, u32 row, u32 unit) {
    const u32 index = BLOCK_SCALES ? (row / SCALED_ROWS * UNITS + unit) * SCALED_ROWS + row % SCALED_ROWS : row;
    return args.code_scales + index * sizeof(float);
}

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

    // Of some of this thread's pieces.
    INLINE u32 own_largest(int r, int first_piece, int count) const {
        u32 two = 0;
        UNROLL for (int i = 8 * first_piece; i < 8 * (first_piece + count); i++) {
            asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(two) : "r"(pairs[r][i / 8][i % 8] & 0x7fff7fff));
        }
        return max(two << 16, two & 0xffff0000);
    }

    INLINE void measure() const {
        UNROLL for (int r = 0; r < ROWS_AT_ONCE && !BLOCK_SCALES; r++) {
            const u32 most = __reduce_max_sync(~0U, own_largest(r, 0, EACH));
            if (threadIdx.x % 32 == 0) rounding.largest[turn][r][threadIdx.x / 32] = most;
        }
    }

    // Of the columns that share a scale with a piece. Eight lanes have a block.
    INLINE float largest(int r, int i) const {
        u32 most = LEAST_LARGEST;
        if constexpr (BLOCK_SCALES) {
            most = max(most, own_largest(r, i, 1));
            UNROLL for (int distance = 1; distance < 8; distance *= 2) most =
                max(most, __shfl_xor_sync(~0U, most, distance));
        } else {
            UNROLL for (int warp = 0; warp < TEAM_THREADS / 32; warp++) {
                most = max(most, rounding.largest[turn][r][team() + warp]);
            }
        }
        return __uint_as_float(most);
    }

    // The columns of a piece take the order of the weights' (see ../packing.h).
    template <class Scale, class Put> INLINE void round(Scale scale_of, Put put) const {
        UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++) {
            if (first + r >= rows) continue;
            float factor = 0;
            UNROLL for (int i = 0; i < EACH; i++) {
                if (BLOCK_SCALES || i == 0) {
                    const float most = largest(r, i);
                    factor = factor_for(most);
                    if (BLOCK_SCALES ? piece(i) % 8 == 0 && piece(i) < ROW_PIECES : piece(i) == 0)
                        *scale_of(first + r, piece(i) / 8) = scale_for(most);
                }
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
        const auto scale_of = [&](int row, int unit) {
            return BLOCK_SCALES ? (float *)(memory + HELD_SCALES_AT) + unit * HELD_ROWS + row
                                : &rounding.scales[0][row];
        };
        some.round(scale_of, [&](int row, int piece, uint4 codes) {
            ((uint4 *)(memory + HELD_AT))[piece * HELD_ROWS + row] = codes;
        });
    }
    fence_engines(), await_rounders();
}

INLINE void await_shared_rows() { await(shared_address(&rounding.is_ready), 0); }

// To the L2 cache, so that memory is busy while the batch before is rounded.
INLINE void prefetch_batch(const kerf_cuda_rows &in, int first, int rows) {
    const u32 bytes = min(BATCH_ROWS, rows - first) * (u32)in.stride;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(in.address + first * in.stride), "r"(bytes));
}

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
        if (ROW_INPUTS == 1 && threadIdx.x == 0 && next < count)
            prefetch_batch(args.chains[0].in, start + next * BATCH_ROWS, rows);
        await_rounders();
        some.round([&](u32 row, u32 unit) { return at<float>(scale_address(args, row, unit)); },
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
    else if constexpr (!IS_ROUNDED)
        share_rows(args, start, rows);
}
