/* Resizing a picture, to the same bytes as Pillow, through which transformers' processors do it. */
#ifndef KERF_IMAGE_RESAMPLE_H
#define KERF_IMAGE_RESAMPLE_H

#include "image/decode.h"

/* The values are those of a processor's `resample`. */
typedef enum { KERF_LANCZOS = 1, KERF_BILINEAR = 2, KERF_BICUBIC = 3 } kerf_filter;

/* Replaces the picture's pixels. After a failure it still has some, for the caller to free. */
kerf_status kerf_resample(kerf_picture *picture, kerf_extent extent, kerf_filter filter, kerf_error *err);

#endif
