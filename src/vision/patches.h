/* What the host computes for a tower: the inputs that circuit/tower.h names. Rows lie kerf_wire_stride apart. */
#ifndef KERF_VISION_PATCHES_H
#define KERF_VISION_PATCHES_H

#include "circuit/tower.h"
#include "image/views.h"

typedef struct {
    const kerf_images *images;
    const kerf_view *view;
    float *rows; /* [the tower's output_count][the view's token_count][the tower's width] */
} kerf_view_job;

typedef struct {
    const kerf_tower *tower;
    float *positions; /* its table */
    float *angles;    /* cosines and sines for each line of the view in hand */
} kerf_patch_tables;

/* For views with at most `most_lines` rows or columns. They live in `arena`. */
kerf_status kerf_patch_tables_init(kerf_patch_tables *out, kerf_arena *arena, const kerf_tower *tower,
                                   uint32_t most_lines, kerf_error *err);

/* Before a view's angles are written. */
void kerf_patch_tables_turn_to(const kerf_patch_tables *tables, const kerf_view *view);

/* Writes a patch's row of the body's input `node`. */
void kerf_patch_write(float *out, const kerf_patch_tables *tables, const kerf_node *node, const kerf_view_job *job,
                      uint32_t patch);

/* Turns the patches' rows of `width` values into those of `tokens` tokens, in place. */
void kerf_patches_merge(float *rows, const kerf_tower *tower, uint32_t width, uint32_t tokens);

#endif
