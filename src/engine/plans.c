/* Every plan that a step can need, built and compiled ahead. */
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "cluster/ranks.h"
#include "engine/mtp.h"
#include "engine/runs.h"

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
    return section == KERF_EPILOGUE ? KERF_MIN(rows, KERF_LOGIT_ROWS) : rows;
}

static bool has_gaps(const kerf_plan *plan) {
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++)
        if (group->rule->repeat.kind == KERF_REPEAT_PER_RUN && !kerf_runs_all_selected(group->rule)) return true;
    return false;
}

static kerf_status add_plan(kerf_plan_set *set, const kerf_planner *planner, kerf_section section, kerf_mode mode,
                            kerf_bounds rows, kerf_error *err) {
    if (!KERF_RESERVE(set->items, set->capacity, set->count + 1)) return kerf_fail_memory(err);
    kerf_compiled *item = &set->items[set->count++];
    item->program = NULL;
    KERF_TRY(kerf_plan_build(&item->plan, &set->arena, planner, section, mode, rows.lo, rows.hi, err));
    set->arena_bytes[section] = KERF_MAX(set->arena_bytes[section], item->plan.arena_bytes);
    item->has_gaps = has_gaps(&item->plan);
    return KERF_OK;
}

kerf_status kerf_plan_set_add(kerf_plan_set *set, const kerf_planner *planner, kerf_section section, kerf_mode mode,
                              uint32_t most, kerf_error *err) {
    kerf_planner gapless = *planner;
    gapless.admits = kerf_runs_all_selected;
    for (kerf_bounds rows = {0}; rows.hi < most;) {
        kerf_plan_bucket(&rows.lo, &rows.hi, planner->rules, rows.hi + 1, most);
        KERF_TRY(add_plan(set, planner, section, mode, rows, err));
        if (set->items[set->count - 1].has_gaps) KERF_TRY(add_plan(set, &gapless, section, mode, rows, err));
    }
    return KERF_OK;
}

static kerf_status build_all(kerf_plan_set *set, const kerf_engine *engine, const kerf_planner *planner,
                             kerf_error *err) {
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++)
        for (kerf_mode mode = 0; mode < KERF_MODE_COUNT; mode++)
            KERF_TRY(kerf_plan_set_add(set, planner, section, mode, most_rows(engine, section, mode), err));
    return KERF_OK;
}

static kerf_planner planner_of(const kerf_shard *shard, kerf_policy policy) {
    return (kerf_planner){.graph = &shard->graph,
                          .rules = &shard->rules,
                          .target = &shard->device->target,
                          .policy = policy,
                          .picker = shard->picker,
                          .admits = kerf_runs_any_rule};
}

/* Replaces the plans of all shards, or of none. */
static kerf_status plan_shards(kerf_engine *engine, kerf_policy policy, kerf_error *err) {
    kerf_plan_set sets[KERF_SHARD_LIMIT] = {0};
    kerf_status status = KERF_OK;
    for (uint32_t i = 0; i < engine->shard_count && status == KERF_OK; i++) {
        const kerf_planner planner = planner_of(&engine->shards[i], policy);
        status = build_all(&sets[i], engine, &planner, err);
    }
    for (uint32_t i = 0; i < engine->shard_count; i++) {
        kerf_shard *shard = &engine->shards[i];
        kerf_plan_set_free(status == KERF_OK ? &shard->plans : &sets[i]);
        if (status == KERF_OK) shard->plans = sets[i], shard->planner = planner_of(shard, policy);
    }
    return status;
}

static kerf_status load_weights(kerf_engine *engine, const kerf_observer *observer, kerf_error *err) {
    KERF_EACH_SHARD(shard, engine)
        if (!shard->loaded && !shard->is_remote && shard->device->ops->check_build)
            KERF_TRY(shard->device->ops->check_build(shard->device, err));
    KERF_EACH_SHARD(shard, engine) {
        if (shard->loaded || shard->is_remote) continue;
        const uint64_t start = kerf_now_ns();
        KERF_TRY(shard->device->ops->load(shard->device, &shard->graph, observer, err));
        shard->loaded = true;
        engine->info.weights_ns += kerf_now_ns() - start;
    }
    return KERF_OK;
}

kerf_status kerf_plan_set_compile(kerf_plan_set *set, kerf_device *device, const kerf_observer *observer,
                                  kerf_error *err) {
    for (kerf_compiled *item = set->items; item < set->items + set->count; item++)
        KERF_TRY(device->ops->compile(device, &item->program, &set->arena, &item->plan, err));
    return device->ops->build ? device->ops->build(device, observer, err) : KERF_OK;
}

kerf_status kerf_shard_compile(kerf_shard *shard, const kerf_observer *observer, kerf_error *err) {
    KERF_TRY(shard->device->ops->reserve(shard->device, &shard->workspace, shard->planner.policy.kv_type, err));
    return kerf_plan_set_compile(&shard->plans, shard->device, observer, err);
}

/* Makes what kerf_engine_run needs besides programs. */
static kerf_status prepare_steps(kerf_engine *engine, kerf_error *err) {
    size_t bytes = 0, nodes = 1;
    KERF_EACH_SHARD(shard, engine) {
        nodes = KERF_MAX(nodes, kerf_graph_node_count(&shard->graph));
        for (size_t i = 0; i < shard->plans.count; i++) {
            const kerf_plan *plan = &shard->plans.items[i].plan;
            bytes = KERF_MAX(bytes, kerf_transfer_bytes(plan));
        }
    }
    if (!engine->group_ns) engine->group_ns = calloc(nodes, sizeof *engine->group_ns);
    if (!engine->group_ns) return kerf_fail_memory(err);
    if (engine->link) engine->link->close(engine->link);
    engine->link = NULL;
    if (engine->ranks) return kerf_ranks_link_open(&engine->link, engine, err);
    return bytes > 0 ? kerf_local_link_open(&engine->link, engine->head->device, bytes, err) : KERF_OK;
}

static kerf_status compile_shards(kerf_engine *engine, const kerf_observer *observer, kerf_error *err) {
    const uint64_t start = kerf_now_ns();
    KERF_EACH_SHARD(shard, engine)
        if (!shard->is_remote) KERF_TRY(kerf_shard_compile(shard, observer, err));
    if (engine->drafts.mtp) KERF_TRY(kerf_mtp_compile(engine, observer, err));
    engine->info.plan_ns += kerf_now_ns() - start;
    return prepare_steps(engine, err);
}

kerf_status kerf_engine_replan(kerf_engine *engine, kerf_policy policy, const kerf_observer *observer,
                               kerf_error *err) {
    const uint64_t start = kerf_now_ns();
    KERF_TRY(plan_shards(engine, policy, err));
    kerf_scheduler_free(engine->scheduler);
    engine->scheduler = NULL;
    engine->policy = policy;
    if (engine->drafts.mtp) KERF_TRY(kerf_mtp_plan(engine, err));
    engine->info.plan_ns = kerf_now_ns() - start;
    engine->info.threads = 0;
    KERF_EACH_SHARD(shard, engine) engine->info.threads = KERF_MAX(engine->info.threads, shard->device->threads);
    engine->info.kv_cache_dtype = kerf_dtypes[policy.kv_type].name;

    KERF_TRY(kerf_engine_fingerprint(engine, err));
    KERF_TRY((engine->ranks ? kerf_ranks_fit : kerf_engine_fit)(engine, err));
    if (engine->options.flags & KERF_ENGINE_PLAN_ONLY) return KERF_OK;
    KERF_TRY(load_weights(engine, observer, err));
    KERF_TRY(compile_shards(engine, observer, err));
    if (engine->ranks && engine->ranks->rank > 0) return KERF_OK;
    if (engine->ranks) KERF_TRY(kerf_ranks_await(engine->ranks, err));
    return kerf_scheduler_new(&engine->scheduler, engine, err);
}

static bool is_planned(const kerf_engine *engine, const char *id) {
    KERF_EACH_SHARD(shard, engine)
        for (const kerf_compiled *item = shard->plans.items; item < shard->plans.items + shard->plans.count; item++)
            for (uint32_t g = 0; g < item->plan.group_count; g++)
                if (strcmp(item->plan.groups[g].rule->id, id) == 0) return true;
    return false;
}

void kerf_engine_warn_of_idle_rules(const kerf_engine *engine, const kerf_observer *observer) {
    const kerf_rules *rules = &engine->head->rules;
    const kerf_rule *first = NULL;
    size_t count = 0;
    for (const kerf_rule *rule = rules->items; rule < rules->items + rules->count; rule++) {
        const bool is_off = rule->lever && !engine->policy.levers[0];
        if (is_off || rule->is_shipped || is_planned(engine, rule->id)) continue;
        if (!first || rule->line < first->line) first = rule;
        count++;
    }
    if (first)
        kerf_log(observer, KERF_LOG_WARNING, "%s:%u: rule '%s' is in no plan of this model (unused rules: %zu)",
                 first->file, first->line, first->id, count);
}
