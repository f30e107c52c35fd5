/* Putting a draft head's graphs on the device that holds the model's epilogue. */
#include <string.h>

#include "circuit/draft_head.h"

static void *concatenate(kerf_arena *arena, const void *first, size_t first_count, const void *second,
                         size_t second_count, size_t size) {
    char *out = kerf_arena_alloc(arena, first_count + second_count, size);
    if (out && first_count) memcpy(out, first, first_count * size);
    if (out && second_count) memcpy(out + first_count * size, second, second_count * size);
    return out;
}

/* A weight's name includes which rows of its tensor it is. */
static bool same_weight(const kerf_weight *a, const kerf_weight *b) {
    return a->tensor == b->tensor && a->use == b->use && a->type == b->type && a->rows == b->rows &&
           a->first_row == b->first_row && a->addend == b->addend && strcmp(a->name, b->name) == 0;
}

static uint32_t share_weight(kerf_weight *weights, uint32_t *count, const kerf_weight *weight) {
    uint32_t at = 0;
    while (at < *count && !same_weight(&weights[at], weight)) at++;
    if (at == *count) weights[(*count)++] = *weight;
    return at;
}

static kerf_status regroup(kerf_cache *cache, const kerf_graph *guest, const kerf_graph *host, kerf_error *err) {
    const uint32_t window = guest->windows[cache->group];
    for (cache->group = 0; cache->group < host->group_count; cache->group++)
        if (host->windows[cache->group] == window) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "no layer of the model has the window %u", window);
}

kerf_status kerf_graph_join(kerf_graph *guest, kerf_graph *host, kerf_arena *arena, kerf_error *err) {
    const uint32_t first = kerf_graph_node_count(host), count = kerf_graph_node_count(guest);
    kerf_node *nodes = concatenate(arena, host->nodes, first, guest->nodes, count, sizeof *nodes);
    kerf_weight *weights =
        concatenate(arena, host->weights, host->weight_count, guest->weights, guest->weight_count, sizeof *weights);
    kerf_cache *caches =
        concatenate(arena, host->caches, host->cache_count, guest->caches, guest->cache_count, sizeof *caches);
    kerf_rope *ropes =
        concatenate(arena, host->ropes, host->rope_count, guest->ropes, guest->rope_count, sizeof *ropes);
    if (!nodes || !weights || !caches || !ropes) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < guest->cache_count; i++)
        KERF_TRY(regroup(&caches[host->cache_count + i], guest, host, err));
    for (kerf_node *node = nodes + first; node < nodes + first + count; node++) {
        for (uint32_t j = 0; j < node->input_count; j++) node->inputs[j] += first;
        for (uint32_t j = 0; j < node->weight_count; j++)
            node->weights[j] = share_weight(weights, &host->weight_count, &guest->weights[node->weights[j]]);
        if (kerf_node_has_cache(node)) node->params.cache += host->cache_count;
        if (node->op == KERF_OP_ROPE_ANGLES) node->params.rope += host->rope_count;
    }
    host->nodes = nodes, host->weights = weights, host->caches = caches, host->ropes = ropes;
    host->guest_nodes += count;
    host->cache_count += guest->cache_count;
    host->rope_count += guest->rope_count;

    const kerf_graph alone = *guest;
    *guest = *host;
    guest->guest_nodes = 0;
    guest->digest = alone.digest;
    for (int s = 0; s <= KERF_SECTION_COUNT; s++) guest->section_start[s] = first + alone.section_start[s];
    return KERF_OK;
}
