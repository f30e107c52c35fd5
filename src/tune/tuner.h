/* A whole tuning: the thread count, the peaks, the missing cases, and the check of whole steps. */
#ifndef KERF_TUNE_TUNER_H
#define KERF_TUNE_TUNER_H

#include "kerf/tune.h"
#include "store/store.h"
#include "tune/fixture.h"

typedef struct {
    kerf_fixture fixture;
    kerf_profile *known; /* what is measured joins it, and the store */
    kerf_store *store;
    bool tunes_threads;
} kerf_tuning;

/* The report's lists live in `arena`. The weights are loaded only if something is missing. */
kerf_status kerf_tuning_run(kerf_tune_report *out, kerf_arena *arena, kerf_tuning *tuning, kerf_error *err);

#endif
