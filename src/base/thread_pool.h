/* The thread pool. A job is a list of phases; each phase's items run in any order, on any threads, after all the items
   of the phase before. Progress is counted in items, so a thread that the system has paused holds up only its own. */
#ifndef KERF_BASE_THREAD_POOL_H
#define KERF_BASE_THREAD_POOL_H

#include <pthread.h>

#include "base/error.h"
#include "base/os/affinity.h"

enum { KERF_THREAD_LIMIT = 1024 };

typedef struct kerf_thread_pool kerf_thread_pool;

/* Memory to prefetch: `streams` runs of `bytes`, each `stride` after the last. */
typedef struct {
    const uint8_t *data;
    size_t bytes, streams, stride;
} kerf_upcoming;

typedef struct {
    void (*run)(const void *argument, uint32_t item, uint32_t thread);
    const void *argument;
    uint32_t items; /* at least 1 */
    /* Optional: memory that a thread starting at this item will read, which it prefetches while it has to wait. */
    kerf_upcoming (*upcoming)(const void *argument, uint32_t item);
} kerf_phase;

/* `threads` counts the caller, which is thread 0. If they are `crowded` onto fewer CPUs, waiting ones hardly spin. */
kerf_status kerf_thread_pool_open(kerf_thread_pool **out, uint32_t threads, bool crowded, kerf_error *err);
void kerf_thread_pool_close(kerf_thread_pool *pool);

/* Pools that several users share, one for each number of threads. It starts zeroed, with its lock initialized. */
typedef struct {
    pthread_mutex_t lock;
    kerf_thread_pool *first;
} kerf_thread_pools;

/* Like opening, but gives the set's pool of that size if it has one; `pools` may be NULL. Each holder closes the pool,
   and the last one ends its threads. */
kerf_status kerf_thread_pool_hold(kerf_thread_pool **out, kerf_thread_pools *pools, uint32_t threads, bool crowded,
                                  kerf_error *err);

/* Keeps a worker on these CPUs, if the system lets it. Thread 0 is the caller's, and cannot be bound. */
void kerf_thread_pool_bind(kerf_thread_pool *pool, uint32_t thread, const kerf_affinity *cpus);

/* Runs a job in kerf's float mode. If `end_ns` is not NULL, it gets the clock at the end of each phase. Jobs from
   several threads take turns. */
void kerf_thread_pool_run(kerf_thread_pool *pool, const kerf_phase *phases, uint32_t count, uint64_t *end_ns);

#endif
