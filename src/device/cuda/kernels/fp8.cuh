// Widens FP8 weights in registers, wherever Hopper's FP8 tensor cores do not take them. It is part of weights.cuh.
#pragma once

// A code's bits, laid into a bf16, are 2^-120 of its value. A weight is that times 2^120 times its scale, which is
// taken as the sum of two bf16s.
template <int GROUP> struct Fp8 : Reader {
    static constexpr Format FORMAT = bf16;
    static constexpr int SCALES = div_up(UNIT, GROUP), UNIT_BYTES = PANEL * UNIT;
    static constexpr int HEAD_BYTES = PANEL * SCALES * sizeof(float), HEAD_UNITS = div_up(GROUP, UNIT);
    using Head = Factors<4 * SCALES>;
    u32 words[4];
    Head head;

    static INLINE Head read_head(const char *bytes, int lane) {
        Head head;
        UNROLL for (int i = 0; i < SCALES; i++) {
            const float scale = ((const float *)bytes)[lane / 4 * SCALES + i] * 0x1p120F;
            head.words[2 * i] = pack<bf16>(scale, scale);
            const float rest = scale - widen<bf16>((u16)head.words[2 * i]);
            head.words[2 * i + 1] = pack<bf16>(rest, rest);
        }
        return head;
    }

    INLINE Fp8(const char *unit, int lane, Head head) : head(head) {
        UNROLL for (int i = 0; i < 4; i++) words[i] = ((const u32 *)unit)[i * 32 + lane];
    }

    static INLINE u32 multiply_add(u32 a, u32 b, u32 c) {
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
        return a;
    }

    INLINE u32 pair(int j) const {
        const u32 top = j % 2 ? words[j / 2] : words[j / 2] << 8, two = (top & 0x80008000) | (top >> 4 & 0x07f007f0);
        const int at = j * 8 / GROUP * 2;
        return multiply_add(two, head.words[at], multiply_add(two, head.words[at + 1], 0x80008000));
    }
};
