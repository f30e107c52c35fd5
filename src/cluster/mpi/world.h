/* The transport on MPI. No call of MPI that can block is made, but for the first and the last, so that a lost rank
   is always noticed. */
#ifndef KERF_CLUSTER_MPI_WORLD_H
#define KERF_CLUSTER_MPI_WORLD_H

#include <mpi.h>
#include <pthread.h>

#include "cluster/transport.h"

enum { KERF_TAG_PULSE, KERF_TAG_SWAP, KERF_TAG_CHANNELS };

/* A copy of a message on its way. */
typedef struct {
    MPI_Request request;
    uint32_t peer, tag;
    void *data;
} kerf_parcel;

typedef struct {
    uint64_t silent_ns;
    bool has_left;
} kerf_peer;

typedef struct {
    kerf_transport transport;
    kerf_transport_options options;
    pthread_t watcher;
    bool owns_mpi;         /* false if the host program started MPI itself */
    MPI_Request *requests; /* of an exchange: two a rank */
    void *inbox;
    size_t inbox_capacity;

    pthread_mutex_t lock; /* guards MPI and the rest */
    pthread_cond_t wake;  /* the watcher */
    MPI_Comm comm;
    bool has_joined, is_leaving, is_closed;
    kerf_error loss; /* final; MPI is not called after it, and so lets go of the callers' buffers */
    kerf_peer *peers;
    kerf_parcel *parcels;
    size_t parcel_count, parcel_capacity;
    uint64_t ticked_ns;
    uint64_t awake_ns; /* a clock that stands still while this process is stopped */
} kerf_world;

/* All of these need the lock, and leave any failure in `loss`. */

void kerf_world_lose(kerf_world *world, const char *format, ...) KERF_PRINTF(2, 3);

/* Whether MPI's result is a success. */
bool kerf_world_check(kerf_world *world, int result);

void kerf_world_post(kerf_world *world, uint32_t peer, uint32_t tag, kerf_message message);

void kerf_world_take_pulses(kerf_world *world);

/* Moves the parcels along and, when it is time, sends and takes pulses. */
void kerf_world_tend(kerf_world *world);

/* Rank 0 watches all others, and they watch it. */
static inline bool kerf_world_watches(const kerf_world *world, uint32_t peer) {
    return (world->transport.rank == 0) != (peer == 0);
}

static inline bool kerf_world_is_lost(const kerf_world *world) { return world->loss.status != KERF_OK; }

/* The watcher's thread. It tends the world while the rank computes or idles. */
void *kerf_world_watch(void *argument);

#endif
