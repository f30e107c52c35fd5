/* What each file format gives the decoder. */
#ifndef KERF_IMAGE_CODEC_H
#define KERF_IMAGE_CODEC_H

#include "image/decode.h"

/* Pixels as a file stores them. */
typedef struct {
    kerf_extent extent;
    uint8_t *pixels;     /* [height][width][4]: red, green, blue and alpha */
    bool is_grey;        /* its three colours are equal */
    bool is_cmyk;        /* it has cyan, magenta, yellow and black instead, with 255 for no ink */
    kerf_buffer profile; /* ICC; may be empty */
    double gamma;        /* with no profile, the power of light that was stored; 0 if the file does not say */
} kerf_raster;

typedef struct kerf_codec {
    /* Checks what can be checked without decoding. `exif` stays empty if there is none. */
    kerf_status (*inspect)(kerf_extent *extent, kerf_str *exif, kerf_str file, kerf_error *err);
    /* `raster` has that extent, and zeroed pixels. With NULL for those it only finds damage, and allocates no profile.
     */
    kerf_status (*decode)(kerf_raster *raster, kerf_str file, kerf_error *err);
} kerf_codec;

extern const kerf_codec kerf_png_codec, kerf_jpeg_codec, kerf_webp_codec;

/* color.c. Leaves red, green, blue and alpha in sRGB. A profile that is damaged is ignored, as viewers ignore it. */
kerf_status kerf_raster_to_srgb(kerf_raster *raster, kerf_error *err);

static inline uint32_t kerf_big_endian(const char *bytes, size_t size) {
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++) value = value << 8 | (uint8_t)bytes[i];
    return value;
}

#endif
