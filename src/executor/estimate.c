#include "executor/estimate.h"

/* These stand in for the chunk and batch options, which must not move a layer to another device. */
enum { USUAL_CHUNK = 512, LOGIT_ROWS = 32, USUAL_SLOTS = 8 };

static uint32_t layer_of(const kerf_graph *graph, const kerf_node *node) {
    return KERF_MIN((uint32_t)KERF_MAX(node->layer, 0), graph->layers - 1);
}

/* As if all values of the prologue and of a layer were live at once, beside all of the epilogue. */
static uint64_t scratch_bound(const kerf_graph *graph) {
    uint64_t prologue = 0, layer = 0, widest = 0, epilogue = 0;
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_node *node = &graph->nodes[i];
        if (i > 0 && node->layer != node[-1].layer) layer = node[-1].width;
        *(node->layer < 0 ? &prologue : i < graph->section_start[KERF_EPILOGUE] ? &layer : &epilogue) += node->width;
        widest = KERF_MAX(widest, layer);
    }
    return ((prologue + widest) * USUAL_CHUNK + epilogue * LOGIT_ROWS) * sizeof(float);
}

static uint64_t cache_bytes(const kerf_graph *graph, const kerf_device *device, size_t index,
                            const kerf_placement_options *options) {
    kerf_graph alone = *graph;
    alone.caches += index, alone.cache_count = 1;
    const uint32_t group = alone.caches->group, window = graph->windows[group];
    const uint32_t context = KERF_MIN(options->context ? options->context : KERF_USUAL_CONTEXT, graph->max_context);
    const uint64_t held = window ? KERF_MIN(context, (uint64_t)window + USUAL_CHUNK + device->page_positions) : context;
    return kerf_div_up(held, device->page_positions) * kerf_device_page_bytes(device, &alone, group, options->kv_type);
}

static uint64_t state_bytes(const kerf_graph *graph, const kerf_device *device, size_t index) {
    kerf_graph alone = *graph;
    alone.states += index, alone.state_count = 1;
    return USUAL_SLOTS * kerf_device_slot_bytes(device, &alone);
}

static uint64_t sequence_bytes(const kerf_graph *graph, const kerf_device *device, const kerf_node *node,
                               const kerf_placement_options *options) {
    if (node->op == KERF_OP_KEY_WRITE) return cache_bytes(graph, device, node->params.cache, options);
    return kerf_op_has_state(node->op) ? state_bytes(graph, device, node->params.state) : 0;
}

/* A budget larger than one sequence needs is parted among the layers in proportion. */
static void add_sequences(kerf_memory_estimate *estimate, const kerf_graph *graph, const kerf_device *device,
                          const kerf_placement_options *options) {
    const kerf_node *end = graph->nodes + graph->section_start[KERF_EPILOGUE];
    uint64_t total = 0;
    for (const kerf_node *node = graph->nodes; node < end; node++)
        total += sequence_bytes(graph, device, node, options);
    for (const kerf_node *node = graph->nodes; node < end && total > 0; node++) {
        const __uint128_t bytes = sequence_bytes(graph, device, node, options);
        const __uint128_t scaled = (bytes * KERF_MAX(total, options->kv_bytes) + total - 1) / total;
        estimate->own[layer_of(graph, node)] += (uint64_t)KERF_MIN(scaled, UINT64_MAX / KERF_NODE_LIMIT / 2);
    }
}

kerf_status kerf_estimate_memory(kerf_memory_estimate *out, kerf_arena *arena, const kerf_graph *graph,
                                 const kerf_device *device, uint64_t memory_bytes,
                                 const kerf_placement_options *options, kerf_error *err) {
    out->room = memory_bytes - KERF_MIN(KERF_RESERVED_BYTES + scratch_bound(graph), memory_bytes);
    out->own = KERF_ARENA_NEW(arena, uint64_t, graph->layers);
    out->experts = KERF_ARENA_NEW(arena, uint64_t, graph->layers);
    bool *counted = KERF_ARENA_NEW(arena, bool, graph->weight_count);
    if (!out->own || !out->experts || !counted) return kerf_fail_memory(err);
    /* Backwards, so that a tied table counts with the epilogue. */
    for (uint32_t i = graph->section_start[KERF_SECTION_COUNT]; i-- > 0;)
        for (uint32_t j = 0; j < graph->nodes[i].weight_count; j++) {
            const kerf_node *node = &graph->nodes[i];
            const kerf_weight *weight = &graph->weights[node->weights[j]];
            if (counted[node->weights[j]]) continue;
            counted[node->weights[j]] = true;
            (weight->experts ? out->experts : out->own)[layer_of(graph, node)] +=
                kerf_device_weight_bytes(device, weight);
        }
    add_sequences(out, graph, device, options);
    return KERF_OK;
}
