// A ring of stages in shared memory, which one warp fills while WARPS others multiply.
// A stage holds STAGE_UNITS units of columns: first the tokens', then two panels of weights for each warp. The tokens
// are lines of 128 bytes, [unit][token], and the 16-byte piece i of line l lies at i ^ l % 8.
#pragma once
#include "common.cuh"

// Warps besides the filling one, which copy the tokens in its place.
#ifndef GATHERERS
#define GATHERERS 0
#endif

constexpr int FILLERS = (HOPPER ? 1 : 32) + 32 * GATHERERS;
constexpr int LINE = UNIT * 2, TOKEN_BYTES = STAGE_UNITS * TOKENS * LINE;
constexpr int PANELS_AT = round_up(TOKEN_BYTES, 1024);

struct alignas(64) TensorMap {
    u64 opaque[16];
};

INLINE u32 piece_offset(int unit, int token, int piece) {
    const u32 line = unit * TOKENS + token;
    return line * LINE + (piece ^ line % 8) * 16;
}

INLINE void await(u32 barrier, u32 parity) {
#if HOPPER
#define WAIT "try_wait"
#else
#define WAIT "test_wait"
#endif
    asm volatile("{.reg .pred done; again: mbarrier." WAIT
                 ".parity.shared.b64 done, [%0], %1; @!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

using Panels = u64[2 * WARPS];

struct Ring {
    const char *memory;
    u32 stage = 0, parity = 0;

    INLINE const char *data() const { return memory + stage * STAGE_BYTES; }
    INLINE u32 address() const { return shared_address(memory) + stage * STAGE_BYTES; }
    INLINE u32 full() const { return shared_address(memory) + STAGES * STAGE_BYTES + stage * 16; }
    INLINE u32 empty() const { return full() + 8; }

    INLINE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }

    // By the whole block.
    INLINE void start() const {
        if (threadIdx.x < STAGES) {
            const Ring own = {memory, threadIdx.x};
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(own.full()), "r"(FILLERS) : "memory");
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(own.empty()), "r"(WARPS * 32) : "memory");
            if constexpr (HOPPER) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        }
        __syncthreads();
    }

    // wgmma sees what threads have copied only after a fence.
    INLINE void await_full() const {
        await(full(), parity);
        if constexpr (WGMMA && GATHERERS) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    INLINE void await_empty() const { await(empty(), parity ^ 1); }

    // An arrival can overtake the warp's own loads, and the copy engine would then write under them.
    INLINE void release_after_loads() const {
        if constexpr (HOPPER) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        release();
    }

    INLINE void release() const { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(empty()) : "memory"); }

    INLINE void arrive_after_copies() const {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full()) : "memory");
    }

#if HOPPER
    // Fill number `fill` of each panel, whose even and odd ones have FIRST and SECOND bytes. The tokens must follow.
    template <int FIRST, int SECOND> INLINE void fill_panels(const Panels &panels, int fill, bool read_once) const {
        constexpr u64 EVICT_FIRST = 0x12f0000000000000, EVICT_NORMAL = 0x1000000000000000;
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :
                     : "r"(full()), "n"(WARPS * (FIRST + SECOND) + (GATHERERS ? 0 : TOKEN_BYTES))
                     : "memory");
        UNROLL for (int i = 0; i < 2 * WARPS; i += SECOND ? 1 : 2) {
            const u32 bytes = i % 2 ? SECOND : FIRST;
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                         "[%0], [%1], %2, [%3], %4;"
                         :
                         : "r"(address() + PANELS_AT + i * PANEL_BYTES), "l"(panels[i] + fill * bytes), "r"(bytes),
                           "r"(full()), "l"(read_once ? EVICT_FIRST : EVICT_NORMAL)
                         : "memory");
        }
    }

    INLINE void fill_tokens(const TensorMap &map, const kerf_cuda_rows &, int token, int, int unit) const {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1, {0, %2, %3}], [%4];"
                     :
                     : "r"(address()), "l"(&map), "r"(token), "r"(unit), "r"(full())
                     : "memory");
    }
#else
    template <int FIRST, int SECOND> INLINE void fill_panels(const Panels &panels, int fill, bool) const {
        UNROLL for (int i = 0; i < 2 * WARPS; i += SECOND ? 1 : 2) {
            const u32 bytes = i % 2 ? SECOND : FIRST, to = address() + PANELS_AT + i * PANEL_BYTES;
            for (u32 done = threadIdx.x % 32 * 16; done < bytes; done += 32 * 16)
                copy_16(to + done, panels[i] + fill * bytes + done);
        }
    }

    INLINE void fill_tokens(const TensorMap &, const kerf_cuda_rows &in, int token, int rows, int unit) const {
        const int piece = threadIdx.x % 8;
        for (int t = threadIdx.x % 32 / 8; t < min(TOKENS, rows - token); t += 4) {
            const u64 from = in.address + (token + t) * in.stride + unit * LINE + piece * 16;
            UNROLL for (int u = 0; u < STAGE_UNITS; u++)
                copy_16(address() + piece_offset(u, t, piece), from + u * LINE);
        }
        arrive_after_copies();
    }
#endif
};

// On Hopper one lane of the filling warp does its work, and elsewhere all do.
INLINE bool fills() {
    u32 chosen = 1;
    if constexpr (HOPPER)
        asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
    return chosen;
}
