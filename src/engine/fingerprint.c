/* The name of all that decides an engine's bits, and whether they depend on nothing else. */
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "engine/engine.h"
#include "sample/sampler.h"

static bool has_unequal_siblings(const kerf_device *device, const kerf_group *group) {
    for (uint32_t k = 0; k < group->rule->kernel_count; k++) {
        kerf_sibling siblings[KERF_SIBLING_LIMIT];
        const size_t count = device->ops->siblings(device, &group->picks[k].problem, siblings);
        for (size_t i = 0; i < count; i++)
            if (siblings[i].differs) return true;
    }
    return false;
}

/* Whether any plan uses a lever's rule. It keeps the promise only if it covers the same nodes in all plans of a
   section, with siblings that agree. */
static bool check_lever(kerf_engine *engine, const kerf_shard *shard, const kerf_rule *rule) {
    bool used = false;
    uint64_t previous = 0;
    for (size_t i = 0; i < shard->plans.count; i++) {
        const kerf_plan *plan = &shard->plans.items[i].plan;
        uint64_t covered = 0;
        for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
            if (group->rule != rule) continue;
            used = true;
            covered += kerf_mix64(group->nodes[0]);
            if (has_unequal_siblings(shard->device, group)) engine->info.reproducible = false;
        }
        if (i > 0 && shard->plans.items[i - 1].plan.section == plan->section && covered != previous)
            engine->info.reproducible = false;
        previous = covered;
    }
    return used;
}

static const kerf_arithmetic *arithmetic_of(const kerf_shard *shard) { return &shard->device->target.arithmetic; }

static bool have_same_rules(const kerf_shard *a, const kerf_shard *b) {
    return strcmp(arithmetic_of(a)->name, arithmetic_of(b)->name) == 0 &&
           strcmp(arithmetic_of(a)->rule_file, arithmetic_of(b)->rule_file) == 0;
}

/* Shards with the same rules count as one. */
static void add_levers(kerf_buffer *text, kerf_engine *engine, const kerf_shard *first) {
    for (const kerf_shard *shard = engine->executor->shards; shard < first; shard++)
        if (have_same_rules(shard, first)) return;
    for (size_t r = 0; r < first->rules.count; r++) {
        const kerf_rule *rule = &first->rules.items[r];
        bool used = false;
        KERF_EACH_SHARD(shard, engine->executor)
            if (rule->numerics == KERF_NUMERICS_DIFFERS && have_same_rules(shard, first))
                used |= check_lever(engine, shard, &shard->rules.items[r]);
        if (used) kerf_buffer_printf(text, "lever %s %s\n", rule->lever, rule->id);
    }
}

/* The first node's arithmetic, and each change after it. Devices with one arithmetic have the same bits, unless a lever
   is in use, which only some may have. */
static void add_arithmetic(kerf_buffer *text, const kerf_executor *executor, bool has_levers) {
    const kerf_shard *before = NULL;
    for (uint32_t i = 0; i < executor->graph.section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_shard *shard = &executor->shards[executor->owners[i]];
        const kerf_arithmetic *arithmetic = arithmetic_of(shard);
        if (!before)
            kerf_buffer_printf(text, "arithmetic %s\n", arithmetic->name);
        else if (strcmp(arithmetic->name, arithmetic_of(before)->name) != 0)
            kerf_buffer_printf(text, "from node %u %s\n", i, arithmetic->name);
        if (has_levers && (!before || !have_same_rules(shard, before)))
            kerf_buffer_printf(text, "from node %u %s\n", i, arithmetic->rule_file);
        before = shard;
    }
}

kerf_status kerf_engine_fingerprint(kerf_engine *engine, kerf_error *err) {
    kerf_buffer text = {0}, levers = {0};
    engine->info.reproducible = true;
    KERF_EACH_SHARD(shard, engine->executor) add_levers(&levers, engine, shard);
    kerf_buffer_printf(&text, "graph %016" PRIx64 "\n", engine->executor->graph.digest);
    if (engine->vision && engine->vision->refusal.status == KERF_OK)
        kerf_buffer_printf(&text, "tower %016" PRIx64 "\n", engine->vision->graph.digest);
    add_arithmetic(&text, engine->executor, levers.size > 0);
    kerf_buffer_printf(&text, "sampler %d\nkv %s\n", KERF_SAMPLER_VERSION,
                       kerf_dtypes[engine->executor->policy.kv_type].name);
    if (levers.size) kerf_buffer_puts(&text, levers.data);
    if (!engine->info.reproducible) kerf_buffer_puts(&text, "not reproducible\n");
    const bool failed = text.failed || levers.failed;
    snprintf(engine->system_fingerprint, sizeof engine->system_fingerprint, "fp_%016" PRIx64,
             (uint64_t)XXH3_64bits(text.data, text.size));
    kerf_buffer_free(&text);
    kerf_buffer_free(&levers);
    return failed ? kerf_fail_memory(err) : KERF_OK;
}
