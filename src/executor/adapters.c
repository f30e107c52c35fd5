#include "executor/adapters.h"

#include <stdlib.h>

kerf_status kerf_executor_check_adapters(const kerf_executor *executor, kerf_error *err) {
    if (executor->setup.head)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "an embedder or a reranker takes no LoRA adapter");
    if (executor->split) return kerf_fail(err, KERF_E_UNSUPPORTED, "LoRA adapters do not run on several ranks");
    if (executor->row_shares.count)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "LoRA adapters do not run in a split by rows");
    return KERF_OK;
}

kerf_status kerf_executor_plan_adapters(kerf_executor *executor, kerf_error *err) {
    kerf_arena *arena = &executor->arena;
    KERF_EACH_SHARD(shard, executor) {
        kerf_graph part, adapted;
        KERF_TRY(kerf_executor_part(&part, arena, executor, &executor->graph, shard, err));
        KERF_TRY(kerf_graph_add_lora(&adapted, arena, &part, &shard->device->target.arithmetic, err));
        KERF_TRY(kerf_graph_lower(&shard->adapted.graph, arena, &adapted, &shard->device->target.arithmetic, err));
        KERF_TRY(kerf_graph_join_variant(&shard->adapted.graph, &shard->graph, arena, err));
    }
    return KERF_OK;
}

/* A shard has its nodes in the whole graph's order. `own` has room for all the factors. */
static kerf_status set_on_shard(kerf_lora_factors *own, const kerf_executor *executor, kerf_shard *shard,
                                uint32_t number, const kerf_lora_factors *factors, kerf_error *err) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < executor->graph.section_start[KERF_SECTION_COUNT]; i++) {
        if (executor->graph.nodes[i].op != KERF_OP_LINEAR) continue;
        if (executor->owners[i] == shard - executor->shards) own[count++] = *factors;
        factors++;
    }
    for (const kerf_lora_factors *f = own; f < own + count; f++)
        if (f->a.rows) KERF_TRY(kerf_device_check_weights(shard->device, (kerf_weight[]){f->a, f->b}, 2, NULL, err));
    if (!shard->plans.count && shard->device->reserves_at_once)
        shard->adapter_bytes += shard->device->ops->adapter_bytes(shard->device, own, count);
    return shard->device->ops->set_adapter(shard->device, number, own, count, err);
}

kerf_status kerf_executor_set_adapter(kerf_executor *executor, uint32_t number, const kerf_lora_factors *factors,
                                      kerf_error *err) {
    kerf_lora_factors *own = calloc(kerf_graph_linear_count(&executor->graph) + 1, sizeof *own);
    kerf_status status = own ? KERF_OK : kerf_fail_memory(err);
    KERF_EACH_SHARD(shard, executor)
        if (status == KERF_OK) status = set_on_shard(own, executor, shard, number, factors, err);
    free(own);
    if (status != KERF_OK) kerf_executor_drop_adapter(executor, number);
    return status;
}

void kerf_executor_drop_adapter(kerf_executor *executor, uint32_t number) {
    KERF_EACH_SHARD(shard, executor) shard->device->ops->set_adapter(shard->device, number, NULL, 0, NULL);
}
