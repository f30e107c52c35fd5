/* The memory budget of all requests together, in two halves. `held` counts what jobs keep while they wait on the model
   or the client; a job that finds it full is refused. `working` counts the brief work of reading a body or writing a
   reply; a job that finds it full waits. */
#ifndef KERF_SERVER_BUDGET_H
#define KERF_SERVER_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    size_t half;
    atomic_size_t held, working;
} srv_budget;

/* Takes `more` bytes for a job that holds `own`. It fails unless as much stays free as the job then holds, so large
   jobs cannot crowd out small ones. */
bool srv_budget_hold(srv_budget *budget, size_t own, size_t more);
static inline void srv_budget_release(srv_budget *budget, size_t bytes) { budget->held -= bytes; }

/* Whether a job of this size could be held with no others. */
static inline bool srv_budget_could_hold(const srv_budget *budget, size_t bytes) { return bytes <= budget->half / 2; }

/* Returns what to pass to srv_budget_end_work, or 0 if there is no room yet. Work of any size can start once little
   else is under way, and leaves room for small work beside it. */
size_t srv_budget_begin_work(srv_budget *budget, size_t bytes);
static inline void srv_budget_end_work(srv_budget *budget, size_t taken) { budget->working -= taken; }

#endif
