/* Machines are made up as folders, which hwloc reads in place of /sys. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os/file.h"
#include "base/os/topology.h"
#include "support/test.h"

static void put(const char *machine, const char *folder, int number, const char *file, const char *format,
                unsigned value) {
    char name[256], text[32];
    snprintf(name, sizeof name, "%s/sys/devices/system/%s/%s%d/%s", machine, folder, folder, number, file);
    snprintf(text, sizeof text, format, value);
    test_write_text(name, text);
}

static void put_core(const char *machine, int cpu, unsigned siblings) {
    put(machine, "cpu", cpu, "topology/core_cpus", "%08x\n", siblings);
}

static kerf_topology topology_of(const char *machine, size_t first_cpu, size_t cpus) {
    if (!kerf_is_folder("/sys/devices/system/cpu/cpu0/topology")) skip();
    const kerf_affinity affinity = {{((UINT64_C(1) << cpus) - 1) << first_cpu}};
    kerf_topology topology;
    setenv("HWLOC_FSROOT", test_path("%s", machine), 1);
    kerf_topology_of(&topology, &affinity);
    unsetenv("HWLOC_FSROOT");
    return topology;
}

/* 0 for a thread that is left to the system. */
static uint64_t place_of(const kerf_topology *topology, uint32_t thread, uint32_t threads) {
    const kerf_affinity *cpus = kerf_topology_place(topology, thread, threads);
    return cpus ? cpus->words[0] : 0;
}

TEST(six_cores_with_two_threads_and_eight_with_one_are_fourteen) {
    for (int cpu = 0; cpu < 20; cpu++) put_core("hybrid", cpu, cpu < 12 ? 3U << (cpu & ~1) : 1U << cpu);
    const kerf_topology whole = topology_of("hybrid", 0, 20);
    assert_int_equal(whole.cores, 14);
    assert_int_equal(whole.fast_cores, 14);
    assert_int_equal(place_of(&whole, 13, 14) | place_of(&whole, 19, 20), 0);
    assert_int_equal(topology_of("hybrid", 1, 4).cores, 3);
    assert_int_equal(topology_of("hybrid", 10, 14).cores, 1 + 8 + 4); /* four CPUs that the topology lacks */
}

TEST(cores_of_less_than_half_the_capacity_are_left_idle) {
    static const unsigned capacities[] = {400, 400, 400, 400, 700, 700, 1024, 1024};
    for (int cpu = 0; cpu < 8; cpu++) {
        put_core("little", cpu, 1U << cpu);
        put("little", "cpu", cpu, "cpu_capacity", "%u\n", capacities[cpu]);
    }
    const kerf_topology whole = topology_of("little", 0, 8);
    assert_int_equal(whole.cores, 8);
    assert_int_equal(whole.fast_cores, 4);
    assert_int_equal(place_of(&whole, 1, 4), 0xf0);
    assert_int_equal(place_of(&whole, 1, 8), 0);
    assert_int_equal(topology_of("little", 0, 6).fast_cores, 6);
}

TEST(threads_that_outgrow_a_node_fill_the_nodes_in_proportion) {
    for (int cpu = 0; cpu < 8; cpu++) put_core("sockets", cpu, 1U << cpu);
    for (int node = 0; node < 2; node++) put("sockets", "node", 2 * node, "cpumap", "%08x\n", 0xfU << 4 * node);
    const kerf_topology whole = topology_of("sockets", 0, 8), uneven = topology_of("sockets", 2, 6);
    assert_int_equal(whole.nodes[2].cores, 4);
    assert_int_equal(place_of(&whole, 3, 4), 0);
    for (uint32_t thread = 0; thread < 6; thread++) {
        assert_int_equal(place_of(&whole, thread, 6), thread < 3 ? 0x0f : 0xf0);
        assert_int_equal(place_of(&uneven, thread, 6), thread < 2 ? 0x0c : 0xf0);
    }
    const kerf_topology one = topology_of("sockets", 4, 4);
    assert_false(kerf_topology_spans_nodes(&one, 16));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(six_cores_with_two_threads_and_eight_with_one_are_fourteen),
        cmocka_unit_test(cores_of_less_than_half_the_capacity_are_left_idle),
        cmocka_unit_test(threads_that_outgrow_a_node_fill_the_nodes_in_proportion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
