#include "checkpoint/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/environment.h"

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 60, REDIRECT_LIMIT = 10, RECEIVE_BUFFER = 512 << 10 };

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
    char cause[CURL_ERROR_SIZE];
};

static size_t on_body(char *bytes, size_t unit, size_t count, void *user) {
    kerf_http *http = user;
    if (http->status == KERF_OK)
        http->status = http->request->take(http->request->user, bytes, unit * count, http->err);
    return http->status == KERF_OK ? unit * count : 0;
}

static int on_tick(void *user, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    on_body("", 1, 0, user);
    return ((kerf_http *)user)->status != KERF_OK;
}

/* Only the query of `Link: <URL?QUERY>; rel="next"` is kept, so a link cannot lead the token to another host. */
static size_t on_header(char *line, size_t unit, size_t count, void *user) {
    kerf_http_request *request = ((kerf_http *)user)->request;
    const size_t size = unit * count;
    if (size < 5 || strncasecmp(line, "link:", 5) != 0) return size;
    const char *next = memmem(line, size, "rel=\"next\"", strlen("rel=\"next\""));
    if (!next) return size;
    const char *open = memrchr(line, '<', (size_t)(next - line));
    const char *query = open ? memchr(open, '?', (size_t)(next - open)) : NULL;
    const char *close = query ? memchr(query, '>', (size_t)(next - query)) : NULL;
    if (!close || (size_t)(close - query) > sizeof request->next_query) return 0;
    snprintf(request->next_query, sizeof request->next_query, "%.*s", (int)(close - query - 1), query + 1);
    return size;
}

static kerf_status load_library(kerf_http *http, kerf_error *err) {
    /* TLS libraries leave exit handlers behind, so the code must stay mapped. */
    http->library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
#define LOAD(member, name) (http->member = (__typeof__(http->member))dlsym(http->library, name))
    const bool loaded = http->library && LOAD(init, "curl_easy_init") && LOAD(set, "curl_easy_setopt") &&
                        LOAD(perform, "curl_easy_perform") && LOAD(info, "curl_easy_getinfo") &&
                        LOAD(describe, "curl_easy_strerror") && LOAD(cleanup, "curl_easy_cleanup");
    return loaded ? KERF_OK : kerf_fail(err, KERF_E_NETWORK, "downloading needs libcurl: %s", dlerror());
}

static kerf_status configure(kerf_http *http, const char *token, kerf_error *err) {
    const char *bundle = kerf_environment("CURL_CA_BUNDLE"), *folder = kerf_environment("SSL_CERT_DIR");
    if (!bundle) bundle = kerf_environment("SSL_CERT_FILE");
    http->curl = http->init();
#define SET(option, value) (http->set(http->curl, CURLOPT_##option, value) == CURLE_OK)
    const bool done =
        http->curl && SET(USERAGENT, "kerf/" KERF_VERSION) && SET(NOSIGNAL, 1L) && SET(FAILONERROR, 1L) &&
        SET(FOLLOWLOCATION, 1L) && SET(MAXREDIRS, (long)REDIRECT_LIMIT) && SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
        SET(LOW_SPEED_LIMIT, 1L) && SET(LOW_SPEED_TIME, (long)STALL_SECONDS) && SET(BUFFERSIZE, (long)RECEIVE_BUFFER) &&
        SET(ERRORBUFFER, http->cause) && SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, http) &&
        SET(HEADERFUNCTION, on_header) && SET(HEADERDATA, http) && SET(XFERINFOFUNCTION, on_tick) &&
        SET(XFERINFODATA, http) && SET(NOPROGRESS, 0L) && (!bundle || SET(CAINFO, bundle)) &&
        (!folder || SET(CAPATH, folder)) && (!token || (SET(HTTPAUTH, CURLAUTH_BEARER) && SET(XOAUTH2_BEARER, token)));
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

kerf_status kerf_http_get(kerf_http *http, kerf_http_request *request, kerf_error *err) {
    http->request = request, http->status = KERF_OK, http->err = err;
    request->next_query[0] = 0;
    if (!SET(URL, request->url) || !SET(RESUME_FROM_LARGE, (curl_off_t)request->from)) return kerf_fail_memory(err);
    const CURLcode result = http->perform(http->curl);
    http->info(http->curl, CURLINFO_RESPONSE_CODE, &request->code);
    request->range_ignored = result == CURLE_RANGE_ERROR || request->code == 416;
    KERF_TRY(http->status);
    if (result == CURLE_OK && request->code / 100 == 2) return KERF_OK;
    if (request->code >= 300 && (result == CURLE_OK || result == CURLE_HTTP_RETURNED_ERROR))
        return kerf_fail(err, KERF_E_NETWORK, "%s: HTTP status %ld", request->url, request->code);
    return kerf_fail(err, KERF_E_NETWORK, "%s: %s", request->url, *http->cause ? http->cause : http->describe(result));
}
