/* Submitting a request, and reading its events. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/clock.h"
#include "engine/images.h"
#include "model/settings.h"

_Static_assert(ATOMIC_BOOL_LOCK_FREE == 2, "cancelling must be safe in a signal handler");

static bool scores_prompt(const kerf_request_options *options) { return options->flags & KERF_REQUEST_PROMPT_LOGPROBS; }

static kerf_status check_ids(const int32_t *ids, size_t count, const char *name, uint32_t vocabulary, kerf_error *err) {
    if (count > 0 && !ids) return kerf_fail(err, KERF_E_ARGUMENT, "%s is NULL", name);
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)ids[i] >= vocabulary)
            return kerf_fail(err, KERF_E_ARGUMENT, "%s[%zu] is %d, and ids run from 0 to %u", name, i, ids[i],
                             vocabulary - 1);
    return KERF_OK;
}

static kerf_status check_prompt(const kerf_request_options *options, const kerf_executor *executor, kerf_error *err) {
    if (!options->prompt || options->prompt_count == 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "the prompt has no tokens");
    const bool replies = options->max_tokens > 0 || !scores_prompt(options);
    if (options->prompt_count > executor->context - replies)
        return kerf_fail(err, KERF_E_CONTEXT, "the prompt has %zu tokens, and the context holds %u%s",
                         options->prompt_count, executor->context, replies ? ", the reply included" : "");
    return check_ids(options->prompt, options->prompt_count, "prompt", executor->graph.vocabulary, err);
}

static kerf_status check_bias(const kerf_request_options *options, uint32_t vocabulary, kerf_error *err) {
    if (options->logit_bias_count > (options->logit_bias ? vocabulary : 0))
        return kerf_fail(err, KERF_E_ARGUMENT, "logit_bias is NULL or has more entries than the vocabulary");
    for (size_t i = 0; i < options->logit_bias_count; i++) {
        const kerf_token_value bias = options->logit_bias[i];
        if ((uint32_t)bias.token >= vocabulary)
            return kerf_fail(err, KERF_E_ARGUMENT, "logit_bias names token %d, and ids run from 0 to %u", bias.token,
                             vocabulary - 1);
        if (!(bias.value < INFINITY))
            return kerf_fail(err, KERF_E_ARGUMENT, "logit_bias of token %d is %g", bias.token, bias.value);
    }
    return KERF_OK;
}

static kerf_status check(const kerf_request_options *options, const kerf_engine *engine, kerf_error *err) {
    KERF_TRY(kerf_flags_check(options->flags, KERF_REQUEST_EXPERTS, "kerf_request_options.flags", err));
    KERF_TRY(kerf_flags_check(options->text_flags, KERF_TEXT_CONTINUES, "kerf_request_options.text_flags", err));
    if (options->top_logprobs > KERF_TOP_LOGPROBS_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "top_logprobs is %u, and the limit is %d", options->top_logprobs,
                         KERF_TOP_LOGPROBS_LIMIT);
    if (options->top_logprobs > 0 && !(options->flags & (KERF_REQUEST_LOGPROBS | KERF_REQUEST_PROMPT_LOGPROBS)))
        return kerf_fail(err, KERF_E_ARGUMENT, "top_logprobs is set, but no log-probabilities are asked for");
    if (options->flags & KERF_REQUEST_LAST_LOGITS &&
        (!options->on_logits || !scores_prompt(options) || options->max_tokens))
        return kerf_fail(err, KERF_E_ARGUMENT, "the last logits need on_logits, and a scored prompt with no reply");
    if (options->flags & KERF_REQUEST_EXPERTS && !engine->scheduler->batch.routes.layers)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "routed experts are reported only for a mixture of experts, on one rank");
    if (options->stop_count > 0) KERF_TRY(kerf_model_need_tokenizer(engine->model, err));
    KERF_TRY(check_prompt(options, engine->executor, err));
    const uint32_t vocabulary = engine->executor->graph.vocabulary;
    if (options->stop_token_count > KERF_STOP_COUNT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "stop_tokens has %zu ids, and the limit is %d", options->stop_token_count,
                         KERF_STOP_COUNT_LIMIT);
    KERF_TRY(check_ids(options->stop_tokens, options->stop_token_count, "stop_tokens", vocabulary, err));
    KERF_TRY(check_ids(options->allowed_tokens, options->allowed_token_count, "allowed_tokens", vocabulary, err));
    return check_bias(options, vocabulary, err);
}

static bool copy_token_lists(kerf_request *r) {
    kerf_request_options *options = &r->options;
    const kerf_model_info *model = &r->engine->model->info;
    int32_t *ends = KERF_ARENA_NEW(&r->arena, int32_t, model->end_token_count + options->stop_token_count);
    if (options->allowed_token_count > 0)
        r->listed = KERF_ARENA_NEW(&r->arena, uint64_t, kerf_div_up(r->engine->executor->graph.vocabulary, 64));
    if (!ends || (options->allowed_token_count > 0 && !r->listed)) return false;
    r->ends.ids = ends;
    for (uint32_t i = 0; i < model->end_token_count && !(options->flags & KERF_REQUEST_IGNORE_EOS); i++)
        ends[r->ends.count++] = model->end_tokens[i];
    for (size_t i = 0; i < options->stop_token_count; i++) ends[r->ends.count++] = options->stop_tokens[i];
    for (size_t i = 0; i < options->allowed_token_count; i++)
        r->listed[options->allowed_tokens[i] / 64] |= 1ULL << options->allowed_tokens[i] % 64;
    options->stop_tokens = options->allowed_tokens = NULL;
    return true;
}

static kerf_draw draw_at(const void *request, uint32_t position) { return kerf_request_draw(request, position); }

static bool start_draft(kerf_request *r) {
    r->drafter = r->engine->speculation.drafter;
    if (!r->drafter) return true;
    r->draft = (kerf_draft){.tokens = r->tokens,
                            .count = r->count,
                            .token_limit = r->token_limit,
                            .vocabulary = r->engine->executor->graph.vocabulary,
                            .sequence = &r->sequence,
                            .draw_at = draw_at,
                            .request = r};
    return kerf_draft_start(&r->draft, r->drafter, r->options.cache_salt);
}

/* All that the request can ever need, so that no step allocates. The long arrays are touched only as they fill. */
static bool allocate(kerf_request *r) {
    kerf_request_options *options = &r->options;
    const size_t limit = r->token_limit;
    r->tokens = malloc(limit * sizeof *r->tokens);
    kerf_token_value *bias = KERF_ARENA_NEW(&r->arena, kerf_token_value, options->logit_bias_count + 1);
    if (!r->tokens || !bias) return false;
    memcpy(r->tokens, options->prompt, options->prompt_count * sizeof *r->tokens);
    for (size_t i = 0; i < options->logit_bias_count; i++) bias[i] = options->logit_bias[i];
    options->prompt = r->tokens;
    options->logit_bias = bias;

    if (options->flags & (KERF_REQUEST_LOGPROBS | KERF_REQUEST_PROMPT_LOGPROBS)) {
        r->logprobs = malloc(limit * sizeof *r->logprobs);
        r->top = malloc((limit * options->top_logprobs + 1) * sizeof *r->top);
        if (!r->logprobs || !r->top) return false;
    }
    if (options->flags & KERF_REQUEST_LOGITS_HASH) {
        r->hash = XXH3_createState();
        if (!r->hash) return false;
        XXH3_128bits_reset(r->hash);
    }
    if (options->flags & KERF_REQUEST_EXPERTS) {
        const kerf_routes *routes = &r->engine->scheduler->batch.routes;
        r->experts = malloc(limit * routes->layers * routes->top_k * sizeof *r->experts);
        if (!r->experts) return false;
    }
    if (!copy_token_lists(r) || !start_draft(r)) return false;
    return kerf_sequence_init(&r->sequence, &r->engine->scheduler->kv, r->tokens, r->count, r->token_limit,
                              options->cache_salt);
}

/* The model's own stop strings follow the request's, and count as end tokens do. */
static kerf_status hold_stops(kerf_request *r, kerf_error *err) {
    const kerf_request_options *options = &r->options;
    const kerf_reply_settings *model = &r->engine->model->reply;
    KERF_TRY(kerf_stops_check(options->stop, options->stop_count, err));
    const size_t count = options->stop_count + (options->flags & KERF_REQUEST_IGNORE_EOS ? 0 : model->stop_count);
    const char **texts = KERF_ARENA_NEW(&r->arena, const char *, count);
    if (!texts) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        texts[i] = i < options->stop_count ? options->stop[i] : model->stops[i - options->stop_count];
    return kerf_stops_hold(&r->stops, &r->engine->scheduler->stops, texts, count, err);
}

static kerf_status prepare(kerf_request *r, const kerf_request_options *given, kerf_error *err) {
    const kerf_engine *engine = r->engine;
    kerf_request_options *options = &r->options;
    KERF_TRY(kerf_options_copy(options, sizeof *options, given, "kerf_request_options", err));
    KERF_TRY(check(options, engine, err));
    KERF_TRY(kerf_settings_resolve(&r->sampling, options->sampling, &engine->model->sampling, err));
    KERF_TRY(hold_stops(r, err));
    KERF_TRY(kerf_reply_init(&r->watcher, engine->model, options, r->stops, err));
    KERF_TRY(kerf_reply_init(&r->reply, engine->model, options, r->stops, err));
    if (options->structure) {
        r->structure = kerf_structure_hold(options->structure);
        KERF_TRY(kerf_constraint_new(&r->constraint, engine->model, options, err));
    }

    r->count = (uint32_t)options->prompt_count;
    const uint32_t room = engine->executor->context - r->count;
    const uint32_t asked = options->max_tokens > 0 || scores_prompt(options) ? options->max_tokens : room;
    r->token_limit = r->count + KERF_MIN(asked, room);
    if (options->flags & KERF_REQUEST_LAST_LOGITS) r->token_limit++; /* a token that is never drawn takes no room */
    r->wanted = scores_prompt(options) ? 0 : r->count - 1;
    r->taken = r->read = scores_prompt(options) ? 0 : r->count;
    r->ready = r->wanted + 1;
    if (r->ready == r->token_limit) r->finish = KERF_FINISH_LENGTH; /* one token has nothing to score */
    options->top_logprobs = KERF_MIN(options->top_logprobs, engine->scheduler->batch.sampler.row.count);
    if (!allocate(r)) return kerf_fail_memory(err);
    KERF_TRY(kerf_adapter_hold(&r->adapter, r->engine, options->adapter, err));
    if (r->adapter) kerf_sequence_set_adapter(&r->sequence, r->adapter->number, r->adapter->serial);
    KERF_TRY(kerf_request_hold_images(r, err));
    options->adapter = NULL;
    options->images = r->images;
    options->sampling = &r->sampling;
    options->stop = NULL;
    options->cache_salt = NULL;
    return KERF_OK;
}

void kerf_request_destroy(kerf_request *r) {
    pthread_cond_destroy(&r->wake);
    kerf_sequence_free(&r->sequence);
    kerf_draft_free(&r->draft, r->drafter);
    kerf_reply_free(&r->watcher);
    kerf_reply_free(&r->reply);
    kerf_stops_release(&r->engine->scheduler->stops, r->stops);
    kerf_constraint_free(r->constraint);
    kerf_structure_free(r->structure);
    kerf_adapter_release(r->engine, r->adapter);
    kerf_request_release_images(r);
    free(r->experts);
    XXH3_freeState(r->hash);
    free(r->top);
    free(r->logprobs);
    free(r->tokens);
    kerf_arena_free(&r->arena);
    free(r);
}

kerf_status kerf_request_new(kerf_request **out, kerf_engine *engine, const kerf_request_options *options,
                             kerf_error *err) {
    *out = NULL;
    KERF_TRY(kerf_engine_check_runs(engine, err));
    kerf_request *r = calloc(1, sizeof *r);
    if (!r) return kerf_fail_memory(err);
    r->engine = engine;
    pthread_cond_init(&r->wake, NULL);
    const kerf_status status = prepare(r, options, err);
    if (status == KERF_OK)
        *out = r;
    else
        kerf_request_destroy(r);
    return status;
}

kerf_status kerf_request_submit(kerf_request **out, kerf_engine *engine, const kerf_request_options *options,
                                kerf_error *err) {
    KERF_TRY(kerf_request_new(out, engine, options, err));
    const kerf_status status = kerf_scheduler_add(engine->scheduler, *out, err);
    if (status != KERF_OK) kerf_request_destroy(*out), *out = NULL;
    return status;
}

static kerf_event make_event(kerf_event_kind kind, int32_t token, kerf_str text) {
    return (kerf_event){.kind = kind,
                        .token = token,
                        .text = text.data,
                        .text_size = text.size,
                        .logprob = NAN,
                        .stop_index = -1,
                        .logits_hash = ""};
}

static kerf_event token_event(kerf_request *r, uint32_t position) {
    const int32_t token = r->tokens[position];
    const bool in_prompt = position < r->options.prompt_count, silent = in_prompt || kerf_request_ends_at(r, token);
    kerf_event event = make_event(in_prompt ? KERF_EVENT_PROMPT : KERF_EVENT_TOKEN, token,
                                  silent ? (kerf_str){"", 0} : kerf_reply_push(&r->reply, token));
    if (in_prompt ? position > 0 : r->options.flags & KERF_REQUEST_LOGPROBS) {
        event.logprob = r->logprobs[position];
        event.top_count = r->options.top_logprobs;
        event.top = r->top + (size_t)position * event.top_count;
    }
    return event;
}

static kerf_event finish_event(kerf_request *r) {
    kerf_event event = make_event(KERF_EVENT_FINISH, -1, kerf_reply_finish(&r->reply));
    event.finish = r->finish;
    if ((size_t)r->reply.stop_index < r->options.stop_count) event.stop_index = r->reply.stop_index;
    event.prompt_tokens = r->sequence.prompt_count;
    event.cached_tokens = r->cached_tokens;
    event.generated_tokens = r->count - r->sequence.prompt_count;
    event.drafted_tokens = r->drafted_tokens;
    event.accepted_tokens = r->accepted_tokens;
    event.experts = r->experts;
    event.routed_tokens = KERF_MIN(r->routed, r->count - 1);
    if (r->hash) {
        const XXH128_hash_t hash = XXH3_128bits_digest(r->hash);
        snprintf(r->logits_hash, sizeof r->logits_hash, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
        event.logits_hash = r->logits_hash;
    }
    const uint64_t admitted = r->admitted_ns ? r->admitted_ns : r->done_ns;
    const uint64_t first_token = r->first_token_ns ? r->first_token_ns : r->done_ns;
    event.queue_ns = admitted - r->submitted_ns;
    event.prompt_ns = first_token - admitted;
    event.reply_ns = r->done_ns - first_token;
    return event;
}

kerf_status kerf_request_next(const kerf_event **out, kerf_request *r, int32_t timeout_ms, kerf_error *err) {
    const uint64_t deadline = timeout_ms < 0 ? INT64_MAX : kerf_now_ns() + (uint64_t)timeout_ms * 1000000;
    const kerf_request_state state = kerf_scheduler_await(r->engine->scheduler, r, r->read, deadline);
    *out = NULL;
    if (r->read < state.ready)
        r->event = token_event(r, r->read++);
    else if (!state.done)
        return KERF_OK;
    else if (r->error.status != KERF_OK)
        return kerf_fail_again(err, &r->error);
    else
        r->event = finish_event(r);
    *out = &r->event;
    return KERF_OK;
}

bool kerf_request_is_ready(kerf_request *r) {
    const kerf_request_state state = kerf_scheduler_peek(r->engine->scheduler, r);
    return state.done || r->read < state.ready;
}

void kerf_request_cancel(kerf_request *request) { request->cancelled = true; }

void kerf_request_free(kerf_request *request) {
    if (!request) return;
    kerf_request_cancel(request);
    kerf_scheduler_await(request->engine->scheduler, request, UINT32_MAX, INT64_MAX);
    kerf_request_destroy(request);
}

const kerf_sampling *kerf_request_sampling(const kerf_request *request) { return &request->sampling; }

const char *kerf_finish_name(kerf_finish finish) {
    static const char *const names[] = {"", "stop", "length", "cancelled"};
    return (size_t)finish < KERF_COUNT(names) ? names[finish] : "";
}
