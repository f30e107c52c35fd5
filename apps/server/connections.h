/* Counting connections. Those past the limit are spare: they are kept just long enough to answer a health check or to
   say that the server is full, and the newest pushes out the oldest. */
#ifndef KERF_SERVER_CONNECTIONS_H
#define KERF_SERVER_CONNECTIONS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { SRV_SPARE_CONNECTIONS = 32 };

typedef struct {
    pthread_mutex_t lock;
    uint32_t limit, counted;
    int spare[SRV_SPARE_CONNECTIONS]; /* sockets, the oldest first */
    uint32_t spare_count;
} srv_connections;

/* Each takes the connection's socket, and `*is_counted`, which starts false and lasts as long as the connection. */
void srv_connection_open(srv_connections *all, int socket, bool *is_counted);
void srv_connection_close(srv_connections *all, int socket, bool is_counted);

/* Counts a spare connection, if there is room by now. */
void srv_connection_promote(srv_connections *all, int socket, bool *is_counted);

#endif
