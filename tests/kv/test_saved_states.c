/* Recurrent state: its slots' memory, and the saved states that let the prefix cache serve it. */
#include "engine/scheduler.h"
#include "executor/memory.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { PAGE = 32, CONTEXT = 4096 };

typedef struct {
    int32_t tokens[CONTEXT];
    uint32_t count;
} text;

/* Its slot is as large as 24 pages, which is then the least stride. */
static const tiny_model shape = {"qwen3_5",     .layers = 2,   .hidden = 32,       .ffn = 32,     .heads = 1,
                                 .kv_heads = 1, .head_dim = 8, .context = CONTEXT, .key_dim = 64, .value_dim = 64};

static kerf_model *model;
static kerf_engine *uncached;
static test_result result;

static void append(text *to, uint64_t topic, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        to->tokens[to->count++] = (int32_t)(kerf_mix64(topic << 32 | i) % TEST_POISONED_TOKEN);
}

static void append_reply(text *to) {
    memcpy(to->tokens + to->count, result.tokens, result.count * sizeof *to->tokens);
    to->count += result.count;
}

static kerf_request_options asking(const text *prompt, uint32_t reply) {
    static const kerf_sampling seeded = {.size = sizeof seeded, .seed = 1};
    return (kerf_request_options){.flags = KERF_REQUEST_LOGITS_HASH | KERF_REQUEST_IGNORE_EOS,
                                  .prompt = prompt->tokens,
                                  .prompt_count = prompt->count,
                                  .max_tokens = reply,
                                  .sampling = &seeded};
}

static void require_as_uncached(kerf_request_options options) {
    static test_result expected;
    test_run(&expected, uncached, options);
    test_require_same(&expected, &result, "from a saved state");
}

/* How many of the prompt's tokens were reused. */
static uint32_t ask(kerf_engine *engine, const text *prompt, uint32_t reply) {
    test_run(&result, engine, asking(prompt, reply));
    require_as_uncached(asking(prompt, reply));
    return result.finish.cached_tokens;
}

TEST(a_repeated_prompt_is_reused_whatever_the_chunk) {
    static const uint32_t chunks[] = {1, 7, 256};
    text prompt = {0};
    append(&prompt, 1, 300);
    for (size_t i = 0; i < KERF_COUNT(chunks); i++) {
        kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.chunk = chunks[i]});
        for (int pass = 0; pass < 3; pass++) assert_int_equal(ask(engine, &prompt, 40), pass ? 288 : 0);
        kerf_engine_clear_cache(engine);
        assert_int_equal(test_engine_stats(engine).kv_cached_bytes, 0);
        kerf_engine_free(engine);
    }
}

TEST(a_next_turn_is_reused_whether_or_not_it_quotes_the_reply) {
    for (uint32_t length = 4 * PAGE - 1; length < 4 * PAGE + 10; length++) {
        kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.max_sequences = 1});
        text first = {0};
        append(&first, 1, length);
        ask(engine, &first, 80);
        text quoting = first, rewritten = first;
        append_reply(&quoting);
        append(&quoting, 2, 10);
        rewritten.count -= 7;
        append(&rewritten, 3, 50);
        assert_int_equal(ask(engine, &quoting, 2), 6 * PAGE);
        assert_int_equal(ask(engine, &rewritten, 2), length < 4 * PAGE + 8 ? 3 * PAGE : 4 * PAGE);
        kerf_engine_free(engine);
    }
}

/* The rows that prompts with a common start cost, when they come at once. */
static uint64_t rows_for_many(uint32_t count, uint32_t common, uint32_t own, uint32_t chunk) {
    static text prompts[8];
    kerf_request *requests[8];
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.chunk = chunk});
    for (uint32_t i = 0; i < 2 * count; i++) {
        text *prompt = &prompts[i % count];
        if (i < count) *prompt = (text){0}, append(prompt, 1, common), append(prompt, 2 + i, own);
        kerf_request_options options = asking(prompt, 3);
        options.choice = i % count;
        if (i < count)
            requests[i] = test_submit(engine, options);
        else
            test_collect(&result, requests[i - count], KERF_FOREVER), require_as_uncached(options);
    }
    const uint64_t rows = test_engine_stats(engine).rows - 2 * count;
    kerf_engine_free(engine);
    return rows;
}

TEST(choices_and_a_shared_start_are_computed_at_most_twice) {
    for (uint32_t chunk = 100; chunk < 1000; chunk *= 8) {
        assert_int_equal(rows_for_many(8, 300, 0, chunk), 300 + 7 * 12);
        assert_int_equal(rows_for_many(8, 300, 100, chunk), 2 * 400 + 6 * 112);
    }
}

TEST(a_long_prompt_has_strides) {
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    assert_int_equal(engine->scheduler->kv.stride, 24);
    text prompt = {0};
    append(&prompt, 1, 3000);
    test_run(&result, engine, asking(&prompt, 1));
    prompt.count = 2700;
    append(&prompt, 2, 40);
    assert_int_equal(ask(engine, &prompt, 1), 4 * 512);
    kerf_engine_free(engine);
}

TEST(two_conversations_take_turns_in_a_few_slots) {
    static text talks[2];
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.max_sequences = 1});
    for (uint32_t turn = 0; turn < 24; turn++) {
        text *talk = &talks[turn % 2];
        const uint32_t known = talk->count;
        append(talk, turn, known ? 20 : 600);
        test_run(&result, engine, asking(talk, 40));
        if (turn >= 22) require_as_uncached(asking(talk, 40));
        assert_int_equal(result.finish.cached_tokens, known ? (known - 1) / PAGE * PAGE : 0);
        append_reply(talk);
    }
    const uint64_t pages = (talks[0].count + talks[1].count) / PAGE + 4;
    assert_in_range(test_engine_stats(engine).kv_touched_bytes, 0,
                    2 * pages * kerf_executor_page_bytes(engine->executor, 0) + 9 * engine->info.state_bytes);
    kerf_engine_free(engine);
}

TEST(a_reply_keeps_one_checkpoint_and_none_without_the_cache) {
    text prompt = {0};
    append(&prompt, 1, 100);
    for (uint32_t caches = 0; caches < 2; caches++) {
        kerf_engine *engine =
            test_engine_open(model, (kerf_engine_options){.flags = caches ? 0 : KERF_ENGINE_NO_PREFIX_CACHE});
        test_run(&result, engine, asking(&prompt, 400));
        const kerf_engine_stats stats = test_engine_stats(engine);
        assert_int_equal(stats.kv_touched_bytes, 16 * kerf_executor_page_bytes(engine->executor, 0) +
                                                     (1 + 2 * caches) * engine->info.state_bytes);
        assert_int_equal(stats.steps, 400 + caches);
        kerf_engine_free(engine);
    }
}

static kerf_engine_stats run_load(uint64_t kv_bytes, uint32_t chunk) {
    enum { JOBS = 24, AT_ONCE = 6 };
    static test_job jobs[JOBS];
    kerf_request *requests[JOBS];
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.context = 256, .chunk = chunk, .kv_bytes = kv_bytes});
    assert_in_range(engine->info.kv_pool_bytes, 1, kv_bytes);
    for (uint32_t i = 0; i < JOBS + AT_ONCE; i++) {
        if (i >= AT_ONCE) {
            test_collect(&result, requests[i - AT_ONCE], KERF_FOREVER);
            require_as_uncached(jobs[i - AT_ONCE].options);
        }
        if (i >= JOBS) continue;
        test_job_make(&jobs[i], i, i % 3, 160);
        requests[i] = test_submit(engine, jobs[i].options);
    }
    const kerf_engine_stats stats = test_engine_stats(engine);
    assert_int_equal(stats.kv_used_bytes, 0);
    kerf_engine_free(engine);
    return stats;
}

TEST(slots_count_within_the_budget) {
    const uint64_t slot = uncached->info.state_bytes, pages = 8 * kerf_executor_page_bytes(uncached->executor, 0);
    assert_true(slot > 4 * 64 * 64 * sizeof(float));
    assert_int_equal(uncached->info.kv_bytes, slot + CONTEXT / 256 * pages);
    const kerf_engine_options small = {.context = 256, .kv_bytes = slot + pages - 1};
    assert_refused(test_engine_try(model, small, &err), KERF_E_MEMORY, "the longest that fits is 224");
    assert_int_equal(run_load(slot + pages, 512).most_running, 1);
    assert_int_equal(run_load(6 * slot, 50).most_running, 3);
    assert_true(run_load(40 * slot, 40).cached_tokens > 0);
}

TEST(preemption_frees_slots) {
    kerf_model *large = model;
    kerf_engine *large_uncached = uncached;
    model = test_model_open(tiny_model_write("small slots", &(tiny_model){"lfm2", .hidden = 32, .ffn = 32}));
    uncached = test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE, .context = 256});
    const kerf_engine_stats stats = run_load(3 * uncached->info.kv_bytes, 33);
    assert_true(stats.preemptions > 0 && stats.cached_tokens > 0);
    kerf_engine_free(uncached);
    kerf_model_free(model);
    model = large, uncached = large_uncached;
}

TEST(a_failed_request_leaves_nothing_in_the_cache_or_in_its_slots) {
    kerf_model *poisoned = test_model_poisoned("poisoned", &shape);
    kerf_engine *engine = test_engine_open(poisoned, (kerf_engine_options){.chunk = PAGE});
    text prompt = {0};
    append(&prompt, 1, 200);
    prompt.tokens[50] = TEST_POISONED_TOKEN;
    test_collect(&result, test_submit(engine, asking(&prompt, 5)), KERF_FOREVER);
    assert_int_equal(result.error.status, KERF_E_NUMERIC);
    const kerf_engine_stats stats = test_engine_stats(engine);
    assert_int_equal(stats.kv_cached_bytes + stats.kv_used_bytes, 0);
    prompt.tokens[50] = 0;
    assert_int_equal(ask(engine, &prompt, 5), 0);
    kerf_engine_free(engine);
    kerf_model_free(poisoned);
}

static void ignore_logits(void *user, uint32_t position, const float *logits, uint32_t count) {
    (void)user, (void)position, (void)logits, (void)count;
}

/* Its last row is run, but not counted as computed, so the slot is a row past the page's end. */
TEST(a_request_for_the_last_logits_leaves_no_wrong_checkpoint) {
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    text prompt = {0};
    append(&prompt, 1, PAGE + 1);
    kerf_request_options options = asking(&prompt, 0);
    options.flags |= KERF_REQUEST_PROMPT_LOGPROBS | KERF_REQUEST_LAST_LOGITS;
    options.on_logits = ignore_logits;
    test_run(&result, engine, options);
    ask(engine, &prompt, 3);
    kerf_engine_free(engine);
}

int main(void) {
    model = test_model_open(tiny_model_write("model", &shape));
    uncached = test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_repeated_prompt_is_reused_whatever_the_chunk),
        cmocka_unit_test(a_next_turn_is_reused_whether_or_not_it_quotes_the_reply),
        cmocka_unit_test(choices_and_a_shared_start_are_computed_at_most_twice),
        cmocka_unit_test(a_long_prompt_has_strides),
        cmocka_unit_test(two_conversations_take_turns_in_a_few_slots),
        cmocka_unit_test(a_reply_keeps_one_checkpoint_and_none_without_the_cache),
        cmocka_unit_test(slots_count_within_the_budget),
        cmocka_unit_test(preemption_frees_slots),
        cmocka_unit_test(a_failed_request_leaves_nothing_in_the_cache_or_in_its_slots),
        cmocka_unit_test(a_request_for_the_last_logits_leaves_no_wrong_checkpoint),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_engine_free(uncached);
    kerf_model_free(model);
    return failed;
}
