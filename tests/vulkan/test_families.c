/* Every family and every weight type has the CPU's fingerprint, logits and sampled text on a GPU, and on a random split
   with the CPU. Each case has a type and a family. `vulkan_families I N` runs every Nth case from the Ith. With no
   arguments a card runs all, and the software device, which takes ten seconds for each, none. */
#include "base/embedded.h"
#include "engine/engine.h"
#include "support/engine_run.h"
#include "vulkan/software.h"

extern const kerf_embedded kerf_circuit_files[];

enum { JOBS = 2 };

static size_t first_case, case_step = 1;

static kerf_engine *run_jobs(test_result out[JOBS], const kerf_model *model, kerf_engine_options options) {
    options.arithmetic = "universal", options.draft = "none", options.threads = 1;
    options.chunk = 2, options.max_sequences = JOBS, options.context = 64, options.kv_bytes = 4 << 20;
    kerf_engine *engine = test_engine_open(model, options);
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS; i++) {
        test_job job;
        test_job_make(&job, i, i, 40);
        for (int32_t t = 0; t < 40; t++) job.prompt[t] = t * t % 251;
        job.options.prompt_count = i ? 3 : 35, job.options.max_tokens = 6;
        job.options.flags &= ~(uint32_t)KERF_REQUEST_PROMPT_LOGPROBS;
        job.sampling.temperature = 0.8;
        requests[i] = test_submit(engine, job.options);
    }
    for (uint32_t i = 0; i < JOBS; i++) {
        test_collect(&out[i], requests[i], KERF_FOREVER);
        require(out[i].error.status == KERF_OK && out[i].count > 0, "%s: %s", options.device, out[i].error.message);
    }
    return engine;
}

static void compare(const test_result expected[JOBS], const kerf_engine *cpu, const kerf_model *model,
                    kerf_engine_options options, size_t shares) {
    static test_result actual[JOBS];
    kerf_engine *engine = run_jobs(actual, model, options);
    const kerf_engine_info *info = kerf_engine_describe(engine);
    assert_true(info->device->backend != KERF_BACKEND_CPU && info->share_count == shares);
    assert_string_equal(info->system_fingerprint, cpu->info.system_fingerprint);
    for (uint32_t i = 0; i < JOBS; i++) test_require_same(&expected[i], &actual[i], info->placement);
    kerf_engine_free(engine);
}

/* A bare config has random weights, in any type. */
static void run_case(const char *family, kerf_dtype type, uint64_t seed) {
    static test_result expected[JOBS];
    const uint32_t layers = strcmp(family, "nemotron_h") == 0 ? 4 : 3;
    const uint32_t window = strncmp(family, "gemma", 5) == 0 || strcmp(family, "mistral") == 0 ? 24 : 0;
    tiny_model_write(family, &(tiny_model){family, .layers = layers, .hidden = 256, .ffn = 256, .window = window});
    kerf_model *model = test_model_open(test_path("%s/config.json", family));
    kerf_engine_options options = {.device = "cpu", .quant = kerf_dtypes[type].name};
    kerf_engine *cpu = run_jobs(expected, model, options);
    const kerf_graph *graph = &cpu->executor->head->graph;
    bool has_type = false, has_experts = false;
    for (const kerf_weight *w = graph->weights; w < graph->weights + graph->weight_count; w++)
        has_type |= w->use == KERF_WEIGHT_MATRIX && w->type == type, has_experts |= w->experts > 0;
    require(has_type, "%s has no matrix of %s", family, options.quant);
    options.device = tested;
    compare(expected, cpu, model, options, 1);
    char on_gpu[4], experts[4];
    snprintf(on_gpu, sizeof on_gpu, "%u", 1 + (uint32_t)(test_random(&seed) % (layers - 1)));
    snprintf(experts, sizeof experts, "%u", (uint32_t)(test_random(&seed) % (layers + 1)));
    options.gpu_layers = on_gpu, options.cpu_experts = has_experts ? experts : NULL;
    compare(expected, cpu, model, options, 2);
    print_message("%s, %s: %s %s\n", family, options.quant, cpu->info.system_fingerprint, expected[0].logits_hash);
    kerf_engine_free(cpu);
    kerf_model_free(model);
}

TEST(every_family_and_type_gives_one_answer) {
    size_t families = 0;
    while (kerf_circuit_files[families].name) families++;
    require(families > 0 && first_case < KERF_DTYPE_COUNT && case_step > 0, "there is no such case");
    for (size_t i = first_case; i < KERF_MAX(families, KERF_DTYPE_COUNT); i += case_step) {
        const char *file = strrchr(kerf_circuit_files[i % families].name, '/') + 1;
        char family[64];
        snprintf(family, sizeof family, "%.*s", (int)strcspn(file, "."), file);
        run_case(family, (kerf_dtype)(i % KERF_DTYPE_COUNT), i);
    }
}

int main(int argc, char **argv) {
    if (argc <= 2 && !getenv("KERF_TEST_DEVICE")) return printf("skipped: it needs a card, or arguments\n"), 77;
    if (argc > 2) first_case = strtoul(argv[1], NULL, 10), case_step = strtoul(argv[2], NULL, 10);
    find_software_device(1, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_family_and_type_gives_one_answer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
