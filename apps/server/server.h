/* An HTTP server for one model or several, with a thread for each connection. */
#ifndef KERF_SERVER_SERVER_H
#define KERF_SERVER_SERVER_H

#include "kerf/kerf.h"

typedef struct srv_server srv_server;

/* All that it points to must outlive the server. */
typedef struct {
    const char *host;
    uint16_t port;               /* 0 for any free one */
    const char *name;            /* of srv_start's model, in replies */
    const char *const *api_keys; /* a list that ends with NULL; if it is empty, any client is served */
    const char *const *origins;  /* such a list, of those allowed besides the server's own */
    const char *const *hosts;    /* the same for the Host header */
    int64_t template_time;       /* the Unix time that chat templates see; 0 for the present */
    uint32_t max_connections, idle_seconds, drain_seconds;
    uint32_t keep_alive_ms;          /* the longest that a stream stays silent */
    size_t body_limit, memory_limit; /* of one body; and of all requests together */
    bool shares_prefixes;            /* among clients with different keys or users */
    const char
        *update_folder; /* if not NULL, clients may load weights and adapters from below it into srv_start's engine */
    kerf_log_fn log;    /* gets a line for each request, on its connection's thread; may be NULL */
} srv_config;

/* Models that are loaded as requests name them. */
typedef struct {
    /* Lists that end with NULL. A path is absolute, so that it is never taken for a hub name. With no names, the models
       are those that the hub's cache holds at the time. */
    const char *const *names, *const *paths;
    kerf_model_options model;
    kerf_engine_options engine; /* its log also hears of loading and unloading */
    uint64_t host_memory_bytes; /* for all models together; 0 for the machine's */
    uint32_t most_loaded;       /* 0 for as many as fit */
    uint64_t idle_ns;           /* after which a model is unloaded; UINT64_MAX for never */
} srv_catalog;

/* Binds the address, so that a port in use shows before a model loads. */
kerf_status srv_open(srv_server **out, const srv_config *config, kerf_error *err);

/* Such as "http://127.0.0.1:8080". */
const char *srv_url(const srv_server *server);
bool srv_is_loopback(const srv_server *server);

/* Serves one model, which the caller frees after the server; or a catalog's, whose pointers must outlive it. */
kerf_status srv_start(srv_server *server, const kerf_model *model, kerf_engine *engine, kerf_error *err);
kerf_status srv_start_catalog(srv_server *server, const srv_catalog *catalog, kerf_error *err);

/* The first call lets open requests finish, and the second ends them. It is async-signal-safe. */
void srv_interrupt(srv_server *server);

/* Returns once the server was interrupted or srv_start's device failed, and every connection has closed. */
kerf_status srv_wait(srv_server *server, kerf_error *err);

void srv_free(srv_server *server);

#endif
