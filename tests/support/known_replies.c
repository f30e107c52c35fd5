#include "support/known_replies.h"

#include "engine/request.h"
#include "support/test.h"

static uint32_t copy_reply(void *user, const kerf_request *request, int32_t *out, uint32_t most) {
    (void)user;
    const test_known_reply *from = request->options.user;
    const uint32_t done = request->count - request->sequence.prompt_count;
    const uint32_t scored = from->expected.count - from->expected.finish.generated_tokens;
    if (from->longest) most = KERF_MIN(most, (uint32_t)(kerf_mix64(request->count) % (from->longest + 1)));
    for (uint32_t i = 0, at = done; i < most; i++, at++) {
        const bool spoils = from->wrong_every && at % from->wrong_every == from->wrong_at;
        out[i] = (from->expected.tokens[scored + at] + spoils) % (int32_t)request->engine->info.vocabulary;
    }
    return most;
}

kerf_engine *test_open_scripted(const kerf_model *model, kerf_engine_options options) {
    if (!options.draft) options.draft = "ngram";
    kerf_engine *engine = test_engine_open(model, options);
    engine->speculation.script.write = copy_reply;
    return engine;
}

void test_known_make(test_known_reply replies[TEST_KNOWN_REPLIES], const kerf_model *model,
                     kerf_engine_options options) {
    kerf_engine *plain = test_engine_open(model, options);
    for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) {
        test_known_reply *c = &replies[i];
        *c = (test_known_reply){0};
        test_job_make(&c->job, i, 0, 50);
        c->job.sampling.temperature = i % 2;
        c->job.sampling.frequency_penalty = i < 2 ? 0 : 0.3;
        c->job.options.flags |= KERF_REQUEST_IGNORE_EOS | (i == 3 ? KERF_REQUEST_PROMPT_LOGPROBS : 0);
        c->job.options.max_tokens = TEST_KNOWN_LENGTH - i;
        c->job.options.user = c;
        test_run(&c->expected, plain, c->job.options);
    }
    kerf_engine_free(plain);
}

void test_known_run(test_result *out, kerf_engine *engine, const test_known_reply *reply, const char *what) {
    test_run(out, engine, reply->job.options);
    test_require_same(&reply->expected, out, what);
}

void test_known_run_all(const test_known_reply replies[TEST_KNOWN_REPLIES], kerf_engine *engine, const char *what) {
    static test_result result;
    kerf_request *requests[TEST_KNOWN_REPLIES];
    for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) requests[i] = test_submit(engine, replies[i].job.options);
    for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) {
        test_collect(&result, requests[i], KERF_FOREVER);
        test_require_same(&replies[i].expected, &result, what);
    }
    test_require_nothing_held(engine);
}
