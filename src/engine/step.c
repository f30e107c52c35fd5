/* Running a batch: the body over all rows, then the epilogue over those that need logits, a few at a time. */
#include "base/exact_math.h"
#include "base/os/clock.h"
#include "engine/images.h"

_Static_assert((int)KERF_WIDTH_LIMIT <= (int)KERF_SAMPLER_VOCABULARY_LIMIT, "the sampler takes any graph's vocabulary");

/* Rows of a step whose logits are computed together. */
typedef struct {
    uint32_t count, constrained;
    uint32_t rows[KERF_LOGIT_ROW_LIMIT], positions[KERF_LOGIT_ROW_LIMIT];
    kerf_request *requests[KERF_LOGIT_ROW_LIMIT];
} logit_rows;

/* The ends that cannot follow `drawn` tokens. The model's come before the request's stop tokens. */
static kerf_ids early_ends(const kerf_request *r, size_t drawn) {
    const kerf_request_options *options = &r->options;
    if (options->min_tokens) return drawn < options->min_tokens ? r->ends : (kerf_ids){0};
    const bool is_early = drawn < r->engine->model->reply.min_tokens;
    return (kerf_ids){r->ends.ids, is_early ? r->ends.count - options->stop_token_count : 0};
}

kerf_draw kerf_request_draw(const kerf_request *r, uint32_t position) {
    const kerf_request_options *options = &r->options;
    const kerf_reply_settings *model = &r->engine->model->reply;
    const size_t drawn = position - options->prompt_count;
    const size_t only_first = model->first_banned_count - model->banned_count;
    const kerf_ids first_banned =
        drawn == 0 && only_first ? (kerf_ids){model->banned + model->banned_count, only_first} : (kerf_ids){0};
    return (kerf_draw){.settings = &r->sampling,
                       .choice = options->choice,
                       .tokens = r->tokens,
                       .count = position,
                       .prompt_count = (uint32_t)options->prompt_count,
                       .bias = options->logit_bias,
                       .bias_count = options->logit_bias_count,
                       .listed = r->listed,
                       .early = {early_ends(r, drawn), first_banned}};
}

/* Adds a token to the reply, and sees whether it is the last. */
static bool append(kerf_request *r, int32_t token) {
    if (kerf_constraint_advance(r->constraint, token, &r->error) != KERF_OK) return false;
    r->tokens[r->count++] = token;
    const bool ends = kerf_request_ends_at(r, token);
    if (!ends && r->stops) kerf_reply_push(&r->watcher, token);
    if (ends || r->watcher.stop_index >= 0) r->finish = KERF_FINISH_STOP;
    return true;
}

static void advance(kerf_request *r) {
    r->wanted++;
    if (!kerf_request_is_over(r) && r->wanted + 1 == r->token_limit) r->finish = KERF_FINISH_LENGTH;
}

/* Whether the token at this position gets a log-probability. */
static bool is_scored(const kerf_request *r, uint32_t position) {
    return position < r->options.prompt_count || r->options.flags & KERF_REQUEST_LOGPROBS;
}

static kerf_token_value *top_of(const kerf_request *r, uint32_t position) {
    return r->options.top_logprobs ? r->top + (size_t)position * r->options.top_logprobs : NULL;
}

/* Whether the request needs nothing of this position's logits but the next token and its log-probabilities, which a
   device can give as `out` says. The device is running the body by now, so this is the time to compute a mask; a
   draft's rows have none yet. `is_final` says that the device's token is the request's next, if there is any. */
static bool delegate(kerf_device_draw *out, bool *is_final, const kerf_request *r, kerf_sampler *sampler,
                     uint32_t position) {
    const uint32_t next = position + 1;
    *out = (kerf_device_draw){.is_greedy = true};
    *is_final = false;
    if (r->options.on_logits || r->hash || kerf_request_is_over(r)) return false;
    if (next < r->count) {
        out->is_given = true, out->given = r->tokens[next];
    } else {
        const kerf_draw draw = kerf_request_draw(r, next);
        const bool needs_mask = kerf_constraint_needs_mask(r->constraint);
        const uint64_t *allowed = needs_mask && next == r->count ? kerf_constraint_bits(r->constraint) : NULL;
        if ((needs_mask && !allowed) || !kerf_sampler_delegate(out, sampler, &draw)) return false;
        out->allowed = allowed, *is_final = !kerf_draw_is_early(&draw);
    }
    out->is_scored = is_scored(r, next), out->top_count = KERF_MIN(r->options.top_logprobs, sampler->row.count);
    return true;
}

/* As kerf_request_consume, from what the device made of the logits. */
static void take_draw(kerf_request *r, const kerf_device_draw *draw, int32_t token, const kerf_device *device,
                      uint32_t row) {
    const uint32_t next = r->wanted + 1;
    if (!draw->is_given && !append(r, token)) return;
    if (draw->is_scored)
        r->logprobs[next] = kerf_sampler_logprobs_from(top_of(r, next), draw->top_count, &device->scores[row]);
    advance(r);
}

/* Draws the reply's next token. */
static bool extend(kerf_request *r, kerf_sampler *sampler) {
    kerf_draw draw = kerf_request_draw(r, r->count);
    draw.allowed = kerf_constraint_mask(r->constraint);
    const int32_t token = kerf_sampler_draw(sampler, &draw);
    if (token < 0) {
        kerf_error_set(&r->error, KERF_E_ARGUMENT, "every token is banned at position %u", r->count);
        return false;
    }
    return append(r, token);
}

/* A key or value that its cache cannot hold is stored as NaN, and so shows here. */
static void fail_numerically(kerf_request *r) {
    const kerf_dtype type = r->engine->executor->policy.kv_type;
    const bool is_narrow = type != KERF_BF16 && type != KERF_F32;
    kerf_error_set(&r->error, KERF_E_NUMERIC, "the logits at position %u are not finite%s", r->wanted,
                   is_narrow ? "; if a key or value passed the range of the KV cache, --kv-cache-dtype bf16 holds it"
                             : "");
}

void kerf_request_consume(kerf_request *r, kerf_sampler *sampler, const float *logits) {
    const kerf_request_options *options = &r->options;
    const uint32_t next = r->wanted + 1;
    if (!kerf_sampler_load(sampler, logits)) {
        fail_numerically(r);
        return;
    }
    if (next == r->count && options->flags & KERF_REQUEST_LAST_LOGITS) {
        options->on_logits(options->user, r->wanted, logits, sampler->vocabulary);
        r->finish = KERF_FINISH_LENGTH;
        return;
    }
    if (next == r->count && !extend(r, sampler)) return;
    if (r->hash) XXH3_128bits_update(r->hash, logits, sampler->vocabulary * sizeof *logits);
    if (options->on_logits) options->on_logits(options->user, r->wanted, logits, sampler->vocabulary);
    if (is_scored(r, next))
        r->logprobs[next] = kerf_sampler_logprobs(top_of(r, next), options->top_logprobs, sampler, r->tokens[next]);
    advance(r);
}

/* A draft's row counts only if those before it did, and its token is the one that was drawn for its position. */
static bool is_wanted(const kerf_request *r, uint32_t position, int32_t token) {
    return !kerf_request_is_over(r) && r->wanted == position && r->tokens[position] == token;
}

/* Whether the draws before this one have left too little room for its penalties and biases. */
static bool is_crowded_out(const kerf_sampler *sampler, const kerf_request *r, uint32_t position) {
    if (sampler->change_count == 0 || position + 1 < r->count) return false;
    const kerf_draw draw = kerf_request_draw(r, position + 1);
    return !kerf_sampler_has_room(sampler, &draw);
}

/* Takes the rows from `*first` on, and moves it past them. It stops at one that is crowded out, since reading the head
   again costs less than drawing hundreds of rows on the host. */
static kerf_status run_epilogue(uint32_t *first, kerf_batch *batch, kerf_engine *engine, kerf_mode mode,
                                const logit_rows *rows, kerf_error *err) {
    kerf_request *const *requests = rows->requests + *first;
    const uint32_t *positions = rows->positions + *first;
    kerf_device_draw draws[KERF_LOGIT_ROW_LIMIT];
    int32_t drawn[KERF_LOGIT_ROW_LIMIT];
    bool delegated[KERF_LOGIT_ROW_LIMIT] = {0}, draws_all = engine->executor->head->device->draws;
    kerf_step step = {rows->count - *first,
                      .gather = rows->rows + *first,
                      .drawn = drawn,
                      .drawable = batch->sampler.row.count,
                      .banned = batch->sampler.banned,
                      .banned_count = batch->sampler.banned_count};
    const fenv_t saved = kerf_float_mode_enter();
    batch->sampler.change_count = 0;
    for (uint32_t i = 0; i < step.rows && engine->executor->head->device->draws; i++) {
        if (is_crowded_out(&batch->sampler, requests[i], positions[i])) {
            step.rows = i;
            break;
        }
        bool is_final = false;
        delegated[i] = delegate(&draws[i], &is_final, requests[i], &batch->sampler, positions[i]);
        if (delegated[i]) step.draws = draws;
        draws_all &= is_final;
    }
    const kerf_status status =
        kerf_lookahead_run_epilogue(batch, engine->executor, mode, step, requests, draws_all, err);
    for (uint32_t i = 0; i < step.rows && status == KERF_OK; i++) {
        kerf_request *r = requests[i];
        if (!is_wanted(r, positions[i], batch->tokens[step.gather[i]])) continue;
        /* A draft that was taken since this row was delegated may have brought the need for a mask. */
        if (!delegated[i] || drawn[i] < 0 ||
            (!draws[i].is_given && !draws[i].allowed && kerf_constraint_needs_mask(r->constraint)))
            kerf_request_consume(r, &batch->sampler, kerf_executor_logits(engine->executor, i));
        else
            take_draw(r, &draws[i], drawn[i], engine->executor->head->device, i);
    }
    kerf_float_mode_leave(&saved);
    *first += step.rows;
    return status;
}

static kerf_status run_epilogues(kerf_batch *batch, kerf_engine *engine, kerf_mode mode, logit_rows *rows,
                                 kerf_error *err) {
    for (uint32_t first = 0; first < rows->count;) KERF_TRY(run_epilogue(&first, batch, engine, mode, rows, err));
    rows->count = rows->constrained = 0;
    return KERF_OK;
}

static kerf_mode mode_of(const kerf_batch *batch) {
    if (batch->drafted > 0) return batch->count == 1 ? KERF_MODE_VERIFY : KERF_MODE_VERIFY_BATCH;
    if (batch->rows > batch->count) return KERF_MODE_PREFILL;
    return batch->count == 1 ? KERF_MODE_DECODE : KERF_MODE_MULTI_SEQ;
}

/* Gives the requests that asked for them the experts of their rows. */
static kerf_status report_experts(kerf_batch *batch, kerf_executor *executor, kerf_error *err) {
    kerf_routes *routes = &batch->routes;
    const size_t width = (size_t)routes->layers * routes->top_k;
    bool is_fetched = false;
    for (uint32_t i = 0, first_row = 0; i < batch->count; first_row += batch->spans[i++].rows) {
        kerf_request *r = batch->requests[i];
        const kerf_span *span = &batch->spans[i];
        if (!r->experts) continue;
        if (!is_fetched) KERF_TRY(kerf_routes_fetch(routes, executor, batch->rows, err));
        is_fetched = true;
        memcpy(r->experts + span->position * width, routes->experts + first_row * width,
               span->rows * width * sizeof *r->experts);
        r->routed = KERF_MAX(r->routed, span->position + span->rows);
    }
    return KERF_OK;
}

static kerf_status run_rows(kerf_batch *batch, kerf_engine *engine, kerf_error *err) {
    const kerf_mode mode = mode_of(batch);
    const kerf_step body = {.rows = batch->rows,
                            .tokens = batch->tokens,
                            .spans = batch->spans,
                            .span_count = batch->count,
                            .runs = batch->runs,
                            .run_count = batch->run_count};
    engine->executor->reads_routes = false;
    for (uint32_t i = 0; i < batch->count; i++) engine->executor->reads_routes |= batch->requests[i]->experts != NULL;
    if (batch->has_images)
        KERF_TRY(kerf_batch_run_images(batch, engine, body, err));
    else if (!batch->lookahead.is_queued)
        KERF_TRY(kerf_executor_run(engine->executor, KERF_BODY, mode, body, err));
    KERF_TRY(report_experts(batch, engine->executor, err));

    logit_rows rows = {0};
    for (uint32_t i = 0, first_row = 0; i < batch->count; first_row += batch->spans[i++].rows) {
        kerf_request *request = batch->requests[i];
        const kerf_span *span = &batch->spans[i];
        for (uint32_t at = request->wanted - span->position; at < span->rows && !kerf_request_is_over(request); at++) {
            rows.requests[rows.count] = request;
            rows.positions[rows.count] = span->position + at;
            rows.rows[rows.count++] = first_row + at;
            rows.constrained += request->constraint || request->listed;
            if (rows.count == engine->executor->logit_rows || rows.constrained == KERF_MASK_LIMIT)
                KERF_TRY(run_epilogues(batch, engine, mode, &rows, err));
        }
    }
    KERF_TRY(run_epilogues(batch, engine, mode, &rows, err));
    return kerf_drafts_follow(batch, engine->speculation.drafter, err);
}

kerf_status kerf_batch_run(kerf_batch *batch, kerf_engine *engine, kerf_error *err) {
    if (!batch->may_draft) return run_rows(batch, engine, err);
    KERF_TRY(kerf_drafts_add(batch, engine, err));
    const uint64_t start = kerf_now_ns();
    KERF_TRY(run_rows(batch, engine, err));
    if (!batch->lookahead.is_queued)
        kerf_draft_cost_observe(&batch->draft_cost, batch->rows, batch->drafted > 0, kerf_now_ns() - start);
    return KERF_OK;
}
