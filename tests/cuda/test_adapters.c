/* LoRA adapters on the GPU: near the CPU's log-probabilities, and the same bytes alone and among others. An argument
   selects the cases whose names match it. */
#include <math.h>

#include "base/arena.h"
#include "cuda/gpu.h"
#include "kerf/quantize.h"
#include "support/engine_run.h"
#include "support/tiny_adapter.h"

enum { CHOICES = 4, JOBS = 8, PROMPT = 21 };

static kerf_arena texts;
static const char *const names[CHOICES] = {NULL, "all", "few", "wide"};

static const char *named(const char *name, const char *base, tiny_adapter adapter) {
    return kerf_arena_printf(&texts, "%s=%s", name, tiny_adapter_write(name, base, &adapter));
}

/* Jobs 0 to 3 have one prompt, which is longer than a tile of rows, and the others a short one. */
static kerf_request *submit(kerf_engine *engine, uint32_t job, const char *adapter) {
    int32_t prompt[PROMPT];
    for (uint32_t i = 0; i < PROMPT; i++) prompt[i] = (int32_t)(i * 7 + job / CHOICES);
    const kerf_sampling greedy = {.size = sizeof greedy, .given = KERF_GIVEN_TEMPERATURE};
    return test_submit(engine, (kerf_request_options){.flags = KERF_REQUEST_LOGITS_HASH | KERF_REQUEST_LOGPROBS |
                                                               KERF_REQUEST_PROMPT_LOGPROBS,
                                                      .prompt = prompt,
                                                      .prompt_count = job < CHOICES ? PROMPT : 3,
                                                      .max_tokens = 3,
                                                      .sampling = &greedy,
                                                      .adapter = adapter});
}

static void run_alone(test_result out[JOBS], kerf_engine *engine) {
    for (uint32_t i = 0; i < JOBS; i++) {
        test_collect(&out[i], submit(engine, i, names[i % CHOICES]), KERF_FOREVER);
        assert_int_equal(out[i].error.status, KERF_OK);
    }
    kerf_engine_free(engine);
}

static void compare_mixed(const test_result expected[JOBS], kerf_engine *engine, const char *what) {
    static test_result result;
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS; i++) requests[i] = submit(engine, i, names[i % CHOICES]);
    for (uint32_t i = 0; i < JOBS; i++) {
        test_collect(&result, requests[i], KERF_FOREVER);
        test_require_same(&expected[i], &result, what);
    }
}

static double distance(const test_result *a, const test_result *b) {
    double sum = 0;
    for (uint32_t i = 1; i < PROMPT; i++) sum += pow(a->logprobs[i] - b->logprobs[i], 2);
    return sqrt(sum);
}

static kerf_model *open_base(const char *folder, const char *quant) {
    kerf_model *model = test_model_open(folder);
    if (!quant) return model;
    const char *path = test_path("%s.gguf", quant);
    assert_ok(
        kerf_quantize(model, path, &(kerf_quantize_options){sizeof(kerf_quantize_options), .quant = quant}, &err));
    kerf_model_free(model);
    return test_model_open(path);
}

/* The CPU gets the same weights widened to f32, since it would round the inputs of quantized ones to 8 bits. */
static void check(tiny_model shape, const char *quant, uint32_t widest_rank) {
    static test_result cpu[JOBS], alone[JOBS], plain;
    const char *base = tiny_model_write(shape.family, &shape);
    /* Under the usual scale a high rank moves the logits too little to tell from f16's rounding. */
    const tiny_adapter wide = {.seed = 3, .rank = widest_rank, .extra_config = "\"use_rslora\": true"};
    const char *const list[] = {named("all", base, (tiny_adapter){.seed = 1, .rank = 16}),
                                named("few", base, (tiny_adapter){.seed = 2, .rank = 1, .targets = "0.mlp"}),
                                named("wide", base, wide), NULL};
    kerf_model *model = open_base(base, quant);
    kerf_engine_options options = {.flags = KERF_ENGINE_NO_PREFIX_CACHE,
                                   .device = "cpu",
                                   .threads = 1,
                                   .context = 64,
                                   .chunk = 64,
                                   .quant = quant ? "f32" : NULL,
                                   .max_sequences = JOBS,
                                   .adapters = list};
    run_alone(cpu, test_engine_open(model, options));
    options.device = "cuda", options.quant = NULL;
    run_alone(alone, test_engine_open(model, options));
    for (uint32_t i = 1; i < CHOICES; i++) {
        const double error = distance(&alone[i], &cpu[i]), effect = distance(&cpu[0], &cpu[i]);
        printf("'%s' moves them by %.3f and is off by %.3f\n", names[i], effect, error);
        assert_true(error < effect / 10);
    }

    options.adapters = NULL;
    kerf_engine *engine = test_engine_open(model, options);
    test_collect(&plain, submit(engine, 0, NULL), KERF_FOREVER);
    test_require_same(&alone[0], &plain, "with no adapter loaded");
    kerf_engine_free(engine);

    options.flags |= KERF_ENGINE_UPDATES;
    engine = test_engine_open(model, options);
    for (uint32_t i = CHOICES; --i;)
        assert_ok(kerf_engine_add_adapter(engine, names[i], test_path("%s", names[i]), NULL, &err));
    compare_mixed(alone, engine, "in one batch");
    assert_ok(kerf_engine_pause(engine, KERF_PAUSE_RELEASE_WEIGHTS, &err));
    assert_ok(kerf_engine_resume(engine, &err));
    compare_mixed(alone, engine, "after a pause");
    kerf_engine_free(engine);

    options.flags |= KERF_ENGINE_NO_FUSION, options.adapters = list, options.chunk = 16;
    setenv("KERF_CUDA_PORTABLE", "1", 1);
    engine = test_engine_open(model, options);
    unsetenv("KERF_CUDA_PORTABLE");
    compare_mixed(alone, engine, "unfused, in portable kernels");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(over_a_quantized_base) { check((tiny_model){.family = "llama", .ffn = 1120}, "q8_0", 70); }
TEST(odd_widths_and_biases) { check((tiny_model){.family = "gpt2", .hidden = 48, .ffn = 50}, NULL, 33); }
TEST(inputs_with_headroom) { check((tiny_model){.family = "gemma3"}, NULL, 300); }
TEST(a_hybrid_in_bf16) { check((tiny_model){.family = "qwen3_5", .type = KERF_BF16}, NULL, 32); }
TEST(a_wide_input) { check((tiny_model){.family = "qwen3", .layers = 1, .ffn = 8256}, NULL, 17); }

int main(int argc, char **argv) {
    need_gpu();
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(over_a_quantized_base), cmocka_unit_test(odd_widths_and_biases),
        cmocka_unit_test(inputs_with_headroom),  cmocka_unit_test(a_hybrid_in_bf16),
        cmocka_unit_test(a_wide_input),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_arena_free(&texts);
    return failed;
}
