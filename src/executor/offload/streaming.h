/* Weight streaming. Under the universal arithmetic a node has the same bits on every device, so a long prefill step
   runs the host's matmuls on a card, and copies their weights there as it goes. Caches and states stay where they are,
   and so do the nodes that touch them. */
#ifndef KERF_EXECUTOR_OFFLOAD_STREAMING_H
#define KERF_EXECUTOR_OFFLOAD_STREAMING_H

#include "executor/executor.h"

/* Once the shards have their graphs and pickers, and before any guest joins those. If the memory allows streaming and some step gains,
   it gives each shard its `streamed` graph and each card the host's weights, and may widen the chunk. */
kerf_status kerf_executor_plan_streaming(kerf_executor *executor, kerf_error *err);

/* Once the shards have their plans, sets `least_streamed_rows` from those plans' picks. */
void kerf_executor_choose_streamed_rows(kerf_executor *executor);

/* After a body that shared its experts with the host. The card copies those that have become hot before its next body. */
void kerf_executor_move_experts(kerf_executor *executor, uint32_t rows);

#endif
