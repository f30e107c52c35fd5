// The keys and values that an index selected for one row. They are numbered as if they were all that the row saw: those
// of the listed blocks, and then those after the last complete block.
// Constants: BLOCK and TOP_K.
#pragma once
#include "cache.cuh"

INLINE int complete_blocks(int position) { return (position + 1) / BLOCK; }
INLINE int listed_positions(int position) { return min(complete_blocks(position), TOP_K) * BLOCK; }
INLINE int last_selected(int position) { return listed_positions(position) + (position + 1) % BLOCK - 1; }

struct SelectedCache {
    const Cache all;
    const float *blocks;
    int complete, listed, high;

    // It waits for the list.
    INLINE SelectedCache(const kerf_cuda_args &args, const kerf_cuda_row &row, int kv_head, int part, int, int high)
        : all(args, row, kv_head, part, 0, row.position), blocks(row_at<float>(args.inputs[1], blockIdx.z)),
          complete(complete_blocks(row.position)), listed(listed_positions(row.position)), high(high) {
        wait_for_inputs(args);
    }

    // 0, or NaN if the selection failed.
    INLINE float spoil() const { return __ldcg(blocks) * 0; }

    // The list may hold anything while a launch is timed alone.
    INLINE u32 position_of(int index) const {
        if (index >= listed) return complete * BLOCK + index - listed;
        return min(__float2uint_rz(__ldcg(blocks + index / BLOCK)), complete - 1U) * BLOCK + index % BLOCK;
    }

    // A warp takes LINES neighbouring positions, and each lane finds one of them.
    template <bool VALUES> INLINE void copy(u32 to, int tile, int = NONE_FRESH) const {
        constexpr int LINES = TILE / (THREADS / 32), PIECES = (VALUES ? PART : DIM) / 8, ROUNDS = LINES * PIECES / 32;
        constexpr int BATCH = IS_CODED && ROUNDS % 8 == 0 ? 8 : 2;
        const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * LINES;
        const u32 position = position_of(min(tile * TILE + first + lane % LINES, high));
        const u64 own = all.page_at(position / PAGE, VALUES) + position % PAGE * POSITION;
        ROLLED for (int start = lane; start < LINES * PIECES; start += BATCH * 32) {
            HeadPiece pieces[BATCH];
            UNROLL for (int j = 0; j < BATCH; j++) {
                const int i = start + j * 32;
                pieces[j].fetch(__shfl_sync(~0U, own, i / PIECES), i % PIECES + VALUES * all.first_piece);
            }
            UNROLL for (int j = 0; j < BATCH; j++) {
                const int i = start + j * 32, line = first + i / PIECES;
                pieces[j].land(to + piece_offset<VALUES>(line, i % PIECES), tile * TILE + line <= high);
            }
        }
    }

    INLINE void copy_fresh(u32, u32, int, int) const {}
};
