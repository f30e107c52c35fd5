/* The counts of an engine's picks. */
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"

typedef struct {
    kerf_telemetry counts;
    kerf_arena arena;
    kerf_pick_count **kernels;
    size_t capacity;
} owned_telemetry;

static kerf_pick_count *count_for(owned_telemetry *owned, const kerf_launch *launch) {
    for (size_t i = 0; i < owned->counts.kernel_count; i++) {
        kerf_pick_count *count = owned->kernels[i];
        if (kerf_pick_equal(count->pick, launch->chosen.pick) && !strcmp(count->op, launch->problem.op)) return count;
    }
    kerf_pick_count *count = KERF_ARENA_NEW(&owned->arena, kerf_pick_count, 1);
    if (!count || !KERF_RESERVE(owned->kernels, owned->capacity, owned->counts.kernel_count + 1)) return NULL;
    *count = (kerf_pick_count){.op = launch->problem.op, .kernel = launch->chosen.kernel, .pick = launch->chosen.pick};
    owned->kernels[owned->counts.kernel_count++] = count;
    return count;
}

static bool count_plan(owned_telemetry *owned, const kerf_plan *plan) {
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++)
        for (const kerf_launch *launch = group->picks; launch < group->picks + group->rule->kernel_count; launch++) {
            kerf_pick_count *count = count_for(owned, launch);
            if (!count) return false;
            if (!launch->chosen.measured)
                count->misses++, owned->counts.misses++;
            else if (launch->measured_rows == launch->problem.rows)
                count->exact++, owned->counts.exact++;
            else
                count->nearest++, owned->counts.nearest++;
        }
    return true;
}

kerf_status kerf_read_telemetry(kerf_telemetry **out, const kerf_engine *engine, kerf_error *err) {
    *out = NULL;
    owned_telemetry *owned = calloc(1, sizeof *owned);
    if (!owned) return kerf_fail_memory(err);
    bool counted = true;
    KERF_EACH_SHARD(shard, engine->executor)
        for (size_t i = 0; i < shard->plans.count && counted; i++)
            counted = count_plan(owned, &shard->plans.items[i].plan);
    if (!counted) {
        kerf_telemetry_free(&owned->counts);
        return kerf_fail_memory(err);
    }
    owned->counts.kernels = (const kerf_pick_count *const *)owned->kernels;
    *out = &owned->counts;
    return KERF_OK;
}

void kerf_telemetry_free(kerf_telemetry *telemetry) {
    owned_telemetry *owned = (owned_telemetry *)telemetry;
    if (!owned) return;
    kerf_arena_free(&owned->arena);
    free((void *)owned->kernels);
    free(owned);
}
