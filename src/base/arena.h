/* Many allocations with one lifetime. A zeroed kerf_arena is empty. */
#ifndef KERF_BASE_ARENA_H
#define KERF_BASE_ARENA_H

#include "base/common.h"

typedef struct {
    struct kerf_arena_block *newest;
    size_t total; /* bytes taken from the system */
    size_t limit; /* allocations fail past this total; 0 for no limit */
} kerf_arena;

/* Returns zeroed memory, aligned for any type. Every function here returns NULL when memory or the limit runs out. */
void *kerf_arena_alloc(kerf_arena *arena, size_t count, size_t size);
#define KERF_ARENA_NEW(arena, type, count) ((type *)kerf_arena_alloc(arena, count, sizeof(type)))

/* Copies `size` bytes and adds a NUL. */
char *kerf_arena_text(kerf_arena *arena, const char *text, size_t size);
char *kerf_arena_printf(kerf_arena *arena, const char *format, ...) KERF_PRINTF(2, 3);

void kerf_arena_free(kerf_arena *arena);

#endif
