/* Every plan that a step can need, built and compiled ahead. */
#include <stdlib.h>

#include "base/clock.h"
#include "engine/scheduler.h"

uint32_t kerf_engine_most_rows(const kerf_engine *engine, kerf_mode mode) {
    const kerf_engine_options *options = &engine->options;
    switch (mode) {
    case KERF_MODE_DECODE: return 1;
    case KERF_MODE_PREFILL: return KERF_MAX(options->chunk, options->max_sequences);
    case KERF_MODE_VERIFY: return 1 + KERF_DRAFT_LIMIT;
    case KERF_MODE_VERIFY_BATCH: return KERF_MIN(options->max_sequences * (1 + KERF_DRAFT_LIMIT), KERF_VERIFY_ROWS);
    default: return options->max_sequences;
    }
}

static bool makes_steps(const kerf_engine *engine, kerf_mode mode) {
    const bool verifies = engine->drafts.kind != KERF_DRAFT_NONE;
    switch (mode) {
    case KERF_MODE_PREFILL: return true;
    case KERF_MODE_DRAFT: return engine->is_drafter;
    case KERF_MODE_VERIFY: return verifies;
    case KERF_MODE_VERIFY_BATCH: return verifies && engine->options.max_sequences > 1;
    default: return !engine->is_drafter;
    }
}

static uint32_t most_rows(const kerf_engine *engine, kerf_section section, kerf_mode mode) {
    const uint32_t rows = makes_steps(engine, mode) ? kerf_engine_most_rows(engine, mode) : 0;
    return section == KERF_EPILOGUE ? KERF_MIN(rows, KERF_SLICE_ROWS) : rows;
}

static kerf_status build_buckets(kerf_plan_set *set, const kerf_planner *planner, kerf_section section, kerf_mode mode,
                                 uint32_t most, kerf_error *err) {
    for (uint32_t min_rows = 0, max_rows = 0; max_rows < most;) {
        kerf_plan_bucket(&min_rows, &max_rows, planner->rules, max_rows + 1, most);
        if (!KERF_RESERVE(set->items, set->capacity, set->count + 1)) return kerf_fail_memory(err);
        kerf_compiled *item = &set->items[set->count++];
        item->program = NULL;
        KERF_TRY(kerf_plan_build(&item->plan, &set->arena, planner, section, mode, min_rows, max_rows, err));
        set->arena_bytes[section] = KERF_MAX(set->arena_bytes[section], item->plan.arena_bytes);
    }
    return KERF_OK;
}

static kerf_status build_all(kerf_plan_set *set, const kerf_engine *engine, const kerf_planner *planner,
                             kerf_error *err) {
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++)
        for (kerf_mode mode = 0; mode < KERF_MODE_COUNT; mode++)
            KERF_TRY(build_buckets(set, planner, section, mode, most_rows(engine, section, mode), err));
    return KERF_OK;
}

static kerf_status load_weights(kerf_engine *engine, const kerf_observer *observer, kerf_error *err) {
    const uint64_t start = kerf_now_ns();
    KERF_TRY(engine->device->ops->load(engine->device, &engine->graph, observer, err));
    engine->loaded = true;
    engine->info.weights_ns = kerf_now_ns() - start;
    return KERF_OK;
}

kerf_status kerf_engine_compile(kerf_engine *engine, const kerf_observer *observer, kerf_error *err) {
    const uint64_t start = kerf_now_ns();
    kerf_device *device = engine->device;
    kerf_plan_set *set = &engine->plans;
    KERF_TRY(device->ops->reserve(device, &engine->workspace, engine->planner.policy.kv_type, err));
    for (kerf_compiled *item = set->items; item < set->items + set->count; item++)
        KERF_TRY(device->ops->compile(device, &item->program, &set->arena, &item->plan, err));
    if (device->ops->build) KERF_TRY(device->ops->build(device, observer, err));
    engine->info.plan_ns += kerf_now_ns() - start;
    return KERF_OK;
}

kerf_status kerf_engine_replan(kerf_engine *engine, kerf_policy policy, kerf_picker picker,
                               const kerf_observer *observer, kerf_error *err) {
    const uint64_t start = kerf_now_ns();
    const kerf_planner planner = {.graph = &engine->graph,
                                  .rules = &engine->rules,
                                  .target = &engine->device->target,
                                  .policy = policy,
                                  .picker = picker};
    kerf_plan_set set = {0};
    const kerf_status status = build_all(&set, engine, &planner, err);
    if (status != KERF_OK) {
        kerf_plan_set_free(&set);
        return status;
    }
    kerf_scheduler_free(engine->scheduler);
    engine->scheduler = NULL;
    kerf_plan_set_free(&engine->plans);
    engine->plans = set;
    engine->planner = planner;
    engine->info.plan_ns = kerf_now_ns() - start;
    engine->info.threads = engine->device->threads;
    engine->info.kv_cache_dtype = kerf_dtypes[policy.kv_type].name;

    KERF_TRY(kerf_engine_fingerprint(engine, err));
    KERF_TRY(kerf_engine_fit(engine, err));
    if (engine->options.flags & KERF_ENGINE_PLAN_ONLY) return KERF_OK;
    if (!engine->loaded) KERF_TRY(load_weights(engine, observer, err));
    KERF_TRY(kerf_engine_compile(engine, observer, err));
    return kerf_scheduler_new(&engine->scheduler, engine, err);
}

const kerf_compiled *kerf_engine_plan_for(const kerf_engine *engine, kerf_section section, kerf_mode mode,
                                          uint32_t rows) {
    for (size_t i = 0; i < engine->plans.count; i++) {
        const kerf_plan *plan = &engine->plans.items[i].plan;
        if (plan->section == section && plan->mode == mode && plan->min_rows <= rows && rows <= plan->max_rows)
            return &engine->plans.items[i];
    }
    return NULL;
}

void kerf_plan_set_free(kerf_plan_set *set) {
    kerf_arena_free(&set->arena);
    free(set->items);
    *set = (kerf_plan_set){0};
}
