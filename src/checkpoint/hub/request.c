/* Requests on a repository's behalf: the token, retries, and what a refusal means to the user. */
#include <ctype.h>
#include <inttypes.h>
#include <time.h>

#include "base/os/file.h"
#include "base/os/host.h"
#include "checkpoint/hub/repo.h"

enum {
    TOKEN_LIMIT = 8192,
    RETRY_LIMIT = 5,             /* consecutive retries that bring no bytes */
    UNREACHABLE_RETRY_LIMIT = 1, /* so that a machine with no network fails quickly */
    DOUBLING_LIMIT = 3,          /* times that the pause doubles */
    WAIT_LIMIT_SECONDS = 600,    /* the hub counts requests in windows of five minutes */
    POLL_MS = 100,
};

static kerf_status connect_with(kerf_repo *repo, const char *text, const char *source, kerf_error *err) {
    const char *const spaces = " \t\r\n", *start = text + strspn(text, spaces);
    size_t size = 0;
    while (isgraph((unsigned char)start[size])) size++;
    if (start[size + strspn(start + size, spaces)])
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: a token is one word of printable ASCII", source);
    const char *token = kerf_arena_text(&repo->arena, start, size);
    if (!token) return kerf_fail_memory(err);
    if (size) repo->token = KERF_TOKEN_SENT;
    return kerf_http_open(&repo->http, size ? token : NULL, err);
}

static kerf_status connect_to_hub(kerf_repo *repo, kerf_error *err) {
    if (strncasecmp(repo->endpoint, "https://", 8) != 0 && strncasecmp(repo->endpoint, "http://", 7) != 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "HF_ENDPOINT must start with https:// or http://");
    if (repo->token != KERF_TOKEN_NONE) return kerf_http_open(&repo->http, NULL, err);
    const char *variable = kerf_environment("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    if (kerf_environment(variable)) return connect_with(repo, kerf_environment(variable), variable, err);
    if (!repo->token_path || !kerf_is_file(repo->token_path)) return kerf_http_open(&repo->http, NULL, err);
    kerf_buffer text;
    KERF_TRY(kerf_file_read_text(&text, repo->token_path, TOKEN_LIMIT, err));
    const kerf_status status = connect_with(repo, text.data, repo->token_path, err);
    kerf_buffer_free(&text);
    return status;
}

kerf_status kerf_repo_need_hub(const kerf_repo *repo, kerf_error *err) {
    if (!repo->offline) return KERF_OK;
    if (repo->options->is_offline)
        return kerf_fail(err, KERF_E_NETWORK, "not a local path, and not in the cache: kerf pull downloads it");
    return kerf_fail(err, KERF_E_NETWORK, "not a local path, not in the cache, and %s is set",
                     kerf_environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
}

/* To a caller with no rights, the hub gives one answer for what is missing, private or gated. */
kerf_status kerf_repo_refused(const kerf_repo *repo, const kerf_http_reply *reply, kerf_error *err) {
    static const char *const advice[] = {
        [KERF_TOKEN_NONE] = "set HF_TOKEN",
        [KERF_TOKEN_SENT] = "check that your token may read it",
        [KERF_TOKEN_WITHHELD] = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN",
        [KERF_TOKEN_REJECTED] = "renew your token with `hf auth login`",
    };
    const char *reason = *reply->error_message ? reply->error_message : reply->error_code, *colon = *reason ? ": " : "";
    if (reply->code == 404)
        return kerf_fail(err, KERF_E_NETWORK, "not a local path, and not found on the hub (HTTP 404%s%s)", colon,
                         reason);
    if (reply->code == 403 && *reason && strcmp(reply->error_code, "GatedRepo") != 0)
        return kerf_fail(err, KERF_E_NETWORK, "the hub refused access (HTTP 403: %s)", reason);
    return kerf_fail(err, KERF_E_NETWORK,
                     "not a local path, and the hub refused access (HTTP %ld%s%.160s). Check the name. If the model is "
                     "gated or private, ask for access at %s/%s and %s",
                     reply->code, colon, reason, repo->endpoint, repo->id, advice[repo->token]);
}

/* Sleeps, calling the request's `take` with no bytes now and then, so that the caller can cancel. */
static kerf_status pause_for(const kerf_http_request *request, uint64_t ms, kerf_error *err) {
    for (uint64_t step; ms; ms -= step) {
        KERF_TRY(request->take(request->user, "", 0, err));
        step = KERF_MIN(ms, POLL_MS);
        nanosleep(&(struct timespec){.tv_nsec = (long)step * 1000000}, NULL);
    }
    return KERF_OK;
}

static kerf_status send_once(kerf_repo *repo, kerf_http_request *request, kerf_error *err) {
    if (!repo->http) KERF_TRY(connect_to_hub(repo, err));
    request->login = repo->login;
    const kerf_status status = kerf_http_send(repo->http, request, err);
    repo->last_code = request->reply.code;
    repo->is_unreachable = request->reply.is_unreachable;
    repo->has_answered |= request->reply.code / 100 == 2;
    return status;
}

static void disconnect(kerf_repo *repo) {
    kerf_http_free(repo->http);
    repo->http = NULL;
}

/* The hub refuses a token that has expired even for a public model, which needs none. If a request is refused without
   the token too, the next has it again, since a mirror may refuse its listing to all and want the token for files. */
static kerf_status attempt(kerf_repo *repo, kerf_http_request *request, kerf_error *err) {
    if (repo->token == KERF_TOKEN_REJECTED && repo->last_code == 401) disconnect(repo), repo->token = KERF_TOKEN_NONE;
    kerf_status status = send_once(repo, request, err);
    if (status != KERF_E_NETWORK || request->reply.code != 401 || repo->token != KERF_TOKEN_SENT) return status;
    const kerf_error refusal = *err;
    disconnect(repo), repo->token = KERF_TOKEN_REJECTED;
    status = send_once(repo, request, err);
    if (request->reply.code != 401)
        kerf_log(repo->options->observer, KERF_LOG_WARNING,
                 "the hub rejected your token, so kerf goes on without it; `hf auth login` renews it (%s)",
                 refusal.message);
    return status;
}

static kerf_status send_with_retries(kerf_repo *repo, kerf_http_request *request, kerf_error *err) {
    const kerf_http_reply *reply = &request->reply;
    const uint64_t first_pause = repo->options->pause_ms ? repo->options->pause_ms : 1000;
    for (uint32_t retries = 0;;) {
        const kerf_status status = attempt(repo, request, err);
        if (status != KERF_OK && status != KERF_E_NETWORK) return status;
        if (!request->size && status == KERF_OK) return KERF_OK;
        if (request->size && reply->received) {
            request->from += reply->received, retries = 0;
            if (request->from == request->to) return KERF_OK;
            if (status == KERF_OK) continue;
        }
        if (status == KERF_OK)
            return kerf_fail(err, KERF_E_NETWORK, "%s: the hub did not send the bytes from %" PRIu64 " on",
                             request->url, request->from);
        uint32_t limit = RETRY_LIMIT;
        if (!repo->has_answered && reply->code != 429)
            limit = repo->has_fallback ? 0 : reply->is_unreachable ? UNREACHABLE_RETRY_LIMIT : limit;
        if (!reply->is_transient || retries >= limit) return status;
        if (reply->wait_seconds > WAIT_LIMIT_SECONDS) {
            kerf_error_prefix(err, "the hub asks to try again in %" PRIu64 " s", reply->wait_seconds);
            return status;
        }
        const uint64_t ms = KERF_MAX(first_pause << KERF_MIN(retries, DOUBLING_LIMIT), reply->wait_seconds * 1000);
        retries++;
        kerf_log(repo->options->observer, KERF_LOG_INFO, "%s; trying again in %g s", err->message, (double)ms / 1000);
        KERF_TRY(pause_for(request, ms, err));
    }
}

kerf_status kerf_repo_send(kerf_repo *repo, kerf_http_request *request, kerf_error *err) {
    request->reply = (kerf_http_reply){0};
    if (!request->url) return kerf_fail_memory(err);
    KERF_TRY(kerf_repo_need_hub(repo, err));
    kerf_error cause = {0}; /* a failure that a retry makes up for must leave `err` alone */
    const kerf_status status = send_with_retries(repo, request, &cause);
    if (status == KERF_OK) return status;
    const long code = request->reply.code;
    if (status == KERF_E_NETWORK && (code == 401 || code == 403 || code == 404))
        return kerf_repo_refused(repo, &request->reply, err);
    return kerf_fail(err, status, "%s", cause.message);
}

static const char *file_url(kerf_repo *repo, const char *revision, const char *name) {
    revision = kerf_repo_escape(repo, revision, "._-"), name = kerf_repo_escape(repo, name, "/._-");
    if (!revision || !name) return NULL;
    return kerf_arena_printf(&repo->arena, "%s/%s/resolve/%s/%s", repo->endpoint, repo->id, revision, name);
}

static kerf_status take_nothing(void *user, const void *bytes, size_t size, kerf_error *err) {
    (void)bytes, (void)size;
    const kerf_repo *repo = user;
    return kerf_progress(repo->options->observer, repo->id, 0, 0, err);
}

kerf_status kerf_repo_describe(kerf_http_reply *out, kerf_repo *repo, const char *revision, const char *name,
                               kerf_error *err) {
    kerf_http_request request = {
        .url = file_url(repo, revision, name), .is_head = true, .take = take_nothing, .user = repo};
    const kerf_status status = kerf_repo_send(repo, &request, err);
    *out = request.reply;
    return status;
}

/* A mirror may serve a file under its branch and not under its commit. That will do if it is the same file. */
kerf_status kerf_repo_read(kerf_repo *repo, const char *name, kerf_http_request *request, kerf_error *err) {
    request->url = file_url(repo, repo->commit, name);
    request->size = kerf_repo_size(repo, name);
    kerf_error cause = {0}, other = {0};
    kerf_status status = kerf_repo_send(repo, request, &cause);
    const char *hash = kerf_repo_hash(repo, name);
    if (status == KERF_E_NETWORK && request->reply.code == 404 && hash && strcmp(repo->revision, repo->commit) != 0) {
        kerf_http_reply there;
        KERF_TRY(kerf_unless_harmless(kerf_repo_describe(&there, repo, repo->revision, name, &other), &other, err));
        repo->last_code = 404;
        request->url = file_url(repo, repo->revision, name);
        if (strcmp(there.etag, hash) == 0) status = kerf_repo_send(repo, request, &cause);
    }
    return status == KERF_OK ? status : kerf_fail(err, status, "%s", cause.message);
}
