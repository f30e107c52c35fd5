// A ring of stages in shared memory, which some threads fill while others use them. Each has two barriers.
// Constants: STAGES and STAGE_BYTES.
#pragma once
#include "common.cuh"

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

INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory"); }

// Orders threads' own loads and stores with those of the copy engine and of wgmma.
INLINE void fence_engines() {
    if constexpr (HOPPER) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

struct Stages {
    const char *memory;
    u32 stage = 0, parity = 0;

    INLINE const char *data() const { return memory + stage * STAGE_BYTES; }
    INLINE u32 address() const { return shared_address(memory) + stage * STAGE_BYTES; }
    INLINE u32 full() const { return shared_address(memory) + STAGES * STAGE_BYTES + stage * 16; }
    INLINE u32 empty() const { return full() + 8; }

    INLINE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }

    // By the whole block, with the arrivals that make a stage full and empty.
    INLINE void start(u32 fillers, u32 users) const {
        if (threadIdx.x < STAGES) {
            const Stages own = {memory, threadIdx.x};
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(own.full()), "r"(fillers) : "memory");
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(own.empty()), "r"(users) : "memory");
            fence_engines();
        }
        __syncthreads();
    }

    INLINE void await_full() const { await(full(), parity); }
    INLINE void await_empty() const { await(empty(), parity ^ 1); }
    INLINE void release() const { arrive(empty()); }

    // Whether the users of this turn of the stage are done with it.
    INLINE bool is_released() const {
        u32 done;
        asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                     : "=r"(done)
                     : "r"(empty()), "r"(parity)
                     : "memory");
        return done;
    }

    INLINE void arrive_after_copies() const {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full()) : "memory");
    }
};
