/* The endpoints that generate nothing: models, tokens and health. */
#include <string.h>

#include "server/api/api.h"
#include "server/api/conversation.h"
#include "server/api/settings.h"

static void write_loaded(kerf_buffer *out, const srv_job *job, const srv_model *model, const char *adapter) {
    const kerf_sampling *sampling = kerf_model_describe(model->files)->sampling;
    const kerf_engine_info *info = kerf_engine_describe(model->engine);
    char digest[KERF_DIGEST_SIZE] = "";
    srv_digest(digest, job->server, model, adapter);
    srv_json(out, ",'model_digest':'%s',", digest);
    srv_json(out, "'max_model_len':%u,'max_input_tokens':%u,'system_fingerprint':'%s',", info->context,
             info->context - 1, info->system_fingerprint);
    srv_json(out,
             "'sampling':{'temperature':%g,'top_k':%d,'top_p':%g,'min_p':%g,'repetition_penalty':%g,"
             "'presence_penalty':%g,'frequency_penalty':%g}",
             sampling->temperature, (int)sampling->top_k, sampling->top_p, sampling->min_p,
             sampling->repetition_penalty, sampling->presence_penalty, sampling->frequency_penalty);
}

/* With the members of both OpenAI's and Anthropic's form. */
static void write_model(kerf_buffer *out, const srv_job *job, const srv_model *model, const char *adapter) {
    const char *name = adapter ? adapter : model->name;
    srv_json(out, "{'id':'%s','object':'model','created':%llu,'owned_by':'kerf',", name,
             (unsigned long long)model->modified);
    srv_json(out, "'type':'model','display_name':'%s','created_at':", name);
    srv_write_date(out, model->modified);
    srv_json(out, ",'lifecycle':'active','loaded':%s", model->engine ? "true" : "false");
    if (adapter) srv_json(out, ",'parent':'%s'", model->name);
    if (model->engine) write_loaded(out, job, model, adapter);
    kerf_buffer_puts(out, "}");
}

static void write_models(kerf_buffer *out, srv_job *job) {
    srv_models *models = &job->server->models;
    const char *first = NULL, *last = NULL;
    char adapter[KERF_ADAPTER_NAME_LIMIT + 1], last_adapter[sizeof adapter];
    srv_json(out, "{'object':'list','has_more':false,'data':[");
    srv_models_lock(models, &job->problem);
    SRV_EACH_MODEL(model, models) {
        if (!model->is_listed) continue;
        if (!first) first = model->name;
        last = model->name;
        srv_json_comma(out);
        write_model(out, job, model, NULL);
        for (size_t i = 0; model->engine && kerf_engine_adapter_name(adapter, model->engine, i); i++) {
            last = memcpy(last_adapter, adapter, sizeof adapter);
            srv_json_comma(out);
            write_model(out, job, model, adapter);
        }
    }
    srv_models_unlock(models);
    srv_json(out, "],'first_id':");
    srv_json_string(out, first);
    srv_json(out, ",'last_id':");
    srv_json_string(out, last);
    kerf_buffer_puts(out, "}");
}

static void write_named_model(kerf_buffer *out, srv_job *job) {
    srv_models *models = &job->server->models;
    const char *name = job->path + strlen("/v1/models/");
    const bool is_adapter = models->is_fixed && srv_has_adapter(models->first->engine, name);
    const srv_model *model = srv_models_find(models, name, is_adapter, &job->problem);
    if (!model) return;
    srv_models_lock(models, NULL);
    write_model(out, job, model, is_adapter ? name : NULL);
    srv_models_unlock(models);
}

static void read_tokenize(srv_job *job) {
    const srv_field *body = &job->body, content = srv_member(body, "content"); /* llama.cpp's name for the prompt */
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
             kerf_engine_describe(job->model->engine)->context, (int)prompt->text.size, srv_string(&prompt->text));
    srv_write_ids(out, &prompt->ids);
    srv_json(out, ",'model_digest':'%s'}", job->digest);
}

static void read_detokenize(srv_job *job) {
    srv_prompt *prompt = srv_job_add_prompt(job);
    if (prompt) srv_read_ids(&prompt->ids, job, srv_member(&job->body, "tokens"));
}

static void write_text(kerf_buffer *out, srv_job *job) {
    const kerf_buffer *ids = &SRV_ITEMS(job->prompts, srv_prompt)->ids;
    kerf_tokens *tokens;
    kerf_error err;
    const kerf_status status = kerf_detokenize(&tokens, job->model->files, SRV_ITEMS(*ids, int32_t),
                                               SRV_LENGTH(*ids, int32_t), KERF_TEXT_KEEP_SPECIAL, &err);
    if (!srv_check(&job->problem, status, &err)) return;
    srv_json(out, "{'prompt':'%.*s','model_digest':'%s'}", (int)tokens->text_size, tokens->text, job->digest);
    kerf_tokens_free(tokens);
}

static void write_health(kerf_buffer *out, srv_job *job) { (void)job, srv_json(out, "{'status':'ok'}"); }

const srv_api srv_models_api = {.whole = write_models};
const srv_api srv_model_api = {.whole = write_named_model};
const srv_api srv_tokenize_api = {.read = read_tokenize, .whole = write_tokens};
const srv_api srv_detokenize_api = {.read = read_detokenize, .whole = write_text};
const srv_api srv_health_api = {.whole = write_health};
