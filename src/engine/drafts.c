#include "engine/drafts.h"

#include "engine/mtp.h"
#include "engine/runs.h"

/* Snapshots are taken unasked only if all of a draft's are this small beside the weights. */
enum { SNAPSHOT_SHARE = 100 };

/* Only verified drafts teach the acceptance rate, so without drafts it creeps back to the prior, until one is tried. */
static const float creep = 1.0F / 512;

/* How often a draft is taken to be right, before one has been tried. A head was trained on its model's own states. */
static float prior_of(const kerf_drafts *drafts) { return drafts->mtp ? 0.8F : 0.7F; }

bool kerf_drafting_init(kerf_request *r) {
    const kerf_drafts *drafts = &r->engine->drafts;
    if (drafts->kind == KERF_DRAFT_NGRAM) return kerf_ngram_init(&r->drafting.ngram, r->token_limit);
    if (drafts->kind == KERF_DRAFT_NONE) return true;
    r->drafting.acceptance = kerf_acceptance_prior(prior_of(drafts));
    if (drafts->mtp) {
        r->drafting.hidden = kerf_arena_alloc(&r->arena, 1, drafts->mtp->stride);
        return r->drafting.hidden != NULL;
    }
    return kerf_sequence_init(&r->drafting.sequence, &drafts->drafter->scheduler->kv, r->tokens, r->count,
                              r->token_limit, r->options.cache_salt);
}

void kerf_drafting_free(kerf_request *r) {
    kerf_ngram_free(&r->drafting.ngram);
    kerf_sequence_free(&r->drafting.sequence);
}

static uint32_t longest_draft(const kerf_engine *engine) {
    if (engine->drafts.length) return engine->drafts.length;
    const bool is_dear = engine->info.state_bytes * KERF_DRAFT_LIMIT > engine->info.weight_bytes / SNAPSHOT_SHARE;
    return is_dear && !engine->drafts.script.write ? KERF_CARRY_ROWS : KERF_DRAFT_LIMIT;
}

/* Drafts never take pages from a request: without a spare one they stay within the page in hand. */
static uint32_t reserve(kerf_scheduler *s, kerf_request *r) {
    if (r->wanted + 1 < r->count) return 0; /* it scores its prompt */
    const uint32_t most = KERF_MIN(longest_draft(s->engine), r->token_limit - 1 - r->count);
    if (kerf_sequence_grow(&r->sequence, &s->kv, 1 + most)) return most;
    return r->sequence.end * s->kv.page_positions - r->count;
}

void kerf_drafts_reserve(kerf_scheduler *s) {
    kerf_batch *batch = &s->batch;
    batch->drafted = batch->run_count = 0;
    batch->may_draft =
        s->engine->drafts.kind != KERF_DRAFT_NONE && batch->prompt_rows == 0 && batch->count < KERF_VERIFY_ROWS;
    for (uint32_t i = 0; i < batch->count && batch->may_draft; i++)
        batch->requests[i]->drafting.proposal.length = reserve(s, batch->requests[i]);
}

static void make_offer(const kerf_drafts *drafts, kerf_request *r) {
    kerf_proposal *proposal = &r->drafting.proposal;
    if (proposal->length == 0) return;
    if (drafts->script.write) {
        proposal->length = drafts->script.write(drafts->script.user, r, r->tokens + r->count, proposal->length);
    } else if (drafts->kind != KERF_DRAFT_NGRAM) {
        if (drafts->drafter) kerf_drafter_offer(drafts->drafter, r);
        if (drafts->mtp && r->drafting.hidden_count != r->count) proposal->length = 0;
        float chance = 1;
        for (uint32_t i = 0; i < proposal->length; i++) proposal->chances[i] = chance *= r->drafting.acceptance.rate;
    } else {
        kerf_ngram_follow(&r->drafting.ngram, r->tokens, r->count, r->sequence.prompt_count);
        kerf_ngram_draft(&r->drafting.ngram, r->tokens, proposal);
    }
}

void kerf_drafts_put(kerf_request *r, uint32_t index, int32_t token) {
    if ((uint32_t)token < r->engine->info.vocabulary)
        r->tokens[r->count + index] = token;
    else
        r->drafting.proposal.length = index;
}

void kerf_drafts_draw(kerf_request *r, uint32_t index, kerf_sampler *sampler, const float *logits) {
    const kerf_draw next = kerf_request_draw(r, r->count + index);
    kerf_drafts_put(r, index, kerf_sampler_load(sampler, logits) ? kerf_sampler_draw(sampler, &next) : -1);
}

/* Slots for snapshots are taken only once the lengths are known, since taking one may evict a saved state. */
static void prepare_rollback(kerf_scheduler *s) {
    pthread_mutex_lock(&s->lock);
    for (uint32_t i = 0; i < s->batch.count; i++) {
        kerf_request *r = s->batch.requests[i];
        r->drafting.proposal.length =
            kerf_slots_add_drafts(&r->sequence.state, &s->kv.slots, r->drafting.proposal.length);
    }
    pthread_mutex_unlock(&s->lock);
}

/* Requests with drafts of one length stand together, which makes the fewest runs. */
static void add_spans(kerf_batch *batch) {
    kerf_request *requests[KERF_VERIFY_ROWS];
    const uint32_t count = batch->count;
    memcpy(requests, batch->requests, count * sizeof(kerf_request *));
    batch->count = batch->rows = 0;
    for (uint32_t length = 0; batch->count < count; length++)
        for (kerf_request **r = requests; r < requests + count; r++)
            if ((*r)->drafting.proposal.length == length)
                kerf_batch_add_span(batch, *r, &(*r)->sequence, (*r)->sequence.computed, 1 + length);
    batch->drafted = batch->rows - count;
    if (count > 1) batch->run_count = kerf_runs_find(batch->runs, batch->spans, count);
}

kerf_status kerf_drafts_add(kerf_batch *batch, kerf_engine *engine, kerf_error *err) {
    const kerf_drafts *drafts = &engine->drafts;
    kerf_proposal *proposals[KERF_VERIFY_ROWS];
    for (uint32_t i = 0; i < batch->count; i++) {
        make_offer(drafts, batch->requests[i]);
        proposals[i] = &batch->requests[i]->drafting.proposal;
    }
    kerf_draft_cost_choose(drafts->length || drafts->script.write ? NULL : &batch->draft_cost, proposals, batch->count);
    kerf_ahead_weigh(batch, proposals);
    if (drafts->drafter && !drafts->script.write) KERF_TRY(kerf_drafter_run(drafts->drafter, batch, err));
    if (drafts->mtp && !drafts->script.write) KERF_TRY(kerf_mtp_draft(engine, batch, err));

    uint32_t drafted = 0;
    for (uint32_t i = 0; i < batch->count; i++) drafted += proposals[i]->length;
    if (drafted == 0) return KERF_OK;
    if (engine->info.state_bytes) prepare_rollback(engine->scheduler);
    add_spans(batch);
    return KERF_OK;
}

static void learn_odds(kerf_drafting *drafting, uint32_t accepted, float prior) {
    for (uint32_t i = 0; i < KERF_MIN(accepted + 1, drafting->proposal.length); i++)
        kerf_acceptance_observe(&drafting->acceptance, i < accepted);
    if (drafting->proposal.length == 0) drafting->acceptance.rate += (prior - drafting->acceptance.rate) * creep;
}

void kerf_drafts_settle(kerf_scheduler *s, kerf_request *r, uint32_t rows) {
    kerf_drafting *drafting = &r->drafting;
    const uint32_t accepted = rows > 0 ? rows - 1 : 0; /* a row that only shows its logits is not kept */
    kerf_sequence_trim(&r->sequence, &s->kv);
    drafting->drafted += drafting->proposal.length;
    drafting->accepted += accepted;
    s->stats.drafted_tokens += drafting->proposal.length;
    s->stats.accepted_tokens += accepted;
    if (s->engine->drafts.kind != KERF_DRAFT_NGRAM) learn_odds(drafting, accepted, prior_of(&s->engine->drafts));
    if (s->engine->drafts.drafter) kerf_drafter_settle(s->engine->drafts.drafter, r, accepted);
}
