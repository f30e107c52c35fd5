#include "connections.h"

#include <sys/socket.h>

static void remove_spare(srv_connections *all, int socket) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < all->spare_count; i++)
        if (all->spare[i] != socket) all->spare[kept++] = all->spare[i];
    all->spare_count = kept;
}

void srv_connection_promote(srv_connections *all, int socket, bool *is_counted) {
    pthread_mutex_lock(&all->lock);
    if (!*is_counted && all->counted < all->limit) {
        remove_spare(all, socket);
        all->counted++;
        *is_counted = true;
    }
    pthread_mutex_unlock(&all->lock);
}

void srv_connection_open(srv_connections *all, int socket, bool *is_counted) {
    srv_connection_promote(all, socket, is_counted);
    if (*is_counted) return;
    pthread_mutex_lock(&all->lock);
    if (all->spare_count == SRV_SPARE_CONNECTIONS) {
        shutdown(all->spare[0], SHUT_RDWR);
        remove_spare(all, all->spare[0]);
    }
    all->spare[all->spare_count++] = socket;
    pthread_mutex_unlock(&all->lock);
}

void srv_connection_close(srv_connections *all, int socket, bool is_counted) {
    pthread_mutex_lock(&all->lock);
    all->counted -= is_counted;
    remove_spare(all, socket);
    pthread_mutex_unlock(&all->lock);
}
