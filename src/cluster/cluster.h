/* A job's ranks, and what they say to each other outside steps. */
#ifndef KERF_CLUSTER_CLUSTER_H
#define KERF_CLUSTER_CLUSTER_H

#include "cluster/transport.h"
#include "kerf/cluster.h"

/* Raise it with any change to a message. */
enum { KERF_RANKS_PROTOCOL = 3 };

/* Commands and their answers have a channel, and each transfer has one of those that follow. */
enum { KERF_CHANNEL_COMMANDS, KERF_CHANNEL_TRANSFERS };

/* The first word of each message from rank 0. */
typedef enum {
    KERF_COMMAND_OPEN, /* answered with a kerf_rank_info */
    KERF_COMMAND_PLAN, /* answered once the rank can run steps */
    KERF_COMMAND_STEP,
    KERF_COMMAND_CLOSE, /* answered, so that no earlier answer is left behind */
    KERF_COMMAND_LEAVE,
} kerf_command;

struct kerf_cluster {
    kerf_transport *transport;
    uint32_t host_rank; /* among the ranks on this host */
    uint32_t threads;   /* this rank's part of the cores, if it shares them with others; or 0 */
    bool has_engine;
    bool has_failed; /* the ranks may be out of step, so nothing more passes between them */
};

/* For an engine with no ranks: warns if a launcher that kerf cannot join started this process as one of several. */
void kerf_cluster_warn_if_alone(const kerf_observer *observer);

/* With the other ranks, sets `host_rank` and `threads`. */
kerf_status kerf_cluster_share_host(kerf_cluster *cluster, kerf_error *err);

/* Every rank gives `size` bytes, at its place in `all`, and gets those of the others. */
kerf_status kerf_cluster_all_gather(kerf_cluster *cluster, void *all, size_t size, kerf_error *err);

/* From rank 0 to all others. */
kerf_status kerf_cluster_broadcast(kerf_cluster *cluster, kerf_message command, kerf_error *err);

#endif
