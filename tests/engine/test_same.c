/* The promise: nothing but the tokens before a position decides its logits. */
#include <fenv.h>
#include <stdio.h>

#include "engine/scheduler.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

static const tiny_model families[] = {
    {.family = "llama", .type = KERF_BF16, .tied = true},
    {.family = "mistral", .window = 40},
    {.family = "qwen2", .type = KERF_F16, .window = 24},
    {.family = "qwen3"},
    {.family = "gpt2"},
    {.family = "gemma4", .layers = 4, .window = 24, .shared_layers = 2, .input_width = 32, .k_eq_v = true},
    {.family = "qwen3_moe", .ffn = 32},
};

static void compare_variants(const kerf_model *model, const char *name, kerf_engine_options base) {
    static test_result expected[TEST_MIX];
    base.flags = KERF_ENGINE_NO_PREFIX_CACHE;
    kerf_engine *first = test_engine_open(model, base);
    test_mix_run(expected, first, false);
    test_mix_compare(expected, first, true, name);
    assert_int_equal(test_engine_stats(first).most_running, TEST_MIX);

    kerf_engine_options variants[5 + KERF_ISA_LIMIT] = {{.threads = 2, .chunk = 1},
                                                        {.threads = 3, .chunk = 7},
                                                        {.threads = 7, .max_sequences = 2},
                                                        {.flags = KERF_ENGINE_NO_FUSION},
                                                        {.context = 200}};
    const char *isas[KERF_ISA_LIMIT];
    const size_t isa_count = kerf_device_isas(isas);
    for (size_t i = 0; i < isa_count; i++) variants[5 + i].isa = isas[i];
    for (size_t i = 0; i < 5 + isa_count; i++) {
        char what[64];
        snprintf(what, sizeof what, "%s, variant %zu", name, i);
        variants[i].quant = base.quant;
        variants[i].kv_cache_dtype = base.kv_cache_dtype;
        kerf_engine *engine = test_engine_open(model, variants[i]);
        test_mix_compare(expected, engine, true, what);
        assert_true(engine->info.reproducible);
        assert_string_equal(engine->info.system_fingerprint, first->info.system_fingerprint);
        kerf_engine_free(engine);
    }
    kerf_engine_free(first);
}

TEST(batches_threads_chunks_instruction_sets_and_fusion_change_nothing) {
    for (size_t f = 0; f < KERF_COUNT(families); f++) {
        kerf_model *model = test_model_open(tiny_model_write(families[f].family, &families[f]));
        compare_variants(model, families[f].family, (kerf_engine_options){0});
        kerf_model_free(model);
    }
}

TEST(nor_do_they_with_quantized_weights_or_another_cache_type) {
    kerf_model *model = test_model_open(tiny_model_write("qwen3", &families[3]));
    compare_variants(model, "q8_0", (kerf_engine_options){.quant = "q8_0", .kv_cache_dtype = "bf16"});
    compare_variants(model, "q4_0", (kerf_engine_options){.quant = "q4_0", .kv_cache_dtype = "q8_0"});
    compare_variants(model, "fp8 KV", (kerf_engine_options){.kv_cache_dtype = "fp8"});
    compare_variants(model, "q4_0 KV", (kerf_engine_options){.kv_cache_dtype = "q4_0"});
    kerf_model_free(model);
}

TEST(planning_again_with_any_picks_changes_nothing) {
    static test_result expected[TEST_MIX];
    kerf_model *model = test_model_open(tiny_model_write("qwen3", &families[3]));
    kerf_engine *engine = test_engine_open(
        model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE, .quant = "q4_0", .chunk = 48});
    test_mix_run(expected, engine, false);
    kerf_random_picks random = {engine->executor->head->device, 1, .takes_reference = true};
    for (int round = 0; round < 8; round++) {
        const kerf_policy policy = {.kv_type = KERF_F16, .reference_only = round % 4 == 3};
        engine->executor->head->picker = kerf_random_picker(&random);
        assert_ok(kerf_engine_replan(engine, policy, NULL, &err));
        test_mix_compare(expected, engine, round % 2, "random picks");
    }
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static kerf_engine *open_with_lever(const kerf_model *model, const char *modes) {
    char rule[400];
    snprintf(rule, sizeof rule,
             "schema = 1\n[[rule]]\nid = 'mine'\npattern = [{ op = 'silu_mul' }]\nkernels = ['rowwise']\n"
             "emitter = 'rowwise'\nrepeat = 'once'\nrows = [1, 8192]\nmodes = [%s]\nnumerics = 'differs'\n"
             "lever = 'mine'\npriority = 9999\ncite = 'rules/cpu.toml'\n",
             modes);
    return test_engine_open(model, (kerf_engine_options){.rules_path = test_write_text("rules.toml", rule),
                                                         .levers = (const char *[]){"mine", NULL}});
}

TEST(a_lever_changes_the_fingerprint_and_counts_as_reproducible_only_if_it_applies_everywhere) {
    kerf_model *model = test_model_open(tiny_model_write("qwen3", &families[3]));
    kerf_engine *plain = test_engine_open(model, (kerf_engine_options){0});
    kerf_engine *everywhere = open_with_lever(model, "'decode', 'multi_seq', 'prefill'");
    kerf_engine *in_prompts = open_with_lever(model, "'prefill'");
    assert_string_not_equal(plain->info.system_fingerprint, everywhere->info.system_fingerprint);
    assert_string_not_equal(everywhere->info.system_fingerprint, in_prompts->info.system_fingerprint);
    assert_true(everywhere->info.reproducible && !in_prompts->info.reproducible);
    kerf_engine_free(in_prompts);
    kerf_engine_free(everywhere);
    kerf_engine_free(plain);
    kerf_model_free(model);
}

TEST(the_callers_rounding_mode_changes_nothing_and_is_kept) {
    static test_result expected[TEST_MIX];
    kerf_model *model = test_model_open(tiny_model_write("qwen3", &families[3]));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.quant = "q8_0"});
    test_mix_run(expected, engine, true);
    kerf_engine_free(engine);
    fesetround(FE_UPWARD);
    engine = test_engine_open(model, (kerf_engine_options){.quant = "q8_0"});
    static test_result results[TEST_MIX];
    test_mix_run(results, engine, true);
    const int mode = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(mode, FE_UPWARD);
    for (uint32_t i = 0; i < TEST_MIX; i++) test_require_same(&expected[i], &results[i], "rounding upward");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(scoring_a_reply_gives_the_log_probabilities_that_generating_it_gave) {
    static test_result generated, scored;
    kerf_model *model = test_model_open(tiny_model_write("qwen2", &families[2]));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.chunk = 70});
    const uint32_t flags = KERF_REQUEST_PROMPT_LOGPROBS | KERF_REQUEST_LOGITS_HASH;
    test_run(&generated, engine,
             (kerf_request_options){.flags = flags | KERF_REQUEST_LOGPROBS | KERF_REQUEST_IGNORE_EOS,
                                    .prompt = (int32_t[]){5, 6, 7},
                                    .prompt_count = 3,
                                    .sampling = &(kerf_sampling){sizeof(kerf_sampling), .seed = 1},
                                    .max_tokens = 150,
                                    .top_logprobs = 5});
    test_run(
        &scored, engine,
        (kerf_request_options){.flags = flags, .prompt = generated.tokens, .prompt_count = 153, .top_logprobs = 5});
    assert_true(isnan(scored.logprobs[0]) && scored.logprobs[152] < 0);
    assert_int_equal(scored.finish.generated_tokens, 0);
    generated.text[0] = '\0';
    test_require_same(&generated, &scored, "scoring");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(two_models_take_turns) {
    static test_result alone[2], mixed;
    kerf_model *models[2];
    kerf_engine *engines[2];
    kerf_request *requests[2];
    test_job job;
    test_job_make(&job, 3, 0, 60);
    job.options.max_tokens = 20;
    for (size_t i = 0; i < 2; i++) {
        models[i] = test_model_open(tiny_model_write(families[i].family, &families[i]));
        engines[i] = test_engine_open(models[i], (kerf_engine_options){.threads = 2});
        test_run(&alone[i], engines[i], job.options);
    }
    assert_string_not_equal(alone[0].logits_hash, alone[1].logits_hash);
    for (size_t i = 0; i < 2; i++) requests[i] = test_submit(engines[i], job.options);
    for (size_t step = 0; step < 30; step++)
        kerf_scheduler_await(engines[step % 2]->scheduler, requests[step % 2], UINT32_MAX, 0);
    for (size_t i = 0; i < 2; i++) {
        test_collect(&mixed, requests[i], KERF_FOREVER);
        test_require_same(&alone[i], &mixed, "beside another model");
        kerf_engine_free(engines[i]);
        kerf_model_free(models[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batches_threads_chunks_instruction_sets_and_fusion_change_nothing),
        cmocka_unit_test(nor_do_they_with_quantized_weights_or_another_cache_type),
        cmocka_unit_test(planning_again_with_any_picks_changes_nothing),
        cmocka_unit_test(a_lever_changes_the_fingerprint_and_counts_as_reproducible_only_if_it_applies_everywhere),
        cmocka_unit_test(the_callers_rounding_mode_changes_nothing_and_is_kept),
        cmocka_unit_test(scoring_a_reply_gives_the_log_probabilities_that_generating_it_gave),
        cmocka_unit_test(two_models_take_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
