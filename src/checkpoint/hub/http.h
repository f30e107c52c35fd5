/* GET and HEAD requests through libcurl, which is loaded only when a client is opened. */
#ifndef KERF_CHECKPOINT_HUB_HTTP_H
#define KERF_CHECKPOINT_HUB_HTTP_H

#include "base/buffer.h"
#include "base/error.h"

typedef struct kerf_http kerf_http;

/* What came back, along all redirects. A header that was absent is "" or 0. */
typedef struct {
    long code;             /* the last response's status; 0 if there was none */
    uint64_t received;     /* bytes that `take` has had */
    bool is_transient;     /* the same request may succeed later */
    bool is_unreachable;   /* no connection was made */
    uint64_t wait_seconds; /* that Retry-After or RateLimit asks for */
    uint64_t size;         /* of the file, after a HEAD */
    bool has_size;
    char commit[80], etag[80];
    char error_code[40], error_message[240];
    char next_query[2048]; /* the query of the link to the next page */
} kerf_http_reply;

typedef struct {
    const char *url;
    const char *login; /* "USER:PASSWORD@", which goes after the URL's "://" and into no message; or NULL */
    bool is_head;
    /* Unless `size` is 0, the URL is a file of that size, and `take` gets only bytes of [from, to), in order from the
       first, whether or not the server obeys ranges. A request that succeeds may end before `to`. */
    uint64_t size, from, to;
    /* Takes the body piece by piece, and an empty piece now and then while none arrives. A failure ends the request. */
    kerf_status (*take)(void *user, const void *bytes, size_t size, kerf_error *err);
    void *user;
    kerf_http_reply reply;
} kerf_http_request;

/* `token` may be NULL. It goes to each request's own scheme, host and port, and to no other after a redirect. */
kerf_status kerf_http_open(kerf_http **out, const char *token, kerf_error *err);
void kerf_http_free(kerf_http *http);

/* One attempt. A status of 300 or more fails with KERF_E_NETWORK, as does a broken transfer. */
kerf_status kerf_http_send(kerf_http *http, kerf_http_request *request, kerf_error *err);

#endif
