/* Choosing a step's rows: one for each request that is generating, and then a chunk of prompts. */
#include "base/clock.h"
#include "engine/checkpoints.h"
#include "engine/drafts.h"

/* Each running request gets at least a row, since several may be in their prompts where checkpoints cut steps short. */
static uint32_t rows_for(const kerf_scheduler *s, const kerf_request *request) {
    const kerf_engine *engine = s->engine;
    const uint32_t pending = kerf_request_end(request) - request->sequence.computed;
    const uint32_t behind = s->running - KERF_MIN(s->batch.count + 1, s->running);
    const uint32_t room = kerf_engine_most_rows(engine, KERF_MODE_PREFILL) - s->batch.rows - behind;
    const uint32_t chunk = engine->info.chunk - KERF_MIN(s->batch.prompt_rows, engine->info.chunk - 1);
    return kerf_checkpoints_cut(&request->sequence, &s->kv, KERF_MIN(pending, KERF_MIN(room, chunk)));
}

static bool take_memory(kerf_scheduler *s, kerf_sequence *sequence, uint32_t rows) {
    return kerf_sequence_grow(sequence, &s->kv, rows) && kerf_slots_claim(&sequence->state, &s->kv.slots, rows);
}

void kerf_batch_add_span(kerf_batch *batch, kerf_request *request, const kerf_sequence *sequence, uint32_t position,
                         uint32_t rows) {
    kerf_span *span = &batch->spans[batch->count];
    *span = (kerf_span){.rows = rows, .position = position, .slots = kerf_slots_of_span(&sequence->state)};
    for (uint32_t g = 0; g < KERF_CACHE_GROUPS; g++) span->pages[g] = sequence->pages[g];
    memcpy(batch->tokens + batch->rows, request->tokens + span->position, rows * sizeof *batch->tokens);
    batch->requests[batch->count++] = request;
    batch->rows += rows;
}

static void add_span(kerf_batch *batch, kerf_request *request, uint32_t rows) {
    const uint32_t position = request->sequence.computed;
    kerf_batch_add_span(batch, request, &request->sequence, position, rows);
    if (kerf_request_end(request) - position > 1) batch->prompt_rows += rows;
    request->stepping = true;
}

/* False if a request was preempted. */
static bool continue_running(kerf_scheduler *s) {
    const uint32_t were_running = s->running;
    while (s->batch.count < s->running) {
        kerf_request *request = s->requests[s->batch.count];
        const uint32_t rows = rows_for(s, request);
        if (take_memory(s, &request->sequence, rows)) {
            add_span(&s->batch, request, rows);
        } else {
            kerf_request *youngest = s->requests[--s->running];
            kerf_sequence_release(&youngest->sequence, &s->kv);
            kerf_drafter_release(s->engine->drafts.drafter, youngest);
            s->stats.preemptions++;
        }
    }
    return s->running == were_running;
}

/* Waiting one step for a shared prefix is cheaper than computing it twice. */
static bool should_wait_for_prefix(const kerf_scheduler *s, const kerf_request *request) {
    for (uint32_t i = 0; i < s->batch.count; i++) {
        const uint32_t end = s->batch.spans[i].position + s->batch.spans[i].rows;
        if (kerf_sequence_follows(&request->sequence, &s->batch.requests[i]->sequence, &s->kv, end)) return true;
    }
    return false;
}

/* A request starts only if all that it has so far fits, with a page to spare for each that is running. */
static bool admit(kerf_scheduler *s, kerf_request *request) {
    kerf_sequence *sequence = &request->sequence;
    kerf_sequence_attach(sequence, &s->kv, request->wanted);
    const uint32_t rows = rows_for(s, request);
    if (!kerf_sequence_has_room(sequence, &s->kv, kerf_request_end(request), s->running) ||
        should_wait_for_prefix(s, request) || !take_memory(s, sequence, rows)) {
        kerf_sequence_release(sequence, &s->kv);
        return false;
    }
    if (!request->admitted_ns) {
        request->admitted_ns = kerf_now_ns();
        request->cached_tokens = sequence->computed;
        s->stats.prompt_tokens += sequence->prompt_count;
        s->stats.cached_tokens += sequence->computed;
    }
    add_span(&s->batch, request, rows);
    return true;
}

void kerf_batch_fill(kerf_scheduler *s) {
    const kerf_engine *engine = s->engine;
    kerf_batch *batch = &s->batch;
    batch->count = batch->rows = batch->prompt_rows = 0;
    kerf_ahead_begin(s);
    if (!continue_running(s) || batch->ahead.is_taken) return;
    while (s->running < KERF_MIN(s->count, engine->info.max_sequences) && batch->prompt_rows < engine->info.chunk &&
           batch->rows < kerf_engine_most_rows(engine, KERF_MODE_PREFILL) && admit(s, s->requests[s->running]))
        s->running++;
    s->stats.most_running = KERF_MAX(s->stats.most_running, s->running);
}
