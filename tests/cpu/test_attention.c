#include "cpu/plain_kernels.h"

enum { POSITIONS = 280, PAGES = POSITIONS / KERF_PAGE_POSITIONS + 1 };

typedef struct {
    kerf_dtype type;
    uint32_t head_dim, heads, window;
    double tolerance;
    bool has_sinks;
} shape;

typedef struct {
    shape shape;
    float *q, *k, *v; /* [position][head][dimension]; keys and values have one head */
    int unwritten;    /* the byte in a page's other slots */
    uint32_t pages[PAGES];
} sequence;

static const float sinks[] = {4, -INFINITY, 40, 7, -3};

static size_t row_floats(const sequence *s) { return (size_t)s->shape.heads * s->shape.head_dim; }

static sequence make_sequence(shape of) {
    uint64_t seed = of.head_dim;
    sequence s = {.shape = of, .unwritten = POISON};
    s.q = random_floats(POSITIONS * row_floats(&s), 3, &seed);
    s.k = random_floats((size_t)POSITIONS * of.head_dim, 3, &seed);
    s.v = random_floats((size_t)POSITIONS * of.head_dim, 1, &seed);
    for (uint32_t p = 0; p < PAGES; p++) s.pages[p] = p * 4 % PAGES;
    return s;
}

static void free_sequence(sequence *s) { free(s->q), free(s->k), free(s->v); }

/* Writes and attends `chunk` tokens at a time. */
static float *attend(const sequence *s, const kerf_cpu_kernel *kernel, uint32_t chunk, bool by_segment) {
    const shape *of = &s->shape;
    const size_t part = kerf_kv_part_bytes(of->type, of->head_dim), stride = row_floats(s) * sizeof(float);
    uint8_t *pool = filled(2 * part * PAGES, s->unwritten), *y = filled(POSITIONS * stride, POISON);
    kerf_attention a = {
        pool,
        2 * part,
        s->pages,
        of->type,
        of->head_dim,
        of->window,
        .heads = of->heads,
        .scale = 1 / sqrtf((float)of->head_dim),
        .sinks = of->has_sinks ? sinks : NULL,
        .q_stride = stride,
        .y_stride = stride,
        .scratch = filled(kerf_attention_scratch(of->heads, of->head_dim), POISON),
        .partials = filled((size_t)3 * chunk * of->heads * kerf_partial_floats(of->head_dim) * sizeof(float), POISON)};
    for (; a.position < POSITIONS; a.position += chunk) {
        a.tokens = KERF_MIN(chunk, POSITIONS - a.position);
        a.q = (const uint8_t *)s->q + a.position * stride, a.y = y + a.position * stride;
        for (size_t p = a.position; p < a.position + a.tokens; p++) {
            uint8_t *keys = pool + s->pages[p / KERF_PAGE_POSITIONS] * a.page_bytes;
            kernel->rows->cache_write(keys, of->type, true, p % KERF_PAGE_POSITIONS, s->k + p * of->head_dim,
                                      of->head_dim);
            kernel->rows->cache_write(keys + part, of->type, false, p % KERF_PAGE_POSITIONS, s->v + p * of->head_dim,
                                      of->head_dim);
        }
        const uint32_t first = kerf_first_seen(a.position, of->window) / KERF_SEGMENT;
        for (uint32_t end = (a.position + a.tokens - 1) / KERF_SEGMENT + 1; by_segment && end > first; end--)
            kernel->attention->segments(&a, end - 1, end);
        (by_segment ? kernel->attention->join : kernel->attention->whole)(&a);
    }
    free(pool), free(a.scratch), free(a.partials);
    return (float *)y;
}

static double worst_error(const sequence *s, const float *y) {
    const size_t dims = s->shape.head_dim;
    double worst = 0;
    for (size_t query = 0; query < (size_t)POSITIONS * s->shape.heads; query += 7) {
        const size_t position = query / s->shape.heads;
        double total = s->shape.has_sinks ? exp((double)sinks[query % s->shape.heads]) : 0, sums[128] = {0};
        for (size_t p = 0; p <= position; p++) {
            if (s->shape.window && position - p >= s->shape.window) continue;
            double score = 0;
            for (size_t d = 0; d < dims; d++) score += (double)s->q[query * dims + d] * s->k[p * dims + d];
            const double weight = exp(score / sqrt((double)dims));
            total += weight;
            for (size_t d = 0; d < dims; d++) sums[d] += weight * s->v[p * dims + d];
        }
        for (size_t d = 0; d < dims; d++) {
            const double error = fabs(y[query * dims + d] - sums[d] / total);
            worst = isnan(error) ? INFINITY : KERF_MAX(worst, error);
        }
    }
    return worst;
}

/* The model of AMX is slow, so under its lever the first ways, which take few tokens at a time, are left out. */
static void compare_siblings(const char *family, shape of, size_t first_way) {
    static const uint32_t chunks[] = {1, 5, KERF_ATTENTION_TOKENS};
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = all_kernels_for(kernels, family, of.type);
    sequence s = make_sequence(of);
    float *expected = attend(&s, &kernels[0], 1, false);
    assert_near(worst_error(&s, expected), 0, of.tolerance);
    for (size_t k = 0; k < count; k++)
        for (size_t way = k ? first_way : 2 * KERF_COUNT(chunks) - 1; way < 2 * KERF_COUNT(chunks); way++) {
            s.unwritten = way == 1 || way == 4 ? 0x3c : way == 3 ? 0x7f : POISON; /* finite, or two kinds of NaN */
            float *actual = attend(&s, &kernels[k], chunks[way / 2], way % 2);
            require(memcmp(actual, expected, POSITIONS * row_floats(&s) * sizeof(float)) == 0,
                    "%s differs on heads of %u in %s, in way %zu", kernels[k].sibling.pick.kernel_source, of.head_dim,
                    kerf_dtypes[of.type].name, way);
            free(actual);
        }
    free(expected);
    free_sequence(&s);
}

TEST(no_kernel_chunk_or_sharing_moves_a_bit) {
    static const shape shapes[] = {
        {KERF_F32, 40, 2, 0, 3e-6, false},  {KERF_F16, 64, 3, 0, 3e-3, false},    {KERF_BF16, 8, 7, 0, 3e-2, false},
        {KERF_Q8_0, 48, 1, 0, 5e-2, false}, {KERF_F32, 16, 1, 1, 1e-15, false},   {KERF_F32, 16, 1, 3, 3e-6, false},
        {KERF_F16, 16, 5, 40, 3e-3, false}, {KERF_F32, 32, 4, 129, 3e-6, false},  {KERF_F32, 8, 5, 150, 3e-6, true},
        {KERF_BF16, 71, 2, 45, 3e-2, true}, {KERF_BF16, 32, 1, 1, 0x1p-9, false},
    };
    for (size_t i = 0; i < KERF_COUNT(shapes); i++) compare_siblings("attention", shapes[i], 0);
}

TEST(nor_under_the_lever_bf16_attention) {
    static const shape shapes[] = {{KERF_F16, 71, 1, 45, 3e-2, true},
                                   {KERF_BF16, 8, 3, 0, 3e-2, false},
                                   {KERF_F32, 32, 1, 1, 0x1p-9, false},
                                   {KERF_Q8_0, 16, 2, 20, 5e-2, false}};
    for (size_t i = 0; i < KERF_COUNT(shapes); i++) compare_siblings("attention_bf16", shapes[i], 3);
    assert_true(plain_amx_take_count() > 0);
}

TEST(the_fast_exp_is_near_but_rounds_otherwise) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const kerf_cpu_kernel *fast = &kernels[kernels_for(kernels, "attention_fast_exp", KERF_F32, 1) - 1];
    assert_true(fast->sibling.differs);
    sequence s = make_sequence((shape){KERF_F32, 32, 2, 0, 0, false});
    float *y = attend(&s, fast, KERF_ATTENTION_TOKENS, false);
    const double error = worst_error(&s, y);
    require(error > 1e-5 && error < 2e-4, "its error is %g", error);
    free(y);
    free_sequence(&s);
}

/* The value goes in a key or a value, at the first position of a segment or at one inside it. */
static void assert_nan_from(const kerf_cpu_kernel *kernel, kerf_dtype type, float value) {
    sequence s = make_sequence((shape){type, 16, 2, 0, 0, false});
    float *expected = attend(&s, kernel, KERF_ATTENTION_TOKENS, false);
    for (size_t way = 0; way < 4; way++) {
        const size_t position = KERF_SEGMENT + way / 2 * 37, sound = position * row_floats(&s);
        float *at = (way % 2 ? s.k : s.v) + position * s.shape.head_dim + 3;
        const float old = *at;
        *at = value;
        float *y = attend(&s, kernel, KERF_ATTENTION_TOKENS, way / 2);
        *at = old;
        assert_memory_equal(y, expected, sound * sizeof *y);
        for (size_t i = sound + 3; i < POSITIONS * row_floats(&s); i += s.shape.head_dim)
            require(isnan(y[i]), "%s hides it in way %zu of %s", kernel->sibling.name, way, kerf_dtypes[type].name);
        free(y);
    }
    free(expected);
    free_sequence(&s);
}

TEST(a_key_or_value_past_the_range_reaches_each_later_position_and_no_earlier_one) {
    static const struct {
        kerf_dtype type;
        float value;
    } cases[] = {{KERF_F16, -65520}, {KERF_Q8_0, 127 * 65521.0F}, {KERF_BF16, 0x1.ffp127F}, {KERF_F32, -INFINITY}};
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
        for (size_t k = kernels_for(kernels, "attention_fast_exp", cases[i].type, 1); k-- > 0;)
            assert_nan_from(&kernels[k], cases[i].type, cases[i].value);
        for (size_t k = all_kernels_for(kernels, "attention_bf16", cases[i].type); i == 0 && k-- > 0;)
            assert_nan_from(&kernels[k], cases[i].type, cases[i].value);
    }
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    kernels_for(kernels, "attention_bf16", KERF_F32, 1);
    assert_nan_from(&kernels[0], KERF_F32, -0x1.ffp127F); /* it fits the cache, but not bf16 */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_kernel_chunk_or_sharing_moves_a_bit),
        cmocka_unit_test(nor_under_the_lever_bf16_attention),
        cmocka_unit_test(a_key_or_value_past_the_range_reaches_each_later_position_and_no_earlier_one),
        cmocka_unit_test(the_fast_exp_is_near_but_rounds_otherwise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
