#include <stdlib.h>
#include <string.h>

#include "engine/scheduler.h"
#include "tools/checker.h"

static const uint32_t thread_counts[] = {1, 2, 3, 7};
static const uint32_t chunks[] = {1, 7, 512};
static const char *const isas[] = {"portable", "avx2", "avx512", "neon"};

enum { BATCH_CASES = 2, CACHE_CASES = 3 };

/* The baseline and the other fusion setting are the last two. */
static const size_t fixed_cases = KERF_COUNT(thread_counts) + KERF_COUNT(chunks) + KERF_COUNT(isas) + BATCH_CASES +
                                  CACHE_CASES + KERF_DRAFT_CASES + 2;

/* The multiplies that scalar code does in about a second. */
static const uint64_t scalar_budget = 600000000;

static bool has_levers(const kerf_engine_options *options) { return options->levers && options->levers[0]; }

/* Runs from an empty prefix cache, with at most `chunk` prompt rows a step. */
static kerf_status run_cold(kerf_outcome *out, kerf_checker *self, const kerf_trial *trial, uint32_t chunk,
                            kerf_error *err) {
    kerf_engine *engine = self->engine;
    const uint32_t widest = engine->scheduler->chunk;
    kerf_engine_clear_cache(engine);
    engine->scheduler->chunk = KERF_MIN(chunk, widest);
    const kerf_status status = kerf_trial_run(out, engine, trial, err);
    engine->scheduler->chunk = widest;
    return status;
}

static kerf_status compare(kerf_checker *self, const kerf_trial *trial, uint32_t chunk, kerf_error *err) {
    kerf_outcome outcome;
    KERF_TRY(run_cold(&outcome, self, trial, chunk, err));
    return kerf_case_judge(self, &outcome, &self->baseline, "", err);
}

static kerf_status check_baseline(kerf_checker *self, uint32_t chunk, kerf_error *err) {
    const kerf_engine_info *info = &self->engine->info;
    if (info->context < KERF_TRIAL_REPLY + 2)
        return kerf_fail(err, KERF_E_CONTEXT, "a check needs a context of %d tokens, not %u", KERF_TRIAL_REPLY + 2,
                         info->context);
    kerf_check_report *report = &self->owner->report;
    report->prompt_tokens = self->trial.prompt = KERF_MIN(KERF_TRIAL_PROMPT, info->context - KERF_TRIAL_REPLY);
    report->reply_tokens = self->trial.reply = KERF_TRIAL_REPLY;
    self->trial.images = kerf_vision_check(self->engine->vision, NULL) == KERF_OK;
    self->case_total += self->trial.images;
    report->reproducible = info->reproducible;
    report->system_fingerprint = kerf_arena_printf(&self->owner->arena, "%s", info->system_fingerprint);
    if (!report->system_fingerprint) return kerf_fail_memory(err);
    KERF_TRY(run_cold(&self->baseline, self, &self->trial, chunk, err));
    KERF_NAME_CASE(self, "baseline");
    return kerf_case_add(self, KERF_CASE_IDENTICAL, self->baseline.logits_hash,
                         self->trial.images ? "with images, as all cases are" : "", err);
}

static bool is_on_cpu(const kerf_shard *shard) { return shard->device->identity.backend == KERF_BACKEND_CPU; }

static uint32_t count_cpus(const kerf_engine *engine) {
    uint32_t count = 0;
    KERF_EACH_SHARD(shard, engine->executor) count += is_on_cpu(shard);
    return count;
}

static kerf_status set_threads(kerf_engine *engine, uint32_t threads, kerf_error *err) {
    KERF_EACH_SHARD(shard, engine->executor)
        if (!shard->is_remote) KERF_TRY(shard->device->ops->set_threads(shard->device, threads, err));
    return KERF_OK;
}

static kerf_status check_threads(kerf_checker *self, kerf_error *err) {
    const bool on_cpu = count_cpus(self->engine) > 0;
    for (size_t i = 0; i < KERF_COUNT(thread_counts); i++) {
        KERF_NAME_CASE(self, "threads %u", thread_counts[i]);
        KERF_TRY(set_threads(self->engine, thread_counts[i], err));
        KERF_TRY(on_cpu ? compare(self, &self->trial, UINT32_MAX, err)
                        : kerf_case_skip(self, "the model is not on a CPU", err));
    }
    return set_threads(self->engine, self->engine->info.threads, err);
}

static kerf_status check_launches(kerf_checker *self, kerf_error *err) {
    if (count_cpus(self->engine) == self->engine->executor->shard_count) return KERF_OK;
    self->case_total++;
    KERF_NAME_CASE(self, "graphs off");
    KERF_EACH_SHARD(shard, self->engine->executor) shard->device->plain_launches = true;
    const kerf_status status = compare(self, &self->trial, UINT32_MAX, err);
    KERF_EACH_SHARD(shard, self->engine->executor) shard->device->plain_launches = false;
    return status;
}

static kerf_status check_chunks(kerf_checker *self, kerf_error *err) {
    for (size_t i = 0; i < KERF_COUNT(chunks); i++) {
        KERF_NAME_CASE(self, "chunk %u", chunks[i]);
        KERF_TRY(compare(self, &self->trial, chunks[i], err));
    }
    return KERF_OK;
}

static kerf_status check_batches(kerf_checker *self, kerf_error *err) {
    for (int i = 0; i < BATCH_CASES; i++) {
        kerf_trial trial = self->trial;
        trial.joins_late = i > 0;
        trial.others = trial.joins_late ? KERF_TRIAL_OTHERS_LIMIT : 2;
        KERF_NAME_CASE(self, "batch of %u%s", trial.others + 1, trial.joins_late ? ", joined late" : "");
        kerf_outcome outcome;
        kerf_engine_stats stats = {.size = sizeof stats};
        KERF_TRY(run_cold(&outcome, self, &trial, UINT32_MAX, err));
        kerf_engine_read_stats(&stats, self->engine);
        KERF_TRY(stats.most_running > trial.others ? kerf_case_judge(self, &outcome, &self->baseline, "", err)
                                                   : kerf_case_skip(self, "so many sequences do not fit at once", err));
    }
    return KERF_OK;
}

/* All other cases have the first adapter. Here each adapter, and then none, runs among the rest, on a cache that holds
   its prompt under the adapter before it. Alone, a request with none runs the plans of an engine that has none. */
static kerf_status check_adapters(kerf_checker *self, kerf_error *err) {
    const size_t count = kerf_trial_adapters(self->engine);
    for (size_t i = 0; count > 0 && i <= count; i++) {
        kerf_trial trial = self->trial;
        trial.scores = false, trial.adapter = i;
        kerf_trial before = trial;
        before.adapter = (i + count) % (count + 1);
        char name[KERF_ADAPTER_NAME_LIMIT + 1];
        const bool is_named = kerf_engine_adapter_name(name, self->engine, i);
        KERF_NAME_CASE(self, "%s%.40s among others", is_named ? "adapter " : "no adapter", name);
        kerf_outcome alone, outcome;
        KERF_TRY(run_cold(&alone, self, &trial, UINT32_MAX, err));
        KERF_TRY(run_cold(&outcome, self, &before, UINT32_MAX, err));
        trial.others = KERF_TRIAL_OTHERS_LIMIT;
        KERF_TRY(kerf_trial_run(&outcome, self->engine, &trial, err));
        KERF_TRY(kerf_case_judge(self, &outcome, &alone, "with a baseline of its own", err));
    }
    return KERF_OK;
}

static kerf_status check_reuse(kerf_checker *self, const kerf_trial *trial, const kerf_outcome *cold, kerf_error *err) {
    kerf_outcome outcome;
    KERF_TRY(kerf_trial_run(&outcome, self->engine, trial, err));
    if (outcome.cached_tokens == 0) return kerf_case_skip(self, "no page was reused", err);
    char note[KERF_CASE_TEXT_LIMIT];
    snprintf(note, sizeof note, "%u tokens reused", outcome.cached_tokens);
    return kerf_case_judge(self, &outcome, cold, note, err);
}

static kerf_status check_cache(kerf_checker *self, kerf_error *err) {
    kerf_trial trial = self->trial;
    trial.scores = false;
    kerf_outcome cold, unused;
    KERF_NAME_CASE(self, "prefix cache cold");
    KERF_TRY(run_cold(&cold, self, &trial, UINT32_MAX, err));
    KERF_TRY(kerf_case_judge(self, &cold, &self->baseline, "the reply's logits only", err));
    KERF_NAME_CASE(self, "prefix cache warm");
    KERF_TRY(check_reuse(self, &trial, &cold, err));

    kerf_trial start = trial;
    start.prompt /= 2;
    start.reply = 1;
    KERF_NAME_CASE(self, "prefix cache half warm");
    KERF_TRY(run_cold(&unused, self, &start, UINT32_MAX, err));
    return check_reuse(self, &trial, &cold, err);
}

/* The cache holds the same tokens, with other pixels. */
static kerf_status check_images(kerf_checker *self, kerf_error *err) {
    if (!self->trial.images) return KERF_OK;
    kerf_trial trial = self->trial;
    kerf_outcome outcome;
    trial.scores = false, trial.images++;
    KERF_NAME_CASE(self, "prefix cache of other images");
    KERF_TRY(run_cold(&outcome, self, &trial, UINT32_MAX, err));
    trial.images--;
    KERF_TRY(kerf_trial_run(&outcome, self->engine, &trial, err));
    return kerf_case_judge(self, &outcome, &self->baseline, "the reply's logits only", err);
}

/* A lever admits kernels that round otherwise, and which of them is picked may change with a measurement. */
static kerf_status check_levers(kerf_checker *self, kerf_policy policy, kerf_error *err) {
    KERF_NAME_CASE(self, "lever picks reversed");
    KERF_EACH_SHARD(shard, self->engine->executor) shard->picker = kerf_unlike_picker(&shard->dispatcher);
    KERF_TRY(kerf_engine_replan(self->engine, policy, NULL, err));
    return compare(self, &self->trial, UINT32_MAX, err);
}

/* A random plan has random picks, a random chunk from 2 rows up, and one time in four the other fusion setting. */
static kerf_status check_plans(kerf_checker *self, uint32_t count, kerf_error *err) {
    kerf_engine *engine = self->engine;
    const kerf_policy usual = engine->executor->policy;
    kerf_policy other = usual;
    other.reference_only = !usual.reference_only;
    KERF_NAME_CASE(self, "fusion %s", other.reference_only ? "off" : "on");
    KERF_TRY(kerf_engine_replan(engine, other, NULL, err));
    KERF_TRY(compare(self, &self->trial, UINT32_MAX, err));
    if (has_levers(&self->options)) KERF_TRY(check_levers(self, usual, err));
    for (uint32_t i = 1; i <= count; i++) {
        const uint64_t seed = kerf_mix64(kerf_mix64(self->trial.seed) + i);
        kerf_random_picks random[KERF_SHARD_LIMIT];
        for (uint32_t s = 0; s < engine->executor->shard_count; s++) {
            random[s] = (kerf_random_picks){engine->executor->shards[s].device, .state = seed};
            engine->executor->shards[s].picker = kerf_random_picker(&random[s]);
        }
        KERF_NAME_CASE(self, "random plan %u", i);
        KERF_TRY(kerf_engine_replan(engine, i % 4 ? usual : other, NULL, err));
        KERF_TRY(compare(self, &self->trial, 2 + (uint32_t)(seed >> 32) % (8U << seed % 6), err));
    }
    return KERF_OK;
}

/* Scalar code gets as much of the trial as its budget allows. */
static kerf_trial scalar_trial(const kerf_checker *self) {
    const kerf_graph *graph = &self->engine->executor->graph;
    uint64_t multiplies = 1;
    for (uint32_t i = 0; i < graph->weight_count; i++)
        if (graph->weights[i].use == KERF_WEIGHT_MATRIX)
            multiplies += (uint64_t)graph->weights[i].rows * graph->weights[i].cols;
    kerf_trial trial = self->trial;
    if (scalar_budget / multiplies >= trial.prompt) return trial;
    trial.prompt = (uint32_t)KERF_MAX(scalar_budget / multiplies, 2);
    trial.reply = 2, trial.images = 0;
    return trial;
}

static bool machine_has(const char *isa) {
    const char *present[KERF_ISA_LIMIT];
    const size_t count = kerf_device_isas(present);
    for (size_t i = 0; i < count; i++)
        if (strcmp(present[i], isa) == 0) return true;
    return false;
}

static kerf_status check_isa(kerf_checker *self, const char *isa, const kerf_trial *trial, const kerf_outcome *baseline,
                             kerf_error *err) {
    kerf_engine_free(self->engine);
    self->engine = NULL;
    kerf_engine_options options = self->options;
    options.device = "cpu";
    options.gpu_layers = options.cpu_experts = options.hot_experts = NULL;
    options.isa = isa;
    options.draft = "none";
    options.draft_length = 0;
    options.log = NULL;
    options.progress = NULL;
    KERF_TRY(kerf_engine_open_untuned(&self->engine, self->model, &options, err));
    kerf_outcome outcome;
    KERF_TRY(run_cold(&outcome, self, trial, UINT32_MAX, err));
    char note[KERF_CASE_TEXT_LIMIT] = "";
    if (trial->prompt != self->trial.prompt || trial->reply != self->trial.reply)
        snprintf(note, sizeof note, "a prompt of %u tokens, with a baseline of its own", trial->prompt);
    return kerf_case_judge(self, &outcome, baseline, note, err);
}

static kerf_status check_isas(kerf_checker *self, const kerf_trial *scalar, const kerf_outcome *scalar_baseline,
                              kerf_error *err) {
    const bool on_cpu = count_cpus(self->engine) == self->engine->executor->shard_count;
    for (size_t i = 0; i < KERF_COUNT(isas); i++) {
        KERF_NAME_CASE(self, "isa %s", isas[i]);
        if (!on_cpu || !machine_has(isas[i]))
            KERF_TRY(kerf_case_skip(self, on_cpu ? "this machine lacks it" : "the model is not all on a CPU", err));
        else
            KERF_TRY(check_isa(self, isas[i], i ? &self->trial : scalar, i ? &self->baseline : scalar_baseline, err));
    }
    return KERF_OK;
}

static kerf_status check_all(kerf_checker *self, uint32_t plans, kerf_error *err) {
    const uint32_t chunk = self->options.chunk ? self->options.chunk : UINT32_MAX;
    self->options.chunk = chunks[KERF_COUNT(chunks) - 1];
    self->options.flags &= ~(uint32_t)KERF_ENGINE_NO_PREFIX_CACHE;
    self->options.max_sequences = KERF_TRIAL_OTHERS_LIMIT + 1;
    KERF_TRY(kerf_engine_open(&self->engine, self->model, &self->options, err));
    KERF_EACH_SHARD(shard, self->engine->executor)
        shard->dispatcher.strict = false; /* the other ways to run were never tuned */
    KERF_TRY(check_baseline(self, chunk, err));
    const kerf_trial scalar = scalar_trial(self);
    kerf_outcome scalar_baseline;
    KERF_TRY(run_cold(&scalar_baseline, self, &scalar, chunk, err));
    KERF_TRY(check_threads(self, err));
    KERF_TRY(check_launches(self, err));
    KERF_TRY(check_chunks(self, err));
    KERF_TRY(check_batches(self, err));
    KERF_TRY(check_cache(self, err));
    KERF_TRY(check_images(self, err));
    KERF_TRY(check_adapters(self, err));
    /* These come last, since they leave the engine with other plans or replace it. */
    KERF_TRY(kerf_check_drafts(self, err));
    KERF_TRY(check_plans(self, plans, err));
    return check_isas(self, &scalar, &scalar_baseline, err);
}

kerf_status kerf_check(kerf_check_report **out, const kerf_model *model, const kerf_engine_options *engine_options,
                       const kerf_check_options *given, kerf_error *err) {
    *out = NULL;
    KERF_TRY(kerf_model_need_task(model, KERF_TASK_GENERATE, err));
    kerf_check_options options;
    kerf_checker self = {.model = model};
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_check_options", err));
    KERF_TRY(kerf_options_copy(&self.options, sizeof self.options, engine_options, "kerf_engine_options", err));
    if (options.plans > KERF_CHECK_PLAN_LIMIT)
        return kerf_fail(err, KERF_E_ARGUMENT, "plans: %u is past the limit of %d", options.plans,
                         KERF_CHECK_PLAN_LIMIT);
    self.options.size = sizeof self.options;
    /* The cases with drafts need a baseline without them. */
    if (!self.options.draft && !self.options.draft_length) self.options.draft = "none";
    self.observer = (kerf_observer){self.options.log, self.options.progress, self.options.user};
    self.trial = (kerf_trial){.seed = options.seed, .scores = true};
    self.case_total = fixed_cases + has_levers(&self.options) + options.plans;
    for (size_t i = 0; self.options.adapters && self.options.adapters[i]; i++) self.case_total += i == 0 ? 2 : 1;
    self.owner = calloc(1, sizeof *self.owner);
    if (!self.owner) return kerf_fail_memory(err);
    self.cases = KERF_ARENA_NEW(&self.owner->arena, const kerf_check_case *,
                                self.case_total + 2); /* a GPU and images add one each */
    self.owner->report = (kerf_check_report){.identical = true, .cases = self.cases};

    const kerf_status status = self.cases ? check_all(&self, options.plans, err) : kerf_fail_memory(err);
    kerf_engine_free(self.engine);
    if (status == KERF_OK)
        *out = &self.owner->report;
    else
        kerf_check_report_free(&self.owner->report);
    return status;
}

void kerf_check_report_free(kerf_check_report *report) {
    if (report) kerf_arena_free(&((kerf_check_owner *)report)->arena);
    free(report);
}
