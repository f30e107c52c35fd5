#include "engine/mtp.h"

#include "base/exact_math.h"
#include "base/os/clock.h"
#include "engine/drafts.h"

/* Gives a section the hidden states that it receives. */
typedef struct {
    kerf_link link;
    const char *hidden;
} feed;

static kerf_status put_hidden(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                              kerf_error *err) {
    return stage->device->ops->put(stage->device, stage->program, node, rows, ((feed *)link)->hidden, err);
}

static kerf_status run(kerf_engine *engine, const kerf_compiled *compiled, kerf_step step, const char *hidden,
                       kerf_error *err) {
    kerf_pipeline_stage stage = {.device = engine->head->device, .plan = &compiled->plan, .program = compiled->program};
    feed from = {{.move = put_hidden}, hidden};
    step.group_ns = engine->tracer.ran ? engine->group_ns : NULL;
    return kerf_pipeline_run(&stage, 1, &from.link, &step, &engine->tracer, err);
}

static uint32_t output_of(const kerf_plan *plan) { return plan->graph->section_start[plan->section + 1] - 1; }

static kerf_status fetch_hidden(kerf_engine *engine, const kerf_compiled *compiled, uint32_t rows, kerf_error *err) {
    kerf_device *device = engine->head->device;
    return device->ops->fetch(device, compiled->program, output_of(&compiled->plan), rows, engine->drafts.mtp->hidden,
                              err);
}

static void add_span(kerf_step *step, kerf_mtp *mtp, const kerf_request *r, uint32_t position, uint32_t rows) {
    kerf_span *span = &mtp->spans[step->span_count++];
    *span = (kerf_span){.rows = rows, .position = position};
    for (uint32_t g = 0; g < KERF_CACHE_GROUPS; g++) span->pages[g] = r->sequence.pages[g];
    memcpy(mtp->tokens + step->rows, r->tokens + position + 1, rows * sizeof *mtp->tokens);
    step->rows += rows;
}

/* Replaces the hidden states in hand with the next, if they are `wanted`. */
static kerf_status run_body(kerf_engine *engine, kerf_step step, bool wanted, kerf_error *err) {
    kerf_mtp *mtp = engine->drafts.mtp;
    const kerf_mode mode = step.rows > step.span_count ? KERF_MODE_PREFILL : KERF_MODE_DRAFT;
    const kerf_compiled *body = kerf_plan_set_find(&mtp->head, KERF_BODY, mode, step.rows);
    step.tokens = mtp->tokens, step.spans = mtp->spans;
    KERF_TRY(run(engine, body, step, mtp->hidden, err));
    return wanted ? fetch_hidden(engine, body, step.rows, err) : KERF_OK;
}

static uint32_t kept_rows(const kerf_batch *batch, uint32_t i) {
    const kerf_request *r = batch->requests[i];
    return r->error.status == KERF_OK ? KERF_MIN(batch->spans[i].rows, r->wanted - batch->spans[i].position) : 0;
}

/* Whether the step has brought the request up to its last token, where drafts start. */
static bool drafts_next(const kerf_batch *batch, uint32_t i) {
    return kept_rows(batch, i) > 0 && batch->spans[i].position + kept_rows(batch, i) + 1 == batch->requests[i]->count;
}

kerf_status kerf_mtp_follow(kerf_engine *engine, const kerf_batch *batch, kerf_error *err) {
    kerf_mtp *mtp = engine->drafts.mtp;
    kerf_step step = {0};
    bool wanted = false;
    for (uint32_t i = 0, first_row = 0; i < batch->count; first_row += batch->spans[i++].rows) {
        const uint32_t rows = kept_rows(batch, i);
        for (uint32_t at = 0; at < rows; at++) mtp->gather[step.rows + at] = first_row + at;
        if (rows > 0) add_span(&step, mtp, batch->requests[i], batch->spans[i].position, rows);
        wanted |= drafts_next(batch, i);
    }
    if (step.rows == 0) return KERF_OK;
    const kerf_compiled *handover = kerf_plan_set_find(&mtp->handover, KERF_EPILOGUE, KERF_MODE_DRAFT, step.rows);
    KERF_TRY(run(engine, handover, (kerf_step){.rows = step.rows, .gather = mtp->gather}, NULL, err));
    KERF_TRY(fetch_hidden(engine, handover, step.rows, err));
    KERF_TRY(run_body(engine, step, wanted, err));
    for (uint32_t i = 0, end = 0; i < batch->count; i++) {
        end += kept_rows(batch, i);
        if (!drafts_next(batch, i)) continue;
        kerf_request *r = batch->requests[i];
        memcpy(r->drafting.hidden, mtp->hidden + (end - 1) * mtp->stride, mtp->stride);
        r->drafting.hidden_count = r->count;
    }
    return KERF_OK;
}

/* The requests that draw in a round. Each has the hidden state of its index. */
typedef struct {
    kerf_request *requests[KERF_VERIFY_ROWS];
    uint32_t count, number;
} draft_round;

static kerf_status draw_slice(kerf_engine *engine, kerf_sampler *sampler, const draft_round *round, uint32_t first,
                              kerf_error *err) {
    const kerf_mtp *mtp = engine->drafts.mtp;
    kerf_device *device = engine->head->device;
    kerf_request *const *requests = round->requests + first;
    kerf_device_draw draws[KERF_LOGIT_ROWS];
    int32_t drawn[KERF_LOGIT_ROWS];
    bool delegated[KERF_LOGIT_ROWS] = {0};
    kerf_step step = {KERF_MIN(round->count - first, KERF_LOGIT_ROWS), .gather = mtp->gather, .drawn = drawn,
                      .drawable = sampler->row.count};
    const fenv_t saved = kerf_float_mode_enter();
    for (uint32_t i = 0; i < step.rows && device->draws; i++) {
        const kerf_draw draw = kerf_request_draw(requests[i], requests[i]->count + round->number);
        draws[i] = (kerf_device_draw){.is_greedy = true};
        delegated[i] = kerf_sampler_delegate(&draws[i], sampler, &draw);
        if (delegated[i]) step.draws = draws;
    }
    const kerf_compiled *epilogue = kerf_plan_set_find(&mtp->head, KERF_EPILOGUE, KERF_MODE_DRAFT, step.rows);
    const kerf_status status = run(engine, epilogue, step, mtp->hidden + first * mtp->stride, err);
    for (uint32_t i = 0; i < step.rows && status == KERF_OK; i++) {
        if (delegated[i])
            kerf_drafts_put(requests[i], round->number, drawn[i]);
        else
            kerf_drafts_draw(requests[i], round->number, sampler,
                             device->ops->read(device, epilogue->program, output_of(&epilogue->plan), i));
    }
    kerf_float_mode_leave(&saved);
    return status;
}

/* After the first round, the head reads its own hidden state and the token that it drew from it. */
static kerf_status run_round(kerf_engine *engine, kerf_sampler *sampler, const draft_round *round, kerf_error *err) {
    kerf_step step = {0};
    for (uint32_t i = 0; round->number > 0 && i < round->count; i++)
        add_span(&step, engine->drafts.mtp, round->requests[i], round->requests[i]->count + round->number - 2, 1);
    if (step.rows > 0) KERF_TRY(run_body(engine, step, true, err));
    for (uint32_t first = 0; first < round->count; first += KERF_LOGIT_ROWS)
        KERF_TRY(draw_slice(engine, sampler, round, first, err));
    return KERF_OK;
}

/* Keeps those whose drafts go on. */
static void thin_out(draft_round *round, kerf_mtp *mtp) {
    const uint32_t count = round->count;
    round->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        kerf_request *r = round->requests[i];
        if (r->drafting.proposal.length <= round->number) continue;
        const void *hidden = round->number ? mtp->hidden + i * mtp->stride : r->drafting.hidden;
        memmove(mtp->hidden + round->count * mtp->stride, hidden, mtp->stride);
        round->requests[round->count++] = r;
    }
}

kerf_status kerf_mtp_draft(kerf_engine *engine, kerf_batch *batch, kerf_error *err) {
    draft_round round = {.count = batch->count};
    memcpy(round.requests, batch->requests, batch->count * sizeof(kerf_request *));
    for (;; round.number++) {
        thin_out(&round, engine->drafts.mtp);
        if (round.count == 0) return KERF_OK;
        const uint64_t start = kerf_now_ns();
        KERF_TRY(run_round(engine, &batch->sampler, &round, err));
        kerf_draft_cost_observe_round(&batch->draft_cost, batch->count, kerf_now_ns() - start);
    }
}
