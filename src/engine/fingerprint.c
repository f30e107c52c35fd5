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

static bool are_alike(const kerf_shard *a, const kerf_shard *b) {
    return strcmp(a->device->target.arithmetic.name, b->device->target.arithmetic.name) == 0;
}

/* Shards of one kind have the same rules, and count as one. */
static void add_levers(kerf_buffer *text, kerf_engine *engine, const kerf_shard *first) {
    for (const kerf_shard *shard = engine->executor->shards; shard < first; shard++)
        if (are_alike(shard, first)) return;
    for (size_t r = 0; r < first->rules.count; r++) {
        const kerf_rule *rule = &first->rules.items[r];
        bool used = false;
        KERF_EACH_SHARD(shard, engine->executor)
            if (rule->numerics == KERF_NUMERICS_DIFFERS && are_alike(shard, first))
                used |= check_lever(engine, shard, &shard->rules.items[r]);
        if (used) kerf_buffer_printf(text, "lever %s %s\n", rule->lever, rule->id);
    }
}

/* The first node's kind of device, and each change of kind after it. */
static void add_arithmetic(kerf_buffer *text, const kerf_executor *executor) {
    const kerf_shard *before = &executor->shards[executor->owners[0]];
    kerf_buffer_printf(text, "arithmetic %s\n", before->device->target.arithmetic.name);
    for (uint32_t i = 1; i < executor->graph.section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_shard *shard = &executor->shards[executor->owners[i]];
        if (!are_alike(shard, before))
            kerf_buffer_printf(text, "from node %u %s\n", i, shard->device->target.arithmetic.name);
        before = shard;
    }
}

kerf_status kerf_engine_fingerprint(kerf_engine *engine, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_buffer_printf(&text, "graph %016" PRIx64 "\n", engine->executor->graph.digest);
    add_arithmetic(&text, engine->executor);
    kerf_buffer_printf(&text, "sampler %d\nkv %s\n", KERF_SAMPLER_VERSION,
                       kerf_dtypes[engine->executor->policy.kv_type].name);
    engine->info.reproducible = true;
    KERF_EACH_SHARD(shard, engine->executor) add_levers(&text, engine, shard);
    if (!engine->info.reproducible) kerf_buffer_puts(&text, "not reproducible\n");
    const bool failed = text.failed;
    snprintf(engine->system_fingerprint, sizeof engine->system_fingerprint, "fp_%016" PRIx64,
             (uint64_t)XXH3_64bits(text.data, text.size));
    kerf_buffer_free(&text);
    return failed ? kerf_fail_memory(err) : KERF_OK;
}
