/* Running a step on an executor's shards, and reading its output. */
#include "executor/executor.h"
#include "executor/offload/costs.h"
#include "plan/microbatch.h"

static bool has_adapters(const kerf_step *step) {
    for (uint32_t i = 0; i < step->span_count; i++)
        if (step->spans[i].adapter) return true;
    return false;
}

static const kerf_compiled *plan_for_step(const kerf_plan_set *plans, kerf_section section, kerf_mode mode,
                                          const kerf_step *step) {
    const kerf_compiled *compiled = kerf_plan_set_find(plans, section, mode, step->rows);
    kerf_issued issued;
    const bool falls_in_gap =
        compiled->has_gaps && !kerf_plan_issues(&issued, &compiled->plan, step->rows, step->runs, step->run_count);
    return compiled + falls_in_gap;
}

static kerf_status run_stages(kerf_executor *executor, kerf_pipeline_stage *stages, uint32_t count, kerf_link *link,
                              kerf_step *step, kerf_error *err) {
    step->group_ns = executor->tracer.ran ? executor->group_ns : NULL;
    return kerf_pipeline_run(stages, count, link, step, &executor->tracer, err);
}

/* The most rows of a body's microbatches, which are all of its rows if it stays whole. */
static uint32_t microbatch_rows(const kerf_executor *executor, kerf_mode mode, const kerf_step *step) {
    const bool is_plain = !executor->is_adapted && !step->inputs && !executor->reads_routes && !executor->tracer.ran;
    if (executor->overlap.break_even == 0 || !is_plain || (mode != KERF_MODE_PREFILL && mode != KERF_MODE_MULTI_SEQ))
        return step->rows;
    return kerf_microbatch_rows(executor->shard_count, executor->overlap.break_even, step->rows);
}

/* Between bodies. The card copies the experts that have become hot before its next one. */
static void move_experts(kerf_executor *executor, uint32_t rows) {
    if (!executor->hot_shard || (executor->streamed && !executor->streamed->shares_experts)) return;
    kerf_device *card = executor->hot_shard->device;
    if (kerf_hot_experts_move(&executor->hot, rows, kerf_expert_move_cost(card))) card->streamed.have_moved = true;
    card->streamed.cold_share = kerf_cold_share(card, &executor->hot);
}

kerf_status kerf_executor_run_local(kerf_executor *executor, kerf_section section, kerf_mode mode, kerf_step step,
                                    kerf_error *err) {
    kerf_pipeline_stage stages[KERF_SHARD_LIMIT];
    uint32_t count = 0;
    if (section == KERF_BODY) {
        executor->is_adapted = has_adapters(&step);
        executor->streamed =
            executor->is_adapted || step.inputs ? NULL : kerf_executor_streamed_range(executor, mode, step.rows);
        executor->overlap.skipped = 0;
        const uint32_t rows = microbatch_rows(executor, mode, &step);
        if (rows < step.rows) return kerf_executor_run_overlapped(executor, mode, &step, rows, err);
    }
    uint32_t gather[KERF_LOGIT_ROW_LIMIT];
    if (executor->overlap.skipped) {
        for (uint32_t i = 0; i < step.rows; i++) gather[i] = step.gather[i] - executor->overlap.skipped;
        step.gather = gather;
    }
    KERF_EACH_SHARD(shard, executor) {
        if (shard->is_remote) continue;
        const kerf_plan_set *plans = executor->is_adapted ? &shard->adapted.plans : &shard->plans;
        if (step.inputs && !executor->graph.tower) plans = &shard->with_images[executor->is_adapted].plans;
        if (section == KERF_BODY && executor->streamed)
            plans = kerf_executor_plans_in(executor, shard, executor->streamed);
        const kerf_compiled *compiled = plan_for_step(plans, section, mode, &step);
        if (section == KERF_BODY) shard->last_body = compiled;
        stages[count++] = (kerf_pipeline_stage){shard->device, &compiled->plan, compiled->program, 0};
        if (shard == executor->head) executor->last[section] = compiled;
    }
    KERF_TRY(run_stages(executor, stages, count, executor->link, &step, err));
    if (section == KERF_BODY) move_experts(executor, step.rows);
    return KERF_OK;
}

/* A link whose other end is the last epilogue, on the same device. */
typedef struct {
    kerf_link link;
    const kerf_compiled *epilogue;
    void *buffer;
} epilogue_link;

static kerf_status take_hidden(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                               kerf_error *err) {
    const epilogue_link *self = (epilogue_link *)link;
    const kerf_node_rows from = {self->epilogue->program, self->epilogue->plan.hidden_output};
    kerf_device *device = stage->device;
    if (device->ops->copy) return device->ops->copy(device, (kerf_node_rows){stage->program, node}, from, rows, err);
    KERF_TRY(device->ops->fetch(device, from.program, from.node, rows, self->buffer, err));
    return device->ops->put(device, stage->program, node, rows, self->buffer, err);
}

kerf_status kerf_executor_run_guest(kerf_executor *executor, const kerf_guest *guest, kerf_section section,
                                    kerf_mode mode, kerf_step step, void *buffer, kerf_error *err) {
    const kerf_compiled *compiled = kerf_plan_set_find(&guest->plans, section, mode, step.rows);
    kerf_pipeline_stage stage = {executor->head->device, &compiled->plan, compiled->program, 0};
    epilogue_link from = {{.move = take_hidden}, executor->last[KERF_EPILOGUE], buffer};
    executor->last[section] = compiled;
    return run_stages(executor, &stage, 1, &from.link, &step, err);
}

const float *kerf_executor_logits(kerf_executor *executor, uint32_t row) {
    kerf_device *device = executor->head->device;
    const kerf_compiled *last = executor->last[KERF_EPILOGUE];
    return device->ops->read(device, last->program, kerf_graph_output(last->plan.graph, KERF_EPILOGUE, KERF_IO_LOGITS),
                             row);
}

kerf_status kerf_executor_fetch(kerf_executor *executor, kerf_section section, uint32_t rows, void *to,
                                kerf_error *err) {
    kerf_device *device = executor->head->device;
    const kerf_compiled *last = executor->last[section];
    return device->ops->fetch(device, last->program, kerf_graph_output(last->plan.graph, section, KERF_IO_HIDDEN), rows,
                              to, err);
}

void kerf_executor_count_issued(kerf_engine_stats *stats, kerf_executor *executor) {
    KERF_EACH_SHARD(shard, executor) {
        stats->launches += shard->device->launches;
        stats->copies += shard->device->copies;
        shard->device->launches = shard->device->copies = 0;
    }
}
