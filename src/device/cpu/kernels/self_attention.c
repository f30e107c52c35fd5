/* Each lane is one query, so keys and values are read where they lie, and no sum crosses lanes. A score is a chain of
   fused multiply-adds in order of dimension, and an output one in order of position. Before each segment the sums so
   far are scaled to its highest score. A key that is not seen has the weight 0, and so changes nothing. */
#include "device/cpu/kernels/self_attention.h"

#include <float.h>

#include "device/cpu/kernels/simd.h"

enum { VECTORS = 3, LINES = 4, WIDTH = VECTORS * LANES }; /* a tile of sums: 12 of AVX2's 16 registers */

/* For each line j: sums[j] = sums[j] * keep + the sum over i of x[j * line_stride + i * step_stride] * lanes[i].
   `sums` and `lanes` have rows of WIDTH, and `sums` has room up to a multiple of LINES. */
typedef struct {
    float *sums;
    const float *x, *lanes;
    size_t lines, steps, line_stride, step_stride;
    const vf *keep; /* NULL to start from zero */
} product;

INLINE void multiply_with(const product *p, size_t vectors) {
    for (size_t line = 0; line < p->lines; line += LINES) {
        float *out = p->sums + line * WIDTH;
        const float *x[LINES];
        vf sums[LINES][VECTORS];
        UNROLL for (size_t j = 0; j < LINES; j++) {
            x[j] = p->x + KERF_MIN(line + j, p->lines - 1) * p->line_stride;
            UNROLL for (size_t v = 0; v < vectors; v++) sums[j][v] =
                p->keep ? vf_floored(vf_load(out + j * WIDTH + v * LANES) * p->keep[v]) : vf_splat(0);
        }
        for (size_t i = 0; i < p->steps; i++) {
            UNROLL for (size_t j = 0; j < LINES; j++) {
                const vf value = vf_splat(x[j][i * p->step_stride]);
                UNROLL for (size_t v = 0; v < vectors; v++) sums[j][v] =
                    vf_fma(value, vf_load(p->lanes + i * WIDTH + v * LANES), sums[j][v]);
            }
        }
        UNROLL for (size_t j = 0; j < LINES; j++) {
            UNROLL for (size_t v = 0; v < vectors; v++) vf_store(out + j * WIDTH + v * LANES, sums[j][v]);
        }
    }
}

static void multiply(product p, size_t vectors) {
    if (vectors == 1) multiply_with(&p, 1);
    if (vectors == 2) multiply_with(&p, 2);
    if (vectors == 3) multiply_with(&p, 3);
}

INLINE vf add_weights(vf sum, float *scores, vf high, size_t count) {
    vf weights[CHAINS_AT_ONCE];
    EACH_CHAIN(j, count) weights[j] = vf_load(scores + j * WIDTH) - high;
    vf_exps(weights, count);
    EACH_CHAIN(j, count) vf_store(scores + j * WIDTH, weights[j]), sum += weights[j];
    return sum;
}

/* Turns one vector's scores for `count` keys into weights, and returns what the earlier sums are to be multiplied by.
   `distance` is from each query to the first of those keys. */
static vf weigh(float *scores, size_t count, vf distance, const kerf_self_attention *a, vf *highest, vf *total) {
    const bool sees_all = a->behind == a->length && a->ahead == a->length;
    vf high = *highest;
    for (size_t i = 0; i < count; i++, distance += 1) {
        vf score = vf_load(scores + i * WIDTH);
        if (!sees_all) {
            score =
                vf_select((distance <= (float)a->ahead) & (distance >= -(float)a->behind), score, vf_splat(-INFINITY));
            vf_store(scores + i * WIDTH, score);
        }
        high = vf_max(score, high);
    }
    const vf keep = vf_exp(*highest - high);
    vf sum = *total * keep;
    size_t i = 0;
    for (; i + CHAINS_AT_ONCE <= count; i += CHAINS_AT_ONCE)
        sum = add_weights(sum, scores + i * WIDTH, high, CHAINS_AT_ONCE);
    for (; i < count; i++) sum = add_weights(sum, scores + i * WIDTH, high, 1);
    *highest = high, *total = sum;
    return keep;
}

INLINE void prefetch_floats(const float *x, size_t count) {
    for (size_t i = 0; i < count; i += KERF_LINE / sizeof *x) __builtin_prefetch(x + i);
}

static void attend_tile(const kerf_self_attention *a, size_t first, size_t count) {
    const size_t dims = a->head_dim, room = kerf_round_up(dims, LINES) * WIDTH, vectors = kerf_div_up(count, LANES);
    float *queries = a->scratch, *sums = queries + room, *scores = sums + room;
    /* Other threads had these rows last, and they lie too far apart for the processor's own prefetcher. */
    for (size_t q = first; q < first + count; q++)
        prefetch_floats(a->q + q * a->q_stride, dims), prefetch_floats(a->y + q * a->y_stride, dims);
    memset(queries, 0, 2 * room * sizeof *queries);
    for (size_t q = 0; q < count; q++)
        for (size_t d = 0; d < dims; d++) queries[d * WIDTH + q] = a->q[(first + q) * a->q_stride + d];
    for (float *at = queries; at < queries + dims * WIDTH; at += LANES)
        vf_store(at, vf_floored(vf_load(at) * a->scale));

    vf highest[VECTORS], totals[VECTORS] = {0}, keep[VECTORS] = {0};
    for (size_t v = 0; v < VECTORS; v++) highest[v] = vf_splat(-FLT_MAX);
    const size_t end = KERF_MIN(first + count + a->ahead, a->length);
    for (size_t key = first - KERF_MIN(first, a->behind), keys = 0; key < end; key += keys) {
        keys = KERF_MIN(KERF_SELF_SEGMENT - key % KERF_SELF_SEGMENT, end - key);
        multiply((product){scores, a->k + key * a->k_stride, queries, keys, dims, a->k_stride, 1, NULL}, vectors);
        for (size_t v = 0; v < vectors; v++) {
            const vf distance = (float)key - (float)(first + v * LANES) - vf_lane_indices();
            keep[v] = weigh(scores + v * LANES, keys, distance, a, &highest[v], &totals[v]);
        }
        multiply((product){sums, a->v + key * a->v_stride, scores, dims, keys, 1, a->v_stride, keep}, vectors);
    }

    for (size_t v = 0; v < vectors; v++) {
        const vf inverse = 1 / totals[v];
        for (float *at = sums + v * LANES; at < sums + dims * WIDTH; at += WIDTH)
            vf_store(at, vf_floored(vf_load(at) * inverse));
    }
    for (size_t q = 0; q < count; q++)
        for (size_t d = 0; d < dims; d++) a->y[(first + q) * a->y_stride + d] = sums[d * WIDTH + q];
}

static void attend(const kerf_self_attention *a) {
    for (size_t done = 0; done < a->count; done += WIDTH)
        attend_tile(a, a->first + done, KERF_MIN(WIDTH, a->count - done));
}

const kerf_self_attention_kernels KERF_EXPORT(self_attention) = {KERF_REVISION, attend};
