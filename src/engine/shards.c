/* Running a step on an engine's shards. */
#include <stdlib.h>

#include "cluster/ranks.h"

const kerf_compiled *kerf_plan_set_find(const kerf_plan_set *set, kerf_section section, kerf_mode mode, uint32_t rows) {
    for (size_t i = 0; i < set->count; i++) {
        const kerf_plan *plan = &set->items[i].plan;
        if (plan->section == section && plan->mode == mode && plan->min_rows <= rows && rows <= plan->max_rows)
            return &set->items[i];
    }
    return NULL;
}

const kerf_compiled *kerf_shard_plan_for(const kerf_shard *shard, kerf_section section, kerf_mode mode, uint32_t rows) {
    return kerf_plan_set_find(&shard->plans, section, mode, rows);
}

uint64_t kerf_shard_page_bytes(const kerf_shard *shard, uint32_t group) {
    return shard->device->ops->page_bytes(shard->device, &shard->graph, group, shard->planner.policy.kv_type);
}

uint64_t kerf_engine_page_bytes(const kerf_engine *engine, uint32_t group) {
    uint64_t bytes = 0;
    KERF_EACH_SHARD(shard, engine) bytes += kerf_shard_page_bytes(shard, group);
    return bytes;
}

static const kerf_compiled *plan_for_step(const kerf_shard *shard, kerf_section section, kerf_mode mode,
                                          const kerf_step *step) {
    const kerf_compiled *compiled = kerf_shard_plan_for(shard, section, mode, step->rows);
    kerf_issued issued;
    const bool falls =
        compiled->has_gaps && !kerf_plan_issues(&issued, &compiled->plan, step->rows, step->runs, step->run_count);
    return compiled + falls;
}

kerf_status kerf_engine_run(kerf_engine *engine, kerf_section section, kerf_mode mode, kerf_step step,
                            kerf_error *err) {
    return (engine->ranks ? kerf_ranks_run : kerf_engine_run_here)(engine, section, mode, step, err);
}

kerf_status kerf_engine_run_here(kerf_engine *engine, kerf_section section, kerf_mode mode, kerf_step step,
                                 kerf_error *err) {
    kerf_pipeline_stage stages[KERF_SHARD_LIMIT];
    uint32_t count = 0;
    KERF_EACH_SHARD(shard, engine) {
        if (shard->is_remote) continue;
        const kerf_compiled *compiled = plan_for_step(shard, section, mode, &step);
        stages[count++] = (kerf_pipeline_stage){shard->device, &compiled->plan, compiled->program, 0};
        if (shard == engine->head) engine->last_program = compiled->program;
    }
    step.group_ns = engine->tracer.ran ? engine->group_ns : NULL;
    return kerf_pipeline_run(stages, count, engine->link, &step, &engine->tracer, err);
}

const float *kerf_engine_logits(kerf_engine *engine, uint32_t row) {
    const kerf_shard *head = engine->head;
    const uint32_t output = head->graph.section_start[KERF_EPILOGUE + 1] - 1;
    return head->device->ops->read(head->device, engine->last_program, output, row);
}

void kerf_engine_count_issued(kerf_engine_stats *stats, kerf_engine *engine) {
    KERF_EACH_SHARD(shard, engine) {
        stats->launches += shard->device->launches;
        stats->copies += shard->device->copies;
        shard->device->launches = shard->device->copies = 0;
    }
}

void kerf_plan_set_free(kerf_plan_set *set) {
    kerf_arena_free(&set->arena);
    free(set->items);
    *set = (kerf_plan_set){0};
}

void kerf_shard_close(kerf_shard *shard) {
    if (shard->device) shard->device->ops->close(shard->device);
    kerf_plan_set_free(&shard->plans);
    kerf_dispatch_free(&shard->dispatch);
}
