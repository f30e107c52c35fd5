/* A lock that is given in the order in which it was asked for. With a plain one, a caller that has job after job would
   keep it. */
#ifndef KERF_BASE_TURNS_H
#define KERF_BASE_TURNS_H

#include <pthread.h>
#include <stdint.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    uint64_t tickets, served;
} kerf_turns;

static inline void kerf_turns_init(kerf_turns *turns) {
    pthread_mutex_init(&turns->lock, NULL);
    pthread_cond_init(&turns->ended, NULL);
    turns->tickets = turns->served = 0;
}

static inline void kerf_turns_destroy(kerf_turns *turns) {
    pthread_cond_destroy(&turns->ended);
    pthread_mutex_destroy(&turns->lock);
}

static inline void kerf_turns_await(kerf_turns *turns) {
    pthread_mutex_lock(&turns->lock);
    const uint64_t ticket = turns->tickets++;
    while (turns->served != ticket) pthread_cond_wait(&turns->ended, &turns->lock);
    pthread_mutex_unlock(&turns->lock);
}

static inline void kerf_turns_pass(kerf_turns *turns) {
    pthread_mutex_lock(&turns->lock);
    turns->served++;
    pthread_cond_broadcast(&turns->ended);
    pthread_mutex_unlock(&turns->lock);
}

#endif
