/* Whole requests on the GPU. */
#include "cuda/gpu.h"
#include "device/gpu/gpu.h"
#include "support/engine_run.h"
#include "support/structured.h"

enum { SEQUENCES = 128, LONGEST = 420, REPLY = 24 };

typedef struct {
    int32_t tokens[REPLY];
    char hash[33];
} answer;

static kerf_model *model;

static kerf_engine_options on(const char *device) {
    return (kerf_engine_options){sizeof(kerf_engine_options), KERF_ENGINE_NO_PREFIX_CACHE, device,
                                 .max_sequences = SEQUENCES};
}

/* Each index has a prompt and a length of its own. */
static kerf_request *submit(kerf_engine *engine, uint32_t index, uint32_t flags) {
    int32_t prompt[LONGEST];
    uint64_t seed = (uint64_t)index << 32;
    const size_t count = 1 + test_random(&seed) % (index % 8 ? 24 : LONGEST);
    for (size_t i = 0; i < count; i++) prompt[i] = (int32_t)(test_random(&seed) % 256);
    const kerf_sampling sampling = {sizeof sampling,
                                    KERF_GIVEN_TEMPERATURE,
                                    1 + index,
                                    index % 3 * 0.6,
                                    index % 2 * 20,
                                    index % 5 * 0.25,
                                    .repetition_penalty = index % 7 ? 1 : 1.3};
    const kerf_request_options options = {sizeof options,     flags | KERF_REQUEST_IGNORE_EOS, prompt, count, &sampling,
                                          .max_tokens = REPLY};
    kerf_request *request = NULL;
    assert_ok(kerf_request_submit(&request, engine, &options, &err));
    return request;
}

static answer finish(kerf_request *request) {
    answer a = {0};
    const kerf_event *event = NULL;
    for (size_t i = 0; i <= REPLY; i++) {
        assert_ok(kerf_request_next(&event, request, KERF_FOREVER, &err));
        if (i < REPLY) a.tokens[i] = event->token;
    }
    assert_int_equal(event->kind, KERF_EVENT_FINISH);
    snprintf(a.hash, sizeof a.hash, "%s", event->logits_hash);
    kerf_request_free(request);
    return a;
}

/* A request that asks for its logits' hash is sampled on the host, and one that does not on the GPU. */
TEST(batches_and_the_place_of_sampling_change_nothing) {
    static const uint32_t batches[] = {2, 3, 8, 13, 32, 50, SEQUENCES};
    const kerf_engine_options options = on("cuda");
    kerf_engine *engine = NULL;
    assert_ok(kerf_engine_open(&engine, model, &options, &err));
    answer alone[SEQUENCES];
    for (uint32_t i = 0; i < SEQUENCES; i++) alone[i] = finish(submit(engine, i, KERF_REQUEST_LOGITS_HASH));
    assert_string_not_equal(alone[0].hash, alone[1].hash);
    for (size_t b = 0; b < 2 * KERF_COUNT(batches); b++) {
        kerf_request *requests[SEQUENCES];
        for (uint32_t i = 0; i < batches[b / 2]; i++) requests[i] = submit(engine, i, b % 2 * KERF_REQUEST_LOGITS_HASH);
        for (uint32_t i = 0; i < batches[b / 2]; i++) {
            const answer together = finish(requests[i]);
            assert_memory_equal(together.tokens, alone[i].tokens, sizeof together.tokens);
            if (b % 2) assert_string_equal(together.hash, alone[i].hash);
        }
    }
    kerf_engine_stats stats = {.size = sizeof stats};
    kerf_engine_read_stats(&stats, engine);
    assert_int_equal(stats.most_running, SEQUENCES);
    kerf_engine_free(engine);
}

/* Each batch mixes requests that have the schema with some that do not. */
TEST(both_samplers_follow_a_schema_alike) {
    enum { COUNT = 40 };
    static const char schema[] =
        JSON({"type" : "array", "minItems" : 50, "items" : {"enum" : [ "a", "bc", 17, true ]}});
    static test_result results[2][COUNT];
    kerf_structure *structure = NULL;
    assert_ok(test_structure(&structure, model, (kerf_structure_options){.schema = schema}, &err));
    kerf_engine *engine = test_engine_open(model, on("cuda"));
    for (int on_host = 0; on_host < 2; on_host++) {
        kerf_request *requests[COUNT];
        for (int32_t i = 0; i < COUNT; i++) {
            const kerf_sampling sampling = {
                sizeof sampling, KERF_GIVEN_TEMPERATURE, 1 + (uint64_t)i, i % 3 * 0.6, i % 2 * 20, .top_p = 0.9};
            requests[i] = test_submit(engine, (kerf_request_options){.flags = on_host ? KERF_REQUEST_LOGITS_HASH : 0,
                                                                     .prompt = &i,
                                                                     1,
                                                                     &sampling,
                                                                     .max_tokens = REPLY,
                                                                     .structure = i % 5 ? structure : NULL});
        }
        for (size_t i = 0; i < COUNT; i++) test_collect(&results[on_host][i], requests[i], KERF_FOREVER);
    }
    for (size_t i = 0; i < COUNT; i++) {
        const test_result *result = &results[0][i];
        require(result->error.status == KERF_OK && (i % 5 == 0 || strchr(result->text, '[')), "'%s' %s", result->text,
                result->error.message);
        assert_memory_equal(result->tokens, results[1][i].tokens, sizeof result->tokens);
    }
    kerf_engine_free(engine);
    kerf_structure_free(structure);
}

/* Its prompt repeats itself, so that n-grams give drafts. */
static uint32_t run_with_drafts(int32_t tokens[LONGEST], const char *draft, double temperature) {
    kerf_engine_options options = on("cuda");
    options.draft = draft;
    options.draft_length = strcmp(draft, "none") != 0 ? 3 : 0;
    int32_t prompt[64];
    for (int i = 0; i < 64; i++) prompt[i] = i % 5;
    const kerf_sampling sampling = {sizeof sampling, KERF_GIVEN_TEMPERATURE, 1, .temperature = temperature};
    const kerf_request_options asked = {sizeof asked, KERF_REQUEST_IGNORE_EOS, prompt, 64,
                                        &sampling,    .max_tokens = LONGEST};
    kerf_engine *engine = NULL;
    kerf_request *request = NULL;
    const kerf_event *event = NULL;
    assert_ok(kerf_engine_open(&engine, model, &options, &err));
    assert_ok(kerf_request_submit(&request, engine, &asked, &err));
    for (size_t i = 0; i <= LONGEST; i++) {
        assert_ok(kerf_request_next(&event, request, KERF_FOREVER, &err));
        if (i < LONGEST) tokens[i] = event->token;
    }
    const uint32_t accepted = event->accepted_tokens;
    kerf_request_free(request);
    kerf_engine_free(engine);
    return accepted;
}

TEST(drafts_change_no_token) {
    uint32_t accepted = 0;
    for (int i = 0; i < 4; i++) {
        int32_t plain[LONGEST], drafted[LONGEST];
        run_with_drafts(plain, "none", i % 2 * 0.3);
        accepted += run_with_drafts(drafted, i / 2 ? kerf_model_describe(model)->path : "ngram", i % 2 * 0.3);
        assert_memory_equal(drafted, plain, sizeof plain);
    }
    assert_true(accepted > 0);
}

/* A matmul then has more than one band of rows, and each block of it and of attention takes several turns. */
TEST(a_long_step_gives_the_bytes_of_short_ones) {
    enum { LENGTH = 2700 };
    const tiny_model wide = {.type = KERF_BF16, .hidden = 1024, 2048, 8, .head_dim = 128, .context = 4096};
    kerf_model *own = NULL;
    assert_ok(kerf_model_open(&own, tiny_model_write("wide", &wide), NULL, &err));
    int32_t prompt[LENGTH];
    for (uint32_t i = 0; i < LENGTH; i++) prompt[i] = (int32_t)(kerf_mix64(i) % 256);
    const kerf_sampling greedy = {sizeof greedy, .given = KERF_GIVEN_TEMPERATURE};
    const kerf_request_options asked = {
        sizeof asked, KERF_REQUEST_LOGITS_HASH | KERF_REQUEST_IGNORE_EOS, prompt, LENGTH, &greedy, .max_tokens = REPLY};
    answer answers[2];
    for (int i = 0; i < 2; i++) {
        kerf_engine_options options = on("cuda");
        options.chunk = i ? 4096 : 16, options.max_sequences = 1, options.draft = "none";
        kerf_engine *engine = NULL;
        kerf_request *request = NULL;
        assert_ok(kerf_engine_open(&engine, own, &options, &err));
        assert_ok(kerf_request_submit(&request, engine, &asked, &err));
        answers[i] = finish(request);
        kerf_engine_free(engine);
    }
    assert_string_equal(answers[0].hash, answers[1].hash);
    kerf_model_free(own);
}

TEST(check_finds_equal_bytes) {
    const kerf_engine_options options = on("cuda");
    kerf_check_report *report = NULL;
    assert_ok(
        kerf_check(&report, model, &options, &(kerf_check_options){sizeof(kerf_check_options), .plans = 4}, &err));
    for (size_t i = 0; i < report->case_count; i++)
        require(report->cases[i]->result != KERF_CASE_DIFFERENT, "%s: %s", report->cases[i]->name,
                report->cases[i]->detail);
    kerf_check_report_free(report);
}

static void keep_warning(void *user, kerf_log_level level, const char *message) {
    if (level == KERF_LOG_WARNING) snprintf(user, 512, "%s", message);
}

TEST(auto_takes_the_gpu_unless_it_cannot_run_the_model) {
    char warning[512] = "";
    kerf_engine_options options = on("auto");
    options.log = keep_warning, options.user = warning;
    for (int unable = 0; unable < 2; unable++) {
        kerf_engine *engine = NULL;
        options.kv_cache_dtype = unable ? "f32" : NULL;
        assert_ok(kerf_engine_open(&engine, model, &options, &err));
        assert_int_equal(kerf_engine_describe(engine)->device->backend, unable ? KERF_BACKEND_CPU : KERF_BACKEND_CUDA);
        require((strstr(warning, "using --device cpu") != NULL) == unable, "the warning is '%s'", warning);
        kerf_engine_free(engine);
    }
}

/* Each engine's pages take most of the card. */
TEST(a_full_card_is_reported) {
    kerf_engine_options options = on("cuda");
    kerf_engine *first = NULL, *second = NULL;
    assert_ok(kerf_engine_open(&first, model, &options, &err));
    options.kv_bytes = kerf_engine_describe(first)->memory_bytes / 5 * 3;
    kerf_engine_free(first);
    assert_ok(kerf_engine_open(&first, model, &options, &err));
    assert_refused(kerf_engine_open(&second, model, &options, &err), KERF_E_MEMORY, "stop other programs");
    finish(submit(first, 0, 0));
    kerf_engine_free(first);
}

/* Another program takes all that is left of the card, between the opening and the first step. */
TEST(steps_need_no_more_memory_than_opening_took) {
    const kerf_engine_options options = on("cuda");
    answer answers[2];
    for (int is_full = 0; is_full < 2; is_full++) {
        kerf_engine *engine = NULL;
        assert_ok(kerf_engine_open(&engine, model, &options, &err));
        kerf_gpu *gpu = (kerf_gpu *)engine->executor->head->device;
        kerf_gpu_memory taken[256] = {0}, *next = taken;
        for (size_t size = (size_t)1 << 40; is_full && size >= 1 << 16 && next < taken + KERF_COUNT(taken);)
            if (kerf_gpu_allocate(gpu, next, size, "", NULL) == KERF_OK)
                next++;
            else
                size /= 2;
        answers[is_full] = finish(submit(engine, 0, KERF_REQUEST_LOGITS_HASH));
        while (next > taken) kerf_gpu_free(gpu, --next);
        kerf_engine_free(engine);
    }
    assert_string_equal(answers[0].hash, answers[1].hash);
}

static int open_model(void **state) {
    (void)state;
    const char *path = tiny_model_write(
        "model", &(tiny_model){"qwen2", KERF_BF16, .hidden = 256, .ffn = 320, .head_dim = 64, .window = 150});
    return kerf_model_open(&model, path, NULL, NULL);
}

int main(void) {
    need_gpu();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batches_and_the_place_of_sampling_change_nothing),
        cmocka_unit_test(drafts_change_no_token),
        cmocka_unit_test(a_long_step_gives_the_bytes_of_short_ones),
        cmocka_unit_test(check_finds_equal_bytes),
        cmocka_unit_test(auto_takes_the_gpu_unless_it_cannot_run_the_model),
        cmocka_unit_test(a_full_card_is_reported),
        cmocka_unit_test(both_samplers_follow_a_schema_alike),
        cmocka_unit_test(steps_need_no_more_memory_than_opening_took),
    };
    const int failed = cmocka_run_group_tests(tests, open_model, NULL);
    kerf_model_free(model);
    return failed;
}
