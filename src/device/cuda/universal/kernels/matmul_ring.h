// The matmul for one token, on Hopper. The teams of a panel take its runs of DEPTH parts in turn. Each has the copy
// engine bring its runs into STAGES slots of its own, the first ones before the input is ready. A team makes a run's
// terms, waits for the sums from the team before, adds its terms and hands the sums on. With EXPERTS a block has one
// choice. The host gives the memory of the slots, which have SLOT_BYTES, and then of the whole input.
#define AWAITS_INPUTS
#define BLOCKS_AT_ONCE 4
#include "exact.h"

extern __shared__ __align__(128) char memory[];

// Weights are unpacked from a slot.
#define stream_word(at) (*(const uint *)(memory + uint(at)))
#define stream_chunk(at) (*(const words4 *)(memory + uint(at)))
#define STAGED_BLOCKS PANELS
#define RUN DEPTH
#include "matmul.h"

constexpr uint CHAIN = TEAMS / PANELS, TURN = CHAIN * DEPTH; // a panel's teams, and the parts that they take together
static_assert(SLOT_BYTES == DEPTH / PARTS * BLOCK_BYTES && DEPTH % PARTS == 0 && TEAMS < 16);

SHARED uint64_t arrivals[TEAMS][STAGES]; // barriers
SHARED float totals[PANELS * 32];

// By one lane.
INLINE void fill(uint64_t tile, uint stage, uint first) {
    const uint parts = div_up(args.columns, 32), arrival = shared_address(&arrivals[TEAM][stage]);
    if (first >= parts) return;
    const uint bytes = RAGGED ? offset_of(min(DEPTH, parts - first)) : SLOT_BYTES;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(arrival), "r"(bytes) : "memory");
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
        :
        : "r"(shared_address(memory + (TEAM * STAGES + stage) * SLOT_BYTES)), "l"(tile + offset_of(first)), "r"(bytes),
          "r"(arrival), "l"(EVICT_FIRST)
        : "memory");
}

INLINE void await_slot(uint turn) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again;}"
                 :
                 : "r"(shared_address(&arrivals[TEAM][turn % STAGES])), "r"(turn / STAGES % 2)
                 : "memory");
}

INLINE void start_slots(uint64_t tile) {
    if (LANE == 0) {
        UNROLL for (uint stage = 0; stage < STAGES; stage++) asm volatile(
            "mbarrier.init.shared.b64 [%0], 1;" : : "r"(shared_address(&arrivals[TEAM][stage])) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        UNROLL for (uint stage = 0; stage < STAGES; stage++) fill(tile, stage, TEAM / PANELS * DEPTH + stage * TURN);
    }
    __syncwarp();
}

INLINE void load_input(words4 *input, uint choice) {
    constexpr uint AT_ONCE = 6;
    const uint64_t row = input_of(choice);
    const uint chunks = div_up(args.columns, 32) * X_CHUNKS;
    ROLLED for (uint start = THREAD; start < chunks; start += AT_ONCE * THREADS) {
        uint loaded[AT_ONCE][4];
        UNROLL for (uint i = 0; i < AT_ONCE; i++) {
            const words4 x = input_chunk(row, min(start + i * THREADS, chunks - 1));
            loaded[i][0] = x.x, loaded[i][1] = x.y, loaded[i][2] = x.z, loaded[i][3] = x.w;
        }
        UNROLL for (uint i = 0; i < AT_ONCE; i++) if (start + i * THREADS < chunks)
            input[start + i * THREADS] = {loaded[i][0], loaded[i][1], loaded[i][2], loaded[i][3]};
    }
}

INLINE void add_runs(uint64_t tile, const words4 *input) {
    const uint parts = div_up(args.columns, 32), next_team = (TEAM + PANELS) % TEAMS;
    float &total = totals[TEAM % PANELS * 32 + LANE];
    ROLLED for (uint first = TEAM / PANELS * DEPTH, turn = 0; first < parts; first += TURN, turn++) {
        await_slot(turn);
        const Cursor at = cursor_at((TEAM * STAGES + turn % STAGES) * SLOT_BYTES, 0, LANE);
        Term terms[DEPTH];
        UNROLL for (uint d = 0; d < DEPTH; d++) {
            Packed raw = load_packed(at, d);
            raw.head = load_packed(at, d / PARTS * PARTS).head;
            terms[d] = term_of(unpack(raw, LANE), ((const Block *)input + first)[d]);
            UNROLL for (uint i = 0; i < TERM_FLOATS; i++) asm volatile("" : "+f"(terms[d].floats[i]));
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (LANE == 0) fill(tile, turn % STAGES, first + STAGES * TURN);
        float sum = 0;
        if (first > 0) asm volatile("bar.sync %0, 64;" ::"r"(1 + TEAM) : "memory");
        if (first > 0) sum = total;
        UNROLL for (uint d = 0; d < DEPTH; d++) if (!RAGGED || has_part(first, d)) sum = add_term(sum, terms[d]);
        total = sum;
        if (first + DEPTH < parts) asm volatile("bar.arrive %0, 64;" ::"r"(1 + next_team) : "memory");
    }
}

KERNEL {
    if (EXPERTS) {
        if (BLOCK_Y >= step_word(KERF_STEP_ROWS)) return;
        await_inputs();
    }
    const uint choice = EXPERTS ? BLOCK_Y * args.top_k + BLOCK_Z : 0, expert = EXPERTS ? expert_of(choice) : 0;
    if (is_cold(expert)) return;
    const uint64_t tile = panel_at(expert, TEAM % PANELS);
    words4 *const input = (words4 *)(memory + TEAMS * STAGES * SLOT_BYTES);
    start_slots(tile);
    if (!EXPERTS) await_inputs();
    load_input(input, choice);
    barrier();
    add_runs(tile, input);
    barrier();
    if (TEAM < OUTPUTS) {
        const float value = finished(choice, expert, TEAM, LANE, totals[THREAD], totals[partner_of(TEAM) * 32 + LANE]);
        put_finished(TEAM, choice, TEAM, LANE, value, true);
    }
#if IS_STAGED
    barrier();
    if (THREAD < OUTPUTS) store_finished(THREAD, choice, THREAD);
#endif
}
