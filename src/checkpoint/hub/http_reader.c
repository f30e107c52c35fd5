#include "checkpoint/hub/http_reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool give(kerf_http_reader *reader, const char *bytes, size_t size) {
    if (reader->status == KERF_OK)
        reader->status = reader->request->take(reader->request->user, bytes, size, reader->err);
    return reader->status == KERF_OK;
}

bool kerf_http_read_body(kerf_http_reader *reader, const char *bytes, size_t size) {
    kerf_http_request *request = reader->request;
    const uint64_t next = request->from + request->reply.received, start = reader->position;
    reader->position += size;
    reader->has_enough = request->reply.code / 100 != 2 || start > next;
    if (reader->has_enough) return false;
    const uint64_t end = request->size ? KERF_MIN(reader->position, request->to) : reader->position;
    if (end > next) {
        if (!give(reader, bytes + (next - start), end - next)) return false;
        request->reply.received += end - next;
    }
    reader->has_enough = end < reader->position;
    return !reader->has_enough;
}

bool kerf_http_read_nothing(kerf_http_reader *reader) { return give(reader, "", 0); }

/* A header's words may be printed, so they hold nothing that a terminal obeys. */
static bool is_printable(char c) { return c >= ' ' && c <= '~'; }

/* Only the query of `Link: <URL?QUERY>; rel="next"` is kept, so a link cannot lead the token to another host. */
static bool read_link(kerf_http_reply *reply, const char *line, size_t size) {
    const char *next = memmem(line, size, "rel=\"next\"", strlen("rel=\"next\""));
    if (!next) return true;
    const char *open = NULL;
    for (const char *at = line; at < next; at++)
        if (*at == '<') open = at;
    const char *query = open ? memchr(open, '?', (size_t)(next - open)) : NULL;
    const char *close = query ? memchr(query, '>', (size_t)(next - query)) : NULL;
    if (!close || (size_t)(close - query) > sizeof reply->next_query) return false;
    for (const char *at = query; at < close; at++)
        if (!is_printable(*at)) return false;
    snprintf(reply->next_query, sizeof reply->next_query, "%.*s", (int)(close - query - 1), query + 1);
    return true;
}

/* The whole number that first follows `mark`; 0 if there is none. */
static uint64_t number_after(const char *text, const char *mark) {
    const char *at = strstr(text, mark);
    return at ? strtoull(at + strlen(mark), NULL, 10) : 0;
}

#define KEEP(field, value) snprintf(field, sizeof(field), "%.*s", (int)sizeof(field) - 1, value)

static void keep_etag(kerf_http_reply *reply, const char *value) {
    KEEP(reply->etag, value + strspn(value, "W/\""));
    reply->etag[strcspn(reply->etag, "\"")] = 0;
}

/* The hub describes a file in its redirect, and the file host's own ETag is not the file's hash. */
static void read_header(kerf_http_reader *reader, const char *name, const char *value) {
    kerf_http_reply *reply = &reader->request->reply;
    const bool is_final = reply->code / 100 == 2;
#define IS(text) (strcasecmp(name, text) == 0)
    if (IS("x-repo-commit") && !*reply->commit) KEEP(reply->commit, value);
    if (IS("x-error-code")) KEEP(reply->error_code, value);
    if (IS("x-error-message")) KEEP(reply->error_message, value);
    if (IS("x-linked-etag") || (IS("etag") && is_final && !reader->is_linked)) keep_etag(reply, value);
    if (IS("x-linked-size") || (IS("content-length") && is_final && !reader->has_linked_size))
        reply->size = number_after(value, ""), reply->has_size = true;
    reader->is_linked |= IS("x-linked-etag");
    reader->has_linked_size |= IS("x-linked-size");
    if (IS("content-range") && reply->code == 206) reader->position = number_after(value, "bytes");
    /* As in: RateLimit: "api";r=0;t=55, for no requests left until 55 seconds have passed. */
    if (IS("ratelimit") && reply->code == 429 && !number_after(value, "r="))
        reply->wait_seconds = number_after(value, "t=");
}

bool kerf_http_read_header(kerf_http_reader *reader, const char *line, size_t size) {
    kerf_http_reply *reply = &reader->request->reply;
    if (size > 5 && strncasecmp(line, "link:", 5) == 0) return read_link(reply, line, size);
    char text[300];
    size_t kept = 0;
    for (; kept < KERF_MIN(size, sizeof text - 1) && line[kept] != '\r' && line[kept] != '\n'; kept++)
        text[kept] = (char)(is_printable(line[kept]) ? line[kept] : ' ');
    text[kept] = 0;
    char *colon = strchr(text, ':');
    if (strncmp(text, "HTTP/", 5) == 0) {
        reply->code = (long)number_after(text, " ");
    } else if (colon) {
        *colon = 0;
        read_header(reader, text, colon + 1 + strspn(colon + 1, " "));
    }
    reader->has_enough = !kept && reader->request->is_head && reader->is_linked && reader->has_linked_size;
    return !reader->has_enough;
}
