// Hopper's step for four warps at once: sums[64][TOKENS] += a[64][16] b[16][TOKENS]. Each warp's share of the sums lies
// as mma's does, and gets the same bits.
#pragma once
#include "common.cuh"

// An asm statement must name each of its registers.
#define TEN(d) "%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9,"
#define SUMS_1(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SUMS_4(i) SUMS_1(i), SUMS_1(i + 1), SUMS_1(i + 2), SUMS_1(i + 3)
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)

// clang-format off
#if TOKENS == 32
#define SUMS SUMS_4(0)
#define SUM_NAMES TEN() "%10,%11,%12,%13,%14,%15"
#define SHARED_NAMES "%17, %16"
#define REGISTER_NAMES "{%17,%18,%19,%20}, %16"
#elif TOKENS == 64
#define SUMS SUMS_4(0), SUMS_4(4)
#define SUM_NAMES TEN() TEN(1) TEN(2) "%30,%31"
#define SHARED_NAMES "%33, %32"
#define REGISTER_NAMES "{%33,%34,%35,%36}, %32"
#elif TOKENS == 128
#define SUMS SUMS_16(0)
#define SUM_NAMES TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60,%61,%62,%63"
#define SHARED_NAMES "%65, %64"
#define REGISTER_NAMES "{%65,%66,%67,%68}, %64"
#else
#define SUMS SUMS_16(0), SUMS_16(16)
#define SUM_NAMES TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) \
    "%120,%121,%122,%123,%124,%125,%126,%127"
#define SHARED_NAMES "%129, %128"
#define REGISTER_NAMES "{%129,%130,%131,%132}, %128"
#endif
// clang-format on

#define QUOTE(text) #text
#define SHAPE(tokens, format) "m64n" QUOTE(tokens) "k16.f32." QUOTE(format) "." QUOTE(format)
#define WGMMA_STEP "wgmma.mma_async.sync.aligned." SHAPE(TOKENS, INPUT) " {" SUM_NAMES "}, "

// Where an operand lies: its 8 x 8 matrices are `across` bytes apart along the chain, and `down` bytes apart otherwise.
INLINE u64 describe(u32 address, u32 across, u32 down, bool swizzled) {
    return (address & 0x3ffff) >> 4 | across >> 4 << 16 | (u64)(down >> 4) << 32 | (u64)swizzled << 62;
}

INLINE void wgmma(float (&sums)[TOKENS / 8][4], u64 a, u64 b) {
    asm volatile(WGMMA_STEP SHARED_NAMES ", 1, 1, 1, 0, 0;" : SUMS : "l"(b), "l"(a) : "memory");
}

INLINE void wgmma(float (&sums)[TOKENS / 8][4], const u32 (&a)[4], u64 b) {
    asm volatile(WGMMA_STEP REGISTER_NAMES ", 1, 1, 1, 0;"
                 : SUMS
                 : "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])
                 : "memory");
}

INLINE void wgmma_begin(float (&sums)[TOKENS / 8][4]) { asm volatile("wgmma.fence.sync.aligned;" : SUMS::"memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING> INLINE void wgmma_wait(float (&sums)[TOKENS / 8][4]) {
    if constexpr (PENDING == 0)
        asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS::"memory");
    else
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}
