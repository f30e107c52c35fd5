// The matmul for many tokens. A round unpacks DEPTH parts of each panel into shared memory, beside the same columns of
// TOKENS tokens. A thread then has the chains of its row in each panel, for EACH tokens. With EXPERTS a block has one
// expert, and lists the choices that name it; their order changes no bit.
#include "matmul.h"

#define EACH (TOKENS / TEAMS)
#define TOGETHER (EACH < 4u ? EACH : 4u) // of a thread's tokens are staged at once
#define LISTED_ROWS 512u

SHARED words4 pieces[DEPTH * PANELS * PIECE_CHUNKS * 32u];
SHARED words4 inputs[TOKENS * DEPTH * X_CHUNKS];

#if EXPERTS
SHARED uint listed[LISTED_ROWS];
SHARED uint listed_count;
INLINE uint choice_at(uint index) { return listed[index]; }
#else
INLINE uint choice_at(uint index) { return index; }
#endif

INLINE void load_round(uint expert, uint first, uint count, uint start, uint depth) {
    for (uint item = TEAM; item < depth * PANELS; item += TEAMS) {
        const Piece w = load_piece(panel_at(expert, item % PANELS), start + item / PANELS, LANE);
        UNROLL for (uint c = 0u; c < PIECE_CHUNKS; c++) pieces[(item * PIECE_CHUNKS + c) * 32u + LANE] = w.chunks[c];
    }
    for (uint i = THREAD; i < count * DEPTH * X_CHUNKS; i += THREADS) {
        const uint chunk = min(i % (DEPTH * X_CHUNKS), depth * X_CHUNKS - 1u);
        inputs[i] = input_chunk(input_of(choice_at(first + i / (DEPTH * X_CHUNKS))), start * X_CHUNKS + chunk);
    }
}

// Tokens past `count` sum whatever shared memory holds, and are not stored.
INLINE void multiply(uint expert, uint first, uint count) {
    const uint parts = div_up(args.columns, 32u);
    float sums[EACH * PANELS];
    UNROLL_ON_CARDS for (uint i = 0u; i < EACH * PANELS; i++) sums[i] = 0.0f;
    for (uint start = 0u; start < parts; start += DEPTH) {
        const uint depth = min(DEPTH, parts - start);
        load_round(expert, first, count, start, depth);
        barrier();
        for (uint d = 0u; d < depth && TEAM * EACH < count; d++) {
            UNROLL_ON_CARDS for (uint i = 0u; i < EACH * PANELS; i++) {
                const uint token = TEAM * EACH + i / PANELS, item = d * PANELS + i % PANELS;
                Piece w;
                Block x;
                UNROLL for (uint c = 0u; c < PIECE_CHUNKS; c++) w.chunks[c] =
                    pieces[(item * PIECE_CHUNKS + c) * 32u + LANE];
                UNROLL for (uint c = 0u; c < X_CHUNKS; c++) x.chunks[c] = inputs[(token * DEPTH + d) * X_CHUNKS + c];
                sums[i] = add_block(sums[i], w, x);
            }
        }
        barrier();
    }
    UNROLL_ON_CARDS for (uint panel = 0u; panel < (GATED != 0 ? 1u : PANELS); panel++) {
        UNROLL_ON_CARDS for (uint done = 0u; done < EACH; done += TOGETHER) {
            UNROLL_ON_CARDS for (uint e = 0u; e < TOGETHER; e++) {
                const uint token = TEAM * EACH + done + e, at = (done + e) * PANELS;
                finish(TEAM * TOGETHER + e, choice_at(first + min(token, count - 1u)), expert, panel, sums[at + panel],
                       sums[at + PANELS - 1u], token < count);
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

KERNEL {
    const uint rows = step_word(KERF_STEP_ROWS), first = BLOCK_Y * (EXPERTS != 0 ? LISTED_ROWS : TOKENS);
    if (first >= rows) return;
#if EXPERTS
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
