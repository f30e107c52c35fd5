// A warp's dot products on Hopper's FP8 tensor cores. Their sums keep only 13 bits, so each 128 columns are summed from
// zero, and then added in f32 under the weights' scale, and with BLOCK_SCALES the tokens'. The ring's unit is such a
// block of 128 columns, whose line has as many bytes as one of 64 halves.
#pragma once
#include "e4m3_rows.cuh"
#include "multiply.cuh"

struct E4m3Block : Reader {
    static constexpr int CODES_AT = PANEL * sizeof(float), UNIT_BYTES = CODES_AT + PANEL * BLOCK_COLUMNS;
};

// A stage is cut into pieces of one unit and SPAN tokens, of which DEPTH are under way. Where the registers hold only
// one, the tensor cores work for the other four warps while these add it.
constexpr int SPAN = least(8 * OCTETS, 128), SPANS = 8 * OCTETS / SPAN, PIECES = STAGE_UNITS * SPANS;
constexpr int SCALES_AT = PANELS_AT + 2 * WARPS * PANEL_BYTES;
constexpr int DEPTH = least(PIECES, SPAN == 128 && WARPS == 8 ? 1 : SPAN > 16 ? 2 : 4);

struct E4m3Stage {
    const Ring &ring;
    const int fill, warp, lane;
    float partials[DEPTH][SPAN / 8][4], scales[STAGE_UNITS][2];

    INLINE E4m3Stage(const Ring &ring, int fill, int warp, int lane) : ring(ring), fill(fill), warp(warp), lane(lane) {}

    // With fewer than 8 tokens, the other sums are of whatever follows them.
    INLINE u64 tokens(int unit, int span, int step) const {
        if constexpr (!HELD_ROWS && TOKENS == 1) return describe(ring.address(), 16, 0, false) + unit * 8 + step * 2;
        if constexpr (!HELD_ROWS) return describe_tokens(ring, unit, step) + span * SPAN * LINE / 16;
        return describe(shared_address(ring.memory) + HELD_AT, HELD_ROWS * 16, 0, false) +
               ((fill * STAGE_UNITS + unit) * 8 + step * 2) * HELD_ROWS;
    }

    template <int PIECE> INLINE void start() {
        constexpr int unit = PIECE / SPANS, span = PIECE % SPANS, AT = PANELS_AT + unit * E4m3Block::UNIT_BYTES;
        auto &partial = partials[PIECE % DEPTH];
        const u64 weights =
            describe(ring.address() + AT + E4m3Block::CODES_AT + warp / 4 * 8 * PANEL_BYTES, 128, PANEL_BYTES, false);
        wgmma_begin(partial);
        wgmma_e4m3<false>(partial, weights, tokens(unit, span, 0));
        UNROLL for (int step = 1; step < 4; step++)
            wgmma_e4m3(partial, weights + step * 256 / 16, tokens(unit, span, step));
        wgmma_commit();
        UNROLL for (int side = 0; side < 2 && span == 0; side++) scales[unit][side] =
            ((const float *)(ring.data() + AT + (2 * warp + side) * PANEL_BYTES))[lane / 4];
    }

    // The block scales of this lane's two tokens of an octet.
    INLINE float2 token_scales(int unit, int octet) const {
        const int token = octet * 8 + lane % 4 * 2;
        if constexpr (!HELD_ROWS) return *(const float2 *)(ring.data() + SCALES_AT + unit * SCALE_BYTES + token * 4);
        const float *held = (const float *)(ring.memory + HELD_SCALES_AT) + (fill * STAGE_UNITS + unit) * HELD_ROWS;
        return {held[min(token, HELD_ROWS - 1)], held[min(token + 1, HELD_ROWS - 1)]};
    }

    template <int PIECE> INLINE void add(Sums &sums) {
        constexpr int unit = PIECE / SPANS, FIRST = PIECE % SPANS * (SPAN / 8);
        auto &partial = partials[PIECE % DEPTH];
        wgmma_wait<least(DEPTH - 1, PIECES - 1 - PIECE)>(partial);
        if constexpr (PIECE == PIECES - 1 && !SCALE_BYTES) SPANS > DEPTH ? ring.release() : ring.release_after_loads();
        UNROLL for (int octet = 0; octet < SPAN / 8; octet++) {
            const float2 two = BLOCK_SCALES ? token_scales(unit, FIRST + octet) : float2{};
            UNROLL for (int i = 0; i < 4; i++) {
                const float scale = BLOCK_SCALES ? scales[unit][i / 2] * (i % 2 ? two.y : two.x) : scales[unit][i / 2];
                sums[FIRST + octet][i] = kept(fmaf(partial[octet][i], scale, sums[FIRST + octet][i]));
            }
        }
        if constexpr (PIECE == PIECES - 1 && SCALE_BYTES) ring.release_after_loads();
    }

    template <int TURN = 0> INLINE void run(Sums &sums) {
        if constexpr (TURN < PIECES) start<TURN>();
        if constexpr (TURN + 1 >= DEPTH) add<TURN + 1 - DEPTH>(sums);
        if constexpr (TURN + 2 < PIECES + DEPTH) run<TURN + 1>(sums);
    }
};

// By the filling warp, after the stage's panels.
INLINE void fill_scales(const Ring &ring, const kerf_cuda_args &args, int token, int first_unit) {
    UNROLL for (int unit = 0; unit < STAGE_UNITS && SCALE_BYTES; unit++) asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" : :
        "r"(ring.address() + SCALES_AT + unit * SCALE_BYTES), "l"(scale_address(args, token, first_unit + unit)),
        "r"(SCALE_BYTES), "r"(ring.full()) : "memory");
}

INLINE void copy_4(u32 to, u64 from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

// The block scale of one token in a stage's unit, by a gatherer. `first` is the address of its row's first scale.
INLINE void copy_scale(const Ring &ring, int unit, int token, u64 first, u32 row_unit) {
    copy_4(ring.address() + SCALES_AT + unit * SCALE_BYTES + token * 4, first + row_unit * SCALED_ROWS * sizeof(float));
}

// Without BLOCK_SCALES, the sums still lack their rows' scales.
INLINE void multiply_codes(Sums &sums, Ring &ring, int warp, int lane) {
    ROLLED for (int i = 0; i < FILLS; i++, ring.advance()) {
        ring.await_full();
        E4m3Stage(ring, i, warp, lane).run(sums);
    }
}

INLINE const float *row_scales(int warp) { return rounding.scales[HELD_ROWS || BLOCK_SCALES ? 0 : warp]; }

// As multiply_codes, while each warp fetches the row_scales of the tile that starts at `token`.
INLINE void multiply_e4m3(Sums &sums, Ring &ring, const kerf_cuda_args &args, int token, int warp, int lane) {
    if constexpr (BLOCK_SCALES) return multiply_codes(sums, ring, warp, lane);
    const float *scales = row_scales(warp);
    if constexpr (IS_ROUNDED) {
        __syncwarp();
        UNROLL for (int first = 0; first < TOKENS; first += 32) if (first + lane < TOKENS) {
            const u32 row = min(token + first + lane, step_of(args).rows - 1);
            copy_4(shared_address(scales + first + lane), args.codes + row * args.chains[0].in.stride + INPUT_COLUMNS);
        }
    } else if constexpr (!HELD_ROWS) {
        __syncwarp();
        UNROLL for (int first = 0; first < TOKENS; first += 4 * 32) if (first + 4 * lane < TOKENS)
            copy_16(shared_address(scales + first + 4 * lane), scale_address(args, token + first + 4 * lane, 0));
    }
    multiply_codes(sums, ring, warp, lane);
    if constexpr (!HELD_ROWS) asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
}

INLINE void scale_rows(Sums &sums, int warp, int lane) {
    UNROLL for (int octet = 0; octet < OCTETS && !BLOCK_SCALES; octet++) {
        const float2 two = ((const float2 *)row_scales(warp))[octet * 4 + lane % 4];
        UNROLL for (int i = 0; i < 4; i++) sums[octet][i] *= i % 2 ? two.y : two.x;
    }
}
