/* Matmuls with bf16 weights by vdpbf16ps. It gives the bits of two fused multiply-adds in one chain, a lane's high half
   first. Panels and activations pair an even column with an odd one, so both are paired anew. */
#include "device/cpu/kernels/bf16_chains.h"
#include "device/cpu/kernels/tiles.h"

enum { K_TILE = 256, STEPS = KERF_Q8_BLOCK / 2, LINKS = STEPS / 2 };

typedef struct {
    uint16_t x[KERF_MATMUL_TOKENS][K_TILE]; /* whole tiles of tokens, so one that hangs over stays within it */
    vi weights[K_TILE / KERF_Q8_BLOCK][STEPS][TILE_VECTORS];
} paired;

/* Each four columns go in the order 2, 0, 3, 1: a pair for the even chain, then one for the odd. */
static void pair_activations(paired *to, const kerf_matmul *p, size_t start, size_t count) {
    typedef uint64_t fours __attribute__((vector_size(KERF_LINE)));
    for (size_t token = 0; token < p->tokens; token++) {
        const kerf_bf16_block *x = (const kerf_bf16_block *)(p->x + token * p->x_stride) + start / KERF_Q8_BLOCK;
        for (size_t k = 0; k < count; k += KERF_Q8_BLOCK, x++) {
            const fours v = (fours)vi_load(x->narrow);
            vf_store(to->x[token] + k,
                     (vf)((v >> 32 & 0xffff) | (v & 0xffff) << 16 | v >> 48 << 32 | (v & 0xffff0000) << 32));
        }
    }
}

/* A block's steps are the even chain's links, and then the odd one's. */
INLINE vi paired_weights(const uint8_t *block, size_t step) {
    const uint8_t *lines = block + step % LINKS * 2 * KERF_LINE;
    const vu first = (vu)vi_load(lines), second = (vu)vi_load(lines + KERF_LINE);
    return (vi)(step < LINKS ? first << 16 | (second & 0xffff) : (first & 0xffff0000) | second >> 16);
}

INLINE size_t block_offset(size_t column) { return column / 2 * KERF_LINE; }

static void stage_weights(paired *to, const kerf_matmul *p, size_t row, size_t start, size_t count) {
    for (size_t first = 0; first < count; first += KERF_Q8_BLOCK)
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            const uint8_t *block = panel_at(p, row + v * LANES) + block_offset(start + first);
            UNROLL for (size_t step = 0; step < STEPS; step++) to->weights[first / KERF_Q8_BLOCK][step][v] =
                paired_weights(block, step);
        }
}

INLINE bool is_staged(tile_shape shape) { return shape.tokens == MOST_TOKENS; }

INLINE void add_k_tile(const tile *t, tile_shape shape, const paired *staged, size_t token, size_t prefetch,
                       size_t start, size_t count) {
    const size_t sums = shape.vectors * shape.tokens;
    bf16_tile out = {shape.vectors, shape.tokens, .from_zero = start == 0};
    UNROLL for (size_t i = 0; i < shape.tokens; i++) out.sums[i] = (float *)t->y[i];
    for (size_t first = 0; first < count; first += KERF_Q8_BLOCK, out.from_zero = false) {
        const size_t offset = block_offset(start + first);
        chains even, chain = {0};
        UNROLL for (size_t step = 0; step < STEPS; step++) {
            const size_t column = first + step % LINKS * 4 + step / LINKS * 2;
            vi w[MOST_VECTORS];
            if (!is_staged(shape)) prefetch_panels(t, shape, offset + prefetch + (LINKS + step) * KERF_LINE, KERF_LINE);
            UNROLL for (size_t v = 0; v < shape.vectors; v++) w[v] =
                is_staged(shape) ? staged->weights[first / KERF_Q8_BLOCK][step][v]
                                 : paired_weights(panel_of(t, v) + offset, step);
            UNROLL for (size_t i = 0; i < sums; i++) chain.of[i] = vf_dot_bf16(
                chain.of[i], w[i % shape.vectors], vi_splat_quad(&staged->x[token + i / shape.vectors][column]));
            if (step + 1 != LINKS) continue;
            UNROLL for (size_t i = 0; i < sums; i++) even.of[i] = chain.of[i], chain.of[i] = vf_splat(0);
            keep_in_memory(&even);
        }
        end_chains(&out, 0, shape.vectors, &even, &chain);
    }
}

INLINE void dot_tiles(const kerf_matmul *p, tile_shape shape) {
    /* With few tokens pairing them again costs little, and lets each panel stream from end to end. */
    const size_t group = is_staged(shape) ? p->out_features : shape.vectors * LANES;
    paired *staged = p->scratch;
    spare_row spare = {0};
    for (size_t top = 0; top < p->out_features; top += group)
        for (size_t start = 0; start < p->cols; start += K_TILE) {
            const size_t count = KERF_MIN(K_TILE, p->cols - start);
            pair_activations(staged, p, start, count);
            for (size_t row = top; row < top + group; row += shape.vectors * LANES) {
                if (is_staged(shape)) stage_weights(staged, p, row, start, count);
                upcoming next = is_staged(shape) ? next_k_tile(p, shape, row, block_offset(start), block_offset(count))
                                                 : (upcoming){0};
                for (size_t token = 0; token < p->tokens; token += shape.tokens) {
                    tile t;
                    tile_open_in_place(&t, shape, p, row, token, &spare);
                    if (is_staged(shape)) prefetch_some(&next, shape, p);
                    add_k_tile(&t, shape, staged, token, prefetch_distance(p, shape), start, count);
                    if (start + count == p->cols) tile_floor_in_place(&t, shape);
                }
            }
        }
}

static void multiply(const kerf_matmul *p) {
    _Static_assert(sizeof(paired) <= KERF_MATMUL_SCRATCH, "the pairs must fit");
    if (widest_rows(p) == p->out_features)
        dot_tiles(p, (tile_shape){MOST_VECTORS, 1});
    else if (p->tokens <= 8)
        dot_tiles(p, (tile_shape){TILE_VECTORS, 4});
    else
        dot_tiles(p, (tile_shape){TILE_VECTORS, MOST_TOKENS});
}

const kerf_matmul_kernels KERF_EXPORT(bf16_dot) = {KERF_REVISION, .run[KERF_DIRECT][KERF_BF16] = multiply};
