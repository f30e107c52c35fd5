#include "executor/offload/hot_experts.h"

#include <math.h>

#include "circuit/shard_experts.h"
#include "executor/device_list.h"

enum {
    PERIOD_ROWS = 8,         /* from one chance to move to the next */
    HALF_LIFE_ROWS = 512,    /* of a count */
    MOVED_BYTES = 256 << 20, /* at one chance, which keeps the pause short */
};

bool kerf_hot_experts_list(kerf_hot_experts *out, kerf_arena *arena, const kerf_graph *graph, const kerf_device *card,
                           uint32_t first_layer, uint32_t end_layer) {
    *out = (kerf_hot_experts){.layers = KERF_ARENA_NEW(arena, kerf_hot_layer, graph->layers + 1)};
    if (!out->layers) return false;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++) {
        if ((uint32_t)node->layer - first_layer >= end_layer - first_layer) continue;
        kerf_hot_layer *layer = &out->layers[out->layer_count];
        if (node->op == KERF_OP_EXPERT_LINEAR)
            layer->frame_bytes += kerf_frame_part_bytes(card, &graph->weights[node->weights[0]]);
        if (node->op == KERF_OP_EXPERT_SUM)
            layer->layer = (uint32_t)node->layer, out->experts = node->params.experts, out->layer_count++;
    }
    return true;
}

/* Each size of expert gets its share of the frames. What is left of a whole layer goes to the first of that size. */
static uint32_t first_hot_count(const kerf_hot_experts *hot, const kerf_hot_layer *layer, uint32_t count) {
    uint32_t before = 0, alike = 1;
    for (const kerf_hot_layer *other = hot->layers; other < hot->layers + hot->layer_count; other++)
        if (other != layer && other->frame_bytes == layer->frame_bytes) alike++, before += other < layer;
    const uint32_t share = (uint32_t)((uint64_t)count * alike / hot->layer_count), whole = share / hot->experts;
    if ((before + 1) * whole / alike > before * whole / alike) return hot->experts;
    return before == 0 ? share % hot->experts : 0;
}

bool kerf_hot_experts_start(kerf_hot_experts *hot, kerf_arena *arena, uint32_t count) {
    hot->count = count = KERF_MIN(count, hot->layer_count * hot->experts);
    hot->frame_bytes = KERF_ARENA_NEW(arena, size_t, count);
    for (kerf_hot_layer *layer = hot->layers; layer < hot->layers + hot->layer_count; layer++) {
        layer->frames = KERF_ARENA_NEW(arena, uint32_t, hot->experts);
        layer->counts = KERF_ARENA_NEW(arena, float, hot->experts);
        layer->estimates = KERF_ARENA_NEW(arena, float, hot->experts);
        if (!hot->frame_bytes || !layer->frames || !layer->counts || !layer->estimates) return false;
        layer->hot_count = first_hot_count(hot, layer, count);
        for (uint32_t e = 0; e < hot->experts; e++) {
            layer->frames[e] = e < layer->hot_count ? hot->frame_count : KERF_NO_FRAME;
            if (e < layer->hot_count) hot->frame_bytes[hot->frame_count++] = layer->frame_bytes;
        }
        hot->bytes += layer->hot_count * layer->frame_bytes;
    }
    return true;
}

kerf_status kerf_hot_experts_share(kerf_graph *graph, const uint8_t **owners, kerf_arena *arena,
                                   const kerf_hot_experts *hot, kerf_error *err) {
    const uint32_t end_layer = hot->layers[hot->layer_count - 1].layer + 1;
    return kerf_graph_share_experts(graph, owners, arena, hot->layers->layer, end_layer, KERF_HOST, err);
}

kerf_hot_layer *kerf_hot_layer_of(const kerf_hot_experts *hot, int layer) {
    for (uint32_t i = 0; i < hot->layer_count; i++)
        if (hot->layers[i].layer == (uint32_t)layer) return &hot->layers[i];
    return NULL;
}

bool kerf_hot_experts_count(kerf_hot_experts *hot, kerf_hot_layer *layer, uint32_t expert) {
    const bool is_cold = layer->frames[expert] == KERF_NO_FRAME;
    layer->counts[expert]++;
    hot->choices++, hot->cold_choices += is_cold;
    return is_cold;
}

void kerf_hot_experts_skip(kerf_hot_experts *hot, kerf_hot_layer *layer, uint32_t choices) {
    layer->unread += (float)choices / (float)hot->experts;
    hot->choices += choices;
}

/* By chance alone, counts have at most their mean as their variance. They are drawn towards the mean, and all the way
   unless they vary twice as much, so that even routing moves nothing. Returns whether they do. */
static bool estimate(kerf_hot_layer *layer, uint32_t experts, float fading) {
    float mean = 0, variance = 0;
    for (uint32_t e = 0; e < experts; e++) mean += layer->counts[e] / (float)experts;
    for (uint32_t e = 0; e < experts; e++)
        variance += (layer->counts[e] - mean) * (layer->counts[e] - mean) / (float)experts;
    const float trust = variance > 2 * mean ? 1 - 2 * mean / variance : 0;
    for (uint32_t e = 0; e < experts; e++) {
        layer->estimates[e] = layer->unread + mean + trust * (layer->counts[e] - mean);
        layer->counts[e] = layer->counts[e] < 0x1p-10F ? 0 : layer->counts[e] * fading;
    }
    layer->unread = layer->unread < 0x1p-10F ? 0 : layer->unread * fading;
    return trust > 0;
}

typedef struct {
    kerf_hot_layer *layer;
    uint32_t expert;
    float estimate;
} candidate;

/* Gives the frame of the least used hot expert of this size to the most used cold one, if that gains more than the
   move costs and than the counts' noise. */
static bool move_one(kerf_hot_experts *hot, size_t frame_bytes, float move_cost) {
    candidate in = {.estimate = 0}, out = {.estimate = INFINITY};
    for (kerf_hot_layer *layer = hot->layers; layer < hot->layers + hot->layer_count; layer++)
        for (uint32_t e = 0; layer->frame_bytes == frame_bytes && e < hot->experts; e++) {
            const float value = layer->estimates[e];
            if (value > in.estimate && layer->frames[e] == KERF_NO_FRAME) in = (candidate){layer, e, value};
            if (value < out.estimate && layer->frames[e] != KERF_NO_FRAME) out = (candidate){layer, e, value};
        }
    if (!in.layer || !out.layer || in.estimate - out.estimate <= move_cost + sqrtf(in.estimate + out.estimate))
        return false;
    in.layer->frames[in.expert] = out.layer->frames[out.expert], in.layer->hot_count++;
    out.layer->frames[out.expert] = KERF_NO_FRAME, out.layer->hot_count--;
    return true;
}

static bool is_first_of_its_size(const kerf_hot_experts *hot, const kerf_hot_layer *layer) {
    const kerf_hot_layer *first = hot->layers;
    while (first->frame_bytes != layer->frame_bytes) first++;
    return first == layer;
}

uint32_t kerf_hot_experts_move(kerf_hot_experts *hot, uint32_t rows, float move_cost) {
    hot->rows += rows;
    if (hot->rows < PERIOD_ROWS) return 0;
    const kerf_hot_layer *end = hot->layers + hot->layer_count;
    const float fading = exp2f(-(float)hot->rows / HALF_LIFE_ROWS);
    hot->unsettled_rows -= KERF_MIN(hot->rows, hot->unsettled_rows), hot->rows = 0;
    bool is_uneven = false;
    for (kerf_hot_layer *layer = hot->layers; layer < end; layer++) is_uneven |= estimate(layer, hot->experts, fading);
    uint32_t moves = 0;
    for (size_t bytes = 0, before = SIZE_MAX; is_uneven && bytes != before && bytes < MOVED_BYTES;) {
        before = bytes;
        for (const kerf_hot_layer *layer = hot->layers; layer < end; layer++)
            if (is_first_of_its_size(hot, layer) && move_one(hot, layer->frame_bytes, move_cost))
                bytes += layer->frame_bytes, moves++;
    }
    if (moves) hot->unsettled_rows = HALF_LIFE_ROWS;
    return moves;
}
