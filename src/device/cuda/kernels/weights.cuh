// Reading packed weights. ../layout.h describes the bytes.
#pragma once
#include "common.cuh"

template <Format FORMAT> struct Halves {
    static constexpr bool QUANTIZED = false;
    static constexpr int UNIT_BYTES = PANEL * UNIT * 2;

    static INLINE float value(const char *unit, int row, int column) {
        return widen<FORMAT>(((const u16 *)unit)[column / 8 * 64 + row * 8 + column % 8]);
    }

    // pairs[j] gets columns 8j + 2 (lane % 4) and the next, of row lane / 4.
    static INLINE void read(u32 (&pairs)[8], const char *unit, int lane) {
        UNROLL for (int j = 0; j < 8; j++) pairs[j] = ((const u32 *)unit)[j * 32 + lane];
    }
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

INLINE u32 twice(u16 half) {
    u32 pair;
    asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(half));
    return pair;
}

// A weight is fma(code - ZERO, scale, minimum), rounded once to f16. LEVELS are a table for the codes, or 0.
template <int BITS, int ZERO, int GROUP, bool HAS_MIN, u64 LOW_LEVELS, u64 HIGH_LEVELS> struct Codes {
    static constexpr bool QUANTIZED = true;
    static constexpr int LOW = BITS < 4 ? 2 : 4, SCALES = UNIT / GROUP, FACTORS = SCALES * (1 + HAS_MIN);
    static constexpr int UNIT_BYTES = UNIT * BITS + PANEL * FACTORS * 2;

    struct alignas(FACTORS * 2) Factors {
        u16 halves[FACTORS];
    };

    static INLINE u32 look_up(u32 codes) {
        const u32 selectors = (codes | codes >> 8) & 0x0707, upper = (codes >> 3 & 0x10001) * 0xff;
        const u32 low = __byte_perm((u32)LOW_LEVELS, LOW_LEVELS >> 32, selectors);
        const u32 high = __byte_perm((u32)HIGH_LEVELS, HIGH_LEVELS >> 32, selectors);
        return ((low & ~upper) | (high & upper)) & 0x00ff00ff;
    }

    static INLINE void read(u32 (&pairs)[8], const char *unit, int lane) {
        const Plane<LOW> low(unit, lane);
        const Plane<BITS - LOW> high(unit + UNIT * LOW, lane);
        const Factors factors = ((const Factors *)(unit + UNIT * BITS))[lane / 4];
        UNROLL for (int j = 0; j < 8; j++) {
            // In the f16 2^(10 - place), bit `place` counts 1: a code laid there is added to it exactly.
            const int place = LOW == 4 && BITS <= 6 && !LOW_LEVELS ? j % 2 * 4 : 0;
            const u32 base = ((25 - place) << 10) * 0x10001U, group = j * 8 / GROUP;
            u32 pair =
                LOW_LEVELS ? look_up(low.over(0, j, 0)) | base : high.over(low.over(base, j, place), j, place + LOW);
            asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(base | (ZERO << place) * 0x10001U));
            if constexpr (HAS_MIN)
                asm("fma.rn.f16x2 %0, %0, %1, %2;"
                    : "+r"(pair)
                    : "r"(twice(factors.halves[group])), "r"(twice(factors.halves[SCALES + group])));
            else
                asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(twice(factors.halves[group])));
            pairs[j] = pair;
        }
    }

    static INLINE float value(const char *unit, int row, int column) {
        u32 pairs[8], pair = 0;
        read(pairs, unit, row * 4 + column % 8 / 2);
        UNROLL for (int j = 0; j < 8; j++) pair = j == column / 8 ? pairs[j] : pair;
        return widen<f16>((u16)(pair >> column % 2 * 16));
    }
};
