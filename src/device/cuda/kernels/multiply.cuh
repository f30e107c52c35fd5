// A warp's dot products along all the columns, as the ring delivers them. P is a Matmul of matmul.cu.
#pragma once
#include "ring.cuh"
#if WGMMA
#include "wgmma.cuh"
#endif

constexpr int FILLS = UNITS / STAGE_UNITS, OCTETS = div_up(TOKENS, 8);
using Sums = float[OCTETS][4];
using Steps = u32[4][4]; // a unit's weights, as the tensor cores take them

template <class A, class B> constexpr bool IS_SAME = false;
template <class A> constexpr bool IS_SAME<A, A> = true;

// A lane's way along its tile's two panels.
template <class P, bool = P::QUANTIZED> struct TileReader {
    struct Unit {
        typename P::First first;
        typename P::Second second;

        INLINE u32 at(int step, int i) const {
            return i % 2 ? second.pair(2 * step + i / 2) : first.pair(2 * step + i / 2);
        }
    };
    static constexpr bool ARE_ALIKE = IS_SAME<typename P::First, typename P::Second>;
    PanelReader<typename P::First> first;
    PanelReader<typename P::Second> second;
    int panels, lane;

    INLINE TileReader(int warp, int lane) : panels(PANELS_AT + TILE_PANELS * warp * PANEL_BYTES), lane(lane) {}

    INLINE void enter(const Ring &ring) {
        first.next = ring.address() + panels, second.next = first.next + PANEL_BYTES;
    }

    // Unit `from + unit` of the row, where the compiler knows `unit`. A stage's units must be loaded in order.
    INLINE Unit load(u32 from, int unit) {
        if constexpr (ARE_ALIKE) second.next = first.next + PANEL_BYTES; // which saves a register
        return {first.load(from, unit, lane), second.load(from, unit, lane)};
    }

    INLINE void finish(Sums &sums) const {
        UNROLL for (int i = 0; i < 4 * OCTETS; i++) {
            if (i % 4 < 2 && P::First::HAS_ROW_FACTORS) sums[i / 4][i % 4] *= first.factor;
            if (i % 4 >= 2 && P::Second::HAS_ROW_FACTORS) sums[i / 4][i % 4] *= second.factor;
        }
    }
};

template <class P> struct TileReader<P, false> {
    struct Unit {
        Steps steps;

        INLINE u32 at(int step, int i) const { return steps[step][i]; }
    };
    u32 own, next;
    int lane;

    INLINE TileReader(int warp, int lane)
        : own(PANELS_AT + (2 * warp + lane / 8 % 2) * PANEL_BYTES + lane / 16 * 128 + lane % 8 * 16), lane(lane) {}

    INLINE void enter(const Ring &ring) { next = ring.address() + own; }

    INLINE Unit load(u32, int) {
        Unit loaded;
        UNROLL for (int step = 0; step < 4; step++) load_matrices(loaded.steps[step], next + step * 256);
        next += 4 * 256;
        return loaded;
    }

    INLINE void finish(Sums &) const {}
};

// Gives `use` what `load` gives for each of a stage's units from AT on, while the next one's loads are under way.
template <int AT, class Loaded, class Load, class Use> INLINE void units_from(const Loaded &now, Load load, Use use) {
    if constexpr (AT + 1 < STAGE_UNITS) {
        const Loaded next = load(AT + 1);
        use(now, AT), units_from<AT + 1>(next, load, use);
    } else {
        use(now, AT);
    }
}

template <class Load, class Use> INLINE void each_unit(Load load, Use use) { units_from<0>(load(0), load, use); }

template <int COUNT, class Unit> INLINE void unpack(u32 (&steps)[COUNT][4], const Unit &unit, int first) {
    UNROLL for (int i = 0; i < 4 * COUNT; i++) steps[i / 4][i % 4] = unit.at(first + i / 4, i % 4);
}

#if WGMMA
INLINE u64 describe_tokens(const Ring &ring, int unit, int step) {
    return describe(ring.address(), 16, 8 * LINE, true) + (unit * TOKENS * LINE + step * 32) / 16;
}

// Some steps are unpacked while the tensor cores work on those before, even from one stage to the next. The registers
// of the two take turns, so a stage must have an even number of such groups.
template <class P> INLINE void multiply_unpacked(Sums &sums, Ring &ring, int warp, int lane) {
    constexpr int GROUP = STAGE_UNITS % 2 ? 2 : 4;
    TileReader<P> reader(warp, lane);
    Ring previous = ring;
    ROLLED for (int i = 0; i < FILLS; i++, previous = ring, ring.advance()) {
        ring.await_full(), reader.enter(ring);
        const auto load = [&](int unit) { return reader.load(i * STAGE_UNITS, unit); };
        each_unit(load, [&](const auto &loaded, int unit) {
            UNROLL for (int first = 0; first < 4; first += GROUP) {
                u32 weights[GROUP][4];
                unpack(weights, loaded, first);
                wgmma_begin(sums);
                UNROLL for (int step = 0; step < GROUP; step++)
                    wgmma(sums, weights[step], describe_tokens(ring, unit, first + step));
                wgmma_commit(), wgmma_wait<1>();
                if (unit == 0 && first == 0 && i > 0) previous.release();
            }
        });
    }
    wgmma_wait<0>(sums);
    previous.release();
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
template <class P> INLINE void multiply_by_stages(Sums &sums, Ring &ring, int warp, int lane) {
    TileReader<P> reader(warp, lane);
    ROLLED for (int i = 0; i < FILLS; i++, ring.advance()) {
        ring.await_full(), reader.enter(ring);
        const auto load = [&](int unit) { return reader.load(i * STAGE_UNITS, unit); };
        each_unit(load, [&](const auto &loaded, int unit) {
            Steps weights;
            unpack(weights, loaded, 0);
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

// The units that a Stream's loop takes at a time.
constexpr int BATCH = STAGE_UNITS % 4 == 0 ? 4 : STAGE_UNITS > 7 && STAGE_UNITS % 3 == 0 ? 3 : STAGE_UNITS;

// With few rows, a warp often has a scheduler to itself, and nothing hides its waits. So its loop is short enough for
// the instruction cache, and its loads stay a unit ahead, even from one stage to the next.
template <class P> struct Stream {
    static_assert(STAGES > 1 || FILLS == 1, "it waits for a stage before it releases the one before");

    struct Loaded {
        typename TileReader<P>::Unit weights;
        u32 tokens[2][4];

        // As in PanelReader, it is copied by words.
        INLINE void operator=(const Loaded &other) {
            UNROLL for (u32 i = 0; i < sizeof other / 4; i++)((u32 *)this)[i] = ((const u32 *)&other)[i];
        }
    };
    TileReader<P> reader;
    Sums &sums;
    u32 tokens[2]; // where the lane's pieces of the batch's first unit lie

    INLINE void enter(const Ring &ring, int fill) {
        const int lane = reader.lane;
        reader.enter(ring);
        UNROLL for (int i = 0; i < 2; i++) tokens[i] = ring.piece_at(fill, 0, lane % TOKENS, i * 4 + lane / 8);
    }

    INLINE Loaded load(u32 from, int unit) {
        Loaded loaded = {reader.load(from, unit)};
        UNROLL for (int i = 0; i < 2; i++) load_matrices(loaded.tokens[i], tokens[i] + unit * UNIT_STRIDE);
        __syncwarp(); // or the compiler moves the loads down to their uses
        return loaded;
    }

    INLINE void add(const Loaded &loaded) {
        Steps weights;
        unpack(weights, loaded.weights, 0);
        UNROLL for (int step = 0; step < 4; step++) {
            const u32 *pieces = loaded.tokens[step / 2] + step % 2 * 2;
            mma<INPUT>(sums[0], weights[step], pieces[0], pieces[1]);
        }
    }

    // Adds a batch from its unit AT on, and leaves the next batch's first unit in `carried`. `turn` moves to that
    // batch, and returns where it starts.
    template <int AT, class Turn> INLINE void add_batch(Loaded &carried, const Loaded &now, u32 from, Turn turn) {
        const Loaded ahead = load(AT + 1 < BATCH ? from : turn(), (AT + 1) % BATCH);
        add(now);
        if constexpr (AT + 1 < BATCH)
            add_batch<AT + 1>(carried, ahead, from, turn);
        else
            carried = ahead;
    }

    // The last stage loads its own first unit again, for nothing. Any other has used all its loads when it is released.
    INLINE void run(Ring &ring) {
        ring.await_full(), enter(ring, 0);
        Loaded now = load(0, 0);
        ROLLED for (u32 i = 0; i < FILLS; i++, ring.advance()) {
            u32 from = i * STAGE_UNITS;
            const auto stay = [&] {
                tokens[0] += BATCH * UNIT_STRIDE, tokens[1] += BATCH * UNIT_STRIDE;
                return from + BATCH;
            };
            ROLLED for (int batch = 1; batch < STAGE_UNITS / BATCH; batch++, from += BATCH) {
                add_batch<0>(now, now, from, stay);
            }
            const u32 later = min(i + 1, FILLS - 1);
            Ring next = ring;
            if (later > i) next.advance();
            next.await_full();
            add_batch<0>(now, now, from, [&] { return enter(next, later), later * STAGE_UNITS; });
            if (later == i) fence_engines();
            ring.release();
        }
        reader.finish(sums);
    }
};

template <class P> INLINE void multiply(Sums &sums, Ring &ring, int warp, int lane) {
    if constexpr (P::QUANTIZED ? OCTETS == 1 : UNDER_WAY > 0)
        Stream<P>{{warp, lane}, sums}.run(ring);
    else
        multiply_by_stages<P>(sums, ring, warp, lane);
}
#endif
