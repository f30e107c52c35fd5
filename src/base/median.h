#ifndef KERF_BASE_MEDIAN_H
#define KERF_BASE_MEDIAN_H

#include <stddef.h>

/* The median, or NaN if there are no samples. It leaves them unsorted and takes quadratic time, so pass few. */
double kerf_median(const double *samples, size_t count);

#endif
