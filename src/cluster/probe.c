/* What a rank finds out about itself before the model is split. */
#include <stdio.h>
#include <string.h>

#include "cluster/ranks.h"

enum { PROMPT_ROWS = 128 };

/* A host's ranks take its GPUs in turn. */
static void choose_device(kerf_ranks *ranks, const char *name, kerf_arithmetic_choice arithmetic) {
    const bool is_auto = kerf_device_is_auto(name);
    const size_t turn = ranks->cluster ? ranks->cluster->host_rank : 0;
    if ((is_auto && ranks->split.by_rows) ||
        !kerf_gpu_for_turn(ranks->device, sizeof ranks->device, name, arithmetic, turn))
        snprintf(ranks->device, sizeof ranks->device, "%s", is_auto ? "cpu" : name);
}

static kerf_status open_probe(kerf_executor **out, const kerf_model *model, kerf_engine_options options,
                              kerf_executor_setup setup, kerf_error *err) {
    if (!model->checkpoint) return kerf_fail_again(err, &model->checkpoint_error);
    options.flags |= KERF_ENGINE_PLAN_ONLY;
    options.log = NULL;
    KERF_TRY(kerf_executor_open(out, model->checkpoint, &options, setup, err));
    return kerf_executor_prepare(*out, NULL, err);
}

static void fill_info(kerf_rank_info *info, const kerf_executor *probe) {
    const kerf_shard *shard = probe->head;
    const uint32_t rows = KERF_MIN(PROMPT_ROWS, kerf_executor_most_rows(probe, KERF_MODE_PREFILL));
    const kerf_plan *prompt = &kerf_shard_plan_for(shard, KERF_BODY, KERF_MODE_PREFILL, rows)->plan;
    *info = (kerf_rank_info){
        .identity = shard->device->identity,
        .threads = shard->device->threads,
        .memory_bytes = shard->device->memory_bytes,
        .free_bytes = shard->device->free_bytes,
        .margin_bytes = shard->device->margin_bytes,
        .uses_host_memory = shard->device->uses_host_memory,
        .scratch_bytes = shard->scratch_bytes,
        .decode_ns = 1 + kerf_plan_ns(&kerf_shard_plan_for(shard, KERF_BODY, KERF_MODE_DECODE, 1)->plan),
        .row_ns = 1 + kerf_plan_ns(prompt) / prompt->max_rows,
    };
    snprintf(info->arithmetic, sizeof info->arithmetic, "%s", shard->device->target.arithmetic.name);
}

kerf_status kerf_ranks_probe(kerf_executor **probe, kerf_rank_info *info, kerf_buffer *config, kerf_ranks *ranks,
                             const kerf_model *model, kerf_engine_options *options, kerf_error *err) {
    const kerf_engine_options given = *options;
    KERF_TRY(kerf_split_parse(&ranks->split, given.split,
                              ranks->cluster ? kerf_cluster_size(ranks->cluster) : (uint32_t)given.ranks, err));
    if (given.gpu_layers || given.cpu_experts || (given.device && strchr(given.device, ',')))
        return kerf_fail(err, KERF_E_ARGUMENT,
                         "a rank has one device: start a rank for each, and give the split's shares");
    kerf_arithmetic_choice arithmetic;
    KERF_TRY(kerf_arithmetic_find(&arithmetic, given.arithmetic, err));
    choose_device(ranks, given.device, arithmetic);
    options->device = ranks->device;
    if (ranks->cluster && given.threads == 0) options->threads = ranks->cluster->threads;
    options->cluster = NULL;
    options->split = NULL;
    options->ranks = options->rank_bytes = 0;
    KERF_TRY(open_probe(probe, model, *options, ranks->executor.setup, err));
    fill_info(info, *probe);
    if (ranks->split.by_rows && info->identity.backend != KERF_BACKEND_CPU)
        return kerf_fail(err, KERF_E_ARGUMENT, "the split by rows is for CPUs, and the device is %s", ranks->device);
    if (!ranks->cluster) info->free_bytes = UINT64_MAX; /* the hosts that it stands for run nothing else */
    if (given.rank_bytes) info->memory_bytes = given.rank_bytes;
    if (!ranks->cluster) return KERF_OK;
    const char *digest = NULL;
    KERF_TRY(kerf_model_digest(&digest, model, err));
    return kerf_config_list(config, &given, model->checkpoint, digest, &(*probe)->graph, err);
}
