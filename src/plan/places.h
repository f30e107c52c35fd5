/* Gives each stored value a place in one arena, reusing the bytes of values that are no longer live. */
#ifndef KERF_PLAN_PLACES_H
#define KERF_PLAN_PLACES_H

#include "plan/plan.h"

/* Sets the plan's `places` and `scratch`, which live in `arena`, and `arena_bytes` from its groups. */
kerf_status kerf_plan_place_values(kerf_plan *plan, kerf_arena *arena, kerf_arena *scratch, const kerf_target *target,
                                   kerf_error *err);

#endif
