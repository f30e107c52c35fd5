/* Matmuls with f32, f16, bf16 and FP8 weights, by fused multiply-adds. For all but bf16 each output is one chain along
   the columns. */
#include "device/cpu/kernels/bf16_chains.h"
#include "device/cpu/kernels/tiles.h"
#include "device/cpu/schemes.h"

INLINE bool is_fp8(kerf_dtype type) { return type == KERF_FP8 || type == KERF_FP8_G32; }

INLINE vf weights_at(kerf_dtype type, const uint8_t *panel, size_t k, size_t lane) {
    if (type == KERF_F32) return vf_load(panel + (k * KERF_PANEL + lane) * 4);
    if (type == KERF_F16) return vf_load_f16(panel + (k * KERF_PANEL + lane) * 2);
    return vf_from_pairs(vi_load(panel + (k / 2 * KERF_PANEL + lane) * 4), k % 2);
}

INLINE size_t column_bytes(kerf_dtype type) {
    return KERF_PANEL * (size_t)(type == KERF_F32 ? 4 : is_fp8(type) ? 1 : 2);
}

/* Column first + k of a panel with `cols` columns. That column and `first` have the same FP8 scale. */
INLINE vf column_at(kerf_dtype type, const uint8_t *panel, size_t cols, size_t first, size_t k, size_t lane) {
    const uint8_t *at = panel + first * column_bytes(type);
    if (!is_fp8(type)) return weights_at(type, at, k, lane);
    const uint8_t *scales = panel + kerf_fp8_scales_offset(cols, first / (type == KERF_FP8 ? 128 : 32));
    return vf_load_e4m3(at + k * KERF_PANEL + lane) * vf_load(scales + lane * sizeof(float));
}

/* Columns [start, start + count) of a tile's weights: staged as [column][vector], or else all the columns, still in
 * their panels. */
typedef struct {
    size_t start, count;
    bool is_staged;
    const vf *staged;
} columns;

INLINE void tile_step(tile *t, tile_shape shape, kerf_dtype type, const columns *c, size_t first, size_t k) {
    vf w[MOST_VECTORS];
    UNROLL for (size_t v = 0; v < shape.vectors; v++) w[v] =
        c->is_staged ? c->staged[(first + k) * shape.vectors + v]
                     : column_at(type, panel_of(t, v), c->count, first, k, lane_of(v));
    UNROLL for (size_t i = 0; i < shape.tokens; i++) {
        const vf x = vf_splat(((const float *)t->x[i])[c->start + first + k]);
        UNROLL for (size_t v = 0; v < shape.vectors; v++) t->sums[v][i] = vf_accumulate(t->sums[v][i], w[v], x);
    }
}

INLINE void one_chain(const kerf_matmul *p, kerf_dtype type, tile_shape shape, size_t row, size_t token, columns c) {
    const size_t steps = c.is_staged ? 16 : shape.vectors == MOST_VECTORS && !is_fp8(type) ? 2 : 4;
    tile t;
    tile_open(&t, shape, p, row, token, c.start == 0);
    lead ahead = lead_of(p, shape, row, token, steps * column_bytes(type));
    for (size_t first = 0; first < c.count; first += steps, ahead.distance -= ahead.lag) {
        if (!c.is_staged)
            prefetch_panels(&t, shape, (ptrdiff_t)(first * column_bytes(type)) + ahead.distance,
                            steps * column_bytes(type));
        UNROLL for (size_t k = 0; k < steps; k++) tile_step(&t, shape, type, &c, first, k);
    }
    tile_close(&t, shape, !c.is_staged || c.start + c.count == p->cols);
}

INLINE void two_chains(const kerf_matmul *p, tile_shape shape, size_t row, size_t token, columns c, spare_row *spare) {
    tile t;
    tile_open_in_place(&t, shape, p, row, token, spare);
    lead ahead = lead_of(p, shape, row, token, KERF_CHAIN * KERF_LINE);
    /* With more than one token, a panel's 32 columns are read in half of the time that their prefetches take. */
    if (shape.tokens > 1) ahead.distance += KERF_CHAIN * KERF_LINE / 2;
    bf16_tile b = {shape.vectors,
                   shape.tokens,
                   .pair_bytes = c.is_staged ? 2 * shape.vectors * sizeof(vf) : KERF_LINE,
                   .is_wide = c.is_staged,
                   .from_zero = c.start == 0,
                   .prefetches = !c.is_staged,
                   .streams = shape.vectors / PANEL_VECTORS,
                   .ahead_lines = KERF_CHAIN};
    UNROLL for (size_t i = 0; i < shape.tokens; i++) {
        b.x[i] = ((const kerf_bf16_block *)t.x[i])[c.start / KERF_Q8_BLOCK].wide;
        b.sums[i] = (float *)t.y[i];
    }
    for (size_t offset = 0; offset < c.count / 2 * b.pair_bytes; offset += KERF_CHAIN * b.pair_bytes) {
        UNROLL for (size_t v = 0; v < shape.vectors; v++) b.w[v] =
            c.is_staged ? opaque((const uint8_t *)c.staged + offset) + v * sizeof(vf)
                        : panel_of(&t, v) + offset + lane_of(v) * 4;
        UNROLL for (size_t s = 0; s < b.streams; s++) b.ahead[s] = t.panels[s] + offset + ahead.distance;
        add_32_columns(&b);
        b.from_zero = false, ahead.distance -= ahead.lag;
        UNROLL for (size_t i = 0; i < shape.tokens; i++) b.x[i] = ((const kerf_bf16_block *)b.x[i])[1].wide;
    }
    if (c.start + c.count == p->cols) tile_floor_in_place(&t, shape);
}

INLINE void multiply_tile(const kerf_matmul *p, kerf_dtype type, tile_shape shape, size_t row, size_t token, columns c,
                          spare_row *spare) {
    if (type == KERF_BF16)
        two_chains(p, shape, row, token, c, spare);
    else
        one_chain(p, type, shape, row, token, c);
}

INLINE void direct_tile(const kerf_matmul *p, kerf_dtype type, tile_shape shape, size_t row, size_t token,
                        spare_row *spare) {
    multiply_tile(p, type, shape, row, token, (columns){.count = p->cols}, spare);
}

/* Widens weights in registers, on their way from memory. */
INLINE void direct(const kerf_matmul *p, kerf_dtype type) {
    spare_row spare = {0};
    size_t row = 0;
    for (; row < widest_rows(p); row += MOST_VECTORS * LANES)
        direct_tile(p, type, (tile_shape){MOST_VECTORS, 1}, row, 0, &spare);
    for (; p->tokens <= 2 && row < p->out_features; row += KERF_TILE)
        direct_tile(p, type, (tile_shape){TILE_VECTORS, 2}, row, 0, &spare);
    for (; row < p->out_features; row += NARROW_VECTORS * LANES) {
        /* Tiles of six tokens and then of four, so that at most one token hangs over. */
        size_t token = 0;
        for (size_t left = p->tokens; left > 8 || left == 5 || left == 6; left -= KERF_MIN(left, 6), token += 6)
            direct_tile(p, type, (tile_shape){NARROW_VECTORS, 6}, row, token, &spare);
        for (; token < p->tokens; token += 4) direct_tile(p, type, (tile_shape){NARROW_VECTORS, 4}, row, token, &spare);
    }
}

/* Half a tile of columns is too short a run of each token's row for the processor's own prefetcher. */
INLINE void prefetch_bf16_tokens(const kerf_matmul *p, size_t token, size_t tokens, size_t start, size_t count) {
    for (size_t i = token; i < KERF_MIN(token + tokens, p->tokens); i++) {
        const kerf_bf16_block *x = (const kerf_bf16_block *)(p->x + i * p->x_stride) + start / KERF_Q8_BLOCK;
        for (size_t b = 0; b < count / KERF_Q8_BLOCK; b++)
            __builtin_prefetch(x[b].wide), __builtin_prefetch(x[b].wide + KERF_CHAIN);
    }
}

/* Widens a tile of columns to memory that stays in the first-level cache, for all the tokens to use. */
INLINE void staged(const kerf_matmul *matmul, kerf_dtype type) {
    const kerf_matmul copy = *matmul, *p = &copy;
    /* The sums fill the registers. On AVX2, bf16 is faster with twice the rows, for half the tokens and columns. */
    const size_t vectors = type == KERF_BF16 && LANES == 8 ? TILE_VECTORS : NARROW_VECTORS;
    const tile_shape shape = {vectors, SUM_REGISTERS / vectors};
    const size_t k_tile = 256 * NARROW_VECTORS / vectors;
    spare_row spare = {0};
    vf *restrict const unpacked = p->scratch;
    for (size_t start = 0; start < p->cols; start += k_tile)
        for (size_t row = 0; row < p->out_features; row += shape.vectors * LANES) {
            const size_t count = KERF_MIN(k_tile, p->cols - start), offset = start * column_bytes(type);
            for (size_t first = 0; first < count; first += 2) {
                UNROLL for (size_t i = 0; i < 2 * shape.vectors; i++) {
                    const size_t v = i % shape.vectors;
                    unpacked[first * shape.vectors + i] = column_at(type, panel_at(p, row + v * LANES), p->cols,
                                                                    start + first, i / shape.vectors, lane_of(v));
                }
            }
            upcoming next = next_k_tile(p, shape, row, offset, count * column_bytes(type));
            for (size_t token = 0; token < p->tokens; token += shape.tokens) {
                prefetch_some(&next, shape, p);
                if (vectors > NARROW_VECTORS && row == 0)
                    prefetch_bf16_tokens(p, token + shape.tokens, shape.tokens, start, count);
                multiply_tile(p, type, shape, row, token, (columns){start, count, true, unpacked}, &spare);
            }
        }
}

#define KERNELS(type, ...)                                                      \
    static void direct_##type(const kerf_matmul *p) { direct(p, KERF_##type); } \
    static void staged_##type(const kerf_matmul *p) { staged(p, KERF_##type); }
#define DIRECT(type, ...) [KERF_##type] = direct_##type,
#define STAGED(type, ...) [KERF_##type] = staged_##type,

KERF_FLOAT_TYPES(KERNELS)
KERF_FP8_TYPES(KERNELS)

const kerf_matmul_kernels KERF_EXPORT(float) = {
    KERF_REVISION,
    {[KERF_DIRECT] = {KERF_FLOAT_TYPES(DIRECT) KERF_FP8_TYPES(DIRECT)},
     [KERF_STAGED] = {KERF_FLOAT_TYPES(STAGED) KERF_FP8_TYPES(STAGED)}},
};
