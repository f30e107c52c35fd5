/* Matmuls with quantized weights on AMX. The tile unit does only a Q8 block's integer dots, for 16 tokens by 16 rows;
   vector code scales and adds them, as in every other sibling. A staged Q8 block is already in the form that it reads.
 */
#include "device/cpu/kernels/q8_blocks.h"

enum { TOKENS = 16, K_TILE = 32 /* Q8 blocks */ };

/* Tile registers: dots go to 0 to 3, activations to 4 and 5, weights to 6 and 7. */
static void configure(size_t depth) {
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {.palette = 1};
    for (size_t i = 0; i < 8; i++) {
        config.rows[i] = (uint8_t)(i < 6 ? TOKENS : depth / 4);
        config.row_bytes[i] = (uint16_t)(i == 4 || i == 5 ? depth : KERF_LINE);
    }
    __asm__ volatile("ldtilecfg %0" : : "m"(config));
}

/* The tile intrinsics do not tell the compiler which memory they touch. */
INLINE void fence(void) { __asm__ volatile("" : : : "memory"); }

INLINE size_t depth_of(kerf_layout layout) { return layout.sub_block == 16 ? 16 : KERF_Q8_BLOCK; }

/* Codes less their zero, which the tile unit multiplies as signed bytes. */
INLINE vi levels_at(kerf_layout layout, const uint8_t *planes, size_t j) {
    return (vi)_mm512_sub_epi8((whole)codes_at(layout, planes, j), _mm512_set1_epi8((char)zero_code(layout)));
}

typedef struct {
    vi dots[2][2][TOKENS]; /* [Q8 block % 2][half][token]: one Q8 block's are added while the next one's are made */
    vi levels[K_TILE][KERF_QUADS];
    q8_block_scales scales[K_TILE];
    kerf_q8 last_x[TOKENS][K_TILE]; /* the last tokens, which may be fewer than a tile reads */
} unpacked;

#define DOTS(out, a, b, half, parity)                                        \
    do {                                                                     \
        _tile_zero(out);                                                     \
        _tile_loadd(a, x[q8_block].q + (size_t)16 * (half), stride);         \
        _tile_loadd(b, s->levels[q8_block] + (size_t)4 * (half), KERF_LINE); \
        _tile_dpbssd(out, a, b);                                             \
        _tile_stored(out, s->dots[parity][half], KERF_LINE);                 \
    } while (0)

INLINE void make_dots(unpacked *s, kerf_layout layout, const kerf_q8 *x, size_t stride, size_t q8_block, bool odd) {
    fence();
    if (odd) DOTS(2, 5, 7, 0, 1);
    if (odd && depth_of(layout) == 16) DOTS(3, 4, 6, 1, 1);
    if (!odd) DOTS(0, 4, 6, 0, 0);
    if (!odd && depth_of(layout) == 16) DOTS(1, 5, 7, 1, 0);
    fence();
}

INLINE void add_dots(vf sums[TOKENS], const unpacked *s, kerf_layout layout, const kerf_q8 *x, size_t stride,
                     size_t q8_block) {
    const q8_block_scales scales = s->scales[q8_block];
    const uint8_t *token = (const uint8_t *)(x + q8_block);
    layout.zero_code = 0;
    UNROLL for (size_t i = 0; i < TOKENS; i++, token += stride) {
        vi dot = s->dots[q8_block % 2][0][i];
        if (layout.sub_block == 16) dot = dot * scales.factors[0] + s->dots[q8_block % 2][1][i] * scales.factors[1];
        sums[i] = add_dot(sums[i], layout, &scales, dot, (const kerf_q8 *)token);
    }
}

INLINE void add_k_tile(unpacked *s, const kerf_matmul *p, kerf_layout layout, size_t row, size_t token, size_t start,
                       size_t count) {
    const size_t tokens = KERF_MIN(TOKENS, p->tokens - token),
                 stride = tokens < TOKENS ? sizeof s->last_x[0] : p->x_stride;
    const kerf_q8 *x = tokens < TOKENS ? s->last_x[0] : (const kerf_q8 *)(p->x + token * p->x_stride) + start;
    uint8_t *y = p->y + token * p->y_stride + row * sizeof(float);
    vf sums[TOKENS];
    UNROLL for (size_t i = 0; i < TOKENS; i++) sums[i] =
        start && i < tokens ? vf_load(y + i * p->y_stride) : vf_splat(0);
    make_dots(s, layout, x, stride, 0, false);
    for (size_t q8_block = 0; q8_block < count; q8_block++) {
        if (q8_block + 1 < count) make_dots(s, layout, x, stride, q8_block + 1, q8_block % 2 == 0);
        add_dots(sums, s, layout, x, stride, q8_block);
    }
    UNROLL for (size_t i = 0; i < TOKENS; i++) {
        if (i < tokens)
            vf_store(y + i * p->y_stride, (start + count) * KERF_Q8_BLOCK == p->cols ? vf_floored(sums[i]) : sums[i]);
    }
}

INLINE void multiply(const kerf_matmul *p, kerf_layout layout) {
    const tile_shape shape = {1, TOKENS};
    const size_t q8_blocks = layout.block / KERF_Q8_BLOCK, block_bytes = kerf_block_bytes(layout),
                 all_q8_blocks = p->cols / KERF_Q8_BLOCK;
    unpacked *s = p->scratch;
    configure(depth_of(layout));
    for (size_t start = 0; start < all_q8_blocks; start += K_TILE) {
        const size_t count = KERF_MIN(K_TILE, all_q8_blocks - start), offset = start / q8_blocks * block_bytes;
        for (size_t i = 0; p->tokens % TOKENS && i < TOKENS; i++) {
            const size_t token = KERF_MIN(p->tokens / TOKENS * TOKENS + i, p->tokens - 1);
            memcpy(s->last_x[i], (const kerf_q8 *)(p->x + token * p->x_stride) + start, count * sizeof(kerf_q8));
        }
        for (size_t row = 0; row < p->out_features; row += KERF_PANEL) {
            for (size_t q8_block = 0; q8_block < count; q8_block++) {
                const uint8_t *block = panel_at(p, row) + offset + q8_block / q8_blocks * block_bytes;
                store_scales(&s->scales[q8_block], layout, scales_at(layout, block, q8_block % q8_blocks, 0));
                UNROLL for (size_t j = 0; j < KERF_QUADS; j++) s->levels[q8_block][j] =
                    levels_at(layout, planes_at(layout, block, q8_block % q8_blocks, 0), j);
            }
            upcoming next = next_k_tile(p, shape, row, offset, count / q8_blocks * block_bytes);
            for (size_t token = 0; token < p->tokens; token += TOKENS) {
                prefetch_some(&next, shape, p);
                add_k_tile(s, p, layout, row, token, start, count);
            }
        }
    }
    _tile_release();
}

#define KERNEL(type, ...) \
    static void multiply_##type(const kerf_matmul *p) { multiply(p, kerf_layout_of(KERF_##type)); }
#define ENTRY(type, ...) [KERF_##type] = multiply_##type,

_Static_assert(sizeof(unpacked) <= KERF_MATMUL_SCRATCH, "the unpacked must fit");
KERF_QUANTIZED_TYPES(KERNEL)

const kerf_matmul_kernels KERF_EXPORT(tile_dot) = {KERF_REVISION, .run[KERF_STAGED] = {KERF_QUANTIZED_TYPES(ENTRY)}};
