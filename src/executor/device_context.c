#include "executor/device_context.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct kerf_device_context {
    atomic_uint holders;
    pthread_mutex_t lock; /* guards `reservations` */
    kerf_reservation *reservations;
    kerf_thread_pools thread_pools;
};

kerf_device_context *kerf_device_context_hold(kerf_device_context *context) {
    if (!context) {
        context = calloc(1, sizeof *context);
        if (!context) return NULL;
        pthread_mutex_init(&context->lock, NULL);
        pthread_mutex_init(&context->thread_pools.lock, NULL);
    }
    context->holders++;
    return context;
}

void kerf_device_context_release(kerf_device_context *context) {
    if (!context || --context->holders > 0) return;
    pthread_mutex_destroy(&context->lock);
    pthread_mutex_destroy(&context->thread_pools.lock);
    free(context);
}

void kerf_device_context_reserve(kerf_device_context *context, kerf_reservation *reservation) {
    pthread_mutex_lock(&context->lock);
    reservation->next = context->reservations;
    context->reservations = reservation;
    pthread_mutex_unlock(&context->lock);
}

void kerf_device_context_unreserve(kerf_device_context *context, const void *owner) {
    pthread_mutex_lock(&context->lock);
    for (kerf_reservation **link = &context->reservations; *link;) {
        if ((*link)->owner == owner)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
    pthread_mutex_unlock(&context->lock);
}

static bool share_memory(const kerf_device *a, const kerf_device *b) {
    return (a->uses_host_memory && b->uses_host_memory) || kerf_identity_equal(&a->identity, &b->identity);
}

uint64_t kerf_device_context_reserved(kerf_device_context *context, const kerf_device *device) {
    uint64_t bytes = 0;
    pthread_mutex_lock(&context->lock);
    for (const kerf_reservation *r = context->reservations; r; r = r->next)
        if (share_memory(r->device, device)) bytes += r->bytes;
    pthread_mutex_unlock(&context->lock);
    return bytes;
}

kerf_device_options kerf_device_context_options(kerf_device_context *context, const kerf_engine_options *options,
                                                const kerf_observer *observer) {
    return (kerf_device_options){
        options->device,           options->isa,          options->threads, observer, options->bundle_path,
        options->gpu_memory_bytes, &context->thread_pools};
}
