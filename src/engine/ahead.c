#include "engine/ahead.h"

#include "engine/scheduler.h"

/* About what looking ahead saves a step on an H100. */
static const double idle_ns = 10000;
static const float forgetting = 1.0F / 64;

/* Recurrent state could not be taken back, and other sources of drafts must see every step. */
static bool is_able(const kerf_engine *engine) {
    const kerf_drafts *drafts = &engine->drafts;
    const bool may_skip_drafts = drafts->kind == KERF_DRAFT_NGRAM && !drafts->length && !drafts->script.write;
    return engine->head->device->ops->wait && engine->shard_count == 1 && !engine->link && !engine->tracer.ran &&
           engine->graph.state_count == 0 && (drafts->kind == KERF_DRAFT_NONE || may_skip_drafts);
}

/* A draft needs the last token, so a step that is queued early forgoes its own. That must cost less than it saves. */
void kerf_ahead_begin(kerf_scheduler *s, bool is_taken, bool others_wait) {
    kerf_ahead *ahead = &s->batch.ahead;
    ahead->is_taken = is_taken;
    ahead->is_allowed = !others_wait && ahead->promise * s->batch.draft_cost.row_ns < idle_ns && is_able(s->engine);
}

void kerf_ahead_weigh(kerf_batch *batch, kerf_proposal *const *proposals) {
    kerf_ahead *ahead = &batch->ahead;
    float promise = 0;
    bool drafts = false;
    for (uint32_t i = 0; i < batch->count; i++) {
        for (uint32_t j = 0; j < proposals[i]->length; j++) promise += proposals[i]->chances[j] / (float)batch->count;
        drafts |= proposals[i]->length > 0;
        if (ahead->is_taken) proposals[i]->length = 0;
    }
    if (!ahead->follows_drafts) ahead->promise += (promise - ahead->promise) * forgetting;
    ahead->follows_drafts = drafts;
    if (drafts) ahead->is_allowed = false;
}

/* False if a sequence ends with this step's token, or would need a new page. */
static bool next_spans(kerf_span *out, const kerf_batch *batch, uint32_t page_positions) {
    for (uint32_t i = 0; i < batch->count; i++) {
        out[i] = batch->spans[i];
        out[i].position += out[i].rows;
        out[i].rows = 1;
        if (out[i].position % page_positions == 0 || out[i].position + 1 >= batch->requests[i]->token_limit)
            return false;
    }
    return true;
}

kerf_status kerf_ahead_run_epilogue(kerf_batch *batch, kerf_engine *engine, kerf_mode mode, kerf_step step,
                                    kerf_request *const *requests, bool draws_all, kerf_error *err) {
    kerf_device *device = engine->head->device;
    uint32_t gather[KERF_LOGIT_ROWS];
    kerf_span spans[KERF_LOGIT_ROWS];
    for (uint32_t i = 0; i < step.rows; i++)
        gather[i] = batch->ahead.is_taken ? requests[i]->ahead_row : step.gather[i];
    step.gather = gather;
    /* Without drafts only a request's last row is drawn, so as many draws as requests are one for each. */
    if (!batch->ahead.is_allowed || !draws_all || step.rows != batch->count ||
        !next_spans(spans, batch, device->page_positions))
        return kerf_engine_run(engine, KERF_EPILOGUE, mode, step, err);

    int32_t *drawn = step.drawn;
    step.drawn = NULL;
    KERF_TRY(kerf_engine_run(engine, KERF_EPILOGUE, mode, step, err));
    const kerf_step next = {step.rows, .spans = spans, .span_count = step.rows};
    const kerf_mode next_mode = step.rows == 1 ? KERF_MODE_DECODE : KERF_MODE_MULTI_SEQ;
    const kerf_compiled *body = kerf_shard_plan_for(engine->head, KERF_BODY, next_mode, step.rows);
    KERF_TRY(device->ops->submit(device, body->program, &next, kerf_all_groups(&body->plan), err));
    for (uint32_t i = 0; i < step.rows; i++) requests[i]->ahead_row = i, requests[i]->is_ahead = true;
    step.drawn = drawn;
    return device->ops->wait(device, &step, err);
}
