/* Running one step on several devices. Each runs its own plan, and stops at each transfer. */
#ifndef KERF_DEVICE_PIPELINE_H
#define KERF_DEVICE_PIPELINE_H

#include "device/device.h"

/* One device's part of a step. */
typedef struct {
    kerf_device *device;
    const kerf_plan *plan;
    const kerf_program *program;
    uint32_t next; /* the group that it has come to; 0 at the start */
} kerf_pipeline_stage;

/* Groups [first, first + count) of a plan, which ran without a break from `start_ns` on kerf_now_ns's clock. */
typedef struct {
    const kerf_plan *plan;
    uint32_t rows, first, count;
    uint64_t start_ns;
    const uint64_t *group_ns; /* one for each of them */
} kerf_timed_groups;

typedef struct {
    void (*ran)(void *user, const kerf_timed_groups *timed);
    void *user;
} kerf_tracer;

/* The transport. `move` does one transfer node for the step's rows, with the device's `fetch` or `put`. Transfers come
   in the order of their numbers, a send just before its receive, so a link may block until the other end is there. */
typedef struct kerf_link {
    kerf_status (*move)(struct kerf_link *link, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                        kerf_error *err);
    void (*close)(struct kerf_link *link);
    /* In place of `move`, if the devices do their own transfers: all of kerf_pipeline_run. */
    kerf_status (*run)(struct kerf_link *link, const kerf_pipeline_stage *stages, uint32_t count, const kerf_step *step,
                       const kerf_tracer *tracer, kerf_error *err);
} kerf_link;

/* Does a transfer's part on the stage's device: a send copies its rows to `host`, and any other from there. */
kerf_status kerf_pipeline_copy(const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows, void *host,
                               kerf_error *err);

/* The link between devices of one process, for transfers of at most `bytes`. It must close before `device`, whose
   backend may have allocated its memory. */
kerf_status kerf_local_link_open(kerf_link **out, kerf_device *device, size_t bytes, kerf_error *err);

/* The most bytes that one of the plan's transfers moves, other than partial ones; 0 if it has none. */
size_t kerf_transfer_bytes(const kerf_plan *plan);

/* Moves `next` on to a transfer or the end, and runs nothing. */
void kerf_pipeline_advance(kerf_pipeline_stage *stage);

/* Of stages that each stand at a transfer or at their end, the one whose turn it is; NULL if all have ended. */
kerf_pipeline_stage *kerf_pipeline_next(kerf_pipeline_stage *stages, uint32_t count);

/* Once a stage's last group is submitted: waits for an epilogue, unless the step `never_waits`. */
kerf_status kerf_pipeline_end(const kerf_pipeline_stage *stage, const kerf_step *step, kerf_error *err);

/* Submits all the stages' groups, and ends them. A step with `group_ns`, which has room for any stage's groups, is
   reported to the tracer. */
kerf_status kerf_pipeline_run(kerf_pipeline_stage *stages, uint32_t count, kerf_link *link, const kerf_step *step,
                              const kerf_tracer *tracer, kerf_error *err);

#endif
