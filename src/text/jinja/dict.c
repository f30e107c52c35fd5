/* Ordered dicts, which also hold a scope's variables. */
#include <string.h>

#include "text/jinja/value.h"

enum { FIRST_CAPACITY = 4, LARGEST_UNINDEXED = 16 };

/* Equal values hash alike, as 1, 1.0 and true must. */
static uint64_t hash_of(jinja_run *run, jinja_value key) {
    uint64_t hash = 0;
    if (key.type == JINJA_STRING) {
        jinja_spend(run, key.length / 8);
        for (size_t i = 0; i < key.length; i++) hash = hash * 1000003 + (uint64_t)jinja_code(key.chars[i]);
    } else if (jinja_is_number(key) && jinja_truth(key)) {
        const double number = jinja_need_real(run, key);
        memcpy(&hash, &number, sizeof hash);
    }
    return kerf_mix64(hash);
}

/* The slot that holds `key`, or the free one where it belongs. */
static uint32_t *slot_of(jinja_run *run, const jinja_dict *dict, jinja_value key) {
    for (uint64_t at = hash_of(run, key);; at++) {
        uint32_t *slot = &dict->index[at & (2 * dict->capacity - 1)];
        jinja_spend(run, 1);
        if (!*slot || jinja_equal(run, dict->entries[*slot - 1].key, key)) return slot;
    }
}

jinja_value jinja_new_dict(jinja_run *run) {
    return (jinja_value){.type = JINJA_DICT, .dict = jinja_alloc(run, 1, sizeof(jinja_dict))};
}

jinja_value *jinja_dict_find(jinja_run *run, const jinja_dict *dict, jinja_value key) {
    if (dict->index) {
        const uint32_t number = *slot_of(run, dict, key);
        return number ? &dict->entries[number - 1].value : NULL;
    }
    for (size_t i = 0; i < dict->count; i++) {
        jinja_entry *entry = &dict->entries[i];
        if (entry->key.length == key.length && jinja_equal(run, entry->key, key)) return &entry->value;
    }
    return NULL;
}

static void grow(jinja_run *run, jinja_dict *dict) {
    dict->capacity = KERF_MAX(dict->capacity * 2, FIRST_CAPACITY);
    jinja_entry *entries = jinja_alloc(run, dict->capacity, sizeof *entries);
    if (dict->entries) memcpy(entries, dict->entries, dict->count * sizeof *entries);
    dict->entries = entries;
    if (dict->capacity <= LARGEST_UNINDEXED) return;
    dict->index = jinja_alloc(run, dict->capacity, 2 * sizeof *dict->index);
    for (uint32_t i = 0; i < dict->count; i++) *slot_of(run, dict, entries[i].key) = i + 1;
}

void jinja_dict_set(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value) {
    if (key.type == JINJA_LIST || key.type == JINJA_DICT) jinja_mismatch(run, key, "a key that can be hashed");
    jinja_value *held = jinja_dict_find(run, dict, key);
    if (held) {
        *held = value;
        return;
    }
    if (!dict->entries || dict->count == dict->capacity) grow(run, dict);
    if (dict->index) *slot_of(run, dict, key) = dict->count + 1;
    dict->entries[dict->count++] = (jinja_entry){key, value};
}

void jinja_dict_clear(jinja_dict *dict) {
    if (dict->index) *dict = (jinja_dict){0};
    dict->count = 0;
}

jinja_value jinja_dict_items(jinja_run *run, const jinja_dict *dict) {
    jinja_value items = jinja_empty(JINJA_VIEW);
    for (size_t i = 0; i < dict->count; i++)
        jinja_push(run, &items, jinja_pair(run, dict->entries[i].key, dict->entries[i].value));
    return items;
}
