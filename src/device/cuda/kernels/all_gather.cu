// An all_gather among cards, each of which runs this with the same grid. It only copies, so no bit moves.
//
// The whole value is cut into pieces. In each turn, block b of every card writes its own columns of one piece to the
// others' inboxes, raises its flag in each, waits for their flags in its own, and takes their columns. A card is at
// most one turn ahead of another, so two pieces in an inbox are enough, and no one waits to hear that its piece was
// read.
#include "all_gather.h"
#include "common.cuh"

constexpr int EACH = KERF_CUDA_PIECE_BYTES / sizeof(uint4) / THREADS;
constexpr u64 PATIENCE_NS = 20000000000; // with a card that has failed, and so will never come

// Of memory that another card writes, so never from this one's caches.
INLINE void load_fresh(u32 &x, u64 from) {
    asm volatile("ld.relaxed.sys.u32 %0, [%1];" : "=r"(x) : "l"(from) : "memory");
}

INLINE void load_fresh(uint4 &x, u64 from) {
    asm volatile("ld.relaxed.sys.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "l"(from)
                 : "memory");
}

INLINE u64 now_ns() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

INLINE u64 flag_of(const kerf_cuda_gather &g, u32 inbox, u32 sender) {
    return g.inboxes[inbox] + (blockIdx.x * KERF_CUDA_GATHER_CARDS + sender) * sizeof(u32);
}

// A barrier among this block of every card. Thread t deals with card t.
INLINE void meet(const kerf_cuda_gather &g, u32 turn) {
    __syncthreads();
    if (threadIdx.x < g.cards && threadIdx.x != g.rank) {
        asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(flag_of(g, threadIdx.x, g.rank)), "r"(turn) : "memory");
        const u64 flag = flag_of(g, g.rank, threadIdx.x), start = now_ns();
        for (u32 seen, polls = 1;; polls++) {
            asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
            if ((int)(seen - turn) >= 0) break;
            if (polls % 4096 == 0 && (long long)(now_ns() - start) > (long long)PATIENCE_NS) __trap();
        }
    }
    __syncthreads();
}

// Columns are counted in units of T. Both arithmetics' tables start with the step's rows.
template <class T> INLINE void gather(const kerf_cuda_args &args, const kerf_cuda_gather &g) {
    constexpr u32 COLUMNS = sizeof(T) / sizeof(float);
    const u32 width = g.width / COLUMNS, first = g.first / COLUMNS, size = g.size / COLUMNS;
    const u32 total = step_of(args).rows * g.parts * width;
    const u32 piece = min(EACH, (total - 1) / (gridDim.x * THREADS) + 1) * THREADS;
    if (blockIdx.x * piece >= total) return;
    wait_for_inputs(args);
    u32 turn = at<u32>(g.turns)[blockIdx.x];
    ROLLED for (u32 start = blockIdx.x * piece; start < total; start += gridDim.x * piece) {
        const u32 count = min(piece, total - start);
        const u64 place = KERF_CUDA_FLAG_BYTES + (2 * blockIdx.x + ++turn % 2) * KERF_CUDA_PIECE_BYTES;
        T values[EACH] = {};
        bool is_own[EACH];
        UNROLL for (int i = 0; i < EACH; i++) {
            const u32 index = i * THREADS + threadIdx.x, line = (start + index) / width;
            const u32 column = (start + index) % width - first;
            is_own[i] = index < count && column < size;
            if (is_own[i]) values[i] = row_at<T>(args.chains[0].in, line / g.parts)[line % g.parts * size + column];
        }
        ROLLED for (u32 next = 1; next < g.cards; next++) {
            T *inbox = at<T>(g.inboxes[(g.rank + next) % g.cards] + place);
            UNROLL for (int i = 0; i < EACH; i++) if (is_own[i]) inbox[i * THREADS + threadIdx.x] = values[i];
        }
        meet(g, turn);
        // No sooner: where two devices are one card, launches that wait could take all the room that the other needs.
        if (total - start <= gridDim.x * piece) let_next_launch_start();
        UNROLL for (int i = 0; i < EACH; i++) {
            const u32 index = i * THREADS + threadIdx.x;
            if (index < count && !is_own[i]) load_fresh(values[i], g.inboxes[g.rank] + place + index * sizeof(T));
        }
        UNROLL for (int i = 0; i < EACH; i++) {
            const u32 index = i * THREADS + threadIdx.x, row = g.parts * width;
            if (index < count) row_at<T>(args.chains[0].out, (start + index) / row)[(start + index) % row] = values[i];
        }
    }
    if (threadIdx.x == 0) at<u32>(g.turns)[blockIdx.x] = turn;
}

// A share starts at a multiple of 32 columns, or at the end.
KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args, PARAMETER kerf_cuda_gather g) {
    if (g.width % 4 == 0)
        gather<uint4>(args, g);
    else
        gather<u32>(args, g);
}
