/* Drafts from a smaller model. Its engine takes no requests: this file fills its batch, a round for each token. */
#include "base/exact_math.h"
#include "base/os/clock.h"
#include "engine/drafts.h"
#include "kv/saved_states.h"

void kerf_drafter_offer(const kerf_engine *drafter, kerf_request *r) {
    kerf_drafting *drafting = &r->drafting;
    kerf_proposal *proposal = &drafting->proposal;
    const bool can_read = r->count <= drafter->info.context && !drafting->unreadable;
    proposal->length = can_read ? KERF_MIN(proposal->length, drafter->info.context - r->count + 1) : 0;
}

/* A guess gets a slot of its own, so that the state before it is there to go back to. */
static bool take_slot(kerf_scheduler *d, kerf_holding *state, uint32_t rows, bool is_guess) {
    return is_guess ? kerf_slots_extend(state, &d->kv.slots) : kerf_slots_claim(state, &d->kv.slots, rows);
}

/* Adds the rows that the draft model lacks of the request's first `end` tokens, or as many as fit. True if all do. */
static bool add_rows(kerf_scheduler *d, kerf_request *r, uint32_t end) {
    kerf_drafting *drafting = &r->drafting;
    kerf_sequence *sequence = &drafting->sequence;
    kerf_batch *step = &d->batch;
    if (sequence->end == 0) kerf_sequence_attach(sequence, &d->kv, r->count - 1);
    const uint32_t position = sequence->computed + drafting->ahead;
    const bool is_guess = end > r->count;
    uint32_t rows = KERF_MIN(end - position, d->engine->info.chunk - step->rows);
    if (!is_guess) rows = kerf_saved_states_cut(sequence, &d->kv, rows);
    for (uint32_t i = 0; i < rows; i++)
        drafting->unreadable |= (uint32_t)r->tokens[position + i] >= d->engine->info.vocabulary;
    if (rows == 0 || drafting->unreadable || !kerf_sequence_grow(sequence, &d->kv, drafting->ahead + rows) ||
        !take_slot(d, &sequence->state, rows, is_guess))
        return false;
    kerf_batch_add_span(step, r, sequence, position, rows);
    return position + rows == end;
}

static void fill_round(kerf_scheduler *d, const kerf_batch *batch, uint32_t round) {
    d->batch.count = d->batch.rows = 0;
    pthread_mutex_lock(&d->lock);
    for (uint32_t i = 0; i < batch->count; i++) {
        kerf_request *r = batch->requests[i];
        if (r->drafting.proposal.length > round && !add_rows(d, r, r->count + round))
            r->drafting.proposal.length = round;
    }
    pthread_mutex_unlock(&d->lock);
}

static kerf_status draw_slice(kerf_engine *drafter, kerf_mode mode, const kerf_logit_rows *rows, uint32_t round,
                              kerf_error *err) {
    KERF_TRY(
        kerf_engine_run(drafter, KERF_EPILOGUE, mode, (kerf_step){.rows = rows->count, .gather = rows->rows}, err));
    const fenv_t saved = kerf_float_mode_enter();
    for (uint32_t i = 0; i < rows->count; i++)
        kerf_drafts_draw(rows->requests[i], round, &drafter->scheduler->batch.sampler, kerf_engine_logits(drafter, i));
    kerf_float_mode_leave(&saved);
    return KERF_OK;
}

static kerf_status run_round(kerf_engine *drafter, uint32_t round, kerf_error *err) {
    const kerf_batch *step = &drafter->scheduler->batch;
    const kerf_mode mode = step->rows > step->count ? KERF_MODE_PREFILL : KERF_MODE_DRAFT;
    const kerf_step body = {
        .rows = step->rows, .tokens = step->tokens, .spans = step->spans, .span_count = step->count};
    KERF_TRY(kerf_engine_run(drafter, KERF_BODY, mode, body, err));
    kerf_logit_rows rows = {0};
    for (uint32_t i = 0, end = 0; i < step->count; i++) {
        end += step->spans[i].rows;
        if (step->requests[i]->drafting.proposal.length <= round) continue;
        rows.requests[rows.count] = step->requests[i];
        rows.rows[rows.count++] = end - 1;
        if (rows.count < KERF_LOGIT_ROWS) continue;
        KERF_TRY(draw_slice(drafter, mode, &rows, round, err));
        rows.count = 0;
    }
    return rows.count > 0 ? draw_slice(drafter, mode, &rows, round, err) : KERF_OK;
}

/* The first round's rows are the request's own tokens. Later ones are guesses, which must not reach the cache yet. */
static void keep_round(kerf_scheduler *d, uint32_t round) {
    pthread_mutex_lock(&d->lock);
    for (uint32_t i = 0; i < d->batch.count; i++) {
        kerf_drafting *drafting = &d->batch.requests[i]->drafting;
        if (round == 0)
            kerf_sequence_advance(&drafting->sequence, &d->kv, d->batch.spans[i].rows);
        else
            drafting->ahead++;
    }
    pthread_mutex_unlock(&d->lock);
}

kerf_status kerf_drafter_run(kerf_engine *drafter, kerf_batch *batch, kerf_error *err) {
    kerf_scheduler *d = drafter->scheduler;
    for (uint32_t round = 0;; round++) {
        fill_round(d, batch, round);
        if (d->batch.count == 0) return KERF_OK;
        const uint64_t start = kerf_now_ns();
        KERF_TRY(run_round(drafter, round, err));
        /* After a draft that was wholly accepted, the draft model is two rows behind. More is a catching up. */
        if (d->batch.rows <= 2 * d->batch.count)
            kerf_draft_cost_observe_round(&batch->draft_cost, batch->count, kerf_now_ns() - start);
        keep_round(d, round);
    }
}

void kerf_drafter_settle(kerf_engine *drafter, kerf_request *r, uint32_t accepted) {
    kerf_scheduler *d = drafter->scheduler;
    kerf_drafting *drafting = &r->drafting;
    pthread_mutex_lock(&d->lock);
    kerf_sequence_advance(&drafting->sequence, &d->kv, KERF_MIN(drafting->ahead, accepted));
    kerf_sequence_trim(&drafting->sequence, &d->kv);
    pthread_mutex_unlock(&d->lock);
    drafting->ahead = 0;
}

void kerf_drafter_release(kerf_engine *drafter, kerf_request *r) {
    if (!drafter) return;
    kerf_scheduler *d = drafter->scheduler;
    pthread_mutex_lock(&d->lock);
    kerf_sequence_release(&r->drafting.sequence, &d->kv);
    pthread_mutex_unlock(&d->lock);
}
