/* Attention's matmuls under the lever bf16_attention, on AMX or on vectors. All operands are rounded to bf16, and each
   square is summed as 32 columns of a bf16 matmul are. Squares are first copied from their pages, as two panels of 16
   lanes. */
#ifndef KERF_DEVICE_CPU_KERNELS_BF16_SQUARES_H
#define KERF_DEVICE_CPU_KERNELS_BF16_SQUARES_H

#include "device/cpu/kernels/bf16_chains.h"
#include "device/cpu/kernels/squares.h"

enum { HALF_BYTES = KERF_CHAIN * KERF_LINE, PAIRED_BYTES = 2 * HALF_BYTES };

/* To the nearest bf16, with ties away from zero, which takes fewest steps. The NaN of a cache or of exp stays NaN. */
INLINE vf quickly_rounded(vf x) { return (vf)(((vu)x + 0x8000) & 0xffff0000); }

INLINE size_t pair_offset(size_t pair, size_t lane) {
    return lane / KERF_PANEL * HALF_BYTES + pair * KERF_LINE + lane % KERF_PANEL * 2 * sizeof(uint16_t);
}

INLINE vu rounded_lanes(kerf_dtype type, bool is_key, const uint8_t *square, size_t line, size_t lane) {
    const vf x = load_lanes(type, is_key, square, line, lane);
    return (vu)quickly_rounded(type == KERF_F32 ? fitting_or_nan(x, KERF_BF16) : x);
}

INLINE void pair_lines(uint8_t *to, const uint8_t *square, kerf_dtype type, bool is_key) {
    for (size_t pair = 0; pair < KERF_CHAIN; pair++) {
        UNROLL for (size_t lane = 0; lane < KERF_SQUARE; lane += LANES) {
            const vu even = rounded_lanes(type, is_key, square, 2 * pair, lane);
            vf_store(to + pair_offset(pair, lane),
                     (vf)(even >> 16 | rounded_lanes(type, is_key, square, 2 * pair + 1, lane)));
        }
    }
}

static void pair_square(uint8_t *to, const uint8_t *square, kerf_dtype type, bool is_key) {
#define PAIR_LINES(t) \
    if (type == KERF_##t) pair_lines(to, square, KERF_##t, is_key);
    KV_TYPES(PAIR_LINES)
}

#ifdef KERF_AMX
#include "device/cpu/kernels/amx.h"

enum { QUERY_TILE = AMX_ROWS };

/* A line of 32 queries' dimensions or weights is narrowed within its own room, from its start. */
INLINE void store_operand(float *line, size_t lane, vf x) { vf_store_bf16((uint16_t *)line + lane, x); }

INLINE float operand_at(const float *line, size_t lane) {
    uint16_t narrow = 0;
    memcpy(&narrow, (const uint16_t *)line + lane, sizeof narrow);
    return kerf_bf16_to_f32(narrow);
}

INLINE void prefetch_square(lookahead *ahead) {
    UNROLL for (size_t i = 0; i < PAIRED_BYTES / KERF_LINE; i++)
        __builtin_prefetch(ahead->parts[i % SEGMENT_PAGES] + ahead->done + i / SEGMENT_PAGES * KERF_LINE, 0, 2);
    ahead->done += PAIRED_BYTES / SEGMENT_PAGES;
}

#define MULTIPLY(left, right, x)                                            \
    AMX_ZERO(left);                                                         \
    AMX_ZERO(right);                                                        \
    for (const piece *p = m->pieces; p < m->pieces + m->piece_count; p++) { \
        AMX_LOAD(x, p->weights, KERF_SQUARE * sizeof(float));               \
        AMX_LOAD(6, p->square, KERF_LINE);                                  \
        AMX_DOT_BF16(left, x, 6);                                           \
        AMX_LOAD(7, p->square + HALF_BYTES, KERF_LINE);                     \
        AMX_DOT_BF16(right, x, 7);                                          \
        if (m->ahead) prefetch_square(m->ahead);                            \
    }                                                                       \
    AMX_STORE(left, m->sums, m->sums_stride * sizeof(float));               \
    AMX_STORE(right, m->sums + KERF_PANEL, m->sums_stride * sizeof(float))

/* It does a whole tile of queries, whatever their count: the workspace has room. Calls use two sets of tiles in turn,
   so that one need not wait for the other's stores. */
static void multiply_squares(const square_matmul *m, kerf_dtype type, size_t queries) {
    (void)type, (void)queries;
    if (m->turn % 2) {
        MULTIPLY(2, 3, 5);
    } else {
        MULTIPLY(0, 1, 4);
    }
}

INLINE void begin_squares(void) { amx_configure(AMX_ROWS, KERF_LINE); }
INLINE void end_squares(void) { AMX_RELEASE(); }

#else
enum { QUERY_TILE = MOST_QUERIES };

INLINE void store_operand(float *line, size_t lane, vf x) { vf_store(line + lane, x); }
INLINE float operand_at(const float *line, size_t lane) { return line[lane]; }

INLINE void multiply_paired(const square_matmul *m, size_t queries) {
    bf16_tile t = {vectors_for(queries), queries, .pair_bytes = KERF_LINE, .prefetches = LANES > 1 && m->ahead,
                   .streams = SEGMENT_PAGES};
    t.ahead_lines = KERF_SQUARE / SEGMENT_PAGES * t.vectors / SQUARE_VECTORS;
    for (size_t lane = 0; lane < KERF_SQUARE; lane += t.vectors * LANES) {
        UNROLL for (size_t q = 0; q < queries; q++) t.sums[q] = m->sums + q * m->sums_stride + lane;
        for (const piece *p = m->pieces; p < m->pieces + m->piece_count; p++) {
            t.from_zero = p == m->pieces;
            UNROLL for (size_t v = 0; v < t.vectors; v++) t.w[v] =
                p->square + pair_offset(0, lane) + pair_offset(0, v * LANES);
            UNROLL for (size_t q = 0; q < queries; q++) t.x[q] = p->weights + q * KERF_SQUARE;
            if (t.prefetches) {
                UNROLL for (size_t s = 0; s < SEGMENT_PAGES; s++) t.ahead[s] = m->ahead->parts[s] + m->ahead->done;
                m->ahead->done += t.ahead_lines * KERF_LINE;
            }
            add_32_columns(&t);
        }
    }
}

/* It rounds the count of queries up to an even one: the workspace has room. */
static void multiply_squares(const square_matmul *m, kerf_dtype type, size_t queries) {
    (void)type;
    if (queries <= 2)
        multiply_paired(m, 2);
    else if (queries <= 4)
        multiply_paired(m, 4);
    else
        multiply_paired(m, MOST_QUERIES);
}

INLINE void begin_squares(void) {}
INLINE void end_squares(void) {}
#endif

/* multiply_squares takes each piece's whole square. This takes only the piece's own lines, for one query. */
static void multiply_own_lines(const square_matmul *m, kerf_dtype type, size_t queries) {
    (void)type, (void)queries;
    for (size_t lane = 0; lane < KERF_SQUARE; lane += LANES) {
        vf sum = vf_splat(0);
        for (const piece *p = m->pieces; p < m->pieces + m->piece_count; p++) {
            vf halves[2] = {0};
            for (size_t line = p->first; line < p->end; line++) {
                const vf lanes = vf_from_pairs(vi_load(p->square + pair_offset(line / 2, lane)), line % 2);
                halves[line % 2] = vf_fma(vf_splat(operand_at(p->weights, line)), lanes, halves[line % 2]);
            }
            sum += halves[0] + halves[1];
        }
        vf_store(m->sums + lane, sum);
    }
}

#endif
