/* Where an executor's picks come from. */
#include <strings.h>

#include "executor/executor.h"
#include "store/store.h"
#include "tune/bundle_fit.h"

static kerf_status find_criterion(kerf_criterion *out, const char *name, kerf_error *err) {
    for (*out = 0; *out < KERF_CRITERION_COUNT; ++*out)
        if (!name || strcasecmp(name, kerf_criterion_names[*out]) == 0) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "prefer is '%s', not fastest, balanced or accurate", name);
}

static kerf_status report_misfit(const kerf_bundle_section *closest, const kerf_engine_options *options,
                                 const kerf_observer *observer, kerf_error *err) {
    if (!closest || closest->difference_count == 0) return KERF_OK;
    kerf_buffer text = {0};
    kerf_buffer_printf(&text, "%s: %s", options->bundle_path,
                       closest->fits ? "some of its timings are stale" : "none of its timings fit");
    for (size_t i = 0; i < closest->difference_count; i++) {
        const kerf_bundle_difference *difference = closest->differences[i];
        kerf_buffer_printf(&text, "; %s is %s there and %s here", difference->field, difference->bundle,
                           difference->machine);
    }
    kerf_status status = text.failed ? kerf_fail_memory(err) : KERF_OK;
    if (status == KERF_OK && !closest->fits && options->flags & KERF_ENGINE_STRICT_PICKS)
        status = kerf_fail(err, KERF_E_UNSUPPORTED, "%s", text.data);
    if (status == KERF_OK) kerf_log(observer, KERF_LOG_WARNING, "%s", text.data);
    kerf_buffer_free(&text);
    return status;
}

static kerf_status check_bundle(const kerf_shard *shard, const kerf_profile *profile,
                                const kerf_engine_options *options, const kerf_observer *observer, kerf_error *err) {
    kerf_arena arena = {0};
    kerf_bundle_fit fit = {.arena = &arena, .device = shard->device};
    kerf_status status = kerf_bundle_fit_profile(&fit, profile, err);
    if (status == KERF_OK) status = report_misfit(kerf_bundle_fit_closest(&fit), options, observer, err);
    kerf_arena_free(&arena);
    return status;
}

static kerf_status use_profile(kerf_shard *shard, const kerf_profile *profile, const kerf_engine_options *options,
                               const kerf_observer *observer, kerf_error *err) {
    if (!options->threads) KERF_TRY(kerf_use_tuned_threads(NULL, shard->device, profile, shard->graph.digest, err));
    if (options->bundle_path) KERF_TRY(check_bundle(shard, profile, options, observer, err));
    const kerf_machine machine = kerf_machine_of(shard->device);
    const kerf_peaks *peaks = kerf_profile_peaks(profile, &machine);
    if (peaks) shard->share.bandwidth = peaks->bandwidth, shard->share.flops = peaks->flops;
    return kerf_dispatch_build(&shard->dispatch, shard->device, profile, err);
}

kerf_status kerf_executor_load_picks(kerf_executor *executor, const kerf_engine_options *options,
                                     const kerf_observer *observer, kerf_error *err) {
    const bool reads_timings = executor->setup.reads_timings;
    const bool strict = reads_timings && options->flags & KERF_ENGINE_STRICT_PICKS;
    kerf_criterion criterion;
    KERF_TRY(find_criterion(&criterion, options->prefer, err));
    kerf_store *store = NULL;
    if (reads_timings)
        KERF_TRY(
            kerf_store_open(&store, &(kerf_store_options){options->bundle_path, strict, .observer = observer}, err));
    kerf_status status = KERF_OK;
    KERF_EACH_SHARD(shard, executor) {
        /* No tuning times a rank's part, so the rank's probe was strict about the whole model. */
        shard->dispatcher =
            (kerf_dispatcher){&shard->dispatch, criterion, KERF_REACH_NEAREST, strict && !executor->split};
        shard->picker = kerf_dispatch_picker(&shard->dispatcher);
        const kerf_machine machine = kerf_machine_of(shard->device);
        kerf_profile profile = {0};
        if (store && !shard->is_remote) kerf_store_get_profile(store, options->bundle_path ? NULL : &machine, &profile);
        if (status == KERF_OK) status = use_profile(shard, &profile, options, observer, err);
        kerf_profile_free(&profile);
    }
    kerf_store_close(store);
    return status;
}
