/* Which parts of a bundle fit a device, and field by field why the others do not. */
#ifndef KERF_TUNE_BUNDLE_FIT_H
#define KERF_TUNE_BUNDLE_FIT_H

#include "kerf/tune.h"
#include "tune/dispatch.h"

/* Set the first three fields, and zero the rest. */
typedef struct {
    kerf_arena *arena; /* holds the sections */
    const kerf_device *device;
    bool threads_are_free; /* a tuned thread count may still replace the device's */
    kerf_bundle_section **sections;
    size_t count, capacity;
} kerf_bundle_fit;

/* Adds a section for each run of entries from one machine. */
kerf_status kerf_bundle_fit_profile(kerf_bundle_fit *fit, const kerf_profile *profile, kerf_error *err);

/* Counts one compiled kernel. Those of one fingerprint must come together, after the profile. */
kerf_status kerf_bundle_fit_code(kerf_bundle_fit *fit, const char *fingerprint, kerf_error *err);

/* Of the sections that fit, else of all, the one with the fewest differences; NULL if there are no sections. */
const kerf_bundle_section *kerf_bundle_fit_closest(const kerf_bundle_fit *fit);

#endif
