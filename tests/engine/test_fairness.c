/* How clients share sequences, pages and the prompt chunk, and what becomes of a request that nobody reads. */
#include <stdlib.h>

#include "engine/scheduler.h"
#include "support/engine_run.h"
#include "support/test.h"

enum { CONTEXT = 512, GREEDY = 1, MODEST = 2, MANY = 12 };

static const char *const families[] = {"llama", "mistral", "qwen3_5"};
static const kerf_sampling seeded = {.size = sizeof seeded, .seed = 1};

static kerf_model *open_family(const char *family) {
    const tiny_model shape = {
        .family = family, .layers = 2, .context = CONTEXT, .window = family == families[1] ? 40 : 0};
    return test_model_open(tiny_model_write(family, &shape));
}

/* Tokens that depend on the topic and the position alone. They last until the next call. */
static kerf_request_options job_of(uint64_t client, uint64_t topic, uint32_t count, uint32_t max_tokens) {
    static int32_t tokens[CONTEXT];
    for (uint32_t i = 0; i < count; i++) tokens[i] = (int32_t)(kerf_mix64(topic << 32 | i) % 255);
    return (kerf_request_options){.flags = KERF_REQUEST_LOGITS_HASH | KERF_REQUEST_IGNORE_EOS,
                                  .prompt = tokens,
                                  .prompt_count = count,
                                  .max_tokens = max_tokens,
                                  .sampling = &seeded,
                                  .client = client};
}

static void read_or_step(kerf_request *request) {
    const kerf_event *event = NULL;
    assert_ok(kerf_request_next(&event, request, 0, &err));
}

static uint64_t steps_for_one_token(kerf_engine *engine, uint64_t topic) {
    static test_result result;
    const uint64_t before = test_engine_stats(engine).steps;
    test_run(&result, engine, job_of(MODEST, topic, engine->info.chunk / 4, 1));
    return test_engine_stats(engine).steps - before;
}

/* One step may be under way when a request arrives, so two are left for it. */
static void probe_beside(const kerf_model *model, kerf_engine_options options, uint32_t requests, uint32_t prompt,
                         bool shares_prompt) {
    static test_result expected[MANY], result;
    kerf_engine *engine = test_engine_open(model, options);
    kerf_request *greedy[MANY];
    for (uint32_t i = 0; i < requests; i++)
        test_run(&expected[i], engine, job_of(0, shares_prompt ? 0 : i, prompt, 40 + i));
    kerf_engine_clear_cache(engine);
    for (uint32_t i = 0; i < requests; i++)
        greedy[i] = test_submit(engine, job_of(GREEDY, shares_prompt ? 0 : i, prompt, 40 + i));
    kerf_request *idle = test_submit(engine, job_of(GREEDY, 50, 1, 400));
    for (uint64_t probe = 0; probe < 30; probe++) {
        assert_in_range(steps_for_one_token(engine, 100 + probe), 1, 2);
        for (uint64_t i = 0; i < probe % 3; i++) read_or_step(idle);
    }
    kerf_request_free(idle);
    for (uint32_t i = 0; i < requests; i++) {
        test_collect(&result, greedy[i], KERF_FOREVER);
        test_require_same(&expected[i], &result, "beside a modest client");
    }
    test_require_nothing_held(engine);
    kerf_engine_free(engine);
}

TEST(one_client_cannot_keep_another_waiting) {
    for (size_t i = 0; i < KERF_COUNT(families); i++) {
        kerf_model *model = open_family(families[i]);
        kerf_engine_options options = {.chunk = 16, .max_sequences = 4, .draft = "none"};
        probe_beside(model, options, MANY, 5, true);
        probe_beside(model, options, 2, 400, false);
        options.chunk = 4; /* so that the sequences alone fill a step */
        probe_beside(model, options, MANY, 30, false);
        options.chunk = 16, options.max_sequences = MANY, options.kv_bytes = 3 * test_context_bytes(model, options);
        probe_beside(model, options, MANY, 150, false);
        kerf_model_free(model);
    }
}

TEST(long_prompts_take_turns_and_a_shared_one_is_computed_once) {
    static test_result result;
    kerf_model *model = open_family("llama");
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.chunk = 32});
    kerf_request *longer = test_submit(engine, job_of(GREEDY, 1, 500, 1));
    test_run(&result, engine, job_of(MODEST, 2, 96, 1));
    assert_int_equal(test_engine_stats(engine).steps, 2 * 3);
    test_collect(&result, longer, KERF_FOREVER);

    const uint64_t rows = test_engine_stats(engine).rows;
    kerf_request *requests[3];
    for (uint64_t client = 0; client < 3; client++)
        requests[client] = test_submit(engine, job_of(client, 3, 10 * 32 + 1, 1));
    for (size_t i = 0; i < 3; i++) test_collect(&result, requests[i], KERF_FOREVER);
    assert_int_equal(test_engine_stats(engine).rows - rows, 10 * 32 + 3);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(an_unread_request_is_parked_and_gives_up_its_place) {
    static test_result expected, result;
    for (size_t i = 0; i < KERF_COUNT(families); i++) {
        kerf_model *model = open_family(families[i]);
        for (uint32_t sequences = 1; sequences <= 2; sequences++) {
            kerf_engine *engine =
                test_engine_open(model, (kerf_engine_options){.max_sequences = sequences, .draft = "none"});
            kerf_request_options options = job_of(GREEDY, 0, 5, 200);
            test_run(&expected, engine, options);
            options.max_unread = 8;
            kerf_request *unread = test_submit(engine, options);
            test_run(&result, engine, job_of(MODEST, 1, 5, 100));
            assert_int_equal(test_engine_stats(engine).generated_tokens, 200 + 8 + 100);
            assert_int_equal(test_engine_stats(engine).preemptions, sequences == 1);
            assert_true(kerf_request_is_ready(unread));
            test_collect(&result, unread, KERF_FOREVER);
            test_require_same(&expected, &result, "parked");
            kerf_engine_free(engine);
        }
        kerf_model_free(model);
    }
}

/* Clients, readers and memory all at odds: every request still ends, with the bits that it has alone. */
TEST(a_random_crowd_makes_progress) {
    enum { JOBS = 24 };
    static test_result expected[JOBS], result;
    for (uint64_t round = 0; round < 12; round++) {
        uint64_t seed = round << 32;
        kerf_model *model = open_family(families[round % 3]);
        kerf_engine_options options = {.context = 256,
                                       .chunk = 8 << round % 4,
                                       .max_sequences = 1 + round % 5,
                                       .flags = round % 4 == 3 ? KERF_ENGINE_NO_PREFIX_CACHE : 0};
        options.kv_bytes = (1 + round % 2) * test_context_bytes(model, options);
        kerf_engine *engine = test_engine_open(model, options);
        kerf_request *requests[JOBS];
        for (int pass = 0; pass < 2; pass++) {
            for (uint64_t i = 0; i < JOBS; i++) {
                const uint64_t random = kerf_mix64(seed + i);
                kerf_request_options job =
                    job_of(random % 4, random / 4 % 3, 1 + random / 16 % 200, 1 + random / 4096 % 55);
                job.max_unread = random >> 62;
                if (pass == 0)
                    test_run(&expected[i], engine, job);
                else
                    requests[i] = test_submit(engine, job);
            }
        }
        for (uint64_t i = 0; i < JOBS; i++) {
            test_collect(&result, requests[i * 7 % JOBS], KERF_FOREVER);
            test_require_same(&expected[i * 7 % JOBS], &result, "in a crowd");
        }
        test_require_nothing_held(engine);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

/* The deep request gets every other step while the prompt takes its 8 chunks, and all steps before and after. */
TEST(a_deep_request_takes_turns_with_prompts) {
    enum { CHUNK = 16, DEPTH = 100, REPLY = 30 };
    static test_result expected[2], result;
    kerf_model *model = open_family("llama");
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE, .chunk = CHUNK});
    assert_int_equal(engine->scheduler->deep_position, UINT32_MAX);
    test_run(&expected[0], engine, job_of(0, 0, DEPTH, REPLY));
    test_run(&expected[1], engine, job_of(0, 1, 8 * CHUNK, 3));
    engine->scheduler->deep_position = DEPTH;
    kerf_request *deep = test_submit(engine, job_of(0, 0, DEPTH, REPLY));
    kerf_scheduler_await(engine->scheduler, deep, DEPTH + 1, UINT64_MAX);
    kerf_request *other = test_submit(engine, job_of(0, 1, 8 * CHUNK, 3));
    for (uint32_t step = 0; step < 18; step++) {
        const uint32_t tokens = deep->count, computed = other->sequence.computed;
        kerf_scheduler_await(engine->scheduler, deep, deep->ready, 0);
        assert_int_equal(deep->count - tokens, step % 2 || step >= 15);
        if (step < 15) assert_int_equal(other->sequence.computed - computed, step % 2 ? 0 : CHUNK);
    }
    test_collect(&result, deep, KERF_FOREVER), test_require_same(&expected[0], &result, "deep");
    test_collect(&result, other, KERF_FOREVER), test_require_same(&expected[1], &result, "beside it");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_client_cannot_keep_another_waiting),
        cmocka_unit_test(long_prompts_take_turns_and_a_shared_one_is_computed_once),
        cmocka_unit_test(an_unread_request_is_parked_and_gives_up_its_place),
        cmocka_unit_test(a_random_crowd_makes_progress),
        cmocka_unit_test(a_deep_request_takes_turns_with_prompts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
