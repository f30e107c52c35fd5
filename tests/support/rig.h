/* A model's weights on a device, with no engine: the test makes the plans and the steps. */
#ifndef KERF_TESTS_RIG_H
#define KERF_TESTS_RIG_H

#include "tune/dispatch.h"

typedef struct {
    kerf_arena arena;
    kerf_checkpoint *checkpoint;
    kerf_device *device;
    kerf_graph graph; /* lowered */
    kerf_rules rules;
    kerf_plan plan;
    kerf_program *program;
} test_rig;

/* `quant` and `user_rules` may be NULL. */
void test_rig_open(test_rig *r, const char *model, const char *quant, kerf_device_options device,
                   const char *user_rules);
void test_rig_close(test_rig *r);

/* All the rig's rules, estimated picks and an f16 cache. */
kerf_planner test_rig_planner(test_rig *r);

/* Plans the body with the reference rules and `rule`, which may be NULL, and its lever. Returns whether it fired. */
bool test_rig_plan_with(test_rig *r, const kerf_rule *rule, kerf_mode mode, uint32_t min_rows, uint32_t max_rows);

/* Compiles the plan, on a new workspace that holds nothing from earlier steps. */
kerf_status test_rig_compile(test_rig *r, uint32_t pages, uint32_t slots, kerf_error *err);

/* A row of the body's last node. */
const float *test_rig_output(const test_rig *r, uint32_t row);

#endif
