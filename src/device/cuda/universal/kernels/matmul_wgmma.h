// The quantized matmul for many tokens, on Hopper. Four teams take 32 tokens. In a step, one wgmma gives them the exact
// dots of a part of two panels, with its operands straight from shared memory, and a thread gets the same row of both.
// While the teams work on one stage of DEPTH parts, they fill the other. The host gives the memory of both, which the
// staged store then takes over.
extern __shared__ __align__(128) char memory[];
#define staged ((float *)memory)
#define BLOCKS_AT_ONCE (512 / THREADS)
#define RUN (PANELS * DEPTH * 32 / THREADS)
#define DOTS_FROM_ZERO
#include "choices.h"

constexpr uint PAIRS = PANELS / 2, STEPS = DEPTH * PAIRS, COPIES = 3 * DEPTH / 4;
constexpr uint PITCH_OF_INPUTS = TOKENS + 2; // keeps a token's chunks on different banks

// A row's two factors lie in the other order than a token's, which puts those that are multiplied in different banks of
// the registers. With sub-blocks of 16, each half of a part's codes is multiplied together with some zeros.
struct Stage {
    words4 levels[PAIRS][DEPTH][2][64];
    uint2 scales[PAIRS][DEPTH][32][2];
    unsigned short subs[PAIRS][DEPTH][32][2];
    words4 zeros_before[PITCH_OF_INPUTS], inputs[3 * DEPTH][PITCH_OF_INPUTS], zeros_after[PITCH_OF_INPUTS];
};
static_assert(sizeof(Stage) == STAGE_BYTES && THREADS == 4 * TOKENS && DEPTH % 4 == 0 && COPIES + RUN < STEPS);

// A lane has the sums e = 0 to 3 of each 8 tokens j.
INLINE uint own_row() { return TEAM % 4 * 8 + LANE / 4; }
INLINE uint token_at(uint j, uint e) { return TEAM / 4 * 32 + 8 * j + LANE % 4 * 2 + e % 2; }

// Fills a stage a little at a time. All teams do so at once, and together they would block the way to shared memory.
struct Loader {
    uint64_t tile, row; // the second is of this thread's token
    Run run;

    INLINE void load_weights(uint start) { run = load_run(tile, start + TEAM * RUN % DEPTH); }

    INLINE void unpack_weights(Stage &stage, uint n) const {
        const Piece w = piece_of(run, n);
        const uint panel = TEAM * RUN / DEPTH, d = TEAM * RUN % DEPTH + n;
        UNROLL for (uint h = 0; h < 2; h++) stage.levels[panel / 2][d][h][LANE / 8 * 16 + panel % 2 * 8 + LANE % 8] =
            levels_of(w, h);
        stage.scales[panel / 2][d][LANE][panel % 2] = {w.chunks[2].y, w.chunks[2].x};
        if (READS_SUBS) stage.subs[panel / 2][d][LANE][panel % 2] = w.chunks[2].z;
    }

    // Past the row's end it copies the last chunk again, since a branch would part the steps around it.
    INLINE void copy_input(Stage &stage, uint start, uint n) const {
        const uint chunk = 4 * n + THREAD % 4, last = 3 * div_up(args.columns, 32) - 1;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     :
                     : "r"(shared_address(&stage.inputs[chunk][THREAD / 4])),
                       "l"(row + 16 * min(3 * start + chunk, last))
                     : "memory");
    }

    INLINE void take_step(Stage &stage, uint start, uint step) {
        if (step < COPIES) copy_input(stage, start, step);
        if (step >= COPIES && step < COPIES + RUN) unpack_weights(stage, step - COPIES);
        if (step == COPIES + RUN) load_weights(start + DEPTH);
    }
};

struct Dots {
    int of[16];
};

#define FOUR(i) "+r"(c.of[i]), "+r"(c.of[i + 1]), "+r"(c.of[i + 2]), "+r"(c.of[i + 3])
#define ALL_DOTS FOUR(0), FOUR(4), FOUR(8), FOUR(12)

// An operand is two arrays of 16 columns for each row, `apart` from each other. Places are counted in chunks.
INLINE uint64_t operand_at(uint place, uint apart) { return uint64_t(8) << 32 | place + (apart << 16); }

INLINE void start_dots(Dots &c, uint64_t levels, uint64_t codes) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k32.s32.s8.s8 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, %16, %17, 0;"
                 : ALL_DOTS
                 : "l"(levels), "l"(codes)
                 : "memory");
}

// The compiler moves no use of the dots across this.
INLINE void pin(Dots &c) { asm volatile("" : ALL_DOTS::"memory"); }

// Without sub-blocks of 16, `high` has the whole dots.
struct Step {
    Dots low, high;

    // `stage` is the place of the stage, and `zeros` that of the team's tokens in its first zeros.
    INLINE void start(uint stage, uint zeros, uint step) {
        const uint d = step / PAIRS, codes = zeros + (3 * d + 1) * PITCH_OF_INPUTS;
        const uint64_t levels = operand_at(stage + (step % PAIRS * DEPTH + d) * 128, 64);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        if (SUB_BLOCK == 16) {
            start_dots(low, levels, operand_at(codes, 3 * (DEPTH - d) * PITCH_OF_INPUTS));
            start_dots(high, levels, operand_at(zeros, (3 * d + 2) * PITCH_OF_INPUTS));
        } else {
            start_dots(high, levels, operand_at(codes, PITCH_OF_INPUTS));
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    INLINE void await() {
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        if (SUB_BLOCK == 16) pin(low);
        pin(high);
    }
};

using Sums = float[PAIRS][4][4];

INLINE void add_stage(Sums &sums, Loader &loader, uint turn, uint first_token, uint start) {
    constexpr uint ZEROS_AT = (sizeof(Stage::levels) + sizeof(Stage::scales) + sizeof(Stage::subs)) / 16;
    const Stage &stage = ((Stage *)memory)[turn];
    const uint place = shared_address(&stage) / 16 % (1 << 14);
    words4 x[4][2];
    Step step;
    UNROLL for (uint s = 0; s < STEPS; s++) {
        const uint d = s / PAIRS, pair = s % PAIRS;
        step.start(place, place + ZEROS_AT + first_token, s);
        UNROLL for (uint n = 0; n < 8; n++) if (pair == 0) x[n / 2][n % 2] =
            stage.inputs[3 * d + 2][token_at(n / 2, n % 2)];
        const uint4 scales = (const uint4 &)stage.scales[pair][d][own_row()];
        const uint subs = (const uint &)stage.subs[pair][d][own_row()];
        const words4 w[2] = {{scales.y, scales.x, subs}, {scales.w, scales.z, subs >> 16}};
        loader.take_step(((Stage *)memory)[turn ^ 1], start + DEPTH, s);
        step.await();
        if (RAGGED && !has_part(start, d)) continue;
        UNROLL for (uint j = 0; j < 4; j++) UNROLL for (uint e = 0; e < 4; e++) sums[pair][j][e] =
            add_dots(sums[pair][j][e], step.low.of[4 * j + e], step.high.of[4 * j + e], w[e / 2], x[j][e % 2]);
    }
}

#define EACH_SUM                                                                \
    UNROLL for (uint i = 0; i < PAIRS; i++) UNROLL for (uint j = 0; j < 4; j++) \
        UNROLL for (uint e = 0; e < (GATED ? 2 : 4); e++)

// All operands are loaded before the first store, which a later load would have to follow.
INLINE void store_sums(const Sums &sums, uint expert, uint first, uint count) {
    const auto choice = [=](uint j, uint e) { return choice_at(first + min(token_at(j, e), count - 1)); };
    Sums values;
    EACH_SUM values[i][j][e] =
        finished(choice(j, e), expert, 2 * i + e / 2, own_row(), sums[i][j][e], sums[i][j][e ^ 2]);
    EACH_SUM put_finished((2 * i + e / 2) / (1 + GATED) * TOKENS + token_at(j, e), choice(j, e), 2 * i + e / 2,
                          own_row(), values[i][j][e], token_at(j, e) < count);
    store_staged_panels(first, count);
}

INLINE void multiply(uint expert, uint first, uint count) {
    Stage *const stages = (Stage *)memory;
    Loader loader;
    loader.tile = panel_at(expert, TEAM * RUN / DEPTH);
    loader.row = input_of(choice_at(first + min(THREAD / 4, count - 1)));
    loader.load_weights(0);
    UNROLL for (uint s = 0; s < STEPS; s++) loader.take_step(stages[0], 0, s);
    Stage &zeroed = stages[THREAD % 2];
    if (SUB_BLOCK == 16) (THREAD % 4 < 2 ? zeroed.zeros_before : zeroed.zeros_after)[THREAD / 4] = {};
    // A value from one lane is known to be the same in all, and so stays in a uniform register.
    const uint first_token = __shfl_sync(~0u, TEAM / 4 * 32, 0);
    Sums sums = {};
    ROLLED for (uint start = 0, turn = 0; start < div_up(args.columns, 32); start += DEPTH, turn ^= 1) {
        asm volatile("cp.async.wait_all; fence.proxy.async.shared::cta;" ::: "memory");
        barrier();
        add_stage(sums, loader, turn, first_token, start);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    barrier();
    store_sums(sums, expert, first, count);
}
