/* What a Vulkan device is, what it refuses, and where its code comes from. */
#include <regex.h>

#include "cuda/stubs.h"
#include "device/vulkan/vulkan.h"
#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/fixture.h"
#include "vulkan/emulated_matrices.h"
#include "vulkan/software.h"

static const tiny_model small = {"llama", .layers = 1};

static kerf_engine_options on(const char *device) {
    return (kerf_engine_options){sizeof(kerf_engine_options), .device = device, .quant = "q4_0", .chunk = 1,
                                 .max_sequences = 1,          .context = 64,    .draft = "none"};
}

static void require_cpu_bits(const kerf_model *model, kerf_engine *engine) {
    static test_result expected, actual;
    test_job job;
    test_job_make(&job, 1, 1, 6);
    kerf_engine *cpu = test_engine_open(model, on("cpu"));
    test_run(&expected, cpu, job.options), test_run(&actual, engine, job.options);
    test_require_same(&expected, &actual, "Vulkan");
    kerf_engine_free(cpu), kerf_engine_free(engine);
}

TEST(a_software_device_is_no_card_and_auto_does_not_take_it) {
    kerf_device *device = NULL;
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = tested}, &err));
    assert_int_equal(device->identity.physical.present, !strstr(device->identity.fingerprint, "software"));
    device->ops->close(device);
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = "auto", .threads = 1}, &err));
    assert_true(device->identity.backend != KERF_BACKEND_VULKAN || device->identity.physical.present);
    device->ops->close(device);
    assert_refused(kerf_device_open(&device, &(kerf_device_options){.name = "vulkan:99"}, &err), KERF_E_UNSUPPORTED,
                   "there is no vulkan:99");
    assert_refused(kerf_device_open(&device, &(kerf_device_options){.name = "vulkan:"}, &err), KERF_E_ARGUMENT,
                   "vulkan[:N]");
    assert_refused(kerf_device_open(&device, &(kerf_device_options){.name = "vulkan_rtx"}, &err), KERF_E_ARGUMENT,
                   "not a fingerprint");
    assert_refused(kerf_device_open(&device, &(kerf_device_options){.name = "vulkan_card_dot_m4n16k32s32"}, &err),
                   KERF_E_ARGUMENT, "not a fingerprint");
}

/* The stub driver takes the place of CUDA's for the rest of the program. */
TEST(auto_takes_a_discrete_card_that_cuda_lacks_unless_cards_are_busy_or_hidden) {
    kerf_device *device = NULL;
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = tested}, &err));
    const bool is_discrete = !device->uses_host_memory;
    device->ops->close(device);
    enum { LACKS, BUSY, HIDDEN };
    unsetenv("CUDA_VISIBLE_DEVICES");
    for (int way = LACKS; way <= HIDDEN; way++) {
        *stub_driver_load() = (stub_driver){.version = 12040,
                                            .capability = 89,
                                            .card_count = way == BUSY,
                                            .cards = {{1 << 30, .is_unavailable = true}}};
        if (way == HIDDEN) setenv("CUDA_VISIBLE_DEVICES", "", 1);
        assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = "auto", .threads = 1}, &err));
        assert_int_equal(device->identity.backend,
                         is_discrete && way == LACKS ? KERF_BACKEND_VULKAN : KERF_BACKEND_CPU);
        device->ops->close(device);
    }
}

TEST(a_device_with_other_bits_is_refused_with_the_cause) {
    kerf_device *device = NULL;
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = tested}, &err));
    kerf_universal_gpu *self = (kerf_universal_gpu *)device;
    self->gpu.preamble =
        kerf_arena_printf(&self->gpu.arena, "%s#define sqrt(x) (sqrt(x) * 1.001)\n", self->gpu.preamble);
    self->gpu.revision++;
    bool lacks_only_fma = true;
    assert_refused(kerf_universal_probe(&lacks_only_fma, self, NULL, &err), KERF_E_UNSUPPORTED, "bits: sqrt(a) is");
    assert_false(lacks_only_fma);
    device->ops->close(device);
}

static void keep_warning(void *user, kerf_log_level level, const char *message) {
    if (level == KERF_LOG_WARNING) snprintf(user, 256, "%s", message);
}

TEST(matrices_with_other_bits_give_no_sibling) {
    const kerf_problem problem = {"linear", .dtype = KERF_Q4_0, .rows = 64, .n = 256, .k = 256};
    for (int is_faulty = 0; is_faulty < 2; is_faulty++) {
        kerf_device *device = NULL;
        char warning[256] = "";
        assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = tested}, &err));
        emulate_matrices(device, (kerf_matrix_shape){16, 16, 32, 32}, UINT32_MAX >> is_faulty,
                         &(kerf_observer){.log = keep_warning, .user = warning});
        kerf_sibling siblings[KERF_SIBLING_LIMIT];
        bool is_offered = false;
        for (size_t i = device->ops->siblings(device, &problem, siblings); i--;)
            is_offered |= strstr(siblings[i].name, "cooperative") != NULL;
        device->ops->close(device);
        assert_int_equal(is_offered, !is_faulty);
        assert_int_equal(strstr(warning, "left unused, so prompts are slower: row") != NULL, is_faulty);
    }
}

static VkResult refuse_batch(VkQueue queue, uint32_t count, const VkSubmitInfo *batches, VkFence fence) {
    (void)queue, (void)count, (void)batches, (void)fence;
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

/* Freeing memory submits the open batch, and has no way to return an error. */
TEST(nothing_runs_after_queued_work_is_lost) {
    kerf_device *device = NULL;
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = tested}, &err));
    kerf_gpu *gpu = (kerf_gpu *)device;
    kerf_gpu_memory memory = {0};
    assert_ok(kerf_gpu_allocate(gpu, &memory, 64, "a test", &err));
    assert_ok(gpu->ops->upload(gpu, memory.address, "abc", 4, &err));
    kerf_vulkan_of(gpu)->driver.QueueSubmit = refuse_batch;
    kerf_gpu_free(gpu, &memory);
    assert_refused(kerf_gpu_enter(gpu, &err), KERF_E_DEVICE, "vkQueueSubmit ran out of memory");
    device->ops->close(device);
}

TEST(what_has_no_kernel_is_refused_by_name) {
    const kerf_weight weight = {"w", .type = KERF_F32};
    const kerf_graph graph = {.weights = &weight};
    const kerf_node sent = {.op = KERF_OP_SEND}, biased = {KERF_OP_RMS_NORM, .weight_count = 2};
    const kerf_node windowed = {KERF_OP_ADD, .params.window = 3};
    assert_refused(kerf_universal_runs(&graph, &sent, &err), KERF_E_UNSUPPORTED, "the op send");
    assert_refused(kerf_universal_runs(&graph, &biased, &err), KERF_E_UNSUPPORTED,
                   "rms_norm with 0 inputs and 2 weights");
    assert_refused(kerf_universal_runs(&graph, &windowed, &err), KERF_E_UNSUPPORTED, "add with the attribute window");
}

TEST(a_bundle_takes_the_place_of_the_compiler) {
    kerf_model *model = test_model_open(tiny_model_write("llama", &small));
    kerf_device *device = NULL;
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = tested}, &err));
    const kerf_identity identity = device->identity;
    device->ops->close(device);
    kerf_engine_options options = on(identity.fingerprint);
    const char *bundle = test_path("code.bundle");
    setenv("KERF_CACHE", test_path("compiling"), 1);
    assert_ok(kerf_bundle_compile(model, &options, &err));
    assert_ok(kerf_bundle_export(bundle, &options, &err));
    setenv("KERF_CACHE", test_path("running"), 1);
    setenv("KERF_GLSLANG", test_path("nothing.so"), 1);
    options.device = tested;
    assert_refused(test_engine_try(model, options, &err), KERF_E_IO, "glslang-dev");
    options.bundle_path = bundle;
    require_cpu_bits(model, test_engine_open(model, options));
    setenv("KERF_GLSLANG", KERF_BINARY_DIR "/libkerf_glslang.so", 1);
    kerf_model_free(model);
}

/* No card is here, so this shows only that they compile. */
TEST(the_kernels_compile_as_cards_get_them) {
    kerf_model *model =
        test_model_open(tiny_model_write("hybrid", &(tiny_model){"qwen3_5_moe", .layers = 2, .ffn = 32}));
    kerf_engine_options options = on("vulkan_card_dot_m16n16k32s32");
    options.chunk = 32;
    assert_ok(kerf_bundle_compile(model, &options, &err));
    kerf_model_free(model);
}

TEST(weights_and_pages_may_lie_in_many_allocations) {
    kerf_model *model = test_model_open(tiny_model_write("layers", &(tiny_model){"llama", .layers = 3}));
    kerf_engine_options options = on(tested);
    options.flags = KERF_ENGINE_PLAN_ONLY, options.kv_bytes = 200000;
    kerf_engine *engine = test_engine_open(model, options);
    kerf_gpu *gpu = (kerf_gpu *)engine->executor->head->device;
    gpu->largest_allocation = 70000;
    engine->executor->options.flags = 0;
    assert_ok(kerf_engine_replan(engine, engine->executor->policy, NULL, &err));
    assert_true(gpu->packed.next && gpu->pages.next);
    require_cpu_bits(model, engine);
    kerf_model_free(model);
}

static PFN_vkQueueSubmit real_submit;
static uint32_t submissions;

static VkResult count_batch(VkQueue queue, uint32_t count, const VkSubmitInfo *batches, VkFence fence) {
    submissions++;
    return real_submit(queue, count, batches, fence);
}

TEST(a_long_step_is_several_submissions) {
    kerf_model *model = test_model_open(tiny_model_write("llama", &small));
    uint32_t counts[3];
    for (int way = 0; way < 3; way++) {
        kerf_engine *engine = test_engine_open(model, on(tested));
        kerf_vulkan *vulkan = (kerf_vulkan *)engine->executor->head->device;
        real_submit = vulkan->driver.QueueSubmit, vulkan->driver.QueueSubmit = count_batch, submissions = 0;
        if (way > 0) vulkan->work_limit = 1;
        vulkan->universal.gpu.device.plain_launches = way == 2;
        require_cpu_bits(model, engine);
        counts[way] = submissions;
    }
    assert_true(counts[1] > 2 * counts[0] && counts[2] > 2 * counts[0]);
    kerf_model_free(model);
}

TEST(a_loop_that_the_software_device_cuts_short_fails_the_step) {
    enum { ROWS = 256 };
    static const int32_t tokens[ROWS];
    const tiny_model shape = {"qwen3_5", .layers = 2, .hidden = 32, .key_heads = 1, .value_heads = 1, .key_dim = 256};
    test_fixture r;
    test_fixture_open(&r, tiny_model_write("long", &shape), "q4_0", (kerf_device_options){.name = tested}, NULL);
    test_fixture_plan_with(&r, NULL, KERF_MODE_PREFILL, ROWS, ROWS);
    uint32_t scan = 0;
    while (kerf_group_node(&r.plan, &r.plan.groups[scan], 0)->op != KERF_OP_GATED_DELTA) scan++;
    r.plan.groups += scan, r.plan.group_count = 1;
    assert_ok(test_fixture_compile(&r, ROWS / 32, 1, &err));
    const kerf_span span = {ROWS, .pages = {(const uint32_t[]){0, 1, 2, 3, 4, 5, 6, 7}}};
    const kerf_step step = {ROWS, tokens, &span, .span_count = 1};
    const bool is_software = !r.device->identity.physical.present;
    kerf_error why = {0};
    kerf_device_run(r.device, r.program, &step, kerf_isolated_groups(0, 1), &why);
    test_fixture_close(&r);
    require(is_software ? strstr(why.message, "cut a long loop short") != NULL : why.status == KERF_OK, "'%s'",
            why.message);
}

/* Mesa matches the program's name against its list of workarounds. Oniguruma's regcomp would read the flags otherwise.
 */
TEST(drivers_get_the_c_librarys_regular_expressions) {
    regex_t pattern;
    assert_int_equal(regcomp(&pattern, "^(a|b)+$", REG_EXTENDED), 0);
    assert_int_equal(regexec(&pattern, "ab", 0, NULL, 0), 0);
    assert_int_equal(regexec(&pattern, "AB", 0, NULL, 0), REG_NOMATCH);
    regfree(&pattern);
}

int main(int argc, char **argv) {
    find_software_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_takes_a_discrete_card_that_cuda_lacks_unless_cards_are_busy_or_hidden),
        cmocka_unit_test(a_software_device_is_no_card_and_auto_does_not_take_it),
        cmocka_unit_test(a_device_with_other_bits_is_refused_with_the_cause),
        cmocka_unit_test(matrices_with_other_bits_give_no_sibling),
        cmocka_unit_test(nothing_runs_after_queued_work_is_lost),
        cmocka_unit_test(what_has_no_kernel_is_refused_by_name),
        cmocka_unit_test(the_kernels_compile_as_cards_get_them),
        cmocka_unit_test(weights_and_pages_may_lie_in_many_allocations),
        cmocka_unit_test(a_long_step_is_several_submissions),
        cmocka_unit_test(a_loop_that_the_software_device_cuts_short_fails_the_step),
        cmocka_unit_test(a_bundle_takes_the_place_of_the_compiler),
        cmocka_unit_test(drivers_get_the_c_librarys_regular_expressions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
