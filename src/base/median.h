#ifndef KERF_BASE_MEDIAN_H
#define KERF_BASE_MEDIAN_H

#include <stddef.h>

/* Of a few samples, which stay in their order: it takes quadratic time. NaN if there are none. */
double kerf_median(const double *samples, size_t count);

#endif
