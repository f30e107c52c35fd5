/* What each layer of a model would take of one device's memory, estimated without a plan. */
#ifndef KERF_EXECUTOR_ESTIMATE_H
#define KERF_EXECUTOR_ESTIMATE_H

#include "executor/placement.h"

typedef struct {
    uint64_t room; /* the device's memory, less its reserve and a bound on its scratch */
    /* By layer: weights, and one sequence's keys, values and states. The first has the prologue's weights too, and the
       last the epilogue's. */
    uint64_t *own;
    uint64_t *experts; /* by layer: its experts, which `own` leaves out */
} kerf_memory_estimate;

kerf_status kerf_estimate_memory(kerf_memory_estimate *out, kerf_arena *arena, const kerf_graph *graph,
                                 const kerf_device *device, uint64_t memory_bytes,
                                 const kerf_placement_options *options, kerf_error *err);

#endif
