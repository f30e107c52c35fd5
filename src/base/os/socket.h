#ifndef KERF_BASE_OS_SOCKET_H
#define KERF_BASE_OS_SOCKET_H

#include <poll.h>
#include <stdbool.h>
#include <sys/socket.h>

/* A stream socket that does not block and is closed on exec, or -1. */
static inline int kerf_socket_open(int family) { return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

/* Whether the peer has closed the connection, or only its sending half. It neither reads nor waits. */
static inline bool kerf_socket_peer_closed(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) > 0;
}

#endif
