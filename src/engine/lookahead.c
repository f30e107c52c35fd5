/* Looking ahead: the next step's body is queued before this step's tokens are read, so that a device which draws them
   never waits for the host. That body only writes one more position of pages that its sequences already hold, and slots
   that only they hold, since state is saved only where a page ends. So if a request turns out to have ended, its row is
   simply never gathered, and no page or cached prefix is harmed. */
#include "engine/scheduler.h"

/* About the time that looking ahead saves in each step on an H100. */
static const double idle_ns = 10000;
static const float forgetting = 1.0F / 64;

/* A head must see a step's hidden states before the next step's replace them. */
static bool is_able(const kerf_engine *engine) {
    const kerf_speculation *speculation = &engine->speculation;
    const kerf_drafter *drafter = speculation->drafter;
    const kerf_executor *executor = engine->executor;
    const bool must_draft = speculation->script.write ||
                            (drafter && (drafter->ops->follow || (drafter->ops->propose && speculation->length)));
    const bool has_tokens = executor->is_joined || (executor->shard_count == 1 && !executor->link);
    return executor->head->device->ops->wait && has_tokens && !executor->tracer.ran && !must_draft;
}

/* A parked request runs its row again later, which recurrent state does not allow. */
static bool may_park_state(const kerf_scheduler *s) {
    for (uint32_t i = 0; i < s->count && s->engine->executor->graph.state_count; i++) {
        const kerf_request *r = s->requests[i];
        const uint32_t most = r->options.max_unread;
        if (r->rows && most && r->sequence.computed + r->rows + 1 >= (uint64_t)r->taken + most) return true;
    }
    return false;
}

/* Drafting needs the last token, so a step that is queued early has no drafts. Losing them must cost less than the idle
   time that is saved. No draft is chosen until a step has been timed, which only one that is not queued early can be.
 */
void kerf_lookahead_begin(kerf_scheduler *s, bool is_queued, bool others_wait) {
    kerf_lookahead *ahead = &s->batch.lookahead;
    const double row_ns = s->batch.draft_cost.row_ns;
    const bool needs_timing = s->engine->speculation.drafter && s->running < KERF_VERIFY_ROWS && row_ns == 0;
    ahead->is_queued = is_queued;
    ahead->is_possible = !others_wait && !needs_timing && is_able(s->engine) && !may_park_state(s);
    ahead->is_allowed = ahead->is_possible && ahead->expected_draft_gain * row_ns < idle_ns;
}

void kerf_lookahead_weigh(kerf_batch *batch, kerf_proposal *const *proposals) {
    kerf_lookahead *ahead = &batch->lookahead;
    float gain = 0;
    bool drafts = false, next_has_none = true;
    for (uint32_t i = 0; i < batch->count; i++) {
        for (uint32_t j = 0; j < proposals[i]->length; j++) gain += proposals[i]->chances[j] / (float)batch->count;
        drafts |= proposals[i]->length > 0;
        next_has_none &= kerf_draft_is_ruled_out_next(&batch->requests[i]->draft, batch->requests[i]->drafter);
        if (ahead->is_queued) proposals[i]->length = 0;
    }
    if (!ahead->was_sure) ahead->expected_draft_gain += (gain - ahead->expected_draft_gain) * forgetting;
    ahead->was_sure = drafts || next_has_none;
    if (ahead->was_sure) ahead->is_allowed = ahead->is_possible && !drafts;
}

/* False if a sequence ends with this step's token, or would need a new page. */
static bool next_spans(kerf_span *out, const kerf_batch *batch, uint32_t page_positions) {
    for (uint32_t i = 0; i < batch->count; i++) {
        out[i] = batch->spans[i];
        out[i].position += out[i].rows;
        out[i].rows = 1;
        out[i].slots = (kerf_span_slots){.source = out[i].slots.target, .target = out[i].slots.target};
        if (out[i].position % page_positions == 0 || out[i].position + 1 >= batch->requests[i]->token_limit)
            return false;
    }
    return true;
}

kerf_status kerf_lookahead_run_epilogue(kerf_batch *batch, kerf_executor *executor, kerf_mode mode, kerf_step step,
                                        kerf_request *const *requests, bool draws_all, kerf_error *err) {
    kerf_device *device = executor->head->device;
    uint32_t gather[KERF_LOGIT_ROW_LIMIT];
    kerf_span spans[KERF_LOGIT_ROW_LIMIT];
    for (uint32_t i = 0; i < step.rows; i++)
        gather[i] = batch->lookahead.is_queued ? requests[i]->ahead_row : step.gather[i];
    step.gather = gather;
    /* Without drafts only a request's last row is drawn, so as many draws as requests are one for each. */
    if (!batch->lookahead.is_allowed || !draws_all || step.rows != batch->count ||
        !next_spans(spans, batch, device->page_positions))
        return kerf_executor_run(executor, KERF_EPILOGUE, mode, step, err);

    step.never_waits = true;
    KERF_TRY(kerf_executor_run(executor, KERF_EPILOGUE, mode, step, err));
    const kerf_step next = {step.rows, .spans = spans, .span_count = step.rows, .never_waits = true};
    const kerf_mode next_mode = step.rows == 1 ? KERF_MODE_DECODE : KERF_MODE_MULTI_SEQ;
    KERF_TRY(kerf_executor_run(executor, KERF_BODY, next_mode, next, err));
    for (uint32_t i = 0; i < step.rows; i++) requests[i]->ahead_row = i, requests[i]->is_ahead = true;
    return device->ops->wait(device, &step, err);
}
