/* Matmuls with the types of schemes.h, but for FP8. Their weights are costly to unpack, so 32 columns are unpacked once
   and stay in registers while all the tokens pass; the sums wait in the cache. */
#include "device/cpu/kernels/tiles.h"
#include "device/cpu/schemes.h"

enum {
    TOGETHER = LANES == 8 ? 1 : 2, /* vectors of rows whose codes fit in the registers */
    FEW_TOKENS = 12,               /* are read where they lie; more are copied, and taken in pairs */
    MOST_ROWS = 128,
    MOST_ENTRIES = 2048,
};

/* A type's row of the table, as constants. */
typedef struct {
    kerf_dtype_info info;
    kerf_scheme_layout layout;
    bool has_signed_levels; /* or else they have the zero code added */
    const int8_t *table;    /* those levels */
    const uint32_t *book;   /* from widen_codebook */
} form;

INLINE int32_t level_bias(form f) { return f.has_signed_levels ? 0 : (int32_t)f.info.zero_code; }

/* A byte times an activation can overflow a narrow run, so there its two halves are multiplied apart. */
INLINE bool splits_codes(form f) { return NARROW_RUNS && f.info.bits == 8; }
INLINE size_t steps_of(form f) { return splits_codes(f) ? 2 * KERF_QUADS : KERF_QUADS; }

typedef struct {
    vi codes[2 * KERF_QUADS];
    vi zeros[2]; /* for each scale: minus the zero point, as int16 in the halves that the scale covers */
    vf scales[2];
} unpacked;

INLINE vu bytes_at(const uint8_t *base, size_t offset, size_t lane) {
    return (vu)vi_load_i8(base + offset * KERF_PANEL + lane) & 255;
}

INLINE vu words_at(const uint8_t *base, size_t offset, size_t lane) {
    return (vu)vi_load(base + offset * KERF_PANEL + 4 * lane);
}

INLINE vu bits_of(vu word, uint32_t from, uint32_t count, uint32_t to) {
    return (from > to ? word >> (from - to) : word << (to - from)) & ((1U << count) - 1) << to;
}

/* Two quads of 4-bit codes. */
INLINE void set_line(unpacked *w, form f, size_t line, vu codes) {
    UNROLL for (size_t half = 0; half < 2; half++) {
        const vi quad = (vi)(codes >> 4 * half) & 0x0f0f0f0f;
        w->codes[2 * line + half] = f.info.levels ? vi_lookup(f.table, quad) : quad;
    }
}

INLINE vu extra_bits(form f, const uint8_t *record, size_t lane) {
    const size_t offset = f.layout.extra_offset;
    vu extra = {0};
    UNROLL for (size_t i = 0; i < f.layout.extra_bytes; i++) extra |= bytes_at(record, offset + i, lane) << 8 * i;
    return f.info.book.has_even_signs ? extra << 4 | words_at(record, f.layout.entries, lane) >> 28 : extra;
}

/* Gives each entry a word: a line's two quads of digits, or one quad. */
INLINE void widen_codebook(uint32_t *out, kerf_codebook book) {
    for (size_t i = 0; i < (size_t)1 << book.index_bits; i += LANES) {
        const vu entry = (vu)vi_load_u16(book.entries + i);
        const vu word = book.columns == 8 ? (entry | entry << 14) & 0x33333333 : (entry | entry << 12) & 0x0f0f0f0f;
        memcpy(out + i, &word, sizeof word);
    }
}

/* A vector's indices of more than a byte. Entries e and e + 2 of each four share a lane's word. */
typedef struct {
    uint16_t of[KERF_QUADS / 2][LANES][2];
} indices;

INLINE void join_indices(indices *out, form f, const uint8_t *record, size_t lane) {
    const uint32_t high = f.layout.high_bits;
    const vu extra = extra_bits(f, record, lane), highs = (extra & 0xffff) | extra << (16 - 2 * high) >> 16 << 16;
    UNROLL for (uint32_t pair = 0; pair < f.layout.entries / 2; pair++) {
        const uint32_t e = pair / 2 * 4 + pair % 2;
        const vu lows = words_at(record, (size_t)e / 4 * 4, lane) >> e % 4 * 8 & 0x00ff00ff;
        const vu both = lows | (highs << (8 - e * high) & ((1U << high) - 1) * 0x01000100);
        memcpy(out->of[pair], &both, sizeof both);
    }
}

/* Each lane is loaded alone, since gathers are slow on many processors. On AVX2 a broadcast and a blend cost less than
   the insertion that the compiler would choose. */
INLINE vu load_lanes(const uint32_t *const from[LANES]) {
#if LANES == 8
#define PAIR(i) _mm256_blend_epi32((whole)vi_splat_quad(from[i]), (whole)vi_splat_quad(from[(i) + 1]), 0xaa)
    return (vu)_mm256_blend_epi32(_mm256_blend_epi32(PAIR(0), PAIR(2), 0xcc),
                                  _mm256_blend_epi32(PAIR(4), PAIR(6), 0xcc), 0xf0);
#else
    vu words = {0};
    UNROLL for (size_t i = 0; i < LANES; i++) words[i] = *from[i];
    return words;
#endif
}

INLINE vu look_up_entry(form f, const uint8_t *record, size_t lane, const indices *joined, size_t e) {
    const uint8_t *bytes = record + e / 4 * KERF_LINE + 4 * lane + e % 4;
    const uint32_t *from[LANES];
    UNROLL for (size_t i = 0; i < LANES; i++) from[i] =
        f.book + (f.layout.high_bits ? joined->of[e / 4 * 2 + e % 2][i][e / 2 % 2] : bytes[4 * i]);
    return load_lanes(from);
}

INLINE void unpack_entries(unpacked *w, form f, const uint8_t *header, const uint8_t *record, size_t lane,
                           const indices *joined) {
    const kerf_codebook book = f.info.book;
    const vu extra = extra_bits(f, record, lane);
    vu signs = {0};
    if (book.sign_columns == 1) signs = words_at(record, f.layout.entries, lane);
    if (book.has_even_signs) signs = (signs & 0x0fffffff) ^ signs << 4;
    if (book.sign_columns == 8) signs = bits_of(extra, f.layout.signs_at, 4, 0) * 0x11111111;
    if (book.sign_columns == 32) signs = -bits_of(extra, f.layout.signs_at, 1, 0);
    UNROLL for (uint32_t line = 0; line < 4; line++) {
        if (book.columns == 8) {
            set_line(w, f, line, look_up_entry(f, record, lane, joined, line) | (signs << (3 - line) & 0x88888888));
            continue;
        }
        UNROLL for (uint32_t j = 2 * line; j < 2 * line + 2; j++) {
            const vu sign = (j % 2 ? signs >> (line + 1) : signs << (3 - line)) & 0x08080808;
            w->codes[j] = vi_lookup(f.table, (vi)(look_up_entry(f, record, lane, joined, j) | sign));
        }
    }
    const vf d = vf_load_f16(header + 2 * lane) * book.unit;
    UNROLL for (uint32_t h = 0; h < f.layout.halves; h++) w->scales[h] =
        d * vf_from((vi)bits_of(extra, f.layout.scales_at + h * book.scale_bits, book.scale_bits, 1) | 1);
}

/* Half of each E4M3 magnitude. Read as if it were normal, a subnormal one is too large, and the second value is right.
 */
INLINE vf half_of_e4m3(vu codes) {
    const vf normal = (vf)((codes << 20) + ((127U - 8) << 23));
    return vf_min(normal, vf_fma(normal, vf_splat(2), vf_splat(-0x1p-7F)));
}

INLINE void unpack_plane(unpacked *w, form f, const uint8_t *plane, size_t lane) {
    UNROLL for (size_t line = 0; line < f.info.bits; line++) {
        const vu codes = words_at(plane, 4 * line, lane);
        if (f.info.bits == 4)
            set_line(w, f, line, codes);
        else if (splits_codes(f))
            w->codes[line] = (vi)codes & 0x0f0f0f0f, w->codes[KERF_QUADS + line] = (vi)(codes >> 4) & 0x0f0f0f0f;
        else
            w->codes[line] = (vi)(SIGNED_CODES ? codes ^ 0x80808080 : codes);
    }
}

INLINE void unpack(unpacked *w, form f, const uint8_t *header, const uint8_t *record, size_t lane,
                   const indices *joined) {
    const kerf_scheme scheme = f.info.scheme;
    vi zero = vi_splat(level_bias(f));
    if (scheme == KERF_SCHEME_CODEBOOK)
        unpack_entries(w, f, header, record, lane, joined);
    else
        unpack_plane(w, f, record + (scheme == KERF_SCHEME_NVFP4 ? 2 * KERF_PANEL : 0), lane);
    if (scheme == KERF_SCHEME_MXFP4) w->scales[0] = (vf)(bytes_at(header, 0, lane) << 23);
    if (scheme == KERF_SCHEME_NVFP4)
        w->scales[0] = half_of_e4m3(bytes_at(record, 0, lane)), w->scales[1] = half_of_e4m3(bytes_at(record, 1, lane));
    if (scheme == KERF_SCHEME_INTEGER) {
        w->scales[0] = (vf)words_at(header, 0, lane);
        zero = (vi)bytes_at(header, sizeof(float), lane) - (SIGNED_CODES && f.info.bits == 8 ? 128 : 0);
    }
    const vu first = (vu)-zero & 0xffff, second = first << 16;
    w->zeros[0] = (vi)(f.layout.halves == 2 ? first : first | second), w->zeros[1] = (vi)second;
}

typedef struct {
    vf sums[MOST_ROWS / LANES * KERF_MATMUL_TOKENS]; /* [vector / TOGETHER][token][vector % TOGETHER] */
    kerf_q8 x[KERF_MATMUL_TOKENS];                   /* side by side, since rows of a wide matrix share cache sets */
    indices joined[MOST_ROWS / LANES];
    uint32_t book[MOST_ENTRIES];
} workspace;

_Static_assert(sizeof(workspace) <= KERF_MATMUL_SCRATCH, "the workspace lies in the scratch");

/* Of the two bytes that x86 multiplies, one is unsigned. If that is the activation, with 128 added, a narrow run can
   start from minus what this adds. It may wrap on the way, and only the true sum must fit an int16, so it can be twice
   as long. With few tokens that start would cost more than it saves. */
INLINE bool flips_tokens(form f) { return !SIGNED_CODES && f.has_signed_levels; }

/* The quads that one run may add up, whatever the weights: those with one scale, and few enough for int16. */
INLINE size_t safe_run(form f) {
    const size_t largest = !f.info.levels ? 15 : f.info.zero_code + (size_t)level_bias(f);
    const size_t fits = (NARROW_RUNS ? INT16_MAX : INT32_MAX) / (largest * 2 * 127);
    return KERF_MIN(fits >= 8 ? 8 : fits >= 4 ? 4 : fits >= 2 ? 2 : 1, KERF_QUADS / f.layout.halves);
}

typedef struct {
    size_t length;
    vi starts[KERF_QUADS / 2]; /* if the tokens are flipped */
} runs;

#if NARROW_RUNS
INLINE vi run_of_levels(const vi *levels, size_t length, bool magnitudes) {
    vi run = {0};
    UNROLL for (size_t j = 0; j < length; j++) run =
        vi_dot_quads(run, vi_splat(0x01010101), magnitudes ? vi_magnitudes(levels[j]) : levels[j]);
    return run;
}

INLINE void start_runs(runs *r, const unpacked *w) {
    typedef uint16_t wrapping __attribute__((vector_size(sizeof(vi))));
    const size_t count = KERF_QUADS / r->length; /* under UBSan, gcc cannot unroll a loop whose bound is checked */
    UNROLL for (size_t i = 0; i < count; i++) r->starts[i] =
        (vi)(-(wrapping)run_of_levels(w->codes + i * r->length, r->length, false) << 7);
}

/* IQ2's largest level is rare, so most of its blocks allow runs of four quads. */
INLINE bool fits_four_quads(const unpacked *w) {
    const vh first = (vh)run_of_levels(w->codes, 4, true), second = (vh)run_of_levels(w->codes + 4, 4, true);
    return !vi_highest((vi)((first > INT16_MAX / 127) | (second > INT16_MAX / 127)) & INT32_MAX);
}
#else
INLINE void start_runs(runs *r, const unpacked *w) { (void)r, (void)w; }
INLINE bool fits_four_quads(const unpacked *w) { return (void)w, true; }
#endif

/* Adds `tokens` Q8 blocks, one or two, to sums that are TOGETHER apart. Their steps take turns, to hide latency. */
INLINE void add_q8_blocks(vf *sums, form f, const unpacked *w, const runs *r, const kerf_q8 *x, size_t tokens) {
    const size_t halves = f.layout.halves, half_steps = steps_of(f) / halves;
    const bool has_zero = !f.info.levels || !f.has_signed_levels;
    vi dots[2] = {0}, run[2] = {0};
    vf firsts[2] = {0};
    UNROLL for (size_t step = 0; step < steps_of(f); step++) {
        const size_t h = step / half_steps;
        const bool starts = step % r->length == 0;
        UNROLL for (size_t t = 0; t < tokens; t++) {
            const vi quad = vi_splat_quad(x[t].q + 4 * (step % KERF_QUADS)), codes = w->codes[step];
            if (step % half_steps == 0)
                dots[t] = has_zero ? vi_dot_pairs(w->zeros[h], vi_splat_quad(x[t].half_sums)) : vi_splat(0);
            run[t] = flips_tokens(f) ? vi_dot_quads(starts ? r->starts[step / r->length] : run[t], quad, codes)
                     : starts        ? vi_start_run(codes, quad)
                                     : vi_dot_quads(run[t], codes, quad);
            if ((step + 1) % r->length) continue;
            dots[t] = in_order(dots[t] + vi_end_run(run[t], vi_splat(RUN_FACTOR(step < KERF_QUADS ? 1 : 16))));
            if ((step + 1) % half_steps) continue;
            const vf dot = vf_from(dots[t]);
            vf *sum = sums + t * TOGETHER;
            if (halves == 1)
                *sum = vf_fma(dot, w->scales[0] * x[t].scale, *sum);
            else if (h == 0)
                firsts[t] = dot * w->scales[0];
            else
                *sum = vf_fma(vf_fma(dot, w->scales[1], firsts[t]), vf_splat(x[t].scale), *sum);
        }
    }
}

/* Some rows, for all the tokens. Where those go in pairs, an odd count has one more. */
typedef struct {
    size_t row, rows, tokens, at_once;
} range;

INLINE void pass_tokens(vf *sums, form f, const unpacked *w, size_t run_length, range r, const uint8_t *x,
                        size_t stride) {
    runs each[TOGETHER];
    UNROLL for (size_t i = 0; i < TOGETHER; i++) {
        each[i].length = run_length;
        if (flips_tokens(f)) start_runs(&each[i], &w[i]);
    }
    const vf *end = sums + r.tokens * TOGETHER;
    do {
        UNROLL for (size_t i = 0; i < TOGETHER; i++)
            add_q8_blocks(sums + i, f, &w[i], &each[i], (const kerf_q8 *)x, r.at_once);
        sums += r.at_once * TOGETHER, x += r.at_once * stride;
    } while (sums < end);
}

INLINE void copy_tokens(kerf_q8 *restrict out, const kerf_matmul *p, form f, size_t q8_block) {
    const size_t stride = p->x_stride;
    const uint8_t *x = p->x + q8_block * sizeof *out;
    for (const kerf_q8 *end = out + p->tokens; out < end; out++, x += stride) {
        typedef uint8_t bytes __attribute__((vector_size(KERF_Q8_BLOCK)));
        bytes q;
        memcpy(&q, x, sizeof q);
        if (flips_tokens(f)) q ^= 128;
        memcpy(out->q, &q, sizeof q);
        memcpy((uint8_t *)out + sizeof q, x + sizeof q, sizeof *out - sizeof q);
        __builtin_prefetch(x + 2 * sizeof *out - 1);
    }
    if (p->tokens % 2) *out = out[-1];
}

INLINE void add_range(workspace *space, const kerf_matmul *p, form f, range r) {
    const size_t parts = f.info.block / KERF_Q8_BLOCK, record_bytes = f.layout.record * KERF_PANEL;
    const size_t distance = p->prefetch, stride = r.at_once == 1 ? p->x_stride : sizeof(kerf_q8);
    const size_t q8_blocks = p->cols / KERF_Q8_BLOCK, vectors = r.rows / LANES;
    const uint8_t *panels[MOST_ROWS / KERF_PANEL];
    for (size_t i = 0; i < KERF_COUNT(panels); i++)
        panels[i] = panel_at(p, r.row + KERF_MIN(i * KERF_PANEL, r.rows - 1));
    for (size_t q8_block = 0; q8_block < q8_blocks; q8_block++) {
        const size_t header = kerf_scheme_block_offset(&f.info, q8_block / parts);
        const size_t record = header + f.layout.header * KERF_PANEL + q8_block % parts * record_bytes;
        const uint8_t *x = r.at_once == 1 ? p->x + q8_block * sizeof(kerf_q8) : (const uint8_t *)space->x;
        for (size_t v = 0; v < vectors && f.layout.high_bits; v++)
            join_indices(&space->joined[v], f, panels[v / PANEL_VECTORS] + record, lane_of(v));
        if (r.at_once > 1) copy_tokens(space->x, p, f, q8_block);
        for (size_t v = 0; v < vectors; v += TOGETHER) {
            unpacked w[TOGETHER];
            bool is_small = flips_tokens(f) && safe_run(f) < 4;
            UNROLL for (size_t i = 0; i < TOGETHER; i++) {
                const uint8_t *panel = panels[(v + i) / PANEL_VECTORS];
                unpack(&w[i], f, panel + header, panel + record, lane_of(v + i), &space->joined[v + i]);
                is_small = is_small && fits_four_quads(&w[i]);
                /* Each of a panel's vectors fetches its share of a record and a header. */
                const size_t share = kerf_div_up(record_bytes + f.layout.header * KERF_PANEL / parts, PANEL_VECTORS);
                UNROLL for (size_t at = 0; at < share; at += KERF_LINE)
                    __builtin_prefetch(panel + record + distance + (v + i) % PANEL_VECTORS * share + at);
            }
            if (is_small)
                pass_tokens(space->sums + v * r.tokens, f, w, 4, r, x, stride);
            else
                pass_tokens(space->sums + v * r.tokens, f, w, safe_run(f), r, x, stride);
        }
    }
}

static void store_range(const kerf_matmul *p, const vf *sums, range r, bool has_factors) {
    for (size_t v = 0; v < r.rows / LANES; v++) {
        const size_t row = r.row + v * LANES;
        const vf factors = has_factors ? (vf)words_at(panel_at(p, row), 0, lane_of(v)) : vf_splat(1);
        for (size_t t = 0; t < p->tokens; t++)
            vf_store(p->y + t * p->y_stride + row * sizeof(float),
                     vf_floored(sums[(v / TOGETHER * r.tokens + t) * TOGETHER + v % TOGETHER] * factors));
    }
}

INLINE void multiply(const kerf_matmul *p, kerf_dtype_info info, size_t at_once) {
    workspace *space = p->scratch;
    int8_t table[16] = {0};
    const bool is_signed = SIGNED_CODES || (NARROW_RUNS && info.levels && at_once > 1);
    const form f = {info, kerf_scheme_layout_of(&info), is_signed, table, space->book};
    for (size_t i = 0; info.levels && i < 16; i++) table[i] = (int8_t)(info.levels[i] + level_bias(f));
    if (info.scheme == KERF_SCHEME_CODEBOOK) widen_codebook(space->book, info.book);
    const size_t most_rows = at_once == 1 ? KERF_STREAMS * KERF_PANEL : MOST_ROWS;
    for (size_t row = 0; row < p->out_features; row += most_rows) {
        const range r = {row, KERF_MIN(most_rows, p->out_features - row), kerf_round_up(p->tokens, at_once), at_once};
        memset(space->sums, 0, r.rows * r.tokens * sizeof(float));
        add_range(space, p, f, r);
        store_range(p, space->sums, r, info.scheme == KERF_SCHEME_NVFP4);
    }
}

#define KERNEL(type, ...)                                                      \
    static __attribute__((noinline)) void pairs_##type(const kerf_matmul *p) { \
        multiply(p, (kerf_dtype_info){__VA_ARGS__}, 2);                        \
    }                                                                          \
    static void multiply_##type(const kerf_matmul *p) {                        \
        if (p->tokens > FEW_TOKENS)                                            \
            pairs_##type(p);                                                   \
        else                                                                   \
            multiply(p, (kerf_dtype_info){__VA_ARGS__}, 1);                    \
    }
#define ENTRY(type, ...) [KERF_##type] = multiply_##type,

KERF_SCHEME_TYPES(KERNEL)

const kerf_matmul_kernels KERF_EXPORT(stationary) = {KERF_REVISION, .run[KERF_DIRECT] = {KERF_SCHEME_TYPES(ENTRY)}};
