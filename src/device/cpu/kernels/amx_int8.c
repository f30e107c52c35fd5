/* Matmuls with quantized weights on AMX. The tile unit makes only the integer dots that share a scale, for 16 tokens by
   a panel. Vector code scales and adds them, as in every other sibling. Dots go round a ring in memory and are scaled
   four turns after they were begun, so that neither unit waits for the other. */
#include "device/cpu/kernels/amx.h"
#include "device/cpu/kernels/q8_blocks.h"

enum { K_TILE = 32 /* Q8 blocks */, RING = 8, STORE_LAG = 2, SCALE_LAG = 4 /* turns */ };

typedef struct {
    vi dots[RING][AMX_ROWS];
    vi levels[K_TILE][KERF_QUADS];
    q8_block_scales scales[K_TILE];
} unpacked;

/* A turn makes the dots of a Q8 block, or of a half that has its own scale. */
INLINE size_t turns_a_block(kerf_layout layout) { return layout.sub_block == 16 ? 2 : 1; }
INLINE size_t depth_of(kerf_layout layout) { return KERF_Q8_BLOCK / turns_a_block(layout); }

/* Codes less their zero, which the tile unit multiplies as signed bytes. */
INLINE vi levels_at(kerf_layout layout, const uint8_t *planes, size_t j) {
    typedef uint8_t bytes __attribute__((vector_size(sizeof(vi))));
    return (vi)((bytes)codes_at(layout, planes, j) - (uint8_t)zero_code(layout));
}

/* One panel's Q8 blocks [start, start + count). */
typedef struct {
    unpacked *memory;
    size_t row, start, count;
    upcoming next;
} k_tile;

INLINE void unpack(k_tile *k, const kerf_matmul *p, kerf_layout layout, const uint8_t *blocks) {
    const size_t q8_blocks = layout.block / KERF_Q8_BLOCK;
    for (size_t b = 0; b < k->count; b++) {
        const uint8_t *block = blocks + b / q8_blocks * kerf_block_bytes(layout);
        prefetch_some(&k->next, (tile_shape){1, AMX_ROWS}, p);
        store_scales(&k->memory->scales[b], layout, scales_at(layout, block, b % q8_blocks, 0));
        UNROLL for (size_t j = 0; j < KERF_QUADS; j++) k->memory->levels[b][j] =
            levels_at(layout, planes_at(layout, block, b % q8_blocks, 0), j);
    }
}

#define TURN(dots_tile, x_tile, w_tile, finished_tile)                                   \
    if (turn < turns) {                                                                  \
        AMX_ZERO(dots_tile);                                                             \
        AMX_LOAD(x_tile, x[b].q + column, stride);                                       \
        AMX_LOAD(w_tile, k->memory->levels[b] + column / 4, KERF_LINE);                  \
        AMX_DOT_INT8(dots_tile, x_tile, w_tile);                                         \
    }                                                                                    \
    if (turn >= STORE_LAG && turn < turns + STORE_LAG)                                   \
        AMX_STORE(finished_tile, k->memory->dots[(turn - STORE_LAG) % RING], KERF_LINE); \
    break

INLINE void take_turn(const k_tile *k, kerf_layout layout, const kerf_q8 *x, size_t stride, size_t turn) {
    const size_t turns = k->count * turns_a_block(layout), b = turn / turns_a_block(layout);
    const size_t column = turn % turns_a_block(layout) * depth_of(layout);
    switch (turn % 4) {
    case 0: TURN(0, 4, 6, 2);
    case 1: TURN(1, 5, 7, 3);
    case 2: TURN(2, 4, 6, 0);
    default: TURN(3, 5, 7, 1);
    }
}

/* Adds a Q8 block's dots, from the ring's row `skipped` on. Halves are joined as floats, which is exact and quicker. */
INLINE void add_dots(vf sums[AMX_ROWS], const k_tile *k, kerf_layout layout, const kerf_q8 *x, size_t stride, size_t b,
                     size_t skipped, size_t tokens) {
    const q8_block_scales scales = k->memory->scales[b];
    const size_t turn = b * turns_a_block(layout) % RING;
    const vi *first = k->memory->dots[turn] + skipped,
             *second = k->memory->dots[turn + turns_a_block(layout) - 1] + skipped;
    const uint8_t *token = (const uint8_t *)(x + b) + skipped * stride;
    UNROLL for (size_t i = 0; i < AMX_ROWS; i++, token = opaque(token + stride)) {
        if (i == tokens) break;
        vf dot = vf_from(first[i]);
        if (layout.sub_block == 16)
            dot = vf_fma(vf_from(second[i]), vf_from(scales.factors[1]), dot * vf_from(scales.factors[0]));
        sums[i] = add_scaled_dot(sums[i], layout, &scales, dot, (const kerf_q8 *)token);
    }
}

/* The last tile of tokens starts early rather than read past the end, and skips those that are done. */
INLINE void add_k_tile(k_tile *k, const kerf_matmul *p, kerf_layout layout, size_t token, size_t tokens) {
    const size_t skipped = KERF_MIN(AMX_ROWS - tokens, token), lag = SCALE_LAG / turns_a_block(layout);
    const kerf_q8 *x = (const kerf_q8 *)(p->x + (token - skipped) * p->x_stride) + k->start;
    uint8_t *y = p->y + token * p->y_stride + k->row * sizeof(float);
    vf sums[AMX_ROWS];
    UNROLL for (size_t i = 0; i < AMX_ROWS; i++) sums[i] =
        k->start && i < tokens ? vf_load(y + i * p->y_stride) : vf_splat(0);
    for (size_t b = 0; b < k->count + lag; b++) {
        UNROLL for (size_t i = 0; i < turns_a_block(layout); i++)
            take_turn(k, layout, x, p->x_stride, b * turns_a_block(layout) + i);
        if (b < lag) continue;
        prefetch_some(&k->next, (tile_shape){1, AMX_ROWS}, p);
        add_dots(sums, k, layout, x, p->x_stride, b - lag, skipped, tokens);
    }
    const bool is_last = (k->start + k->count) * KERF_Q8_BLOCK == p->cols;
    UNROLL for (size_t i = 0; i < AMX_ROWS; i++) {
        if (i < tokens) vf_store(y + i * p->y_stride, is_last ? vf_floored(sums[i]) : sums[i]);
    }
}

INLINE void multiply(const kerf_matmul *matmul, kerf_layout layout) {
    const kerf_matmul copy = *matmul, *p = &copy;
    const size_t q8_blocks = layout.block / KERF_Q8_BLOCK, all_q8_blocks = p->cols / KERF_Q8_BLOCK;
    amx_configure(KERF_MIN(AMX_ROWS, p->tokens), depth_of(layout));
    for (k_tile k = {.memory = p->scratch}; k.start < all_q8_blocks; k.start += K_TILE) {
        k.count = KERF_MIN(K_TILE, all_q8_blocks - k.start);
        const size_t offset = k.start / q8_blocks * kerf_block_bytes(layout),
                     bytes = k.count / q8_blocks * kerf_block_bytes(layout);
        for (k.row = 0; k.row < p->out_features; k.row += KERF_PANEL) {
            /* With few tokens memory is the limit, so every pass over a Q8 block prefetches a share. */
            k.next = next_k_tile(p, (tile_shape){1, AMX_ROWS}, k.row, offset, bytes);
            k.next.share = kerf_div_up(bytes, k.count * (1 + kerf_div_up(p->tokens, AMX_ROWS)));
            unpack(&k, p, layout, panel_at(p, k.row) + offset);
            size_t token = 0;
            for (; token + AMX_ROWS <= p->tokens; token += AMX_ROWS) add_k_tile(&k, p, layout, token, AMX_ROWS);
            if (token < p->tokens) add_k_tile(&k, p, layout, token, p->tokens - token);
        }
    }
    AMX_RELEASE();
}

#define KERNEL(type, ...) \
    static void multiply_##type(const kerf_matmul *p) { multiply(p, kerf_layout_of(KERF_##type)); }
#define ENTRY(type, ...) [KERF_##type] = multiply_##type,

_Static_assert(sizeof(unpacked) <= KERF_MATMUL_SCRATCH, "the unpacked must fit");
KERF_QUANTIZED_TYPES(KERNEL)

const kerf_matmul_kernels KERF_EXPORT(amx_int8) = {KERF_REVISION, .run[KERF_STAGED] = {KERF_QUANTIZED_TYPES(ENTRY)}};
