/* Cards that each have some layers work at once on a long step, which passes through them in microbatches. */
#include "executor/executor.h"
#include "plan/microbatch.h"

/* A card's send waits until the next card receives, so that the host can go on to start other cards meanwhile. */
typedef struct {
    kerf_link link;
    kerf_link *local;
    uint32_t shard; /* that is being run */
    kerf_pipeline_stage stages[KERF_SHARD_LIMIT];
    uint32_t sends[KERF_SHARD_LIMIT];
} deferring_link;

static kerf_status move(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                        kerf_error *err) {
    deferring_link *self = (deferring_link *)link;
    if (stage->plan->graph->nodes[node].op == KERF_OP_SEND) {
        self->sends[self->shard] = node;
        return KERF_OK;
    }
    KERF_TRY(self->local->move(self->local, &self->stages[self->shard - 1], self->sends[self->shard - 1], rows, err));
    return self->local->move(self->local, stage, node, rows, err);
}

/* Whether the plan receives once unless it is the first shard's, and ends by sending to the next unless it is the
 * last's. */
static bool is_in_chain(const kerf_plan *plan, uint32_t shard, uint32_t count) {
    if (plan->transfers != (uint32_t)(shard > 0) + (shard + 1 < count)) return false;
    const kerf_node *last = kerf_group_node(plan, &plan->groups[plan->group_count - 1], 0);
    return shard + 1 == count ? last->op != KERF_OP_SEND : last->op == KERF_OP_SEND && last->params.peer == shard + 1;
}

static bool is_chain(const kerf_executor *executor) {
    if (executor->shard_count < 2 || executor->split || executor->row_shares.count || executor->setup.head)
        return false;
    KERF_EACH_SHARD(shard, executor)
        for (const kerf_compiled *item = shard->plans.items; item < shard->plans.items + shard->plans.count; item++)
            if (item->plan.section == KERF_BODY &&
                !is_in_chain(&item->plan, (uint32_t)(shard - executor->shards), executor->shard_count))
                return false;
    return true;
}

/* A CPU's work holds the caller, and two devices on one card would only take turns. */
static bool can_work_at_once(const kerf_executor *executor) {
    KERF_EACH_SHARD(shard, executor) {
        if (!shard->device->ops->wait) return false;
        for (const kerf_shard *other = executor->shards; other < shard; other++)
            if (kerf_is_same_card(&other->device->identity, &shard->device->identity)) return false;
    }
    return true;
}

static uint32_t hidden_stride(const kerf_executor *executor) {
    const kerf_graph *graph = &executor->graph;
    return (uint32_t)kerf_wire_stride(graph->nodes[graph->section_start[KERF_EPILOGUE] - 1].width);
}

kerf_status kerf_executor_overlap_from(kerf_executor *executor, double break_even, kerf_error *err) {
    const uint32_t rows = kerf_executor_most_rows(executor, KERF_MODE_PREFILL);
    kerf_overlap *overlap = &executor->overlap;
    if (!is_chain(executor)) return KERF_OK;
    if (!overlap->spans) overlap->spans = KERF_ARENA_NEW(&executor->arena, kerf_span, executor->options.max_sequences);
    kerf_device *head = executor->head->device;
    if (!overlap->hidden && head->ops->allocate_host)
        KERF_TRY(
            head->ops->allocate_host(head, (void **)&overlap->hidden, (size_t)rows * hidden_stride(executor), err));
    if (!overlap->hidden) overlap->hidden = kerf_arena_alloc(&executor->arena, rows, hidden_stride(executor));
    if (!overlap->spans || !overlap->hidden) return kerf_fail_memory(err);
    overlap->break_even = break_even;
    return KERF_OK;
}

kerf_status kerf_executor_prepare_overlap(kerf_executor *executor, kerf_error *err) {
    const uint32_t rows = kerf_executor_most_rows(executor, KERF_MODE_PREFILL);
    executor->overlap.break_even = 0;
    if (!is_chain(executor) || !can_work_at_once(executor)) return KERF_OK;
    const kerf_plan *one = &kerf_shard_plan_for(executor->shards, KERF_BODY, KERF_MODE_PREFILL, 1)->plan;
    const kerf_plan *most = &kerf_shard_plan_for(executor->shards, KERF_BODY, KERF_MODE_PREFILL, rows)->plan;
    return kerf_executor_overlap_from(executor, KERF_MAX(kerf_plan_ns(one) * rows / (1 + kerf_plan_ns(most)), 1), err);
}

void kerf_executor_close_overlap(kerf_executor *executor) {
    if (!executor->overlap.hidden) return;
    kerf_device *head = executor->head->device;
    if (head->ops->allocate_host) head->ops->free_host(head, executor->overlap.hidden);
}

/* The step's first row whose hidden state is read, or its count of rows. A draft head fetches them from row 0. */
static uint32_t first_read_row(const kerf_executor *executor, const kerf_step *step) {
    if (executor->head->guest_count > 0) return 0;
    KERF_EACH_ROW(at, step)
        if (kerf_row_position(&at) >= at.span->first_read) return at.row;
    return step->rows;
}

/* Takes the output of the head's last microbatch, which ended at `end` in the step. */
static kerf_status keep_hidden(kerf_executor *executor, uint32_t end, uint32_t rows, kerf_error *err) {
    char *to = executor->overlap.hidden + (size_t)(end - rows) * hidden_stride(executor);
    const kerf_compiled *head = executor->last[KERF_BODY];
    kerf_device *device = executor->head->device;
    return device->ops->fetch(device, head->program, head->plan.hidden_output, rows, to, err);
}

/* The epilogue finds the hidden states where a whole step would have left them. */
static kerf_status restore_hidden(kerf_executor *executor, kerf_mode mode, const kerf_step *step, kerf_error *err) {
    kerf_device *device = executor->head->device;
    const kerf_compiled *whole = kerf_shard_plan_for(executor->head, KERF_BODY, mode, step->rows);
    executor->last[KERF_BODY] = whole;
    KERF_TRY(device->ops->submit(device, whole->program, step, (kerf_group_range){0}, err));
    return device->ops->put(device, whole->program, whole->plan.hidden_output, step->rows, executor->overlap.hidden,
                            err);
}

/* In each turn every card starts the microbatch that the card before it has just ended. Later cards go first, so that a
   card's output is taken before it starts again. */
kerf_status kerf_executor_run_overlapped(kerf_executor *executor, kerf_mode mode, const kerf_step *step, uint32_t rows,
                                         kerf_error *err) {
    const uint32_t last = executor->shard_count - 1, first_read = first_read_row(executor, step);
    deferring_link link = {{.move = move}, .local = executor->link};
    kerf_step_cursor cursors[KERF_SHARD_LIMIT] = {0};
    uint32_t head_rows = 0;
    for (uint32_t turn = 0; cursors[last].row < step->rows; turn++)
        for (uint32_t s = KERF_MIN(turn, last) + 1; s-- > 0;) {
            if (cursors[s].row == step->rows) break;
            kerf_shard *shard = &executor->shards[s];
            if (s == last && cursors[s].row > first_read)
                KERF_TRY(keep_hidden(executor, cursors[s].row, head_rows, err));
            const kerf_step part =
                kerf_step_microbatch(&cursors[s], (kerf_step_room){.spans = executor->overlap.spans}, step, mode, rows);
            const kerf_compiled *compiled = kerf_shard_plan_for(shard, KERF_BODY, mode, part.rows);
            link.shard = s,
            link.stages[s] = (kerf_pipeline_stage){shard->device, &compiled->plan, compiled->program, 0};
            KERF_TRY(kerf_pipeline_run(&link.stages[s], 1, &link.link, &part, &executor->tracer, err));
            if (s == last) executor->last[KERF_BODY] = compiled, head_rows = part.rows;
        }
    if (step->rows - head_rows <= first_read) {
        executor->overlap.skipped = step->rows - head_rows;
        return KERF_OK;
    }
    KERF_TRY(keep_hidden(executor, step->rows, head_rows, err));
    return restore_hidden(executor, mode, step, err);
}
