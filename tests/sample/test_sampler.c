/* The sampler against a definition in double precision that sorts. */
#include <float.h>
#include <stdlib.h>

#include "sample/sampler.h"
#include "support/test.h"

enum { MOST = 3000 };

static const kerf_sampling plain = {.temperature = 1, .top_p = 1, .repetition_penalty = 1};

static int by_falling_value(const void *left, const void *right) {
    const kerf_token_value *a = left, *b = right;
    return a->value != b->value ? (a->value < b->value ? 1 : -1) : a->token - b->token;
}

static void sort_logits(kerf_token_value *out, const float *logits, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) out[i] = (kerf_token_value){(int32_t)i, logits[i]};
    qsort(out, count, sizeof *out, by_falling_value);
}

/* Temperature, top-k, top-p and min-p, in that order. */
static void exact_probabilities(double *out, const float *logits, uint32_t count, const kerf_sampling *settings) {
    static kerf_token_value sorted[MOST];
    static double weights[MOST];
    sort_logits(sorted, logits, count);
    const uint32_t k = settings->top_k > 0 ? KERF_MIN((uint32_t)settings->top_k, count) : count;
    double total = 0, sum = 0;
    for (uint32_t i = 0; i < k; i++)
        total += weights[i] = exp((sorted[i].value - sorted[0].value) / settings->temperature);
    uint32_t kept = 0;
    while (kept < k && (kept == 0 || (sum < settings->top_p * total && weights[kept] >= settings->min_p)))
        sum += weights[kept++];
    memset(out, 0, count * sizeof *out);
    for (uint32_t i = 0; i < kept; i++) out[sorted[i].token] = weights[i] / sum;
}

static int32_t draw_from(const float *logits, uint32_t count, kerf_draw draw) {
    kerf_sampler sampler;
    assert_true(kerf_sampler_init(&sampler, count, count));
    assert_true(kerf_sampler_load(&sampler, logits));
    const int32_t token = kerf_sampler_draw(&sampler, &draw);
    kerf_sampler_free(&sampler);
    return token;
}

/* The draw's uniform number, as docs/internals/engine.md defines it. */
static double uniform(uint64_t seed, uint32_t choice, uint32_t position) {
    return (double)kerf_mix64(kerf_mix64(seed) ^ kerf_mix64(~((uint64_t)choice << 32 | position))) * 0x1p-64;
}

TEST(each_draw_is_the_one_that_sorting_gives) {
    static float logits[MOST];
    static double exact[MOST];
    const uint32_t counts[] = {1, 2, 255, 256, 257, 1000, MOST};
    uint64_t seed = 1;
    for (uint32_t round = 0; round < 700; round++) {
        const uint32_t count = counts[round % KERF_COUNT(counts)];
        const float spread = round % 3 ? 12 : 0.5F;
        for (uint32_t i = 0; i < count; i++) logits[i] = spread * test_random_float(&seed);
        for (uint32_t i = 0; i < count && round % 4 == 0; i++) logits[i] = rintf(logits[i]); /* ties, and both zeros */
        kerf_sampling settings = plain;
        settings.seed = test_random(&seed);
        settings.temperature = 1.1 + test_random_float(&seed);
        if (test_random(&seed) % 2) settings.top_k = (int64_t)(1 + test_random(&seed) % (round % 2 ? 12 : 400));
        if (test_random(&seed) % 2) settings.top_p = 0.5 + test_random_float(&seed) / 2;
        if (test_random(&seed) % 2) settings.min_p = fabsf(test_random_float(&seed)) / 4;
        exact_probabilities(exact, logits, count, &settings);
        for (uint32_t position = 0; position < 8; position++) {
            const int32_t token =
                draw_from(logits, count, (kerf_draw){.settings = &settings, .choice = round, .count = position});
            double below = 0;
            for (int32_t i = 0; i < token; i++) below += exact[i];
            const double u = uniform(settings.seed, round, position);
            require(exact[token] > 0 && below - 1e-6 <= u && u <= below + exact[token] + 1e-6,
                    "round %u: token %d spans %.8f + %.8f, and the draw is %.8f", round, token, below, exact[token], u);
        }
    }
}

TEST(frequencies_match_the_probabilities_over_seeds_choices_and_positions) {
    enum { COUNT = 21, DRAWS = 30000 };
    float logits[COUNT];
    double exact[COUNT];
    for (int i = 0; i < COUNT; i++) logits[i] = (float)(i * 8 % COUNT) / 5;
    kerf_sampling settings = plain;
    exact_probabilities(exact, logits, COUNT, &settings);
    for (int varied = 0; varied < 3; varied++) {
        double seen[COUNT] = {0}, chi_squared = 0;
        for (uint32_t n = 0; n < DRAWS; n++) {
            settings.seed = varied == 0 ? n : 0;
            seen[draw_from(
                logits, COUNT,
                (kerf_draw){.settings = &settings, .choice = varied == 1 ? n : 0, .count = varied == 2 ? n : 0})]++;
        }
        for (int i = 0; i < COUNT; i++) chi_squared += pow(seen[i] - DRAWS * exact[i], 2) / (DRAWS * exact[i]);
        require(chi_squared < 45.3, "%g is past the 99.9th percentile for 20 degrees of freedom", chi_squared);
    }
}

TEST(log_probabilities_cover_the_whole_vocabulary) {
    enum { DRAWABLE = 2900 };
    static float logits[MOST];
    static kerf_token_value sorted[MOST];
    uint64_t seed = 2;
    double total = 0;
    for (int i = 0; i < MOST; i++) logits[i] = rintf(1500 * test_random_float(&seed)) / 100;
    logits[DRAWABLE + 10] = 17;
    for (int i = 0; i < MOST; i++) total += exp((double)logits[i]);
    sort_logits(sorted, logits, DRAWABLE);
    kerf_sampler sampler;
    assert_true(kerf_sampler_init(&sampler, MOST, DRAWABLE) && kerf_sampler_load(&sampler, logits));
    for (uint32_t count = 0; count <= KERF_TOP_LOGPROBS_LIMIT; count++) {
        kerf_token_value top[KERF_TOP_LOGPROBS_LIMIT];
        assert_near(kerf_sampler_logprobs(top, count, &sampler, (int32_t)count), logits[count] - log(total), 3e-6);
        for (uint32_t i = 0; i < count; i++) {
            assert_int_equal(top[i].token, sorted[i].token);
            assert_near(top[i].value, sorted[i].value - log(total), 1e-6);
        }
    }
    kerf_sampler_free(&sampler);
}

TEST(padded_ids_are_never_drawn) {
    float logits[320] = {[7] = 1, [310] = 50};
    kerf_sampler sampler;
    assert_true(kerf_sampler_init(&sampler, 320, 300) && kerf_sampler_load(&sampler, logits));
    kerf_sampling settings = plain;
    for (settings.seed = 0; settings.seed < 500; settings.seed++)
        assert_in_range(kerf_sampler_draw(&sampler, &(kerf_draw){.settings = &settings}), 0, 299);
    settings.temperature = 0;
    assert_int_equal(kerf_sampler_draw(&sampler, &(kerf_draw){.settings = &settings}), 7);
    kerf_sampler_free(&sampler);
}

TEST(any_value_that_is_not_finite_is_noticed) {
    const float faults[] = {NAN, INFINITY, -INFINITY};
    float logits[600] = {FLT_MAX, -FLT_MAX};
    kerf_sampler sampler;
    assert_true(kerf_sampler_init(&sampler, 600, 530));
    for (int at = 2; at < 600; at++) {
        logits[at] = faults[at % 3];
        assert_false(kerf_sampler_load(&sampler, logits));
        logits[at] = 0;
        assert_true(kerf_sampler_load(&sampler, logits));
    }
    kerf_sampler_free(&sampler);
}

TEST(penalties_and_bias_move_the_highest) {
    const float logits[] = {4, 3.5F, 3.2F, 3.2F}, negative[] = {-1, -1.5F, -3, -3};
    const int32_t tokens[] = {0, 1, 1};
    kerf_sampling settings = {.top_p = 1, .repetition_penalty = 1.1};
    kerf_draw draw = {.settings = &settings, .tokens = tokens, .count = 3, .prompt_count = 3};
    assert_int_equal(draw_from(logits, 4, draw), 0); /* 4 / 1.1 */
    settings.repetition_penalty = 2;
    assert_int_equal(draw_from(logits, 4, draw), 2); /* the lower of a tie */
    draw.count = 1;
    assert_int_equal(draw_from(negative, 4, draw), 1); /* -1 * 2 */

    settings = (kerf_sampling){.top_p = 1, .repetition_penalty = 1, .presence_penalty = -0.4};
    draw.count = 3, draw.prompt_count = 1;
    assert_int_equal(draw_from(logits, 4, draw), 0); /* 3.5 + 0.4, once */
    settings.presence_penalty = 0, settings.frequency_penalty = -0.3;
    assert_int_equal(draw_from(logits, 4, draw), 1); /* 3.5 + 2 * 0.3, and nothing for the prompt's token */

    const kerf_token_value bans[] = {{0, -INFINITY}, {1, -INFINITY}, {2, -INFINITY}, {3, -INFINITY}};
    draw.bias = bans, draw.bias_count = 3;
    settings.temperature = 100;
    assert_int_equal(draw_from(logits, 4, draw), 3);
    draw.bias_count = 4;
    assert_int_equal(draw_from(logits, 4, draw), -1);
}

TEST(extreme_settings_and_logits_still_give_the_highest) {
    const float logits[] = {-FLT_MAX, 1e30F, FLT_MAX, 0};
    const double temperatures[] = {DBL_TRUE_MIN, 1e-30, 1, 100}, shares[] = {0, DBL_TRUE_MIN, 1 - DBL_EPSILON, 1};
    for (int i = 0; i < 64; i++) {
        const kerf_sampling settings = {.temperature = temperatures[i % 4],
                                        .top_p = shares[i / 4 % 4],
                                        .min_p = shares[i / 16],
                                        .repetition_penalty = 0.01};
        assert_int_equal(
            draw_from(logits, 4, (kerf_draw){.settings = &settings, .tokens = (int32_t[]){0, 2}, .count = 2}), 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_draw_is_the_one_that_sorting_gives),
        cmocka_unit_test(frequencies_match_the_probabilities_over_seeds_choices_and_positions),
        cmocka_unit_test(log_probabilities_cover_the_whole_vocabulary),
        cmocka_unit_test(padded_ids_are_never_drawn),
        cmocka_unit_test(any_value_that_is_not_finite_is_noticed),
        cmocka_unit_test(penalties_and_bias_move_the_highest),
        cmocka_unit_test(extreme_settings_and_logits_still_give_the_highest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
