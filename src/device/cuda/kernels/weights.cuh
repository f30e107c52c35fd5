// Reading packed weights. ../layout.h describes the bytes.
#pragma once
#include "common.cuh"

// Halves and Codes hold a lane's share of one unit. Its pair j is columns 8j + 2 (lane % 4) and the next, of the row
// lane / 4.
template <Format FORMAT> struct Halves {
    static constexpr bool QUANTIZED = false;
    static constexpr int UNIT_BYTES = PANEL * UNIT * 2;
    u32 pairs[8];

    INLINE Halves(const char *unit, int lane) {
        UNROLL for (int j = 0; j < 8; j++) pairs[j] = ((const u32 *)unit)[j * 32 + lane];
    }

    INLINE u32 pair(int j) const { return pairs[j]; }

    static INLINE float value(const char *unit, int row, int column) {
        return widen<FORMAT>(((const u16 *)unit)[column / 8 * 64 + row * 8 + column % 8]);
    }
};

// The second panel of a tile that has only one.
struct Absent {
    static constexpr bool QUANTIZED = true;
    static constexpr int UNIT_BYTES = 0;

    INLINE Absent(const char *, int) {}
    INLINE u32 pair(int) const { return 0; }
};

// BITS of each of a lane's 16 codes. A pair's two fields are 16 bits apart.
template <int BITS> struct Plane {
    u32 words[2] = {};

    INLINE Plane(const char *plane, int lane) {
        if constexpr (BITS == 4) *(uint2 *)words = ((const uint2 *)plane)[lane];
        if constexpr (BITS == 2) words[0] = ((const u32 *)plane)[lane];
        if constexpr (BITS == 1) words[0] = __byte_perm(((const u16 *)plane)[lane], 0, 0x4140);
    }

    // Lays pair j's fields over `below`, from bit `place` of each half.
    INLINE u32 over(u32 below, int j, int place) const {
        if constexpr (BITS == 0) return below;
        const u32 word = words[j * BITS / 16], mask = ((1U << BITS) - 1) * 0x10001U << place;
        const int shift = j * BITS % 16 - place;
        u32 result;
        asm("lop3.b32 %0, %1, %2, %3, 0xea;"
            : "=r"(result)
            : "r"(shift >= 0 ? word >> shift : word << -shift), "r"(mask), "r"(below));
        return result;
    }
};

// A weight is fma(code - ZERO, scale, minimum), rounded once to f16. LEVELS are a table for the codes, or 0.
template <int BITS, int ZERO, int GROUP, bool HAS_MIN, u64 LOW_LEVELS, u64 HIGH_LEVELS> struct Codes {
    static constexpr bool QUANTIZED = true;
    static constexpr int LOW = BITS < 4 ? 2 : 4, SCALES = UNIT / GROUP, FACTORS = SCALES * (1 + HAS_MIN);
    static constexpr int UNIT_BYTES = UNIT * BITS + PANEL * FACTORS * 2;

    struct alignas(FACTORS * 2) Factors {
        u16 halves[FACTORS];
    };
    Plane<LOW> low;
    Plane<BITS - LOW> high;
    Factors factors;

    INLINE Codes(const char *unit, int lane)
        : low(unit, lane), high(unit + UNIT * LOW, lane), factors(((const Factors *)(unit + UNIT * BITS))[lane / 4]) {}

    static INLINE u32 look_up(u32 codes) {
        const u32 selectors = (codes | codes >> 8) & 0x0707, upper = (codes >> 3 & 0x10001) * 0xff;
        const u32 early = __byte_perm((u32)LOW_LEVELS, LOW_LEVELS >> 32, selectors);
        const u32 late = __byte_perm((u32)HIGH_LEVELS, HIGH_LEVELS >> 32, selectors);
        return ((early & ~upper) | (late & upper)) & 0x00ff00ff;
    }

    INLINE u32 pair(int j) const {
        // In the f16 2^(10 - place), bit `place` counts 1: a code laid there is added to it exactly.
        const int place = LOW == 4 && BITS <= 6 && !LOW_LEVELS ? j % 2 * 4 : 0, group = j * 8 / GROUP;
        const u32 base = ((25 - place) << 10) * 0x10001U, scale = twice(factors.halves[group]);
        u32 two = LOW_LEVELS ? look_up(low.over(0, j, 0)) | base : high.over(low.over(base, j, place), j, place + LOW);
        asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(two) : "r"(base | (ZERO << place) * 0x10001U));
        if constexpr (HAS_MIN)
            asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(two) : "r"(scale), "r"(twice(factors.halves[SCALES + group])));
        else
            asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(two) : "r"(scale));
        return two;
    }

    static INLINE float value(const char *unit, int row, int column) {
        const Codes codes(unit, row * 4 + column % 8 / 2);
        u32 two = 0;
        UNROLL for (int j = 0; j < 8; j++) two = j == column / 8 ? codes.pair(j) : two;
        return widen<f16>((u16)(two >> column % 2 * 16));
    }
};
