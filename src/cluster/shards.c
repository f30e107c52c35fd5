/* Each rank's shard, from the deal. */
#include <string.h>

#include "circuit/shard_nodes.h"
#include "cluster/ranks.h"

/* Rank 0 has all that comes before and after the layers: a tied table is then held once, and logits never travel. */
static void own_layers(uint8_t *owners, const kerf_graph *graph, const kerf_deal *deal) {
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++)
        while (graph->nodes[i].layer >= (int)deal->starts[owners[i] + 1]) owners[i]++;
}

/* If rank 0's body ended by receiving the last layer's output, it could not go on to the next piece. So that receive
   takes the place of the epilogue's gather, and the sender picks the rows. */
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

kerf_status kerf_ranks_cut(kerf_graph *out, kerf_engine *engine, uint32_t shard, kerf_error *err) {
    kerf_ranks *ranks = engine->ranks;
    const uint32_t rank = ranks->rank + shard;
    if (ranks->deal.by_rows)
        return kerf_graph_shard_tensors(out, &ranks->seams, &engine->arena, &engine->graph,
                                        kerf_deal_shares(&ranks->deal), rank, err);
    KERF_TRY(kerf_graph_shard_nodes(out, &engine->arena, &engine->graph, ranks->owners, rank, err));
    return rank == 0 ? receive_in_epilogue(out, &engine->arena, err) : KERF_OK;
}

/* Another rank's device is only planned for, so a CPU's needs no threads, and a GPU need not be here. */
static kerf_status open_likeness(kerf_shard *shard, const kerf_card *card, kerf_error *err) {
    const char *name = card->identity.backend == KERF_BACKEND_CPU ? "cpu" : card->identity.fingerprint;
    KERF_TRY(kerf_device_open(&shard->device, &(kerf_device_options){name, .threads = 1}, err));
    shard->device->identity = card->identity;
    shard->is_remote = true;
    return KERF_OK;
}

static kerf_status compare_builds(const kerf_shard *shard, const kerf_ranks *ranks, uint32_t rank, kerf_error *err) {
    const kerf_card *card = &ranks->cards[rank];
    if (strcmp(card->arithmetic, shard->device->arithmetic) == 0) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "rank %u on %s runs another build of kerf, whose arithmetic is %s, not %s", rank,
                     ranks->cluster->transport->hosts[rank], card->arithmetic, shard->device->arithmetic);
}

static void describe(const kerf_engine *engine, const kerf_observer *observer) {
    const kerf_ranks *ranks = engine->ranks;
    for (uint32_t rank = 0; ranks->cluster && rank < engine->shard_count; rank++) {
        const kerf_card *card = &ranks->cards[rank];
        kerf_log(observer, KERF_LOG_DEBUG, "rank %u on %s: %s, %s, %u threads, %.1f GB", rank,
                 ranks->cluster->transport->hosts[rank], card->identity.name, card->identity.fingerprint, card->threads,
                 (double)card->memory_bytes / 1e9);
    }
}

static kerf_status name_split(kerf_engine *engine, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_deal_print(&text, &engine->ranks->deal);
    engine->info.ranks = engine->ranks->deal.count;
    engine->info.split = text.failed ? NULL : kerf_arena_text(&engine->arena, text.data, text.size);
    kerf_buffer_free(&text);
    if (engine->info.split)
        engine->info.placement = kerf_arena_printf(&engine->arena, "--split %s", engine->info.split);
    return engine->info.placement ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_ranks_place(kerf_engine *engine, const kerf_engine_options *options, const kerf_observer *observer,
                             kerf_error *err) {
    kerf_ranks *ranks = engine->ranks;
    const uint32_t count = ranks->rank == 0 ? ranks->deal.count : 1;
    const uint32_t nodes = engine->graph.section_start[KERF_SECTION_COUNT];
    engine->head = engine->shards = KERF_ARENA_NEW(&engine->arena, kerf_shard, count);
    ranks->owners = KERF_ARENA_NEW(&engine->arena, uint8_t, nodes);
    engine->owners = ranks->rank == 0 ? ranks->owners : KERF_ARENA_NEW(&engine->arena, uint8_t, nodes);
    if (!engine->shards || !ranks->owners || !engine->owners) return kerf_fail_memory(err);
    if (!ranks->deal.by_rows) own_layers(ranks->owners, &engine->graph, &ranks->deal);

    const kerf_device_options own = {options->device, options->isa,         options->threads,
                                     observer,        options->bundle_path, options->gpu_memory_bytes};
    for (uint32_t i = 0; i < count; i++) {
        kerf_shard *shard = &engine->shards[i];
        const bool is_remote = i > 0 && ranks->cluster;
        KERF_TRY(is_remote ? open_likeness(shard, &ranks->cards[i], err) : kerf_device_open(&shard->device, &own, err));
        engine->shard_count++;
        const kerf_card *card = &ranks->cards[i];
        if (ranks->rank == 0) kerf_shard_set_memory(shard, card->memory_bytes, card->free_bytes, card->margin_bytes);
        if (is_remote) KERF_TRY(compare_builds(shard, ranks, i, err));
    }
    if (ranks->rank == 0) describe(engine, observer);
    KERF_TRY(name_split(engine, err));
    return kerf_engine_divide(engine, options->rules_path, err);
}
