/* The graphs of the steps that have rows of images. */
#include "circuit/tower.h"
#include "executor/executor.h"

static kerf_status add_body(kerf_guest *body, kerf_executor *executor, kerf_shard *shard, const kerf_graph *graph,
                            kerf_error *err) {
    body->limits.rows[KERF_BODY][KERF_MODE_PREFILL] =
        kerf_executor_most_rows(executor, KERF_MODE_PREFILL) + executor->image_rows;
    KERF_TRY(kerf_graph_lower(&body->graph, &executor->arena, graph, &shard->device->target.arithmetic, err));
    return kerf_graph_join_variant(&body->graph, &shard->graph, &executor->arena, err);
}

kerf_status kerf_executor_plan_images(kerf_executor *executor, const kerf_tower *tower, uint32_t most_tokens,
                                      kerf_error *err) {
    kerf_arena *arena = &executor->arena;
    executor->image_rows = tower->is_bidirectional ? most_tokens : 0;
    executor->options.chunk = KERF_MIN(executor->options.chunk, KERF_CHUNK_LIMIT - executor->image_rows);
    KERF_EACH_SHARD(shard, executor) {
        kerf_graph part, plain, adapted;
        KERF_TRY(kerf_executor_part(&part, arena, executor, &executor->graph, shard, err));
        KERF_TRY(kerf_graph_add_images(&plain, arena, &part, &executor->graph, tower, err));
        KERF_TRY(add_body(&shard->with_images[0], executor, shard, &plain, err));
        if (!shard->adapted.graph.nodes) continue;
        KERF_TRY(kerf_graph_add_lora(&adapted, arena, &plain, &shard->device->target.arithmetic, err));
        KERF_TRY(add_body(&shard->with_images[1], executor, shard, &adapted, err));
    }
    return KERF_OK;
}
