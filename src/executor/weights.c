#include "executor/weights.h"

#include <string.h>

/* Gives the graph's weights the loaded types, where their stored values can be rounded to those. */
static kerf_status take_types(kerf_graph *graph, kerf_arena *arena, const kerf_graph *loaded, kerf_error *err) {
    kerf_weight *weights = KERF_ARENA_NEW(arena, kerf_weight, graph->weight_count);
    if (!weights) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < graph->weight_count; i++) {
        const kerf_weight *old = &loaded->weights[i];
        kerf_weight *weight = memcpy(&weights[i], &graph->weights[i], sizeof *weight);
        if (weight->rows != old->rows || weight->cols != old->cols)
            return kerf_fail(err, KERF_E_FORMAT, "%s is [%u, %u], and the loaded model has [%u, %u]", weight->name,
                             weight->rows, weight->cols, old->rows, old->cols);
        if (weight->type != old->type && (kerf_dtype_is_quantized(weight->type) || !kerf_dtype_can_encode(old->type)))
            return kerf_fail(err, KERF_E_FORMAT, "%s is %s, and the loaded model has %s", weight->name,
                             kerf_dtypes[weight->type].name, kerf_dtypes[old->type].name);
        weight->type = old->type, weight->has_block_scales = old->has_block_scales;
    }
    graph->weights = weights;
    return KERF_OK;
}

static bool is_alike(const kerf_graph *a, const kerf_graph *b) {
    const uint32_t count = a->section_start[KERF_SECTION_COUNT];
    if (count != b->section_start[KERF_SECTION_COUNT] || a->weight_count != b->weight_count) return false;
    for (uint32_t i = 0; i < count; i++)
        if (memcmp(a->nodes[i].weights, b->nodes[i].weights, sizeof a->nodes[i].weights) != 0) return false;
    return true;
}

static kerf_status match(kerf_graph *graph, kerf_arena *arena, const kerf_graph *loaded, kerf_error *err) {
    if (!is_alike(graph, loaded))
        return kerf_fail(err, KERF_E_FORMAT,
                         "it has %u layers and %u weights, and the loaded model %u and %u; both must have one "
                         "architecture, and tie the same weights",
                         graph->layers, graph->weight_count, loaded->layers, loaded->weight_count);
    KERF_TRY(take_types(graph, arena, loaded, err));
    if (kerf_graph_digest(graph) == loaded->digest) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT,
                     "its config differs from the loaded model's in what is computed, and an update changes only the "
                     "weights");
}

kerf_status kerf_executor_read_weights(kerf_weight_set *out, const kerf_executor *executor,
                                       const kerf_checkpoint *checkpoint, const kerf_graph_options *options,
                                       kerf_error *err) {
    kerf_graph graph, part;
    KERF_TRY(kerf_graph_build(&graph, &out->arena, checkpoint, options, err));
    KERF_TRY(kerf_error_within(match(&graph, &out->arena, &executor->graph, err), checkpoint->path, err));
    for (uint32_t i = 0; i < executor->shard_count; i++) {
        const kerf_shard *shard = &executor->shards[i];
        KERF_TRY(kerf_executor_part(&part, &out->arena, executor, &graph, shard, err));
        const uint32_t count = part.weight_count + shard->borrowed_count;
        kerf_weight *weights = KERF_ARENA_NEW(&out->arena, kerf_weight, count);
        if (!weights) return kerf_fail_memory(err);
        for (uint32_t w = 0; w < count; w++)
            weights[w] =
                w < part.weight_count ? part.weights[w] : graph.weights[shard->borrowed[w - part.weight_count]];
        out->shards[i].weights = weights, out->shards[i].count = count;
        KERF_TRY(kerf_device_check_weights(shard->device, part.weights, part.weight_count, options->observer, err));
    }
    return KERF_OK;
}

kerf_status kerf_executor_write_weights(kerf_executor *executor, const kerf_weight_set *set, kerf_error *err) {
    for (uint32_t i = 0; i < executor->shard_count; i++) {
        kerf_shard *shard = &executor->shards[i];
        kerf_device *device = shard->device;
        const kerf_graph *graph = &shard->graph;
        const uint32_t given = set ? set->shards[i].count : 0;
        if (!shard->loaded) KERF_TRY(device->ops->allocate_weights(device, shard->weight_bytes, err));
        if (set) KERF_TRY(kerf_device_write_weights(device, 0, set->shards[i].weights, given, NULL, err));
        if (given < graph->weight_count && (!set || !shard->loaded))
            KERF_TRY(kerf_device_write_weights(device, given, graph->weights + given, graph->weight_count - given, NULL,
                                               err));
        shard->loaded = true;
    }
    return KERF_OK;
}

bool kerf_executor_lacks_guest_weights(const kerf_executor *executor) {
    return !executor->head->loaded && executor->head->guest_count > 0;
}

kerf_status kerf_executor_release(kerf_executor *executor, bool weights, kerf_error *err) {
    KERF_EACH_SHARD(shard, executor) {
        KERF_TRY(shard->device->ops->release(shard->device, weights, err));
        if (weights) shard->loaded = false;
    }
    return KERF_OK;
}

kerf_status kerf_executor_reclaim(kerf_executor *executor, kerf_error *err) {
    KERF_EACH_SHARD(shard, executor)
        KERF_TRY(shard->device->ops->reserve(shard->device, &shard->workspace, executor->policy.kv_type, err));
    return KERF_OK;
}
