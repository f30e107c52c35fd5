/* Where an executor's picks come from. */
#ifndef KERF_EXECUTOR_PICKS_H
#define KERF_EXECUTOR_PICKS_H

#include "executor/executor.h"

/* Gives each shard its picker, its tuned thread count and its measured peaks. */
kerf_status kerf_executor_load_picks(kerf_executor *executor, const kerf_engine_options *options,
                                     const kerf_observer *observer, kerf_error *err);

/* Gives the device the profile's thread count for the shard's graph, if it has one and the options gave none. */
kerf_status kerf_executor_take_threads(bool *taken, const kerf_executor *executor, kerf_shard *shard,
                                       const kerf_profile *profile, kerf_error *err);

#endif
