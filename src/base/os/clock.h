/* The monotonic clock. */
#ifndef KERF_BASE_OS_CLOCK_H
#define KERF_BASE_OS_CLOCK_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

static inline uint64_t kerf_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* Like pthread_cond_wait, but returns at the latest when kerf_now_ns reaches the deadline. */
static inline void kerf_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns) {
    const struct timespec deadline = {(time_t)(deadline_ns / 1000000000), (long)(deadline_ns % 1000000000)};
    pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &deadline);
}

#endif
