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

INLINE void add_column(tile *t, tile_shape shape, const vf *w, size_t k) {
    UNROLL for (size_t i = 0; i < shape.tokens; i++) {
        const vf x = vf_splat(((const float *)t->x[i])[k]);
        UNROLL for (size_t v = 0; v < shape.vectors; v++) t->sums[v][i] = vf_accumulate(t->sums[v][i], w[v], x);
    }
}

INLINE void one_chain(const kerf_matmul *p, kerf_dtype type, tile_shape shape, size_t row, size_t token) {
    const size_t steps = shape.vectors == MOST_VECTORS && !is_fp8(type) ? 2 : 4, cols = p->cols;
    tile t;
    tile_open(&t, shape, p, row, token, true);
    lead ahead = lead_of(p, shape, row, token, steps * column_bytes(type));
    for (size_t first = 0; first < cols; first += steps, ahead.distance -= ahead.lag) {
        prefetch_panels(&t, shape, (ptrdiff_t)(first * column_bytes(type)) + ahead.distance,
                        steps * column_bytes(type));
        UNROLL for (size_t k = 0; k < steps; k++) {
            vf w[MOST_VECTORS];
            UNROLL for (size_t v = 0; v < shape.vectors; v++) w[v] =
                column_at(type, panel_of(&t, v), cols, first, k, lane_of(v));
            add_column(&t, shape, w, first + k);
        }
    }
    tile_close(&t, shape, true);
}

INLINE void point_at_tokens(bf16_tile *b, const tile *t, size_t column) {
    UNROLL for (size_t i = 0; i < b->rows; i++) {
        b->x[i] = ((const kerf_bf16_block *)t->x[i])[column / KERF_Q8_BLOCK].wide;
        b->sums[i] = (float *)t->y[i];
    }
}

INLINE void next_32_columns(bf16_tile *b) {
    b->from_zero = false;
    UNROLL for (size_t i = 0; i < b->rows; i++) b->x[i] = ((const kerf_bf16_block *)b->x[i])[1].wide;
}

INLINE void two_chains(const kerf_matmul *p, tile_shape shape, size_t row, size_t token, spare_row *spare) {
    const size_t cols = p->cols;
    tile t;
    tile_open_in_place(&t, shape, p, row, token, spare);
    lead ahead = lead_of(p, shape, row, token, KERF_CHAIN * KERF_LINE);
    /* With more than one token, a panel's 32 columns are read in half of the time that their prefetches take. */
    if (shape.tokens > 1) ahead.distance += KERF_CHAIN * KERF_LINE / 2;
    bf16_tile b = {shape.vectors,
                   shape.tokens,
                   .pair_bytes = KERF_LINE,
                   .from_zero = true,
                   .prefetches = true,
                   .streams = shape.vectors / PANEL_VECTORS,
                   .ahead_lines = KERF_CHAIN};
    point_at_tokens(&b, &t, 0);
    for (size_t offset = 0; offset < cols / 2 * b.pair_bytes; offset += KERF_CHAIN * b.pair_bytes) {
        UNROLL for (size_t v = 0; v < shape.vectors; v++) b.w[v] = panel_of(&t, v) + offset + lane_of(v) * 4;
        UNROLL for (size_t s = 0; s < b.streams; s++) b.ahead[s] = t.panels[s] + offset + ahead.distance;
        add_32_columns(&b);
        next_32_columns(&b);
        ahead.distance -= ahead.lag;
    }
    tile_floor_in_place(&t, shape);
}

INLINE void direct_tile(const kerf_matmul *p, kerf_dtype type, tile_shape shape, size_t row, size_t token,
                        spare_row *spare) {
    if (type == KERF_BF16)
        two_chains(p, shape, row, token, spare);
    else
        one_chain(p, type, shape, row, token);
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

/* Columns [start, start + count) of some rows of weights, as floats: [column][vector]. */
typedef struct {
    size_t row, start, count;
    const vf *weights;
} stage;

/* The sums fill the registers. On AVX2, bf16 is faster with twice the rows, for half the tokens and columns. */
INLINE tile_shape staged_shape(kerf_dtype type) {
    const size_t vectors = type == KERF_BF16 && LANES == 8 ? TILE_VECTORS : NARROW_VECTORS;
    return (tile_shape){vectors, SUM_REGISTERS / vectors};
}

/* Inlined among the loops that call them, these two would lose some of their sums' registers. */
static __attribute__((noinline)) void staged_chain(const kerf_matmul *p, const stage *s, size_t token) {
    enum { STEPS = KERF_LINE / sizeof(float) };
    const tile_shape shape = staged_shape(KERF_F32);
    tile t;
    tile_open(&t, shape, p, s->row, token, s->start == 0);
    UNROLL for (size_t i = 0; i < shape.tokens; i++) t.x[i] += s->start * sizeof(float);
    const vf *w = s->weights, *end = w + s->count * shape.vectors;
    do {
        UNROLL for (size_t k = 0; k < STEPS; k++, w += shape.vectors) {
            vf column[NARROW_VECTORS];
            UNROLL for (size_t v = 0; v < shape.vectors; v++) column[v] = vf_load(w + v);
            add_column(&t, shape, column, k);
        }
        UNROLL for (size_t i = 0; i < shape.tokens; i++) t.x[i] = opaque(t.x[i] + KERF_LINE);
    } while (w < end);
    tile_close(&t, shape, s->start + s->count == p->cols);
}

/* It prefetches the next tile's sums and activations, whose runs are too short for the processor's own prefetcher. */
static __attribute__((noinline)) void staged_chains(const kerf_matmul *p, const stage *s, size_t token,
                                                    spare_row *spare) {
    const tile_shape shape = staged_shape(KERF_BF16);
    const size_t next_tile = shape.tokens * p->x_stride;
    tile t;
    tile_open_in_place(&t, shape, p, s->row, token, spare);
    bf16_tile b = {shape.vectors, shape.tokens, .pair_bytes = 2 * shape.vectors * sizeof(vf), .is_wide = true,
                   .from_zero = s->start == 0};
    point_at_tokens(&b, &t, s->start);
    UNROLL for (size_t i = 0; i < 2 * shape.tokens; i++)
        __builtin_prefetch(t.y[i / 2] + shape.tokens * p->y_stride + i % 2 * KERF_LINE);
    const uint8_t *w = (const uint8_t *)s->weights, *end = w + s->count / 2 * b.pair_bytes;
    do {
        UNROLL for (size_t v = 0; v < shape.vectors; v++) b.w[v] = w + v * sizeof(vf);
        UNROLL for (size_t i = 0; i < 2 * shape.tokens; i++)
            __builtin_prefetch((const uint8_t *)b.x[i / 2] + next_tile + i % 2 * KERF_LINE);
        add_32_columns(&b);
        next_32_columns(&b);
        w = opaque(w + KERF_CHAIN * b.pair_bytes);
    } while (w < end);
    if (s->start + s->count == p->cols) tile_floor_in_place(&t, shape);
}

INLINE const vf *widen(const kerf_matmul *p, kerf_dtype type, stage s) {
    const size_t vectors = staged_shape(type).vectors;
    vf *restrict const out = p->scratch;
    for (size_t first = 0; first < s.count; first += 2) {
        UNROLL for (size_t i = 0; i < 2 * vectors; i++) {
            const size_t v = i % vectors;
            out[first * vectors + i] =
                column_at(type, panel_at(p, s.row + v * LANES), p->cols, s.start + first, i / vectors, lane_of(v));
        }
    }
    return out;
}

/* Widens a tile of columns to memory that stays in the first-level cache, for all the tokens to use. One panel of f32
   is such a tile as it lies. */
INLINE void staged(const kerf_matmul *matmul, kerf_dtype type) {
    const kerf_matmul copy = *matmul, *p = &copy;
    const tile_shape shape = staged_shape(type);
    const bool is_in_place = type == KERF_F32 && shape.vectors == PANEL_VECTORS;
    const size_t k_tile = is_in_place ? 384 : 256 * NARROW_VECTORS / shape.vectors;
    spare_row spare = {0};
    for (size_t start = 0; start < p->cols; start += k_tile)
        for (size_t row = 0; row < p->out_features; row += shape.vectors * LANES) {
            const size_t offset = start * column_bytes(type);
            stage s = {row, start, KERF_MIN(k_tile, p->cols - start), NULL};
            s.weights = is_in_place ? (const vf *)(panel_at(p, row) + offset) : widen(p, type, s);
            upcoming next = next_k_tile(p, shape, row, offset, s.count * column_bytes(type));
            for (size_t token = 0; token < p->tokens; token += shape.tokens) {
                prefetch_some(&next, shape, p);
                if (type == KERF_BF16)
                    staged_chains(matmul, &s, token, &spare);
                else
                    staged_chain(matmul, &s, token);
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
