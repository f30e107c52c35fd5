/* The device context: what executors share, so that together they take no more of a machine than one would. It holds
   the CPU's threads, and a record of the memory that each has reserved. Executors of one context may run at once, and
   are prepared one at a time. */
#ifndef KERF_EXECUTOR_DEVICE_CONTEXT_H
#define KERF_EXECUTOR_DEVICE_CONTEXT_H

#include "device/device.h"
#include "kerf/engine.h"

typedef struct kerf_device_context kerf_device_context;

/* Memory that `owner` has, or will have, on a device. The owner keeps the record. */
typedef struct kerf_reservation {
    struct kerf_reservation *next;
    const void *owner;
    const kerf_device *device;
    uint64_t bytes;
} kerf_reservation;

/* Adds a holder to `context`, or makes a new one if that is NULL. Returns NULL if memory runs out. */
kerf_device_context *kerf_device_context_hold(kerf_device_context *context);

/* Drops the owner's reservations, before their devices close. */
void kerf_device_context_unreserve(kerf_device_context *context, const void *owner);

/* Removes a holder, after its devices have closed. Accepts NULL. */
void kerf_device_context_release(kerf_device_context *context);

/* `reservation` must not be among the context's yet. */
void kerf_device_context_reserve(kerf_device_context *context, kerf_reservation *reservation);

/* The bytes reserved in the memory that `device` uses. */
uint64_t kerf_device_context_reserved(kerf_device_context *context, const kerf_device *device);

/* The options that open a device in the context. */
kerf_device_options kerf_device_context_options(kerf_device_context *context, const kerf_engine_options *options,
                                                const kerf_observer *observer);

#endif
