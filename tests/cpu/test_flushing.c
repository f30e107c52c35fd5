/* No subnormal reaches a result: on inputs of every size, kernels give the same bytes whether or not the processor
   flushes subnormals. */
#include "base/exact_math.h"
#include "base/float16.h"
#include "cpu/harness.h"

enum { WIDTH = 256, INPUTS = KERF_TILE * WIDTH, OUTPUTS = 2048 };

/* Each trial's activations and weights lie around two of these exponents. */
static const int exponents[] = {-132, -100, -62, -39, -20, 0, 50, 110};

typedef struct {
    const kerf_cpu_kernel *kernel;
    int variant;    /* an op or a type */
    float *x;       /* as an earlier op would leave them */
    const float *w; /* as a file may hold them */
} trial;

typedef void (*computation)(float *y, const trial *t);

static void start_flushing(void) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); /* results and operands */
#elif defined(__aarch64__)
    uint64_t control = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24) : "memory");
#else
    skip();
#endif
}

/* A quarter are zero, and a quarter have few bits, which makes exact ties. */
static void fill(float *values, int exponent, int spread, uint64_t *seed) {
    for (size_t i = 0; i < INPUTS; i++) {
        const uint64_t bits = test_random(seed);
        const int biased = 127 + exponent + (int)((bits >> 40) % (2 * (uint64_t)spread + 1)) - spread;
        const uint32_t kind = bits >> 32 & 3, mask = kind == 1 ? 0x807c0000 : 0x807fffff;
        values[i] =
            kind ? kerf_bits_float(((uint32_t)bits & mask) | (uint32_t)KERF_MAX(KERF_MIN(biased, 254), 0) << 23) : 0;
    }
}

static bool gives_one_result(computation compute, const trial *t) {
    static float kept[OUTPUTS], flushed[OUTPUTS];
    memset(kept, 0, sizeof kept), memset(flushed, 0, sizeof flushed);
    const fenv_t mode = kerf_float_mode_enter();
    compute(kept, t);
    start_flushing();
    compute(flushed, t);
    kerf_float_mode_leave(&mode);
    for (size_t i = 0; i < OUTPUTS; i++)
        if (isnan(kept[i])
                ? !isnan(flushed[i])
                : kerf_float_bits(kept[i]) != kerf_float_bits(flushed[i]) || kerf_floored(kept[i]) != kept[i])
            return false;
    return true;
}

/* Counts the trials that fail, on the family's last kernel. Other tests compare it with its siblings. */
static size_t failures(const char *family, kerf_dtype type, computation compute, int variant, bool floors_inputs) {
    static float x[2 * KERF_COUNT(exponents)][INPUTS], w[2 * KERF_COUNT(exponents)][INPUTS], floored[INPUTS];
    static uint64_t seed = 1;
    for (size_t i = seed == 1 ? 0 : KERF_COUNT(x); i < KERF_COUNT(x); i++) {
        fill(x[i], exponents[i / 2], i % 2 ? 30 : 2, &seed);
        fill(w[i], exponents[i / 2], i % 2 ? 30 : 2, &seed);
    }
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const kerf_cpu_kernel *kernel = &kernels[kernels_for(kernels, family, type, 1) - 1];
    size_t count = 0;
    for (size_t i = 0; i < KERF_COUNT(x); i++) {
        kernel->rows->convert[KERF_FORMAT_F32](floored, x[i], INPUTS);
        for (size_t j = i % 2; j < (kerf_dtype_is_quantized(type) ? 2 : KERF_COUNT(w)); j += 2)
            count += !gives_one_result(compute, &(trial){kernel, variant, floors_inputs ? floored : x[i], w[j]});
    }
    return count;
}

static void multiply(float *y, const trial *t) {
    const kerf_dtype type = (kerf_dtype)t->variant;
    const uint32_t cols = kerf_dtype_is_quantized(type) ? WIDTH : 2 * KERF_Q8_BLOCK;
    const size_t row_bytes = kerf_dtype_row_bytes(type, cols);
    const size_t packed_bytes = KERF_STREAMS * kerf_matrix_at(NULL, type, KERF_TILE, cols).stream_bytes;
    static _Alignas(KERF_LINE) uint8_t scratch[KERF_MATMUL_SCRATCH], rows[INPUTS * sizeof(float)], x[WIDTH * 8];
    kerf_matmul p = {kerf_matrix_at(filled(packed_bytes, 0), type, KERF_TILE, cols),
                     0,
                     KERF_TILE,
                     cols,
                     1,
                     x,
                     (uint8_t *)y,
                     .scratch = scratch};
    for (size_t r = 0; r < KERF_PANEL; r++) {
        if (kerf_dtype_is_quantized(type))
            kerf_dtype_random(rows + r * row_bytes, type, cols, r);
        else
            kerf_dtype_encode(rows + r * row_bytes, type, t->w + r * cols, cols);
    }
    kerf_panel_pack(kerf_panel_of(&p.matrix, 0), type, rows, KERF_PANEL, cols);
    if (kerf_cpu_format(type) == KERF_FORMAT_F32)
        p.x = (const uint8_t *)t->x;
    else
        t->kernel->rows->convert[kerf_cpu_format(type)](x, t->x, cols);
    kerf_cpu_matmul(t->kernel, type)(&p);
    free(p.matrix.data);
}

TEST(matmuls_of_every_type) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++)
        require(failures("linear", type, multiply, (int)type, true) == 0, "%s", kerf_dtypes[type].name);
}

TEST(without_the_floor_flushing_would_show) {
    assert_true(failures("linear", KERF_F32, multiply, KERF_F32, false) > 0);
}

/* A gain and a bias come from a file. Other second operands are results. */
static void elementwise(float *y, const trial *t) {
    float b[WIDTH];
    for (size_t i = 0; i < WIDTH; i++)
        b[i] = t->variant == KERF_OP_GAIN || t->variant == KERF_OP_ADD ? t->w[i] : kerf_floored(t->w[i]);
    const kerf_elementwise_fn op = t->kernel->rows->elementwise[t->variant];
    op(y, t->x, b, 30, KERF_BROADCAST_NONE, WIDTH);
    for (size_t i = 0; t->variant == KERF_OP_SCALE && i < 4; i++) /* as by a route's weights */
        op(y + (i + 1) * WIDTH, t->x, b, t->w[i], KERF_BROADCAST_NONE, WIDTH);
}

static void norms_and_rope(float *y, const trial *t) {
    float angles[WIDTH];
    for (size_t i = 0; i < WIDTH; i++) angles[i] = kerf_floored(t->w[i]);
    for (size_t n = 5, at = 0; n < WIDTH; at += 3 * n, n *= 3) {
        t->kernel->rows->rms_norm(y + at, t->x + at, t->w + at, n, 1e-12F);
        t->kernel->rows->layer_norm(y + at + n, t->x + at, t->w + at, t->w + at + n, n, 1e-12F);
        t->kernel->rows->rope(y + at + 2 * n, t->x + at, angles, n / 2, n);
    }
}

TEST(row_ops) {
    for (kerf_op op = 0; op < KERF_OP_COUNT; op++)
        if (kerf_op_is(op, KERF_CLASS_ELEMENTWISE))
            require(failures("rowwise", KERF_F32, elementwise, (int)op, true) == 0, "%s", kerf_ops[op].name);
    assert_int_equal(failures("norm", KERF_F32, norms_and_rope, 0, true), 0);
}

/* The last positions of one segment and the first of the next. The second head has scores of a usual size. */
static void attend(float *y, const trial *t) {
    enum { DIM = 8, HEADS = 2, TOKENS = 4, WINDOW = 24, POSITION = KERF_SEGMENT + 6 };
    const kerf_dtype type = (kerf_dtype)t->variant;
    static const uint32_t pages[] = {0, 0, 0, 0, 1};
    const size_t part = kerf_kv_part_bytes(type, DIM);
    uint8_t *pool = filled(4 * part, 0);
    float q[TOKENS][HEADS][DIM] = {0};
    for (size_t i = 0; i < TOKENS; i++) memcpy(q[i][0], t->x + i * DIM, sizeof q[i][0]), q[i][1][0] = 1;
    for (uint32_t p = POSITION - WINDOW; p < POSITION + TOKENS; p++) {
        float key[DIM] = {(float)(p * 37 % 64) - (p < KERF_SEGMENT ? 20 : 0)};
        memcpy(key + 1, t->w + p * DIM, sizeof key - sizeof *key);
        uint8_t *keys = pool + pages[p / KERF_PAGE_POSITIONS] * 2 * part;
        t->kernel->rows->cache_write(keys, type, true, p % KERF_PAGE_POSITIONS, key, DIM);
        t->kernel->rows->cache_write(keys + part, type, false, p % KERF_PAGE_POSITIONS, t->x + p * DIM, DIM);
    }
    const kerf_attention a = {pool,
                              2 * part,
                              pages,
                              type,
                              DIM,
                              WINDOW,
                              POSITION,
                              TOKENS,
                              HEADS,
                              0.9F,
                              (const uint8_t *)q,
                              (uint8_t *)y,
                              sizeof *q,
                              sizeof *q,
                              filled(kerf_attention_scratch(HEADS, DIM), 0),
                              .sinks = t->w};
    t->kernel->attention->whole(&a);
    free(pool), free(a.scratch);
}

TEST(attention_with_every_cache) {
    static const kerf_dtype types[] = {KERF_F32, KERF_F16, KERF_BF16, KERF_Q8_0};
    for (const kerf_dtype *type = types; type < types + KERF_COUNT(types); type++)
        require(failures("attention", *type, attend, (int)*type, true) +
                        failures("attention_bf16", *type, attend, (int)*type, true) ==
                    0,
                "%s", kerf_dtypes[*type].name);
}

static void convolve_and_scan(float *y, const trial *t) {
    enum { TAPS = 3, CHANNELS = 77, ROWS = 12, DIM = 8 };
    const kerf_recurrent_kernels *k = t->kernel->recurrent;
    const float *lines[TAPS] = {t->x, t->x + CHANNELS, t->x + 2 * CHANNELS};
    k->convolve(y, lines, t->w, TAPS, CHANNELS, t->w + WIDTH, CHANNELS);
    const size_t each = kerf_update_layout_of(DIM, DIM).end;
    float *updates = filled(ROWS * each * sizeof(float), 0), *state = y + OUTPUTS / 2;
    for (size_t r = 0; r < ROWS; r++) {
        const float *x = t->x + r * WIDTH;
        (t->variant ? k->prepare_selective : k->prepare)(
            updates + r * each, &(kerf_delta_inputs){x, x + DIM, x + 2 * DIM, r % 2 ? x[100] : (float)r * 3,
                                                     r % 3 ? x[101] : -10 * (float)r, r % 2 ? -fabsf(t->w[r]) : -1,
                                                     t->w[ROWS + r], 1e-6F, DIM, DIM});
    }
    k->scan(&(kerf_scan){state, state, updates, each, ROWS, y + WIDTH, DIM, DIM, DIM, t->variant, t->w[2 * ROWS]});
    free(updates);
}

TEST(ops_with_state) {
    for (int is_selective = 0; is_selective < 2; is_selective++)
        assert_int_equal(failures("gated_delta", KERF_F32, convolve_and_scan, is_selective, true), 0);
}

/* Two batches in one stripe, joined with another stripe. Their scores lie far apart. */
static void attend_gathered(float *y, const trial *t) {
    enum { DIM = 32, COUNT = 8, HEADS = 8 };
    const kerf_gathered_kernels *k = t->kernel->gathered;
    float scores[KERF_BATCH_POSITIONS * KERF_HEAD_LANES], partials[2][(DIM + KERF_SUMMARY_LINES) * KERF_HEAD_LANES];
    for (size_t i = 0; i < 3; i++) {
        const float *rows = t->x + (i + 4) * COUNT * DIM;
        const kerf_gathered g = {t->x, rows, rows, scores, DIM, COUNT, HEADS, DIM, DIM};
        k->score(&g);
        for (size_t p = 0; p < COUNT; p++) scores[p * KERF_HEAD_LANES] = (float)((i * COUNT + p) * 37 % 64 + 12 * i);
        k->fold(partials[i / 2], &g, i != 1);
        if (i == 2) k->join(partials[0], partials[1], &g);
    }
    for (size_t d = 0; d < DIM; d++) memcpy(y + d * HEADS, partials[0] + d * KERF_HEAD_LANES, HEADS * sizeof *y);
}

TEST(attention_on_a_gathered_cache) {
    assert_int_equal(failures("latent_attention", KERF_F32, attend_gathered, 0, true), 0);
}

/* Two segments, whose scores lie far apart for the odd queries. */
static void attend_within_text(float *y, const trial *t) {
    enum { DIM = 8, LENGTH = KERF_SELF_SEGMENT + 8, QUERIES = 4 };
    float q[QUERIES][DIM] = {0}, k[LENGTH][DIM];
    for (size_t i = 0; i < QUERIES; i += 2) memcpy(q[i], t->x + i * DIM, sizeof *q), q[i + 1][0] = (float)i + 1;
    for (size_t p = 0; p < LENGTH; p++) {
        for (size_t d = 0; d < DIM; d++) k[p][d] = kerf_floored(t->w[p * DIM + d]);
        k[p][0] = (float)(p * 37 % 64) - (p < KERF_SELF_SEGMENT ? 20 : 0);
    }
    float *scratch = filled(kerf_self_attention_scratch(DIM), 0);
    t->kernel->self_attention->attend(&(kerf_self_attention){*q, *k, t->x, y, DIM, DIM, DIM, DIM, DIM, LENGTH, 0,
                                                             QUERIES, LENGTH, LENGTH, 0.9F, scratch});
    free(scratch);
}

TEST(an_encoders_attention) { assert_int_equal(failures("self_attention", KERF_F32, attend_within_text, 0, true), 0); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmuls_of_every_type),
        cmocka_unit_test(without_the_floor_flushing_would_show),
        cmocka_unit_test(row_ops),
        cmocka_unit_test(attention_with_every_cache),
        cmocka_unit_test(ops_with_state),
        cmocka_unit_test(attention_on_a_gathered_cache),
        cmocka_unit_test(an_encoders_attention),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
