// A matmul's stages, which one warp fills while WARPS others multiply.
// A stage holds STAGE_UNITS units of columns: first the tokens', then two panels of weights for each warp. The tokens
// are lines of 128 bytes, [unit][token], and the 16-byte piece i of line l lies at i ^ l % 8, or at i if there is one
// token. If PAIRED, two blocks take the same tokens, and each fetches every other stage's for both. If HOLDS_ROW, the
// step has one row. It lies whole behind the barriers, at HELD_AT, and no stage has tokens. If UNDER_WAY is not 0, the
// launch is paced: no more than that many fills are under way at once, since every other load on the card waits behind
// them.
#pragma once
#include "stages.cuh"
#include "weights.cuh"

// Warps besides the filling one, which copy the tokens in its place.
#ifndef GATHERERS
#define GATHERERS 0
#endif

// e4m3_rows.cuh may hold rows whole in shared memory, so that no stage has tokens. It may also give the tokens
// SCALE_BYTES for each unit, which follow a stage's panels.
#if !E4M3
#define HELD_ROWS 0
#define SCALE_BYTES 0
#endif

constexpr int FILLERS = (HOPPER ? 1 : 32) + 32 * GATHERERS;
constexpr int LINE = UNIT * 2, TOKEN_BYTES = HOLDS_ROW || HELD_ROWS ? 0 : STAGE_UNITS * TOKENS * LINE;
constexpr int HELD_AT = STAGES * STAGE_BYTES + KERF_CUDA_BARRIER_BYTES;
constexpr int UNIT_STRIDE = HOLDS_ROW ? LINE : TOKENS * LINE; // from a piece of a token to that in its next unit
constexpr int PANELS_AT = round_up(TOKEN_BYTES, 1024);
constexpr u64 EVICT_FIRST = 0x12f0000000000000, EVICT_NORMAL = 0x1000000000000000; // policies of the L2 cache

struct alignas(64) TensorMap {
    u64 opaque[16];
};

INLINE u32 piece_offset(int unit, int token, int piece) {
    const u32 line = unit * TOKENS + token;
    return line * LINE + (TOKENS == 1 ? piece : piece ^ line % 8) * 16;
}

INLINE void await_partner() {
    if constexpr (PAIRED) asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Of a stage's panel i, where each warp has two numbers. If no tile has a second panel, TILE_PANELS is 1.
constexpr int panel_at(int i) { return PANELS_AT + (i / 2 * TILE_PANELS + i % 2) * PANEL_BYTES; }

using Panels = u64[2 * WARPS];

// The bytes before a unit, in a tile's first or second panel.
template <class P> constexpr u32 side_bytes(int side, u32 unit) {
    return side ? bytes_before<typename P::Second>(unit) : bytes_before<typename P::First>(unit);
}

template <class P> INLINE u32 fill_bytes(int side, u32 fill) {
    return side_bytes<P>(side, (fill + 1) * STAGE_UNITS) - side_bytes<P>(side, fill * STAGE_UNITS);
}

struct Ring : Stages {
    u32 held = shared_address(memory) + HELD_AT;

    // A piece of a token in one of this stage's units. The stage has fill number `fill`.
    INLINE u32 piece_at(int fill, int unit, int token, int piece) const {
        if constexpr (HOLDS_ROW) return held + (fill * STAGE_UNITS + unit) * LINE + piece * 16;
        return address() + piece_offset(unit, token, piece);
    }

    // The ring as it was `count` fills ago, at most STAGES. Before the first fill, a stage counts as full.
    INLINE Ring behind(u32 count) const {
        const bool wraps = stage < count;
        return {{memory, stage - count + (wraps ? STAGES : 0), parity ^ wraps}};
    }

    // Before a fill.
    INLINE void await_turn() const {
        if constexpr (UNDER_WAY > 0) behind(UNDER_WAY).await_full();
    }

    INLINE void start() const { Stages::start(FILLERS, WARPS * (32 + PAIRED)), await_partner(); }

    // wgmma sees what threads have copied only after a fence.
    INLINE void await_full() const {
        Stages::await_full();
        if constexpr (WGMMA && GATHERERS) fence_engines();
    }

    // An arrival can overtake the warp's own loads, and the copy engine would then write under them.
    INLINE void release_after_loads() const { fence_engines(), release(); }

    // In a pair, each warp also tells the other block.
    INLINE void release() const {
        Stages::release();
        if constexpr (PAIRED) __syncwarp();
        if (PAIRED && threadIdx.x % 32 == 0)
            asm volatile("{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                         "mbarrier.arrive.shared::cluster.b64 _, [there];}" ::"r"(empty()),
                         "r"(1 - blockIdx.x % 2)
                         : "memory");
    }

#if HOPPER
    // Fill number `fill` of each panel of P's tiles. The tokens must follow.
    template <class P> INLINE void fill_panels(const Panels &panels, u32 fill, bool read_once) const {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :
                     : "r"(full()), "r"(WARPS * (fill_bytes<P>(0, fill) + fill_bytes<P>(1, fill)) +
                                        (GATHERERS ? 0 : TOKEN_BYTES + STAGE_UNITS * SCALE_BYTES))
                     : "memory");
        UNROLL for (int i = 0; i < 2 * WARPS; i += P::Second::UNIT_BYTES ? 1 : 2) {
            const u32 bytes = fill_bytes<P>(i % 2, fill);
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                         "[%0], [%1], %2, [%3], %4;"
                         :
                         : "r"(address() + panel_at(i)), "l"(panels[i] + side_bytes<P>(i % 2, fill * STAGE_UNITS)),
                           "r"(bytes), "r"(full()), "l"(read_once ? EVICT_FIRST : EVICT_NORMAL)
                         : "memory");
        }
    }

    INLINE void fill_tokens(const TensorMap &map, const kerf_cuda_rows &, int token, int, int unit) const {
#define COPY_TOKENS(form, blocks)                                                                   \
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" form \
                 " [%0], [%1, {0, %2, %3}], [%4]" blocks ";" ::"r"(address()),                      \
                 "l"(&map), "r"(token), "r"(unit), "r"(full())                                      \
                 : "memory")
        if constexpr (HOLDS_ROW) return;
        if constexpr (!PAIRED)
            COPY_TOKENS("", "");
        else if (unit / STAGE_UNITS % 2 == blockIdx.x % 2)
            COPY_TOKENS(".multicast::cluster", ", 3");
    }
#else
    template <class P> INLINE void fill_panels(const Panels &panels, u32 fill, bool) const {
        UNROLL for (int i = 0; i < 2 * WARPS; i += P::Second::UNIT_BYTES ? 1 : 2) {
            const u32 bytes = fill_bytes<P>(i % 2, fill), to = address() + panel_at(i);
            for (u32 done = threadIdx.x % 32 * 16; done < bytes; done += 32 * 16)
                copy_16(to + done, panels[i] + side_bytes<P>(i % 2, fill * STAGE_UNITS) + done);
        }
    }

    INLINE void fill_tokens(const TensorMap &, const kerf_cuda_rows &in, int token, int rows, int unit) const {
        const int piece = threadIdx.x % 8;
        for (int t = threadIdx.x % 32 / 8; !HOLDS_ROW && t < min(TOKENS, rows - token); t += 4) {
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
