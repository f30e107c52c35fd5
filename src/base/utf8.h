/* Checking UTF-8. */
#ifndef KERF_BASE_UTF8_H
#define KERF_BASE_UTF8_H

#include <utf8proc.h>

#include "base/common.h"

/* How many bytes at the start of a text are whole characters. */
static inline size_t kerf_utf8_prefix(const char *text, size_t size) {
    size_t at = 0;
    for (ptrdiff_t used = 0; at < size; at += (size_t)used) {
        const uint8_t *next = (const uint8_t *)text + at;
        used = *next < 0x80 ? 1 : utf8proc_iterate(next, (ptrdiff_t)(size - at), &(int32_t){0});
        if (used < 0) break;
    }
    return at;
}

#endif
