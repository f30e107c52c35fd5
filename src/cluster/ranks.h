/* An engine's side of a cluster. Rank 0's engine has a shard for every rank, so that it fits and names the whole model
   as one process would, but loads and runs only the first. Each other rank has an engine of just its own shard, with no
   scheduler, which runs the steps that rank 0 sends. */
#ifndef KERF_CLUSTER_RANKS_H
#define KERF_CLUSTER_RANKS_H

#include "cluster/cluster.h"
#include "cluster/deal.h"
#include "engine/engine.h"

struct kerf_ranks {
    kerf_cluster *cluster; /* NULL if the engine only plans */
    uint32_t rank;
    char device[64]; /* this rank's */
    kerf_deal deal;
    kerf_card cards[KERF_RANK_LIMIT]; /* only rank 0 has them */
    kerf_workspace workspace;         /* only the others have it, from rank 0 */
    uint8_t *owners;                  /* the rank of each node, if the split is by layers */
    const kerf_shard_spec *seams;     /* if it is by rows */
};

typedef struct {
    uint32_t order, flags, chunk, max_sequences;
    bool reads_timings;
} kerf_order_open;

typedef struct {
    uint32_t order;
    bool reference_only, verifies;
    kerf_deal deal;
    kerf_workspace workspace;
} kerf_order_plan;

/* The answer to an order to open is followed by the rank's facts, and their NUL. */
typedef struct {
    uint32_t order;
    kerf_error error;
    kerf_card card;
} kerf_answer;

/* Chooses this rank's device and threads, and puts them in `options`, which then name no cluster. Opens `*probe`, an
   engine that only plans the whole model there, and describes both. The caller frees the probe, even on failure. */
kerf_status kerf_ranks_survey(kerf_engine **probe, kerf_card *card, kerf_buffer *facts, kerf_ranks *ranks,
                              const kerf_model *model, kerf_engine_options *options, bool reads_timings,
                              kerf_error *err);

/* On rank 0: checks the others against this one, and deals the model. `*out` is NULL if the options name no ranks. */
kerf_status kerf_ranks_open(kerf_ranks **out, const kerf_model *model, kerf_engine_options *options, bool reads_timings,
                            kerf_error *err);

/* On rank 0, the others close their engines too. It accepts NULL. */
void kerf_ranks_close(kerf_ranks *ranks);

/* These stand in for the engine's own functions of like name. The fit also orders the other ranks to plan and load. */
kerf_status kerf_ranks_place(kerf_engine *engine, const kerf_engine_options *options, const kerf_observer *observer,
                             kerf_error *err);
kerf_status kerf_ranks_fit(kerf_engine *engine, kerf_error *err);
kerf_status kerf_ranks_run(kerf_engine *engine, kerf_section section, kerf_mode mode, kerf_step step, kerf_error *err);

/* The graph of one of the engine's shards, not yet lowered. */
kerf_status kerf_ranks_cut(kerf_graph *out, kerf_engine *engine, uint32_t shard, kerf_error *err);

/* On rank 0: waits until the others can run steps. */
kerf_status kerf_ranks_await(const kerf_ranks *ranks, kerf_error *err);

kerf_status kerf_ranks_link_open(kerf_link **out, kerf_engine *engine, kerf_error *err);

/* On another rank: does its part of the step in an order. */
kerf_status kerf_ranks_obey_step(kerf_engine *engine, const void *order, size_t size, kerf_error *err);

/* On another rank. If it sets `*out`, as it may on failure, the caller frees that engine, which owns `ranks`. */
kerf_status kerf_engine_open_rank(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                  bool reads_timings, kerf_ranks *ranks, kerf_error *err);

/* By the plan's picks. Transfers count for nothing. */
double kerf_plan_ns(const kerf_plan *plan);

#endif
