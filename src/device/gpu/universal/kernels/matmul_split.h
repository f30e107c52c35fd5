// The matmul for few tokens, where one thread for each chain could not keep the memory busy. In a round each team reads
// DEPTH parts of a tile, straight into registers, and leaves their terms in shared memory. There one team for each
// token and panel adds them in order, while the next round's loads are on their way. The first loads do not wait for
// the input. With EXPERTS a block has one choice.
#define STAGED_BLOCKS (TOKENS * PANELS)
#define RUN DEPTH
#define READS_ONCE
#define BLOCKS_AT_ONCE (BITS <= 4 ? 4 : 3)
#include "matmul.h"

#define ROUND (TEAMS / PANELS * DEPTH)
#define AHEAD (2u * ROUND)             // parts that the cache is asked for
#define TERM_PITCH (33u * TERM_FLOATS) // with 32, compilers use `or` for addresses, and no constant offsets
#define ROUND_CHUNKS (ROUND * X_CHUNKS)

SHARED float terms[TOKENS * PANELS * ROUND * TERM_PITCH];
SHARED words4 inputs[2u * TOKENS * ROUND_CHUNKS]; // of this round and the next
SHARED float totals[TOKENS * PANELS * 32u];

// The chunk of the round's inputs that this thread loads.
INLINE words4 load_input(uint64_t row, uint start) {
    const uint chunk = min(start * X_CHUNKS + THREAD % ROUND_CHUNKS, div_up(args.columns, 32u) * X_CHUNKS - 1u);
    return input_chunk(row, chunk);
}

// Terms past the last part are zeros, which change no sum.
INLINE void leave_terms(Run run, uint start) {
    const uint own = TEAM / PANELS * DEPTH, first_input = start / ROUND % 2u * TOKENS * ROUND_CHUNKS + own * X_CHUNKS;
    const uint first_term = (TEAM % PANELS * ROUND + own) * TERM_PITCH + LANE * TERM_FLOATS;
    UNROLL_ON_CARDS for (uint n = 0u; n < DEPTH * TOKENS; n++) {
        const uint d = n / TOKENS, t = n % TOKENS;
        Block x;
        UNROLL for (uint c = 0u; c < X_CHUNKS; c++) x.chunks[c] =
            inputs[first_input + (t * ROUND_CHUNKS + d * X_CHUNKS + c)];
        const Term term = term_of(piece_of(run, d), x);
        UNROLL for (uint i = 0u; i < TERM_FLOATS; i++) terms[first_term + ((t * PANELS * ROUND + d) * TERM_PITCH + i)] =
            term.floats[i];
    }
    if (start + ROUND <= div_up(args.columns, 32u)) return;
    ROLLED for (uint n = 0u; n < DEPTH * TOKENS * TERM_FLOATS; n++) {
        const uint d = n / TERM_FLOATS / TOKENS, t = n / TERM_FLOATS % TOKENS;
        if (!has_part(start + own, d))
            terms[first_term + (t * PANELS * ROUND + d) * TERM_PITCH + n % TERM_FLOATS] = 0.0f;
    }
}

INLINE float add_round(float sum) {
    const uint first_term = TEAM * ROUND * TERM_PITCH + LANE * TERM_FLOATS;
    UNROLL_ON_CARDS for (uint p = 0u; p < ROUND; p++) {
        Term term;
        UNROLL for (uint i = 0u; i < TERM_FLOATS; i++) term.floats[i] = terms[first_term + (p * TERM_PITCH + i)];
        sum = add_term(sum, term);
    }
    return sum;
}

INLINE float sum_of(uint first, uint count, uint expert) {
    const uint parts = div_up(args.columns, 32u), own = TEAM / PANELS * DEPTH;
    const uint64_t tile = panel_at(expert, TEAM % PANELS),
                   row = input_of(first + min(THREAD / ROUND_CHUNKS, count - 1u));
    const bool loads_input = THREAD < TOKENS * ROUND_CHUNKS;
    Run run = load_run(tile, own);
    prefetch_parts(expert, ROUND, AHEAD);
    if (EXPERTS == 0) await_inputs();
    if (loads_input) inputs[THREAD] = load_input(row, 0u);
    float sum = 0.0f;
    ROLLED for (uint start = 0u; start < parts; start += ROUND) {
        const uint next = start + ROUND;
        const words4 next_input = load_input(row, next);
        barrier();
        leave_terms(run, start);
        if (loads_input) inputs[next / ROUND % 2u * TOKENS * ROUND_CHUNKS + THREAD] = next_input;
        if (next < parts) run = load_run(tile, next + own);
        barrier();
        prefetch_parts(expert, next + AHEAD, ROUND);
        if (TEAM < TOKENS * PANELS) sum = add_round(sum);
    }
    return sum;
}

KERNEL {
    const uint first = BLOCK_Y * TOKENS, rows = step_word(KERF_STEP_ROWS);
    if (first >= rows) return;
    if (EXPERTS != 0) await_inputs();
    const uint choice = EXPERTS != 0 ? first * args.top_k + BLOCK_Z : first, count = min(TOKENS, rows - first);
    const uint expert = EXPERTS != 0 ? expert_of(choice) : 0u;
    if (is_cold(expert)) return;
    const float sum = sum_of(choice, count, expert);
    if (TEAM < TOKENS * PANELS) totals[THREAD] = sum;
    barrier();
    if (TEAM < count * OUTPUTS) {
        const uint token = TEAM / OUTPUTS, panel = TEAM % OUTPUTS, at = token * PANELS * 32u + LANE;
        const float value = finished(choice + token, expert, panel, LANE, totals[at + panel * 32u],
                                     totals[at + partner_of(panel) * 32u]);
        put_finished(TEAM, choice + token, panel, LANE, value, true);
    }
#if IS_STAGED
    barrier();
    if (THREAD < count * OUTPUTS) store_finished(THREAD, choice + THREAD / OUTPUTS, THREAD % OUTPUTS);
#endif
}
