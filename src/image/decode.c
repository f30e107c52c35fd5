#include <stdlib.h>

#include "image/codec.h"

/* For each of EXIF's orientations, whether the stored columns and rows run against the upright ones that they become.
   From 5 on, columns become rows. */
static const struct {
    bool reverses_x, reverses_y;
} orientations[] = {[2] = {true, false}, [3] = {true, true}, [4] = {false, true},
                    [6] = {false, true}, [7] = {true, true}, [8] = {true, false}};

/* A transposed image is written in bands of this many stored columns, whose upright rows stay in the cache. */
enum { BAND = 64 };

static void put_over_white(uint8_t *out, const uint8_t *pixel) {
    const uint32_t alpha = pixel[3];
    if (alpha == 255)
        memcpy(out, pixel, 3);
    else
        for (size_t i = 0; i < 3; i++) out[i] = (uint8_t)((pixel[i] * alpha + 255 * (255 - alpha) + 127) / 255);
}

static void set_upright(uint8_t *out, const kerf_raster *raster, uint32_t orientation) {
    const ptrdiff_t width = raster->extent.width, height = raster->extent.height;
    const bool transposes = orientation > 4;
    ptrdiff_t x_step = transposes ? 3 * height : 3, y_step = transposes ? 3 : 3 * width;
    if (orientations[orientation].reverses_x) out += (width - 1) * x_step, x_step = -x_step;
    if (orientations[orientation].reverses_y) out += (height - 1) * y_step, y_step = -y_step;
    const ptrdiff_t band = transposes ? BAND : width;
    for (ptrdiff_t start = 0; start < width; start += band)
        for (ptrdiff_t y = 0; y < height; y++)
            for (ptrdiff_t x = start; x < KERF_MIN(start + band, width); x++)
                put_over_white(out + (y * y_step + x * x_step), raster->pixels + 4 * (y * width + x));
}

static kerf_status decode(kerf_picture *out, kerf_raster *raster, const kerf_image_file *file, kerf_error *err) {
    raster->pixels = calloc(kerf_area(raster->extent), 4);
    if (!raster->pixels) return kerf_fail_memory(err);
    KERF_TRY(file->codec->decode(raster, file->bytes, err));
    if (raster->profile.failed) return kerf_fail_memory(err);
    KERF_TRY(kerf_raster_to_srgb(raster, err));
    *out = (kerf_picture){file->extent, malloc(3 * kerf_area(file->extent))};
    if (!out->pixels) return kerf_fail_memory(err);
    set_upright(out->pixels, raster, file->orientation);
    return KERF_OK;
}

kerf_status kerf_image_check(const kerf_image_file *file, kerf_error *err) {
    return file->codec->decode(&(kerf_raster){.extent = file->stored}, file->bytes, err);
}

kerf_status kerf_image_decode(kerf_picture *out, const kerf_image_file *file, kerf_error *err) {
    *out = (kerf_picture){0};
    kerf_raster raster = {.extent = file->stored};
    const kerf_status status = decode(out, &raster, file, err);
    kerf_buffer_free(&raster.profile);
    free(raster.pixels);
    return status;
}
