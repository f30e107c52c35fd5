/* A step cut into the microbatches of a pipeline. */
#ifndef KERF_PLAN_MICROBATCH_H
#define KERF_PLAN_MICROBATCH_H

#include "plan/step.h"

/* Room for the spans and runs of any one step. */
typedef struct {
    kerf_span *spans;
    kerf_run *runs;
} kerf_step_room;

/* How far a body step has been cut. It starts zeroed. */
typedef struct {
    uint32_t row, span, span_row, run, run_span;
} kerf_step_cursor;

/* Makes the next microbatch, in the room. It has at most `rows`, unless it ends with a span that cannot be cut: one of
   a draft, whose states must be kept row by row. */
kerf_step kerf_step_microbatch(kerf_step_cursor *at, kerf_step_room room, const kerf_step *whole, kerf_mode mode,
                               uint32_t rows);

/* The most rows of a microbatch, if a step is to pass through the stages soonest. A step of `break_even` rows computes
   for as long as it reads weights. */
uint32_t kerf_microbatch_rows(uint32_t stages, double break_even, uint32_t rows);

#endif
