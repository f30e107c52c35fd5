/* An HTTP server for one engine, with a thread for each connection. */
#ifndef KERF_SERVER_SERVER_H
#define KERF_SERVER_SERVER_H

#include "kerf/kerf.h"

typedef struct srv_server srv_server;

/* All that it points to must outlive the server. */
typedef struct {
    const char *host;
    uint16_t port;              /* 0 for any free one */
    const char *name;           /* of the model, in replies */
    const char *api_key;        /* NULL for none */
    const char *const *origins; /* allowed besides the server's own; it ends with NULL */
    const char *const *hosts;   /* likewise */
    int64_t template_time;      /* 0 for the present */
    uint32_t max_connections, idle_seconds, drain_seconds;
    uint32_t max_choices; /* of one request: what the engine's queue holds */
    size_t body_limit;
    kerf_log_fn log; /* gets a line for each request, on its connection's thread; may be NULL */
} srv_config;

/* Takes the address, so that a clash shows before a model loads. */
kerf_status srv_open(srv_server **out, const srv_config *config, kerf_error *err);

/* Such as "http://127.0.0.1:8080". */
const char *srv_url(const srv_server *server);
bool srv_is_loopback(const srv_server *server);

kerf_status srv_start(srv_server *server, const kerf_model *model, kerf_engine *engine, kerf_error *err);

/* The first call lets open requests finish, and the second ends them. It is async-signal-safe. */
void srv_interrupt(srv_server *server);

/* Returns once the server was interrupted or its device failed, and every connection has closed. */
kerf_status srv_wait(srv_server *server, kerf_error *err);

void srv_free(srv_server *server);

#endif
