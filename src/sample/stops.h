/* Stop strings, compiled for matching a byte at a time. Requests that give equal ones share them, so that many choices
   of one prompt take the memory of one. */
#ifndef KERF_SAMPLE_STOPS_H
#define KERF_SAMPLE_STOPS_H

#include <pthread.h>

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    const char *text;
    size_t size;
    const uint16_t *borders; /* for each length of a match, the longest shorter match that ends where it does */
} kerf_stop;

typedef struct kerf_stops {
    kerf_stop *items;
    size_t count;
    kerf_arena arena;
    size_t holders;
    struct kerf_stops *next;
} kerf_stops;

/* All the lists that an engine's requests hold. */
typedef struct {
    pthread_mutex_t lock;
    kerf_stops *first;
} kerf_stop_table;

kerf_status kerf_stops_check(const char *const *texts, size_t count, kerf_error *err);

/* Finds or compiles a list, and takes a reference. `*out` is NULL if `count` is 0. An empty string never matches. */
kerf_status kerf_stops_hold(kerf_stops **out, kerf_stop_table *table, const char *const *texts, size_t count,
                            kerf_error *err);
void kerf_stops_release(kerf_stop_table *table, kerf_stops *stops);

/* The length of the match after one more byte, as Knuth, Morris and Pratt find it. */
static inline uint16_t kerf_stop_advance(const kerf_stop *stop, uint16_t matched, char byte) {
    while (matched > 0 && stop->text[matched] != byte) matched = stop->borders[matched];
    return stop->text[matched] == byte ? matched + 1 : 0;
}

#endif
