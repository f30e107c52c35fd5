/* The kernels of attention on a gathered cache. docs/internals/arithmetic.md states their contract.

   Many query heads share each key there, so a SIMD lane is a head, and no sum crosses lanes. Queries, scores and
   partial results are all lines of KERF_HEAD_LANES floats. */
#ifndef KERF_DEVICE_CPU_KERNELS_GATHERED_H
#define KERF_DEVICE_CPU_KERNELS_GATHERED_H

#include "checkpoint/dtype.h"

enum { KERF_HEAD_LANES = 32, KERF_BATCH_POSITIONS = 32 };

/* Some positions, widened to floats, and the heads that attend to them. */
typedef struct {
    const float *queries;       /* a line for each of a key's values */
    const float *keys, *values; /* `stride` floats apart, with room for KERF_BATCH_POSITIONS */
    float *scores;              /* likewise a line for each position */
    size_t stride, count, heads;
    size_t key_dim, value_dim; /* the second is a multiple of 32 */
} kerf_gathered;

/* A partial result has a line for each of a value's dimensions, and then these two. */
enum { KERF_HIGHEST_LINE, KERF_TOTAL_LINE, KERF_SUMMARY_LINES };

static inline size_t kerf_gathered_floats(size_t value_dim) {
    return (value_dim + KERF_SUMMARY_LINES) * KERF_HEAD_LANES;
}

typedef struct {
    uint64_t revision;
    void (*widen)(float *out, const uint8_t *stored, kerf_dtype type, size_t n); /* n is a multiple of 32 */
    void (*score)(const kerf_gathered *g);
    /* Turns the scores into weights, and adds the weighted values to a partial result, or starts one. */
    void (*fold)(float *partial, const kerf_gathered *g, bool is_first);
    void (*join)(float *joined, const float *partial, const kerf_gathered *g);
} kerf_gathered_kernels;

#endif
