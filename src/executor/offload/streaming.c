#include "executor/offload/streaming.h"

#include <string.h>

#include "executor/memory.h"

#define ABSENT UINT32_MAX

/* Rates of copying from the host: over 16 lanes of PCIe 4, and by way of a staging buffer that the host fills. */
static const double direct_bytes_a_ns = 20, staged_bytes_a_ns = 5;
static const double host_bytes_a_ns = 40; /* that a CPU reads of its experts */
static const double transfer_ns = 5000; /* of a send or a receive, beside its bytes */

static uint32_t node_count(const kerf_executor *executor) { return executor->graph.section_start[KERF_SECTION_COUNT]; }

static bool can_move(const kerf_graph *graph, const kerf_node *node, const kerf_device *card) {
    if (node->layer < 0 || !node->width || kerf_node_has_cache(node) || kerf_op_has_state(node->op)) return false;
    for (uint32_t j = 0; j < node->input_count; j++)
        if (!graph->nodes[node->inputs[j]].width) return false;
    for (uint32_t j = 0; j < node->weight_count; j++)
        if (graph->weights[node->weights[j]].use == KERF_WEIGHT_TABLE) return false;
    return kerf_can_stream_to(card) && (!card->ops->has_kernel || card->ops->has_kernel(graph, node));
}

/* NULL unless the node is a matmul whose experts a card shares with the host. */
static const kerf_hot_layer *hot_layer_of(const kerf_executor *executor, const kerf_node *node) {
    return node->op == KERF_OP_EXPERT_LINEAR ? kerf_hot_layer_of(&executor->hot, node->layer) : NULL;
}

/* A card's layout is not the CPU's, so the host holds streamed weights twice. Those with hot experts have their room. */
static uint64_t room_for_copies(const kerf_executor *executor) {
    if (executor->streaming == KERF_STREAM_ALWAYS) return UINT64_MAX;
    const kerf_shard *host = &executor->shards[KERF_HOST];
    const uint64_t room = kerf_host_room(host->memory_bytes, executor->head->device);
    uint64_t kept = host->weight_bytes + kerf_executor_least_kv_bytes(executor, host, KERF_USUAL_CHUNK);
    for (uint32_t i = 0; i < executor->hot.layer_count; i++) kept += executor->hot.layers[i].frame_bytes * executor->hot.experts;
    return room - KERF_MIN(kept, room);
}

/* Each of the host's nodes goes to the owner of the next node that is on a card, in as many of the last layers as there
   is room for. */
static void own_nodes(uint8_t *owners, const kerf_executor *executor) {
    const kerf_graph *graph = &executor->graph;
    uint8_t card = (uint8_t)(executor->head - executor->shards);
    const uint64_t room = room_for_copies(executor);
    uint64_t bytes = 0;
    memcpy(owners, executor->owners, node_count(executor));
    for (uint32_t i = graph->section_start[KERF_EPILOGUE], layer_end = i; i-- > 0;) {
        const kerf_node *node = &graph->nodes[i];
        if (node->layer != node[1].layer) layer_end = i + 1;
        if (owners[i] != KERF_HOST) card = owners[i];
        const kerf_device *device = executor->shards[card].device;
        if (owners[i] != KERF_HOST || !can_move(graph, node, device)) continue;
        owners[i] = card;
        for (uint32_t j = 0; j < node->weight_count; j++)
            bytes += kerf_device_weight_bytes(device, &graph->weights[node->weights[j]]);
        if (bytes <= room) continue;
        memcpy(owners + i, executor->owners + i, layer_end - i);
        break;
    }
}

/* A numbering of some of the whole graph's weights. */
typedef struct {
    uint32_t *index;  /* by weight of the whole graph: its number, or ABSENT */
    uint32_t *origin; /* the inverse */
    uint32_t count;
} numbering;

static bool number(numbering *n, uint32_t weight) {
    if (n->index[weight] != ABSENT) return false;
    n->origin[n->count] = weight;
    n->index[weight] = n->count++;
    return true;
}

/* As in the shard's graph: in the order of first use. */
static bool number_weights(numbering *out, kerf_executor *executor, const uint8_t *owners, uint32_t shard) {
    const kerf_graph *graph = &executor->graph;
    *out = (numbering){.index = KERF_ARENA_NEW(&executor->arena, uint32_t, graph->weight_count),
                       .origin = KERF_ARENA_NEW(&executor->arena, uint32_t, graph->weight_count)};
    if (!out->index || !out->origin) return false;
    memset(out->index, 0xff, graph->weight_count * sizeof *out->index);
    const bool helps = shard == KERF_HOST && owners == executor->owners;
    for (uint32_t i = 0; i < node_count(executor); i++) {
        const kerf_node *node = &graph->nodes[i];
        if (owners[i] != shard && !(helps && hot_layer_of(executor, node))) continue;
        for (uint32_t j = 0; j < node->weight_count; j++) number(out, node->weights[j]);
    }
    return true;
}

/* What a shard has if the executor streams. */
typedef struct {
    numbering weights; /* its own, then the vectors that it keeps for the host, and then the matrices that it streams */
    kerf_streamed_weights streamed;
    kerf_graph graph;
    uint64_t kept_bytes;    /* those vectors and the buffer */
    uint64_t scratch_bytes; /* for the usual chunk */
} shard_part;

/* Each layer's matrices lie one after another from the buffer's start. */
static kerf_status add_weights(shard_part *part, kerf_executor *executor, const uint8_t *owners, uint32_t shard,
                               kerf_error *err) {
    const kerf_graph *graph = &executor->graph;
    const kerf_device *device = executor->shards[shard].device;
    const kerf_node *end = graph->nodes + node_count(executor);
    kerf_streamed_weight *items = KERF_ARENA_NEW(&executor->arena, kerf_streamed_weight, graph->weight_count);
    if (!items || !number_weights(&part->weights, executor, executor->owners, shard)) return kerf_fail_memory(err);
    for (const kerf_node *node = graph->nodes; node < end; node++)
        for (uint32_t j = 0; owners[node - graph->nodes] == shard && j < node->weight_count; j++) {
            const kerf_weight *weight = &graph->weights[node->weights[j]];
            if (weight->use != KERF_WEIGHT_MATRIX && number(&part->weights, node->weights[j]))
                part->kept_bytes += kerf_device_weight_bytes(device, weight);
        }
    kerf_streamed_weights *s = &part->streamed;
    *s = (kerf_streamed_weights){.items = items};
    size_t offset = 0, frame_offset = 0;
    for (const kerf_node *node = graph->nodes; node < end; node++) {
        if (node > graph->nodes && node->layer != node[-1].layer) offset = frame_offset = 0;
        for (uint32_t j = 0; owners[node - graph->nodes] == shard && j < node->weight_count; j++) {
            const kerf_hot_layer *hot = j == 0 ? hot_layer_of(executor, node) : NULL;
            if (!number(&part->weights, node->weights[j]) && !hot) continue;
            const kerf_weight *weight = &graph->weights[node->weights[j]];
            const size_t bytes = kerf_device_weight_bytes(device, weight);
            s->count = part->weights.count;
            items[part->weights.index[node->weights[j]]] =
                (kerf_streamed_weight){bytes, offset, s->host_bytes, hot ? hot->frames : NULL, frame_offset};
            if (hot) frame_offset += kerf_frame_part_bytes(device, weight);
            offset += bytes, s->host_bytes += bytes;
            s->buffer_bytes = KERF_MAX(s->buffer_bytes, offset);
        }
    }
    if (&executor->shards[shard] == executor->hot_shard)
        s->frame_bytes = executor->hot.frame_bytes, s->frame_count = executor->hot.frame_count;
    part->kept_bytes += s->buffer_bytes;
    return KERF_OK;
}

/* The graph's nodes index the part's weights, of which the shard's own come first. */
static kerf_status make_graph(shard_part *part, kerf_executor *executor, const uint8_t *owners, uint32_t shard,
                              kerf_error *err) {
    kerf_arena *arena = &executor->arena;
    kerf_graph unlowered;
    numbering used;
    KERF_TRY(kerf_graph_part(&unlowered, arena, &executor->graph, owners, shard, err));
    KERF_TRY(
        kerf_graph_lower(&part->graph, arena, &unlowered, &executor->shards[shard].device->target.arithmetic, err));
    const uint32_t count = kerf_graph_node_count(&part->graph);
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, count);
    kerf_weight *weights = KERF_ARENA_NEW(arena, kerf_weight, part->weights.count);
    if (!nodes || !weights || !number_weights(&used, executor, owners, shard)) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < count; i++) {
        nodes[i] = part->graph.nodes[i];
        for (uint32_t j = 0; j < nodes[i].weight_count; j++)
            nodes[i].weights[j] = part->weights.index[used.origin[nodes[i].weights[j]]];
    }
    for (uint32_t i = 0; i < part->weights.count; i++) weights[i] = executor->graph.weights[part->weights.origin[i]];
    part->graph.nodes = nodes, part->graph.weights = weights, part->graph.weight_count = part->weights.count;
    return KERF_OK;
}

static kerf_status measure_scratch(shard_part *part, const kerf_executor *executor, kerf_shard *shard,
                                   kerf_error *err) {
    const kerf_planner planner = {&part->graph, &shard->rules, &shard->device->target,
                                  (kerf_policy){.kv_type = executor->policy.kv_type},
                                  .picker = kerf_estimating_picker(shard->device)};
    kerf_arena scratch = {0};
    kerf_plan plan = {0};
    const kerf_status status = kerf_plan_build(&plan, &scratch, &planner, KERF_BODY, KERF_MODE_PREFILL,
                                               KERF_USUAL_CHUNK, KERF_USUAL_CHUNK, err);
    part->scratch_bytes = plan.arena_bytes;
    kerf_arena_free(&scratch);
    return status;
}

static bool suits(const kerf_executor *executor, const shard_part *parts) {
    uint64_t bytes = 0;
    for (uint32_t i = 1; i < executor->shard_count; i++) {
        const kerf_device *card = executor->shards[i].device;
        const kerf_streamed_weights *streamed = &parts[i].streamed;
        bytes += streamed->host_bytes;
        if (executor->streaming == KERF_STREAM_ALWAYS || streamed->count == 0) continue;
        if (card->uses_host_memory || parts[i].kept_bytes > executor->shards[i].spare_bytes) return false;
        if (!kerf_can_buffer(card, streamed->buffer_bytes)) return false;
    }
    return bytes >= (executor->streaming == KERF_STREAM_ALWAYS ? 1 : KERF_LEAST_STREAMED_BYTES);
}

/* What `times` the usual chunk takes of a card, beyond the scratch and the pages that placement has left it. */
static uint64_t widening_bytes(const kerf_executor *executor, const kerf_shard *card, const shard_part *part,
                               uint32_t times) {
    return (times - 1) * part->scratch_bytes + kerf_executor_least_kv_bytes(executor, card, times * KERF_USUAL_CHUNK) -
           kerf_executor_least_kv_bytes(executor, card, KERF_USUAL_CHUNK);
}

/* A step copies the same weights whatever its rows, so it takes as many as the cards have room for. A Vulkan driver may
   not wait for a longer step. */
static uint32_t chunk_widening(const kerf_executor *executor, const shard_part *parts) {
    uint32_t times = executor->chose_chunk ? KERF_WIDENING_LIMIT : 1;
    for (uint32_t i = 1; i < executor->shard_count; i++) {
        const kerf_shard *card = &executor->shards[i];
        if (card->device->identity.backend != KERF_BACKEND_CUDA) times = 1;
        while (times > 1 && parts[i].kept_bytes + widening_bytes(executor, card, &parts[i], times) > card->spare_bytes) times /= 2;
    }
    return times;
}

static double bytes_a_ns(const kerf_device *card) {
    return card->uploads_beside ? direct_bytes_a_ns : staged_bytes_a_ns;
}

/* The time of a plan's groups and transfers in a step of `rows`. Its device does `share` of the partial ones' choices. */
static double plan_ns(const kerf_plan *plan, const kerf_device *device, uint32_t rows, double share) {
    double ns = plan->transfers * transfer_ns;
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        const kerf_node *node = kerf_group_node(plan, group, 0);
        for (uint32_t k = 0; k < group->rule->kernel_count; k++)
            ns += group->picks[k].chosen.ns * rows / plan->max_rows * (node->is_partial ? share : 1);
        if (!kerf_op_is_transfer(node->op) || device->identity.backend == KERF_BACKEND_CPU) continue;
        const double moved = node->is_partial && node->op == KERF_OP_RECEIVE ? 1 - share : 1;
        if (node->width == 0) node = &plan->graph->nodes[node->inputs[0]];
        ns += moved * (double)(rows * kerf_wire_stride(node->width)) / bytes_a_ns(device);
    }
    return ns;
}

/* What streaming adds to one shard's time in a step of `rows`. Copies that run beside a card's queue hide the work that it
   took over. Hot experts count as no more used than others. */
static double added_ns(const kerf_executor *executor, const kerf_shard *shard, const kerf_streamed_weights *weights,
                       const kerf_plan *plain, const kerf_plan *streamed, uint32_t rows) {
    const kerf_device *device = shard->device;
    const kerf_hot_experts *hot = &executor->hot;
    const bool is_hot = shard == executor->hot_shard;
    const double hot_share = hot->layer_count ? (double)hot->frame_count / hot->experts / hot->layer_count : 0;
    const double added = plan_ns(streamed, device, rows, 1) - plan_ns(plain, device, rows, is_hot ? hot_share : 1 - hot_share);
    const double copying = ((double)weights->host_bytes - (is_hot ? (double)hot->bytes : 0)) / bytes_a_ns(device);
    return device->uploads_beside && copying > 0 ? KERF_MAX(added, copying) : added + copying;
}

/* Whether the longest steps gain. If they do not then none streams, and the host's copy would be held for nothing. */
static kerf_status try_longest(bool *gains, kerf_executor *executor, const shard_part *parts, uint32_t chunk, kerf_error *err) {
    const uint32_t most = KERF_MAX(chunk, executor->options.max_sequences);
    uint32_t least = 0, rows = 0;
    kerf_plan_bucket(&least, &rows, &executor->head->rules, most, most);
    kerf_arena scratch = {0};
    kerf_status status = KERF_OK;
    double added = 0;
    for (uint32_t i = 0; i < executor->shard_count && status == KERF_OK; i++) {
        kerf_shard *shard = &executor->shards[i];
        kerf_dispatcher lenient = shard->dispatcher;
        lenient.strict = false;
        kerf_planner planner = {&shard->graph, &shard->rules, &shard->device->target, executor->policy,
                                .picker = kerf_dispatch_picker(&lenient)};
        kerf_plan plain, streamed;
        status = kerf_plan_build(&plain, &scratch, &planner, KERF_BODY, KERF_MODE_PREFILL, least, rows, err);
        planner.graph = &parts[i].graph;
        if (status == KERF_OK) status = kerf_plan_build(&streamed, &scratch, &planner, KERF_BODY, KERF_MODE_PREFILL, least, rows, err);
        if (status == KERF_OK) added += added_ns(executor, shard, &parts[i].streamed, &plain, &streamed, (least + rows) / 2);
    }
    kerf_arena_free(&scratch);
    *gains = added < 0;
    return status;
}

static kerf_status adopt(kerf_executor *executor, kerf_shard *shard, const shard_part *part, kerf_error *err) {
    shard->borrowed = part->weights.origin + shard->graph.weight_count;
    shard->borrowed_count = part->weights.count - shard->graph.weight_count;
    shard->graph.weights = part->graph.weights, shard->graph.weight_count = part->graph.weight_count;
    shard->device->streamed = part->streamed;
    shard->streamed.graph = part->graph;
    shard->spare_bytes -= KERF_MIN(part->kept_bytes, shard->spare_bytes);
    shard->streaming_bytes += part->streamed.buffer_bytes;
    executor->shards[KERF_HOST].streaming_bytes += part->streamed.host_bytes;
    return kerf_graph_join_variant(&shard->streamed.graph, &shard->graph, &executor->arena, err);
}

kerf_status kerf_executor_plan_streaming(kerf_executor *executor, kerf_error *err) {
    const uint32_t count = executor->shard_count;
    if (executor->split || executor->row_shares.count ||
        executor->shards[KERF_HOST].device->identity.backend != KERF_BACKEND_CPU ||
        !kerf_can_stream_to(executor->head->device))
        return KERF_OK;
    uint8_t *owners = KERF_ARENA_NEW(&executor->arena, uint8_t, node_count(executor));
    shard_part *parts = KERF_ARENA_NEW(&executor->arena, shard_part, count);
    if (!owners || !parts) return kerf_fail_memory(err);
    own_nodes(owners, executor);
    for (uint32_t i = 0; i < count; i++) KERF_TRY(add_weights(&parts[i], executor, owners, i, err));
    if (!executor->hot_shard && !suits(executor, parts)) return KERF_OK;
    for (uint32_t i = 0; i < count; i++) {
        KERF_TRY(make_graph(&parts[i], executor, owners, i, err));
        if (i != KERF_HOST) KERF_TRY(measure_scratch(&parts[i], executor, &executor->shards[i], err));
    }
    const uint32_t times = chunk_widening(executor, parts);
    const uint32_t chunk = executor->chose_chunk ? times * KERF_USUAL_CHUNK : executor->options.chunk;
    bool is_used = executor->hot_shard || executor->streaming == KERF_STREAM_ALWAYS;
    if (!is_used) KERF_TRY(try_longest(&is_used, executor, parts, chunk, err));
    if (!is_used) return KERF_OK;
    for (uint32_t i = 0; i < count; i++) {
        kerf_shard *shard = &executor->shards[i];
        if (i != KERF_HOST) parts[i].kept_bytes += widening_bytes(executor, shard, &parts[i], times);
        KERF_TRY(adopt(executor, shard, &parts[i], err));
    }
    executor->streamed_owners = owners;
    executor->options.chunk = chunk;
    return KERF_OK;
}

/* A lever's bits may differ between devices. Steps stream from the least bucket on which all larger ones gain too. */
void kerf_executor_choose_streamed_rows(kerf_executor *executor) {
    executor->least_streamed_rows = 0;
    if (!executor->streamed_owners || (executor->policy.levers && executor->policy.levers[0])) return;
    const kerf_plan_set *plans = &executor->head->streamed.plans;
    for (size_t i = plans->count; i-- > 0;) {
        const kerf_plan *plan = &plans->items[i].plan;
        const uint32_t middle = (plan->min_rows + plan->max_rows) / 2;
        double added = 0;
        KERF_EACH_SHARD(shard, executor)
            added += added_ns(executor, shard, &shard->device->streamed,
                              &kerf_shard_plan_for(shard, KERF_BODY, KERF_MODE_PREFILL, middle)->plan,
                              &kerf_plan_set_find(&shard->streamed.plans, KERF_BODY, KERF_MODE_PREFILL, middle)->plan, middle);
        if (executor->streaming == KERF_STREAM_AUTO && added >= 0) break;
        executor->least_streamed_rows = plan->min_rows;
    }
}

void kerf_executor_move_experts(kerf_executor *executor, uint32_t rows) {
    kerf_device *card = executor->hot_shard->device;
    if (kerf_hot_experts_move(&executor->hot, rows, (float)(host_bytes_a_ns / bytes_a_ns(card)))) card->streamed.have_moved = true;
}
