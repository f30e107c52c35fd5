/* The recurrent kernels against double precision, and every instruction set against the scalar code. */
#include "cpu/harness.h"

enum { ROWS = 40, MOST_DIM = 128, MOST_TAPS = 5, CHANNELS = 77 };

typedef struct {
    size_t key_dim, value_dim;
    float q[ROWS][MOST_DIM], k[ROWS][MOST_DIM], v[ROWS][MOST_DIM], a[ROWS], b[ROWS];
} head;

static const float rate = -0.2F, a_bias = 0.5F, eps = 1e-6F;

static head *random_head(size_t key_dim, size_t value_dim) {
    static head h;
    uint64_t seed = key_dim;
    h.key_dim = key_dim, h.value_dim = value_dim;
    for (size_t t = 0; t < ROWS; t++) {
        for (size_t i = 0; i < MOST_DIM; i++)
            h.q[t][i] = test_random_float(&seed), h.k[t][i] = 3 * test_random_float(&seed),
            h.v[t][i] = test_random_float(&seed);
        h.a[t] = (t % 8 ? 4.0F : 100.0F) * test_random_float(&seed);
        h.b[t] = (t % 7 ? 4.0F : 100.0F) * test_random_float(&seed);
    }
    return &h;
}

/* One block: the outputs, MOST_DIM apart, and then the last state. */
enum { OUTPUT_FLOATS = ROWS * MOST_DIM, RESULT_BYTES = (OUTPUT_FLOATS + MOST_DIM * MOST_DIM) * sizeof(float) };

static float *run_head(const kerf_recurrent_kernels *kernels, const head *h) {
    const size_t each = kerf_update_layout_of(h->key_dim, h->value_dim).end;
    float *result = filled(RESULT_BYTES, POISON), *state = result + OUTPUT_FLOATS;
    float *updates = filled(ROWS * each * sizeof(float), POISON);
    memset(state, 0, kerf_state_floats(h->key_dim, h->value_dim) * sizeof *state);
    for (size_t t = 0; t < ROWS; t++)
        kernels->prepare(updates + t * each, &(kerf_delta_inputs){h->q[t], h->k[t], h->v[t], h->a[t], h->b[t], rate,
                                                                  a_bias, eps, h->key_dim, h->value_dim});
    kernels->scan(
        &(kerf_scan){state, state, updates, each, ROWS, result, MOST_DIM, h->key_dim, .value_dim = h->value_dim});
    free(updates);
    return result;
}

static double inverse_length(const float *x, size_t n) {
    double sum = eps;
    for (size_t i = 0; i < n; i++) sum += (double)x[i] * x[i];
    return 1 / sqrt(sum);
}

/* The op's definition, for one value column. */
static void check_column(const float *y, const head *h, size_t column) {
    double state[MOST_DIM] = {0};
    for (size_t t = 0; t < ROWS; t++) {
        const double decay = exp(rate * log1p(exp((double)h->a[t] + a_bias))),
                     strength = 1 / (1 + exp(-(double)h->b[t]));
        const double k = inverse_length(h->k[t], h->key_dim), q = inverse_length(h->q[t], h->key_dim);
        double recalled = 0, output = 0;
        for (size_t i = 0; i < h->key_dim; i++) recalled += (state[i] *= decay) * k * h->k[t][i];
        for (size_t i = 0; i < h->key_dim; i++) {
            state[i] += k * h->k[t][i] * strength * (h->v[t][column] - recalled);
            output += state[i] * q * h->q[t][i];
        }
        const double actual = y[t * MOST_DIM + column] * sqrt((double)h->key_dim);
        require(fabs(actual - output) < 2e-6, "row %zu has %g for %g", t, actual, output);
    }
}

/* Returns the scalar kernel's result, once all others have given its bytes. */
static float *run_all(const head *h) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = kernels_for(kernels, "gated_delta", KERF_F32, ROWS);
    float *expected = run_head(kernels[0].recurrent, h);
    for (size_t i = 1; i < count; i++) {
        float *actual = run_head(kernels[i].recurrent, h);
        require(memcmp((void *)actual, (void *)expected, RESULT_BYTES) == 0, "%s differs",
                kernels[i].sibling.pick.kernel_source);
        free(actual);
    }
    return expected;
}

TEST(the_scan_follows_the_gated_delta_rule) {
    static const size_t dims[][2] = {{1, 1}, {7, 31}, {17, 33}, {32, 100}, {128, 128}};
    for (size_t d = 0; d < KERF_COUNT(dims); d++) {
        const head *h = random_head(dims[d][0], dims[d][1]);
        float *y = run_all(h);
        for (size_t column = 0; column < h->value_dim; column++) check_column(y, h, column);
        assert_true(is_poison(y + h->value_dim, (MOST_DIM - h->value_dim) * sizeof *y));
        free(y);
    }
}

TEST(a_fading_state_becomes_zero_before_it_is_subnormal) {
    head *h = random_head(16, 32);
    memset(h->k[1], 0, sizeof h->k - sizeof h->k[0]);
    h->b[0] = 0;
    for (size_t t = 1; t < ROWS; t++) h->a[t] = 9.5F; /* e^-2 a row: 2^-112 in all, which is still normal */
    float *y = run_all(h);
    assert_true(y[(size_t)8 * MOST_DIM] != 0);
    for (size_t i = 0; i < kerf_state_floats(16, 32); i++) assert_true(y[OUTPUT_FLOATS + i] == 0);
    free(y);
}

TEST(a_value_that_is_not_finite_stays_in_the_state) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = kernels_for(kernels, "gated_delta", KERF_F32, ROWS);
    for (size_t i = 0; i < 4 * count; i++) {
        head *h = random_head(16, 32);
        float *const inputs[] = {h->k[3], h->v[3], &h->a[3], &h->b[3]};
        *inputs[i % 4] = NAN;
        float *y = run_head(kernels[i / 4].recurrent, h);
        assert_true(isfinite(y[(size_t)2 * MOST_DIM]) && isnan(y[(size_t)(ROWS - 1) * MOST_DIM]));
        free(y);
    }
}

TEST(a_convolution_is_one_chain_from_the_oldest_tap) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = kernels_for(kernels, "convolve", KERF_F32, 1), size = (size_t)MOST_TAPS * CHANNELS;
    uint64_t seed = 1;
    float *x = random_floats(size, 2, &seed), *taps = random_floats(size, 1, &seed),
          *bias = random_floats(CHANNELS, 1, &seed);
    const float *lines[MOST_TAPS];
    for (size_t t = 0; t < MOST_TAPS; t++) lines[t] = x + t * CHANNELS;
    for (size_t used = 1; used <= MOST_TAPS; used++)
        for (size_t i = 0; i < count; i++) {
            float y[CHANNELS];
            kernels[i].recurrent->convolve(y, lines, taps, used, CHANNELS, used % 2 ? bias : NULL, CHANNELS);
            for (size_t c = 0; c < CHANNELS; c++) {
                float sum = 0;
                for (size_t t = 0; t < used; t++) sum = fmaf(taps[t * CHANNELS + c], lines[t][c], sum);
                require(y[c] == (used % 2 ? sum + bias[c] : sum), "%s differs", kernels[i].sibling.pick.kernel_source);
            }
        }
    free(x), free(taps), free(bias);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_scan_follows_the_gated_delta_rule),
        cmocka_unit_test(a_fading_state_becomes_zero_before_it_is_subnormal),
        cmocka_unit_test(a_value_that_is_not_finite_stays_in_the_state),
        cmocka_unit_test(a_convolution_is_one_chain_from_the_oldest_tap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
