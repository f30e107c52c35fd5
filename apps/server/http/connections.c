#include "server/http/connections.h"

#include <sys/socket.h>

static uint32_t find_spare(const srv_connections *all, int socket) {
    uint32_t at = 0;
    while (at < all->spare_count && all->spare[at] != socket) at++;
    return at;
}

static void remove_spare(srv_connections *all, uint32_t at) {
    if (at == all->spare_count) return;
    for (all->spare_count--; at < all->spare_count; at++) all->spare[at] = all->spare[at + 1];
}

static bool has_room(const srv_connections *all) { return all->open - all->spare_count < all->limit; }

void srv_connection_open(srv_connections *all, int socket) {
    pthread_mutex_lock(&all->lock);
    if (!has_room(all)) {
        if (all->spare_count == SRV_SPARE_CONNECTIONS) {
            shutdown(all->spare[0], SHUT_RDWR);
            remove_spare(all, 0);
        }
        all->spare[all->spare_count++] = socket;
    }
    all->open++;
    pthread_mutex_unlock(&all->lock);
}

void srv_connection_close(srv_connections *all, int socket) {
    pthread_mutex_lock(&all->lock);
    remove_spare(all, find_spare(all, socket));
    all->open--;
    pthread_mutex_unlock(&all->lock);
}

bool srv_connection_is_spare(srv_connections *all, int socket) {
    pthread_mutex_lock(&all->lock);
    if (has_room(all)) remove_spare(all, find_spare(all, socket));
    const bool is_spare = find_spare(all, socket) < all->spare_count;
    pthread_mutex_unlock(&all->lock);
    return is_spare;
}
