/* Matmuls with bf16 weights by vdpbf16ps, which gives the bits of two fused multiply-adds, the odd column first. */
#include "device/cpu/kernels/tiles.h"

enum { K_TILE = 512, PAIR_STEPS = 2 };

/* Activations are rounded already, so this loses nothing. */
static void narrow(uint16_t *pairs, const kerf_matmul *p, size_t start, size_t count) {
    for (size_t token = 0; token < p->tokens; token++) {
        const float *x = (const float *)(p->x + token * p->x_stride) + start;
        for (size_t k = 0; k < count; k += LANES)
            vi_store_u16(pairs + token * K_TILE + k, (vi)((vu)vi_load(x + k) >> 16));
    }
}

INLINE void add_k_tile(tile *t, tile_shape shape, size_t prefetch, size_t start, size_t count) {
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

INLINE void dot_tiles(const kerf_matmul *p, tile_shape shape) {
    /* With few tokens narrowing again costs little, and lets each panel stream from end to end. */
    const size_t group = shape.tokens < MOST_TOKENS ? shape.vectors * LANES : p->out_features;
    kerf_matmul narrowed = *p;
    narrowed.x = p->scratch;
    narrowed.x_stride = K_TILE * sizeof(uint16_t);
    for (size_t top = 0; top < p->out_features; top += group)
        for (size_t start = 0; start < p->cols; start += K_TILE) {
            const size_t count = KERF_MIN(K_TILE, p->cols - start);
            narrow(p->scratch, p, start, count);
            for (size_t row = top; row < top + group; row += shape.vectors * LANES)
                for (size_t token = 0; token < p->tokens; token += shape.tokens) {
                    tile t;
                    tile_open(&t, shape, &narrowed, row, token, start == 0);
                    add_k_tile(&t, shape, prefetch_distance(p, shape), start, count);
                    tile_close(&t, shape);
                }
        }
}

static void multiply(const kerf_matmul *p) {
    _Static_assert(sizeof(uint16_t) * K_TILE * KERF_MATMUL_TOKENS <= KERF_MATMUL_SCRATCH, "the pairs must fit");
    if (widest_rows(p) == p->out_features)
        dot_tiles(p, (tile_shape){MOST_VECTORS, 1});
    else if (p->tokens <= 8)
        dot_tiles(p, (tile_shape){TILE_VECTORS, 4});
    else
        dot_tiles(p, (tile_shape){TILE_VECTORS, MOST_TOKENS});
}

const kerf_matmul_kernels KERF_EXPORT(bf16_dot) = {KERF_REVISION, .run[KERF_DIRECT][KERF_BF16] = multiply};
