/* GET requests through libcurl, which is loaded only when a client is opened. */
#ifndef KERF_CHECKPOINT_HTTP_H
#define KERF_CHECKPOINT_HTTP_H

#include "base/buffer.h"
#include "base/error.h"

typedef struct kerf_http kerf_http;

typedef struct {
    const char *url;
    uint64_t from; /* the first byte wanted */
    /* Takes the body piece by piece, and an empty piece now and then while none arrives. A failure ends the request. */
    kerf_status (*take)(void *user, const void *bytes, size_t size, kerf_error *err);
    void *user;

    long code;             /* the last response's status; 0 if there was none */
    bool range_ignored;    /* the server can send only the whole */
    char next_query[2048]; /* the query of the link to the next page; "" on the last */
} kerf_http_request;

/* `token` may be NULL. It goes to each request's own scheme, host and port, and to no other after a redirect. */
kerf_status kerf_http_open(kerf_http **out, const char *token, kerf_error *err);
void kerf_http_free(kerf_http *http);

/* A status of 400 or more fails with KERF_E_NETWORK, as does a broken transfer. */
kerf_status kerf_http_get(kerf_http *http, kerf_http_request *request, kerf_error *err);

#endif
