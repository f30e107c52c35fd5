/* Checks and times a workload's siblings in place: it runs the model's real layers, with another sibling in each. So
   the weights are as cold as in use, the data are real, and one pass samples every case. */
#ifndef KERF_TUNE_MEASURE_H
#define KERF_TUNE_MEASURE_H

#include "kerf/tune.h"
#include "tune/comparison.h"
#include "tune/fixture.h"

/* One problem in a workload, with a program for each sibling that can do it. */
typedef struct {
    kerf_problem problem;
    kerf_section section;
    uint32_t first_group, last_group; /* of those that have the problem, with one rule and size */
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    kerf_program *programs[KERF_SIBLING_LIMIT];
    double errors[KERF_SIBLING_LIMIT];
    uint32_t wrong;             /* a bit for each sibling */
    uint32_t reference;         /* the sibling that the others must agree with */
    kerf_comparison comparison; /* its candidates are the siblings */
    bool checked;
} kerf_tune_case;

/* check.c. Each adds to `wrong` the siblings whose results are not the reference's. The first compares stored outputs,
   and sets `errors`; the arena must hold the inputs of the case's first group. */
kerf_status kerf_tune_case_check_outputs(kerf_tune_case *c, kerf_workload *workload, kerf_error *err);

/* Keys, values and recurrent state cannot be read back, so this compares what reads them. It overwrites the arena. */
kerf_status kerf_tune_case_check_cache(kerf_tune_case *c, kerf_workload *workload, kerf_error *err);

typedef struct {
    kerf_workload *workload;
    kerf_dispatcher *dispatcher; /* for the launches that are not being measured */
    kerf_pass usual;
    kerf_tune_case **cases;
    size_t case_count;
} kerf_measurement;

/* Makes a case of each problem in the workload that the table does not cover, in the workload's arena. */
kerf_status kerf_measurement_start(kerf_measurement *out, kerf_workload *workload, kerf_dispatcher *dispatcher,
                                   kerf_reach reach, kerf_error *err);

/* If it stops early, some cases may still be decided. */
kerf_status kerf_measurement_run(kerf_measurement *m, kerf_error *err);

bool kerf_tune_case_is_decided(const kerf_tune_case *c);

/* whole_steps.c. Leaves the device at the thread count, up to its present one, that is best for decoding and short
   prompts together. */
kerf_status kerf_tune_threads(kerf_fixture *fixture, kerf_picker picker, kerf_error *err);

/* Times the workload's step under both pickers, in turns. */
kerf_status kerf_confirm_picks(kerf_tune_gain *out, kerf_workload *workload, kerf_picker estimated, kerf_picker tuned,
                               kerf_error *err);

#endif
