/* Making a thread wait, where systems differ in how. */
#ifndef KERF_BASE_OS_WAIT_H
#define KERF_BASE_OS_WAIT_H

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>

#include "base/os/clock.h"

/* Like pthread_cond_wait, but returns at the latest when kerf_now_ns reaches the deadline. */
static inline void kerf_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns) {
    const struct timespec deadline = {(time_t)(deadline_ns / 1000000000), (long)(deadline_ns % 1000000000)};
    pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &deadline);
}

/* A semaphore that starts at 0. A signal handler may post it. */
typedef sem_t kerf_semaphore;

static inline void kerf_semaphore_init(kerf_semaphore *semaphore) { sem_init(semaphore, 0, 0); }
static inline void kerf_semaphore_destroy(kerf_semaphore *semaphore) { sem_destroy(semaphore); }
static inline void kerf_semaphore_post(kerf_semaphore *semaphore) { sem_post(semaphore); }
static inline bool kerf_semaphore_try_wait(kerf_semaphore *semaphore) { return sem_trywait(semaphore) == 0; }
static inline void kerf_semaphore_wait(kerf_semaphore *semaphore) {
    while (sem_wait(semaphore) != 0) continue;
}

#endif
