/* A file of requests in OpenAI's batch format, one JSON object a line, and the lines of its results.

   A result's `id` is a hash of its request and the model's digest. So the results that an earlier run wrote say which
   requests are done, in whatever order either file now is, and nothing else need be stored. */
#ifndef KERF_SERVER_BATCH_BATCH_H
#define KERF_SERVER_BATCH_BATCH_H

#include "server/direct.h"

#define SRV_BATCH_ID_PREFIX "batch_req_v1_"

enum { SRV_BATCH_LIMIT = 1000000 };

typedef struct {
    kerf_str text; /* of its line */
    size_t line;
    size_t earlier_line; /* that has the same custom_id; else 0 */
    char id[sizeof SRV_BATCH_ID_PREFIX + 32];
    bool is_done;
} srv_batch_request;

/* Zeroed at first, and freed even after a failure. */
typedef struct {
    srv_batch_request *requests;
    size_t count, capacity, done;
    kerf_json_doc doc;
    kerf_json *by_id; /* each sound request's index */
} srv_batch;

/* `text` must outlive the batch. A line that is wrong is no failure here: it gets its error when it is answered.
   `digests` has the model's digest with each adapter that a request can name, and under "" the one for any other. */
kerf_status srv_batch_read(srv_batch *batch, kerf_str text, const char *name, const kerf_json *digests,
                           kerf_error *err);

/* Marks the requests that these earlier results answer. `*kept` is their size without a last line that a kill cut
   short. It fails if any other line is not the result of one of the requests. */
kerf_status srv_batch_resume(size_t *kept, srv_batch *batch, kerf_str results, const char *name, kerf_error *err);

void srv_batch_free(srv_batch *batch);

/* Reads a request's line into `doc`. `*custom_id` is set if the line has one, even after a problem. */
bool srv_batch_parse(const kerf_json **custom_id, const char **url, const kerf_json **body, kerf_json_doc *doc,
                     const srv_batch_request *request, srv_problem *problem);

/* Gets each request's line of the results, with its ending, on one thread at a time. Returning false ends the run. */
typedef bool (*srv_batch_sink)(void *user, const srv_batch_request *request, const srv_result *result, kerf_str line);

/* Answers the requests that are not done, `at_once` at a time. A failed request is no failure; a failed device is. */
kerf_status srv_batch_run(const srv_batch *batch, srv_server *server, uint32_t at_once, srv_batch_sink sink, void *user,
                          kerf_error *err);

#endif
