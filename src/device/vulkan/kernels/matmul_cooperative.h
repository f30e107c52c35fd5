// The quantized matmul for many tokens, with cooperative matrices. A round unpacks DEPTH parts of each panel into
// shared memory, beside the same columns of TOKENS tokens, while the next round's loads are on their way. A subgroup
// takes TALL by WIDE matrices of dots. Their factors are loaded as matrices too, so a thread need not know which dots
// it has.
#define STAGED_BLOCKS 32u
#define RUN ((PANELS * DEPTH + 7u) / 8u)
#define HAS_TEAM_SUMS
#include "choices.h"

#include "matrices.inc"

#define ROWS (32u * PANELS)
#define SUBGROUPS (THREADS / SUBGROUP_THREADS)
#define DOWN (ROWS / MATRIX_M < SUBGROUPS / 2u ? ROWS / MATRIX_M : SUBGROUPS / 2u) // subgroups that share the rows
#define TALL (ROWS / MATRIX_M / DOWN)
#define WIDE ((TOKENS / MATRIX_N * DOWN + SUBGROUPS - 1u) / SUBGROUPS)
#define SLICES (32u / MATRIX_K) // of a part

// Where a matrix takes a whole part and sub-blocks have 16 columns, zeros lie between the halves of the codes, and each
// half is multiplied with those.
#define CODE_CHUNKS (SUB_BLOCK == 16 && SLICES == 1u ? 3u : 2u)

// Shared memory, in chunks. A field is a word of a piece's or a block's third chunk, for each row or token. The pitches
// keep neighbours on different banks. At the end the sums take the place of all that.
#define LEVEL_PITCH (2u * DEPTH + 1u)
#define CODE_PITCH (CODE_CHUNKS * DEPTH + 1u)
#define X_FIELD_PITCH (TOKENS / 4u + 2u)
#define SUM_PITCH (ROWS / 4u + 1u)
#define W_FIELDS (READS_SUBS ? 3u : 2u)
#define X_FIELDS (READS_HALF_SUMS ? 4u : 2u)
#define CODES_AT (ROWS * LEVEL_PITCH)
#define W_FIELDS_AT (CODES_AT + TOKENS * CODE_PITCH)
#define X_FIELDS_AT (W_FIELDS_AT + W_FIELDS * DEPTH * ROWS / 4u)
#define ROUND_CHUNKS (X_FIELDS_AT + X_FIELDS * DEPTH * X_FIELD_PITCH)

SHARED words4 memory[ROUND_CHUNKS > TOKENS *SUM_PITCH ? ROUND_CHUNKS : TOKENS *SUM_PITCH];

#define OWN_TOKEN (THREAD / DEPTH) // whose part a thread loads
#define FIRST_ROW (SUBGROUP % DOWN * TALL * MATRIX_M)
#define FIRST_TOKEN (SUBGROUP / DOWN * WIDE * MATRIX_N)

INLINE uint w_field(uint field, uint d, uint row) { return W_FIELDS_AT + (field * DEPTH + d) * (ROWS / 4u) + row / 4u; }
INLINE uint x_field(uint field, uint d, uint token) {
    return X_FIELDS_AT + (field * DEPTH + d) * X_FIELD_PITCH + token / 4u;
}

INLINE Block load_block(uint64_t row, uint start) {
    const uint64_t at = row + 48u * min(start + THREAD % DEPTH, div_up(args.columns, 32u) - 1u);
    Block x;
    UNROLL for (uint c = 0u; c < X_CHUNKS; c++) x.chunks[c] = load_chunk(at + 16u * c);
    return x;
}

INLINE void stage_round(Run run, Block x) {
    UNROLL_ON_CARDS for (uint n = 0u; n < RUN; n++) {
        if (PANELS * DEPTH < TEAMS && TEAM >= PANELS * DEPTH) break;
        const Piece w = piece_of(run, n);
        const uint row = TEAM * RUN / DEPTH * 32u + LANE, d = TEAM * RUN % DEPTH + n;
        UNROLL for (uint h = 0u; h < 2u; h++) memory[row * LEVEL_PITCH + 2u * d + h] = levels_of(w, h);
        UNROLL for (uint f = 0u; f < W_FIELDS; f++) memory[w_field(f, d, row)][row % 4u] = word_in(w.chunks[2], f);
    }
    if (TOKENS * DEPTH < THREADS && OWN_TOKEN >= TOKENS) return;
    const uint d = THREAD % DEPTH, at = CODES_AT + OWN_TOKEN * CODE_PITCH + d * CODE_CHUNKS;
    memory[at] = x.chunks[0], memory[at + CODE_CHUNKS - 1u] = x.chunks[1];
    if (CODE_CHUNKS == 3u) memory[at + 1u] = WORDS4(0u, 0u, 0u, 0u);
    UNROLL for (uint f = 0u; f < X_FIELDS; f++) memory[x_field(f, d, OWN_TOKEN)][OWN_TOKEN % 4u] =
        word_in(x.chunks[2], f);
}

#define FIELD(fields, f, count) ((f) < (count) ? uint(element(fields[(f) % (count)], e)) : 0u)
#define FACTORS(fields, count) \
    WORDS4(FIELD(fields, 0u, count), FIELD(fields, 1u, count), FIELD(fields, 2u, count), FIELD(fields, 3u, count))

Dots sums[TALL * WIDE]; // the bits of floats

INLINE void add_part(uint d) {
    UNROLL_ON_CARDS for (uint j = 0u; j < WIDE; j++) {
        const uint token = FIRST_TOKEN + j * MATRIX_N, codes_at = CODES_AT + token * CODE_PITCH + d * CODE_CHUNKS;
        const Codes first = load_codes(memory, codes_at, CODE_PITCH);
        const Codes second = load_codes(memory, codes_at + (SUB_BLOCK == 16 || SLICES > 1u ? 1u : 0u), CODE_PITCH);
        Dots x[X_FIELDS];
        UNROLL for (uint f = 0u; f < X_FIELDS; f++) x[f] = load_by_column(memory, x_field(f, d, token));
        UNROLL_ON_CARDS for (uint i = 0u; i < TALL; i++) {
            const uint row = FIRST_ROW + i * MATRIX_M, levels_at = row * LEVEL_PITCH + 2u * d;
            Dots w[W_FIELDS];
            UNROLL for (uint f = 0u; f < W_FIELDS; f++) w[f] = load_by_row(memory, w_field(f, d, row));
            Levels levels = load_levels(memory, levels_at, LEVEL_PITCH);
            const Dots low = add_products(levels, first, dots_of(BIAS));
            Dots high = low;
            if (SUB_BLOCK == 16) high = dots_of(BIAS);
            if (SLICES > 1u) levels = load_levels(memory, levels_at + 1u, LEVEL_PITCH);
            if (SUB_BLOCK == 16 || SLICES > 1u) high = add_products(levels, second, high);
            UNROLL_ON_CARDS for (uint e = 0u; e < ELEMENTS; e++) {
                const float sum = add_dots(float_of(uint(element(sums[i * WIDE + j], e))), element(low, e),
                                           element(high, e), FACTORS(w, W_FIELDS), FACTORS(x, X_FIELDS));
                element(sums[i * WIDE + j], e) = int(bits_of(sum));
            }
        }
    }
}

// The sums go through shared memory, so that each thread gets a known row.
INLINE void store_sums(uint expert, uint first, uint count) {
    UNROLL_ON_CARDS for (uint n = 0u; n < TALL * WIDE; n++) {
        const uint at = (FIRST_TOKEN + n % WIDE * MATRIX_N) * SUM_PITCH + (FIRST_ROW + n / WIDE * MATRIX_M) / 4u;
        if (FIRST_TOKEN < count) store_dots(memory, at, SUM_PITCH, sums[n]);
    }
    barrier();
    TeamSums own;
    UNROLL_ON_CARDS for (uint n = 0u; n < EACH * PANELS; n++) own.of[n] =
        float_of(memory[(TEAM * EACH + n / PANELS) * SUM_PITCH + n % PANELS * 8u + LANE / 4u][LANE % 4u]);
    barrier();
    store_team_sums(own, expert, first, count);
}

INLINE void multiply(uint expert, uint first, uint count) {
    const uint parts = div_up(args.columns, 32u), own = TEAM * RUN % DEPTH;
    const uint64_t tile = panel_at(expert, min(TEAM * RUN / DEPTH, PANELS - 1u));
    const uint64_t row = input_of(choice_at(first + min(OWN_TOKEN, count - 1u)));
    UNROLL_ON_CARDS for (uint n = 0u; n < TALL * WIDE; n++) sums[n] = dots_of(0);
    Run run = load_run(tile, own);
    Block next = load_block(row, 0u);
    ROLLED for (uint start = 0u; start < parts; start += DEPTH) {
        stage_round(run, next);
        barrier();
        run = load_run(tile, start + DEPTH + own), next = load_block(row, start + DEPTH);
        if (FIRST_TOKEN < count) {
            UNROLL_ON_CARDS for (uint d = 0u; d < DEPTH; d++) if (RAGGED == 0 || has_part(start, d)) add_part(d);
        }
        barrier();
    }
    store_sums(expert, first, count);
}
