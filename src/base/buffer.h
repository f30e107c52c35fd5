/* Growing text and growing arrays. */
#ifndef KERF_BASE_BUFFER_H
#define KERF_BASE_BUFFER_H

#include "base/common.h"

/* A zeroed kerf_buffer is empty. Once an append fails, `failed` stays set and later appends do nothing, so a writer
   checks once at its end. After any append that succeeds, a NUL follows the `size` bytes of `data`. */
typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} kerf_buffer;

void kerf_buffer_append(kerf_buffer *buffer, const void *bytes, size_t size);
void kerf_buffer_puts(kerf_buffer *buffer, const char *text);
void kerf_buffer_printf(kerf_buffer *buffer, const char *format, ...) KERF_PRINTF(2, 3);
void kerf_buffer_free(kerf_buffer *buffer);

/* Empties the buffer, and keeps its memory. */
static inline void kerf_buffer_clear(kerf_buffer *buffer) {
    buffer->size = 0;
    if (buffer->data) buffer->data[0] = '\0';
}

/* Makes room for `count` items in the malloc'd array whose pointer is at `array`. On failure it is unchanged. */
bool kerf_reserve(void *array, size_t *capacity, size_t count, size_t item_size);
#define KERF_RESERVE(array, capacity, count) kerf_reserve((void *)&(array), &(capacity), count, sizeof *(array))

#endif
