/* A file compiled into the program by cmake/embed.cmake. A list of them ends with a NULL name. */
#ifndef KERF_BASE_EMBEDDED_H
#define KERF_BASE_EMBEDDED_H

#include <stddef.h>

typedef struct {
    const char *name;
    const char *text; /* ends with a NUL that `size` does not count */
    size_t size;
} kerf_embedded;

#endif
