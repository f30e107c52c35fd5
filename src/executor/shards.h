/* Opening an executor's devices, and giving each its part of the model. */
#ifndef KERF_EXECUTOR_SHARDS_H
#define KERF_EXECUTOR_SHARDS_H

#include "executor/executor.h"

/* The `place` of an executor in one process. */
kerf_status kerf_executor_place(kerf_executor *executor, const kerf_engine_options *options,
                                const kerf_observer *observer, kerf_error *err);

/* Gives a shard that has its device its rules, and `part` of the graph, lowered. `owners` must be filled. */
kerf_status kerf_executor_assign(kerf_executor *executor, kerf_shard *shard, const kerf_graph *part,
                                 const char *rules_path, kerf_error *err);

#endif
