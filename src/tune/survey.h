/* Which parts of a bundle fit a device, and field by field why the others do not. */
#ifndef KERF_TUNE_SURVEY_H
#define KERF_TUNE_SURVEY_H

#include "kerf/tune.h"
#include "tune/dispatch.h"

/* Set the first three fields, and zero the rest. */
typedef struct {
    kerf_arena *arena; /* holds the sections */
    const kerf_device *device;
    bool threads_are_free; /* a tuned thread count may still replace the device's */
    kerf_bundle_section **sections;
    size_t count, capacity;
} kerf_survey;

/* Adds a section for each run of entries from one machine. */
kerf_status kerf_survey_profile(kerf_survey *survey, const kerf_profile *profile, kerf_error *err);

/* Counts one compiled kernel. Those of one fingerprint must come together, after the profile. */
kerf_status kerf_survey_code(kerf_survey *survey, const char *fingerprint, kerf_error *err);

/* Of the sections that fit, else of all, the one with the fewest differences; NULL if there are no sections. */
const kerf_bundle_section *kerf_survey_closest(const kerf_survey *survey);

#endif
