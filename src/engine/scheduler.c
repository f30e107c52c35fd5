/* The queue, and the threads that take turns to drive it. */
#include "engine/scheduler.h"

#include <stdlib.h>

#include "base/os/clock.h"
#include "engine/images.h"
#include "executor/memory.h"

/* The bytes that drafting a token reads, as a share of a step's. */
static double round_share(const kerf_drafter *drafter, const kerf_executor *executor) {
    if (!drafter || !drafter->ops->round_bytes) return 0;
    return (double)drafter->ops->round_bytes(drafter) / (double)kerf_executor_touched_bytes(executor, 1);
}

/* Where a row's attention beside prompts takes as long as two steps of its own, since their work hides some of it. */
static uint32_t find_deep_position(const kerf_executor *executor) {
    double step_ns = 0, position_ns = 0;
    KERF_EACH_SHARD(shard, executor) {
        step_ns += kerf_plan_ns(&kerf_shard_plan_for(shard, KERF_BODY, KERF_MODE_DECODE, 1)->plan);
        for (uint32_t i = 0; i < shard->graph.cache_count; i++)
            if (!shard->graph.windows[shard->graph.caches[i].group]) position_ns += shard->device->lone_row_ns;
    }
    return position_ns > 0 ? (uint32_t)KERF_MIN(2 * step_ns / position_ns, UINT32_MAX) : UINT32_MAX;
}

static bool allocate(kerf_scheduler *s, const kerf_engine *engine) {
    const kerf_executor *executor = engine->executor;
    const kerf_drafter *drafter = engine->speculation.drafter;
    const kerf_graph *graph = &executor->graph;
    const uint32_t sequences = executor->options.max_sequences;
    s->chunk = executor->options.chunk;
    s->deep_position = find_deep_position(executor);
    s->capacity = sequences + (uint32_t)executor->options.max_queue;
    s->requests = KERF_ARENA_NEW(&s->arena, kerf_request *, s->capacity);
    s->clients = KERF_ARENA_NEW(&s->arena, kerf_client, s->capacity);
    kerf_batch *batch = &s->batch;
    batch->requests = KERF_ARENA_NEW(&s->arena, kerf_request *, sequences);
    batch->spans = KERF_ARENA_NEW(&s->arena, kerf_span, sequences);
    batch->drafts = KERF_ARENA_NEW(&s->arena, kerf_draft *, sequences);
    batch->tokens = KERF_ARENA_NEW(&s->arena, int32_t, executor->head->workspace.max_rows);
    kerf_draft_cost_init(&batch->draft_cost, round_share(drafter, executor));

    if (!kerf_executor_make_kv(&s->kv, executor) || !kerf_routes_init(&batch->routes, &s->arena, executor) ||
        !kerf_batch_allocate_images(batch, &s->arena, engine))
        return false;
    s->kv.page_overlap = drafter ? drafter->page_overlap : 0;
    return s->requests && s->clients && batch->requests && batch->spans && batch->drafts && batch->tokens &&
           kerf_sampler_open(&batch->sampler, graph->vocabulary, engine->model->info.token_count,
                             (kerf_ids){engine->model->reply.banned, engine->model->reply.banned_count});
}

kerf_status kerf_scheduler_new(kerf_scheduler **out, kerf_engine *engine, kerf_error *err) {
    kerf_scheduler *s = calloc(1, sizeof *s);
    if (!s) return kerf_fail_memory(err);
    s->engine = engine;
    TAILQ_INIT(&s->due);
    pthread_mutex_init(&s->lock, NULL);
    pthread_mutex_init(&s->stops.lock, NULL);
    pthread_cond_init(&s->stepped, NULL);
    if (!allocate(s, engine)) {
        kerf_scheduler_free(s);
        return kerf_fail_memory(err);
    }
    *out = s;
    return KERF_OK;
}

void kerf_scheduler_free(kerf_scheduler *s) {
    if (!s) return;
    kerf_kv_free(&s->kv);
    kerf_sampler_free(&s->batch.sampler);
    kerf_arena_free(&s->arena);
    pthread_cond_destroy(&s->stepped);
    pthread_mutex_destroy(&s->stops.lock);
    pthread_mutex_destroy(&s->lock);
    free(s);
}

static void retire(kerf_scheduler *s, kerf_request *request) {
    if (request->error.status == KERF_E_NUMERIC) kerf_sequence_uncache(&request->sequence, &s->kv);
    kerf_batch_release(s, request);
    request->client->requests--;
    if (request->error.status != KERF_OK) {
        s->stats.failed++;
    } else if (request->finish != KERF_FINISH_NONE) {
        s->stats.finished++;
    } else {
        request->finish = KERF_FINISH_CANCELLED;
        s->stats.cancelled++;
    }
    request->done = true;
    request->done_ns = kerf_now_ns();
    pthread_cond_signal(&request->wake);
}

/* Retires each request that has ended or was cancelled, unless a step is using it. */
static void sweep(kerf_scheduler *s) {
    const uint32_t count = s->count;
    s->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        kerf_request *r = s->requests[i];
        if (!r->rows && s->fault.status != KERF_OK) r->error = s->fault;
        if (!r->rows && (r->finish != KERF_FINISH_NONE || r->error.status != KERF_OK || r->cancelled))
            retire(s, r);
        else
            s->requests[s->count++] = r;
    }
}

static kerf_client *find_client(kerf_scheduler *s, uint64_t id) {
    kerf_client *unused = NULL;
    for (kerf_client *client = s->clients; client < s->clients + s->client_count; client++) {
        if (client->requests > 0 && client->id == id) return client;
        if (client->requests == 0) unused = client;
    }
    if (!unused) unused = &s->clients[s->client_count++];
    *unused = (kerf_client){.id = id, .turn = ++s->turns};
    return unused;
}

kerf_status kerf_scheduler_add(kerf_scheduler *s, kerf_request *request, kerf_error *err) {
    kerf_status status = KERF_OK;
    pthread_mutex_lock(&s->lock);
    if (s->count == s->capacity) sweep(s);
    if (s->fault.status != KERF_OK) {
        status = kerf_fail_again(err, &s->fault);
    } else if (s->count == s->capacity) {
        s->stats.refused++;
        status = kerf_fail(err, KERF_E_BUSY, "the queue is full, with %u requests", s->count);
    } else {
        s->stats.submitted++;
        request->submitted_ns = kerf_now_ns();
        request->is_held = s->holds;
        request->version = s->engine->version;
        request->client = find_client(s, request->options.client);
        request->client->requests++;
        s->requests[s->count++] = request;
        if (request->finish != KERF_FINISH_NONE) sweep(s);
    }
    pthread_mutex_unlock(&s->lock);
    return status;
}

/* Shows a request's reader what the step gave it. */
static void commit(kerf_scheduler *s, kerf_request *r, uint32_t rows, uint64_t now) {
    const uint32_t prompt_count = r->sequence.prompt_count, ready = r->wanted + 1;
    r->rows = 0;
    if (s->fault.status == KERF_OK && r->error.status == KERF_OK) {
        const uint32_t kept = KERF_MIN(rows, r->wanted - r->sequence.computed); /* not those of rejected drafts */
        kerf_sequence_advance(&r->sequence, &s->kv, kept);
        if (s->batch.may_draft) kerf_drafts_settle(s, r, kept);
    }
    if (ready == r->ready) return;
    if (ready > prompt_count) {
        s->stats.generated_tokens += ready - KERF_MAX(r->ready, prompt_count);
        if (!r->first_token_ns) r->first_token_ns = now;
    }
    r->ready = ready;
    if (!r->sleeping || r->is_due) return;
    r->is_due = true;
    TAILQ_INSERT_TAIL(&s->due, r, due_link);
}

static void clear_due(kerf_scheduler *s, kerf_request *r) {
    if (r->is_due) TAILQ_REMOVE(&s->due, r, due_link);
    r->is_due = false;
}

/* Waking a thread takes microseconds, and a step may have a thousand readers. So they are woken while the next step
   runs: two by its driver, and two more by each that wakes. Until there is a driver, hand_over wakes one at a time. */
static void wake_due(kerf_scheduler *s) {
    for (int i = 0; i < 2 && !TAILQ_EMPTY(&s->due); i++) {
        kerf_request *r = TAILQ_FIRST(&s->due);
        clear_due(s, r);
        pthread_cond_signal(&r->wake);
    }
}

/* One step. The lock is let go only while the batch runs, so a caller that loops stays the driver. */
static void drive(kerf_scheduler *s) {
    kerf_batch *batch = &s->batch;
    kerf_batch_fill(s);
    kerf_drafts_reserve(s);
    s->driven = true;
    wake_due(s);
    pthread_mutex_unlock(&s->lock);
    const uint64_t start = kerf_now_ns();
    kerf_error error = {0};
    const kerf_status status = kerf_batch_run(batch, s->engine, &error);
    const uint64_t now = kerf_now_ns();
    pthread_mutex_lock(&s->lock);
    s->driven = false;

    /* A step that failed may have written any part of the KV, whatever the cause, so every failure is the device's. */
    if (status != KERF_OK) kerf_error_set(&s->fault, KERF_E_DEVICE, "the device failed: %s", error.message);
    if (batch->leader) batch->leader->turn = ++s->turns;
    for (uint32_t i = 0; i < batch->count; i++) commit(s, batch->requests[i], batch->spans[i].rows, now);
    s->stats.steps++;
    s->stats.rows += batch->rows;
    s->stats.step_ns += now - start;
    kerf_executor_count_issued(&s->stats, s->engine->executor);
    sweep(s);
    if (s->holds) pthread_cond_signal(&s->stepped);
}

/* Cancelling wakes no one, and no step will notice that a held request was cancelled, so its reader looks now and then.
 */
static void sleep_until(kerf_scheduler *s, kerf_request *request, uint64_t deadline_ns) {
    enum { HELD_CHECK_NS = 20000000 };
    if (request->is_held) deadline_ns = KERF_MIN(deadline_ns, kerf_now_ns() + HELD_CHECK_NS);
    request->sleeping = true;
    s->sleepers++;
    kerf_cond_wait_until(&request->wake, &s->lock, deadline_ns);
    s->sleepers--;
    request->sleeping = false;
    clear_due(s, request);
    if (s->driven) wake_due(s);
}

/* Each thread that leaves while nobody drives wakes one sleeper, which then drives or leaves in its turn. */
static void hand_over(kerf_scheduler *s) {
    for (uint32_t i = 0; i < s->count && s->sleepers > 0 && !s->driven; i++) {
        if (!s->requests[i]->sleeping || s->requests[i]->is_held) continue;
        pthread_cond_signal(&s->requests[i]->wake);
        return;
    }
}

kerf_request_state kerf_scheduler_await(kerf_scheduler *s, kerf_request *request, uint32_t read, uint64_t deadline_ns) {
    pthread_mutex_lock(&s->lock);
    request->taken = KERF_MIN(read, request->ready);
    for (bool first = true; !request->done && request->ready <= read; first = false) {
        if (request->cancelled || !s->driven) sweep(s);
        if (request->done || (!first && kerf_now_ns() >= deadline_ns)) break;
        if (s->driven || request->is_held)
            sleep_until(s, request, deadline_ns);
        else
            drive(s);
    }
    hand_over(s);
    const kerf_request_state state = {request->ready, request->done};
    pthread_mutex_unlock(&s->lock);
    return state;
}

kerf_request_state kerf_scheduler_peek(kerf_scheduler *s, kerf_request *request) {
    pthread_mutex_lock(&s->lock);
    request->taken = request->read;
    const kerf_request_state state = {request->ready, request->done};
    pthread_mutex_unlock(&s->lock);
    return state;
}

static bool has_earlier_requests(const kerf_scheduler *s) { return s->count > 0 && !s->requests[0]->is_held; }

kerf_status kerf_scheduler_hold(kerf_scheduler *s, bool cancels, kerf_error *err) {
    pthread_mutex_lock(&s->lock);
    s->holds = true;
    for (uint32_t i = 0; i < s->count && cancels; i++)
        if (!s->requests[i]->is_held) s->requests[i]->cancelled = true;
    for (sweep(s); s->driven || has_earlier_requests(s); sweep(s)) {
        if (s->driven)
            pthread_cond_wait(&s->stepped, &s->lock);
        else
            drive(s);
    }
    const kerf_status status = s->fault.status == KERF_OK ? KERF_OK : kerf_fail_again(err, &s->fault);
    pthread_mutex_unlock(&s->lock);
    return status;
}

void kerf_scheduler_let_go(kerf_scheduler *s) {
    pthread_mutex_lock(&s->lock);
    s->holds = false;
    for (uint32_t i = 0; i < s->count; i++) {
        kerf_request *r = s->requests[i];
        if (r->is_held) r->is_held = false, r->version = s->engine->version;
    }
    hand_over(s);
    pthread_mutex_unlock(&s->lock);
}

void kerf_scheduler_fail(kerf_scheduler *s, const kerf_error *fault) {
    pthread_mutex_lock(&s->lock);
    s->fault = *fault;
    sweep(s);
    pthread_mutex_unlock(&s->lock);
}

static void count_pool(kerf_engine_stats *stats, const kerf_page_pool *pool, uint64_t bytes) {
    stats->kv_used_bytes += pool->held * bytes;
    stats->kv_cached_bytes += pool->cached * bytes;
    stats->kv_touched_bytes += pool->touched * bytes;
    stats->evictions += pool->evictions;
}

void kerf_engine_read_stats(kerf_engine_stats *out, kerf_engine *engine) {
    kerf_scheduler *s = engine->scheduler;
    kerf_engine_stats stats = engine->encoder ? kerf_encoder_stats(engine->encoder) : (kerf_engine_stats){0};
    if (s) {
        pthread_mutex_lock(&s->lock);
        stats = s->stats;
        stats.running = s->running;
        stats.waiting = s->count - s->running;
        for (uint32_t g = 0; g < s->kv.group_count; g++)
            count_pool(&stats, &s->kv.pools[g], kerf_executor_page_bytes(engine->executor, g));
        count_pool(&stats, &s->kv.slots.pool, engine->executor->state_bytes);
        pthread_mutex_unlock(&s->lock);
    }
    stats.size = out->size;
    memset(out, 0, stats.size);
    memcpy(out, &stats, KERF_MIN(stats.size, sizeof stats));
}

void kerf_engine_clear_cache(kerf_engine *engine) {
    kerf_scheduler *s = engine->scheduler;
    kerf_drafter *drafter = engine->speculation.drafter;
    if (!s) return;
    pthread_mutex_lock(&s->lock);
    kerf_kv_clear_cache(&s->kv);
    pthread_mutex_unlock(&s->lock);
    if (drafter && drafter->ops->clear_cache) drafter->ops->clear_cache(drafter);
}
