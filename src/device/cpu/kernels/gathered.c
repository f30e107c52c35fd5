/* Attention on a gathered cache. Scores and weighted values are both sums of lines times single floats. */
#include "device/cpu/kernels/gathered.h"

#include "device/cpu/kernels/narrow_cache.h"

enum { TILE_LINES = LANES == 16 ? 8 : 4, MOST_VECTORS = 3 };

INLINE vf widened(const uint8_t *stored, kerf_dtype type, size_t i) {
    if (type == KERF_F16) return vf_load_f16(stored + i * sizeof(uint16_t));
    if (type == KERF_BF16) return (vf)((vu)vi_load_u16(stored + i * sizeof(uint16_t)) << 16);
    if (type == KERF_FP8) return load_fp8(stored + i);
    uint16_t scale = 0;
    const uint8_t *block = stored + i / KERF_Q8_BLOCK * (sizeof scale + KERF_Q8_BLOCK);
    memcpy(&scale, block, sizeof scale);
    return vf_from(vi_load_i8(block + sizeof scale + i % KERF_Q8_BLOCK)) * kerf_f16_to_f32(scale);
}

INLINE void widen_as(float *out, const uint8_t *stored, kerf_dtype type, size_t n) {
    for (size_t i = 0; i < n; i += KERF_Q8_BLOCK) {
        UNROLL for (size_t j = 0; j < KERF_Q8_BLOCK; j += LANES) vf_store(out + i + j, widened(stored, type, i + j));
    }
}

static void widen(float *out, const uint8_t *stored, kerf_dtype type, size_t n) {
    switch (type) {
    case KERF_F16: widen_as(out, stored, KERF_F16, n); break;
    case KERF_BF16: widen_as(out, stored, KERF_BF16, n); break;
    case KERF_Q8_0: widen_as(out, stored, KERF_Q8_0, n); break;
    case KERF_FP8: widen_as(out, stored, KERF_FP8, n); break;
    default: kerf_dtype_decode(out, type, stored, n);
    }
}

/* out[i] = out[i] * old + the sum over k of factors[i * across + k * along] * in[k], for the lines i and k. */
typedef struct {
    float *out;
    const float *in, *factors;
    const float *old; /* one line; or NULL to start from zero */
    size_t out_lines, in_lines, across, along;
} product;

INLINE void multiply_tile(const product *p, size_t line, size_t lane, size_t vectors) {
    float *out = p->out + line * KERF_HEAD_LANES + lane;
    vf sums[TILE_LINES][MOST_VECTORS];
    UNROLL for (size_t t = 0; t < TILE_LINES * vectors; t++) {
        const size_t i = t / vectors, v = t % vectors;
        sums[i][v] =
            p->old ? vf_load(out + i * KERF_HEAD_LANES + v * LANES) * vf_load(p->old + lane + v * LANES) : vf_splat(0);
    }
    const float *factors = p->factors + line * p->across, *in = p->in + lane;
    const size_t across = p->across, along = p->along;
    for (size_t k = p->in_lines; k > 0; k--, factors += along, in += KERF_HEAD_LANES) {
        UNROLL for (size_t t = 0; t < TILE_LINES * vectors; t++) {
            const size_t i = t / vectors, v = t % vectors;
            sums[i][v] = vf_fma(vf_splat(factors[i * across]), vf_load(in + v * LANES), sums[i][v]);
        }
    }
    UNROLL for (size_t t = 0; t < TILE_LINES * vectors; t++)
        vf_store(out + t / vectors * KERF_HEAD_LANES + t % vectors * LANES, vf_floored(sums[t / vectors][t % vectors]));
}

static void multiply(const product *p, size_t heads) {
    for (size_t lane = 0, vectors = 0; lane < heads; lane += vectors * LANES) {
        const size_t left = kerf_div_up(heads - lane, LANES);
        vectors = left == MOST_VECTORS ? left : KERF_MIN(left, 2);
        for (size_t line = 0; line < p->out_lines; line += TILE_LINES) {
            if (vectors == 1) multiply_tile(p, line, lane, 1);
            if (vectors == 2) multiply_tile(p, line, lane, 2);
            if (vectors == MOST_VECTORS && MOST_VECTORS * LANES <= KERF_HEAD_LANES)
                multiply_tile(p, line, lane, MOST_VECTORS);
        }
    }
}

static void score(const kerf_gathered *g) {
    multiply(&(product){g->scores, g->queries, g->keys, NULL, g->count, g->key_dim, g->stride, 1}, g->heads);
}

static void fold(float *partial, const kerf_gathered *g, bool is_first) {
    float *highs = partial + (g->value_dim + KERF_HIGHEST_LINE) * KERF_HEAD_LANES;
    float *totals = partial + (g->value_dim + KERF_TOTAL_LINE) * KERF_HEAD_LANES;
    float old[KERF_HEAD_LANES];
    for (size_t lane = 0; lane < g->heads; lane += LANES) {
        float *scores = g->scores + lane;
        const vf before = is_first ? vf_splat(-INFINITY) : vf_load(highs + lane);
        vf highest = before;
        for (size_t i = 0; i < g->count; i++) highest = vf_max(vf_load(scores + i * KERF_HEAD_LANES), highest);
        const vf kept = vf_exp(before - highest);
        vf total = is_first ? vf_splat(0) : vf_load(totals + lane) * kept;
        for (size_t i = 0; i < g->count; i++) {
            const vf weight = vf_exp(vf_load(scores + i * KERF_HEAD_LANES) - highest);
            vf_store(scores + i * KERF_HEAD_LANES, weight);
            total += weight;
        }
        vf_store(highs + lane, highest), vf_store(totals + lane, total), vf_store(old + lane, kept);
    }
    multiply(&(product){partial, g->scores, g->values, is_first ? NULL : old, g->value_dim, g->count, 1, g->stride},
             g->heads);
}

static void join(float *joined, const float *partial, const kerf_gathered *g) {
    for (size_t lane = 0; lane < g->heads; lane += LANES) {
        const size_t high = (g->value_dim + KERF_HIGHEST_LINE) * KERF_HEAD_LANES + lane;
        const vf highest = vf_max(vf_load(partial + high), vf_load(joined + high));
        const vf old = vf_exp(vf_load(joined + high) - highest), new = vf_exp(vf_load(partial + high) - highest);
        for (size_t at = lane; at < kerf_gathered_floats(g->value_dim); at += KERF_HEAD_LANES)
            vf_store(joined + at,
                     at == high ? highest : vf_floored(vf_fma(vf_load(partial + at), new, vf_load(joined + at) * old)));
    }
}

const kerf_gathered_kernels KERF_EXPORT(gathered) = {KERF_REVISION, widen, score, fold, join};
