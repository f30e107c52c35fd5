/* Matmuls with quantized weights. One tile loop serves every type, whose layout is a constant where it is inlined. */
#include "device/cpu/kernels/q8_blocks.h"

/* A byte times an activation can overflow a narrow run, so there its two halves are multiplied apart. */
INLINE bool splits_codes(kerf_layout layout) { return NARROW_RUNS && code_bits(layout) == 8; }
INLINE size_t steps_of(kerf_layout layout) { return splits_codes(layout) ? 2 * KERF_QUADS : KERF_QUADS; }

/* The quads that one run may add up: those with one scale, and few enough for int16 (8 * 2 * 15 * 127 < 2^15). */
INLINE size_t run_length(kerf_layout layout) {
    const size_t fits = !NARROW_RUNS ? 8 : code_bits(layout) == 6 ? 2 : code_bits(layout) == 5 ? 4 : 8;
    return KERF_MIN(fits, layout.sub_block == 16 ? 4 : 8);
}

INLINE vi step_codes(kerf_layout layout, const uint8_t *planes, size_t step) {
    const vi codes = codes_at(layout, planes, step % KERF_QUADS);
    return splits_codes(layout) ? (vi)((vu)codes >> step / KERF_QUADS * 4) & 0x0f0f0f0f : codes;
}

/* One vector's Q8 block: still in its block, or staged as its scales and a vector of codes for each step. */
typedef struct {
    const uint8_t *block, *ahead;
    size_t q8_block, lane;
    const q8_block_scales *scales;
    const vi *staged;
} q8_block_source;

/* The compiler would keep a tile's activations, and all that it unpacks, in more registers than there are. This makes
   it load them again where they are next used. */
INLINE void forget_loads(void) { __asm__ volatile("" : : : "memory"); }

/* A burst of prefetches would fill the queue of misses and stall the arithmetic, so each step of each of a panel's
   vectors makes its share. */
INLINE void prefetch_share(kerf_layout layout, const q8_block_source *w, size_t step) {
    const size_t lines = kerf_div_up(kerf_block_bytes(layout) / (layout.block / KERF_Q8_BLOCK), KERF_LINE);
    const size_t turns = steps_of(layout) * PANEL_VECTORS, turn = w->lane / LANES * steps_of(layout) + step;
    UNROLL for (size_t line = kerf_div_up(turn * lines, turns); line < kerf_div_up((turn + 1) * lines, turns); line++)
        __builtin_prefetch(w->ahead + line * KERF_LINE);
}

/* Adds a Q8 block to the sums of the tile's vectors from `first` on. */
INLINE void add_q8_block(tile *t, size_t first, tile_shape shape, kerf_layout layout, const q8_block_source *w,
                         bool is_staged, size_t q8_block) {
    const size_t length = run_length(layout);
    const bool one_run = !NARROW_RUNS && length == KERF_QUADS;
    vi runs[MOST_VECTORS][MOST_TOKENS], dots[MOST_VECTORS][MOST_TOKENS];
    UNROLL for (size_t step = 0; step < steps_of(layout); step++) {
        const size_t j = step % KERF_QUADS;
        vi codes[MOST_VECTORS];
        UNROLL for (size_t v = 0; v < shape.vectors * !is_staged; v++) prefetch_share(layout, &w[v], step);
        UNROLL for (size_t v = 0; v < shape.vectors; v++) codes[v] =
            is_staged ? w[v].staged[step]
                      : step_codes(layout, planes_at(layout, w[v].block, w[v].q8_block, w[v].lane), step);
        UNROLL for (size_t i = 0; i < shape.tokens; i++) {
            const kerf_q8 *x = (const kerf_q8 *)t->x[i] + q8_block;
            const vi quad = vi_splat_quad(x->q + 4 * j), start = one_run && !step ? zero_term(layout, x) : vi_splat(0);
            UNROLL for (size_t v = 0; v < shape.vectors; v++) runs[v][i] =
                one_run || step % length ? vi_dot_quads(step % length ? runs[v][i] : start, codes[v], quad)
                                         : vi_start_run(codes[v], quad);
        }
        if ((step + 1) % length) continue;
        UNROLL for (size_t v = 0; v < shape.vectors; v++) {
            const q8_block_scales scales =
                is_staged ? *w[v].scales : scales_at(layout, w[v].block, w[v].q8_block, w[v].lane);
            const vi factor =
                layout.sub_block == 16 ? scales.factors[j / 4] : vi_splat(RUN_FACTOR(step < KERF_QUADS ? 1 : 16));
            UNROLL for (size_t i = 0; i < shape.tokens; i++) {
                const kerf_q8 *x = (const kerf_q8 *)t->x[i] + q8_block;
                const vi before = step >= length                      ? dots[v][i]
                                  : one_run || layout.sub_block == 16 ? vi_splat(0)
                                                                      : zero_term(layout, x);
                dots[v][i] = in_order(before + vi_end_run(runs[v][i], factor));
                if (step + 1 == steps_of(layout))
                    t->sums[first + v][i] =
                        (vf)in_order((vi)add_dot(t->sums[first + v][i], layout, &scales, dots[v][i], x));
            }
        }
        if (shape.tokens > 1 && (step + 1) % KERF_QUADS == 0) forget_loads();
    }
}

#ifdef __ARM_FEATURE_MATMUL_INT8
/* smmla multiplies two tokens by two rows, over eight columns. A step is then two of a vector's rows, in two quads. */
INLINE vi staged_codes(kerf_layout layout, const uint8_t *planes, size_t step) {
    return vi_zip_lanes(codes_at(layout, planes, step / 2 * 2), codes_at(layout, planes, step / 2 * 2 + 1), step % 2);
}

/* add_q8_block for an even count of tokens. */
INLINE void add_q8_block_by_pairs(tile *t, size_t first, tile_shape shape, kerf_layout layout, const q8_block_source *w,
                                  bool is_staged, size_t q8_block) {
    enum { OCTETS = KERF_QUADS / 2 };
    const size_t pairs = shape.tokens / 2, length = run_length(layout);
    const kerf_q8 *x[MOST_TOKENS];
    vi octets[MOST_TOKENS / 2][OCTETS];
    UNROLL for (size_t i = 0; i < shape.tokens; i++) x[i] = (const kerf_q8 *)t->x[i] + q8_block;
    UNROLL for (size_t i = 0; i < pairs * OCTETS; i++) {
        const size_t pair = i / OCTETS, j = i % OCTETS;
        octets[pair][j] =
            vi_zip_halves(vi_load(x[2 * pair]->q + j / 2 * 16), vi_load(x[2 * pair + 1]->q + j / 2 * 16), j % 2);
    }
    UNROLL for (size_t v = 0; v < shape.vectors; v++) {
        const q8_block_scales scales =
            is_staged ? *w[v].scales : scales_at(layout, w[v].block, w[v].q8_block, w[v].lane);
        vi runs[MOST_TOKENS / 2][2], dots[MOST_TOKENS];
        UNROLL for (size_t step = 0; step < KERF_QUADS; step++) {
            if (!is_staged) prefetch_share(layout, &w[v], step);
            const vi codes = is_staged
                                 ? w[v].staged[step]
                                 : staged_codes(layout, planes_at(layout, w[v].block, w[v].q8_block, w[v].lane), step);
            UNROLL for (size_t pair = 0; pair < pairs; pair++) runs[pair][step % 2] =
                vi_dot_2x2(step % length < 2 ? vi_splat(0) : runs[pair][step % 2], octets[pair][step / 2], codes);
            if ((step + 1) % length) continue;
            UNROLL for (size_t i = 0; i < shape.tokens; i++) {
                const vi run = vi_zip_halves(runs[i / 2][0], runs[i / 2][1], i % 2);
                dots[i] = layout.sub_block != 16
                              ? run + zero_term(layout, x[i])
                              : run * scales.factors[step / length] + (step < length ? vi_splat(0) : dots[i]);
            }
        }
        UNROLL for (size_t i = 0; i < shape.tokens; i++) t->sums[first + v][i] =
            add_dot(t->sums[first + v][i], layout, &scales, dots[i], x[i]);
        forget_loads();
    }
}

#define ADD_Q8_BLOCK(t, first, shape, ...)                           \
    ((shape).tokens % 2 ? add_q8_block(t, first, shape, __VA_ARGS__) \
                        : add_q8_block_by_pairs(t, first, shape, __VA_ARGS__))
#else
#define staged_codes step_codes
#define ADD_Q8_BLOCK add_q8_block
#endif

/* `together` of the tile's vectors share each load of activations. */
INLINE void direct_tile(const kerf_matmul *p, kerf_layout layout, tile_shape shape, size_t together, size_t row,
                        size_t token) {
    const size_t q8_blocks = layout.block / KERF_Q8_BLOCK, block_bytes = kerf_block_bytes(layout),
                 all_q8_blocks = p->cols / KERF_Q8_BLOCK;
    const tile_shape some = {together, shape.tokens};
    lead ahead = lead_of(p, shape, row, token, block_bytes / q8_blocks);
    tile t;
    tile_open(&t, shape, p, row, token, true);
    for (size_t first = 0, offset = 0; first < all_q8_blocks; first += q8_blocks, offset += block_bytes)
        for (size_t q8_block = 0; q8_block < q8_blocks;
             q8_block++, ahead.distance -= shape.tokens > 1 ? ahead.lag : 0) {
            const ptrdiff_t distance = ahead.distance + (ptrdiff_t)(q8_block * (block_bytes / q8_blocks));
            UNROLL for (size_t part = 0; part < shape.vectors; part += together) {
                q8_block_source w[MOST_VECTORS];
                UNROLL for (size_t v = 0; v < together; v++) {
                    const uint8_t *block = opaque(panel_of(&t, part + v) + offset);
                    w[v] = (q8_block_source){block, opaque(block + distance), q8_block, lane_of(part + v), NULL, NULL};
                }
                ADD_Q8_BLOCK(&t, part, some, layout, w, false, first + q8_block);
                forget_loads();
            }
        }
    tile_close(&t, shape, true);
}

/* Unpacks codes in registers, on their way from memory. */
INLINE void direct(const kerf_matmul *p, kerf_layout layout) {
    const bool crowded = LANES == 8 && run_length(layout) < KERF_QUADS; /* runs and dots both need registers */
    size_t row = 0;
    for (; row < widest_rows(p); row += MOST_VECTORS * LANES)
        direct_tile(p, layout, (tile_shape){MOST_VECTORS, 1}, 2, row, 0);
    for (; row < p->out_features; row += NARROW_VECTORS * LANES) {
        size_t token = 0;
        for (; token + 2 < p->tokens; token += 4)
            direct_tile(p, layout, (tile_shape){NARROW_VECTORS, 4}, crowded ? 1 : 2, row, token);
        if (token < p->tokens) direct_tile(p, layout, (tile_shape){NARROW_VECTORS, 2}, 2, row, token);
    }
}

/* Unpacks a tile of columns to memory that stays in the first-level cache, for all the tokens to use. */
INLINE void staged(const kerf_matmul *matmul, kerf_layout layout, tile_shape shape) {
    const kerf_matmul copy = *matmul, *p = &copy;
    const size_t steps = steps_of(layout), q8_blocks = layout.block / KERF_Q8_BLOCK,
                 all_q8_blocks = p->cols / KERF_Q8_BLOCK;
    const size_t k_tile = (size_t)16384 / (shape.vectors * steps * sizeof(vi)); /* in Q8 blocks: whole blocks */
    vi *restrict const codes = p->scratch;
    q8_block_scales *restrict const scales = (q8_block_scales *)(codes + k_tile * shape.vectors * steps);
    for (size_t start = 0; start < all_q8_blocks; start += k_tile)
        for (size_t row = 0; row < p->out_features; row += shape.vectors * LANES) {
            const size_t count = KERF_MIN(k_tile, all_q8_blocks - start),
                         offset = start / q8_blocks * kerf_block_bytes(layout);
            for (size_t i = 0; i < count * shape.vectors; i++) {
                const size_t v = i % shape.vectors, q8_block = i / shape.vectors;
                const uint8_t *block =
                    panel_at(p, row + v * LANES) + offset + q8_block / q8_blocks * kerf_block_bytes(layout);
                const uint8_t *planes = planes_at(layout, block, q8_block % q8_blocks, lane_of(v));
                store_scales(&scales[i], layout, scales_at(layout, block, q8_block % q8_blocks, lane_of(v)));
                UNROLL for (size_t step = 0; step < steps; step++) codes[i * steps + step] =
                    staged_codes(layout, planes, step);
            }
            upcoming next = next_k_tile(p, shape, row, offset, count / q8_blocks * kerf_block_bytes(layout));
            for (size_t token = 0; token < p->tokens; token += shape.tokens) {
                tile t;
                tile_open(&t, shape, p, row, token, start == 0);
                prefetch_some(&next, shape, p);
                for (size_t q8_block = 0; q8_block < count; q8_block++) {
                    q8_block_source w[MOST_VECTORS];
                    UNROLL for (size_t v = 0; v < shape.vectors; v++) {
                        const size_t i = q8_block * shape.vectors + v;
                        w[v] = (q8_block_source){.scales = &scales[i], .staged = codes + i * steps};
                    }
                    ADD_Q8_BLOCK(&t, 0, shape, layout, w, true, start + q8_block);
                }
                tile_close(&t, shape, start + count == all_q8_blocks);
            }
        }
}

#define KERNELS(type, ...)                                                                         \
    static void direct_##type(const kerf_matmul *p) { direct(p, kerf_layout_of(KERF_##type)); }    \
    static void staged_##type(const kerf_matmul *p) {                                              \
        staged(p, kerf_layout_of(KERF_##type), (tile_shape){NARROW_VECTORS, LANES == 16 ? 6 : 4}); \
    }
#define DIRECT(type, ...) [KERF_##type] = direct_##type,
#define STAGED(type, ...) [KERF_##type] = staged_##type,

KERF_QUANTIZED_TYPES(KERNELS)

const kerf_matmul_kernels KERF_EXPORT(quantized) = {
    KERF_REVISION,
    {[KERF_DIRECT] = {KERF_QUANTIZED_TYPES(DIRECT)}, [KERF_STAGED] = {KERF_QUANTIZED_TYPES(STAGED)}},
};
