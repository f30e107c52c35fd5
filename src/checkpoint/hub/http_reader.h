/* Reads the responses to one request, along all redirects, into its `reply` and its `take` callback. */
#ifndef KERF_CHECKPOINT_HUB_HTTP_READER_H
#define KERF_CHECKPOINT_HUB_HTTP_READER_H

#include "checkpoint/hub/http.h"

/* Starts zeroed, but for `request` and `err`. `status` is what `take` last returned. */
typedef struct {
    kerf_http_request *request;
    kerf_status status;
    kerf_error *err;
    uint64_t position; /* in the file, of the body's next byte */
    bool is_linked;    /* the reply's etag is from X-Linked-Etag */
    bool has_linked_size;
    bool has_enough; /* the transfer was ended on purpose */
} kerf_http_reader;

/* Each function returns whether the transfer should go on. */

/* A status line, a header, or the empty line after the last, with its line ending. */
bool kerf_http_read_header(kerf_http_reader *reader, const char *line, size_t size);
bool kerf_http_read_body(kerf_http_reader *reader, const char *bytes, size_t size);
/* Calls `take` with no bytes, so that it can report progress or cancel. */
bool kerf_http_read_nothing(kerf_http_reader *reader);

#endif
