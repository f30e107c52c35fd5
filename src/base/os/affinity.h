/* The logical CPUs on which a thread may run. */
#ifndef KERF_BASE_OS_AFFINITY_H
#define KERF_BASE_OS_AFFINITY_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { KERF_AFFINITY_WORDS = 16 };

/* Bit i % 64 of word i / 64 is CPU i. It holds no pointer, so it can be sent to another process. */
typedef struct {
    uint64_t words[KERF_AFFINITY_WORDS];
} kerf_affinity;

/* The calling thread's. It has every CPU if the machine has more than it can list. */
kerf_affinity kerf_affinity_own(void);
bool kerf_affinity_of_parent(kerf_affinity *out);

/* Binds a thread, and the threads that it starts afterwards. */
bool kerf_affinity_bind(pthread_t thread, const kerf_affinity *cpus);

/* Puts the CPUs of `more` into `cpus`. */
void kerf_affinity_add(kerf_affinity *cpus, const kerf_affinity *more);
bool kerf_affinity_overlaps(const kerf_affinity *a, const kerf_affinity *b);
uint32_t kerf_affinity_count(const kerf_affinity *cpus);

#endif
