/* Opening and closing an engine. */
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "cluster/ranks.h"
#include "engine/drafts.h"
#include "engine/memory.h"
#include "engine/mtp.h"

enum { DEFAULT_CHUNK = 512, DEFAULT_SEQUENCES = 32, DEFAULT_QUEUE = 256 };

static kerf_status check_limit(const char *name, uint64_t value, uint32_t limit, kerf_error *err) {
    if (value <= limit) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "%s is %ju, and the limit is %u", name, (uintmax_t)value, limit);
}

static kerf_status keep_numbers(kerf_engine *engine, const kerf_engine_options *given, kerf_error *err) {
    KERF_TRY(kerf_flags_check(given->flags, KERF_ENGINE_STRICT_PICKS, "kerf_engine_options.flags", err));
    KERF_TRY(check_limit("chunk", given->chunk, KERF_CHUNK_LIMIT, err));
    KERF_TRY(check_limit("max_sequences", given->max_sequences, KERF_SEQUENCE_LIMIT, err));
    KERF_TRY(check_limit("max_queue", given->max_queue, KERF_QUEUE_LIMIT, err));
    KERF_TRY(check_limit("draft_length", given->draft_length, KERF_DRAFT_LIMIT, err));
    engine->options = (kerf_engine_options){
        .size = given->size,
        .flags = given->flags,
        .threads = given->threads,
        .chunk = given->chunk ? given->chunk : DEFAULT_CHUNK,
        .context = given->context,
        .max_sequences = given->max_sequences ? given->max_sequences : DEFAULT_SEQUENCES,
        .max_queue = given->max_queue ? given->max_queue : DEFAULT_QUEUE,
        .kv_bytes = given->kv_bytes,
    };
    engine->info.chunk = engine->options.chunk;
    engine->info.max_sequences = engine->options.max_sequences;
    return KERF_OK;
}

static kerf_status find_kv_type(kerf_dtype *out, const char *name, kerf_error *err) {
    *out = KERF_F16;
    if (!name || (kerf_dtype_find(out, name) && KERF_KV_TYPES >> *out & 1)) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "the KV cache's type is '%s', not f16, bf16, f32 or q8_0", name);
}

/* A lever must be in some shard's rules. The list is copied, to last as long as the engine. */
static kerf_status find_levers(kerf_policy *policy, kerf_engine *engine, const char *const *names, kerf_error *err) {
    size_t count = 0;
    while (names && names[count]) count++;
    const char **levers = KERF_ARENA_NEW(&engine->arena, const char *, count + 1);
    if (!levers) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const char *const lever[] = {names[i], NULL};
        const kerf_rules *rules = &engine->head->rules;
        KERF_EACH_SHARD(shard, engine)
            if (kerf_rules_check_levers(&shard->rules, lever, NULL) == KERF_OK) rules = &shard->rules;
        KERF_TRY(kerf_rules_check_levers(rules, lever, err));
        levers[i] = kerf_arena_printf(&engine->arena, "%s", names[i]);
        if (!levers[i]) return kerf_fail_memory(err);
    }
    policy->levers = levers;
    return KERF_OK;
}

static kerf_status build_graph(kerf_engine *engine, const kerf_engine_options *options, const kerf_observer *observer,
                               kerf_error *err) {
    const uint64_t start = kerf_now_ns();
    const kerf_graph_options graph_options = {options->circuit_path, options->quant, options->context, observer};
    kerf_graph *graph = &engine->graph;
    KERF_TRY(kerf_graph_build(graph, &engine->arena, engine->model->checkpoint, &graph_options, err));
    if (graph->vocabulary > KERF_SAMPLER_VOCABULARY_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the vocabulary has %u tokens, and the limit is %d", graph->vocabulary,
                         KERF_SAMPLER_VOCABULARY_LIMIT);
    engine->info.circuit = graph->circuit;
    engine->info.layers = graph->layers;
    engine->info.vocabulary = graph->vocabulary;
    engine->info.graph_ns = kerf_now_ns() - start;
    return KERF_OK;
}

static void warn_of_devices(const kerf_engine *engine, const kerf_observer *observer) {
    const char *warning = NULL;
    KERF_EACH_SHARD(shard, engine)
        if (!shard->is_remote && shard->device->warning) warning = shard->device->warning;
    if (warning) kerf_log(observer, KERF_LOG_WARNING, "%s", warning);
}

static kerf_status start(kerf_engine *engine, kerf_engine_options options, bool reads_timings, kerf_error *err) {
    KERF_TRY(keep_numbers(engine, &options, err));
    if (!engine->model->checkpoint) return kerf_fail_again(err, &engine->model->checkpoint_error);
    kerf_policy policy = {.reference_only = options.flags & KERF_ENGINE_NO_FUSION};
    KERF_TRY(find_kv_type(&policy.kv_type, options.kv_cache_dtype, err));

    const kerf_observer observer = {options.log, options.progress, options.user};
    if (!engine->ranks) KERF_TRY(kerf_ranks_open(&engine->ranks, engine->model, &options, reads_timings, err));
    engine->options.threads = options.threads;
    engine->policy = policy;
    KERF_TRY(build_graph(engine, &options, &observer, err));
    KERF_TRY((engine->ranks ? kerf_ranks_place : kerf_engine_place)(engine, &options, &observer, err));
    engine->info.device = &engine->head->device->identity;
    warn_of_devices(engine, &observer);
    KERF_TRY(find_levers(&policy, engine, options.levers, err));
    KERF_TRY(kerf_drafts_open(engine, &options, reads_timings, err));
    KERF_TRY(kerf_engine_load_picks(engine, &options, reads_timings, &observer, err));
    KERF_TRY(kerf_engine_replan(engine, policy, &observer, err));
    if (!engine->is_drafter) kerf_engine_report_context(engine, &observer);
    if (!engine->is_drafter && !engine->ranks && !(options.flags & KERF_ENGINE_PLAN_ONLY))
        kerf_cluster_warn_if_alone(&observer);
    if (options.rules_path && !policy.reference_only) kerf_engine_warn_of_idle_rules(engine, &observer);
    return KERF_OK;
}

/* Whether "auto" took a GPU that cannot run the model, or whose memory other programs hold. A model that overflows an
   integrated card may still fit the CPU, whose layouts are smaller. */
static bool regrets_gpu(const kerf_engine *engine, const kerf_engine_options *options, kerf_status status) {
    if (engine->ranks) return false;
    bool has_gpu = false, may_fit_cpu = engine->info.fits;
    KERF_EACH_SHARD(shard, engine) {
        if (shard->device->identity.backend == KERF_BACKEND_CPU) continue;
        has_gpu = true;
        may_fit_cpu |= kerf_shard_is_crowded(shard) || shard->device->uses_host_memory;
    }
    if (!has_gpu || !kerf_device_is_auto(options->device) || options->gpu_layers || options->cpu_experts) return false;
    return status == KERF_E_UNSUPPORTED || (status == KERF_E_MEMORY && may_fit_cpu);
}

static kerf_status open_engine(kerf_engine **out, const kerf_model *model, const kerf_engine_options *given,
                               bool reads_timings, bool is_drafter, kerf_error *err) {
    *out = NULL;
    kerf_engine_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_engine_options", err));
    kerf_engine *engine = calloc(1, sizeof *engine);
    if (!engine) return kerf_fail_memory(err);
    engine->model = model;
    engine->is_drafter = is_drafter;
    kerf_error why = {0};
    const kerf_status status = start(engine, options, reads_timings, &why);
    if (status == KERF_OK) {
        *out = engine;
        return KERF_OK;
    }
    const bool retries = regrets_gpu(engine, &options, status);
    kerf_engine_free(engine);
    if (!retries) return kerf_fail(err, status, "%s", why.message);
    kerf_log(&(kerf_observer){options.log, NULL, options.user}, KERF_LOG_WARNING, "using --device cpu: %s",
             why.message);
    options.size = sizeof options;
    options.device = "cpu";
    return open_engine(out, model, &options, reads_timings, is_drafter, err);
}

kerf_status kerf_engine_open(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                             kerf_error *err) {
    return open_engine(out, model, options, true, false, err);
}

kerf_status kerf_engine_open_untuned(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                     kerf_error *err) {
    return open_engine(out, model, options, false, false, err);
}

kerf_status kerf_engine_open_drafter(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                     bool reads_timings, kerf_error *err) {
    return open_engine(out, model, options, reads_timings, true, err);
}

kerf_status kerf_engine_open_rank(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                  bool reads_timings, kerf_ranks *ranks, kerf_error *err) {
    kerf_engine *engine = *out = calloc(1, sizeof *engine);
    if (!engine) return kerf_fail_memory(err);
    engine->model = model;
    engine->ranks = ranks;
    return start(engine, *options, reads_timings, err);
}

static void close_engine(kerf_engine *engine) {
    if (!engine) return;
    kerf_scheduler_free(engine->scheduler);
    kerf_mtp_close(engine->drafts.mtp);
    if (engine->link) engine->link->close(engine->link);
    KERF_EACH_SHARD(shard, engine) kerf_shard_close(shard);
    kerf_ranks_close(engine->ranks);
    free(engine->group_ns);
    kerf_arena_free(&engine->arena);
    free(engine);
}

void kerf_engine_free(kerf_engine *engine) {
    if (!engine) return;
    close_engine(engine->drafts.drafter);
    kerf_model_free(engine->drafts.model);
    close_engine(engine);
}

const kerf_engine_info *kerf_engine_describe(const kerf_engine *engine) { return &engine->info; }
