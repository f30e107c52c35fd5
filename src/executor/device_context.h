/* The device context: what executors share, so that together they take no more of a machine than one would. It holds
   the CPU's threads, and a record of the memory that each has reserved. Executors of one context may run at once, and
   are prepared one at a time.

   A context that the public API made has a member context for each engine. An engine's executors, such as its model's
   and its draft model's, size themselves by what their own context has reserved. What other members hold decides only
   whether they may load. */
#ifndef KERF_EXECUTOR_DEVICE_CONTEXT_H
#define KERF_EXECUTOR_DEVICE_CONTEXT_H

#include "device/device.h"
#include "kerf/engine.h"

/* Memory that `owner` has, or will have, on a device. The owner keeps the record. */
typedef struct kerf_reservation {
    struct kerf_reservation *next;
    const void *owner;
    const kerf_device *device;
    uint64_t bytes;
} kerf_reservation;

/* Adds a holder to `context`, or makes a new one if that is NULL. Returns NULL if memory runs out. */
kerf_device_context *kerf_device_context_hold(kerf_device_context *context);

/* Makes a member of `parent`, with no holder yet. Other members do not see the memory of one that `only_plans`. Returns
   NULL if memory runs out. */
kerf_device_context *kerf_device_context_join(kerf_device_context *parent, bool only_plans);

bool kerf_device_context_is_member(const kerf_device_context *context);

/* Drops the owner's reservations, before their devices close. */
void kerf_device_context_unreserve(kerf_device_context *context, const void *owner);

/* Removes a holder, after its devices have closed. Accepts NULL. */
void kerf_device_context_release(kerf_device_context *context);

/* `reservation` must not be among the context's yet. */
void kerf_device_context_reserve(kerf_device_context *context, kerf_reservation *reservation);

/* The bytes reserved in the memory that `device` uses. */
uint64_t kerf_device_context_reserved(kerf_device_context *context, const kerf_device *device);

/* The same for the parent's other members. */
uint64_t kerf_device_context_reserved_by_others(kerf_device_context *context, const kerf_device *device);

/* Makes a newly opened device's `memory_bytes` and `free_bytes` what they would be with nothing reserved. */
void kerf_device_context_adopt(kerf_device_context *context, kerf_device *device);

/* The options that open a device in the context. */
kerf_device_options kerf_device_options_in(kerf_device_context *context, const kerf_engine_options *options,
                                           const kerf_observer *observer);

#endif
