#include "server/api/updates.h"

#include <stdio.h>
#include <string.h>

/* What any of these requests asks for. */
typedef struct {
    const char *path, *name, *version;
    bool aborts, stays_paused, replaces;
    uint32_t memory; /* KERF_PAUSE_RELEASE_ flags */
} change;

static change *start_reading(srv_job *job) {
    change *self = job->api_state = KERF_ARENA_NEW(&job->json.arena, change, 1);
    if (!self) srv_fail_memory(&job->problem);
    return self;
}

static const char *required_name(srv_job *job, const char *key) {
    return srv_name(srv_required(srv_member(&job->body, key)), "");
}

static kerf_engine *engine_of(const srv_job *job) { return job->server->models.first->engine; }

/* The files that a request names are its own affair, so a fault of theirs is no server's error. */
static bool check(srv_job *job, kerf_status status, const kerf_error *err) {
    if (status == KERF_OK || status == KERF_E_DEVICE || status == KERF_E_MEMORY)
        return srv_job_check_engine(job, status, err);
    return srv_fail(&job->problem, 400, NULL, "%s", err->message);
}

/* Runs `work` when no other change does. */
static void in_turn(srv_job *job, void (*work)(srv_job *job, const change *self)) {
    srv_server *server = job->server;
    if (!srv_gate_begin_change(&server->gate, job->client_waits, job)) return;
    work(job, job->api_state);
    kerf_error err;
    check(job, kerf_engine_digest(job->digest, engine_of(job), NULL, &err), &err);
    srv_gate_end_change(&server->gate, server->is_paused || server->released);
}

static bool close_gate(srv_job *job, bool aborts) {
    return srv_gate_close(&job->server->gate, aborts, job->client_waits, job);
}

static void write_success(kerf_buffer *out, srv_job *job) {
    srv_json(out, "{'success':true,'message':'','num_paused_requests':0,'model_digest':'%s'}", job->digest);
}

static void write_failure(kerf_buffer *out, const srv_problem *problem) {
    srv_json(out, "{'success':false,'message':'%s','error':{'message':'%s'}}", problem->message, problem->message);
}

static void read_update(srv_job *job) {
    const srv_field *body = &job->body, version = srv_member(body, "weight_version");
    change *self = start_reading(job);
    if (!self) return;
    srv_accept(body, (const char *[]){"load_format", "flush_cache", "is_async", "torch_empty_cache", "token_step",
                                      "recapture_cuda_graph", NULL});
    self->path = required_name(job, "model_path");
    self->aborts = srv_bool(srv_member(body, "abort_all_requests"), false);
    self->stays_paused = srv_bool(srv_member(body, "keep_pause"), false);
    self->version = srv_name(version, NULL);
    if (self->version && strlen(self->version) >= sizeof job->server->weight_version)
        srv_refuse(version, "is longer than %zu bytes", sizeof job->server->weight_version - 1);
}

static void update(srv_job *job, const change *self) {
    srv_server *server = job->server;
    const kerf_update_options options = {.size = sizeof options,
                                         .flags = self->aborts ? KERF_UPDATE_CANCEL : 0,
                                         .path = self->path,
                                         .within = server->config.update_folder};
    kerf_error err;
    if (!close_gate(job, self->aborts) || !check(job, kerf_engine_update(engine_of(job), &options, &err), &err)) return;
    if (self->version) snprintf(server->weight_version, sizeof server->weight_version, "%s", self->version);
    server->is_paused |= self->stays_paused; /* the closed gate is enough, since the engine is idle */
}

static void copy_version(srv_job *job, const change *self) {
    (void)self;
    job->api_state = kerf_arena_printf(&job->json.arena, "%s", job->server->weight_version);
    if (!job->api_state) srv_fail_memory(&job->problem);
}

static void write_version(kerf_buffer *out, srv_job *job) {
    const char *version = job->api_state;
    srv_json(out, "{'weight_version':'%s','model_digest':'%s'}", *version ? version : "default", job->digest);
}

static void flush(srv_job *job, const change *self) { (void)self, kerf_engine_clear_cache(engine_of(job)); }

static void read_adapter_name(srv_job *job) {
    change *self = start_reading(job);
    srv_accept(&job->body, (const char *[]){"lora_int_id", "pinned", NULL});
    if (self) self->name = required_name(job, "lora_name");
}

static void read_load(srv_job *job) {
    read_adapter_name(job);
    change *self = job->api_state;
    if (!self) return;
    self->path = required_name(job, "lora_path");
    self->replaces = srv_bool(srv_member(&job->body, "load_inplace"), false);
    if (strcmp(self->name, job->model->name) == 0)
        srv_refuse(srv_member(&job->body, "lora_name"), "is the name of the model");
}

static void load(srv_job *job, const change *self) {
    kerf_engine *engine = engine_of(job);
    kerf_error err;
    const bool exists = srv_has_adapter(engine, self->name);
    if (exists && !self->replaces)
        srv_fail(&job->problem, 400, NULL, "an adapter is named '%s' already; load_inplace replaces it", self->name);
    else if (!exists || close_gate(job, false))
        check(job, kerf_engine_add_adapter(engine, self->name, self->path, job->server->config.update_folder, &err),
              &err);
}

static void unload(srv_job *job, const change *self) {
    kerf_error err;
    if (!srv_has_adapter(engine_of(job), self->name))
        srv_fail(&job->problem, 404, NULL, "no adapter is named '%.255s'", self->name);
    if (job->problem.status || !close_gate(job, false)) return;
    job->server->has_unloaded_adapter = true; /* first, so that its name never means the base model */
    check(job, kerf_engine_remove_adapter(engine_of(job), self->name, &err), &err);
}

/* SGLang's "retract" and "in_place" would go on with a reply under new weights, so here they let it end first. */
static void read_pause(srv_job *job) {
    const srv_field field = srv_member(&job->body, "mode");
    const char *mode = srv_name(field, "abort");
    change *self = start_reading(job);
    if (!self) return;
    self->aborts = strcmp(mode, "abort") == 0;
    if (!self->aborts && strcmp(mode, "wait") != 0 && strcmp(mode, "retract") != 0 && strcmp(mode, "in_place") != 0)
        srv_refuse(field, "must be abort, wait, retract or in_place");
}

static void read_tags(srv_job *job) {
    const srv_field tags = srv_member(&job->body, "tags");
    change *self = start_reading(job);
    if (!self) return;
    if (srv_length(tags) == 0) self->memory = KERF_PAUSE_RELEASE_CACHE | KERF_PAUSE_RELEASE_WEIGHTS;
    for (size_t i = 0; i < srv_length(tags); i++) {
        const char *tag = srv_name(srv_item(&tags, i), "");
        if (strcmp(tag, "weights") == 0)
            self->memory |= KERF_PAUSE_RELEASE_WEIGHTS;
        else if (strcmp(tag, "kv_cache") == 0)
            self->memory |= KERF_PAUSE_RELEASE_CACHE;
        else if (strcmp(tag, "cuda_graph") != 0)
            srv_refuse(srv_item(&tags, i), "must be weights, kv_cache or cuda_graph");
    }
}

static void read_nothing(srv_job *job) { (void)job; }

static bool pause_engine(srv_job *job, const change *self) {
    const uint32_t flags = self->memory | (self->aborts ? KERF_PAUSE_CANCEL : 0);
    kerf_error err;
    return close_gate(job, self->aborts) && check(job, kerf_engine_pause(engine_of(job), flags, &err), &err);
}

static void pause_generation(srv_job *job, const change *self) { job->server->is_paused |= pause_engine(job, self); }

static void release_memory(srv_job *job, const change *self) {
    if (self->memory && pause_engine(job, self)) job->server->released |= self->memory;
}

/* The engine runs, and takes back its memory, once nothing is left that stops it. */
static void lift(srv_job *job, bool is_paused, uint32_t released) {
    kerf_error err;
    if (is_paused || released || check(job, kerf_engine_resume(engine_of(job), &err), &err))
        job->server->is_paused = is_paused, job->server->released = released;
}

static void go_on(srv_job *job, const change *self) { (void)self, lift(job, false, job->server->released); }

static void resume_memory(srv_job *job, const change *self) {
    lift(job, job->server->is_paused, job->server->released & ~self->memory);
}

#define CHANGE_API(name, reader, work, writer)                   \
    static void run_##work(srv_job *job) { in_turn(job, work); } \
    const srv_api name = {.read = (reader), .run = run_##work, .whole = (writer), .error = write_failure}

CHANGE_API(srv_update_weights_api, read_update, update, write_success);
CHANGE_API(srv_weight_version_api, NULL, copy_version, write_version);
CHANGE_API(srv_flush_cache_api, NULL, flush, write_success);
CHANGE_API(srv_load_adapter_api, read_load, load, write_success);
CHANGE_API(srv_unload_adapter_api, read_adapter_name, unload, write_success);
CHANGE_API(srv_pause_api, read_pause, pause_generation, write_success);
CHANGE_API(srv_continue_api, read_nothing, go_on, write_success);
CHANGE_API(srv_release_memory_api, read_tags, release_memory, write_success);
CHANGE_API(srv_resume_memory_api, read_tags, resume_memory, write_success);
