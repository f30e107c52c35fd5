#include "executor/offload/streaming.h"

#include <string.h>

#include "executor/memory.h"
#include "executor/offload/costs.h"

#define ABSENT UINT32_MAX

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

/* A card's layout is not the CPU's, so the host holds streamed weights twice. Those with hot experts have their room.
 */
static uint64_t room_for_copies(const kerf_executor *executor) {
    if (executor->streaming == KERF_STREAM_ALWAYS) return UINT64_MAX;
    const kerf_shard *host = &executor->shards[KERF_HOST];
    const uint64_t room = kerf_host_room(host->memory_bytes, executor->head->device);
    uint64_t kept = host->weight_bytes + kerf_executor_least_kv_bytes(executor, host, KERF_USUAL_CHUNK);
    for (uint32_t i = 0; i < executor->hot.layer_count; i++)
        kept += executor->hot.layers[i].frame_bytes * executor->hot.experts;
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
static bool number_weights(numbering *out, kerf_executor *executor, const uint8_t *owners, bool shares_experts,
                           uint32_t shard) {
    const kerf_graph *graph = &executor->graph;
    *out = (numbering){.index = KERF_ARENA_NEW(&executor->arena, uint32_t, graph->weight_count),
                       .origin = KERF_ARENA_NEW(&executor->arena, uint32_t, graph->weight_count)};
    if (!out->index || !out->origin) return false;
    memset(out->index, 0xff, graph->weight_count * sizeof *out->index);
    const bool helps = shard == KERF_HOST && shares_experts;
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
    kerf_weight *listed; /* in that order */
    kerf_streamed_weights streamed;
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
    part->listed = KERF_ARENA_NEW(&executor->arena, kerf_weight, graph->weight_count);
    if (!items || !part->listed || !number_weights(&part->weights, executor, executor->owners, true, shard))
        return kerf_fail_memory(err);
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
    for (uint32_t i = 0; i < part->weights.count; i++) part->listed[i] = graph->weights[part->weights.origin[i]];
    return KERF_OK;
}

/* The graph's nodes index the part's weights, of which the shard's own come first. */
static kerf_status make_graph(kerf_graph *out, const shard_part *part, kerf_executor *executor,
                              const kerf_streamed_range *range, uint32_t shard, kerf_error *err) {
    kerf_arena *arena = &executor->arena;
    kerf_graph whole = executor->graph, unlowered;
    const uint8_t *owners = range->owners;
    numbering used;
    if (range->shares_experts) KERF_TRY(kerf_hot_experts_share(&whole, &owners, arena, &executor->hot, err));
    KERF_TRY(kerf_graph_part(&unlowered, arena, &whole, owners, shard, err));
    KERF_TRY(kerf_graph_lower(out, arena, &unlowered, &executor->shards[shard].device->target.arithmetic, err));
    const uint32_t count = kerf_graph_node_count(out);
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, count);
    if (!nodes || !number_weights(&used, executor, range->owners, range->shares_experts, shard))
        return kerf_fail_memory(err);
    for (uint32_t i = 0; i < count; i++) {
        nodes[i] = out->nodes[i];
        for (uint32_t j = 0; j < nodes[i].weight_count; j++)
            nodes[i].weights[j] = part->weights.index[used.origin[nodes[i].weights[j]]];
    }
    out->nodes = nodes, out->weights = part->listed, out->weight_count = part->weights.count;
    return KERF_OK;
}

static kerf_status measure_scratch(shard_part *part, const kerf_graph *graph, const kerf_executor *executor,
                                   kerf_shard *shard, kerf_error *err) {
    const kerf_planner planner = {graph, &shard->rules, &shard->device->target,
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
        while (times > 1 && parts[i].kept_bytes + widening_bytes(executor, card, &parts[i], times) > card->spare_bytes)
            times /= 2;
    }
    return times;
}

static bool are_alike(const kerf_executor *executor, const kerf_streamed_range *a, const kerf_streamed_range *b) {
    return a->shares_experts == b->shares_experts && memcmp(a->owners, b->owners, node_count(executor)) == 0;
}

static bool streams_any(const kerf_executor *executor, const kerf_streamed_range *range) {
    for (uint32_t i = 0; i < node_count(executor); i++)
        if (range->owners[i] != executor->owners[i] && kerf_op_is_matmul(executor->graph.nodes[i].op)) return true;
    return executor->hot_shard && !range->shares_experts;
}

/* Chooses for the rows up to each power of two, and joins neighbours that agree. `movable` then keeps only the moves
   that some range makes, so that the host holds no copy for nothing. */
static kerf_status choose_ranges(kerf_executor *executor, uint8_t *movable, const kerf_graph *graphs,
                                 uint32_t most_rows, kerf_error *err) {
    enum { MOST_RANGES = 14 };
    _Static_assert(1 << (MOST_RANGES - 1) >= KERF_CHUNK_LIMIT, "each power of two may end a range");
    kerf_streamed_range *ranges = KERF_ARENA_NEW(&executor->arena, kerf_streamed_range, MOST_RANGES), *next = ranges;
    if (!ranges) return kerf_fail_memory(err);
    executor->streamed_ranges = ranges;
    if (executor->streaming == KERF_STREAM_ALWAYS) {
        ranges[executor->streamed_range_count++] = (kerf_streamed_range){1, most_rows, .owners = movable};
        return KERF_OK;
    }
    for (uint32_t rows = 1; rows / 2 < most_rows; rows *= 2) {
        if (!next->owners) next->owners = KERF_ARENA_NEW(&executor->arena, uint8_t, node_count(executor));
        if (!next->owners) return kerf_fail_memory(err);
        next->least_rows = rows / 2 + 1, next->most_rows = KERF_MIN(rows, most_rows);
        KERF_TRY(kerf_choose_owners(next, executor, movable, graphs, err));
        if (next > ranges && next[-1].most_rows == rows / 2 && are_alike(executor, next - 1, next))
            next[-1].most_rows = next->most_rows;
        else
            next += streams_any(executor, next);
    }
    executor->streamed_range_count = (uint32_t)(next - ranges);
    for (uint32_t i = 0; i < node_count(executor); i++) {
        bool is_moved = false;
        for (const kerf_streamed_range *range = ranges; range < next; range++)
            is_moved |= range->owners[i] != executor->owners[i];
        if (!is_moved) movable[i] = executor->owners[i];
    }
    return KERF_OK;
}

static kerf_status adopt(kerf_executor *executor, uint32_t index, const shard_part *part, kerf_error *err) {
    kerf_shard *shard = &executor->shards[index];
    shard->borrowed = part->weights.origin + shard->graph.weight_count;
    shard->borrowed_count = part->weights.count - shard->graph.weight_count;
    shard->graph.weights = part->listed, shard->graph.weight_count = part->weights.count;
    shard->device->streamed = part->streamed;
    shard->spare_bytes -= KERF_MIN(part->kept_bytes, shard->spare_bytes);
    shard->streaming_bytes += part->streamed.buffer_bytes;
    executor->shards[KERF_HOST].streaming_bytes += part->streamed.host_bytes;
    shard->streamed = KERF_ARENA_NEW(&executor->arena, kerf_guest, executor->streamed_range_count);
    if (!shard->streamed) return kerf_fail_memory(err);
    while (shard->streamed_count < executor->streamed_range_count) {
        const kerf_streamed_range *range = &executor->streamed_ranges[shard->streamed_count];
        kerf_guest *body = &shard->streamed[shard->streamed_count++];
        body->limits.least_rows = range->least_rows;
        body->limits.rows[KERF_BODY][KERF_MODE_PREFILL] = range->most_rows;
        KERF_TRY(make_graph(&body->graph, part, executor, range, index, err));
        KERF_TRY(kerf_graph_join_variant(&body->graph, &shard->graph, &executor->arena, err));
    }
    return KERF_OK;
}

/* The chunk, and the times that ranges are chosen by, come from the graphs in which all nodes move that can. */
kerf_status kerf_executor_plan_streaming(kerf_executor *executor, kerf_error *err) {
    const uint32_t count = executor->shard_count;
    if (executor->split || executor->row_shares.count ||
        executor->shards[KERF_HOST].device->identity.backend != KERF_BACKEND_CPU ||
        !kerf_can_stream_to(executor->head->device))
        return KERF_OK;
    uint8_t *movable = KERF_ARENA_NEW(&executor->arena, uint8_t, node_count(executor));
    shard_part *parts = KERF_ARENA_NEW(&executor->arena, shard_part, count);
    kerf_graph *graphs = KERF_ARENA_NEW(&executor->arena, kerf_graph, count);
    if (!movable || !parts || !graphs) return kerf_fail_memory(err);
    own_nodes(movable, executor);
    for (uint32_t i = 1; i < count; i++) KERF_TRY(add_weights(&parts[i], executor, movable, i, err));
    if (!executor->hot_shard && !suits(executor, parts)) return KERF_OK;
    for (uint32_t i = 1; i < count; i++) {
        kerf_device *card = executor->shards[i].device;
        if (parts[i].streamed.host_bytes >= KERF_LEAST_STREAMED_BYTES) card->ops->time_uploads(card);
        KERF_TRY(make_graph(&graphs[i], &parts[i], executor, &(kerf_streamed_range){.owners = movable}, i, err));
        KERF_TRY(measure_scratch(&parts[i], &graphs[i], executor, &executor->shards[i], err));
    }
    const uint32_t times = chunk_widening(executor, parts);
    const uint32_t chunk = executor->chose_chunk ? times * KERF_USUAL_CHUNK : executor->options.chunk;
    KERF_TRY(choose_ranges(executor, movable, graphs, KERF_MAX(chunk, executor->options.max_sequences), err));
    if (!kerf_executor_has_copies(executor)) return KERF_OK;
    executor->options.chunk = chunk;
    for (uint32_t i = 0; i < count; i++) {
        parts[i].kept_bytes = i == KERF_HOST ? 0 : widening_bytes(executor, &executor->shards[i], &parts[i], times);
        KERF_TRY(add_weights(&parts[i], executor, movable, i, err));
        KERF_TRY(adopt(executor, i, &parts[i], err));
    }
    return KERF_OK;
}
