// The matmul for few tokens, where one thread for each chain could not keep the memory busy. The teams read one tile at
// different columns, straight into registers, and leave their terms in shared memory. There one team for each token
// and panel adds them in order, while the others load the next. With EXPERTS a block has one choice.
#include "matmul.h"

#define ITEMS (TEAMS * DEPTH) // pieces of a round, numbered by part and then panel
#define ROUND (ITEMS / PANELS)

SHARED float terms[ITEMS * TOKENS * TERM_FLOATS * 32u];
SHARED float totals[TOKENS * PANELS * 32u];

INLINE uint term_index(uint item, uint token, uint i) {
    return ((item * TOKENS + token) * TERM_FLOATS + i) * 32u + LANE;
}

INLINE float sum_of(uint first, uint count, uint expert) {
    const uint parts = div_up(args.columns, 32u), panel = TEAM % PANELS;
    const uint64_t tile = panel_at(expert, panel);
    float sum = 0.0f;
    for (uint start = 0u; start < parts; start += ROUND) {
        Term own[DEPTH * TOKENS];
        UNROLL_ON_CARDS for (uint d = 0u; d < DEPTH; d++) {
            const uint part = min(start + (d * TEAMS + TEAM) / PANELS, parts - 1u);
            const Piece w = load_piece(tile, part, LANE);
            UNROLL_ON_CARDS for (uint t = 0u; t < TOKENS; t++) {
                const uint64_t row = input_of(first + min(t, count - 1u));
                Block x;
                UNROLL for (uint c = 0u; c < X_CHUNKS; c++) x.chunks[c] = input_chunk(row, part * X_CHUNKS + c);
                own[d * TOKENS + t] = term_of(w, x);
            }
        }
        barrier();
        UNROLL_ON_CARDS for (uint n = 0u; n < DEPTH * TOKENS; n++) {
            UNROLL for (uint i = 0u; i < TERM_FLOATS; i++) terms[term_index(n / TOKENS * TEAMS + TEAM, n % TOKENS, i)] =
                own[n].floats[i];
        }
        barrier();
        for (uint p = 0u; TEAM < TOKENS * PANELS && p < min(ROUND, parts - start); p++) {
            Term term;
            UNROLL for (uint i = 0u; i < TERM_FLOATS; i++) term.floats[i] =
                terms[term_index(p * PANELS + panel, TEAM / PANELS, i)];
            sum = add_term(sum, term);
        }
    }
    return sum;
}

KERNEL {
    const uint first = BLOCK_Y * TOKENS, rows = step_word(KERF_STEP_ROWS);
    if (first >= rows) return;
    const uint choice = EXPERTS != 0 ? first * args.top_k + BLOCK_Z : first, count = min(TOKENS, rows - first);
    const uint expert = EXPERTS != 0 ? expert_of(choice) : 0u;
    const float sum = sum_of(choice, count, expert);
    if (TEAM < TOKENS * PANELS) totals[THREAD] = sum;
    barrier();
    if (TEAM < count) {
        const uint at = TEAM * PANELS * 32u + LANE;
        finish(TEAM, choice + TEAM, expert, 0u, totals[at], totals[at + (PANELS - 1u) * 32u], true);
    }
#if IS_STAGED
    barrier();
    if (THREAD < count) store_finished(THREAD, choice + THREAD, 0u);
#endif
}
