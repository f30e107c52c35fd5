#include "checkpoint/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/environment.h"

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 60, REDIRECT_LIMIT = 10, RECEIVE_BUFFER = 512 << 10 };

/* The hub's file hosts refuse a very large file in one piece. */
#define RANGE_LIMIT (UINT64_C(4) << 30)

struct kerf_http {
    void *library;
    CURL *curl;
    __typeof__(curl_easy_init) *init;
    __typeof__(curl_easy_setopt) *set;
    __typeof__(curl_easy_perform) *perform;
    __typeof__(curl_easy_getinfo) *info;
    __typeof__(curl_easy_strerror) *describe;
    __typeof__(curl_easy_cleanup) *cleanup;

    /* Of the request that is under way. */
    kerf_http_request *request;
    kerf_status status;
    kerf_error *err;
    uint64_t position; /* in the file, of the body's next byte */
    bool is_linked;    /* the reply's etag is from X-Linked-Etag */
    bool has_linked_size;
    bool has_enough; /* the transfer was ended on purpose */
    char cause[CURL_ERROR_SIZE];
};

static bool give(kerf_http *http, const char *bytes, size_t size) {
    if (http->status == KERF_OK) http->status = http->request->take(http->request->user, bytes, size, http->err);
    return http->status == KERF_OK;
}

static size_t on_body(char *bytes, size_t unit, size_t count, void *user) {
    kerf_http *http = user;
    kerf_http_request *request = http->request;
    const size_t size = unit * count;
    const uint64_t next = request->from + request->reply.received, start = http->position;
    http->position += size;
    http->has_enough = request->reply.code / 100 != 2 || start > next;
    if (http->has_enough) return 0;
    const uint64_t end = request->size ? KERF_MIN(http->position, request->to) : http->position;
    if (end > next) {
        if (!give(http, bytes + (next - start), end - next)) return 0;
        request->reply.received += end - next;
    }
    http->has_enough = end < http->position;
    return http->has_enough ? 0 : size;
}

static int on_tick(void *user, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    return !give(user, "", 0);
}

/* Only the query of `Link: <URL?QUERY>; rel="next"` is kept, so a link cannot lead the token to another host. */
static bool read_link(kerf_http_reply *reply, const char *line, size_t size) {
    const char *next = memmem(line, size, "rel=\"next\"", strlen("rel=\"next\""));
    if (!next) return true;
    const char *open = memrchr(line, '<', (size_t)(next - line));
    const char *query = open ? memchr(open, '?', (size_t)(next - open)) : NULL;
    const char *close = query ? memchr(query, '>', (size_t)(next - query)) : NULL;
    if (!close || (size_t)(close - query) > sizeof reply->next_query) return false;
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
static void read_header(kerf_http *http, const char *name, const char *value) {
    kerf_http_reply *reply = &http->request->reply;
    const bool is_final = reply->code / 100 == 2;
#define IS(text) (strcasecmp(name, text) == 0)
    if (IS("x-repo-commit") && !*reply->commit) KEEP(reply->commit, value);
    if (IS("x-error-code")) KEEP(reply->error_code, value);
    if (IS("x-error-message")) KEEP(reply->error_message, value);
    if (IS("x-linked-etag") || (IS("etag") && is_final && !http->is_linked)) keep_etag(reply, value);
    if (IS("x-linked-size") || (IS("content-length") && is_final && !http->has_linked_size))
        reply->size = number_after(value, ""), reply->has_size = true;
    http->is_linked |= IS("x-linked-etag");
    http->has_linked_size |= IS("x-linked-size");
    if (IS("content-range") && reply->code == 206) http->position = number_after(value, "bytes");
    /* As in: RateLimit: "api";r=0;t=55, for no requests left until 55 seconds have passed. */
    if (IS("ratelimit") && reply->code == 429 && !number_after(value, "r="))
        reply->wait_seconds = number_after(value, "t=");
}

static size_t on_header(char *line, size_t unit, size_t count, void *user) {
    kerf_http *http = user;
    kerf_http_reply *reply = &http->request->reply;
    const size_t size = unit * count;
    if (size > 5 && strncasecmp(line, "link:", 5) == 0) return read_link(reply, line, size) ? size : 0;
    /* A header's words may be printed, so they hold nothing that a terminal obeys. */
    char text[300];
    size_t kept = 0;
    for (; kept < KERF_MIN(size, sizeof text - 1) && line[kept] != '\r' && line[kept] != '\n'; kept++)
        text[kept] = (char)(line[kept] >= ' ' && line[kept] <= '~' ? line[kept] : ' ');
    text[kept] = 0;
    char *colon = strchr(text, ':');
    if (strncmp(text, "HTTP/", 5) == 0) {
        reply->code = (long)number_after(text, " ");
    } else if (colon) {
        *colon = 0;
        read_header(http, text, colon + 1 + strspn(colon + 1, " "));
    }
    http->has_enough = !kept && http->request->is_head && http->is_linked && http->has_linked_size;
    return http->has_enough ? 0 : size;
}

static kerf_status load_library(kerf_http *http, kerf_error *err) {
    /* TLS libraries leave exit handlers behind, so the code must stay mapped. */
    errno = 0;
    http->library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
#define LOAD(member, name) (http->member = (__typeof__(http->member))dlsym(http->library, name))
    const bool loaded = http->library && LOAD(init, "curl_easy_init") && LOAD(set, "curl_easy_setopt") &&
                        LOAD(perform, "curl_easy_perform") && LOAD(info, "curl_easy_getinfo") &&
                        LOAD(describe, "curl_easy_strerror") && LOAD(cleanup, "curl_easy_cleanup");
    if (!loaded && errno == ENOMEM) return kerf_fail_memory(err);
    return loaded ? KERF_OK : kerf_fail(err, KERF_E_NETWORK, "downloading needs libcurl: %s", dlerror());
}

static kerf_status configure(kerf_http *http, const char *token, kerf_error *err) {
    const char *bundle = kerf_environment("CURL_CA_BUNDLE"), *folder = kerf_environment("SSL_CERT_DIR");
    if (!bundle) bundle = kerf_environment("SSL_CERT_FILE");
    const char *timeout = kerf_environment("HF_HUB_DOWNLOAD_TIMEOUT");
    const long stall_seconds =
        (long)KERF_MIN(KERF_MAX(timeout ? number_after(timeout, "") : 0, STALL_SECONDS), INT16_MAX);
    errno = 0;
    http->curl = http->init();
#define SET(option, value) (http->set(http->curl, CURLOPT_##option, value) == CURLE_OK)
    const bool done =
        http->curl && SET(USERAGENT, "kerf/" KERF_VERSION) && SET(NOSIGNAL, 1L) && SET(SUPPRESS_CONNECT_HEADERS, 1L) &&
        SET(FOLLOWLOCATION, 1L) && SET(MAXREDIRS, (long)REDIRECT_LIMIT) && SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
        SET(LOW_SPEED_LIMIT, 1L) && SET(LOW_SPEED_TIME, stall_seconds) && SET(BUFFERSIZE, (long)RECEIVE_BUFFER) &&
        SET(ERRORBUFFER, http->cause) && SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, http) &&
        SET(HEADERFUNCTION, on_header) && SET(HEADERDATA, http) && SET(XFERINFOFUNCTION, on_tick) &&
        SET(XFERINFODATA, http) && SET(NOPROGRESS, 0L) && (!bundle || SET(CAINFO, bundle)) &&
        (!folder || SET(CAPATH, folder)) && (!token || (SET(HTTPAUTH, CURLAUTH_BEARER) && SET(XOAUTH2_BEARER, token)));
    if (!done && (!http->curl || errno == ENOMEM)) return kerf_fail_memory(err);
    return done ? KERF_OK : kerf_fail(err, KERF_E_NETWORK, "libcurl could not be set up");
}

kerf_status kerf_http_open(kerf_http **out, const char *token, kerf_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) return kerf_fail_memory(err);
    kerf_status status = load_library(*out, err);
    if (status == KERF_OK) status = configure(*out, token, err);
    if (status == KERF_OK) return status;
    kerf_http_free(*out);
    *out = NULL;
    return status;
}

void kerf_http_free(kerf_http *http) {
    if (!http) return;
    if (http->curl) http->cleanup(http->curl);
    if (http->library) dlclose(http->library);
    free(http);
}

static bool is_transient(CURLcode result, long code) {
    if (code >= 400) return code == 408 || code == 429 || (code >= 500 && code != 501);
    switch (result) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    default: return false;
    }
}

kerf_status kerf_http_send(kerf_http *http, kerf_http_request *request, kerf_error *err) {
    kerf_http_reply *reply = &request->reply;
    *reply = (kerf_http_reply){0};
    http->request = request, http->status = KERF_OK, http->err = err;
    http->position = 0, http->is_linked = http->has_linked_size = http->has_enough = false;
    const uint64_t to = KERF_MIN(request->to, request->from + RANGE_LIMIT);
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, request->from, to - 1);
    if (!SET(URL, request->url) || !SET(RANGE, request->from || to < request->size ? range : NULL) ||
        !(request->is_head ? SET(NOBODY, 1L) : SET(HTTPGET, 1L)))
        return kerf_fail_memory(err);
    const CURLcode result = http->perform(http->curl);
    KERF_TRY(http->status);
    if (result == CURLE_OUT_OF_MEMORY) return kerf_fail_memory(err);
    const bool ended = result == CURLE_OK || http->has_enough;
    if (ended && (reply->code / 100 == 2 || (request->is_head && reply->code / 100 == 3 && http->has_enough)))
        return KERF_OK;

    curl_off_t retry_after = 0;
    http->info(http->curl, CURLINFO_RETRY_AFTER, &retry_after);
    if (!reply->wait_seconds && retry_after > 0) reply->wait_seconds = (uint64_t)retry_after;
    curl_off_t connect_time = 0;
    http->info(http->curl, CURLINFO_CONNECT_TIME_T, &connect_time);
    reply->is_unreachable = !reply->code && !connect_time;
    reply->is_transient = is_transient(result, reply->code);
    if (ended || reply->code >= 400)
        return kerf_fail(err, KERF_E_NETWORK, "%s: HTTP status %ld%s%s", request->url, reply->code,
                         *reply->error_message ? ": " : "", reply->error_message);
    return kerf_fail(err, KERF_E_NETWORK, "%s: %s", request->url, *http->cause ? http->cause : http->describe(result));
}
