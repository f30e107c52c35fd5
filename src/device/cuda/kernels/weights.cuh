// Reading packed weights. ../packing.h describes the bytes.
//
// A reader holds a lane's share of one unit. Its pair j is columns 8j + 2 (lane % 4) and the next, of the row lane / 4.
// It is made from the unit's bytes and from a Head, which its `read_head` made from the last head before the unit.
#pragma once
#include "common.cuh"

// Some 16-bit values, two to a word.
template <int COUNT> struct alignas(2 * COUNT) Factors {
    u32 words[COUNT / 2];

    INLINE u32 both(int i) const { return twice((u16)(words[i / 2] >> i % 2 * 16)); }
};

// What a reader has unless it says otherwise. If HEAD_IS_SPLIT, lane 4g + t reads what the head has for its unit t.
struct Reader {
    static constexpr bool QUANTIZED = true, HEAD_IS_SPLIT = false;
    static constexpr Format FORMAT = f16;
    static constexpr int HEAD_BYTES = 0, HEAD_UNITS = 0;
    using Head = Factors<2>;

    static INLINE Head read_head(const char *, int) { return {}; }

    // A weight or a row's sum, times any factor that its pairs leave out.
    template <class AnyHead> static INLINE float scaled(float x, const AnyHead &) { return x; }
};

template <class R> constexpr u32 bytes_before(u32 unit) {
    if constexpr (R::HEAD_UNITS > 0)
        return unit * R::UNIT_BYTES + (unit + R::HEAD_UNITS - 1) / R::HEAD_UNITS * R::HEAD_BYTES;
    else
        return unit * R::UNIT_BYTES + (unit ? R::HEAD_BYTES : 0);
}

// A whole warp's way along a panel.
template <class R> struct PanelReader {
    typename R::Head head = {};
    u32 offset = 0; // of the next unit or head, in its stage

    // Loads unit `first + unit` of a stage that starts at unit `first`. The compiler knows `unit`.
    INLINE R load(const char *stage, u32 first, int unit, int lane) {
        if (unit == 0) offset = 0;
        constexpr u32 PERIOD = R::HEAD_UNITS ? R::HEAD_UNITS : 1;
        if (R::HEAD_BYTES && (R::HEAD_UNITS ? (first + unit) % PERIOD == 0 : unit == 0 && first == 0))
            head = R::read_head(stage + offset, lane), offset += R::HEAD_BYTES;
        typename R::Head own = head;
        UNROLL for (int i = 0; i < (R::HEAD_IS_SPLIT ? (int)sizeof own / 4 : 0); i++) own.words[i] =
            __shfl_sync(~0U, own.words[i], (first + unit) % 4, 4);
        offset += R::UNIT_BYTES;
        return R(stage + offset - R::UNIT_BYTES, lane, own);
    }
};

// One weight, for a thread on its own.
template <class R> INLINE float weight_at(const char *panel, int row, u32 column) {
    const u32 unit = column / UNIT, headed = R::HEAD_UNITS ? unit - unit % max(R::HEAD_UNITS, 1) : 0;
    const char *bytes = panel + bytes_before<R>(unit + 1) - R::UNIT_BYTES;
    if constexpr (!R::QUANTIZED) {
        return widen<R::FORMAT>(((const u16 *)bytes)[column % UNIT / 8 * 64 + row * 8 + column % 8]);
    } else {
        const auto head = R::read_head(panel + bytes_before<R>(headed), row * 4 + unit % 4);
        const R reader(bytes, row * 4 + column % 8 / 2, head);
        u32 two = 0;
        UNROLL for (int j = 0; j < 8; j++) two = j == column % UNIT / 8 ? reader.pair(j) : two;
        return R::scaled(widen<R::FORMAT>((u16)(two >> column % 2 * 16)), head);
    }
}

template <Format FORMAT_> struct Halves : Reader {
    static constexpr bool QUANTIZED = false;
    static constexpr Format FORMAT = FORMAT_;
    static constexpr int UNIT_BYTES = PANEL * UNIT * 2;
    u32 pairs[8];

    INLINE Halves(const char *unit, int lane, Head) {
        UNROLL for (int j = 0; j < 8; j++) pairs[j] = ((const u32 *)unit)[j * 32 + lane];
    }

    INLINE u32 pair(int j) const { return pairs[j]; }
};

// The second panel of a tile that has only one.
struct Absent : Reader {
    static constexpr int UNIT_BYTES = 0;

    INLINE Absent(const char *, int, Head) {}
    INLINE u32 pair(int) const { return 0; }
};

#include "fp8.cuh"
#include "quantized.cuh"
