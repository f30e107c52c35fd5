/* What tuning runs on: a device with the model's real weights, and synthetic steps on scratch KV pages and slots. */
#ifndef KERF_TUNE_FIXTURE_H
#define KERF_TUNE_FIXTURE_H

#include "device/pipeline.h"
#include "tune/dispatch.h"

typedef struct {
    kerf_device *device;
    kerf_planner planner;          /* its picker is not used */
    const kerf_plan *const *plans; /* all that an engine would run */
    size_t plan_count;
    kerf_workspace workspace; /* the engine's; the fixture sizes the pages and slots itself */
    const kerf_observer *observer;
    uint64_t (*clock)(void);
    uint64_t budget_ns;

    bool started;
    uint32_t depth;                /* positions that every sequence already holds */
    uint32_t sequences_with_state; /* the most of a step, each of which needs a slot */
    uint64_t deadline, polled;
    uint64_t done, total; /* for the observer */
    bool expired;
} kerf_fixture;

/* A workload: a body plan and an epilogue plan that run one after the other, and their synthetic steps. */
typedef struct {
    kerf_link link; /* stands for the other devices of a split model: it drops what is sent, and gives random rows */
    kerf_fixture *fixture;
    const kerf_plan *plans[KERF_SECTION_COUNT];
    kerf_step steps[KERF_SECTION_COUNT];
    uint64_t *group_ns;
    const kerf_step *running;
    float *fake_rows, *sent; /* rows for a plan's receives and from its sends; NULL until they are needed */
    kerf_arena arena;
} kerf_workload;

/* Loads the weights and starts the budget, unless that is done. */
kerf_status kerf_fixture_start(kerf_fixture *fixture, kerf_picker picker, kerf_error *err);

/* Fails with KERF_E_CANCELLED if the caller cancels, or if the budget is spent, which also sets `expired`. */
kerf_status kerf_fixture_poll(kerf_fixture *fixture, kerf_error *err);

/* The plan whose most rows are closest to `rows`, or NULL if the section has none in that mode. */
const kerf_plan *kerf_fixture_plan(const kerf_fixture *fixture, kerf_section section, kerf_mode mode, uint32_t rows);

/* Pairs `plan` with the closest of the other section. */
kerf_workload kerf_workload_pair(kerf_fixture *fixture, const kerf_plan *plan);
/* Makes the steps, on a fixture that has started. The caller frees the workload's arena. */
kerf_status kerf_workload_prepare(kerf_workload *workload, kerf_error *err);

/* A step of the first `rows` rows. Each `variant` has other tokens. */
kerf_status kerf_workload_step(kerf_step *out, kerf_workload *workload, kerf_section section, uint32_t rows,
                               uint32_t variant, kerf_error *err);

/* The section's plan with other picks. Its groups and layout stay, so programs can take over from one another. */
kerf_status kerf_workload_compile(kerf_program **out, kerf_workload *workload, kerf_section section, kerf_picker picker,
                                  kerf_error *err);

/* Runs some of a program's groups alone. */
kerf_status kerf_workload_run_groups(kerf_workload *workload, const kerf_program *program, const kerf_step *step,
                                     uint32_t first, uint32_t count, kerf_error *err);

/* Both of a workload's plans, compiled with one picker. */
typedef struct {
    kerf_program *programs[KERF_SECTION_COUNT];
} kerf_pass;

kerf_status kerf_pass_compile(kerf_pass *out, kerf_workload *workload, kerf_picker picker, kerf_error *err);
kerf_status kerf_pass_time(double *ns, kerf_workload *workload, const kerf_pass *pass, kerf_error *err);

#endif
