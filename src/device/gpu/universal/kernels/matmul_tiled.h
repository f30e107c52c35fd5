// The matmul for many tokens. A round unpacks DEPTH parts of each panel into shared memory, beside the same columns of
// TOKENS tokens. A thread then has the chains of its row in each panel, for EACH tokens, while the next round's loads
// are on their way.
#define STAGED_BLOCKS 32u
#define RUN ((PANELS * DEPTH + 7u) / 8u)
#define HAS_TEAM_SUMS
#include "choices.h"

#define TOKEN_CHUNKS (DEPTH * X_CHUNKS)
#define COPIES ((TOKENS * TOKEN_CHUNKS + THREADS - 1u) / THREADS) // chunks of the inputs that a thread loads
#define HELD (TYPE == CODES || PANELS == 1u ? PANELS : 2u)        // pieces that are in registers at once

SHARED words4 pieces[DEPTH * PANELS * PIECE_CHUNKS * 32u];
SHARED words4 inputs[TOKENS * DEPTH * X_CHUNKS];

struct Inputs {
    words4 chunks[COPIES];
};

INLINE Inputs load_inputs(uint first, uint count, uint start) {
    const uint last = div_up(args.columns, 32u) * X_CHUNKS - 1u;
    Inputs x;
    UNROLL_ON_CARDS for (uint n = 0u, i = THREAD; n < COPIES; n++, i += THREADS) x.chunks[n] = input_chunk(
        input_of(choice_at(first + min(i / TOKEN_CHUNKS, count - 1u))), min(start * X_CHUNKS + i % TOKEN_CHUNKS, last));
    return x;
}

INLINE void stage_round(Run run, Inputs x) {
    UNROLL_ON_CARDS for (uint d = 0u; d < RUN; d++) {
        if (PANELS * DEPTH < TEAMS && TEAM >= PANELS * DEPTH) break;
        const Piece w = piece_of(run, d);
        UNROLL for (uint c = 0u; c < PIECE_CHUNKS; c++) pieces[((TEAM * RUN + d) * PIECE_CHUNKS + c) * 32u + LANE] =
            w.chunks[c];
    }
    UNROLL_ON_CARDS for (uint n = 0u, i = THREAD; n < COPIES; n++, i += THREADS) if (i < TOKENS * TOKEN_CHUNKS)
        inputs[i] = x.chunks[n];
}

INLINE void multiply(uint expert, uint first, uint count) {
    const uint parts = div_up(args.columns, 32u), own = TEAM * RUN % DEPTH;
    const uint64_t tile = panel_at(expert, min(TEAM * RUN / DEPTH, PANELS - 1u));
    TeamSums sums;
    UNROLL_ON_CARDS for (uint i = 0u; i < EACH * PANELS; i++) sums.of[i] = 0.0f;
    Run run = load_run(tile, own);
    Inputs next = load_inputs(first, count, 0u);
    ROLLED for (uint start = 0u; start < parts; start += DEPTH) {
        stage_round(run, next);
        barrier();
        run = load_run(tile, start + DEPTH + own), next = load_inputs(first, count, start + DEPTH);
        ROLLED for (uint d = 0u; d < min(DEPTH, parts - start) && TEAM * EACH < count; d++) {
            const uint first_piece = d * PIECE_CHUNKS * 32u + LANE, first_input = (TEAM * EACH * DEPTH + d) * X_CHUNKS;
            Piece w[HELD];
            UNROLL_ON_CARDS for (uint i = 0u; i < EACH * PANELS; i++) {
                const uint token = i / HELD % EACH, panel = i / (HELD * EACH) * HELD + i % HELD;
                Block x;
                UNROLL for (uint c = 0u; c < PIECE_CHUNKS; c++) if (token == 0u) w[i % HELD].chunks[c] =
                    pieces[first_piece + (panel * DEPTH * PIECE_CHUNKS + c) * 32u];
                UNROLL for (uint c = 0u; c < X_CHUNKS; c++) x.chunks[c] =
                    inputs[first_input + (token * TOKEN_CHUNKS + c)];
                sums.of[token * PANELS + panel] = add_block(sums.of[token * PANELS + panel], w[i % HELD], x);
            }
        }
        barrier();
    }
    store_team_sums(sums, expert, first, count);
}
