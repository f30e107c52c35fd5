/* The last rows that the tower gave for a few recent views. A cached prefix ends at a page's edge, which for a
   conversation's next turn often lies inside its last image. The rest of that image's rows then come from here. */
#ifndef KERF_VISION_KEPT_H
#define KERF_VISION_KEPT_H

#include "kv/pages.h"

enum { KERF_KEPT_VIEWS = 16, KERF_KEPT_TOKENS = 128 };

typedef struct {
    kerf_page_key key;
    float *values; /* [outputs][tokens][width] */
    size_t outputs, tokens, width;
} kerf_view_rows;

static inline size_t kerf_view_rows_bytes(const kerf_view_rows *rows) {
    return rows->outputs * rows->tokens * rows->width * sizeof *rows->values;
}

/* It is empty when zeroed. */
typedef struct {
    kerf_view_rows views[KERF_KEPT_VIEWS];
    size_t oldest;
    float *spare; /* New memory for a large view costs more in page faults than a card takes to fill it. */
    size_t spare_bytes;
} kerf_kept_views;

/* Sets `values` to room that `free` or kerf_kept_views_recycle takes back, or to NULL if memory ran out. */
void kerf_kept_views_allocate(kerf_kept_views *kept, kerf_view_rows *rows);
void kerf_kept_views_recycle(kerf_kept_views *kept, const kerf_view_rows *rows);

/* Copies the view's last rows, in place of the oldest view's, if memory allows. */
void kerf_kept_views_add(kerf_kept_views *kept, const kerf_view_rows *rows);

/* Writes the view's rows from token `first` on. False if it lacks any. */
bool kerf_kept_views_find(const kerf_kept_views *kept, const kerf_view_rows *rows, size_t first);

void kerf_kept_views_clear(kerf_kept_views *kept);

#endif
