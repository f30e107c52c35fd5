/* The transport's calls. Each starts its work in MPI, and then polls. */
#include "cluster/mpi/world.h"

#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/os/clock.h"

enum {
    PARCELS_IN_FLIGHT = 4, /* on one channel to one peer */
    /* A waiting rank spins, then offers its core to others, then sleeps for a share of the time that it has waited. */
    SPIN_NS = 20000,
    YIELD_NS = 2000000,
    SLEEP_SHARE = 32,
    LONGEST_SLEEP_NS = 4000000,
};

typedef struct {
    kerf_world *world;
    kerf_wait kind;
    uint64_t start_ns, awake_ns;
} waiter;

static waiter enter(kerf_transport *transport, kerf_wait kind) {
    kerf_world *world = (kerf_world *)transport;
    pthread_mutex_lock(&world->lock);
    return (waiter){world, kind, kerf_now_ns(), world->awake_ns};
}

static kerf_status leave(kerf_world *world, kerf_error *err) {
    const kerf_status status = world->loss.status;
    if (status != KERF_OK) kerf_error_set(err, status, "%s", world->loss.message);
    pthread_mutex_unlock(&world->lock);
    return status;
}

static void pause_for(const waiter *w, uint32_t peer) {
    kerf_world *world = w->world;
    const uint64_t waited = kerf_now_ns() - w->start_ns;
    if (waited < SPIN_NS) return;
    pthread_mutex_unlock(&world->lock);
    if (waited < YIELD_NS)
        sched_yield();
    else
        nanosleep(&(struct timespec){0, (long)KERF_MIN(waited / SLEEP_SHARE, LONGEST_SLEEP_NS)}, NULL);
    pthread_mutex_lock(&world->lock);
    kerf_world_tend(world);
    const uint64_t patience_ms = (uint64_t)world->options.timeout_ms * KERF_PATIENCE;
    if (w->kind == KERF_WAIT_BOUNDED && (world->awake_ns - w->awake_ns) / 1000000 > patience_ms)
        kerf_world_lose(world, "rank %u on %s has kept rank %u waiting for %g s", peer, world->transport.hosts[peer],
                        world->transport.rank, (double)patience_ms / 1e3);
}

static void complete(const waiter *w, MPI_Request *request, uint32_t peer) {
    for (int is_done = 0; !kerf_world_is_lost(w->world); pause_for(w, peer))
        if (!kerf_world_check(w->world, MPI_Test(request, &is_done, MPI_STATUS_IGNORE)) || is_done) return;
}

static bool can_move(kerf_world *world, size_t size) {
    if (size > INT_MAX) kerf_world_lose(world, "a message of %zu bytes is too long; a smaller chunk sends less", size);
    return !kerf_world_is_lost(world);
}

static size_t count_parcels(const kerf_world *world, uint32_t peer, uint32_t tag) {
    size_t count = 0;
    for (size_t i = 0; i < world->parcel_count; i++)
        count += world->parcels[i].peer == peer && world->parcels[i].tag == tag;
    return count;
}

static kerf_status send_message(kerf_transport *transport, uint32_t peer, uint32_t channel, kerf_message message,
                                kerf_error *err) {
    const waiter w = enter(transport, KERF_WAIT_BOUNDED);
    const uint32_t tag = KERF_TAG_CHANNELS + channel;
    while (can_move(w.world, message.size) && count_parcels(w.world, peer, tag) >= PARCELS_IN_FLIGHT)
        pause_for(&w, peer);
    kerf_world_post(w.world, peer, tag, message);
    kerf_world_tend(w.world);
    if (w.world->parcel_count > 0) pthread_cond_signal(&w.world->wake);
    return leave(w.world, err);
}

static void take(kerf_message *out, const waiter *w, MPI_Message *message, const MPI_Status *status) {
    kerf_world *world = w->world;
    int size = 0;
    MPI_Get_count(status, MPI_BYTE, &size);
    if (!kerf_reserve(&world->inbox, &world->inbox_capacity, (size_t)size + 1, 1)) {
        kerf_world_lose(world, "rank %u is out of memory", world->transport.rank);
        return;
    }
    *out = (kerf_message){world->inbox, (size_t)size};
    if (kerf_world_check(world, MPI_Imrecv(world->inbox, size, MPI_BYTE, message, world->requests)))
        complete(w, world->requests, (uint32_t)status->MPI_SOURCE);
}

static kerf_status receive_message(kerf_transport *transport, kerf_message *out, uint32_t peer, uint32_t channel,
                                   kerf_wait wait, kerf_error *err) {
    waiter w = enter(transport, wait);
    const int tag = KERF_TAG_CHANNELS + (int)channel;
    MPI_Message message;
    MPI_Status status;
    int found = 0;
    for (uint32_t tries = 1; !found && !kerf_world_is_lost(w.world); tries++) {
        kerf_world_check(w.world, MPI_Improbe((int)peer, tag, w.world->comm, &found, &message, &status));
        if (!found && tries % 2 == 0) pause_for(&w, peer); /* the first probe read the network, the second looks */
    }
    w = (waiter){w.world, KERF_WAIT_BOUNDED, kerf_now_ns(), w.world->awake_ns};
    if (!kerf_world_is_lost(w.world)) take(out, &w, &message, &status);
    return leave(w.world, err);
}

static kerf_status exchange(kerf_transport *transport, const kerf_exchange *swaps, kerf_error *err) {
    const waiter w = enter(transport, KERF_WAIT_BOUNDED);
    kerf_world *world = w.world;
    const uint32_t size = transport->size;
    /* A long message first asks for leave. Sends start before any receive, or the leave that this rank needs would
       queue behind the peer's data, and the link would work one way at a time. Each rank starts with its neighbour. */
    for (uint32_t i = 1; i < 2 * size; i++) {
        const int peer = (int)((transport->rank + i) % size);
        const kerf_exchange *swap = &swaps[peer];
        MPI_Request *request = &world->requests[i];
        *request = MPI_REQUEST_NULL;
        if (i < size && swap->out_size && can_move(world, swap->out_size))
            kerf_world_check(
                world, MPI_Isend(swap->out, (int)swap->out_size, MPI_BYTE, peer, KERF_TAG_SWAP, world->comm, request));
        if (i > size && swap->in_size && can_move(world, swap->in_size))
            kerf_world_check(
                world, MPI_Irecv(swap->in, (int)swap->in_size, MPI_BYTE, peer, KERF_TAG_SWAP, world->comm, request));
    }
    for (uint32_t i = 1; i < 2 * size; i++)
        if (i != size) complete(&w, &world->requests[i], (transport->rank + i) % size);
    return leave(world, err);
}

/* Tells the peers, and waits for their word: MPI's own last call would wait for a stalled rank without end. */
static void say_goodbye(const waiter *w) {
    kerf_world *world = w->world;
    world->is_leaving = true;
    for (uint32_t peer = 0; peer < world->transport.size; peer++)
        if (kerf_world_watches(world, peer)) kerf_world_post(world, peer, KERF_TAG_PULSE, (kerf_message){"", 1});
    for (uint32_t peer = 0; peer < world->transport.size; peer++)
        while (kerf_world_watches(world, peer) && !world->peers[peer].has_left && !kerf_world_is_lost(world)) {
            pause_for(w, peer);
            if (!kerf_world_is_lost(world)) kerf_world_take_pulses(world);
        }
    while (world->parcel_count > 0 && !kerf_world_is_lost(world)) pause_for(w, world->parcels[0].peer);
}

static void free_world(kerf_world *world) {
    for (size_t i = 0; i < world->parcel_count; i++) free(world->parcels[i].data);
    void *const arrays[] = {world->parcels, world->peers, world->requests, world->inbox, world->transport.hosts};
    for (size_t i = 0; i < KERF_COUNT(arrays); i++) free(arrays[i]);
    pthread_cond_destroy(&world->wake);
    pthread_mutex_destroy(&world->lock);
    free(world);
}

static kerf_status close_world(kerf_transport *transport, bool in_order, kerf_error *err) {
    const waiter w = enter(transport, KERF_WAIT_BOUNDED);
    kerf_world *world = w.world;
    if (in_order) say_goodbye(&w);
    world->is_closed = true;
    pthread_cond_signal(&world->wake);
    const kerf_status status = leave(world, err);
    pthread_join(world->watcher, NULL);
    if (in_order && status == KERF_OK) {
        MPI_Comm_free(&world->comm);
        if (world->owns_mpi) MPI_Finalize();
    }
    free_world(world);
    return status;
}

static const kerf_transport_ops ops = {send_message, receive_message, exchange, close_world};

static kerf_status start_mpi(kerf_world *world, kerf_error *err) {
    int has_started = 0, has_ended = 0, level = 0, rank = 0, size = 0;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    if (has_ended) return kerf_fail(err, KERF_E_ARGUMENT, "MPI has ended in this process, and cannot start again");
    world->owns_mpi = !has_started;
    const int result =
        has_started ? MPI_Query_thread(&level) : MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    if (result != MPI_SUCCESS) return kerf_fail(err, KERF_E_NETWORK, "MPI did not start");
    if (level < (has_started ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "MPI was started without support for calls from several threads");
    if (MPI_Comm_dup(MPI_COMM_WORLD, &world->comm) != MPI_SUCCESS)
        return kerf_fail(err, KERF_E_NETWORK, "the ranks cannot reach each other");
    MPI_Comm_set_errhandler(world->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(world->comm, &rank);
    MPI_Comm_size(world->comm, &size);
    world->transport = (kerf_transport){&ops, (uint32_t)rank, (uint32_t)size, calloc(size, KERF_HOST_NAME_BYTES)};
    world->peers = calloc(size, sizeof *world->peers);
    world->requests = calloc(2 * (size_t)size, sizeof(MPI_Request));
    return world->transport.hosts && world->peers && world->requests ? KERF_OK : kerf_fail_memory(err);
}

/* This also opens every connection, which MPI would do at its first message. */
static kerf_status join(kerf_world *world, kerf_error *err) {
    KERF_TRY(start_mpi(world, err));
    kerf_transport *t = &world->transport;
    kerf_exchange *swaps = calloc(t->size, sizeof *swaps);
    if (!swaps) return kerf_fail_memory(err);
    gethostname(t->hosts[t->rank], KERF_HOST_NAME_BYTES - 1);
    for (uint32_t rank = 0; rank < t->size; rank++)
        swaps[rank] = (kerf_exchange){t->hosts[t->rank], t->hosts[rank], KERF_HOST_NAME_BYTES, KERF_HOST_NAME_BYTES};
    const kerf_status status = exchange(t, swaps, err);
    free(swaps);
    pthread_mutex_lock(&world->lock);
    world->has_joined = status == KERF_OK;
    pthread_mutex_unlock(&world->lock);
    return status;
}

KERF_API kerf_transport_open_fn KERF_TRANSPORT_OPEN;

kerf_status KERF_TRANSPORT_OPEN(kerf_transport **out, const kerf_transport_options *options, kerf_error *err) {
    kerf_world *world = calloc(1, sizeof *world);
    if (!world) return kerf_fail_memory(err);
    world->options = *options;
    pthread_mutex_init(&world->lock, NULL);
    pthread_cond_init(&world->wake, NULL);

    /* The watcher inherits this mask, so that signals reach only the host program's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int cause = pthread_create(&world->watcher, NULL, kerf_world_watch, world);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause != 0) {
        free_world(world);
        return kerf_fail(err, KERF_E_MEMORY, "the system would not start a thread");
    }
    const kerf_status status = join(world, err);
    if (status == KERF_OK)
        *out = &world->transport;
    else
        close_world(&world->transport, false, NULL);
    return status;
}
