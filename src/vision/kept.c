#include "vision/kept.h"

#include <stdlib.h>
#include <string.h>

void kerf_kept_views_allocate(kerf_kept_views *kept, kerf_view_rows *rows) {
    if (kerf_view_rows_bytes(rows) > kept->spare_bytes)
        rows->values = malloc(kerf_view_rows_bytes(rows));
    else
        rows->values = kept->spare, kept->spare = NULL, kept->spare_bytes = 0;
}

void kerf_kept_views_recycle(kerf_kept_views *kept, const kerf_view_rows *rows) {
    if (!rows->values) return;
    free(kept->spare);
    kept->spare = rows->values, kept->spare_bytes = kerf_view_rows_bytes(rows);
}

static void copy_last(const kerf_view_rows *to, const kerf_view_rows *from, size_t tokens) {
    for (size_t end = 1; end <= to->outputs; end++)
        memcpy(to->values + (end * to->tokens - tokens) * to->width,
               from->values + (end * from->tokens - tokens) * to->width, tokens * to->width * sizeof *to->values);
}

static const kerf_view_rows *find(const kerf_kept_views *kept, const kerf_page_key *key) {
    for (const kerf_view_rows *view = kept->views; view < kept->views + KERF_KEPT_VIEWS; view++)
        if (view->values && memcmp(&view->key, key, sizeof *key) == 0) return view;
    return NULL;
}

void kerf_kept_views_add(kerf_kept_views *kept, const kerf_view_rows *rows) {
    if (find(kept, &rows->key)) return;
    kerf_view_rows *view = &kept->views[kept->oldest];
    kept->oldest = (kept->oldest + 1) % KERF_KEPT_VIEWS;
    free(view->values);
    *view = *rows;
    view->tokens = KERF_MIN(rows->tokens, KERF_KEPT_TOKENS);
    view->values = malloc(kerf_view_rows_bytes(view));
    if (view->values) copy_last(view, rows, view->tokens);
}

bool kerf_kept_views_find(const kerf_kept_views *kept, const kerf_view_rows *rows, size_t first) {
    const kerf_view_rows *view = find(kept, &rows->key);
    if (!view || rows->tokens - first > view->tokens) return false;
    copy_last(rows, view, view->tokens);
    return true;
}

void kerf_kept_views_clear(kerf_kept_views *kept) {
    for (size_t i = 0; i < KERF_KEPT_VIEWS; i++) free(kept->views[i].values);
    free(kept->spare);
    *kept = (kerf_kept_views){0};
}
