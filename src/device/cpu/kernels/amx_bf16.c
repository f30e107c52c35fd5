/* Matmuls with bf16 weights on AMX. A panel's 32 columns are already a tile of weights, and the narrow halves of 16
   tokens' blocks a tile of activations. */
#include "device/cpu/kernels/amx.h"
#include "device/cpu/kernels/tiles.h"

enum { K_TILE = 1024, PAIR = 2 * AMX_ROWS, TILE_BYTES = KERF_CHAIN * KERF_LINE };

/* Some tokens by columns [start, start + count), for the rows from `row` on. */
typedef struct {
    size_t token, tokens, row, start, count;
} part;

INLINE const uint16_t *x_at(const kerf_matmul *p, size_t token, size_t column) {
    return ((const kerf_bf16_block *)(p->x + token * p->x_stride))[column / KERF_Q8_BLOCK].narrow;
}

INLINE float *y_at(const kerf_matmul *p, size_t token, size_t row) {
    return (float *)(p->y + token * p->y_stride) + row;
}

INLINE size_t offset_of(size_t column) { return column / KERF_Q8_BLOCK * TILE_BYTES; }

/* Sums wait in `y` from one tile of columns to the next. */
#define OPEN(tile, y)                       \
    do {                                    \
        if (at.start)                       \
            AMX_LOAD(tile, y, p->y_stride); \
        else                                \
            AMX_ZERO(tile);                 \
    } while (0)

INLINE void floor_if_last(const kerf_matmul *p, part at, size_t panels) {
    if (at.start + at.count < p->cols) return;
    for (size_t i = 0; i < at.tokens; i++) {
        float *y = y_at(p, at.token + i, at.row);
        UNROLL for (size_t v = 0; v < panels; v++) vf_store(y + v * LANES, vf_floored(vf_load(y + v * LANES)));
    }
}

/* Two tiles of tokens by two panels: each load serves two dots. */
INLINE void two_by_two(const kerf_matmul *p, part at, upcoming *next) {
    const uint8_t *left = panel_at(p, at.row), *right = panel_at(p, at.row + KERF_PANEL);
    float *top = y_at(p, at.token, at.row), *bottom = y_at(p, at.token + AMX_ROWS, at.row);
    OPEN(0, top);
    OPEN(1, top + KERF_PANEL);
    OPEN(2, bottom);
    OPEN(3, bottom + KERF_PANEL);
    for (size_t k = at.start; k < at.start + at.count; k += KERF_Q8_BLOCK) {
        AMX_STREAM(4, x_at(p, at.token, k), p->x_stride);
        AMX_LOAD(6, left + offset_of(k), KERF_LINE);
        AMX_DOT_BF16(0, 4, 6);
        AMX_LOAD(7, right + offset_of(k), KERF_LINE);
        AMX_DOT_BF16(1, 4, 7);
        AMX_STREAM(5, x_at(p, at.token + AMX_ROWS, k), p->x_stride);
        AMX_DOT_BF16(2, 5, 6);
        AMX_DOT_BF16(3, 5, 7);
        prefetch_some(next, (tile_shape){2, PAIR}, p);
    }
    AMX_STORE(0, top, p->y_stride);
    AMX_STORE(1, top + KERF_PANEL, p->y_stride);
    AMX_STORE(2, bottom, p->y_stride);
    AMX_STORE(3, bottom + KERF_PANEL, p->y_stride);
    floor_if_last(p, at, 2);
}

INLINE void prefetch_tile(const uint8_t *weights) {
    UNROLL for (size_t at = 0; at < TILE_BYTES; at += KERF_LINE) __builtin_prefetch(weights + at);
}

#define ADD_PANEL(sums, weights)                                                             \
    do {                                                                                     \
        if (at.token == 0) prefetch_tile(w[sums] + offset_of(k) + TILE_BYTES + p->prefetch); \
        AMX_LOAD(weights, w[sums] + offset_of(k), KERF_LINE);                                \
        AMX_DOT_BF16(sums, 4, weights);                                                      \
    } while (0)

/* One tile of tokens by two or four panels, which stream from memory side by side as in decoding. */
INLINE void one_by_some(const kerf_matmul *p, part at, size_t panels) {
    const uint8_t *w[KERF_STREAMS];
    UNROLL for (size_t i = 0; i < KERF_STREAMS; i++) w[i] = panel_at(p, at.row + i % panels * KERF_PANEL);
    float *y = y_at(p, at.token, at.row);
    OPEN(0, y);
    OPEN(1, y + KERF_PANEL);
    if (panels == 4) OPEN(2, y + 2 * KERF_PANEL);
    if (panels == 4) OPEN(3, y + 3 * KERF_PANEL);
    for (size_t k = at.start; k < at.start + at.count; k += KERF_Q8_BLOCK) {
        AMX_LOAD(4, x_at(p, at.token, k), p->x_stride);
        ADD_PANEL(0, 6);
        ADD_PANEL(1, 7);
        if (panels == 4) ADD_PANEL(2, 6);
        if (panels == 4) ADD_PANEL(3, 7);
    }
    AMX_STORE(0, y, p->y_stride);
    AMX_STORE(1, y + KERF_PANEL, p->y_stride);
    if (panels == 4) AMX_STORE(2, y + 2 * KERF_PANEL, p->y_stride);
    if (panels == 4) AMX_STORE(3, y + 3 * KERF_PANEL, p->y_stride);
    floor_if_last(p, at, panels);
}

INLINE void multiply_pairs(const kerf_matmul *p, part at, size_t tokens) {
    amx_configure(AMX_ROWS, KERF_LINE);
    for (at.row = 0; at.row < p->out_features; at.row += KERF_TILE) {
        upcoming next = next_k_tile(p, (tile_shape){2, PAIR}, at.row, offset_of(at.start), offset_of(at.count));
        next.share = kerf_div_up(TILE_BYTES, tokens / PAIR); /* with each 32 columns */
        for (at.token = 0; at.token < tokens; at.token += PAIR) two_by_two(p, at, &next);
    }
}

/* The tiles get as many rows as there are tokens, so that none reads or writes past the last. */
INLINE void multiply_few(const kerf_matmul *p, part at) {
    amx_configure(at.tokens, KERF_LINE);
    for (at.row = 0; at.row + 2 * KERF_TILE <= p->out_features; at.row += 2 * KERF_TILE) one_by_some(p, at, 4);
    if (at.row < p->out_features) one_by_some(p, at, 2);
}

static void multiply(const kerf_matmul *matmul) {
    const kerf_matmul copy = *matmul, *p = &copy;
    /* Many tokens reread a tile of columns from the second-level cache. Few read each panel once, from end to end. */
    const size_t k_tile = p->tokens > AMX_ROWS ? K_TILE : p->cols, paired = p->tokens - p->tokens % PAIR;
    for (size_t start = 0; start < p->cols; start += k_tile) {
        const size_t count = KERF_MIN(k_tile, p->cols - start);
        if (paired) multiply_pairs(p, (part){0, PAIR, 0, start, count}, paired);
        for (size_t token = paired; token < p->tokens; token += AMX_ROWS)
            multiply_few(p, (part){token, KERF_MIN(AMX_ROWS, p->tokens - token), 0, start, count});
    }
    AMX_RELEASE();
}

const kerf_matmul_kernels KERF_EXPORT(amx_bf16) = {KERF_REVISION, .run[KERF_DIRECT][KERF_BF16] = multiply};
