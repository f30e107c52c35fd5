#include "speculate/draft_model.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "executor/memory.h"
#include "kv/saved_states.h"
#include "speculate/rounds.h"

/* The draft model's KV pages get this fraction of the device's memory. */
enum { DRAFTER_MEMORY_SHARE = 8 };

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

static void finish(kerf_draft *draft) { kerf_sequence_free(&((sequence_state *)draft->state)->sequence); }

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
    for (uint32_t i = 0; i < rows && !is_guess; i++)
        state->unreadable |= (uint32_t)draft->tokens[position + i] >= executor->graph.vocabulary;
    if (rows == 0 || state->unreadable || !kerf_sequence_grow(sequence, &self->kv, state->guessed + rows) ||
        !take_slot(&self->kv, &sequence->state, rows, is_guess))
        return false;
    memcpy(self->tokens + self->rows, draft->tokens + position, rows * sizeof *self->tokens);
    self->spans[self->count] = kerf_sequence_span(sequence, position, rows);
    self->spans[self->count].first_read = end - 1;
    self->drafts[self->count++] = draft;
    self->rows += rows;
    return position + rows == end;
}

static kerf_status run_rows(kerf_draft_model *self, bool is_early, kerf_error *err) {
    const kerf_step body = {self->rows, is_early ? NULL : self->tokens, self->spans, self->count,
                            .never_waits = is_early};
    self->mode = self->rows > self->count ? KERF_MODE_PREFILL : KERF_MODE_DRAFT;
    return self->count ? kerf_executor_run(self->drafter.executor, KERF_BODY, self->mode, body, err) : KERF_OK;
}

static kerf_status run_epilogue(kerf_drafter *drafter, kerf_step step, kerf_error *err) {
    return kerf_executor_run(drafter->executor, KERF_EPILOGUE, ((kerf_draft_model *)drafter)->mode, step, err);
}

/* These rows are guesses, which must not reach the cache yet. */
static kerf_status run_guesses(kerf_drafter *drafter, kerf_draft_round *next, kerf_error *err) {
    kerf_draft_model *self = (kerf_draft_model *)drafter;
    self->count = self->rows = 0;
    pthread_mutex_lock(&self->lock);
    for (uint32_t i = 0; i < next->count && add_rows(self, next->drafts[i], next->drafts[i]->count + next->round); i++)
        ((sequence_state *)next->drafts[i]->state)->guessed++;
    pthread_mutex_unlock(&self->lock);
    next->count = self->count;
    return run_rows(self, next->is_early, err);
}

/* Runs the requests' own tokens that the draft model lacks. `last_rows` gets the row of each draft's last. */
static kerf_status catch_up(uint32_t *last_rows, kerf_draft_model *self, const kerf_draft_batch *batch,
                            kerf_error *err) {
    self->count = self->rows = 0;
    pthread_mutex_lock(&self->lock);
    for (uint32_t i = 0; i < batch->count; i++) {
        kerf_draft *draft = batch->drafts[i];
        if (draft->proposal.length > 0 && !add_rows(self, draft, draft->count)) draft->proposal.length = 0;
        last_rows[i] = self->rows - 1;
    }
    pthread_mutex_unlock(&self->lock);
    KERF_TRY(run_rows(self, false, err));
    pthread_mutex_lock(&self->lock);
    for (uint32_t i = 0; i < self->count; i++)
        kerf_sequence_advance(&((sequence_state *)self->drafts[i]->state)->sequence, &self->kv, self->spans[i].rows);
    pthread_mutex_unlock(&self->lock);
    return KERF_OK;
}

static kerf_status propose(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *err) {
    static const kerf_draft_network network = {run_epilogue, run_guesses};
    kerf_draft_model *self = (kerf_draft_model *)drafter;
    const uint64_t start_ns = kerf_now_ns();
    uint32_t last_rows[KERF_VERIFY_ROWS];
    KERF_TRY(catch_up(last_rows, self, batch, err));
    /* After a draft that was wholly accepted, the draft model is two rows behind. A round of more rows is catching up
       on a prompt, and says nothing of what drafting costs. */
    const bool is_usual = self->rows <= 2 * self->count;
    kerf_draft_batch own = *batch;
    own.sampler = &self->sampler;
    return kerf_draft_rounds_run(drafter, &network, &own, last_rows, is_usual ? start_ns : 0, err);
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
    kerf_sampler_free(&self->sampler);
    kerf_kv_free(&self->kv);
    pthread_mutex_destroy(&self->lock);
    kerf_executor_free(drafter->executor);
    kerf_model_free(self->model);
}

const kerf_drafter_ops kerf_draft_model_ops = {start,  offer,       propose,     .accept = accept, release,
                                               finish, clear_cache, round_bytes, close_model};

/* Ids that only pad a vocabulary have no bytes, so the sizes of a family may have more or fewer of them. */
static bool same_token(const kerf_model *a, const kerf_model *b, int32_t id) {
    return kerf_str_equal(kerf_tokenizer_bytes(a->tokenizer, id), kerf_tokenizer_bytes(b->tokenizer, id));
}

static kerf_status check_tokenizers(const kerf_model *model, const kerf_model *draft, kerf_error *err) {
    const uint32_t count = model->info.token_count, draft_count = draft->info.token_count;
    for (int32_t id = 0; (uint32_t)id < KERF_MAX(count, draft_count); id++)
        if (!same_token(model, draft, id))
            return kerf_fail(err, KERF_E_UNSUPPORTED,
                             "it has another vocabulary: %u tokens against the model's %u, which first differ at id %d",
                             draft_count, count, id);
    return KERF_OK;
}

static kerf_status open_on(kerf_draft_model *self, kerf_engine_options options, kerf_executor_setup setup,
                           uint64_t kv_bytes, kerf_error *err) {
    options.kv_bytes = options.kv_bytes ? KERF_MIN(options.kv_bytes, kv_bytes) : kv_bytes;
    KERF_TRY(kerf_executor_open(&self->drafter.executor, self->model->checkpoint, &options, setup, err));
    kerf_executor *executor = self->drafter.executor;
    executor->modes = KERF_DRAFT_MODES;
    executor->logit_rows = KERF_MIN(executor->options.max_sequences, KERF_DRAFTING_LIMIT);
    return kerf_executor_prepare(executor, &(kerf_observer){options.log, options.progress, options.user}, err);
}

/* A draft model goes whole on the first GPU. It moves none of the model's layers, which would change the bits, so where
   the CPU may be used it takes only what they leave, or else goes there. */
static kerf_status place(kerf_draft_model *self, const kerf_executor *target, kerf_engine_options options,
                         kerf_error *err) {
    const kerf_shard *home = target->shards;
    while (home != target->head && home->device->identity.backend == KERF_BACKEND_CPU) home++;
    const uint64_t kv_bytes = home->memory_bytes / DRAFTER_MEMORY_SHARE;
    options.device = home->share.name, options.max_sequences = target->options.max_sequences;
    options.gpu_layers = options.cpu_experts = options.hot_experts = options.arithmetic = options.split = NULL;
    if (!target->may_use_cpu || home->device->identity.backend == KERF_BACKEND_CPU)
        return open_on(self, options, target->setup, kv_bytes, err);
    options.gpu_memory_bytes = home->spare_bytes + 1;
    const kerf_status status =
        open_on(self, options, target->setup, KERF_MIN(kv_bytes, home->spare_bytes / 4 + 1), err);
    if (status == KERF_OK ? self->drafter.executor->fits : status != KERF_E_MEMORY) return status;
    kerf_executor_free(self->drafter.executor);
    kerf_log(&(kerf_observer){options.log, NULL, options.user}, KERF_LOG_INFO,
             "the draft model runs on the CPU: %s has no room for it", options.device);
    options.device = "cpu";
    return open_on(self, options, target->setup, kv_bytes, err);
}

kerf_status kerf_draft_model_open(kerf_drafter **out, const kerf_executor *target, const kerf_model *model,
                                  kerf_engine_options options, kerf_error *err) {
    kerf_draft_model *self = calloc(1, sizeof *self);
    *out = (kerf_drafter *)self;
    if (!self) return kerf_fail_memory(err);
    self->drafter = (kerf_drafter){&kerf_draft_model_ops, .prior = 0.7F};
    pthread_mutex_init(&self->lock, NULL);
    const bool plan_only = options.flags & KERF_ENGINE_PLAN_ONLY;
    const kerf_model_options model_options = {sizeof model_options,
                                              KERF_MODEL_IGNORE_SAMPLING | (plan_only ? KERF_MODEL_SKIP_WEIGHTS : 0),
                                              options.log, options.progress, .user = options.user};
    KERF_TRY(kerf_model_open(&self->model, options.draft, &model_options, err));
    const bool has_tokenizers = model->tokenizer && self->model->tokenizer;
    if (has_tokenizers) KERF_TRY(check_tokenizers(model, self->model, err));
    if (!self->model->checkpoint) return kerf_fail_again(err, &self->model->checkpoint_error);

    options.circuit_path = options.rules_path = NULL;
    options.levers = NULL;
    options.context = 0;
    options.chunk = KERF_MAX(target->options.chunk, KERF_VERIFY_ROWS);
    KERF_TRY(place(self, target, options, err));
    kerf_executor *executor = self->drafter.executor;
    const uint32_t vocabulary = executor->graph.vocabulary;
    if (!has_tokenizers && vocabulary != target->graph.vocabulary)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "it has another vocabulary: %u tokens against the model's %u",
                         vocabulary, target->graph.vocabulary);
    if (plan_only) return KERF_OK;
    self->tokens = KERF_ARENA_NEW(&executor->arena, int32_t, options.chunk);
    const bool made = self->tokens && kerf_executor_make_kv(&self->kv, executor) &&
                      kerf_sampler_open(&self->sampler, vocabulary, self->model->info.token_count,
                                        (kerf_ids){model->reply.banned, model->reply.banned_count});
    return made ? KERF_OK : kerf_fail_memory(err);
}
