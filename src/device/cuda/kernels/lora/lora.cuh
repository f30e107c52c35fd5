// What LoRA's two kernels share. A block takes a tile of rows that have one adapter, and one of the matrices that read
// the same input. Ranks go in groups of 16. The sums of Ax are split along the columns, so that many blocks share them:
// a row of the first kernel's output has, for each matrix, the 16 sums of each split of each group.
// A load takes microseconds while a matmul fills its ring, so each block loads its factors before it waits for its
// inputs, and then all of those at once.
#pragma once
#include "common.cuh"

constexpr int GROUP = KERF_CUDA_RANK_GROUP, MOST_SPLITS = KERF_CUDA_LORA_SPLITS, RANKS = KERF_CUDA_RANK_LIMIT;

static_assert(WARPS * 32 == KERF_CUDA_ADAPTER_ROWS * GROUP / 2, "a thread adds up two ranks of a row");

using Tile = const kerf_cuda_adapter_tile;

INLINE Tile &tile_of(const kerf_cuda_args &args, u32 index) {
    return ((Tile *)(at<u32>(args.step) + step_of(args).adapter_tiles))[index];
}

// It has no groups if the rows have no adapter, or theirs leaves the matrix alone. `count` numbers the first matrix.
struct Factors {
    u64 a = 0, b = 0;
    u32 groups = 0, splits = 1;
    float scale = 0;

    INLINE Factors(const kerf_cuda_args &args, Tile &tile) {
        if (!tile.factors) return;
        const kerf_cuda_factors &own = at<kerf_cuda_factors>(tile.factors)[args.count + blockIdx.y];
        a = own.a, b = own.b, groups = own.groups, scale = own.scale;
        splits = min(RANKS / GROUP / max(groups, 1U), MOST_SPLITS);
    }
};

// Neighbouring words, past the L1 cache. Arrays stand in for vector types, whose assignment in an unrolled loop can
// keep NVRTC 13.0 compiling for ever.
INLINE void load(u32 (&to)[2], u64 from) {
    asm volatile("ld.global.cg.v2.b32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from) : "memory");
}

INLINE void load(u32 (&to)[4], u64 from) {
    asm volatile("ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from)
                 : "memory");
}

INLINE u64 address_of(const kerf_cuda_rows &rows, u32 row) { return rows.address + row * rows.stride; }
