#include "base/formats/toml.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"
#include "base/str.h"

kerf_status kerf_toml_read(const kerf_toml **out, kerf_arena *arena, const char *path, kerf_error *err) {
    kerf_buffer text;
    KERF_TRY(kerf_file_read_text(&text, path, KERF_TOML_SIZE_LIMIT, err));
    const kerf_status status = kerf_toml_parse(out, arena, text.data, text.size, path, err);
    kerf_buffer_free(&text);
    return status;
}

static int compare_key(const void *key, const void *item) { return strcmp(key, ((const kerf_toml *)item)->key); }

const kerf_toml *kerf_toml_get(const kerf_toml *table, const char *key) {
    if (!table || table->type != KERF_TOML_TABLE) return NULL;
    return bsearch(key, table->items, table->count, sizeof *table->items, compare_key);
}

static int by_key(const void *a, const void *b) { return compare_key(((const kerf_toml *)a)->key, b); }

kerf_status kerf_toml_overlay(const kerf_toml **out, kerf_arena *arena, const kerf_toml *top, const kerf_toml *under,
                              bool deep, kerf_error *err) {
    KERF_TRY(kerf_toml_expect(top, KERF_TOML_TABLE, err));
    *out = top;
    if (!under) return KERF_OK;
    kerf_toml *table = KERF_ARENA_NEW(arena, kerf_toml, 1 + top->count + under->count);
    if (!table) return kerf_fail_memory(err);
    kerf_toml *items = table + 1;
    *table = *top;
    for (size_t i = 0; i < top->count; i++) {
        const kerf_toml *item = &top->items[i], *hidden = deep ? kerf_toml_get(under, item->key) : NULL;
        if (hidden && hidden->type == KERF_TOML_TABLE && item->type == KERF_TOML_TABLE)
            KERF_TRY(kerf_toml_overlay(&item, arena, item, hidden, deep, err));
        items[i] = *item;
    }
    for (size_t i = 0; i < under->count; i++)
        if (!kerf_toml_get(top, under->items[i].key)) items[table->count++] = under->items[i];
    qsort(items, table->count, sizeof *items, by_key);
    table->items = items;
    *out = table;
    return KERF_OK;
}

kerf_status kerf_toml_expect(const kerf_toml *value, kerf_toml_type type, kerf_error *err) {
    static const char *const names[] = {"a table", "an array", "a string", "an integer", "a float", "true or false"};
    if (value->type == type) return KERF_OK;
    return kerf_toml_fail(err, value, "'%s' must be %s, not %s", value->key, names[type], names[value->type]);
}

kerf_status kerf_toml_required(const kerf_toml **out, const kerf_toml *table, const char *key, kerf_toml_type type,
                               kerf_error *err) {
    *out = kerf_toml_get(table, key);
    return *out ? kerf_toml_expect(*out, type, err) : kerf_toml_fail(err, table, "'%s' is missing", key);
}

kerf_status kerf_toml_only(const kerf_toml *table, const char *const *known, kerf_error *err) {
    KERF_TRY(kerf_toml_expect(table, KERF_TOML_TABLE, err));
    for (size_t i = 0; i < table->count; i++) {
        const kerf_toml *item = &table->items[i];
        if (!kerf_is_listed(item->key, known)) return kerf_toml_fail(err, item, "unknown key '%s'", item->key);
    }
    return KERF_OK;
}
