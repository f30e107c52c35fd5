/* What the threads of one server share. */
#ifndef KERF_SERVER_STATE_H
#define KERF_SERVER_STATE_H

#include <microhttpd.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/os/clock.h"
#include "server/budget.h"
#include "server/gate.h"
#include "server/http/connections.h"
#include "server/metrics.h"
#include "server/models/models.h"
#include "server/server.h"

/* libmicrohttpd brings GnuTLS, which would slow the start of every other command, so it is loaded on demand. */
#define SRV_MHD_FUNCTIONS(X)         \
    X(start_daemon)                  \
    X(quiesce_daemon)                \
    X(stop_daemon)                   \
    X(lookup_connection_value)       \
    X(get_connection_info)           \
    X(set_connection_option)         \
    X(create_response_from_buffer)   \
    X(create_response_from_callback) \
    X(add_response_header)           \
    X(queue_response)                \
    X(destroy_response)

typedef struct {
#define SRV_DECLARE(name) __typeof__(MHD_##name) *(name);
    SRV_MHD_FUNCTIONS(SRV_DECLARE)
#undef SRV_DECLARE
} srv_mhd;

struct srv_server {
    srv_config config;
    srv_models models;
    srv_mhd mhd;
    struct MHD_Daemon *daemon;
    int socket;
    bool is_loopback;
    char url[96];
    srv_metrics metrics;
    srv_budget budget;
    srv_connections connections;

    srv_gate gate;
    atomic_bool has_unloaded_adapter;
    /* These belong to the change whose turn it is. */
    bool is_paused;
    uint32_t released; /* KERF_PAUSE_RELEASE_ flags */
    char weight_version[256];

    sem_t interrupts; /* posted by a signal handler */
    atomic_uint open_requests;
    atomic_bool draining, aborting, faulted;
    kerf_error fault; /* written by the thread that set `faulted`, and read once all have ended */
};

/* A server with no socket and no models yet; NULL for lack of memory. */
srv_server *srv_new(const srv_config *config);

#endif
