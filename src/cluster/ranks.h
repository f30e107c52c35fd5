/* An executor whose shards are in several processes. The leader, rank 0, has a shard for every rank, so that it fits
   and names the whole model as one process would, but it loads and runs only the first. Each follower has an executor
   of just its own shard, and runs the steps that the leader sends. */
#ifndef KERF_CLUSTER_RANKS_H
#define KERF_CLUSTER_RANKS_H

#include "cluster/cluster.h"
#include "cluster/split.h"
#include "executor/executor.h"
#include "model/model.h"

typedef struct {
    kerf_executor executor;
    kerf_cluster *cluster; /* NULL if it only plans */
    uint32_t rank;
    char device[64]; /* this rank's */
    kerf_split split;
    kerf_rank_info infos[KERF_RANK_LIMIT]; /* only the leader has them */
    kerf_workspace workspace;              /* only followers have it, from the leader */
    const kerf_shard_spec *specs;          /* of each all_gather, if it is by rows */
} kerf_ranks;

typedef struct {
    uint32_t command, flags, chunk, max_sequences;
    bool reads_timings;
    bool is_universal; /* the arithmetic of a rank that was given none */
} kerf_command_open;

typedef struct {
    uint32_t command, modes;
    bool reference_only;
    kerf_split split;
    kerf_workspace workspace;
} kerf_command_plan;

/* The answer to KERF_COMMAND_OPEN is followed by the rank's configuration, as kerf_config_list gives it, and a NUL. */
typedef struct {
    uint32_t command;
    kerf_error error;
    kerf_rank_info info;
} kerf_answer;

/* On the leader, like kerf_executor_open, for options that name a cluster or a count of ranks. It checks the followers
   against this rank, and splits the model. `options` are left as kerf_ranks_probe leaves them. */
kerf_status kerf_ranks_open(kerf_executor **out, const kerf_model *model, kerf_engine_options *options,
                            kerf_executor_setup setup, kerf_error *err);

/* Chooses this rank's device and threads, and puts them in `options`, which then name no cluster. Opens `*probe`, an
   executor that only plans the whole model there, and describes both. The caller frees the probe, even on failure. */
kerf_status kerf_ranks_probe(kerf_executor **probe, kerf_rank_info *info, kerf_buffer *config, kerf_ranks *ranks,
                             const kerf_model *model, kerf_engine_options *options, kerf_error *err);

/* The ranks' kerf_executor_ops. Only the leader calls `run`. */
kerf_status kerf_ranks_place(kerf_executor *executor, const kerf_engine_options *options, const kerf_observer *observer,
                             kerf_error *err);
kerf_status kerf_ranks_connect(kerf_executor *executor, kerf_error *err);
kerf_status kerf_ranks_run(kerf_executor *executor, kerf_section section, kerf_mode mode, kerf_step step,
                           kerf_error *err);

/* Appends a rank's configuration, as lines of a name, a tab and a value: all that ranks must have in common to give one
   process's bits. Options come first, then files, the graph and the digest, so the first line to differ is the cause.
 */
kerf_status kerf_config_list(kerf_buffer *out, const kerf_engine_options *options, const kerf_checkpoint *checkpoint,
                             const char *model_digest, const kerf_graph *graph, kerf_error *err);

/* Fails with the first difference between rank 0's configuration, `own`, and another's. */
kerf_status kerf_config_compare(const char *own, const char *other, kerf_error *err);

/* On a follower: does its part of the step in a message. */
kerf_status kerf_ranks_follow_step(kerf_ranks *ranks, kerf_message message, kerf_error *err);

#endif
