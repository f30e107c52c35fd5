/* Checks and times a workload's siblings in place: it runs the model's real layers, with another sibling in each. So
   the weights are as cold as in use, the data are real, and one pass samples every case. */
#ifndef KERF_TUNE_MEASURE_H
#define KERF_TUNE_MEASURE_H

#include "tune/case.h"

typedef struct {
    kerf_workload *workload;
    kerf_dispatcher *dispatcher; /* for the launches that are not being measured */
    kerf_pass usual;
    kerf_tune_case **cases;
    size_t case_count;
} kerf_measurement;

/* Makes a case of each problem in the workload that the table does not cover. All of it lives in the workload's arena.
 */
kerf_status kerf_measurement_start(kerf_measurement *out, kerf_workload *workload, kerf_dispatcher *dispatcher,
                                   kerf_reach reach, kerf_error *err);

/* If it stops early, some cases may still be decided. */
kerf_status kerf_measurement_run(kerf_measurement *m, kerf_error *err);

bool kerf_tune_case_is_decided(const kerf_tune_case *c);

#endif
