/* Opening, describing and closing an engine. */
#include <stdlib.h>

#include "cluster/ranks.h"
#include "engine/scheduler.h"
#include "engine/update.h"
#include "executor/memory.h"

static void describe(kerf_engine *engine) {
    const kerf_executor *executor = engine->executor;
    kerf_engine_info *info = &engine->info;
    *info = (kerf_engine_info){
        .device = &executor->head->device->identity,
        .circuit = executor->graph.circuit,
        .kv_cache_dtype = kerf_dtypes[executor->policy.kv_type].name,
        .system_fingerprint = engine->system_fingerprint,
        .fits = executor->fits,
        .layers = executor->graph.layers,
        .vocabulary = executor->graph.vocabulary,
        .chunk = executor->options.chunk,
        .max_sequences = executor->options.max_sequences,
        .context = executor->context,
        .longest_context = executor->longest_context,
        .graph_ns = executor->graph_ns,
        .plan_ns = executor->plan_ns,
        .weights_ns = executor->weights_ns,
        .bandwidth = executor->head->share.bandwidth,
        .flops = executor->head->share.flops,
        .state_bytes = executor->state_bytes,
        .placement = executor->placement,
        .shares = engine->shares,
        .split = executor->split,
        .ranks = executor->split ? executor->shard_count : 0,
        .dimensions = engine->model->info.task == KERF_TASK_EMBED ? kerf_encoder_dimensions(engine->encoder) : 0,
    };
    kerf_routes routes;
    kerf_routes_init(&routes, NULL, executor);
    info->routed_layers = routes.layers, info->experts_per_token = routes.top_k;
    KERF_EACH_SHARD(shard, executor) {
        engine->shares[info->share_count++] = &shard->share;
        info->threads = KERF_MAX(info->threads, shard->device->threads);
        info->memory_bytes += shard->share.memory_bytes;
        info->weight_bytes += shard->share.weight_bytes;
        info->scratch_bytes += shard->share.scratch_bytes;
        info->kv_bytes += shard->share.kv_bytes;
        info->kv_pool_bytes += shard->kv_pool_bytes;
    }
}

kerf_status kerf_engine_replan(kerf_engine *engine, kerf_policy policy, const kerf_observer *observer,
                               kerf_error *err) {
    kerf_executor *executor = engine->executor;
    kerf_scheduler_free(engine->scheduler);
    engine->scheduler = NULL;
    executor->policy = policy;
    if (!engine->encoder)
        executor->modes = KERF_PLAIN_MODES | (kerf_speculation_is_on(&engine->speculation) ? KERF_VERIFY_MODES : 0);
    KERF_TRY(kerf_executor_prepare(executor, observer, err));
    describe(engine);
    KERF_TRY(kerf_engine_fingerprint(engine, err));
    if (executor->options.flags & KERF_ENGINE_PLAN_ONLY || engine->encoder) return KERF_OK;
    return kerf_scheduler_new(&engine->scheduler, engine, err);
}

static kerf_status open_executor(kerf_engine *engine, kerf_engine_options *options, kerf_executor_setup setup,
                                 kerf_error *err) {
    const kerf_model *model = engine->model;
    if (model->info.task != KERF_TASK_GENERATE)
        return kerf_encoder_open(&engine->encoder, &engine->executor, model, options, setup, err);
    if ((options->cluster || options->ranks) && options->device_context)
        return kerf_fail(err, KERF_E_ARGUMENT, "an engine on ranks cannot be in a device context");
    if (options->cluster || options->ranks) return kerf_ranks_open(&engine->executor, model, options, setup, err);
    KERF_TRY(kerf_split_parse(&(kerf_split){0}, options->split, 1, err));
    return kerf_executor_open(&engine->executor, model->checkpoint, options, setup, err);
}

static bool lacks_room(const kerf_executor *executor) { return executor->context > 0 && !executor->fits; }

/* Whether memory is short beside streamed weights that no one asked for, or a bundle from a host of another speed may
   lack their kernels. */
static bool should_stop_streaming(const kerf_executor *executor, kerf_status status) {
    return kerf_executor_has_copies(executor) && executor->streaming == KERF_STREAM_AUTO &&
           (status == KERF_E_MEMORY || status == KERF_E_UNSUPPORTED || lacks_room(executor));
}

static kerf_status start(kerf_engine *engine, kerf_engine_options options, kerf_executor_setup setup, kerf_error *err) {
    const kerf_observer observer = {options.log, options.progress, options.user};
    if (!engine->model->checkpoint) return kerf_fail_again(err, &engine->model->checkpoint_error);
    KERF_TRY(open_executor(engine, &options, setup, err));
    kerf_executor *executor = engine->executor;
    engine->speculation.length = (uint32_t)options.draft_length;
    KERF_TRY(kerf_adapters_open(engine, &options, err));
    if (!engine->encoder) {
        KERF_TRY(kerf_drafter_open(&engine->speculation.drafter, executor, engine->model, &options, err));
        KERF_TRY(kerf_vision_open(&engine->vision, executor, engine->model, &options, err));
    }
    kerf_status status = kerf_engine_replan(engine, executor->policy, &observer, err);
    /* A model that fits only without its tower still serves text. Only streaming gives way before that. */
    if (lacks_room(executor) && !should_stop_streaming(executor, status) && kerf_vision_give_way(engine->vision))
        status = kerf_engine_replan(engine, executor->policy, &observer, err);
    KERF_TRY(status);
    KERF_TRY(kerf_updates_open(engine, &options, err));
    kerf_executor_report_context(executor, &observer);
    if (!executor->split && !(options.flags & KERF_ENGINE_PLAN_ONLY)) kerf_cluster_warn_if_alone(&observer);
    if (options.rules_path && !executor->policy.reference_only) kerf_executor_warn_of_idle_rules(executor, &observer);
    return KERF_OK;
}

/* Whether "auto" took a GPU that cannot run the model, or whose memory other programs hold. A model that overflows an
   integrated card may still fit the CPU, whose layouts are smaller. A driver's fault counts only under the universal
   arithmetic, where the move changes no bit. */
static bool should_retry_on_cpu(const kerf_executor *executor, kerf_status status) {
    if (!executor->chose_devices) return false;
    bool has_gpu = false, may_fit_cpu = executor->fits;
    KERF_EACH_SHARD(shard, executor) {
        if (shard->device->identity.backend == KERF_BACKEND_CPU) continue;
        has_gpu = true;
        may_fit_cpu |= kerf_shard_is_crowded(shard) || shard->device->uses_host_memory;
    }
    if (status == KERF_E_DEVICE) return has_gpu && kerf_device_is_universal(executor->shards->device);
    return has_gpu && (status == KERF_E_UNSUPPORTED || (status == KERF_E_MEMORY && may_fit_cpu));
}

/* Changes the options or the setup for another try, if the engine did not open as it should and something that no one
   asked for can give way: first streamed weights, then the draft head, and last the GPU. */
static bool give_way(kerf_engine_options *options, kerf_executor_setup *setup, const kerf_engine *engine,
                     kerf_error *why) {
    const kerf_executor *executor = engine->executor;
    const kerf_drafter *drafter = engine->speculation.drafter;
    if (!executor) return false;
    if (should_stop_streaming(executor, why->status)) {
        setup->forgoes_streaming = true;
    } else if (drafter && drafter->is_optional && lacks_room(executor)) {
        options->draft = "ngram";
    } else if (!should_retry_on_cpu(executor, why->status)) {
        return false;
    } else if (why->status == KERF_E_MEMORY && kerf_executor_has_neighbours(executor)) {
        why->status = KERF_E_BUSY; /* on the CPU, the bits would depend on the order in which engines open */
        return false;
    } else {
        kerf_log(&(kerf_observer){options->log, NULL, options->user}, KERF_LOG_WARNING, "using --device cpu: %s",
                 why->message);
        options->device = "cpu";
    }
    return true;
}

kerf_status kerf_engine_open_with(kerf_engine **out, const kerf_model *model, const kerf_engine_options *given,
                                  kerf_executor_setup setup, kerf_error *err) {
    *out = NULL;
    kerf_engine_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_engine_options", err));
    for (;;) {
        kerf_engine *engine = calloc(1, sizeof *engine);
        if (!engine) return kerf_fail_memory(err);
        engine->model = model;
        pthread_mutex_init(&engine->change_lock, NULL);
        kerf_error why = {0};
        why.status = start(engine, options, setup, &why);
        const bool retries = give_way(&options, &setup, engine, &why);
        if (!retries && why.status == KERF_OK) {
            *out = engine;
            return KERF_OK;
        }
        kerf_engine_free(engine);
        if (!retries) return kerf_fail_again(err, &why);
    }
}

kerf_status kerf_engine_open(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                             kerf_error *err) {
    return kerf_engine_open_with(out, model, options, (kerf_executor_setup){.reads_timings = true}, err);
}

void kerf_engine_free(kerf_engine *engine) {
    if (!engine) return;
    kerf_scheduler_free(engine->scheduler);
    kerf_drafter_close(engine->speculation.drafter);
    kerf_encoder_free(engine->encoder);
    kerf_vision_free(engine->vision);
    kerf_executor_free(engine->executor);
    kerf_adapters_free(engine->adapters);
    kerf_updates_free(engine->updates);
    pthread_mutex_destroy(&engine->change_lock);
    free(engine);
}

const kerf_engine_info *kerf_engine_describe(const kerf_engine *engine) { return &engine->info; }
