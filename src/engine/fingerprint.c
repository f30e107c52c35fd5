/* The name of all that decides an engine's bits, and whether they depend on nothing else. */
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "engine/engine.h"
#include "engine/sampler.h"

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
static bool survey_lever(kerf_engine *engine, const kerf_rule *rule) {
    bool used = false;
    uint64_t previous = 0;
    for (size_t i = 0; i < engine->plans.count; i++) {
        const kerf_plan *plan = &engine->plans.items[i].plan;
        uint64_t covered = 0;
        for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
            if (group->rule != rule) continue;
            used = true;
            covered += kerf_mix64(group->nodes[0]);
            if (has_unequal_siblings(engine->device, group)) engine->info.reproducible = false;
        }
        if (i > 0 && engine->plans.items[i - 1].plan.section == plan->section && covered != previous)
            engine->info.reproducible = false;
        previous = covered;
    }
    return used;
}

kerf_status kerf_engine_fingerprint(kerf_engine *engine, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_buffer_printf(&text, "graph %016" PRIx64 "\narithmetic %s\nsampler %d\nkv %s\n", engine->graph.digest,
                       engine->device->arithmetic, KERF_SAMPLER_VERSION, engine->info.kv_cache_dtype);
    engine->info.reproducible = true;
    for (const kerf_rule *rule = engine->rules.items; rule < engine->rules.items + engine->rules.count; rule++)
        if (rule->numerics == KERF_NUMERICS_DIFFERS && survey_lever(engine, rule))
            kerf_buffer_printf(&text, "lever %s %s\n", rule->lever, rule->id);
    if (!engine->info.reproducible) kerf_buffer_puts(&text, "not reproducible\n");
    const bool failed = text.failed;
    snprintf(engine->system_fingerprint, sizeof engine->system_fingerprint, "fp_%016" PRIx64,
             (uint64_t)XXH3_64bits(text.data, text.size));
    engine->info.system_fingerprint = engine->system_fingerprint;
    kerf_buffer_free(&text);
    return failed ? kerf_fail_memory(err) : KERF_OK;
}
