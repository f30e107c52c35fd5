/* Who wins, by made-up clocks. X is the default. */
#include "support/test.h"
#include "tune/contest.h"

enum { X, Y, Z };

static uint32_t decide(kerf_contest *contest, double (*clock)(uint32_t entrant, uint32_t sample, uint64_t seed),
                       uint64_t seed) {
    *contest = (kerf_contest){.count = 3, .favourite = X, .wanted = 5};
    for (uint32_t next = 0; kerf_contest_needs(contest, &next);)
        kerf_entrant_add(&contest->entrants[next], clock(next, contest->entrants[next].count, seed));
    return kerf_contest_winner(contest);
}

static double lucky_clock(uint32_t entrant, uint32_t sample, uint64_t seed) {
    if (entrant == Y) return sample == seed % 5 ? 40 : 130;
    return entrant == X ? 100 : 99 + (double)(kerf_mix64(seed * 64 + sample) % 3);
}

TEST(noise_does_not_displace_the_default) {
    kerf_contest contest;
    for (uint64_t seed = 0; seed < 200; seed++) {
        assert_int_equal(decide(&contest, lucky_clock, seed), X);
        assert_true(kerf_entrant_timing(&contest.entrants[Y]).median == 130);
        assert_true(kerf_entrant_timing(&contest.entrants[Z]).spread <= 1);
    }
}

/* Y is fast for its first `seed` samples, and Z is hopeless. */
static double streak_clock(uint32_t entrant, uint32_t sample, uint64_t seed) {
    return entrant == X ? 100 : entrant == Z ? 300 : sample < seed ? 80 : 110;
}

TEST(a_winner_is_checked_again) {
    kerf_contest contest;
    assert_int_equal(decide(&contest, streak_clock, 4), X);
    assert_int_equal(decide(&contest, streak_clock, 100), Y);
    assert_true(contest.entrants[X].count == 10 && contest.entrants[Y].count == 10 && contest.entrants[Z].count == 2);
    assert_false(kerf_beats((kerf_timing){90, 12}, (kerf_timing){100, 12}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(noise_does_not_displace_the_default),
        cmocka_unit_test(a_winner_is_checked_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
