/* Expands a rule's `repeat`, `copies` and selectors into the calls that a backend makes for one group in one step. */
#ifndef KERF_PLAN_REPEAT_H
#define KERF_PLAN_REPEAT_H

#include "plan/step.h"

/* A launch takes its own snapshots, unless copies follow it. A copy saves the state after its row to a snapshot. */
typedef enum { KERF_CALL_LAUNCH, KERF_CALL_LAUNCH_BEFORE_COPY, KERF_CALL_COPY } kerf_call_kind;

typedef struct {
    kerf_call_kind kind;
    enum { KERF_WHOLE_STEP, KERF_WHOLE_RUN, KERF_WHOLE_SPAN, KERF_SOME_ROWS } extent;
    uint32_t run; /* under a per_run rule */
    kerf_step_row first;
    uint32_t rows;
} kerf_call;

/* Fails unless the group's rule launches one kernel once for each row. Only a kernel with state may be launched in
   parts. Unless it takes `any_rows`, a part is a run, a span, or one row whose snapshot a copy takes. */
kerf_status kerf_repeat_check(const kerf_plan *plan, const kerf_group *group, bool any_rows, kerf_error *err);

/* Gives `issue` each call in order. The rule passed kerf_repeat_check, and the step kerf_step_check. */
kerf_status kerf_repeat_expand(const kerf_rule *rule, const kerf_step *step,
                               kerf_status (*issue)(void *user, const kerf_call *call, kerf_error *err), void *user,
                               kerf_error *err);

enum { KERF_READ_PARTS = 4 };

/* The parts of a body step that its plan's tail must run: they hold every row that is read, and the last. Returns
   their count. */
uint32_t kerf_read_parts(kerf_call out[KERF_READ_PARTS], const kerf_step *step);

static inline size_t kerf_repeat_most_calls(const kerf_rule *rule, uint32_t rows) {
    return rule->repeat.kind == KERF_REPEAT_ONCE ? 1 : (size_t)2 * rows;
}

/* Whether each of the step's calls is of the whole step or of a whole run, so that a GPU can record them once for all
   such steps. `runs` gets the number of runs if the calls depend on that, and otherwise 0. */
bool kerf_repeat_is_regular(uint32_t *runs, const kerf_plan *plan, const kerf_step *step);

#endif
