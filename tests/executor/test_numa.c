/* What the kernel is told on a machine that seems to have two NUMA nodes, of one CPU each. It knows only node 0. */
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "device/cpu/cpu.h"
#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"

static int policy_at(const void *address) {
    int mode = -1;
    syscall(SYS_get_mempolicy, &mode, NULL, 0UL, address, MPOL_F_ADDR);
    return mode;
}

static _Atomic uint64_t worker_cpus;

/* The caller's item waits, so that the worker gets the other. */
static void note_cpus(const void *argument, uint32_t item, uint32_t thread) {
    (void)argument, (void)item;
    if (thread == 1) worker_cpus = kerf_affinity_own().words[0];
    while (!worker_cpus) sched_yield();
}

TEST(threads_and_weights_go_to_their_nodes_and_no_bit_moves) {
    static test_result expected[TEST_MIX];
    const kerf_affinity own = kerf_affinity_own(), two = {{3}};
    if ((own.words[0] & 3) != 3 || policy_at(&own) != MPOL_DEFAULT || kerf_memory_has_policy()) skip();
    assert_true(kerf_affinity_bind(pthread_self(), &two));
    kerf_model *model = test_model_open(tiny_model_write("model", &(tiny_model){.layers = 1, .vocabulary = 16384}));
    kerf_engine *alone = test_engine_open(model, (kerf_engine_options){.device = "cpu", .threads = 1});
    setenv("HWLOC_SYNTHETIC", "numa:2 core:1 pu:1", 1);
    kerf_engine *spread = test_engine_open(model, (kerf_engine_options){.device = "cpu", .threads = 2});
    unsetenv("HWLOC_SYNTHETIC");

    const kerf_cpu *plain = (kerf_cpu *)alone->executor->head->device,
                   *cpu = (kerf_cpu *)spread->executor->head->device;
    assert_int_equal(policy_at(plain->packed.data + plain->packed.size / 2), MPOL_DEFAULT);
    assert_int_equal(policy_at(cpu->packed.data + cpu->packed.size / 2), MPOL_INTERLEAVE);
    kerf_thread_pool_run(cpu->device.pool, &(kerf_phase){note_cpus, .items = 2}, 1, NULL);
    assert_int_equal(worker_cpus, 2);
    assert_int_equal(kerf_affinity_own().words[0], 3);
    test_mix_run(expected, alone, true);
    test_mix_compare(expected, spread, true, "on two nodes");
    kerf_engine_free(spread);
    kerf_engine_free(alone);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_and_weights_go_to_their_nodes_and_no_bit_moves)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
