// Fetching later launches' weights into the L2 cache, while a paced launch no longer reads its own.
#pragma once
#include "ring.cuh"

INLINE u32 cycles_now() {
    u32 now;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
    return now;
}

// By the filling thread, with its ring past its last fill. Pieces go at the core's share of the memory's pace, since
// all other loads would wait behind a burst, and stop when the block has no more to multiply. `chosen` are the experts
// of the launch's route.
INLINE void prefetch_later_weights(const kerf_cuda_prefetches &all, const Ring &ring, const u32 *chosen = nullptr) {
#if UNDER_WAY
    if (all.count == 0) return;
    const Ring last = ring.behind(1);
    ring.await_turn();
    u32 due = cycles_now();
    ROLLED for (u32 i = 0; i < all.count; i++) {
        const kerf_cuda_prefetch &p = all.matrices[i];
        ROLLED for (u32 k = p.first + blockIdx.x; k < p.end; k += gridDim.x, due += all.pause) {
            const u32 piece = k * p.leap % p.pieces;
            u64 offset = (u64)piece * all.piece_bytes;
            if (chosen && p.expert_bytes)
                offset = (u64)chosen[piece % all.choices] * p.expert_bytes + piece / all.choices * all.piece_bytes;
            for (;; __nanosleep(64)) {
                if (last.is_released()) return;
                if ((int)(cycles_now() - due) >= 0) break;
            }
            asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(p.address + offset),
                         "r"(all.piece_bytes), "l"(EVICT_FIRST)
                         : "memory");
        }
    }
#endif
}
