#include "executor/routes.h"

bool kerf_routes_init(kerf_routes *out, kerf_arena *arena, const kerf_executor *executor) {
    const kerf_graph *graph = &executor->graph;
    kerf_routes routes = {0};
    *out = routes;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++) {
        if (!kerf_op_is(node->op, KERF_CLASS_ROUTE)) continue;
        if (executor->split || (routes.layers++ > 0 && node->params.top_k != routes.top_k)) return true;
        routes.top_k = node->params.top_k;
    }
    *out = routes;
    if (!routes.layers || !arena) return true;
    const size_t rows = executor->head->workspace.max_rows;
    out->experts = KERF_ARENA_NEW(arena, uint16_t, rows *routes.layers *routes.top_k);
    out->rows = kerf_arena_alloc(arena, rows, kerf_wire_stride(2 * routes.top_k));
    return out->experts && out->rows;
}

kerf_status kerf_routes_fetch(kerf_routes *routes, kerf_executor *executor, uint32_t rows, kerf_error *err) {
    const size_t top_k = routes->top_k, stride = kerf_wire_stride(2 * routes->top_k) / sizeof(float);
    const uint8_t *owners = executor->streamed ? executor->streamed->owners : executor->owners;
    uint32_t passed[KERF_SHARD_LIMIT] = {0}; /* nodes of each shard's body, which has its routes in the model's order */
    for (uint32_t i = 0, layer = 0; layer < routes->layers; i++) {
        if (!kerf_op_is(executor->graph.nodes[i].op, KERF_CLASS_ROUTE)) continue;
        const kerf_shard *shard = &executor->shards[owners[i]];
        const kerf_graph *graph = shard->last_body->plan.graph;
        uint32_t node = 0;
        do node = graph->section_start[KERF_BODY] + passed[owners[i]]++;
        while (!kerf_op_is(graph->nodes[node].op, KERF_CLASS_ROUTE));
        KERF_TRY(shard->device->ops->fetch(shard->device, shard->last_body->program, node, rows, routes->rows, err));
        for (size_t row = 0; row < rows; row++)
            for (size_t rank = 0; rank < top_k; rank++) {
                /* A row that nobody asked for may have been left out, and hold anything. */
                const float expert = routes->rows[row * stride + rank];
                routes->experts[(row * routes->layers + layer) * top_k + rank] =
                    expert >= 0 && expert < KERF_EXPERT_LIMIT ? (uint16_t)expert : 0;
            }
        layer++;
    }
    return KERF_OK;
}
