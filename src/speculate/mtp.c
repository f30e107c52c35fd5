#include "speculate/mtp.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "circuit/draft_head.h"
#include "speculate/rounds.h"

typedef struct {
    kerf_drafter drafter; /* its guest is the head */
    const kerf_guest *handover;
    uint64_t steps; /* that it has followed */

    /* The step in hand. */
    void *hidden; /* NULL if the device copies its own rows */
    kerf_span *spans;
    int32_t *tokens;
    uint32_t *gather;
} mtp;

static bool start(kerf_drafter *drafter, kerf_draft *draft, const char *cache_salt) {
    (void)drafter, (void)cache_salt;
    draft->state = calloc(1, sizeof(kerf_mtp_state));
    return draft->state != NULL;
}

static void offer(kerf_drafter *drafter, kerf_draft *draft) {
    const kerf_mtp_state *state = draft->state;
    if (state->step != ((mtp *)drafter)->steps || state->count != draft->count) draft->proposal.length = 0;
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

/* Its rows take the hidden states that the last epilogue gave. With `is_early` they take its tokens too. */
static kerf_status run_body(mtp *self, kerf_step step, bool is_early, kerf_error *err) {
    kerf_executor *executor = self->drafter.executor;
    const kerf_mode mode = step.rows > step.span_count ? KERF_MODE_PREFILL : KERF_MODE_DRAFT;
    step.tokens = is_early ? NULL : self->tokens, step.spans = self->spans;
    step.never_waits = executor->head->device->draws;
    return kerf_executor_run_guest(executor, self->drafter.guest, KERF_BODY, mode, step, self->hidden, err);
}

static kerf_status follow(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *err) {
    mtp *self = (mtp *)drafter;
    kerf_step step = {0};
    self->steps++;
    for (uint32_t i = 0, first_row = 0; i < batch->count; first_row += batch->spans[i++].rows) {
        kerf_draft *draft = batch->drafts[i];
        const uint32_t position = batch->spans[i].position, rows = draft->kept_rows;
        if (rows == 0) continue;
        for (uint32_t at = 0; at < rows; at++) self->gather[step.rows + at] = first_row + at;
        add_span(&step, self, draft, position, rows);
        /* Drafts start once a step has brought the sequence up to its last token. */
        if (position + rows + 1 == draft->count)
            *(kerf_mtp_state *)draft->state = (kerf_mtp_state){self->steps, step.rows - 1, draft->count};
    }
    if (step.rows == 0) return KERF_OK;
    const kerf_step kept = {step.rows, .gather = self->gather, .never_waits = drafter->executor->head->device->draws};
    KERF_TRY(
        kerf_executor_run_guest(drafter->executor, self->handover, KERF_EPILOGUE, KERF_MODE_DRAFT, kept, NULL, err));
    return run_body(self, step, false, err);
}

static kerf_status run_epilogue(kerf_drafter *drafter, kerf_step step, kerf_error *err) {
    return kerf_executor_run_guest(drafter->executor, drafter->guest, KERF_EPILOGUE, KERF_MODE_DRAFT, step, NULL, err);
}

/* After the first round, the head reads its own hidden state and the token that it drew from it. */
static kerf_status run_guesses(kerf_drafter *drafter, kerf_draft_round *next, kerf_error *err) {
    mtp *self = (mtp *)drafter;
    kerf_step step = {0};
    for (uint32_t i = 0; i < next->count; i++)
        add_span(&step, self, next->drafts[i], next->drafts[i]->count + next->round - 2, 1);
    return run_body(self, step, next->is_early, err);
}

static kerf_status propose(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *err) {
    static const kerf_draft_network network = {run_epilogue, run_guesses};
    uint32_t rows[KERF_VERIFY_ROWS];
    for (uint32_t i = 0; i < batch->count; i++) rows[i] = ((const kerf_mtp_state *)batch->drafts[i]->state)->row;
    return kerf_draft_rounds_run(drafter, &network, batch, rows, kerf_now_ns(), err);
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
                                   .rows[KERF_EPILOGUE][KERF_MODE_DRAFT] = KERF_MIN(sequences, KERF_DRAFTING_LIMIT)};
    KERF_TRY(kerf_executor_add_guest(&self->handover, executor, &graphs.handover, &handover, err));
    KERF_TRY(kerf_executor_add_guest(&self->drafter.guest, executor, &graphs.head, &head, err));
    if (!executor->head->device->ops->copy) {
        self->hidden = kerf_arena_alloc(arena, rows, kerf_wire_stride(graphs.head.nodes[0].width));
        if (!self->hidden) return kerf_fail_memory(err);
    }
    self->spans = KERF_ARENA_NEW(arena, kerf_span, sequences);
    self->tokens = KERF_ARENA_NEW(arena, int32_t, rows);
    self->gather = KERF_ARENA_NEW(arena, uint32_t, rows);
    return self->spans && self->tokens && self->gather ? KERF_OK : kerf_fail_memory(err);
}
