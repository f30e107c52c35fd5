/* A view of text that something else owns. */
#ifndef KERF_BASE_STR_H
#define KERF_BASE_STR_H

#include <string.h>

#include "base/buffer.h"

typedef struct {
    const char *data; /* no NUL follows */
    size_t size;
} kerf_str;

static inline kerf_str kerf_str_of(const char *text) { return (kerf_str){text, strlen(text)}; }
static inline kerf_str kerf_str_in(const kerf_buffer *buffer) {
    return (kerf_str){buffer->size ? buffer->data : "", buffer->size};
}
static inline kerf_str kerf_str_cut(kerf_str text, size_t start, size_t end) {
    return (kerf_str){text.data + start, end - start};
}
static inline bool kerf_str_equal(kerf_str a, kerf_str b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline bool kerf_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Whether a list that ends with NULL has the name. */
static inline bool kerf_is_listed(const char *name, const char *const *list) {
    while (*list && strcmp(*list, name) != 0) list++;
    return *list;
}

/* The arguments of "%.*s", cut to a length that suits a message. */
#define KERF_STR_SHOWN(text) (int)KERF_MIN((text).size, 80), (text).data

#endif
