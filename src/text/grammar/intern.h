/* Arrays of 32-bit words, each stored once, so that equal arrays have equal ids. A zeroed table is empty. */
#ifndef KERF_TEXT_GRAMMAR_INTERN_H
#define KERF_TEXT_GRAMMAR_INTERN_H

#include "base/buffer.h"

typedef struct {
    uint32_t start, size, hash;
    uint32_t value; /* free for the table's owner to use; 0 at first */
} kerf_interned;

typedef struct {
    kerf_interned *entries; /* ids count from 1, in the order of first use */
    uint32_t *words, *slots;
    size_t count, capacity, word_count, word_capacity, slot_count;
} kerf_intern_table;

/* Returns the array's id, adding it if it is new; 0 if memory ran out. `words` must not point into the table. */
uint32_t kerf_intern(kerf_intern_table *table, const void *words, size_t size);

static inline uint32_t *kerf_intern_words(const kerf_intern_table *table, uint32_t id) {
    return table->words + table->entries[id].start;
}
static inline uint32_t kerf_intern_size(const kerf_intern_table *table, uint32_t id) { return table->entries[id].size; }

size_t kerf_intern_bytes(const kerf_intern_table *table);
void kerf_intern_free(kerf_intern_table *table);

/* A growing list of words. Once a push fails, `failed` stays set and later pushes do nothing. */
typedef struct {
    uint32_t *items;
    size_t count, capacity;
    bool failed;
} kerf_list;

static inline void kerf_list_push(kerf_list *list, uint32_t word) {
    if (list->count == list->capacity && !KERF_RESERVE(list->items, list->capacity, list->count + 1))
        list->failed = true;
    if (!list->failed) list->items[list->count++] = word;
}

/* For qsort: orders by the first 32-bit word. */
static inline int kerf_compare_words(const void *left, const void *right) {
    const uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* Sorts the items from `first` on, and drops their repeats. */
void kerf_list_unique(kerf_list *list, size_t first);

#endif
