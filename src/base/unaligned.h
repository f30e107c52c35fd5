/* Reading numbers that a file has at any address. */
#ifndef KERF_BASE_UNALIGNED_H
#define KERF_BASE_UNALIGNED_H

#include <stdint.h>
#include <string.h>

static inline uint32_t kerf_word_at(const void *words, size_t index) {
    uint32_t word = 0;
    memcpy(&word, (const char *)words + index * sizeof word, sizeof word);
    return word;
}

#endif
