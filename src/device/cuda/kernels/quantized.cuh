// The readers of the quantized types whose weights become f16. weights.cuh says what a reader is, and includes this.
#pragma once

// Arithmetic on pairs of f16.
INLINE u32 pair_sub(u32 a, u32 b) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

INLINE u32 pair_mul(u32 a, u32 b) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

INLINE u32 pair_fma(u32 a, u32 b, u32 c) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// Twice the f16 in which bit `place` counts 1. A code that is laid there is added to it exactly.
constexpr u32 base_for(int place) { return ((25 - place) << 10) * 0x10001U; }

INLINE u32 masked_over(u32 bits, u32 mask, u32 below) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(below));
    return bits;
}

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
        return masked_over(shift >= 0 ? word >> shift : word << -shift, mask, below);
    }
};

template <int BITS> struct Planes {
    static constexpr int LOW = BITS < 4 ? 2 : 4;
    Plane<LOW> low;
    Plane<BITS - LOW> high;

    INLINE Planes(const char *unit, int lane) : low(unit, lane), high(unit + UNIT * LOW, lane) {}

    // Where pair j's codes can be laid with the fewest shifts.
    static constexpr int place(int j) { return LOW == 4 && BITS <= 6 ? j % 2 * 4 : 0; }
    INLINE u32 over(u32 base, int j) const { return high.over(low.over(base, j, place(j)), j, place(j) + LOW); }
};

template <> struct Planes<8> {
    u32 words[4];

    INLINE Planes(const char *unit, int lane) {
        const uint4 four = ((const uint4 *)unit)[lane];
        words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
    }

    static constexpr int place(int) { return 0; }
    INLINE u32 over(u32 base, int j) const { return __byte_perm(words[j / 2], base, j % 2 ? 0x7372 : 0x7170); }
};

// A weight is fma(code - ZERO, scale, minimum), rounded once to f16. LEVELS are a table for the codes, or 0.
// With SCALE_BITS, a scale or a minimum is the f16 product of a field and of its row's d or dmin.
// With row factors too, a code is taken as a subnormal f16, which saves the subtraction: d was raised to suit.
template <int BITS, int ZERO, int GROUP, bool HAS_MIN, int SCALE_BITS, u64 LOW_LEVELS, u64 HIGH_LEVELS>
struct Codes : Reader {
    static constexpr int SCALES = UNIT / GROUP, FACTORS = SCALES * (1 + HAS_MIN), FIELD_BITS = FACTORS * SCALE_BITS;
    static constexpr int UNIT_BYTES = UNIT * BITS + (SCALE_BITS ? 0 : PANEL * FACTORS * 2);
    static constexpr int HEAD_BYTES = SCALE_BITS ? 4 * FIELD_BITS + PANEL * 2 * (1 + HAS_MIN) : 0, HEAD_UNITS = 4;
    static constexpr bool HEAD_IS_SPLIT = SCALE_BITS > 0, HAS_ROW_FACTORS = SCALE_BITS > 0 && HAS_MIN;
    using Head = Factors<FACTORS>;
    Planes<BITS> planes;
    Factors<FACTORS> factors;

    static INLINE Head read_head(const char *bytes, int lane) {
        Head head = {};
        if constexpr (SCALE_BITS > 0) {
            const u32 *words = (const u32 *)bytes + lane * FIELD_BITS / 32;
            const u32 own = FIELD_BITS == 32 ? words[0] : __funnelshift_r(words[0], words[1], lane * FIELD_BITS % 32);
            const u32 fields = __byte_perm(own, own << (16 - FIELD_BITS / 2), 0x7610);
            const char *rows = bytes + 4 * FIELD_BITS;
            const Factors<2> d = {HAS_MIN ? ((const u32 *)rows)[lane / 4] : ((const u16 *)rows)[lane / 4]};
            UNROLL for (int i = 0; i < FACTORS / 2; i++) {
                const bool is_min = 2 * i >= SCALES;
                const u32 base = base_for(is_min ? 10 : 0), zero = base | (HAS_MIN ? 0 : 0x10001U << (SCALE_BITS - 1));
                const u32 two = masked_over(fields >> i * SCALE_BITS, ((1U << SCALE_BITS) - 1) * 0x10001U, base);
                head.words[i] = pair_mul(pair_sub(two, zero), d.both(is_min));
            }
        }
        return head;
    }

    INLINE Codes(const char *unit, int lane, Head head)
        : planes(unit, lane), factors(SCALE_BITS ? head : ((const Head *)(unit + UNIT * BITS))[lane / 4]) {}

    static INLINE u32 look_up(u32 codes) {
        const u32 selectors = (codes | codes >> 8) & 0x0707, upper = (codes >> 3 & 0x10001) * 0xff;
        const u32 early = __byte_perm((u32)LOW_LEVELS, LOW_LEVELS >> 32, selectors);
        const u32 late = __byte_perm((u32)HIGH_LEVELS, HIGH_LEVELS >> 32, selectors);
        return ((early & ~upper) | (late & upper)) & 0x00ff00ff;
    }

    INLINE u32 pair(int j) const {
        const int place = LOW_LEVELS ? 0 : planes.place(j), group = j * 8 / GROUP;
        if constexpr (HAS_ROW_FACTORS) {
            const u32 scales = factors.words[group / 2];
            const Factors<2> placed = {place ? pair_mul(scales, ((15 - place) << 10) * 0x10001U) : scales};
            return pair_fma(planes.over(0, j), placed.both(group % 2), factors.both(SCALES + group));
        }
        const u32 base = base_for(place);
        u32 codes = planes.over(base, j);
        if constexpr (LOW_LEVELS != 0) codes = look_up(planes.low.over(0, j, 0)) | base;
        const u32 levels = pair_sub(codes, base | (ZERO << place) * 0x10001U);
        if constexpr (HAS_MIN)
            return pair_fma(levels, factors.both(group), factors.both(SCALES + group));
        else
            return pair_mul(levels, factors.both(group));
    }
};

// A weight is (code - zero) * scale, rounded to f16. Scales were raised by 2^LIFT, so that small ones keep their bits.
template <int BITS, int GROUP, int LIFT> struct Integers : Reader {
    static constexpr int UNIT_BYTES = UNIT * BITS, HEAD_BYTES = PANEL * 6, HEAD_UNITS = 2 * GROUP / UNIT;
    static constexpr bool HEAD_IS_SPLIT = GROUP > UNIT;
    using Head = Factors<HEAD_IS_SPLIT ? 2 : 4>; // a word is a group's scale and zero
    Planes<BITS> planes;
    Head head;

    static INLINE Head read_head(const char *bytes, int lane) {
        const u32 scales = ((const u32 *)bytes)[lane / 4], zeros = ((const u16 *)(bytes + PANEL * 4))[lane / 4];
        const u32 first = __byte_perm(scales, zeros, 0x6410), second = __byte_perm(scales, zeros, 0x6532);
        if constexpr (HEAD_IS_SPLIT)
            return {lane % 4 < 2 ? first : second};
        else
            return {first, second};
    }

    INLINE Integers(const char *unit, int lane, Head head) : planes(unit, lane), head(head) {}

    INLINE u32 pair(int j) const {
        const int place = planes.place(j), group = j * 8 / GROUP;
        const u32 base = base_for(place + LIFT), zero = (head.words[group] >> 16) * (0x10001U << place) + base;
        return pair_mul(pair_sub(planes.over(base, j), zero), head.both(2 * group));
    }
};

// An E2M1 code's bits, laid in an f16, are its value over 2^14. Its product with the scale is exact, and the row's
// factor does the rest.
template <int GROUP> struct Fp4 : Reader {
    static constexpr int SCALES = UNIT / GROUP, UNIT_BYTES = UNIT * 4 + PANEL * SCALES;
    static constexpr bool HAS_ROW_FACTORS = true;
    Plane<4> codes;
    Factors<SCALES> scales;

    INLINE Fp4(const char *unit, int lane, Head) : codes(unit, lane) {
        const char *rows = unit + UNIT * 4;
        const u32 bytes = SCALES == 2 ? ((const u16 *)rows)[lane / 4] : ((const u32 *)rows)[lane / 4];
        UNROLL for (int i = 0; i < SCALES / 2; i++) scales.words[i] = __byte_perm(bytes, 0, 0x4140 + i * 0x202) << 7;
    }

    // One multiplication moves a sign and a magnitude by different distances.
    INLINE u32 pair(int j) const {
        const u32 word = codes.words[j / 4];
        const u32 moved = j % 4 < 2    ? word << j % 4 * 3
                          : j % 4 == 2 ? (word & 0x40384038) * (2 + 64)
                                       : (word & 0x20072007) * (4 + 512);
        return pair_mul(moved & 0x8e008e00, scales.both(j * 8 / GROUP));
    }
};

// The parameters are a kerf_codebook's. A weight is (level / 2^LIFT) * (d * scale), and each product is rounded to f16.
template <int COLUMNS_EACH, int INDEX_BITS, int SIGN_BITS, int GROUP, int SCALE_BITS, int LIFT, u64 LEVELS,
          u64 SIGNED_LEVELS>
struct Codebook : Reader {
    static constexpr int SCALES = UNIT / GROUP, STRIDE = 8 / COLUMNS_EACH * INDEX_BITS;
    static constexpr int SCALES_AT = SIGN_BITS + 8 * STRIDE, HALVES = div_up(SCALES_AT + SCALES * SCALE_BITS, 16);
    static constexpr int UNIT_BYTES = PANEL * 2 * HALVES, HEAD_BYTES = PANEL * 2, HEAD_UNITS = 4;
    static constexpr bool SHARES_SIGNS = SIGN_BITS <= 8;
    u32 digits[4], shift, signs; // each pair's entry, and where the lane's digits lie in it
    Factors<SCALES> scales;

    // Only kernels that call this hold a table.
    static INLINE const u16 *entries() {
#define KERF_ENTRIES static const u16
#include "codebooks.c"
        if constexpr (COLUMNS_EACH == 4) return INDEX_BITS == 8 ? kerf_iq3_xxs_entries : kerf_iq3_s_entries;
        if constexpr (INDEX_BITS < 10) return INDEX_BITS == 8 ? kerf_iq2_xxs_entries : kerf_iq2_xs_entries;
        return INDEX_BITS == 10 ? kerf_iq2_s_entries : kerf_iq1_entries;
    }

    static INLINE Head read_head(const char *bytes, int lane) { return {((const u16 *)bytes)[lane / 4]}; }

    INLINE Codebook(const char *unit, int lane, Head d) {
        const int t = lane % 4;
        u32 words[HALVES / 2 + 2] = {};
        UNROLL for (int i = 0; i < HALVES / 2; i++) words[i] = ((const u32 *)unit)[i * PANEL + lane / 4];
        if constexpr (HALVES % 2) words[HALVES / 2] = ((const u16 *)unit)[(HALVES - 1) * PANEL + lane / 4];
        const auto from = [&](int bit) { return __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit % 32); };
        const auto entry = [&](int j) -> u32 {
            const u32 index = from(SIGN_BITS + j * STRIDE) >> (COLUMNS_EACH == 4 ? t / 2 * INDEX_BITS : 0);
            return __ldg(entries() + index % (1U << INDEX_BITS));
        };
        UNROLL for (int i = 0; i < 4; i++) digits[i] = entry(2 * i) + (entry(2 * i + 1) << 16);
        shift = COLUMNS_EACH == 4 ? t % 2 * 4 : t * 2;
        UNROLL for (int i = 0; i < SCALES / 2; i++) {
            const u32 fields = from(SCALES_AT + 2 * i * SCALE_BITS);
            const u32 spread = __byte_perm(fields << 1, fields << (17 - SCALE_BITS), 0x7610);
            const u32 odd = masked_over(spread, ((2U << SCALE_BITS) - 2) * 0x10001U, base_for(0) | 0x10001);
            scales.words[i] = pair_mul(pair_sub(odd, base_for(0)), d.both(0));
        }
        u32 later = words[1];
        if constexpr (SIGN_BITS == 56) { // the last column's signs make each eight even
            u32 parity = words[0] ^ (later &= 0xffffff);
            parity ^= parity << 16;
            later |= (parity ^ parity << 8) & 0xff000000;
        }
        signs = SHARES_SIGNS ? words[0] : __byte_perm(words[0], later, 0x1100 + t * 0x2222);
    }

    INLINE u32 pair(int j) const {
        const u32 selectors = digits[j / 2] >> shift >> j % 2 * 16 & (COLUMNS_EACH == 4 ? 0x0707 : 0x0303);
        const u32 bytes =
            SHARES_SIGNS ? __byte_perm((u32)(signs >> j * SIGN_BITS / 8 & 1 ? SIGNED_LEVELS : LEVELS), 0, selectors)
                         : __byte_perm((u32)LEVELS, LEVELS >> 32, selectors);
        const u32 levels = pair_sub(masked_over(bytes, 0x00ff00ff, base_for(LIFT)), base_for(LIFT) | 0x00800080);
        const u32 flips = SHARES_SIGNS ? 0 : signs << (7 - j) & 0x80008000;
        return pair_mul(levels ^ flips, scales.both(j * 8 / GROUP));
    }
};
