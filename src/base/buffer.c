#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool kerf_reserve(void *array, size_t *capacity, size_t count, size_t item_size) {
    if (count <= *capacity) return true;
    const size_t grown = KERF_MAX(count, *capacity * 2 + 8);
    void *items = NULL;
    memcpy((void *)&items, array, sizeof items);
    items = grown <= SIZE_MAX / item_size ? realloc(items, grown * item_size) : NULL;
    if (!items) return false;
    memcpy(array, (void *)&items, sizeof items);
    *capacity = grown;
    return true;
}

static bool make_room(kerf_buffer *buffer, size_t size) {
    if (!buffer->failed)
        buffer->failed = size > SIZE_MAX / 2 || !KERF_RESERVE(buffer->data, buffer->capacity, buffer->size + size + 1);
    return !buffer->failed;
}

void kerf_buffer_append(kerf_buffer *buffer, const void *bytes, size_t size) {
    if (!make_room(buffer, size)) return;
    if (size) memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = 0;
}

void kerf_buffer_puts(kerf_buffer *buffer, const char *text) { kerf_buffer_append(buffer, text, strlen(text)); }

void kerf_buffer_printf(kerf_buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (!make_room(buffer, size)) return;
    va_start(args, format);
    vsnprintf(buffer->data + buffer->size, size + 1, format, args);
    va_end(args);
    buffer->size += size;
}

void kerf_buffer_free(kerf_buffer *buffer) {
    free(buffer->data);
    *buffer = (kerf_buffer){0};
}
