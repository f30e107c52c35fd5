/* Where each of the host's nodes is faster in a prefill step: on the host, or on a card that is sent its weights. */
#ifndef KERF_EXECUTOR_OFFLOAD_COSTS_H
#define KERF_EXECUTOR_OFFLOAD_COSTS_H

#include "executor/executor.h"

/* Fills the range's `owners` and `shares_experts` for its rows, by the shards' picks and the time of copies and
   transfers. A node may stay, or go where `movable` says. `graphs` has each shard's graph if all of them go. */
kerf_status kerf_choose_owners(kerf_streamed_range *range, kerf_executor *executor, const uint8_t *movable,
                               const kerf_graph *graphs, kerf_error *err);

/* The time of copying an expert to the card, over that of a cold choice. */
float kerf_expert_move_cost(const kerf_device *card);

/* The card's `cold_share`, with which it reads its cold choices in the time that the host takes for the others. */
uint32_t kerf_cold_share(const kerf_device *card, const kerf_hot_experts *hot);

#endif
