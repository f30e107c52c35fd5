/* A hub and a file host, each served by a thread on a loopback port of its own. */
#ifndef KERF_TESTS_CHECKPOINT_MOCK_HUB_H
#define KERF_TESTS_CHECKPOINT_MOCK_HUB_H

#include <arpa/inet.h>
#include <nettle/base16.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "support/test.h"

enum { PAGE = 3 };

typedef struct {
    const char *name, *text;
    bool lfs; /* and so served by the file host, after a redirect */
} mock_file;

typedef struct {
    int socket, port;
    pthread_t thread;
} server;

static server hub, file_host;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const mock_file *files; /* ends with a NULL name */
    const char *commit;
    int refusal;      /* the status of every reply, if not 0 */
    size_t cut_after; /* the file host hangs up after this many bytes, if not 0 */
    bool corrupt, ignore_ranges;
    kerf_buffer hub_log, file_host_log; /* the requests' heads */
} mock;

static void put_hash(kerf_buffer *out, const mock_file *file) {
    uint8_t digest[SHA256_DIGEST_SIZE];
    char digits[65] = "", blob[512];
    struct sha256_ctx sha256;
    struct sha1_ctx sha1;
    if (file->lfs) {
        sha256_init(&sha256);
        sha256_update(&sha256, strlen(file->text), (const uint8_t *)file->text);
        sha256_digest(&sha256, SHA256_DIGEST_SIZE, digest);
    } else {
        const int size = snprintf(blob, sizeof blob, "blob %zu%c%s", strlen(file->text), 0, file->text);
        sha1_init(&sha1);
        sha1_update(&sha1, (size_t)size, (const uint8_t *)blob);
        sha1_digest(&sha1, SHA1_DIGEST_SIZE, digest);
    }
    base16_encode_update(digits, file->lfs ? SHA256_DIGEST_SIZE : SHA1_DIGEST_SIZE, digest);
    kerf_buffer_printf(out, file->lfs ? "\"lfs\":{\"oid\":\"%s\"}" : "\"oid\":\"%s\"", digits);
}

static void send_head(int client, int status, size_t size, const char *more) {
    dprintf(client, "HTTP/1.1 %d X\r\nConnection: close\r\nContent-Length: %zu\r\n%s\r\n", status, size, more);
}

static void send_page(int client, size_t first) {
    kerf_buffer page = {0};
    kerf_buffer_puts(&page, "[{\"type\":\"directory\",\"path\":\"onnx\"}");
    const mock_file *file = mock.files + first;
    for (; file->name && file < mock.files + first + PAGE; file++) {
        kerf_buffer_printf(&page, ",{\"type\":\"file\",\"path\":\"%s\",\"size\":%zu,", file->name, strlen(file->text));
        put_hash(&page, file);
        kerf_buffer_puts(&page, "}");
    }
    char link[200];
    snprintf(link, sizeof link, "Link: <http://127.0.0.1:%d/x?recursive=true&cursor=%zu>; rel=\"next\"\r\n",
             file_host.port, first + PAGE);
    send_head(client, 200, page.size + 1, file->name ? link : "");
    dprintf(client, "%s]", page.data);
    kerf_buffer_free(&page);
}

static size_t number_after(const char *head, const char *mark) {
    const char *at = strstr(head, mark);
    return at ? strtoul(at + strlen(mark), NULL, 10) : 0;
}

static void send_file(int client, const mock_file *file, const char *head) {
    const size_t size = strlen(file->text), from = mock.ignore_ranges ? 0 : number_after(head, "Range: bytes=");
    char range[100];
    snprintf(range, sizeof range, "Content-Range: bytes %zu-%zu/%zu\r\n", from, size - 1, size);
    send_head(client, from ? 206 : 200, size - from, from ? range : "");
    if (mock.corrupt)
        dprintf(client, "%*s", (int)(size - from), "");
    else
        dprintf(client, "%.*s", (int)(file->lfs && mock.cut_after ? mock.cut_after : size), file->text + from);
}

static void answer_as_hub(int client, const char *head) {
    char text[300];
    if (mock.refusal) return send_head(client, mock.refusal, 0, "");
    if (strstr(head, "/api/models/o/m/tree/")) return send_page(client, number_after(head, "cursor="));
    if (strstr(head, "/api/models/o/m/revision/main")) {
        send_head(client, 200, (size_t)snprintf(text, sizeof text, "{\"sha\":\"%s\"}", mock.commit), "");
        dprintf(client, "%s", text);
        return;
    }
    for (const mock_file *file = mock.files; file->name; file++) {
        const int plain_part = (int)strcspn(file->name, " ");
        snprintf(text, sizeof text, "GET /o/m/resolve/%s/%.*s%s", mock.commit, plain_part, file->name,
                 file->name[plain_part] ? "%20%23" : " ");
        if (!strstr(head, text)) continue;
        if (!file->lfs) return send_file(client, file, head);
        snprintf(text, sizeof text, "Location: http://127.0.0.1:%d/%td\r\n", file_host.port, file - mock.files);
        return send_head(client, 302, 0, text);
    }
    send_head(client, 404, 0, "");
}

static void *serve(void *user) {
    const server *self = user;
    for (int client = 0; (client = accept(self->socket, NULL, NULL)) >= 0; close(client)) {
        char head[4096] = "";
        size_t size = 0;
        for (ssize_t got = 1; got > 0 && !strstr(head, "\r\n\r\n"); size += (size_t)got)
            got = read(client, head + size, sizeof head - 1 - size);
        pthread_mutex_lock(&mutex);
        kerf_buffer_puts(self == &hub ? &mock.hub_log : &mock.file_host_log, head);
        if (self == &hub)
            answer_as_hub(client, head);
        else
            send_file(client, &mock.files[number_after(head, "GET /")], head);
        pthread_mutex_unlock(&mutex);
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

#endif
