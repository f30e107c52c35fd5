#include "job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum { WAIT_MS = 50 };

static void make_id(char *id, size_t capacity) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    while (getrandom(id, capacity, 0) < 0 && errno == EINTR) continue;
    for (size_t i = 0; i < capacity; i++) id[i] = letters[(unsigned char)id[i] % (sizeof letters - 1)];
    id[capacity - 1] = '\0';
}

void srv_job_init(srv_job *job, srv_server *server) {
    *job = (srv_job){.server = server,
                     .body.problem = &job->problem,
                     .arrived_ns = srv_now_ns(),
                     .created = (unsigned long long)time(NULL),
                     .options = {.size = sizeof job->options, .sampling = &job->sampling, .stop = job->stop},
                     .sampling.size = sizeof job->sampling,
                     .context = kerf_engine_describe(server->engine)->context,
                     .n = 1,
                     .top_logprobs = -1,
                     .prompt_logprobs = -1};
    make_id(job->id, sizeof job->id);
}

void srv_job_ignore(srv_job *job, const char *name) {
    kerf_buffer_printf(&job->ignored, "%s%s", job->ignored.size ? ", " : "", name);
}

srv_prompt *srv_job_add_prompt(srv_job *job) {
    kerf_buffer_append(&job->prompts, &(srv_prompt){0}, sizeof(srv_prompt));
    if (job->prompts.failed) return srv_fail_memory(&job->problem), NULL;
    return SRV_ITEMS(job->prompts, srv_prompt) + SRV_LENGTH(job->prompts, srv_prompt) - 1;
}

/* A device that has failed takes no more work, so the server stops. */
static bool check(srv_job *job, kerf_status status, const kerf_error *err) {
    if (status == KERF_E_DEVICE && !atomic_exchange(&job->server->faulted, true)) {
        job->server->fault = *err;
        srv_interrupt(job->server);
    }
    return srv_check(&job->problem, status, err);
}

static bool submit_choice(srv_job *job, srv_choice *choice) {
    kerf_request_options options = job->options;
    options.prompt = SRV_ITEMS(choice->prompt->ids, int32_t);
    options.prompt_count = SRV_LENGTH(choice->prompt->ids, int32_t);
    options.choice = choice->index % job->n;
    if (choice->prompt->ids.failed || choice->prompt->text.failed) return srv_fail_memory(&job->problem);
    kerf_error err;
    if (!check(job, kerf_request_submit(&choice->request, job->server->engine, &options, &err), &err)) return false;
    /* All choices share the seed that the first one drew, so that one number replays them. */
    job->sampling.seed = kerf_request_sampling(choice->request)->seed;
    job->sampling.given |= KERF_GIVEN_SEED;
    return !job->structure ||
           check(job, kerf_parser_open(&choice->parser, job->structure, options.prompt, options.prompt_count, &err),
                 &err);
}

static void complete_options(srv_job *job) {
    kerf_request_options *options = &job->options;
    const int32_t top = job->top_logprobs > job->prompt_logprobs ? job->top_logprobs : job->prompt_logprobs;
    options->top_logprobs = top > 0 ? (uint32_t)top : 0;
    if (job->top_logprobs >= 0) options->flags |= KERF_REQUEST_LOGPROBS;
    if (job->prompt_logprobs >= 0) options->flags |= KERF_REQUEST_PROMPT_LOGPROBS;
    options->logit_bias = SRV_ITEMS(job->bias, kerf_token_value);
    options->logit_bias_count = SRV_LENGTH(job->bias, kerf_token_value);
    options->structure = job->structure;
}

bool srv_job_submit(srv_job *job) {
    const size_t count = SRV_LENGTH(job->prompts, srv_prompt) * job->n;
    const uint32_t queue = job->server->config.max_choices, limit = queue < SRV_CHOICE_LIMIT ? queue : SRV_CHOICE_LIMIT;
    if (count > limit)
        return srv_fail(&job->problem, 400, NULL, "the prompts times n are %zu choices, and the limit is %u", count,
                        limit);
    job->choices = calloc(count, sizeof *job->choices);
    if (!job->choices || job->bias.failed) return srv_fail_memory(&job->problem);
    complete_options(job);
    job->choice_count = job->unfinished = (uint32_t)count;
    for (uint32_t i = 0; i < count; i++) {
        job->choices[i] = (srv_choice){.index = i, .prompt = SRV_ITEMS(job->prompts, srv_prompt) + i / job->n};
        if (!submit_choice(job, &job->choices[i])) return false;
    }
    job->sampling = *kerf_request_sampling(job->choices[0].request);
    return true;
}

static bool add_piece(srv_choice *choice, const kerf_part *piece) {
    const bool starts_call = piece->kind == KERF_PART_CALL;
    const kerf_part_kind kind = piece->kind == KERF_PART_ARGUMENTS ? KERF_PART_CALL : piece->kind;
    srv_part *part = srv_last_part(choice);
    if (!part || part->kind != kind || starts_call) {
        const srv_part fresh = {
            .kind = kind, .call = piece->call, .first_token = part ? srv_token_count(choice) - 1 : 0};
        kerf_buffer_append(&choice->parts, &fresh, sizeof fresh);
        part = srv_last_part(choice);
        if (!part || choice->parts.failed) return false;
        make_id(part->id, sizeof part->id);
        choice->calls += starts_call;
    }
    kerf_buffer_append(starts_call ? &part->name : &part->text, piece->text, piece->text_size);
    return !part->name.failed && !part->text.failed;
}

static void add_text(srv_job *job, srv_choice *choice, const kerf_event *event) {
    const kerf_part plain = {.kind = KERF_PART_CONTENT, .text = event->text, .text_size = event->text_size};
    const kerf_part *pieces = &plain;
    size_t count = event->text_size > 0;
    const kerf_finish ending = event->finish && event->stop_index >= 0 ? KERF_FINISH_LENGTH : event->finish;
    kerf_error err;
    if (choice->parser &&
        !check(job, kerf_parser_push(&pieces, &count, choice->parser, event->text, event->text_size, ending, &err),
               &err))
        return;
    for (size_t i = 0; i < count; i++)
        if (!add_piece(choice, &pieces[i])) srv_fail_memory(&job->problem);
}

static void add_token(srv_job *job, srv_choice *choice, const kerf_event *event) {
    const srv_token token = {event->token, event->logprob, (uint32_t)SRV_LENGTH(choice->top, kerf_token_value),
                             event->top_count};
    kerf_buffer_append(&choice->tokens, &token, sizeof token);
    kerf_buffer_append(&choice->top, event->top, event->top_count * sizeof *event->top);
    if (choice->tokens.failed || choice->top.failed) srv_fail_memory(&job->problem);
}

static void count_token(srv_job *job, srv_choice *choice) {
    srv_metrics *metrics = &job->server->metrics;
    const uint64_t now = srv_now_ns();
    if (choice->last_token_ns)
        srv_observe(&metrics->between_tokens, now - choice->last_token_ns);
    else
        srv_observe(&metrics->first_token, now - job->arrived_ns);
    choice->last_token_ns = now;
    const srv_part *part = srv_last_part(choice);
    job->usage.generated++;
    job->usage.reasoning += part && part->kind == KERF_PART_REASONING;
}

static void finish(srv_job *job, srv_choice *choice, const kerf_event *event) {
    choice->finish = event->finish;
    choice->stop_index = event->stop_index;
    if (choice->index % job->n == 0)
        job->usage.prompt += event->prompt_tokens, job->usage.cached += event->cached_tokens;
    srv_observe(&job->server->metrics.queue, event->queue_ns);
    if (--job->unfinished == 0) srv_observe(&job->server->metrics.request, srv_now_ns() - job->arrived_ns);
}

/* Choices take turns. Only the first of a round is waited for, since the others are in its batch or behind it. */
static srv_choice *take_turn(srv_job *job, int32_t *wait_ms) {
    for (*wait_ms = job->unfinished == 1 ? WAIT_MS : 0;; job->turn++) {
        if (job->turn == job->choice_count) job->turn = 0, *wait_ms = WAIT_MS;
        if (!job->choices[job->turn].finish) return &job->choices[job->turn++];
    }
}

srv_choice *srv_job_advance(srv_job *job) {
    int32_t wait_ms;
    srv_choice *choice = take_turn(job, &wait_ms);
    const kerf_event *event;
    kerf_error err;
    if (!check(job, kerf_request_next(&event, choice->request, wait_ms, &err), &err) || !event) return NULL;
    if (event->kind != KERF_EVENT_FINISH) add_token(job, choice, event);
    if (event->kind == KERF_EVENT_PROMPT) {
        choice->scored++;
        job->turn--; /* a prompt's scores come many at once, so the choice keeps its turn */
        return NULL;
    }
    add_text(job, choice, event);
    if (event->kind == KERF_EVENT_TOKEN)
        count_token(job, choice);
    else
        finish(job, choice, event);
    return job->problem.status ? NULL : choice;
}

bool srv_call_is_whole(const srv_part *part) {
    kerf_json_doc doc = {0};
    const bool is_whole = srv_parse(&doc, &part->text, &(srv_problem){0}).value;
    kerf_json_doc_free(&doc);
    return is_whole;
}

bool srv_awaits_tools(const srv_choice *choice) {
    if (choice->calls == 0 || choice->finish != KERF_FINISH_STOP || choice->stop_index >= 0) return false;
    return srv_last_part(choice)->kind != KERF_PART_CALL || srv_call_is_whole(srv_last_part(choice));
}

void srv_job_cancel(srv_job *job) {
    for (uint32_t i = 0; i < job->choice_count; i++)
        if (job->choices[i].request) kerf_request_cancel(job->choices[i].request);
}

static void free_choice(srv_choice *choice) {
    kerf_request_free(choice->request);
    kerf_parser_free(choice->parser);
    for (size_t i = 0; i < srv_part_count(choice); i++) {
        kerf_buffer_free(&srv_part_at(choice, i)->text);
        kerf_buffer_free(&srv_part_at(choice, i)->name);
    }
    kerf_buffer_free(&choice->parts);
    kerf_buffer_free(&choice->tokens);
    kerf_buffer_free(&choice->top);
}

void srv_job_free(srv_job *job) {
    srv_job_cancel(job);
    for (uint32_t i = 0; i < job->choice_count; i++) free_choice(&job->choices[i]);
    free(job->choices);
    for (size_t i = 0; i < SRV_LENGTH(job->prompts, srv_prompt); i++) {
        kerf_buffer_free(&SRV_ITEMS(job->prompts, srv_prompt)[i].ids);
        kerf_buffer_free(&SRV_ITEMS(job->prompts, srv_prompt)[i].text);
    }
    kerf_buffer_free(&job->prompts);
    kerf_buffer_free(&job->bias);
    kerf_buffer_free(&job->ignored);
    kerf_structure_free(job->structure);
    kerf_json_doc_free(&job->json);
}
