/* A job's choices on their way through the engine. Only as many are queued as can run at once, so that one job never
   fills the queue, and each leaves the engine as it finishes. */
#include <stdlib.h>
#include <unistd.h>

#include "server/job.h"
#include "server/receipt.h"

enum {
    WAIT_MS = 50,
    QUEUE_RETRY_US = 5000,
    /* A stream whose client has stopped reading runs this far ahead, and then gives up its place. */
    UNREAD_EVENTS = 256,
    /* What the engine keeps for a request: a fixed part, and for each token its id and its part of the n-gram index. */
    REQUEST_BYTES = 32 << 10,
    TOKEN_BYTES = 40,
};

bool srv_job_check_engine(srv_job *job, kerf_status status, const kerf_error *err) {
    srv_server *server = job->server;
    if (status == KERF_E_DEVICE && !server->models.is_fixed) {
        srv_models_discard(&server->models, job->model);
    } else if (status == KERF_E_DEVICE && !atomic_exchange(&server->faulted, true)) {
        server->fault = *err;
        srv_interrupt(server);
    }
    return srv_check(&job->problem, status, err);
}

static size_t prompt_count(const srv_choice *choice) { return SRV_LENGTH(choice->prompt->ids, int32_t); }

static size_t engine_bytes(const srv_job *job, const srv_choice *choice) {
    const size_t listed = job->allowed_tokens.size ? kerf_engine_describe(job->model->engine)->vocabulary : 0;
    return REQUEST_BYTES + prompt_count(choice) * TOKEN_BYTES + job->bias.size + listed;
}

/* The choice that scores the prompt for this one, if that is another. */
static const srv_choice *scorer_of(const srv_job *job, const srv_choice *choice) {
    const uint32_t place = choice->index % job->n;
    return place > 0 && job->options.flags & KERF_REQUEST_PROMPT_LOGPROBS ? choice - place : NULL;
}

static bool has_scores(const srv_choice *scorer) { return !scorer || scorer->scored == prompt_count(scorer); }

static bool copy_scores(srv_job *job, srv_choice *choice, const srv_choice *scorer) {
    const srv_token *last = SRV_ITEMS(scorer->tokens, srv_token) + scorer->scored - 1;
    const size_t top_size = (last->top_start + last->top_count) * sizeof(kerf_token_value);
    if (!srv_job_hold(job, scorer->scored * sizeof *last + top_size)) return false;
    kerf_buffer_append(&choice->tokens, scorer->tokens.data, scorer->scored * sizeof *last);
    kerf_buffer_append(&choice->top, scorer->top.data, top_size);
    choice->scored = scorer->scored;
    return (!choice->tokens.failed && !choice->top.failed) || srv_fail_memory(&job->problem);
}

static kerf_status submit_choice(srv_job *job, srv_choice *choice, kerf_error *err) {
    kerf_request_options options = job->options;
    options.prompt = SRV_ITEMS(choice->prompt->ids, int32_t);
    options.prompt_count = prompt_count(choice);
    options.images = choice->prompt->with_images ? choice->prompt->with_images->images : NULL;
    options.choice = choice->index % job->n;
    if (scorer_of(job, choice)) {
        options.flags &= ~(uint32_t)KERF_REQUEST_PROMPT_LOGPROBS;
        options.top_logprobs = (uint32_t)KERF_MAX(job->top_logprobs, 0);
    }
    const kerf_json *claimed = kerf_json_at(kerf_json_get(job->receipt, "tokens"), choice->index);
    KERF_TRY(job->receipt
                 ? srv_receipt_replay(&choice->request, job->model->engine, options, job->receipt, claimed, err)
                 : kerf_request_submit(&choice->request, job->model->engine, &options, err));
    /* All choices share the seed that the first one drew, so that one number replays them. */
    if (choice->index == 0) job->sampling = *kerf_request_sampling(choice->request);
    job->sampling.given |= KERF_GIVEN_SEED;
    if (!job->structure) return KERF_OK;
    return kerf_parser_open(&choice->parser, job->structure, options.prompt, options.prompt_count, err);
}

static bool only_copies_scores(const srv_job *job, const srv_choice *choice) {
    return scorer_of(job, choice) && job->options.max_tokens == 0;
}

static bool fail_aborted(srv_job *job) {
    return srv_fail(&job->problem, 503, "aborted", "the request was aborted for a pause or an update");
}

/* The digest is taken again, since the weights may have changed while the job waited. */
static bool enter_gate(srv_job *job) {
    srv_server *server = job->server;
    if (!server->config.update_folder) return true;
    job->is_in_gate = srv_gate_enter(&server->gate, job->client_waits, job);
    return job->is_in_gate &&
           (srv_digest(job->digest, server, job->model, job->options.adapter) ||
            srv_fail(&job->problem, 404, "model_not_found", "the adapter '%s' was unloaded", job->options.adapter));
}

static void leave_gate(srv_job *job) {
    if (job->is_in_gate) srv_gate_leave(&job->server->gate);
    job->is_in_gate = false;
}

/* Only the first choice is refused for a full queue. The others, and those that lack memory while some run, wait. */
static void submit_more(srv_job *job) {
    const uint32_t most = kerf_engine_describe(job->model->engine)->max_sequences;
    for (; job->started < job->choice_count && job->in_engine < most && !job->problem.status; job->started++) {
        srv_choice *choice = &job->choices[job->started];
        const srv_choice *scorer = scorer_of(job, choice);
        if (!has_scores(scorer) || only_copies_scores(job, choice)) return;
        const size_t bytes = engine_bytes(job, choice);
        if (!(job->in_engine > 0 ? srv_job_try_hold(job, bytes) : srv_job_hold(job, bytes))) return;
        kerf_error err;
        const kerf_status status = submit_choice(job, choice, &err);
        if (status == KERF_E_BUSY && job->started > 0) {
            srv_job_release(job, bytes);
            return;
        }
        job->in_engine++;
        if (srv_job_check_engine(job, status, &err) && scorer) copy_scores(job, choice, scorer);
    }
    if (job->started == job->choice_count) leave_gate(job);
}

static bool complete_options(srv_job *job) {
    kerf_request_options *options = &job->options;
    options->top_logprobs = (uint32_t)KERF_MAX(KERF_MAX(job->top_logprobs, job->prompt_logprobs), 0);
    if (job->top_logprobs >= 0) options->flags |= KERF_REQUEST_LOGPROBS;
    if (job->prompt_logprobs >= 0) options->flags |= KERF_REQUEST_PROMPT_LOGPROBS;
    if (job->no_reply) options->max_tokens = 1;
    options->logit_bias = SRV_ITEMS(job->bias, kerf_token_value);
    options->logit_bias_count = SRV_LENGTH(job->bias, kerf_token_value);
    options->stop_tokens = SRV_ITEMS(job->stop_tokens, int32_t);
    options->stop_token_count = SRV_LENGTH(job->stop_tokens, int32_t);
    options->allowed_tokens = SRV_ITEMS(job->allowed_tokens, int32_t);
    options->allowed_token_count = SRV_LENGTH(job->allowed_tokens, int32_t);
    options->cache_salt = job->salt.data;
    options->structure = job->structure;
    options->client = (uintptr_t)job;
    options->max_unread = UNREAD_EVENTS;
    return !job->bias.failed && !job->stop_tokens.failed && !job->allowed_tokens.failed && !job->salt.failed;
}

/* A prompt that the engine will refuse is submitted out of turn, so that the refusal comes before any stream. */
static bool check_prompt(srv_job *job, srv_choice *choice) {
    const size_t count = prompt_count(choice), room = job->context - (job->options.max_tokens > 0);
    kerf_error err;
    return (count > 0 && count <= room) || srv_job_check_engine(job, submit_choice(job, choice, &err), &err);
}

bool srv_job_submit(srv_job *job) {
    const size_t count = SRV_LENGTH(job->prompts, srv_prompt) * job->n;
    if (count == 0) return true;
    if (count > SRV_CHOICE_LIMIT)
        return srv_fail(&job->problem, 400, NULL, "the prompts times n are %zu choices, and the limit is %d", count,
                        SRV_CHOICE_LIMIT);
    if (!srv_job_hold(job, count * sizeof *job->choices) || !enter_gate(job)) return false;
    job->choices = calloc(count, sizeof *job->choices);
    if (!job->choices || !complete_options(job)) return srv_fail_memory(&job->problem);
    job->choice_count = job->unfinished = (uint32_t)count;
    for (uint32_t i = 0; i < count; i++) {
        job->choices[i] = (srv_choice){.index = i, .prompt = SRV_ITEMS(job->prompts, srv_prompt) + i / job->n};
        if (i % job->n == 0 && !check_prompt(job, &job->choices[i])) return false;
    }
    submit_more(job);
    return !job->problem.status;
}

static void count_token(srv_job *job, srv_choice *choice) {
    srv_metrics *metrics = &job->server->metrics;
    const uint64_t now = kerf_now_ns();
    if (choice->last_token_ns)
        srv_observe(&metrics->between_tokens, now - choice->last_token_ns);
    else
        srv_observe(&metrics->first_token, now - job->arrived_ns);
    choice->last_token_ns = now;
    const srv_part *part = srv_last_part(choice);
    job->usage.generated++;
    job->usage.reasoning += part && part->kind == KERF_PART_REASONING;
}

static void end_choice(srv_job *job, srv_choice *choice, kerf_finish finish, int32_t stop_index) {
    choice->finish = finish, choice->stop_index = stop_index;
    while (job->oldest < job->choice_count && job->choices[job->oldest].finish) job->oldest++;
    if (--job->unfinished == 0) srv_observe(&job->server->metrics.request, kerf_now_ns() - job->arrived_ns);
}

static void finish(srv_job *job, srv_choice *choice, const kerf_event *event) {
    if (choice->index % job->n == 0)
        job->usage.prompt += event->prompt_tokens, job->usage.cached += event->cached_tokens;
    job->usage.prompt_ns = event->prompt_ns, job->usage.reply_ns = event->reply_ns;
    srv_observe(&job->server->metrics.queue, event->queue_ns);
    end_choice(job, choice, job->no_reply ? KERF_FINISH_LENGTH : event->finish, job->no_reply ? -1 : event->stop_index);
    kerf_request_free(choice->request);
    kerf_parser_free(choice->parser);
    choice->request = NULL, choice->parser = NULL;
    srv_job_release(job, engine_bytes(job, choice));
    job->in_engine--;
}

/* Choices that have an event take turns. If none has, the oldest is waited for, since the others run beside it or after
   it. */
static srv_choice *take_turn(srv_job *job) {
    const uint32_t count = job->started - job->oldest;
    for (uint32_t i = 0; i < count && job->in_engine > 1; i++) {
        if (job->turn < job->oldest || job->turn >= job->started) job->turn = job->oldest;
        srv_choice *choice = &job->choices[job->turn++];
        if (choice->request && kerf_request_is_ready(choice->request)) return choice;
    }
    return &job->choices[job->oldest];
}

static srv_choice *read_event(srv_job *job, srv_choice *choice) {
    const kerf_event *event;
    kerf_error err;
    if (!srv_job_check_engine(job, kerf_request_next(&event, choice->request, WAIT_MS, &err), &err) || !event)
        return NULL;
    /* A replay is cancelled at the first token that differs, which its reply must show. */
    if (event->finish == KERF_FINISH_CANCELLED && !job->receipt) return fail_aborted(job), NULL;
    if (!job->no_reply) srv_job_check_engine(job, srv_choice_add(job, choice, event, &err), &err);
    if (event->kind == KERF_EVENT_FINISH) {
        finish(job, choice, event);
        return choice;
    }
    if (event->kind == KERF_EVENT_PROMPT || job->no_reply) return NULL;
    count_token(job, choice);
    return choice;
}

srv_choice *srv_job_advance(srv_job *job) {
    if (job->is_in_gate && job->server->gate.aborts) fail_aborted(job);
    submit_more(job);
    srv_choice *next = job->choices + job->started, *changed = NULL;
    if (job->problem.status) return NULL;
    if (job->started < job->choice_count && only_copies_scores(job, next) && has_scores(scorer_of(job, next))) {
        job->started++;
        copy_scores(job, next, scorer_of(job, next));
        end_choice(job, changed = next, KERF_FINISH_LENGTH, -1);
        if (job->started == job->choice_count) leave_gate(job);
    } else if (job->in_engine > 0) {
        changed = read_event(job, take_turn(job));
    } else {
        usleep(QUEUE_RETRY_US);
    }
    return job->problem.status ? NULL : changed;
}

void srv_job_cancel(srv_job *job) {
    leave_gate(job);
    for (uint32_t i = 0; i < job->choice_count; i++)
        if (job->choices[i].request) kerf_request_cancel(job->choices[i].request);
}
