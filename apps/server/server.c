/* A server's life: its socket, its start and its end. */
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/library.h"
#include "base/os/socket.h"
#include "server/http/exchange.h"
#include "server/http/guard.h"
#include "server/job.h"

enum { DRAIN_TICK_US = 5000, ABORT_SECONDS = 5 };

/* A spare connection that was pushed out stays with libmicrohttpd until its thread has ended. */
enum { SPARE_ROOM = 8 * SRV_SPARE_CONNECTIONS };

static kerf_status load_library(srv_mhd *mhd, kerf_error *err) {
    void *library = dlopen(KERF_LIBRARY_FILE("microhttpd", ".12"), RTLD_NOW | RTLD_LOCAL);
#define LOAD(name) &&KERF_LIBRARY_FIND(mhd->name, library, "MHD_" #name)
    const bool loaded = library SRV_MHD_FUNCTIONS(LOAD);
    return loaded ? KERF_OK : kerf_fail(err, KERF_E_NETWORK, "serving needs libmicrohttpd: %s", dlerror());
}

static bool bind_to(srv_server *server, const struct addrinfo *address) {
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char host[INET6_ADDRSTRLEN + 16], port[8];
    server->socket = kerf_socket_open(address->ai_family);
    if (server->socket < 0 || setsockopt(server->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(server->socket, address->ai_addr, address->ai_addrlen) != 0 ||
        getsockname(server->socket, (struct sockaddr *)&bound, &size) != 0 ||
        getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    snprintf(server->url, sizeof server->url, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
    server->is_loopback = srv_names_loopback(host);
    return true;
}

static kerf_status take_address(srv_server *server, kerf_error *err) {
    const srv_config *config = &server->config;
    char port[8];
    snprintf(port, sizeof port, "%u", config->port);
    struct addrinfo *addresses;
    const int cause = getaddrinfo(config->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (cause != 0) return kerf_fail(err, KERF_E_NETWORK, "cannot listen on %s: %s", config->host, gai_strerror(cause));
    /* Of a name's addresses, clients most surely try the IPv4 one. */
    const struct addrinfo *address = addresses;
    while (address->ai_family != AF_INET && address->ai_next) address = address->ai_next;
    const kerf_status status =
        bind_to(server, address)
            ? KERF_OK
            : kerf_fail(err, KERF_E_NETWORK, "cannot listen on %s, port %s: %s", config->host, port, strerror(errno));
    freeaddrinfo(addresses);
    return status;
}

srv_server *srv_new(const srv_config *config) {
    srv_server *server = calloc(1, sizeof *server);
    if (!server) return NULL;
    server->config = *config;
    server->socket = -1;
    server->budget.half = config->memory_limit / 2;
    server->connections.limit = config->max_connections;
    pthread_mutex_init(&server->connections.lock, NULL);
    srv_models_init(&server->models);
    srv_gate_init(&server->gate);
    sem_init(&server->interrupts, 0, 0);
    return server;
}

kerf_status srv_open(srv_server **out, const srv_config *config, kerf_error *err) {
    srv_server *server = srv_new(config);
    *out = NULL;
    if (!server) return kerf_fail_memory(err);
    kerf_status status = load_library(&server->mhd, err);
    if (status == KERF_OK) status = take_address(server, err);
    if (status == KERF_OK)
        *out = server;
    else
        srv_free(server);
    return status;
}

const char *srv_url(const srv_server *server) { return server->url; }
bool srv_is_loopback(const srv_server *server) { return server->is_loopback; }

static kerf_status start_listening(srv_server *server, kerf_error *err) {
    if (listen(server->socket, SOMAXCONN) == 0)
        server->daemon = server->mhd.start_daemon(
            MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, srv_on_request,
            server, MHD_OPTION_LISTEN_SOCKET, server->socket, MHD_OPTION_CONNECTION_LIMIT,
            server->config.max_connections + SPARE_ROOM, MHD_OPTION_NOTIFY_CONNECTION, srv_on_connection, server,
            MHD_OPTION_CONNECTION_TIMEOUT, server->config.idle_seconds, MHD_OPTION_NOTIFY_COMPLETED, srv_on_completed,
            server, MHD_OPTION_END);
    return server->daemon ? KERF_OK
                          : kerf_fail(err, KERF_E_NETWORK, "cannot serve %s: %s", server->url, strerror(errno));
}

kerf_status srv_start(srv_server *server, const kerf_model *model, kerf_engine *engine, kerf_error *err) {
    if (server->config.update_folder) KERF_TRY(kerf_model_need_task(model, KERF_TASK_GENERATE, err));
    if (srv_has_adapter(engine, server->config.name))
        return kerf_fail(err, KERF_E_ARGUMENT, "the model and an adapter are both named '%s'", server->config.name);
    KERF_TRY(srv_models_fix(&server->models, server->config.name, model, engine, err));
    return start_listening(server, err);
}

kerf_status srv_start_catalog(srv_server *server, const srv_catalog *catalog, kerf_error *err) {
    KERF_TRY(srv_models_start(&server->models, catalog, err));
    return start_listening(server, err);
}

void srv_interrupt(srv_server *server) { sem_post(&server->interrupts); }

static void await_requests(srv_server *server, uint32_t seconds) {
    const uint64_t deadline = kerf_now_ns() + seconds * UINT64_C(1000000000);
    while (server->open_requests > 0 && kerf_now_ns() < deadline && sem_trywait(&server->interrupts) != 0)
        usleep(DRAIN_TICK_US);
}

kerf_status srv_wait(srv_server *server, kerf_error *err) {
    while (sem_wait(&server->interrupts) != 0) continue;
    server->draining = true;
    server->mhd.quiesce_daemon(server->daemon);
    shutdown(server->socket, SHUT_RDWR);
    await_requests(server, server->config.drain_seconds);
    server->aborting = true;
    await_requests(server, ABORT_SECONDS);
    server->mhd.stop_daemon(server->daemon);
    if (!server->faulted) return KERF_OK;
    *err = server->fault;
    return err->status;
}

void srv_free(srv_server *server) {
    if (!server) return;
    if (server->socket >= 0) close(server->socket);
    srv_models_free(&server->models);
    srv_gate_free(&server->gate);
    sem_destroy(&server->interrupts);
    pthread_mutex_destroy(&server->connections.lock);
    free(server);
}
