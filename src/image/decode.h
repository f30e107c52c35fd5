/* From an image's file to the pixels that a person sees in it. Every error's message continues the image's name, as in
   "is a damaged PNG: ...". */
#ifndef KERF_IMAGE_DECODE_H
#define KERF_IMAGE_DECODE_H

#include "base/error.h"
#include "base/str.h"

enum { KERF_IMAGE_SIDE_LIMIT = 65500, KERF_JPEG_SCAN_LIMIT = 32, KERF_JPEG_SEGMENT_LIMIT = 4096 };
enum { KERF_PNG_INFLATED_LIMIT = 128 << 20 };

typedef struct {
    uint32_t width, height;
} kerf_extent;

static inline size_t kerf_area(kerf_extent extent) { return (size_t)extent.width * extent.height; }

typedef struct {
    kerf_extent extent;
    uint8_t *pixels; /* malloc'd; [height][width][3], in sRGB */
} kerf_picture;

/* A file that is within the limits, and whose structure is whole. */
typedef struct {
    kerf_extent extent; /* once it is upright */
    kerf_extent stored;
    uint32_t orientation; /* EXIF's, from 1 to 8 */
    const struct kerf_codec *codec;
    kerf_str bytes;
    char *own_bytes; /* `bytes`, if they came from base64 */
} kerf_image_file;

/* `source` is the file's bytes, their base64, or a data URL, and must outlast `out`. No pixel is decoded. Close `out`
   even after a failure. */
kerf_status kerf_image_open(kerf_image_file *out, kerf_str source, kerf_error *err);
void kerf_image_close(kerf_image_file *file);

/* Fails if the pixels are damaged, in less time than decoding takes. */
kerf_status kerf_image_check(const kerf_image_file *file, kerf_error *err);

/* Gives the first frame, upright, in sRGB, and over white where it is transparent. */
kerf_status kerf_image_decode(kerf_picture *out, const kerf_image_file *file, kerf_error *err);

/* The most memory that decoding and resampling take for each of a file's pixels. */
enum { KERF_DECODING_BYTES_PER_PIXEL = 12 };

#endif
