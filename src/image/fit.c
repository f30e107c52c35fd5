/* The sizes that a picture takes, and its views. Each expression rounds as its counterpart in transformers does, since
   a last bit may decide a row of tokens. */
#include <math.h>
#include <stdlib.h>

#include "image/layout.h"

enum { TILED_SIDE_LIMIT = 4096 };

static kerf_extent in_units(double columns, double rows, uint32_t unit) {
    return (kerf_extent){(uint32_t)columns * unit, (uint32_t)rows * unit};
}

static kerf_extent fit_area(const kerf_image_layout *layout, double width, double height, uint32_t unit) {
    const kerf_extent nearest = in_units(nearbyint(width / unit), nearbyint(height / unit), unit);
    if (kerf_area(nearest) > layout->most_pixels) {
        const double shrink = sqrt(height * width / layout->most_pixels);
        return in_units(fmax(floor(width / shrink / unit), 1), fmax(floor(height / shrink / unit), 1), unit);
    }
    if (kerf_area(nearest) >= layout->least_pixels) return nearest;
    const double growth = sqrt(layout->least_pixels / (height * width));
    return in_units(ceil(width * growth / unit), ceil(height * growth / unit), unit);
}

static kerf_extent fit_budget(const kerf_image_layout *layout, double width, double height, uint32_t unit) {
    const double scale = sqrt(layout->most_pixels / (height * width));
    const double columns = floor(scale * width / unit), rows = floor(scale * height / unit);
    const uint32_t tokens = layout->most_pixels / unit / unit;
    const double longest = fmin(floor(fmax(width, height) / fmin(width, height)), tokens);
    if (columns > 0 && rows > 0) return in_units(columns, rows, unit);
    return width >= height ? in_units(longest, 1, unit) : in_units(1, longest, unit);
}

/* The longer side becomes `side`, and the other keeps its proportion, rounded down and then up to a whole `unit`. */
static kerf_extent with_longer_side(kerf_extent extent, size_t side, size_t unit) {
    const double ratio = (double)extent.width / extent.height;
    const bool is_wide = extent.width >= extent.height;
    const size_t other = kerf_round_up((size_t)(is_wide ? (double)side / ratio : (double)side * ratio), unit);
    const uint32_t shorter = (uint32_t)KERF_MAX(other, 1);
    return is_wide ? (kerf_extent){(uint32_t)side, shorter} : (kerf_extent){shorter, (uint32_t)side};
}

static uint32_t longer_side(kerf_extent extent) { return KERF_MAX(extent.width, extent.height); }

static kerf_image_plan fit_tiles(const kerf_image_layout *layout, kerf_extent extent) {
    const uint32_t side = KERF_MAX(layout->side, 1);
    extent = with_longer_side(extent, layout->longest_side, 2);
    if (longer_side(extent) > TILED_SIDE_LIMIT) extent = with_longer_side(extent, TILED_SIDE_LIMIT, 1);
    kerf_image_plan plan = {.scaled = extent, .tiled = {side, side}, .whole = {side, side}};
    if (!layout->splits || longer_side(extent) <= side) return plan;
    const kerf_extent tiled = with_longer_side(extent, kerf_round_up(longer_side(extent), side), side);
    plan.rows = (uint32_t)kerf_div_up(tiled.height, side), plan.columns = (uint32_t)kerf_div_up(tiled.width, side);
    plan.tiled = in_units(plan.columns, plan.rows, side);
    return plan;
}

kerf_status kerf_image_fit(kerf_image_plan *out, const kerf_image_layout *layout, kerf_extent extent, kerf_error *err) {
    const uint32_t patch = layout->format.patch_size, unit = patch * layout->format.merge_size;
    if (layout->fit == KERF_FIT_TILES) {
        *out = fit_tiles(layout, extent);
    } else {
        const kerf_extent whole = layout->fit == KERF_FIT_AREA ? fit_area(layout, extent.width, extent.height, unit)
                                  : layout->fit == KERF_FIT_BUDGET
                                      ? fit_budget(layout, extent.width, extent.height, unit)
                                      : (kerf_extent){layout->side, layout->side};
        *out = (kerf_image_plan){.scaled = whole, .tiled = whole, .whole = whole};
    }
    out->view_count = out->rows * out->columns + 1;
    out->view_tokens = (uint32_t)(kerf_area(out->whole) / unit / unit);
    if (kerf_area(out->whole) / patch / patch <= layout->most_patches) return KERF_OK;
    return kerf_fail(err, KERF_E_LIMIT, "has %u by %u pixels, which is too narrow for this model", extent.width,
                     extent.height);
}

static kerf_status add_views(kerf_images *images, kerf_picture *picture, const kerf_image_layout *layout,
                             const kerf_image_plan *plan, const uint32_t *positions, kerf_error *err) {
    const size_t row_size = (size_t)3 * plan->whole.width, stride = row_size * plan->columns;
    const uint32_t rows = plan->whole.height / layout->format.patch_size;
    const uint32_t columns = plan->whole.width / layout->format.patch_size;
    KERF_TRY(kerf_resample(picture, plan->scaled, layout->filter, err));
    KERF_TRY(kerf_resample(picture, plan->tiled, layout->filter, err));
    for (size_t top = 0; top < (size_t)plan->rows * plan->whole.height; top += plan->whole.height)
        for (size_t column = 0; column < plan->columns; column++) {
            uint8_t *tile = malloc(row_size * plan->whole.height);
            if (!tile) return kerf_fail_memory(err);
            for (size_t y = 0; y < plan->whole.height; y++)
                memcpy(tile + y * row_size, picture->pixels + (top + y) * stride + column * row_size, row_size);
            KERF_TRY(kerf_images_add(images, tile, rows, columns, *positions++, err));
        }
    KERF_TRY(kerf_resample(picture, plan->whole, layout->filter, err));
    uint8_t *whole = picture->pixels;
    picture->pixels = NULL;
    return kerf_images_add(images, whole, rows, columns, *positions, err);
}

kerf_status kerf_image_add_views(kerf_images *images, const kerf_image_layout *layout, const kerf_image_plan *plan,
                                 const kerf_image_file *file, const uint32_t *positions, kerf_error *err) {
    kerf_picture picture;
    KERF_TRY(kerf_image_decode(&picture, file, err));
    const kerf_status status = add_views(images, &picture, layout, plan, positions, err);
    free(picture.pixels);
    return status;
}
