// Reading a position of a KV cache, eight dimensions at a time. chain.cuh has the layouts.
// Constants: STORED.
#pragma once
#include "chain.cuh"

// What the tensor cores take.
constexpr Format KV = STORED == bf16 ? bf16 : f16;
constexpr bool IS_CODED = STORED != KV;

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Both wait for all but the last PENDING batches: the thread's own, and the whole block's.
template <int PENDING> INLINE void await_own_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
template <int PENDING> INLINE void await_copies() { await_own_copies<PENDING>(), __syncthreads(); }

// Eight of a head's DIMS dimensions on their way. Those past its end, which are asked for only if PADDED, become zeros.
// So do those out of sight, since tensor cores multiply them too, and a page may hold anything there.
template <int DIMS, bool PADDED, bool = IS_CODED> struct Piece {
    u64 from;
    int size;

    INLINE void fetch(u64 position, int piece) {
        size = PADDED ? min(max(DIMS * 2 - piece * 16, 0), 16) : 16;
        from = position + (size ? piece * 16 : 0);
    }

    INLINE void land(u32 to, bool in_sight) const { copy_16(to, from, in_sight ? size : 0); }

    INLINE uint4 pairs() const {
        const uint4 all = __ldcg(at<uint4>(from));
        const auto part = [&](u32 pair, int i) { return size >= 4 * i + 4 ? pair : size > 4 * i ? pair & 0xffff : 0; };
        return {part(all.x, 0), part(all.y, 1), part(all.z, 2), part(all.w, 3)};
    }
};

// Codes pass through registers, so many should be fetched before the first lands. DIMS is a multiple of 32.
template <int DIMS, bool PADDED> struct Piece<DIMS, PADDED, true> {
    uint2 codes;
    u16 scale;
    bool exists;

    INLINE void fetch(u64 position, int piece) {
        exists = !PADDED || piece < DIMS / 8;
        if constexpr (PADDED) piece = min(piece, DIMS / 8 - 1);
        if constexpr (STORED == q4_0)
            codes.x = __ldcg(at<u32>(position) + piece);
        else
            codes = __ldcg(at<uint2>(position) + piece);
        if constexpr (STORED != fp8) scale = __ldcg(at<u16>(position + code_bytes<STORED>(DIMS)) + piece / 4);
    }

    // A byte under 0x64 is the f16 of 1024 plus that byte.
    INLINE u32 pair(int i, bool in_sight) const {
        const u32 word = i < 2 ? codes.x : codes.y;
        if constexpr (STORED == fp8) return widen_e4m3_pair((u16)((in_sight ? word : 0) >> i % 2 * 16));
        u32 two = STORED == q4_0 ? (codes.x >> 4 * i & 0x000f000f) | 0x64006400
                                 : __byte_perm(word ^ 0x80808080, 0x64, i % 2 ? 0x4342 : 0x4140);
        asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(two) : "r"(STORED == q4_0 ? 0x64086408 : 0x64806480));
        asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(two) : "r"(twice(in_sight ? scale : 0)));
        return two;
    }

    INLINE uint4 pairs(bool in_sight = true) const {
        in_sight &= exists;
        return {pair(0, in_sight), pair(1, in_sight), pair(2, in_sight), pair(3, in_sight)};
    }

    INLINE void land(u32 to, bool in_sight) const { *(uint4 *)__cvta_shared_to_generic(to) = pairs(in_sight); }
};
