#include "support/fixture.h"

#include "circuit/encoder.h"
#include "support/test.h"

void test_fixture_open(test_fixture *r, const char *model, const char *quant, kerf_device_options device,
                       const char *user_rules) {
    kerf_graph graph;
    *r = (test_fixture){0};
    assert_ok(kerf_checkpoint_open(&r->checkpoint, model, &err));
    assert_ok(kerf_device_open(&r->device, &device, &err));
    static const kerf_head first_token = {KERF_HEAD_LAYERS, .pooling = KERF_POOL_FIRST};
    bool is_encoder = false;
    assert_ok(kerf_is_bidirectional(&is_encoder, r->checkpoint, NULL, &err));
    const kerf_graph_options options = {.quant = quant, .head = is_encoder ? &first_token : NULL};
    assert_ok(kerf_graph_build(&graph, &r->arena, r->checkpoint, &options, &err));
    assert_ok(kerf_graph_lower(&r->graph, &r->arena, &graph, &r->device->target.arithmetic, &err));
    assert_ok(kerf_rules_load(&r->rules, &r->arena, r->device->target.arithmetic.rule_file, user_rules, &err));
    assert_ok(kerf_device_load(r->device, &r->graph, NULL, &err));
}

void test_fixture_close(test_fixture *r) {
    r->device->ops->close(r->device);
    kerf_checkpoint_free(r->checkpoint);
    kerf_arena_free(&r->arena);
}

kerf_planner test_fixture_planner(test_fixture *r) {
    static const kerf_run run = {.k = 1, .n = 1};
    return (kerf_planner){.graph = &r->graph,
                          .rules = &r->rules,
                          .target = &r->device->target,
                          .policy.kv_type = KERF_F16,
                          .picker = kerf_estimating_picker(r->device),
                          .runs = &run,
                          .run_count = 1};
}

bool test_fixture_plan_with(test_fixture *r, const kerf_rule *rule, kerf_mode mode, uint32_t min_rows,
                            uint32_t max_rows) {
    kerf_rule *items = KERF_ARENA_NEW(&r->arena, kerf_rule, r->rules.count);
    require(items, "out of memory");
    kerf_rules rules = {items, 0};
    for (const kerf_rule *other = r->rules.items; other < r->rules.items + r->rules.count; other++)
        if (other->numerics == KERF_NUMERICS_REFERENCE || other == rule) items[rules.count++] = *other;
    const char *const levers[] = {rule ? rule->lever : NULL, NULL};
    kerf_planner planner = test_fixture_planner(r);
    planner.rules = &rules, planner.policy.levers = levers;
    assert_ok(kerf_plan_build(&r->plan, &r->arena, &planner, KERF_BODY, mode, min_rows, max_rows, &err));
    for (uint32_t g = 0; rule && g < r->plan.group_count; g++)
        if (r->plan.groups[g].rule->id == rule->id) return true;
    return false;
}

kerf_status test_fixture_compile(test_fixture *r, uint32_t pages, uint32_t slots, kerf_error *err) {
    const kerf_workspace workspace = {{r->plan.arena_bytes}, {pages}, slots, r->plan.max_rows, r->plan.max_rows};
    KERF_TRY(r->device->ops->reserve(r->device, &workspace, KERF_F16, err));
    return r->device->ops->compile(r->device, &r->program, &r->arena, &r->plan, err);
}

const float *test_fixture_output(const test_fixture *r, uint32_t row) {
    return r->device->ops->read(r->device, r->program, r->graph.section_start[KERF_EPILOGUE] - 1, row);
}
