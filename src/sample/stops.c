#include "sample/stops.h"

#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "kerf/request.h"

/* Choices are submitted together, so only the newest lists are worth comparing. */
enum { COMPARED_LISTS = 64 };

kerf_status kerf_stops_check(const char *const *texts, size_t count, kerf_error *err) {
    if (count > KERF_STOP_COUNT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "stop has %zu strings, and the limit is %d", count, KERF_STOP_COUNT_LIMIT);
    for (size_t i = 0; i < count; i++) {
        if (!texts || !texts[i]) return kerf_fail(err, KERF_E_ARGUMENT, "stop[%zu] is NULL", i);
        const size_t size = strnlen(texts[i], KERF_STOP_SIZE_LIMIT + 1);
        if (size > KERF_STOP_SIZE_LIMIT)
            return kerf_fail(err, KERF_E_LIMIT, "stop[%zu] is longer than %d bytes", i, KERF_STOP_SIZE_LIMIT);
        if (kerf_utf8_prefix(texts[i], size) < size)
            return kerf_fail(err, KERF_E_ARGUMENT, "stop[%zu] is not UTF-8", i);
    }
    return KERF_OK;
}

static bool has_texts(const kerf_stops *stops, const char *const *texts, size_t count) {
    if (stops->count != count) return false;
    for (size_t i = 0; i < count; i++)
        if (strcmp(stops->items[i].text, texts[i]) != 0) return false;
    return true;
}

static void destroy(kerf_stops *stops) {
    kerf_arena_free(&stops->arena);
    free(stops);
}

static bool fill(kerf_stops *stops, const char *const *texts, size_t count) {
    stops->items = KERF_ARENA_NEW(&stops->arena, kerf_stop, count);
    for (; stops->items && stops->count < count; stops->count++) {
        const char *text = texts[stops->count];
        kerf_stop *stop = &stops->items[stops->count];
        uint16_t *borders = KERF_ARENA_NEW(&stops->arena, uint16_t, strlen(text) + 1);
        *stop = (kerf_stop){kerf_arena_text(&stops->arena, text, strlen(text)), strlen(text), borders};
        if (!borders || !stop->text) return false;
        for (size_t n = 1; n < stop->size; n++) borders[n + 1] = kerf_stop_advance(stop, borders[n], text[n]);
    }
    return stops->items != NULL;
}

static kerf_stops *find_or_add(kerf_stop_table *table, const char *const *texts, size_t count) {
    kerf_stops *stops = table->first;
    for (int i = 0; stops && i < COMPARED_LISTS; i++, stops = stops->next)
        if (has_texts(stops, texts, count)) return stops;
    stops = calloc(1, sizeof *stops);
    if (!stops) return NULL;
    if (!fill(stops, texts, count)) return destroy(stops), NULL;
    stops->next = table->first;
    return table->first = stops;
}

kerf_status kerf_stops_hold(kerf_stops **out, kerf_stop_table *table, const char *const *texts, size_t count,
                            kerf_error *err) {
    *out = NULL;
    if (count == 0) return KERF_OK;
    pthread_mutex_lock(&table->lock);
    *out = find_or_add(table, texts, count);
    if (*out) (*out)->holders++;
    pthread_mutex_unlock(&table->lock);
    return *out ? KERF_OK : kerf_fail_memory(err);
}

void kerf_stops_release(kerf_stop_table *table, kerf_stops *stops) {
    if (!stops) return;
    pthread_mutex_lock(&table->lock);
    if (--stops->holders == 0) {
        kerf_stops **link = &table->first;
        while (*link != stops) link = &(*link)->next;
        *link = stops->next;
        destroy(stops);
    }
    pthread_mutex_unlock(&table->lock);
}
