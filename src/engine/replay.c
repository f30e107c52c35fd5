/* Checking a reply in one pass. A second request, the scorer, runs the prompt and that reply as one prompt. The request
   that the caller gets is never queued: it takes the scorer's logits, and draws from them as it would in a step. */
#include <stdlib.h>

#include "engine/scheduler.h"

typedef struct {
    kerf_request *request, *scorer;
    const int32_t *reply;
    kerf_sampler sampler;
    bool has_departed; /* a token differs from the reply's, so later logits follow another text */
} replay;

static void take_logits(void *user, uint32_t position, const float *logits, uint32_t count) {
    (void)position, (void)count;
    replay *self = user;
    kerf_request *r = self->request;
    if (self->has_departed || kerf_request_is_over(r)) return;
    kerf_request_consume(r, &self->sampler, logits);
    const size_t drawn = r->count - r->options.prompt_count;
    self->has_departed = drawn > 0 && r->tokens[r->count - 1] != self->reply[drawn - 1];
    if (self->has_departed || kerf_request_is_over(r)) kerf_request_cancel(self->scorer);
}

/* The scorer starts at the first position that the request needs, and so may use the prefix cache. */
static kerf_status score(replay *self, kerf_request_options options, kerf_error *err) {
    kerf_engine *engine = self->request->engine;
    options.flags = KERF_REQUEST_PROMPT_LOGPROBS | KERF_REQUEST_LAST_LOGITS | (options.flags & KERF_REQUEST_EXPERTS);
    options.max_tokens = options.top_logprobs = options.max_unread = 0;
    options.structure = NULL;
    options.on_logits = take_logits, options.user = self;
    KERF_TRY(kerf_request_new(&self->scorer, engine, &options, err));
    kerf_request *scorer = self->scorer;
    scorer->wanted = self->request->wanted;
    scorer->read = scorer->taken = scorer->ready = scorer->wanted + 1;
    const kerf_status status = kerf_scheduler_add(engine->scheduler, scorer, err);
    if (status == KERF_OK) kerf_scheduler_await(engine->scheduler, scorer, UINT32_MAX, INT64_MAX);
    self->request->version = scorer->version;
    free(self->request->experts);
    self->request->experts = scorer->experts, self->request->routed = scorer->routed;
    scorer->experts = NULL;
    if (!self->has_departed && !kerf_request_is_over(self->request)) self->request->error = scorer->error;
    kerf_request_destroy(scorer);
    return status;
}

/* How many of the reply's tokens the request could draw. An id past the vocabulary differs, and so is the last. */
static size_t count_checked(const kerf_request *r, const int32_t *reply, size_t count) {
    count = KERF_MIN(count, r->token_limit - r->count);
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)reply[i] >= r->engine->executor->graph.vocabulary) return i + 1;
    return count;
}

static kerf_status run(replay *self, const kerf_request_options *given, size_t count, kerf_error *err) {
    const kerf_request *r = self->request;
    const kerf_model *model = r->engine->model;
    kerf_request_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_request_options", err));
    if (options.flags & KERF_REQUEST_LAST_LOGITS || (count > 0 && !self->reply))
        return kerf_fail(err, KERF_E_ARGUMENT, "a replay needs a reply, and gives no last logits");
    count = count_checked(r, self->reply, count);
    options.prompt_count = r->count + count - 1; /* no logits follow the last token */
    if (options.prompt_count <= r->wanted) return KERF_OK;
    int32_t *tokens = malloc((r->count + count) * sizeof *tokens);
    const kerf_ids banned = {model->reply.banned, model->reply.banned_count};
    const bool has_sampler =
        kerf_sampler_open(&self->sampler, r->engine->executor->graph.vocabulary, model->info.token_count, banned);
    kerf_status status = tokens && has_sampler ? KERF_OK : kerf_fail_memory(err);
    if (status == KERF_OK) {
        memcpy(tokens, r->tokens, r->count * sizeof *tokens);
        if (count > 0) memcpy(tokens + r->count, self->reply, count * sizeof *tokens);
        options.prompt = tokens;
        status = score(self, options, err);
    }
    kerf_sampler_free(&self->sampler);
    free(tokens);
    return status;
}

kerf_status kerf_request_replay(kerf_request **out, kerf_engine *engine, const kerf_request_options *options,
                                const int32_t *reply, size_t count, kerf_error *err) {
    replay self = {.reply = reply};
    *out = NULL;
    KERF_TRY(kerf_request_new(&self.request, engine, options, err));
    kerf_request *r = self.request;
    const kerf_status status = run(&self, options, count, err);
    if (status != KERF_OK) {
        kerf_request_destroy(r);
        return status;
    }
    if (!kerf_request_is_over(r)) r->finish = KERF_FINISH_CANCELLED;
    r->ready = r->wanted + 1, r->done = true;
    *out = r;
    return KERF_OK;
}
