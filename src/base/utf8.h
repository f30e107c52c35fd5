/* Reading and checking UTF-8. */
#ifndef KERF_BASE_UTF8_H
#define KERF_BASE_UTF8_H

#include <utf8proc.h>

#include "base/str.h"

static inline bool kerf_utf8_is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

/* Reads the character at `*at` and steps past it. An invalid byte gives -1, and is stepped past alone. */
static inline int32_t kerf_utf8_next(kerf_str text, size_t *at) {
    const uint8_t *bytes = (const uint8_t *)text.data + *at;
    if (*bytes < 0x80) return ++*at, *bytes;
    int32_t code = 0;
    const ptrdiff_t size = utf8proc_iterate(bytes, (ptrdiff_t)(text.size - *at), &code);
    *at += size < 0 ? 1 : (size_t)size;
    return size < 0 ? -1 : code;
}

/* How many bytes at the start of a text are whole characters. */
static inline size_t kerf_utf8_prefix(const char *text, size_t size) {
    size_t at = 0;
    for (size_t next = 0; at < size && kerf_utf8_next((kerf_str){text, size}, &next) >= 0;) at = next;
    return at;
}

/* How many characters start in a text. */
static inline size_t kerf_utf8_length(kerf_str text) {
    size_t length = 0;
    for (size_t i = 0; i < text.size; i++) length += !kerf_utf8_is_continuation(text.data[i]);
    return length;
}

/* Whether a character of a text starts at `at`, or the text ends there. */
static inline bool kerf_utf8_is_boundary(kerf_str text, size_t at) {
    return at == text.size || (at < text.size && !kerf_utf8_is_continuation(text.data[at]));
}

/* Unicode's White_Space property. */
static inline bool kerf_is_white_space(int32_t code) {
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    const utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

#endif
