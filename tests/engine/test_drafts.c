/* Drafts change how many steps a reply takes, and nothing else. */
#include <pthread.h>
#include <stdio.h>

#include "engine/scheduler.h"
#include "support/known_replies.h"
#include "support/structured.h"
#include "support/test.h"
#include "support/tiny_model.h"

static test_known_reply replies[TEST_KNOWN_REPLIES];
static test_result result;

static void note_mode(void *user, const kerf_timed_groups *timed) { *(uint32_t *)user |= 1U << timed->plan->mode; }

TEST(a_rejection_at_any_position_changes_nothing) {
    kerf_model *model = test_model_open(tiny_model_write("model", NULL));
    test_known_make(replies, model, (kerf_engine_options){0});
    kerf_engine *engine = test_open_scripted(model, (kerf_engine_options){0});
    uint32_t modes = 0;
    engine->executor->tracer = (kerf_tracer){note_mode, &modes};
    for (test_known_reply *c = replies; c < replies + 2; c++) {
        test_known_run(&result, engine, c, "all accepted");
        assert_int_equal(result.finish.accepted_tokens, result.finish.drafted_tokens);
        assert_true(result.finish.accepted_tokens > 60);
        /* The first draft is the reply's tokens 1 to 15, and later ones start after a rejection. */
        for (c->wrong_every = 1; c->wrong_every <= KERF_DRAFT_LIMIT + 1; c->wrong_every++) {
            test_known_run(&result, engine, c, "one rejected");
            const uint32_t fed = c->job.options.max_tokens - 2;
            assert_int_equal(result.finish.accepted_tokens, fed - fed / c->wrong_every);
        }
    }
    assert_int_equal(modes & (1U << KERF_MODE_VERIFY | 1U << KERF_MODE_VERIFY_BATCH), 1U << KERF_MODE_VERIFY);
    for (uint32_t round = 0; round <= KERF_DRAFT_LIMIT; round++) {
        for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++)
            replies[i].wrong_every = (round + 3 * i) % (KERF_DRAFT_LIMIT + 2);
        test_known_run_all(replies, engine, "in a batch");
    }
    assert_true(modes & 1U << KERF_MODE_VERIFY_BATCH);
    const kerf_engine_stats stats = test_engine_stats(engine);
    assert_in_range(stats.accepted_tokens, stats.generated_tokens / 2, stats.drafted_tokens - 1);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(nor_do_windows_small_chunks_or_preemption) {
    const tiny_model models[] = {
        {.family = "mistral", .window = 9}, {.family = "qwen2", .window = 24}, {.family = "gpt2"}};
    for (size_t m = 0; m < KERF_COUNT(models); m++) {
        const char *path = tiny_model_write(models[m].family, &models[m]);
        kerf_model *model = test_model_open(path);
        kerf_engine_options options = {.kv_cache_dtype = m == 1 ? "q8_0" : NULL, .context = 128, .chunk = m ? 5 : 1};
        test_known_make(replies, model, options);
        kerf_engine *roomy = test_open_scripted(model, options);
        options.kv_bytes = roomy->info.kv_bytes * 3 / 2;
        kerf_engine *tight = test_open_scripted(model, options);
        options.draft = path;
        options.draft_length = 3;
        kerf_engine *by_model = test_engine_open(model, options);
        for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) replies[i].wrong_every = 4 * i;
        kerf_engine *const engines[] = {roomy, tight, by_model};
        for (size_t i = 0; i < KERF_COUNT(engines); i++) {
            test_known_run_all(replies, engines[i], models[m].family);
            const kerf_engine_stats stats = test_engine_stats(engines[i]);
            assert_true(stats.accepted_tokens > 0);
            if (m == 2 && i > 0) assert_true(stats.preemptions > 0);
            kerf_engine_free(engines[i]);
        }
        kerf_model_free(model);
    }
}

TEST(the_cache_holds_no_rejected_row) {
    kerf_model *model = test_model_open(tiny_model_write("model", NULL));
    test_known_make(replies, model, (kerf_engine_options){0});
    kerf_engine *plain = test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE});
    kerf_engine *engine = test_open_scripted(model, (kerf_engine_options){0});
    const uint32_t page = engine->executor->head->device->page_positions;
    static test_result expected;
    static test_job next;
    test_known_reply *c = &replies[1];
    const uint32_t prompt = (uint32_t)c->job.options.prompt_count;
    next = c->job;
    next.options.prompt = next.prompt;
    next.options.prompt_count = page + 2;
    next.options.max_tokens = 1;
    /* A draft fills the first page, and is wrong in one of its last rows. Both ways to go on must then be right. */
    c->wrong_every = TEST_KNOWN_LENGTH;
    for (c->wrong_at = page - prompt - 3; c->wrong_at < page - prompt; c->wrong_at++) {
        kerf_engine_clear_cache(engine);
        test_known_run(&result, engine, c, "filling the cache");
        for (int32_t spoiled = 0; spoiled < 2; spoiled++) {
            memcpy(next.prompt + prompt, c->expected.tokens, TEST_KNOWN_LENGTH * sizeof *next.prompt);
            next.prompt[prompt + c->wrong_at] += spoiled;
            test_run(&expected, plain, next.options);
            test_run(&result, engine, next.options);
            test_require_same(&expected, &result, "from the cache");
            assert_int_equal(result.finish.cached_tokens, spoiled ? 0 : page);
        }
    }
    kerf_engine_free(engine);
    kerf_engine_free(plain);
    kerf_model_free(model);
}

/* The drafts are those of the reply that would have gone on. */
static void compare_ending(const kerf_model *model, uint32_t context, kerf_request_options options,
                           kerf_finish finish) {
    static test_result expected;
    kerf_engine *plain = test_engine_open(model, (kerf_engine_options){.context = context});
    kerf_engine *engine = test_open_scripted(model, (kerf_engine_options){.context = context});
    test_run(&expected, plain, options);
    test_run(&result, engine, options);
    test_require_same(&expected, &result, "ending");
    assert_int_equal(result.finish.finish, finish);
    assert_int_equal(result.finish.stop_index, expected.finish.stop_index);
    assert_in_range(result.count, 3, KERF_DRAFT_LIMIT);
    assert_int_equal(test_engine_stats(engine).steps, 2);
    kerf_engine_free(engine);
    kerf_engine_free(plain);
}

TEST(a_reply_may_end_inside_a_draft) {
    kerf_model *model = test_model_open(tiny_model_write("model", NULL));
    test_known_make(replies, model, (kerf_engine_options){0});
    const int32_t *reply = replies[1].expected.tokens;
    kerf_request_options options = replies[1].job.options;
    compare_ending(model, (uint32_t)options.prompt_count + 7, options, KERF_FINISH_LENGTH);
    options.max_tokens = 5;
    compare_ending(model, 0, options, KERF_FINISH_LENGTH);

    options.max_tokens = TEST_KNOWN_LENGTH;
    uint32_t at = 3;
    while (reply[at] < '!' || reply[at] > '~') at++;
    options.stop = (const char *[]){(char[]){(char)reply[at], 0}};
    options.stop_count = 1;
    compare_ending(model, 0, options, KERF_FINISH_STOP);

    char config[32];
    snprintf(config, sizeof config, "\"eos_token_id\": %d", reply[6]);
    kerf_model *ending = test_model_open(tiny_model_write("ending", &(tiny_model){.extra_config = config}));
    options.stop_count = 0;
    options.flags &= ~(uint32_t)KERF_REQUEST_IGNORE_EOS;
    compare_ending(ending, 0, options, KERF_FINISH_STOP);
    kerf_model_free(ending);
    kerf_model_free(model);
}

TEST(a_schema_holds) {
    kerf_model *model = test_structured_model("template");
    kerf_structure *structure = NULL;
    assert_ok(test_structure(&structure, model,
                             (kerf_structure_options){.schema = "{\"type\": \"array\", \"minItems\": 30}"}, &err));
    test_known_reply *c = &replies[0];
    *c = (test_known_reply){0};
    test_job_make(&c->job, 1, 0, 20);
    c->job.options.structure = structure;
    c->job.options.max_tokens = 30;
    c->job.options.user = c;
    kerf_engine *plain = test_engine_open(model, (kerf_engine_options){0});
    kerf_engine *engine = test_open_scripted(model, (kerf_engine_options){0});
    kerf_engine *by_model =
        test_engine_open(model, (kerf_engine_options){.draft = model->info.path, .draft_length = 4});
    test_run(&c->expected, plain, c->job.options);
    for (c->wrong_every = 2; c->wrong_every < 8; c->wrong_every++) {
        test_known_run(&result, engine, c, "with a schema");
        assert_in_range(result.finish.accepted_tokens, 1, result.finish.drafted_tokens - 1);
    }
    test_known_run(&result, by_model, c, "with a schema and a draft model");
    kerf_engine_free(by_model);
    kerf_engine_free(engine);
    kerf_engine_free(plain);
    kerf_structure_free(structure);
    kerf_model_free(model);
}

static void *run_on_thread(void *argument) {
    static test_result results[TEST_KNOWN_REPLIES];
    kerf_request *request = argument;
    test_result *out = &results[(const test_known_reply *)request->options.user - replies];
    test_collect(out, request, KERF_FOREVER);
    return out;
}

TEST(a_model_drafts_with_the_requests_own_randomness) {
    const char *path = tiny_model_write("model", NULL);
    kerf_model *model = test_model_open(path);
    test_known_make(replies, model, (kerf_engine_options){0});
    const char *const drafters[] = {
        path,
        tiny_model_write("near", &(tiny_model){.extra_config = "\"rope_theta\": 7000"}),
        tiny_model_write(
            "small", &(tiny_model){.family = "mistral", .layers = 1, .vocabulary = 288, .context = 60, .window = 8}),
    };
    for (size_t d = 0; d < KERF_COUNT(drafters); d++) {
        kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.draft = drafters[d], .draft_length = 4});
        for (uint32_t i = 0; i < 2; i++) test_known_run(&result, engine, &replies[i], drafters[d]);
        test_known_run_all(replies, engine, drafters[d]);
        const kerf_engine_stats stats = test_engine_stats(engine);
        assert_true(stats.drafted_tokens > 0);
        assert_int_equal(stats.accepted_tokens == stats.drafted_tokens, d == 0);
        if (d == 1) assert_true(stats.accepted_tokens > 0);

        engine->speculation.length = 0;
        pthread_t threads[TEST_KNOWN_REPLIES];
        for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++)
            assert_int_equal(
                pthread_create(&threads[i], NULL, run_on_thread, test_submit(engine, replies[i].job.options)), 0);
        void *results[TEST_KNOWN_REPLIES];
        for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) pthread_join(threads[i], &results[i]);
        for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++)
            test_require_same(&replies[i].expected, results[i], "adapting, on threads");
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
}

TEST(ngram_drafts_of_any_length_change_nothing) {
    kerf_model *model = test_model_open(tiny_model_write("model", NULL));
    kerf_tokens *prompt = NULL;
    const char text[] = "one two three one two three one";
    assert_ok(kerf_tokenize(&prompt, model, text, strlen(text), 0, &err));
    kerf_engine *plain = test_engine_open(model, (kerf_engine_options){0});
    const uint32_t lengths[] = {0, 1, 4, KERF_DRAFT_LIMIT};
    for (uint32_t i = 0; i < 2 * KERF_COUNT(lengths); i++) {
        test_known_reply *c = &replies[0];
        test_job_make(&c->job, i, 0, 20);
        c->job.sampling.temperature = i % 2;
        c->job.options.prompt = prompt->ids;
        c->job.options.prompt_count = prompt->count;
        c->job.options.max_tokens = TEST_KNOWN_LENGTH;
        /* A reply of two letters repeats itself. */
        c->job.options.logit_bias = (const kerf_token_value[]){{'o', 100}, {'e', 100}};
        c->job.options.logit_bias_count = 2;
        test_run(&c->expected, plain, c->job.options);
        kerf_engine *engine =
            test_engine_open(model, (kerf_engine_options){.draft = "NGram", .draft_length = lengths[i / 2]});
        test_known_run(&result, engine, c, "n-grams");
        if (lengths[i / 2] > 0) assert_true(result.finish.accepted_tokens > 0);
        kerf_engine_free(engine);
    }
    kerf_engine_free(plain);
    kerf_tokens_free(prompt);
    kerf_model_free(model);
}

#define assert_draft_refused(model, status, words, ...) \
    assert_refused(test_engine_try(model, (kerf_engine_options){__VA_ARGS__}, &err), status, words)

TEST(a_source_that_cannot_serve_is_refused) {
    kerf_model *model = test_model_open(tiny_model_write("model", NULL)), *other = test_structured_model("template");
    assert_draft_refused(model, KERF_E_UNSUPPORTED, "another vocabulary", .draft = other->info.path);
    assert_draft_refused(other, KERF_E_UNSUPPORTED, "first differ at id 267", .draft = model->info.path);
    assert_draft_refused(model, KERF_E_UNSUPPORTED, "the llama circuit has none", .draft = "mtp");
    assert_draft_refused(model, KERF_E_ARGUMENT, "draft model '': the model's name is empty", .draft = "");
    assert_draft_refused(model, KERF_E_ARGUMENT, "no source of drafts", .draft = "none", .draft_length = 2);
    assert_draft_refused(model, KERF_E_ARGUMENT, "the limit is 15", .draft = "ngram", .draft_length = 16);
    kerf_model_free(other);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rejection_at_any_position_changes_nothing),
        cmocka_unit_test(nor_do_windows_small_chunks_or_preemption),
        cmocka_unit_test(the_cache_holds_no_rejected_row),
        cmocka_unit_test(a_reply_may_end_inside_a_draft),
        cmocka_unit_test(a_schema_holds),
        cmocka_unit_test(a_model_drafts_with_the_requests_own_randomness),
        cmocka_unit_test(ngram_drafts_of_any_length_change_nothing),
        cmocka_unit_test(a_source_that_cannot_serve_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
