/* A hub and a file host, each served by a thread on a loopback port of its own. */
#ifndef KERF_TESTS_CHECKPOINT_MOCK_HUB_H
#define KERF_TESTS_CHECKPOINT_MOCK_HUB_H

#include <arpa/inet.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "support/test.h"

#define OLD_COMMIT "1111111111111111111111111111111111111111"
#define NEW_COMMIT "2222222222222222222222222222222222222222"

enum { PAGE = 3 };

typedef struct {
    const char *name, *text;
    bool lfs;    /* and so served by the file host, after a redirect */
    size_t size; /* 0 for the length of `text` */
} mock_file;

typedef struct {
    int socket, port;
    pthread_t thread;
} server;

static server hub, file_host;
static void (*on_server_thread)(void); /* if not NULL, each thread calls it first */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct mock_settings {
    const mock_file *files; /* ends with a NULL name */
    const char *commit;
    const char *stale_commit; /* if not NULL, the API names this one */
    bool hides_names;         /* the API's reply about a revision has no `siblings` */
    bool needs_branch;        /* files are served under their branch alone */
    bool git_sha256;
    const char *bad_token;
    /* The next `count` requests that have `words` get this status and these headers, or with 0 no reply at all. */
    struct {
        const char *words, *headers;
        int count, status;
    } fault;
    size_t cut_after;   /* the file host hangs up after this many bytes, if not 0 */
    size_t range_limit; /* it serves at most this much of a range, if not 0 */
    bool corrupt, ignore_ranges;
} mock;
static kerf_buffer hub_log, file_host_log; /* the requests' heads */
static size_t file_host_bytes;

static size_t size_of(const mock_file *file) { return file->size ? file->size : strlen(file->text); }

typedef struct {
    char digits[65];
} mock_hash;

/* A file with no text is one that is too large to make. */
static mock_hash hash_of(const mock_file *file) {
    const struct nettle_hash *kind = file->lfs || mock.git_sha256 ? &nettle_sha256 : &nettle_sha1;
    struct sha256_ctx state;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char head[32];
    mock_hash hash = {""};
    kind->init(&state);
    if (!file->lfs)
        kind->update(&state, (size_t)snprintf(head, sizeof head, "blob %zu", size_of(file)) + 1, (uint8_t *)head);
    if (file->text) kind->update(&state, size_of(file), (const uint8_t *)file->text);
    kind->digest(&state, kind->digest_size, digest);
    base16_encode_update(hash.digits, kind->digest_size, digest);
    return hash;
}

static void reply_head(kerf_buffer *reply, int status, size_t size, const char *more) {
    kerf_buffer_printf(reply, "HTTP/1.1 %d X\r\nConnection: close\r\nContent-Length: %zu\r\n%s\r\n", status, size,
                       more);
}

static void reply_json(kerf_buffer *reply, kerf_buffer *text, const char *more) {
    reply_head(reply, 200, text->size, more);
    kerf_buffer_printf(reply, "%s", text->data);
    kerf_buffer_free(text);
}

static void reply_revision(kerf_buffer *reply) {
    kerf_buffer text = {0};
    kerf_buffer_printf(&text, "{\"sha\":\"%s\",\"siblings\":[{}", mock.stale_commit ? mock.stale_commit : mock.commit);
    for (const mock_file *file = mock.files; file->name && !mock.hides_names; file++)
        kerf_buffer_printf(&text, ",{\"rfilename\":\"%s\"}", file->name);
    kerf_buffer_puts(&text, "]}");
    reply_json(reply, &text, "");
}

static void reply_page(kerf_buffer *reply, size_t first) {
    kerf_buffer page = {0};
    kerf_buffer_puts(&page, "[{\"type\":\"directory\",\"path\":\"onnx\"}");
    const mock_file *file = mock.files + first;
    for (; file->name && file < mock.files + first + PAGE; file++) {
        kerf_buffer_printf(&page, ",{\"type\":\"file\",\"path\":\"%s\",\"size\":%zu,", file->name, size_of(file));
        kerf_buffer_printf(&page, file->lfs ? "\"lfs\":{\"oid\":\"%s\"}}" : "\"oid\":\"%s\"}", hash_of(file).digits);
    }
    char link[200];
    snprintf(link, sizeof link, "Link: <http://127.0.0.1:%d/x?recursive=true&cursor=%zu>; rel=\"next\"\r\n",
             file_host.port, first + PAGE);
    kerf_buffer_puts(&page, "]");
    reply_json(reply, &page, file->name ? link : "");
}

static size_t number_after(const char *head, const char *mark) {
    const char *at = strstr(head, mark);
    return at ? strtoul(at + strlen(mark), NULL, 10) : 0;
}

static void reply_file(kerf_buffer *reply, const mock_file *file, const char *head, const char *more) {
    if (!file->text) return reply_head(reply, 400, 0, "");
    const char *range = mock.ignore_ranges ? NULL : strstr(head, "Range: bytes=");
    const size_t from = range ? number_after(range, "=") : 0;
    size_t size = range ? number_after(range, "-") + 1 - from : size_of(file);
    if (range && mock.range_limit) size = KERF_MIN(size, mock.range_limit);
    char headers[400];
    snprintf(headers, sizeof headers, "%sContent-Range: bytes %zu-%zu/%zu\r\n", more, from, from + size - 1,
             size_of(file));
    reply_head(reply, range ? 206 : 200, size, range ? headers : more);
    if (*head == 'H') return;
    if (file->lfs && mock.cut_after) size = KERF_MIN(size, mock.cut_after);
    if (file->lfs) file_host_bytes += size;
    if (mock.corrupt)
        kerf_buffer_printf(reply, "%*s", (int)size, "");
    else
        kerf_buffer_append(reply, file->text + from, size);
}

/* Any revision but another commit stands for `mock.commit`. */
static void answer_as_hub(kerf_buffer *reply, const char *head) {
    if (mock.bad_token && strstr(head, mock.bad_token))
        return reply_head(reply, 401, 0, "X-Error-Message: expired\r\n");
    if (strstr(head, "/api/models/o/m/tree/")) return reply_page(reply, number_after(head, "cursor="));
    if (strstr(head, "/api/models/o/m/revision/")) return reply_revision(reply);
    const char *revision = strstr(head, " /o/m/resolve/");
    if (!revision) return reply_head(reply, 404, 0, "");
    revision += strlen(" /o/m/resolve/");
    const size_t size = strcspn(revision, "/");
    if (size >= 40 && (mock.needs_branch || strncmp(revision, mock.commit, size) != 0))
        return reply_head(reply, 404, 0, "");
    char text[300];
    for (const mock_file *file = mock.files; file->name; file++) {
        const int plain_part = (int)strcspn(file->name, " ");
        snprintf(text, sizeof text, "/%.*s%s", plain_part, file->name, file->name[plain_part] ? "%20%23" : " ");
        if (strncmp(revision + size, text, strlen(text)) != 0) continue;
        const int used = snprintf(text, sizeof text, "X-Repo-Commit: %s\r\n%s: W/\"%s\"\r\n", mock.commit,
                                  file->lfs ? "X-Linked-Etag" : "ETag", hash_of(file).digits);
        if (!file->lfs) return reply_file(reply, file, head, text);
        snprintf(text + used, sizeof text - (size_t)used, "X-Linked-Size: %zu\r\nLocation: http://127.0.0.1:%d/%td\r\n",
                 size_of(file), file_host.port, file - mock.files);
        return reply_head(reply, 302, 0, text);
    }
    reply_head(reply, 404, 0, "");
}

static void answer(const server *self, kerf_buffer *reply, const char *head) {
    kerf_buffer_puts(self == &hub ? &hub_log : &file_host_log, head);
    if (mock.fault.count > 0 && strstr(head, mock.fault.words)) {
        mock.fault.count--;
        if (mock.fault.status) reply_head(reply, mock.fault.status, 0, mock.fault.headers);
    } else if (self == &hub) {
        answer_as_hub(reply, head);
    } else {
        reply_file(reply, &mock.files[number_after(head, " /")], head, "");
    }
}

/* A reply is whole before its first byte is sent, since a test may free its files as soon as its client returns. */
static void *serve(void *user) {
    const server *self = user;
    if (on_server_thread) on_server_thread();
    for (int client = 0; (client = accept(self->socket, NULL, NULL)) >= 0; close(client)) {
        char head[4096] = "";
        size_t size = 0;
        for (ssize_t got = 1; got > 0 && !strstr(head, "\r\n\r\n"); size += (size_t)got)
            got = read(client, head + size, sizeof head - 1 - size);
        kerf_buffer reply = {0};
        pthread_mutex_lock(&mutex);
        answer(self, &reply, head);
        pthread_mutex_unlock(&mutex);
        if (reply.size) send(client, reply.data, reply.size, MSG_NOSIGNAL);
        kerf_buffer_free(&reply);
    }
    return NULL;
}

static void start(server *self) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    self->socket = socket(AF_INET, SOCK_STREAM, 0);
    require(self->socket >= 0 && bind(self->socket, (struct sockaddr *)&address, size) == 0 &&
                listen(self->socket, 8) == 0 && getsockname(self->socket, (struct sockaddr *)&address, &size) == 0,
            "cannot listen on loopback");
    self->port = ntohs(address.sin_port);
    require(pthread_create(&self->thread, NULL, serve, self) == 0, "cannot start a thread");
}

static void stop(server *self) {
    shutdown(self->socket, SHUT_RDWR);
    pthread_join(self->thread, NULL);
    close(self->socket);
}

static int home;

static inline const char *in_home(const char *name) { return test_path("home%d/%s", home, name); }
static const char *in_repo(const char *name) {
    return test_path("home%d/.cache/huggingface/hub/models--o--m/%s", home, name);
}

/* Starts with a new home folder, and so an empty cache. */
static void mock_begin(const mock_file *files) {
    const char *home_path = test_path("home%d", ++home);
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d/", hub.port);
    clearenv();
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("HOME", home_path, 1);
    pthread_mutex_lock(&mutex);
    mock = (struct mock_settings){.files = files, .commit = OLD_COMMIT};
    pthread_mutex_unlock(&mutex);
}

static inline void mock_fail(const char *words, int count, int status, const char *headers) {
    mock.fault.words = words, mock.fault.count = count, mock.fault.status = status, mock.fault.headers = headers;
}

static void mock_forget_requests(void) {
    pthread_mutex_lock(&mutex);
    kerf_buffer_free(&hub_log);
    kerf_buffer_free(&file_host_log);
    file_host_bytes = 0;
    pthread_mutex_unlock(&mutex);
}

static inline bool saw(const kerf_buffer *log, const char *words) { return log->data && strstr(log->data, words); }

#endif
