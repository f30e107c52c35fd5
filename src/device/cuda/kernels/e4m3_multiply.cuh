// A warp's dot products on Hopper's FP8 tensor cores. Their sums keep only 13 bits, so each 128 columns are summed from
// zero, and then added in f32 under the weights' scale. The ring's unit is such a block of 128 columns, whose line has
// as many bytes as one of 64 halves.
#pragma once
#include "e4m3_rows.cuh"
#include "multiply.cuh"

struct E4m3Block : Reader {
    static constexpr int CODES_AT = PANEL * sizeof(float), UNIT_BYTES = CODES_AT + PANEL * BLOCK_COLUMNS;
};

// A stage is cut into pieces of one unit and SPAN tokens, of which DEPTH are under way. Where the registers hold only
// one, the tensor cores work for the other four warps while these add it.
constexpr int SPAN = least(8 * OCTETS, 128), SPANS = 8 * OCTETS / SPAN, PIECES = STAGE_UNITS * SPANS;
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

    template <int PIECE> INLINE void add(Sums &sums) {
        auto &partial = partials[PIECE % DEPTH];
        wgmma_wait<least(DEPTH - 1, PIECES - 1 - PIECE)>(partial);
        if constexpr (PIECE == PIECES - 1) SPANS > DEPTH ? ring.release() : ring.release_after_loads();
        UNROLL for (int i = 0; i < SPAN / 2; i++) {
            float &sum = sums[PIECE % SPANS * (SPAN / 8) + i / 4][i % 4];
            sum = kept(fmaf(partial[i / 4][i % 4], scales[PIECE / SPANS][i % 4 / 2], sum));
        }
    }

    template <int TURN = 0> INLINE void run(Sums &sums) {
        if constexpr (TURN < PIECES) start<TURN>();
        if constexpr (TURN + 1 >= DEPTH) add<TURN + 1 - DEPTH>(sums);
        if constexpr (TURN + 2 < PIECES + DEPTH) run<TURN + 1>(sums);
    }
};

// The sums still lack their rows' scales.
INLINE void multiply_codes(Sums &sums, Ring &ring, int warp, int lane) {
    ROLLED for (int i = 0; i < FILLS; i++, ring.advance()) {
        ring.await_full();
        E4m3Stage(ring, i, warp, lane).run(sums);
    }
}

// `token` is the tile's first. Each warp fetches the scales of the tile's rows while it multiplies.
INLINE void multiply_e4m3(Sums &sums, Ring &ring, const kerf_cuda_args &args, int token, int warp, int lane) {
    const float *scales = rounding.scales[HELD_ROWS ? 0 : warp];
    if constexpr (!HELD_ROWS) {
        __syncwarp();
        UNROLL for (int first = 0; first < TOKENS; first += 4 * 32) if (first + 4 * lane < TOKENS)
            copy_16(shared_address(scales + first + 4 * lane), args.code_scales + (token + first + 4 * lane) * 4);
    }
    multiply_codes(sums, ring, warp, lane);
    if constexpr (!HELD_ROWS) asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
    UNROLL for (int octet = 0; octet < OCTETS; octet++) {
        const float2 two = ((const float2 *)scales)[octet * 4 + lane % 4];
        UNROLL for (int i = 0; i < 4; i++) sums[octet][i] *= i % 2 ? two.y : two.x;
    }
}
