/* Who wins, by made-up clocks. X is the default. */
#include "support/test.h"
#include "tune/comparison.h"

enum { X, Y, Z };

static uint32_t decide(kerf_comparison *comparison, double (*clock)(uint32_t candidate, uint32_t sample, uint64_t seed),
                       uint64_t seed) {
    *comparison = (kerf_comparison){.count = 3, .baseline = X, .wanted = 5};
    for (uint32_t next = 0; kerf_comparison_needs(comparison, &next);)
        kerf_candidate_add(&comparison->candidates[next], clock(next, comparison->candidates[next].count, seed));
    return kerf_comparison_winner(comparison);
}

static double lucky_clock(uint32_t candidate, uint32_t sample, uint64_t seed) {
    if (candidate == Y) return sample == seed % 5 ? 40 : 130;
    return candidate == X ? 100 : 99 + (double)(kerf_mix64(seed * 64 + sample) % 3);
}

TEST(noise_does_not_displace_the_default) {
    kerf_comparison comparison;
    for (uint64_t seed = 0; seed < 200; seed++) {
        assert_int_equal(decide(&comparison, lucky_clock, seed), X);
        assert_true(kerf_candidate_timing(&comparison.candidates[Y]).median == 130);
        assert_true(kerf_candidate_timing(&comparison.candidates[Z]).spread <= 1);
    }
}

/* Y is fast for its first `seed` samples, and Z is hopeless. */
static double streak_clock(uint32_t candidate, uint32_t sample, uint64_t seed) {
    return candidate == X ? 100 : candidate == Z ? 300 : sample < seed ? 80 : 110;
}

TEST(a_winner_is_checked_again) {
    kerf_comparison comparison;
    assert_int_equal(decide(&comparison, streak_clock, 4), X);
    assert_int_equal(decide(&comparison, streak_clock, 100), Y);
    assert_true(comparison.candidates[X].count == 10 && comparison.candidates[Y].count == 10 &&
                comparison.candidates[Z].count == 2);
    assert_false(kerf_is_faster((kerf_timing){90, 12}, (kerf_timing){100, 12}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(noise_does_not_displace_the_default),
        cmocka_unit_test(a_winner_is_checked_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
