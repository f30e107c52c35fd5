/* Parts of the universal arithmetic that need no vector kernel, and that a GPU's host also computes. */
#ifndef KERF_DEVICE_CPU_SCALAR_H
#define KERF_DEVICE_CPU_SCALAR_H

#include "circuit/graph.h"

/* The kernels' `exp`. */
float kerf_scalar_exp(float x);

/* Writes a position's cosines, and then its sines. */
void kerf_rope_angles(float *y, const kerf_rope *rope, uint32_t position);

#endif
