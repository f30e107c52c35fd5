/* Batching, the prefix cache, preemption, cancellation and failures. */
#include "engine/scheduler.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { JOBS = 200, CONTEXT = 256 };

static const uint32_t compared = KERF_REQUEST_LOGITS_HASH | KERF_REQUEST_IGNORE_EOS;
static const kerf_sampling seeded = {.size = sizeof seeded, .seed = 1};

static kerf_model *open_small(const char *family, uint32_t window) {
    const tiny_model shape = {
        .family = family, .hidden = 32, .ffn = 32, .heads = 2, .kv_heads = 1, .context = 4096, .window = window};
    return test_model_open(tiny_model_write(family, &shape));
}

/* Tokens that depend on the topic and the position alone. They last until the next call. */
static kerf_request_options prompt_of(uint64_t topic, uint32_t count, uint32_t max_tokens) {
    static int32_t tokens[4096];
    for (uint32_t i = 0; i < count; i++) tokens[i] = (int32_t)(kerf_mix64(topic << 32 | i) % 255);
    return (kerf_request_options){.size = sizeof(kerf_request_options),
                                  .flags = compared,
                                  .prompt = tokens,
                                  .prompt_count = count,
                                  .max_tokens = max_tokens,
                                  .sampling = &seeded};
}

static void run_load(test_result *results, uint32_t count, kerf_engine *engine, uint32_t concurrency) {
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < count + concurrency; i++) {
        if (i >= concurrency) test_collect(&results[i - concurrency], requests[i - concurrency], KERF_FOREVER);
        if (i >= count) continue;
        test_job job;
        test_job_make(&job, i, i % 5, 160);
        job.options.max_tokens = i % 8 < 2 ? CONTEXT - (uint32_t)job.options.prompt_count : 1 + i % 7;
        requests[i] = test_submit(engine, job.options);
    }
}

static kerf_engine_stats compare_load(const test_result *expected, uint32_t count, kerf_engine *engine,
                                      uint32_t concurrency, const char *what) {
    static test_result results[JOBS];
    run_load(results, count, engine, concurrency);
    for (uint32_t i = 0; i < count; i++) test_require_same(&expected[i], &results[i], what);
    const kerf_engine_stats stats = test_engine_stats(engine);
    assert_int_equal(stats.kv_used_bytes + stats.running + stats.waiting, 0);
    return stats;
}

static void compare_loads(const char *family, uint32_t window, uint32_t count) {
    static test_result expected[JOBS];
    kerf_model *model = open_small(family, window);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE});
    run_load(expected, count, engine, 1);
    assert_int_equal(test_engine_stats(engine).cached_tokens, 0);
    kerf_engine_free(engine);

    engine = test_engine_open(model, (kerf_engine_options){0});
    const kerf_engine_stats cold = compare_load(expected, count, engine, 32, "cold");
    const kerf_engine_stats warm = compare_load(expected, count, engine, 32, "warm");
    assert_true(cold.most_running > 16 && warm.cached_tokens > 2 * cold.cached_tokens);
    kerf_engine_free(engine);

    kerf_engine_options tight = {.context = CONTEXT, .chunk = 24};
    const uint64_t least = test_context_bytes(model, tight);
    for (uint32_t concurrency = 1; concurrency <= 32; concurrency += 31) {
        tight.kv_bytes = least * (concurrency == 1 ? 1 : 2 + (window ? 3 : 0));
        engine = test_engine_open(model, tight);
        const kerf_engine_stats stats = compare_load(expected, count, engine, concurrency, "few pages");
        assert_true(stats.evictions > 0 && stats.kv_touched_bytes <= tight.kv_bytes);
        if (concurrency > 1) assert_true(stats.cached_tokens > 0 && (window || stats.preemptions > 0));
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
}

TEST(load_cache_eviction_and_preemption_change_no_answer) { compare_loads("llama", 0, JOBS); }
TEST(nor_do_they_under_a_window) { compare_loads("mistral", 40, 64); }
TEST(nor_with_a_window_on_some_layers) { compare_loads("qwen2", 70, 64); }

TEST(preempted_requests_give_the_same_answers) {
    enum { COUNT = 8 };
    static test_result expected[COUNT], result;
    for (uint32_t variant = 0; variant < 4; variant++) {
        kerf_model *model = open_small("qwen2", variant & 1 ? 100 : 0);
        kerf_engine_options options = {
            .context = CONTEXT, .chunk = 16, .flags = variant & 2 ? KERF_ENGINE_NO_PREFIX_CACHE : 0};
        options.kv_bytes = 2 * test_context_bytes(model, options);
        kerf_engine *engine = test_engine_open(model, options);
        kerf_request *requests[COUNT];
        for (uint32_t i = 0; i < COUNT; i++) test_run(&expected[i], engine, prompt_of(i, 3 + i * 5, 0));
        assert_int_equal(test_engine_stats(engine).preemptions, 0);
        for (uint32_t i = 0; i < COUNT; i++) requests[i] = test_submit(engine, prompt_of(i, 3 + i * 5, 0));
        for (uint32_t i = COUNT; i-- > 0;) {
            test_collect(&result, requests[i], KERF_FOREVER);
            test_require_same(&expected[i], &result, "preempted");
        }
        assert_true(test_engine_stats(engine).preemptions > 2);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

static uint32_t cached_by(kerf_engine *engine, kerf_request_options options, const char *salt) {
    static test_result result;
    options.cache_salt = salt;
    test_run(&result, engine, options);
    return result.finish.cached_tokens;
}

TEST(conversations_that_take_turns_run_only_their_new_tokens) {
    for (uint32_t window = 0; window <= 100; window += 100) {
        kerf_model *model = open_small("mistral", window);
        kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.max_sequences = 1});
        const uint32_t page = engine->executor->head->device->page_positions, whole = 1999 / page * page;
        for (uint64_t topic = 0; topic < 2; topic++)
            assert_int_equal(cached_by(engine, prompt_of(topic, 2000, 150), NULL), 0);
        const uint64_t rows = test_engine_stats(engine).rows;
        for (uint64_t topic = 0; topic < 2; topic++)
            assert_int_equal(cached_by(engine, prompt_of(topic, 2050, 1), NULL), whole);
        assert_int_equal(test_engine_stats(engine).rows - rows, 2 * (2050 - whole));
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

TEST(a_prefix_is_shared_only_under_one_salt_and_never_in_place_of_scoring) {
    kerf_model *model = open_small("llama", 0);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    const uint32_t page = engine->executor->head->device->page_positions;
    kerf_request_options options = prompt_of(0, 2 * page, 1);
    assert_int_equal(cached_by(engine, options, "a"), 0);
    assert_int_equal(cached_by(engine, options, "b"), 0);
    assert_int_equal(cached_by(engine, options, NULL), 0);
    assert_int_equal(cached_by(engine, options, "a"), page); /* the last token must run, to give logits */
    options.prompt += page;
    assert_int_equal(cached_by(engine, options, "a"), 0); /* the same tokens at other positions */
    options = prompt_of(0, 2 * page, 1);
    options.flags |= KERF_REQUEST_PROMPT_LOGPROBS;
    assert_int_equal(cached_by(engine, options, "a"), 0);
    kerf_engine_clear_cache(engine);
    assert_int_equal(test_engine_stats(engine).kv_cached_bytes, 0);
    assert_int_equal(cached_by(engine, prompt_of(0, 2 * page, 1), "a"), 0);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

/* Its delay would tell one user what another is asking. */
TEST(a_request_waits_for_a_prefix_only_under_its_own_salt) {
    kerf_model *model = open_small("llama", 0);
    for (uint32_t same = 0; same < 2; same++) {
        kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
        kerf_request_options options = prompt_of(0, 100, 1);
        options.cache_salt = "a";
        kerf_request *first = test_submit(engine, options);
        assert_int_equal(cached_by(engine, options, same ? "a" : "b") > 0, same);
        assert_int_equal(test_engine_stats(engine).steps, 1 + same);
        kerf_request_free(first);
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
}

TEST(choices_share_their_prompt_and_draw_apart) {
    static test_result results[3];
    kerf_model *model = open_small("llama", 0);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    const uint32_t page = engine->executor->head->device->page_positions;
    kerf_request_options options = prompt_of(0, 2 * page + 1, 20);
    kerf_request *requests[3];
    for (options.choice = 0; options.choice < 3; options.choice++)
        requests[options.choice] = test_submit(engine, options);
    for (uint32_t i = 0; i < 3; i++) test_collect(&results[i], requests[i], KERF_FOREVER);
    assert_int_equal(test_engine_stats(engine).cached_tokens, 4 * page);
    assert_memory_not_equal(results[0].tokens, results[1].tokens, sizeof results[0].tokens);
    assert_memory_not_equal(results[1].tokens, results[2].tokens, sizeof results[0].tokens);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(a_window_keeps_reusing_a_few_pages) {
    static test_result result;
    kerf_model *model = open_small("mistral", 40);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.chunk = 32});
    test_run(&result, engine, prompt_of(0, 3000, 500));
    assert_true(test_engine_stats(engine).kv_touched_bytes <= 2 * engine->info.kv_bytes);
    assert_true(engine->scheduler->kv.most_pages[0] * engine->executor->head->device->page_positions < 400);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static const kerf_event *next_event(kerf_request *request, int32_t timeout_ms) {
    const kerf_event *event = NULL;
    assert_ok(kerf_request_next(&event, request, timeout_ms, &err));
    return event;
}

TEST(a_long_prompt_delays_a_stream_by_one_chunk) {
    kerf_model *model = open_small("llama", 0);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.chunk = 10});
    kerf_request *stream = test_submit(engine, prompt_of(0, 4, 100));
    assert_non_null(next_event(stream, KERF_FOREVER));
    kerf_request *prompt = test_submit(engine, prompt_of(1, 1000, 1));
    for (uint64_t step = 1; step <= 20; step++) {
        assert_int_equal(next_event(stream, KERF_FOREVER)->kind, KERF_EVENT_TOKEN);
        assert_int_equal(test_engine_stats(engine).rows, 4 + 11 * step);
    }
    kerf_request_free(prompt);
    kerf_request_free(stream);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(cancelling_frees_the_slot_while_queued_prefilling_or_generating) {
    static test_result result;
    kerf_model *model = open_small("llama", 0);
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.chunk = 10, .max_sequences = 1, .max_queue = 1});
    for (uint32_t steps = 0; steps <= 6; steps += 3) {
        kerf_request *dropped = test_submit(engine, prompt_of(steps, 50, 0)), *refused = NULL;
        kerf_request *waiting = test_submit(engine, prompt_of(9, 2, 1));
        const kerf_request_options third = prompt_of(9, 2, 1);
        assert_refused(kerf_request_submit(&refused, engine, &third, &err), KERF_E_BUSY, "queue is full");
        for (uint32_t i = 0; i < steps; i++) assert_null(next_event(waiting, 0));
        kerf_request_cancel(dropped);
        assert_non_null(next_event(waiting, 0));
        test_collect(&result, dropped, KERF_FOREVER);
        assert_int_equal(result.finish.finish, KERF_FINISH_CANCELLED);
        assert_int_equal(result.finish.generated_tokens, steps == 6 ? 2 : 0);
        assert_int_equal(result.count, result.finish.generated_tokens);
        kerf_request_free(waiting);
    }
    const kerf_engine_stats stats = test_engine_stats(engine);
    assert_true(stats.cancelled == 3 && stats.finished == 3 && stats.refused == 3 && stats.kv_used_bytes == 0);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static void fail_one_request(const char *family) {
    static test_result expected, result;
    kerf_model *model = test_model_poisoned(family, &(tiny_model){.family = family});
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.chunk = 50});
    kerf_request_options sound = prompt_of(0, 5, 20);
    sound.logit_bias = &(kerf_token_value){TEST_POISONED_TOKEN, -INFINITY};
    sound.logit_bias_count = 1;
    test_run(&expected, engine, sound);

    int32_t tokens[200] = {[199] = TEST_POISONED_TOKEN};
    kerf_request *beside = test_submit(engine, sound);
    test_collect(&result, test_submit(engine, (kerf_request_options){.prompt = tokens, .prompt_count = 200}),
                 KERF_FOREVER);
    assert_int_equal(result.error.status, KERF_E_NUMERIC);
    assert_non_null(strstr(result.error.message, "position 199"));
    test_collect(&result, beside, KERF_FOREVER);
    test_require_same(&expected, &result, "beside a failure");
    assert_int_equal(
        cached_by(engine, (kerf_request_options){.prompt = tokens, .prompt_count = 199, .max_tokens = 1}, NULL), 0);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(logits_that_are_not_finite_fail_one_request_and_leave_no_pages) {
    fail_one_request("llama");
    fail_one_request("mixtral");
}

static kerf_status run_and_fail(kerf_device *device, const kerf_program *program, const kerf_step *step,
                                kerf_group_range range, kerf_error *err) {
    (void)device, (void)program, (void)step, (void)range;
    return kerf_fail(err, KERF_E_MEMORY, "it fell off the bus");
}

TEST(a_device_error_fails_every_request) {
    static test_result result;
    kerf_model *model = open_small("llama", 0);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.max_sequences = 2});
    const kerf_request_options options = prompt_of(0, 5, 20);
    kerf_request *requests[3];
    for (size_t i = 0; i < 3; i++) requests[i] = test_submit(engine, options);
    assert_non_null(next_event(requests[0], KERF_FOREVER));
    kerf_device_ops ops = *engine->executor->head->device->ops;
    ops.submit = run_and_fail;
    engine->executor->head->device->ops = &ops;
    for (size_t i = 0; i < 3; i++) {
        test_collect(&result, requests[i], KERF_FOREVER);
        assert_int_equal(result.error.status, KERF_E_DEVICE);
        assert_int_equal(result.count, i == 1); /* the token from before the fault */
    }
    assert_refused(kerf_request_submit(&requests[0], engine, &options, &err), KERF_E_DEVICE, "fell off the bus");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(load_cache_eviction_and_preemption_change_no_answer),
        cmocka_unit_test(nor_do_they_under_a_window),
        cmocka_unit_test(nor_with_a_window_on_some_layers),
        cmocka_unit_test(preempted_requests_give_the_same_answers),
        cmocka_unit_test(conversations_that_take_turns_run_only_their_new_tokens),
        cmocka_unit_test(a_prefix_is_shared_only_under_one_salt_and_never_in_place_of_scoring),
        cmocka_unit_test(a_request_waits_for_a_prefix_only_under_its_own_salt),
        cmocka_unit_test(choices_share_their_prompt_and_draw_apart),
        cmocka_unit_test(a_window_keeps_reusing_a_few_pages),
        cmocka_unit_test(a_long_prompt_delays_a_stream_by_one_chunk),
        cmocka_unit_test(cancelling_frees_the_slot_while_queued_prefilling_or_generating),
        cmocka_unit_test(logits_that_are_not_finite_fail_one_request_and_leave_no_pages),
        cmocka_unit_test(a_device_error_fails_every_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
