/* The `arithmetic` option, and which placements share a fingerprint. Fingerprints stand in for the GPUs. */
#include <stdlib.h>

#include "device/device.h"
#include "support/engine_run.h"
#include "support/test.h"

static kerf_model *model;

static kerf_engine_options planned(const char *device, const char *arithmetic, const char *gpu_layers) {
    return (kerf_engine_options){.flags = KERF_ENGINE_PLAN_ONLY,
                                 .device = device,
                                 .arithmetic = arithmetic,
                                 .gpu_layers = gpu_layers,
                                 .chunk = 4};
}

static uint64_t fingerprint_of(kerf_engine_options options) {
    kerf_engine *engine = test_engine_open(model, options);
    const uint64_t number = strtoull(kerf_engine_describe(engine)->system_fingerprint + strlen("fp_"), NULL, 16);
    kerf_engine_free(engine);
    return number;
}

TEST(the_universal_arithmetic_has_one_fingerprint_wherever_it_runs) {
    const uint64_t cpu = fingerprint_of(planned("cpu", NULL, NULL));
    assert_int_equal(fingerprint_of(planned("auto", "Universal", NULL)), cpu);
    assert_int_equal(fingerprint_of(planned("vulkan_card", "universal", NULL)), cpu);
    assert_int_equal(fingerprint_of(planned("vulkan_card_dot", "auto", "1")), cpu);
    assert_int_equal(fingerprint_of(planned("vulkan_card,vulkan_software", NULL, "1,1")), cpu);
    assert_int_equal(fingerprint_of(planned("cuda_sm90a", "universal", NULL)), cpu);
    assert_int_equal(fingerprint_of(planned("cuda_sm80", NULL, "1")), cpu);
    assert_int_equal(fingerprint_of(planned("cuda_sm89,vulkan_card", NULL, "2,1")), cpu);
    assert_int_not_equal(fingerprint_of(planned("cuda_sm80", NULL, "99")), cpu);
    assert_int_equal(fingerprint_of(planned("cuda_sm80", "native", NULL)),
                     fingerprint_of(planned("cuda_sm80", NULL, NULL)));
}

TEST(under_a_lever_of_the_cpus_it_says_where_each_layer_is) {
    static const char *const levers[] = {"fast_exp", NULL};
    uint64_t found[3];
    for (int i = 0; i < 3; i++) {
        kerf_engine_options options = planned("vulkan_card", NULL, (const char *[]){"0", "1", "2"}[i]);
        options.levers = levers;
        found[i] = fingerprint_of(options);
    }
    assert_true(found[0] != found[1] && found[1] != found[2] && found[0] != found[2]);
}

TEST(a_device_that_lacks_the_arithmetic_is_refused_by_name) {
    assert_refused(test_engine_try(model, planned("vulkan", "native", NULL), &err), KERF_E_UNSUPPORTED,
                   "vulkan has only the universal arithmetic");
    assert_refused(test_engine_try(model, planned("cpu", "native", NULL), &err), KERF_E_UNSUPPORTED,
                   "whole model on CUDA cards, not --device cpu");
    assert_refused(test_engine_try(model, planned("cuda_sm80", "native", "1"), &err), KERF_E_UNSUPPORTED,
                   "whole model on CUDA cards");
    assert_refused(test_engine_try(model, planned("cpu", "exact", NULL), &err), KERF_E_ARGUMENT,
                   "arithmetic is 'exact'");
}

TEST(a_card_is_known_by_its_uuid_under_any_backend) {
    kerf_identity cuda = {KERF_BACKEND_CUDA, .physical = {true, .uuid = {7}}}, vulkan = cuda;
    vulkan.backend = KERF_BACKEND_VULKAN, vulkan.index = 1;
    assert_true(kerf_is_same_card(&cuda, &vulkan));
    vulkan.physical.uuid[15] = 1;
    assert_false(kerf_is_same_card(&cuda, &vulkan));
    assert_false(kerf_is_same_card(&(kerf_identity){0}, &(kerf_identity){0}));
}

static int open_model(void **state) {
    (void)state;
    model = test_model_open(tiny_model_write("llama", &(tiny_model){.layers = 3}));
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_universal_arithmetic_has_one_fingerprint_wherever_it_runs),
        cmocka_unit_test(under_a_lever_of_the_cpus_it_says_where_each_layer_is),
        cmocka_unit_test(a_device_that_lacks_the_arithmetic_is_refused_by_name),
        cmocka_unit_test(a_card_is_known_by_its_uuid_under_any_backend),
    };
    const int failures = cmocka_run_group_tests(tests, open_model, NULL);
    kerf_model_free(model);
    return failures;
}
