/* The images of a prompt, as the engine gets them: decoded, resampled, and placed among the prompt's tokens.

   A view is what a tower encodes in one pass: a whole image, or one of its tiles. Its patches attend to each other and
   to nothing else, and its rows replace the embeddings of one run of tokens. */
#ifndef KERF_IMAGE_VIEWS_H
#define KERF_IMAGE_VIEWS_H

#include <stdatomic.h>

#include "base/error.h"
#include "kerf/model.h"

/* How a tower takes pixels. */
typedef struct {
    uint32_t patch_size;  /* the side of a patch, in pixels */
    uint32_t merge_size;  /* the side of the square of patches that becomes one token */
    float levels[3][256]; /* each channel's 8-bit values, rescaled and normalized */
} kerf_patch_format;

typedef struct {
    uint32_t position;      /* of its first token in the prompt */
    uint32_t token_count;   /* (rows / merge_size) * (columns / merge_size) */
    uint32_t rows, columns; /* in patches; both are multiples of merge_size */
    uint8_t *pixels;        /* [rows * patch_size][columns * patch_size][3], in sRGB */
} kerf_view;

/* It is immutable once its views are added, and threads may share it. */
struct kerf_images {
    kerf_patch_format format;
    kerf_view *views; /* by position; their runs do not overlap */
    size_t count, capacity;
    atomic_size_t holders;
};

/* `rescale` is the factor that comes first, usually 1/255. */
void kerf_patch_format_set_levels(kerf_patch_format *format, double rescale, const double mean[3],
                                  const double deviation[3]);

/* NULL if memory ran out. The caller is its one holder. */
kerf_images *kerf_images_new(const kerf_patch_format *format);

/* Adds a view after the others, and takes its malloc'd `pixels`, even if it fails. */
kerf_status kerf_images_add(kerf_images *images, uint8_t *pixels, uint32_t rows, uint32_t columns, uint32_t position,
                            kerf_error *err);

/* The last holder to release the images frees them. Both accept NULL. */
const kerf_images *kerf_images_hold(const kerf_images *images);
void kerf_images_release(const kerf_images *images);

typedef enum {
    KERF_PATCH_PLANES,      /* [3][patch_size][patch_size], like a convolution's weights */
    KERF_PATCH_INTERLEAVED, /* [patch_size][patch_size][3] */
} kerf_patch_order;

/* Writes the normalized values of the patch at this row and column of the view's grid. */
void kerf_view_patch(float *out, const kerf_images *images, const kerf_view *view, uint32_t row, uint32_t column,
                     kerf_patch_order order);

#endif
