/* The ops that turn a row into several streams of it, and back. */
#include <string.h>

#include "device/cpu/emit/tile_op.h"

void kerf_repeat_row(float *y, const float *x, size_t column, size_t n, size_t run, size_t count) {
    for (const size_t end = column + n; column < end;) {
        const float *from = x + column / (run * count) * run + column % run;
        const size_t size = KERF_MIN(run == 1 ? count - column % count : run - column % run, end - column);
        if (run > 1) memcpy(y, from, size * sizeof *y);
        for (size_t i = 0; run == 1 && i < size; i++) y[i] = *from;
        y += size, column += size;
    }
}

void kerf_mean_row(float *y, const float *x, size_t n, size_t width, size_t count) {
    memcpy(y, x, n * sizeof *y);
    for (size_t part = 1; part < count; part++)
        for (size_t i = 0; i < n; i++) y[i] += x[part * width + i];
    for (size_t i = 0; i < n; i++) y[i] = kerf_floored(y[i] / (float)count);
}
