/* Each axis is resampled in turn, and rounded to 8 bits. The weights come from exactly rounded operations, and the sums
   are in integers, so every CPU gets the same pixels. */
#include "image/resample.h"

#include <math.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/exact_math.h"

enum {
    WEIGHT_BITS = 22,
    STRIP_ROWS = 32,
    LANES = 3 * STRIP_ROWS, /* bytes that are summed side by side */
};

static const double reaches[] = {[KERF_LANCZOS] = 3, [KERF_BILINEAR] = 1, [KERF_BICUBIC] = 2};

static double sinc(double x) {
    double sine = 0, cosine = 0;
    kerf_sincos(x * KERF_PI, &sine, &cosine);
    return x == 0 ? 1 : sine / (x * KERF_PI);
}

static double weight_at(kerf_filter filter, double offset) {
    const double x = fabs(offset);
    if (x >= reaches[filter]) return 0;
    if (filter == KERF_BILINEAR) return 1 - x;
    if (filter == KERF_LANCZOS) return sinc(x) * sinc(x / 3);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

/* The pixels that make one pixel of the result. */
typedef struct {
    size_t first, count;
    const int32_t *weights;
} window;

/* The filter widens when it shrinks a picture, so that every pixel counts. NULL if memory ran out. */
static const window *make_windows(kerf_arena *arena, uint32_t from, uint32_t to, kerf_filter filter) {
    const double scale = (double)from / to, width = KERF_MAX(scale, 1), reach = reaches[filter] * width;
    const size_t most = 2 * (size_t)ceil(reach) + 1;
    window *windows = KERF_ARENA_NEW(arena, window, to);
    int32_t *weights = KERF_ARENA_NEW(arena, int32_t, most *to);
    double *values = KERF_ARENA_NEW(arena, double, most);
    if (!windows || !weights || !values) return NULL;
    for (uint32_t i = 0; i < to; i++, weights += most) {
        const double center = (i + 0.5) * scale;
        const size_t first = (size_t)fmax(center - reach + 0.5, 0);
        const size_t count = (size_t)fmin(center + reach + 0.5, from) - first;
        double total = 0;
        for (size_t k = 0; k < count; k++)
            total += values[k] = weight_at(filter, ((double)(first + k) - center + 0.5) * (1 / width));
        for (size_t k = 0; k < count; k++) weights[k] = (int32_t)lround(values[k] / total * (1 << WEIGHT_BITS));
        windows[i] = (window){first, count, weights};
    }
    return windows;
}

/* out[size] is the weighted sum of the window's lines of in[][size]. */
static inline __attribute__((always_inline)) void sum_lines(uint8_t *restrict out, const uint8_t *in, size_t size,
                                                            const window *lines) {
    for (size_t start = 0; start < size; start += LANES) {
        const size_t lanes = KERF_MIN(size - start, LANES);
        int32_t sums[LANES];
        for (size_t i = 0; i < LANES; i++) sums[i] = 1 << (WEIGHT_BITS - 1);
        for (size_t k = 0; k < lines->count; k++) {
            const uint8_t *line = in + (lines->first + k) * size + start;
            const int32_t weight = lines->weights[k];
            for (size_t i = 0; i < lanes; i++) sums[i] += weight * line[i];
        }
        for (size_t i = 0; i < lanes; i++) out[start + i] = (uint8_t)KERF_MIN(KERF_MAX(sums[i], 0) >> WEIGHT_BITS, 255);
    }
}

#ifdef __x86_64__
/* Plain x86-64 cannot multiply vectors of 32-bit integers. */
__attribute__((target("avx2"))) static void sum_lines_avx2(uint8_t *out, const uint8_t *in, size_t size,
                                                           const window *lines) {
    sum_lines(out, in, size, lines);
}
#endif

/* out[count][size], from in[][size]. */
static void resample_lines(uint8_t *out, const uint8_t *in, size_t size, const window *windows, size_t count) {
    for (size_t i = 0; i < count; i++, out += size) {
#ifdef __x86_64__
        if (__builtin_cpu_supports("avx2")) {
            sum_lines_avx2(out, in, size, &windows[i]);
            continue;
        }
#endif
        sum_lines(out, in, size, &windows[i]);
    }
}

/* out[columns][rows][3], from in[rows][columns][3]. */
static void transpose(uint8_t *out, const uint8_t *in, size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++, in += 3) memcpy(out + 3 * (column * rows + row), in, 3);
}

/* A strip of rows is transposed, so that its columns are summed as lines. */
static bool resample_columns(kerf_picture *out, const kerf_picture *in, const window *windows, kerf_arena *arena) {
    const size_t from = in->extent.width, to = out->extent.width, height = in->extent.height;
    uint8_t *before = kerf_arena_alloc(arena, from, LANES), *after = kerf_arena_alloc(arena, to, LANES);
    if (!before || !after) return false;
    for (size_t y = 0; y < height; y += STRIP_ROWS) {
        const size_t rows = KERF_MIN(height - y, STRIP_ROWS);
        transpose(before, in->pixels + 3 * y * from, rows, from);
        resample_lines(after, before, 3 * rows, windows, to);
        transpose(out->pixels + 3 * y * to, after, to, rows);
    }
    return true;
}

/* `extent` differs from the picture's on one axis at most. */
static kerf_status resample_axis(kerf_picture *picture, kerf_extent extent, kerf_filter filter, kerf_error *err) {
    const kerf_extent from = picture->extent;
    const bool is_vertical = extent.height != from.height;
    if (!is_vertical && extent.width == from.width) return KERF_OK;
    kerf_arena arena = {0};
    kerf_picture made = {extent, malloc(3 * kerf_area(extent))};
    const window *windows = is_vertical ? make_windows(&arena, from.height, extent.height, filter)
                                        : make_windows(&arena, from.width, extent.width, filter);
    bool is_done = made.pixels && windows;
    if (is_done && is_vertical)
        resample_lines(made.pixels, picture->pixels, (size_t)3 * from.width, windows, extent.height);
    else if (is_done)
        is_done = resample_columns(&made, picture, windows, &arena);
    kerf_arena_free(&arena);
    free(is_done ? picture->pixels : made.pixels);
    if (is_done) *picture = made;
    return is_done ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_resample(kerf_picture *picture, kerf_extent extent, kerf_filter filter, kerf_error *err) {
    const kerf_extent from = picture->extent;
    /* The order changes the rounding. This is Pillow's, which also keeps the picture between small. */
    const int64_t lost_rows = (int64_t)from.height - extent.height, lost_columns = (int64_t)from.width - extent.width;
    const bool rows_first = lost_rows > 0 && lost_rows > 2 * lost_columns;
    const kerf_extent between =
        rows_first ? (kerf_extent){from.width, extent.height} : (kerf_extent){extent.width, from.height};
    KERF_TRY(resample_axis(picture, between, filter, err));
    return resample_axis(picture, extent, filter, err);
}
