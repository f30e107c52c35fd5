/* What the product kernels share: where a tile's operands lie. A tile is some vectors of rows by some tokens. */
#ifndef KERF_DEVICE_CPU_KERNELS_TILES_H
#define KERF_DEVICE_CPU_KERNELS_TILES_H

#include "device/cpu/kernels/simd.h"

enum { PANEL_VECTORS = KERF_PANEL / LANES, TILE_VECTORS = KERF_TILE / LANES, MOST_VECTORS = 4, MOST_TOKENS = 12 };

typedef struct {
    size_t vectors, tokens; /* constants wherever a tile is inlined */
} tile_shape;

typedef struct {
    vf sums[MOST_VECTORS][MOST_TOKENS];
    const uint8_t *x[MOST_TOKENS];
    uint8_t *y[MOST_TOKENS];
} tile;

/* A tile that hangs over the last token does that token again, and stores the same sums twice. */
INLINE void tile_open(tile *t, tile_shape shape, const kerf_product *p, size_t row, size_t token, bool from_zero) {
    UNROLL for (size_t i = 0; i < shape.tokens; i++) {
        const size_t at = KERF_MIN(token + i, p->tokens - 1);
        t->x[i] = p->x + at * p->x_stride;
        t->y[i] = p->y + at * p->y_stride + row * sizeof(float);
        UNROLL for (size_t v = 0; v < shape.vectors; v++) t->sums[v][i] =
            from_zero ? vf_splat(0) : vf_load(t->y[i] + v * sizeof(vf));
    }
}

INLINE void tile_close(const tile *t, tile_shape shape) {
    UNROLL for (size_t i = 0; i < shape.tokens; i++) {
        UNROLL for (size_t v = 0; v < shape.vectors; v++) vf_store(t->y[i] + v * sizeof(vf), t->sums[v][i]);
    }
}

/* The panel of a tile's vector `v`, and that vector's first row within it. */
INLINE const uint8_t *panel_of(const kerf_product *p, size_t row, size_t v) {
    return p->panels + (row / KERF_PANEL + v / PANEL_VECTORS) * p->panel_bytes;
}

INLINE size_t lane_of(size_t v) { return v % PANEL_VECTORS * LANES; }

/* Prefetches for `bytes` at `offset` in each of a tile's panels. A stream runs on into its panel of the next tile. */
INLINE void prefetch_panels(const kerf_product *p, tile_shape shape, size_t row, size_t offset, size_t bytes) {
    const size_t panels = shape.vectors / PANEL_VECTORS;
    offset += p->prefetch;
    if (offset >= p->panel_bytes) offset += (panels - 1) * p->panel_bytes;
    UNROLL for (size_t i = 0; i < panels; i++) {
        UNROLL for (size_t at = 0; at < bytes; at += KERF_LINE)
            __builtin_prefetch(panel_of(p, row, i * PANEL_VECTORS) + offset + at);
    }
}

/* A staged kernel's next stretch of weights, which it fetches a little with each tile of tokens. */
typedef struct {
    const uint8_t *at, *end;
    size_t share;
} upcoming;

INLINE upcoming stretch_after(const kerf_product *p, tile_shape shape, size_t row, size_t offset, size_t bytes) {
    row += shape.vectors * LANES;
    if (row == p->rows && offset + bytes < p->panel_bytes)
        row = 0, offset += bytes;
    else if (row == p->rows)
        offset = 0;
    const uint8_t *at = panel_of(p, row, 0) + offset;
    return (upcoming){at, at + bytes, kerf_div_up(bytes, kerf_div_up(p->tokens, shape.tokens))};
}

INLINE void prefetch_some(upcoming *next, tile_shape shape, const kerf_product *p) {
    for (const uint8_t *stop = KERF_MIN(next->at + next->share, next->end); next->at < stop; next->at += KERF_LINE) {
        UNROLL for (size_t i = 0; i < shape.vectors / PANEL_VECTORS; i++)
            __builtin_prefetch(next->at + i * p->panel_bytes, 0, 2);
    }
}

#endif
