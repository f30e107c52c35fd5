#include "text/grammar/intern.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static uint32_t *slot_of(const kerf_intern_table *table, const void *words, size_t size, uint32_t hash) {
    for (size_t at = hash;; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (!*slot) return slot;
        const kerf_interned *entry = &table->entries[*slot];
        if (entry->hash == hash && entry->size == size &&
            (size == 0 || memcmp(table->words + entry->start, words, size * sizeof(uint32_t)) == 0))
            return slot;
    }
}

static bool grow_slots(kerf_intern_table *table) {
    const size_t count = KERF_MAX(4 * table->slot_count, 64);
    uint32_t *slots = calloc(count, sizeof *slots);
    if (!slots) return false;
    for (uint32_t id = 1; id <= table->count; id++) {
        size_t at = table->entries[id].hash;
        while (slots[at & (count - 1)]) at++;
        slots[at & (count - 1)] = id;
    }
    free(table->slots);
    table->slots = slots;
    table->slot_count = count;
    return true;
}

uint32_t kerf_intern(kerf_intern_table *table, const void *words, size_t size) {
    if (2 * table->count >= table->slot_count && !grow_slots(table)) return 0;
    const uint32_t hash = (uint32_t)XXH3_64bits(words, size * sizeof(uint32_t));
    uint32_t *slot = slot_of(table, words, size, hash);
    if (*slot) return *slot;
    if (table->word_count + size >= UINT32_MAX || !KERF_RESERVE(table->entries, table->capacity, table->count + 2) ||
        !KERF_RESERVE(table->words, table->word_capacity, table->word_count + size + 1))
        return 0;
    if (size) memcpy(table->words + table->word_count, words, size * sizeof(uint32_t));
    table->entries[0] = (kerf_interned){0}; /* so that a failure's id reads as an empty array */
    table->entries[++table->count] = (kerf_interned){(uint32_t)table->word_count, (uint32_t)size, hash, 0};
    table->word_count += size;
    return *slot = (uint32_t)table->count;
}

size_t kerf_intern_bytes(const kerf_intern_table *table) {
    return table->count * sizeof *table->entries + (table->word_count + table->slot_count) * sizeof(uint32_t);
}

void kerf_intern_free(kerf_intern_table *table) {
    free(table->entries);
    free(table->words);
    free(table->slots);
    *table = (kerf_intern_table){0};
}

void kerf_list_unique(kerf_list *list, size_t first) {
    if (list->count < first + 2) return;
    qsort(list->items + first, list->count - first, sizeof *list->items, kerf_compare_words);
    size_t last = first;
    for (size_t i = first + 1; i < list->count; i++)
        if (list->items[i] != list->items[last]) list->items[++last] = list->items[i];
    list->count = last + 1;
}
