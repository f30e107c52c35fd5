/* Attention's matmuls on vectors. Scores and weighted values are both sums down the lines of squares, so one loop does
   both, and neither depends on which queries share a tile. */
#ifndef KERF_DEVICE_CPU_KERNELS_SQUARES_H
#define KERF_DEVICE_CPU_KERNELS_SQUARES_H

#include "device/cpu/kernels/narrow_cache.h"

enum { SEGMENT_PAGES = KERF_SEGMENT / KERF_PAGE_POSITIONS, SQUARE_VECTORS = KERF_SQUARE / LANES };
enum { MOST_QUERIES = 6, MOST_VECTORS = KERF_MIN(SQUARE_VECTORS, 4) };

#define KV_TYPES(X) X(F32) X(F16) X(BF16) X(Q8_0) X(FP8) X(Q4_0)

/* Lines [first, end) of one square, and their weights as [query][line]. */
typedef struct {
    const uint8_t *square;
    const float *weights;
    size_t first, end;
} piece;

/* What is read next: one part of each of a segment's pages. They are prefetched side by side, as fast as lines are
   used, since several streams read faster than one. */
typedef struct {
    const uint8_t *parts[SEGMENT_PAGES];
    size_t done;
} lookahead;

/* sums[query][lane] = the sum of weights[query][line] * square[line][lane], over the lines of the pieces in turn. */
typedef struct {
    float *sums;
    size_t sums_stride;
    const piece *pieces;
    size_t piece_count;
    lookahead *ahead; /* or NULL */
    bool is_key;
    size_t turn; /* counts a run of such matmuls */
} square_matmul;

typedef struct {
    vf sums[MOST_QUERIES][MOST_VECTORS];
    kerf_dtype type;
    size_t queries, vectors, lane;
    bool is_key;
} query_tile;

INLINE vf load_lanes(kerf_dtype type, bool is_key, const uint8_t *square, size_t line, size_t lane) {
    const size_t line_bytes = kerf_kv_line_bytes(type);
    const uint8_t *at = square + line * line_bytes + lane * (line_bytes / KERF_SQUARE);
    if (type == KERF_F32) return vf_load(at);
    if (type == KERF_F16) return vf_load_f16(at);
    if (type == KERF_BF16) return (vf)((vu)vi_load_u16(at) << 16);
    if (type == KERF_FP8) return load_fp8(at);
    const uint16_t *scales = (const uint16_t *)(square + KERF_SQUARE * line_bytes);
    if (type == KERF_Q4_0) at = is_key ? square + line / 2 * KERF_SQUARE + lane : at + lane % line_bytes;
    vi codes = vi_load_i8(at);
    if (type == KERF_Q4_0) codes = (vi)((vu)codes << (28 - 4 * (int)(is_key ? line % 2 : lane / line_bytes))) >> 28;
    return vf_from(codes) * (is_key ? vf_load_f16(scales + lane) : vf_splat(kerf_f16_to_f32(scales[line])));
}

/* Whichever of the weights and the line are fewer wait in registers. */
INLINE void add_line(query_tile *t, const uint8_t *square, const float *weights, size_t line) {
    const bool by_vector = t->queries < t->vectors;
    UNROLL for (size_t i = 0; i < t->queries * t->vectors; i++) {
        const size_t q = by_vector ? i % t->queries : i / t->vectors, v = by_vector ? i / t->queries : i % t->vectors;
        const vf lanes = load_lanes(t->type, t->is_key, square, line, t->lane + v * LANES);
        t->sums[q][v] = vf_fma(vf_splat(weights[q * KERF_SQUARE + line]), lanes, t->sums[q][v]);
    }
}

INLINE void add_piece(query_tile *t, piece p, lookahead *ahead) {
    size_t line = p.first;
    if (LANES > 1 && ahead) {
        const size_t used_bytes = kerf_kv_line_bytes(t->type) * t->vectors / SQUARE_VECTORS;
        lookahead next = *ahead;
        for (; line + SEGMENT_PAGES <= p.end; line += SEGMENT_PAGES, next.done += used_bytes) {
            UNROLL for (size_t i = 0; i < SEGMENT_PAGES; i++) {
                UNROLL for (size_t at = 0; at < used_bytes; at += KERF_LINE)
                    __builtin_prefetch(next.parts[i] + next.done + at);
                add_line(t, p.square, p.weights, line + i);
            }
        }
        ahead->done = next.done;
    }
#pragma GCC unroll 2
    for (; line < p.end; line++) add_line(t, p.square, p.weights, line);
}

INLINE size_t vectors_for(size_t queries) { return LANES == 8 && queries > 3 ? 2 : MOST_VECTORS; /* 16 registers */ }

/* Each sum is one chain. */
INLINE void multiply_lines(const square_matmul *m, kerf_dtype type, size_t queries) {
    query_tile t;
    t.type = type, t.queries = queries, t.is_key = m->is_key, t.vectors = vectors_for(queries);
    for (t.lane = 0; t.lane < KERF_SQUARE; t.lane += t.vectors * LANES) {
        float *sums = m->sums + t.lane;
        UNROLL for (size_t i = 0; i < queries * t.vectors; i++) t.sums[i / t.vectors][i % t.vectors] = vf_splat(0);
        for (const piece *p = m->pieces; p < m->pieces + m->piece_count; p++) add_piece(&t, *p, m->ahead);
        UNROLL for (size_t q = 0; q < queries; q++) {
            UNROLL for (size_t v = 0; v < t.vectors; v++) vf_store(sums + q * m->sums_stride + v * LANES, t.sums[q][v]);
        }
    }
}

#endif
