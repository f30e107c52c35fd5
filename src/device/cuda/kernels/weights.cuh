// Reading packed weights. ../packing.h describes the bytes.
//
// A reader holds a lane's share of one unit. Its pair j is columns 8j + 2 (lane % 4) and the next, of the row lane / 4.
// It is made from the unit's bytes and from a Head, which its `read_head` made from the last head before the unit.
#pragma once
#include "common.cuh"

// Some 16-bit values, two to a word.
template <int COUNT> struct alignas(2 * COUNT) Factors {
    u32 words[COUNT / 2];

    // In this form the choice of a half costs no instruction.
    INLINE u32 both(int i) const {
        u16 low, high;
        asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(words[i / 2]));
        return twice(i % 2 ? high : low);
    }
};

// What a reader has unless it says otherwise. If HEAD_IS_SPLIT, lane 4g + t reads what the head has for its unit t.
// If HAS_ROW_FACTORS, a panel starts with an f32 for each row, which its pairs leave out.
struct Reader {
    static constexpr bool QUANTIZED = true, HEAD_IS_SPLIT = false, HAS_ROW_FACTORS = false;
    static constexpr Format FORMAT = f16;
    static constexpr int HEAD_BYTES = 0, HEAD_UNITS = 1;
    using Head = Factors<2>;

    static INLINE Head read_head(const char *, int) { return {}; }
};

template <class R> constexpr u32 FACTOR_BYTES = R::HAS_ROW_FACTORS ? PANEL * sizeof(float) : 0;

template <class R> constexpr u32 bytes_before(u32 unit) {
    const u32 heads = (unit + R::HEAD_UNITS - 1) / R::HEAD_UNITS;
    return (unit ? FACTOR_BYTES<R> : 0) + heads * R::HEAD_BYTES + unit * R::UNIT_BYTES;
}

INLINE const char *at_shared(u32 address) { return (const char *)__cvta_shared_to_generic(address); }

// A whole warp's way along a panel.
template <class R> struct PanelReader {
    typename R::Head head = {};
    float factor = 1;
    u32 next = 0; // the shared address of the next unit or head

    // Loads unit `first + unit` of the row. The compiler knows `unit`.
    INLINE R load(u32 first, int unit, int lane) {
        if (R::HAS_ROW_FACTORS && unit == 0 && first == 0)
            factor = ((const float *)at_shared(next))[lane / 4], next += FACTOR_BYTES<R>;
        constexpr int WORDS = sizeof head / 4; // NVRTC 13.0 can loop for ever on copies of whole structs
        if (R::HEAD_BYTES && (first + unit) % R::HEAD_UNITS == 0) {
            const typename R::Head read = R::read_head(at_shared(next), lane);
            UNROLL for (int i = 0; i < WORDS; i++) head.words[i] = read.words[i];
            next += R::HEAD_BYTES;
        }
        typename R::Head own;
        UNROLL for (int i = 0; i < WORDS; i++) own.words[i] =
            R::HEAD_IS_SPLIT ? __shfl_sync(~0U, head.words[i], (first + unit) % 4, 4) : head.words[i];
        next += R::UNIT_BYTES;
        return R(at_shared(next - R::UNIT_BYTES), lane, own);
    }
};

// One weight, for a thread on its own.
template <class R> INLINE float weight_at(const char *panel, int row, u32 column) {
    const u32 unit = column / UNIT, headed = unit - unit % R::HEAD_UNITS;
    const char *bytes = panel + bytes_before<R>(unit + 1) - R::UNIT_BYTES;
    if constexpr (!R::QUANTIZED) {
        return widen<R::FORMAT>(((const u16 *)bytes)[column % UNIT / 8 * 64 + row * 8 + column % 8]);
    } else {
        const auto head = R::read_head(panel + max(bytes_before<R>(headed), FACTOR_BYTES<R>), row * 4 + unit % 4);
        const R reader(bytes, row * 4 + column % 8 / 2, head);
        u32 two = 0;
        UNROLL for (int j = 0; j < 8; j++) two = j == column % UNIT / 8 ? reader.pair(j) : two;
        const float weight = widen<R::FORMAT>((u16)(two >> column % 2 * 16));
        return R::HAS_ROW_FACTORS ? weight * ((const float *)panel)[row] : weight;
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
