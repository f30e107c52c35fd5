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
static inline bool kerf_str_is(kerf_str text, const char *word) { return kerf_str_equal(text, kerf_str_of(word)); }
static inline bool kerf_str_starts(kerf_str text, kerf_str start) {
    return text.size >= start.size && kerf_str_equal(kerf_str_cut(text, 0, start.size), start);
}
static inline bool kerf_str_ends(kerf_str text, kerf_str end) {
    return text.size >= end.size && kerf_str_equal(kerf_str_cut(text, text.size - end.size, text.size), end);
}

/* Orders by bytes, as strcmp does. */
static inline int kerf_str_compare(kerf_str a, kerf_str b) {
    const int order = memcmp(a.data, b.data, KERF_MIN(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

/* The value of a hexadecimal digit; -1 for any other character. */
static inline int kerf_hex_digit(int c) {
    if (c >= 'A' && c <= 'F') c += 'a' - 'A';
    return c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* The byte that two hexadecimal digits spell, or -1. It reads nothing past a NUL. */
static inline int kerf_hex_byte(const char *digits) {
    const int high = kerf_hex_digit(digits[0]), low = high < 0 ? -1 : kerf_hex_digit(digits[1]);
    return low < 0 ? -1 : 16 * high + low;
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
