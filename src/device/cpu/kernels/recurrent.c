/* The short convolution, the gated delta rule and the selective scan. */
#include "device/cpu/kernels/recurrent.h"

#include "device/cpu/kernels/simd.h"

enum { VECTORS = KERF_STRIP / LANES };

INLINE void convolve_strip(float *y, const float *const *lines, const float *taps, size_t count, size_t channels,
                           const float *bias, size_t at) {
    vf sums[VECTORS] = {0};
    for (size_t t = 0; t < count; t++) {
        const float *tap = taps + t * channels + at, *x = lines[t] + at;
        UNROLL for (size_t j = 0; j < VECTORS; j++) sums[j] =
            vf_fma(vf_floored(vf_load(tap + j * LANES)), vf_load(x + j * LANES), sums[j]);
    }
    UNROLL for (size_t j = 0; j < VECTORS; j++)
        vf_store(y + at + j * LANES, vf_floored(bias ? sums[j] + vf_load(bias + at + j * LANES) : sums[j]));
}

static void convolve(float *y, const float *const *lines, const float *taps, size_t count, size_t channels,
                     const float *bias, size_t n) {
    size_t c = 0;
    for (; c + KERF_STRIP <= n; c += KERF_STRIP) convolve_strip(y, lines, taps, count, channels, bias, c);
    for (; c < n; c++) {
        float sum = 0;
        for (size_t t = 0; t < count; t++) sum = fmaf(kerf_floored(taps[t * channels + c]), lines[t][c], sum);
        y[c] = kerf_floored(bias ? sum + bias[c] : sum);
    }
}

static void normalize(float *y, const float *x, size_t n, float eps, float divisor) {
    vf stripes[STRIPE_VECTORS] = {0};
    for (size_t i = 0; i < n; i += STRIPES) {
        UNROLL for (size_t s = 0; s < STRIPE_VECTORS; s++) {
            const size_t at = KERF_MIN(i + s * LANES, n);
            const vf v = load_some(x + at, n - at);
            stripes[s] = vf_fma(v, v, stripes[s]);
        }
    }
    const float factor = 1 / (sqrtf(join_stripes(stripes) + eps) * divisor);
    for (size_t i = 0; i < n; i += LANES) vf_store(y + i, vf_floored(load_some(x + i, n - i) * factor));
}

INLINE float exp_of(float x) { return vf_exp(vf_splat(x))[0]; }

/* max(x, 0) + log(1 + e), with e = exp(-|x|). That logarithm is 2 atanh(z), with z = e / (2 + e) at most 1/3. */
static float softplus(float x) {
    const float e = exp_of(-fabsf(x)), z = e / (2 + e);
    float series = 0;
    UNROLL for (int odd = 15; odd > 0; odd -= 2) series = fmaf(series, z * z, 2 / (float)odd);
    return fmaf(series, z, x > 0 ? x : 0);
}

/* Writes whole vectors up to `padded`, with zeros after the first `n` values. */
static void copy_padded(float *y, const float *x, size_t n, size_t padded) {
    for (size_t i = 0; i < padded; i += LANES) {
        const size_t from = KERF_MIN(i, n);
        vf_store(y + i, load_some(x + from, n - from));
    }
}

static void prepare(float *update, const kerf_delta_inputs *in) {
    const kerf_update_layout at = kerf_update_layout_of(in->key_dim, in->value_dim);
    update[KERF_UPDATE_DECAY] = exp_of(kerf_floored(in->rate) * softplus(in->a + in->a_bias));
    update[KERF_UPDATE_STRENGTH] = kerf_floored(1 / (1 + exp_of(-in->b)));
    normalize(update + at.key, in->k, in->key_dim, in->eps, 1);
    normalize(update + at.query, in->q, in->key_dim, in->eps, sqrtf((float)in->key_dim));
    copy_padded(update + at.value, in->v, in->value_dim, at.query - at.value);
}

static void prepare_selective(float *update, const kerf_delta_inputs *in) {
    const kerf_update_layout at = kerf_update_layout_of(in->key_dim, in->value_dim);
    update[KERF_UPDATE_STRENGTH] = kerf_floored(softplus(in->a + in->a_bias));
    update[KERF_UPDATE_DECAY] = exp_of(kerf_floored(in->rate) * update[KERF_UPDATE_STRENGTH]);
    copy_padded(update + at.key, in->k, in->key_dim, in->key_dim);
    copy_padded(update + at.query, in->q, in->key_dim, in->key_dim);
    copy_padded(update + at.value, in->v, in->value_dim, at.query - at.value);
}

/* A value for each of a strip's columns. */
typedef struct {
    vf part[VECTORS];
} columns;

INLINE columns recall(const float *state, const float *key, size_t key_dim) {
    columns sums = {0};
    for (size_t i = 0; i < key_dim; i++, state += KERF_STRIP) {
        UNROLL for (size_t j = 0; j < VECTORS; j++) sums.part[j] =
            vf_fma(vf_load(state + j * LANES), vf_splat(key[i]), sums.part[j]);
    }
    return sums;
}

/* One update of a strip. The same pass sums its output, and what the next update's key recalls. */
typedef struct {
    const float *from, *key, *query, *next_key;
    const float *ahead; /* the strip to prefetch */
    float *to;
    float decay;
} pass;

INLINE columns apply(columns *recalled, pass p, const columns *change, size_t key_dim) {
    columns y = {0}, next = {0};
    for (size_t i = 0; i < key_dim; i++) {
        const size_t row = i * KERF_STRIP;
        __builtin_prefetch(p.ahead + row, 0, 2);
        __builtin_prefetch(p.ahead + row + KERF_STRIP / 2, 0, 2);
        const vf key = vf_splat(p.key[i]), query = vf_splat(p.query[i]), next_key = vf_splat(p.next_key[i]);
        UNROLL for (size_t j = 0; j < VECTORS; j++) {
            const vf s =
                vf_floored(vf_fma(vf_load(p.from + row + j * LANES), vf_splat(p.decay), key * change->part[j]));
            vf_store(p.to + row + j * LANES, s);
            y.part[j] = vf_fma(s, query, y.part[j]);
            next.part[j] = vf_fma(s, next_key, next.part[j]);
        }
    }
    *recalled = next;
    return y;
}

/* A selective scan reads nothing that is recalled, so those sums are compiled away. */
INLINE void scan_strip(const kerf_scan *s, size_t column, bool is_selective) {
    const kerf_update_layout at = kerf_update_layout_of(s->key_dim, s->value_dim);
    const float *first = s->from + column * s->key_dim, *update = s->updates;
    pass p = {.from = first, .to = s->to + column * s->key_dim};
    columns recalled = recall(first, update + at.key, s->key_dim);
    for (size_t t = 0; t < s->count; t++, update += s->update_floats, p.from = p.to) {
        const bool is_last = t + 1 == s->count;
        p.decay = update[KERF_UPDATE_DECAY];
        p.key = update + at.key;
        p.query = s->y ? update + at.query : p.key;
        p.next_key = is_last ? p.key : p.key + s->update_floats;
        p.ahead = is_last ? first + KERF_STRIP * s->key_dim : p.to;
        columns value, change;
        UNROLL for (size_t j = 0; j < VECTORS; j++) {
            value.part[j] = vf_load(update + at.value + column + j * LANES);
            const vf added = is_selective ? value.part[j] : vf_fma(recalled.part[j], vf_splat(-p.decay), value.part[j]);
            change.part[j] = vf_floored(added * update[KERF_UPDATE_STRENGTH]);
        }
        columns y = apply(&recalled, p, &change, s->key_dim);
        UNROLL for (size_t j = 0; j < VECTORS; j++) {
            const size_t c = column + j * LANES;
            if (is_selective) y.part[j] = vf_fma(vf_floored(vf_splat(s->skip)), value.part[j], y.part[j]);
            if (s->y && c < s->value_dim)
                store_some(s->y + t * s->y_floats + c, vf_floored(y.part[j]), s->value_dim - c);
        }
    }
}

static void scan(const kerf_scan *s) {
    for (size_t column = 0; column < s->value_dim; column += KERF_STRIP) {
        if (s->is_selective)
            scan_strip(s, column, true);
        else
            scan_strip(s, column, false);
    }
}

const kerf_recurrent_kernels KERF_EXPORT(recurrent) = {KERF_REVISION, convolve, prepare, scan, prepare_selective};
