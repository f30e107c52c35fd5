/* All features at once: requests of every kind come, fail and are cancelled at random, in too little memory. */
#include <stdio.h>

#include "engine/scheduler.h"
#include "support/engine_run.h"
#include "support/test.h"

enum { JOBS = 40, ABREAST = 7, LONGEST_PROMPT = 100, CONTEXT = 224 };

typedef struct {
    test_job job;
    test_result expected;
} guest;

static const tiny_model shapes[] = {
    {"qwen3_5", .key_heads = 1, .value_heads = 2, .key_dim = 8, .value_dim = 8, .draft_head = true},
    {.family = "lfm2"},
    {"gemma4", .layers = 4, .window = 24, .shared_layers = 1},
};

static guest guests[JOBS];

static void ignore_logits(void *user, uint32_t position, const float *logits, uint32_t count) {
    (void)user, (void)position, (void)logits, (void)count;
}

/* The next turn of a chat: an earlier prompt, its reply, and one token more. */
static void follow(test_job *job, const guest *earlier) {
    const uint32_t prompt = (uint32_t)earlier->job.options.prompt_count, reply = earlier->expected.count;
    if (earlier->job.options.flags & KERF_REQUEST_PROMPT_LOGPROBS || prompt + reply >= CONTEXT - 1) return;
    memcpy(job->prompt, earlier->job.prompt, prompt * sizeof(int32_t));
    memcpy(job->prompt + prompt, earlier->expected.tokens, reply * sizeof(int32_t));
    job->options.prompt_count = prompt + reply + 1;
}

static void make_guest(uint32_t index, kerf_engine *plain) {
    guest *g = &guests[index];
    kerf_request_options *options = &g->job.options;
    *g = (guest){0};
    test_job_make(&g->job, index, index % 3, LONGEST_PROMPT);
    for (size_t i = 0; i < options->prompt_count; i++) g->job.prompt[i] %= TEST_POISONED_TOKEN;
    if (index % 4 == 3 && index > ABREAST) follow(&g->job, g - ABREAST);
    if (index % 13 == 6) g->job.prompt[options->prompt_count - 1] = TEST_POISONED_TOKEN;
    if (index % 5 == 2) {
        options->flags |= KERF_REQUEST_PROMPT_LOGPROBS | (index % 2 ? 0 : KERF_REQUEST_LAST_LOGITS);
        options->max_tokens = 0;
        if (index % 3 == 2) options->prompt_count = 1;
    }
    options->on_logits = ignore_logits;
    options->user = g;
    test_collect(&g->expected, test_submit(plain, *options), KERF_FOREVER);
}

static kerf_model *open_with_guests(tiny_model shape) {
    shape.hidden = shape.ffn = 32, shape.heads = 2, shape.kv_heads = 1;
    kerf_model *model = test_model_poisoned(shape.family, &shape);
    const kerf_engine_options alone = {.flags = KERF_ENGINE_NO_PREFIX_CACHE, .context = CONTEXT, .chunk = 1};
    kerf_engine *plain = test_engine_open(model, alone);
    for (uint32_t i = 0; i < JOBS; i++) make_guest(i, plain);
    kerf_engine_free(plain);
    return model;
}

/* Mostly the reply's own tokens. A wrong one is the worst there is: its keys, values and state are not finite. */
static uint32_t draft_with_poison(void *user, const kerf_request *request, int32_t *out, uint32_t most) {
    const guest *g = request->options.user;
    const bool is_scored = request->options.flags & KERF_REQUEST_PROMPT_LOGPROBS;
    const int32_t *known = g->expected.tokens + request->count - (is_scored ? 0 : request->sequence.prompt_count);
    const uint32_t length = (uint32_t)(test_random(user) % (most + 1));
    for (uint32_t i = 0; i < length; i++) out[i] = test_random(user) % 6 ? known[i] : TEST_POISONED_TOKEN;
    return length;
}

/* A request that was cut off has the start of its reply, and says that this is not the whole. */
static void judge(const test_result *got, uint32_t index, const char *what) {
    const test_result *expected = &guests[index].expected;
    const kerf_event *end = &got->finish;
    require(got->count <= expected->count && !memcmp(got->tokens, expected->tokens, got->count * sizeof(int32_t)) &&
                !memcmp(got->logprobs, expected->logprobs, got->count * sizeof(float)),
            "%s: job %u has other tokens or log-probabilities", what, index);
    require(end->accepted_tokens <= KERF_MIN(end->drafted_tokens, end->generated_tokens),
            "%s: job %u accepted %u of %u", what, index, end->accepted_tokens, end->drafted_tokens);
    if (end->finish == KERF_FINISH_CANCELLED || got->error.status == KERF_E_DEVICE) return;
    require(got->count == expected->count && end->finish == expected->finish.finish &&
                !strcmp(got->logits_hash, expected->logits_hash) &&
                !strcmp(got->error.message, expected->error.message),
            "%s: job %u ends otherwise, after %u of %u tokens: %s", what, index, got->count, expected->count,
            got->error.message);
}

static void run_crowd(kerf_engine *engine, uint64_t *seed, const char *what) {
    static test_result result;
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS + ABREAST; i++) {
        if (i >= ABREAST) {
            test_collect(&result, requests[i - ABREAST], KERF_FOREVER);
            judge(&result, i - ABREAST, what);
        }
        if (i >= JOBS) continue;
        requests[i] = test_submit(engine, guests[i].job.options);
        for (uint64_t steps = test_random(seed) % 4; steps > 0; steps--)
            kerf_scheduler_await(engine->scheduler, requests[i], UINT32_MAX, 0);
        if (test_random(seed) % 6 == 0) kerf_request_cancel(requests[i - test_random(seed) % KERF_MIN(i + 1, ABREAST)]);
        if (test_random(seed) % 30 == 0) kerf_engine_clear_cache(engine);
    }
    test_require_nothing_held(engine);
}

static void try_source(kerf_engine_stats *sum, const kerf_model *model, const char *source, bool is_scripted,
                       uint64_t seed) {
    char what[200];
    snprintf(what, sizeof what, "%s%s, seed %ju", source, is_scripted ? " by script" : "", (uintmax_t)seed);
    seed = kerf_mix64(seed);
    static const uint32_t chunks[] = {5, 32, 70, 512};
    kerf_engine_options options = {.context = CONTEXT, .draft = source};
    options.device = test_random(&seed) % 2 ? "cpu,cpu" : "cpu";
    options.chunk = chunks[test_random(&seed) % KERF_COUNT(chunks)];
    options.max_sequences = 3 + (uint32_t)(test_random(&seed) % 4);
    options.draft_length = is_scripted ? KERF_DRAFT_LIMIT : 1 + test_random(&seed) % 10;
    options.kv_bytes = test_context_bytes(model, options) * (2 + test_random(&seed) % 5) / 2;
    kerf_engine *engine = test_engine_open(model, options);
    if (is_scripted) engine->speculation.script = (kerf_draft_script){draft_with_poison, &seed};
    run_crowd(engine, &seed, what);
    const kerf_engine_stats stats = test_engine_stats(engine);
    assert_true(stats.accepted_tokens <= stats.drafted_tokens);
    sum->preemptions += stats.preemptions, sum->cached_tokens += stats.cached_tokens;
    sum->failed += stats.failed, sum->cancelled += stats.cancelled, sum->accepted_tokens += stats.accepted_tokens;
    kerf_engine_free(engine);
}

TEST(no_reply_changes_and_nothing_is_left_held) {
    kerf_engine_stats sum = {0};
    uint64_t seed = 0;
    for (size_t f = 0; f < KERF_COUNT(shapes); f++) {
        kerf_model *model = open_with_guests(shapes[f]);
        const char *sources[] = {"ngram", model->info.path, shapes[f].draft_head ? "mtp" : "ngram"};
        for (size_t s = 0; s < KERF_COUNT(sources); s++) try_source(&sum, model, sources[s], s == 0, seed++);
        if (shapes[f].draft_head) try_source(&sum, model, "mtp", true, seed++);
        kerf_model_free(model);
    }
    require(sum.preemptions && sum.cached_tokens && sum.failed && sum.cancelled && sum.accepted_tokens,
            "the crowd was too tame");
}

static struct {
    kerf_device_ops ops;
    const kerf_device_ops *real;
    uint32_t runs_left;
} frail;

static kerf_status run_or_fail(kerf_device *device, const kerf_program *program, const kerf_step *step,
                               kerf_group_range range, kerf_error *err) {
    return frail.runs_left-- ? frail.real->submit(device, program, step, range, err)
                             : kerf_fail(err, KERF_E_DEVICE, "it broke");
}

/* The failure comes in turn in each part of a step: drafting, verifying, the logits, and the head's catching up. */
TEST(a_device_that_fails_in_any_part_of_a_step_passes_off_no_cut_reply_as_whole) {
    static test_result result;
    kerf_model *model = open_with_guests(shapes[0]);
    for (uint32_t turn = 0; turn < 32; turn++) {
        const kerf_engine_options options = {.context = CONTEXT,
                                             .chunk = 64,
                                             .max_sequences = 3,
                                             .draft = turn % 2 ? "mtp" : model->info.path,
                                             .draft_length = 2};
        kerf_engine *engine = test_engine_open(model, options);
        kerf_device *device = (turn % 4 ? engine->executor : engine->speculation.drafter->executor)->head->device;
        frail.ops = *(frail.real = device->ops);
        frail.ops.submit = run_or_fail, frail.runs_left = 6 + turn / 2;
        device->ops = &frail.ops;
        kerf_request *requests[ABREAST];
        for (uint32_t i = 0; i < ABREAST; i++) requests[i] = test_submit(engine, guests[i].job.options);
        for (uint32_t i = 0; i < ABREAST; i++) {
            test_collect(&result, requests[i], KERF_FOREVER);
            judge(&result, i, "on a frail device");
        }
        assert_int_equal(engine->scheduler->fault.status, KERF_E_DEVICE);
        test_require_nothing_held(engine);
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_reply_changes_and_nothing_is_left_held),
        cmocka_unit_test(a_device_that_fails_in_any_part_of_a_step_passes_off_no_cut_reply_as_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
