/* Each rank's shard, from the split. */
#include <string.h>

#include "circuit/shard_nodes.h"
#include "cluster/ranks.h"

/* Rank 0 has all that comes before and after the layers: a tied table is then held once, and logits never travel. */
static void own_layers(uint8_t *owners, const kerf_graph *graph, const kerf_split *split) {
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++)
        while (graph->nodes[i].layer >= (int)split->starts[owners[i] + 1]) owners[i]++;
}

/* If rank 0's body ended by receiving the last layer's output, it could not go on to the next microbatch. So that
   receive takes the place of the epilogue's gather, and the sender picks the rows. */
static kerf_status receive_in_epilogue(kerf_graph *graph, kerf_arena *arena, kerf_error *err) {
    const uint32_t receive = graph->section_start[KERF_EPILOGUE] - 1, count = graph->section_start[KERF_SECTION_COUNT];
    if (graph->nodes[receive].op != KERF_OP_RECEIVE) return KERF_OK;
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, count - 1);
    if (!nodes) return kerf_fail_memory(err);
    memcpy(nodes, graph->nodes, (receive + 1) * sizeof *nodes);
    nodes[receive].input_count = 0;
    nodes[receive].graph_input = KERF_IO_HIDDEN, nodes[receive].graph_output = KERF_IO_NONE;
    for (uint32_t i = receive + 1; i < count - 1; i++) {
        nodes[i] = graph->nodes[i + 1];
        for (uint32_t j = 0; j < nodes[i].input_count; j++) nodes[i].inputs[j]--;
    }
    graph->nodes = nodes;
    for (int section = KERF_EPILOGUE; section <= KERF_SECTION_COUNT; section++) graph->section_start[section]--;
    return KERF_OK;
}

/* The graph of one rank, not yet lowered. */
static kerf_status cut(kerf_graph *out, kerf_ranks *ranks, uint32_t rank, kerf_error *err) {
    kerf_executor *executor = &ranks->executor;
    if (ranks->split.by_rows)
        return kerf_graph_shard_tensors(out, &ranks->specs, &executor->arena, &executor->graph,
                                        kerf_split_shares(&ranks->split), rank, err);
    KERF_TRY(kerf_graph_shard_nodes(out, &executor->arena, &executor->graph, executor->owners, rank, err));
    return rank == 0 ? receive_in_epilogue(out, &executor->arena, err) : KERF_OK;
}

/* Another rank's device is only planned for, so a CPU's needs no threads, and a GPU need not be here. */
static kerf_status open_stand_in(kerf_shard *shard, const kerf_rank_info *info, kerf_error *err) {
    const char *name = info->identity.backend == KERF_BACKEND_CPU ? "cpu" : info->identity.fingerprint;
    const bool is_universal = strcmp(info->arithmetic, KERF_UNIVERSAL) == 0;
    const kerf_device_options options = {name, .threads = 1,
                                         .arithmetic = is_universal ? KERF_ARITHMETIC_UNIVERSAL : KERF_ARITHMETIC_AUTO};
    KERF_TRY(kerf_device_open(&shard->device, &options, err));
    shard->device->identity = info->identity;
    shard->is_remote = true;
    return KERF_OK;
}

static kerf_status compare_builds(const kerf_shard *shard, const kerf_ranks *ranks, uint32_t rank, kerf_error *err) {
    const kerf_rank_info *info = &ranks->infos[rank];
    if (strcmp(info->arithmetic, shard->device->target.arithmetic.name) == 0) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "rank %u on %s runs another build of kerf, whose arithmetic is %s, not %s", rank,
                     ranks->cluster->transport->hosts[rank], info->arithmetic, shard->device->target.arithmetic.name);
}

static void describe(const kerf_ranks *ranks, const kerf_observer *observer) {
    for (uint32_t rank = 0; ranks->cluster && rank < ranks->split.count; rank++) {
        const kerf_rank_info *info = &ranks->infos[rank];
        kerf_log(observer, KERF_LOG_DEBUG, "rank %u on %s: %s, %s, %u threads, %.1f GB", rank,
                 ranks->cluster->transport->hosts[rank], info->identity.name, info->identity.fingerprint, info->threads,
                 (double)info->memory_bytes / 1e9);
    }
}

static kerf_status name_split(kerf_executor *executor, const kerf_split *split, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_split_print(&text, split);
    executor->split = text.failed ? NULL : kerf_arena_text(&executor->arena, text.data, text.size);
    kerf_buffer_free(&text);
    if (executor->split) executor->placement = kerf_arena_printf(&executor->arena, "--split %s", executor->split);
    return executor->placement ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_ranks_place(kerf_executor *executor, const kerf_engine_options *options, const kerf_observer *observer,
                             kerf_error *err) {
    kerf_ranks *ranks = (kerf_ranks *)executor;
    const uint32_t count = ranks->rank == 0 ? ranks->split.count : 1;
    const uint32_t nodes = executor->graph.section_start[KERF_SECTION_COUNT];
    executor->head = executor->shards = KERF_ARENA_NEW(&executor->arena, kerf_shard, count);
    executor->owners = KERF_ARENA_NEW(&executor->arena, uint8_t, nodes);
    if (!executor->shards || !executor->owners) return kerf_fail_memory(err);
    if (!ranks->split.by_rows) own_layers(executor->owners, &executor->graph, &ranks->split);

    const kerf_device_options own = kerf_device_options_in(executor->setup.shared, options, observer);
    for (uint32_t i = 0; i < count; i++) {
        kerf_shard *shard = &executor->shards[i];
        const bool is_remote = i > 0 && ranks->cluster;
        KERF_TRY(is_remote ? open_stand_in(shard, &ranks->infos[i], err) : kerf_device_open(&shard->device, &own, err));
        executor->shard_count++;
        const kerf_rank_info *info = &ranks->infos[i];
        if (ranks->rank == 0) kerf_shard_set_memory(shard, info->memory_bytes, info->free_bytes, info->margin_bytes);
        if (is_remote) KERF_TRY(compare_builds(shard, ranks, i, err));
    }
    if (ranks->rank == 0) describe(ranks, observer);
    KERF_TRY(name_split(executor, &ranks->split, err));
    for (uint32_t i = 0; i < count; i++) {
        kerf_graph part;
        KERF_TRY(cut(&part, ranks, ranks->rank + i, err));
        KERF_TRY(kerf_executor_assign(executor, &executor->shards[i], &part, options->rules_path, err));
    }
    return KERF_OK;
}
