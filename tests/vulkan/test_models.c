/* Whole requests on a GPU, and on splits with the CPU, have the CPU's logits, sampled text and fingerprint. */
#include "engine/engine.h"
#include "kerf/embed.h"
#include "support/engine_run.h"
#include "support/tiny_adapter.h"
#include "vulkan/software.h"

enum { JOBS = 3 };

/* Two jobs run together. The third, which shares their start, comes after them. */
static void run_jobs(test_result out[JOBS], kerf_engine *engine, bool has_adapters) {
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS; i++) {
        test_job job;
        test_job_make(&job, i, 0, 40);
        for (int32_t t = 0; t < 40; t++) job.prompt[t] = t < 34 ? t * t % 7 : t + (int32_t)i;
        job.options.prompt_count = i == 1 ? 7 : 36 + i, job.options.max_tokens = 4 + i;
        job.options.flags &= ~(uint32_t)KERF_REQUEST_PROMPT_LOGPROBS;
        if (has_adapters) job.options.adapter = (const char *[]){"wide", NULL, "few"}[i];
        job.sampling.temperature = 0.7 * i;
        if (i == 2) test_collect(&out[0], requests[0], KERF_FOREVER), test_collect(&out[1], requests[1], KERF_FOREVER);
        requests[i] = test_submit(engine, job.options);
    }
    test_collect(&out[2], requests[2], KERF_FOREVER);
}

/* Returns the engine with the GPU, which has run the jobs. */
static kerf_engine *compare(const kerf_model *model, kerf_engine_options options) {
    static test_result expected[JOBS], actual[JOBS];
    kerf_engine *cpu = test_engine_open(model, (kerf_engine_options){.quant = "q4_0", .adapters = options.adapters});
    options.device = tested, options.arithmetic = "universal", options.quant = "q4_0";
    options.chunk = 8, options.max_sequences = 2, options.context = 64;
    kerf_engine *engine = test_engine_open(model, options);
    const kerf_engine_info *info = kerf_engine_describe(engine);
    assert_int_not_equal(info->device->backend, KERF_BACKEND_CPU);
    assert_string_equal(info->system_fingerprint, kerf_engine_describe(cpu)->system_fingerprint);
    run_jobs(expected, cpu, options.adapters), run_jobs(actual, engine, options.adapters);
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
        {"llama", .layers = 1, .tied = true},
        {"qwen2", .layers = 1, .head_dim = 128, .heads = 2, .kv_heads = 1},
        {"gemma3", .window = 24},
        {"lfm2", .layers = 2},
        {"mixtral", .layers = 1, .ffn = 32},
        {"qwen3_5", .layers = 2},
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

TEST(adapters_change_no_bit) {
    const char *base = tiny_model_write("base", &(tiny_model){"llama", .layers = 1, .tied = true});
    char wide[512], few[512];
    snprintf(wide, sizeof wide, "wide=%s", tiny_adapter_write("wide", base, &(tiny_adapter){.seed = 1, .rank = 131}));
    snprintf(few, sizeof few, "few=%s",
             tiny_adapter_write("few", base, &(tiny_adapter){.seed = 2, .rank = 1, .targets = "mlp"}));
    kerf_model *model = test_model_open(base);
    kerf_engine_free(compare(model, (kerf_engine_options){.adapters = (const char *[]){wide, few, NULL}}));
    kerf_model_free(model);
}

static kerf_embeddings *embed_on(const kerf_model *model, const char *device) {
    static const int32_t ids[] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4};
    const kerf_input inputs[] = {
        {.ids = ids, .id_count = 3}, {.ids = ids + 1, .id_count = 19}, {.ids = ids, .id_count = 1}};
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.device = device, .arithmetic = "universal", .chunk = 32});
    kerf_embeddings *result = NULL;
    assert_ok(kerf_embed(&result, engine, inputs, KERF_COUNT(inputs), NULL, &err));
    kerf_engine_free(engine);
    return result;
}

TEST(an_embedder_gives_the_cpus_vectors) {
    static const char *const poolings[] = {"cls", "last", "mean", "max"};
    const char *path = test_write_text(
        "embedder/config.json",
        "{\"model_type\": \"bert\", \"num_hidden_layers\": 1, \"hidden_size\": 32, \"intermediate_size\": 32, "
        "\"num_attention_heads\": 2, \"vocab_size\": 10, \"max_position_embeddings\": 32}");
    for (size_t i = 0; i < KERF_COUNT(poolings); i++) {
        kerf_model *model = NULL;
        assert_ok(kerf_model_open(&model, path,
                                  &(kerf_model_options){sizeof(kerf_model_options), .pooling = poolings[i]}, &err));
        kerf_embeddings *expected = embed_on(model, "cpu"), *actual = embed_on(model, tested);
        assert_memory_equal(actual->values, expected->values, expected->count * expected->dimensions * sizeof(float));
        kerf_embeddings_free(expected), kerf_embeddings_free(actual);
        kerf_model_free(model);
    }
}

TEST(the_cpu_runs_the_ops_that_have_no_kernel) {
    kerf_model *model =
        test_model_open(tiny_model_write("long", &(tiny_model){"qwen3_5", .layers = 2, .key_dim = 260}));
    kerf_engine *engine = compare(model, (kerf_engine_options){0});
    const kerf_engine_info *info = kerf_engine_describe(engine);
    assert_true(info->share_count == 2 && info->shares[0]->layers == 0 && !info->shares[1]->taken_ops);
    assert_string_equal(info->shares[0]->taken_ops, "gated_delta");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(int argc, char **argv) {
    find_software_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fusions_change_no_bit),
        cmocka_unit_test(splits_with_the_cpu_and_drafts_change_no_bit),
        cmocka_unit_test(adapters_change_no_bit),
        cmocka_unit_test(an_embedder_gives_the_cpus_vectors),
        cmocka_unit_test(the_cpu_runs_the_ops_that_have_no_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
