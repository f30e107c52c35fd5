#include "image/views.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "kerf/chat.h"

void kerf_patch_format_set_levels(kerf_patch_format *format, double rescale, const double mean[3],
                                  const double deviation[3]) {
    /* Each step rounds where transformers' processors do. */
    for (size_t channel = 0; channel < 3; channel++)
        for (int level = 0; level < 256; level++)
            format->levels[channel][level] =
                ((float)(level * rescale) - (float)mean[channel]) / (float)deviation[channel];
}

kerf_images *kerf_images_new(const kerf_patch_format *format) {
    kerf_images *images = calloc(1, sizeof *images);
    if (!images) return NULL;
    images->format = *format;
    atomic_init(&images->holders, 1);
    return images;
}

kerf_status kerf_images_add(kerf_images *images, uint8_t *pixels, uint32_t rows, uint32_t columns, uint32_t position,
                            kerf_error *err) {
    if (!KERF_RESERVE(images->views, images->capacity, images->count + 1)) {
        free(pixels);
        return kerf_fail_memory(err);
    }
    const size_t merge = images->format.merge_size;
    images->views[images->count++] = (kerf_view){.position = position,
                                                 .token_count = (uint32_t)((rows / merge) * (columns / merge)),
                                                 .rows = rows,
                                                 .columns = columns,
                                                 .pixels = pixels};
    return KERF_OK;
}

const kerf_images *kerf_images_hold(const kerf_images *images) {
    if (images) atomic_fetch_add(&((kerf_images *)images)->holders, 1);
    return images;
}

void kerf_images_release(const kerf_images *images) {
    kerf_images *own = (kerf_images *)images;
    if (!own || atomic_fetch_sub(&own->holders, 1) > 1) return;
    for (size_t i = 0; i < own->count; i++) free(own->views[i].pixels);
    free(own->views);
    free(own);
}

size_t kerf_images_bytes(const kerf_images *images) {
    size_t patches = 0;
    for (size_t i = 0; images && i < images->count; i++)
        patches += (size_t)images->views[i].rows * images->views[i].columns;
    return images ? sizeof *images + 3 * patches * images->format.patch_size * images->format.patch_size : 0;
}

void kerf_view_patch(float *out, const kerf_images *images, const kerf_view *view, uint32_t row, uint32_t column,
                     kerf_patch_order order) {
    const size_t side = images->format.patch_size, stride = 3 * side * view->columns;
    const size_t channel_step = order == KERF_PATCH_PLANES ? side * side : 1;
    const size_t pixel_step = order == KERF_PATCH_PLANES ? 1 : 3;
    for (size_t y = 0; y < side; y++) {
        const uint8_t *pixel = view->pixels + (row * side + y) * stride + 3 * side * column;
        for (size_t x = 0; x < side; x++, out += pixel_step)
            for (size_t channel = 0; channel < 3; channel++)
                out[channel * channel_step] = images->format.levels[channel][*pixel++];
    }
}
