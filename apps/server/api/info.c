/* The endpoints that generate nothing: models, tokens and health. */
#include <string.h>

#include "server/api/api.h"
#include "server/api/conversation.h"
#include "server/api/settings.h"

/* With the members of both OpenAI's and Anthropic's form. */
static void write_model(kerf_buffer *out, const srv_server *server) {
    const kerf_sampling *sampling = kerf_model_describe(server->model)->sampling;
    const kerf_engine_info *info = kerf_engine_describe(server->engine);
    const time_t started = server->started;
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&started, &(struct tm){0}));
    srv_json(out, "{'id':'%s','object':'model','created':%llu,'owned_by':'kerf',", server->config.name,
             (unsigned long long)started);
    srv_json(out, "'type':'model','display_name':'%s','created_at':'%s','lifecycle':'active',", server->config.name,
             date);
    srv_json(out, "'model_digest':'%s',", server->model_digest);
    srv_json(out, "'max_model_len':%u,'max_input_tokens':%u,'system_fingerprint':'%s',", info->context,
             info->context - 1, info->system_fingerprint);
    srv_json(out,
             "'sampling':{'temperature':%g,'top_k':%d,'top_p':%g,'min_p':%g,'repetition_penalty':%g,"
             "'presence_penalty':%g,'frequency_penalty':%g}}",
             sampling->temperature, (int)sampling->top_k, sampling->top_p, sampling->min_p,
             sampling->repetition_penalty, sampling->presence_penalty, sampling->frequency_penalty);
}

static void write_models(kerf_buffer *out, srv_job *job) {
    const char *name = job->server->config.name;
    srv_json(out, "{'object':'list','has_more':false,'first_id':'%s','last_id':'%s','data':[", name, name);
    write_model(out, job->server);
    kerf_buffer_puts(out, "]}");
}

static void write_named_model(kerf_buffer *out, srv_job *job) {
    const char *name = job->server->config.name;
    if (strcmp(job->path + strlen("/v1/models/"), name) != 0)
        srv_fail(&job->problem, 404, "model_not_found", "this server's model is '%s'", name);
    write_model(out, job->server);
}

static void read_tokenize(srv_job *job) {
    const srv_field *body = &job->body, content = srv_member(body, "content"); /* llama.cpp's name for the prompt */
    srv_accept(body, (const char *[]){"model", NULL});
    job->context = 0;
    if (srv_member(body, "messages").value) {
        srv_read_conversation(job, body);
        return;
    }
    const uint32_t flags = srv_bool(srv_member(body, "add_special_tokens"), true) ? 0 : KERF_TOKENIZE_BARE;
    srv_prompt *prompt = srv_job_add_prompt(job);
    if (prompt) srv_read_text(prompt, job, content.value ? content : srv_member(body, "prompt"), flags);
}

static void write_tokens(kerf_buffer *out, srv_job *job) {
    const srv_prompt *prompt = SRV_ITEMS(job->prompts, srv_prompt);
    srv_json(out, "{'count':%zu,'max_model_len':%u,'text':'%.*s','tokens':", SRV_LENGTH(prompt->ids, int32_t),
             kerf_engine_describe(job->server->engine)->context, (int)prompt->text.size, srv_string(&prompt->text));
    srv_write_ids(out, &prompt->ids);
    srv_json(out, ",'model_digest':'%s'}", job->server->model_digest);
}

static void read_detokenize(srv_job *job) {
    srv_accept(&job->body, (const char *[]){"model", NULL});
    srv_prompt *prompt = srv_job_add_prompt(job);
    if (prompt) srv_read_ids(&prompt->ids, job, srv_member(&job->body, "tokens"));
}

static void write_text(kerf_buffer *out, srv_job *job) {
    const kerf_buffer *ids = &SRV_ITEMS(job->prompts, srv_prompt)->ids;
    kerf_tokens *tokens;
    kerf_error err;
    const kerf_status status = kerf_detokenize(&tokens, job->server->model, SRV_ITEMS(*ids, int32_t),
                                               SRV_LENGTH(*ids, int32_t), KERF_TEXT_KEEP_SPECIAL, &err);
    if (!srv_check(&job->problem, status, &err)) return;
    srv_json(out, "{'prompt':'%.*s','model_digest':'%s'}", (int)tokens->text_size, tokens->text,
             job->server->model_digest);
    kerf_tokens_free(tokens);
}

static void write_health(kerf_buffer *out, srv_job *job) { (void)job, srv_json(out, "{'status':'ok'}"); }

const srv_api srv_models_api = {.whole = write_models};
const srv_api srv_model_api = {.whole = write_named_model};
const srv_api srv_tokenize_api = {.read = read_tokenize, .whole = write_tokens};
const srv_api srv_detokenize_api = {.read = read_detokenize, .whole = write_text};
const srv_api srv_health_api = {.whole = write_health};
