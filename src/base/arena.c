#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/poison.h"

enum { SMALLEST_BLOCK = 4096, LARGEST_SHARED_BLOCK = 1 << 20 };

struct kerf_arena_block {
    struct kerf_arena_block *older;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

static struct kerf_arena_block *add_block(kerf_arena *arena, size_t need) {
    const size_t usual = KERF_MIN(KERF_MAX(arena->total, SMALLEST_BLOCK), LARGEST_SHARED_BLOCK);
    const size_t size = KERF_MAX(need, usual);
    if (arena->limit && arena->total + size > arena->limit) return NULL;
    struct kerf_arena_block *block = calloc(1, sizeof *block + size);
    if (!block) return NULL;
    block->size = size;
    KERF_POISON(block->bytes, size);
    arena->total += size;
    /* A block that this request fills goes behind the newest, whose free space stays in use. */
    struct kerf_arena_block **link = arena->newest && need >= usual ? &arena->newest->older : &arena->newest;
    block->older = *link;
    *link = block;
    return block;
}

void *kerf_arena_alloc(kerf_arena *arena, size_t count, size_t size) {
    size_t need = 0;
    if (__builtin_mul_overflow(count, size, &need) || need > SIZE_MAX / 2) return NULL;
    need = kerf_round_up(need + KERF_RED_ZONE, alignof(max_align_t));
    struct kerf_arena_block *block = arena->newest;
    if (!block || block->size - block->used < need) block = add_block(arena, need);
    if (!block) return NULL;
    char *bytes = block->bytes + block->used;
    block->used += need;
    KERF_UNPOISON(bytes, count * size);
    return bytes;
}

char *kerf_arena_text(kerf_arena *arena, const char *text, size_t size) {
    char *copy = kerf_arena_alloc(arena, size + 1, 1);
    if (copy && size) memcpy(copy, text, size);
    return copy;
}

char *kerf_arena_printf(kerf_arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = size < 0 ? NULL : kerf_arena_alloc(arena, (size_t)size + 1, 1);
    if (!text) return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)size + 1, format, args);
    va_end(args);
    return text;
}

void kerf_arena_free(kerf_arena *arena) {
    while (arena->newest) {
        struct kerf_arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
    arena->total = 0;
}
