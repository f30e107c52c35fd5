/* Fitting weights, scratch, slots and KV pages into the devices' memory, before any of them is allocated. */
#ifndef KERF_EXECUTOR_MEMORY_H
#define KERF_EXECUTOR_MEMORY_H

#include "executor/executor.h"

/* Sets the context and the shards' workspaces, and reserves their memory in the device context. Unless the executor
   only plans, it then fails as kerf_executor_check_fit does, or with KERF_E_BUSY if other engines leave no room. */
kerf_status kerf_executor_fit(kerf_executor *executor, kerf_error *err);

/* Says what does not fit, if anything. */
kerf_status kerf_executor_check_fit(const kerf_executor *executor, kerf_error *err);

/* Whether other engines of its device context hold memory on any of its devices. */
bool kerf_executor_has_neighbours(const kerf_executor *executor);

/* Logs one line if the default context is shorter than on cards that nothing else uses. */
void kerf_executor_report_context(const kerf_executor *executor, const kerf_observer *observer);

/* Says that a card with `free_bytes` lacks `needed_bytes`, and names the fixes. */
kerf_status kerf_fail_crowded(kerf_error *err, const char *card, uint64_t free_bytes, uint64_t needed_bytes);

/* Makes the record of who holds the pages and slots that were fitted. False if memory ran out; free it either way. */
bool kerf_executor_make_kv(kerf_kv *out, const kerf_executor *executor);

/* A shard's pages for the context that placement leaves room for. Those of sliding windows grow with the chunk. */
uint64_t kerf_executor_least_kv_bytes(const kerf_executor *executor, const kerf_shard *shard, uint32_t chunk);

/* The bytes of one page of a cache group, on all shards together. */
uint64_t kerf_executor_page_bytes(const kerf_executor *executor, uint32_t group);

/* The bytes of weights that a step reads: every matrix but the experts that no row is likely to choose, and a row of
   each table for each of its rows. */
uint64_t kerf_executor_touched_bytes(const kerf_executor *executor, uint32_t rows);

#endif
