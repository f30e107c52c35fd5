/* One model on the card twice over, and on the card and the CPU. */
#include <stdlib.h>

#include "cuda/gpu.h"
#include "support/engine_run.h"

enum { JOBS = 4, POSITIONS = 70, VOCABULARY = 320 };

/* The first is wide enough for a chunk's rows to go from pinned memory. */
static const tiny_model dense = {"llama", KERF_F16, .layers = 4, .hidden = 320, .tied = true};
static const tiny_model odd = {"gpt2", .layers = 4, .hidden = 60, .ffn = 75, .heads = 3};
static const tiny_model sparse = {"qwen3_moe", KERF_F16, .layers = 4};
static const tiny_model hybrid = {"qwen3_5", KERF_F16, .layers = 4};
static const tiny_model sharing = {"gemma4", KERF_F16, .layers = 8, .shared_layers = 2, .input_width = 32};

/* Odd jobs ask for no hash, so the card draws their tokens. */
static void run_jobs(test_result results[JOBS], const kerf_model *model, kerf_engine_options options, size_t shares,
                     char fingerprint[32]) {
    options.chunk = 32, options.max_sequences = JOBS, options.threads = 2;
    kerf_engine *engine = test_engine_open(model, options);
    assert_int_equal(engine->info.share_count, shares);
    assert_ok(kerf_executor_overlap_from(engine->executor, 1, &err)); /* as if they were several cards */
    snprintf(fingerprint, 32, "%s", engine->info.system_fingerprint);
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS; i++) {
        test_job job;
        test_job_make(&job, i, 0, 120);
        job.options.max_tokens = 8 + 5 * i;
        if (i % 2) job.options.flags = KERF_REQUEST_IGNORE_EOS, job.options.top_logprobs = 0;
        requests[i] = test_submit(engine, job.options);
    }
    for (uint32_t i = 0; i < JOBS; i++) test_collect(&results[i], requests[i], KERF_FOREVER);
    kerf_engine_free(engine);
}

static void assert_same(const tiny_model *tiny, kerf_engine_options a, size_t a_shares, kerf_engine_options b,
                        size_t b_shares) {
    static test_result expected[JOBS], actual[JOBS];
    char fingerprints[2][32];
    kerf_model *model = test_model_open(tiny_model_write(tiny->family, tiny));
    run_jobs(expected, model, a, a_shares, fingerprints[0]);
    run_jobs(actual, model, b, b_shares, fingerprints[1]);
    for (uint32_t i = 0; i < JOBS; i += 2) {
        test_require_same(&expected[i], &actual[i], tiny->family);
        assert_int_equal(actual[i + 1].count, 8 + 5 * (i + 1));
        assert_memory_equal(actual[i + 1].tokens, expected[i + 1].tokens, sizeof actual->tokens);
    }
    assert_string_equal(fingerprints[0], fingerprints[1]);
    kerf_model_free(model);
}

TEST(two_devices_give_the_bytes_of_one) {
    const tiny_model *const models[] = {&dense, &odd, &sparse, &hybrid, &sharing};
    const kerf_engine_options one = {.device = "cuda"}, two = {.device = "cuda:0,cuda:0"};
    for (size_t i = 0; i < KERF_COUNT(models); i++) assert_same(models[i], one, 1, two, 2);
    assert_same(&sparse, (kerf_engine_options){.device = "cuda", .cpu_experts = "3"}, 2,
                (kerf_engine_options){.device = two.device, .gpu_layers = "1,3", .cpu_experts = "3"}, 3);
}

TEST(a_split_by_rows_gives_the_bytes_of_one_card) {
    const tiny_model *const models[] = {&dense, &sparse, &hybrid, &odd, &sharing};
    kerf_engine_options one = {.device = "cuda"}, two = {.device = "cuda:0,cuda:0", .split = "rows"};
    for (size_t i = 0; i < KERF_COUNT(models); i++) assert_same(models[i], one, 1, two, 2);
    one.quant = two.quant = "q4_0", one.arithmetic = two.arithmetic = "universal", two.device = "cuda:0,cuda:0,cuda:0";
    assert_same(&sparse, one, 1, two, 3);
}

TEST(rows_also_pass_through_pinned_memory) {
    setenv("KERF_CUDA_PEER_ACCESS", "0", 1);
    assert_same(&dense, (kerf_engine_options){.device = "cuda"}, 1,
                (kerf_engine_options){.device = "cuda:0,cuda:0,cuda:0", .split = "rows"}, 3);
    unsetenv("KERF_CUDA_PEER_ACCESS");
}

TEST(a_draft_changes_nothing) {
    const kerf_engine_options plain = {.device = "cuda", .gpu_layers = "2"};
    kerf_engine_options drafted = plain;
    drafted.draft = tiny_model_write("draft", &dense), drafted.draft_length = 3;
    assert_same(&dense, plain, 2, drafted, 2);
    tiny_model headed = hybrid;
    headed.draft_head = true, drafted.draft = "mtp";
    assert_same(&headed, plain, 2, drafted, 2);
    drafted.device = "cuda:0,cuda:0", drafted.gpu_layers = NULL, drafted.split = "rows";
    assert_same(&headed, (kerf_engine_options){.device = "cuda"}, 1, drafted, 2);
}

static void keep_logits(void *user, uint32_t position, const float *logits, uint32_t count) {
    memcpy((float *)user + (size_t)position * count, logits, count * sizeof *logits);
}

static void score(float *logits, const kerf_model *model, kerf_engine_options options) {
    static test_result result;
    int32_t prompt[POSITIONS + 1];
    for (size_t i = 0; i <= POSITIONS; i++) prompt[i] = (int32_t)(kerf_mix64(i) % VOCABULARY);
    options.chunk = 32, options.max_sequences = 1, options.threads = 2;
    kerf_engine *engine = test_engine_open(model, options);
    test_run(&result, engine,
             (kerf_request_options){.flags = KERF_REQUEST_PROMPT_LOGPROBS,
                                    .prompt = prompt,
                                    .prompt_count = POSITIONS + 1,
                                    .on_logits = keep_logits,
                                    .user = logits});
    kerf_engine_free(engine);
}

static void assert_as_the_cpu(const tiny_model *tiny, kerf_engine_options options) {
    static float expected[POSITIONS][VOCABULARY], actual[POSITIONS][VOCABULARY];
    memset(actual, 0xff, sizeof actual);
    kerf_model *model = test_model_open(tiny_model_write(tiny->family, tiny));
    score(*expected, model, (kerf_engine_options){.device = "cpu"});
    score(*actual, model, options);
    kerf_model_free(model);
    assert_memory_equal(actual, expected, sizeof actual);
}

TEST(a_split_with_the_cpu_gives_the_cpus_bytes) {
    assert_as_the_cpu(&dense, (kerf_engine_options){.device = "cuda", .gpu_layers = "2"});
    assert_as_the_cpu(&odd, (kerf_engine_options){.device = "cuda", .gpu_layers = "3"});
    assert_as_the_cpu(&hybrid, (kerf_engine_options){.device = "cuda", .gpu_layers = "2"});
    assert_as_the_cpu(&sparse, (kerf_engine_options){.device = "cuda", .cpu_experts = "2"});
    assert_as_the_cpu(&sparse, (kerf_engine_options){.device = "cuda", .gpu_layers = "3", .cpu_experts = "4"});
}

static void check(const tiny_model *tiny, kerf_engine_options options) {
    kerf_model *model = test_model_open(tiny_model_write(tiny->family, tiny));
    kerf_check_report *report = NULL;
    options.size = sizeof options, options.threads = 2;
    assert_ok(
        kerf_check(&report, model, &options, &(kerf_check_options){sizeof(kerf_check_options), .plans = 1}, &err));
    for (size_t i = 0; i < report->case_count; i++)
        require(report->cases[i]->result != KERF_CASE_DIFFERENT, "%s, %s: %s", tiny->family, report->cases[i]->name,
                report->cases[i]->detail);
    kerf_check_report_free(report);
    kerf_model_free(model);
}

TEST(check_finds_equal_bytes) {
    check(&dense, (kerf_engine_options){.device = "cuda:0,cuda:0", .gpu_layers = "1,2"});
    check(&dense, (kerf_engine_options){.device = "cuda:0,cuda:0", .split = "rows"});
    check(&hybrid, (kerf_engine_options){.device = "cuda:0,cuda:0", .split = "rows"});
    check(&sparse, (kerf_engine_options){.device = "cuda", .cpu_experts = "2"});
    check(&hybrid, (kerf_engine_options){.device = "cuda", .gpu_layers = "2"});
}

/* The card shrinks until auto must leave layers on the CPU. */
TEST(a_small_card_takes_what_fits) {
    const tiny_model tiny = {"mistral", KERF_F16, .layers = 4, .hidden = 256, .ffn = 1024};
    kerf_model *model = test_model_open(tiny_model_write(tiny.family, &tiny));
    kerf_engine_options options = {.flags = KERF_ENGINE_PLAN_ONLY, .gpu_memory_bytes = 900 << 20};
    options.device = kerf_devices(NULL, 0) == 2 ? "auto" : "cuda:0,cpu";
    uint32_t layers = tiny.layers;
    while (layers == tiny.layers) {
        options.gpu_memory_bytes -= 3 << 20;
        kerf_engine *engine = test_engine_open(model, options);
        const kerf_share *first = engine->info.shares[0];
        if (first->device->backend == KERF_BACKEND_CPU) layers -= first->layers;
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
    assert_in_range(layers, 1, tiny.layers - 1);
    char pinned[16];
    snprintf(pinned, sizeof pinned, "%u", layers);
    options.flags = 0;
    assert_same(&tiny, options, 2, (kerf_engine_options){.device = "cuda:0", .gpu_layers = pinned}, 2);
}

/* An argument names the tests to run, with * for any letters. */
int main(int argc, char **argv) {
    need_gpu();
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_devices_give_the_bytes_of_one),
        cmocka_unit_test(a_draft_changes_nothing),
        cmocka_unit_test(a_split_with_the_cpu_gives_the_cpus_bytes),
        cmocka_unit_test(check_finds_equal_bytes),
        cmocka_unit_test(a_small_card_takes_what_fits),
        cmocka_unit_test(a_split_by_rows_gives_the_bytes_of_one_card),
        cmocka_unit_test(rows_also_pass_through_pinned_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
