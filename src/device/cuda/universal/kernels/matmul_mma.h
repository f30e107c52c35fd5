// The quantized matmul for many tokens, on tensor cores. One integer mma gives the exact dots of 32 columns, and the
// thread that gets each then does the step of its chain. A round has DEPTH parts in shared memory, while the next
// round's inputs are copied in beside them and its weights are loaded. The host gives the memory of two such stages,
// which the staged store then takes over.
extern __shared__ __align__(16) char memory[];
#define staged ((float *)memory)
#define BLOCKS_AT_ONCE 2
#define RUN (PANELS * DEPTH / 8)
#include "choices.h"

constexpr uint PIECES = PANELS * DEPTH;
constexpr uint TOKEN_TEAMS = PANELS >= 4 ? 2 : 4, COPIERS = THREADS / TOKENS;
constexpr uint TALL = 2 * PANELS * TOKEN_TEAMS / TEAMS, WIDE = TOKENS / 8 / TOKEN_TEAMS; // a team's 16 x 8 tiles

struct Stage {
    words4 levels[PIECES][2][32];
    uint2 scales[PIECES]
                [32]; // in the other order than a token's, so that a product's factors are in two register banks
    unsigned short subs[PIECES][32];
    words4 inputs[TOKENS][3 * DEPTH + 1]; // an odd length keeps the tokens on different banks
};
static_assert(sizeof(Stage) == STAGE_BYTES && PIECES % TEAMS == 0);

// Which 16 rows of the block a tile has. In a pair of panels, a tile is followed by its partner's.
constexpr uint tile_half(uint tile) { return (IS_PAIRED ? tile / 2 : tile) % 2; }
constexpr uint tile_panel(uint tile) { return IS_PAIRED ? tile / 4 * 2 + tile % 2 : tile / 2; }

// The same of a team's tile i.
INLINE uint half_of(uint i) { return tile_half(TEAM / TOKEN_TEAMS * TALL) + tile_half(i); }
INLINE uint panel_of(uint i) { return tile_panel(TEAM / TOKEN_TEAMS * TALL) + tile_panel(i); }

// A lane has the sums e = 0 to 3 of each tile.
INLINE uint lane_of(uint i, uint e) { return 16 * half_of(i) + e / 2 * 8 + LANE / 4; }
INLINE uint first_token(uint j) { return 8 * (TEAM % TOKEN_TEAMS * WIDE + j); }
INLINE uint token_at(uint j, uint e) { return first_token(j) + LANE % 4 * 2 + e % 2; }

struct Loader {
    uint64_t tile, chunks; // the second has this thread's first of its token
    Run run;

    INLINE void load_weights(uint start) { run = load_run(tile, start + TEAM * RUN % DEPTH); }

    INLINE void unpack_weights(Stage &stage) const {
        UNROLL for (uint d = 0; d < RUN; d++) {
            const Piece w = piece_of(run, d);
            const uint at = TEAM * RUN + d;
            UNROLL for (uint h = 0; h < 2; h++) stage.levels[at][h][LANE] = levels_of(w, h);
            stage.scales[at][LANE] = {w.chunks[2].y, w.chunks[2].x};
            if (READS_SUBS) stage.subs[at][LANE] = w.chunks[2].z;
        }
    }

    INLINE void copy_inputs(Stage &stage, uint start) const {
        if (start >= div_up(args.columns, 32)) return;
        const uint to = shared_address(&stage.inputs[THREAD / COPIERS][THREAD % COPIERS]);
        UNROLL for (uint i = 0; i < 3 * DEPTH; i += COPIERS) {
            const uint chunk = i + THREAD % COPIERS;
            if ((3 * DEPTH % COPIERS == 0 || chunk < 3 * DEPTH) && (!RAGGED || has_part(start, chunk / 3)))
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                             :
                             : "r"(to + 16 * i), "l"(chunks + 48 * start + 16 * i)
                             : "memory");
        }
    }
};

// Each starts from BIAS.
struct Dots {
    int of[4];
};

INLINE Dots half_dots(uint a0, uint a1, uint b) {
    Dots c;
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%7,%7,%7,%7};"
        : "=r"(c.of[0]), "=r"(c.of[1]), "=r"(c.of[2]), "=r"(c.of[3])
        : "r"(a0), "r"(a1), "r"(b), "r"(BIAS));
    return c;
}

INLINE Dots whole_dots(words4 a, uint2 b) {
    Dots c;
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%10,%10,%10};"
        : "=r"(c.of[0]), "=r"(c.of[1]), "=r"(c.of[2]), "=r"(c.of[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(BIAS));
    return c;
}

using Sums = float[TALL][WIDE][4];

// Where in shared memory a lane reads the first of its tiles' operands. The others are at constant distances.
struct Places {
    uint levels, scales, subs, codes, sums;

    INLINE Places(const Stage &stage) {
        const uint piece = panel_of(0) * DEPTH;
        levels = shared_address(&stage.levels[piece][LANE / 16][16 * half_of(0) + LANE % 16]);
        scales = shared_address(&stage.scales[piece][lane_of(0, 0)]);
        subs = shared_address(&stage.subs[piece][lane_of(0, 0)]);
        codes = shared_address(&stage.inputs[first_token(0) + LANE % 8][LANE / 8 % 2]);
        sums = shared_address(&stage.inputs[token_at(0, 0)][2]);
    }

    INLINE void advance(uint bytes) { levels += bytes, scales += bytes, subs += bytes, codes += bytes, sums += bytes; }
    INLINE void next_part() { levels += 1024, scales += 256, subs += 64, codes += 48, sums += 48; }
};

template <class T> INLINE T shared_at(uint address) { return *(const T *)__cvta_shared_to_generic(address); }

INLINE void add_part(Sums &sums, const Places &at) {
    constexpr uint TOKEN_BYTES = sizeof(Stage::inputs[0]);
    uint2 b[WIDE];
    words4 x[WIDE][2];
    UNROLL for (uint j = 0; j < WIDE; j++) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                     : "=r"(b[j].x), "=r"(b[j].y)
                     : "r"(at.codes + 8 * j * TOKEN_BYTES));
        UNROLL for (uint e = 0; e < 2; e++) x[j][e] = shared_at<words4>(at.sums + (8 * j + e) * TOKEN_BYTES);
    }
    UNROLL for (uint i = 0; i < TALL; i++) {
        const uint piece = tile_panel(i) * DEPTH, row = 16 * tile_half(i);
        words4 a, w[2];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w)
                     : "r"(at.levels + (64 * piece + row) * 16));
        UNROLL for (uint r = 0; r < 2; r++) {
            const uint2 scales = shared_at<uint2>(at.scales + (32 * piece + row + 8 * r) * 8);
            w[r] = {scales.y, scales.x, shared_at<unsigned short>(at.subs + (32 * piece + row + 8 * r) * 2)};
        }
        UNROLL for (uint j = 0; j < WIDE; j++) {
            const Dots low = SUB_BLOCK == 16 ? half_dots(a.x, a.y, b[j].x) : Dots{};
            const Dots high = SUB_BLOCK == 16 ? half_dots(a.z, a.w, b[j].y) : whole_dots(a, b[j]);
            UNROLL for (uint e = 0; e < 4; e++) sums[i][j][e] =
                add_dots(sums[i][j][e], low.of[e], high.of[e], w[e / 2], x[j][e % 2]);
        }
    }
}

#define EACH_SUM                                                                             \
    UNROLL for (uint i = 0; i < TALL; i += 1 + GATED) UNROLL for (uint j = 0; j < WIDE; j++) \
        UNROLL for (uint e = 0; e < 4; e++)

// All operands are loaded before the first store, which a later load would have to follow.
INLINE void store_sums(const Sums &sums, uint expert, uint first, uint count) {
    const auto choice = [=](uint j, uint e) { return choice_at(first + min(token_at(j, e), count - 1)); };
    Sums values;
    EACH_SUM values[i][j][e] =
        finished(choice(j, e), expert, panel_of(i), lane_of(i, e), sums[i][j][e], sums[partner_of(i)][j][e]);
    EACH_SUM put_finished(panel_of(i) / (1 + GATED) * TOKENS + token_at(j, e), choice(j, e), panel_of(i), lane_of(i, e),
                          values[i][j][e], token_at(j, e) < count);
    store_staged_panels(first, count);
}

INLINE void multiply(uint expert, uint first, uint count) {
    Stage *const stages = (Stage *)memory;
    Loader loader;
    loader.tile = panel_at(expert, TEAM * RUN / DEPTH);
    loader.chunks = input_of(choice_at(first + min(THREAD / COPIERS, count - 1))) + THREAD % COPIERS * 16;
    loader.load_weights(0), loader.copy_inputs(stages[0], 0);
    if (EXPERTS) prefetch_parts(expert, DEPTH, AHEAD - DEPTH);
    Places places(stages[0]);
    // Hidden from the compiler, which would else keep an address for each operand.
    asm("" : "+r"(places.levels), "+r"(places.scales), "+r"(places.subs), "+r"(places.codes), "+r"(places.sums));
    Sums sums = {};
    for (uint start = 0; start < div_up(args.columns, 32); start += DEPTH) {
        Stage &stage = stages[start / DEPTH % 2];
        loader.unpack_weights(stage);
        loader.load_weights(start + DEPTH);
        if (TOKENS <= 32 && BLOCK_Y == 0) prefetch_parts(expert, start + AHEAD, DEPTH);
        asm volatile("cp.async.wait_all;" ::: "memory");
        barrier();
        loader.copy_inputs(stages[1 - start / DEPTH % 2], start + DEPTH);
        if (first_token(0) >= count) continue;
        Places at = places;
        at.advance(start / DEPTH % 2 * STAGE_BYTES);
        ROLLED for (uint d = 0; d < DEPTH && (!RAGGED || has_part(start, d)); d++, at.next_part()) add_part(sums, at);
    }
    barrier();
    store_sums(sums, expert, first, count);
}
