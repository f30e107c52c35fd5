/* Matmuls with the types of schemes.h, but for FP8. Their weights are costly to unpack, so 32 columns are unpacked once
   and stay in registers while all the tokens pass; the sums wait in the first-level cache. One small loop then serves
   any number of tokens. */
#include "device/cpu/kernels/tiles.h"
#include "device/cpu/schemes.h"

enum {
    TOGETHER = LANES == 8 ? 1 : 2, /* vectors of rows whose codes fit in the registers */
    MOST_AT_ONCE = 72,             /* tokens, so that their sums and activations fit in the cache */
    MOST_STREAMED = 16,            /* tokens for which all four streams are read at once */
};

/* A type's row of the table, as constants. */
typedef struct {
    kerf_dtype_info info;
    kerf_scheme_layout layout;
    const int8_t *table; /* its levels, as the instruction set multiplies them */
} form;

/* Unsigned codes get this added, and it is taken from the dot again. */
INLINE int32_t level_bias(form f) { return SIGNED_CODES ? 0 : (int32_t)f.info.zero_code; }

/* A byte times an activation can overflow a narrow run, so there its two halves are multiplied apart. */
INLINE bool splits_codes(form f) { return NARROW_RUNS && f.info.bits == 8; }
INLINE size_t steps_of(form f) { return splits_codes(f) ? 2 * KERF_QUADS : KERF_QUADS; }

/* The quads that one run may add up: those with one scale, and few enough for int16. */
INLINE size_t run_length(form f) {
    const size_t fits = NARROW_RUNS ? INT16_MAX / (2 * 127 * (f.info.levels ? 2 * f.info.zero_code : 15)) : 8;
    return KERF_MIN(fits >= 8 ? 8 : fits >= 4 ? 4 : fits >= 2 ? 2 : 1, KERF_QUADS / f.layout.halves);
}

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

/* A vector's entries for 32 columns, as [pair of entries][lane][2]. */
INLINE size_t entry_count(form f) { return (size_t)f.layout.entries * LANES; }

/* Vector code makes the indices, and scalar code looks them up, since gathers are slow on many processors. */
INLINE void look_up_entries(uint16_t *restrict out, form f, const uint8_t *const *panels, size_t offset,
                            size_t vectors) {
    const uint32_t high = f.layout.high_bits;
    for (size_t v = 0; v < vectors; v++) {
        const uint8_t *record = panels[v / PANEL_VECTORS] + offset;
        const vu extra = extra_bits(f, record, lane_of(v));
        UNROLL for (uint32_t e = 0; e < f.layout.entries; e += 2) {
            const vu low = words_at(record, (size_t)e / 4 * 4, lane_of(v));
            const vu pair = bits_of(low, e % 4 * 8, 8, 0) | bits_of(extra, e * high, high, 8) |
                            bits_of(low, e % 4 * 8 + 8, 8, 16) | bits_of(extra, (e + 1) * high, high, 24);
            memcpy(out + v * entry_count(f) + (size_t)e * LANES, &pair, sizeof pair);
        }
    }
    typedef uint16_t eight __attribute__((vector_size(16)));
    const uint16_t *restrict book = f.info.book.entries;
    for (uint16_t *at = out; at < out + vectors * entry_count(f); at += 8) {
        const eight found = {book[at[0]], book[at[1]], book[at[2]], book[at[3]],
                             book[at[4]], book[at[5]], book[at[6]], book[at[7]]};
        memcpy(at, &found, sizeof found);
    }
}

INLINE void unpack_entries(unpacked *w, form f, const uint8_t *header, const uint8_t *record, size_t lane,
                           const uint16_t *entries) {
    const kerf_codebook book = f.info.book;
    const vu extra = extra_bits(f, record, lane);
    vu signs = {0};
    if (book.sign_columns == 1) signs = words_at(record, f.layout.entries, lane);
    if (book.has_even_signs) signs = (signs & 0x0fffffff) ^ signs << 4;
    if (book.sign_columns == 8) signs = bits_of(extra, f.layout.signs_at, 4, 0) * 0x11111111;
    if (book.sign_columns == 32) signs = -bits_of(extra, f.layout.signs_at, 1, 0);
    UNROLL for (uint32_t line = 0; line < 4; line++) {
        const vu pair = (vu)vi_load(entries + (size_t)(book.columns == 8 ? line / 2 : line) * 2 * LANES);
        const vu swapped = (pair ^ pair >> 12) & 0xf0f0;
        const vu digits = book.columns == 4 ? pair ^ swapped ^ swapped << 12
                          : line % 2        ? (pair >> 16 & 0x3333) | (pair >> 2 & 0x33330000)
                                            : (pair & 0x3333) | (pair << 14 & 0x33330000);
        set_line(w, f, line, digits | (signs << (3 - line) & 0x88888888));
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
                   const uint16_t *entries) {
    const kerf_scheme scheme = f.info.scheme;
    vi zero = vi_splat(level_bias(f));
    if (scheme == KERF_SCHEME_CODEBOOK)
        unpack_entries(w, f, header, record, lane, entries);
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

INLINE vf add_q8_block(vf sum, form f, const unpacked *w, const kerf_q8 *x) {
    const size_t length = run_length(f), halves = f.layout.halves;
    vi dots[2] = {0}, run = {0};
    const size_t zero_terms = f.info.levels && SIGNED_CODES ? 0 : halves;
    UNROLL for (size_t h = 0; h < zero_terms; h++) dots[h] = vi_dot_pairs(w->zeros[h], vi_splat_quad(x->half_sums));
    UNROLL for (size_t step = 0; step < steps_of(f); step++) {
        const size_t j = step % KERF_QUADS;
        const vi quad = vi_splat_quad(x->q + 4 * j);
        run = step % length ? vi_dot_quads(run, w->codes[step], quad) : vi_start_run(w->codes[step], quad);
        vi *dot = &dots[j * halves / KERF_QUADS];
        if ((step + 1) % length == 0)
            *dot = in_order(*dot + vi_end_run(run, vi_splat(RUN_FACTOR(step < KERF_QUADS ? 1 : 16))));
    }
    if (halves == 1) return vf_fma(vf_from(dots[0]), w->scales[0] * x->scale, sum);
    return vf_fma(vf_fma(vf_from(dots[1]), w->scales[1], vf_from(dots[0]) * w->scales[0]), vf_splat(x->scale), sum);
}

/* Some rows by some tokens, whose sums are [vector / TOGETHER][token][vector % TOGETHER]. */
typedef struct {
    size_t row, rows, token, tokens;
} range;

INLINE void add_range(vf *restrict all_sums, const kerf_matmul *p, form f, range r) {
    const size_t parts = f.info.block / KERF_Q8_BLOCK, record_bytes = f.layout.record * KERF_PANEL;
    const size_t distance = p->prefetch, x_stride = p->x_stride;
    const uint8_t *panels[KERF_STREAMS], *first_x = p->x + r.token * x_stride;
    for (size_t i = 0; i < KERF_STREAMS; i++) panels[i] = panel_at(p, r.row + KERF_MIN(i * KERF_PANEL, r.rows - 1));
    for (size_t q8_block = 0; q8_block < p->cols / KERF_Q8_BLOCK; q8_block++, first_x += sizeof(kerf_q8)) {
        const size_t header = kerf_scheme_block_offset(&f.info, q8_block / parts);
        const size_t record = header + f.layout.header * KERF_PANEL + q8_block % parts * record_bytes;
        _Alignas(KERF_LINE) uint16_t entries[KERF_QUADS * KERF_STREAMS * KERF_PANEL];
        if (f.info.scheme == KERF_SCHEME_CODEBOOK) look_up_entries(entries, f, panels, record, r.rows / LANES);
        vf *sums = all_sums;
        for (size_t v = 0; v < r.rows / LANES; v += TOGETHER) {
            unpacked w[TOGETHER];
            UNROLL for (size_t i = 0; i < TOGETHER; i++) {
                const uint8_t *panel = panels[(v + i) / PANEL_VECTORS];
                unpack(&w[i], f, panel + header, panel + record, lane_of(v + i), entries + (v + i) * entry_count(f));
                /* Each of a panel's vectors fetches its share of a record and a header. */
                const size_t share = kerf_div_up(record_bytes + f.layout.header * KERF_PANEL / parts, PANEL_VECTORS);
                UNROLL for (size_t at = 0; at < share; at += KERF_LINE)
                    __builtin_prefetch(panel + record + distance + (v + i) % PANEL_VECTORS * share + at);
            }
            const uint8_t *x = first_x;
            for (const vf *end = sums + r.tokens * TOGETHER; sums < end; sums += TOGETHER, x += x_stride) {
                UNROLL for (size_t i = 0; i < TOGETHER; i++) sums[i] =
                    add_q8_block(sums[i], f, &w[i], (const kerf_q8 *)x);
            }
        }
    }
}

static void store_range(const kerf_matmul *p, const vf *sums, range r, bool has_factors) {
    for (size_t v = 0; v < r.rows / LANES; v++) {
        const size_t row = r.row + v * LANES;
        const vf factors = has_factors ? (vf)words_at(panel_at(p, row), 0, lane_of(v)) : vf_splat(1);
        for (size_t t = 0; t < r.tokens; t++)
            vf_store(p->y + (r.token + t) * p->y_stride + row * sizeof(float),
                     vf_floored(sums[(v / TOGETHER * r.tokens + t) * TOGETHER + v % TOGETHER] * factors));
    }
}

INLINE void multiply(const kerf_matmul *p, kerf_dtype_info info) {
    int8_t table[16] = {0};
    const form f = {info, kerf_scheme_layout_of(&info), table};
    for (size_t i = 0; info.levels && i < 16; i++) table[i] = (int8_t)(info.levels[i] + level_bias(f));
    const size_t most_rows = p->tokens <= MOST_STREAMED ? KERF_STREAMS * KERF_PANEL : KERF_TILE;
    const size_t most_tokens = kerf_div_up(p->tokens, kerf_div_up(p->tokens, MOST_AT_ONCE));
    for (size_t row = 0; row < p->out_features; row += most_rows)
        for (size_t token = 0; token < p->tokens; token += most_tokens) {
            const range r = {row, KERF_MIN(most_rows, p->out_features - row), token,
                             KERF_MIN(most_tokens, p->tokens - token)};
            memset(p->scratch, 0, r.rows * r.tokens * sizeof(float));
            add_range(p->scratch, p, f, r);
            store_range(p, p->scratch, r, info.scheme == KERF_SCHEME_NVFP4);
        }
}

#define KERNEL(type, ...) \
    static void multiply_##type(const kerf_matmul *p) { multiply(p, (kerf_dtype_info){__VA_ARGS__}); }
#define ENTRY(type, ...) [KERF_##type] = multiply_##type,

KERF_SCHEME_TYPES(KERNEL)

const kerf_matmul_kernels KERF_EXPORT(stationary) = {KERF_REVISION, .run[KERF_DIRECT] = {KERF_SCHEME_TYPES(ENTRY)}};
