// Hopper's step for four warps at once: sums[64][N] += a[64][16] b[16][N], in the format INPUT. Each warp's share of
// the sums lies as mma's does, and gets the same bits. wgmma_e4m3 is the step of 32 columns of FP8.
#pragma once
#include "common.cuh"

// An asm statement must name each of its registers.
#define TEN(d) "%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9,"
#define SUMS_1(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SUMS_2(i) SUMS_1(i), SUMS_1(i + 1)
#define SUMS_4(i) SUMS_1(i), SUMS_1(i + 1), SUMS_1(i + 2), SUMS_1(i + 3)
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)

#define QUOTE(text) #text
#define STEP(n, format, names) \
    "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." QUOTE(format) "." QUOTE(format) " {" names "}, "
#define E4M3_STEP(n, names) "wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3 {" names "}, "

// `a` is in shared memory or in registers. Without ADDS a step starts a sum. If TRANSPOSED, a line of `b` runs across
// the sum. The last arguments are the numbers of the operands that follow the sums.
#define DEFINE_STEPS(N, SUMS, names, i, j, k, l, m, n, o)                                                        \
    template <bool ADDS = true> INLINE void wgmma(float(&sums)[N / 8][4], u64 a, u64 b) {                        \
        asm volatile(STEP(N, INPUT, names) "%" #i ", %" #j ", %" #k ", 1, 1, 0, 0;"                              \
                     : SUMS(0)                                                                                   \
                     : "l"(a), "l"(b), "n"(+ADDS)                                                                \
                     : "memory");                                                                                \
    }                                                                                                            \
    template <bool ADDS = true, bool TRANSPOSED = false>                                                         \
    INLINE void wgmma(float(&sums)[N / 8][4], const u32(&a)[4], u64 b) {                                         \
        asm volatile(STEP(N, INPUT, names) "{%" #i ",%" #j ",%" #k ",%" #l "}, %" #m ", %" #n ", 1, 1, %" #o ";" \
                     : SUMS(0)                                                                                   \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(+ADDS), "n"(+TRANSPOSED)          \
                     : "memory");                                                                                \
    }                                                                                                            \
    template <bool ADDS = true> INLINE void wgmma_e4m3(float(&sums)[N / 8][4], u64 a, u64 b) {                   \
        asm volatile(E4M3_STEP(N, names) "%" #i ", %" #j ", %" #k ", 1, 1;"                                      \
                     : SUMS(0)                                                                                   \
                     : "l"(a), "l"(b), "n"(+ADDS)                                                                \
                     : "memory");                                                                                \
    }                                                                                                            \
    INLINE void pin(float(&sums)[N / 8][4]) { asm volatile("" : SUMS(0)::"memory"); }

// clang-format off
#define SIXTY TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)
DEFINE_STEPS(8, SUMS_1, "%0,%1,%2,%3", 4, 5, 6, 7, 8, 9, 10)
DEFINE_STEPS(16, SUMS_2, "%0,%1,%2,%3,%4,%5,%6,%7", 8, 9, 10, 11, 12, 13, 14)
DEFINE_STEPS(32, SUMS_4, TEN() "%10,%11,%12,%13,%14,%15", 16, 17, 18, 19, 20, 21, 22)
DEFINE_STEPS(64, SUMS_8, TEN() TEN(1) TEN(2) "%30,%31", 32, 33, 34, 35, 36, 37, 38)
DEFINE_STEPS(128, SUMS_16, SIXTY "%60,%61,%62,%63", 64, 65, 66, 67, 68, 69, 70)
DEFINE_STEPS(256, SUMS_32, SIXTY TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127",
             128, 129, 130, 131, 132, 133, 134)
// clang-format on

// Where an operand lies: its 8 x 8 matrices are `across` bytes apart along the sum, and `down` bytes apart otherwise.
INLINE u64 describe(u32 address, u32 across, u32 down, bool swizzled) {
    return (address & 0x3ffff) >> 4 | across >> 4 << 16 | (u64)(down >> 4) << 32 | (u64)swizzled << 62;
}

// The compiler moves no use of the sums that are named across these.
template <class... Sums> INLINE void wgmma_begin(Sums &...sums) {
    (pin(sums), ...);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <int PENDING, class... Sums> INLINE void wgmma_wait(Sums &...sums) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    (pin(sums), ...);
}

INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
