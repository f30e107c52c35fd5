// How a matmul for many tokens finds them. With EXPERTS a block has one expert, and lists the choices that name it;
// their order changes no bit. The kernel defines `multiply`, which takes up to TOKENS of the list.
#include "matmul.h"

#define LISTED_ROWS 512u
#define AHEAD (3u * DEPTH) // parts that the cache is asked for

#if EXPERTS
SHARED uint listed[LISTED_ROWS];
SHARED uint listed_count;
INLINE uint choice_at(uint index) { return listed[index]; }
#else
INLINE uint choice_at(uint index) { return index; }
#endif

#ifdef HAS_TEAM_SUMS
// A team has EACH tokens, and a thread the sums of its row in each panel, by token.
#define EACH (TOKENS / TEAMS)
#define TOGETHER (EACH < 4u ? EACH : 4u) // of a thread's tokens are staged at once

struct TeamSums {
    float of[EACH * PANELS];
};

INLINE void store_team_sums(TeamSums sums, uint expert, uint first, uint count) {
    UNROLL_ON_CARDS for (uint panel = 0u; panel < PANELS; panel += GATED != 0 ? 2u : 1u) {
        UNROLL_ON_CARDS for (uint done = 0u; done < EACH; done += TOGETHER) {
            UNROLL_ON_CARDS for (uint e = 0u; e < TOGETHER; e++) {
                const uint token = TEAM * EACH + done + e, at = (done + e) * PANELS;
                const uint choice = choice_at(first + min(token, count - 1u));
                const float value =
                    finished(choice, expert, panel, LANE, sums.of[at + panel], sums.of[at + partner_of(panel)]);
                put_finished(TEAM * TOGETHER + e, choice, panel, LANE, value, token < count);
            }
#if IS_STAGED
            barrier();
            const uint token = THREAD / TOGETHER * EACH + done + THREAD % TOGETHER;
            if (token < count) store_finished(THREAD, choice_at(first + token), panel);
            barrier();
#endif
        }
    }
}
#else
// All results have been staged, by panel and token.
INLINE void store_staged_panels(uint first, uint count) {
#if IS_STAGED
    barrier();
    for (uint block = THREAD; block < OUTPUTS * TOKENS; block += THREADS)
        if (block % TOKENS < count)
            store_finished(block, choice_at(first + block % TOKENS), block / TOKENS * (1 + GATED));
    barrier();
#endif
}
#endif

INLINE void multiply(uint expert, uint first, uint count);

KERNEL {
    const uint rows = step_word(KERF_STEP_ROWS), first = BLOCK_Y * (EXPERTS != 0 ? LISTED_ROWS : TOKENS);
    if (first >= rows) return;
    if (EXPERTS == 0 && BLOCK_Y == 0u) prefetch_parts(0u, 0u, AHEAD);
    await_inputs();
#if EXPERTS
    if (is_cold(BLOCK_Z)) return;
    if (THREAD == 0u) listed_count = 0u;
    barrier();
    // A route names an expert once. The bound only guards against one that was never written.
    for (uint choice = first * args.top_k + THREAD; choice < min(rows, first + LISTED_ROWS) * args.top_k;
         choice += THREADS)
        if (expert_of(choice) == BLOCK_Z) listed[atomicAdd(ATOMIC(listed_count), 1u) % LISTED_ROWS] = choice;
    barrier();
    const uint count = min(listed_count, LISTED_ROWS);
    for (uint done = 0u; done < count; done += TOKENS) multiply(BLOCK_Z, done, min(TOKENS, count - done));
#else
    multiply(0u, first, min(TOKENS, rows - first));
#endif
}
