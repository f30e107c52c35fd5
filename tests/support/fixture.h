/* A model's weights on a device, with no engine: the test makes the plans and the steps. */
#ifndef KERF_TESTS_SUPPORT_FIXTURE_H
#define KERF_TESTS_SUPPORT_FIXTURE_H

#include "tune/dispatch.h"

typedef struct {
    kerf_arena arena;
    kerf_checkpoint *checkpoint;
    kerf_device *device;
    kerf_graph graph; /* lowered */
    kerf_rules rules;
    kerf_plan plan;
    kerf_program *program;
} test_fixture;

/* `quant` and `user_rules` may be NULL. */
void test_fixture_open(test_fixture *r, const char *model, const char *quant, kerf_device_options device,
                       const char *user_rules);
void test_fixture_close(test_fixture *r);

/* All the fixture's rules, estimated picks and an f16 cache. */
kerf_planner test_fixture_planner(test_fixture *r);

/* Plans the body with the reference rules and `rule`, which may be NULL, and its lever. Returns whether it fired. */
bool test_fixture_plan_with(test_fixture *r, const kerf_rule *rule, kerf_mode mode, uint32_t min_rows,
                            uint32_t max_rows);

/* Compiles the plan, on a new workspace that holds nothing from earlier steps. */
kerf_status test_fixture_compile(test_fixture *r, uint32_t pages, uint32_t slots, kerf_error *err);

static inline kerf_group_range test_all_groups(const kerf_plan *plan) {
    return (kerf_group_range){.count = plan->group_count};
}

/* A row of the body's last node. */
const float *test_fixture_output(const test_fixture *r, uint32_t row);

#endif
