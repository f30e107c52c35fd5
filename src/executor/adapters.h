/* LoRA adapters on an executor. Each shard gets a second set of plans, with lora nodes, for the steps in which a span
   has an adapter. Other steps run as they would with no adapters. */
#ifndef KERF_EXECUTOR_ADAPTERS_H
#define KERF_EXECUTOR_ADAPTERS_H

#include "executor/executor.h"

/* Fails with KERF_E_UNSUPPORTED unless all the shards can run adapters. */
kerf_status kerf_executor_check_adapters(const kerf_executor *executor, kerf_error *err);

/* After that check, and before any guest is added. */
kerf_status kerf_executor_plan_adapters(kerf_executor *executor, kerf_error *err);

static inline bool kerf_executor_takes_adapters(const kerf_executor *executor) {
    return executor->head->adapted.graph.nodes != NULL;
}

/* Gives `number`, which no span has, the factors of kerf_lora_bind. Both calls may be made during a step. */
kerf_status kerf_executor_set_adapter(kerf_executor *executor, uint32_t number, const kerf_lora_factors *factors,
                                      kerf_error *err);
void kerf_executor_drop_adapter(kerf_executor *executor, uint32_t number);

#endif
