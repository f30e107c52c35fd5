#include "base/median.h"

#include <math.h>

/* The sample that would stand at `rank` if they were sorted. */
static double ranked(const double *samples, size_t count, size_t rank) {
    for (size_t i = 0; i < count; i++) {
        size_t below = 0, equal = 0;
        for (size_t j = 0; j < count; j++) below += samples[j] < samples[i], equal += samples[j] == samples[i];
        if (below <= rank && rank < below + equal) return samples[i];
    }
    return NAN;
}

double kerf_median(const double *samples, size_t count) {
    return (ranked(samples, count, (count - 1) / 2) + ranked(samples, count, count / 2)) / 2;
}
