/* Replacing a prepared executor's weights, and giving up its memory for a while. */
#ifndef KERF_EXECUTOR_WEIGHTS_H
#define KERF_EXECUTOR_WEIGHTS_H

#include "executor/executor.h"

/* A checkpoint's weights for each shard, in the order and the types of those that are loaded. */
typedef struct {
    kerf_arena arena;
    struct {
        const kerf_weight *weights;
        uint32_t count;
    } shards[KERF_SHARD_LIMIT];
} kerf_weight_set;

/* Fails unless the checkpoint gives the executor's graph, and all its values can be loaded and are finite. It changes
   nothing, and may be called during a step. `out` is zeroed, and its arena is freed even after a failure. */
kerf_status kerf_executor_read_weights(kerf_weight_set *out, const kerf_executor *executor,
                                       const kerf_checkpoint *checkpoint, const kerf_graph_options *options,
                                       kerf_error *err);

/* Writes a set over the model's weights; NULL is the one that the executor opened with. It makes room for them first if
   they were released. After a failure no step may run until a call succeeds. */
kerf_status kerf_executor_write_weights(kerf_executor *executor, const kerf_weight_set *set, kerf_error *err);

/* Whether that call would read files of the first checkpoint for a guest, such as a draft head, which no set has. */
bool kerf_executor_lacks_guest_weights(const kerf_executor *executor);

/* Frees the KV pages, slots and scratch, and with `weights` those too. They stay reserved in the device context. */
kerf_status kerf_executor_release(kerf_executor *executor, bool weights, kerf_error *err);

/* Takes the pages, slots and scratch again, once the weights are written. */
kerf_status kerf_executor_reclaim(kerf_executor *executor, kerf_error *err);

#endif
