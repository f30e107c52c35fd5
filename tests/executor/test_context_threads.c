/* Engines that share a device context. */
#include <pthread.h>

#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"

enum { JOBS = 6 };

static kerf_engine *open_beside(const kerf_engine *other, const kerf_model *model, uint32_t threads) {
    const kerf_engine_options options = {sizeof options, .device = "cpu", .threads = threads, .context = 256};
    kerf_engine *engine = NULL;
    assert_ok(kerf_engine_open_with(&engine, model, &options, other ? other->executor->setup : (kerf_executor_setup){0},
                                    &err));
    return engine;
}

static uint64_t taken_by(const kerf_engine *engine) {
    return engine->info.weight_bytes + engine->info.scratch_bytes + engine->info.kv_pool_bytes;
}

TEST(an_engine_has_the_memory_that_the_others_leave) {
    kerf_model *model = test_model_open(tiny_model_write("llama", &(tiny_model){0}));
    kerf_engine *first = open_beside(NULL, model, 1), *second = open_beside(first, model, 1);
    const uint64_t all = first->info.memory_bytes;
    assert_int_equal(second->info.memory_bytes, all - taken_by(first));
    kerf_engine_free(first);
    kerf_engine *third = open_beside(second, model, 1);
    assert_int_equal(third->info.memory_bytes, all - taken_by(second));
    kerf_engine_free(second);
    assert_ok(kerf_engine_replan(third, third->executor->policy, NULL, &err));
    assert_int_equal(third->info.memory_bytes, all);
    kerf_engine_free(third);
    kerf_model_free(model);
}

typedef struct {
    kerf_engine *engine;
    test_result results[JOBS];
} client;

static void *run_jobs(void *user) {
    client *c = user;
    for (uint32_t i = 0; i < JOBS; i++) {
        test_job job;
        test_job_make(&job, i, i % 2, 80);
        kerf_request *request = NULL;
        if (kerf_request_submit(&request, c->engine, &job.options, NULL) == KERF_OK)
            test_collect(&c->results[i], request, KERF_FOREVER);
    }
    return NULL;
}

TEST(two_models_run_at_once_with_the_bits_that_each_has_alone) {
    static client alone[2], together[2];
    kerf_model *models[] = {test_model_open(tiny_model_write("dense", &(tiny_model){0})),
                            test_model_open(tiny_model_write("hybrid", &(tiny_model){.family = "qwen3_5"}))};
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++) {
        alone[i].engine = open_beside(NULL, models[i], 2);
        run_jobs(&alone[i]);
        kerf_engine_free(alone[i].engine);
        together[i].engine = open_beside(i ? together[0].engine : NULL, models[i], 2);
    }
    for (size_t i = 0; i < 2; i++) assert_int_equal(pthread_create(&threads[i], NULL, run_jobs, &together[i]), 0);
    for (size_t i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < 2; i++) {
        for (uint32_t j = 0; j < JOBS; j++) {
            assert_true(alone[i].results[j].count > 0);
            test_require_same(&alone[i].results[j], &together[i].results[j], "beside another model");
        }
        kerf_engine_free(together[i].engine);
        kerf_model_free(models[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_engine_has_the_memory_that_the_others_leave),
        cmocka_unit_test(two_models_run_at_once_with_the_bits_that_each_has_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
