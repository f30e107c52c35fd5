/* Engines in one device context. */
#include "engine/engine.h"
#include "executor/placement.h"
#include "support/engine_run.h"
#include "support/test.h"

static kerf_model *model;

static kerf_device_context *open_context(uint64_t bytes) {
    kerf_device_context *context;
    const kerf_device_context_options options = {sizeof options, .host_memory_bytes = bytes};
    assert_ok(kerf_device_context_open(&context, &options, &err));
    return context;
}

static kerf_engine_options options_in(kerf_device_context *context) {
    return (kerf_engine_options){
        .device = "cpu", .threads = 1, .chunk = 16, .draft = "none", .device_context = context};
}

static uint64_t bytes_of(const kerf_engine *engine) {
    const kerf_engine_info *info = kerf_engine_describe(engine);
    return info->weight_bytes + info->scratch_bytes + info->kv_pool_bytes;
}

TEST(an_engine_is_the_same_whichever_others_are_open) {
    const uint64_t spare = 40 << 20;
    kerf_device_context *context = open_context(KERF_RESERVED_BYTES + spare);
    kerf_engine_options options = options_in(context);
    kerf_engine *engines[8] = {test_engine_open(model, options)};
    const kerf_engine_info *first = kerf_engine_describe(engines[0]);
    const size_t room = spare / bytes_of(engines[0]);
    assert_in_range(room, 3, 4);
    assert_in_range(first->kv_bytes, spare / 5, spare / 4);
    for (size_t i = 1; i < room; i++) {
        engines[i] = test_engine_open(model, options);
        assert_int_equal(kerf_engine_describe(engines[i])->context, first->context);
        assert_int_equal(bytes_of(engines[i]), bytes_of(engines[0]));
    }
    assert_refused(test_engine_try(model, options, &err), KERF_E_BUSY, "other engines leave");

    options.flags = KERF_ENGINE_PLAN_ONLY;
    engines[room] = test_engine_open(model, options);
    assert_int_equal(kerf_engine_describe(engines[room])->context, first->context);
    kerf_engine_free(engines[0]);
    engines[0] = test_engine_open(model, options_in(context));
    kerf_device_context_free(context);

    static test_result alone[TEST_MIX];
    kerf_engine *outside =
        test_engine_open(model, (kerf_engine_options){.device = "cpu", .threads = 1, .context = 512});
    test_mix_run(alone, outside, true);
    test_mix_compare(alone, engines[0], true, "in a device context");
    kerf_engine_free(outside);
    for (size_t i = 0; i <= room; i++) kerf_engine_free(engines[i]);
}

TEST(a_model_that_would_not_fit_alone_is_not_told_to_wait) {
    kerf_device_context *context = open_context(KERF_RESERVED_BYTES + (40 << 20));
    kerf_engine_options options = options_in(context);
    kerf_engine *other = test_engine_open(model, options);
    options.kv_bytes = 41 << 20;
    assert_refused(test_engine_try(model, options, &err), KERF_E_MEMORY, "KV budget");
    options.ranks = 2;
    assert_refused(test_engine_try(model, options, &err), KERF_E_ARGUMENT, "device context");
    kerf_engine_free(other);
    kerf_device_context_free(context);
}

TEST(a_context_past_the_longest_is_the_longest_and_threads_are_shared) {
    kerf_device_context *context = open_context(0);
    kerf_engine_options options = options_in(context);
    options.context = 1 << 20, options.flags = KERF_ENGINE_PLAN_ONLY;
    kerf_engine *a = test_engine_open(model, options), *b = test_engine_open(model, options);
    assert_int_equal(kerf_engine_describe(a)->context, 1 << 16);
    assert_ptr_equal(kerf_device_options_in(a->executor->setup.shared, &options, NULL).thread_pools,
                     kerf_device_options_in(b->executor->setup.shared, &options, NULL).thread_pools);
    kerf_engine_free(a);
    kerf_engine_free(b);
    kerf_device_context_free(context);
}

int main(void) {
    model = test_model_open(tiny_model_write("model", &(tiny_model){.context = 1 << 16}));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_engine_is_the_same_whichever_others_are_open),
        cmocka_unit_test(a_model_that_would_not_fit_alone_is_not_told_to_wait),
        cmocka_unit_test(a_context_past_the_longest_is_the_longest_and_threads_are_shared),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_model_free(model);
    return failed;
}
