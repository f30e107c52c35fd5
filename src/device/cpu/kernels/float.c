/* Matmuls with f32, f16 and bf16 weights: for each output, one chain of fused multiply-adds along the columns. */
#include "device/cpu/kernels/tiles.h"

/* The weights of the chain's step k, which for bf16 is column k ^ 1. */
INLINE vf weights_at(kerf_dtype type, const uint8_t *panel, size_t k, size_t lane) {
    if (type == KERF_F32) return vf_load(panel + (k * KERF_PANEL + lane) * 4);
    if (type == KERF_F16) return vf_load_f16(panel + (k * KERF_PANEL + lane) * 2);
    const vu pair = (vu)vi_load(panel + (k / 2 * KERF_PANEL + lane) * 4);
    return (vf)(k % 2 ? pair << 16 : pair & 0xffff0000);
}

INLINE size_t column_bytes(kerf_dtype type) { return KERF_PANEL * (size_t)(type == KERF_F32 ? 4 : 2); }

INLINE void tile_step(tile *t, tile_shape shape, kerf_dtype type, const vf *w, size_t first, size_t k) {
    UNROLL for (size_t i = 0; i < shape.tokens; i++) {
        const vf x = vf_splat(((const float *)t->x[i])[first + (k ^ (type == KERF_BF16))]);
        UNROLL for (size_t v = 0; v < shape.vectors; v++) t->sums[v][i] =
            (vf)in_order((vi)vf_fma(w[v], x, t->sums[v][i]));
    }
}

INLINE void direct_tiles(const kerf_matmul *p, kerf_dtype type, tile_shape shape, size_t top, size_t bottom) {
    const size_t steps = shape.vectors == MOST_VECTORS ? 2 : 4, distance = prefetch_distance(p, shape);
    for (size_t row = top; row < bottom; row += shape.vectors * LANES)
        for (size_t token = 0; token < p->tokens; token += shape.tokens) {
            tile t;
            tile_open(&t, shape, p, row, token, true);
            for (size_t first = 0; first < p->cols; first += steps) {
                const size_t offset = first * column_bytes(type);
                prefetch_panels(&t, shape, offset + distance, steps * column_bytes(type));
                UNROLL for (size_t k = 0; k < steps; k++) {
                    vf w[MOST_VECTORS];
                    UNROLL for (size_t v = 0; v < shape.vectors; v++) w[v] =
                        weights_at(type, panel_of(&t, v) + offset, k, lane_of(v));
                    tile_step(&t, shape, type, w, first, k);
                }
            }
            tile_close(&t, shape);
        }
}

/* Widens weights in registers, on their way from memory. */
INLINE void direct(const kerf_matmul *p, kerf_dtype type) {
    direct_tiles(p, type, (tile_shape){MOST_VECTORS, 1}, 0, widest_rows(p));
    if (p->tokens <= 2)
        direct_tiles(p, type, (tile_shape){TILE_VECTORS, 2}, widest_rows(p), p->out_features);
    else if (p->tokens <= 4 || p->tokens == 7 || p->tokens == 8)
        direct_tiles(p, type, (tile_shape){NARROW_VECTORS, 4}, 0, p->out_features);
    else
        direct_tiles(p, type, (tile_shape){NARROW_VECTORS, 6}, 0, p->out_features);
}

/* Widens a tile of columns to memory that stays in the first-level cache, for all the tokens to use. */
INLINE void staged(const kerf_matmul *matmul, kerf_dtype type) {
    const kerf_matmul copy = *matmul, *p = &copy;
    enum { K_TILE = 256, UNROLLED = 16 };
    const tile_shape shape = {NARROW_VECTORS, LANES == 16 ? 12 : 6}; /* fills the registers */
    vf *restrict const unpacked = p->scratch;
    for (size_t start = 0; start < p->cols; start += K_TILE)
        for (size_t row = 0; row < p->out_features; row += shape.vectors * LANES) {
            const size_t count = KERF_MIN(K_TILE, p->cols - start), offset = start * column_bytes(type);
            for (size_t first = 0; first < count; first += 2) {
                UNROLL for (size_t i = 0; i < 2 * shape.vectors; i++) {
                    const size_t v = i % shape.vectors;
                    unpacked[first * shape.vectors + i] =
                        weights_at(type, panel_at(p, row + v * LANES) + offset + first * column_bytes(type),
                                   i / shape.vectors, lane_of(v));
                }
            }
            upcoming next = next_k_tile(p, shape, row, offset, count * column_bytes(type));
            for (size_t token = 0; token < p->tokens; token += shape.tokens) {
                tile t;
                tile_open(&t, shape, p, row, token, start == 0);
                prefetch_some(&next, shape, p);
                for (size_t first = 0; first < count; first += UNROLLED) {
                    UNROLL for (size_t k = 0; k < UNROLLED; k++)
                        tile_step(&t, shape, type, unpacked + (first + k) * shape.vectors, start + first, k);
                }
                tile_close(&t, shape);
            }
        }
}

#define KERNELS(type, ...)                                                      \
    static void direct_##type(const kerf_matmul *p) { direct(p, KERF_##type); } \
    static void staged_##type(const kerf_matmul *p) { staged(p, KERF_##type); }
#define DIRECT(type, ...) [KERF_##type] = direct_##type,
#define STAGED(type, ...) [KERF_##type] = staged_##type,

KERF_FLOAT_TYPES(KERNELS)

const kerf_matmul_kernels KERF_EXPORT(float) = {
    KERF_REVISION,
    {[KERF_DIRECT] = {KERF_FLOAT_TYPES(DIRECT)}, [KERF_STAGED] = {KERF_FLOAT_TYPES(STAGED)}},
};
