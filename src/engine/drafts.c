#include "engine/drafts.h"

#include "engine/runs.h"

/* Snapshots are taken unasked only if all of a draft's are this small beside the weights. */
enum { SNAPSHOT_SHARE = 100 };

bool kerf_drafting_init(kerf_request *r) {
    const kerf_drafts *drafts = &r->engine->drafts;
    if (drafts->kind == KERF_DRAFT_NGRAM) return kerf_lookup_init(&r->drafting.lookup, r->token_limit);
    if (drafts->kind == KERF_DRAFT_NONE) return true;
    r->drafting.odds = kerf_odds_prior(KERF_DRAFTER_PRIOR);
    return kerf_sequence_init(&r->drafting.sequence, &drafts->drafter->scheduler->kv, r->tokens, r->count,
                              r->token_limit, r->options.cache_salt);
}

void kerf_drafting_free(kerf_request *r) {
    kerf_lookup_free(&r->drafting.lookup);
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
        batch->requests[i]->drafting.offer.length = reserve(s, batch->requests[i]);
}

static void make_offer(const kerf_drafts *drafts, kerf_request *r) {
    kerf_offer *offer = &r->drafting.offer;
    if (offer->length == 0) return;
    if (drafts->script.write) {
        offer->length = drafts->script.write(drafts->script.user, r, r->tokens + r->count, offer->length);
    } else if (drafts->drafter) {
        kerf_drafter_offer(drafts->drafter, r);
    } else {
        kerf_lookup_follow(&r->drafting.lookup, r->tokens, r->count, r->sequence.prompt_count);
        kerf_lookup_draft(&r->drafting.lookup, r->tokens, offer);
    }
}

/* Slots for snapshots are taken only once the lengths are known, since taking one may evict a checkpoint. */
static void prepare_rollback(kerf_scheduler *s) {
    pthread_mutex_lock(&s->lock);
    for (uint32_t i = 0; i < s->batch.count; i++) {
        kerf_request *r = s->batch.requests[i];
        r->drafting.offer.length = kerf_slots_add_drafts(&r->sequence.state, &s->kv.slots, r->drafting.offer.length);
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
            if ((*r)->drafting.offer.length == length)
                kerf_batch_add_span(batch, *r, &(*r)->sequence, (*r)->sequence.computed, 1 + length);
    batch->drafted = batch->rows - count;
    if (count > 1) batch->run_count = kerf_runs_find(batch->runs, batch->spans, count);
}

kerf_status kerf_drafts_add(kerf_batch *batch, kerf_engine *engine, kerf_error *err) {
    const kerf_drafts *drafts = &engine->drafts;
    kerf_offer *offers[KERF_VERIFY_ROWS];
    for (uint32_t i = 0; i < batch->count; i++) {
        make_offer(drafts, batch->requests[i]);
        offers[i] = &batch->requests[i]->drafting.offer;
    }
    kerf_pace_choose(drafts->length || drafts->script.write ? NULL : &batch->pace, offers, batch->count);
    if (drafts->drafter && !drafts->script.write) KERF_TRY(kerf_drafter_run(drafts->drafter, batch, err));

    uint32_t drafted = 0;
    for (uint32_t i = 0; i < batch->count; i++) drafted += offers[i]->length;
    if (drafted == 0) return KERF_OK;
    if (engine->info.state_bytes) prepare_rollback(engine->scheduler);
    add_spans(batch);
    return KERF_OK;
}

void kerf_drafts_settle(kerf_scheduler *s, kerf_request *r, uint32_t rows) {
    kerf_drafting *drafting = &r->drafting;
    const uint32_t accepted = rows - 1;
    kerf_sequence_trim(&r->sequence, &s->kv);
    drafting->drafted += drafting->offer.length;
    drafting->accepted += accepted;
    s->stats.drafted_tokens += drafting->offer.length;
    s->stats.accepted_tokens += accepted;
    if (s->engine->drafts.drafter) kerf_drafter_settle(s->engine->drafts.drafter, r, accepted);
}
