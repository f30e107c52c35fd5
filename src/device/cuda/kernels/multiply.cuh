// A warp's dot products along all the columns, as the ring delivers them. P is a Matmul of matmul.cu.
#pragma once
#include "ring.cuh"
#if WGMMA
#include "wgmma.cuh"
#endif

constexpr int FILLS = UNITS / STAGE_UNITS, OCTETS = div_up(TOKENS, 8);
using Sums = float[OCTETS][4];
using Steps = u32[4][4]; // a unit's weights, as the tensor cores take them

// A lane's way along its tile's two panels.
template <class P, bool = P::QUANTIZED> struct TileReader {
    struct Unit {
        typename P::First first;
        typename P::Second second;

        INLINE u32 at(int step, int i) const {
            return i % 2 ? second.pair(2 * step + i / 2) : first.pair(2 * step + i / 2);
        }
    };
    PanelReader<typename P::First> first;
    PanelReader<typename P::Second> second;
    int panels, lane;

    INLINE TileReader(int warp, int lane) : panels(PANELS_AT + 2 * warp * PANEL_BYTES), lane(lane) {}

    // Units must be loaded in order.
    INLINE Unit load(const Ring &ring, u32 fill, int unit) {
        return {first.load(ring.data() + panels, fill * STAGE_UNITS, unit, lane),
                second.load(ring.data() + panels + PANEL_BYTES, fill * STAGE_UNITS, unit, lane)};
    }

    INLINE void finish(Sums &sums) const {
        UNROLL for (int i = 0; i < 4 * OCTETS; i++) {
            float &sum = sums[i / 4][i % 4];
            sum = i % 4 < 2 ? P::First::scaled(sum, first.head) : P::Second::scaled(sum, second.head);
        }
    }
};

template <class P> struct TileReader<P, false> {
    struct Unit {
        Steps steps;

        INLINE u32 at(int step, int i) const { return steps[step][i]; }
    };
    u32 own;

    INLINE TileReader(int warp, int lane)
        : own(PANELS_AT + (2 * warp + lane / 8 % 2) * PANEL_BYTES + lane / 16 * 128 + lane % 8 * 16) {}

    INLINE Unit load(const Ring &ring, u32, int unit) const {
        Unit loaded;
        UNROLL for (int step = 0; step < 4; step++)
            load_matrices(loaded.steps[step], ring.address() + own + (unit * 4 + step) * 256);
        return loaded;
    }

    INLINE void finish(Sums &) const {}
};

// Gives `use` the stage's units from AT on, each while the next one's loads are under way.
template <int AT, class Tiles, class Use>
INLINE void units_from(const typename Tiles::Unit &now, Tiles &reader, const Ring &ring, u32 fill, Use use) {
    const auto take = [&] {
        Steps steps;
        UNROLL for (int i = 0; i < 16; i++) steps[i / 4][i % 4] = now.at(i / 4, i % 4);
        use(steps, AT);
    };
    if constexpr (AT + 1 < STAGE_UNITS) {
        const auto next = reader.load(ring, fill, AT + 1);
        take(), units_from<AT + 1>(next, reader, ring, fill, use);
    } else {
        take();
    }
}

template <class Tiles, class Use> INLINE void each_unit(Tiles &reader, const Ring &ring, u32 fill, Use use) {
    units_from<0>(reader.load(ring, fill, 0), reader, ring, fill, use);
}

#if WGMMA
INLINE u64 describe_tokens(const Ring &ring, int unit, int step) {
    return describe(ring.address(), 16, 8 * LINE, true) + (unit * TOKENS * LINE + step * 32) / 16;
}

// A unit is unpacked while the tensor cores work on the one before.
template <class P> INLINE void multiply_unpacked(Sums &sums, Ring &ring, int warp, int lane) {
    TileReader<P> reader(warp, lane);
    ROLLED for (int i = 0; i < FILLS; i++, ring.advance()) {
        ring.await_full();
        each_unit(reader, ring, i, [&](const Steps &weights, int unit) {
            wgmma_begin(sums);
            UNROLL for (int step = 0; step < 4; step++) wgmma(sums, weights[step], describe_tokens(ring, unit, step));
            wgmma_commit(), wgmma_wait<1>();
        });
        wgmma_wait<0>(sums);
        ring.release_after_loads();
    }
    reader.finish(sums);
}

// The tensor cores read 16-bit weights where they lie. A stage is released once the next one's steps are queued.
INLINE void multiply_in_place(Sums &sums, Ring &ring, int warp) {
    Ring previous = ring;
    ROLLED for (int i = 0; i < FILLS; i++, previous = ring, ring.advance()) {
        ring.await_full();
        const u64 weights = describe(ring.address() + PANELS_AT + warp / 4 * 8 * PANEL_BYTES, 128, PANEL_BYTES, false);
        wgmma_begin(sums);
        UNROLL for (int step = 0; step < 4 * STAGE_UNITS; step++)
            wgmma(sums, weights + step * 256 / 16, describe_tokens(ring, step / 4, step % 4));
        wgmma_commit(), wgmma_wait<1>();
        if (i > 0) previous.release();
    }
    wgmma_wait<0>(sums);
    previous.release();
}

template <class P> INLINE void multiply(Sums &sums, Ring &ring, int warp, int lane) {
    if constexpr (P::QUANTIZED)
        multiply_unpacked<P>(sums, ring, warp, lane);
    else
        multiply_in_place(sums, ring, warp);
}
#else
template <class P> INLINE void multiply(Sums &sums, Ring &ring, int warp, int lane) {
    TileReader<P> reader(warp, lane);
    ROLLED for (int i = 0; i < FILLS; i++, ring.advance()) {
        ring.await_full();
        each_unit(reader, ring, i, [&](const Steps &weights, int unit) {
            UNROLL for (int half = 0; half < 2; half++) {
                UNROLL for (int octet = 0; octet < OCTETS; octet++) {
                    u32 tokens[4];
                    const int token = octet * 8 + lane % least(TOKENS, 8);
                    load_matrices(tokens, ring.piece_at(i, unit, token, half * 4 + lane / 8));
                    mma<INPUT>(sums[octet], weights[2 * half], tokens[0], tokens[1]);
                    mma<INPUT>(sums[octet], weights[2 * half + 1], tokens[2], tokens[3]);
                }
            }
        });
        ring.release_after_loads();
    }
    reader.finish(sums);
}
#endif
