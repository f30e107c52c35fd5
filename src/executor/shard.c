#include "executor/shard.h"

#include <stdlib.h>

const kerf_compiled *kerf_plan_set_find(const kerf_plan_set *set, kerf_section section, kerf_mode mode, uint32_t rows) {
    for (size_t i = 0; i < set->count; i++) {
        const kerf_plan *plan = &set->items[i].plan;
        if (plan->section == section && plan->mode == mode && plan->min_rows <= rows && rows <= plan->max_rows)
            return &set->items[i];
    }
    return NULL;
}

double kerf_plan_ns(const kerf_plan *plan) {
    double ns = 0;
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++)
        for (uint32_t k = 0; k < group->rule->kernel_count; k++) ns += group->picks[k].chosen.ns;
    return ns;
}

static void free_plans(kerf_plan_set *set) {
    kerf_arena_free(&set->arena);
    free(set->items);
    *set = (kerf_plan_set){0};
}

static bool admits_any(const kerf_rule *rule) {
    (void)rule;
    return true;
}

bool kerf_rule_covers_all_runs(const kerf_rule *rule) {
    for (uint32_t k = 1; k <= 1 + KERF_DRAFT_LIMIT; k++)
        for (uint32_t n = 1; n * k <= KERF_VERIFY_ROWS; n++)
            if (!kerf_rule_select(rule, (kerf_run){k, n, true, kerf_is_carried(k)}) ||
                (n > 1 && !kerf_rule_select(rule, (kerf_run){k, n, false, kerf_is_carried(k)})))
                return false;
    return true;
}

static bool has_gaps(const kerf_plan *plan) {
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++)
        if (group->rule->repeat.kind == KERF_REPEAT_PER_RUN && !kerf_rule_covers_all_runs(group->rule)) return true;
    return false;
}

static kerf_status add_plan(kerf_plan_set *set, const kerf_planner *planner, kerf_section section, kerf_mode mode,
                            kerf_bounds rows, kerf_error *err) {
    if (!KERF_RESERVE(set->items, set->capacity, set->count + 1)) return kerf_fail_memory(err);
    kerf_compiled *item = &set->items[set->count++];
    item->program = NULL;
    KERF_TRY(kerf_plan_build(&item->plan, &set->arena, planner, section, mode, rows.lo, rows.hi, err));
    item->has_gaps = has_gaps(&item->plan);
    return KERF_OK;
}

static kerf_status build_plans(kerf_plan_set *set, const kerf_planner *planner, const kerf_step_limits *limits,
                               kerf_error *err) {
    kerf_planner gapless = *planner;
    gapless.admits = kerf_rule_covers_all_runs;
    free_plans(set);
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++)
        for (kerf_mode mode = 0; mode < KERF_MODE_COUNT; mode++)
            for (kerf_bounds rows = {0, KERF_MAX(limits->least_rows, 1) - 1}; rows.hi < limits->rows[section][mode];) {
                kerf_plan_bucket(&rows.lo, &rows.hi, planner->rules, rows.hi + 1, limits->rows[section][mode]);
                KERF_TRY(add_plan(set, planner, section, mode, rows, err));
                if (set->items[set->count - 1].has_gaps) KERF_TRY(add_plan(set, &gapless, section, mode, rows, err));
            }
    return KERF_OK;
}

/* A device that cannot run these steps still serves text. */
static kerf_status plan_images(kerf_shard *shard, kerf_planner planner, kerf_error *err) {
    shard->image_refusal = (kerf_error){0};
    for (kerf_guest *body = shard->with_images; body < shard->with_images + KERF_COUNT(shard->with_images); body++) {
        planner.graph = &body->graph;
        const kerf_status status = build_plans(&body->plans, &planner, &body->limits, &shard->image_refusal);
        if (status != KERF_OK) free_plans(&body->plans);
        if (status != KERF_OK && status != KERF_E_UNSUPPORTED) return kerf_fail_again(err, &shard->image_refusal);
    }
    return KERF_OK;
}

kerf_status kerf_shard_plan(kerf_shard *shard, kerf_policy policy, const kerf_step_limits *limits, kerf_error *err) {
    shard->planner = (kerf_planner){.graph = &shard->graph,
                                    .rules = &shard->rules,
                                    .target = &shard->device->target,
                                    .policy = policy,
                                    .picker = shard->picker,
                                    .admits = admits_any};
    KERF_TRY(build_plans(&shard->plans, &shard->planner, limits, err));
    kerf_dispatcher lenient = shard->dispatcher;
    lenient.strict = false; /* tuning times the model's launches, and no guest's */
    kerf_planner planner = shard->planner;
    if (shard->dispatcher.strict) planner.picker = kerf_dispatch_picker(&lenient);
    planner.graph = &shard->adapted.graph;
    if (planner.graph->nodes) KERF_TRY(build_plans(&shard->adapted.plans, &planner, limits, err));
    for (uint32_t i = 0; i < shard->streamed_count; i++) {
        kerf_step_limits own = shard->streamed[i].limits;
        uint32_t *rows = &own.rows[KERF_BODY][KERF_MODE_PREFILL];
        *rows = KERF_MIN(*rows, limits->rows[KERF_BODY][KERF_MODE_PREFILL]);
        planner.graph = &shard->streamed[i].graph;
        KERF_TRY(build_plans(&shard->streamed[i].plans, &planner, &own, err));
    }
    planner.picker = kerf_dispatch_picker(&lenient);
    for (kerf_guest *guest = shard->guests; guest < shard->guests + shard->guest_count; guest++) {
        planner.graph = &guest->graph;
        KERF_TRY(build_plans(&guest->plans, &planner, &guest->limits, err));
    }
    return plan_images(shard, planner, err);
}

static void make_room(kerf_workspace *workspace, const kerf_plan_set *set) {
    for (size_t i = 0; i < set->count; i++) {
        const kerf_plan *plan = &set->items[i].plan;
        size_t *bytes = &workspace->arena_bytes[plan->section];
        *bytes = KERF_MAX(*bytes, plan->arena_bytes);
        workspace->max_rows = KERF_MAX(workspace->max_rows, plan->max_rows);
    }
}

void kerf_shard_measure(kerf_shard *shard) {
    const kerf_device *device = shard->device;
    shard->workspace = (kerf_workspace){0};
    shard->weight_bytes = shard->scratch_bytes = shard->kv_pool_bytes = 0;
    make_room(&shard->workspace, &shard->plans);
    make_room(&shard->workspace, &shard->adapted.plans);
    for (uint32_t i = 0; i < shard->streamed_count; i++) make_room(&shard->workspace, &shard->streamed[i].plans);
    for (size_t i = 0; i < KERF_COUNT(shard->with_images); i++)
        make_room(&shard->workspace, &shard->with_images[i].plans);
    for (uint32_t i = 0; i < shard->guest_count; i++) make_room(&shard->workspace, &shard->guests[i].plans);
    for (uint32_t w = 0; w < shard->graph.weight_count; w++)
        shard->weight_bytes += kerf_device_weight_bytes(device, &shard->graph.weights[w]);
    shard->weight_bytes -= device->streamed.host_bytes;
    for (uint32_t i = 0; i < device->streamed.frame_count; i++) shard->weight_bytes += device->streamed.frame_bytes[i];
    shard->scratch_bytes = shard->streaming_bytes;
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++)
        shard->scratch_bytes += shard->workspace.arena_bytes[section];
}

static kerf_status compile_plans(kerf_plan_set *set, kerf_device *device, const kerf_observer *observer,
                                 kerf_error *err) {
    for (kerf_compiled *item = set->items; item < set->items + set->count; item++)
        KERF_TRY(device->ops->compile(device, &item->program, &set->arena, &item->plan, err));
    return device->ops->build ? device->ops->build(device, observer, err) : KERF_OK;
}

kerf_status kerf_shard_compile(kerf_shard *shard, const kerf_observer *observer, kerf_error *err) {
    KERF_TRY(shard->device->ops->reserve(shard->device, &shard->workspace, shard->planner.policy.kv_type, err));
    KERF_TRY(compile_plans(&shard->plans, shard->device, observer, err));
    if (shard->adapted.plans.count) KERF_TRY(compile_plans(&shard->adapted.plans, shard->device, observer, err));
    for (uint32_t i = 0; i < shard->streamed_count; i++)
        KERF_TRY(compile_plans(&shard->streamed[i].plans, shard->device, observer, err));
    for (kerf_guest *body = shard->with_images; body < shard->with_images + KERF_COUNT(shard->with_images); body++)
        if (body->plans.count) KERF_TRY(compile_plans(&body->plans, shard->device, observer, err));
    for (uint32_t i = 0; i < shard->guest_count; i++)
        KERF_TRY(compile_plans(&shard->guests[i].plans, shard->device, observer, err));
    return KERF_OK;
}

static size_t most_transfer_bytes(const kerf_plan_set *set) {
    size_t bytes = 0;
    for (size_t i = 0; i < set->count; i++) bytes = KERF_MAX(bytes, kerf_transfer_bytes(&set->items[i].plan));
    return bytes;
}

size_t kerf_shard_transfer_bytes(const kerf_shard *shard) {
    size_t bytes = KERF_MAX(most_transfer_bytes(&shard->plans), most_transfer_bytes(&shard->with_images->plans));
    for (uint32_t i = 0; i < shard->streamed_count; i++)
        bytes = KERF_MAX(bytes, most_transfer_bytes(&shard->streamed[i].plans));
    return bytes;
}

void kerf_shard_set_memory(kerf_shard *shard, uint64_t memory_bytes, uint64_t free_bytes, uint64_t margin_bytes) {
    shard->unshared_bytes = memory_bytes;
    shard->memory_bytes = KERF_MIN(memory_bytes, free_bytes);
    shard->default_bytes = KERF_MIN(memory_bytes, free_bytes - KERF_MIN(margin_bytes, free_bytes));
}

uint64_t kerf_shard_page_bytes(const kerf_shard *shard, uint32_t group) {
    return kerf_device_page_bytes(shard->device, &shard->graph, group, shard->planner.policy.kv_type);
}

void kerf_shard_close(kerf_shard *shard) {
    if (shard->device) shard->device->ops->close(shard->device);
    free_plans(&shard->plans);
    free_plans(&shard->adapted.plans);
    for (uint32_t i = 0; i < shard->streamed_count; i++) free_plans(&shard->streamed[i].plans);
    for (size_t i = 0; i < KERF_COUNT(shard->with_images); i++) free_plans(&shard->with_images[i].plans);
    for (uint32_t i = 0; i < shard->guest_count; i++) free_plans(&shard->guests[i].plans);
    kerf_dispatch_free(&shard->dispatch);
}
