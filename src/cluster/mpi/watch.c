/* What goes on beside a rank's work: messages move, and pulses show that the other ranks live. A pulse is empty, and a
   rank's last one, as it leaves, is not. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/os/clock.h"
#include "cluster/mpi/world.h"

enum {
    TICK_NS = 100000000,
    PARCEL_TICK_NS = 1000000, /* MPI moves a long message only while it is being called */
    JOIN_SECONDS = 60,
};

void kerf_world_lose(kerf_world *world, const char *format, ...) {
    if (kerf_world_is_lost(world)) return;
    va_list values;
    va_start(values, format);
    vsnprintf(world->loss.message, sizeof world->loss.message, format, values);
    va_end(values);
    world->loss.status = KERF_E_DEVICE;
    pthread_cond_signal(&world->wake);
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows only MPI_Wait, and requests here end in MPI_Test. */
bool kerf_world_check(kerf_world *world, int result) {
    if (result == MPI_SUCCESS) return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(result, text, &(int){0});
    kerf_world_lose(world, "MPI failed on rank %u: %s", world->transport.rank, text);
    return false;
}

void kerf_world_post(kerf_world *world, uint32_t peer, uint32_t tag, kerf_message message) {
    if (kerf_world_is_lost(world)) return;
    void *copy = malloc(message.size + 1);
    if (!copy || !KERF_RESERVE(world->parcels, world->parcel_capacity, world->parcel_count + 1)) {
        free(copy);
        kerf_world_lose(world, "rank %u is out of memory", world->transport.rank);
        return;
    }
    kerf_parcel *parcel = &world->parcels[world->parcel_count++];
    *parcel = (kerf_parcel){MPI_REQUEST_NULL, peer, tag, memcpy(copy, message.data, message.size)};
    kerf_world_check(world,
                     MPI_Isend(copy, (int)message.size, MPI_BYTE, (int)peer, (int)tag, world->comm, &parcel->request));
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void move_parcels(kerf_world *world) {
    for (size_t i = world->parcel_count; i-- > 0 && !kerf_world_is_lost(world);) {
        int is_done = 0;
        if (!kerf_world_check(world, MPI_Test(&world->parcels[i].request, &is_done, MPI_STATUS_IGNORE)) || !is_done)
            continue;
        free(world->parcels[i].data);
        world->parcels[i] = world->parcels[--world->parcel_count];
    }
}

/* A probe that finds nothing is what reads the network, so one miss does not mean that nothing has come. */
void kerf_world_take_pulses(kerf_world *world) {
    for (uint32_t misses = 0; misses < 2 && !kerf_world_is_lost(world);) {
        int found = 0, size = 0;
        MPI_Message message;
        MPI_Status status;
        if (!kerf_world_check(world,
                              MPI_Improbe(MPI_ANY_SOURCE, KERF_TAG_PULSE, world->comm, &found, &message, &status)))
            return;
        misses += !found;
        if (!found || !kerf_world_check(world, MPI_Mrecv(&(char){0}, 1, MPI_BYTE, &message, &status))) continue;
        MPI_Get_count(&status, MPI_BYTE, &size);
        world->peers[status.MPI_SOURCE].silent_ns = 0;
        world->peers[status.MPI_SOURCE].has_left |= size > 0;
    }
}

static void trade_pulses(kerf_world *world, uint64_t passed_ns) {
    const kerf_transport *t = &world->transport;
    for (uint32_t rank = 0; rank < t->size; rank++) world->peers[rank].silent_ns += passed_ns;
    kerf_world_take_pulses(world);
    for (uint32_t rank = 0; rank < t->size; rank++) {
        const kerf_peer *peer = &world->peers[rank];
        if (!kerf_world_watches(world, rank)) continue;
        if (!peer->has_left && peer->silent_ns > world->options.timeout_ms * UINT64_C(1000000))
            kerf_world_lose(world, "rank %u on %s has been silent for %g s: it has stalled, or its host is cut off",
                            rank, t->hosts[rank], world->options.timeout_ms / 1e3);
        if (!peer->has_left || !world->is_leaving) kerf_world_post(world, rank, KERF_TAG_PULSE, (kerf_message){"", 0});
    }
}

void kerf_world_tend(kerf_world *world) {
    move_parcels(world);
    const uint64_t now = kerf_now_ns();
    if (now - world->ticked_ns < TICK_NS) return;
    /* A job that was suspended as a whole has lost no rank. */
    const uint64_t passed_ns = KERF_MIN(now - world->ticked_ns, 3 * TICK_NS);
    world->ticked_ns = now;
    world->awake_ns += passed_ns;
    const uint64_t join_ms = KERF_MAX(world->options.timeout_ms, JOIN_SECONDS * 1000);
    if (world->has_joined) {
        trade_pulses(world, passed_ns);
        move_parcels(world);
    } else if (world->awake_ns / 1000000 > join_ms) {
        kerf_world_lose(world, "the ranks have not all started after %g s", (double)join_ms / 1e3);
    }
}

void *kerf_world_watch(void *argument) {
    kerf_world *world = argument;
    pthread_mutex_lock(&world->lock);
    while (!world->is_closed && !kerf_world_is_lost(world)) {
        const uint64_t until = kerf_now_ns() + (world->parcel_count ? PARCEL_TICK_NS : TICK_NS);
        kerf_cond_wait_until(&world->wake, &world->lock, until);
        if (!world->is_closed) kerf_world_tend(world);
    }
    const bool reports = kerf_world_is_lost(world) && world->options.on_loss;
    pthread_mutex_unlock(&world->lock);
    if (reports) world->options.on_loss(world->options.user, world->loss.message);
    return NULL;
}
