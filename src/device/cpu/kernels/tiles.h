/* What the matmul kernels share: where a tile's operands lie. A tile is some vectors of rows by some tokens. */
#ifndef KERF_DEVICE_CPU_KERNELS_TILES_H
#define KERF_DEVICE_CPU_KERNELS_TILES_H

#include "device/cpu/kernels/simd.h"

enum {
    PANEL_VECTORS = KERF_PANEL / LANES,
    TILE_VECTORS = KERF_TILE / LANES,
    NARROW_VECTORS = KERF_MAX(PANEL_VECTORS, 2), /* leave registers for many tokens */
    MOST_VECTORS = KERF_STREAMS * PANEL_VECTORS,
    MOST_TOKENS = 12
};

typedef struct {
    size_t vectors, tokens; /* constants wherever a tile is inlined */
} tile_shape;

typedef struct {
    vf sums[MOST_VECTORS][MOST_TOKENS];
    const uint8_t *panels[KERF_STREAMS], *x[MOST_TOKENS];
    uint8_t *y[MOST_TOKENS];
} tile;

/* The compiler would keep an index for each address, where one base with constant offsets does. */
INLINE const uint8_t *opaque(const uint8_t *base) {
    __asm__("" : "+r"(base));
    return base;
}

INLINE const uint8_t *panel_at(const kerf_matmul *p, size_t row) {
    return kerf_panel_of(&p->matrix, p->first_feature + row);
}

/* A tile that hangs over the last token does that token again, and stores the same sums twice. */
INLINE void tile_open(tile *t, tile_shape shape, const kerf_matmul *p, size_t row, size_t token, bool from_zero) {
    UNROLL for (size_t i = 0; i < shape.vectors / PANEL_VECTORS; i++) t->panels[i] = panel_at(p, row + i * KERF_PANEL);
    UNROLL for (size_t i = 0; i < shape.tokens; i++) {
        const size_t at = KERF_MIN(token + i, p->tokens - 1);
        t->x[i] = p->x + at * p->x_stride;
        t->y[i] = p->y + at * p->y_stride + row * sizeof(float);
        UNROLL for (size_t v = 0; v < shape.vectors; v++) t->sums[v][i] =
            from_zero ? vf_splat(0) : vf_load(t->y[i] + v * sizeof(vf));
    }
}

INLINE void tile_store(const tile *t, tile_shape shape, bool floors) {
    UNROLL for (size_t i = 0; i < shape.tokens; i++) {
        UNROLL for (size_t v = 0; v < shape.vectors; v++)
            vf_store(t->y[i] + v * sizeof(vf), floors ? vf_floored(t->sums[v][i]) : t->sums[v][i]);
    }
}

/* Only a sum that has taken its last column is floored. */
INLINE void tile_close(const tile *t, tile_shape shape, bool is_last) {
    if (is_last)
        tile_store(t, shape, true);
    else
        tile_store(t, shape, false);
}

/* A bf16 tile adds to its sums in memory, so the tokens that hang over must have sums of their own. */
typedef struct {
    vf sums[MOST_VECTORS];
} spare_row;

INLINE void tile_open_in_place(tile *t, tile_shape shape, const kerf_matmul *p, size_t row, size_t token,
                               spare_row *spare) {
    tile_open(t, shape, p, row, token, true);
    UNROLL for (size_t i = 1; i < shape.tokens; i++) t->y[i] = token + i < p->tokens ? t->y[i] : (uint8_t *)spare;
}

INLINE void tile_floor_in_place(const tile *t, tile_shape shape) {
    UNROLL for (size_t i = 0; i < shape.tokens * shape.vectors; i++) {
        uint8_t *sum = t->y[i / shape.vectors] + i % shape.vectors * sizeof(vf);
        vf_store(sum, vf_floored(vf_load(sum)));
    }
}

/* The panel of a tile's vector `v`, and that vector's first row within it. */
INLINE const uint8_t *panel_of(const tile *t, size_t v) { return t->panels[v / PANEL_VECTORS]; }
INLINE size_t lane_of(size_t v) { return v % PANEL_VECTORS * LANES; }

/* The rows from 0 that a matmul of one token does on all the streams at once. */
INLINE size_t widest_rows(const kerf_matmul *p) {
    return p->tokens == 1 ? p->out_features - p->out_features % (KERF_STREAMS * KERF_PANEL) : 0;
}

/* A tile on fewer streams goes through each faster, and so looks further ahead. */
INLINE size_t prefetch_distance(const kerf_matmul *p, tile_shape shape) {
    return p->prefetch * (MOST_VECTORS / shape.vectors);
}

/* How far ahead of its weights a direct tile prefetches, and how much that shrinks with each `step` bytes that it
 * reads. */
typedef struct {
    ptrdiff_t distance, lag;
} lead;

/* Where several tiles of tokens pass over the same panels, each prefetches its share of the next ones. Memory then
   works during all the passes, and not just the first. */
INLINE lead lead_of(const kerf_matmul *p, tile_shape shape, size_t row, size_t token, size_t step) {
    if (shape.tokens == 1 || shape.tokens >= p->tokens) return (lead){(ptrdiff_t)prefetch_distance(p, shape), 0};
    const ptrdiff_t next = panel_at(p, row + shape.vectors * LANES) - panel_at(p, row);
    const size_t share = KERF_MIN(shape.tokens, p->tokens - token);
    return (lead){next + (ptrdiff_t)(p->matrix.panel_bytes * token / p->tokens),
                  (ptrdiff_t)(step - kerf_div_up(step * share, p->tokens))};
}

INLINE void prefetch_panels(const tile *t, tile_shape shape, ptrdiff_t offset, size_t bytes) {
    UNROLL for (size_t v = 0; v < shape.vectors; v += PANEL_VECTORS) {
        UNROLL for (size_t at = 0; at < bytes; at += KERF_LINE) __builtin_prefetch(panel_of(t, v) + offset + at);
    }
}

/* A staged kernel's next tile of weights, which it fetches a little with each tile of tokens. */
typedef struct {
    const uint8_t *at, *end;
    size_t share;
} upcoming;

INLINE upcoming next_k_tile(const kerf_matmul *p, tile_shape shape, size_t row, size_t offset, size_t bytes) {
    row += shape.vectors * LANES;
    if (row == p->out_features && offset + bytes < p->matrix.panel_bytes)
        row = 0, offset += bytes;
    else if (row == p->out_features)
        offset = 0;
    const uint8_t *at = panel_at(p, row) + offset;
    return (upcoming){at, at + bytes, kerf_div_up(bytes, kerf_div_up(p->tokens, shape.tokens))};
}

INLINE void prefetch_some(upcoming *next, tile_shape shape, const kerf_matmul *p) {
    for (const uint8_t *stop = KERF_MIN(next->at + next->share, next->end); next->at < stop; next->at += KERF_LINE) {
        UNROLL for (size_t i = 0; i < shape.vectors / PANEL_VECTORS; i++)
            __builtin_prefetch(next->at + i * p->matrix.stream_bytes, 0, 2);
    }
}

#endif
