#include <stdio.h>
#include <stdlib.h>

#include "base/os/host.h"
#include "support/test.h"

static void put(const char *machine, const char *file, const char *text) {
    char name[256];
    snprintf(name, sizeof name, "%s/%s", machine, file);
    test_write_text(name, text);
}

static kerf_affinity cpus_from(size_t first, size_t count) {
    return (kerf_affinity){{((UINT64_C(1) << count) - 1) << first}};
}

static kerf_host_limits limits_of(const char *machine, size_t cpus) {
    const kerf_affinity affinity = cpus_from(0, cpus);
    return kerf_host_limits_of(test_path("%s", machine), &affinity);
}

TEST(a_quota_gives_its_whole_cpus_and_at_least_one) {
    put("v2", "proc/self/cgroup", "0::/\n");
    put("v2", "sys/fs/cgroup/cpu.max", "250000 100000\n");
    assert_int_equal(limits_of("v2", 32).cpus, 2);
    put("v2", "sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_int_equal(limits_of("v2", 32).cpus, 1);
    put("v2", "sys/fs/cgroup/cpu.max", "max 100000\n");
    assert_int_equal(limits_of("v2", 32).cpus, 32);
}

TEST(a_parent_groups_limits_bind) {
    put("nested", "proc/self/cgroup", "0::/pods/mine\n");
    put("nested", "sys/fs/cgroup/pods/mine/cpu.max", "max 100000\n");
    put("nested", "sys/fs/cgroup/pods/mine/memory.max", "max\n");
    put("nested", "sys/fs/cgroup/pods/cpu.max", "400000 100000\n");
    put("nested", "sys/fs/cgroup/pods/memory.max", "123456789\n");
    assert_int_equal(limits_of("nested", 32).cpus, 4);
    assert_int_equal(limits_of("nested", 32).memory_bytes, 123456789);
}

TEST(the_throttling_limit_binds_like_the_hard_one) {
    put("high", "proc/self/cgroup", "0::/\n");
    put("high", "sys/fs/cgroup/memory.max", "90000000\n");
    put("high", "sys/fs/cgroup/memory.high", "70000000\n");
    assert_int_equal(limits_of("high", 1).memory_bytes, 70000000);
    put("high", "sys/fs/cgroup/memory.high", "max\n");
    assert_int_equal(limits_of("high", 1).memory_bytes, 90000000);
}

TEST(available_memory_includes_the_page_cache) {
    put("cached", "proc/meminfo", "MemTotal:  9000 kB\nMemFree:  1000 kB\nMemAvailable:  7000 kB\n");
    assert_int_equal(kerf_host_available_bytes(test_path("cached")), 7000 * 1024);
}

/* A container sees its own group at the top of the mount, though the path still names the host's. */
TEST(cgroup_v1_is_read_too) {
    put("v1", "proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n");
    put("v1", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("v1", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
    put("v1", "sys/fs/cgroup/memory/memory.limit_in_bytes", "50000000\n");
    assert_int_equal(limits_of("v1", 8).cpus, 3);
    assert_int_equal(limits_of("v1", 8).memory_bytes, 50000000);
    put("v1", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(limits_of("v1", 8).cpus, 8);
}

TEST(a_thread_bound_to_one_cpu_gets_one_thread) {
    const kerf_affinity before = kerf_affinity_own();
    kerf_affinity one = {0};
    size_t word = 0;
    while (!before.words[word]) word++;
    one.words[word] = before.words[word] & -before.words[word];
    assert_true(kerf_affinity_bind(pthread_self(), &one));
    const uint32_t threads = kerf_host_threads();
    assert_true(kerf_affinity_bind(pthread_self(), &before));
    assert_int_equal(threads, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quota_gives_its_whole_cpus_and_at_least_one),
        cmocka_unit_test(a_parent_groups_limits_bind),
        cmocka_unit_test(the_throttling_limit_binds_like_the_hard_one),
        cmocka_unit_test(available_memory_includes_the_page_cache),
        cmocka_unit_test(cgroup_v1_is_read_too),
        cmocka_unit_test(a_thread_bound_to_one_cpu_gets_one_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
