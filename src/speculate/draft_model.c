#include "speculate/draft_model.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "executor/memory.h"
#include "kv/saved_states.h"

typedef struct {
    kerf_sequence sequence;
    uint32_t guessed; /* rows of drafts that it has run past sequence.computed */
    bool unreadable;  /* the draft model lacks one of the tokens, which pads the model's vocabulary */
} sequence_state;

static bool start(kerf_drafter *drafter, kerf_draft *draft, const char *cache_salt) {
    sequence_state *state = draft->state = calloc(1, sizeof *state);
    return state && kerf_sequence_init(&state->sequence, &((kerf_draft_model *)drafter)->kv, draft->tokens,
                                       draft->count, draft->token_limit, cache_salt);
}

static void free_state(kerf_draft *draft) {
    sequence_state *state = draft->state;
    if (state) kerf_sequence_free(&state->sequence);
    free(state);
}

static void offer(kerf_drafter *drafter, kerf_draft *draft) {
    const uint32_t context = drafter->executor->context;
    const bool can_read = draft->count <= context && !((sequence_state *)draft->state)->unreadable;
    draft->proposal.length = can_read ? KERF_MIN(draft->proposal.length, context - draft->count + 1) : 0;
    kerf_draft_expect(draft);
}

/* A guess gets a slot of its own, so that the state before it is there to go back to. */
static bool take_slot(kerf_kv *kv, kerf_held_slots *held, uint32_t rows, bool is_guess) {
    return is_guess ? kerf_slots_extend(held, &kv->slots) : kerf_slots_claim(held, &kv->slots, rows);
}

/* Adds the rows that the draft model lacks of the first `end` tokens, or as many as fit. True if all do. */
static bool add_rows(kerf_draft_model *self, kerf_draft *draft, uint32_t end) {
    const kerf_executor *executor = self->drafter.executor;
    sequence_state *state = draft->state;
    kerf_sequence *sequence = &state->sequence;
    if (sequence->end == 0) kerf_sequence_attach(sequence, &self->kv, draft->count - 1);
    const uint32_t position = sequence->computed + state->guessed;
    const bool is_guess = end > draft->count;
    uint32_t rows = KERF_MIN(end - position, executor->options.chunk - self->rows);
    if (!is_guess) rows = kerf_saved_states_cut(sequence, &self->kv, rows);
    for (uint32_t i = 0; i < rows; i++)
        state->unreadable |= (uint32_t)draft->tokens[position + i] >= executor->graph.vocabulary;
    if (rows == 0 || state->unreadable || !kerf_sequence_grow(sequence, &self->kv, state->guessed + rows) ||
        !take_slot(&self->kv, &sequence->state, rows, is_guess))
        return false;
    memcpy(self->tokens + self->rows, draft->tokens + position, rows * sizeof *self->tokens);
    self->spans[self->count] = kerf_sequence_span(sequence, position, rows);
    self->drafts[self->count++] = draft;
    self->rows += rows;
    return position + rows == end;
}

static void fill_round(kerf_draft_model *self, const kerf_draft_batch *batch, uint32_t round) {
    self->count = self->rows = 0;
    pthread_mutex_lock(&self->lock);
    for (uint32_t i = 0; i < batch->count; i++) {
        kerf_draft *draft = batch->drafts[i];
        if (draft->proposal.length > round && !add_rows(self, draft, draft->count + round))
            draft->proposal.length = round;
    }
    pthread_mutex_unlock(&self->lock);
}

static kerf_status run_epilogue(kerf_drafter *drafter, uint32_t first, kerf_step step, kerf_error *err) {
    const kerf_draft_model *self = (kerf_draft_model *)drafter;
    step.gather = self->gather + first;
    return kerf_executor_run(drafter->executor, KERF_EPILOGUE, self->mode, step, err);
}

static kerf_status run_round(kerf_draft_model *self, uint32_t round, kerf_error *err) {
    const kerf_step body = {self->rows, self->tokens, self->spans, .span_count = self->count};
    self->mode = self->rows > self->count ? KERF_MODE_PREFILL : KERF_MODE_DRAFT;
    KERF_TRY(kerf_executor_run(self->drafter.executor, KERF_BODY, self->mode, body, err));
    kerf_draft *drafts[KERF_VERIFY_ROWS];
    kerf_draft_batch drawing = {drafts, .sampler = &self->sampler};
    for (uint32_t i = 0, end = 0; i < self->count; i++) {
        end += self->spans[i].rows;
        if (self->drafts[i]->proposal.length <= round) continue;
        drafts[drawing.count] = self->drafts[i];
        self->gather[drawing.count++] = end - 1;
    }
    return kerf_drafter_sample(&self->drafter, run_epilogue, &drawing, round, err);
}

/* The first round's rows are the request's own tokens. Later ones are guesses, which must not reach the cache yet. */
static void keep_round(kerf_draft_model *self, uint32_t round) {
    pthread_mutex_lock(&self->lock);
    for (uint32_t i = 0; i < self->count; i++) {
        sequence_state *state = self->drafts[i]->state;
        if (round == 0)
            kerf_sequence_advance(&state->sequence, &self->kv, self->spans[i].rows);
        else
            state->guessed++;
    }
    pthread_mutex_unlock(&self->lock);
}

static kerf_status propose(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *err) {
    kerf_draft_model *self = (kerf_draft_model *)drafter;
    for (uint32_t round = 0;; round++) {
        fill_round(self, batch, round);
        if (self->count == 0) return KERF_OK;
        const uint64_t start_ns = kerf_now_ns();
        KERF_TRY(run_round(self, round, err));
        /* After a draft that was wholly accepted, the draft model is two rows behind. A round of more rows is catching
           up on a prompt, and says nothing of what drafting costs. */
        if (self->rows <= 2 * self->count)
            kerf_draft_cost_observe_round(batch->cost, batch->count, kerf_now_ns() - start_ns);
        keep_round(self, round);
    }
}

static void accept(kerf_drafter *drafter, kerf_draft *draft, uint32_t accepted) {
    kerf_draft_model *self = (kerf_draft_model *)drafter;
    sequence_state *state = draft->state;
    kerf_draft_learn(drafter, draft, accepted);
    pthread_mutex_lock(&self->lock);
    kerf_sequence_advance(&state->sequence, &self->kv, KERF_MIN(state->guessed, accepted));
    kerf_sequence_trim(&state->sequence, &self->kv);
    pthread_mutex_unlock(&self->lock);
    state->guessed = 0;
}

static void release(kerf_drafter *drafter, kerf_draft *draft) {
    kerf_draft_model *self = (kerf_draft_model *)drafter;
    pthread_mutex_lock(&self->lock);
    kerf_sequence_release(&((sequence_state *)draft->state)->sequence, &self->kv);
    pthread_mutex_unlock(&self->lock);
}

static void clear_cache(kerf_drafter *drafter) {
    kerf_draft_model *self = (kerf_draft_model *)drafter;
    pthread_mutex_lock(&self->lock);
    kerf_kv_clear_cache(&self->kv);
    pthread_mutex_unlock(&self->lock);
}

static uint64_t round_bytes(const kerf_drafter *drafter) { return kerf_executor_touched_bytes(drafter->executor, 1); }

static void close_model(kerf_drafter *drafter) {
    kerf_draft_model *self = (kerf_draft_model *)drafter;
    free(self->tokens);
    kerf_sampler_free(&self->sampler);
    kerf_kv_free(&self->kv);
    pthread_mutex_destroy(&self->lock);
    kerf_executor_free(drafter->executor);
    kerf_model_free(self->model);
}

const kerf_drafter_ops kerf_draft_model_ops = {start,   free_state,  offer,       propose,    .accept = accept,
                                               release, clear_cache, round_bytes, close_model};
