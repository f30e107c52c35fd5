#include "base/exact_math.h"
#include "base/float16.h"
#include "base/median.h"
#include "support/test.h"

TEST(elementary_functions_agree_with_libm) {
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        const double x = test_random_float(&seed), angle = x * 1e7;
        assert_near(kerf_exp(x * 80) / exp(x * 80), 1, 1e-15);
        assert_near(kerf_log_of(exp(x * 80)), x * 80, 3e-14);
        assert_near(kerf_pow(1e6, x) / pow(1e6, x), 1, 1e-14);
        double sine = 0, cosine = 0;
        kerf_sincos(angle, &sine, &cosine);
        assert_near(sine, sin(angle), 1e-15);
        assert_near(cosine, cos(angle), 1e-15);
    }
}

TEST(every_f16_survives_a_round_trip_and_ties_go_to_even) {
    for (uint16_t half = 0; half < 0x7bff; half++) {
        const float value = kerf_f16_to_f32(half), tie = (value + kerf_f16_to_f32(half + 1)) / 2;
        assert_near(value, half < 1024 ? ldexp(half, -24) : ldexp(1024 + half % 1024, (half >> 10) - 25), 0);
        assert_int_equal(kerf_f32_to_f16(value), half);
        assert_int_equal(kerf_f32_to_f16(-value), half | 0x8000);
        assert_int_equal(kerf_f32_to_f16(tie), half + half % 2);
        assert_int_equal(kerf_f32_to_f16(nextafterf(tie, INFINITY)), half + 1);
    }
    assert_near(kerf_f16_to_f32(0x7bff), 65504, 0);
    assert_int_equal(kerf_f32_to_f16(65520), 0x7c00);
    assert_true(isnan(kerf_f16_to_f32(kerf_f32_to_f16(NAN))));
}

TEST(bf16_ties_go_to_even_and_nan_stays_nan) {
    assert_int_equal(kerf_f32_to_bf16(kerf_bits_float(0x3f808000)), 0x3f80);
    assert_int_equal(kerf_f32_to_bf16(kerf_bits_float(0x3f818000)), 0x3f82);
    assert_true(isnan(kerf_bf16_to_f32(kerf_f32_to_bf16(kerf_bits_float(0x7fffffff)))));
}

TEST(a_median_is_the_middle_or_between_two) {
    const double samples[] = {5, 1, 5, 2, 9};
    assert_true(kerf_median(samples, 5) == 5 && kerf_median(samples, 4) == 3.5 && kerf_median(samples, 1) == 5);
    assert_true(isnan(kerf_median(samples, 0)));
}

TEST(the_callers_rounding_mode_comes_back) {
    fesetround(FE_UPWARD);
    const fenv_t saved = kerf_float_mode_enter();
    assert_int_equal(fegetround(), FE_TONEAREST);
    kerf_float_mode_leave(&saved);
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elementary_functions_agree_with_libm),
        cmocka_unit_test(every_f16_survives_a_round_trip_and_ties_go_to_even),
        cmocka_unit_test(bf16_ties_go_to_even_and_nan_stays_nan),
        cmocka_unit_test(a_median_is_the_middle_or_between_two),
        cmocka_unit_test(the_callers_rounding_mode_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
