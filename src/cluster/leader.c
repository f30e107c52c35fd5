/* The leader's side of opening, planning and closing an executor. */
#include <string.h>
#include <strings.h>

#include "cluster/ranks.h"
#include "executor/memory.h"

enum { CONTEXT_BYTES = 600 << 20 }; /* the most that the driver takes of a GPU for each process */

/* Answers to earlier commands, which were left unread when one failed, are passed over. */
static kerf_status take_answer(const kerf_answer **out, kerf_transport *t, uint32_t rank, kerf_command command,
                               kerf_error *err) {
    do {
        kerf_message message;
        KERF_TRY(t->ops->receive(t, &message, rank, KERF_CHANNEL_COMMANDS, KERF_WAIT_UNBOUNDED, err));
        *out = message.data;
    } while ((*out)->command != command);
    const kerf_error *error = &(*out)->error;
    if (error->status == KERF_OK) return KERF_OK;
    return kerf_fail(err, error->status, "rank %u on %s: %s", rank, t->hosts[rank], error->message);
}

static kerf_status collect_infos(kerf_ranks *ranks, const char *config, kerf_error *err) {
    kerf_transport *t = ranks->cluster->transport;
    for (uint32_t rank = 1; rank < t->size; rank++) {
        const kerf_answer *answer;
        KERF_TRY(take_answer(&answer, t, rank, KERF_COMMAND_OPEN, err));
        ranks->infos[rank] = answer->info;
        const kerf_status status = kerf_config_compare(config, (const char *)(answer + 1), err);
        if (status != KERF_OK) kerf_error_prefix(err, "rank %u on %s differs from rank 0", rank, t->hosts[rank]);
        KERF_TRY(status);
    }
    return KERF_OK;
}

static bool share_memory(const kerf_ranks *ranks, uint32_t a, uint32_t b) {
    const kerf_rank_info *x = &ranks->infos[a], *y = &ranks->infos[b];
    const kerf_transport *t = ranks->cluster->transport;
    if (x->uses_host_memory != y->uses_host_memory) return false;
    if (x->uses_host_memory) return strcmp(t->hosts[a], t->hosts[b]) == 0;
    return memcmp(x->identity.physical.uuid, y->identity.physical.uuid, sizeof x->identity.physical.uuid) == 0;
}

static void divide_memory(kerf_ranks *ranks) {
    for (uint32_t rank = 0; rank < ranks->split.count; rank++) {
        uint32_t sharers = 1;
        for (uint32_t other = 0; other < ranks->split.count; other++)
            sharers += other != rank && share_memory(ranks, rank, other);
        kerf_rank_info *info = &ranks->infos[rank];
        /* A rank may have read the free memory before the others made their contexts. */
        const uint64_t contexts = (sharers - 1) * (uint64_t)CONTEXT_BYTES;
        info->free_bytes = (info->free_bytes - KERF_MIN(contexts, info->free_bytes)) / sharers;
        info->memory_bytes /= sharers, info->margin_bytes /= sharers;
    }
}

static kerf_status probe_all(kerf_executor **probe, kerf_buffer *config, kerf_ranks *ranks, const kerf_model *model,
                             kerf_engine_options *options, kerf_error *err) {
    kerf_arithmetic_choice arithmetic;
    KERF_TRY(kerf_arithmetic_find(&arithmetic, options->arithmetic, err));
    const kerf_command_open command = {KERF_COMMAND_OPEN,
                                       options->flags,
                                       options->chunk,
                                       options->max_sequences,
                                       ranks->executor.setup.reads_timings,
                                       arithmetic == KERF_ARITHMETIC_UNIVERSAL};
    if (ranks->cluster) KERF_TRY(kerf_cluster_broadcast(ranks->cluster, (kerf_message){&command, sizeof command}, err));
    KERF_TRY(kerf_ranks_probe(probe, ranks->infos, config, ranks, model, options, err));
    for (uint32_t rank = 1; rank < ranks->split.count; rank++) ranks->infos[rank] = ranks->infos[0];
    return ranks->cluster ? collect_infos(ranks, config->data, err) : KERF_OK;
}

static bool mixes_arithmetics(const kerf_ranks *ranks) {
    uint32_t universal = 0;
    for (uint32_t rank = 0; rank < ranks->split.count; rank++)
        universal += strcmp(ranks->infos[rank].arithmetic, KERF_UNIVERSAL) == 0;
    return universal > 0 && universal < ranks->split.count;
}

/* A model has one arithmetic, so if any rank has the universal one, all are opened again with it. */
static kerf_status split_model(kerf_executor **probe, kerf_buffer *config, kerf_ranks *ranks, const kerf_model *model,
                               kerf_engine_options *options, kerf_error *err) {
    kerf_engine_options again = *options;
    kerf_arithmetic_choice asked;
    KERF_TRY(kerf_arithmetic_find(&asked, options->arithmetic, err));
    KERF_TRY(probe_all(probe, config, ranks, model, options, err));
    if (asked == KERF_ARITHMETIC_AUTO && mixes_arithmetics(ranks)) {
        kerf_executor_free(*probe), *probe = NULL;
        kerf_buffer_free(config);
        again.arithmetic = "universal", *options = again;
        KERF_TRY(probe_all(probe, config, ranks, model, options, err));
    }
    if (mixes_arithmetics(ranks))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "arithmetic: the native one needs CUDA cards on all ranks");
    if (ranks->cluster) divide_memory(ranks);
    return kerf_split_balance(&ranks->split, &(*probe)->graph, ranks->infos, (*probe)->policy.kv_type, options->context,
                              err);
}

static kerf_status check_options(const kerf_engine_options *options, kerf_error *err) {
    const kerf_cluster *cluster = options->cluster;
    if (options->ranks > KERF_RANK_LIMIT)
        return kerf_fail(err, KERF_E_ARGUMENT, "ranks is %ju, and the limit is %d", (uintmax_t)options->ranks,
                         KERF_RANK_LIMIT);
    if (options->ranks ? cluster || !(options->flags & KERF_ENGINE_PLAN_ONLY)
                       : cluster && options->flags & KERF_ENGINE_PLAN_ONLY)
        return kerf_fail(err, KERF_E_ARGUMENT, "an engine that only plans takes `ranks`, and any other a cluster");
    if (cluster && cluster->transport->rank != 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "only rank 0 opens engines; rank %u follows", cluster->transport->rank);
    if (cluster && (cluster->has_engine || cluster->has_failed))
        return kerf_fail(err, KERF_E_ARGUMENT, "the cluster %s", cluster->has_failed ? "has failed" : "has an engine");
    if (options->draft && strcasecmp(options->draft, "mtp") == 0)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "draft 'mtp' does not work across ranks: the head reads the last layer's output at every "
                         "position, which stays on another rank; 'ngram' and a draft model do");
    return KERF_OK;
}

/* Pages and slots are numbered alike on all ranks, so the leader counts them for all before the followers plan. */
static kerf_status fit(kerf_executor *executor, kerf_error *err) {
    const kerf_ranks *ranks = (kerf_ranks *)executor;
    KERF_TRY(kerf_executor_fit(executor, err));
    for (uint32_t rank = 1; ranks->cluster && rank < ranks->split.count; rank++) {
        kerf_transport *t = ranks->cluster->transport;
        const kerf_command_plan command = {KERF_COMMAND_PLAN, executor->modes, executor->policy.reference_only,
                                           ranks->split, executor->shards[rank].workspace};
        KERF_TRY(t->ops->send(t, rank, KERF_CHANNEL_COMMANDS, (kerf_message){&command, sizeof command}, err));
    }
    return KERF_OK;
}

static kerf_status await_all(kerf_transport *t, kerf_command command, kerf_error *err) {
    for (uint32_t rank = 1; rank < t->size; rank++)
        KERF_TRY(take_answer(&(const kerf_answer *){NULL}, t, rank, command, err));
    return KERF_OK;
}

/* The followers have been loading their weights while the leader loaded its own. */
static kerf_status connect_followers(kerf_executor *executor, kerf_error *err) {
    KERF_TRY(kerf_ranks_connect(executor, err));
    return await_all(((kerf_ranks *)executor)->cluster->transport, KERF_COMMAND_PLAN, err);
}

static void close_followers(kerf_executor *executor) {
    kerf_cluster *cluster = ((kerf_ranks *)executor)->cluster;
    if (!cluster) return;
    cluster->has_engine = false;
    const uint32_t command = KERF_COMMAND_CLOSE;
    if (!cluster->has_failed &&
        kerf_cluster_broadcast(cluster, (kerf_message){&command, sizeof command}, NULL) == KERF_OK)
        (void)await_all(cluster->transport, KERF_COMMAND_CLOSE, NULL);
}

kerf_status kerf_ranks_open(kerf_executor **out, const kerf_model *model, kerf_engine_options *options,
                            kerf_executor_setup setup, kerf_error *err) {
    static const kerf_executor_ops ops = {kerf_ranks_place, fit, connect_followers, kerf_ranks_run, close_followers};
    *out = NULL;
    KERF_TRY(check_options(options, err));
    kerf_ranks *ranks = kerf_executor_new(sizeof *ranks, &ops, setup);
    if (!ranks) return kerf_fail_memory(err);
    *out = &ranks->executor;
    ranks->cluster = options->cluster;
    if (ranks->cluster) ranks->cluster->has_engine = true;
    kerf_executor *probe = NULL;
    kerf_buffer config = {0};
    const kerf_status status = split_model(&probe, &config, ranks, model, options, err);
    kerf_executor_free(probe);
    kerf_buffer_free(&config);
    return status == KERF_OK ? kerf_executor_start(*out, model->checkpoint, options, err) : status;
}
