#include "base/float16.h"
#include "cpu/harness.h"

typedef enum {
    ADD,
    SCALE,
    SILU_MUL,
    GELU,
    MUL,
    GAIN,
    ONE_GAIN,
    SILU,
    GELU_MUL,
    SIGMOID_MUL,
    ONE_SIGMOID_MUL,
    SOFTCAP,
    WIDE_SOFTCAP,
    RELU2,
    CLAMPED_SWIGLU,
    MINUS,
    CLAMP,
    RMS_NORM,
    LAYER_NORM,
    ROPE,
    OP_COUNT
} row_op;

typedef struct {
    const float *a, *b, *c;
    size_t n;
} inputs;

static const float eps = 1e-5F;

static size_t pairs_of(const inputs *in) { return in->n * 3 / 8; }

static void run(float *y, const kerf_row_kernels *k, row_op op, const inputs *in) {
    static const struct {
        kerf_op op;
        float scale;
        kerf_broadcast broadcast;
    } elementwise[] = {
        [ADD] = {.op = KERF_OP_ADD},
        [SCALE] = {KERF_OP_SCALE, .scale = 0.3F},
        [SILU_MUL] = {.op = KERF_OP_SILU_MUL},
        [GELU] = {.op = KERF_OP_GELU},
        [MUL] = {.op = KERF_OP_MUL},
        [GAIN] = {.op = KERF_OP_GAIN},
        [ONE_GAIN] = {KERF_OP_GAIN, .broadcast = KERF_BROADCAST_B},
        [SILU] = {.op = KERF_OP_SILU},
        [GELU_MUL] = {.op = KERF_OP_GELU_MUL},
        [SIGMOID_MUL] = {.op = KERF_OP_SIGMOID_MUL},
        [ONE_SIGMOID_MUL] = {KERF_OP_SIGMOID_MUL, .broadcast = KERF_BROADCAST_A},
        [SOFTCAP] = {KERF_OP_SOFTCAP, .scale = 3},
        [WIDE_SOFTCAP] = {KERF_OP_SOFTCAP, .scale = 500},
        [RELU2] = {.op = KERF_OP_RELU2},
        [CLAMPED_SWIGLU] = {KERF_OP_CLAMPED_SWIGLU, .scale = 0.5F},
        [MINUS] = {.op = KERF_OP_MINUS},
        [CLAMP] = {KERF_OP_CLAMP, 0.5F, KERF_BROADCAST_B},
    };
    if (op < RMS_NORM)
        k->elementwise[elementwise[op].op](y, in->a, in->b, elementwise[op].scale, elementwise[op].broadcast, in->n);
    if (op == RMS_NORM) k->rms_norm(y, in->a, in->b, in->n, eps);
    if (op == LAYER_NORM) k->layer_norm(y, in->a, in->b, in->c, in->n, eps);
    if (op == ROPE) k->rope(y, in->a, in->b, pairs_of(in), in->n);
}

static double mean_power(const inputs *in, double centre, int power) {
    double sum = 0;
    for (size_t i = 0; i < in->n; i++) sum += pow(in->a[i] - centre, power);
    return sum / (double)in->n;
}

static double exact(row_op op, const inputs *in, size_t i) {
    const double a = in->a[i], b = in->b[i];
    const size_t pairs = pairs_of(in);
    switch (op) {
    case ADD: return a + b;
    case SCALE: return a * 0.3;
    case SILU_MUL: return a / (1 + exp(-a)) * b;
    case GELU: return a / 2 * (1 + tanh(sqrt(2 / M_PI) * (a + 0.044715 * a * a * a)));
    case MUL:
    case GAIN: return a * b;
    case ONE_GAIN: return a * in->b[0];
    case SILU: return a / (1 + exp(-a));
    case GELU_MUL: return exact(GELU, in, i) * b;
    case SIGMOID_MUL: return b / (1 + exp(-a));
    case ONE_SIGMOID_MUL: return b / (1 + exp(-(double)in->a[0]));
    case SOFTCAP: return 3 * tanh(a / 3);
    case WIDE_SOFTCAP: return 500 * tanh(a / 500);
    case RELU2: return a > 0 ? in->a[i] * in->a[i] : 0;
    case CLAMPED_SWIGLU: return fmin(a, 0.5) / (1 + exp(-1.702 * fmin(a, 0.5))) * (fmax(fmin(b, 0.5), -0.5) + 1);
    case MINUS: return a - b;
    case CLAMP: return fmax(fmin(a, 0.5), in->b[0]);
    case RMS_NORM: return a / sqrt(mean_power(in, 0, 2) + eps) * b;
    case LAYER_NORM:
        return (a - mean_power(in, 0, 1)) / sqrt(mean_power(in, mean_power(in, 0, 1), 2) + eps) * b + in->c[i];
    default:
        if (i < pairs) return a * b - (double)in->a[pairs + i] * in->b[pairs + i];
        return i < 2 * pairs ? a * in->b[i - pairs] + in->a[i - pairs] * b : a;
    }
}

static void check_ops(size_t n, float size, uint64_t seed) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = kernels_for(kernels, "rowwise", KERF_F32, 1),
                 bytes = (kerf_round_up(n, KERF_Q8_BLOCK) + KERF_Q8_BLOCK) * sizeof(float);
    float *a = random_floats(n, size, &seed), *b = random_floats(n, 1, &seed), *c = random_floats(n, 1, &seed);
    const inputs in = {a, b, c, n};
    for (row_op op = 0; op < OP_COUNT; op++) {
        float *expected = filled(bytes, POISON);
        run(expected, kernels[0].rows, op, &in);
        for (size_t i = 0; i < n; i++) assert_near(expected[i], exact(op, &in, i), 1e-6 * (1 + size));
        for (size_t k = 1; k < count; k++) {
            float *actual = filled(bytes, POISON);
            const size_t touched = op >= RMS_NORM ? n : kerf_round_up(n, KERF_Q8_BLOCK);
            run(actual, kernels[k].rows, op, &in);
            require(memcmp(actual, expected, n * sizeof(float)) == 0 &&
                        is_poison(actual + touched, bytes - touched * sizeof(float)),
                    "%s differs in op %d at width %zu", kernels[k].sibling.pick.kernel_source, op, n);
            free(actual);
        }
        free(expected);
    }
    free(a), free(b), free(c);
}

TEST(every_op_is_near_the_exact_result_and_equal_on_every_instruction_set) {
    static const size_t widths[] = {2, 7, 8, 15, 16, 17, 37, 64, 200};
    for (size_t w = 0; w < KERF_COUNT(widths); w++) {
        check_ops(widths[w], 4, w);
        check_ops(widths[w], 150, w); /* past both ends of exp */
    }
}

TEST(every_elementwise_op_of_the_table_has_a_kernel) {
    for (kerf_op op = 0; op < KERF_OP_COUNT; op++)
        require(kerf_op_is(op, KERF_CLASS_ELEMENTWISE) == (kerf_cpu_widest_rows(0)->elementwise[op] != NULL), "'%s'",
                kerf_ops[op].name);
}

TEST(conversions_are_equal_on_every_instruction_set) {
    static const kerf_format formats[] = {KERF_FORMAT_F32, KERF_FORMAT_BF16, KERF_FORMAT_Q8};
    static const float sizes[] = {1, 0, 0x1p-38F, 0x1p-40F, 0x1p-140F, 0x1p127F};
    enum { WIDTH = 170, BYTES = 7 * sizeof(kerf_bf16_block) };
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = kernels_for(kernels, "quantize", KERF_F32, 1);
    if (count == 1) skip();
    for (uint64_t trial = 0; trial < KERF_COUNT(formats) * KERF_COUNT(sizes); trial++) {
        uint64_t seed = trial;
        float *x = random_floats(WIDTH, sizes[trial / KERF_COUNT(formats)], &seed);
        uint8_t *outputs = filled(count * BYTES, POISON);
        for (size_t k = 0; k < count; k++) {
            kernels[k].rows->convert[formats[trial % KERF_COUNT(formats)]](outputs + k * BYTES, x, WIDTH);
            assert_memory_equal(outputs + k * BYTES, outputs, BYTES);
        }
        free(x), free(outputs);
    }
}

TEST(quantizing_rounds_ties_to_even_and_keeps_the_sums) {
    const float x[KERF_Q8_BLOCK] = {127, 0.5F, 1.5F, -2.5F, [16] = -126.5F};
    const kerf_q8 expected = {{127, 0, 2, -2, [16] = -126}, 1, 1, -8, {127, -126}};
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    for (size_t k = kernels_for(kernels, "quantize", KERF_F32, 1); k-- > 0;) {
        kerf_q8 q8_block;
        kernels[k].rows->convert[KERF_FORMAT_Q8](&q8_block, x, KERF_Q8_BLOCK);
        assert_memory_equal(&q8_block, &expected, sizeof q8_block);
    }
}

TEST(a_value_that_is_not_finite_is_never_hidden) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = kernels_for(kernels, "quantize", KERF_F32, 1);
    for (size_t k = 0; k < count; k++)
        for (size_t at = 0; at < KERF_Q8_BLOCK; at++) {
            float x[KERF_Q8_BLOCK] = {1, -2, 3}, y[KERF_Q8_BLOCK];
            x[at] = at % 2 ? NAN : -INFINITY;
            kerf_q8 q8_block;
            kernels[k].rows->convert[KERF_FORMAT_Q8](&q8_block, x, KERF_Q8_BLOCK);
            assert_true(isnan(q8_block.scale));
            kerf_bf16_block rounded;
            kernels[k].rows->convert[KERF_FORMAT_BF16](&rounded, x, KERF_Q8_BLOCK);
            assert_false(isfinite(rounded.wide[at]) || isfinite(kerf_bf16_to_f32(rounded.narrow[at])));
            kernels[k].rows->elementwise[KERF_OP_GELU](y, x, x, 0, KERF_BROADCAST_NONE, KERF_Q8_BLOCK);
            assert_false(isfinite(y[at]));
            kernels[k].rows->elementwise[KERF_OP_SOFTCAP](y, x, x, 30, KERF_BROADCAST_NONE, KERF_Q8_BLOCK);
            assert_false(isfinite(y[at]));
            kernels[k].rows->elementwise[KERF_OP_SIGMOID_MUL](y, x, (const float[KERF_Q8_BLOCK]){0}, 0,
                                                              KERF_BROADCAST_NONE, KERF_Q8_BLOCK);
            assert_false(isfinite(y[at]));
        }
}

TEST(an_f16_cache_rounds_what_fits_and_stores_nan_for_the_rest) {
    const float x[] = {65519.996F, -65519.996F, 65520, -65520, INFINITY, NAN};
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    for (size_t k = kernels_for(kernels, "cache_write", KERF_F16, 1); k-- > 0;) {
        uint16_t *part = filled(kerf_kv_part_bytes(KERF_F16, KERF_COUNT(x)), 0);
        kernels[k].rows->cache_write((uint8_t *)part, KERF_F16, false, 0, x, KERF_COUNT(x));
        assert_true(part[0] == 0x7bff && part[1] == 0xfbff);
        for (size_t i = 2; i < KERF_COUNT(x); i++) assert_true(isnan(kerf_f16_to_f32(part[i])));
        free(part);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_is_near_the_exact_result_and_equal_on_every_instruction_set),
        cmocka_unit_test(every_elementwise_op_of_the_table_has_a_kernel),
        cmocka_unit_test(conversions_are_equal_on_every_instruction_set),
        cmocka_unit_test(quantizing_rounds_ties_to_even_and_keeps_the_sums),
        cmocka_unit_test(a_value_that_is_not_finite_is_never_hidden),
        cmocka_unit_test(an_f16_cache_rounds_what_fits_and_stores_nan_for_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
