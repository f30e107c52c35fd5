/* CPU devices that are given one set of thread pools. */
#include "device/device.h"
#include "support/test.h"

static kerf_device *open_cpu(uint32_t threads, kerf_thread_pools *pools) {
    kerf_device *device = NULL;
    assert_ok(
        kerf_device_open(&device, &(kerf_device_options){"cpu", .threads = threads, .thread_pools = pools}, &err));
    return device;
}

static void count_item(const void *count, uint32_t item, uint32_t thread) {
    (void)item, (void)thread;
    ++*(_Atomic uint32_t *)count;
}

TEST(devices_with_one_thread_count_share_a_pool_until_the_last_closes) {
    kerf_thread_pools pools = {.lock = PTHREAD_MUTEX_INITIALIZER};
    kerf_device *a = open_cpu(2, &pools), *b = open_cpu(3, &pools), *alone = open_cpu(2, NULL);
    assert_ptr_not_equal(a->pool, b->pool);
    assert_ptr_not_equal(a->pool, alone->pool);
    assert_ok(b->ops->set_threads(b, 2, &err));
    assert_ptr_equal(a->pool, b->pool);
    assert_refused(b->ops->set_threads(b, 0, &err), KERF_E_ARGUMENT, "threads");
    a->ops->close(a);
    _Atomic uint32_t count = 0;
    kerf_thread_pool_run(b->pool, &(kerf_phase){count_item, (const void *)&count, .items = 100}, 1, NULL);
    assert_int_equal(count, 100);
    b->ops->close(b);
    alone->ops->close(alone);
    assert_null(pools.first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_with_one_thread_count_share_a_pool_until_the_last_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
