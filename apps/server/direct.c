#include "server/direct.h"

#include "server/http/routes.h"
#include "server/receipt.h"

kerf_status srv_open_direct(srv_server **out, const char *name, const kerf_model *model, kerf_engine *engine,
                            kerf_error *err) {
    *out = srv_new(&(srv_config){.name = name, .memory_limit = SIZE_MAX / 2, .shares_prefixes = true});
    if (!*out) return kerf_fail_memory(err);
    const kerf_status status = srv_models_fix(&(*out)->models, name, model, engine, err);
    if (status != KERF_OK) srv_free(*out), *out = NULL;
    return status;
}

static const srv_api *find_api(srv_job *job) {
    srv_problem unknown = {0};
    const srv_route *route = srv_find_route("POST", job->path, false, &unknown);
    if (route && !unknown.status && route->api->read && kerf_starts_with(job->path, "/v1/")) return route->api;
    srv_fail(&job->problem, 404, "unknown_path", "'%.100s' is no endpoint of a model, such as /v1/chat/completions",
             job->path);
    return NULL;
}

static bool read_request(srv_job *job, const srv_api *api, const kerf_buffer *body) {
    job->body = srv_parse(&job->json, body, &job->problem);
    srv_model *model = job->body.value ? srv_job_find_model(job) : NULL;
    if (!model) return false;
    if (!srv_models_take(&job->server->models, model))
        return srv_fail(&job->problem, 500, NULL, "the model's device has failed");
    srv_job_use(job, model);
    srv_read_request(job, api);
    job->stream = false;
    return !job->problem.status && srv_job_hold_request(job);
}

static bool take_receipt(srv_job *job, const kerf_json *saved) {
    if (!job->gives_receipt) return srv_fail(&job->problem, 400, NULL, "the receipt's request asks for no receipt");
    kerf_error err;
    return srv_check(&job->problem, srv_receipt_complete(&job->sampling, saved, &err), &err);
}

static bool goes_on(void *user) {
    srv_job *job = user;
    return !job->server->aborting || srv_fail(&job->problem, 503, "shutting_down", "the run was stopped");
}

static bool run(srv_job *job, const srv_api *api) {
    if (api->run) api->run(job);
    if (!job->problem.status && api->update) srv_job_submit(job);
    while (srv_job_is_running(job) && goes_on(job)) srv_job_advance(job);
    return !job->problem.status;
}

/* Clears the job. `saved` is the reply to work out again, or NULL. */
static void answer(srv_result *out, srv_job *job, const kerf_buffer *body, const kerf_json *saved) {
    job->client_waits = goes_on;
    const srv_api *api = find_api(job);
    if (api && read_request(job, api, body) && (!saved || take_receipt(job, saved)) && run(job, api)) {
        api->whole(&out->reply, job);
        srv_list_unknown(&job->ignored, &job->body);
        out->ignored = job->ignored, job->ignored = (kerf_buffer){0};
        if (out->reply.failed && out->reply.size > SRV_TEXT_LIMIT)
            srv_fail(&job->problem, 400, "reply_too_large", "the reply passes the limit of %d bytes", SRV_TEXT_LIMIT);
        if (out->reply.failed || out->ignored.failed) srv_fail_memory(&job->problem);
    }
    if (job->problem.status) kerf_buffer_free(&out->reply);
    out->problem = job->problem;
    srv_job_clear(job);
}

/* The body is parsed from its text, so that it is read exactly as one from a socket is. */
void srv_call(srv_result *out, srv_server *server, const char *path, const kerf_json *body) {
    srv_job job;
    srv_job_init(&job, server);
    job.path = path;
    kerf_buffer text = {0};
    kerf_json_write(&text, body);
    answer(out, &job, &text, NULL);
    kerf_buffer_free(&text);
}

void srv_replay(srv_result *out, srv_server *server, const kerf_json *saved) {
    const kerf_json *receipt = kerf_json_get(saved, "receipt"), *request = kerf_json_get(receipt, "request");
    srv_job job;
    srv_job_init(&job, server);
    job.path = kerf_json_text(kerf_json_get(receipt, "url"));
    job.receipt = receipt;
    job.created = kerf_json_uint64(kerf_json_get(receipt, "template_time"));
    kerf_buffer text = {0};
    kerf_buffer_append(&text, kerf_json_text(request), kerf_json_size(request));
    answer(out, &job, &text, saved);
    kerf_buffer_free(&text);
}

void srv_result_free(srv_result *result) {
    kerf_buffer_free(&result->reply);
    kerf_buffer_free(&result->ignored);
}
