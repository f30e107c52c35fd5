/* Choosing a step's rows: one for each request that is generating, and then a chunk of prompts. */
#include "base/os/clock.h"
#include "engine/images.h"
#include "executor/placement.h"
#include "kv/saved_states.h"

static uint32_t pending_rows(const kerf_request *r) { return kerf_request_end(r) - r->sequence.computed; }

/* Whether it decodes so deep that a step with prompts would take longer over its row than a step of its own. */
static bool is_deep(const kerf_scheduler *s, const kerf_request *r) {
    return r->running && !r->parked && r->sequence.computed >= s->deep_position && pending_rows(r) == 1;
}

static uint32_t rows_for(const kerf_scheduler *s, const kerf_request *r) {
    const uint32_t room = s->batch.most_rows - s->batch.rows;
    const uint32_t chunk = s->chunk - s->batch.prompt_rows;
    const uint32_t rows = KERF_MIN(pending_rows(r), KERF_MIN(room, chunk));
    return kerf_request_cut_at_images(r, kerf_saved_states_cut(&r->sequence, &s->kv, rows));
}

static bool has_rows_left(const kerf_scheduler *s) { return s->batch.rows < s->batch.most_rows; }

static bool take_rows(kerf_scheduler *s, kerf_request *r) {
    const uint32_t rows = rows_for(s, r);
    if (!kerf_sequence_grow(&r->sequence, &s->kv, rows) || !kerf_slots_claim(&r->sequence.state, &s->kv.slots, rows))
        return false;
    r->rows = rows;
    s->batch.rows += rows;
    if (pending_rows(r) > 1) s->batch.prompt_rows += rows;
    return true;
}

void kerf_batch_release(kerf_scheduler *s, kerf_request *request) {
    kerf_sequence_release(&request->sequence, &s->kv);
    if (request->drafter && request->drafter->ops->release)
        request->drafter->ops->release(request->drafter, &request->draft);
    s->running -= request->running;
    request->client->running -= request->running;
    request->running = false;
}

static void pass_over(kerf_scheduler *s, kerf_client *client) { client->passed_over = s->stats.steps + 1; }

static void preempt(kerf_scheduler *s, kerf_request *r) {
    s->batch.rows -= r->rows;
    if (pending_rows(r) > 1) s->batch.prompt_rows -= r->rows;
    r->rows = 0;
    kerf_batch_release(s, r);
    if (!r->parked) pass_over(s, r->client);
    s->stats.preemptions++;
}

/* The request to preempt: a parked one, or else the youngest of those whose client has the most running. So the oldest
   request that is not parked is chosen only when it runs alone. */
static kerf_request *find_victim(const kerf_scheduler *s) {
    kerf_request *victim = NULL;
    for (uint32_t i = s->count; i-- > 0;) {
        kerf_request *r = s->requests[i];
        if (r->running && r->parked) return r;
        if (r->running && (!victim || r->client->running > victim->client->running)) victim = r;
    }
    return victim;
}

/* A request gives way to a waiting one only if their clients' shares then come closer, so they never swap back. */
static kerf_request *find_victim_for(const kerf_scheduler *s, const kerf_request *waiting) {
    kerf_request *victim = find_victim(s);
    return victim && (victim->parked || victim->client->running > waiting->client->running + 1) ? victim : NULL;
}

static void continue_running(kerf_scheduler *s, kerf_request *r) {
    while (r->running && !take_rows(s, r)) preempt(s, find_victim(s));
}

/* The next request to admit: the oldest of those whose client has the fewest running. */
static kerf_request *next_waiting(const kerf_scheduler *s) {
    kerf_request *next = NULL;
    for (uint32_t i = 0; i < s->count && s->running < s->count; i++) {
        kerf_request *r = s->requests[i];
        if (r->running || r->parked || r->is_held || r->client->passed_over > s->stats.steps) continue;
        if (!next || r->client->running < next->client->running) next = r;
    }
    return next;
}

/* The oldest running request that is not yet in the step, of the client whose turn it is. */
static kerf_request *next_prompt(const kerf_scheduler *s) {
    kerf_request *next = NULL;
    for (uint32_t i = 0; i < s->count; i++) {
        kerf_request *r = s->requests[i];
        if (!r->running || r->parked || r->rows || is_deep(s, r)) continue;
        if (!next || r->client->turn < next->client->turn) next = r;
    }
    return next;
}

/* A prefix that a running request has yet to compute is waited for, and not computed twice. */
static bool awaits_prefix(const kerf_scheduler *s, const kerf_request *r) {
    for (uint32_t i = 0; i < s->count; i++) {
        const kerf_request *other = s->requests[i];
        if (other->running && !other->parked &&
            kerf_sequence_follows(&r->sequence, &other->sequence, &s->kv, kerf_request_end(other)))
            return true;
    }
    return false;
}

/* Whether the pools hold the request's tokens so far, with a page to spare for each running request. With
   `counts_prompts`, they must also hold what is left of the running requests' prompts. */
static bool has_pages(const kerf_scheduler *s, const kerf_request *r, bool counts_prompts) {
    for (uint32_t g = 0; g < s->kv.group_count; g++) {
        size_t pages = kerf_sequence_lacking(&r->sequence, &s->kv, g, kerf_request_end(r)) + s->running;
        for (uint32_t i = 0; i < s->count && counts_prompts; i++) {
            const kerf_request *other = s->requests[i];
            if (other->running && !other->parked)
                pages += kerf_sequence_lacking(&other->sequence, &s->kv, g, kerf_request_end(other));
        }
        if (pages > kerf_page_pool_available(&s->kv.pools[g])) return false;
    }
    return true;
}

typedef enum { STARTED, MUST_WAIT, NO_ROOM } admission;

/* A new, short prompt may take pages that a long one will need later, since it is likely to have ended by then. */
static admission try_to_start(kerf_scheduler *s, kerf_request *r) {
    if (awaits_prefix(s, r)) return MUST_WAIT;
    if (s->running == s->kv.sequences || !has_pages(s, r, false)) return NO_ROOM;
    const bool is_short = !r->admitted_ns && pending_rows(r) <= s->chunk;
    if (!has_rows_left(s) || (!is_short && !has_pages(s, r, true))) return MUST_WAIT;
    return take_rows(s, r) ? STARTED : NO_ROOM;
}

static admission admit(kerf_scheduler *s, kerf_request *r) {
    if (s->running == s->kv.sequences && !find_victim_for(s, r)) return NO_ROOM;
    kerf_sequence *sequence = &r->sequence;
    kerf_sequence_attach(sequence, &s->kv, r->experts ? KERF_MIN(r->routed, r->wanted) : r->wanted);
    admission result = try_to_start(s, r);
    for (kerf_request *victim = NULL; result == NO_ROOM && (victim = find_victim_for(s, r));
         result = try_to_start(s, r))
        preempt(s, victim);
    if (result != STARTED) {
        kerf_sequence_release(sequence, &s->kv);
        return result;
    }
    if (!r->admitted_ns) {
        r->admitted_ns = kerf_now_ns();
        r->cached_tokens = sequence->computed;
        s->stats.prompt_tokens += sequence->prompt_count;
        s->stats.cached_tokens += sequence->computed;
    }
    r->running = true;
    r->client->running++;
    s->running++;
    s->stats.most_running = KERF_MAX(s->stats.most_running, s->running);
    return STARTED;
}

/* A request that finds no room holds up those behind it, or smaller ones could keep it out for ever. In a full step,
   a request can only make room for itself, and the first that need not ends the search. */
static void fill_chunk(kerf_scheduler *s) {
    for (bool admits = true; s->batch.prompt_rows < s->chunk;) {
        kerf_request *r = has_rows_left(s) ? next_prompt(s) : NULL, *waiting = admits ? next_waiting(s) : NULL;
        if (waiting && (!r || waiting->client->turn < r->client->turn)) r = waiting;
        if (!r) return;
        if (r != waiting) {
            continue_running(s, r);
        } else {
            const admission result = admit(s, r);
            if (result == MUST_WAIT) pass_over(s, r->client);
            admits = result == STARTED || (result == MUST_WAIT && has_rows_left(s));
        }
        if (r->rows && !s->batch.leader) s->batch.leader = r->client;
    }
}

/* A request is parked when its reader is `max_unread` events behind, and until half of them have been read. */
static void update_parked(const kerf_scheduler *s, kerf_request *r) {
    const uint32_t most = s->holds ? 0 : r->options.max_unread, unread = r->ready - r->taken;
    r->parked = most > 0 && unread > (r->parked ? most / 2 : most - 1);
}

static bool is_anyone_left_out(const kerf_scheduler *s) {
    const kerf_request *waiting = next_waiting(s);
    if (waiting && (s->running < s->kv.sequences || find_victim_for(s, waiting))) return true;
    return next_prompt(s) != NULL;
}

void kerf_batch_add_span(kerf_batch *batch, kerf_request *request, uint32_t rows) {
    const uint32_t position = request->sequence.computed;
    batch->spans[batch->count] = kerf_sequence_span(&request->sequence, position, rows);
    batch->has_images |= kerf_span_mark_images(&batch->spans[batch->count], request);
    const bool is_followed = request->drafter && request->drafter->ops->follow;
    if (!is_followed && !request->experts) batch->spans[batch->count].first_read = request->wanted;
    memcpy(batch->tokens + batch->rows, request->tokens + position, rows * sizeof *batch->tokens);
    batch->requests[batch->count++] = request;
    batch->rows += rows;
}

/* Prompts delay the next token of every request that decodes beside them. So they get most of the usual chunk, and at
   least a row for each request that could decode, which keeps a large batch supplied. A power of two fills the plan
   that it takes, and so a GPU's last wave of tiles. */
static uint32_t most_rows_beside_decoding(const kerf_scheduler *s) {
    const uint32_t requests = KERF_MIN(s->count, s->kv.sequences);
    uint32_t rows = KERF_USUAL_CHUNK;
    while (rows < requests + KERF_MAX(requests, KERF_USUAL_CHUNK * 3 / 4)) rows *= 2;
    return rows;
}

static bool has_deep(const kerf_scheduler *s) {
    for (uint32_t i = 0; i < s->count; i++)
        if (is_deep(s, s->requests[i])) return true;
    return false;
}

/* Deep requests join a step that has no prompts. Otherwise they get the next, which then has none. */
static void add_deep(kerf_scheduler *s) {
    s->batch.owes_deep = s->batch.prompt_rows > 0;
    if (s->batch.owes_deep) return;
    s->batch.most_rows = kerf_executor_most_rows(s->engine->executor, KERF_MODE_PREFILL);
    for (uint32_t i = 0; i < s->count; i++)
        if (is_deep(s, s->requests[i]) && !s->requests[i]->rows) continue_running(s, s->requests[i]);
}

void kerf_batch_fill(kerf_scheduler *s) {
    kerf_batch *batch = &s->batch;
    batch->count = batch->rows = batch->prompt_rows = 0;
    batch->most_rows = kerf_executor_most_rows(s->engine->executor, KERF_MODE_PREFILL);
    batch->leader = NULL;
    batch->has_images = false;
    bool is_queued = false;
    for (uint32_t i = 0; i < s->count; i++) {
        update_parked(s, s->requests[i]);
        is_queued |= s->requests[i]->is_ahead && !s->requests[i]->parked;
    }
    for (uint32_t i = 0; i < s->count; i++) {
        kerf_request *r = s->requests[i];
        if (r->running && !r->parked && (is_queued ? r->is_ahead : pending_rows(r) == 1 && !is_deep(s, r)))
            continue_running(s, r);
        r->is_ahead = false;
    }
    const bool deep_waits = !is_queued && has_deep(s), is_deeps_turn = deep_waits && batch->owes_deep;
    batch->owes_deep = false;
    if ((batch->rows > 0 || deep_waits) && s->engine->executor->chose_chunk)
        batch->most_rows = KERF_MIN(batch->most_rows, most_rows_beside_decoding(s));
    if (!is_queued && !is_deeps_turn) fill_chunk(s);
    if (deep_waits) add_deep(s);
    kerf_lookahead_begin(s, is_queued, batch->owes_deep || is_anyone_left_out(s));
    batch->rows = 0;
    for (uint32_t i = 0; i < s->count; i++) {
        kerf_request *r = s->requests[i];
        if (r->rows) kerf_batch_add_span(batch, r, r->rows);
    }
}
