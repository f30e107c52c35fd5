#include "speculate/mtp.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "circuit/draft_head.h"

typedef struct {
    kerf_drafter drafter; /* its guest is the head */
    const kerf_guest *handover;
    size_t stride; /* of a hidden state, in bytes */

    /* The step in hand. */
    char *hidden;
    kerf_span *spans;
    int32_t *tokens;
    uint32_t *gather;
} mtp;

static bool start(kerf_drafter *drafter, kerf_draft *draft, const char *cache_salt) {
    (void)cache_salt;
    draft->state = calloc(1, sizeof(kerf_mtp_state) + ((mtp *)drafter)->stride);
    return draft->state != NULL;
}

static void offer(kerf_drafter *drafter, kerf_draft *draft) {
    (void)drafter;
    if (((kerf_mtp_state *)draft->state)->count != draft->count) draft->proposal.length = 0;
    kerf_draft_expect(draft);
}

static void add_span(kerf_step *step, mtp *self, const kerf_draft *draft, uint32_t position, uint32_t rows) {
    kerf_span *span = &self->spans[step->span_count++];
    *span = kerf_sequence_span(draft->sequence, position, rows);
    span->slots = (kerf_span_slots){0}; /* a head has no recurrent state */
    span->first_read = position + rows - 1;
    memcpy(self->tokens + step->rows, draft->tokens + position + 1, rows * sizeof *self->tokens);
    step->rows += rows;
}

/* Replaces the hidden states in hand with the next, if they are `wanted`. */
static kerf_status run_body(mtp *self, kerf_step step, bool wanted, kerf_error *err) {
    kerf_executor *executor = self->drafter.executor;
    const kerf_mode mode = step.rows > step.span_count ? KERF_MODE_PREFILL : KERF_MODE_DRAFT;
    step.tokens = self->tokens, step.spans = self->spans;
    KERF_TRY(kerf_executor_run_guest(executor, self->drafter.guest, KERF_BODY, mode, step, self->hidden, err));
    return wanted ? kerf_executor_fetch(executor, KERF_BODY, step.rows, self->hidden, err) : KERF_OK;
}

/* Whether the step has brought the sequence up to its last token, where drafts start. */
static bool drafts_next(const kerf_draft_batch *batch, uint32_t i) {
    const kerf_draft *draft = batch->drafts[i];
    return draft->kept_rows > 0 && batch->spans[i].position + draft->kept_rows + 1 == draft->count;
}

static kerf_status follow(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *err) {
    mtp *self = (mtp *)drafter;
    kerf_step step = {0};
    bool wanted = false;
    for (uint32_t i = 0, first_row = 0; i < batch->count; first_row += batch->spans[i++].rows) {
        const uint32_t rows = batch->drafts[i]->kept_rows;
        for (uint32_t at = 0; at < rows; at++) self->gather[step.rows + at] = first_row + at;
        if (rows > 0) add_span(&step, self, batch->drafts[i], batch->spans[i].position, rows);
        wanted |= drafts_next(batch, i);
    }
    if (step.rows == 0) return KERF_OK;
    KERF_TRY(kerf_executor_run_guest(drafter->executor, self->handover, KERF_EPILOGUE, KERF_MODE_DRAFT,
                                     (kerf_step){.rows = step.rows, .gather = self->gather}, NULL, err));
    KERF_TRY(kerf_executor_fetch(drafter->executor, KERF_EPILOGUE, step.rows, self->hidden, err));
    KERF_TRY(run_body(self, step, wanted, err));
    for (uint32_t i = 0, end = 0; i < batch->count; i++) {
        end += batch->drafts[i]->kept_rows;
        if (!drafts_next(batch, i)) continue;
        kerf_mtp_state *state = batch->drafts[i]->state;
        memcpy(state->hidden, self->hidden + (end - 1) * self->stride, self->stride);
        state->count = batch->drafts[i]->count;
    }
    return KERF_OK;
}

static kerf_status run_epilogue(kerf_drafter *drafter, uint32_t first, kerf_step step, kerf_error *err) {
    const mtp *self = (mtp *)drafter;
    step.gather = self->gather;
    return kerf_executor_run_guest(drafter->executor, drafter->guest, KERF_EPILOGUE, KERF_MODE_DRAFT, step,
                                   self->hidden + first * self->stride, err);
}

/* Keeps the drafts that go on to this round, each with the hidden state of its index. Returns their count. */
static uint32_t keep_unfinished(mtp *self, kerf_draft **drafts, uint32_t count, uint32_t round) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (drafts[i]->proposal.length <= round) continue;
        const kerf_mtp_state *state = drafts[i]->state;
        const void *hidden = round ? self->hidden + i * self->stride : (const void *)state->hidden;
        memmove(self->hidden + kept * self->stride, hidden, self->stride);
        drafts[kept++] = drafts[i];
    }
    return kept;
}

/* After the first round, the head reads its own hidden state and the token that it drew from it. */
static kerf_status propose(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *err) {
    mtp *self = (mtp *)drafter;
    kerf_draft *drafts[KERF_VERIFY_ROWS];
    kerf_draft_batch unfinished = {drafts, batch->count, .sampler = batch->sampler};
    memcpy(drafts, batch->drafts, batch->count * sizeof(kerf_draft *));
    for (uint32_t round = 0;; round++) {
        unfinished.count = keep_unfinished(self, drafts, unfinished.count, round);
        if (unfinished.count == 0) return KERF_OK;
        const uint64_t start_ns = kerf_now_ns();
        kerf_step step = {0};
        for (uint32_t i = 0; round > 0 && i < unfinished.count; i++)
            add_span(&step, self, drafts[i], drafts[i]->count + round - 2, 1);
        if (step.rows > 0) KERF_TRY(run_body(self, step, true, err));
        KERF_TRY(kerf_drafter_sample(drafter, run_epilogue, &unfinished, round, err));
        kerf_draft_cost_observe_round(batch->cost, batch->count, kerf_now_ns() - start_ns);
    }
}

static uint64_t round_bytes(const kerf_drafter *drafter) {
    uint64_t bytes = 0;
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) {
        const kerf_plan *plan = &kerf_plan_set_find(&drafter->guest->plans, section, KERF_MODE_DRAFT, 1)->plan;
        for (uint32_t g = 0; g < plan->group_count; g++) bytes += plan->groups[g].bytes;
    }
    return bytes;
}

kerf_status kerf_mtp_open(kerf_drafter **out, kerf_executor *executor, const kerf_checkpoint *checkpoint,
                          const kerf_engine_options *options, kerf_error *err) {
    static const kerf_drafter_ops ops = {start, offer, propose, follow, kerf_draft_learn, .round_bytes = round_bytes};
    mtp *self = calloc(1, sizeof *self);
    *out = (kerf_drafter *)self;
    if (!self) return kerf_fail_memory(err);
    /* A head was trained on its model's own states, so it is right more often than a draft model. */
    self->drafter = (kerf_drafter){&ops, executor, .page_overlap = 1, .prior = 0.8F};

    kerf_arena *arena = &executor->arena;
    kerf_draft_head graphs;
    const kerf_graph_options graph_options = {options->circuit_path, options->quant, .context = options->context};
    KERF_TRY(kerf_draft_head_build(&graphs, arena, checkpoint, &executor->graph, &graph_options, err));
    const uint32_t sequences = executor->options.max_sequences,
                   rows = KERF_MAX(kerf_executor_most_rows(executor, KERF_MODE_PREFILL),
                                   kerf_executor_most_rows(executor, KERF_MODE_VERIFY_BATCH));
    const kerf_step_limits handover = {.rows[KERF_EPILOGUE][KERF_MODE_DRAFT] = rows};
    const kerf_step_limits head = {.rows[KERF_BODY] = {[KERF_MODE_PREFILL] = rows, [KERF_MODE_DRAFT] = sequences},
                                   .rows[KERF_EPILOGUE][KERF_MODE_DRAFT] = KERF_MIN(sequences, KERF_LOGIT_ROWS)};
    KERF_TRY(kerf_executor_add_guest(&self->handover, executor, &graphs.handover, &handover, err));
    KERF_TRY(kerf_executor_add_guest(&self->drafter.guest, executor, &graphs.head, &head, err));
    self->stride = kerf_wire_stride(graphs.head.nodes[0].width);
    self->hidden = kerf_arena_alloc(arena, rows, self->stride);
    self->spans = KERF_ARENA_NEW(arena, kerf_span, sequences);
    self->tokens = KERF_ARENA_NEW(arena, int32_t, rows);
    self->gather = KERF_ARENA_NEW(arena, uint32_t, rows);
    return self->hidden && self->spans && self->tokens && self->gather ? KERF_OK : kerf_fail_memory(err);
}
