#include "http.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "guard.h"
#include "routes.h"

enum {
    STREAM_BLOCK = 16 << 10,
    /* A client that is cut off as it sends may never see the answer, so a refused body is read, up to this many times
       the limit. */
    DISCARD_FACTOR = 4,
    CLIENT_CHECK_NS = 500000,
};

typedef struct {
    srv_job job;
    const srv_mhd *mhd;
    struct MHD_Connection *connection;
    const srv_route *route;
    const char *origin; /* NULL unless it is allowed */
    bool is_preflight, is_answered, has_ended;
    kerf_buffer body;
    size_t received;
    uint64_t checked_ns;
    /* A stream makes nothing more until this is sent, so a slow reader holds one event's text and no more. */
    kerf_buffer output;
    size_t sent;
} exchange;

static const char *header(const exchange *self, const char *name) {
    return self->mhd->lookup_connection_value(self->connection, MHD_HEADER_KIND, name);
}

static void admit(exchange *self, const char *path, const char *method) {
    srv_server *server = self->job.server;
    srv_problem *problem = &self->job.problem;
    self->job.path = path;
    if (!srv_guard_site(server, header(self, "Host"), header(self, "Origin"), problem)) return;
    self->origin = header(self, "Origin");
    self->is_preflight = strcmp(method, "OPTIONS") == 0;
    if (self->is_preflight) return;
    if (server->draining) srv_fail(problem, 503, "shutting_down", "the server is shutting down");
    self->route = srv_find_route(method, path, problem);
    if (self->route && !self->route->is_open)
        srv_guard_key(server, header(self, "Authorization"), header(self, "X-Api-Key"), problem);
    const char *encoding = header(self, "Content-Encoding");
    if (encoding && strcasecmp(encoding, "identity") != 0)
        srv_fail(problem, 415, NULL, "the body must not be compressed");
}

/* Returns whether a body of this size is still to be read. */
static bool weigh(exchange *self, size_t size) {
    const size_t limit = self->job.server->config.body_limit;
    if (size > limit)
        srv_fail(&self->job.problem, 413, "body_too_large", "the body is longer than the limit of %zu bytes", limit);
    return size <= limit * DISCARD_FACTOR;
}

/* Nothing is written during a prompt, a wait in the queue or a reply that is not streamed, so the socket is asked. */
static void check_client(exchange *self) {
    const uint64_t now = srv_now_ns();
    if (now - self->checked_ns < CLIENT_CHECK_NS) return;
    self->checked_ns = now;
    const int socket = self->mhd->get_connection_info(self->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0)
        srv_fail(&self->job.problem, SRV_CLIENT_GONE, NULL, "the client closed its side of the connection");
    if (self->job.server->aborting) srv_fail(&self->job.problem, 503, "shutting_down", "the server is shutting down");
}

/* Until the job ends or its stream has something to send. */
static void work(exchange *self) {
    srv_job *job = &self->job;
    while (srv_job_is_running(job) && self->output.size == 0) {
        srv_choice *choice = srv_job_advance(job);
        if (choice && job->stream) self->route->api->update(&self->output, job, choice);
        if (srv_job_is_running(job)) check_client(self);
    }
    if (job->problem.status) srv_job_cancel(job);
}

/* The time that the server takes is not the client's idleness. */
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
        work(self);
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

static void add_header(const exchange *self, struct MHD_Response *response, const char *name, const char *value) {
    if (value) self->mhd->add_response_header(response, name, value);
}

static void add_cross_origin_headers(const exchange *self, struct MHD_Response *response) {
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
    if (problem == 429) add_header(self, response, "Retry-After", "1");
    if (!problem && self->job.body.value) {
        srv_list_unknown(&self->job.ignored, &self->job.body);
        add_header(self, response, "Kerf-Ignored-Fields", self->job.ignored.data);
    }
    const enum MHD_Result result = self->mhd->queue_response(self->connection, problem ? problem : 200, response);
    self->mhd->destroy_response(response);
    self->is_answered = true;
    return result;
}

static enum MHD_Result respond_whole(exchange *self) {
    srv_job *job = &self->job;
    const char *type = job->problem.status || !self->route ? NULL : self->route->api->content_type;
    if (self->output.failed)
        srv_fail(&job->problem, 400, "reply_too_large", "the reply passes the limit of %d bytes: stream it",
                 SRV_TEXT_LIMIT);
    if (job->problem.status) {
        const bool is_anthropic =
            strncmp(job->path, "/v1/messages", strlen("/v1/messages")) == 0 || header(self, "Anthropic-Version");
        srv_job_cancel(job);
        kerf_buffer_free(&self->output);
        (is_anthropic ? srv_anthropic_error : srv_openai_error)(&self->output, &job->problem);
        type = NULL;
    }
    return respond(self,
                   self->mhd->create_response_from_buffer(self->output.size, self->output.data, MHD_RESPMEM_PERSISTENT),
                   type ? type : "application/json");
}

/* All that can be wrong with a request shows here, before any stream starts. */
static bool start(exchange *self) {
    srv_job *job = &self->job;
    if (job->problem.status || self->is_preflight) return false;
    const srv_api *api = self->route->api;
    if (api->read) job->body = srv_parse(&job->json, &self->body, &job->problem);
    kerf_buffer_free(&self->body);
    if (api->read && job->body.value) api->read(job);
    return !job->problem.status && (!api->update || srv_job_submit(job));
}

static enum MHD_Result answer(exchange *self) {
    srv_job *job = &self->job;
    if (!start(self)) return respond_whole(self);
    const srv_api *api = self->route->api;
    if (job->stream) {
        if (api->begin) api->begin(&self->output, job);
        return respond(
            self, self->mhd->create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream, self, NULL),
            "text/event-stream");
    }
    work(self);
    if (!job->problem.status) api->whole(&self->output, job);
    return respond_whole(self);
}

static exchange *open_exchange(srv_server *server, struct MHD_Connection *connection) {
    exchange *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    srv_job_init(&self->job, server);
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
        return weigh(self, length ? strtoull(length, NULL, 10) : 0) ? MHD_YES : respond_whole(self);
    }
    if (*upload_size > 0) {
        self->received += *upload_size;
        if (!weigh(self, self->received)) return MHD_NO;
        if (!self->job.problem.status) kerf_buffer_append(&self->body, upload, *upload_size);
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
                       (double)(srv_now_ns() - job->arrived_ns) * 1e-6);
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
    srv_job_free(&self->job);
    kerf_buffer_free(&self->body);
    kerf_buffer_free(&self->output);
    free(self);
    *slot = NULL;
    server->open_requests--;
}
