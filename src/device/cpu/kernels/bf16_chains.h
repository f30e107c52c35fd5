/* The order of bf16 sums, which is AMX's, by fused multiply-adds: 32 columns make an even and an odd chain from zero,
   and then sum += even + odd. */
#ifndef KERF_DEVICE_CPU_KERNELS_BF16_CHAINS_H
#define KERF_DEVICE_CPU_KERNELS_BF16_CHAINS_H

#include "device/cpu/kernels/simd.h"

enum { SUM_REGISTERS = LANES == 8 ? 12 : 24, CHAIN_VECTORS = 16, CHAIN_ROWS = 12 };

/* sums[row][vector] += the dots of 32 columns. Counts and sizes are constants wherever this is inlined. */
typedef struct {
    size_t vectors, rows;
    const uint8_t *w[CHAIN_VECTORS]; /* each vector's first pair of columns */
    size_t pair_bytes;               /* from one pair to the next */
    bool is_wide;                    /* the columns are floats, half of that apart */
    const float *x[CHAIN_ROWS];
    float *sums[CHAIN_ROWS];
    bool from_zero;
    /* Meanwhile it may prefetch `ahead_lines` lines from each of some streams. */
    bool prefetches;
    size_t streams, ahead_lines;
    const uint8_t *ahead[KERF_STREAMS];
} bf16_tile;

typedef struct {
    vf of[SUM_REGISTERS]; /* [row][vector] */
} chains;

/* Adds a column to the chains of `vectors` vectors from `first` on. Whichever of the rows and the vectors are fewer
   wait in registers. */
INLINE void add_link(chains *c, const bf16_tile *t, size_t first, size_t vectors, size_t link, bool odd) {
    const bool by_vector = t->rows < vectors;
    UNROLL for (size_t i = 0; i < t->rows * vectors; i++) {
        const size_t r = by_vector ? i % t->rows : i / vectors, v = by_vector ? i / t->rows : i % vectors;
        const uint8_t *pair = t->w[first + v] + link * t->pair_bytes;
        const vf w = t->is_wide ? vf_load(pair + odd * t->pair_bytes / 2) : vf_from_pairs(vi_load(pair), odd);
        const vf x = vf_splat(t->x[r][2 * link + odd]);
        c->of[r * vectors + v] = link ? vf_accumulate(c->of[r * vectors + v], w, x) : w * x;
    }
}

/* A burst of prefetches would stall the arithmetic, so each of the tile's `turns` makes its share. */
INLINE void prefetch_turn(const bf16_tile *t, size_t turn, size_t turns) {
    const size_t lines = t->streams * t->ahead_lines, end = (turn + 1) * lines / turns;
    if (!t->prefetches) return;
    UNROLL for (size_t i = turn * lines / turns; i < end; i++)
        __builtin_prefetch(t->ahead[i % t->streams] + i / t->streams * KERF_LINE);
}

INLINE void add_chains(const bf16_tile *t, size_t first, size_t vectors, const chains *even, const chains *odd,
                       bool from_zero) {
    UNROLL for (size_t i = 0; i < t->rows * vectors; i++) {
        float *sum = t->sums[i / vectors] + (first + i % vectors) * LANES;
        const vf dot = even->of[i] + odd->of[i];
        vf_store(sum, from_zero ? dot : vf_load(sum) + dot);
    }
}

INLINE void end_chains(const bf16_tile *t, size_t first, size_t vectors, const chains *even, const chains *odd) {
    if (t->from_zero)
        add_chains(t, first, vectors, even, odd, true);
    else
        add_chains(t, first, vectors, even, odd, false);
    keep_in_memory(t->sums[0]);
}

/* Scalar code gains nothing by unrolling, and takes long to compile. */
#if LANES == 1
#define EACH_LINK(link) for (size_t link = 0; (link) < KERF_CHAIN; (link)++)
#else
#define EACH_LINK(link) UNROLL for (size_t link = 0; (link) < KERF_CHAIN; (link)++)
#endif

/* With few rows both chains fit in registers, some vectors at a time, and each line is read once. One row waits for
   memory, which is fastest when all the streams advance together, so it takes eight vectors even if some chains spill.
 */
INLINE void add_chains_together(const bf16_tile *t) {
    const size_t room = SUM_REGISTERS / 2 / t->rows, vectors = KERF_MIN(t->vectors, t->rows == 1 ? 8
                                                                                    : room >= 4  ? 4
                                                                                                 : 2);
    const size_t parts = t->vectors / vectors;
    UNROLL for (size_t part = 0; part < parts; part++) {
        chains even = {0}, odd = {0};
        EACH_LINK(link) {
            prefetch_turn(t, part * KERF_CHAIN + link, parts * KERF_CHAIN);
            add_link(&even, t, part * vectors, vectors, link, false);
            add_link(&odd, t, part * vectors, vectors, link, true);
        }
        end_chains(t, part * vectors, vectors, &even, &odd);
    }
}

/* With more, the even chain waits in memory while the odd one takes its registers. */
INLINE void add_chains_in_turn(const bf16_tile *t) {
    chains even, chain = {0};
    UNROLL for (size_t odd = 0; odd < 2; odd++) {
        EACH_LINK(link) {
            if (link % 4 == 0) prefetch_turn(t, (odd * KERF_CHAIN + link) / 4, KERF_CHAIN / 2);
            add_link(&chain, t, 0, t->vectors, link, odd);
        }
        UNROLL for (size_t i = 0; i < t->rows * t->vectors * !odd; i++) even.of[i] = chain.of[i];
        if (!odd) keep_in_memory(&even);
    }
    end_chains(t, 0, t->vectors, &even, &chain);
}

/* A sum of zero may get either sign, which the floor of a result removes. */
INLINE void add_32_columns(const bf16_tile *t) {
    if (!t->is_wide && t->rows <= SUM_REGISTERS / 4)
        add_chains_together(t);
    else
        add_chains_in_turn(t);
}

#endif
