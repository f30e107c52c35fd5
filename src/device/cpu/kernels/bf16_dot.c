/* Products with bf16 weights by vdpbf16ps, which gives the bits of two fused multiply-adds, the odd column first. */
#include "device/cpu/kernels/tiles.h"

enum { STRETCH = 512, PAIR_STEPS = 2 };

/* Activations are rounded already, so this loses nothing. */
static void narrow(uint16_t *pairs, const kerf_product *p, size_t start, size_t count) {
    for (size_t token = 0; token < p->tokens; token++) {
        const float *x = (const float *)(p->x + token * p->x_stride) + start;
        for (size_t k = 0; k < count; k += LANES)
            vi_store_u16(pairs + token * STRETCH + k, (vi)((vu)vi_load(x + k) >> 16));
    }
}

INLINE void add_stretch(tile *t, tile_shape shape, size_t prefetch, size_t start, size_t count) {
    for (size_t first = 0; first < count / 2; first += PAIR_STEPS) {
        const size_t offset = (start / 2 + first) * KERF_LINE;
        prefetch_panels(t, shape, offset + prefetch, (size_t)PAIR_STEPS * KERF_LINE);
        UNROLL for (size_t k = 0; k < PAIR_STEPS; k++) {
            UNROLL for (size_t i = 0; i < shape.tokens; i++) {
                const vi x = vi_splat_quad(t->x[i] + (first + k) * 4);
                UNROLL for (size_t v = 0; v < shape.vectors; v++) {
                    const vi w = vi_load(panel_of(t, v) + offset + k * KERF_LINE);
                    t->sums[v][i] = _mm512_dpbf16_ps(t->sums[v][i], (__m512bh)w, (__m512bh)x);
                }
            }
        }
    }
}

INLINE void dot_tiles(const kerf_product *p, tile_shape shape) {
    /* With few tokens narrowing again costs little, and lets each panel stream from end to end. */
    const size_t group = shape.tokens < MOST_TOKENS ? shape.vectors * LANES : p->rows;
    kerf_product narrowed = *p;
    narrowed.x = p->scratch;
    narrowed.x_stride = STRETCH * sizeof(uint16_t);
    for (size_t top = 0; top < p->rows; top += group)
        for (size_t start = 0; start < p->cols; start += STRETCH) {
            const size_t count = KERF_MIN(STRETCH, p->cols - start);
            narrow(p->scratch, p, start, count);
            for (size_t row = top; row < top + group; row += shape.vectors * LANES)
                for (size_t token = 0; token < p->tokens; token += shape.tokens) {
                    tile t;
                    tile_open(&t, shape, &narrowed, row, token, start == 0);
                    add_stretch(&t, shape, prefetch_distance(p, shape), start, count);
                    tile_close(&t, shape);
                }
        }
}

static void multiply(const kerf_product *p) {
    _Static_assert(sizeof(uint16_t) * STRETCH * KERF_PRODUCT_TOKENS <= KERF_PRODUCT_SCRATCH, "the pairs must fit");
    if (widest_rows(p) == p->rows)
        dot_tiles(p, (tile_shape){MOST_VECTORS, 1});
    else if (p->tokens <= 8)
        dot_tiles(p, (tile_shape){TILE_VECTORS, 4});
    else
        dot_tiles(p, (tile_shape){TILE_VECTORS, MOST_TOKENS});
}

const kerf_product_kernels KERF_EXPORT(bf16_dot) = {KERF_REVISION, .run[KERF_DIRECT][KERF_BF16] = multiply};
