/* Answering a batch's requests. Each that is under way has a thread, as it would have its connection's. */
#include "server/api/api.h"
#include "server/batch/batch.h"

typedef struct {
    const srv_batch *batch;
    srv_server *server;
    srv_batch_sink sink;
    void *user;
    atomic_size_t next;
    pthread_mutex_t lock; /* of the sink, and of `lacks_memory` */
    bool lacks_memory;
} runner;

/* As OpenAI has it, a line that is no request gets no `response`. */
static void write_result(kerf_buffer *out, const srv_batch_request *request, const kerf_json *custom_id,
                         const srv_result *result, bool was_sent) {
    const srv_problem *problem = &result->problem;
    srv_json(out, "{'id':'%s','custom_id':", request->id);
    kerf_json_write(out, custom_id);
    if (was_sent) {
        srv_json(out,
                 ",'response':{'status_code':%u,'request_id':'%s','body':", problem->status ? problem->status : 200,
                 request->id + strlen(SRV_BATCH_ID_PREFIX));
        if (problem->status) srv_openai_error(out, problem);
        size_t size = result->reply.size;
        while (size && result->reply.data[size - 1] == '\n') size--;
        kerf_buffer_append(out, srv_string(&result->reply), size);
    }
    kerf_buffer_puts(out, was_sent ? "},\"error\":" : ",\"response\":null,\"error\":");
    const char *code = problem->code ? problem->code : problem->status < 500 ? "invalid_request" : "server_error";
    if (problem->status)
        srv_json(out, "{'code':'%s','message':'%s','line':%zu}", code, problem->message, request->line);
    kerf_buffer_puts(out, problem->status ? "}\n" : "null}\n");
}

static void answer(runner *self, const srv_batch_request *request) {
    kerf_json_doc doc = {0};
    srv_result result = {0};
    const kerf_json *custom_id, *body;
    const char *url;
    const bool is_sound = srv_batch_parse(&custom_id, &url, &body, &doc, request, &result.problem);
    if (is_sound) srv_call(&result, self->server, url, body);
    kerf_buffer line = {0};
    write_result(&line, request, custom_id, &result, is_sound);
    pthread_mutex_lock(&self->lock);
    self->lacks_memory |= line.failed;
    if (!self->server->aborting &&
        (line.failed || self->server->faulted || !self->sink(self->user, request, &result, kerf_str_in(&line))))
        self->server->aborting = true;
    pthread_mutex_unlock(&self->lock);
    kerf_buffer_free(&line);
    srv_result_free(&result);
    kerf_json_doc_free(&doc);
}

static void *work(void *user) {
    runner *self = user;
    for (size_t i = 0; !self->server->aborting && (i = self->next++) < self->batch->count;)
        if (!self->batch->requests[i].is_done) answer(self, &self->batch->requests[i]);
    return NULL;
}

/* If the system grants fewer threads, the batch is only smaller. */
kerf_status srv_batch_run(const srv_batch *batch, srv_server *server, uint32_t at_once, srv_batch_sink sink, void *user,
                          kerf_error *err) {
    runner self = {.batch = batch, .server = server, .sink = sink, .user = user, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_t threads[KERF_SEQUENCE_LIMIT];
    const size_t wanted = KERF_MIN(KERF_MIN(at_once, KERF_COUNT(threads)), batch->count - batch->done);
    size_t started = 0;
    while (started + 1 < wanted && pthread_create(&threads[started], NULL, work, &self) == 0) started++;
    work(&self);
    while (started > 0) pthread_join(threads[--started], NULL);
    if (server->faulted) return kerf_fail_again(err, &server->fault);
    return self.lacks_memory ? kerf_fail_memory(err) : KERF_OK;
}
