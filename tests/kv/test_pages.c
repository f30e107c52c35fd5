/* The order in which a pool gives out pages. */
#include "kv/pages.h"
#include "support/test.h"

static const kerf_page_key keys[] = {{{1}}, {{1, [31] = 1}}, {{2}}}; /* the first two share a bucket */

static void cache_all(kerf_page_pool *pool) {
    for (uint32_t i = 0; i < KERF_COUNT(keys); i++) {
        assert_int_equal(kerf_page_pool_take(pool), i);
        kerf_page_pool_publish(pool, i, &keys[i]);
        kerf_page_pool_release(pool, i);
    }
}

TEST(a_freed_page_comes_before_an_untouched_one_and_that_before_the_oldest_cached) {
    kerf_page_pool pool;
    assert_true(kerf_page_pool_init(&pool, 4, 4));
    kerf_page_pool_release(&pool, kerf_page_pool_take(&pool));
    cache_all(&pool);
    kerf_page_pool_hold(&pool, kerf_page_pool_find(&pool, &keys[0]));
    kerf_page_pool_release(&pool, 0);
    assert_int_equal(kerf_page_pool_take(&pool), 3);
    assert_int_equal(kerf_page_pool_take(&pool), 1);
    assert_int_equal(kerf_page_pool_find(&pool, &keys[1]), KERF_NO_PAGE);
    assert_int_equal(kerf_page_pool_find(&pool, &keys[0]), 0);
    assert_int_equal(kerf_page_pool_take(&pool), 2);
    assert_int_equal(kerf_page_pool_available(&pool), 1);
    kerf_page_pool_free(&pool);
}

TEST(past_the_limit_only_running_sequences_touch_more_memory) {
    kerf_page_pool pool;
    assert_true(kerf_page_pool_init(&pool, 100, 3));
    cache_all(&pool);
    for (uint32_t i = 0; i < 5; i++) assert_int_equal(kerf_page_pool_take(&pool), i);
    assert_int_equal(pool.evictions, 3);
    kerf_page_pool_free(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_freed_page_comes_before_an_untouched_one_and_that_before_the_oldest_cached),
        cmocka_unit_test(past_the_limit_only_running_sequences_touch_more_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
