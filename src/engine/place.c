/* Opening an engine's devices, and giving each its part of the model. */
#include "circuit/shard_nodes.h"
#include "cluster/ranks.h"
#include "engine/memory.h"
#include "executor/placement.h"

_Static_assert((int)KERF_ROSTER_LIMIT <= (int)KERF_SHARD_LIMIT, "each device may become a shard");

/* A layer is with the owner of its last node, which need not have its experts. */
static void count_layers(kerf_share *share, const kerf_engine *engine, uint32_t index) {
    const kerf_graph *graph = &engine->graph;
    bool has_experts = false;
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++) {
        const kerf_node *node = &graph->nodes[i];
        const bool is_own = engine->owners[i] == index;
        has_experts |= is_own && node->op == KERF_OP_ROUTE;
        if (node->layer < 0 || node[1].layer == node->layer) continue;
        if (is_own && share->layers++ == 0) share->first_layer = (uint32_t)node->layer;
        share->expert_layers += has_experts && !is_own;
        has_experts = false;
    }
}

static kerf_status take_part(kerf_engine *engine, kerf_shard *shard, const char *rules_path, kerf_error *err) {
    const kerf_target *target = &shard->device->target;
    const uint32_t index = (uint32_t)(shard - engine->shards);
    kerf_graph part = engine->graph;
    if (engine->ranks)
        KERF_TRY(kerf_ranks_cut(&part, engine, index, err));
    else if (engine->shard_count > 1)
        KERF_TRY(kerf_graph_shard_nodes(&part, &engine->arena, &engine->graph, engine->owners, index, err));
    KERF_TRY(kerf_graph_lower(&shard->graph, &engine->arena, &part, target->formats, err));
    if (!engine->head && part.section_start[KERF_EPILOGUE] < part.section_start[KERF_EPILOGUE + 1])
        engine->head = shard;
    shard->share.device = &shard->device->identity;
    shard->share.name = kerf_device_name(&engine->arena, shard->device);
    if (!shard->share.name) return kerf_fail_memory(err);
    count_layers(&shard->share, engine, index);
    return kerf_rules_load(&shard->rules, &engine->arena, target->rule_file, rules_path, err);
}

kerf_status kerf_engine_divide(kerf_engine *engine, const char *rules_path, kerf_error *err) {
    const kerf_share **shares = KERF_ARENA_NEW(&engine->arena, const kerf_share *, engine->shard_count);
    if (!shares) return kerf_fail_memory(err);
    engine->info.shares = shares;
    KERF_EACH_SHARD(shard, engine) {
        KERF_TRY(take_part(engine, shard, rules_path, err));
        shares[engine->info.share_count++] = &shard->share;
    }
    return KERF_OK;
}

/* Shards that are the same hardware have equal shares of it. */
static void share_out_memory(kerf_engine *engine) {
    KERF_EACH_SHARD(shard, engine) {
        const kerf_device *device = shard->device;
        uint32_t sharers = 1;
        KERF_EACH_SHARD(other, engine)
            sharers += other != shard && kerf_identity_equal(&other->device->identity, &device->identity);
        kerf_shard_set_memory(shard, device->memory_bytes / sharers, device->free_bytes / sharers,
                              device->margin_bytes / sharers);
    }
}

/* An integrated card and the host have one memory. The host gets its weights, and half of what all weights leave. */
static void share_with_host(kerf_shard *card, kerf_shard *host) {
    const uint64_t weights = card->weight_bytes + host->weight_bytes;
    uint64_t *const from[] = {&card->unshared_bytes, &card->memory_bytes, &card->default_bytes};
    uint64_t *const to[] = {&host->unshared_bytes, &host->memory_bytes, &host->default_bytes};
    for (size_t i = 0; i < KERF_COUNT(from); i++) {
        const uint64_t part = host->weight_bytes + (*from[i] - KERF_MIN(weights, *from[i])) / 2;
        *to[i] = KERF_MIN(part, *from[i]);
        *from[i] -= *to[i];
    }
}

/* The devices that own a node leave the roster, and become shards. */
static kerf_status make_shards(kerf_engine *engine, kerf_roster *roster, const kerf_placement *placement,
                               kerf_error *err) {
    const uint32_t nodes = engine->graph.section_start[KERF_SECTION_COUNT];
    bool is_used[KERF_ROSTER_LIMIT] = {0};
    uint8_t shard_of[KERF_ROSTER_LIMIT] = {0};
    engine->shards = KERF_ARENA_NEW(&engine->arena, kerf_shard, roster->count);
    if (!engine->shards) return kerf_fail_memory(err);
    engine->owners = placement->owners;
    for (uint32_t i = 0; i < nodes; i++) is_used[engine->owners[i]] = true;
    for (uint32_t d = 0; d < roster->count; d++) {
        if (!is_used[d]) continue;
        const uint32_t index = shard_of[d] = (uint8_t)engine->shard_count++;
        engine->shards[index].device = roster->devices[d];
        engine->shards[index].spare_bytes = placement->spare[d];
        engine->shards[index].weight_bytes = placement->weight_bytes[d];
        roster->devices[d] = NULL;
    }
    for (uint32_t i = 0; i < nodes; i++) engine->owners[i] = shard_of[engine->owners[i]];
    share_out_memory(engine);
    KERF_EACH_SHARD(shard, engine) {
        const kerf_device *device = shard->device;
        if (is_used[KERF_HOST] && device->identity.backend != KERF_BACKEND_CPU && device->uses_host_memory)
            share_with_host(shard, engine->shards);
        shard->spare_bytes -= KERF_MIN(shard->unshared_bytes - shard->default_bytes, shard->spare_bytes);
    }
    return KERF_OK;
}

static void announce(const kerf_roster *roster, const kerf_placement *placement, const kerf_observer *observer) {
    const char *reason = roster->reason, *overflow = placement->overflow;
    kerf_log(observer, roster->is_warning ? KERF_LOG_WARNING : KERF_LOG_INFO, "using %s%s%s%s%s", placement->flags,
             reason ? ": " : "", reason ? reason : "",
             !overflow ? ""
             : reason  ? "; "
                       : ": ",
             overflow ? overflow : "");
}

/* The first card on which other programs leave no room even for its weights; or KERF_HOST. */
static uint32_t find_full_card(const kerf_roster *roster, const kerf_placement *placement) {
    for (uint32_t d = 1; d < roster->count; d++) {
        const uint64_t needed = placement->weight_bytes[d] + KERF_RESERVED_BYTES;
        const kerf_device *card = roster->devices[d];
        if (placement->weight_bytes[d] && card->free_bytes < needed && needed <= card->memory_bytes) return d;
    }
    return KERF_HOST;
}

/* Where the choice is kerf's, a full card is left out like one that cannot be opened. */
static kerf_status place_on_usable(kerf_placement *out, kerf_engine *engine, kerf_roster *roster,
                                   const kerf_engine_options *options, kerf_error *err) {
    const kerf_wishes wishes = {options->gpu_layers, options->cpu_experts, options->context, options->kv_bytes,
                                engine->policy.kv_type};
    const bool may_choose = kerf_device_is_auto(options->device) && !options->gpu_layers && !options->cpu_experts;
    for (;;) {
        KERF_TRY(kerf_place_graph(out, &engine->arena, &engine->graph, roster, &wishes, err));
        const uint32_t full = may_choose ? find_full_card(roster, out) : KERF_HOST;
        if (full == KERF_HOST) return KERF_OK;
        const char *name = kerf_device_name(&engine->arena, roster->devices[full]);
        if (!name) return kerf_fail_memory(err);
        kerf_error why;
        kerf_fail_crowded(&why, name, roster->devices[full]->free_bytes, out->weight_bytes[full] + KERF_RESERVED_BYTES);
        roster->is_warning = true;
        roster->reason = kerf_arena_printf(&engine->arena, "%s", why.message);
        if (!roster->reason) return kerf_fail_memory(err);
        kerf_roster_remove(roster, full);
    }
}

static kerf_status place_on(kerf_engine *engine, kerf_roster *roster, const kerf_engine_options *options,
                            const kerf_observer *observer, kerf_error *err) {
    const kerf_device_options device_options = {options->device, options->isa,         options->threads,
                                                observer,        options->bundle_path, options->gpu_memory_bytes};
    KERF_TRY(kerf_roster_open(roster, &engine->arena, &device_options, err));
    if (roster->by_speed)
        KERF_TRY(kerf_roster_rank(roster, &engine->arena, &engine->graph, engine->policy, &device_options, err));
    kerf_placement placement;
    KERF_TRY(place_on_usable(&placement, engine, roster, options, err));
    if (kerf_device_is_auto(options->device) || placement.overflow) announce(roster, &placement, observer);
    engine->info.placement = placement.flags;
    engine->may_use_cpu = roster->spills || options->gpu_layers || options->cpu_experts;
    return make_shards(engine, roster, &placement, err);
}

kerf_status kerf_engine_place(kerf_engine *engine, const kerf_engine_options *options, const kerf_observer *observer,
                              kerf_error *err) {
    kerf_roster roster;
    const kerf_status status = place_on(engine, &roster, options, observer, err);
    kerf_roster_close(&roster);
    return status == KERF_OK ? kerf_engine_divide(engine, options->rules_path, err) : status;
}
