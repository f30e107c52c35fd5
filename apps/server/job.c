#include "server/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

static void make_id(char *id, size_t capacity) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    (void)!getentropy(id, capacity);
    for (size_t i = 0; i < capacity; i++) id[i] = letters[(unsigned char)id[i] % (sizeof letters - 1)];
    id[capacity - 1] = '\0';
}

void srv_job_init(srv_job *job, srv_server *server) {
    *job = (srv_job){.server = server,
                     .body.problem = &job->problem,
                     .arrived_ns = kerf_now_ns(),
                     .created = (unsigned long long)time(NULL),
                     .options = {.size = sizeof job->options, .sampling = &job->sampling, .stop = job->stop},
                     .sampling.size = sizeof job->sampling,
                     .keep_ns = SRV_KEEP_AS_BEFORE,
                     .n = 1,
                     .top_logprobs = -1,
                     .prompt_logprobs = -1};
    make_id(job->id, sizeof job->id);
}

bool srv_digest(char out[KERF_DIGEST_SIZE], const srv_server *server, const srv_model *model, const char *adapter) {
    if (adapter || server->config.update_folder)
        return kerf_engine_digest(out, model->engine, adapter, NULL) == KERF_OK;
    snprintf(out, KERF_DIGEST_SIZE, "%s", model->digest);
    return true;
}

bool srv_has_adapter(kerf_engine *engine, const char *name) {
    return kerf_engine_digest((char[KERF_DIGEST_SIZE]){0}, engine, name, NULL) == KERF_OK;
}

void srv_job_use(srv_job *job, srv_model *model) {
    job->model = model;
    job->loaded_ns = kerf_now_ns();
    job->context = kerf_engine_describe(model->engine)->context;
    srv_digest(job->digest, job->server, model, job->options.adapter);
}

/* Where there are or were adapters, a wrong name must not get the base model's answer. But a receipt may have another
   server's name for that model, and its digest says which was meant. */
static bool needs_exact_name(const srv_server *server) {
    char name[KERF_ADAPTER_NAME_LIMIT + 1];
    return kerf_engine_adapter_name(name, server->models.first->engine, 0) || server->has_unloaded_adapter;
}

srv_model *srv_job_find_model(srv_job *job) {
    srv_models *models = &job->server->models;
    srv_accept(&job->body, (const char *[]){"model", NULL});
    const bool is_exact = models->is_fixed && needs_exact_name(job->server);
    const char *name = models->is_fixed && !is_exact ? "" : srv_name(srv_member(&job->body, "model"), "");
    if (is_exact && srv_has_adapter(models->first->engine, name)) job->options.adapter = name, name = "";
    return job->problem.status ? NULL
                               : srv_models_find(models, name, !is_exact || !*name || job->receipt, &job->problem);
}

bool srv_job_progress(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)task, (void)done, (void)total;
    srv_job *job = user;
    return !job->client_waits || job->client_waits(job);
}

void srv_job_ignore(srv_job *job, const char *name) {
    kerf_buffer_printf(&job->ignored, "%s%s", job->ignored.size ? ", " : "", name);
}

srv_prompt *srv_job_add_prompt(srv_job *job) {
    kerf_buffer_append(&job->prompts, &(srv_prompt){0}, sizeof(srv_prompt));
    if (job->prompts.failed) return srv_fail_memory(&job->problem), NULL;
    return SRV_ITEMS(job->prompts, srv_prompt) + SRV_LENGTH(job->prompts, srv_prompt) - 1;
}

bool srv_job_try_hold(srv_job *job, size_t bytes) {
    if (!srv_budget_hold(&job->server->budget, job->held, bytes)) return false;
    job->held += bytes;
    return true;
}

bool srv_job_hold(srv_job *job, size_t bytes) {
    if (srv_job_try_hold(job, bytes)) return true;
    if (srv_budget_could_hold(&job->server->budget, job->held + bytes)) return srv_fail_busy(&job->problem);
    return srv_fail(&job->problem, 413, "request_too_large",
                    "the request and its reply pass the limit of %zu bytes, a quarter of --request-memory-mib",
                    job->server->budget.half / 2);
}

void srv_job_release(srv_job *job, size_t bytes) {
    srv_budget_release(&job->server->budget, bytes);
    job->held -= bytes;
}

/* A structure grows as it caches masks. */
static bool hold_structure(srv_job *job) {
    const size_t bytes = job->structure ? kerf_structure_bytes(job->structure) : 0;
    if (bytes <= job->structure_held) return true;
    const size_t more = bytes - job->structure_held;
    job->structure_held = bytes;
    return srv_job_hold(job, more);
}

bool srv_job_hold_request(srv_job *job) {
    size_t bytes =
        job->json.arena.total + job->bias.size + job->stop_tokens.size + job->allowed_tokens.size + job->salt.size;

    /* The engine keeps a stop string, and two bytes more for each of its own. */
    for (size_t i = 0; i < job->options.stop_count; i++) bytes += 3 * strlen(job->stop[i]);
    for (size_t i = 0; i < SRV_LENGTH(job->prompts, srv_prompt); i++) {
        const srv_prompt *prompt = SRV_ITEMS(job->prompts, srv_prompt) + i;
        if (prompt->ids.failed || prompt->text.failed) return srv_fail_memory(&job->problem);
        bytes += sizeof *prompt + prompt->ids.size + prompt->text.size;
        if (prompt->with_images)
            bytes += prompt->ids.size + prompt->text.size + kerf_images_bytes(prompt->with_images->images);
    }
    return srv_job_hold(job, bytes) && hold_structure(job);
}

static kerf_status close_part(srv_part *part, kerf_error *err) {
    if (!part || part->kind != KERF_PART_CALL) return KERF_OK;
    kerf_json_doc doc = {0};
    const kerf_json *arguments = NULL;
    const kerf_status status = kerf_json_parse_strict(&arguments, &doc, part->text.data, part->text.size, "", err);
    part->is_whole = kerf_json_is(arguments, KERF_JSON_OBJECT);
    kerf_json_doc_free(&doc);
    return status == KERF_E_MEMORY ? status : KERF_OK;
}

static kerf_status add_piece(srv_job *job, srv_choice *choice, const kerf_part *piece, kerf_error *err) {
    const bool starts_call = piece->kind == KERF_PART_CALL;
    const kerf_part_kind kind = piece->kind == KERF_PART_ARGUMENTS ? KERF_PART_CALL : piece->kind;
    srv_part *part = srv_last_part(choice);
    if (!part || part->kind != kind || starts_call) {
        KERF_TRY(close_part(part, err));
        const srv_part fresh = {
            .kind = kind, .call = piece->call, .first_token = part ? srv_token_count(choice) - 1 : 0};
        srv_job_hold(job, sizeof fresh);
        kerf_buffer_append(&choice->parts, &fresh, sizeof fresh);
        part = srv_last_part(choice);
        if (!part || choice->parts.failed) return kerf_fail_memory(err);
        make_id(part->id, sizeof part->id);
        choice->calls += starts_call;
    }
    kerf_buffer_append(starts_call ? &part->name : &part->text, piece->text, piece->text_size);
    return part->name.failed || part->text.failed ? kerf_fail_memory(err) : KERF_OK;
}

static kerf_status add_text(srv_job *job, srv_choice *choice, const kerf_event *event, kerf_error *err) {
    const kerf_part plain = {.kind = KERF_PART_CONTENT, .text = event->text, .text_size = event->text_size};
    const kerf_part *pieces = &plain;
    size_t count = event->text_size > 0;
    const kerf_finish ending = event->finish && event->stop_index >= 0 ? KERF_FINISH_LENGTH : event->finish;
    if (choice->parser)
        KERF_TRY(kerf_parser_push(&pieces, &count, choice->parser, event->text, event->text_size, ending, err));
    for (size_t i = 0; i < count; i++) KERF_TRY(add_piece(job, choice, &pieces[i], err));
    return event->finish ? close_part(srv_last_part(choice), err) : KERF_OK;
}

kerf_status srv_choice_add(srv_job *job, srv_choice *choice, const kerf_event *event, kerf_error *err) {
    const size_t top_size = event->top_count * sizeof *event->top;
    const srv_token token = {event->token, event->logprob, (uint32_t)SRV_LENGTH(choice->top, kerf_token_value),
                             event->top_count};
    /* The engine keeps a token and its alternatives too. */
    srv_job_hold(job, 2 * (sizeof token + top_size) + event->text_size);
    hold_structure(job);
    if (event->kind != KERF_EVENT_FINISH) {
        kerf_buffer_append(&choice->tokens, &token, sizeof token);
        kerf_buffer_append(&choice->top, event->top, top_size);
        if (choice->tokens.failed || choice->top.failed) return kerf_fail_memory(err);
    }
    if (event->kind == KERF_EVENT_FINISH && event->routed_tokens) {
        const kerf_engine_info *info = kerf_engine_describe(job->model->engine);
        const size_t size =
            sizeof *event->experts * event->routed_tokens * info->routed_layers * info->experts_per_token;
        if (srv_job_hold(job, size)) kerf_buffer_append(&choice->experts, event->experts, size);
        if (choice->experts.failed) return kerf_fail_memory(err);
    }
    choice->scored += event->kind == KERF_EVENT_PROMPT;
    return event->kind == KERF_EVENT_PROMPT ? KERF_OK : add_text(job, choice, event, err);
}

bool srv_awaits_tools(const srv_choice *choice) {
    bool awaits = choice->calls > 0 && choice->finish == KERF_FINISH_STOP && choice->stop_index < 0;
    for (size_t i = 0; i < srv_part_count(choice) && awaits; i++)
        awaits = srv_part_at(choice, i)->kind != KERF_PART_CALL || srv_part_at(choice, i)->is_whole;
    return awaits;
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
    kerf_buffer_free(&choice->experts);
}

void srv_job_clear(srv_job *job) {
    srv_job_cancel(job);
    for (uint32_t i = 0; i < job->choice_count; i++) free_choice(&job->choices[i]);
    free(job->choices);
    for (size_t i = 0; i < SRV_LENGTH(job->prompts, srv_prompt); i++) {
        kerf_buffer_free(&SRV_ITEMS(job->prompts, srv_prompt)[i].ids);
        kerf_buffer_free(&SRV_ITEMS(job->prompts, srv_prompt)[i].text);
        kerf_tokens_free(SRV_ITEMS(job->prompts, srv_prompt)[i].with_images);
    }
    kerf_buffer_free(&job->prompts);
    kerf_buffer_free(&job->bias);
    kerf_buffer_free(&job->stop_tokens);
    kerf_buffer_free(&job->allowed_tokens);
    kerf_buffer_free(&job->salt);
    kerf_buffer_free(&job->ignored);
    kerf_structure_free(job->structure);
    kerf_json_doc_free(&job->json);
    if (job->model) srv_models_release(&job->server->models, job->model, job->keep_ns);
    job->model = NULL, job->choices = NULL, job->structure = NULL, job->body.value = NULL;
    job->choice_count = job->unfinished = 0;
    srv_job_release(job, job->held);
}
