/* Comparisons between whole steps, on the wall clock. */
#ifndef KERF_TUNE_WHOLE_STEPS_H
#define KERF_TUNE_WHOLE_STEPS_H

#include "kerf/tune.h"
#include "tune/fixture.h"

/* Leaves the device at the count, up to its present one, that is best for decoding and short prompts together. */
kerf_status kerf_tune_threads(kerf_fixture *fixture, kerf_picker picker, kerf_error *err);

/* Times the workload's step under both pickers, in turns. */
kerf_status kerf_confirm_picks(kerf_tune_gain *out, kerf_workload *workload, kerf_picker estimated, kerf_picker tuned,
                               kerf_error *err);

#endif
