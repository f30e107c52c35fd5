#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/median.h"
#include "base/os/clock.h"
#include "base/os/host.h"
#include "engine/scheduler.h"
#include "executor/memory.h"
#include "tools/trace.h"
#include "tools/trial.h"

enum { DEFAULT_REPEATS = 5, WARM_UP_TOKENS = 8 };
enum { PREFILL, DECODE, VERIFY, PART_COUNT };
enum { BANDWIDTH = PART_COUNT, VERIFY_COST, SERIES_COUNT };

static const char *const part_names[PART_COUNT] = {"prefill", "decode", "verify"};

typedef struct {
    kerf_bench_report report;
    kerf_arena arena;
    kerf_bench_series series[SERIES_COUNT];
    kerf_costs costs;
    kerf_buffer trace;
} bench_owner;

typedef struct {
    bench_owner *owner;
    kerf_engine *engine;
    kerf_bench_options options;
    kerf_observer observer;
    double *samples[SERIES_COUNT];
    kerf_request **requests; /* one a sequence */
    kerf_held_slots *states; /* each context's saved state, held so that the timed tokens cannot evict it */
    int32_t *prompt;
    uint64_t choices, cold_choices;               /* among the experts that a card shares, in the last part */
    uint64_t decode_choices, cold_decode_choices; /* likewise, in all samples of decoding */
    uint64_t next_seed;                           /* those below the batch's size are the sequences' contexts */
} bencher;

/* Sequence i is its own context of `depth` tokens, then `fresh` ones that no request has had before. The
   sequences take the engine's named adapters in turn. */
static kerf_status submit(bencher *self, uint32_t i, uint32_t depth, uint32_t fresh, uint32_t max_tokens,
                          kerf_error *err) {
    const uint32_t vocabulary = self->engine->info.vocabulary;
    const kerf_sampling greedy = {
        .size = sizeof greedy,
        .given = KERF_GIVEN_SEED | KERF_GIVEN_TEMPERATURE | KERF_GIVEN_PRESENCE_PENALTY | KERF_GIVEN_FREQUENCY_PENALTY,
        .repetition_penalty = 1,
    };
    const size_t adapters = kerf_trial_adapters(self->engine);
    char adapter[KERF_ADAPTER_NAME_LIMIT + 1];
    const kerf_request_options options = {
        .size = sizeof options,
        .flags = KERF_REQUEST_IGNORE_EOS,
        .adapter = adapters && kerf_engine_adapter_name(adapter, self->engine, i % adapters) ? adapter : NULL,
        .prompt = self->prompt,
        .prompt_count = (size_t)depth + fresh,
        .sampling = &greedy,
        .max_tokens = max_tokens,
    };
    kerf_random_tokens(self->prompt, depth, vocabulary, i);
    kerf_random_tokens(self->prompt + depth, fresh, vocabulary, self->next_seed++);
    return kerf_request_submit(&self->requests[i], self->engine, &options, err);
}

/* A prompt that ends just there saves any recurrent state as well as its pages. */
static uint32_t reusable_depth(const bencher *self) {
    return self->options.depth - self->options.depth % self->engine->executor->head->device->page_positions;
}

/* Runs until every sequence has had an event of that kind. */
static kerf_status await(bencher *self, kerf_event_kind kind, kerf_error *err) {
    for (uint32_t i = 0; i < self->options.batch; i++) {
        const kerf_event *event;
        do KERF_TRY(kerf_request_next(&event, self->requests[i], KERF_FOREVER, err));
        while (event->kind != kind && event->kind != KERF_EVENT_FINISH);
    }
    return KERF_OK;
}

static void free_batch(bencher *self) {
    for (uint32_t i = 0; self->requests && i < self->options.batch; i++) {
        kerf_request_free(self->requests[i]);
        self->requests[i] = NULL;
    }
}

static kerf_engine_stats stats_of(kerf_engine *engine) {
    kerf_engine_stats stats = {.size = sizeof stats};
    kerf_engine_read_stats(&stats, engine);
    return stats;
}

/* Drafts are all but always wrong, so a step with them stands at the same depth as one without. */
static uint32_t draft_at_random(void *user, const kerf_request *request, int32_t *out, uint32_t most) {
    (void)request;
    bencher *self = user;
    kerf_random_tokens(out, most, self->engine->info.vocabulary, self->next_seed++);
    return most;
}

static kerf_speculation drafts_of(bencher *self, int part) {
    if (part != VERIFY) return (kerf_speculation){0};
    return (kerf_speculation){NULL, (uint32_t)self->options.verify - 1, .script = {draft_at_random, self}};
}

/* The last steps of a reply have room for fewer drafts, so verifying stops short of them. */
static kerf_status await_end(bencher *self, int part, uint32_t tokens, kerf_error *err) {
    if (part != VERIFY) return await(self, KERF_EVENT_FINISH, err);
    for (uint32_t i = 0; i < tokens; i++) KERF_TRY(await(self, KERF_EVENT_TOKEN, err));
    return KERF_OK;
}

/* A rate counts the rows that the engine ran, never what came from the cache. Decoding is timed from the moment that
   every sequence has its first token. */
static kerf_status time_part(double *rate, kerf_trace *trace, bencher *self, int part, uint32_t tokens,
                             kerf_error *err) {
    const uint32_t depth = self->options.depth, batch = self->options.batch;
    if (depth == 0) kerf_engine_clear_cache(self->engine);
    self->engine->speculation = drafts_of(self, part);
    const uint64_t least_cached = stats_of(self->engine).cached_tokens + (uint64_t)reusable_depth(self) * batch;
    const uint32_t reply = tokens + (part == VERIFY ? (uint32_t)self->options.verify : 1);
    for (uint32_t i = 0; i < batch; i++)
        KERF_TRY(part == PREFILL ? submit(self, i, depth, tokens, 1, err) : submit(self, i, depth, 1, reply, err));
    if (part != PREFILL) KERF_TRY(await(self, KERF_EVENT_TOKEN, err));
    const kerf_engine_stats before = stats_of(self->engine);
    const kerf_hot_experts *hot = &self->engine->executor->hot;
    const uint64_t choices = hot->choices, cold_choices = hot->cold_choices;
    *trace = (kerf_trace){.name = part_names[part], .is_on = true, .start_ns = kerf_now_ns()};
    KERF_TRY(await_end(self, part, tokens, err));
    trace->end_ns = kerf_now_ns();
    trace->is_on = false;
    self->choices = hot->choices - choices, self->cold_choices = hot->cold_choices - cold_choices;
    const kerf_engine_stats after = stats_of(self->engine);
    free_batch(self);

    if (after.preemptions > before.preemptions || after.cached_tokens < least_cached)
        return kerf_fail(err, KERF_E_MEMORY, "the KV cache did not hold %u sequences of %u tokens; raise kv-memory",
                         batch, depth + tokens);
    *rate = (double)(after.rows - before.rows) * 1e9 / (double)(trace->end_ns - trace->start_ns);
    return KERF_OK;
}

static uint32_t tokens_of(const bencher *self, int part) {
    if (part == VERIFY && !self->options.verify) return 0;
    return part == PREFILL ? self->options.prompt : self->options.generate;
}

static kerf_status cache_context(bencher *self, uint32_t i, kerf_error *err) {
    const uint32_t depth = reusable_depth(self);
    const kerf_event *event;
    KERF_TRY(submit(self, i, depth, 0, 1, err));
    do KERF_TRY(kerf_request_next(&event, self->requests[i], KERF_FOREVER, err));
    while (event->kind != KERF_EVENT_FINISH);
    kerf_kv *kv = &self->engine->scheduler->kv;
    const kerf_page_key *key = kerf_sequence_key(&self->requests[i]->sequence, kv, depth / kv->page_positions - 1);
    if (kerf_kv_saves_states(kv) && kerf_page_pool_find(&kv->slots.pool, key) != KERF_NO_PAGE)
        kerf_slots_resume(&self->states[i], &kv->slots, key);
    free_batch(self);
    return KERF_OK;
}

/* Each sequence needs a slot to run in, and one more for its context. */
static kerf_status check_slots(const bencher *self, kerf_error *err) {
    const uint32_t slots = self->engine->executor->head->workspace.slots;
    const uint32_t needed = self->options.batch * (reusable_depth(self) > 0 ? 2 : 1);
    if (slots == 0 || slots >= needed) return KERF_OK;
    return kerf_fail(
        err, KERF_E_MEMORY,
        "the benchmark needs %u slots of recurrent state, of %.1f MiB each, and the KV cache has %u; raise "
        "kv-memory, of which slots may take half",
        needed, (double)self->engine->info.state_bytes / (1 << 20), slots);
}

static kerf_status warm_up(bencher *self, kerf_error *err) {
    kerf_engine_clear_cache(self->engine);
    KERF_TRY(check_slots(self, err));
    for (uint32_t i = 0; i < self->options.batch && reusable_depth(self) > 0; i++)
        KERF_TRY(cache_context(self, i, err));
    double rate;
    kerf_trace trace;
    for (int part = 0; part < PART_COUNT; part++) {
        const uint32_t tokens =
            part == PREFILL ? self->options.prompt : KERF_MIN(tokens_of(self, part), WARM_UP_TOKENS);
        if (tokens) KERF_TRY(time_part(&rate, &trace, self, part, tokens, err));
    }
    return KERF_OK;
}

static kerf_status take_samples(bencher *self, size_t repeat, kerf_error *err) {
    bench_owner *owner = self->owner;
    for (int part = 0; part < PART_COUNT; part++) {
        if (tokens_of(self, part) == 0) continue;
        kerf_trace trace;
        KERF_TRY(time_part(&self->samples[part][repeat], &trace, self, part, tokens_of(self, part), err));
        owner->series[part].count++;
        if (part == DECODE) self->decode_choices += self->choices, self->cold_decode_choices += self->cold_choices;
    }
    if (tokens_of(self, VERIFY)) {
        self->samples[VERIFY_COST][repeat] =
            (double)self->options.verify * self->samples[DECODE][repeat] / self->samples[VERIFY][repeat];
        owner->series[VERIFY_COST].count++;
    }
    if (repeat == 0) {
        owner->report.peak_rss_bytes = kerf_host_peak_resident_bytes();
        owner->report.kv_bytes = stats_of(self->engine).kv_touched_bytes;
    }
    double flops;
    owner->series[BANDWIDTH].count++;
    return kerf_measure_peaks(&self->samples[BANDWIDTH][repeat], &flops, self->engine, err);
}

/* A step reads weights, and for each sequence the positions that it sees. */
static uint64_t step_bytes(const bencher *self) {
    const kerf_device *device = self->engine->executor->head->device;
    const kerf_graph *graph = &self->engine->executor->graph;
    const kerf_bench_options *options = &self->options;
    if (options->generate == 0) return 0;
    uint64_t bytes = kerf_executor_touched_bytes(self->engine->executor, options->batch);
    for (uint32_t group = 0; group < graph->group_count; group++) {
        const uint64_t window = graph->windows[group] ? graph->windows[group] : UINT64_MAX;
        const uint64_t page = kerf_executor_page_bytes(self->engine->executor, group);
        uint64_t seen = 0;
        for (uint64_t step = 0; step < options->generate; step++) seen += KERF_MIN(options->depth + 2 + step, window);
        bytes += page / device->page_positions * seen / options->generate * options->batch;
    }
    return bytes;
}

static void summarize(bencher *self) {
    kerf_bench_report *report = &self->owner->report;
    kerf_bench_series *series = self->owner->series;
    for (int i = 0; i < SERIES_COUNT; i++) series[i].median = kerf_median(series[i].samples, series[i].count);
    report->prefill = &series[PREFILL];
    report->decode = &series[DECODE];
    report->bandwidth = &series[BANDWIDTH];
    report->verify_cost = &series[VERIFY_COST];
    report->step_bytes = step_bytes(self);
    report->hot_share =
        self->decode_choices ? 1 - (double)self->cold_decode_choices / (double)self->decode_choices : NAN;
    const double steps_a_second = report->decode->median / self->options.batch;
    report->bandwidth_share =
        self->engine->info.ranks ? NAN : (double)report->step_bytes * steps_a_second / report->bandwidth->median;
}

static kerf_status trace_parts(kerf_trace *traces, bencher *self, kerf_error *err) {
    bench_owner *owner = self->owner;
    size_t count = 0;
    for (int part = 0; part < PART_COUNT; part++) {
        if (tokens_of(self, part) == 0) continue;
        double rate;
        self->engine->executor->tracer = kerf_trace_tracer(&traces[count]);
        KERF_TRY(time_part(&rate, &traces[count++], self, part, tokens_of(self, part), err));
    }
    for (size_t i = 0; i < count; i++) KERF_TRY(kerf_trace_sum(&owner->costs, &owner->arena, &traces[i], err));
    if (self->options.flags & KERF_BENCH_TRACE) KERF_TRY(kerf_trace_write(&owner->trace, traces, count, err));
    owner->report.costs = (const kerf_bench_cost *const *)owner->costs.items;
    owner->report.cost_count = owner->costs.count;
    owner->report.trace = owner->trace.data;
    owner->report.trace_size = owner->trace.size;
    return KERF_OK;
}

static kerf_status profile(bencher *self, kerf_error *err) {
    kerf_trace traces[PART_COUNT] = {0};
    const kerf_status status = trace_parts(traces, self, err);
    self->engine->executor->tracer = (kerf_tracer){0};
    for (int i = 0; i < PART_COUNT; i++) kerf_trace_free(&traces[i]);
    return status;
}

static kerf_status bench_all(bencher *self, kerf_error *err) {
    const kerf_bench_options *options = &self->options;
    kerf_arena *arena = &self->owner->arena;
    self->requests = KERF_ARENA_NEW(arena, kerf_request *, options->batch);
    self->prompt = KERF_ARENA_NEW(arena, int32_t, (size_t)options->depth + options->prompt + 1);
    self->states = KERF_ARENA_NEW(arena, kerf_held_slots, options->batch);
    for (uint32_t i = 0; self->states && i < options->batch; i++) self->states[i] = KERF_NO_SLOTS;
    if (!self->requests || !self->prompt || !self->states) return kerf_fail_memory(err);
    for (int i = 0; i < SERIES_COUNT; i++) {
        self->owner->series[i].samples = self->samples[i] = KERF_ARENA_NEW(arena, double, options->repeats);
        if (!self->samples[i]) return kerf_fail_memory(err);
    }
    const bool profiles = options->flags & (KERF_BENCH_PROFILE | KERF_BENCH_TRACE);
    const uint64_t passes = 1 + options->repeats + profiles;
    for (uint64_t pass = 0; pass < passes; pass++) {
        KERF_TRY(kerf_progress(&self->observer, "timing", pass, passes, err));
        if (pass == 0)
            KERF_TRY(warm_up(self, err));
        else
            KERF_TRY(pass <= options->repeats ? take_samples(self, pass - 1, err) : profile(self, err));
    }
    summarize(self);
    return kerf_progress(&self->observer, "timing", passes, passes, err);
}

/* A draft head then writes nothing to the pages, so none of them may stay cached. */
static kerf_status bench_without_drafter(bencher *self, kerf_error *err) {
    kerf_engine *engine = self->engine;
    kerf_kv *kv = &engine->scheduler->kv;
    const kerf_speculation usual = engine->speculation;
    const uint32_t overlap = kv->page_overlap;
    engine->speculation = drafts_of(self, PREFILL);
    kv->page_overlap = 0;
    const kerf_status status = bench_all(self, err);
    free_batch(self);
    for (uint32_t i = 0; self->states && i < self->options.batch; i++) kerf_slots_release(&self->states[i], &kv->slots);
    kerf_engine_clear_cache(engine);
    kv->page_overlap = overlap;
    engine->speculation = usual;
    return status;
}

static kerf_status settle_options(kerf_bench_options *options, const kerf_engine *engine, kerf_error *err) {
    if (options->batch == 0) options->batch = 1;
    if (options->repeats == 0) options->repeats = DEFAULT_REPEATS;
    if (options->prompt == 0 && options->generate == 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "prompt and generate are both 0, which leaves nothing to time");
    if (options->repeats > KERF_BENCH_REPEAT_LIMIT)
        return kerf_fail(err, KERF_E_ARGUMENT, "repeats is past the limit of %d", KERF_BENCH_REPEAT_LIMIT);
    if (!engine->scheduler) return kerf_fail(err, KERF_E_ARGUMENT, "the engine only plans, and so cannot be timed");
    if (options->verify == 1 || options->verify > 1 + KERF_DRAFT_LIMIT ||
        options->verify * options->batch > KERF_VERIFY_ROWS)
        return kerf_fail(err, KERF_E_ARGUMENT, "verify is %ju, and must be 2 to %d, for at most %d rows a step",
                         (uintmax_t)options->verify, 1 + KERF_DRAFT_LIMIT, KERF_VERIFY_ROWS);
    if (options->verify && !engine->speculation.drafter)
        return kerf_fail(err, KERF_E_ARGUMENT, "verify needs an engine with drafts");
    if (options->batch > engine->info.max_sequences)
        return kerf_fail(err, KERF_E_ARGUMENT, "batch is %u, but the engine runs %u sequences at once", options->batch,
                         engine->info.max_sequences);
    if (options->depth > 0 && engine->executor->options.flags & KERF_ENGINE_NO_PREFIX_CACHE)
        return kerf_fail(err, KERF_E_ARGUMENT, "depth needs the prefix cache");
    const uint64_t longest =
        options->depth + KERF_MAX(options->prompt + 1ULL, options->generate + 2ULL + options->verify);
    if (longest > engine->info.context)
        return kerf_fail(err, KERF_E_CONTEXT, "the benchmark needs %llu tokens, and the context holds %u",
                         (unsigned long long)longest, engine->info.context);
    return KERF_OK;
}

kerf_status kerf_bench(kerf_bench_report **out, kerf_engine *engine, const kerf_bench_options *options,
                       kerf_error *err) {
    *out = NULL;
    KERF_TRY(kerf_model_need_task(engine->model, KERF_TASK_GENERATE, err));
    bencher self = {.engine = engine};
    KERF_TRY(kerf_options_copy(&self.options, sizeof self.options, options, "kerf_bench_options", err));
    KERF_TRY(settle_options(&self.options, engine, err));
    self.observer = (kerf_observer){self.options.log, self.options.progress, self.options.user};
    self.next_seed = self.options.batch;
    self.owner = calloc(1, sizeof *self.owner);
    if (!self.owner) return kerf_fail_memory(err);
    const kerf_status status = bench_without_drafter(&self, err);
    if (status == KERF_OK)
        *out = &self.owner->report;
    else
        kerf_bench_report_free(&self.owner->report);
    return status;
}

void kerf_bench_report_free(kerf_bench_report *report) {
    if (!report) return;
    bench_owner *owner = (bench_owner *)report;
    kerf_arena_free(&owner->arena);
    kerf_buffer_free(&owner->trace);
    free((void *)owner->costs.items);
    free(owner);
}
