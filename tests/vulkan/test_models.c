/* Whole requests on a GPU, and on splits with the CPU, have the CPU's logits, sampled text and fingerprint. */
#include "engine/engine.h"
#include "support/engine_run.h"
#include "vulkan/software.h"

enum { JOBS = 3 };

/* Two jobs run together. The third, which shares their start, comes after them. */
static void run_jobs(test_result out[JOBS], kerf_engine *engine) {
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS; i++) {
        test_job job;
        test_job_make(&job, i, 0, 40);
        for (int32_t t = 0; t < 40; t++) job.prompt[t] = t < 34 ? t * t % 7 : t + (int32_t)i;
        job.options.prompt_count = i == 1 ? 7 : 36 + i, job.options.max_tokens = 4 + i;
        job.options.flags &= ~(uint32_t)KERF_REQUEST_PROMPT_LOGPROBS;
        job.sampling.temperature = 0.7 * i;
        if (i == 2) test_collect(&out[0], requests[0], KERF_FOREVER), test_collect(&out[1], requests[1], KERF_FOREVER);
        requests[i] = test_submit(engine, job.options);
    }
    test_collect(&out[2], requests[2], KERF_FOREVER);
}

/* Returns the engine with the GPU, which has run the jobs. */
static kerf_engine *compare(const kerf_model *model, kerf_engine_options options) {
    static test_result expected[JOBS], actual[JOBS];
    kerf_engine *cpu = test_engine_open(model, (kerf_engine_options){.quant = "q4_0"});
    options.device = tested, options.arithmetic = "universal", options.quant = "q4_0";
    options.chunk = 8, options.max_sequences = 2, options.context = 64;
    kerf_engine *engine = test_engine_open(model, options);
    const kerf_engine_info *info = kerf_engine_describe(engine);
    assert_int_not_equal(info->device->backend, KERF_BACKEND_CPU);
    assert_string_equal(info->system_fingerprint, kerf_engine_describe(cpu)->system_fingerprint);
    run_jobs(expected, cpu), run_jobs(actual, engine);
    for (uint32_t i = 0; i < JOBS; i++) {
        require(expected[i].error.status == KERF_OK && expected[i].count > 0, "job %u failed on the CPU", i);
        test_require_same(&expected[i], &actual[i], info->placement);
    }
    kerf_engine_free(cpu);
    return engine;
}

static void note_rules(uint64_t *fired, const kerf_shard *shard) {
    for (const kerf_compiled *item = shard->plans.items; item < shard->plans.items + shard->plans.count; item++)
        for (uint32_t g = 0; g < item->plan.group_count; g++) fired[item->plan.groups[g].rule - shard->rules.items]++;
}

TEST(fusions_change_no_bit) {
    static const tiny_model shapes[] = {
        {"llama", .layers = 1, .tied = true}, {"gemma3", .window = 24}, {"lfm2", .layers = 2},
        {"mixtral", .layers = 1, .ffn = 32},  {"qwen3_5", .layers = 2},
    };
    uint64_t fired[256] = {0};
    for (size_t i = 0; i < KERF_COUNT(shapes); i++) {
        kerf_model *model = test_model_open(tiny_model_write(shapes[i].family, &shapes[i]));
        kerf_engine *engine = compare(model, (kerf_engine_options){0});
        const kerf_shard *shard = engine->executor->head;
        assert_true(engine->executor->shard_count == 1 && shard->rules.count <= KERF_COUNT(fired));
        assert_true(shard->graph.state_count || test_engine_stats(engine).cached_tokens == 32);
        note_rules(fired, shard);
        for (size_t r = 0; i + 1 == KERF_COUNT(shapes) && r < shard->rules.count; r++)
            require(fired[r] || shard->rules.items[r].pattern_count == 1 ||
                        strcmp(shard->rules.items[r].file, "rules/gpu.toml") != 0,
                    "'%s' is in no plan", shard->rules.items[r].id);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

TEST(splits_with_the_cpu_and_drafts_change_no_bit) {
    const tiny_model shape = {"qwen3_5_moe", .layers = 4, .ffn = 32, .draft_head = true};
    kerf_model *model = test_model_open(tiny_model_write("split", &shape));
    uint64_t seed = 3;
    for (int round = 0; round < 2; round++) {
        char layers[4], experts[4];
        snprintf(layers, sizeof layers, "%u", 2 + (uint32_t)(test_random(&seed) % 2));
        snprintf(experts, sizeof experts, "%u", round * (3 + (uint32_t)(test_random(&seed) % 2)));
        kerf_engine *engine = compare(model, (kerf_engine_options){.gpu_layers = layers,
                                                                   .cpu_experts = experts,
                                                                   .draft = round ? "ngram" : "mtp",
                                                                   .draft_length = 2});
        assert_int_equal(engine->executor->shard_count, 2);
        assert_true(round || test_engine_stats(engine).drafted_tokens > 0);
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
}

TEST(the_cpu_runs_the_ops_that_have_no_kernel) {
    kerf_model *model = test_model_open(tiny_model_write("indexed", &(tiny_model){.family = "qwen4"}));
    kerf_engine *engine = compare(model, (kerf_engine_options){0});
    const kerf_engine_info *info = kerf_engine_describe(engine);
    assert_true(info->share_count == 2 && info->shares[0]->layers == 0 && !info->shares[1]->taken_ops);
    assert_string_equal(info->shares[0]->taken_ops, "indexed_write, select_blocks, indexed_attention");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(int argc, char **argv) {
    find_software_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fusions_change_no_bit),
        cmocka_unit_test(splits_with_the_cpu_and_drafts_change_no_bit),
        cmocka_unit_test(the_cpu_runs_the_ops_that_have_no_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
