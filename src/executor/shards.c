/* Opening an executor's devices, and giving each its part of the model. */
#include <strings.h>

#include "circuit/shard_nodes.h"
#include "device/gather.h"
#include "executor/memory.h"
#include "executor/placement.h"

_Static_assert((int)KERF_DEVICE_LIMIT <= (int)KERF_SHARD_LIMIT, "each device may become a shard");

/* A layer counts for the shard that owns its last node, even if another has its experts. */
static void count_layers(kerf_share *share, const kerf_executor *executor, uint32_t index) {
    const kerf_graph *graph = &executor->graph;
    bool has_experts = false;
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++) {
        const kerf_node *node = &graph->nodes[i];
        const bool is_own = executor->row_shares.count || executor->owners[i] == index;
        const bool helps = index == KERF_HOST && kerf_hot_layer_of(&executor->hot, node->layer);
        has_experts |= (is_own || helps) && kerf_op_is(node->op, KERF_CLASS_ROUTE);
        if (node->layer < 0 || node[1].layer == node->layer) continue;
        if (is_own && share->layers++ == 0) share->first_layer = (uint32_t)node->layer;
        share->expert_layers += has_experts && !is_own;
        has_experts = false;
    }
}

kerf_status kerf_executor_assign(kerf_executor *executor, kerf_shard *shard, const kerf_graph *part,
                                 const char *rules_path, kerf_error *err) {
    const kerf_target *target = &shard->device->target;
    KERF_TRY(kerf_graph_lower(&shard->graph, &executor->arena, part, &target->arithmetic, err));
    if (!executor->head && part->section_start[KERF_EPILOGUE] < part->section_start[KERF_EPILOGUE + 1])
        executor->head = shard;
    shard->share.device = &shard->device->identity;
    shard->share.name = kerf_device_name(&executor->arena, shard->device);
    if (!shard->share.name) return kerf_fail_memory(err);
    count_layers(&shard->share, executor, (uint32_t)(shard - executor->shards));
    return kerf_rules_load(&shard->rules, &executor->arena, target->arithmetic.rule_file, rules_path, err);
}

/* Shards that are the same hardware have equal shares of it. */
static void share_out_memory(kerf_executor *executor) {
    KERF_EACH_SHARD(shard, executor) {
        const kerf_device *device = shard->device;
        uint32_t sharers = 1;
        KERF_EACH_SHARD(other, executor)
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

/* The devices that own a node leave the list, and become shards. */
static kerf_status make_shards(kerf_executor *executor, kerf_device_list *list, const kerf_placement *placement,
                               kerf_error *err) {
    const uint32_t nodes = executor->graph.section_start[KERF_SECTION_COUNT];
    bool is_used[KERF_DEVICE_LIMIT] = {0};
    uint8_t shard_of[KERF_DEVICE_LIMIT] = {0};
    executor->shards = KERF_ARENA_NEW(&executor->arena, kerf_shard, list->count);
    if (!executor->shards) return kerf_fail_memory(err);
    executor->owners = placement->owners;
    for (uint32_t i = 0; i < nodes; i++) is_used[executor->owners[i]] = true;
    is_used[KERF_HOST] |= placement->hot.layer_count > 0;
    for (uint32_t d = 0; d < list->count; d++) {
        if (!is_used[d]) continue;
        const uint32_t index = shard_of[d] = (uint8_t)executor->shard_count++;
        executor->shards[index].device = list->devices[d];
        executor->shards[index].spare_bytes = placement->spare[d];
        executor->shards[index].weight_bytes = placement->weight_bytes[d];
        if (d == KERF_HOST) executor->shards[index].share.taken_ops = placement->taken_ops;
        list->devices[d] = NULL;
    }
    for (uint32_t i = 0; i < nodes; i++) executor->owners[i] = shard_of[executor->owners[i]];
    executor->hot = placement->hot;
    if (placement->hot.layer_count) executor->hot_shard = &executor->shards[shard_of[placement->hot_device]];
    share_out_memory(executor);
    KERF_EACH_SHARD(shard, executor) {
        const kerf_device *device = shard->device;
        if (is_used[KERF_HOST] && device->identity.backend != KERF_BACKEND_CPU && device->uses_host_memory)
            share_with_host(shard, executor->shards);
        shard->spare_bytes -= KERF_MIN(shard->unshared_bytes - shard->default_bytes, shard->spare_bytes);
    }
    return KERF_OK;
}

static void announce(const kerf_device_list *list, const kerf_placement *placement, const kerf_observer *observer) {
    const char *reason = list->reason, *overflow = placement->overflow;
    kerf_log(observer, list->is_warning ? KERF_LOG_WARNING : KERF_LOG_INFO, "using %s%s%s%s%s", placement->flags,
             reason ? ": " : "", reason ? reason : "",
             !overflow ? ""
             : reason  ? "; "
                       : ": ",
             overflow ? overflow : "");
}

/* The first card on which other programs leave no room even for its weights; or KERF_HOST. */
static uint32_t find_full_card(const kerf_device_list *list, const kerf_placement *placement) {
    for (uint32_t d = 1; d < list->count; d++) {
        const uint64_t needed = placement->weight_bytes[d] + KERF_RESERVED_BYTES;
        const kerf_device *card = list->devices[d];
        if (placement->weight_bytes[d] && card->free_bytes < needed && needed <= card->memory_bytes) return d;
    }
    return KERF_HOST;
}

/* Less than this of a card, beside its margin, is of no use. */
enum { LEAST_USEFUL_BYTES = 512 << 20 };

/* Where the choice is kerf's, a card that cannot hold its part is left out like one that cannot be opened. */
static kerf_status place_on_usable(kerf_placement *out, kerf_executor *executor, kerf_device_list *list,
                                   const kerf_engine_options *options, kerf_error *err) {
    executor->chose_devices = kerf_device_is_auto(options->device) && !options->gpu_layers && !options->cpu_experts;
    const kerf_placement_limits limits = {executor->policy.kv_type, kerf_executor_may_stream(executor, options)};
    for (;;) {
        KERF_TRY(kerf_place_graph(out, &executor->arena, &executor->graph, list, options, limits, err));
        const uint32_t full = executor->chose_devices ? find_full_card(list, out) : KERF_HOST;
        if (full == KERF_HOST) return KERF_OK;
        const char *name = kerf_device_name(&executor->arena, list->devices[full]);
        if (!name) return kerf_fail_memory(err);
        kerf_error why;
        kerf_fail_crowded(&why, name, list->devices[full]->free_bytes, out->weight_bytes[full] + KERF_RESERVED_BYTES);
        list->is_warning = true;
        list->left_out_room |= list->devices[full]->free_bytes > list->devices[full]->margin_bytes + LEAST_USEFUL_BYTES;
        list->reason = kerf_arena_printf(&executor->arena, "%s", why.message);
        if (!list->reason) return kerf_fail_memory(err);
        list->devices[full]->ops->close(list->devices[full]);
        list->count--;
        for (uint32_t d = full; d < list->count; d++) list->devices[d] = list->devices[d + 1];
    }
}

static kerf_status open_list(kerf_device_list *list, kerf_executor *executor, const kerf_device_options *options,
                             kerf_error *err) {
    KERF_TRY(kerf_device_list_open(list, &executor->arena, options, err));
    for (uint32_t d = 0; d < list->count; d++) kerf_device_context_adopt(executor->setup.shared, list->devices[d]);
    return KERF_OK;
}

static kerf_status open_and_place(kerf_placement *out, kerf_executor *executor, kerf_device_list *list,
                                  const kerf_engine_options *options, const kerf_device_options *device_options,
                                  kerf_error *err) {
    KERF_TRY(open_list(list, executor, device_options, err));
    if (list->by_speed)
        KERF_TRY(
            kerf_device_list_sort(list, &executor->arena, &executor->graph, executor->policy, device_options, err));
    return place_on_usable(out, executor, list, options, err);
}

/* Whether some node's device has the universal arithmetic, or else a native one. */
static bool uses(const kerf_executor *executor, const kerf_device_list *list, const kerf_placement *placement,
                 bool universal) {
    for (uint32_t i = 0; i < executor->graph.section_start[KERF_SECTION_COUNT]; i++)
        if (kerf_device_is_universal(list->devices[placement->owners[i]]) == universal) return true;
    return false;
}

/* A model has one arithmetic, so cards that cannot have all of it are opened again with the universal one, under which
   they take what their free memory holds. Its weights may be smaller, and then fit after all. */
static kerf_status place_universally(kerf_placement *out, kerf_executor *executor, kerf_device_list *list,
                                     const kerf_engine_options *options, kerf_device_options device_options,
                                     kerf_error *err) {
    kerf_device_list_close(list);
    device_options.arithmetic = KERF_ARITHMETIC_UNIVERSAL;
    KERF_TRY(open_and_place(out, executor, list, options, &device_options, err));
    if (out->weight_bytes[KERF_HOST] == 0)
        out->flags = kerf_arena_printf(&executor->arena, "%s --arithmetic universal", out->flags);
    return out->flags ? KERF_OK : kerf_fail_memory(err);
}

static bool have_one_arithmetic(const kerf_device_list *list) {
    for (uint32_t d = 2; d < list->count; d++)
        if (strcmp(list->devices[d]->target.arithmetic.name, list->devices[1]->target.arithmetic.name) != 0)
            return false;
    return true;
}

/* Each listed device but the host becomes a shard with an equal share of the rows, if there are several. */
static kerf_status place_by_rows(kerf_executor *executor, kerf_device_list *list, const kerf_engine_options *options,
                                 kerf_device_options device_options, kerf_error *err) {
    kerf_arena *arena = &executor->arena;
    KERF_TRY(open_list(list, executor, &device_options, err));
    if (!have_one_arithmetic(list)) {
        if (device_options.arithmetic != KERF_ARITHMETIC_AUTO)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "split: by rows, the native arithmetic needs cards of one kind");
        kerf_device_list_close(list);
        device_options.arithmetic = KERF_ARITHMETIC_UNIVERSAL;
        KERF_TRY(open_list(list, executor, &device_options, err));
    }
    const uint32_t count = list->count - 1;
    if (count < 2) return KERF_OK;
    if (options->gpu_layers || options->cpu_experts)
        return kerf_fail(err, KERF_E_ARGUMENT,
                         "split: by rows, all layers are on all GPUs; leave out gpu-layers and cpu-experts");
    uint32_t *starts = KERF_ARENA_NEW(arena, uint32_t, count + 1);
    executor->owners = KERF_ARENA_NEW(arena, uint8_t, executor->graph.section_start[KERF_SECTION_COUNT]);
    executor->shards = KERF_ARENA_NEW(arena, kerf_shard, count);
    if (!starts || !executor->owners || !executor->shards) return kerf_fail_memory(err);
    executor->is_joined = kerf_devices_can_join(list->devices + 1, count);
    const char *flags = "--device";
    for (uint32_t d = 1; d <= count && flags; d++) {
        kerf_device *device = executor->shards[executor->shard_count++].device = list->devices[d];
        const char *name = kerf_device_name(arena, device);
        flags = name ? kerf_arena_printf(arena, "%s%c%s", flags, d > 1 ? ',' : ' ', name) : NULL;
        starts[d] = d * KERF_WHOLE_SHARE / count;
        device->draws &= executor->is_joined, list->devices[d] = NULL;
    }
    executor->placement = flags ? kerf_arena_printf(arena, "%s --split rows", flags) : NULL;
    if (!executor->placement) return kerf_fail_memory(err);
    executor->row_shares = (kerf_shares){starts, count, .has_whole_tables = true};
    share_out_memory(executor);
    KERF_EACH_SHARD(shard, executor) {
        kerf_graph part;
        const uint32_t index = (uint32_t)(shard - executor->shards);
        KERF_TRY(kerf_graph_shard_tensors(&part, &executor->gathers, arena, &executor->graph, executor->row_shares,
                                          index, err));
        for (uint32_t w = 0; w < part.weight_count; w++)
            shard->weight_bytes += kerf_device_weight_bytes(shard->device, &part.weights[w]);
        shard->spare_bytes = shard->default_bytes - KERF_MIN(shard->weight_bytes, shard->default_bytes);
    }
    return KERF_OK;
}

static kerf_status place_on(kerf_executor *executor, kerf_device_list *list, const kerf_engine_options *options,
                            const kerf_observer *observer, kerf_error *err) {
    const kerf_device_options device_options = kerf_device_options_in(executor->setup.shared, options, observer);
    if (options->split && strcasecmp(options->split, "rows") == 0 && !executor->setup.head) {
        KERF_TRY(place_by_rows(executor, list, options, device_options, err));
        if (executor->row_shares.count) {
            if (kerf_device_is_auto(options->device))
                announce(list, &(kerf_placement){.flags = executor->placement}, observer);
            return KERF_OK;
        }
        kerf_device_list_close(list);
        kerf_log(observer, KERF_LOG_WARNING, "--split rows has no effect without several GPUs or mpirun");
    }
    kerf_placement placement;
    KERF_TRY(open_and_place(&placement, executor, list, options, &device_options, err));
    if (device_options.arithmetic == KERF_ARITHMETIC_AUTO && uses(executor, list, &placement, true) &&
        (uses(executor, list, &placement, false) || list->left_out_room))
        KERF_TRY(place_universally(&placement, executor, list, options, device_options, err));
    if (kerf_device_is_auto(options->device) || placement.overflow) announce(list, &placement, observer);
    if (placement.taken_ops)
        kerf_log(observer, KERF_LOG_INFO, "the CPU runs the ops that the GPU lacks: %s", placement.taken_ops);
    if (placement.hot_refusal)
        kerf_log(observer, KERF_LOG_WARNING, "--hot-experts has no effect%s: %s",
                 placement.hot.count ? " on some layers" : "", placement.hot_refusal);
    executor->placement = placement.flags;
    executor->may_use_cpu = list->spills || options->gpu_layers || options->cpu_experts;
    return make_shards(executor, list, &placement, err);
}

kerf_status kerf_graph_part(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph, const uint8_t *owners,
                            uint32_t shard, kerf_error *err) {
    *out = *graph;
    if (owners) KERF_TRY(kerf_graph_shard_nodes(out, arena, graph, owners, shard, err));
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, kerf_graph_node_count(out));
    if (!nodes) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < kerf_graph_node_count(out); i++) {
        nodes[i] = out->nodes[i];
        if (kerf_op_is(nodes[i].op, KERF_CLASS_ROUTE)) nodes[i].graph_output = KERF_IO_ROUTE;
    }
    out->nodes = nodes;
    return KERF_OK;
}

kerf_status kerf_executor_part(kerf_graph *out, kerf_arena *arena, const kerf_executor *executor,
                               const kerf_graph *graph, const kerf_shard *shard, kerf_error *err) {
    const uint32_t index = (uint32_t)(shard - executor->shards);
    if (!executor->row_shares.count) {
        const uint8_t *owners = executor->shard_count > 1 ? executor->owners : NULL;
        kerf_graph whole = *graph;
        if (executor->hot_shard) KERF_TRY(kerf_hot_experts_share(&whole, &owners, arena, &executor->hot, err));
        return kerf_graph_part(out, arena, &whole, owners, index, err);
    }
    kerf_graph rows;
    const kerf_shard_spec *gathers = NULL;
    KERF_TRY(kerf_graph_shard_tensors(&rows, &gathers, arena, graph, executor->row_shares, index, err));
    return kerf_graph_part(out, arena, &rows, NULL, 0, err);
}

/* A CUDA card needs thousands of rows to reach its speed, so steps on such cards are widened as far as a small share of
   their spare memory allows. They need hundreds of sequences too, and get one for each SEQUENCE_BYTES and four slots,
   since slots may take half of that memory and a sequence holds two. A Vulkan driver may not wait for so long a step.
 */
static void widen_steps(kerf_executor *executor, const kerf_engine_options *given) {
    enum { SPARE_SHARE = 8, SEQUENCE_BYTES = 48 << 20, WAITING_FOR_EACH = 8 };
    const uint64_t scratch = kerf_scratch_bound(&executor->graph);
    uint32_t times = KERF_WIDENING_LIMIT, sequences = KERF_SEQUENCE_LIMIT;
    KERF_EACH_SHARD(shard, executor) {
        const bool is_cuda = shard->device->identity.backend == KERF_BACKEND_CUDA;
        while (times > 1 && (!is_cuda || times * scratch > shard->spare_bytes / SPARE_SHARE)) times /= 2;
        const uint64_t each =
            is_cuda ? SEQUENCE_BYTES + 4 * kerf_device_slot_bytes(shard->device, &executor->graph) : UINT64_MAX;
        while (sequences > shard->spare_bytes / each) sequences /= 2;
    }
    const uint32_t logit_rows = KERF_MAX(times * KERF_LOGIT_ROWS, times > 1 ? sequences : 0);
    kerf_engine_options *options = &executor->options;
    if (executor->chose_chunk) options->chunk = times * KERF_USUAL_CHUNK;
    if (!given->max_sequences && !given->chunk && times > 1) {
        options->max_sequences = KERF_MAX(options->max_sequences, sequences);
        /* One request may have a choice for every sequence, and a few of those must not fill the queue. */
        if (!given->max_queue) options->max_queue = WAITING_FOR_EACH * options->max_sequences;
    }
    executor->logit_rows =
        KERF_MIN(KERF_MAX(options->max_sequences, KERF_LOGIT_ROWS), KERF_MIN(logit_rows, KERF_LOGIT_ROW_LIMIT));
}

kerf_status kerf_executor_place(kerf_executor *executor, const kerf_engine_options *options,
                                const kerf_observer *observer, kerf_error *err) {
    kerf_device_list list;
    const kerf_status status = place_on(executor, &list, options, observer, err);
    kerf_device_list_close(&list);
    KERF_TRY(status);
    widen_steps(executor, options);
    for (uint32_t i = 0; i < executor->shard_count; i++) {
        kerf_graph part;
        KERF_TRY(kerf_executor_part(&part, &executor->arena, executor, &executor->graph, &executor->shards[i], err));
        KERF_TRY(kerf_executor_assign(executor, &executor->shards[i], &part, options->rules_path, err));
    }
    return KERF_OK;
}
