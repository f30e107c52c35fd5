/* Queuing a body before its tokens are read changes no reply and no page. The CPU stands in for a device that draws. */
#include <stdio.h>

#include "engine/scheduler.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { JOBS = 24, VOCABULARY = 320, LARGE_VOCABULARY = 8192, REPLY = 90, ONE_FAILS_IN = 400 };

/* A device's `ops` lead to it. */
typedef struct {
    kerf_device_ops ops;
    const kerf_device_ops *cpu;
    int32_t drawn[KERF_LOGIT_ROWS];
    uint32_t choices;          /* among which it draws; few make the text repeat itself */
    uint32_t queued, discards; /* bodies with no tokens; epilogues that left some of such a body's rows out */
    uint32_t queued_rows;
} fake_card;

static fake_card card, drafting_card;

/* Every bit of the logits decides the token, and now and then they count as not finite. */
static kerf_status run_epilogue(kerf_device *device, const kerf_program *program, const kerf_step *step,
                                kerf_group_range range, kerf_error *err) {
    fake_card *self = (fake_card *)device->ops;
    const uint32_t logits = kerf_graph_output(program->plan->graph, KERF_EPILOGUE, KERF_IO_LOGITS);
    self->discards += step->rows < self->queued_rows;
    KERF_TRY(self->cpu->submit(device, program, step, range, err));
    for (uint32_t row = 0; row < KERF_LOGIT_ROWS; row++) self->drawn[row] = 0;
    for (uint32_t row = 0; step->draws && row < step->rows; row++) {
        const uint64_t hash = XXH3_64bits(self->cpu->read(device, program, logits, row), VOCABULARY * sizeof(float));
        self->drawn[row] = hash % ONE_FAILS_IN == 0 ? -1 : (int32_t)((hash >> 32) % self->choices);
        if (!step->never_waits) step->drawn[row] = self->drawn[row];
    }
    return KERF_OK;
}

static kerf_status run(kerf_device *device, const kerf_program *program, const kerf_step *step, kerf_group_range range,
                       kerf_error *err) {
    if (step->gather) return run_epilogue(device, program, step, range, err);
    fake_card *self = (fake_card *)device->ops;
    int32_t tokens[KERF_LOGIT_ROWS];
    kerf_step whole = *step;
    self->queued_rows = step->tokens ? 0 : step->rows;
    for (uint32_t row = 0; row < self->queued_rows; row++) tokens[row] = KERF_MAX(self->drawn[row], 0);
    if (!step->tokens) whole.tokens = tokens, self->queued += range.first == 0;
    return self->cpu->submit(device, program, &whole, range, err);
}

static const void *read_row(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    static const float not_finite[LARGE_VOCABULARY] = {NAN};
    const fake_card *self = (const fake_card *)device->ops;
    return self->drawn[row] < 0 ? not_finite : self->cpu->read(device, program, node, row);
}

static kerf_status wait_for(kerf_device *device, const kerf_step *step, kerf_error *err) {
    (void)err;
    if (step->draws) memcpy(step->drawn, ((const fake_card *)device->ops)->drawn, step->rows * sizeof *step->drawn);
    return KERF_OK;
}

static void stand_in(fake_card *self, kerf_device *device, bool queues, uint32_t choices) {
    *self = (fake_card){*device->ops, device->ops, .choices = choices};
    self->ops.submit = run, self->ops.read = read_row, self->ops.wait = queues ? wait_for : NULL;
    device->ops = &self->ops, device->draws = true;
}

static kerf_engine *open_on_card(const kerf_model *model, kerf_engine_options options, bool queues, uint32_t choices) {
    kerf_engine *engine = test_engine_open(model, options);
    const kerf_drafter *drafter = engine->speculation.drafter;
    stand_in(&card, engine->executor->head->device, queues, choices);
    if (drafter && drafter->executor && !drafter->guest)
        stand_in(&drafting_card, drafter->executor->head->device, queues, choices);
    return engine;
}

static test_job jobs[JOBS];
static test_result results[2][JOBS];

/* Only the odd jobs stop at an end token, and with `some_on_host` every eighth is sampled there. */
static void make_jobs(bool some_on_host) {
    for (uint32_t i = 0; i < JOBS; i++) {
        test_job *job = &jobs[i];
        test_job_make(job, i, i % 3, 70);
        job->sampling = (kerf_sampling){sizeof job->sampling, KERF_GIVEN_TEMPERATURE, 1, .repetition_penalty = 1};
        job->options = (kerf_request_options){.flags = i % 2 ? 0 : KERF_REQUEST_IGNORE_EOS,
                                              .prompt = job->prompt,
                                              .prompt_count = job->options.prompt_count,
                                              .sampling = &job->sampling,
                                              .max_tokens = REPLY - i};
        if (some_on_host && i % 8 == 0) job->options.flags |= KERF_REQUEST_LOGITS_HASH;
    }
}

/* Each job arrives when an earlier one has ended, while up to `abreast` - 1 others are under way. */
static void run_jobs(test_result *out, kerf_engine *engine, uint32_t abreast) {
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS + abreast; i++) {
        if (i >= abreast) test_collect(&out[i - abreast], requests[i - abreast], KERF_FOREVER);
        if (i < JOBS) requests[i] = test_submit(engine, jobs[i].options);
    }
}

static void require_same_results(const char *what) {
    for (uint32_t i = 0; i < JOBS; i++) {
        const test_result *a = &results[0][i], *b = &results[1][i];
        require(a->error.status == b->error.status && a->finish.finish == b->finish.finish && a->count == b->count &&
                    memcmp(a->tokens, b->tokens, a->count * sizeof *a->tokens) == 0 &&
                    strcmp(a->logits_hash, b->logits_hash) == 0,
                "%s: job %u differs", what, i);
    }
}

static kerf_model *open_model(const char *family, uint32_t window) {
    const tiny_model tiny = {family, .window = window, .extra_config = "\"eos_token_id\": [1, 2, 3, 4, 5, 6, 7, 8]"};
    return test_model_open(tiny_model_write(family, &tiny));
}

TEST(requests_that_end_fail_or_arrive_change_no_reply) {
    static const char *const families[] = {"llama", "mistral", "gpt2", "qwen3_5"};
    for (uint32_t f = 0; f < KERF_COUNT(families); f++) {
        kerf_model *model = open_model(families[f], f == 1 ? 20 : 0);
        make_jobs(f == 2);
        for (int queues = 0; queues < 2; queues++) {
            const kerf_engine_options options = {.max_sequences = 4, .context = 160};
            kerf_engine *engine = open_on_card(model, options, queues, VOCABULARY);
            run_jobs(results[queues], engine, 3 + f % 3);
            assert_int_equal(test_engine_stats(engine).kv_used_bytes, 0);
            if (queues) assert_true(card.queued > test_engine_stats(engine).steps / 4 && card.discards > 2);
            kerf_engine_free(engine);
        }
        require_same_results(families[f]);
        kerf_model_free(model);
    }
}

/* Readers take turns at random, so requests are parked, preempted and resumed while bodies are queued. */
static void read_at_random(test_result *out, kerf_engine *engine) {
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS; i++) {
        jobs[i].options.client = i % 3, jobs[i].options.max_unread = 2 + i % 5;
        requests[i] = test_submit(engine, jobs[i].options);
        out[i] = (test_result){0};
    }
    uint64_t seed = 0;
    for (uint32_t open = JOBS; open > 0;) {
        const uint32_t i = (JOBS - open + test_random(&seed) % 5) % JOBS,
                       pick = requests[i] ? i : test_random(&seed) % JOBS;
        const kerf_event *event = NULL;
        if (!requests[pick]) continue;
        if (kerf_request_next(&event, requests[pick], KERF_FOREVER, &out[pick].error) == KERF_OK && !event->finish) {
            out[pick].tokens[out[pick].count++] = event->token;
            continue;
        }
        if (event) out[pick].finish = *event;
        kerf_request_free(requests[pick]);
        requests[pick] = NULL, open--;
    }
}

static void park_requests(const char *family) {
    kerf_model *model = open_model(family, 0);
    make_jobs(false);
    for (int queues = 0; queues < 2; queues++) {
        kerf_engine *engine = open_on_card(model, (kerf_engine_options){.max_sequences = 6}, queues, VOCABULARY);
        if (queues) {
            engine->scheduler->deep_position = 60; /* so that some take turns with prompts */
            read_at_random(results[1], engine);
            assert_true(card.queued > JOBS && test_engine_stats(engine).preemptions > 0);
        } else {
            run_jobs(results[0], engine, 1);
        }
        kerf_engine_free(engine);
    }
    require_same_results("parked");
    kerf_model_free(model);
}

TEST(nor_do_requests_that_are_parked) { park_requests("llama"), park_requests("lfm2"); }

/* Each reply then becomes the prompt of a job that finds it in the cache. */
static void fill_the_cache(const char *family) {
    kerf_model *model = open_model(family, 0);
    kerf_engine_stats stats[2];
    for (int queues = 0; queues < 2; queues++) {
        kerf_engine *engine = open_on_card(model, (kerf_engine_options){0}, queues, VOCABULARY);
        make_jobs(false);
        run_jobs(results[queues], engine, 1);
        if (queues) assert_true(card.queued > test_engine_stats(engine).steps * 3 / 4);
        for (uint32_t i = 0; i < JOBS; i++) {
            const test_result *reply = &results[queues][i];
            memcpy(jobs[i].prompt + jobs[i].options.prompt_count, reply->tokens, reply->count * sizeof(int32_t));
            jobs[i].options.prompt_count += reply->count;
            jobs[i].options.flags |= KERF_REQUEST_LOGITS_HASH, jobs[i].options.max_tokens = 2;
        }
        run_jobs(results[queues], engine, 1);
        stats[queues] = test_engine_stats(engine);
        kerf_engine_free(engine);
    }
    require_same_results("cached");
    assert_true(stats[0].failed > 0 && stats[0].cached_tokens > JOBS * 32);
    assert_int_equal(stats[0].cached_tokens, stats[1].cached_tokens);
    assert_int_equal(stats[0].kv_cached_bytes, stats[1].kv_cached_bytes);
    assert_int_equal(stats[0].kv_touched_bytes, stats[1].kv_touched_bytes);
    kerf_model_free(model);
}

TEST(the_cache_holds_the_same_pages_and_states) { fill_the_cache("llama"), fill_the_cache("lfm2"); }

/* One token to choose from always gives a draft, and 320 hardly ever. */
static void draft_or_look_ahead(const char *family) {
    kerf_model *model = open_model(family, 0);
    make_jobs(false);
    for (uint32_t i = 0; i < JOBS; i++) jobs[i].options.flags = KERF_REQUEST_IGNORE_EOS;
    for (int repeats = 0; repeats < 2; repeats++) {
        for (int queues = 0; queues < 2; queues++) {
            const kerf_engine_options options = {.draft = queues ? "ngram" : "none"};
            kerf_engine *engine = open_on_card(model, options, queues, repeats ? 1 : VOCABULARY);
            run_jobs(results[queues], engine, 1 + repeats);
            const kerf_engine_stats stats = test_engine_stats(engine);
            if (queues && repeats) assert_true(stats.accepted_tokens > 0);
            if (queues && !repeats) assert_true(card.queued > 0);
            kerf_engine_free(engine);
        }
        require_same_results("drafts");
    }
    kerf_model_free(model);
}

TEST(it_makes_way_for_promising_drafts) { draft_or_look_ahead("llama"), draft_or_look_ahead("lfm2"); }

enum { FEW = 6 };

/* Of FEW jobs at once. */
static kerf_engine_stats run_few(test_result *out, kerf_engine *engine) {
    kerf_request *requests[FEW];
    for (uint32_t i = 0; i < FEW; i++) {
        jobs[i].options.flags = KERF_REQUEST_IGNORE_EOS, jobs[i].options.max_tokens = 30 + 3 * i;
        requests[i] = test_submit(engine, jobs[i].options);
    }
    for (uint32_t i = 0; i < FEW; i++) test_collect(&out[i], requests[i], KERF_FOREVER);
    const kerf_engine_stats stats = test_engine_stats(engine);
    kerf_engine_free(engine);
    return stats;
}

/* With two tokens to choose from, every bit of a drafter's logits decides how many of its tokens are accepted. */
TEST(a_drafters_rounds_are_queued_early_and_give_the_same_drafts) {
    const tiny_model headed = {"qwen3_5", .draft_head = true};
    kerf_model *model = test_model_open(tiny_model_write("headed", &headed));
    const char *const drafts[] = {"mtp", tiny_model_write("draft", &(tiny_model){.family = "lfm2"})};
    memset(results, 0, sizeof results);
    make_jobs(false);
    run_few(results[0], open_on_card(model, (kerf_engine_options){.draft = "none"}, false, 2));
    for (size_t d = 0; d < KERF_COUNT(drafts); d++) {
        kerf_engine_stats stats[2];
        for (int queues = 0; queues < 2; queues++) {
            const kerf_engine_options options = {.draft = drafts[d], .draft_length = 4, .max_sequences = FEW};
            stats[queues] = run_few(results[1], open_on_card(model, options, queues, 2));
            require_same_results(drafts[d]);
        }
        assert_true((d ? drafting_card : card).queued > 2 * stats[1].steps);
        assert_in_range(stats[0].accepted_tokens, 10 * FEW, stats[0].drafted_tokens / 2);
        assert_int_equal(stats[1].drafted_tokens, stats[0].drafted_tokens);
        assert_int_equal(stats[1].accepted_tokens, stats[0].accepted_tokens);
    }
    kerf_model_free(model);
}

/* A draft model as large as the model never pays. N-grams are said to promise much, so they let a step be queued only
   after a token that is new. */
TEST(steps_that_will_have_no_drafts_are_queued_early) {
    kerf_model *model = open_model("llama", 0);
    const kerf_engine_options options[] = {
        {.draft = "none"}, {.draft = model->info.path}, {.draft_length = 3, .draft = "ngram"}};
    make_jobs(false);
    memset(results, 0, sizeof results);
    for (size_t i = 0; i < KERF_COUNT(options); i++) {
        kerf_engine *engine = open_on_card(model, options[i], i > 0, VOCABULARY);
        kerf_batch *batch = &engine->scheduler->batch;
        if (i == 1) batch->draft_cost.round = batch->draft_cost.round_prior = 100;
        if (i == 2) batch->lookahead.expected_draft_gain = 1e9F;
        test_collect(results[i > 0], test_submit(engine, jobs[0].options), KERF_FOREVER);
        const uint64_t steps = test_engine_stats(engine).steps;
        if (i > 0) assert_in_range(card.queued, steps / 2, i == 1 ? steps : steps - 10), require_same_results("idle");
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
}

/* The card's tokens are not the host's, so a row that was left to the host would show. */
TEST(biases_that_overflow_one_epilogue_stay_on_the_card) {
    static kerf_token_value bias[LARGE_VOCABULARY];
    _Static_assert(JOBS * LARGE_VOCABULARY > KERF_CHANGE_LIMIT, "the jobs' biases do not fit together");
    for (int32_t id = 0; id < LARGE_VOCABULARY; id++) bias[id] = (kerf_token_value){id, 1};
    const char *folder = tiny_model_write("wide", &(tiny_model){"llama", .vocabulary = LARGE_VOCABULARY});
    assert_int_equal(remove(test_path("wide/tokenizer.json")), 0); /* or only its ids could be drawn */
    kerf_model *model = test_model_open(folder);
    make_jobs(false);
    for (uint32_t i = 0; i < JOBS; i++) {
        kerf_request_options *options = &jobs[i].options;
        options->logit_bias = bias, options->logit_bias_count = LARGE_VOCABULARY;
        options->prompt_count = KERF_MIN(options->prompt_count, 4), options->max_tokens = 2 + i % 3;
    }
    for (int together = 0; together < 2; together++) {
        kerf_engine *engine = open_on_card(model, (kerf_engine_options){0}, together, VOCABULARY);
        run_jobs(results[together], engine, together ? JOBS : 1);
        assert_int_equal(test_engine_stats(engine).most_running, together ? JOBS : 1);
        kerf_engine_free(engine);
    }
    require_same_results("biased");
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_that_end_fail_or_arrive_change_no_reply),
        cmocka_unit_test(nor_do_requests_that_are_parked),
        cmocka_unit_test(the_cache_holds_the_same_pages_and_states),
        cmocka_unit_test(it_makes_way_for_promising_drafts),
        cmocka_unit_test(a_drafters_rounds_are_queued_early_and_give_the_same_drafts),
        cmocka_unit_test(steps_that_will_have_no_drafts_are_queued_early),
        cmocka_unit_test(biases_that_overflow_one_epilogue_stay_on_the_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
