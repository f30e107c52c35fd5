/* A layout: how one family's processor turns a picture into views, and what its prompts have around them.
   circuits/text/images.toml lists them. */
#ifndef KERF_IMAGE_LAYOUT_H
#define KERF_IMAGE_LAYOUT_H

#include "checkpoint/hash.h"
#include "image/resample.h"
#include "image/views.h"

enum { KERF_VIEW_PATCH_LIMIT = 8192 };

typedef enum { KERF_FIT_FIXED, KERF_FIT_AREA, KERF_FIT_BUDGET, KERF_FIT_TILES } kerf_fit;

/* The fields are as images.toml describes them. */
typedef struct {
    kerf_patch_format format;
    uint32_t most_patches; /* of one view */
    kerf_fit fit;
    kerf_filter filter;
    uint32_t side, longest_side;
    uint32_t least_pixels, most_pixels;
    bool splits;
    const char *placeholder, *in_text, *token;
    const char *tile, *row_end, *tiles_end, *whole;
    kerf_hash hash; /* of the numbers above */
} kerf_image_layout;

/* `files` is a model's checkpoint, or its mmproj. The texts lie in `arena`. A model with no tower, or an unknown one,
   is KERF_E_UNSUPPORTED. */
kerf_status kerf_image_layout_read(kerf_image_layout *out, kerf_arena *arena, const kerf_checkpoint *files,
                                   kerf_error *err);

/* fit.c */

/* What becomes of one picture. Its views are its tiles, row by row, and then the whole. */
typedef struct {
    kerf_extent scaled;     /* it is resampled to this, */
    kerf_extent tiled;      /* then to this, from which the tiles are cut, */
    kerf_extent whole;      /* and then to this, which is also a tile's size */
    uint32_t rows, columns; /* of tiles; 0 if it has none */
    uint32_t view_count, view_tokens;
} kerf_image_plan;

kerf_status kerf_image_fit(kerf_image_plan *out, const kerf_image_layout *layout, kerf_extent extent, kerf_error *err);

/* Decodes the file and adds its views, whose first tokens are at positions[view_count]. */
kerf_status kerf_image_add_views(kerf_images *images, const kerf_image_layout *layout, const kerf_image_plan *plan,
                                 const kerf_image_file *file, const uint32_t *positions, kerf_error *err);

#endif
