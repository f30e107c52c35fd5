/* A tuning case: one problem in a workload, with a program for each sibling that can do it. */
#ifndef KERF_TUNE_CASE_H
#define KERF_TUNE_CASE_H

#include "tune/comparison.h"
#include "tune/fixture.h"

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

/* Each check adds to `wrong` the siblings whose results are not the reference's. */

/* Compares stored outputs, and sets `errors`. The arena must hold the inputs of the case's first group. */
kerf_status kerf_tune_case_check_outputs(kerf_tune_case *c, kerf_workload *workload, kerf_error *err);

/* Keys, values and recurrent state cannot be read back, so this compares what reads them. It overwrites the arena. */
kerf_status kerf_tune_case_check_cache(kerf_tune_case *c, kerf_workload *workload, kerf_error *err);

#endif
