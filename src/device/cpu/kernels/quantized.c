/* Products with quantized weights. One tile loop serves every type, whose layout is a constant where it is inlined. */
#include "device/cpu/kernels/spans.h"

/* A byte times an activation can overflow a narrow run, so there its two halves are multiplied apart. */
INLINE bool splits_codes(kerf_layout layout) { return NARROW_RUNS && code_bits(layout) == 8; }
INLINE size_t steps_of(kerf_layout layout) { return splits_codes(layout) ? 2 * KERF_QUADS : KERF_QUADS; }

/* The quads that one run may add up: those with one scale, and few enough for int16 (8 * 2 * 15 * 127 < 2^15). */
INLINE size_t run_length(kerf_layout layout) {
    const size_t fits = !NARROW_RUNS ? 8 : code_bits(layout) == 6 ? 2 : code_bits(layout) == 5 ? 4 : 8;
    return KERF_MIN(fits, layout.sub_block == 16 ? 4 : 8);
}

INLINE vi step_codes(kerf_layout layout, const uint8_t *planes, size_t step) {
    const vi codes = codes_at(layout, planes, step % KERF_QUADS);
    return splits_codes(layout) ? (vi)((vu)codes >> step / KERF_QUADS * 4) & 0x0f0f0f0f : codes;
}

/* One vector's span: still in its block, or staged as its scales and a vector of codes for each step. */
typedef struct {
    const span_scales *scales;
    const uint8_t *planes;
    const vi *staged;
} span_source;

INLINE void add_span(tile *t, tile_shape shape, kerf_layout layout, const span_source *w, bool is_staged, size_t span) {
    const size_t length = run_length(layout);
    const bool one_run = !NARROW_RUNS && length == KERF_QUADS;
    vi runs[MOST_VECTORS][MOST_TOKENS], dots[MOST_VECTORS][MOST_TOKENS];
    UNROLL for (size_t step = 0; step < steps_of(layout); step++) {
        const size_t j = step % KERF_QUADS;
        vi codes[MOST_VECTORS];
        UNROLL for (size_t v = 0; v < shape.vectors; v++) codes[v] =
            is_staged ? w[v].staged[step] : step_codes(layout, w[v].planes, step);
        UNROLL for (size_t i = 0; i < shape.tokens; i++) {
            const kerf_q8 *x = (const kerf_q8 *)t->x[i] + span;
            const vi quad = vi_splat_quad(x->q + 4 * j), start = one_run ? zero_term(layout, x) : vi_splat(0);
            UNROLL for (size_t v = 0; v < shape.vectors; v++) runs[v][i] =
                one_run || step % length ? vi_dot_quads(step % length ? runs[v][i] : start, codes[v], quad)
                                         : vi_start_run(codes[v], quad);
        }
        if ((step + 1) % length) continue;
        UNROLL for (size_t i = 0; i < shape.tokens; i++) {
            const kerf_q8 *x = (const kerf_q8 *)t->x[i] + span;
            UNROLL for (size_t v = 0; v < shape.vectors; v++) {
                const vi factor = layout.sub_block == 16 ? w[v].scales->factors[j / 4]
                                                         : vi_run_factor(vi_splat(step < KERF_QUADS ? 1 : 16));
                const vi before = step >= length                      ? dots[v][i]
                                  : one_run || layout.sub_block == 16 ? vi_splat(0)
                                                                      : zero_term(layout, x);
                dots[v][i] = before + vi_end_run(runs[v][i], factor);
                if (step + 1 == steps_of(layout))
                    t->sums[v][i] = add_dot(t->sums[v][i], layout, w[v].scales, dots[v][i], x);
            }
        }
    }
}

INLINE void direct_tiles(const kerf_product *p, kerf_layout layout, tile_shape shape) {
    const size_t spans = layout.block / KERF_SPAN, block_bytes = kerf_block_bytes(layout);
    for (size_t row = 0; row < p->rows; row += shape.vectors * LANES)
        for (size_t token = 0; token < p->tokens; token += shape.tokens) {
            tile t;
            tile_open(&t, shape, p, row, token, true);
            for (size_t first = 0, offset = 0; offset < p->panel_bytes; first += spans, offset += block_bytes)
                for (size_t span = 0; span < spans; span++) {
                    prefetch_panels(p, shape, row, offset + span * (block_bytes / spans), block_bytes / spans);
                    span_scales scales[MOST_VECTORS];
                    span_source w[MOST_VECTORS];
                    UNROLL for (size_t v = 0; v < shape.vectors; v++) {
                        const uint8_t *block = panel_of(p, row, v) + offset;
                        scales[v] = scales_at(layout, block, span, lane_of(v));
                        w[v] =
                            (span_source){&scales[v], block + kerf_codes_offset(layout, span) + 4 * lane_of(v), NULL};
                    }
                    add_span(&t, shape, layout, w, false, first + span);
                }
            tile_close(&t, shape);
        }
}

enum { NARROW_VECTORS = KERF_MAX(PANEL_VECTORS, 2) };

/* Unpacks codes in registers, on their way from memory. */
INLINE void direct(const kerf_product *p, kerf_layout layout) {
    if (p->tokens == 1)
        direct_tiles(p, layout, (tile_shape){KERF_MIN(TILE_VECTORS, MOST_VECTORS), 1});
    else if (p->tokens == 2)
        direct_tiles(p, layout, (tile_shape){NARROW_VECTORS, 2});
    else
        direct_tiles(p, layout, (tile_shape){NARROW_VECTORS, 4});
}

/* Unpacks a stretch of columns to memory that stays in the first-level cache, for all the tokens to use. */
INLINE void staged(const kerf_product *p, kerf_layout layout, tile_shape shape) {
    const size_t steps = steps_of(layout), spans = layout.block / KERF_SPAN, all_spans = p->cols / KERF_SPAN;
    const size_t stretch = (size_t)16384 / (shape.vectors * steps * sizeof(vi)); /* in spans: whole blocks */
    vi *restrict const codes = p->scratch;
    span_scales *restrict const scales = (span_scales *)(codes + stretch * shape.vectors * steps);
    for (size_t start = 0; start < all_spans; start += stretch)
        for (size_t row = 0; row < p->rows; row += shape.vectors * LANES) {
            const size_t count = KERF_MIN(stretch, all_spans - start),
                         offset = start / spans * kerf_block_bytes(layout);
            for (size_t i = 0; i < count * shape.vectors; i++) {
                const size_t v = i % shape.vectors, span = i / shape.vectors;
                const uint8_t *block = panel_of(p, row, v) + offset + span / spans * kerf_block_bytes(layout);
                const uint8_t *planes = block + kerf_codes_offset(layout, span % spans) + 4 * lane_of(v);
                stage_scales(&scales[i], layout, scales_at(layout, block, span % spans, lane_of(v)));
                UNROLL for (size_t step = 0; step < steps; step++) codes[i * steps + step] =
                    step_codes(layout, planes, step);
            }
            upcoming next = stretch_after(p, shape, row, offset, count / spans * kerf_block_bytes(layout));
            for (size_t token = 0; token < p->tokens; token += shape.tokens) {
                tile t;
                tile_open(&t, shape, p, row, token, start == 0);
                prefetch_some(&next, shape, p);
                for (size_t span = 0; span < count; span++) {
                    span_source w[MOST_VECTORS];
                    UNROLL for (size_t v = 0; v < shape.vectors; v++) {
                        const size_t i = span * shape.vectors + v;
                        w[v] = (span_source){&scales[i], NULL, codes + i * steps};
                    }
                    add_span(&t, shape, layout, w, true, start + span);
                }
                tile_close(&t, shape);
            }
        }
}

#define KERNELS(type, ...)                                                                         \
    static void direct_##type(const kerf_product *p) { direct(p, kerf_layout_of(KERF_##type)); }   \
    static void staged_##type(const kerf_product *p) {                                             \
        staged(p, kerf_layout_of(KERF_##type), (tile_shape){NARROW_VECTORS, LANES == 16 ? 6 : 4}); \
    }
#define DIRECT(type, ...) [KERF_##type] = direct_##type,
#define STAGED(type, ...) [KERF_##type] = staged_##type,

KERF_QUANTIZED_TYPES(KERNELS)

const kerf_product_kernels KERF_EXPORT(quantized) = {
    KERF_REVISION,
    {{"direct", false, {KERF_QUANTIZED_TYPES(DIRECT)}}, {"staged", true, {KERF_QUANTIZED_TYPES(STAGED)}}},
};
