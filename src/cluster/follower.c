/* The life of a follower, which is any rank but 0: it obeys commands until it is told to leave. */
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "cluster/ranks.h"

typedef struct {
    kerf_cluster *cluster;
    kerf_model *model; /* NULL if it could not be opened, and then `model_error` says why */
    kerf_error model_error;
    kerf_engine_options given;
    kerf_engine_options options; /* of the engine that rank 0 has open */
    kerf_ranks *ranks;           /* NULL while rank 0 has none open */
} follower;

static void close_executor(follower *self) {
    kerf_executor_free((kerf_executor *)self->ranks);
    self->ranks = NULL;
}

/* The leader has counted the pages and slots. */
static kerf_status fit(kerf_executor *executor, kerf_error *err) {
    (void)err;
    kerf_workspace *workspace = &executor->head->workspace, given = ((kerf_ranks *)executor)->workspace;
    kerf_shard_measure(executor->head);
    memcpy(given.arena_bytes, workspace->arena_bytes, sizeof given.arena_bytes);
    *workspace = given;
    return KERF_OK;
}

/* Rank 0 decides what the steps are like, and this rank how it runs them. */
static kerf_status open_ranks(kerf_rank_info *info, kerf_buffer *config, follower *self,
                              const kerf_command_open *command, kerf_error *err) {
    static const kerf_executor_ops ops = {kerf_ranks_place, fit, .connect = kerf_ranks_connect};
    if (!self->model) return kerf_fail_again(err, &self->model_error);
    close_executor(self);
    kerf_engine_options *options = &self->options;
    kerf_arithmetic_choice arithmetic;
    *options = self->given;
    KERF_TRY(kerf_arithmetic_find(&arithmetic, options->arithmetic, err));
    if (command->is_universal && arithmetic == KERF_ARITHMETIC_AUTO) options->arithmetic = "universal";
    options->flags =
        (command->flags & ~(uint32_t)KERF_ENGINE_STRICT_PICKS) | (options->flags & KERF_ENGINE_STRICT_PICKS);
    options->chunk = command->chunk;
    options->max_sequences = command->max_sequences;
    options->kv_bytes = options->draft_length = 0;
    self->ranks =
        kerf_executor_new(sizeof *self->ranks, &ops, (kerf_executor_setup){.reads_timings = command->reads_timings});
    if (!self->ranks) return kerf_fail_memory(err);
    self->ranks->cluster = self->cluster;
    self->ranks->rank = kerf_cluster_rank(self->cluster);
    kerf_executor *probe = NULL;
    const kerf_status status = kerf_ranks_probe(&probe, info, config, self->ranks, self->model, options, err);
    kerf_executor_free(probe);
    return status;
}

static kerf_status plan(follower *self, const kerf_command_plan *command, kerf_error *err) {
    kerf_ranks *ranks = self->ranks;
    if (!ranks) return kerf_fail(err, KERF_E_DEVICE, "a command to plan came before one to open");
    kerf_executor *executor = &ranks->executor;
    const kerf_engine_options *options = &self->options;
    ranks->split = command->split;
    ranks->workspace = command->workspace;
    if (!executor->shards) KERF_TRY(kerf_executor_start(executor, self->model->checkpoint, options, err));
    executor->policy.reference_only = command->reference_only;
    executor->modes = command->modes;
    return kerf_executor_prepare(executor, &(kerf_observer){options->log, options->progress, options->user}, err);
}

/* A failure goes to rank 0, which tells the user. */
static kerf_status obey_and_answer(follower *self, const void *command, kerf_error *err) {
    kerf_answer answer = {.command = *(const uint32_t *)command};
    kerf_buffer config = {0}, message = {0};
    kerf_status status = KERF_OK;
    if (answer.command == KERF_COMMAND_OPEN) status = open_ranks(&answer.info, &config, self, command, &answer.error);
    if (answer.command == KERF_COMMAND_PLAN) status = plan(self, command, &answer.error);
    if (answer.command == KERF_COMMAND_CLOSE) close_executor(self);
    answer.error.status = status;
    kerf_buffer_append(&message, &answer, sizeof answer);
    kerf_buffer_append(&message, config.size ? config.data : "", config.size + 1);
    kerf_transport *t = self->cluster->transport;
    status = message.failed
                 ? kerf_fail_memory(err)
                 : t->ops->send(t, 0, KERF_CHANNEL_COMMANDS, (kerf_message){message.data, message.size}, err);
    kerf_buffer_free(&config);
    kerf_buffer_free(&message);
    return status;
}

static kerf_status obey(follower *self, kerf_error *err) {
    kerf_transport *t = self->cluster->transport;
    for (;;) {
        kerf_message command;
        KERF_TRY(t->ops->receive(t, &command, 0, KERF_CHANNEL_COMMANDS, KERF_WAIT_UNBOUNDED, err));
        const uint32_t kind = *(const uint32_t *)command.data;
        if (kind == KERF_COMMAND_LEAVE) return KERF_OK;
        KERF_TRY(kind == KERF_COMMAND_STEP ? kerf_ranks_follow_step(self->ranks, command, err)
                                           : obey_and_answer(self, command.data, err));
    }
}

kerf_status kerf_cluster_follow(kerf_cluster *cluster, const char *model_name, const kerf_engine_options *options,
                                kerf_error *err) {
    if (kerf_cluster_rank(cluster) == 0) return kerf_fail(err, KERF_E_ARGUMENT, "rank 0 leads, and cannot follow");
    follower self = {.cluster = cluster};
    const kerf_engine_options *given = &self.given;
    if (kerf_options_copy(&self.given, sizeof self.given, options, "kerf_engine_options", &self.model_error) ==
        KERF_OK) {
        const kerf_model_options model_options = {sizeof model_options, KERF_MODEL_IGNORE_SAMPLING,
                                                  given->log,           given->progress,
                                                  .user = given->user,  .circuit_path = given->circuit_path};
        (void)kerf_model_open(&self.model, model_name, &model_options, &self.model_error);
    }
    const kerf_status status = obey(&self, err);
    close_executor(&self);
    kerf_model_free(self.model);
    cluster->has_failed = status != KERF_OK;
    if (status != KERF_OK)
        kerf_error_prefix(err, "rank %u on %s", kerf_cluster_rank(cluster),
                          cluster->transport->hosts[kerf_cluster_rank(cluster)]);
    return status;
}
