/* The link for the partial transfers of kerf_graph_share_experts. The card sends a layer's route and input, and starts
   on its hot experts while the host does the cold ones. Their results then go to their places among the card's. */
#ifndef KERF_EXECUTOR_OFFLOAD_EXCHANGE_H
#define KERF_EXECUTOR_OFFLOAD_EXCHANGE_H

#include "executor/executor.h"

/* Wraps the executor's link, which goes on doing any other transfers. */
kerf_status kerf_executor_open_exchange(kerf_executor *executor, kerf_error *err);

#endif
