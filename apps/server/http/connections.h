/* Counting connections. Those past the limit are spare: they are kept just long enough to answer a health check or to
   say that the server is full, and the newest pushes out the oldest. */
#ifndef KERF_SERVER_HTTP_CONNECTIONS_H
#define KERF_SERVER_HTTP_CONNECTIONS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { SRV_SPARE_CONNECTIONS = 32 };

typedef struct {
    pthread_mutex_t lock;
    uint32_t limit, open;             /* `open` counts spare connections too */
    int spare[SRV_SPARE_CONNECTIONS]; /* sockets, the oldest first */
    uint32_t spare_count;
} srv_connections;

void srv_connection_open(srv_connections *all, int socket);
void srv_connection_close(srv_connections *all, int socket);

/* A spare connection stops being one if there is room by now. */
bool srv_connection_is_spare(srv_connections *all, int socket);

#endif
