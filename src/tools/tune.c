/* Tuning the plans that an engine would run. */
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "engine/engine.h"
#include "executor/memory.h"
#include "tune/report.h"
#include "tune/tuner.h"

enum { DEFAULT_BUDGET_S = 120 };

typedef struct {
    kerf_tune_report report;
    kerf_arena arena;
} owned_report;

typedef struct {
    kerf_tune_options options;
    kerf_observer observer;
    kerf_engine *engine;
    kerf_store *store;
    kerf_profile known, given;
} tune_job;

static void warn_if_foreign(const tune_job *s) {
    const kerf_profile_entry *entry = NULL;
    for (size_t i = 0; i < s->given.tables[KERF_TABLE_ENTRIES].count; i++) {
        entry = kerf_profile_at(&s->given, KERF_TABLE_ENTRIES, i);
        KERF_EACH_SHARD(shard, s->engine->executor) {
            const kerf_machine machine = kerf_machine_of(shard->device);
            if (kerf_machine_equal(&entry->machine, &machine)) return;
        }
    }
    if (!entry) return;
    const kerf_machine here = kerf_machine_of(s->engine->executor->head->device), *there = &entry->machine;
    kerf_log(&s->observer, KERF_LOG_WARNING,
             "%s: none of its timings fit; they are for %s, part %s, %u cores and %u threads, and this is %s, part %s, "
             "%u cores and %u threads",
             s->options.read_report, there->fingerprint, there->part, there->cores, there->threads, here.fingerprint,
             here.part, here.cores, here.threads);
}

static kerf_status read_known(tune_job *s, const kerf_shard *shard, kerf_error *err) {
    const kerf_machine machine = kerf_machine_of(shard->device);
    for (const kerf_shard *earlier = s->engine->executor->shards; earlier < shard; earlier++) {
        const kerf_machine other = kerf_machine_of(earlier->device);
        if (kerf_machine_equal(&other, &machine)) return KERF_OK;
    }
    kerf_profile stored = {0};
    kerf_store_get_profile(s->store, &machine, &stored);
    const kerf_status status = kerf_profile_add_all(&s->known, &stored, err);
    kerf_profile_free(&stored);
    return status;
}

/* Sets `saved` to false if a given report could not be stored. */
static kerf_status gather_known(bool *saved, tune_job *s, kerf_error *err) {
    if (s->options.read_report) KERF_TRY(kerf_report_read(&s->given, s->options.read_report, err));
    KERF_TRY(kerf_store_open(&s->store, &(kerf_store_options){.thorough = true, .observer = &s->observer}, err));
    KERF_EACH_SHARD(shard, s->engine->executor)
        if (!(s->options.flags & KERF_TUNE_AGAIN)) KERF_TRY(read_known(s, shard, err));
    *saved = !s->options.read_report || kerf_store_put_profile(s->store, &s->given);
    return kerf_profile_add_all(&s->known, &s->given, err);
}

static kerf_status tune_shard(kerf_tune_report *out, kerf_arena *arena, tune_job *s, const kerf_shard *shard,
                              double budget_s, bool tunes_threads, kerf_error *err) {
    const kerf_plan **plans = KERF_ARENA_NEW(arena, const kerf_plan *, shard->plans.count);
    if (!plans) return kerf_fail_memory(err);
    for (size_t i = 0; i < shard->plans.count; i++) plans[i] = &shard->plans.items[i].plan;
    kerf_tuning tuning = {
        .fixture = {.device = shard->device,
                    .planner = shard->planner,
                    .plans = plans,
                    .plan_count = shard->plans.count,
                    .workspace = shard->workspace,
                    .observer = &s->observer,
                    .clock = kerf_now_ns,
                    .budget_ns = (uint64_t)(1e9 * budget_s)},
        .known = &s->known,
        .store = s->store,
        .tunes_threads = tunes_threads,
    };
    return kerf_tuning_run(out, arena, &tuning, err);
}

/* The peaks are the last part's, which is the one that makes the logits. */
static void add_part(kerf_tune_report *sum, const kerf_tune_gain **gains, const kerf_tune_report *part) {
    sum->measured += part->measured, sum->reused += part->reused, sum->remaining += part->remaining;
    sum->rejected += part->rejected, sum->above_bandwidth += part->above_bandwidth;
    sum->threads = KERF_MAX(sum->threads, part->threads);
    sum->saved &= part->saved;
    sum->seconds += part->seconds;
    sum->bandwidth = part->bandwidth, sum->flops = part->flops;
    for (size_t i = 0; i < part->gain_count; i++) gains[sum->gain_count++] = part->gains[i];
}

/* Each shard is tuned alone, within its part of the budget that is left. */
static kerf_status tune_engine(owned_report *out, tune_job *s, kerf_error *err) {
    const kerf_executor *executor = s->engine->executor;
    const bool may_set_threads = executor->options.threads == 0;
    bool has_threads[KERF_SHARD_LIMIT] = {0};
    KERF_TRY(gather_known(&out->report.saved, s, err));
    for (uint32_t i = 0; may_set_threads && i < executor->shard_count; i++) {
        const kerf_shard *shard = &executor->shards[i];
        KERF_TRY(kerf_use_tuned_threads(&has_threads[i], shard->device, &s->known, shard->graph.digest, err));
    }
    warn_if_foreign(s);
    const kerf_tune_gain **gains =
        KERF_ARENA_NEW(&out->arena, const kerf_tune_gain *, executor->head->plans.count * executor->shard_count);
    if (!gains) return kerf_fail_memory(err);
    out->report.gains = gains;
    double left_s = s->options.budget_s > 0 ? s->options.budget_s : DEFAULT_BUDGET_S;
    for (uint32_t i = 0; i < executor->shard_count; i++) {
        const double budget_s = left_s / (executor->shard_count - i);
        kerf_tune_report part;
        KERF_TRY(
            tune_shard(&part, &out->arena, s, &executor->shards[i], budget_s, may_set_threads && !has_threads[i], err));
        add_part(&out->report, gains, &part);
        left_s -= KERF_MIN(part.seconds, budget_s);
    }
    return s->options.write_report ? kerf_report_write(s->options.write_report, &s->known, err) : KERF_OK;
}

static kerf_status tune_model(owned_report *out, tune_job *s, const kerf_model *model, const kerf_engine_options *given,
                              kerf_error *err) {
    kerf_engine_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_engine_options", err));
    if (options.bundle_path || options.flags & KERF_ENGINE_STRICT_PICKS)
        return kerf_fail(err, KERF_E_ARGUMENT, "tuning fills the store, and takes neither a bundle nor strict picks");
    if (options.cluster || options.ranks)
        return kerf_fail(err, KERF_E_ARGUMENT, "tuning takes no ranks: tune the whole model on each kind of host");
    options.split = NULL;      /* a launch is timed on one device */
    options.hot_experts = "0"; /* and with all its choices */
    s->observer = (kerf_observer){options.log, options.progress, options.user};
    options.flags |= KERF_ENGINE_PLAN_ONLY;
    KERF_TRY(kerf_model_need_task(model, KERF_TASK_GENERATE, err));
    KERF_TRY(kerf_engine_open_untuned(&s->engine, model, &options, err));
    /* The fixture loads the weights, so they must fit after all. */
    KERF_TRY(kerf_executor_check_fit(s->engine->executor, err));
    return tune_engine(out, s, err);
}

kerf_status kerf_tune(kerf_tune_report **out, const kerf_model *model, const kerf_engine_options *engine_options,
                      const kerf_tune_options *options, kerf_error *err) {
    *out = NULL;
    tune_job s = {0};
    KERF_TRY(kerf_options_copy(&s.options, sizeof s.options, options, "kerf_tune_options", err));
    KERF_TRY(kerf_flags_check(s.options.flags, KERF_TUNE_AGAIN, "kerf_tune_options.flags", err));
    if (!(s.options.budget_s >= 0 && s.options.budget_s <= KERF_TUNE_BUDGET_LIMIT))
        return kerf_fail(err, KERF_E_ARGUMENT, "budget_s is %g, not from 0 to %d", s.options.budget_s,
                         KERF_TUNE_BUDGET_LIMIT);
    owned_report *owned = calloc(1, sizeof *owned);
    if (!owned) return kerf_fail_memory(err);
    const kerf_status status = tune_model(owned, &s, model, engine_options, err);
    kerf_engine_free(s.engine);
    kerf_store_close(s.store);
    kerf_profile_free(&s.known);
    kerf_profile_free(&s.given);
    if (status == KERF_OK)
        *out = &owned->report;
    else
        kerf_tune_report_free(&owned->report);
    return status;
}

void kerf_tune_report_free(kerf_tune_report *report) {
    owned_report *owned = (owned_report *)report;
    if (!owned) return;
    kerf_arena_free(&owned->arena);
    free(owned);
}
