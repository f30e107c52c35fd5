/* Drafts in a step. They stand in a request's `tokens` after `count`, and each adds a row. A row's logits are used only
   if its token is the one that the sampler drew there, so drafts decide how far a step gets and nothing else. */
#include "engine/scheduler.h"

/* By default a draft is long enough to need snapshots of recurrent state only if the weights are this many times larger
   than all its snapshots. */
enum { SNAPSHOT_SHARE = 100 };

static uint32_t longest_draft(const kerf_engine *engine) {
    if (engine->speculation.length) return engine->speculation.length;
    uint64_t weight_bytes = 0;
    KERF_EACH_SHARD(shard, engine->executor) weight_bytes += shard->weight_bytes;
    const bool is_costly = engine->executor->state_bytes * KERF_DRAFT_LIMIT > weight_bytes / SNAPSHOT_SHARE;
    return is_costly && !engine->speculation.script.write ? KERF_CARRY_ROWS : KERF_DRAFT_LIMIT;
}

/* The longest draft that the request has pages for. Drafts never preempt a request: with no spare page, they stay
   within the sequence's last one. */
static uint32_t reserve(kerf_scheduler *s, kerf_request *r, uint32_t longest) {
    if (r->wanted + 1 < r->count) return 0; /* it scores its prompt */
    const uint32_t most = KERF_MIN(longest, r->token_limit - 1 - r->count);
    if (kerf_sequence_grow(&r->sequence, &s->kv, 1 + most)) return most;
    return r->sequence.end * s->kv.page_positions - r->count;
}

void kerf_drafts_reserve(kerf_scheduler *s) {
    kerf_batch *batch = &s->batch;
    batch->drafted = batch->run_count = 0;
    batch->may_draft = kerf_speculation_is_on(&s->engine->speculation) && batch->prompt_rows == 0 &&
                       !batch->has_images && batch->count < KERF_VERIFY_ROWS;
    if (!batch->may_draft) return;
    const uint32_t longest = longest_draft(s->engine);
    for (uint32_t i = 0; i < batch->count; i++)
        batch->requests[i]->draft.proposal = (kerf_proposal){.length = reserve(s, batch->requests[i], longest)};
}

static void make_offer(const kerf_draft_script *script, const kerf_draft_cost *cost, kerf_request *r) {
    kerf_proposal *proposal = &r->draft.proposal;
    r->draft.count = r->count;
    if (proposal->length == 0) return;
    if (script->write)
        proposal->length = script->write(script->user, r, r->tokens + r->count, proposal->length);
    else
        kerf_draft_offer(&r->draft, r->drafter, cost);
}

/* Slots for snapshots are taken only once the lengths are known, since taking one may evict a saved state. */
static void prepare_rollback(kerf_scheduler *s) {
    pthread_mutex_lock(&s->lock);
    for (uint32_t i = 0; i < s->batch.count; i++) {
        kerf_request *r = s->batch.requests[i];
        r->draft.proposal.length = kerf_slots_add_drafts(&r->sequence.state, &s->kv.slots, r->draft.proposal.length);
    }
    pthread_mutex_unlock(&s->lock);
}

/* One run for each group of neighbouring spans with equal rows. Returns their count. */
static uint32_t find_runs(kerf_run *out, const kerf_span *spans, uint32_t span_count) {
    uint32_t count = 0;
    for (const kerf_span *span = spans; span < spans + span_count; span++) {
        if (count == 0 || out[count - 1].k != span->rows) {
            out[count++] = (kerf_run){span->rows, 1, .contiguous = true, .carried = kerf_is_carried(span->rows)};
            continue;
        }
        kerf_run *run = &out[count - 1];
        const kerf_span_slots *before = &span[-1].slots;
        run->contiguous &= span->slots.source == before->source + 1 && span->slots.target == before->target + 1;
        run->n++;
    }
    return count;
}

/* Requests with drafts of one length stand together, which makes the fewest runs. */
static void add_spans(kerf_batch *batch) {
    kerf_request *requests[KERF_VERIFY_ROWS];
    const uint32_t count = batch->count;
    memcpy(requests, batch->requests, count * sizeof(kerf_request *));
    batch->count = batch->rows = 0;
    for (uint32_t length = 0; batch->count < count; length++)
        for (kerf_request **r = requests; r < requests + count; r++)
            if ((*r)->draft.proposal.length == length) kerf_batch_add_span(batch, *r, 1 + length);
    batch->drafted = batch->rows - count;
    if (count > 1) batch->run_count = find_runs(batch->runs, batch->spans, count);
}

static kerf_draft_batch drafts_of(kerf_batch *batch, bool with_copied) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        kerf_draft *draft = &batch->requests[i]->draft;
        if (with_copied || !draft->proposal.is_copied) batch->drafts[count++] = draft;
    }
    return (kerf_draft_batch){batch->drafts, count, batch->spans, &batch->draft_cost, &batch->sampler};
}

kerf_status kerf_drafts_add(kerf_batch *batch, kerf_engine *engine, kerf_error *err) {
    const kerf_speculation *speculation = &engine->speculation;
    const bool is_scripted = speculation->script.write != NULL;
    const kerf_draft_cost *cost = speculation->length || is_scripted ? NULL : &batch->draft_cost;
    kerf_proposal *proposals[KERF_VERIFY_ROWS] = {0};
    for (uint32_t i = 0; i < batch->count; i++) {
        make_offer(&speculation->script, cost, batch->requests[i]);
        proposals[i] = &batch->requests[i]->draft.proposal;
    }
    kerf_draft_cost_choose(cost, proposals, batch->count);
    kerf_lookahead_weigh(batch, proposals);
    if (!is_scripted && speculation->drafter->ops->propose) {
        const kerf_draft_batch drafts = drafts_of(batch, false);
        KERF_TRY(speculation->drafter->ops->propose(speculation->drafter, &drafts, err));
    }

    uint32_t drafted = 0;
    for (uint32_t i = 0; i < batch->count; i++) drafted += proposals[i]->length;
    if (drafted == 0) return KERF_OK;
    if (engine->executor->state_bytes) prepare_rollback(engine->scheduler);
    add_spans(batch);
    return KERF_OK;
}

kerf_status kerf_drafts_follow(kerf_batch *batch, kerf_drafter *drafter, kerf_error *err) {
    if (!drafter || !drafter->ops->follow) return KERF_OK;
    for (uint32_t i = 0; i < batch->count; i++) {
        kerf_request *r = batch->requests[i];
        const kerf_span *span = &batch->spans[i];
        r->draft.count = r->count;
        r->draft.kept_rows = r->error.status == KERF_OK ? KERF_MIN(span->rows, r->wanted - span->position) : 0;
    }
    const kerf_draft_batch drafts = drafts_of(batch, true);
    return drafter->ops->follow(drafter, &drafts, err);
}

void kerf_drafts_settle(kerf_scheduler *s, kerf_request *r, uint32_t rows) {
    const uint32_t drafted = r->draft.proposal.length;
    const uint32_t accepted = rows > 0 ? rows - 1 : 0; /* a row that only shows its logits is not kept */
    kerf_sequence_trim(&r->sequence, &s->kv);
    r->drafted_tokens += drafted, s->stats.drafted_tokens += drafted;
    r->accepted_tokens += accepted, s->stats.accepted_tokens += accepted;
    if (r->drafter && r->drafter->ops->accept) r->drafter->ops->accept(r->drafter, &r->draft, accepted);
}
