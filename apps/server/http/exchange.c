#include "server/http/exchange.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/socket.h"
#include "server/http/guard.h"
#include "server/http/routes.h"

enum {
    STREAM_BLOCK = 16 << 10,
    /* A client that is cut off as it sends may never see the answer, so a refused body is read, up to this many times
       the limit. */
    DISCARD_FACTOR = 4,
    CLIENT_CHECK_NS = 500000,
    WORK_RETRY_US = 2000,
    READING_WAIT_SECONDS = 60,
};

/* Estimates of the memory that work takes. Reading a body: a part for a template's or a schema's own work, a part for
   each byte, and one for each value. Writing a reply: a part for each byte that its job holds. */
enum { READING_BYTES = 8 << 20, READING_FACTOR = 64, VALUE_BYTES = 256, WRITING_FACTOR = 8 };

typedef struct {
    srv_job job; /* first, so that a pointer to it is one to the exchange */
    const srv_mhd *mhd;
    struct MHD_Connection *connection;
    const srv_route *route;
    const char *origin; /* NULL unless it is allowed */
    bool is_spare, is_preflight, lacks_header, is_answered, has_ended;
    kerf_buffer body;
    size_t received;
    uint64_t checked_ns;
    /* A stream makes nothing more until this is sent, so a slow reader holds one event's text and no more. */
    kerf_buffer output;
    size_t sent, output_held;
} exchange;

static const char *header(const exchange *self, const char *name) {
    return self->mhd->lookup_connection_value(self->connection, MHD_HEADER_KIND, name);
}

static int socket_of(const srv_mhd *mhd, struct MHD_Connection *connection) {
    return mhd->get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

void srv_on_connection(void *user, struct MHD_Connection *connection, void **slot,
                       enum MHD_ConnectionNotificationCode code) {
    srv_server *server = user;
    (void)slot;
    (code == MHD_CONNECTION_NOTIFY_STARTED ? srv_connection_open : srv_connection_close)(
        &server->connections, socket_of(&server->mhd, connection));
}

static void admit(exchange *self, const char *path, const char *method) {
    srv_server *server = self->job.server;
    srv_problem *problem = &self->job.problem;
    self->job.path = path;
    self->is_spare = srv_connection_is_spare(&server->connections, socket_of(self->mhd, self->connection));
    if (!srv_guard_site(server, header(self, "Host"), header(self, "Origin"), problem)) return;
    self->origin = header(self, "Origin");
    self->is_preflight = strcmp(method, "OPTIONS") == 0;
    if (self->is_preflight) return;
    if (server->draining) srv_fail(problem, 503, "shutting_down", "the server is shutting down");
    self->route = srv_find_route(method, path, server->config.update_folder, problem);
    if (self->is_spare && self->route && self->route->api != &srv_health_api)
        srv_fail(problem, 503, "too_many_connections", "the server has its limit of %u connections",
                 server->config.max_connections);
    if (self->route && !self->route->is_open)
        srv_guard_key(&self->job.key, server, header(self, "Authorization"), header(self, "X-Api-Key"), problem);
    const char *encoding = header(self, "Content-Encoding");
    if (encoding && strcasecmp(encoding, "identity") != 0)
        srv_fail(problem, 415, NULL, "the body must not be compressed");
}

/* Fails the job if the body is too long. Returns whether to go on reading it all the same. */
static bool check_body_size(exchange *self, size_t size) {
    const size_t limit = self->job.server->config.body_limit;
    if (size > limit)
        srv_fail(&self->job.problem, 413, "body_too_large", "the body is longer than the limit of %zu bytes", limit);
    return size <= limit * DISCARD_FACTOR;
}

/* Nothing is written during a prompt, a wait in the queue or a reply that is not streamed, so this polls the socket. */
static void check_client(exchange *self) {
    const uint64_t now = kerf_now_ns();
    if (now - self->checked_ns < CLIENT_CHECK_NS) return;
    self->checked_ns = now;
    if (kerf_socket_peer_closed(socket_of(self->mhd, self->connection)))
        srv_fail(&self->job.problem, SRV_CLIENT_GONE, NULL, "the client closed its side of the connection");
    if (self->job.server->aborting) srv_fail(&self->job.problem, 503, "shutting_down", "the server is shutting down");
}

/* Waits for room in the budget, and returns what it took; or 0 once the job has a problem. */
static size_t begin_work(exchange *self, size_t bytes, uint64_t deadline_ns) {
    for (; !self->job.problem.status; check_client(self)) {
        const size_t taken = srv_budget_begin_work(&self->job.server->budget, bytes);
        if (taken) return taken;
        if (kerf_now_ns() >= deadline_ns) srv_fail_busy(&self->job.problem);
        usleep(WORK_RETRY_US);
    }
    return 0;
}

/* Output that cannot be held is dropped, and the job fails. */
static void hold_output(exchange *self) {
    const size_t more = self->output.size - KERF_MIN(self->output_held, self->output.size);
    if (self->output.failed && self->output.size > SRV_TEXT_LIMIT)
        srv_fail(&self->job.problem, 400, "reply_too_large", "the reply passes the limit of %d bytes: stream it",
                 SRV_TEXT_LIMIT);
    else if (self->output.failed)
        srv_fail_memory(&self->job.problem);
    else if (!self->route->api->read || srv_job_hold(&self->job, more)) {
        self->output_held += more;
        return;
    }
    kerf_buffer_free(&self->output);
}

static void keep_alive(exchange *self) {
    if (self->route->api->keep_alive)
        self->route->api->keep_alive(&self->output, &self->job);
    else
        kerf_buffer_puts(&self->output, ": keep-alive\n\n");
}

/* Advances the job until it ends, or its stream has something to send. */
static void run_job(exchange *self) {
    srv_job *job = &self->job;
    const uint64_t silent_until = kerf_now_ns() + job->server->config.keep_alive_ms * UINT64_C(1000000);
    while (srv_job_is_running(job) && self->output.size == 0) {
        srv_choice *choice = srv_job_advance(job);
        if (choice && job->stream) self->route->api->update(&self->output, job, choice);
        if (job->stream && self->output.size == 0 && kerf_now_ns() >= silent_until) keep_alive(self);
        hold_output(self);
        if (srv_job_is_running(job)) check_client(self);
    }
    if (job->problem.status) srv_job_cancel(job);
}

/* Turns the idle timeout on or off, so that it does not count the time that the server takes. */
static void count_idle_time(const exchange *self, bool counts) {
    self->mhd->set_connection_option(self->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                                     counts ? self->job.server->config.idle_seconds : 0);
}

static ssize_t read_stream(void *user, uint64_t position, char *block, size_t capacity) {
    (void)position;
    exchange *self = user;
    if (self->sent == self->output.size) {
        if (self->has_ended) return MHD_CONTENT_READER_END_OF_STREAM;
        self->sent = self->output.size = 0;
        count_idle_time(self, false);
        run_job(self);
        count_idle_time(self, true);
        self->has_ended = !srv_job_is_running(&self->job);
        if (self->has_ended) self->route->api->end(&self->output, &self->job);
    }
    if (self->output.failed) return MHD_CONTENT_READER_END_WITH_ERROR;
    const size_t left = self->output.size - self->sent, size = left < capacity ? left : capacity;
    memcpy(block, self->output.data + self->sent, size);
    self->sent += size;
    return (ssize_t)size;
}

static void add_header(exchange *self, struct MHD_Response *response, const char *name, const char *value) {
    if (value && *value) self->lacks_header |= self->mhd->add_response_header(response, name, value) != MHD_YES;
}

static void add_cross_origin_headers(exchange *self, struct MHD_Response *response) {
    add_header(self, response, "Access-Control-Allow-Origin", self->origin);
    add_header(self, response, "Vary", "Origin");
    add_header(self, response, "Access-Control-Expose-Headers", "Kerf-Ignored-Fields, Retry-After");
    if (!self->is_preflight) return;
    add_header(self, response, "Access-Control-Allow-Methods", "GET, POST");
    add_header(self, response, "Access-Control-Allow-Headers", header(self, "Access-Control-Request-Headers"));
}

static enum MHD_Result respond(exchange *self, struct MHD_Response *response, const char *type) {
    if (!response) return MHD_NO;
    const unsigned problem = self->job.problem.status;
    add_header(self, response, "Content-Type", type);
    add_header(self, response, "Cache-Control", "no-store");
    add_header(self, response, "X-Content-Type-Options", "nosniff");
    add_header(self, response, "Content-Security-Policy",
               "default-src 'self'; frame-ancestors 'none'; form-action 'none'");
    if (self->origin) add_cross_origin_headers(self, response);
    if (problem == 401) add_header(self, response, "WWW-Authenticate", "Bearer");
    if (problem == 405) add_header(self, response, "Allow", self->route->method);
    if (self->is_spare) add_header(self, response, "Connection", "close");
    if (problem == 429 || problem == 503) add_header(self, response, "Retry-After", "1");
    if (!problem && self->job.body.value) {
        srv_list_unknown(&self->job.ignored, &self->job.body);
        add_header(self, response, "Kerf-Ignored-Fields", self->job.ignored.data);
    }
    const bool is_whole = !self->lacks_header && !self->job.ignored.failed && !self->output.failed;
    const enum MHD_Result result =
        is_whole ? self->mhd->queue_response(self->connection, problem ? problem : 200, response) : MHD_NO;
    self->mhd->destroy_response(response);
    self->is_answered = true;
    return result;
}

static void write_error(exchange *self) {
    const srv_job *job = &self->job;
    if (self->route && self->route->api->error)
        self->route->api->error(&self->output, &job->problem);
    else if (strncmp(job->path, "/api/", strlen("/api/")) == 0)
        srv_ollama_error(&self->output, &job->problem);
    else if (strncmp(job->path, "/v1/messages", strlen("/v1/messages")) == 0 || header(self, "Anthropic-Version"))
        srv_anthropic_error(&self->output, &job->problem);
    else
        srv_openai_error(&self->output, &job->problem);
}

static enum MHD_Result respond_whole(exchange *self) {
    srv_job *job = &self->job;
    const char *type = job->problem.status || !self->route ? NULL : self->route->api->content_type;
    if (job->problem.status) {
        srv_job_cancel(job);
        kerf_buffer_free(&self->output);
        write_error(self);
        type = NULL;
    }
    return respond(self,
                   self->mhd->create_response_from_buffer(self->output.size, self->output.data, MHD_RESPMEM_PERSISTENT),
                   type ? type : "application/json");
}

static size_t reading_bytes(const kerf_buffer *body) {
    size_t values = 0;
    for (size_t i = 0; i < body->size; i++)
        values += body->data[i] == ',' || body->data[i] == '[' || body->data[i] == '{';
    return READING_BYTES + READING_FACTOR * body->size + VALUE_BYTES * values;
}

static void drop_body(exchange *self) {
    srv_job_release(&self->job, self->job.held);
    kerf_buffer_free(&self->body);
}

static size_t begin_reading(exchange *self, size_t bytes) {
    return begin_work(self, bytes, kerf_now_ns() + READING_WAIT_SECONDS * UINT64_C(1000000000));
}

static bool client_waits(void *user) {
    exchange *self = user;
    check_client(self);
    return !self->job.problem.status;
}

/* A request that waits for its model gives up its working memory meanwhile, so that it holds up no other model's. */
static void find_model(exchange *self, size_t *taken, size_t bytes) {
    srv_job *job = &self->job;
    srv_models *models = &job->server->models;
    const srv_api *api = self->route->api;
    srv_model *model = !api->needs_model || api->needs_model(job) ? srv_job_find_model(job) : NULL;
    if (!model) return;
    if (srv_models_take(models, model)) {
        srv_job_use(job, model);
    } else if (srv_job_hold(job, job->json.arena.total)) {
        srv_budget_end_work(&job->server->budget, *taken);
        if (srv_models_await(models, model, client_waits, self, &job->problem)) srv_job_use(job, model);
        *taken = begin_reading(self, bytes);
        srv_job_release(job, job->held);
    }
}

static void read_body(exchange *self) {
    srv_job *job = &self->job;
    const size_t bytes = reading_bytes(&self->body);
    size_t taken = begin_reading(self, bytes);
    if (taken) job->body = srv_parse(&job->json, &self->body, &job->problem);
    drop_body(self);
    if (job->body.value) find_model(self, &taken, bytes);
    srv_read_request(job, self->route->api);
    if (job->problem.status || !srv_job_hold_request(job)) srv_job_clear(job);
    srv_budget_end_work(&job->server->budget, taken);
}

static void write_whole(exchange *self) {
    const size_t taken = self->job.held ? begin_work(self, WRITING_FACTOR * self->job.held, UINT64_MAX) : 0;
    if (!self->job.problem.status) self->route->api->whole(&self->output, &self->job);
    hold_output(self);
    srv_budget_end_work(&self->job.server->budget, taken);
}

/* All that can be wrong with a request shows here, before any stream starts. */
static bool start(exchange *self) {
    srv_job *job = &self->job;
    if (job->problem.status || self->is_preflight) return false;
    if (self->route->api->read) read_body(self);
    if (!job->problem.status && self->route->api->run) self->route->api->run(job);
    return !job->problem.status && (!self->route->api->update || srv_job_submit(job));
}

static enum MHD_Result answer(exchange *self) {
    srv_job *job = &self->job;
    if (!start(self)) return respond_whole(self);
    const srv_api *api = self->route->api;
    if (job->stream) {
        if (api->begin) api->begin(&self->output, job);
        return respond(
            self, self->mhd->create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream, self, NULL),
            api->stream_type ? api->stream_type : "text/event-stream");
    }
    run_job(self);
    write_whole(self);
    return respond_whole(self);
}

static exchange *open_exchange(srv_server *server, struct MHD_Connection *connection) {
    exchange *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    srv_job_init(&self->job, server);
    self->job.client_waits = client_waits;
    self->mhd = &server->mhd, self->connection = connection;
    server->open_requests++;
    return self;
}

enum MHD_Result srv_on_request(void *user, struct MHD_Connection *connection, const char *path, const char *method,
                               const char *version, const char *upload, size_t *upload_size, void **slot) {
    (void)version;
    exchange *self = *slot;
    if (!self) {
        self = *slot = open_exchange(user, connection);
        if (!self) return MHD_NO;
        admit(self, path, method);
        const char *length = header(self, "Content-Length");
        return check_body_size(self, length ? strtoull(length, NULL, 10) : 0) ? MHD_YES : respond_whole(self);
    }
    if (*upload_size > 0) {
        self->received += *upload_size;
        if (!check_body_size(self, self->received)) return MHD_NO;
        const bool is_wanted = !self->job.problem.status && !self->is_preflight && self->route->api->read;
        if (is_wanted && srv_job_hold(&self->job, *upload_size))
            kerf_buffer_append(&self->body, upload, *upload_size);
        else
            drop_body(self);
        *upload_size = 0;
        return MHD_YES;
    }
    count_idle_time(self, false);
    const enum MHD_Result result = answer(self);
    count_idle_time(self, true);
    return result;
}

/* Nothing that the client wrote is logged, since a path or a message may quote a prompt. */
static void log_exchange(const exchange *self, unsigned status) {
    const srv_job *job = &self->job;
    const kerf_sampling *sampling = &job->sampling;
    kerf_buffer line = {0};
    kerf_buffer_printf(&line, "%u %s in %.0f ms", status, self->route ? self->route->path : "-",
                       (double)(kerf_now_ns() - job->arrived_ns) * 1e-6);
    if (job->usage.prompt + job->usage.generated > 0)
        kerf_buffer_printf(
            &line,
            ": %u prompt tokens (%u cached), %u generated; temperature %g, top_k %d, top_p %g, min_p %g, seed %llu",
            job->usage.prompt, job->usage.cached, job->usage.generated, sampling->temperature, (int)sampling->top_k,
            sampling->top_p, sampling->min_p, (unsigned long long)sampling->seed);
    job->server->config.log(NULL, KERF_LOG_INFO, srv_string(&line));
    kerf_buffer_free(&line);
}

void srv_on_completed(void *user, struct MHD_Connection *connection, void **slot,
                      enum MHD_RequestTerminationCode code) {
    (void)connection;
    srv_server *server = user;
    exchange *self = *slot;
    if (!self) return;
    const bool is_delivered = self->is_answered && code == MHD_REQUEST_TERMINATED_COMPLETED_OK;
    const unsigned status = self->job.problem.status ? self->job.problem.status : is_delivered ? 200 : SRV_CLIENT_GONE;
    server->metrics.responses[status]++;
    if (server->config.log) log_exchange(self, status);
    srv_job_clear(&self->job);
    kerf_buffer_free(&self->body);
    kerf_buffer_free(&self->output);
    free(self);
    *slot = NULL;
    server->open_requests--;
}
