/* Weight streaming. Under the universal arithmetic a node has the same bits on every device, so a long prefill step
   runs the host's matmuls on a card, and copies their weights there as it goes. Caches and states stay where they are,
   and so do the nodes that touch them. */
#ifndef KERF_EXECUTOR_OFFLOAD_STREAMING_H
#define KERF_EXECUTOR_OFFLOAD_STREAMING_H

#include "executor/executor.h"

/* Once the shards have their graphs and pickers, and before any guest joins those. If the memory allows streaming, it
   sets `streamed_ranges`, gives each shard its `streamed` graphs and each card the host's weights, and may widen the
   chunk. */
kerf_status kerf_executor_plan_streaming(kerf_executor *executor, kerf_error *err);

#endif
