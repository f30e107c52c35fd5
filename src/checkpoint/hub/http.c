#include "checkpoint/hub/http.h"

#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "base/os/library.h"
#include "checkpoint/hub/http_reader.h"

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 60, REDIRECT_LIMIT = 10, RECEIVE_BUFFER = 512 << 10 };

/* The hub's file hosts refuse a very large file in one piece. */
#define RANGE_LIMIT (UINT64_C(4) << 30)

struct kerf_http {
    CURL *curl;
    __typeof__(curl_easy_init) *init;
    __typeof__(curl_easy_setopt) *set;
    __typeof__(curl_easy_perform) *perform;
    __typeof__(curl_easy_getinfo) *info;
    __typeof__(curl_easy_strerror) *describe;
    __typeof__(curl_easy_cleanup) *cleanup;

    kerf_http_reader reader; /* of the request that is under way */
    char cause[CURL_ERROR_SIZE];
};

static size_t on_header(char *line, size_t unit, size_t count, void *reader) {
    return kerf_http_read_header(reader, line, unit * count) ? unit * count : 0;
}

static size_t on_body(char *bytes, size_t unit, size_t count, void *reader) {
    return kerf_http_read_body(reader, bytes, unit * count) ? unit * count : 0;
}

static int on_tick(void *reader, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    return !kerf_http_read_nothing(reader);
}

static kerf_status load_library(kerf_http *http, kerf_error *err) {
    errno = 0;
    void *library = dlopen(KERF_LIBRARY_FILE("curl", ".4"), RTLD_NOW | RTLD_LOCAL);
#define LOAD(member, name) KERF_LIBRARY_FIND(http->member, library, name)
    const bool loaded = library && LOAD(init, "curl_easy_init") && LOAD(set, "curl_easy_setopt") &&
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
        (long)KERF_MIN(KERF_MAX(timeout ? strtoull(timeout, NULL, 10) : 0, STALL_SECONDS), INT16_MAX);
    errno = 0;
    http->curl = http->init();
#define SET(option, value) (http->set(http->curl, CURLOPT_##option, value) == CURLE_OK)
    const bool done =
        http->curl && SET(USERAGENT, "kerf/" KERF_VERSION) && SET(NOSIGNAL, 1L) && SET(SUPPRESS_CONNECT_HEADERS, 1L) &&
        SET(FOLLOWLOCATION, 1L) && SET(MAXREDIRS, (long)REDIRECT_LIMIT) && SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
        SET(LOW_SPEED_LIMIT, 1L) && SET(LOW_SPEED_TIME, stall_seconds) && SET(BUFFERSIZE, (long)RECEIVE_BUFFER) &&
        SET(ERRORBUFFER, http->cause) && SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, &http->reader) &&
        SET(HEADERFUNCTION, on_header) && SET(HEADERDATA, &http->reader) && SET(XFERINFOFUNCTION, on_tick) &&
        SET(XFERINFODATA, &http->reader) && SET(NOPROGRESS, 0L) && (!bundle || SET(CAINFO, bundle)) &&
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

static bool set_url(kerf_http *http, const kerf_http_request *request) {
    if (!request->login) return SET(URL, request->url);
    const char *host = strstr(request->url, "://") + 3;
    kerf_buffer url = {0};
    kerf_buffer_printf(&url, "%.*s%s%s", (int)(host - request->url), request->url, request->login, host);
    const bool done = !url.failed && SET(URL, url.data);
    kerf_buffer_free(&url);
    return done;
}

kerf_status kerf_http_send(kerf_http *http, kerf_http_request *request, kerf_error *err) {
    kerf_http_reply *reply = &request->reply;
    *reply = (kerf_http_reply){0};
    http->reader = (kerf_http_reader){.request = request, .err = err};
    const uint64_t to = KERF_MIN(request->to, request->from + RANGE_LIMIT);
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, request->from, to - 1);
    if (!set_url(http, request) || !SET(RANGE, request->from || to < request->size ? range : NULL) ||
        !(request->is_head ? SET(NOBODY, 1L) : SET(HTTPGET, 1L)))
        return kerf_fail_memory(err);
    const CURLcode result = http->perform(http->curl);
    KERF_TRY(http->reader.status);
    if (result == CURLE_OUT_OF_MEMORY) return kerf_fail_memory(err);
    const bool ended = result == CURLE_OK || http->reader.has_enough;
    if (ended && (reply->code / 100 == 2 || (request->is_head && reply->code / 100 == 3 && http->reader.has_enough)))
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
