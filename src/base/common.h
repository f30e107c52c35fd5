/* Small arithmetic helpers. */
#ifndef KERF_BASE_COMMON_H
#define KERF_BASE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KERF_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KERF_MIN(a, b) ((a) < (b) ? (a) : (b))
#define KERF_MAX(a, b) ((a) > (b) ? (a) : (b))
#define KERF_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

static inline size_t kerf_div_up(size_t n, size_t unit) { return (n + unit - 1) / unit; }
static inline size_t kerf_round_up(size_t n, size_t unit) { return kerf_div_up(n, unit) * unit; }

static inline bool kerf_ids_have(const int32_t *ids, size_t count, int32_t id) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id) return true;
    return false;
}

/* The SplitMix64 finalizer: a bijection whose outputs for consecutive inputs look independent. */
static inline uint64_t kerf_mix64(uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

#endif
