/* Planning, loading and compiling all that a step can need, so that steps only launch. */
#include <string.h>

#include "base/os/clock.h"
#include "circuit/tower.h"
#include "executor/executor.h"

uint32_t kerf_executor_most_rows(const kerf_executor *executor, kerf_mode mode) {
    const kerf_engine_options *options = &executor->options;
    switch (mode) {
    case KERF_MODE_DECODE: return 1;
    case KERF_MODE_PREFILL: return KERF_MAX(options->chunk, options->max_sequences);
    case KERF_MODE_VERIFY: return 1 + KERF_DRAFT_LIMIT;
    case KERF_MODE_VERIFY_BATCH: return KERF_MIN(options->max_sequences * (1 + KERF_DRAFT_LIMIT), KERF_VERIFY_ROWS);
    default: return options->max_sequences;
    }
}

static kerf_step_limits limits_of(const kerf_executor *executor) {
    const kerf_tower *tower = executor->graph.tower;
    kerf_step_limits limits = {0};
    for (kerf_mode mode = 0; mode < KERF_MODE_COUNT; mode++) {
        const bool lacks_batch = mode == KERF_MODE_VERIFY_BATCH && executor->options.max_sequences == 1;
        if (!(executor->modes >> mode & 1) || lacks_batch) continue;
        limits.rows[KERF_BODY][mode] = kerf_executor_most_rows(executor, mode);
        const uint32_t rows = limits.rows[KERF_BODY][mode] + (mode == KERF_MODE_PREFILL ? executor->image_rows : 0);
        limits.rows[KERF_EPILOGUE][mode] = KERF_MIN(rows, executor->logit_rows);
        if (tower) limits.rows[KERF_EPILOGUE][mode] = rows / (tower->merge_size * tower->merge_size);
    }
    return limits;
}

static kerf_status load_weights(kerf_executor *executor, const kerf_observer *observer, kerf_error *err) {
    KERF_EACH_SHARD(shard, executor)
        if (!shard->loaded && !shard->is_remote && shard->device->ops->check_build)
            KERF_TRY(shard->device->ops->check_build(shard->device, err));
    KERF_EACH_SHARD(shard, executor) {
        if (shard->loaded || shard->is_remote) continue;
        const uint64_t start = kerf_now_ns();
        KERF_TRY(kerf_device_load(shard->device, &shard->graph, observer, err));
        shard->loaded = true;
        executor->weights_ns += kerf_now_ns() - start;
    }
    return KERF_OK;
}

/* Makes what a step needs besides programs. */
static kerf_status connect_shards(kerf_executor *executor, kerf_error *err) {
    size_t nodes = 1;
    KERF_EACH_SHARD(shard, executor) nodes = KERF_MAX(nodes, kerf_graph_node_count(&shard->graph));
    if (!executor->group_ns) executor->group_ns = KERF_ARENA_NEW(&executor->arena, uint64_t, nodes);
    if (!executor->group_ns) return kerf_fail_memory(err);
    if (executor->link) executor->link->close(executor->link);
    executor->link = NULL;
    return executor->ops->connect(executor, err);
}

kerf_status kerf_executor_prepare(kerf_executor *executor, const kerf_observer *observer, kerf_error *err) {
    const kerf_step_limits limits = limits_of(executor);
    uint64_t start = kerf_now_ns();
    KERF_EACH_SHARD(shard, executor) KERF_TRY(kerf_shard_plan(shard, executor->policy, &limits, err));
    executor->plan_ns = kerf_now_ns() - start;
    KERF_TRY(executor->ops->fit(executor, err));
    if (executor->options.flags & KERF_ENGINE_PLAN_ONLY) return KERF_OK;
    KERF_TRY(load_weights(executor, observer, err));
    start = kerf_now_ns();
    KERF_EACH_SHARD(shard, executor)
        if (!shard->is_remote) KERF_TRY(kerf_shard_compile(shard, observer, err));
    executor->plan_ns += kerf_now_ns() - start;
    return connect_shards(executor, err);
}

static bool is_planned(const kerf_executor *executor, const char *id) {
    KERF_EACH_SHARD(shard, executor)
        for (const kerf_compiled *item = shard->plans.items; item < shard->plans.items + shard->plans.count; item++)
            for (uint32_t g = 0; g < item->plan.group_count; g++)
                if (strcmp(item->plan.groups[g].rule->id, id) == 0) return true;
    return false;
}

static bool warn_if_refused(const kerf_executor *executor, const kerf_rule *rule, const kerf_observer *observer) {
    KERF_EACH_SHARD(shard, executor)
        for (const kerf_compiled *item = shard->plans.items; item < shard->plans.items + shard->plans.count; item++) {
            const kerf_error *cause = kerf_plan_refusal(&item->plan, rule->id);
            if (!cause) continue;
            kerf_log(observer, KERF_LOG_WARNING, "%s:%u: rule '%s' is not used: %s", rule->file, rule->line, rule->id,
                     cause->message);
            return true;
        }
    return false;
}

void kerf_executor_warn_of_idle_rules(const kerf_executor *executor, const kerf_observer *observer) {
    const kerf_rules *rules = &executor->head->rules;
    const kerf_rule *first = NULL;
    size_t count = 0;
    for (const kerf_rule *rule = rules->items; rule < rules->items + rules->count; rule++) {
        const bool is_off = rule->lever && !executor->policy.levers[0];
        if (is_off || rule->is_shipped || is_planned(executor, rule->id) || warn_if_refused(executor, rule, observer))
            continue;
        if (!first || rule->line < first->line) first = rule;
        count++;
    }
    if (first)
        kerf_log(observer, KERF_LOG_WARNING, "%s:%u: rule '%s' is in no plan of this model (unused rules: %zu)",
                 first->file, first->line, first->id, count);
}
