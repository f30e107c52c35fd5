/* Keys and values past the range of the KV cache's type. */
#include "cpu/overflow.h"

TEST(an_overflow_is_held_or_fails_its_request_alone) { assert_overflows_are_held_or_fail("cpu"); }

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_overflow_is_held_or_fails_its_request_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
