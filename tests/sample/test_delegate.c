/* The changes of logits that the sampler lists for a device. tests/cuda/test_draws.c holds a card to them. */
#include <math.h>

#include "sample/sampler.h"
#include "support/test.h"

enum { VOCABULARY = 1 << 16, DRAWABLE = VOCABULARY - 2 };

static const int32_t tokens[] = {5, 9, 9, DRAWABLE, 7, 9, 7, 7}; /* the first four are the prompt */
static const kerf_sampling penalties = {.repetition_penalty = 2, .presence_penalty = 0.5, .frequency_penalty = 0.25};

static void assert_changes(const kerf_device_draw *draw, const kerf_logit_change *expected, size_t count) {
    assert_int_equal(draw->change_count, count);
    for (size_t i = 0; i < count; i++) {
        const kerf_logit_change *a = &draw->changes[i], *b = &expected[i];
        require(a->id == b->id && a->divisor == b->divisor && a->penalty == b->penalty && a->bias == b->bias,
                "change %zu is %d, %g, %g, %g", i, a->id, a->divisor, a->penalty, a->bias);
    }
}

TEST(each_token_has_one_change) {
    static const kerf_token_value bias[] = {{9, 3}, {2, -1}, {DRAWABLE + 1, 1}, {4, 8}};
    static const kerf_logit_change all[] = {
        {5, 2, 0, 0}, {9, 2, 0.75F, 3}, {7, 2, 1.25F, -INFINITY}, {2, 1, 0, -1}, {4, 1, 0, -INFINITY}};
    static const kerf_logit_change of_reply[] = {{7, 1, 1.25F, 0}, {9, 1, 0.75F, 0}};
    kerf_sampler sampler;
    assert_true(kerf_sampler_init(&sampler, VOCABULARY, DRAWABLE));
    kerf_draw draw = {&penalties, 0,    tokens,           KERF_COUNT(tokens),
                      4,          bias, KERF_COUNT(bias), .early = {{(const int32_t[]){7, 4}, 2}}};
    kerf_device_draw first, second;
    assert_true(kerf_sampler_delegate(&first, &sampler, &draw));
    kerf_sampling without_repetition = penalties;
    without_repetition.repetition_penalty = 1;
    draw = (kerf_draw){&without_repetition, 0, tokens, KERF_COUNT(tokens), .prompt_count = 4};
    assert_true(kerf_sampler_delegate(&second, &sampler, &draw));
    assert_changes(&first, all, KERF_COUNT(all));
    assert_changes(&second, of_reply, KERF_COUNT(of_reply));
    kerf_sampler_free(&sampler);
}

TEST(two_biases_of_a_token_or_a_full_step_are_left_to_the_host) {
    static kerf_token_value bias[DRAWABLE];
    for (int32_t id = 0; id < DRAWABLE; id++) bias[id] = (kerf_token_value){id, 1};
    kerf_sampler sampler;
    assert_true(kerf_sampler_init(&sampler, VOCABULARY, DRAWABLE));
    kerf_draw draw = {&penalties, .bias = (const kerf_token_value[]){{3, 1}, {3, 2}}, 2};
    kerf_device_draw out;
    assert_false(kerf_sampler_delegate(&out, &sampler, &draw));
    draw.bias = bias, draw.bias_count = DRAWABLE;
    for (int i = 0; i < KERF_CHANGE_LIMIT / DRAWABLE; i++) {
        assert_true(kerf_sampler_delegate(&out, &sampler, &draw));
        assert_int_equal(out.change_count, DRAWABLE);
    }
    assert_false(kerf_sampler_delegate(&out, &sampler, &draw));
    kerf_sampler_free(&sampler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_token_has_one_change),
        cmocka_unit_test(two_biases_of_a_token_or_a_full_step_are_left_to_the_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
