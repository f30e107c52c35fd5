/* The ops along one row. */
#include "device/cpu/kernels/narrow_cache.h"

/* (1 + tanh(u)) / 2 is the sigmoid of 2u, which this gives. */
INLINE vf gelu_logit(vf x) { return vf_fma(x * x, x * 0.044715F, x) * 1.5957691216F; }

/* The normal distribution's tail is Abramowitz and Stegun's formula 26.2.17, whose error is below 7.5e-8. This takes
   each exp(-x * x / 2) to the tail. */
INLINE void normal_tails(vf *e, const vf *x, size_t count) {
    static const float terms[] = {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F};
    vf t[CHAINS_AT_ONCE], sums[CHAINS_AT_ONCE];
    EACH_CHAIN(j, count) sums[j] = t[j] = 1 / vf_fma(vf_abs(x[j]), vf_splat(0.2316419F), vf_splat(1));
    vf_polynomials(sums, count, terms, KERF_COUNT(terms));
    EACH_CHAIN(j, count) e[j] *= sums[j] * t[j] * 0.3989422804F;
}

/* NaN in place of an infinity, which a function that levels off would hide. */
INLINE vf finite_or_nan(vf x) { return vf_select(vf_abs(x) < INFINITY, x, vf_splat(NAN)); }

/* `e` is exp(2u). Near zero the quotient would cancel, so the series takes over. */
INLINE vf tanh_of(vf u, vf e) {
    static const float terms[] = {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    vf series = u * u;
    vf_polynomials(&series, 1, terms, KERF_COUNT(terms));
    return vf_select(vf_abs(u) < 0.25F, u * series, (e - 1) / (e + 1));
}

INLINE vf relu2_of(vf x) {
    const vf positive = vf_max(vf_splat(0), finite_or_nan(x));
    return positive * positive;
}

INLINE vf at_most(vf x, float limit) { return vf_min(vf_splat(limit), finite_or_nan(x)); }

/* Each elementwise op, as an expression of the vectors `a` and `b` and the float `scale`. Results are floored, and so
   is an operand that may be a weight. `e` is the exponential of the expression before, or in exact GELU the tail that
   follows from that. The compiler drops an `e` that is not used. */
#define ELEMENTWISE_OPS(X)                                                                 \
    X(ADD, a, a + b)                                                                       \
    X(MUL, a, (a * b))                                                                     \
    X(GAIN, a, (a * vf_floored(b)))                                                        \
    X(MINUS, a, a - vf_floored(b))                                                         \
    X(CLAMP, a, vf_max(vf_floored(b), at_most(a, kerf_floored(scale))))                    \
    X(SCALE, a, (a * vf_floored(vf_splat(scale))))                                         \
    X(SOFTCAP, finite_or_nan(a) / scale * 2, tanh_of(finite_or_nan(a) / scale, e) * scale) \
    X(SILU, -a, a / (1 + e))                                                               \
    X(SILU_MUL, -a, a / (1 + e) * b)                                                       \
    X(GELU, -gelu_logit(a), a / (1 + e))                                                   \
    X(GELU_MUL, -gelu_logit(a), a / (1 + e) * b)                                           \
    X(RELU2, a, relu2_of(a))                                                               \
    X(CLAMPED_SWIGLU, -(at_most(a, scale) * 1.702F),                                       \
      at_most(a, scale) / (1 + e) * (vf_max(vf_splat(-scale), at_most(b, scale)) + 1))     \
    X(GELU_ERF, (a * a * -0.5F), (a * vf_select(a < 0, e, 1 - e)))                         \
    X(GELU_ERF_MUL, (a * a * -0.5F), (a * vf_select(a < 0, e, 1 - e) * b))                 \
    X(SIGMOID_MUL, -finite_or_nan(a), b / (1 + e))

INLINE vf operand_at(const float *x, size_t i, bool is_one) { return is_one ? vf_splat(*x) : vf_load(x + i); }

#define ELEMENTWISE_KERNEL(op, exponent, expression)                                                                  \
    INLINE vf exponent_##op(vf a, float scale) { return (void)scale, exponent; }                                      \
    INLINE vf result_##op(vf a, vf b, vf e, float scale) {                                                            \
        return (void)a, (void)b, (void)e, (void)scale, expression;                                                    \
    }                                                                                                                 \
    INLINE void vectors_##op(float *y, const float *a, const float *b, float scale, kerf_broadcast broadcast,         \
                             size_t i, size_t count) {                                                                \
        vf x[CHAINS_AT_ONCE], e[CHAINS_AT_ONCE];                                                                      \
        EACH_CHAIN(j, count) x[j] = operand_at(a, i + j * LANES, broadcast == KERF_BROADCAST_A);                      \
        EACH_CHAIN(j, count) e[j] = exponent_##op(x[j], scale);                                                       \
        vf_exps(e, count);                                                                                            \
        if (KERF_OP_##op == KERF_OP_GELU_ERF || KERF_OP_##op == KERF_OP_GELU_ERF_MUL) normal_tails(e, x, count);      \
        EACH_CHAIN(j, count) {                                                                                        \
            const vf other = operand_at(b, i + j * LANES, broadcast == KERF_BROADCAST_B);                             \
            vf_store(y + i + j * LANES, vf_floored(result_##op(x[j], other, e[j], scale)));                           \
        }                                                                                                             \
    }                                                                                                                 \
    static void row_##op(float *y, const float *a, const float *b, float scale, kerf_broadcast broadcast, size_t n) { \
        const size_t run = (size_t)CHAINS_AT_ONCE * LANES;                                                            \
        size_t i = 0;                                                                                                 \
        for (; broadcast == KERF_BROADCAST_NONE && i + run <= n; i += run)                                            \
            vectors_##op(y, a, b, scale, KERF_BROADCAST_NONE, i, CHAINS_AT_ONCE);                                     \
        for (; i < n; i += LANES) vectors_##op(y, a, b, scale, broadcast, i, 1);                                      \
    }
#define ELEMENTWISE_ENTRY(op, ...) [KERF_OP_##op] = row_##op,

ELEMENTWISE_OPS(ELEMENTWISE_KERNEL)

/* The mean of x - centre, or of its square. */
INLINE float mean_of(const float *x, size_t n, float centre, bool squared) {
    vf stripes[STRIPE_VECTORS] = {0};
    size_t i = 0;
    for (; i + STRIPES <= n; i += STRIPES) {
        UNROLL for (size_t s = 0; s < STRIPE_VECTORS; s++) {
            const vf v = vf_load(x + i + s * LANES) - centre;
            stripes[s] = squared ? vf_fma(v, v, stripes[s]) : stripes[s] + v;
        }
    }
    if (i < n) {
        float sums[STRIPES];
        memcpy(sums, stripes, sizeof sums);
        for (float *sum = sums; i < n; i++, sum++) {
            const float v = x[i] - centre;
            *sum = squared ? fmaf(v, v, *sum) : *sum + v;
        }
        memcpy(stripes, sums, sizeof sums);
    }
    return join_stripes(stripes) / (float)n;
}

static void rms_norm(float *y, const float *x, const float *gain, size_t n, float eps) {
    const float inverse = 1 / sqrtf(mean_of(x, n, 0, true) + eps);
    for (size_t i = 0; i < n; i += LANES)
        store_some(y + i, vf_floored(load_some(x + i, n - i) * inverse * vf_load(gain + i)), n - i);
}

static void layer_norm(float *y, const float *x, const float *gain, const float *bias, size_t n, float eps) {
    const float mean = kerf_floored(mean_of(x, n, 0, false)), inverse = 1 / sqrtf(mean_of(x, n, mean, true) + eps);
    for (size_t i = 0; i < n; i += LANES) {
        const vf normal = (load_some(x + i, n - i) - mean) * inverse;
        store_some(y + i, vf_floored(vf_fma(normal, vf_load(gain + i), vf_floored(vf_load(bias + i)))), n - i);
    }
}

static void rope(float *y, const float *x, const float *angles, size_t pairs, size_t n) {
    for (size_t i = 0; i < pairs; i += LANES) {
        const size_t left = pairs - i;
        const vf a = load_some(x + i, left), b = load_some(x + pairs + i, left);
        const vf cosine = load_some(angles + i, left), sine = load_some(angles + pairs + i, left);
        store_some(y + i, vf_floored(a * cosine - b * sine), left);
        store_some(y + pairs + i, vf_floored(b * cosine + a * sine), left);
    }
    if (2 * pairs < n) memcpy(y + 2 * pairs, x + 2 * pairs, (n - 2 * pairs) * sizeof *x);
}

/* One Q8 block of a row, in `padded` if it needs zeros after the row's end. */
INLINE const float *q8_block_at(const float *x, size_t left, float padded[KERF_Q8_BLOCK]) {
    if (left >= KERF_Q8_BLOCK) return x;
    memset(padded, 0, KERF_Q8_BLOCK * sizeof *x);
    return memcpy(padded, x, left * sizeof *x);
}

static void to_f32(void *y, const float *x, size_t n) {
    for (size_t i = 0; i < n; i += KERF_Q8_BLOCK) {
        float padded[KERF_Q8_BLOCK];
        const float *q8_block = q8_block_at(x + i, n - i, padded);
        UNROLL for (size_t j = 0; j < KERF_Q8_BLOCK; j += LANES)
            vf_store((float *)y + i + j, vf_floored(vf_load(q8_block + j)));
    }
}

static void to_bf16(void *y, const float *x, size_t n) {
    kerf_bf16_block *out = y;
    for (size_t i = 0; i < n; i += KERF_Q8_BLOCK, out++) {
        float padded[KERF_Q8_BLOCK];
        const float *q8_block = q8_block_at(x + i, n - i, padded);
        UNROLL for (size_t j = 0; j < KERF_Q8_BLOCK; j += LANES) {
            const vf v = vf_round_bf16(vf_floored(vf_load(q8_block + j)));
            vf_store(out->wide + j, v);
            vf_store_bf16(out->narrow + j, v);
        }
    }
}

/* Magnitudes are compared as integers, under which NaN is the highest, so that it is not lost. */
INLINE float greatest_magnitude(const float *q8_block) {
    vi highest = {0};
    UNROLL for (size_t i = 0; i < KERF_Q8_BLOCK; i += LANES) highest =
        vi_max(highest, (vi)vf_abs(vf_load(q8_block + i)));
    return kerf_bits_float((uint32_t)vi_highest(highest));
}

/* q = round(x * (127 / max)). A Q8 block that is not finite has codes of zero and a scale of NaN. */
INLINE void quantize_q8_block(kerf_q8 *out, const float *x, float max) {
    if (max < KERF_LEAST || !isfinite(max)) {
        const float scale = isfinite(max) ? 0 : NAN;
        *out = (kerf_q8){.scale = scale, .scaled_sum = scale};
        return;
    }
    const float factor = 127 / max, scale = max / 127;
    vu sums = {0}; /* the first half's, plus 2^16 times the second's */
    UNROLL for (size_t i = 0; i < KERF_Q8_BLOCK; i += LANES) {
        const vi q = vi_nearest(vf_load(x + i) * factor);
        vi_store_i8(out->q + i, q);
        sums += (vu)q << i / 16 * 16;
    }
    const int32_t both = vi_total((vi)sums);
    const int16_t first = (int16_t)both, second = (int16_t)((both - first) / 65536);
    out->scale = scale;
    out->scaled_sum = scale * (float)(first + second);
    out->minus_8_sum = -8 * (first + second);
    out->half_sums[0] = first, out->half_sums[1] = second;
}

/* A few Q8 blocks' maxima come first, so that no Q8 block waits for its own division. */
static void to_q8(void *y, const float *x, size_t n) {
    enum { AT_ONCE = 4 };
    kerf_q8 *out = y;
    size_t i = 0;
    for (; i + (size_t)AT_ONCE * KERF_Q8_BLOCK <= n; i += (size_t)AT_ONCE * KERF_Q8_BLOCK) {
        float maxima[AT_ONCE];
        UNROLL for (size_t s = 0; s < AT_ONCE; s++) maxima[s] = greatest_magnitude(x + i + s * KERF_Q8_BLOCK);
        UNROLL for (size_t s = 0; s < AT_ONCE; s++) quantize_q8_block(out++, x + i + s * KERF_Q8_BLOCK, maxima[s]);
    }
    for (; i < n; i += KERF_Q8_BLOCK) {
        float padded[KERF_Q8_BLOCK];
        const float *q8_block = q8_block_at(x + i, n - i, padded);
        quantize_q8_block(out++, q8_block, greatest_magnitude(q8_block));
    }
}

/* The value of the greatest magnitude gets the code -8, and of two such the negative one. NaN reaches the scale. */
static void write_nibbles(uint8_t *square, bool is_key, size_t slot, const float *given) {
    enum { BYTES = KERF_SQUARE / 2 };
    float x[KERF_SQUARE];
    for (size_t i = 0; i < KERF_SQUARE; i++) x[i] = kerf_floored(given[i]) * (is_key ? 1.0F / KERF_SQUARE : 1);
    if (is_key) mix_square(x);
    float most = greatest_magnitude(x);
    bool is_negative = false;
    for (size_t i = 0; i < KERF_SQUARE; i++) is_negative |= x[i] == -most;
    const bool has_codes = most >= KERF_LEAST && isfinite(most);
    if (is_negative) most = -most;
    int8_t codes[KERF_SQUARE] = {0};
    for (size_t i = 0; has_codes && i < KERF_SQUARE; i += LANES)
        vi_store_i8(codes + i, vi_nearest(vf_min(vf_load(x + i) * (-8 / most), vf_splat(7))));
    for (size_t i = 0; i < BYTES; i++) {
        const uint8_t low = (uint8_t)codes[is_key ? 2 * i : i], high = (uint8_t)codes[is_key ? 2 * i + 1 : BYTES + i];
        square[is_key ? i * KERF_SQUARE + slot : slot * BYTES + i] = (uint8_t)((low & 15) | high << 4);
    }
    ((uint16_t *)(square + (size_t)KERF_SQUARE * BYTES))[slot] =
        kerf_f32_to_f16(fitting_or_nan(vf_splat(most / -8), KERF_F16)[0]);
}

INLINE void write_squares(uint8_t *square, kerf_dtype type, bool is_key, size_t slot, const float *x, size_t n) {
    const size_t line_bytes = kerf_kv_line_bytes(type), size = line_bytes / KERF_SQUARE;
    for (size_t i = 0; i < n; i += KERF_SQUARE, square += kerf_kv_square_bytes(type)) {
        float padded[KERF_SQUARE];
        const float *q8_block = q8_block_at(x + i, n - i, padded);
        if (type == KERF_Q4_0) {
            write_nibbles(square, is_key, slot, q8_block);
            continue;
        }
        _Alignas(KERF_LINE) uint8_t line[KERF_SQUARE * sizeof(float)];
        for (size_t j = 0; type == KERF_FP8 && j < KERF_SQUARE; j++) line[j] = kerf_f32_to_e4m3_or_nan(q8_block[j]);
        if (type == KERF_Q8_0) {
            kerf_q8 codes;
            quantize_q8_block(&codes, q8_block, greatest_magnitude(q8_block));
            memcpy(line, codes.q, sizeof codes.q);
            ((uint16_t *)(square + KERF_SQUARE * line_bytes))[slot] =
                kerf_f32_to_f16(fitting_or_nan(vf_splat(codes.scale), KERF_F16)[0]);
        }
        UNROLL for (size_t j = 0; j < KERF_SQUARE; j += LANES) {
            const vf v = fitting_or_nan(vf_load(q8_block + j), type);
            if (type == KERF_F32) vf_store(line + j * size, vf_floored(v));
            if (type == KERF_F16) vf_store_f16(line + j * size, v);
            if (type == KERF_BF16) vf_store_bf16(line + j * size, vf_round_bf16(vf_floored(v)));
        }
        if (is_key) {
            UNROLL for (size_t j = 0; j < KERF_SQUARE; j++)
                memcpy(square + j * line_bytes + slot * size, line + j * size, size);
        } else {
            memcpy(square + slot * line_bytes, line, line_bytes);
        }
    }
}

static void cache_write(uint8_t *part, kerf_dtype type, bool is_key, uint32_t slot, const float *x, size_t n) {
    if (type == KERF_F32) write_squares(part, KERF_F32, is_key, slot, x, n);
    if (type == KERF_F16) write_squares(part, KERF_F16, is_key, slot, x, n);
    if (type == KERF_BF16) write_squares(part, KERF_BF16, is_key, slot, x, n);
    if (type == KERF_Q8_0) write_squares(part, KERF_Q8_0, is_key, slot, x, n);
    if (type == KERF_FP8) write_squares(part, KERF_FP8, is_key, slot, x, n);
    if (type == KERF_Q4_0) write_squares(part, KERF_Q4_0, is_key, slot, x, n);
}

/* The fastest way found to read memory: several long streams, left to the processor's own prefetcher. */
static uint32_t stream(const uint8_t *data, size_t bytes) {
    const size_t share = bytes / KERF_STREAMS / KERF_LINE * KERF_LINE;
    vi seen = {0};
    for (size_t i = 0; i < share; i += KERF_LINE) {
        UNROLL for (size_t s = 0; s < KERF_STREAMS; s++) {
            UNROLL for (size_t j = 0; j < KERF_LINE; j += sizeof seen) seen |= vi_load(data + s * share + i + j);
        }
    }
    for (int lane = 1; lane < LANES; lane++) seen[0] |= seen[lane];
    return (uint32_t)seen[0];
}

static double spin(size_t rounds, float *result) {
    enum { CHAINS = 12 };
    const vf step = vf_lane_indices() + *result;
    vf sums[CHAINS];
    UNROLL for (int c = 0; c < CHAINS; c++) sums[c] = vf_splat((float)c);
    for (size_t i = 0; i < rounds; i++) {
        UNROLL for (int c = 0; c < CHAINS; c++) sums[c] = vf_fma(step, step, sums[c]);
    }
    UNROLL for (int c = 0; c < CHAINS; c++) *result += sums[c][LANES - 1];
    return 2.0 * LANES * CHAINS * (double)rounds;
}

const kerf_row_kernels KERF_EXPORT(rows) = {
    .revision = KERF_REVISION,
    .elementwise = {ELEMENTWISE_OPS(ELEMENTWISE_ENTRY)},
    .convert = {[KERF_FORMAT_F32] = to_f32, [KERF_FORMAT_BF16] = to_bf16, [KERF_FORMAT_Q8] = to_q8},
    .rms_norm = rms_norm,
    .layer_norm = layer_norm,
    .rope = rope,
    .cache_write = cache_write,
    .stream = stream,
    .spin = spin,
};
