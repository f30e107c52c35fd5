// Tries what the kernels take for granted. A thread reads a row of a, b and c, and writes the results in the order of
// universal/services.c.
#include "step.h"

KERNEL {
    const uint row = BLOCK_X * THREADS + THREAD;
    const float a = float_at(x_row(row), 0u), b = float_at(x_row(row), 1u), c = float_at(x_row(row), 2u);
    set_float(y_row(row), 0u, a * c + b);
    set_float(y_row(row), 1u, divide(a, b));
    set_float(y_row(row), 2u, square_root(a));
    set_float(y_row(row), 3u, from_f16(bits_of(c)));
    set_float(y_row(row), 4u, float(dot_bytes(bits_of(a), bits_of(b), int(row))));
    set_float(y_row(row), 5u, fused(a, b, c));
    set_float(y_row(row), 6u, exp_of(a));
}
