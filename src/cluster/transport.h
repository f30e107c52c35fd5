/* Messages between the ranks of a job. One thread at a time uses a transport. Rank 0 and each other rank watch each
   other meanwhile, and once one falls silent every call fails with KERF_E_DEVICE. */
#ifndef KERF_CLUSTER_TRANSPORT_H
#define KERF_CLUSTER_TRANSPORT_H

#include "base/error.h"

typedef struct kerf_transport kerf_transport;

enum { KERF_HOST_NAME_BYTES = 64, KERF_CHANNEL_LIMIT = 1 << 14 };

typedef struct {
    const void *data;
    size_t size;
} kerf_message;

/* What passes between this rank and one other. Both know both sizes, and either may be 0. */
typedef struct {
    const void *out;
    void *in;
    size_t out_size, in_size;
} kerf_exchange;

/* A rank that still answers its watcher may keep another waiting for this many time-outs, if the wait is bounded. */
enum { KERF_PATIENCE = 100 };

typedef enum { KERF_WAIT_BOUNDED, KERF_WAIT_UNBOUNDED } kerf_wait;

typedef struct {
    /* Copies the message, which then travels while the caller works. It waits only if the peer has several on this
       channel still to take. A channel keeps its order. */
    kerf_status (*send)(kerf_transport *transport, uint32_t peer, uint32_t channel, kerf_message message,
                        kerf_error *err);
    /* The message is aligned for any type, and valid until the next is received. A long wait uses no core. */
    kerf_status (*receive)(kerf_transport *transport, kerf_message *out, uint32_t peer, uint32_t channel,
                           kerf_wait wait, kerf_error *err);
    /* Every rank calls it at the same point, with a part for each rank. Its own is not read. */
    kerf_status (*exchange)(kerf_transport *transport, const kerf_exchange *parts, kerf_error *err);
    /* If `in_order`, waits for the others to close too. If not, the launcher ends the job when this process exits. */
    kerf_status (*close)(kerf_transport *transport, bool in_order, kerf_error *err);
} kerf_transport_ops;

struct kerf_transport {
    const kerf_transport_ops *ops;
    uint32_t rank, size;
    char (*hosts)[KERF_HOST_NAME_BYTES]; /* by rank */
};

typedef struct {
    uint32_t timeout_ms; /* of silence */
    /* If not NULL, it is called once, on the transport's own thread, when the job is lost. */
    void (*on_loss)(void *user, const char *message);
    void *user;
} kerf_transport_options;

/* A module's one symbol. Its name changes with this header. */
typedef kerf_status kerf_transport_open_fn(kerf_transport **out, const kerf_transport_options *options,
                                           kerf_error *err);
#define KERF_TRANSPORT_OPEN kerf_transport_open_1

#endif
